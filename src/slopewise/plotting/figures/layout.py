"""Layout of a `FigureSpec` as one matplotlib figure, with space for titles, labels and legends."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec

from slopewise.errors import OptionError
from slopewise.formatting.wrapping import measure_display_width
from slopewise.plotting.charts.chart import Chart, Chart3D, FigureSpec, Mark, Panel
from slopewise.plotting.charts.labels import shorten_labels_uniquely
from slopewise.plotting.charts.palette import MUTED
from slopewise.plotting.figures.panels import build_legend_handle, draw_3d_chart, draw_chart
from slopewise.plotting.figures.style import (
    DPI,
    SMALL_FONT_SIZE,
    TITLE_FONT_SIZE,
    StyledFigure,
    escape_missing_glyphs,
    estimate_character_capacity,
    get_plain_text_kwargs,
    use_figure_style,
    wrap_label,
)
from slopewise.text import format_count

_PANEL_SIZE_BY_COLUMN_COUNT = {1: (6.8, 5.0), 2: (5.2, 4.1), 3: (3.9, 3.1), 4: (3.3, 2.75)}
"""A panel's width and height in inches, including its labels."""
_AXIS_LABEL_INCHES = 0.95
"""The approximate space that an axis's tick labels and title take."""
_LEGEND_ROW_HEIGHT = 1.6 * SMALL_FONT_SIZE
"""In points."""


def create_figure(spec: FigureSpec) -> Figure:
    """Draw `spec` on a new figure. If all panels have the same legend, it is drawn once."""
    column_count = max(map(len, spec.rows))
    panel_width, panel_height = _PANEL_SIZE_BY_COLUMN_COUNT[column_count]
    panel_height = max(panel_height, spec.min_panel_height)
    legends = [panel.legend for panel in spec.panels]
    distinct_legends = {tuple(mark.label for mark in legend) for legend in legends}
    has_shared_legend = len(legends) > 1 and len(distinct_legends) == 1 and bool(legends[0])
    figure_width = panel_width * column_count
    figure_height = panel_height * len(spec.rows)
    if spec.heading:
        figure_height += 0.4
    if has_shared_legend:
        figure_height += 0.3

    with use_figure_style():
        figure = StyledFigure((figure_width, figure_height), DPI, layout="constrained")
        FigureCanvasAgg(figure)
        figure.get_layout_engine().set(w_pad=0.1, h_pad=0.08)  # type: ignore[union-attr, call-arg]
        grid = figure.add_gridspec(len(spec.rows), column_count)
        for row_index, row in enumerate(spec.rows):
            if _is_summary_row(row):
                cells = [grid[row_index, :]]
                cell_width = figure_width
            else:
                cells = [grid[row_index, column_index] for column_index in range(len(row))]
                cell_width = panel_width
            _add_panel_row(
                figure, row, cells, cell_width, panel_height, show_legends=not has_shared_legend
            )
        if spec.heading:
            line_width = estimate_character_capacity(figure_width - 0.4, TITLE_FONT_SIZE)
            figure.suptitle(
                wrap_label(spec.heading, line_width),
                x=0.12 / figure_width,
                ha="left",
                size=TITLE_FONT_SIZE,
                color=MUTED,
            )
        if has_shared_legend:
            legend_kwargs = _build_legend_kwargs(legends[0], figure_width)
            figure.legend(**legend_kwargs, loc="outside lower center")
    return figure


def draw_on_axes(spec: FigureSpec, ax: Any) -> Figure:
    """Draw `spec` on the user's `ax`, and return its root figure.

    `ax` holds one matplotlib `Axes` per panel, or a single one. A single one receives the summary
    panel if the figure ends with one, and otherwise the first panel.
    """
    target_axes = list(np.ravel(ax))
    panels = spec.panels
    for axes in target_axes:
        if not isinstance(axes, Axes):
            raise OptionError(
                "ax must be a matplotlib Axes or a sequence of them; got {type_name}.",
                code="invalid_axes_type",
                type_name=type(axes).__name__,
            )
    if len(target_axes) not in (1, len(panels)):
        raise OptionError(
            "ax must be one matplotlib Axes, or one for each of this figure's {panels}; "
            "got {axes_count}.",
            code="axes_count_mismatch",
            panels=format_count(len(panels), "panel"),
            axes_count=len(target_axes),
        )
    if len(target_axes) == 1 and _is_summary_row(spec.rows[-1]):
        panels = panels[-1:]
    for axes, panel in zip(target_axes, panels, strict=False):
        if isinstance(panel, Chart3D) != (axes.name == "3d"):
            raise OptionError(
                "ax has the wrong projection for this figure. "
                "Create it with projection={projection!r}.",
                code="axes_projection_mismatch",
                projection="3d" if isinstance(panel, Chart3D) else None,
            )
        width, height = axes.bbox.size / axes.figure.dpi
        legend_kwargs = _build_legend_kwargs(panel.legend, width)
        legend_row_count = _count_legend_rows(legend_kwargs)
        with use_figure_style():
            _draw_panel(axes, panel, width, height, legend_kwargs, legend_row_count)
            # Create the tick labels while our style is active, so they use our fonts and no TeX.
            for axis in axes.xaxis, axes.yaxis:
                axis.reset_ticks()
                axis.get_ticklabels()
    figure: Figure = target_axes[0].get_figure(root=True)
    return figure


