"""Figures of the loss and of θ at each step of a descent."""

import math
from collections.abc import Sequence

import numpy as np

from slopewise.descent.run import Descent
from slopewise.formatting.values import capitalize_first_letter, describe_descent_method
from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import Chart, FigureSpec, Mark, build_chart, build_panel_grid
from slopewise.plotting.charts.palette import BLUE, FAINT, INK, MUTED, SERIES_COLORS
from slopewise.plotting.charts.plot_data import PlotData

MAX_PLOTTED_LOSS = 1e290
"""Losses are clipped to this value, so that the axis of a diverged descent has finite limits."""

_MAX_POINTS = 2_000
_MAX_MARKED_POINTS = 30
_MAX_LINES = 30
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def build_step_axis() -> Axis:
    return Axis(_("step"), "whole")


def build_loss_axis() -> Axis:
    return Axis(_("loss J(θ)"))


def build_excess_loss_axis() -> Axis:
    return Axis(_("excess loss"), "log")


def select_step_indices(descent: Descent, max_count: int = _MAX_POINTS) -> IndexArray:
    """Return the indices of at most `max_count` iterates to plot from `descent.trajectory`."""
    return subsample_indices(len(descent.trajectory.step), max_count)


def subsample_indices(length: int, max_count: int = _MAX_POINTS) -> IndexArray:
    """Return at most `max_count` indices from `range(length)`, including the first and the last.

    The early indices are consecutive, and the stride then grows. Every stride but the last is odd,
    so that an oscillation of period 2 remains visible.
    """
    if length <= max_count:
        return np.arange(length)
    exponent = np.log(length - max_count + 2) / np.log(max_count)
    skipped_pair_count = (length - max_count) // 2
    skipped_fractions = np.linspace(-0.25, 1, max_count).clip(0) ** (1 + exponent)
    skipped_pairs = (skipped_fractions[:-1] * skipped_pair_count).round().astype(np.intp)
    return np.append(np.arange(max_count - 1) + 2 * skipped_pairs, length - 1)


def format_loss(loss: float, min_loss: float) -> str:
    """Format `loss` with a precision set by `min_loss`, so that one objective's losses align."""
    if 1e-3 <= min_loss < 1e5 and loss < 1e9:
        decimal_places = 4 - math.floor(math.log10(min_loss))
        return f"{loss:,.{decimal_places}f}"
    return f"{loss:.4e}"


def compute_excess_losses(descent: Descent, step_indices: IndexArray) -> FloatArray:
    """Return J(θ) − J(optimum) at `step_indices`, clipped below at the rounding error of J."""
    objective = descent.objective
    with np.errstate(all="ignore"):
        if objective.requires_data_pass:
            excess_losses = descent.trajectory.loss[step_indices] - objective.min_loss
        else:
            excess_losses = objective.compute_excess_loss(descent.trajectory.theta[step_indices])
    min_excess_loss = max(1e-16 * objective.min_loss, 1e-30 * descent.initial_loss, 1e-290)
    return np.asarray(np.clip(excess_losses, min_excess_loss, MAX_PLOTTED_LOSS))


def format_theta_labels(plot_data: PlotData) -> list[str]:
    """Return a label such as "θ₁ area" for each parameter. θ₀ is reserved for the intercept."""
    first_index = 0 if plot_data.result.design.intercept else 1
    return [
        f"θ{str(index).translate(_SUBSCRIPTS)} {name}"
        for index, name in enumerate(plot_data.parameter_names, first_index)
    ]


def format_descent_heading(plot_data: PlotData) -> str:
    """Return a heading that gives the settings of the fit's descent, and says if it diverged."""
    descent = plot_data.result.descent
    assert descent is not None
    method = capitalize_first_letter(describe_descent_method(descent, plot_data.result))
    return _("{method}: diverged", method=method) if descent.has_diverged else method


def build_loss_figure(plot_data: PlotData) -> FigureSpec:
    """Build two panels by step: the loss, and the excess loss on a log scale."""
    descent = plot_data.result.descent
    assert descent is not None
    step_indices = select_step_indices(descent)
    steps = descent.trajectory.step[step_indices]
    excess_loss_chart = build_chart(
        _("What is left to gain"),
        build_step_axis(),
        build_excess_loss_axis(),
        build_curve_marks(steps, compute_excess_losses(descent, step_indices), BLUE),
        _("The loss above the optimum's. It shows progress long after the loss itself looks flat."),
    )
    panels = [build_loss_chart(descent), excess_loss_chart]
    return build_panel_grid(panels, format_descent_heading(plot_data))


