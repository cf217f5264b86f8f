"""The chart of several models' coefficients, with their intervals, in the table's units."""

from collections.abc import Sequence
from math import isfinite

import numpy as np

from slopewise.errors import OptionError
from slopewise.formatting.coefficient_grid import CoefficientRow, drop_binary_baselines
from slopewise.formatting.term_selection import format_factor, format_row_name
from slopewise.formula.levels import parse_numeric_level
from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import FigureSpec, Mark, build_chart, join_segments
from slopewise.plotting.charts.palette import INK, MUTED, SERIES_COLORS

MAX_NAMED_ROWS = 100
_MAX_HORIZONTAL_NAMES = 24
_MAX_NAME_WIDTH = 40
_MIN_TICK_COUNT = 6
_MODEL_COLORS = (*SERIES_COLORS, INK, MUTED)


def build_coefficient_comparison(
    rows: Sequence[CoefficientRow],
    model_names: Sequence[str],
    target_names: Sequence[str],
    confidence_level: float,
) -> FigureSpec:
    """Build the chart of `rows`, with a series for each of `model_names`.

    The levels of one category lie along the x axis, as in an event study. Any other terms are
    listed down the y axis.
    """
    _validate_size(rows, model_names)
    if len({row.family for row in rows}) > 1:
        rows = drop_binary_baselines(rows)
    term_axis, positions, is_by_level = _build_term_axis(rows)
    spacing = float(np.diff(np.sort(positions)).min()) if len(rows) > 1 else 1.0
    step = spacing * min(0.2, 0.7 / len(model_names)) * (1 if is_by_level else -1)

    # These marks have the terms along x, and are transposed below if necessary.
    marks, fixed_marks = [], []
    for index, name in enumerate(model_names):
        offset = step * (index - (len(model_names) - 1) / 2)
        label = name if len(model_names) > 1 else ""
        *series, fixed_mark = _build_series(rows, index, positions + offset, label)
        marks += series
        fixed_marks.append(fixed_mark)
    has_intervals = any(np.isfinite(mark.y).any() for mark in marks if mark.style == "line")
    marks += fixed_marks
    if reasons := {cell for row in rows for cell in row.cells.values() if isinstance(cell, str)}:
        label = (
            _("baseline (fixed at 0)") if reasons == {"baseline"} else _("left out (fixed at 0)")
        )
        marks.append(Mark("ring", (), (), MUTED if len(model_names) > 1 else marks[0].color, label))

    term_axis = term_axis.with_auto_limits(
        positions - spacing / 2, positions + spacing / 2, margin=0
    )
    marks.insert(0, Mark("thin", [term_axis.low, term_axis.high], [0, 0], MUTED))
    value_label = _("coefficient")
    if has_intervals:
        value_label = _("coefficient and {level:g}% interval", level=100 * confidence_level)
    if len(set(target_names)) == 1:
        value_label = _("{target}: {quantity}", target=target_names[0], quantity=value_label)
    axes = term_axis, Axis(value_label)
    if not is_by_level:
        axes = axes[::-1]
        marks = [mark._replace(x=mark.y, y=mark.x) for mark in marks]
    chart = build_chart(_build_title(rows, is_by_level), *axes, marks, value_label)
    row_inches = 0.0 if is_by_level else 0.12 + 0.08 * len(model_names)
    return FigureSpec([[chart]], min_panel_height=1 + row_inches * len(rows))


def _validate_size(rows: Sequence[CoefficientRow], model_names: Sequence[str]) -> None:
    """Raise `OptionError` if there is nothing to draw, or too much to tell apart."""
    if not rows:
        raise OptionError(
            "These models have no slope to draw. To draw the intercept, name it with --terms.",
            code="no_terms_to_plot",
        )
    if len(model_names) > len(_MODEL_COLORS):
        raise OptionError(
            "A figure can show at most {max_count} models; got {count:,}. Draw several figures.",
            code="too_many_models",
            max_count=len(_MODEL_COLORS),
            count=len(model_names),
        )


def _build_term_axis(rows: Sequence[CoefficientRow]) -> tuple[Axis, FloatArray, bool]:
    """Return the axis of `rows`, their coordinates, and whether it shows one category's levels."""
    family = rows[0].family
    if family and all(row.family == family for row in rows):
        label = rows[0].factor_labels.get(family.column, family.column)
        values = np.array([parse_numeric_level(row.level) for row in rows])
        if _are_evenly_spread(values) and not any(row.label for row in rows):
            tick_count = min(max(len(rows), _MIN_TICK_COUNT), _MAX_HORIZONTAL_NAMES)
            axis = Axis(label, "whole", max_tick_count=tick_count)
            return axis._replace(kind="number") if (values % 1).any() else axis, values, True
        if len(rows) <= _MAX_HORIZONTAL_NAMES:
            levels = tuple(row.label or row.level for row in rows)
            return Axis(label, "names", levels), np.arange(len(rows), dtype=float), True
    if len(rows) > MAX_NAMED_ROWS:
        raise OptionError(
            "A figure can name at most {max_count} terms; got {count:,}. Choose some with --terms.",
            code="too_many_plotted_terms",
            max_count=MAX_NAMED_ROWS,
            count=len(rows),
        )
    names = tuple(map(format_row_name, reversed(rows)))
    # The y axis points up, so the first term has the largest coordinate.
    axis = Axis("", "names", names, max_label_width=_MAX_NAME_WIDTH)
    return axis, np.arange(len(rows), dtype=float)[::-1], False


def _are_evenly_spread(values: FloatArray) -> bool:
    """Return whether `values` suit a linear axis. A code such as -1000 for "never" does not."""
    if not np.isfinite(values).all():
        return False
    steps = np.diff(np.sort(values))
    return len(steps) > 0 and bool(steps.min() > 0 and steps.max() <= 10 * steps.min())


def _build_series(
    rows: Sequence[CoefficientRow], model_index: int, positions: FloatArray, label: str
) -> tuple[Mark, Mark, Mark]:
    """Return one model's intervals, its estimates, and its levels that are fixed at zero."""
    points, fixed_positions = [], []
    for row, position in zip(rows, positions, strict=True):
        cell = row.cells.get(model_index)
        if isinstance(cell, str):
            fixed_positions.append(position)
        elif cell and isfinite(cell.coefficient):
            points.append((position, cell.coefficient, cell.lower, cell.upper))
    x, y, lower, upper = np.array(points, dtype=float).reshape(-1, 4).T
    color = _MODEL_COLORS[model_index]
    return (
        Mark("line", join_segments(x, x), join_segments(lower, upper), color),
        Mark("marker", x, y, color, label),
        Mark("ring", fixed_positions, np.zeros(len(fixed_positions)), color),
    )


def _build_title(rows: Sequence[CoefficientRow], is_by_level: bool) -> str:
    """Return the factors that multiply every level on the x axis, or "" if there are none."""
    first_row = rows[0]
    if not (is_by_level and first_row.family):
        return ""
    return " × ".join(
        format_factor(factor, first_row.factor_labels)
        for factor in first_row.factors
        if factor.spec_name != first_row.family.column
    )
