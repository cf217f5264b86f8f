"""`Fit.marginal_effects`, against R's marginaleffects and against contrasts in statsmodels."""

import pickle
from datetime import date

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from support import (
    HOUSES_CSV,
    MIXED_TYPE_FORMULAS,
    make_mixed_type_frame,
    make_worker_firm_panel,
    raises_error,
    run_cli,
)
lazy import statsmodels.formula.api as smf

import slopewise as sw
from slopewise.formula.terms.expressions import FUNCTIONS

FRAME = make_mixed_type_frame()

# (formula, options, arguments, estimates and standard errors sorted by variable and contrast), from
# `avg_slopes` of marginaleffects 0.32.0 for `lm` or `feols` on `make_panel()`.
R_RESULTS = [
    (
        "y ~ x * g + x^2 + log(z) * x",
        {},
        {},
        [
            (0.122532831, 0.1916564791),
            (0.4033181417, 0.2066584216),
            (0.974530632, 0.06235772372),
            (0.1556634384, 0.07389647632),
        ],
    ),
    (
        "y ~ ns(x, df=4) * g + bs(z, df=5)",
        {"robust": True},
        {"by": "g"},
        [
            (0.1418280314, 0.1978448998),
            (0.07907578503, 0.1947081684),
            (0.1214622433, 0.1973199707),
            (0.4030789087, 0.2120466336),
            (0.3453276889, 0.2096055768),
            (0.3905423278, 0.2122206047),
            (0.8924063591, 0.1044434989),
            (0.9759340539, 0.1195958357),
            (0.9937731121, 0.1225673256),
            (0.1406609976, 0.07161330791),
            (0.1346925511, 0.06659602468),
            (0.09799363897, 0.06518989009),
        ],
    ),
    (
        "log(y + 9) ~ sqrt(z) * g + I(x / z)",
        {"weights": "w"},
        {},
        [
            (0.007566956907, 0.01499730233),
            (0.03902791413, 0.01641488796),
            (0.02888257097, 0.003510372291),
            (-0.009964629561, 0.005948341989),
        ],
    ),
    (
        "y ~ x * z + x:g | person + year",
        {"cluster": "person"},
        {"variables": ["x", "z"]},
        [(0.9317827379, 0.04898154916), (-0.2446158584, 0.05814113735)],
    ),
    (
        "y ~ x * z * g",
        {"cluster": "state"},
        {"variables": ["x", "g"], "at": {"z": 2}},
        [(0.1640057178, 0.1862531352), (0.3662235216, 0.1822925365), (0.9084012657, 0.09853725187)],
    ),
]


def make_panel():
    panel = make_worker_firm_panel().query("person < 70")
    return panel.assign(g=np.array(["a", "b", "c"])[panel.other % 3])


def predict_fitted_scale(fit, frame):
    return fit.predict_terms(frame).sum_horizontal().to_numpy()


@pytest.mark.parametrize(("formula", "options", "arguments", "expected"), R_RESULTS)
def test_effects_match_r_marginaleffects(formula, options, arguments, expected):
    effects = sw.fit(make_panel(), formula, **options).marginal_effects(**arguments)
    effects = effects.sort("variable", "contrast", maintain_order=True)
    np.testing.assert_allclose(effects["estimate", "standard_error"].to_numpy(), expected, 1e-6)


