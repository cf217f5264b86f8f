"""The fit along a numeric feature, with a line for each group of another feature."""

import numpy as np

from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import Chart, Mark, build_chart
from slopewise.plotting.charts.palette import SERIES_COLORS
from slopewise.plotting.charts.plot_data import PlotData, PlotFeature


def build_interaction_chart(plot_data: PlotData, feature: PlotFeature) -> Chart | None:
    """Build the partial residual plot of `feature` in each group that changes its effect.

    Return None unless `feature` is a number that interacts with a category of few levels or with an
    indicator. Of several, the most important is shown.
    """
    explainer, levels = plot_data.result.explainer, plot_data.design.levels
    if feature.is_categorical or explainer.is_binary(feature.name):
        return None
    moderators = explainer.surface.list_moderators(feature.name)
    names = (
        name
        for name in plot_data.ranked_feature_names
        if name in moderators
        and (
            len(levels[name]) <= len(SERIES_COLORS) if name in levels else explainer.is_binary(name)
        )
    )
    if (name := next(names, None)) is None:
        return None
    group = plot_data.build_feature(name)
    matrix = plot_data.build_design_matrix({feature.name: feature.values, name: group.values})
    adjusted_targets = plot_data.predict_target(matrix, offset=plot_data.residuals)
    point_marks, line_marks = build_group_marks(plot_data, feature, group, adjusted_targets)
    y_axis = Axis(plot_data.format_within_label(plot_data.design.target))
    caption = describe_group_lines(plot_data, feature, group)
    return build_chart("", feature.axis, y_axis, point_marks + line_marks, caption)


def build_group_marks(
    plot_data: PlotData, feature: PlotFeature, group: PlotFeature, targets: FloatArray
) -> tuple[list[Mark], list[Mark]]:
    """Return the points at `targets` and the fitted line, for each level or indicator value."""
    values, labels = group.grid_values, group.axis.category_labels
    if not group.is_categorical:
        values, labels = (0, 1), (f"{group.name} = 0", f"{group.name} = 1")
    point_marks, line_marks = [], []
    for value, label, color in zip(values, labels, SERIES_COLORS, strict=False):
        group_x = np.where(group.values == value, feature.coordinates, np.nan)
        point_marks.append(Mark("dots", group_x, targets, color))
        grid = feature.grid_values
        matrix = plot_data.build_design_matrix(
            {feature.name: grid, group.name: np.full(len(grid), value)}
        )
        line_marks.append(Mark("line", grid, plot_data.predict_target(matrix), color, label))
    return point_marks, line_marks


def describe_group_lines(plot_data: PlotData, feature: PlotFeature, group: PlotFeature) -> str:
    return _(
        "{y} against {x}, with a line for each value of {group}.",
        y=plot_data.design.target,
        x=feature.name,
        group=group.name,
    )
