"""Errors for an invalid figure name, `ax` argument or list of fits."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import raises_error

import slopewise as sw


@pytest.fixture(scope="module")
def exact_fit():
    x, y = np.random.default_rng(0).standard_normal((2, 30))
    return sw.fit(x[:, None], y, solver="exact")


def test_plot_distinguishes_unknown_from_inapplicable_figure(exact_fit):
    with raises_error("figure_not_found", name="residual", suggestion="residuals"):
        exact_fit.plot("residual")
    with raises_error("figure_not_available", name="loss", names=list(exact_fit.plots)):
        exact_fit.plot("loss")


def test_plot_rejects_ax_of_wrong_type(exact_fit):
    with raises_error("invalid_axes_type", type_name="Figure"):
        exact_fit.plot("qq", ax=Figure())


def test_plot_rejects_wrong_number_of_axes(exact_fit):
    with raises_error("axes_count_mismatch", panels=1, axes_count=3):
        exact_fit.plot("qq", ax=Figure().subplots(1, 3))


def test_plot_descents_requires_at_least_one_fit():
    with raises_error("no_fits", sw.OptionError):
        sw.plot_descents()


def test_plot_descents_reports_index_of_fit_without_descent(fit_of, exact_fit):
    with raises_error("no_descent", sw.OptionError, index=0):
        sw.plot_descents(exact_fit)
    with raises_error("no_descent", sw.OptionError, index=1) as raised:
        sw.plot_descents(fit_of("short"), exact_fit)
    assert "--solver gd" in raised.value.args[0]
