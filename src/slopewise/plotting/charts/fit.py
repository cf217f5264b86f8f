"""Figures of the fitted model over the sampled rows, in the units of the input table."""

from collections.abc import Iterator

import numpy as np

from slopewise.dataset.row_filter import TableBlock
from slopewise.errors import DataError
from slopewise.formatting.values import format_number, get_loss_labels, get_target_estimand
from slopewise.i18n import N_, _, pgettext
from slopewise.linalg.arrays import FloatArray, as_dense
from slopewise.linalg.design_matrix import DesignMatrix
from slopewise.model.covariance import NoCovariance
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import (
    Chart,
    Chart3D,
    FigureSpec,
    Mark,
    Panel,
    build_band_mark,
    build_chart,
    build_panel_grid,
    generate_jitter,
    join_segments,
)
from slopewise.plotting.charts.data import (
    build_main_scatter_panel,
    describe_plotted_features,
    has_two_numeric_features,
)
from slopewise.plotting.charts.group_lines import (
    build_group_marks,
    build_interaction_chart,
    describe_group_lines,
)
from slopewise.plotting.charts.orientation import orient_chart
from slopewise.plotting.charts.palette import BLUE, INK, MUTED, ORANGE, SERIES_COLORS, VERMILION
from slopewise.plotting.charts.plot_data import LEVEL_JITTER_WIDTH, PlotData, PlotFeature
from slopewise.text import format_list, join_sentences

_CONFIDENCE_LEVEL = 0.95
_MAX_PARTIAL_PANELS = 24
_SURFACE_GRID_SIZE = 13
_LEVEL_HALF_WIDTH = 0.36
"""Half the length of the segment drawn at each level of a categorical axis."""


def can_plot_fit_in_one_panel(plot_data: PlotData) -> bool:
    """Return whether one panel can show the fit as a function of all its features."""
    if plot_data.result.design.absorbed:
        return False
    return (
        not plot_data.has_covariates
        or has_two_numeric_features(plot_data)
        or _can_plot_line_per_level(plot_data)
    )


def build_fit_figure(plot_data: PlotData) -> FigureSpec:
    """Build the figure of the main fit panel, with the equation as its heading."""
    return build_panel_grid([build_main_fit_panel(plot_data)], plot_data.equation_heading)


def build_main_fit_panel(plot_data: PlotData) -> Panel:
    """Build the fit as a curve, a surface or a line per level, or else as predicted vs actual."""
    if plot_data.has_within_features:
        feature = select_partial_residual_features(plot_data, max_count=1)[0]
        chart = build_interaction_chart(plot_data, feature)
        chart = chart or orient_chart(build_feature_effect_chart(plot_data, feature))
        return chart._replace(title=_("The fit, within the absorbed levels"))
    if not can_plot_fit_in_one_panel(plot_data):
        return build_predicted_vs_actual_chart(plot_data)
    if has_two_numeric_features(plot_data):
        return _build_fit_surface_chart(plot_data)
    if _can_plot_line_per_level(plot_data):
        return _build_grouped_fit_chart(plot_data)
    chart = build_feature_effect_chart(plot_data, plot_data.primary_feature)
    return orient_chart(chart)._replace(title=_("The fit"))


def select_partial_residual_features(
    plot_data: PlotData, max_count: int = _MAX_PARTIAL_PANELS
) -> list[PlotFeature]:
    """Return the features that get a partial residual plot: none if the fit has no covariates.

    A feature is excluded if the fixed effects absorb part of its effect, or if the penalty has
    removed it but not every feature.
    """
    if not plot_data.has_covariates:
        return []
    result = plot_data.result
    excluded_names = result.tied_columns if result.design.absorbed else ()
    names = [name for name in plot_data.ranked_feature_names if name not in excluded_names]
    features = map(plot_data.build_feature, plot_data.exclude_zeroed_features(names)[:max_count])
    return list(map(plot_data.remove_fixed_effects, features))


def build_partial_residuals_figure(plot_data: PlotData) -> FigureSpec:
    """Build a partial residual plot for each of `select_partial_residual_features`."""
    design = plot_data.result.design
    panels = [
        build_interaction_chart(plot_data, feature)
        or build_feature_effect_chart(plot_data, feature)
        for feature in select_partial_residual_features(plot_data)
    ]
    if not design.transform:  # Share the y axis, so that a steeper curve is a larger effect.
        y_limits = [(panel.y.low, panel.y.high) for panel in panels]
        shared_y_axis = Axis(panels[0].y.label).with_auto_limits(y_limits, margin=0)
        panels = [panel._replace(y=shared_y_axis) for panel in panels]
    heading = _(
        "How {y} goes with {x}, with the others held still",
        x=describe_plotted_features(plot_data, len(panels)),
        y=design.target,
    )
    return build_panel_grid(list(map(orient_chart, panels)), heading)


