"""The functions in `textbook.py` match their formulas, and the solver calls them."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from pytest import approx
from support import add_intercept_column, make_regression_data

import slopewise as sw
from slopewise.descent import textbook


def test_textbook_functions_match_rowwise_formulas():
    x, y = make_regression_data()
    x = add_intercept_column(x)
    theta = np.array([1.0, -2, 0.5, 3])
    hessian = x.T @ x / len(y)
    optimum = np.linalg.lstsq(x, y)[0]
    expected_loss = np.mean((x @ theta - y) ** 2) / 2
    min_loss = np.mean((x @ optimum - y) ** 2) / 2
    assert textbook.compute_loss(theta, hessian, optimum, min_loss) == approx(expected_loss)
    gradient = textbook.compute_gradient(theta, hessian, x.T @ y / len(y))
    assert gradient == approx(x.T @ (x @ theta - y) / len(y))


@pytest.mark.parametrize("name", ["compute_loss", "compute_gradient", "take_step"])
def test_descent_calls_textbook_function(name):
    with mock.patch.object(textbook, name, wraps=getattr(textbook, name)) as spy:
        assert sw.fit(*make_regression_data(), solver="gd").descent.converged
    assert spy.called


def test_textbook_module_has_at_most_35_lines():
    assert len(Path(textbook.__file__).read_text("utf-8").splitlines()) <= 35
