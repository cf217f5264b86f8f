"""Fits with penalties, Huber's loss, and wide or sparse tables, against scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import sparse
from scipy.optimize import minimize
from sklearn.linear_model import ElasticNet, HuberRegressor, Ridge
from support import (
    add_intercept_column,
    get_intercept_and_coefficients,
    make_regression_data,
    solve_reference_quantile_program,
)

import slopewise as sw
from slopewise.dataset.split import Split


def solve_reference_elastic_net(x, y, ridge, lasso):
    """Return scikit-learn's intercept and slopes, with the penalty on standardized columns."""
    sd = x.std(axis=0)
    if lasso:
        alpha = ridge + lasso
        model = ElasticNet(alpha=alpha, l1_ratio=lasso / alpha, tol=1e-14, max_iter=10**6)
    else:
        model = Ridge(alpha=ridge * len(y), solver="svd")
    model.fit(x / sd, y)
    return np.append(model.intercept_, model.coef_ / sd)


def compute_held_out_rss(x, y, training_mask, test_mask, ridge=0, lasso=0):
    """Return the RSS on the test rows of the reference fit to the training rows."""
    coefficients = solve_reference_elastic_net(x[training_mask], y[training_mask], ridge, lasso)
    return ((coefficients[0] + x[test_mask] @ coefficients[1:] - y[test_mask]) ** 2).sum()


@given(
    st.integers(0, 99),
    st.sampled_from([(50, 4), (60, 25), (15, 30)]),
    st.sampled_from([(0.3, 0), (1e-9, 0), (0, 0.05), (0, 2.0), (0.2, 0.7)]),
)
def test_penalized_fit_matches_sklearn(seed, shape, strengths):
    x, y = make_regression_data(*shape, seed=seed)
    fit = sw.fit(x, y, ridge=strengths[0], lasso=strengths[1])
    expected = solve_reference_elastic_net(x, y, *strengths)
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-6, abs=1e-8)
    assert ((get_intercept_and_coefficients(fit) == 0) == (expected == 0)).all()
    assert fit.optimality < 1e-10 and fit.gradient_check


def test_lasso_converges_with_duplicate_columns():
    x, y = make_regression_data()
    fit = sw.fit(np.column_stack([x, x[:, 0], x[:, 1] - x[:, 2]]), y, lasso=0.01)
    assert fit.optimality < 1e-10


def test_proximal_descent_finds_exact_zeros():
    x, y = make_regression_data(80, 8)
    fit = sw.fit(x, y, lasso=5, solver="gd")
    expected = solve_reference_elastic_net(x, y, 0, 5)
    assert (expected == 0).any()
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-4, abs=0)


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_selected_strength_minimizes_cross_validated_error(name):
    x, y = make_regression_data(60, 12, noise=9)
    fit = sw.fit(x, y, **{name: "cv"})
    path = fit.selection
    folds = Split(0, fold_count=5).assign_folds(0, 60)

    def compute_rmse(strength):
        rss = sum(
            compute_held_out_rss(x, y, folds != fold, folds == fold, **{name: strength})
            for fold in range(5)
        )
        return np.sqrt(rss / 60)

    assert path.rmse[::9] == approx([compute_rmse(strength) for strength in path.strengths[::9]])
    assert getattr(fit, name) == path.strengths[path.rmse.argmin()]
    assert 0 < path.chosen < 99


def test_cross_validation_selects_both_strengths():
    x, y = make_regression_data(60, 12, noise=9)
    fit = sw.fit(x, y, ridge="cv", lasso="cv")
    assert fit.ridge > 0 and fit.lasso > 0
    expected = solve_reference_elastic_net(x, y, fit.ridge, fit.lasso)
    assert get_intercept_and_coefficients(fit) == approx(expected)
    assert fit.selection.rmse.min() <= 1.001 * sw.fit(x, y, lasso="cv").selection.rmse.min()


