"""Conversion of a whole column, as its source stores it, to `Labels`.

Each level depends only on the stored value and on the `Column`, never on the other rows.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from slopewise.io.cells.dates import format_canonical_date
from slopewise.io.cells.levels import (
    has_numeric_levels,
    has_only_canonical_levels,
    parse_cell_level,
)
from slopewise.io.cells.vectors import Vector, convert_to_days, factorize_text, format_values
from slopewise.io.labels import IntegerArray, Labels
from slopewise.io.schema import Column


def convert_to_labels(vector: Vector, column: Column) -> Labels:
    """Convert `vector` to labels with canonical levels."""
    if isinstance(vector, np.ndarray):
        return _convert_array_to_labels(vector, column)
    if labels := parse_integer_labels(vector, column):
        return labels
    codes, cells = factorize_text(vector)
    if has_only_canonical_levels(cells, column):
        return _build_compact_labels(codes, cells)
    literal_levels = frozenset(column.levels)
    levels = [parse_cell_level(cell, column, literal_levels) for cell in cells]
    return _build_compact_labels(codes, levels)


def _convert_array_to_labels(vector: NDArray[Any], column: Column) -> Labels:
    """Implement `convert_to_labels` for a typed array."""
    match vector.dtype.kind:
        case "M":
            return _build_compact_labels(
                *format_values(convert_to_days(vector), format_canonical_date)
            )
        case "m":
            return _build_compact_labels(*format_values(convert_to_days(vector)))
        case "b":
            return _build_compact_labels(*format_values(vector, str))
    if labels := _cast_to_integer_labels(vector):
        # Words may be spelled in several ways, and only levels that are text are compared for that.
        return labels if has_numeric_levels(column) else Labels(*labels.to_text())
    return _build_compact_labels(*format_values(vector))


def _cast_to_integer_labels(vector: NDArray[Any]) -> Labels | None:
    """Return the labels of `vector` if its values are all 64-bit integers or missing, else None."""
    values = np.ma.getdata(vector)
    missing_mask = np.ma.getmaskarray(vector) if np.ma.is_masked(vector) else None
    if values.dtype.kind in "iu":
        return Labels.from_integers(values, missing_mask)
    if values.dtype.kind != "f":
        return None
    values = np.ma.filled(vector, np.nan)
    with np.errstate(invalid="ignore"):
        integers = values.astype(np.int64)
    is_exact = integers == values
    if is_exact.all():
        return Labels.from_integers(integers)
    if np.isfinite(values[~is_exact]).any():
        return None
    return Labels.from_integers(np.where(is_exact, integers, 0), ~is_exact)


def parse_integer_labels(
    cells: Labels | pl.Series, column: Column, allows_zero_fraction: bool = True
) -> Labels | None:
    """Return the labels of `cells` if all are plain 64-bit integers or missing, else None.

    This is a fast path that agrees with `parse_cell_level`. With `allows_zero_fraction`, an integer
    may be written like 3.0.
    """
    if isinstance(cells, Labels) or not has_numeric_levels(column):
        return None
    integers = cells.cast(pl.Int64, strict=False)
    if allows_zero_fraction and integers.null_count() > cells.null_count():
        cells = cells.str.strip_suffix(".0")
        integers = cells.cast(pl.Int64, strict=False)
    if not integers.has_nulls():
        values = integers.to_numpy()
        return Labels.from_integers(values) if _are_canonical(cells, values) else None
    missing_mask = integers.is_null()
    if not _are_canonical(cells.filter(~missing_mask), integers.drop_nulls().to_numpy()):
        return None
    other_cells = cells.filter(missing_mask).drop_nulls().unique()
    if any(parse_cell_level(cell, column, column.levels) is not None for cell in other_cells):
        return None
    return Labels.from_integers(integers.fill_null(0).to_numpy(), missing_mask.to_numpy())


def _are_canonical(cells: pl.Series, values: IntegerArray) -> bool:
    """Return whether `cells` are the text that `str` gives for their parsed `values`.

    polars also parses 007, +7 and -0. Each is longer than that text, so total lengths decide.
    """
    magnitudes = np.abs(values).view(np.uint64)
    max_digit_count = len(str(magnitudes.max(initial=0)))
    extra_digit_counts = (
        np.count_nonzero(magnitudes >= 10**exponent) for exponent in range(1, max_digit_count)
    )
    canonical_length = len(values) + np.count_nonzero(values < 0) + sum(extra_digit_counts)
    return bool(cells.str.len_bytes().sum() == canonical_length)


def _build_compact_labels(codes: IntegerArray, levels: Sequence[str | None]) -> Labels:
    """Build labels from `codes`, merging equal `levels` and dropping unused ones and None."""
    used_mask = np.zeros(len(levels) + 1, dtype=bool)  # The last element is for code -1.
    used_mask[codes] = True
    if used_mask[:-1].all() and len({*levels} - {None}) == len(levels):
        return Labels(codes, cast(tuple[str, ...], tuple(levels)))
    level_usage = zip([*levels, None], used_mask.tolist(), strict=True)
    recoded = Labels.from_cells(level if is_used else None for level, is_used in level_usage)
    return Labels(recoded.codes[codes], recoded.levels)
