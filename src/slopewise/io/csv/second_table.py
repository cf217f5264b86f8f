"""Detection of a second table under the first, in the same file or sheet.

`body_sample` defines the terms "value", "value column" and "word".
"""

import re
from collections.abc import Iterable, Sequence

from slopewise.io.cells.flags import is_number_like
from slopewise.io.cells.values import is_horizontal_rule, strip_cell
from slopewise.io.csv.body_sample import YEAR_PATTERN
from slopewise.io.csv.dialect import Record
from slopewise.io.csv.footer import SOURCE_NOTE_PATTERN
from slopewise.io.csv.header import TableLayout

_PAGE_BREAK_PATTERN = re.compile(r"#|(page|seite) \d+|\(\d+ rows?\)", re.IGNORECASE)


class SecondTableDetector:
    """Finds a header that starts another table. `first_records` are those that gave `layout`.

    That is a new header after a blank line, or a copy of the first header under a new title. A
    copy under the same titles, or none, only joins concatenated files. Use it for one pass.
    """

    def __init__(self, layout: TableLayout, first_records: Sequence[Record]) -> None:
        self._body = layout.body
        preamble = [cells for line, cells in first_records if line < layout.first_data_line]
        self._preamble_rows = set(map(_get_filled_cells, preamble))
        self._header_rows = {
            _get_filled_cells(cells) for cells in preamble if self._body.parse_header_row(cells)
        }
        blank_count = sum(not cells for line, cells in first_records[len(preamble) :])
        self._is_double_spaced = 3 * blank_count > len(first_records) - len(preamble) > 6
        self.gap_line: int | None = None
        """The first line after the last data row, if any line has followed it."""
        self._has_blank_line = False
        self._title: Record | None = None
        self._header: Record | None = None

    def find_start_line(self, records: Iterable[Record]) -> int | None:
        """Consume the next `records`. Return the line on which a second table starts, if any.

        Records with every field and a second value need not be passed unless `gap_line` is set.
        """
        field_count = self._body.field_count
        for record in records:
            cells = record.cells
            if self.gap_line is None:
                is_regular = len(cells) == field_count and any(cells[1:])
                if is_regular or field_count == 1 or (self._is_double_spaced and not cells):
                    continue
                self.gap_line = record.line_number
            if self._is_second_table_confirmed(record):
                return self._header and self._header.line_number
        return None

    def _is_second_table_confirmed(self, record: Record) -> bool:
        """Classify a `record` of the gap. Return whether it is the first row of a second table."""
        row = [strip_cell(cell) for cell in record.cells]
        filled_cells = _get_filled_cells(row)
        if not filled_cells:
            self._has_blank_line = True
        elif filled_cells in self._header_rows and self._title:
            self._header = record
        elif filled_cells in self._preamble_rows:
            self._header = None
        elif self._has_blank_line and self._is_new_header(row):
            self._header = self._title = record
        elif self._is_title(row):
            text = " ".join(filled_cells)
            is_boilerplate = SOURCE_NOTE_PATTERN.match(text) or _PAGE_BREAK_PATTERN.match(text)
            if not (is_boilerplate or is_horizontal_rule(row)):
                self._title = record
        elif self._header and 0 <= len(row) - len(self._header.cells) <= 1:
            return True
        else:
            self.gap_line = self._title = self._header = None
            self._has_blank_line = False
        return False

    def _is_new_header(self, row: list[str]) -> bool:
        """Return whether `row` has names, which may be years, and no other numbers."""
        names = _get_filled_cells(row)
        if row[0].startswith("#") or not (len(names) > 1 and self._body.has_enough_names(row)):
            return False
        numbers = list(filter(is_number_like, names))
        if numbers:
            are_years = all(YEAR_PATTERN.fullmatch(number) for number in numbers)
            return are_years and self._body.parse_header_row(row) is not None
        _values, words = self._body.split_values_and_words(row)
        return bool(words) and not self._body.has_repeated_level(row)

    def _is_title(self, row: list[str]) -> bool:
        """Return whether `row` is a line of text, and not a data row with missing values."""
        if len(row) != self._body.field_count:
            return not is_number_like(row[0]) and not self._body.is_short_data_row(row)
        if self._body.has_values(row):
            return False
        _values, words = self._body.split_values_and_words(row)
        has_one_cell = len(_get_filled_cells(row)) == 1
        return has_one_cell and (bool(words) or self._has_blank_line or " " in row[0])


def _get_filled_cells(cells: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(None, cells))
