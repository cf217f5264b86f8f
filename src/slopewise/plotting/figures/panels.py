"""Drawing of one `Chart` or `Chart3D` on a matplotlib `Axes`."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import Formatter, Locator, NullLocator

from slopewise.concurrency.context import ContextBoundFunction
from slopewise.formatting.wrapping import measure_display_width
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import PANEL_ASPECT_RATIO, Chart, Chart3D, Mark
from slopewise.plotting.charts.palette import BLUE, GREEN, INK, MUTED, ORANGE, PAPER, VERMILION
from slopewise.plotting.figures.style import (
    SMALL_FONT_SIZE,
    TEXT_FONT_SIZE,
    escape_missing_glyphs,
    estimate_character_capacity,
    get_plain_text_kwargs,
    wrap_label,
)

_POINTS_PER_PIXEL = 0.75
_MIN_CATEGORY_LABEL_WIDTH = 10


def draw_chart(axes: Axes, chart: Chart, width: float, height: float) -> None:
    """Draw `chart` on `axes`, whose plot area will be about `width` by `height` inches."""
    axes.set_autoscale_on(False)
    axes.set_box_aspect(1 / PANEL_ASPECT_RATIO if chart.has_fixed_aspect else None)
    for set_scale, axis in (axes.set_xscale, chart.x), (axes.set_yscale, chart.y):
        if axis.kind == "log":
            set_scale("log")
        elif axis.kind == "signed":
            set_scale("asinh", linear_width=axis.linear_width)
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))

    available_width = estimate_character_capacity(width, SMALL_FONT_SIZE)
    # Category labels that would be truncated to a few characters are rotated instead.
    is_crowded = available_width < _MIN_CATEGORY_LABEL_WIDTH * len(chart.x.category_labels)
    should_rotate = is_crowded and any(
        "…" in label for _, label in chart.x.compute_ticks(available_width)
    )
    _configure_axis(axes.xaxis, chart.x, width, None if should_rotate else available_width)
    axes.xaxis.set_tick_params(labelrotation=90 if should_rotate else 0)
    _configure_axis(axes.yaxis, chart.y, height, None)

    for mark in chart.marks:
        add_mark(axes, mark)
    for x, y, text in chart.text_labels:
        box_style = {"facecolor": PAPER, "linewidth": 0, "pad": 1}
        text_style = {"size": SMALL_FONT_SIZE - 1, "color": MUTED, "ha": "center", "va": "center"}
        axes.text(x, y, text, text_style, bbox=box_style).set_in_layout(False)


def add_mark(axes: Axes, mark: Mark) -> Artist:
    """Add `mark` to `axes`, and return its artist, which the layout ignores."""
    artist: Artist
    if mark.style == "band":
        vertices = np.column_stack([mark.x, mark.y])
        segments = np.split(vertices, np.flatnonzero(np.isnan(mark.x)))
        polygons = [segment[np.isfinite(segment).all(axis=1)] for segment in segments]
        bands = PolyCollection(polygons, facecolor=mark.color, alpha=mark.opacity, linewidth=0)
        artist = axes.add_collection(bands, autolim=False)
    else:
        artist = axes.add_line(Line2D(mark.x, mark.y, label=mark.label, **_build_line_kwargs(mark)))
    artist.set_in_layout(False)
    return artist


def build_legend_handle(mark: Mark) -> Artist:
    """Return the proxy artist that represents `mark` in a legend."""
    if mark.style == "band":
        return Patch(facecolor=mark.color, alpha=1.5 * mark.opacity, linewidth=0)
    return Line2D([], [], **_build_line_kwargs(mark._replace(x=())))


def draw_3d_chart(axes: Any, chart: Chart3D, width: float) -> None:
    """Draw `chart` on the 3D `axes`, which will be about `width` inches wide."""
    x, y, z = chart.axes
    axes.computed_zorder = False
    axes.set(xlim=(x.low, x.high), ylim=(y.low, y.high), zlim=(z.low, z.high))
    axes.view_init(elev=38 if chart.is_descent_path else 20, azim=-125)
    axes.set_box_aspect((1.25, 1.25, 0.95), zoom=0.98)
    available_width = estimate_character_capacity(0.6 * width, SMALL_FONT_SIZE)
    for mpl_axis, axis in zip((axes.xaxis, axes.yaxis, axes.zaxis), chart.axes, strict=True):
        _configure_axis(mpl_axis, axis, 0.5 * width, None if axis is z else available_width)
        mpl_axis.set_pane_color(PAPER)
        mpl_axis.set_tick_params(pad=0)
    z_label_width = max((measure_display_width(label) for _, label in z.compute_ticks()), default=0)
    axes.zaxis.set_tick_params(pad=1.2 * z_label_width)
    axes.zaxis.labelpad = 3 * z_label_width
    axes.zaxis.set_rotate_label(False)  # The automatic rotation reads downward on this side.
    axes.zaxis.label.set_rotation(90)

    def plot_points(points: Any, color: str) -> None:
        # The marker size and opacity depend on the total number of points, not on this subset.
        axes.plot(*points, **_build_line_kwargs(Mark("dots", chart.points[0], (), color)))

    below_mask = chart.below_surface_mask
    if below_mask is None:
        below_mask = np.zeros(chart.points.shape[1], bool)
    plot_points(chart.points[:, below_mask], GREEN)
    if chart.surface is not None:
        color = BLUE if chart.is_descent_path else VERMILION
        axes.plot_surface(*chart.surface, color=color, alpha=0.15, shade=False, linewidth=0)
        axes.plot_wireframe(*chart.surface, color=color, alpha=0.55, linewidth=0.5)
    if chart.optimum_surface is not None:
        axes.plot_wireframe(
            *chart.optimum_surface, rcount=1, ccount=1, color=INK, linewidth=1, linestyle="--"
        )
    if chart.is_descent_path:
        axes.plot(*chart.points, color=VERMILION, linewidth=1, marker="o", markersize=3, zorder=3)
    else:
        plot_points(chart.points[:, ~below_mask], BLUE)
    if chart.held_out_points is not None:
        plot_points(chart.held_out_points, ORANGE)


def _build_line_kwargs(mark: Mark) -> dict[str, Any]:
    """Return the `Line2D` keyword arguments for the style of `mark`."""
    size = mark.size * _POINTS_PER_PIXEL
    kwargs = {"color": mark.color, "alpha": mark.opacity}
    if mark.style in ("line", "thin", "dashed"):
        line_style = (0, (4, 3)) if mark.style == "dashed" else "-"
        return {**kwargs, "linewidth": size, "linestyle": line_style, "marker": ""}
    kwargs |= {"linestyle": "", "marker": "o", "markersize": size, "markeredgewidth": 0}
    if mark.style == "ring":
        kwargs |= {"markersize": size - 1.5, "markeredgewidth": 1.5, "markerfacecolor": "none"}
    return kwargs


def _configure_axis(mpl_axis: Any, axis: Axis, inches: float, available_width: int | None) -> None:
    """Give `mpl_axis`, which is `inches` long, the label and the ticks of `axis`.

    `available_width` is passed to `Axis.compute_ticks`.
    """
    line_width = max(estimate_character_capacity(inches, TEXT_FONT_SIZE), 12)
    label = wrap_label(axis.label, line_width, max_lines=3)
    mpl_axis.set_label_text(label, **get_plain_text_kwargs())
    locator = _TickLocator(axis, available_width)
    mpl_axis.set_major_locator(locator)
    mpl_axis.set_major_formatter(_TickFormatter(locator))
    mpl_axis.set_minor_locator(NullLocator())


class _TickLocator(Locator):
    """Locates ticks by `Axis.compute_ticks` for the current limits, which the user may change."""

    def __init__(self, axis: Axis, available_width: int | None) -> None:
        self._axis_spec = axis
        self._available_width = available_width
        # Capture the locale now: the figure may be drawn later, in another context.
        self._compute_ticks = ContextBoundFunction(Axis.compute_ticks)
        self.labels_by_value: dict[float, str] = {}

    def __call__(self) -> Sequence[float]:
        low, high = sorted(map(float, cast(Any, self.axis).get_view_interval()))
        visible_axis = self._axis_spec._replace(low=low, high=high)
        self.labels_by_value = dict(self._compute_ticks(visible_axis, self._available_width))
        return list(self.labels_by_value)


class _TickFormatter(Formatter):
    """Formats each tick with the label that its `_TickLocator` last computed."""

    def __init__(self, locator: _TickLocator) -> None:
        self._locator = locator

    def __call__(self, x: float, pos: int | None = None) -> str:
        label = self._locator.labels_by_value.get(x, f"{x:g}")
        return "\n".join(map(escape_missing_glyphs, label.split("\n")))
