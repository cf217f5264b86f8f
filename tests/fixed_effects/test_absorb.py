"""Absorbed fixed effects, compared with R's fixest and with a dummy variable for each level."""

import datetime
import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.linalg import qr
from support import make_worker_firm_panel, raises_error

import slopewise as sw

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")

FIXEST_RESULTS = json.loads(Path(__file__).with_name("fixest.json").read_text())


def fit_dummy_regression(frame, features, absorbed, weights=None):
    """Fit `y` with statsmodels on `features` and a dummy for each level of `absorbed`."""
    dummies = pd.get_dummies(frame[absorbed].astype(str), dtype=float).to_numpy()
    # statsmodels gives wrong fits on a rank-deficient matrix, so drop the redundant dummies.
    _, triangle, pivots = qr(dummies, mode="economic", pivoting=True)
    rank = (np.abs(triangle.diagonal()) > 1e-8).sum()
    x = np.column_stack([frame[features].to_numpy(float), dummies[:, pivots[:rank]]])
    return sm.WLS(frame["y"].to_numpy(), x, frame[weights].to_numpy() if weights else 1.0).fit()


def assert_combination_unidentified(fit, **inputs):
    """Assert that `fit` rejects `inputs` for their combination of levels, not for one level."""
    with raises_error("inestimable_combination", sw.DataError) as raised:
        fit.predict(**inputs)
    assert "level" not in raised.value.details


@pytest.fixture
def small_batches(set_thresholds):
    """Read the rows in the smallest batches, and combine level sums as often as possible."""
    set_thresholds(batch_cells=1, max_pending_level_cells=1, head_rows=100)


@pytest.mark.slow
@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("case", FIXEST_RESULTS["cases"], ids=lambda case: str(case["options"]))
def test_absorb_matches_fixest_slopes_errors_and_p_values(request, case, is_streamed):
    if is_streamed:
        request.getfixturevalue("small_batches")
    fit = sw.fit(make_worker_firm_panel(), "y", features=["x", "z"], **case["options"])
    assert list(fit.coefficients.values()) == approx(case["slopes"], rel=1e-9)
    assert list(fit.standard_errors.values()) == approx(case["errors"], rel=1e-8)
    assert fit.table()["p"][1:].to_list() == approx(case["p"], rel=1e-6)
    assert fit.within_r2 == approx(case["within_r2"], rel=1e-9)


@pytest.mark.slow
@given(st.integers(0, 2**32), st.integers(1, 4), st.booleans())
def test_absorb_matches_dummy_regression_on_random_panels(seed, absorbed_count, is_weighted):
    rng, row_count = np.random.default_rng(seed), 120
    component = rng.integers(rng.integers(1, 4), size=row_count)  # components share no level
    levels = {
        f"f{index}": 100 * component + rng.integers(rng.integers(1, 12), size=row_count)
        for index in range(absorbed_count)
    }
    numbers = {name: rng.normal(size=row_count) + component for name in ("x", "z", "y")}
    frame = pd.DataFrame(levels | numbers | {"w": rng.uniform(0.1, 9, row_count)})
    weights = "w" if is_weighted else None
    fit = sw.fit(frame, "y ~ x + z", absorb=list(levels), weights=weights)
    expected = fit_dummy_regression(frame, ["x", "z"], list(levels), weights)
    assert list(fit.coefficients.values()) == approx(expected.params[:2], abs=1e-10)
    assert list(fit.standard_errors.values()) == approx(expected.bse[:2], rel=1e-9)
    assert fit.predict(frame) == approx(expected.fittedvalues, abs=1e-9)
    assert fit.fitted == approx(expected.fittedvalues, abs=1e-9)
    assert (fit.r2, fit.adjusted_r2, fit.aic) == approx(
        (expected.rsquared, expected.rsquared_adj, expected.aic)
    )
    assert fit.f_statistic == approx(expected.f_test(np.eye(2, len(expected.params))).fvalue)


def test_absorb_detects_age_period_cohort_redundancy():
    frame = make_worker_firm_panel()
    frame["age"] = frame.other % 7
    frame["born"] = frame.year - frame.age
    fit = sw.fit(frame, "y ~ x | age + year + born")
    expected = fit_dummy_regression(frame, ["x"], ["age", "year", "born"])
    assert fit.standard_errors["x"] == approx(expected.bse[0])
    assert fit.predict(frame) == approx(fit.fitted)
    assert_combination_unidentified(fit, x=1, age=3, year=2002, born=2000)


