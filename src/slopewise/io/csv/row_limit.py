"""`--max-rows` for text files and sheets, whose later lines must not mislead layout detection."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from slopewise.errors import DataError
from slopewise.io.cells.values import is_number_or_date
from slopewise.io.csv.dialect import Record
from slopewise.io.csv.header import SAMPLE_RECORDS, TableLayout
from slopewise.io.readers.array_conversion import wrap_polars_frame
from slopewise.io.readers.source import RawBatch

type LayoutDetector = Callable[[int], tuple[Sequence[Record], TableLayout]]
"""Detects a layout from a given number of first lines. It also returns their records."""


def choose_sample_size(detect: LayoutDetector, max_rows: int | None) -> int:
    """Return the number of first lines from which to detect the layout of `max_rows` rows.

    That is the shortest sample that holds those rows. Its table must either start where that of
    the full sample does, or be unmistakable, since a block of metadata also has rows.
    """
    if max_rows is None or max_rows >= SAMPLE_RECORDS:
        return SAMPLE_RECORDS
    full_layout = None
    with suppress(DataError):
        _records, full_layout = detect(SAMPLE_RECORDS)
    line_count = max_rows
    while line_count < SAMPLE_RECORDS:
        missing_count = 1
        with suppress(DataError):
            records, layout = detect(line_count)
            rows = [cells for line, cells in records if line >= layout.first_data_line]
            missing_count = max_rows - sum(map(any, rows))
            if missing_count <= 0 and _is_layout_credible(layout, rows, full_layout):
                return line_count
        line_count += max(missing_count, 1)
    return SAMPLE_RECORDS


def limit_batches(batches: Iterable[RawBatch], max_rows: int) -> Iterator[RawBatch]:
    """Yield the first `max_rows` rows of `batches`, whose line limit may have passed that row."""
    for batch in batches:
        if len(batch.row_numbers) > max_rows:
            frame, row_numbers = batch.get_cells().head(max_rows), batch.row_numbers[:max_rows]
            short_rows = {
                number: count for number, count in batch.short_rows.items() if number in row_numbers
            }
            batch = wrap_polars_frame(frame, row_numbers, batch.progress)
            yield batch._replace(short_rows=short_rows, is_last=True)
            return
        max_rows -= len(batch.row_numbers)
        yield batch


def _is_layout_credible(
    layout: TableLayout, rows: Sequence[list[str]], full_layout: TableLayout | None
) -> bool:
    """Return whether a short sample's `layout` and data `rows` are those of the first table."""
    if full_layout and full_layout.field_count == layout.field_count:
        start_offset = full_layout.first_data_line - layout.first_data_line
        if not start_offset:
            return True
        if 0 < start_offset <= 2 and full_layout.header_names:
            return False  # A header of numbers needs more rows to be recognized.
    filled_rows = list(filter(any, rows))
    if full_layout and layout.field_count <= 2 and not is_number_or_date(filled_rows[0][0]):
        return False  # They may be keys and values, such as "Gain,10".
    return 3 * sum(map(layout.body.is_data_row, filled_rows)) > 2 * len(filled_rows)
