"""Scatter plots of the sampled rows, before and after feature scaling."""

from dataclasses import replace

import numpy as np

from slopewise.formatting.values import SCALING_NAMES
from slopewise.formula.terms import get_term_factors
from slopewise.formula.terms.power import Power
from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray, as_dense
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import (
    Chart,
    Chart3D,
    FigureSpec,
    Mark,
    Panel,
    build_chart,
    build_panel_grid,
    generate_jitter,
)
from slopewise.plotting.charts.orientation import orient_chart
from slopewise.plotting.charts.palette import BLUE, GREEN, VERMILION
from slopewise.plotting.charts.plot_data import PlotData, PlotFeature

_MAX_SCATTER_PANELS = 12
_MAX_STRIP_PLOT_TERMS = 8


def build_scatter_figure(plot_data: PlotData) -> FigureSpec:
    """Build scatter plots of the target: one panel if it can show every feature, else one each."""
    design = plot_data.design
    if len(design.inputs) < 2 or has_two_numeric_features(plot_data):
        return build_panel_grid([build_main_scatter_panel(plot_data)])
    panels = [
        _build_feature_scatter_chart(plot_data, feature, title="")
        for feature in plot_data.select_features(_MAX_SCATTER_PANELS)
    ]
    features_description = describe_plotted_features(plot_data, len(panels))
    heading = _("The data: {y} against {x}", y=design.target, x=features_description)
    return build_panel_grid(panels, heading)


def build_main_scatter_panel(plot_data: PlotData) -> Panel:
    """Build a 3D scatter plot of two numeric features, or else a 2D one of the strongest."""
    if not has_two_numeric_features(plot_data):
        [feature] = plot_data.select_features(1) or [plot_data.primary_feature]
        return _build_feature_scatter_chart(plot_data, feature, _("The data"))
    x_feature, y_feature = plot_data.select_features(2)
    target = plot_data.result.design.target
    points = np.array([x_feature.coordinates, y_feature.coordinates, plot_data.target_values])
    axes = (
        x_feature.axis.with_auto_limits(x_feature.grid_values),
        y_feature.axis.with_auto_limits(y_feature.grid_values),
        Axis(target).with_auto_limits(plot_data.target_values),
    )
    caption = _(
        "Each point is a row: {target} above its {x_feature} and {y_feature}.",
        target=target,
        x_feature=x_feature.name,
        y_feature=y_feature.name,
    )
    return Chart3D(_("The data"), axes, points, surface=None, caption=caption)


def has_two_numeric_features(plot_data: PlotData) -> bool:
    """Return whether the fit has exactly two features, neither of them categorical."""
    design = plot_data.design
    return len(design.inputs) == 2 and not design.levels


def describe_plotted_features(plot_data: PlotData, plotted_count: int) -> str:
    """Return "each feature", or a phrase such as "the 12 strongest of 80 features"."""
    feature_count = len(plot_data.design.inputs)
    if plotted_count == feature_count:
        return _("each feature")
    if plotted_count > feature_count - len(plot_data.zeroed_feature_names):
        return _(
            "{plotted_count} of {feature_count:,} features",
            plotted_count=plotted_count,
            feature_count=feature_count,
        )
    return _(
        "the {plotted_count} strongest of {feature_count:,} features",
        plotted_count=plotted_count,
        feature_count=feature_count,
    )