@pytest.mark.slow
def test_nested_cross_validation_selects_strength_without_held_out_fold():
    x, y = make_regression_data(45, 12, noise=9)
    fit = sw.fit(x, y, ridge="cv", cv=3)
    folds = Split(0, fold_count=3).assign_folds(0, 45)
    total_rss = 0
    for fold in range(3):
        training_mask = folds != fold
        mask_a, mask_b = (folds == inner_fold for inner_fold in range(3) if inner_fold != fold)
        strengths = sw.fit(x[training_mask], y[training_mask], ridge="cv").selection.strengths
        inner_rss = [
            compute_held_out_rss(x, y, mask_a, mask_b, ridge)
            + compute_held_out_rss(x, y, mask_b, mask_a, ridge)
            for ridge in strengths
        ]
        best_ridge = strengths[np.argmin(inner_rss)]
        total_rss += compute_held_out_rss(x, y, training_mask, ~training_mask, best_ridge)
    assert fit.cv.rmse == approx(np.sqrt(total_rss / 45))


@pytest.mark.parametrize("weights", [None, 1.0 + np.arange(200) % 4])
def test_huber_fit_matches_sklearn(weights):
    x, y = make_regression_data()
    y[::12] += 60
    fit = sw.fit(x, y, loss="huber", weights=weights)
    sd = x.std(axis=0)
    reference = HuberRegressor(alpha=0, tol=1e-11, max_iter=5000)
    reference.fit((x - x.mean(0)) / sd, y, weights)
    assert get_intercept_and_coefficients(fit)[1:] == approx(reference.coef_ / sd, rel=2e-4)
    assert fit.huber_scale == approx(reference.scale_, rel=2e-4)
    assert fit.gradient_check and fit.descent.converged


@pytest.mark.parametrize("outlier", [50, 1e9])
def test_huber_recovers_exact_coefficients_despite_outlier(outlier):
    x = np.arange(30.0)
    fit = sw.fit(x, 1 + 2 * x + outlier * (x == 11), loss="huber")
    assert get_intercept_and_coefficients(fit) == approx([1, 2], abs=1e-4)


def assert_huber_optimality(x, y, fit):
    """Assert that the clipped residuals have mean square 1 and are orthogonal to every column."""
    scores = ((y - fit.predict(x)) / fit.huber_scale).clip(-1.35, 1.35)
    assert np.mean(scores**2) == approx(1, abs=1e-6)
    assert scores @ np.column_stack([np.ones(len(y)), x / x.std(0)]) == approx(0, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("outlier", [None, 9999, 1e9, 9.97e36])
def test_huber_is_optimal_on_skewed_targets_and_sentinel_values(outlier):
    for seed in range(60):
        x, y = make_regression_data(100, 2, seed=seed)
        y = np.exp(y) if outlier is None else np.append([outlier, outlier], y[2:])
        assert_huber_optimality(x, y, sw.fit(x, y, loss="huber"))


@pytest.mark.parametrize("options", [{"batch_size": 16}, {"solver": "adam"}])
@pytest.mark.parametrize("outlier", [999_999, 1e20])
def test_huber_descent_does_not_stop_early_with_outlier(options, outlier):
    x, y = make_regression_data()
    y[0] = outlier
    expected = get_intercept_and_coefficients(sw.fit(x, y, loss="huber"))
    fit = sw.fit(x, y, loss="huber", **options)
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=5e-3)


def test_huber_is_optimal_with_dependent_and_nearly_dependent_columns():
    x, y = make_regression_data()
    x[:, 2] = x[:, 1] + 1e-5 * x[:, 2]
    y[:2] = 1e12
    assert_huber_optimality(x, y, sw.fit(x, y, loss="huber"))
    fit = sw.fit(np.column_stack([x, x[:, 0] + x[:, 1]]), y, loss="huber")
    expected = get_intercept_and_coefficients(sw.fit(x, y, loss="huber"))
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_strength_grid_is_low_enough_for_nearly_dependent_terms(name):
    years = np.arange(1900.0, 2021)
    y = 1e-4 * (years - 1960) ** 3 + np.sin(years)
    unpenalized_r2 = sw.fit(years, y, degree=3).r2
    assert sw.fit(years, y, degree=3, **{name: "cv"}).r2 == approx(unpenalized_r2, abs=1e-3)


