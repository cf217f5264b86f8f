"""The rows between a header and its data: further names, units, column numbers and metadata.

`body_sample` defines the terms "value", "value column" and "word".
"""

import re
from collections import Counter
from collections.abc import Sequence

from slopewise.io.cells.flags import is_number_like, split_flag
from slopewise.io.cells.values import is_missing_cell, is_number_or_date
from slopewise.io.csv.body_sample import BodySample
from slopewise.io.csv.dialect import Record

# The number in a unit such as "1000 t", or in a name such as "2024e".
_SCALE_OR_YEAR_PATTERN = re.compile(r"1([,. ]?0){2,}|(19|20)[0-9][0-9]")


def is_subheader(row: Sequence[str], body: BodySample) -> bool:
    """Return whether `row` holds units or further names, and is not data with an invalid cell."""
    values, words = body.split_values_and_words(row)
    if values or body.field_count <= 1 or any(map(_is_marked_value, words)):
        return False
    has_only_words = len(words) == sum(not is_missing_cell(cell) for cell in row)
    resembles_header = len(words) > 1 or has_only_words or not body.is_mostly_filled(row)
    return resembles_header and not body.has_repeated_level(row)


def _is_marked_value(cell: str) -> bool:
    """Return whether `cell` is a number with a flag or a bound, as "20 b" and "<5" are."""
    if parts := split_flag(cell):
        return not _SCALE_OR_YEAR_PATTERN.fullmatch(parts[0])
    return is_number_like(cell) and not is_number_or_date(cell)


def is_units_or_numbering_row(row: Sequence[str], body: BodySample, is_space_aligned: bool) -> bool:
    """Return whether `row` holds units for only some columns, or numbers the columns from 1.

    Tables of official statistics often have such a row of column numbers.
    """
    if 1 < len(row) < body.field_count and is_space_aligned:
        return all(map(_is_text_cell, row))
    column_numbers = [str(number) for number in range(1, body.field_count + 1)]
    if body.field_count <= 2 or [cell.strip("()") for cell in row] != column_numbers:
        return False
    # Without parentheses, 1, 2, 3 could be data, unless the first column is text.
    has_text_first_column = 0 not in body.value_column_units and any(
        _is_text_cell(sample_row[0]) for sample_row in body.sample_rows
    )
    return row[0] != "1" or has_text_first_column


def _is_text_cell(cell: str) -> bool:
    return not is_missing_cell(cell) and not is_number_or_date(cell)


def merge_header_rows(header: Sequence[str], subheaders: Sequence[Sequence[str]]) -> list[str]:
    """Return `header` with its blank, repeated and group names replaced from `subheaders`."""
    name_counts = Counter(header)
    subheader_names = [
        next((row[index] for row in subheaders if row[index]), "") for index in range(len(header))
    ]
    names = []
    for index, name in enumerate(header):
        # A cell that is merged across a group of columns is followed by blank cells.
        is_group_name = (
            index + 1 < len(header) and not header[index + 1] and subheader_names[index + 1] != ""
        )
        if name and name_counts[name] == 1 and not is_group_name:
            names.append(name)
        else:
            names.append(subheader_names[index] or name)
    return names


def skip_metadata_rows(records: Sequence[Record], start: int, body: BodySample) -> int:
    """Return the index after any rows from `start` on such as "Series id;123" and "Period;;".

    They start with a word in a value column. The last, and at least half, have no value.
    """
    stop = start
    value_row_count = 0
    for index in range(start, len(records)):
        row = records[index].cells
        if not body.is_metadata_row(row) or is_number_like(row[0]):
            break
        if body.has_values(row):
            value_row_count += 1
        elif 2 * value_row_count <= index + 1 - start:
            stop = index + 1
    return stop