def build_feature_scaling_figure(plot_data: PlotData) -> FigureSpec:
    """Build one panel of raw and scaled values together, and one of the scaled values alone.

    One term is plotted against the target, and several as a strip plot. A fit without scaling shows
    what standard scaling would do.
    """
    result = plot_data.result
    is_unscaled = result.options.scale == "none"
    method = "standard" if is_unscaled else result.options.scale
    scaling = result.solution.build_scaling(method)
    term_indices = plot_data.select_strongest_term_indices(_MAX_STRIP_PLOT_TERMS)
    term_names = [result.design.names[index] for index in term_indices]
    raw_x = _compute_uncentered_terms(plot_data, term_indices)
    design_x = result.sample.x.take_columns(np.asarray(term_indices, np.intp)).to_dense()
    scaled_x = (design_x - scaling.shift[term_indices]) / scaling.divisor[term_indices]

    scaled_label = _(SCALING_NAMES[method])
    if is_unscaled:
        scaled_label = _("{scaling} (not used)", scaling=scaled_label)
    if result.design.absorbed:
        scaled_label = _("{scaling}, less the effects", scaling=scaled_label)

    fit_marks = []
    if len(term_indices) == 1:
        y = as_dense(result.sample.y)
        raw_y = y + plot_data.compute_fixed_effect_offsets(result.sample)
        scaled_y = (y - scaling.y_shift) / scaling.y_divisor
        raw_mark = Mark("dots", raw_x[:, 0], raw_y, BLUE, _("raw"))
        scaled_mark = Mark("dots", scaled_x[:, 0], scaled_y, GREEN, scaled_label)

        theta = scaling.to_theta(result.predictor)
        line_x = np.array([scaled_x.min(), scaled_x.max()])
        line_y = theta[0] * scaling.intercept + theta[-1] * line_x
        fit_marks.append(Mark("line", line_x, line_y, VERMILION, plot_data.fit_label))

        x_axis = Axis(term_names[0])
        y_axis = Axis(result.design.response_name)
        combined_x_axis = _use_asinh_scale_if_needed(x_axis, raw_x, scaled_x)
        combined_y_axis = _use_asinh_scale_if_needed(y_axis, raw_y, scaled_y)
    else:
        strip_centers = np.resize(np.arange(len(term_indices))[::-1], raw_x.size)
        strip_y = strip_centers + generate_jitter(raw_x.size, 0.25)
        raw_mark = Mark("dots", raw_x.ravel(), strip_y + 0.18, BLUE, _("raw"))
        scaled_mark = Mark("dots", scaled_x.ravel(), strip_y - 0.18, GREEN, scaled_label)

        x_axis = Axis(_("value"))
        y_axis = Axis("", "names", tuple(term_names[::-1]))
        combined_x_axis = _use_asinh_scale_if_needed(x_axis, *raw_x.T, scaled_x)
        combined_y_axis = y_axis

    caption = _("Scaling brings the columns to like sizes, so that one rate suits them all.")
    combined_chart = build_chart(
        _("Raw and scaled"), combined_x_axis, combined_y_axis, [raw_mark, scaled_mark], caption
    )
    scaled_chart = build_chart(
        _("Scaled, close up"), x_axis, y_axis, [scaled_mark, *fit_marks], caption
    )
    return build_panel_grid([combined_chart, scaled_chart])


def _use_asinh_scale_if_needed(axis: Axis, *columns: FloatArray) -> Axis:
    """Return `axis`, or an asinh axis if the magnitudes of `columns` differ 20-fold or more.

    On a linear axis, the smaller columns would then be indistinguishable from zero.
    """
    max_abs_values = [float(np.abs(column).max()) for column in columns]
    magnitudes = [value for value in max_abs_values if value]
    if not magnitudes or max(magnitudes) < 20 * min(magnitudes):
        return axis
    label = _("{name} (log scale, either side of zero)", name=axis.label)
    return Axis(label, "signed", linear_width=min(magnitudes) / 3)


def _build_feature_scatter_chart(plot_data: PlotData, feature: PlotFeature, title: str) -> Chart:
    """Build a scatter plot of the target against `feature`."""
    target = plot_data.result.design.target
    points = Mark("dots", feature.coordinates, plot_data.target_values, BLUE)
    caption = _("Each point is a row: {y} against {x}.", y=target, x=feature.axis.label)
    return orient_chart(build_chart(title, feature.axis, Axis(target), [points], caption))


def _compute_uncentered_terms(plot_data: PlotData, term_indices: list[int]) -> FloatArray:
    """Return the sampled terms at `term_indices`, without centering powers or absorbing effects."""
    design = plot_data.result.design
    sample = plot_data.result.sample
    if not (design.centered_powers or design.absorbed):
        return sample.x.take_columns(np.asarray(term_indices, np.intp)).to_dense()
    uncentered_terms = tuple(
        tuple(
            factor._replace(center=0.0) if isinstance(factor, Power) else factor
            for factor in get_term_factors(design.terms[index])
        )
        for index in term_indices
    )
    return replace(design, terms=uncentered_terms).build_matrix(sample.batch).to_dense()
