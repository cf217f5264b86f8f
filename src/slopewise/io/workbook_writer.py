"""Writing of one Excel sheet, in which text is never a formula and no value loses digits."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO
lazy import tempfile

lazy import xlsxwriter

from slopewise.errors import DataError
from slopewise.io.output_files import PathLike
from slopewise.text import quote_text
from slopewise.thresholds import get_thresholds

MAX_SHEET_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
MAX_EXACT_INTEGER = 10**15
"""Excel keeps 15 significant digits, so a longer identifier must be text."""
_FIRST_EXCEL_DATE = (1900, 3)
"""Excel has no earlier year, and takes 1900 for a leap year."""
_DATE_STYLES = {
    datetime: {"num_format": "yyyy-mm-dd hh:mm:ss"},
    date: {"num_format": "yyyy-mm-dd"},
    time: {"num_format": "hh:mm:ss"},
}
_MIN_COLUMN_WIDTH = 12
_MAX_COLUMN_WIDTH = 40
_WIDTH_SAMPLE_ROWS = 100


def is_workbook_path(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".xlsx"


def validate_sheet_size(row_count: int, column_count: int) -> None:
    """Raise `DataError` if a sheet cannot hold `row_count` rows, counting the header."""
    if row_count > get_thresholds().max_sheet_rows or column_count > MAX_SHEET_COLUMNS:
        raise DataError(
            "An Excel sheet holds at most {max_rows:,} rows and {max_columns:,} columns, and this "
            "table has more. Name a .csv file.",
            code="too_large_for_workbook",
            max_rows=get_thresholds().max_sheet_rows,
            max_columns=MAX_SHEET_COLUMNS,
        )


class SheetWriter:
    """Appends rows to a new sheet of `workbook`."""

    def __init__(self, workbook: Any) -> None:
        self.worksheet = workbook.add_worksheet()
        self._workbook = workbook
        self._formats: dict[tuple[Any, ...], Any] = {}
        self._row_index = 0

    def append_row(self, values: Iterable[Any], styles: Sequence[Mapping[str, Any]] = ()) -> None:
        """Write `values`, each with any XlsxWriter format properties in `styles`."""
        for index, value in enumerate(values):
            self._write_cell(index, value, styles[index] if styles else None)
        self._row_index += 1

    def _write_cell(self, column_index: int, value: Any, style: Mapping[str, Any] | None) -> None:
        """Write `value` with its own type if Excel can hold it exactly, and otherwise as text."""
        write = self.worksheet.write_string
        match value:
            case float() if math.isfinite(value):
                write = self.worksheet.write_number
            case None | "":
                write = self.worksheet.write_blank
            case float() if math.isnan(value):
                write = self.worksheet.write_blank
            case bool():
                write = self.worksheet.write_boolean
            case int() if abs(value) < MAX_EXACT_INTEGER:
                write = self.worksheet.write_number
            case Decimal() if Decimal(f"{float(value):.15g}") == value:
                write = self.worksheet.write_number
            case date() | time() if _is_excel_date(value):
                write, style = self.worksheet.write_datetime, _DATE_STYLES[type(value)]
            case _:
                value = str(value)
                _validate_text_length(value)
        write(self._row_index, column_index, value, self._get_format(style) if style else None)

    def _get_format(self, style: Mapping[str, Any]) -> Any:
        if (key := tuple(style.items())) not in self._formats:
            self._formats[key] = self._workbook.add_format(style)
        return self._formats[key]


def _is_excel_date(value: date | time) -> bool:
    """Return whether `value` has no time zone, and lies within Excel's calendar."""
    if getattr(value, "tzinfo", None):
        return False
    return isinstance(value, time) or (value.year, value.month) >= _FIRST_EXCEL_DATE


def _validate_text_length(text: str) -> None:
    if len(text) > MAX_CELL_CHARACTERS:
        raise DataError(
            "An Excel cell holds at most {max_length:,} characters, and {text} has {length:,}. "
            "Name a .csv file.",
            code="text_too_long_for_workbook",
            max_length=MAX_CELL_CHARACTERS,
            text=quote_text(text, 20),
            length=len(text),
        )


@contextmanager
def open_sheet_writer(stream: BinaryIO) -> Iterator[SheetWriter]:
    """Yield the only sheet of a workbook, which is written to `stream` if the block succeeds."""
    with tempfile.TemporaryDirectory(prefix="slopewise-", ignore_cleanup_errors=True) as directory:
        options = {"constant_memory": True, "tmpdir": directory, "use_zip64": True}
        workbook = xlsxwriter.Workbook(stream, options)
        sheet = SheetWriter(workbook)
        try:
            yield sheet
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the `OSError`, which `open_atomic_writer` reports
        finally:
            sheet.worksheet.row_data_fh.close()


def write_sheet(stream: BinaryIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a workbook with `rows` under a frozen `header`. The caller checks their number."""
    rows = iter(rows)
    first_rows = list(islice(rows, _WIDTH_SAMPLE_ROWS))
    with open_sheet_writer(stream) as sheet:
        sheet.worksheet.freeze_panes(1, 0)
        for index, cells in enumerate(zip(header, *first_rows, strict=True)):
            # Excel rounds a float to fit, but hides a date that is too wide.
            width = max(len(str(cell)) for cell in cells if not isinstance(cell, float)) + 2
            width = min(max(width, _MIN_COLUMN_WIDTH), _MAX_COLUMN_WIDTH)
            sheet.worksheet.set_column(index, index, width)
        sheet.append_row(header, [{"bold": True}] * len(header))
        for row in chain(first_rows, rows):
            sheet.append_row(row)