@pytest.mark.parametrize(
    ("options", "fit_options"),
    [
        ({}, {}),
        ({"errors": "hc1"}, {"cov_type": "HC1"}),
        ({"cluster": "year"}, {"cov_type": "cluster", "cov_kwds": {"groups": FRAME.year}}),
    ],
)
def test_interval_and_p_value_match_statsmodels_contrast(options, fit_options):
    reference = smf.ols("y ~ a * b + I(a**2)", FRAME).fit(use_t=True, **fit_options)
    test = reference.t_test([0, 1, 0, FRAME.b.mean(), 2 * FRAME.a.mean()])
    effects = sw.fit(FRAME, "y ~ a * b + a^2", **options).marginal_effects("a", level=0.9)
    expected = test.effect[0], test.sd.item(), test.pvalue.item(), *test.conf_int(0.1)[0]
    assert effects.columns == [
        *("variable", "contrast", "estimate", "standard_error", "p_value", "lower", "upper")
    ]
    assert effects.row(0)[:2] == ("a", "dY/dX")
    assert effects.row(0)[2:] == pytest.approx(expected, rel=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::slopewise.ExtrapolationWarning")
@pytest.mark.parametrize(
    "formula",
    [
        *MIXED_TYPE_FORMULAS[:-1],
        *(f"y ~ {function}(2 * a - 1):b" for function in FUNCTIONS),
        "y ~ I(b / a) + I(a^b) + I(a - b):g + abs(b)",
        "y ~ I(g == 'q' & a > 3) + a + I(g != 'p'):b",
        "y ~ C(year) * g + b",
    ],
)
def test_effects_equal_differences_of_predictions(formula):
    fit = sw.fit(FRAME, formula)
    for variable, contrast, estimate in fit.marginal_effects()[:, :3].rows():
        if contrast == "dY/dX":
            changes, divisor = (FRAME[variable] + 1e-6, FRAME[variable] - 1e-6), 2e-6
        elif variable in ("g", "flag", "year"):
            changes, divisor = contrast.split(" - "), 1
        else:
            continue
        if estimate is not None:
            high, low = (predict_fitted_scale(fit, FRAME.assign(**{variable: x})) for x in changes)
            assert estimate == pytest.approx((high - low).mean() / divisor, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize(
    "options", [{"loss": "quantile"}, {"loss": "huber"}, {"lasso": 0.01}, {"ridge": 1}]
)
def test_effects_use_coefficients_and_covariance_of_any_loss(options):
    fit = sw.fit(FRAME, "y ~ a * b", **options)
    weights = np.array([1, 0, FRAME.b.mean()])
    [(estimate, error)] = fit.marginal_effects("a")["estimate", "standard_error"].rows()
    assert estimate == pytest.approx(weights @ list(fit.coefficients.values()))
    if fit.covariance is None:
        assert error is None
    else:
        assert error**2 == pytest.approx(weights @ fit.covariance[1:, 1:] @ weights)


def test_streamed_rows_give_exact_means_by_unused_column(tmp_path, set_thresholds):
    set_thresholds(batch_cells=5_000, block_bytes=20_000, initial_read_bytes=20_000, head_rows=500)
    frame = make_mixed_type_frame(6_000)
    frame.loc[::7, "b"] = np.nan
    frame.assign(g=frame.g.mask(frame.index % 50 == 1)).to_csv(tmp_path / "t.csv", index=False)
    fit = sw.fit(tmp_path / "t.csv", "y ~ a * b")
    effects = fit.marginal_effects("a", by="g")
    groups = frame.g.mask(frame.index % 50 == 1)
    means = frame.b.groupby(groups, dropna=False).mean()
    assert effects["g"].to_list() == ["p", "q", "r", None]
    expected = fit.coefficients["a"] + fit.coefficients["a:b"] * means
    np.testing.assert_allclose(effects["estimate"], expected, 1e-12)

    detached = pickle.loads(pickle.dumps(fit))
    assert detached.feature_importance().equals(fit.feature_importance())
    with pytest.raises(sw.DataError):
        detached.marginal_effects()


def test_changed_rows_raise_data_error():
    x = np.random.default_rng(0).normal(size=(6_000, 2))
    fit = sw.fit(x, x[:, 0] * x[:, 1] + x[::-1, 0], formula="y ~ x1 * x2")
    x[:, 1] += 1
    with raises_error("data_changed"):
        fit.marginal_effects()


def test_many_levels_give_each_group_its_own_slope():
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(80), 10), rng.normal(size=800)
    y = x * group + rng.normal(size=800)
    effects = sw.fit({"g": group, "x": x, "y": y}, "y ~ x * C(g)").marginal_effects("x", by="g")
    expected = [np.polyfit(x[group == code], y[group == code], 1)[0] for code in range(80)]
    np.testing.assert_allclose(effects["estimate"], expected, 1e-8)


def test_list_in_at_adds_a_column():
    fit = sw.fit(FRAME, "y ~ a * b + g")
    effects = fit.marginal_effects("a", at={"b": [-1, 2], "g": "q"})
    assert effects.columns[:4] == ["variable", "contrast", "b", "estimate"]
    expected = fit.coefficients["a"] + fit.coefficients["a:b"] * np.array([-1, 2])
    np.testing.assert_allclose(effects["estimate"], expected)


def test_date_is_grouped_and_set_as_a_date():
    frame = pl.from_pandas(FRAME).with_columns(day=pl.date("year", 1, 1))
    fit = sw.fit(frame, "y ~ a * day")
    by_day = fit.marginal_effects("a", by="day")
    at_day = fit.marginal_effects("a", at={"day": ["2000-01-01", date(2001, 1, 1)]})
    assert at_day["day"].equals(by_day["day"][:2])
    np.testing.assert_allclose(at_day["estimate"], by_day["estimate"][:2])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("cut(a, c(0, 2, 4.5, 9))", ["(2, 4.5] - [1, 2]", "(4.5, 6] - [1, 2]"]),
        ("cut(a, 3)", ["(2.666667, 4.333333] - [1, 2.666667]", "(4.333333, 6] - [1, 2.666667]"]),
        ("I(a >= 2.5)", ["[2.5, 6] - [1, 2.5)"]),
        ("I(a - 3 > 0)", ["(3, 6] - [1, 3]"]),
    ],
)
def test_step_function_gives_differences_between_intervals(term, expected):
    fit = sw.fit(FRAME.assign(a=FRAME.a.round(1)), f"y ~ {term}")
    effects = fit.marginal_effects()
    assert effects["contrast"].to_list() == expected
    np.testing.assert_allclose(effects["estimate"], list(fit.coefficients.values()))