def _is_summary_row(row: Sequence[Panel]) -> bool:
    """Return whether `row` is one titled panel, which summarizes any above it at full width."""
    return len(row) == 1 and bool(row[0].title)


def _add_panel_row(
    figure: Figure,
    row: Sequence[Panel],
    cells: Sequence[SubplotSpec],
    cell_width: float,
    cell_height: float,
    *,
    show_legends: bool,
) -> None:
    """Draw each panel of `row` in its grid cell, with their titles aligned. Sizes are in inches."""
    plot_widths = [
        cell_width - _AXIS_LABEL_INCHES - _estimate_category_label_inches(panel) for panel in row
    ]
    plot_height = cell_height - _AXIS_LABEL_INCHES - 0.3
    legends = [
        _build_legend_kwargs(panel.legend if show_legends else [], plot_width)
        for panel, plot_width in zip(row, plot_widths, strict=True)
    ]
    legend_row_count = max(map(_count_legend_rows, legends))
    for panel, cell, plot_width, legend_kwargs in zip(
        row, cells, plot_widths, legends, strict=True
    ):
        if isinstance(panel, Chart3D):
            axes = figure.add_subplot(cell, projection="3d")
        else:
            # A y axis that repeats the first panel's needs no label.
            if panel is not row[0] and isinstance(row[0], Chart) and panel.y == row[0].y:
                panel = panel._replace(y=panel.y._replace(label=""))
            axes = figure.add_subplot(cell)
        _draw_panel(axes, panel, plot_width, plot_height, legend_kwargs, legend_row_count)


def _draw_panel(
    axes: Any,
    panel: Panel,
    width: float,
    height: float,
    legend_kwargs: dict[str, Any],
    legend_row_count: int,
) -> None:
    """Draw `panel` on `axes`, leaving `legend_row_count` rows between it and its title."""
    if isinstance(panel, Chart3D):
        draw_3d_chart(axes, panel, width)
    else:
        draw_chart(axes, panel, width, height)
    title = wrap_label(panel.title, estimate_character_capacity(width + 0.3, TITLE_FONT_SIZE))
    title_padding = 8 + legend_row_count * _LEGEND_ROW_HEIGHT
    axes.set_title(title, loc="left", pad=title_padding, **get_plain_text_kwargs())
    if legend_kwargs["labels"]:
        axes.legend(**legend_kwargs, loc="lower left", bbox_to_anchor=(0, 1.01), borderaxespad=0.2)


def _build_legend_kwargs(marks: list[Mark], width: float) -> dict[str, Any]:
    """Return the arguments of `legend` for `marks`, in as many columns as fit `width` inches."""
    capacity = estimate_character_capacity(width, SMALL_FONT_SIZE * 0.92)
    max_label_width = min(max(capacity - 6, 30), 44)
    labels = shorten_labels_uniquely(
        [escape_missing_glyphs(mark.label) for mark in marks], max_label_width
    )

    def can_fit_columns(column_count: int) -> bool:
        # Matplotlib fills column by column, and the first columns take the remainder.
        row_count, remainder = divmod(len(labels), column_count)
        bounds = [index * row_count + min(index, remainder) for index in range(column_count + 1)]
        columns = (labels[start:end] for start, end in pairwise(bounds))
        total_width = sum(max(map(measure_display_width, column)) + 6 for column in columns)
        return total_width <= capacity + 2

    return {
        "handles": [build_legend_handle(mark) for mark in marks],
        "labels": labels,
        "ncols": next(filter(can_fit_columns, range(len(labels), 0, -1)), 1),
    }


def _count_legend_rows(legend_kwargs: dict[str, Any]) -> int:
    column_count: int = legend_kwargs["ncols"]
    return ceil(len(legend_kwargs["labels"]) / column_count)


def _estimate_category_label_inches(panel: Panel) -> float:
    """Return the width that category labels on the y axis need beyond that of numeric labels."""
    if not isinstance(panel, Chart) or panel.y.kind != "names":
        return 0.0
    label_width = max(measure_display_width(label) for _, label in panel.y.compute_ticks())
    return max(label_width / estimate_character_capacity(10, SMALL_FONT_SIZE) * 10 - 0.7, 0)
