"""A new loss is one class and one registration. The expectile loss shows that this suffices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import minimize
from support import (
    HOUSES_CSV,
    add_intercept_column,
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    run_cli,
)

import slopewise as sw
from slopewise.losses import LOSSES
from slopewise.losses.base import Loss


class ExpectileLoss(Loss):
    """Asymmetric least squares (Newey and Powell, 1987): ρ(r) = |τ − 1(r < 0)| r²."""

    name = "expectile"
    parameter_option = "quantile"
    curvature = (1.0, 2.0)

    def value(self, residuals):
        return residuals * self.derivative(residuals, self.parameter) / 2

    @staticmethod
    def derivative(residuals, parameter):
        return 2 * np.abs(parameter - (residuals < 0)) * residuals


@pytest.fixture(autouse=True)
def register_expectile_loss(monkeypatch):
    monkeypatch.setitem(LOSSES, ExpectileLoss.name, ExpectileLoss)


def solve_expectile(x, y, tau, weights):
    """Minimize the expectile loss with SciPy, on an orthonormal basis of the columns."""
    q, triangle = np.linalg.qr(add_intercept_column(x))

    def compute_loss_and_gradient(theta):
        residuals = y - q @ theta
        scores = weights * np.where(residuals < 0, 1 - tau, tau) * residuals
        return scores @ residuals, -2 * scores @ q

    result = minimize(compute_loss_and_gradient, q.T @ y, jac=True, method="BFGS", tol=1e-13)
    return np.linalg.solve(triangle, result.x)


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [200, 20_000])
@pytest.mark.parametrize("tau", [0.01, 0.5, 0.8])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_expectile_fit_matches_scipy(row_count, tau, is_weighted):
    x, y = make_regression_data(row_count)
    weights = 1.0 + np.arange(row_count) % 3 if is_weighted else None
    fit = sw.fit(x, y, loss="expectile", quantile=tau, weights=weights)
    expected = solve_expectile(x, y, tau, 1.0 if weights is None else weights)
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-6)
    assert fit.optimality <= 1e-9 and fit.standard_errors is None


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"solver": "gd"}, {"solver": "adam", "batch_size": 20}])
def test_expectile_descent_reaches_optimum(options):
    x, y = make_regression_data()
    fit = sw.fit(x, y, loss="expectile", quantile=0.8, **options)
    assert fit.descent.converged and fit.gradient_check
    assert get_intercept_and_coefficients(fit) == approx(solve_expectile(x, y, 0.8, 1.0), rel=1e-2)


def test_expectile_fit_prints_saves_and_loads(tmp_path):
    fit = sw.fit(
        HOUSES_CSV, "price", loss="expectile", quantile=0.8, cv=3, save=tmp_path / "m.json"
    )
    rows = pd.read_csv(HOUSES_CSV)
    for model in fit, sw.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fit)):
        assert "the expectile loss" in str(model) and "quantile" not in str(model)
        assert np.array_equal(model.predict(rows), fit.predict(rows))
    assert fit.train.loss == approx(ExpectileLoss(0.8).value(fit.residuals).mean())
    assert run_cli("fit", HOUSES_CSV, "--loss", "expectile", "--json").json["loss"] == "expectile"


@pytest.mark.slow
def test_expectile_fit_draws_figures_and_report(tmp_path):
    fit = sw.fit(HOUSES_CSV, "price", loss="expectile", quantile=0.8, report=tmp_path / "r.html")
    paths = fit.save_figures(tmp_path)
    assert {"overview", "loss", "residuals"} <= {path.stem for path in paths if path.stat().st_size}
    assert "expectile" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    "options",
    [
        {"robust": True},
        {"errors": "hac"},
        {"cluster": "district"},
        {"anova": True},
        {"ridge": 0.1},
        {"absorb": "district"},
    ],
)
def test_expectile_fit_rejects_undeclared_options(options):
    with raises_error("conflicting_options", sw.OptionError, loss="the expectile loss"):
        sw.fit(HOUSES_CSV, "price", loss="expectile", **options)