def build_predicted_vs_actual_figure(plot_data: PlotData) -> FigureSpec:
    return build_panel_grid([build_predicted_vs_actual_chart(plot_data)])


def build_predicted_vs_actual_chart(plot_data: PlotData) -> Chart:
    """Build the plot of predicted against actual targets, with equal limits and the diagonal.

    With fixed effects, it shows the response less those effects, which is what the terms explain.
    """
    result = plot_data.result
    design, model = result.design, result.model
    is_within = bool(design.absorbed)
    points_label = plot_data.fit_label
    if model.loss.estimates_mean:
        r2 = model.statistics.within_r2 if is_within else _compute_target_r2(plot_data)
        if r2 is not None:
            template = N_("{fit}, within R² {r2}") if is_within else N_("{fit}, R² {r2}")
            points_label = _(template, fit=points_label, r2=format_number(r2, 4))
        diagonal_label = _("perfect prediction")
        caption = _("Each point is a row. The nearer to the diagonal, the better it is predicted.")
    else:
        diagonal_label = _("actual = predicted")
        caption = _(
            "Each point is a row. Those above the diagonal fall short of their "
            "predicted {estimand}.",
            estimand=get_loss_labels(model.loss).estimand,
        )

    def compute_points(block: TableBlock) -> tuple[FloatArray, FloatArray]:
        """Return the actual and the predicted value of each row of `block`."""
        if is_within:
            return as_dense(block.y), as_dense(model.compute_fitted_values(block.x))
        predictions = plot_data.predict_target(block.x, offset=design.compute_offset(block.batch))
        return as_dense(block.batch.numbers[design.target]), predictions

    marks = [Mark("dots", *compute_points(result.sample), BLUE, points_label)]
    if held_out := plot_data.held_out_block:
        marks.append(_build_held_out_mark(*compute_points(held_out)))

    axis = Axis("").with_auto_limits(*(mark.x for mark in marks), *(mark.y for mark in marks))
    limits = [axis.low, axis.high]
    marks.append(Mark("dashed", limits, limits, INK, diagonal_label))
    name = plot_data.format_within_label(design.response_name if is_within else design.target)
    x_axis = axis._replace(label=_("actual {y}", y=name))
    y_axis = axis._replace(label=_("predicted {y}", y=name))
    return build_chart(_("Predicted against actual"), x_axis, y_axis, marks, caption)


def _compute_target_r2(plot_data: PlotData) -> float | None:
    """Return R² about the mean, in the target's units. None if it needs rows that are gone."""
    result = plot_data.result
    if result.design.is_target_untransformed:
        stats = result.solution.stats
        tss = stats.weight * float(stats.target.sd) ** 2
        return 1 - result.model.statistics.rss / tss if tss else None
    try:
        return result.train.r2
    except DataError:
        return None


def build_feature_effect_chart(plot_data: PlotData, feature: PlotFeature) -> Chart:
    """Build the fitted curve along `feature`, with its interval bands and the sampled rows.

    If the fit has covariates, the points are partial residuals instead of the targets.
    """
    design = plot_data.result.design
    grid_matrix = plot_data.build_design_matrix({feature.name: feature.grid_values})
    marks = list(_iter_interval_bands(plot_data, feature, grid_matrix))

    if plot_data.has_covariates:
        sample_matrix = plot_data.build_design_matrix({feature.name: feature.values})
        adjusted_targets = plot_data.predict_target(sample_matrix, offset=plot_data.residuals)
        marks.append(Mark("dots", feature.coordinates, adjusted_targets, BLUE, _("rows, adjusted")))
    else:
        label = pgettext("points", "rows")
        marks.append(Mark("dots", feature.coordinates, plot_data.target_values, BLUE, label))
        if design.inputs and plot_data.held_out_block:
            held_out_x = _compute_held_out_coordinates(plot_data, feature)
            held_out_y = plot_data.get_held_out_column(design.target)
            marks.append(_build_held_out_mark(held_out_x, held_out_y))

    fit_curve = compute_curve_coordinates(feature, plot_data.predict_target(grid_matrix))
    marks.append(Mark("line", *fit_curve, VERMILION, plot_data.fit_label))
    if plot_data.has_stopped_early:
        predictions = plot_data.predict_target(grid_matrix, plot_data.result.solution.optimum)
        optimum_curve = compute_curve_coordinates(feature, predictions)
        marks.append(Mark("dashed", *optimum_curve, INK, _("optimum")))

    # A band can be very wide where rows are sparse, so limit how far it extends the y axis.
    non_band_y = [mark.y for mark in marks if mark.style != "band"]
    widest_axis = Axis("").with_auto_limits(*non_band_y, margin=0.5)
    clipped_y = [np.clip(mark.y, widest_axis.low, widest_axis.high) for mark in marks]
    y_axis = Axis(plot_data.format_within_label(design.target)).with_auto_limits(*clipped_y)
    caption = _describe_feature_effect(plot_data, feature)
    return build_chart("", feature.axis, y_axis, marks, caption)