def build_loss_chart(descent: Descent) -> Chart:
    """Build the chart of the loss by step, on a log scale if `descent` diverged."""
    step_indices = select_step_indices(descent)
    steps = descent.trajectory.step[step_indices]
    losses = descent.trajectory.loss[step_indices].clip(max=MAX_PLOTTED_LOSS)
    min_loss = descent.objective.min_loss
    initial_loss = format_loss(losses[0], min_loss)
    final_loss = format_loss(losses[-1], min_loss)
    marks = build_curve_marks(steps, losses, BLUE, f"{initial_loss} → {final_loss}")
    # A log scale cannot show a minimum that is effectively zero.
    if min_loss > 1e-12 * losses[0] or not descent.has_diverged:
        label = _("optimum {loss}", loss=format_loss(min_loss, min_loss))
        marks.append(Mark("dashed", steps[[0, -1]], [min_loss, min_loss], INK, label))
    y_axis = build_loss_axis()._replace(kind="log" if descent.has_diverged else "number")
    title = _("The loss diverges") if descent.has_diverged else _("The loss")
    caption = _(
        "The loss went from {initial_loss} to {final_loss}.",
        initial_loss=initial_loss,
        final_loss=final_loss,
    )
    return build_chart(title, build_step_axis(), y_axis, marks, caption)


def build_theta_figure(plot_data: PlotData) -> FigureSpec:
    """Build the plot of the largest parameters by step, with dashed lines at their optima."""
    descent = plot_data.result.descent
    assert descent is not None
    step_indices = select_step_indices(descent)
    steps = descent.trajectory.step[step_indices]
    optimum = descent.objective.optimum
    magnitudes = np.abs(optimum)
    parameter_indices = np.sort(np.argsort(-magnitudes, kind="stable")[:_MAX_LINES])
    labels = format_theta_labels(plot_data)
    line_marks = build_labeled_line_marks(
        steps,
        descent.trajectory.theta[np.ix_(step_indices, parameter_indices)],
        [labels[index] for index in parameter_indices],
        magnitudes[parameter_indices],
    )
    optima_by_label = dict(zip(labels, optimum, strict=True))
    optimum_marks = [
        Mark("dashed", steps[[0, -1]], [optima_by_label[mark.label]] * 2, mark.color)
        for mark in line_marks
        if mark.label
    ]
    legend_only_mark = Mark("dashed", [], [], MUTED, _("its optimum"))
    marks = [*line_marks, *optimum_marks, legend_only_mark]

    if len(parameter_indices) < len(optimum):
        title = _("The {count} largest θ by step", count=len(parameter_indices))
    else:
        title = _("Each θ by step")
    caption = _("Each θ, in the scaled coordinates in which descent ran, and where it should end.")
    chart = build_chart(title, build_step_axis(), Axis("θ"), marks, caption)
    return build_panel_grid([chart], format_descent_heading(plot_data))


def build_curve_marks(
    x: FloatArray | IndexArray, y: FloatArray, color: str, label: str = ""
) -> list[Mark]:
    """Return a line through `x` and `y`, and its points too if they are few enough to resolve."""
    marks = [Mark("line", x, y, color, label)]
    if len(x) <= _MAX_MARKED_POINTS:
        marks.append(Mark("beads", x, y, color))
    return marks


def build_labeled_line_marks(
    x: FloatArray | IndexArray, y_columns: FloatArray, labels: Sequence[str], magnitudes: FloatArray
) -> list[Mark]:
    """Return a line for each of the `_MAX_LINES` columns of `y_columns` with the top `magnitudes`.

    The largest get a series color and their entry of `labels`. The rest are gray and unlabeled.
    """
    ranked_indices = np.argsort(-magnitudes, kind="stable")
    labeled_indices = np.sort(ranked_indices[: len(SERIES_COLORS)])
    unlabeled_indices = ranked_indices[len(SERIES_COLORS) : _MAX_LINES]
    marks = [Mark("thin", x, y_columns[:, index], FAINT) for index in unlabeled_indices]
    for index, color in zip(labeled_indices, SERIES_COLORS, strict=False):
        marks.append(Mark("line", x, y_columns[:, index], color, labels[index]))
    return marks