@pytest.mark.parametrize(
    ("values", "term"),
    [
        (FRAME.a**2, "a^2"),
        ((FRAME.a**2 / 100).astype("float32"), "a^2"),
        ((FRAME.a - 3) ** 2, "a^2"),
        (FRAME.a**3, "a^3"),
        (np.log(FRAME.a), "log(a)"),
        (FRAME.a * FRAME.b, "a:b"),
    ],
)
def test_stored_function_of_other_columns_has_no_effect_of_its_own(values, term):
    fit = sw.fit(FRAME.assign(stored=values), "y ~ stored + a + b")
    expected = sw.fit(FRAME, f"y ~ a + b + {term}").marginal_effects()
    effects = fit.marginal_effects()
    assert effects["variable"].to_list() == ["a", "b"]
    np.testing.assert_allclose(effects[:, 2:4].to_numpy(), expected[:, 2:4].to_numpy(), 1e-5)
    with raises_error("derived_variable", name="stored"):
        fit.marginal_effects("stored")


def test_rounded_square_is_derived_but_a_close_proxy_is_not():
    frame = FRAME.assign(square=(FRAME.a**2).round(2), proxy=FRAME.a**2 + FRAME.b / 10)
    assert sw.fit(frame, "y ~ a + square").marginal_effects()["variable"].to_list() == ["a"]
    assert len(sw.fit(frame, "y ~ a + proxy").marginal_effects()) == 2


def test_product_of_indicators_keeps_its_own_effect():
    frame = FRAME.assign(treated=FRAME.flag * 1, post=(FRAME.year > 2003) * 1)
    fit = sw.fit(frame.assign(did=frame.treated * frame.post), "y ~ treated + post + did")
    assert fit.marginal_effects("did").row(0)[1:3] == ("1 - 0", fit.coefficients["did"])


def test_effect_through_an_empty_cell_is_null():
    fit = sw.fit(FRAME.query("not (g == 'r' and flag)"), "y ~ g * flag")
    assert fit.marginal_effects("g")["estimate"].is_null().to_list() == [False, True]
    assert fit.marginal_effects("flag", by="g")["estimate"].is_null().to_list() == [0, 0, 1]


def test_effect_that_fixed_effects_absorb_is_null():
    fit = sw.fit(FRAME.assign(late=(FRAME.year > 2003) * 1), "y ~ a * late | year")
    effects = dict(fit.marginal_effects()["variable", "estimate"].rows())
    assert effects["late"] is None and effects["a"] is not None


def test_wide_sparse_effects_are_the_coefficients(set_thresholds):
    set_thresholds(max_gram_terms=10)
    x = scipy.sparse.random_array((80, 30), density=0.3, rng=0).tocsr()
    fit = sw.fit(x, x @ np.eye(30)[4] * 9, ridge=0.01)
    assert fit.marginal_effects()["estimate"].to_list() == list(fit.coefficients.values())
    assert fit.feature_importance()["variable"][0] == "x5"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"variables": "year"}, "unknown_variable"),
        ({"by": "nothing"}, "column_not_found"),
        ({"at": {"g": "z"}}, "level_not_found"),
        ({"at": {"a": "high"}}, "invalid_variable_value"),
        ({"at": {"a": []}}, "invalid_variable_value"),
        ({"at": {"a": np.nan}}, "invalid_variable_value"),
        ({"at": [1]}, "invalid_option"),
        ({"at": {"g": "p"}, "by": "g"}, "column_in_by_and_at"),
        ({"at": {"a": range(1_001), "b": range(1_001)}}, "too_many_result_rows"),
        ({"by": "b"}, "too_many_effect_groups"),
    ],
)
def test_invalid_arguments_raise_coded_errors(arguments, code):
    fit = sw.fit(make_mixed_type_frame(2_100), "y ~ a * g + b")
    with raises_error(code):
        fit.marginal_effects(**arguments)


def test_command_prints_and_records_the_effects():
    arguments = "fit", HOUSES_CSV, "-y", "price ~ area * district", "--marginal-effects"
    expected = sw.fit(HOUSES_CSV, "price ~ area * district").marginal_effects()
    assert run_cli(*arguments, "--json").json["marginal_effects"] == expected.to_dicts()
    line = next(line for line in run_cli(*arguments).stdout.splitlines() if "  dY/dX" in line)
    assert line.split()[:3] == ["area", "dY/dX", f"{expected['estimate'][0]:.6g}"]
