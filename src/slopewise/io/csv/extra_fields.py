"""A table's number of fields, and the fields that a row has beyond them: flags and remarks."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile

from slopewise.io.cells.flags import is_number_like, remove_flags, split_flag
from slopewise.io.cells.values import is_missing_cell, is_number_or_date, strip_cell
from slopewise.io.csv.dialect import WHITESPACE_SEPARATOR, infer_field_count

# A capitalized word or a comment. Any other text could be a unit, as "kg" and "million" are.
_REMARK_PATTERN = re.compile(r"[A-Z][A-Za-z]{3}|[#*†]|[(\[][^\W\d]{4}")


def infer_table_field_count(rows: Sequence[list[str]], separator: str | None) -> int:
    """Return the most common field count, or the header's if it is larger and a data row has it."""
    split_rows = [row for row in rows if len(row) > 1 and any(row)]
    field_count = infer_field_count(split_rows or rows)
    if not split_rows:
        return field_count
    if separator == WHITESPACE_SEPARATOR:
        return _infer_count_without_remarks(split_rows, field_count)
    first_row, *other_rows = split_rows
    is_header = all(first_row) and not any(map(is_number_or_date, first_row))
    if is_header and any(
        len(row) == len(first_row) and any(map(is_number_or_date, row)) for row in other_rows
    ):
        return max(field_count, len(first_row))
    return field_count


def _infer_count_without_remarks(rows: Sequence[list[str]], field_count: int) -> int:
    """Return the field count of a header and some data rows, if the rest add only remarks or flags.

    Otherwise return `field_count`, the most common one.
    """
    name_counts = {len(row) for row in takewhile(lambda row: not is_number_or_date(row[-1]), rows)}
    value_rows = [row for row in rows if len(row) < field_count and is_number_or_date(row[-1])]
    plain_count = infer_field_count(value_rows)
    if plain_count not in name_counts:
        return field_count
    long_rows = [strip_remark(row) for row in rows if len(row) == field_count]
    has_only_remarks = all(
        any(map(is_number_or_date, row)) and len(row) - len(find_detached_flags(row)) == plain_count
        for row in long_rows
    )
    return plain_count if has_only_remarks else field_count


def strip_remark(cells: list[str]) -> list[str]:
    """Return `cells` without a remark, such as "Provisional", that follows their last value."""
    stop = len(cells)
    while stop and not _is_value_or_missing(strip_cell(cells[stop - 1])):
        stop -= 1
    return cells[:stop] if 0 < stop < len(cells) and _REMARK_PATTERN.match(cells[stop]) else cells


def find_detached_flags(cells: Sequence[str]) -> list[str]:
    """Return the `cells` that could be the flag of the number before them, as "b" in 9.2 b."""
    return [
        cell
        for previous, cell in pairwise(cells)
        if not is_missing_cell(cell) and split_flag(f"{previous} {cell}") == (previous, cell)
    ]


def attach_flags(cells: list[str], flags: Sequence[str]) -> list[str]:
    """Return the `cells` of a space-separated row, with each of `flags` joined to its number."""
    joined_cells = cells[:1]
    for cell in cells[1:]:
        previous = joined_cells[-1]
        is_value = previous == ":" or is_number_or_date(previous)
        if is_value and remove_flags(f"{previous} {cell}", flags) == previous:
            joined_cells[-1] = f"{previous} {cell}"
        else:
            joined_cells.append(cell)
    return joined_cells


def _is_value_or_missing(text: str) -> bool:
    return is_number_like(text) or is_missing_cell(text)
