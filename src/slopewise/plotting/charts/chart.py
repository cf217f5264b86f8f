"""The renderer-independent types that describe a figure, and helpers that build them."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from slopewise.i18n import _, pgettext
from slopewise.linalg.arrays import FloatArray
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.palette import BLUE, GREEN, INK, ORANGE

MarkStyle = Literal["dots", "beads", "marker", "ring", "line", "thin", "dashed", "band"]
"""How a `Mark` is drawn. Each value is also a CSS class of the report.

The point styles are "dots" (translucent, for scatter plots), "beads" (small and opaque, for the
vertices of a line), "marker" (large) and "ring" (large and hollow). A "band" is a filled polygon.
"""

PANEL_ASPECT_RATIO = 4 / 3
"""A panel's width divided by its height."""

_FIXED_MARK_SIZES = {"beads": 4.5, "marker": 9, "ring": 11, "line": 2.2, "dashed": 1.4}


class Mark(NamedTuple):
    """A set of points, a line that breaks at each NaN, or the outline of a filled band."""

    style: MarkStyle
    x: Any
    y: Any
    color: str
    label: str = ""
    """The text of its legend entry. A mark without a label has no entry."""

    @property
    def size(self) -> float:
        """The diameter of its points or the width of its line, in CSS pixels."""
        if self.style == "dots":
            return self._get_dot_size_and_opacity()[0]
        return _FIXED_MARK_SIZES.get(self.style, 1)

    @property
    def opacity(self) -> float:
        if self.style == "dots":
            return self._get_dot_size_and_opacity()[1]
        return 0.14 if self.style == "band" else 1.0

    def _get_dot_size_and_opacity(self) -> tuple[float, float]:
        """Return a size and an opacity that decrease with the point count, against overplotting."""
        if len(self.x) <= 250:
            return 6.5, 0.65
        if len(self.x) <= 1500:
            return 4.5, 0.45
        return 3.2, 0.3


class Chart(NamedTuple):
    """A two-dimensional panel. Its marks are drawn in order."""

    title: str
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    caption: str
    """An explanation of the chart, which is also its alternative text."""
    has_fixed_aspect: bool = False
    """Whether the plot area must keep `PANEL_ASPECT_RATIO`, so that circles stay circular."""
    text_labels: Sequence[tuple[float, float, str]] = ()
    """Annotations, as `(x, y, text)` in data coordinates."""

    @property
    def legend(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.label]


class Chart3D(NamedTuple):
    """A three-dimensional panel of points, with an optional surface."""

    title: str
    axes: tuple[Axis, Axis, Axis]
    points: FloatArray
    """The x, y and z coordinates, with shape `(3, point_count)`."""
    surface: FloatArray | None
    """The x, y and z coordinates of a mesh, with shape `(3, grid_size, grid_size)`."""
    caption: str
    below_surface_mask: Any = None
    """Whether each point lies below `surface`."""
    optimum_surface: FloatArray | None = None
    """The mesh of the optimal fit, if the descent stopped before it converged."""
    held_out_points: FloatArray | None = None
    is_descent_path: bool = False
    """Whether `points` are the iterates of a descent."""

    @property
    def legend(self) -> list[Mark]:
        marks = []
        if self.below_surface_mask is not None:
            above, beneath = _("above"), _("beneath")
            if not self._is_surface_planar:
                above, beneath = pgettext("curved", "above"), pgettext("curved", "beneath")
            marks.append(Mark("dots", (), (), BLUE, above))
            marks.append(Mark("dots", (), (), GREEN, beneath))
        if self.held_out_points is not None:
            marks.append(Mark("dots", (), (), ORANGE, _("held out")))
        if self.optimum_surface is not None:
            marks.append(Mark("dashed", (), (), INK, _("optimum")))
        return marks

    @property
    def _is_surface_planar(self) -> bool:
        assert self.surface is not None
        z = self.surface[2]
        slope_ranges = [np.ptp(np.diff(z, axis=axis)) for axis in (0, 1)]
        return bool(max(slope_ranges) <= 1e-6 * np.ptp(z))


Panel = Chart | Chart3D


class FigureSpec(NamedTuple):
    """The specification of one figure: rows of panels under an optional heading."""

    rows: Sequence[Sequence[Panel]]
    heading: str = ""
    min_panel_height: float = 0.0
    """In inches, for a panel that lists many names."""

    @property
    def panels(self) -> list[Panel]:
        return [panel for row in self.rows for panel in row]


def build_chart(
    title: str, x_axis: Axis, y_axis: Axis, marks: Iterable[Mark], caption: str
) -> Chart:
    """Build a chart. An axis that has no limits gets limits that cover all `marks`."""
    marks = list(marks)
    x_axis = x_axis.with_auto_limits(*(mark.x for mark in marks))
    y_axis = y_axis.with_auto_limits(*(mark.y for mark in marks))
    return Chart(title, x_axis, y_axis, marks, caption)


def build_panel_grid(panels: Sequence[Panel], heading: str = "") -> FigureSpec:
    """Arrange `panels` in row-major order, in a grid of at most four columns."""
    panel_count = len(panels)
    if panel_count <= 3:
        column_count = panel_count
    elif panel_count == 4:
        column_count = 2
    elif panel_count <= 9:
        column_count = 3
    else:
        column_count = 4
    rows = [panels[start : start + column_count] for start in range(0, panel_count, column_count)]
    return FigureSpec(rows, heading)


def join_segments(starts: Any, ends: Any) -> FloatArray:
    """Interleave `starts`, `ends` and NaN: one coordinate of a line of disjoint segments."""
    return np.column_stack(np.broadcast_arrays(starts, ends, np.nan)).ravel()


def build_band_mark(
    x: FloatArray, lower: FloatArray, upper: FloatArray, color: str, label: str
) -> Mark:
    """Build the polygon that fills the area between the curves `lower` and `upper`."""
    return Mark("band", np.append(x, x[::-1]), np.append(lower, upper[::-1]), color, label)


def generate_jitter(point_count: int, width: float) -> FloatArray:
    """Return reproducible random offsets within ±`width` / 2, which separate overlapping points."""
    return width * np.random.default_rng(0).uniform(-0.5, 0.5, point_count)
