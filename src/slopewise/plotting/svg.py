"""The SVG geometry of a chart, for the HTML templates.

Marks are drawn in a square viewBox that is stretched over the plot area, with non-scaling strokes,
and ticks are positioned in percentages. Text and points therefore keep their size at any width.
"""

from itertools import groupby
from typing import Any

import numpy as np

from slopewise.formatting.values import escape_unprintable
from slopewise.formatting.wrapping import measure_display_width
from slopewise.plotting.charts import palette
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import Chart, Chart3D, Mark
from slopewise.plotting.charts.labels import shorten_label

VIEWBOX_SIZE = 4_000
"""The width and height of the viewBox."""
_MAX_NORMALIZED_COORDINATE = 100
"""In viewBox widths. Browsers do not draw a line that ends much further out."""
_MOBILE_CHART_CHARACTER_WIDTH = 42
"""The number of characters that fit across a chart on a phone."""
_MAX_DOT_LAYERS = 8
COLORS_BY_CSS_VARIABLE = {
    name.lower(): value
    for name, value in vars(palette).items()
    if name.isupper() and isinstance(value, str)
}
"""The palette's colors, by CSS variable name."""
_CSS_VARIABLES_BY_COLOR = {color: name for name, color in COLORS_BY_CSS_VARIABLE.items()}


def format_css_color(color: str) -> str:
    """Format a palette `color` as a reference to its CSS variable, which dark mode may override."""
    return f"var(--{_CSS_VARIABLES_BY_COLOR[color]}, {color})"


def format_points(chart: Chart, x: Any, y: Any) -> list[str]:
    """Format each point as "x y" in viewBox coordinates, or as "" if a coordinate is NaN."""
    normalized = np.array([chart.x.normalize_values(x), 1 - chart.y.normalize_values(y)])
    normalized = normalized.clip(-_MAX_NORMALIZED_COORDINATE, _MAX_NORMALIZED_COORDINATE)
    missing_mask = np.isnan(normalized).any(axis=0).tolist()
    svg_xs, svg_ys = np.nan_to_num(normalized * VIEWBOX_SIZE).round().astype(int).tolist()
    return [
        "" if is_missing else f"{svg_x} {svg_y}"
        for svg_x, svg_y, is_missing in zip(svg_xs, svg_ys, missing_mask, strict=True)
    ]


def format_line_path(chart: Chart, x: Any, y: Any) -> str:
    """Return SVG path data for a polyline that starts a new subpath after each NaN."""
    subpaths = (
        ",".join(points)
        for is_drawn, points in groupby(format_points(chart, x, y), key=bool)
        if is_drawn
    )
    return "".join(f"M{subpath}" for subpath in subpaths)


def layout_text_labels(chart: Chart) -> list[tuple[str, str, str]]:
    """Return `(x, y, text)` for each text label of `chart`, with x and y as percentages."""
    return [
        (f"{chart.x.normalize_values(x):.2%}", f"{1 - chart.y.normalize_values(y):.2%}", text)
        for x, y, text in chart.text_labels
    ]


def find_truncated_labels(chart: Chart) -> list[tuple[str, str]]:
    """Return `(label, full_name)` for each truncated category label, in reading order."""
    x_ticks = list(zip(layout_x_ticks(chart), chart.x.category_labels, strict=False))
    y_ticks = list(zip(layout_y_ticks(chart), chart.y.category_labels, strict=False))
    return [
        (label.strip(), full_name)
        for (_offset, label), full_name in [*x_ticks, *reversed(y_ticks)]
        if label.strip() != escape_unprintable(full_name).strip()
    ]


def format_mark_paths(chart: Chart, mark: Mark) -> list[str]:
    """Return the path data of each SVG `<path>` that draws `mark`."""
    if mark.style in ("line", "thin", "dashed", "band"):
        return [format_line_path(chart, mark.x, mark.y)]
    # A point is a very short stroke with round caps. Opacity does not accumulate within one path,
    # so dots are spread over several paths to make their overlaps darker.
    dots = [f"M{point}h.1" for point in format_points(chart, mark.x, mark.y) if point]
    layer_count = min(_MAX_DOT_LAYERS, len(dots)) if mark.style == "dots" else 1
    return ["".join(dots[layer::layer_count]) for layer in range(layer_count)]


def measure_y_label_width(chart: Chart) -> int:
    """Return the width of the widest y tick label, in characters."""
    return max((measure_display_width(label) for _, label in chart.y.compute_ticks()), default=0)


def layout_x_ticks(chart: Chart) -> list[tuple[str, str]]:
    """Return `(percentage from the left, label)` for each x tick that fits on a phone."""
    extra_y_label_width = max(measure_y_label_width(chart) - 6, 0)
    available_width = max(_MOBILE_CHART_CHARACTER_WIDTH - extra_y_label_width, 20)
    return [
        (f"{chart.x.normalize_values(value):.2%}", label)
        for value, label in chart.x.compute_ticks(available_width)
    ]


def has_staggered_x_labels(chart: Chart) -> bool:
    """Return whether the x tick labels alternate between two lines."""
    return any(label.startswith("\n") for _, label in layout_x_ticks(chart))


def layout_y_ticks(chart: Chart) -> list[tuple[str, str]]:
    """Return `(percentage from the top, label)` for each y tick."""
    return [
        (f"{1 - chart.y.normalize_values(value):.2%}", label)
        for value, label in chart.y.compute_ticks()
    ]


def build_3d_scene(chart: Chart3D) -> dict[str, Any]:
    """Return the JSON data that the page's script rotates, scaled to the cube [−1, 1]³."""

    def scale_to_cube(axis: Axis, values: Any) -> Any:
        return np.nan_to_num(2 * axis.normalize_values(values) - 1).clip(-2, 2).round(3)

    def to_vertices(coordinates: Any) -> Any:
        if coordinates is None:
            return []
        scaled = list(map(scale_to_cube, chart.axes, coordinates, strict=True))
        return np.stack(scaled, axis=-1).tolist()

    def describe_axis(axis: Axis, available_width: int | None) -> dict[str, Any]:
        ticks = axis.compute_ticks(available_width)
        return {
            "name": shorten_label(axis.label, 24),
            "ticks": [(float(scale_to_cube(axis, value)), label) for value, label in ticks],
        }

    below_mask = chart.below_surface_mask
    if below_mask is None:
        below_mask = np.zeros(chart.points.shape[1], bool)
    x_axis, y_axis, z_axis = chart.axes
    return {
        "points": to_vertices(chart.points[:, ~below_mask]),
        "beneath": to_vertices(chart.points[:, below_mask]),
        "heldOut": to_vertices(chart.held_out_points),
        "optimum": to_vertices(chart.optimum_surface),
        "isPath": chart.is_descent_path,
        "size": Mark("dots", chart.points[0], (), "").size,
        "surface": to_vertices(chart.surface),
        "axes": [describe_axis(x_axis, 28), describe_axis(y_axis, 28), describe_axis(z_axis, None)],
    }