def make_chain_panel(person_count=6000, firm_count=1500):
    """Return the columns of a panel whose level graph is a long chain, and its exact slope.

    Each person has two rows in each of three adjacent firms. The noise is orthogonal to all levels.
    """
    rng = np.random.default_rng(0)
    person = np.arange(person_count).repeat(6)
    firm = (person + np.tile([0, 0, 1, 1, 2, 2], person_count)) % firm_count
    within_x = np.outer(rng.normal(size=3 * person_count), [1, -1]).ravel()
    noise = np.outer(rng.normal(size=3 * person_count), [1, -1]).ravel()
    between_x = np.sin(firm * 2 * np.pi / firm_count) * 40 + rng.normal(size=person_count)[person]
    x = within_x + between_x
    y = 2 * x + noise + np.cos(firm / 90) * 30
    slope = 2 + within_x @ noise / (within_x @ within_x)
    return {"person": person, "firm": firm, "x": x, "y": y}, slope


@pytest.mark.parametrize("allows_factorization", [True, False])
def test_projection_converges_on_long_chain_of_levels(set_thresholds, allows_factorization):
    if not allows_factorization:
        set_thresholds(max_factorization_fill=0)
    columns, expected_slope = make_chain_panel()
    fit = sw.fit(columns, "y ~ x | person + firm")
    assert fit.coefficients["x"] == approx(expected_slope, rel=1e-11)
    mean_residuals = pd.Series(columns["y"] - fit.predict(columns)).groupby(columns["firm"]).mean()
    assert mean_residuals.abs().max() < 1e-8
    assert (fit._result.scan.absorption.iterations < 40) == allows_factorization


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_projection_converges_with_low_mobility_and_absorbed_features(seed):
    rng = np.random.default_rng(seed)
    worker, year = np.divmod(np.arange(1000), 5)
    changes_firm = (year == 0) | (rng.random(1000) < 0.08)
    firm = rng.integers(60, size=1000)[np.maximum.accumulate(np.arange(1000) * changes_firm)]
    frame = pd.DataFrame({"worker": worker, "firm": firm, "year": year, "x": rng.normal(size=1000)})
    frame["size"] = np.sin(firm) * 50
    frame["age"] = year + worker % 37
    frame["y"] = frame.x + np.cos(firm) + worker % 3 + rng.normal(size=1000)
    fit = sw.fit(frame, "y ~ x + size + age | worker + firm + year")
    expected = fit_dummy_regression(frame, ["x"], ["worker", "firm", "year"])
    assert fit.coefficients == approx({"x": expected.params[0]}, rel=1e-10)
    assert fit.standard_errors == approx({"x": expected.bse[0]}, rel=1e-9)


def test_projection_raises_on_nonconvergence(set_thresholds):
    set_thresholds(max_factorization_fill=0, max_projection_iterations=2, max_stage_iterations=1)
    columns, _ = make_chain_panel()
    details = {"names": ["person", "firm"], "count": 4}
    with raises_error("fixed_effects_not_converged", sw.DataError, **details):
        sw.fit(columns, "y ~ x | person + firm")


@pytest.mark.parametrize("copy_count", [1, 40])
def test_absorb_drops_and_reports_features_explained_by_effects(copy_count):
    frame = pd.concat([make_worker_firm_panel()] * copy_count)
    frame["born"] = 1950 + frame.person % 30
    frame["age"] = frame.year - frame.born
    frame["shifted"] = frame.x + frame.born
    frame["sex"] = np.where(frame.person % 2, "female", "male")
    frame["one"] = 1.0
    fit = sw.fit(frame, "y ~ age + x + born + shifted + sex + one | person + year")
    assert fit.coefficients == approx(sw.fit(frame, "y ~ x | person + year").coefficients)
    notes = " ".join(fit.notes)
    assert "age, born and sex[T.male], which the effects of person and year explain" in notes
    assert "shifted, which follows from x and the absorbed effects" in notes
    assert "one (constant)" in notes
    assert fit.features == ("x", "person", "year")
    assert fit.predict(frame) == approx(fit.fitted)


