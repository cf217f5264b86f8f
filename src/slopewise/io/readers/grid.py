"""The base class of text files and sheets, whose header, footer and columns must be detected."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np
import polars as pl

from slopewise.errors import DataError
from slopewise.i18n import N_, _
from slopewise.io.cells.values import is_number_or_date, strip_cell
from slopewise.io.csv.body_sample import YEAR_PATTERN
from slopewise.io.csv.dialect import Record
from slopewise.io.csv.footer import split_footer
from slopewise.io.csv.header import SAMPLE_RECORDS, TableLayout, detect_layout
from slopewise.io.csv.polars_parser import list_undecoded_variants
from slopewise.io.csv.row_limit import choose_sample_size
from slopewise.io.csv.second_table import SecondTableDetector
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import (
    RowNumbers,
    Source,
    build_named_columns,
    validate_name_count,
)
from slopewise.linalg.arrays import BoolArray
from slopewise.text import format_list, quote_text
lazy from slopewise.io.csv.column_advice import build_header_advice
lazy from slopewise.io.csv.transposition import select_variable_records

_ADVICE_DATA_RECORDS = 12
_MIN_EARLIER_TABLE_ROWS = 3

type RecordBuilder = Callable[[range], list[Record]]
"""Returns the rows of an in-memory grid that have the given indices, as stripped text."""
type ContentTest = Callable[[int, int], bool]
"""Returns whether the row with a given index has content from a given field index on."""


class GridSource(Source):
    """A source of records, of which some are data rows, and of fields, of which some are columns.

    A subclass's constructor calls `_detect_layout` or `_locate_rows`, and then `_build_columns`.
    """

    is_grid = True
    _footer_records: Sequence[Record] = ()
    _header_notes: Sequence[str] = ()

    def __init__(self, file: InputFile) -> None:
        self.path = file.path
        self.name = file.name
        self.is_transposed = file.read_options.transpose
        self._read_options = file.read_options
        self._known_schema = file.known_schema
        """If set, the rows are to be predicted, and even a row of empty cells is kept."""

    def _find_layout(self, records: Sequence[Record], has_row_names: bool = False) -> TableLayout:
        """Return the layout of `records`. `has_row_names` says that they start with R's."""
        return detect_layout(records, self, self._read_options, self._known_schema, has_row_names)

    def _detect_layout(self, records: Sequence[Record], has_row_names: bool = False) -> TableLayout:
        """Detect, store and return the layout of the first `records`, with its notes."""
        layout = self._find_layout(records, has_row_names)
        self._first_record_line = records[0].line_number
        self._first_data_line = layout.first_data_line
        self._field_count = layout.field_count
        self._is_single_spaced = any(
            record.cells and next_record.cells for record, next_record in pairwise(records)
        )
        self._unused_detector = SecondTableDetector(layout, records)
        self._body = layout.body
        self._body.release_rows()

        preamble = [record for record in records if record.line_number < layout.first_data_line]
        self._first_records = records[: len(preamble) + _ADVICE_DATA_RECORDS]
        skipped_records = {record.line_number: record for record in layout.skipped_records}
        numeric_records = [
            record for record in preamble if sum(map(is_number_or_date, record.cells[:40])) > 1
        ]
        if len(numeric_records) >= _MIN_EARLIER_TABLE_ROWS:
            skipped_records |= {record.line_number: record for record in numeric_records}
        self._header_notes = [
            *self._header_notes,
            *self._describe_skipped_records(
                N_("Taken for titles, names or units, not rows, in {name}: {locations}."),
                "header_lines_skipped",
                sorted(skipped_records.values()),
            ),
        ]
        return layout

    def _locate_rows(
        self, rows: range, build_records: RecordBuilder, has_content: ContentTest
    ) -> tuple[TableLayout, range]:
        """Return the layout of the `rows` of an in-memory grid, and the indices of its data rows.

        Raise `DataError` if they hold a second table.
        """
        max_rows = self._read_options.max_rows
        sample = build_records(rows[:SAMPLE_RECORDS])
        sample_size = choose_sample_size(
            lambda size: (sample[:size], self._find_layout(sample[:size])), max_rows
        )
        layout = self._detect_layout(sample[:sample_size])
        rows = range(layout.first_data_line - 1, rows.stop)

        def iter_data_indices(indices: range) -> Iterator[int]:
            return (index for index in indices if self._known_schema or has_content(index, 0))

        if max_rows is not None:
            last_index = next(islice(iter_data_indices(rows), max_rows - 1, None), rows.stop - 1)
            rows = range(rows.start, last_index + 1)
        last_records = self._strip_footer(build_records(rows[-SAMPLE_RECORDS:]))
        rows = range(rows.start, last_records[-1].line_number if last_records else 0)

        detector = self._build_detector()
        gap_records = (
            build_records(range(index, index + 1))[0]
            for index in rows
            if detector.gap_line is not None or not has_content(index, 1)
        )
        if not self.is_transposed and (start_line := detector.find_start_line(gap_records)):
            first_rows = range(rows.start, (detector.gap_line or 0) - 1)
            raise self._build_second_table_error(start_line, len([*iter_data_indices(first_rows)]))
        return layout, rows

    def _select_variables(self, records: Sequence[Record]) -> list[Record]:
        """Return those of a whole grid's `records` that `--transpose` makes columns."""
        variables = select_variable_records(records)
        variable_lines = {record.line_number for record in variables}
        self.is_transposed = False  # These records are located as they are in the file.
        self._header_notes = self._describe_skipped_records(
            N_("Taken for titles or notes, not variables, in {name}: {locations}."),
            "transposed_lines_skipped",
            [record for record in records if any(record.cells) and record[0] not in variable_lines],
        )
        self.is_transposed = True
        return variables

    def _transpose_grid(
        self, grid: list[list[Any]], merged_ranges: Iterable[Any], records: Sequence[Record]
    ) -> tuple[list[list[Any]], list[Any]]:
        """Transpose a sheet's `grid` and `merged_ranges`. `records` are its rows with content.

        Titles and notes become empty columns, so that every cell keeps its coordinates.
        """
        variable_lines = {record.line_number for record in self._select_variables(records)}
        rows = [
            row if number in variable_lines else [None] * len(row)
            for number, row in enumerate(grid, 1)
        ]
        swapped_ranges = [(first[::-1], last[::-1]) for first, last in merged_ranges]
        return [list(cells) for cells in zip(*rows, strict=True)], swapped_ranges

    def _build_detector(self) -> SecondTableDetector:
        """Return a detector for one pass over the data records."""
        return copy.copy(self._unused_detector)

    def _build_second_table_error(self, start_line: int, row_count: int) -> DataError:
        """Return the error for a table on `start_line`, under a first one of `row_count` rows."""
        return DataError(
            "There is a second table in {name}, with its header on {location}. Give this file "
            "alone, with --max-rows {max_rows} for the first table or --skip-rows {skip_rows} for "
            "the second.",
            code="second_table",
            name=self.name,
            location=self.describe_location(start_line),
            max_rows=max(row_count, 1),
            skip_rows=start_line - 1,
        )

    def build_column_advice(self, name: str) -> str:
        advice = super().build_column_advice(name)
        if advice or self.is_transposed or self._read_options.names:
            return advice
        records, first_data_line = self._first_records, self._first_data_line
        return build_header_advice(name, records, first_data_line, self._find_layout, self)

    def _build_columns(self, layout: TableLayout, used_mask: Sequence[bool]) -> None:
        """Select the fields that become columns, and name them. The user's names take precedence.

        Under a header, a field needs a name or, by `used_mask`, a value.
        """
        headers, user_names = layout.header_names, self._read_options.names
        all_indices = range(layout.field_count)
        indices: Sequence[int]
        if headers:
            indices = [index for index in all_indices if headers[index] or used_mask[index]]
        else:  # Columns are identified by index, so only leading and trailing fields are dropped.
            used_indices = np.flatnonzero(used_mask).tolist() or [0]
            indices = range(used_indices[0], used_indices[-1] + 1)
        if user_names and len(user_names) == layout.field_count:
            indices = all_indices
        validate_name_count(user_names, len(indices), self.name)

        names: Sequence[str]
        if user_names:
            names = user_names
        elif headers:
            names = [headers[index] for index in indices]
        else:
            names = [f"x{number}" for number in range(1, len(indices) + 1)]
        self.columns = build_named_columns(names)
        self.has_header = bool(user_names or headers)
        self._field_indices = {
            column.name: index for column, index in zip(self.columns, indices, strict=True)
        }
        self._unused_field_indices = sorted(set(all_indices) - set(indices))
        header_names = {
            name: headers[index]
            for name, index in self._field_indices.items()
            if headers and headers[index]
        }
        words = {name: text for name, text in header_names.items() if not is_number_or_date(text)}
        are_years = len(header_names) > 1 and all(
            map(YEAR_PATTERN.fullmatch, header_names.values())
        )
        self._identifying_headers = header_names if are_years else words
        """The names by which a copy of the header is known. Numbers such as 0,1,2 may be data."""
        self._repeated_header_lines: set[int] = set()

    def _strip_footer(self, records: Sequence[Record]) -> list[Record]:
        """Return the last `records` without their footer, which is stored for `build_notes`."""
        rows, self._footer_records = split_footer(records, self._field_count, self._body)
        return rows

    def _find_header_copies(self, frame: pl.DataFrame) -> BoolArray | None:
        """Return the mask of the rows of `frame` that repeat the header; None if none does."""
        headers = self._identifying_headers
        has_numeric_dtype_for_word = any(
            frame.get_column(name).dtype != pl.String and not text.isdecimal()
            for name, text in headers.items()
        )
        if len(self._field_indices) < 2 or not headers or has_numeric_dtype_for_word:
            return None
        header_mask = np.ones(frame.height, bool)
        for name, text in headers.items():
            cells = frame.get_column(name).alias("cells")
            if cells.dtype.is_numeric():
                matches = cells == int(text)
            else:
                variants = list(list_undecoded_variants(text))
                matches = cells.cast(pl.String).str.strip_chars(" \r\ufeff").is_in(variants)
            header_mask &= matches.fill_null(False).to_numpy()
            if not header_mask.any():
                return None
        return header_mask

    def _drop_repeated_headers(
        self, frame: pl.DataFrame, row_numbers: RowNumbers
    ) -> tuple[pl.DataFrame, RowNumbers]:
        """Return `frame` and `row_numbers` without the headers of concatenated files."""
        if (header_mask := self._find_header_copies(frame)) is None:
            return frame, row_numbers
        row_numbers = np.asarray(row_numbers, np.int64)
        self._repeated_header_lines.update(row_numbers[header_mask].tolist())
        return frame.filter(pl.Series(~header_mask)), row_numbers[~header_mask]

    def build_notes(self) -> list[str]:
        notes = list(self._header_notes)
        if line_numbers := sorted(self._repeated_header_lines):
            notes.append(
                _(
                    "Left out as copies of the header in {name}: {locations}.",
                    code="repeated_headers_dropped",
                    name=self.name,
                    locations=self.describe_locations(line_numbers),
                )
            )
        return notes + self._describe_skipped_records(
            N_("Left out as notes under the table in {name}: {locations}."),
            "footer_dropped",
            self._footer_records,
        )

    def _describe_skipped_records(
        self, template: str, code: str, records: Sequence[Record]
    ) -> list[str]:
        """Return a list of one note that locates and quotes `records`, or an empty list."""
        texts_by_line = {
            line_number: " ".join(filter(None, map(strip_cell, cells)))
            for line_number, cells in records
        }
        locations = [
            _("{name} ({detail})", name=self.describe_location(line), detail=quote_text(text, 30))
            for line, text in texts_by_line.items()
        ]
        if not locations:
            return []
        return [_(template, code=code, name=self.name, locations=format_list(locations, 3))]
