"""The search for a table's invalid cells, which finds the `--flags` or `--na` that read them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
lazy import polars as pl

from slopewise.errors import DataError
from slopewise.io.cells.flags import split_flag
from slopewise.io.cells.numerals import is_currency, parse_numeral
from slopewise.io.cells.values import is_number_or_date, parse_cell_value, strip_cell
from slopewise.io.cells.vectors import Vector, factorize_text, mask_missing_codes
from slopewise.io.readers.source import Projection, Source
from slopewise.io.schema import Column

_MAX_CELLS_PER_BATCH = 200
_MAGNITUDE_SUFFIXES = ("k", "K", "mn", "bn")


class CellRemedies(NamedTuple):
    """The values for `--flags` and `--na` with which the invalid cells of a table can be read."""

    flags: Sequence[str] = ()
    missing_codes: Sequence[str] = ()


def find_cell_remedies(
    sources: Sequence[Source], columns: Mapping[str, Column], missing_codes: Sequence[str]
) -> CellRemedies:
    """Scan the numeric or date `columns` of `sources` for flags and for words in place of values.

    `missing_codes` are those already given. An error in a later row ends the scan.
    """
    cells_by_name: dict[str, dict[str, None]] = {name: {} for name in columns}
    with suppress(DataError):
        for source in sources:
            for batch in source.iter_raw_batches(Projection(list(columns))):
                for name, cells in cells_by_name.items():
                    vector = mask_missing_codes(batch.get_vector(name), missing_codes)
                    cells.update(dict.fromkeys(_iter_representative_cells(vector)))

    flags: set[str] = set()
    invalid_cells: list[str] = []
    for name, column in columns.items():
        column_flags = _find_column_flags(column, list(cells_by_name[name]))
        flags |= column_flags
        invalid_cells += (
            cell
            for cell in cells_by_name[name]
            if parse_cell_value(cell, column, column.kind) is None
            and not (is_number_or_date(cell) or (column_flags and split_flag(cell)))
        )
    return CellRemedies(sorted(flags), list(dict.fromkeys(invalid_cells)))


def _iter_representative_cells(vector: Vector) -> Iterator[str]:
    """Yield some distinct cells of a text `vector`, with one for each pattern of non-digits."""
    if isinstance(vector, np.ndarray):
        return
    cells = pl.Series(factorize_text(vector)[1], dtype=pl.String)
    is_first_of_pattern = cells.str.replace_all("[0-9]+", "0").is_first_distinct()
    for mask in is_first_of_pattern, cells.cast(pl.Float64, strict=False).is_null():
        yield from map(strip_cell, cells.filter(mask).head(_MAX_CELLS_PER_BATCH))


def _find_column_flags(column: Column, cells: Sequence[str]) -> set[str]:
    """Return the marks after the numbers in `cells`, unless they are more likely units.

    They are if one is a magnitude, as in 1.2k, or if every number has a word such as kg or lb.
    """
    if column.kind != "number":
        return set()
    marks = {parts[1] for parts in map(split_flag, cells) if parts and not is_currency(parts[1])}
    if not marks.isdisjoint(_MAGNITUDE_SUFFIXES):
        return set()
    numerals = list(filter(None, map(parse_numeral, cells)))
    if any(not numeral.unit and numeral.point_value != 0 for numeral in numerals):
        return marks if not column.is_unit_optional else marks - {column.unit}
    if column.unit in marks and (len(marks) == 1 or len(column.unit) > 1):
        return {mark for mark in marks if not mark.isalpha()}
    return marks