def test_sparse_fit_matches_dense_for_one_hot_and_large_columns():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.eye(10)[rng.integers(0, 10, 400), 1:], rng.normal(5e4, 1e4, 400)])
    y = x @ np.append(rng.normal(size=9), 1e-4) + rng.normal(size=400)
    for options in {}, {"robust": True}, {"loss": "huber"}, {"lasso": "cv"}, {"batch_size": 9}:
        dense_fit = sw.fit(x, y, **options)
        fit = sw.fit(sparse.coo_matrix(x), y, **options)
        expected = get_intercept_and_coefficients(dense_fit)
        assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-8)
        assert fit.predict(sparse.csc_array(x)) == approx(dense_fit.predict(x))
        assert fit.notes == dense_fit.notes


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"no_intercept": True},
        {"ridge": 0.1, "scale": "minmax", "scale_target": True},
        {"lasso": 0.05, "ridge": 0.01},
        {"weights": 1 + np.arange(300) % 3, "cv": 3, "test_size": 0.1},
        {"solver": "nesterov", "learning_rate": 0.05},
    ],
)
def test_matrix_free_fit_matches_gram_fit(set_thresholds, convert, options):
    x, y = make_regression_data(300, 12)
    x[np.random.default_rng(0).random(x.shape) < 0.7] = 0
    x[:, 3] = 0
    expected = sw.fit(x, y, **options)
    set_thresholds(max_gram_terms=5)
    fit = sw.fit(convert(x), y, **options)
    assert get_intercept_and_coefficients(fit) == approx(
        get_intercept_and_coefficients(expected), rel=1e-7
    )
    assert (fit.r2, fit.cv and fit.cv.rmse) == approx(
        (expected.r2, expected.cv and expected.cv.rmse)
    )
    assert fit.gradient_check and "R²" in str(fit)


@pytest.mark.slow
def test_wide_sparse_matrix_is_not_densified():
    rng = np.random.default_rng(0)
    x = sparse.random_array((40_000, 6_000), density=0.002, rng=rng, format="csr")
    slopes = rng.normal(size=6_000)
    tracemalloc.start()
    fit = sw.fit(x, 3 + x @ slopes)
    assert "too wide" in str(fit)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert get_intercept_and_coefficients(fit) == approx([3, *slopes], abs=1e-7)
    assert peak_bytes < 60e6


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_huber_reaches_optimum_on_six_weighted_rows(seed):
    """With so few rows the scale often tends to zero, where the optimum is the median fit."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(6, 1 + seed % 3))
    y = x.sum(axis=1) + rng.standard_t(2, 6)
    weights = 10 ** rng.uniform(-2, 2, 6)

    def compute_objective(coefficients, scale):
        magnitudes = np.abs(y - add_intercept_column(x) @ coefficients)
        clipped = np.minimum(magnitudes, 1.35 * scale)
        return scale + np.average(clipped * (2 * magnitudes - clipped), weights=weights) / scale

    def compute_log_scale_objective(parameters):
        return compute_objective(parameters[:-1], np.exp(parameters[-1].clip(-30, 30)))

    fit = sw.fit(x, y, weights=weights, loss="huber")
    coefficients = get_intercept_and_coefficients(fit)
    median_coefficients = solve_reference_quantile_program(add_intercept_column(x), y, 0.5, weights)
    min_objective = compute_objective(median_coefficients, 1e-14)
    for start in np.append(median_coefficients, -2), np.append(coefficients, -5):
        min_objective = min(min_objective, minimize(compute_log_scale_objective, start).fun)
    assert compute_objective(coefficients, fit.huber_scale) <= min_objective + 1e-8 * y.std()


def test_huber_solver_warns_on_nonconvergence(set_thresholds):
    set_thresholds(max_irls_passes=1)
    x, y = make_regression_data()
    with pytest.warns(sw.ConvergenceWarning, match="Short of the optimum"):
        fit = sw.fit(x, np.exp(y / 3), loss="huber")
    assert fit.optimality > 1e-7 and fit.verdict.startswith("Short of the optimum")
