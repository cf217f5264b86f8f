"""`check_gradient`, and the same check applied to the library's own gradient."""

import numpy as np
import pytest
from pytest import approx
from support import (
    add_intercept_column,
    assert_message,
    make_regression_data,
    solve_reference_least_squares,
)

import slopewise as sw
from slopewise.descent.objective import QuadraticObjective

FEATURES, Y = make_regression_data(50)
X = add_intercept_column(FEATURES * [1, 1e4, 1e-3])
THETA = np.array([1.0, -2, 0.5, 3])


def compute_loss(theta, X, y):
    return np.mean((X @ theta - y) ** 2) / 2


def compute_gradient(theta, X, y):
    return X.T @ (X @ theta - y) / len(y)


@pytest.mark.parametrize("theta", [THETA, np.zeros(4), solve_reference_least_squares(X[:, 1:], Y)])
@pytest.mark.parametrize(
    ("distort", "code", "details"),
    [
        (lambda gradient: gradient, "correct", {}),
        (lambda gradient: gradient / 2, "factor_of_two", {"factor": approx(0.5)}),
        (lambda gradient: gradient * 50, "gradient_not_averaged", {"row_count": 50}),
        (lambda gradient: gradient / 50, "loss_not_averaged", {"row_count": 50}),
        (lambda gradient: -gradient, "sign_flipped", {}),
        (lambda gradient: gradient * [1.01, 1, 1, 1], "one_component_wrong", {"index": 0}),
        (lambda gradient: gradient[:, None], "wrong_shape", {"shape": (4, 1)}),
        (lambda gradient: gradient * np.nan, "not_finite", {}),
    ],
)
def test_check_gradient_identifies_mistake(theta, distort, code, details):
    def compute_distorted_gradient(theta, X, y):
        return distort(compute_gradient(theta, X, y))

    check = sw.check_gradient(compute_loss, compute_distorted_gradient, theta, X, Y)
    assert_message(check.message, code, **details)
    assert bool(check) == (code == "correct")


def test_check_gradient_detects_broadcasting_loss():
    def compute_broadcast_loss(theta, X, y):
        return np.mean((X @ theta - y[:, None]) ** 2) / 2

    check = sw.check_gradient(compute_broadcast_loss, compute_gradient, THETA)
    assert_message(check.message, "broadcast_residuals")


def test_check_gradient_accepts_functions_of_theta_only():
    assert sw.check_gradient(lambda theta: np.sin(theta).sum(), np.cos, [0.3, 40])
    assert not sw.check_gradient(lambda theta: np.sin(theta).sum(), np.sin, [0.3, 40])


def test_fit_gradient_check_detects_wrong_objective_gradient(monkeypatch):
    assert sw.fit(FEATURES, Y).gradient_check.relative_error < 1e-9
    original = QuadraticObjective.compute_gradient
    monkeypatch.setattr(QuadraticObjective, "compute_gradient", lambda *args: original(*args) / 2)
    assert not sw.fit(FEATURES, Y).gradient_check


def test_check_gradient_detects_missing_ridge_term_at_zero():
    def compute_ridge_loss(theta, X, y):
        return compute_loss(theta, X, y) + theta[1:] @ theta[1:]

    assert not sw.check_gradient(compute_ridge_loss, compute_gradient, np.zeros(3))


def test_check_gradient_detects_mistake_shared_by_both_functions():
    check = sw.check_gradient(
        lambda theta, X, y: compute_loss(theta, X, -y),
        lambda theta, X, y: compute_gradient(theta, X, -y),
        THETA,
        X,
        Y,
    )
    assert_message(check.message, "target_added")


def test_check_gradient_rejects_all_zero_template():
    check = sw.check_gradient(lambda theta, X, y: 0, lambda theta, X, y: 0 * theta, THETA)
    assert not check
    assert_message(check.message, "always_zero")
