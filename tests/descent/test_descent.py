"""Gradient descent, against reference loops over the rows and against the exact optimum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import (
    add_intercept_column,
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    require_public_dataset,
    solve_reference_least_squares,
)

import slopewise as sw
from slopewise.diagnostics.verdict import format_stable_rate

RULES = ["gd", "momentum", "nesterov", "adam"]
X, Y = make_regression_data()
AREAS = np.linspace(620, 2300, 15)
PRICES = 40 + 0.15 * AREAS
ignore_convergence_warnings = pytest.mark.filterwarnings("ignore::slopewise.ConvergenceWarning")


def run_reference_descent(rule, batches, theta, learning_rate):
    """Return the initial `theta`, then θ after a step of `rule` on each of `batches`."""
    thetas = [theta]
    velocity = second_moment = 0 * theta
    for step, (x, y) in enumerate(batches, 1):
        point = theta + 0.9 * velocity if rule == "nesterov" else theta
        gradient = x.T @ (x @ point - y) / len(y)
        if rule == "adam":
            velocity = 0.9 * velocity + 0.1 * gradient
            second_moment = 0.999 * second_moment + 0.001 * gradient**2
            mean = velocity / (1 - 0.9**step)
            mean_square = second_moment / (1 - 0.999**step)
            theta = theta - learning_rate * mean / (np.sqrt(mean_square) + 1e-8)
        else:
            momentum = 0.0 if rule == "gd" else 0.9
            velocity = momentum * velocity - learning_rate * gradient
            theta = theta + velocity
        thetas.append(theta)
    return np.array(thetas)


def scale_columns(values, scale, should_shift=True):
    """Return `values` under the scaling method `scale`."""
    shift, divisor = {
        "standard": (values.mean(0), values.std(0)),
        "minmax": (values.min(0), np.ptp(values, axis=0)),
        "none": (0, 1),
    }[scale]
    return (values - shift if should_shift else values) / divisor


@pytest.mark.slow
@ignore_convergence_warnings
@given(
    st.sampled_from(RULES),
    st.sampled_from(["standard", "minmax", "none"]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 99),
)
def test_full_batch_iterates_match_reference(rule, scale, scale_target, intercept, seed):
    x, y = make_regression_data(30, seed=seed)
    scaled_x = scale_columns(x, scale, intercept)
    scaled_y = scale_columns(y, scale if scale_target else "none", intercept)
    if intercept:
        scaled_x = add_intercept_column(scaled_x)
    learning_rate = 0.5 / np.linalg.eigvalsh(scaled_x.T @ scaled_x / 30)[-1]
    initial_theta = np.linspace(0.5, 1, scaled_x.shape[1])
    options = {"scale": scale, "scale_target": scale_target, "no_intercept": not intercept}
    fit = sw.fit(
        x, y, solver=rule, learning_rate=learning_rate, iterations=40, init=initial_theta, **options
    )
    batches = [(scaled_x, scaled_y)] * 40
    expected_thetas = run_reference_descent(rule, batches, initial_theta, learning_rate)
    expected_losses = ((expected_thetas @ scaled_x.T - scaled_y) ** 2).mean(axis=1) / 2
    assert fit.history.theta == approx(expected_thetas, rel=1e-8, abs=1e-10)
    assert fit.history.loss == approx(expected_losses, rel=1e-8)
    rss = ((fit.predict(x) - y) ** 2).sum()
    tss = ((y - y.mean() * intercept) ** 2).sum()
    assert fit.r2 == approx(1 - rss / tss)


@pytest.mark.slow
@ignore_convergence_warnings
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("batch_size", [1, 7, 200])
def test_minibatch_iterates_match_reference(rule, batch_size):
    scaled_x = add_intercept_column(scale_columns(X, "standard"))
    rng = np.random.default_rng(5)
    batches = []
    for _ in range(3):
        permutation = rng.permutation(200)
        for start in range(0, 200, batch_size):
            rows = permutation[start : start + batch_size]
            batches.append((scaled_x[rows], Y[rows]))
    expected = run_reference_descent(rule, batches, np.zeros(4), 0.002)
    options = {"solver": rule, "learning_rate": 0.002, "batch_size": batch_size, "seed": 5}
    history = sw.fit(X, Y, epochs=3, **options).history
    assert history.theta == approx(expected[history.step], rel=1e-9)
    truncated = sw.fit(X, Y, iterations=2, **options).descent
    assert (truncated.iterations, truncated.theta) == (2, approx(expected[2], rel=1e-9))


TARGET_BY_DATASET = {
    "lessons/data2.txt": None,
    "nist/Longley.csv": "y",
    "wild/auto-mpg.data": "x1",
    "wild/winequality-red.csv": None,
    "wild/insurance.csv": None,
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", TARGET_BY_DATASET)
@pytest.mark.parametrize(("batch_size", "tolerance"), [(None, 1e-8), (1, 1e-3), (32, 1e-3)])
def test_default_descent_converges_on_public_datasets(rule, name, batch_size, tolerance):
    path, target = require_public_dataset(name), TARGET_BY_DATASET[name]
    exact_fit = sw.fit(path, target, solver="exact")
    fit = sw.fit(path, target, solver=rule, batch_size=batch_size)
    assert fit.descent.converged
    assert (fit.train.rmse / exact_fit.train.rmse) ** 2 - 1 <= tolerance


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "options", [{"loss": "huber"}, {"ridge": 0.3}, {"weights": 1 + np.arange(200) % 5}]
)
def test_descent_converges_on_huber_ridge_and_weighted_objectives(rule, options):
    expected = get_intercept_and_coefficients(sw.fit(X, Y, **options))
    full_batch_fit = sw.fit(X, Y, solver=rule, **options)
    assert get_intercept_and_coefficients(full_batch_fit) == approx(expected, rel=1e-5)
    minibatch_fit = sw.fit(X, Y, solver=rule, batch_size=4, **options)
    assert get_intercept_and_coefficients(minibatch_fit) == approx(expected, rel=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("shape", [(5, 8), (50, 100), (20, 300)])
def test_descent_interpolates_with_more_terms_than_rows(rule, shape):
    x, y = make_regression_data(*shape)
    assert sw.fit(x, y, solver=rule).predict(x) == approx(y, abs=1e-7)


def test_sgd_converges_on_large_feature_values():
    fit = sw.fit(AREAS, PRICES, batch_size=1)
    assert get_intercept_and_coefficients(fit) == approx([40, 0.15], rel=1e-6)


def test_sgd_converges_on_correlated_columns():
    a, noise = np.random.default_rng(0).normal(size=(2, 500))
    b = 0.95 * a + np.sqrt(1 - 0.95**2) * noise
    fit = sw.fit(np.column_stack([a, b]), a - b, batch_size=1)
    assert get_intercept_and_coefficients(fit) == approx([0, 1, -1], abs=1e-6)


@pytest.mark.slow
def test_sgd_on_sorted_uncached_file_matches_in_memory_fit(tmp_path, set_thresholds):
    x, y = make_regression_data(150_000, 3)
    table = np.column_stack([x, y])[np.argsort(y)].round(4)
    np.savetxt(tmp_path / "sorted.csv", table, "%.4f", ",")
    expected = get_intercept_and_coefficients(sw.fit(table, batch_size=1, epochs=3))
    set_thresholds(max_cached_bytes=0)
    fit = sw.fit(tmp_path / "sorted.csv", batch_size=1, epochs=3)
    assert fit.descent.excess < 1e-3
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-9)


@pytest.mark.parametrize("rule", RULES[:3])
def test_stable_rate_separates_convergence_from_divergence(rule, tmp_path):
    stable_rate = sw.fit(X, Y, solver=rule, learning_rate=0.1).descent.stable_rate
    assert sw.fit(X, Y, solver=rule, learning_rate=0.98 * stable_rate).descent.converged
    with raises_error("descent_diverged", sw.DivergenceError) as raised:
        sw.fit(X, Y, solver=rule, learning_rate=1.02 * stable_rate, iterations=300)
    assert raised.value.stable_rate == stable_rate
    assert format_stable_rate(stable_rate) in raised.value.args[0]
    with raises_error("no_model", sw.DataError):
        raised.value.fit.save(tmp_path / "model.json")


@pytest.mark.parametrize(
    "options", [{}, {"batch_size": 1}, {"learning_rate": 1e300}, {"iterations": 2}]
)
def test_unscaled_descent_diverges_with_finite_history(options):
    with raises_error("descent_diverged", sw.DivergenceError) as raised:
        sw.fit(AREAS, PRICES, **{"scale": "none", "learning_rate": 0.01} | options)
    error = raised.value
    assert 1e-7 <= error.stable_rate < 1e-6
    assert format_stable_rate(error.stable_rate) in error.args[0]
    assert np.isfinite(error.fit.history.loss).all()


def test_loss_plateau_is_not_convergence():
    with pytest.warns(sw.ConvergenceWarning, match="Not converged"):
        fit = sw.fit(AREAS, PRICES, scale="none", learning_rate=4e-7, iterations=1000)
    assert fit.history.loss[-1] == approx(fit.history.loss[10], rel=1e-3)
    assert fit.descent.steps_left > 1e8


@ignore_convergence_warnings
@pytest.mark.parametrize("learning_rate", [0.01, 0.4])
@pytest.mark.parametrize("rule", RULES)
def test_steps_left_is_minimum_needed_to_converge(learning_rate, rule):
    options = {"solver": rule, "learning_rate": learning_rate}
    step_count = 5 + sw.fit(X, Y, iterations=5, **options).descent.steps_left
    assert sw.fit(X, Y, iterations=step_count, **options).descent.converged
    assert not sw.fit(X, Y, iterations=step_count - 1, **options).descent.converged


def test_auto_solver_is_exact_without_warning_when_descent_is_slow():
    x = np.column_stack([X, X[:, 0] + 1e-3 * np.sin(np.arange(200))])
    fit = sw.fit(x, Y)
    expected = solve_reference_least_squares(x, Y)
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-8)
    assert not fit.descent.converged and fit.descent.steps_left > 2000
    assert fit.verdict.startswith("The answer is the exact optimum.") and "needs" not in fit.verdict


@ignore_convergence_warnings
def test_long_history_is_downsampled(set_thresholds):
    full_history = sw.fit(X, Y, learning_rate=1e-4, iterations=20_001).history
    set_thresholds(max_history_cells=6_000)
    history = sw.fit(X, Y, learning_rate=1e-4, iterations=20_001).history
    assert 500 <= len(history.step) <= 1_001
    assert (history.step[0], history.step[-1]) == (0, 20_001)
    assert (history.theta == full_history.theta[history.step]).all()
