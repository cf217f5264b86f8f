"""Diagnostic figures: residuals, the normal Q-Q plot, influence and standardized coefficients."""

from statistics import NormalDist

import numpy as np

from slopewise.diagnostics.residual_patterns import InfluentialRow
from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import DataError
from slopewise.formatting.values import get_loss_labels
from slopewise.i18n import _
from slopewise.linalg.arrays import as_dense
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import (
    FigureSpec,
    Mark,
    build_chart,
    build_panel_grid,
    join_segments,
)
from slopewise.plotting.charts.palette import BLUE, FAINT, INK, SERIES_COLORS, VERMILION
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.text import join_sentences

_MAX_PLOTTED_COEFFICIENTS = 16
_MAX_LABELED_ROWS = 3
_MIN_ROWS_PER_BIN = 15
_MIN_BINS = 3
_MAX_BINS = 12


def has_residuals(plot_data: PlotData) -> bool:
    """Return whether the residuals vary, and are larger than rounding error."""
    statistics = plot_data.result.model.statistics
    return statistics.rss > 1e-20 * statistics.tss > 0 and bool(plot_data.residuals.std())


def supports_qq_plot(plot_data: PlotData) -> bool:
    """Return whether the residuals can be compared with a normal distribution of mean zero."""
    return has_residuals(plot_data) and plot_data.result.model.loss.estimates_mean


