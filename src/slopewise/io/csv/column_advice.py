"""The option that finds a column whose name is in a file, but not in the header that was chosen."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from slopewise.errors import DataError
from slopewise.i18n import _
from slopewise.io.csv.dialect import Record
from slopewise.io.csv.header import TableLayout
from slopewise.io.csv.row_limit import choose_sample_size
from slopewise.io.option_advice import quote_list_option
from slopewise.io.readers.source import Source
from slopewise.io.schema import normalize_alphanumeric

type RecordLayoutDetector = Callable[[Sequence[Record]], TableLayout]


def build_header_advice(
    name: str,
    records: Sequence[Record],
    first_data_line: int,
    detect: RecordLayoutDetector,
    source: Source,
) -> str:
    """Return a sentence with the option that makes `name` a column, or "" if there is none.

    `records` are the first of `source`. Each option is tried on them with `detect`.
    """
    key = normalize_alphanumeric(name)

    def has_name(cells: Sequence[str] | None) -> bool:
        return bool(key) and key in map(normalize_alphanumeric, cells or ())

    def detect_names(sample: Sequence[Record]) -> list[str] | None:
        with suppress(DataError):
            return detect(sample).header_names
        return None

    for index, (line_number, cells) in enumerate(records):
        if line_number > first_data_line or not has_name(cells):
            continue
        location = source.describe_location(line_number)
        if has_name(detect_names(records[index:])):
            return _(
                " If the names are on {location}, give --skip-rows {skip_rows}.",
                location=location,
                skip_rows=line_number - 1,
            )
        row_widths = [sum(map(bool, record.cells)) for record in records[index + 1 :]]
        if row_count := next((count for count, width in enumerate(row_widths) if width < 2), 0):
            size = choose_sample_size(
                lambda line_count: (records[:line_count], detect(records[:line_count])), row_count
            )
            if has_name(detect_names(records[:size])):
                return _(
                    " For the table that starts on {location}, give --max-rows {max_rows}.",
                    location=location,
                    max_rows=row_count,
                )
        if len(cells) == len(source.columns):
            names = [
                cell or column.name for cell, column in zip(cells, source.columns, strict=True)
            ]
            return _(
                " If the names are on {location}, give --skip-rows {skip_rows} --names {names}.",
                location=location,
                skip_rows=max(line_number, first_data_line - 1),
                names=quote_list_option("names", names),
            )
    return ""