@pytest.mark.parametrize("absorbed", ["person", "person + other + year"])
def test_absorb_stays_accurate_when_between_variance_dominates(absorbed):
    frame = pd.concat([make_worker_firm_panel()] * 40)
    expected = sw.fit(frame, f"y ~ x | {absorbed}")
    other = frame.other if "other" in absorbed else 0
    shifted_frame = frame.assign(
        x=frame.x + 1e7 * (frame.person + other), y=frame.y - 1e6 * (frame.person**2 + other**2)
    )
    fit = sw.fit(shifted_frame, f"y ~ x | {absorbed}")
    assert fit.coefficients == approx(expected.coefficients, rel=1e-6)
    assert fit.standard_errors == approx(expected.standard_errors, rel=1e-6)


LABEL_FORMATTERS = {
    "text": lambda codes: [f"p {code}" for code in codes],
    "zero_padded": lambda codes: [f"{code:05}" for code in codes],
    "negative": lambda codes: -codes,
    "sparse_integers": lambda codes: codes * 10**9 + 7,
    "beyond_float_precision": lambda codes: codes + 2**60,
    "dotted": lambda codes: [f"{code // 25}.{code % 25 + 1}" for code in codes],
    "half_integers": lambda codes: codes / 2,
    "dates": lambda codes: [datetime.date(2020, 1, 1) + datetime.timedelta(int(n)) for n in codes],
    "chinese": lambda codes: [f"公司{code}" for code in codes],
}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("label_format", LABEL_FORMATTERS)
def test_absorbed_labels_round_trip_through_save_and_predict(tmp_path, label_format, suffix):
    integer_frame = make_worker_firm_panel()[["person", "year", "x", "y"]]
    labels = LABEL_FORMATTERS[label_format](integer_frame.person.to_numpy())
    frame = pl.from_pandas(integer_frame).with_columns(person=pl.Series(labels))
    table_path, model_path = tmp_path / f"rows.{suffix}", tmp_path / "model.json"
    getattr(frame, f"write_{suffix}")(table_path)
    fit = sw.fit(table_path, absorb="person,year", save=model_path)
    expected = fit_dummy_regression(integer_frame, ["x"], ["person", "year"])
    assert len(fit.effects["person"]) == integer_frame.person.nunique()
    for model in fit, sw.load(model_path), pickle.loads(pickle.dumps(fit)):
        assert model.effects == fit.effects
        assert model.predict(table_path) == approx(expected.fittedvalues)
        assert model.predict(frame) == approx(expected.fittedvalues)
    row = frame.row(0, named=True)
    text_inputs = {name: str(value) for name, value in row.items() if name != "y"}
    assert fit.predict(text_inputs) == approx(fit.fitted[:1])
    total_effect = sum(fit.effects[name][row[name]] for name in ("person", "year"))
    assert fit.intercept + fit.coefficients["x"] * row["x"] + total_effect == approx(fit.fitted[0])
    assert str(sw.load(model_path)).count("Absorbed: person (") == 1


@pytest.mark.usefixtures("small_batches")
def test_missing_labels_in_some_batches_do_not_split_levels_or_clusters():
    frame = pl.from_pandas(make_worker_firm_panel())
    unlabeled_rows = frame.head(3).with_columns(person=pl.lit(None, pl.Int64))
    for options in {"absorb": "person"}, {"cluster": "person"}:
        actual = sw.fit(pl.concat([frame, unlabeled_rows]), "y ~ x", **options)
        expected = sw.fit(frame, "y ~ x", **options)
        assert actual.standard_errors == approx(expected.standard_errors)


def test_saved_model_merges_absorbed_levels_that_differ_in_case(tmp_path):
    frame = make_worker_firm_panel()
    frame["city"] = np.array(["Oslo", "Lima", "Rome"])[frame.other % 3]
    mixed_case = frame.assign(city=frame.city.where(frame.index % 9 > 0, frame.city.str.lower()))
    sw.fit(mixed_case, "y ~ x | city", save=tmp_path / "model.json")
    expected = sw.fit(frame, "y ~ x | city").fitted
    assert sw.load(tmp_path / "model.json").predict(mixed_case) == approx(expected)


def test_saved_model_keeps_declared_level_named_na(tmp_path):
    frame = make_worker_firm_panel()
    frame["country"] = pd.Categorical(np.array(["NA", "NO"])[frame.other % 2])
    fit = sw.fit(frame, "y ~ x | country", save=tmp_path / "model.json")
    assert sw.load(tmp_path / "model.json").predict(frame) == approx(fit.fitted)


