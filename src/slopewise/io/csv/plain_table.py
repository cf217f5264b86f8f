"""Quick tests that a text file has only a header and data rows, so that it needs no detection."""

from collections.abc import Sequence

from slopewise.io.csv.body_sample import BodySample
from slopewise.io.csv.dialect import Dialect, Record

_CHECKED_DATA_ROWS = 3


def is_plain_table(
    data: bytes, records: Sequence[Record], dialect: Dialect, body: BodySample
) -> bool:
    """Return whether each line of `data` has all fields, and data rows follow the first line.

    `records` are the first of `data`, which is in UTF-8.
    """
    if dialect.separator not in (",", ";", "\t") or dialect.is_resaved or len(records) < 3:
        return False
    separator = dialect.separator.encode()
    lines = data.splitlines()
    if {line.count(separator) + 1 for line in lines} != {body.field_count}:
        return False
    if not all(line.strip(separator + b" ") for line in lines):
        return False
    rows = (record.cells for record in records[1 : 1 + _CHECKED_DATA_ROWS] if record.cells)
    return bool(records[1].cells) and all(map(body.is_data_row, rows))


def ends_with_data_row(data: bytes, dialect: Dialect, body: BodySample) -> bool:
    """Return whether the last line of the UTF-8 `data` is a data row with a line feed."""
    if not data.endswith(b"\n"):
        return False
    records = dialect.sample_records(data[data.rfind(b"\n", 0, -1) + 1 :], 1, 1)
    return bool(records) and body.is_data_row(records[0].cells)
