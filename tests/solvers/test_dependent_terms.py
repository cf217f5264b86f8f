"""Which optimum a fit returns if its terms are dependent, and its accuracy if they nearly are."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression
from support import HOUSES_CSV, find_messages, get_intercept_and_coefficients, raises_error

import slopewise as sw

EVENT_STUDY = pd.DataFrame(
    {
        "unit": list("aaabbbccc"),
        "t": [1, 2, 3] * 3,
        "treated": [1, 1, 1, 0, 0, 0, 0, 0, 0],
        "y": [1, 2, 8, 1, 2.1, 3, 2, 2.9, 4],
    }
)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ C(t, Treatment(2)):treated | unit + t", {}),
        ("y ~ C(t):treated | unit + t", {"baseline": {"t": 2}}),
        ("y ~ C(t, Treatment(2)):treated + unit + C(t)", {}),
        ("y ~ unit + C(t) + C(t, Treatment(2)):treated", {}),
    ],
)
def test_named_baseline_is_the_dropped_term(formula, options, tmp_path):
    fit = sw.fit(EVENT_STUDY, formula, save=tmp_path / "model.json", **options)
    effects = {name: value for name, value in fit.coefficients.items() if "treated" in name}
    assert effects == approx({"t[1]:treated": 0, "t[3]:treated": 5})
    assert sw.load(tmp_path / "model.json").predict(EVENT_STUDY) == approx(fit.fitted)


def test_last_term_is_dropped_without_named_baseline():
    fit = sw.fit(EVENT_STUDY, "y ~ C(t):treated | unit + t")
    assert fit.coefficients == approx({"t[1]:treated": -5, "t[2]:treated": -5})


def test_named_baseline_is_kept_if_independent():
    assert "t[2]:treated" in sw.fit(EVENT_STUDY, "y ~ C(t, Treatment(2)):treated").coefficients


@pytest.mark.parametrize(("column_count", "intercept"), [(12, True), (10, True), (12, False)])
def test_repeated_rows_equal_weighted_rows(column_count, intercept):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(10, column_count)), rng.normal(size=10)
    counts = np.repeat([2, 1], 5)
    reference = LinearRegression(fit_intercept=intercept).fit(x, y, counts)
    expected = np.append(reference.intercept_, reference.coef_)
    repeated_rows = x.repeat(counts, axis=0), y.repeat(counts)
    repeated_fit = sw.fit(*repeated_rows, intercept=intercept)
    for fit in repeated_fit, sw.fit(x, y, weights=counts, intercept=intercept):
        assert get_intercept_and_coefficients(fit) == approx(expected)
    assert find_messages(repeated_fit.notes, "underdetermined_by_repeats")
    estimator = sw.LinearRegression(fit_intercept=intercept).fit(*repeated_rows)
    assert estimator.coef_ == approx(reference.coef_)


def test_folds_of_repeated_rows_get_minimum_norm():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(10, 12)).repeat(2, axis=0), rng.normal(size=10).repeat(2)
    groups = np.arange(20) // 2
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y, group=groups)
    fit = sw.fit(frame, "y ~ . - group", cv_groups="group", cv=10)
    errors = [
        LinearRegression().fit(x[groups != group], y[groups != group]).predict(x[groups == group])
        - y[groups == group]
        for group in range(10)
    ]
    assert fit.cv.rmse**2 == approx(np.square(errors).mean())


def test_exact_fit_with_enough_distinct_rows_drops_dependent_term():
    x = np.arange(5.0).repeat(2)
    assert sw.fit(np.column_stack([x, 2 * x]), 3 * x).coefficients == approx({"x1": 3})


def test_quantile_fit_with_more_terms_than_rows_gives_medians():
    x = np.random.default_rng(0).normal(size=(3, 12)).repeat(3, axis=0)
    fit = sw.fit(x, [1, 2, 9, 0, 1, 20, 3, 4, 50], loss="quantile")
    assert fit.fitted == approx(np.repeat([2, 1, 4], 3))


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_several_near_dependencies_reach_the_optimum(seed):
    """Each half of the triangular factor is ill-conditioned, which defeats a block inverse."""
    frame = pd.read_csv(HOUSES_CSV).sample(160, random_state=seed)
    fit = sw.fit(frame, "price ~ area + bs(area, df=150)")
    variance = frame.price.var(ddof=0)
    assert fit.r2 == approx(1 - np.mean((frame.price - fit.predict(frame)) ** 2) / variance, 1e-5)
    # No function of area can fit better than the mean price at each area.
    pure_errors = frame.price - frame.groupby("area").price.transform("mean")
    assert 0.95 < fit.r2 <= 1 - np.mean(pure_errors**2) / variance + 1e-9


@pytest.mark.slow
def test_ill_conditioned_folds_are_not_reported_as_changed_data():
    formulas = "price ~ area", "price ~ area + bs(area, df=150)"
    assert [fit.formula for fit in sw.compare(HOUSES_CSV, formulas)] == list(formulas)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"lasso": 1e-9}, {"loss": "quantile"}])
@pytest.mark.filterwarnings("ignore::slopewise.ConvergenceWarning")
def test_cancelling_terms_give_the_r2_of_their_residuals(options):
    fit = sw.fit(HOUSES_CSV, "price ~ bs(area, df=178)", **options)
    y = pd.read_csv(HOUSES_CSV).price
    assert fit.r2 == approx(1 - np.mean(fit.residuals**2) / y.var(ddof=0), abs=1e-5)


def test_changed_target_is_still_detected():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20_000, 2)) + 1e9, rng.normal(size=20_000)
    fit = sw.fit(x, y)
    y[7] += 3
    with raises_error("data_changed"):
        _ = fit.residuals