def build_residuals_figure(plot_data: PlotData) -> FigureSpec:
    """Build the plot of residuals against fitted values, with a trend line through binned rows."""
    fitted_values = plot_data.fitted_values
    residuals = plot_data.residuals
    loss = plot_data.result.model.loss
    trend_label = _("local {estimand}", estimand=get_loss_labels(loss).estimand)
    x_label = _("predicted {y}", y=plot_data.result.design.response_name)
    x_axis = Axis(x_label).with_auto_limits(fitted_values)
    y_axis = Axis(_("actual − predicted"))
    marks = [
        Mark("dots", fitted_values, residuals, BLUE),
        Mark("dashed", [x_axis.low, x_axis.high], [0, 0], INK),
    ]
    bin_count = min(len(residuals) // _MIN_ROWS_PER_BIN, _MAX_BINS)
    if bin_count >= _MIN_BINS and np.ptp(fitted_values):
        bins = np.array_split(np.argsort(fitted_values), bin_count)
        trend_x = np.array([fitted_values[row_indices].mean() for row_indices in bins])
        trend_y = np.array([loss.estimate_location(residuals[row_indices]) for row_indices in bins])
        marks.append(Mark("line", trend_x, trend_y, VERMILION, trend_label))
    if loss.estimates_mean:
        caption = _("A sound fit leaves an even cloud about zero: no curve, and no funnel.")
    else:
        caption = _(
            "In a sound fit the {trend_label} of the residuals stays near zero.",
            trend_label=trend_label,
        )
    title = _format_title_with_divergence(_("Residuals"), plot_data)
    return build_panel_grid([build_chart(title, x_axis, y_axis, marks, caption)])


def build_qq_figure(plot_data: PlotData) -> FigureSpec:
    """Build the normal Q-Q plot of the residuals.

    They are studentized for a least-squares fit, and otherwise divided by their standard deviation.
    """
    result = plot_data.result
    if result.least_squares_fit:
        y_axis = Axis(_("studentised residual"))
        residuals = result.least_squares_fit.compute_influence(result.sample).studentised
    else:
        y_axis = Axis(_("residual, in deviations"))
        residuals = plot_data.residuals
        if result.sample.weights is not None:
            residuals = residuals * np.sqrt(as_dense(result.sample.weights))
        residuals = residuals / (residuals.std() or 1)
    row_count = len(residuals)
    normal = NormalDist()
    normal_quantiles = [normal.inv_cdf((rank + 0.5) / row_count) for rank in range(row_count)]
    endpoints = [normal_quantiles[0], normal_quantiles[-1]]
    marks = [
        Mark("dots", normal_quantiles, np.sort(residuals), BLUE),
        Mark("dashed", endpoints, endpoints, INK, _("normal errors")),
    ]
    caption = _(
        "Points that leave the line at its ends are errors larger than a normal curve allows."
    )
    title = _format_title_with_divergence(_("Normal Q-Q"), plot_data)
    x_axis = Axis(_("normal quantile"))
    return build_panel_grid([build_chart(title, x_axis, y_axis, marks, caption)])


def build_influence_figure(plot_data: PlotData) -> FigureSpec:
    """Build the plot of studentized residuals against leverage, labeling the influential rows."""
    result = plot_data.result
    assert result.least_squares_fit is not None
    influence = result.least_squares_fit.compute_influence(result.sample)
    points = Mark("dots", influence.leverage, influence.studentised, BLUE)
    labeled_rows = get_most_influential_rows(result)[:_MAX_LABELED_ROWS]
    markers = []
    for row, color in zip(labeled_rows, SERIES_COLORS[1:], strict=False):
        label = _("{name} ({detail})", name=row.place, detail=f"D = {row.cook:.2g}")
        markers.append(Mark("marker", [row.leverage], [row.studentised], color, label))
    x_axis = Axis(_("leverage")).with_auto_limits(0, points.x, *(mark.x for mark in markers))
    y_axis = Axis(_("studentised residual"))
    zero_line = Mark("dashed", [x_axis.low, x_axis.high], [0, 0], INK)
    caption = _(
        "A row far to the right and far from zero pulls hardest. Those with the largest "
        "Cook's distance D are marked."
    )
    marks = [points, zero_line, *markers]
    return build_panel_grid([build_chart(_("Influence"), x_axis, y_axis, marks, caption)])


def get_most_influential_rows(result: AssessedResult) -> tuple[InfluentialRow, ...]:
    """Return the rows with the largest Cook's distance in the whole table, not only the sample.

    Return none if the source has changed since the fit. The notes of `result` report that.
    """
    try:
        return result.diagnostics.worst if result.diagnostics else ()
    except DataError:
        return ()


def build_coefficients_figure(plot_data: PlotData) -> FigureSpec:
    """Build the plot of the largest standardized coefficients, with any confidence intervals."""
    result = plot_data.result
    slope_estimates = result.compute_estimates()[result.design.intercept :]
    term_indices = plot_data.select_strongest_term_indices(_MAX_PLOTTED_COEFFICIENTS)
    # The y axis points up, so reverse the terms to put the first at the top.
    estimates = [slope_estimates[index] for index in reversed(term_indices)]
    x = [estimate.standardised for estimate in estimates]
    y = np.arange(len(estimates))
    segment_y = join_segments(y, y)

    marks = [Mark("thin", [0, 0], [-1, len(estimates)], FAINT)]
    if estimates[0].lower is not None:
        scale_factors = [
            (estimate.standardised or 0) / (estimate.coefficient or 1) for estimate in estimates
        ]
        bounds = np.array([(estimate.lower, estimate.upper) for estimate in estimates])
        lower, upper = bounds.T * scale_factors
        marks.append(Mark("line", join_segments(lower, upper), segment_y, BLUE, _("95% interval")))
    else:
        marks.append(Mark("thin", join_segments(0, x), segment_y, BLUE))
    marks.append(Mark("marker", x, y, BLUE))

    if len(estimates) < len(slope_estimates):
        title = _(
            "The {plotted_count} largest of {term_count:,} coefficients",
            plotted_count=len(estimates),
            term_count=len(slope_estimates),
        )
    else:
        title = _("Standardised coefficients")
    title = _format_title_with_divergence(title, plot_data)
    x_axis = Axis(_("slope, in deviations of the target and of the term"))
    y_axis = Axis("", "names", tuple(estimate.term for estimate in estimates))
    caption = _("The slopes on one scale, so that their sizes can be compared.")
    if len(result.explainer.surface.variables) < len(slope_estimates):
        note = _("A column that has several terms cannot be judged by one of them.")
        caption = join_sentences([caption, note])
    return build_panel_grid([build_chart(title, x_axis, y_axis, marks, caption)])


def _format_title_with_divergence(title: str, plot_data: PlotData) -> str:
    """Return `title`, adding that the figure shows the optimum if the descent diverged."""
    if not plot_data.result.has_diverged:
        return title
    return _("{title} of the {fit}", title=title, fit=plot_data.fit_label)
