"""The estimator's solution for dependent columns, against scikit-learn's `LinearRegression`."""

import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import slopewise as sw


def make_dependent_columns(row_count=90):
    """Return two one-hot blocks, numbers with an affine combination, and constants; y; weights."""
    rng = np.random.default_rng(0)
    blocks = [np.eye(count)[rng.integers(0, count, row_count)] for count in (3, 9)]
    numbers = rng.normal(size=(row_count, 3)) * [1, 100, 0.1]
    constants = np.tile([2, 0], (row_count, 1))
    x = np.column_stack([*blocks, numbers, numbers[:, :2] @ [3, 0.5] + 4, constants])
    y = x @ rng.normal(size=x.shape[1]) + rng.normal(size=row_count)
    return x, y, rng.integers(0, 4, row_count)


def get_parameters(estimator):
    return np.append(estimator.intercept_, estimator.coef_)


def test_unseen_one_hot_level_gets_average_effect():
    levels, y = [[level] for level in "aabbcc"], [1, 1, 2, 2, 9, 9]
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), sw.LinearRegression())
    assert pipeline.fit(levels, y).predict([["new"], ["c"]]) == approx([4, 9])
    assert sw.fit(np.eye(3).repeat(2, axis=0), y).coefficients == approx({"x1": -8, "x2": -7})


@pytest.mark.slow
@pytest.mark.parametrize("route", ["fit", "partial_fit", "fit, then partial_fit", "wide"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_coefficients_match_scikit_learn(route, convert, is_weighted, intercept, set_thresholds):
    x, y, weights = make_dependent_columns()
    expected = LinearRegression(fit_intercept=intercept, tol=1e-11)
    expected.fit(x, y, weights if is_weighted else None)
    if route == "wide":
        set_thresholds(max_gram_terms=5)
    estimator = sw.LinearRegression(fit_intercept=intercept)
    for index, rows in enumerate(np.split(np.arange(90), [8, 50] if "partial" in route else [])):
        method = estimator.partial_fit if index or route == "partial_fit" else estimator.fit
        method(convert(x[rows]), y[rows], weights[rows] if is_weighted else None)
    assert get_parameters(estimator) == approx(get_parameters(expected), rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"loss": "quantile"}, {"solver": "adam"}])
def test_other_fits_keep_their_fitted_values_with_minimum_norm(options):
    x, y, _weights = make_dependent_columns()
    estimator = sw.LinearRegression(**options).fit(x, y)
    expected = LinearRegression(tol=1e-11).fit(x, estimator.fit_.fitted)
    assert get_parameters(estimator) == approx(get_parameters(expected), abs=1e-8)


def test_wide_independent_columns_keep_their_coefficients(set_thresholds):
    set_thresholds(max_gram_terms=2)
    x, y, _weights = make_dependent_columns()
    estimator = sw.LinearRegression().fit(x[:, 4:15], y)
    assert estimator.coef_.tolist() == list(estimator.fit_.coefficients.values())
