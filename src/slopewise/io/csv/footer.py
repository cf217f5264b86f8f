"""Separation of the footnotes under a table from its last data rows."""

import re
from collections.abc import Sequence

from slopewise.io.cells.flags import is_number_like
from slopewise.io.cells.values import (
    is_horizontal_rule,
    is_missing_cell,
    is_number_or_date,
    strip_cell,
)
from slopewise.io.csv.body_sample import BodySample
from slopewise.io.csv.dialect import Record

_MAX_FOOTER_RECORDS = 100
# As database clients print it: "(3 rows)", "3 rows selected" or "3 rows in set".
_ROW_COUNT_LINE_PATTERN = re.compile(r"\(\d+ rows?\b|\d+ rows? (selected|in set)")
_MAX_ROW_COUNT_LINE_OFFSET = 5
_RULE_PREFIX_PATTERN = re.compile(r"[-=]{4}")
SOURCE_NOTE_PATTERN = re.compile(
    r"(sources?|notes?|fonte|fuente|quelle|источник)\b|(资料|数据)?来源|注|出典", re.IGNORECASE
)
_FOOTNOTE_PATTERN = re.compile(
    rf"[*©†`(\[]|#(?!\w)|{SOURCE_NOTE_PATTERN.pattern}|[^:：\d]+(: |：)", re.IGNORECASE
)


def split_footer(
    records: Sequence[Record], field_count: int, body: BodySample | None = None
) -> tuple[list[Record], list[Record]]:
    """Split a table's last `records`, which may be all of them, into data rows and footnotes.

    `body` has the table's value columns, in which a footnote may have words.
    """
    stop = len(records)
    while stop and not any(map(strip_cell, records[stop - 1].cells)):
        stop -= 1
    start = max(stop - _MAX_FOOTER_RECORDS, 0)
    rows = [[strip_cell(cell) for cell in record.cells] for record in records[start:stop]]
    table_end = _find_table_end(rows, field_count)
    if body:
        table_end = _find_legend_start(rows[:table_end], body)
    while table_end > 1 and _is_footer_row(rows[table_end - 1], rows[: table_end - 1], field_count):
        table_end -= 1
    footnotes = [
        records[start + index] for index in range(table_end, len(rows)) if any(rows[index])
    ]
    if footnotes:
        return list(records[: start + table_end]), footnotes
    # A trailing row of empty cells is a data row, but a trailing empty line is not.
    return [*records[:stop], *(record for record in records[stop:] if record.cells)], []


def _find_table_end(rows: Sequence[Sequence[str]], field_count: int) -> int:
    """Return the index in `rows` at which a separate footer starts, or `len(rows)`.

    Such a footer is a database client's row count, or paragraphs after a blank line or a rule in
    which no line has `field_count` fields.
    """
    table_end = len(rows)
    for index in reversed(range(1, len(rows))):
        row, previous_row = rows[index], rows[index - 1]
        if len(row) == field_count and any(row):
            break
        is_separated = not any(previous_row) or is_horizontal_rule(previous_row)
        if any(row) and is_separated and _is_separated_footnote(row, field_count):
            table_end = index
    for index in range(max(table_end - _MAX_ROW_COUNT_LINE_OFFSET, 1), table_end):
        if _ROW_COUNT_LINE_PATTERN.match(" ".join(filter(None, rows[index]))):
            return index
    return table_end


def _find_legend_start(rows: Sequence[Sequence[str]], body: BodySample) -> int:
    """Return the index of the trailing rows that have words instead of values, or `len(rows)`.

    They are a legend or settings after a blank line, or remarks that each have no first cell.
    """
    legend_start = len(rows)
    has_words = False
    for index in reversed(range(1, len(rows))):
        row = rows[index]
        if not any(row):
            continue
        values, words = body.split_values_and_words(row)
        is_setting = body.is_metadata_row(row) and not is_number_like(row[0])
        if not is_setting and (values or any(map(is_number_like, words))):
            break
        # A lone row with values is a total, which is verified and reported as one.
        has_words |= bool(words) and not values
        is_remark = index + 1 == legend_start and not (row[0] or values) and " " in "".join(words)
        if is_remark or (has_words and not any(rows[index - 1])):
            legend_start = index
    return legend_start


def _is_footer_row(
    row: Sequence[str], rows_above: Sequence[Sequence[str]], field_count: int
) -> bool:
    """Return whether the trailing `row` is blank, a horizontal rule or a footnote."""
    return (
        not any(row)
        or is_horizontal_rule(row)
        or _is_adjacent_footnote(row, rows_above, field_count)
    )


def _is_separated_footnote(row: Sequence[str], field_count: int) -> bool:
    """Return whether `row`, which follows a blank line or a rule, is a footnote."""
    cells = [cell for cell in row if cell]
    if field_count == 1 or is_number_or_date(cells[0]) or is_missing_cell(cells[0]):
        return False
    if len(row) != field_count:
        return (
            not any(map(is_number_or_date, cells))
            or " " in cells[0]
            or bool(_FOOTNOTE_PATTERN.match(" ".join(cells)))
        )
    return len(cells) == 1 or (cells[0].endswith(":") and 2 * len(cells) <= field_count)


def _is_adjacent_footnote(
    row: Sequence[str], rows_above: Sequence[Sequence[str]], field_count: int
) -> bool:
    """Return whether `row` is a footnote even if it directly follows the data in `rows_above`."""
    cells = [cell for cell in row if cell]
    if len(row) < field_count and _RULE_PREFIX_PATTERN.match(cells[0]):
        return True
    if is_number_or_date(cells[0]) or is_missing_cell(cells[0]):
        return False
    if len(row) != field_count:
        is_sentence = len(cells) == 1 and cells[0].count(" ") > 1
        return is_sentence or bool(_FOOTNOTE_PATTERN.match(" ".join(cells)))
    if field_count == 1 or len(cells) > 1:
        return False
    # A colon marks a footnote only after a blank line: "Alien: Covenant" in a text column is a
    # data row with missing values.
    text = row[0].partition(":")[0] if any(rows_above[-1]) else row[0]
    if _FOOTNOTE_PATTERN.match(text):
        return True
    value_count = sum(is_number_or_date(other_row[0]) for other_row in rows_above if other_row)
    is_in_value_column = 2 * value_count > len(rows_above)
    return is_in_value_column and " " in row[0]
