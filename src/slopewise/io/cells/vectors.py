"""Vectorized conversion of a whole column, as its source stores it, to numbers or labels."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from slopewise.io.cells.dates import TIME_PATTERN
from slopewise.io.cells.numerals import format_canonical_number, is_currency, parse_numeral
from slopewise.io.cells.values import (
    is_measured_in_days,
    is_missing_cell,
    parse_cell_value,
    strip_cell,
)
from slopewise.io.labels import IntegerArray, Labels
from slopewise.io.schema import Column, ColumnKind
from slopewise.linalg.arrays import BoolArray
from slopewise.linalg.group_sums import factorize_values

type Vector = NDArray[Any] | Labels | pl.Series
"""An array of numbers, booleans, timestamps or durations; or text, as `Labels` or a polars series.

Integers with missing values come in a masked array, since a float would round a long identifier.
For the same reason, those that no dtype holds come in an array of Python numbers.
"""

SAMPLE_CELLS = 200
_MICROSECONDS_PER_DAY = 86_400e6
_AMBIGUOUS_NUMBER_PATTERN = r"^[1-9][0-9]{0,2}\.[0-9]{3}$"
_ZERO_PADDED_PATTERN = r"^\s*0\d{3,}\s*$"
_EVIDENCE_PATTERNS = (
    r"[.,](\d{0,2}|\d{4,})(\D|$)|\d{4}[.,]|(^|\D)0?[.,]|[.,]\d+[.,]",  # a certain decimal separator
    r"^[^.,]*[1-9][^.,]*$",  # a nonzero integer
    r"[.,]\d\d0",  # a trailing zero, as in 1.250
    r"(^|[-/])(1[3-9]|[23]\d)[-/]",  # a day that cannot be a month
    _ZERO_PADDED_PATTERN,
    r"^\D+$",  # text without digits
)
_CELLS_PER_EVIDENCE_PATTERN = 5


class InvalidCellError(Exception):
    """The `text` at `row_index` of a vector cannot be parsed as the requested kind."""

    def __init__(self, row_index: int, text: str) -> None:
        super().__init__(row_index, text)
        self.row_index = row_index
        self.text = text


def infer_kind_from_dtype(column: Column, vector: NDArray[Any]) -> Column:
    """Return `column` with the kind and form that the dtype of `vector` implies."""
    match vector.dtype.kind:
        case "M":
            return column._replace(kind="date")
        case "m":
            return column._replace(form="duration", unit="days", is_unit_optional=True)
        case "b":
            return column._replace(kind="text")
    is_empty = (
        not len(vector)
        or np.ma.getmask(vector).all()
        or (vector[0] != vector[0] and np.isnan(vector).all())  # Scan only if the first is NaN.
    )
    return column._replace(form="empty") if is_empty else column


def factorize_text(vector: Labels | pl.Series) -> tuple[IntegerArray, tuple[str, ...]]:
    """Return the code of each cell of a text `vector`, and the distinct cells, unnormalized."""
    if isinstance(vector, Labels):
        return vector.to_text()
    levels = vector.unique(maintain_order=True).drop_nulls()
    codes = vector.cast(pl.Enum(levels)).to_physical().cast(pl.Int32).fill_null(-1)
    return codes.to_numpy(), tuple(levels.to_list())


def mask_missing_codes(vector: Vector, missing_codes: Sequence[str]) -> Vector:
    """Return `vector` with cells that equal one of `missing_codes`, as text or number, missing."""
    numeric_codes = [
        numeral.point_value
        for numeral in map(parse_numeral, missing_codes)
        if numeral and numeral.point_value is not None
    ]
    if isinstance(vector, np.ndarray):
        if vector.dtype.kind not in "fiuO":
            return vector
        dtype = vector.dtype if vector.dtype.kind == "f" else float
        missing_mask = np.isin(vector, np.array(numeric_codes, dtype))
        return mask_rows(vector, missing_mask) if missing_mask.any() else vector
    cells = (
        pl.Series(vector.to_text()[1], dtype=pl.String) if isinstance(vector, Labels) else vector
    )
    stripped = cells.str.strip_chars()
    values = stripped.cast(pl.Float64, strict=False)
    is_missing = stripped.is_in(missing_codes) | values.is_in(numeric_codes)
    cells = cells.set(is_missing.fill_null(False), "")
    return vector._replace(levels=tuple(cells)) if isinstance(vector, Labels) else cells


def drop_missing_codes(cells: Iterable[str], missing_codes: Sequence[str]) -> Iterable[str]:
    """Return those `cells` that equal none of `missing_codes`, as text or as a number."""
    if not missing_codes:
        return cells
    masked: Any = mask_missing_codes(pl.Series(list(cells), dtype=pl.String), missing_codes)
    return filter(None, masked.to_list())


def has_zero_padded_cell(vector: Labels | pl.Series) -> bool:
    """Return whether a text `vector` has a cell of four or more digits that starts with 0."""
    cells = (
        pl.Series(vector.to_text()[1], dtype=pl.String) if isinstance(vector, Labels) else vector
    )
    return bool(cells.filter(cells < "1").str.contains(_ZERO_PADDED_PATTERN).any())


def mask_rows(vector: Vector, mask: BoolArray) -> Vector:
    """Return a copy of `vector` with a missing value wherever `mask` is true."""
    if isinstance(vector, np.ndarray):
        return np.ma.masked_where(mask, vector)
    if isinstance(vector, Labels):
        return vector._replace(codes=np.where(mask, -1, vector.codes))
    return vector.clone().scatter(np.flatnonzero(mask), None)


def sample_evidence_cells(vector: Labels | pl.Series) -> dict[str, int]:
    """Return `sample_cells(vector)`, plus a few rare cells that could resolve its notation."""
    if isinstance(vector, Labels):
        level_counts = vector.count_levels()
        if len(vector.to_text()[1]) <= SAMPLE_CELLS:
            return level_counts
        cells = pl.Series(list(level_counts), dtype=pl.String)
    else:
        cells = vector
    # If every cell is like 1.234, none is conclusive, and the pattern searches can be skipped.
    head_cells = cells.head(SAMPLE_CELLS // 4)
    if all(part.str.contains(_AMBIGUOUS_NUMBER_PATTERN).all() for part in (head_cells, cells)):
        return sample_cells(head_cells)
    cells = cells.unique()
    evidence_cells: dict[str, int] = {}
    for pattern in _EVIDENCE_PATTERNS:
        matches = cells.filter(cells.str.contains(pattern)).sort()
        evidence_cells |= dict.fromkeys(matches[:_CELLS_PER_EVIDENCE_PATTERN], 1)
    return evidence_cells | sample_cells(vector)


def sample_cells(vector: Labels | pl.Series, sample_size: int = SAMPLE_CELLS) -> dict[str, int]:
    """Return about `sample_size` distinct cells, spread over a text `vector`, with their counts.

    The counts are all 1 for a long series that has more than `sample_size` distinct cells.
    """
    if isinstance(vector, Labels):
        row_counts = np.bincount(vector.codes + 1)[1:]
        used_codes = row_counts.nonzero()[0]
        step = max(1, len(used_codes) // sample_size)
        return {vector.levels[code]: int(row_counts[code]) for code in used_codes[::step]}
    if len(vector) > SAMPLE_CELLS:
        distinct_cells = vector.unique(maintain_order=True)
        if len(distinct_cells) > sample_size:
            vector = distinct_cells.gather_every(len(distinct_cells) // sample_size)
        else:
            pairs = zip(distinct_cells, vector.unique_counts(), strict=True)
            return {cell: count for cell, count in pairs if cell}
    cell_counts = Counter(filter(None, vector.to_list()))
    step = max(1, len(cell_counts) // sample_size)
    return {cell: cell_counts[cell] for cell in list(cell_counts)[::step]}


def convert_to_numbers(
    vector: Vector, column: Column, kind: ColumnKind, strict: bool = True
) -> NDArray[Any]:
    """Convert `vector` to numbers or days, by `kind`, with NaN for missing values.

    An array that needs no conversion is not copied. An invalid cell raises `InvalidCellError` if
    `strict`, and otherwise becomes NaN.
    """
    if isinstance(vector, np.ndarray):
        return _convert_array_to_numbers(vector, column, kind)
    if kind == "number" and not isinstance(vector, Labels):
        if column.decimal == "." and not column.unit:  # Most columns need no cleaning.
            values = vector.cast(pl.Float64, strict=False)
            if values.null_count() == vector.null_count():
                return values.to_numpy()
        values = cast_numeric_text_columns(vector.to_frame(), {vector.name: column}).to_series()
        if values.dtype.is_float():
            return values.to_numpy()
    if kind == "date" and not isinstance(vector, Labels) and len(vector) > SAMPLE_CELLS:
        with suppress(InvalidCellError):  # The fallback raises it again with the whole cell.
            return _parse_timestamps(vector, column)
    return _parse_distinct_cells(vector, column, kind, strict)


def _convert_array_to_numbers(
    vector: NDArray[Any], column: Column, kind: ColumnKind
) -> NDArray[Any]:
    """Implement `convert_to_numbers` for a NumPy array."""
    dtype_kind = vector.dtype.kind
    if kind == "date" and dtype_kind in "fiu":  # Only compact dates such as 20240131 are valid.
        codes, cells = format_values(vector)
        labels = Labels(codes, tuple(cell or "" for cell in cells))
        return _parse_distinct_cells(labels, column, kind)
    if dtype_kind in "mM":
        # Model files of format 1 measured time in the dtype's unit.
        if column.form == "unknown" and kind == "number":
            return np.asarray(vector / np.ones(1, vector.dtype))
        is_compatible = is_measured_in_days(column) if dtype_kind == "m" else kind == "date"
        present_indices = np.flatnonzero(~np.isnat(vector))
        if len(present_indices) and not is_compatible:
            row_index = int(present_indices[0])
            value = vector[row_index].astype(f"{dtype_kind}8[us]").item()
            raise InvalidCellError(row_index, str(value))
        return convert_to_days(vector)
    if isinstance(vector, np.ma.MaskedArray) or dtype_kind == "O":
        return np.ma.filled(vector.astype(vector.dtype if dtype_kind == "f" else float), np.nan)
    if not vector.dtype.isnative:
        return vector.astype(vector.dtype.newbyteorder())
    return vector.view(np.uint8) if dtype_kind == "b" else vector


def _parse_distinct_cells(
    vector: Labels | pl.Series, column: Column, kind: ColumnKind, strict: bool = True
) -> NDArray[np.float64]:
    """Implement `convert_to_numbers` for text, by parsing each distinct cell once."""
    codes, cells = factorize_text(vector)
    values = []
    for code, cell in enumerate(cells):
        value = parse_cell_value(cell, column, kind)
        if strict and value is None and (row_mask := codes == code).any():
            raise InvalidCellError(int(row_mask.argmax()), strip_cell(cell))
        values.append(value)
    return np.array([*values, np.nan], dtype=np.float64).take(codes)  # Code -1 selects the NaN.


def _parse_timestamps(cells: pl.Series, column: Column) -> NDArray[np.float64]:
    """Convert timestamps to days, parsing their times in polars and only their dates in Python.

    This is a fast path: timestamps are mostly distinct, but have few distinct dates.
    """
    if column.form == "clock" or not cells.str.contains(":", literal=True).any():
        return _parse_distinct_cells(cells, column, "date")
    pattern = f"(?i-u)^(?P<date>[ -9A-z]*?[0-9]){TIME_PATTERN}$"
    groups = cells.str.extract_groups(pattern).struct.unnest()
    hour, minute, second = (pl.col(name).cast(pl.Float64) for name in ("hour", "minute", "second"))
    is_pm = pl.col("meridiem").str.to_lowercase() == "pm"
    hour = (hour % 12 + 12 * is_pm).fill_null(hour)
    seconds = (hour * 60 + minute) * 60 + second.fill_null(0)
    has_valid_time = (hour < 24) & (minute < 60)
    dates, times = groups.select(
        pl.when(has_valid_time).then("date").otherwise(cells),
        pl.when(has_valid_time).then(seconds).otherwise(0),
    )
    # Add whole microseconds, so that the result is rounded as in `parse_cell_value`.
    midnights = np.rint(_parse_distinct_cells(dates, column, "date") * _MICROSECONDS_PER_DAY)
    return np.asarray((midnights + np.rint(times.to_numpy() * 1e6)) / _MICROSECONDS_PER_DAY)


def convert_to_days(times: NDArray[Any]) -> NDArray[np.float64]:
    """Convert durations to days, or timestamps to days since 1970-01-01, from any time unit."""
    if times.dtype.kind == "M":
        times = times.astype("datetime64[us]") - np.datetime64(0, "us")
    return np.asarray(np.ma.filled(times / np.timedelta64(1, "D"), np.nan))


def format_values(
    vector: NDArray[Any], format_value: Callable[[Any], str] = format_canonical_number
) -> tuple[IntegerArray, list[str | None]]:
    """Return the code of each value of `vector`, and each code's text, or None if not finite."""
    values, codes = factorize_values(np.ma.getdata(vector))
    if values.dtype.kind == "f" and values.dtype.itemsize < 8:
        # Widening through text gives 0.1, and not 0.10000000149.
        values = values.astype(str).astype(np.float64)
    if np.ma.is_masked(vector):
        codes = np.where(np.ma.getmask(vector), -1, codes)
    return codes, [
        format_value(value) if isinstance(value, int) or math.isfinite(value) else None
        for value in values.tolist()
    ]


