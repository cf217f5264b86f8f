"""The `positive` option: non-negative least squares, and projected gradient descent."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse
from scipy.optimize import nnls
from sklearn.linear_model import Lasso
from support import (
    find_messages,
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    run_cli,
)

import slopewise as sw
from slopewise.dataset.split import Split


def make_mixed_sign_data(row_count=200, column_count=6, seed=0):
    """Return correlated features, and a target whose true slopes alternate in sign."""
    x, _y = make_regression_data(row_count, column_count, seed=seed)
    slopes = (-1) ** np.arange(column_count) / x.std(axis=0)
    return x, x @ slopes - 40 + np.random.default_rng(seed).normal(size=row_count)


def solve_reference_nnls(x, y):
    """Return the free intercept and the non-negative slopes, from the centered rows."""
    slopes = nnls((x - x.mean(axis=0)) / x.std(axis=0), y - y.mean())[0] / x.std(axis=0)
    return np.append(y.mean() - x.mean(axis=0) @ slopes, slopes)


X, Y = make_mixed_sign_data()


@pytest.mark.parametrize("row_count", [30, 20_000])
@pytest.mark.parametrize("seed", range(4))
def test_positive_fit_matches_nnls_with_exact_zeros(row_count, seed):
    x, y = make_mixed_sign_data(row_count, 9, seed)
    fit, expected = sw.fit(x, y, positive=True), solve_reference_nnls(x, y)
    assert (expected == 0).any()
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-10, abs=0)
    assert fit.optimality < 1e-12


@pytest.mark.parametrize("row_count", [100, 20_000])
def test_positive_fit_keeps_digits_on_nearly_dependent_columns(row_count):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(row_count, 1)) + 1e-6 * rng.normal(size=(row_count, 4))
    y = x @ [1, 2, -1, 3] + 1e-9 * rng.normal(size=row_count)
    fit, expected = sw.fit(x, y, positive=True), solve_reference_nnls(x, y)
    assert list(fit.coefficients.values()) == approx(expected[1:], rel=1e-7, abs=0)
    assert fit.r2 < 1
    assert fit.train.rmse == approx(np.std(y - x @ expected[1:]), rel=1e-6)


def test_positive_fit_does_not_depend_on_column_units():
    units = 10.0 ** np.array([-9, 9, 0, 5, -5, 2])
    actual = get_intercept_and_coefficients(sw.fit(X * units, Y, positive=True, scale="none"))
    assert actual * np.append(1, units) == approx(solve_reference_nnls(X, Y), rel=1e-10)


@pytest.mark.parametrize("solver", ["auto", "gd"])
def test_positive_fit_retains_a_negated_column(solver):
    x = np.column_stack([X[:, 1], -X[:, 1]])
    y = -3 * X[:, 1] + X[:, 1].std() * np.sin(np.arange(200))
    fit = sw.fit(x, y, positive=True, solver=solver)
    assert fit.predict(x) == approx(sw.fit(X[:, 1], y).predict(X[:, 1]), rel=1e-4)
    assert fit.descent.converged
    assert "linearly dependent" in str(fit)


@pytest.mark.parametrize("is_wide", [False, True])
def test_positive_fit_with_more_terms_than_rows_has_minimal_error(set_thresholds, is_wide):
    x, y = make_mixed_sign_data(20, 25)
    if is_wide:
        set_thresholds(max_gram_terms=1)
    fit, expected = sw.fit(x, y, positive=True), solve_reference_nnls(x, y)
    assert min(fit.coefficients.values()) >= 0
    assert fit.predict(x) == approx(expected[0] + x @ expected[1:], rel=1e-6)


def test_positive_fit_constrains_raw_powers():
    x = np.linspace(5, 9, 50)
    y = (x - 7) ** 2 + x
    actual = get_intercept_and_coefficients(sw.fit(x, y, degree=3, positive=True))
    assert actual == approx(solve_reference_nnls(x[:, None] ** [1, 2, 3], y))


def test_positive_sparse_fit_without_intercept_matches_nnls():
    x = sparse.random_array((300, 12), density=0.3, rng=0)
    y = x @ np.cos(np.arange(12))
    fit = sw.fit(x, y, positive=True, no_intercept=True)
    assert list(fit.coefficients.values()) == approx(nnls(x.toarray(), y)[0])


def test_positive_lasso_strength_is_selected_by_constrained_folds():
    selection = sw.fit(X, Y, positive=True, lasso="cv").selection
    folds = Split(0, fold_count=5).assign_folds(0, len(Y))
    for index in 10, selection.chosen:
        squared_error = 0
        for fold in range(5):
            is_training = folds != fold
            x = X / X[is_training].std(axis=0)
            model = Lasso(selection.strengths[index], positive=True, tol=1e-12, max_iter=10**5)
            model.fit(x[is_training], Y[is_training])
            squared_error += ((Y - model.predict(x))[~is_training] ** 2).sum()
        assert selection.rmse[index] ** 2 == approx(squared_error / len(Y))
    assert selection.weights.min() == 0
    assert not selection.weights[0].any() and selection.weights[1].any()


def test_positive_descent_matches_a_projected_row_loop():
    fit = sw.fit(X, Y, positive=True, learning_rate=0.2, iterations=300)
    x = np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)])
    theta = np.zeros(x.shape[1])
    for step in range(1, 301):
        theta -= 0.2 * x.T @ (x @ theta - Y) / len(Y)
        theta[1:] = np.maximum(theta[1:], 0)
        assert fit.history.theta[step] == approx(theta)
        assert fit.history.loss[step] == approx(np.mean((x @ theta - Y) ** 2) / 2)


def test_positive_descent_rejects_negative_initial_slope():
    with raises_error("init_negative", sw.OptionError, value=-2):
        sw.fit(X[:, :2], Y, positive=True, init=[-5, 1, -2])


def test_positive_fit_has_no_standard_errors_after_saving(tmp_path):
    fit = sw.fit(X, Y, positive=True, save=tmp_path / "model.json")
    for model in fit, sw.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert model.standard_errors is None
        assert model.coefficients == fit.coefficients
        assert "cannot be negative" in str(model)


@pytest.mark.parametrize("options", [{}, {"ridge": 0.1}])
def test_constraint_that_leaves_nothing_explained_is_reported(options):
    x, y = X[:, 0], -X[:, 0] + np.sin(np.arange(200))
    fit = sw.fit(x, y, positive=True, **options)
    assert fit.coefficients == {"x1": 0}
    assert find_messages(fit.notes, "constraint_too_strong")
    assert not find_messages(sw.fit(x, y, **options).notes, "constraint_too_strong")


def test_command_counts_the_zero_slopes(tmp_path):
    pd.DataFrame(X).add_prefix("x").assign(y=Y).to_csv(tmp_path / "data.csv", index=False)
    zero_count = (solve_reference_nnls(X, Y) == 0).sum()
    output = run_cli("fit", tmp_path / "data.csv", "--positive").stdout
    assert f"non-negative; {zero_count} of 6 are zero" in " ".join(output.split())
