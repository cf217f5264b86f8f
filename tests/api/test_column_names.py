"""Every option resolves its column names by one rule, and the results name what was used."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import get_intercept_and_coefficients, raises_error, run_cli
lazy import dask.dataframe as dd
lazy import statsmodels.formula.api as smf

import slopewise as sw


@pytest.fixture
def panel():
    """Return 12 firms over 10 years, with errors and a feature that are correlated in each firm."""
    rng = np.random.default_rng(3)
    firm, year = np.divmod(np.arange(120), 10)
    x = rng.normal(size=12)[firm] + 0.3 * rng.normal(size=120)
    y = 2 * x + rng.normal(size=12)[firm] + rng.normal(size=10)[year] + rng.normal(size=120)
    columns = {"firm": firm, "year": year + 2000, "firm_year": rng.permutation(120) // 2}
    return pd.DataFrame(columns | {"w": rng.uniform(1, 2, 120), "x": x, "y": y})


@pytest.fixture
def panel_csv(panel, tmp_path):
    panel.to_csv(tmp_path / "panel.csv", index=False)
    return tmp_path / "panel.csv"


FIRM_AND_YEAR = ["firm,year", "FIRM, Year", "firm，year", ["firm", "year"], ["firm,year"]]


@pytest.mark.parametrize("names", FIRM_AND_YEAR)
def test_cluster_list_is_split_before_matching(panel, names):
    groups = panel[["firm", "year"]].to_numpy()
    expected = smf.ols("y ~ x", panel).fit(cov_type="cluster", cov_kwds={"groups": groups})
    fit = sw.fit(panel, "y ~ x", cluster=names)
    assert fit.standard_errors["x"] == pytest.approx(expected.bse["x"])
    assert fit.to_dict()["cluster"] == ["firm", "year"]


@pytest.mark.parametrize("names", FIRM_AND_YEAR)
def test_other_lists_are_split_before_matching(panel, names):
    assert sw.fit(panel, "y", features=names).features == ("firm", "year")
    assert list(sw.fit(panel, "y ~ x", absorb=names).effects) == ["firm", "year"]
    fit = sw.fit(panel, "y", features=names, categorical=names)
    assert len(fit.coefficients) == 11 + 9


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [["--cluster", "firm,year"], ["--cluster", "Firm", "--cluster", "year"]]
)
def test_outputs_name_the_resolved_columns(panel_csv, tmp_path, flags):
    report = tmp_path / "report.html"
    arguments = ["fit", panel_csv, "-y", "Y", "-x", "X", "--weights", "W", "--absorb", "YEAR"]
    summary = " ".join(run_cli(*arguments, *flags, "--report", report).stdout.split())
    for text in summary, report.read_text("utf-8"):
        assert "Rows are weighted by w. Standard errors are clustered by firm and year." in text
        assert "Absorbed: year (10 levels)" in text
    assert "--target y --feature x --absorb year" in " ".join(text.replace("\\", "").split())
    record = run_cli(*arguments, *flags, "--json").json
    assert (record["weights"], record["cluster"]) == ("w", ["firm", "year"])


@pytest.mark.parametrize("option", ["target", "weights", "cv_groups", "cv_time"])
def test_single_column_option_rejects_a_list(panel, option):
    with raises_error("single_column_expected", names=["firm", "year"]):
        sw.fit(panel, **{option: "firm,year"})
    with raises_error("invalid_option"):
        sw.fit(panel, **{option: ["firm", "year"]})


def test_single_column_option_takes_a_list_of_one(panel):
    actual = sw.fit(panel, ["y"], features="x", weights=["W"], cv_groups=["firm"])
    expected = sw.fit(panel, "y", features="x", weights="w", cv_groups="firm")
    assert (actual.coefficients, actual.cv.rmse) == (expected.coefficients, expected.cv.rmse)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("firm,year", ("firm,year",)),
        (["firm", "year"], ("firm", "year")),
        ("FIRM,YEAR", ("firm", "year")),
        ("x,firm,year", ("x", "firm,year")),
        ("Sales, net,x", ("Sales, net", "x")),
        ("x, SALES,NET", ("x", "Sales, net")),
    ],
)
def test_exact_name_with_a_comma_wins(panel, names, expected):
    frame = panel.rename(columns={"firm_year": "firm,year", "w": "Sales, net"})
    assert sw.fit(frame, "y", features=names).features == expected


def test_two_cluster_names_are_not_joined_into_a_third(panel):
    frame = panel.rename(columns={"firm_year": "firm,year"})
    fit = pickle.loads(pickle.dumps(sw.fit(frame, "y ~ x", cluster=["firm", "year"], cv=3)))
    expected = sw.fit(panel, "y ~ x", cluster="firm,year")
    assert fit.standard_errors == pytest.approx(expected.standard_errors)


@pytest.mark.parametrize(
    "options",
    [
        *({name: "firm year"} for name in ("features", "categorical", "absorb", "cluster")),
        *({name: "firm year"} for name in ("target", "weights", "cv_groups", "cv_time")),
        {"baseline": "firm year=1"},
        {"predict": "firm year=1"},
        {"formula": "y ~ firm year"},
        {"formula": "y ~ x | firm year"},
        {"where": "firm year > 1"},
    ],
)
def test_loose_match_with_two_candidates_is_an_error(panel, options):
    with raises_error("ambiguous_column", choices=["firm_year", "FirmYear"]):
        sw.fit(panel.rename(columns={"w": "FirmYear"}), **options)


def test_ambiguous_name_is_not_taken_for_a_constant(panel):
    with raises_error("ambiguous_column", choices=["PI", "Pi"]):
        sw.fit(panel.rename(columns={"firm": "PI", "w": "Pi"}), "y ~ I(x * pi)")


def test_exact_operands_win_over_a_loose_compound_name(panel):
    frame = panel.rename(columns={"firm": "X+W", "year": "Log(w)", "firm_year": "x-w"})
    assert sw.fit(frame, "y ~ x+w").features == ("x", "w")
    assert sw.fit(frame, "y ~ X+W").features == ("X+W",)
    assert sw.fit(frame, "y ~ log(w)").features == ("w",)
    fit = sw.fit(frame, "y ~ x + w + `x-w`")
    coefficients = fit.coefficients
    assert fit.wald("x - w = 0").estimate == pytest.approx(coefficients["x"] - coefficients["w"])
    assert fit.wald("x-w = 0").estimate == pytest.approx(coefficients["x-w"])


def test_hypothesis_rejects_an_ambiguous_name(panel):
    fit = sw.fit(panel.rename(columns={"x": "Size", "w": "SIZE"}), "y ~ Size + SIZE")
    with raises_error("ambiguous_column", choices=["Size", "SIZE"]):
        fit.wald("size = 0")


def test_pairs_keep_names_with_commas_and_equals_signs(panel, tmp_path):
    frame = panel.rename(columns={"w": "Sales, net"})
    frame["age>=65"] = np.where(panel.firm % 2, "no", "yes")
    pairs = "X=1,Sales, net=1,650,age>=65=no"
    features = ["x", "Sales, net", "age>=65"]
    fit = sw.fit(frame, "y", features=features, baseline="age>=65=yes", predict=pairs)
    assert list(fit.coefficients) == ["x", "Sales, net", "age>=65[T.no]"]
    expected = pytest.approx(get_intercept_and_coefficients(fit) @ [1, 1, 1650, 1])
    prediction = fit.to_dict()["prediction"]
    assert (list(prediction["given"]), prediction["prediction"]) == (features, expected)
    fit.save(tmp_path / "model.json")
    for arguments in [pairs], ["x=1", "Sales, net=1650", "age>=65=no"]:
        [row] = run_cli("predict", tmp_path / "model.json", *arguments, "--json").json
        assert row["prediction"] == expected


@pytest.mark.parametrize("pairs", ["x=1,x=2", "x=1,X=2", {"x": 1, "X": 2}])
def test_predict_option_rejects_two_values_for_a_column(panel, pairs):
    with raises_error("duplicate_pair", name="x"):
        sw.fit(panel, "y ~ x", predict=pairs)


def test_keep_splits_its_list_before_matching(panel_csv, tmp_path):
    sw.fit(panel_csv, "y ~ x", save=tmp_path / "model.json")
    result = run_cli("predict", tmp_path / "model.json", panel_csv, "--keep", "Firm，year, w")
    assert result.stdout.splitlines()[0] == "firm,year,w,prediction"


@pytest.mark.parametrize("other_name", ["w", "y"])
def test_predict_does_not_read_another_training_column(panel, other_name):
    frame = panel.rename(columns={"x": "t", other_name: "T"})
    fit = sw.fit(frame, frame.columns[-1], features="t")
    with raises_error("missing_model_columns", names=["t"]):
        fit.predict(frame.drop(columns="t"))
    assert sw.fit(panel, "y ~ x").predict(X=1).shape == (1,)


@pytest.mark.slow
@pytest.mark.parametrize("levels", [["firm"], ["firm", "year"]])
@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ x | firm"},
        {"formula": "y ~ x + C(firm) + year"},
        {"formula": "firm ~ x"},
        {"features": "x", "absorb": "FIRM,year", "cluster": "firm"},
        {"features": "x,firm", "weights": "year", "cv_groups": "firm"},
        {"features": "x", "where": "firm > 3 & year < 2008"},
    ],
)
def test_named_index_level_can_be_named(panel, levels, options):
    indexed = panel.set_index(levels)
    fit, expected = sw.fit(indexed, **options), sw.fit(panel, **options)
    assert fit.coefficients == pytest.approx(expected.coefficients)
    assert fit.standard_errors == pytest.approx(expected.standard_errors)
    np.testing.assert_allclose(fit.predict(indexed), expected.predict(panel))


@pytest.mark.parametrize("levels", [["w"], ["firm", "year"]])
@pytest.mark.parametrize("target", [None, "y ~ ."])
def test_index_level_is_no_default_feature_or_target(panel, levels, target):
    indexed = panel.set_index(levels)
    fit, expected = sw.fit(indexed, target), sw.fit(indexed.reset_index(drop=True), target)
    assert (fit.target, fit.coefficients, fit.notes) == ("y", expected.coefficients, expected.notes)
    rows = indexed.drop(columns="y")
    np.testing.assert_allclose(fit.predict(rows.to_numpy()), fit.predict(rows))
    numbered_rows = rows.set_axis(range(rows.shape[1]), axis=1)
    np.testing.assert_allclose(fit.predict(numbered_rows), fit.predict(rows))


def test_index_level_is_not_a_feature_of_last_resort(panel):
    with raises_error("no_feature_columns"):
        sw.fit(panel.set_index("year")[["y"]])


def test_categorical_option_makes_an_index_level_a_feature(panel):
    fit = sw.fit(panel.set_index("firm")[["x", "y"]], categorical="firm")
    assert (fit.target, fit.features) == ("y", ("x", "firm"))


def test_column_shadows_an_index_level(panel):
    fit = sw.fit(panel.set_index(panel.w.rename("x")), "y ~ x")
    assert fit.coefficients == sw.fit(panel, "y ~ x").coefficients


def test_index_does_not_change_how_an_untyped_frame_is_read(panel):
    texts = panel[["year", "x", "y"]].astype(str)
    assert list(sw.fit(texts.set_index(panel.firm)).coefficients) == ["year", "x"]


@pytest.mark.dask
@pytest.mark.slow
def test_dask_index_can_be_named(panel):
    frame = dd.from_pandas(panel.set_index("firm"), npartitions=3)
    fit, expected = sw.fit(frame, "y ~ x | firm"), sw.fit(panel, "y ~ x | firm")
    np.testing.assert_allclose(fit.predict(frame).compute(), expected.predict(panel))


@pytest.mark.parametrize(
    "build_arguments",
    [
        lambda panel: (panel.y, panel[["x"]]),
        lambda panel: (panel.y, panel[["x", "w"]]),
        lambda panel: (panel[["y"]], panel[["x", "w"]]),
        lambda panel: (panel.y.to_numpy(), panel[["x", "w"]].to_numpy()),
        lambda panel: (panel.y.tolist(), panel[["x", "w"]].to_numpy().tolist()),
        lambda panel: ("y ~ x", panel),
    ],
)
def test_statsmodels_argument_order_is_named(panel, build_arguments):
    with raises_error("swapped_arguments"):
        sw.fit(*build_arguments(panel))


def test_unambiguous_shapes_are_fitted(panel):
    expected = pytest.approx(np.polyfit(panel.x, panel.y, 1)[::-1])
    for x, y in (panel[["x"]], panel.y), (panel.x, panel.y), (panel[["x"]], panel[["y"]]):
        assert get_intercept_and_coefficients(sw.fit(x, y)) == expected


@pytest.mark.parametrize(
    ("formula", "repeated"),
    [
        ("y ~ x + year | firm + year", ["year"]),
        ("y ~ x + Year | firm + year", ["year"]),
        ("y ~ x + log(w) + year | log(w) + firm + year", ["log(w)", "year"]),
    ],
)
def test_ivreg_syntax_is_named(panel, formula, repeated):
    with raises_error("instrumental_variables_syntax", terms=repeated):
        sw.fit(panel, formula)


def test_absorbed_column_may_be_in_an_interaction(panel):
    fit = sw.fit(panel, "y ~ x * year | firm + year")
    expected = smf.ols("y ~ x + x:year + C(firm) + C(year)", panel).fit().params
    assert fit.coefficients == pytest.approx(dict(expected[["x", "x:year"]]), rel=1e-6)


def test_vector_with_column_vector_target_is_fitted():
    x = np.arange(5.0)
    assert sw.fit(x, (2 * x).reshape(-1, 1)).coefficients == pytest.approx({"x1": 2})
