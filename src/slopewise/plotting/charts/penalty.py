"""Figures of a penalty strength selected by cross-validation: the path and the validation curve."""

import numpy as np

from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import (
    FigureSpec,
    Mark,
    build_band_mark,
    build_chart,
    build_panel_grid,
)
from slopewise.plotting.charts.palette import BLUE, GREEN, INK
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.plotting.charts.progress import build_labeled_line_marks
from slopewise.solvers.solution import PenaltyPath


def build_regularization_path_figure(plot_data: PlotData) -> FigureSpec:
    """Build the plot of each term's scaled weight against the penalty strength."""
    path = plot_data.result.solution.selection
    assert path is not None
    term_names = plot_data.result.design.names
    # Rank by the weight at the selected strength. The end of the path breaks ties between zeros.
    magnitudes = np.abs(path.weights[path.chosen]) + 1e-9 * np.abs(path.weights[-1])
    marks = build_labeled_line_marks(path.strengths, path.weights, term_names, magnitudes)
    title = _("The weights along the path")
    caption = _("A stronger penalty, to the right, shrinks the weights towards zero.")
    return _build_penalty_figure(title, _("scaled weight"), marks, path, caption)


def build_validation_curve_figure(plot_data: PlotData) -> FigureSpec:
    """Build the plot of cross-validated and training RMSE against the penalty strength."""
    path = plot_data.result.solution.selection
    assert path is not None
    fold_count = len(path.fold_rmse)
    standard_error = path.fold_rmse.std(axis=0) / max(fold_count - 1, 1) ** 0.5
    lower = path.rmse - standard_error
    upper = path.rmse + standard_error
    training_rmse = _compute_training_rmse_path(plot_data, path)
    validation_label = _("{fold_count}-fold error", fold_count=fold_count)
    marks = [
        build_band_mark(path.strengths, lower, upper, BLUE, _("± one standard error")),
        Mark("line", path.strengths, path.rmse, BLUE, validation_label),
        Mark("line", path.strengths, training_rmse, GREEN, _("training error")),
    ]
    y_label = _("RMSE of {y}", y=plot_data.result.design.response_name)
    caption = _("The strength with the lowest error on held-out rows is chosen.")
    return _build_penalty_figure(_("The validation curve"), y_label, marks, path, caption)


def _compute_training_rmse_path(plot_data: PlotData, path: PenaltyPath) -> FloatArray:
    """Return the training RMSE at each strength of `path`, from the Gram statistics."""
    solution = plot_data.result.solution
    gram = solution.require_gram()
    slopes = path.weights * solution.scaling.y_divisor / solution.scaling.x_divisor
    predictors = gram.build_predictor(slopes, solution.design.intercept)
    return np.asarray(np.sqrt(gram.compute_rss(predictors) / gram.weight))


def _build_penalty_figure(
    title: str, y_label: str, marks: list[Mark], path: PenaltyPath, caption: str
) -> FigureSpec:
    """Build a chart of `marks` on a log axis of strength, with a line at the selected strength."""
    x_axis = Axis(_("ridge strength") if path.name == "ridge" else _("lasso strength"), "log")
    y_axis = Axis(y_label).with_auto_limits(*(mark.y for mark in marks))
    strength = path.strengths[path.chosen]
    label = _("chosen: {strength:.3g}", strength=strength)
    selection_line = Mark("dashed", [strength, strength], [y_axis.low, y_axis.high], INK, label)
    return build_panel_grid([build_chart(title, x_axis, y_axis, [*marks, selection_line], caption)])