def test_predict_applies_unseen_policy_to_unidentified_rows():
    frame = make_worker_firm_panel()
    fit, row = sw.fit(frame, "y ~ x | person + firm"), frame.iloc[0]
    disconnected_firm = frame.firm[frame.person > 60].iloc[0]
    new_rows = {
        "x": [1.0] * 4,
        "person": [row.person, 999, row.person, None],
        "firm": [row.firm, row.firm, disconnected_firm, disconnected_firm],
    }
    with raises_error("unseen_level", sw.DataError, column="person", level="999", location="row 2"):
        fit.predict(new_rows)
    assert_combination_unidentified(fit, x=1, person=row.person, firm=disconnected_firm)
    with pytest.warns(sw.ExtrapolationWarning) as caught:
        predictions = fit.predict(new_rows, unseen="blank")
    assert np.isnan(predictions).tolist() == [False, True, True, True]
    assert [warning.message.args[0].details["rows"] for warning in caught] == [2]
    with pytest.warns(sw.ExtrapolationWarning):
        average_prediction = fit.predict(new_rows, unseen="average")[1]
    firm_effects = frame.firm.map(lambda firm: fit.effects["firm"][firm])
    without_firm = fit.predict(frame.assign(x=1.0)) - firm_effects
    assert average_prediction == approx(without_firm.mean() + fit.effects["firm"][row.firm])
    assert any("fall into 5 groups" in note for note in fit.notes)


def test_absorb_supports_every_term_type():
    frame = make_worker_firm_panel()
    frame["g"] = "g" + (frame.other % 10).astype(str)
    frame["y"] = np.exp(frame.y / 20)
    formula = "log(y) ~ poly(x, 2) + g * z + bs(w, df=4) + offset(z)"
    fit, expected = sw.fit(frame, f"{formula} | person"), sw.fit(frame, f"{formula} + C(person)")
    assert fit.predict(frame) == approx(expected.predict(frame))
    assert fit.train == approx(expected.train)
    for name, standard_error in fit.standard_errors.items():
        assert standard_error == approx(expected.standard_errors[name])
    expected_f_statistics = expected.anova()["f_statistic"].to_list()[:-1]
    assert fit.anova()["f_statistic"].to_list() == approx(expected_f_statistics)


def test_report_omits_absorbed_main_effects_of_difference_in_differences(tmp_path):
    frame = make_worker_firm_panel()
    frame["treat"] = frame.person % 2
    frame["post"] = frame.year // 2003
    frame["y"] += 5 * frame.treat * frame.post
    fit = sw.fit(frame, "y ~ x + treat * post | person + year", report=tmp_path / "r.html")
    html = (tmp_path / "r.html").read_text("utf-8")
    assert "With x higher" in html and "With treat" not in html and "With post" not in html
    assert [axes.get_xlabel() for axes in fit.plot("partial").axes] == [
        "x, less the effects of person and year"
    ]
    expected = fit.coefficients["x"] * frame.x.std() / frame.y.std()
    assert fit.table()["standardised"][1] == approx(expected)


def test_folds_grouped_by_absorbed_column_do_not_report_overfitting():
    frame = make_worker_firm_panel()
    frame["y"] += 9 * np.sin(frame.person)
    fit = sw.fit(frame, "y ~ x | person", cv_groups="person")
    assert "overfit" not in [finding.kind for finding in fit.assessment.findings]
    assert any("new levels of person" in note for note in fit.notes)


def test_absorb_without_features_predicts_level_means():
    frame = make_worker_firm_panel()
    fit = sw.fit(frame, "y ~ 1 | year")
    assert fit.predict(frame) == approx(frame.groupby("year").y.transform("mean"))
    assert "Absorbed: year" in str(fit)


def test_compare_treats_absorbed_column_like_category():
    frame = make_worker_firm_panel()
    actual = sw.compare(frame, "y ~ x", "y ~ x | year").to_dicts()
    expected = sw.compare(frame, "y ~ x", "y ~ x + C(year)").to_dicts()
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert actual_row["aic"] == approx(expected_row["aic"])
        assert actual_row["cv"]["rmse"] == approx(expected_row["cv"]["rmse"])
    assert actual[0]["f_statistic"] == approx(expected[0]["f_statistic"])