def compute_curve_coordinates(
    feature: PlotFeature, predictions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the x and y of a line through `predictions`, one per grid value of `feature`.

    For a categorical feature, the line is a horizontal segment at each level.
    """
    x = feature.grid_coordinates
    if feature.is_categorical:
        segment_x = join_segments(x - _LEVEL_HALF_WIDTH, x + _LEVEL_HALF_WIDTH)
        return segment_x, join_segments(predictions, predictions)
    return x, predictions


def _describe_feature_effect(plot_data: PlotData, feature: PlotFeature) -> str:
    """Return the caption of `build_feature_effect_chart`."""
    design = plot_data.result.design
    if feature.is_within and len(plot_data.design.inputs) == 1:
        return _(
            "{y} against {x}, once the effects of {names} are taken out of both. The fit rests on "
            "this variation alone.",
            y=design.target,
            x=feature.name,
            names=format_list(design.absorbed),
        )
    if not plot_data.has_covariates:
        return _(
            "{y} against {x}, with the fit through the rows.", y=design.target, x=feature.axis.label
        )
    caption = _(
        "{y} against {x}, with each row moved to the other features at their means or "
        "commonest levels.",
        y=design.target,
        x=feature.name,
    )
    if not design.absorbed:
        return caption
    note = _("The effects of {names} are taken out.", names=format_list(design.absorbed))
    return join_sentences([caption, note])


def _compute_held_out_coordinates(plot_data: PlotData, feature: PlotFeature) -> FloatArray:
    """Return the held-out rows' coordinates along `feature`, with NaN for an unplotted level."""
    if not feature.is_categorical:
        return plot_data.get_held_out_column(feature.name)
    held_out = plot_data.held_out_block
    assert held_out is not None
    coordinates_by_code = dict(
        zip(feature.grid_values.tolist(), feature.grid_coordinates, strict=True)
    )
    codes = plot_data.result.design.encode_levels(held_out.batch, feature.name).tolist()
    coordinates = [coordinates_by_code.get(code, np.nan) for code in codes]
    return np.asarray(generate_jitter(len(codes), LEVEL_JITTER_WIDTH) + coordinates)


def _build_held_out_mark(x: FloatArray, y: FloatArray, color: str = ORANGE) -> Mark:
    return Mark("dots", x, y, color, _("held out"))


def _iter_interval_bands(
    plot_data: PlotData, feature: PlotFeature, grid_matrix: DesignMatrix
) -> Iterator[Mark]:
    """Yield the prediction band and then the confidence band, each if the fit supports it.

    `grid_matrix` is the design matrix at the grid values of `feature`.
    """
    result = plot_data.result
    model = result.model
    has_covariance = not isinstance(model.covariance_estimate, NoCovariance)
    if not has_covariance or result.design.absorbed or not model.statistics.degrees_of_freedom:
        return
    # Drop the last column if it is the formula's offset, which has no variance.
    term_matrix = grid_matrix.take_columns(np.arange(len(result.predictor.slopes)))

    def iter_band(color: str, label: str, *, is_prediction_interval: bool) -> Iterator[Mark]:
        """Yield the band, unless it is undefined somewhere, as where its variance is negative."""
        with np.errstate(all="ignore"):
            half_widths = model.compute_interval_half_widths(
                term_matrix, _CONFIDENCE_LEVEL, is_prediction_interval=is_prediction_interval
            )
        if (np.isnan(half_widths) & np.isfinite(model.compute_fitted_values(term_matrix))).any():
            return
        lower = plot_data.predict_target(grid_matrix, offset=-half_widths)
        upper = plot_data.predict_target(grid_matrix, offset=half_widths)
        if not feature.is_categorical:
            yield build_band_mark(feature.grid_coordinates, lower, upper, color, label)
            return
        # One rectangle per level, separated by NaN.
        corner_offsets = _LEVEL_HALF_WIDTH * np.array([-1, 1, 1, -1, np.nan])
        x = feature.grid_coordinates[:, None] + corner_offsets
        y = np.column_stack([lower, lower, upper, upper, np.full(len(lower), np.nan)])
        yield Mark("band", x.ravel(), y.ravel(), color, label)

    if not plot_data.has_covariates and result.sample.weights is None and model.loss.estimates_mean:
        label = _("{confidence_level:.0%} for a new row", confidence_level=_CONFIDENCE_LEVEL)
        yield from iter_band(MUTED, label, is_prediction_interval=True)
    label = _(
        "{confidence_level:.0%} for the {estimand}",
        confidence_level=_CONFIDENCE_LEVEL,
        estimand=get_target_estimand(model),
    )
    yield from iter_band(VERMILION, label, is_prediction_interval=False)


def _can_plot_line_per_level(plot_data: PlotData) -> bool:
    """Return whether the fit has one numeric and one categorical feature, and a color per level."""
    design = plot_data.design
    if len(design.inputs) != 2 or len(design.levels) != 1:
        return False
    (levels,) = design.levels.values()
    return len(levels) <= len(SERIES_COLORS)


def _build_grouped_fit_chart(plot_data: PlotData) -> Chart:
    """Build the fit along the numeric feature, with a line for each level of the categorical."""
    features = plot_data.select_features(2)
    numeric, categorical = sorted(features, key=lambda feature: feature.is_categorical)
    target = plot_data.design.target
    point_marks, line_marks = build_group_marks(
        plot_data, numeric, categorical, plot_data.target_values
    )
    if plot_data.held_out_block:
        held_out_x = plot_data.get_held_out_column(numeric.name)
        held_out_y = plot_data.get_held_out_column(target)
        point_marks.append(_build_held_out_mark(held_out_x, held_out_y, color=INK))
    title = _("The {fit}, by {group}", fit=plot_data.fit_label, group=categorical.name)
    caption = describe_group_lines(plot_data, numeric, categorical)
    return build_chart(title, numeric.axis, Axis(target), point_marks + line_marks, caption)


def _build_fit_surface_chart(plot_data: PlotData) -> Chart3D:
    """Build the 3D scatter plot of two numeric features, with the fitted surface."""
    scatter_chart = build_main_scatter_panel(plot_data)
    assert isinstance(scatter_chart, Chart3D)
    x_feature, y_feature = plot_data.select_features(2)
    x, y = np.meshgrid(
        x_feature.with_grid_size(_SURFACE_GRID_SIZE).grid_values,
        y_feature.with_grid_size(_SURFACE_GRID_SIZE).grid_values,
    )
    grid_matrix = plot_data.build_design_matrix(
        {x_feature.name: x.ravel(), y_feature.name: y.ravel()}
    )
    surface = np.array([x, y, plot_data.predict_target(grid_matrix).reshape(x.shape)])
    plotted_arrays = [scatter_chart.points, surface]

    optimum_surface = None
    if plot_data.has_stopped_early:
        predictions = plot_data.predict_target(grid_matrix, plot_data.result.solution.optimum)
        optimum_surface = np.array([x, y, predictions.reshape(x.shape)])
        plotted_arrays.append(optimum_surface)

    held_out_points = None
    if plot_data.held_out_block:
        column_names = x_feature.name, y_feature.name, plot_data.result.design.target
        held_out_points = np.array([plot_data.get_held_out_column(name) for name in column_names])
        plotted_arrays.append(held_out_points)

    x_axis, y_axis, z_axis = (
        Axis(axis.label, axis.kind).with_auto_limits(*(array[index] for array in plotted_arrays))
        for index, axis in enumerate(scatter_chart.axes)
    )
    surface_caption = _("The surface is the {fit}.", fit=plot_data.fit_label)
    return Chart3D(
        title=_("The {fit}", fit=plot_data.fit_label),
        axes=(x_axis, y_axis, z_axis),
        points=scatter_chart.points,
        surface=surface,
        caption=join_sentences([scatter_chart.caption, surface_caption]),
        below_surface_mask=plot_data.residuals < 0,
        optimum_surface=optimum_surface,
        held_out_points=held_out_points,
    )
