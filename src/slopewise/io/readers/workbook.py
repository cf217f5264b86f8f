"""The reader of Excel and OpenDocument workbooks."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl
import python_calamine as calamine

from slopewise.errors import DataError
from slopewise.i18n import _
from slopewise.io.cells.numerals import format_canonical_number, pad_ambiguous_decimal
from slopewise.io.cells.values import is_number_or_date, strip_cell
from slopewise.io.csv.dialect import Record
from slopewise.io.csv.header import SAMPLE_RECORDS
from slopewise.io.readers.array_conversion import wrap_polars_frame
from slopewise.io.readers.crash_probe import is_fatal_script
from slopewise.io.readers.grid import GridSource
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import Projection, RawBatch, RowNumbers, compute_rows_per_batch
from slopewise.io.readers.workbook_scan import SheetMarkup, scan_workbook
from slopewise.text import format_list, format_suggestion, join_clauses, quote_text

_CellGrid = list[list[Any]]
_BINARY_WORKBOOK_PROBE = """
import python_calamine
workbook = python_calamine.CalamineWorkbook.from_filelike(open(sys.argv[1], "rb"))
for title in workbook.sheet_names:
    workbook.get_sheet_by_name(title, load_merged_cells=False)
"""
"""The size of an .xls or .xlsb sheet is not scanned, and Rust aborts if an allocation fails."""


class SheetSource(GridSource):
    """One sheet of a workbook, loaded into memory."""

    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        read_options = file.read_options
        self._decimal = read_options.decimal or "."
        try:
            markup_by_title = scan_workbook(file.path, file.name)
            if not markup_by_title and is_fatal_script(_BINARY_WORKBOOK_PROBE, str(file.path)):
                raise calamine.CalamineError
            with file.path.open("rb") as stream:  # Given a path, calamine would trust its suffix.
                workbook = calamine.CalamineWorkbook.from_filelike(stream)
            title = _choose_sheet(workbook, read_options.sheet, file.name)
            grid, merged_ranges = _load_sheet(workbook, title)
        except DataError, MemoryError:
            raise
        except BaseException as error:  # The errors of zipfile and Rust have no common base class.
            if not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
                raise
            raise DataError(
                "{name} is damaged, has a password, or departs from its workbook format. Open it "
                "in Excel or LibreOffice, and save it again as .xlsx, without a password.",
                code="damaged_file",
                name=file.name,
            ) from None

        # Narrow the range of row indices: first to the content, then to the data rows.
        rows = _find_content_range(grid, read_options.skip_rows or 0)
        markup = markup_by_title.get(title, SheetMarkup())
        merged_ranges += markup.merged_ranges
        hidden_rows = markup.hidden_rows
        if read_options.transpose:
            hidden_rows = []  # They are variables now.
            records = self._build_records(grid, rows)
            grid, merged_ranges = self._transpose_grid(grid, merged_ranges, records)
            rows = _find_content_range(grid, 0)
        layout, rows = self._locate_rows(
            rows,
            lambda row_indices: self._build_records(grid, row_indices),
            lambda row_index, start: _has_content(grid[row_index][start:]),
        )
        self._has_merged_rows = _fill_merged_cells(grid, merged_ranges, rows)

        row_indices = [index for index in rows if file.known_schema or _has_content(grid[index])]
        fields = list(zip(*(grid[index] for index in row_indices), strict=True))
        fields = fields or [()] * layout.field_count
        grid.clear()
        self._build_columns(layout, list(map(_has_content, fields)))
        columns = [
            self._build_series(fields[index]).alias(name)
            for name, index in self._field_indices.items()
        ]
        self._data_frame, self._row_numbers = self._drop_repeated_headers(
            pl.DataFrame(columns), np.array(row_indices, np.int64) + 1
        )
        self._hidden_row_numbers = _select_in_ranges(self._row_numbers, hidden_rows)
        self.row_count = self.progress_total = self._data_frame.height
        sheet_description = _describe_sheet(title, len(workbook.sheet_names))
        self.read_description = join_clauses([sheet_description, layout.description])

    def iter_raw_batches(self, projection: Projection) -> Iterator[RawBatch]:
        batch_size = compute_rows_per_batch(len(projection.names))
        for start in range(0, max(self.progress_total, 1), batch_size):
            row_numbers = self._row_numbers[start : start + batch_size]
            frame = self._data_frame.slice(start, batch_size)
            batch = wrap_polars_frame(frame, row_numbers, start + len(row_numbers))
            yield batch._replace(is_last=batch.progress == self.progress_total)

    def build_notes(self) -> list[str]:
        notes = super().build_notes()
        if self._has_merged_rows:
            notes.append(
                _(
                    "A label that is merged down several rows of {name} was read on each of them.",
                    code="merged_cells_filled",
                    name=self.name,
                )
            )
        if self._hidden_row_numbers:
            notes.append(
                _(
                    "Hidden in {name}, but read like the other rows: {locations}. To leave such "
                    "rows out, delete them.",
                    code="hidden_rows_read",
                    name=self.name,
                    locations=self.describe_locations(self._hidden_row_numbers),
                )
            )
        return notes

    def _build_records(self, grid: _CellGrid, row_indices: range) -> list[Record]:
        """Return rows of `grid` as text records, for header and footer detection."""
        return [
            Record(index + 1, [strip_cell(self._format_cell(cell) or "") for cell in grid[index]])
            for index in row_indices
        ]

    def _build_series(self, cells: Sequence[Any]) -> pl.Series:
        """Return `cells` as a series of their common type, or as text if their types are mixed."""
        types = set(map(type, cells)) - {type(None)}
        if types and types <= {int, float}:
            numbers = pl.Series(cells, dtype=pl.Float64, strict=False)
            is_integral = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
            return numbers.cast(pl.Int64) if is_integral else numbers
        if types in ({date}, {datetime}, {timedelta}, {bool}):
            return pl.Series(cells)
        texts = cells if types == {str} else map(self._format_cell, cells)
        return pl.Series(texts, dtype=pl.String)

    def _format_cell(self, cell: Any) -> str | None:
        """Return `cell` as text that parses back to the same value, or None if it is empty."""
        if isinstance(cell, float):
            return pad_ambiguous_decimal(format_canonical_number(cell)).replace(".", self._decimal)
        if isinstance(cell, timedelta):
            return f"{cell.days} days {(datetime.min + cell % timedelta(1)).time()}"
        return None if cell is None else str(cell)


def _describe_sheet(title: str, sheet_count: int) -> str:
    if sheet_count > 1:
        return _("sheet {title} of {count}", title=quote_text(title), count=sheet_count)
    return _("sheet {title}", title=quote_text(title))


def _load_sheet(
    workbook: Any, title: str, max_rows: int | None = None
) -> tuple[_CellGrid, list[Any]]:
    """Return the cells from A1 on, with None for blanks and errors, and the merged ranges."""
    try:
        sheet = workbook.get_sheet_by_name(title, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:
        sheet = workbook.get_sheet_by_name(title, load_merged_cells=False)
        return sheet.to_python(False, max_rows, empty_as_none=True), []
    return sheet.to_python(False, max_rows, empty_as_none=True), sheet.merged_cell_ranges


def _has_content(cells: Sequence[Any]) -> bool:
    return any(strip_cell(cell) if isinstance(cell, str) else cell is not None for cell in cells)


def _find_content_range(grid: _CellGrid, skip_rows: int) -> range:
    """Return the row indices from the first to the last non-blank row after `skip_rows`."""
    indices = [index for index in range(skip_rows, len(grid)) if _has_content(grid[index])]
    return range(indices[0], indices[-1] + 1) if indices else range(0)


def _fill_merged_cells(grid: _CellGrid, merged_ranges: Sequence[Any], row_indices: range) -> bool:
    """Copy each vertically merged value to the rows that it spans. Return whether there was any."""
    has_merged_rows = False
    for (first_row, column_index), (last_row, _last_column) in merged_ranges:
        if first_row in row_indices and last_row > first_row and column_index < len(grid[0]):
            has_merged_rows = True
            for row in grid[first_row + 1 : min(last_row + 1, row_indices.stop)]:
                row[column_index] = grid[first_row][column_index]
    return has_merged_rows


def _select_in_ranges(row_numbers: RowNumbers, ranges: Sequence[range]) -> list[int]:
    """Return those of the ascending `row_numbers` that lie in one of `ranges`."""
    return [
        int(number)
        for rows in ranges
        for number in row_numbers[
            bisect_left(row_numbers, rows.start) : bisect_left(row_numbers, rows.stop)
        ]
    ]


def _choose_sheet(workbook: Any, sheet: str | int | None, file_name: str) -> str:
    """Return the title of `sheet`, which is a title in any letter case or a 1-based number.

    The default is the first visible worksheet that contains a table, or else the first sheet.
    """
    titles: list[str] = workbook.sheet_names
    if sheet is None:
        if not titles:
            raise DataError("There is no sheet in {name}.", code="no_sheets", name=file_name)
        if len(titles) > 1:
            for metadata in workbook.sheets_metadata:
                if (
                    metadata.visible == calamine.SheetVisibleEnum.Visible
                    and metadata.typ == calamine.SheetTypeEnum.WorkSheet
                    and _contains_table(workbook, metadata.name)
                ):
                    return str(metadata.name)
        return titles[0]
    titles_by_key = {str(number): title for number, title in enumerate(titles, 1)}
    if not isinstance(sheet, int):
        titles_by_key |= {title.casefold(): title for title in titles}
    if title := titles_by_key.get(str(sheet).casefold()):
        return title
    raise DataError(
        "There is no sheet {sheet} in {name}.{suggestion} Give --sheet a number from 1, or "
        "one of the names {titles}.",
        code="sheet_not_found",
        sheet=quote_text(str(sheet)),
        name=file_name,
        suggestion=format_suggestion(str(sheet), titles),
        titles=format_list(map(quote_text, titles), 12),
    )


def _contains_table(workbook: Any, title: str) -> bool:
    """Return whether the first rows of sheet `title` have a column of numbers or dates."""
    grid, _merged_ranges = _load_sheet(workbook, title, SAMPLE_RECORDS)
    rows = list(filter(_has_content, grid))
    numeric_counts = (
        sum(is_number_or_date(str(cell)) for cell in column) for column in zip(*rows, strict=True)
    )
    return any(count > 2 or 2 * count >= len(rows) for count in numeric_counts)