@pytest.mark.parametrize(
    ("options", "code", "details"),
    [
        ({"formula": "y ~ x | person:year"}, "invalid_absorbed_term", {}),
        ({"formula": "y ~ x | person | year"}, "boolean_operator_between_terms", {}),
        ({"formula": "y ~ x + (1 | person)"}, "boolean_operator_between_terms", {}),
        ({"formula": "y ~ 0 + x | person"}, "absorb_without_intercept", {}),
        ({"formula": "y ~ x | y"}, "target_has_other_role", {"name": "y"}),
        ({"formula": "y ~ x | persn"}, "column_not_found", {"suggestion": "person"}),
        (
            {"target": "y", "absorb": np.arange(900)},
            "invalid_option",
            {"flag": "--absorb", "expected": "column names"},
        ),
    ],
)
def test_absorb_rejects_invalid_specification(options, code, details):
    with raises_error(code, **details):
        sw.fit(make_worker_firm_panel(), **options)


def test_absorb_rejects_hc3_and_suggests_hc1():
    with raises_error("conflicting_options", traits=("absorb", "robust")) as raised:
        sw.fit(make_worker_firm_panel(), formula="y ~ x | person", robust=True)
    assert "--errors hc1" in raised.value.args[0]


def test_absorbed_fit_has_no_intervals_or_influence():
    fit = sw.fit(make_worker_firm_panel(), "y ~ x | person")
    with raises_error("no_intervals", sw.DataError):
        fit.predict(make_worker_firm_panel(), interval=0.95)
    with raises_error("influence_with_fixed_effects", sw.DataError):
        fit.influence()


def test_high_cardinality_column_suggests_absorb_only_where_it_works():
    person = np.arange(6000) % 1500
    x = np.random.default_rng(0).normal(size=6000)
    columns = {"x": x, "person": [f"p{code}" for code in person], "y": 2 * x + np.sin(person)}
    assert "`absorb`" in " ".join(sw.fit(columns, "y").notes)
    assert "absorb" not in " ".join(sw.fit(columns, "y", loss="huber").notes)
    for options in {"target": "y", "features": ["x", "person"]}, {"formula": "y ~ x + person"}:
        with raises_error("too_many_levels", sw.DataError, name="person") as raised:
            sw.fit(columns, **options)
        assert "`absorb`" in str(raised.value)
        assert sw.fit(columns, **options, absorb="person").coefficients == approx({"x": 2})
    with raises_error("too_many_levels", sw.DataError, name="person") as raised:
        sw.fit(columns, "y ~ x * person")
    assert "absorb" not in str(raised.value)


def test_assessment_of_absorbed_fit_flags_only_misspecified_panels():
    def collect_findings(frame, formula="y ~ x | person + year"):
        """Return the text of each finding, by kind."""
        findings = sw.fit(frame, formula).assessment.findings
        return {finding.kind: finding.text for finding in findings}

    for seed in range(20):
        rng = np.random.default_rng(seed)
        person, year = np.divmod(np.arange(3000 * (1 + seed % 5)), 2 + seed % 7)
        x = rng.normal(size=len(year)) + np.sin(person)
        noise = rng.normal(size=len(x))
        frame = pd.DataFrame({"person": person, "year": year, "x": x})
        frame["y"] = noise + x + 3 * np.sin(person) + year
        assert not collect_findings(frame)
    quadratic = frame.assign(y=frame.y + x**2)
    assert "Add x^2" in collect_findings(quadratic)["curvature"]
    assert not collect_findings(quadratic, "y ~ x + x^2 | person + year")
    without_signal = frame.assign(y=noise + year)
    assert "add to the absorbed" in collect_findings(without_signal)["no_better_than_mean"]
    heteroskedastic = frame.assign(y=frame.y + noise * np.exp(x / 2))
    assert "hc1" in collect_findings(heteroskedastic)["unequal_variance"]


@pytest.mark.slow
def test_absorb_peak_memory_does_not_scale_with_row_count(set_thresholds):
    set_thresholds(max_pending_level_cells=2**16, batch_cells=2**15)

    def measure_peak_bytes(row_count):
        rng = np.random.default_rng(0)
        numbers = {name: rng.normal(size=row_count) for name in "xy"}
        levels = {"a": rng.integers(2000, size=row_count), "b": rng.integers(5, size=row_count)}
        frame = pl.DataFrame(levels | numbers)
        tracemalloc.start()
        sw.fit(frame, "y ~ x | a + b", cluster="a")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(50_000)  # warm-up, so that lazy imports are not measured
    assert measure_peak_bytes(2_000_000) < 1.5 * measure_peak_bytes(400_000)