def cast_numeric_text_columns(frame: pl.DataFrame, columns: Mapping[str, Column]) -> pl.DataFrame:
    """Cast to float each text column of `frame` in `columns` that polars can parse completely.

    This is a fast path that agrees with `parse_cell_value`. Other columns remain text.
    """
    text_columns = [cells for cells in frame if cells.name in columns and cells.dtype == pl.String]
    if not text_columns:
        return frame
    casts = (
        _build_float_cast(pl.nth(index), columns[cells.name])
        for index, cells in enumerate(text_columns)
    )
    float_columns = pl.DataFrame(text_columns).select(casts)
    complete_columns = [
        values
        for cells, values in zip(text_columns, float_columns, strict=True)
        if _is_cast_complete(cells, values)
    ]
    return frame.with_columns(complete_columns)


def _is_cast_complete(cells: pl.Series, values: pl.Series) -> bool:
    """Return whether every one of `cells` that became null in `values` is a missing value."""
    if cells.null_count() == values.null_count():
        return True
    unparsed_cells = cells.filter(values.is_null()).unique()
    return all(is_missing_cell(strip_cell(cell)) for cell in unparsed_cells if cell)


def _build_float_cast(cells: pl.Expr, column: Column) -> pl.Expr:
    """Build an expression that parses `cells` in the notation of `column`, with null on failure."""
    if column.unit:
        cells = cells.str.strip_chars(" ")
        without_suffix = cells.str.strip_suffix(column.unit)
        if column.is_unit_optional or is_currency(column.unit):
            cells = without_suffix.str.strip_prefix(column.unit)
        else:
            cells = pl.when(cells.str.ends_with(column.unit)).then(without_suffix)
    cells = cells.str.strip_chars(" ")
    # While the decimal separator is unresolved, only integers may take the fast path.
    if column.decimal not in (".", ","):
        return cells.cast(pl.Int64, strict=False).cast(pl.Float64)
    if column.is_grouped:
        thousands_separator = "." if column.decimal == "," else ","
        is_grouped = cells.str.contains(
            rf"^-?[1-9][0-9]{{0,2}}([{thousands_separator}][0-9]{{3}})+([{column.decimal}][0-9]*)?$"
        )
        ungrouped = cells.str.replace_all(thousands_separator, "", literal=True)
        cells = pl.when(is_grouped).then(ungrouped).otherwise(cells)
    if column.decimal == ",":
        cells = pl.when(~cells.str.contains(".", literal=True)).then(cells)
        cells = cells.str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False)
