"""A table of models for a spreadsheet, in which every number has its full precision."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from slopewise.formatting.term_selection import format_row_name
from slopewise.formatting.values import escape_unprintable
from slopewise.formatting.wrapping import measure_display_width
from slopewise.io.workbook_writer import open_sheet_writer, validate_sheet_size
from slopewise.io.writers import escape_formula
from slopewise.reporting.model_table.content import (
    Cell,
    NumberCell,
    TableContent,
    TableSpec,
    get_standard_error,
    iter_footer_rows,
)

_MAX_COLUMN_WIDTH = 80


def write_workbook(stream: BinaryIO, table: TableContent) -> None:
    """Write `table` as a sheet. Stars, parentheses and rounding are only number formats."""
    sections = [table.header, table.body, table.footer]
    rows = [row for section in sections for row in section]
    validate_sheet_size(len(rows) + len(table.notes), len(rows[0]))
    with open_sheet_writer(stream) as sheet:
        sheet.worksheet.hide_gridlines(2)
        for index, column in enumerate(zip(*rows, strict=True)):
            texts = (cell if isinstance(cell, str) else cell.format_digits() for cell in column)
            width = max(map(measure_display_width, texts)) + 5
            sheet.worksheet.set_column(index, index, min(width, _MAX_COLUMN_WIDTH))
        for section in sections:
            for row_index, row in enumerate(section):
                borders = {"top": int(row_index == 0), "bottom": int(row is rows[-1])}
                values = [cell if isinstance(cell, str) else cell.value for cell in row]
                styles = [borders | _build_style(cell, index) for index, cell in enumerate(row)]
                sheet.append_row(values, styles)
        for note in table.notes:
            sheet.append_row([note])


def _build_style(cell: Cell, column_index: int) -> dict[str, Any]:
    """Return the alignment and the number format of `cell`."""
    style = {"align": "center" if column_index else "left"}
    if isinstance(cell, str):
        return style
    pattern = ("#,##0" if cell.is_count else f"{0:.{cell.decimals}f}") + "E+00" * cell.is_scientific
    if cell.is_standard_error:
        pattern = rf"\({pattern}\)"
    return style | {"num_format": pattern + r"\*" * cell.stars}


def format_csv(spec: TableSpec) -> str:
    """Return the table with a row for each statistic, since a spreadsheet reads (0.5) as −0.5."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [
            escape_formula(escape_unprintable(cell)) if isinstance(cell, str) else cell
            for cell in row
        ]
        for row in _iter_records(spec)
    )
    return buffer.getvalue()


def _iter_records(spec: TableSpec) -> Iterator[Sequence[str | float | None]]:
    """Yield the header and the rows of the CSV file."""
    yield ["term", "statistic", *spec.model_names]
    for row in spec.rows:
        if not row.is_estimated:
            continue
        columns: list[tuple[float | None, ...]] = []
        for index, model in enumerate(spec.models):
            if (cell := row.cells.get(index)) is None or isinstance(cell, str):
                columns.append((None, None, None))
            else:
                error = get_standard_error(model, cell)
                columns.append((cell.coefficient, error, None if error is None else cell.p))
        for values in zip(("coefficient", "standard_error", "p"), *columns, strict=True):
            yield [format_row_name(row), *values]
    yield ["", "target", *spec.target_names]
    for footer_row in iter_footer_rows(spec):
        yield ["", *(cell.value if isinstance(cell, NumberCell) else cell for cell in footer_row)]
