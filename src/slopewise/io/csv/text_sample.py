"""Reading of a text file's first lines as records, in the dialect that they show."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from slopewise.errors import DataError
from slopewise.i18n import N_, _
from slopewise.io.cells.values import strip_cell
from slopewise.io.csv.dialect import (
    Dialect,
    Record,
    UnclosedQuoteError,
    parse_separator_option,
    sniff_dialect,
)
from slopewise.io.csv.header import SAMPLE_RECORDS
from slopewise.io.csv.lines import find_line_stop
from slopewise.io.csv.stream import TextBlock, TextStream
from slopewise.io.csv.titles import is_title_line
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import (
    MAX_COLUMNS,
    build_unsupported_format_error,
    validate_column_count,
)
from slopewise.thresholds import get_thresholds

_SAMPLE_BYTES = 1 << 20
# All but the last few of many leading comments, since the last may be the header.
_LONG_COMMENT_PATTERN = re.compile(rb"(?:#(?=[#\s])[^\n]*\n(?=(?:#[^\n]*\n){20}))++")
_MAX_COMMENT_SAMPLES = 50
# R quotes a row's name, which by default is its number, but not the row's numeric values.
_R_ROW_NAME_PATTERN = re.compile(rb'"[0-9]+"(?:[ \t,;]"[^"]*")*[ \t,;][^"]')


class TextSample(NamedTuple):
    """The first records of a text file."""

    dialect: Dialect
    records: list[Record]
    is_whole_file: bool
    has_r_row_names: bool
    data: bytes
    """The lines of `records` in UTF-8."""


def read_text_sample(stream: TextStream, file: InputFile, max_lines: int | None) -> TextSample:
    """Read the first records of `file` after `--skip-rows`, and see no more than `max_lines`."""
    skip_rows = file.read_options.skip_rows or 0
    with stream.wrap_decode_errors():
        for remaining_count in reversed(range(_MAX_COMMENT_SAMPLES)):
            stream.max_line_count = max_lines and skip_rows + max_lines
            data, is_whole_file = read_first_lines(stream, skip_rows)
            comments = _LONG_COMMENT_PATTERN.match(data)
            if is_whole_file or not (comments and remaining_count):
                break
            skip_rows += len(comments[0].splitlines())
        data.decode()  # Validates the encoding.
    if re.match(rb'\s*(\[\s*)?\{\s*"', data):
        raise build_unsupported_format_error(
            file.name, N_("JSON that is compressed or not in UTF-8"), N_("Save it as plain UTF-8.")
        )
    if not file.read_options.transpose:
        for line in data.splitlines():
            if len(line) > MAX_COLUMNS:  # Counting separators needs less memory than splitting.
                validate_column_count(max(map(line.count, b",;\t|")) + 1, file.name)

    if file.read_options.separator is None:
        known_separator = file.known_schema.separator if file.known_schema else None
        dialect = sniff_dialect(data, SAMPLE_RECORDS, known_separator)
    else:
        dialect = parse_separator_option(file.read_options.separator)
    records = dialect.sample_records(data, skip_rows + 1, SAMPLE_RECORDS)
    last_line_offset = data.rstrip().rfind(b"\n") + 1
    has_row_names = _R_ROW_NAME_PATTERN.match(data, last_line_offset) is not None
    return TextSample(
        dialect, _merge_title_fields(records, data, dialect), is_whole_file, has_row_names, data
    )


def read_all_records(stream: TextStream, file: InputFile) -> tuple[Dialect, list[Record]]:
    """Return the dialect of `file`, and all its stripped records after `--skip-rows`."""
    dialect = read_text_sample(stream, file, None).dialect
    skip_rows = file.read_options.skip_rows or 0
    blocks = skip_lines(stream.iter_blocks(get_thresholds().block_bytes), skip_rows)
    with stream.wrap_decode_errors():
        data = dialect.normalize_block(b"".join(block.to_utf8().data for block in blocks))
        try:
            records = list(dialect.iter_records(data, skip_rows + 1))
        except UnclosedQuoteError as error:
            raise DataError(describe_unclosed_quote(error.args[0], file.name), code=None) from None
    return dialect, [Record(line, list(map(strip_cell, cells))) for line, cells in records]


def _merge_title_fields(records: list[Record], data: bytes, dialect: Dialect) -> list[Record]:
    """Return `records`, the first of `data`, with each leading title as a single field."""
    lines = [line.decode().strip() for line in data.splitlines()]
    for index, (record, next_record) in enumerate(pairwise(records[: len(lines)])):
        if len(record.cells) > 1:
            if not is_title_line(lines[index:], dialect.separator, next_record.cells):
                break
            records[index] = Record(record.line_number, [lines[index]])
    return records


def read_first_lines(stream: TextStream, skip_rows: int) -> tuple[bytes, bool]:
    """Return the first lines after `skip_rows` in UTF-8, and whether they end the file."""
    lines: list[bytes] = []
    for block in skip_lines(stream.iter_blocks(get_thresholds().block_bytes), skip_rows):
        block_lines = block.to_utf8().data.splitlines(keepends=True)
        lines += block_lines[: SAMPLE_RECORDS - len(lines)]
        has_enough_bytes = len(lines) > 3 and sum(map(len, lines)) > _SAMPLE_BYTES
        if has_enough_bytes or len(lines) == SAMPLE_RECORDS:
            break
    return b"".join(lines), block.is_last and len(lines) < SAMPLE_RECORDS


def skip_lines(blocks: Iterable[TextBlock], line_count: int) -> Iterator[TextBlock]:
    """Yield `blocks` without their first `line_count` lines. The last block is always yielded."""
    for block in blocks:
        start, skipped_count = find_line_stop(block.data, line_count)
        line_count -= skipped_count
        if block.is_last or start < len(block.data):
            yield block._replace(data=b"" if line_count else block.data[start:])


def describe_unclosed_quote(line_number: int, source_name: str) -> str:
    return _(
        "A quote on line {line_number:,} of {name} is never closed. Close it or remove it.",
        code="unclosed_quote",
        line_number=line_number,
        name=source_name,
    )
