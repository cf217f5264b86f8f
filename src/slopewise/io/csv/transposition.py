"""Selection of the records that are variables, for `--transpose`."""

from collections.abc import Sequence

from slopewise.io.cells.values import is_horizontal_rule
from slopewise.io.csv.dialect import Record, infer_field_count
from slopewise.io.csv.footer import split_footer


def select_variable_records(records: Sequence[Record]) -> list[Record]:
    """Return those of a whole file's stripped `records` that are not titles, comments or notes.

    A variable fills some cell after its name. One that has too few or too many fields is kept.
    """
    filled_records = [
        record
        for record in records
        if any(record.cells[1:])
        and not (is_horizontal_rule(record.cells) or record.cells[0].partition(" ")[0] == "#")
    ]
    field_count = infer_field_count([record.cells for record in filled_records])
    widths = [sum(map(bool, record.cells[1:])) for record in filled_records]
    # Above the table, a line such as "Unit:,kg" fills few cells, and a title splits differently.
    start_lines = (
        record.line_number
        for record, width in zip(filled_records, widths, strict=True)
        if len(record.cells) >= field_count - 1 and (width > 1 or max(widths) == 1)
    )
    start_line = next(start_lines, 0)
    table_records = [record for record in records if record.line_number >= start_line]
    _rows, footnotes = split_footer(table_records, field_count)
    stop_line = footnotes[0].line_number if footnotes else float("inf")
    return [record for record in filled_records if start_line <= record.line_number < stop_line]
