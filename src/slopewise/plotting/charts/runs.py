"""Figures of several runs on shared axes: the descents of several fits, or a learner's history."""

import re
from collections.abc import Sequence
from itertools import cycle

import numpy as np

from slopewise.descent.run import Descent
from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import OptionError
from slopewise.formatting.values import SCALING_NAMES, format_number
from slopewise.grading.history import AlignedHistory, HistoryComparison
from slopewise.i18n import _
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import Chart, FigureSpec, Mark, build_chart, build_panel_grid
from slopewise.plotting.charts.comparisons import UPDATE_RULE_LABELS, build_excess_loss_chart
from slopewise.plotting.charts.palette import BLUE, INK, SERIES_COLORS, VERMILION
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.plotting.charts.progress import (
    MAX_PLOTTED_LOSS,
    build_loss_axis,
    build_step_axis,
    compute_excess_losses,
    select_step_indices,
    subsample_indices,
)
from slopewise.text import join_clauses

_MAX_THETA_PANELS = 5


def build_descents_figure(results: Sequence[AssessedResult]) -> FigureSpec:
    """Build the panels of loss and excess loss by step, with a line for each of `results`.

    Raise `OptionError` if `results` is empty, or if one of them has no descent.
    """
    if not results:
        raise OptionError("plot_descents needs at least one fit; got none.", code="no_fits")
    descents = []
    for index, result in enumerate(results):
        if result.descent is None:
            raise OptionError(
                "The fit at index {index} ran no descent, so it has no loss history to plot. "
                "Refit it with --solver gd.",
                code="no_descent",
                index=index,
            )
        descents.append(result.descent)

    loss_marks = []
    excess_loss_marks = []
    labels = _format_run_labels(results, descents)
    for descent, label, color in zip(descents, labels, cycle(SERIES_COLORS)):
        step_indices = select_step_indices(descent)
        steps = descent.trajectory.step[step_indices]
        losses = descent.trajectory.loss[step_indices].clip(max=MAX_PLOTTED_LOSS)
        excess_losses = compute_excess_losses(descent, step_indices)
        loss_marks.append(Mark("line", steps, losses, color, label))
        excess_loss_marks.append(Mark("line", steps, excess_losses, color, label))
    # Cap the y limit, so that a diverging curve does not compress the others.
    clipped_losses = [mark.y.clip(max=2 * mark.y[0]) for mark in loss_marks]
    y_axis = build_loss_axis().with_auto_limits(*clipped_losses)
    caption = _("Each fit's own loss, by step.")
    panels = [
        build_chart(_("The loss"), build_step_axis(), y_axis, loss_marks, caption),
        build_excess_loss_chart(excess_loss_marks)._replace(title=_("What is left to gain")),
    ]
    return build_panel_grid(panels)


def _format_run_labels(results: Sequence[AssessedResult], descents: Sequence[Descent]) -> list[str]:
    """Return a unique label for each run, from the settings in which the runs differ.

    If none differs, the label is the learning rate. If two labels are equal, all are numbered.
    """
    run_settings = [
        _format_run_settings(result, descent)
        for result, descent in zip(results, descents, strict=True)
    ]
    varied_names = [
        name for name in run_settings[0] if len({settings[name] for settings in run_settings}) > 1
    ]
    label_names = varied_names or ["learning_rate"]
    labels = [join_clauses(settings[name] for name in label_names) for settings in run_settings]
    if len(set(labels)) == len(labels):
        return labels
    return [f"{number}: {label}" for number, label in enumerate(labels, 1)]


def _format_run_settings(result: AssessedResult, descent: Descent) -> dict[str, str]:
    """Return the display text of each setting that can distinguish runs, by setting name."""
    batch_text = _("all rows")
    if descent.batch_size:
        batch_text = _("batches of {batch_size:,}", batch_size=descent.batch_size)
    return {
        "rule": _(UPDATE_RULE_LABELS[descent.rule]),
        "learning_rate": _("rate {rate}", rate=format_number(descent.learning_rate, 3)),
        "scale": _(SCALING_NAMES[result.options.scale]),
        "batch_size": batch_text,
    }


def build_history_comparison_figure(
    plot_data: PlotData, comparison: HistoryComparison
) -> FigureSpec:
    """Build panels of a learner's history and the fit's: the loss, and the θ that differ most."""
    first_step = comparison.first_step
    panels = []
    if losses := comparison.loss:
        panels.append(_build_series_comparison_chart(losses, first_step, build_loss_axis()))
    if thetas := comparison.theta:
        differences = np.nan_to_num(abs(thetas.values - thetas.expected), nan=np.inf)
        ranked_indices = np.argsort(-differences.max(axis=0), kind="stable")
        for index in np.sort(ranked_indices[:_MAX_THETA_PANELS]):
            series = thetas._replace(
                values=thetas.values[:, index], expected=thetas.expected[:, index]
            )
            y_axis = Axis(f"θ[{index}] {plot_data.parameter_names[index]}")
            panels.append(_build_series_comparison_chart(series, first_step, y_axis))
    first_sentence = re.split(r"\. |。", comparison.message)[0]
    return build_panel_grid(panels, first_sentence)


def _build_series_comparison_chart(
    series: AlignedHistory, first_mismatch_step: int | None, y_axis: Axis
) -> Chart:
    """Build a chart of the learner's and the fit's `series`, marking any `first_mismatch_step`."""
    indices = subsample_indices(len(series.steps))
    steps = series.steps[indices]
    actual = series.values[indices]
    expected = series.expected[indices]
    # The learner's values may diverge, so limit how far they extend the y axis.
    widest_axis = Axis("").with_auto_limits(expected, margin=3)
    y_axis = y_axis.with_auto_limits(expected, actual.clip(widest_axis.low, widest_axis.high))
    marks = [
        Mark("line", steps, expected, BLUE, _("this fit")),
        Mark("dashed", steps, actual, VERMILION, _("yours")),
    ]
    if first_mismatch_step is not None:
        x = [first_mismatch_step, first_mismatch_step]
        marks.append(Mark("thin", x, [y_axis.low, y_axis.high], INK, _("first difference")))
    return build_chart("", build_step_axis(), y_axis, marks, _("Your run beside the fit's."))
