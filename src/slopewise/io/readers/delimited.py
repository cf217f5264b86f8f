"""The reader of delimited and whitespace-aligned text files."""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from slopewise.concurrency.threads import map_with_prefetch
from slopewise.errors import DataError
from slopewise.i18n import _
from slopewise.io.csv.dialect import Record, UnclosedQuoteError
from slopewise.io.csv.header import SAMPLE_RECORDS, TableLayout
from slopewise.io.csv.lines import find_line_stop
from slopewise.io.csv.plain_table import ends_with_data_row, is_plain_table
from slopewise.io.csv.polars_parser import LAZILY_DECODED_ENCODINGS, ParsedBlock, PolarsParser
from slopewise.io.csv.row_limit import choose_sample_size, limit_batches
from slopewise.io.csv.second_table import SecondTableDetector
from slopewise.io.csv.stream import TextBlock, TextStream
from slopewise.io.csv.text_sample import (
    TextSample,
    describe_unclosed_quote,
    read_first_lines,
    read_text_sample,
    skip_lines,
)
from slopewise.io.readers.array_conversion import select_frame_columns, wrap_polars_frame
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.records import RecordSource, advise_avoiding_line
from slopewise.io.readers.source import Projection, RawBatch, RowNumbers
from slopewise.text import join_clauses, join_sentences
from slopewise.thresholds import get_thresholds

_CELL_SAMPLE_ROWS = 12
_MAX_EXACT_EXTENSIONS = 100
"""After this many steps of the search for the last row, its steps grow and may pass that row."""


class TextSource(RecordSource):
    """A text file. Its dialect and layout are detected from a sample, and its rows are streamed."""

    has_line_numbers = True
    _has_shared_layout = False

    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        read_options = file.read_options
        self.progress_total = file.path.stat().st_size
        sample_size = choose_sample_size(partial(self._try_layout, file), read_options.max_rows)
        sample = self._read_sample(file, sample_size)
        layout = self._detect_layout(sample.records, sample.has_r_row_names)
        rows = [record for record in sample.records if record.line_number >= layout.first_data_line]
        if sample.is_whole_file:
            rows = self._strip_footer(rows)
        used_mask = [
            any(row.cells[index] for row in rows if index < len(row.cells))
            for index in range(layout.field_count)
        ]
        self._build_columns(layout, used_mask)
        self.cell_samples = self._sample_cells(rows)
        self._shared_header = self._find_shared_header(sample, layout)
        max_rows = read_options.max_rows
        self._stream.max_line_count = max_rows and self._find_last_line(file, max_rows)

        self._initial_encoding = self._stream.encoding or "utf-8"
        encoding = self._initial_encoding.removesuffix("-sig").upper()
        self.read_description = join_clauses(
            [_("{encoding} text", encoding=encoding), str(self._dialect), layout.description]
        )
        is_encoding_guessed = not (read_options.encoding or "UTF" in encoding)
        self._encoding_advice = ""
        if is_encoding_guessed and not "".join(self._field_indices).isascii():
            self._encoding_advice = _(
                " If they are garbled, the file is not {encoding}: give --encoding.",
                encoding=encoding,
            )

    def open_with_same_layout(self, file: InputFile) -> TextSource | None:
        """Open `file` without detection, which takes longer than parsing a small file.

        Return None unless both files are plain tables under the same header line.
        """
        if self._shared_header is None:
            return None
        stream = TextStream(file)
        with stream.wrap_decode_errors():
            data, _is_whole_file = read_first_lines(stream, 0)
            records = self._dialect.sample_records(data, 1, 1 + _CELL_SAMPLE_ROWS)
        is_plain = is_plain_table(data, records, self._dialect, self._body)
        if not (is_plain and data.startswith(self._shared_header)):
            return None
        source = copy.copy(self)
        source.path, source.name = file.path, file.name
        source.progress_total = file.path.stat().st_size
        source.cell_samples = self._sample_cells(records[1:])
        source._stream, source._initial_encoding = stream, stream.encoding or "utf-8"
        source._footer_records, source._repeated_header_lines = (), set()
        source._has_shared_layout = True
        return source

    def _find_shared_header(self, sample: TextSample, layout: TableLayout) -> bytes | None:
        """Return the header line if other files may reuse `layout`, and otherwise None."""
        read_options = self._read_options
        if (
            layout.first_data_line == 2
            and all(layout.header_names or [""])
            and not (read_options.skip_rows or read_options.max_rows)
            and is_plain_table(sample.data, sample.records, sample.dialect, layout.body)
        ):
            return sample.data[: find_line_stop(sample.data, 1)[0]]
        return None

    def _read_sample(self, file: InputFile, sample_size: int) -> TextSample:
        """Open the stream, and return its first records. `sample_size` bounds the lines seen."""
        self._stream = TextStream(file)
        max_rows = file.read_options.max_rows
        max_lines = (
            sample_size if sample_size < SAMPLE_RECORDS else max_rows and max(max_rows, sample_size)
        )
        sample = read_text_sample(self._stream, file, max_lines)
        self._dialect = sample.dialect
        self.separator = sample.dialect.separator
        return sample

    def _try_layout(self, file: InputFile, sample_size: int) -> tuple[list[Record], TableLayout]:
        sample = self._read_sample(file, sample_size)
        return sample.records, self._find_layout(sample.records, sample.has_r_row_names)

    def _find_last_line(self, file: InputFile, max_rows: int) -> int:
        """Return the number of the line on which the first `max_rows` data rows end.

        No line gives more than one row, so parsing only as many lines as rows are still needed
        never reaches a later line. An invalid line ends the search, and is reported by the pass.
        """
        stream = TextStream(file)
        stream.encoding = self._stream.encoding or "latin-1"  # Later bytes must not raise an error.
        last_line = self._first_data_line - 1
        remaining_count = max_rows

        def iter_needed_blocks() -> Iterator[TextBlock]:
            nonlocal last_line
            for block in skip_lines(stream.iter_blocks(get_thresholds().block_bytes), last_line):
                start = step_count = 0
                while start < len(block.data):
                    step_count += 1
                    min_lines = 2 ** max(step_count - _MAX_EXACT_EXTENSIONS, 0)
                    stop, line_count = find_line_stop(
                        block.data, max(remaining_count, min_lines), start
                    )
                    last_line += line_count + (block.data[stop - 1] not in b"\r\n")
                    # polars would not end a row at a lone carriage return.
                    data = re.sub(rb"\r(?![\r\n])", b"\n", block.data[start:stop])
                    yield block._replace(data=data, is_last=False)
                    start = stop

        with suppress(DataError), stream.wrap_decode_errors():
            for batch in self._parse_blocks(iter_needed_blocks(), Projection([]), 0):
                if len(batch.row_numbers) > remaining_count:
                    return int(batch.row_numbers[remaining_count]) - 1
                remaining_count -= len(batch.row_numbers)
                if not remaining_count:
                    return last_line
        return max(last_line, self._first_data_line - 1 + max_rows)

    def build_column_advice(self, name: str) -> str:
        return super().build_column_advice(name) + self._encoding_advice

    def _sample_cells(self, rows: Sequence[Record]) -> dict[str, list[str]]:
        """Return each column's cells in those of the first `rows` that have every field."""
        complete_rows = [
            row.cells for row in rows[:_CELL_SAMPLE_ROWS] if len(row.cells) == self._field_count
        ]
        return {
            name: [cells[index] for cells in complete_rows]
            for name, index in self._field_indices.items()
        }

    def iter_head_batches(self, row_count: int) -> Iterator[RawBatch]:
        """Yield the first blocks as one batch, since schema inference has a cost per column."""
        names = list(self._field_indices)
        batches: list[RawBatch] = []
        rows_read = 0
        for batch in self.iter_raw_batches(Projection(names), prefetch=False):
            batches.append(batch)
            rows_read += len(batch.row_numbers)
            if rows_read >= row_count and batch.progress < self.progress_total:
                break
        frame = pl.concat([select_frame_columns(batch.get_cells(), names) for batch in batches])
        row_numbers = np.concatenate([np.asarray(batch.row_numbers, np.int64) for batch in batches])
        short_rows: dict[int, int] = {}
        for batch in batches:
            short_rows.update(batch.short_rows)
        head = wrap_polars_frame(frame, row_numbers, batches[-1].progress)
        yield head._replace(short_rows=short_rows)

    def iter_raw_batches(self, projection: Projection, prefetch: bool = True) -> Iterator[RawBatch]:
        """Yield every row. With `prefetch`, later blocks are parsed in background threads."""
        prefetch_depth = min(pl.thread_pool_size(), 4) if prefetch else 0
        with self._stream.wrap_decode_errors():
            blocks = self._stream.iter_blocks(self._compute_block_bytes(projection))
            data_blocks = skip_lines(blocks, self._first_data_line - 1)
            batches = self._parse_blocks(data_blocks, projection, prefetch_depth)
            max_rows = self._read_options.max_rows
            yield from limit_batches(batches, max_rows) if max_rows else batches

    def get_encoding(self) -> str | None:
        return self._stream.encoding

    def build_notes(self) -> list[str]:
        notes = super().build_notes()
        encoding = self._stream.encoding or "utf-8"
        if encoding != self._initial_encoding:
            notes.append(
                _(
                    "The later lines of {name} were read as {encoding}.",
                    code="encoding_changed",
                    name=self.name,
                    encoding=encoding,
                )
            )
        return notes

    def _parse_blocks(
        self, blocks: Iterable[TextBlock], projection: Projection, prefetch_depth: int
    ) -> Iterator[RawBatch]:
        """Yield the rows of `blocks`, which start at the first data line.

        polars parses a block if it can. The slower `Dialect.iter_records` parses irregular
        blocks and any footer, carrying an unclosed quoted field over to the next block.
        """
        parser = PolarsParser(
            self._dialect.delimiter, self._field_count, self._field_indices, projection
        )
        parse_block = partial(self._parse_block, parser)
        results = (
            map_with_prefetch(parse_block, blocks, prefetch_depth)
            if prefetch_depth
            else map(parse_block, blocks)
        )
        detector = self._build_detector()
        line_number = self._first_data_line
        row_count = open_quote_line = 0
        pending_data = b""
        row_numbers: RowNumbers
        for block, parsed in chain.from_iterable(results):
            short_rows: dict[int, int] = {}
            if parsed and not (pending_data or detector.gap_line):
                frame = parsed.frame
                row_numbers, line_number = parsed.number_rows(line_number)
            else:
                data = pending_data + block.to_utf8().data
                try:
                    if pending_data and b'"' not in block.data:
                        raise UnclosedQuoteError(open_quote_line)
                    *records, end_record = self._dialect.iter_records(data, line_number)
                except UnclosedQuoteError as error:
                    open_quote_line = error.args[0]
                    pending_data = data
                    if block.is_last or len(data) > get_thresholds().max_line_bytes:
                        raise self._build_quote_error(
                            data, line_number, open_quote_line, row_count
                        ) from None
                    continue
                line_number = end_record.line_number
                pending_data = b""
                if block.is_last:
                    records = self._strip_footer(records)
                self._reject_second_table(detector, records, row_count)
                frame, row_numbers, short_rows = self._build_frame(records, row_count)
                frame = parser.cast_numeric_columns(frame)
            frame, row_numbers = self._drop_repeated_headers(frame, row_numbers)
            row_count += len(row_numbers)
            batch = wrap_polars_frame(frame, row_numbers, block.bytes_read)
            yield batch._replace(short_rows=short_rows, is_last=block.is_last)

    def _build_quote_error(
        self, data: bytes, first_line: int, quote_line: int, preceding_row_count: int
    ) -> DataError:
        """Return the error for a quote in `data` that opens on `quote_line` and never closes."""
        stop, _line_count = find_line_stop(data, quote_line - first_line)
        *records, _end_record = self._dialect.iter_records(data[:stop], first_line)
        remedy = advise_avoiding_line(quote_line, preceding_row_count + self._count_rows(records))
        cause = describe_unclosed_quote(quote_line, self.name)
        return DataError(join_sentences([cause, remedy]), code=None)  # The cause has the code.

    def _reject_second_table(
        self, detector: SecondTableDetector, records: Sequence[Record], preceding_row_count: int
    ) -> None:
        """Raise `DataError` if a table starts in `records`, after `preceding_row_count` rows."""
        if start_line := detector.find_start_line(records):
            gap_line = detector.gap_line or 0
            first_records = [record for record in records if record.line_number < gap_line]
            row_count = preceding_row_count + self._count_rows(first_records)
            raise self._build_second_table_error(start_line, row_count)

    def _compute_block_bytes(self, projection: Projection) -> int:
        """Return the size of the blocks to read. It grows with the number of fields."""
        thresholds = get_thresholds()
        min_bytes = thresholds.block_bytes
        if not projection.numeric_names:
            min_bytes //= 2  # Parsed text takes more memory than parsed numbers.
        block_bytes = max(min_bytes, self._field_count * thresholds.block_bytes_per_column)
        return min(block_bytes, thresholds.max_line_bytes)

    def _parse_block(
        self, parser: PolarsParser, block: TextBlock
    ) -> list[tuple[TextBlock, ParsedBlock | None]]:
        """Return (block, result) pairs, where the result is None if polars did not parse it.

        A rejected `block` is retried as sub-blocks, so that one irregular line slows few others.
        """
        is_standard_dialect = self.separator in (",", ";", "\t") and not self._dialect.is_resaved
        if block.encoding not in LAZILY_DECODED_ENCODINGS or not is_standard_dialect:
            block = block.to_utf8()
            block = block._replace(data=self._dialect.normalize_block(block.data))
        if block.is_last:
            has_no_footer = self._has_shared_layout and ends_with_data_row(
                block.to_utf8().data, self._dialect, self._body
            )
            return [(block, self._parse_regular_block(parser, block) if has_no_footer else None)]
        if parsed := self._parse_regular_block(parser, block):
            return [(block, parsed)]
        return [
            (subblock, self._parse_regular_block(parser, subblock))
            for subblock in _split_block(block)
        ]

    def _parse_regular_block(self, parser: PolarsParser, block: TextBlock) -> ParsedBlock | None:
        """Parse `block` with polars. Return None if that fails, or it may hold a table's title.

        Such a row has only a first cell, and precedes a copy of the header or ends the block.
        """
        parsed = parser.parse_block(block.data, block.encoding)
        if not parsed or self._field_count == 1 or parsed.frame.to_series(0).dtype != pl.String:
            return parsed
        rows = parsed.frame.tail(1)
        if (header_mask := self._find_header_copies(parsed.frame)) is not None:
            rows = parsed.frame.filter(pl.Series(np.append(header_mask[1:], True)))
        has_title = any(all(cell in (None, "") for cell in row[1:]) for row in rows.iter_rows())
        return None if has_title else parsed


def _split_block(block: TextBlock) -> Iterator[TextBlock]:
    """Split `block` at line ends into about `Thresholds.subblock_count` sub-blocks."""
    data = block.data
    min_bytes = len(data) // get_thresholds().subblock_count
    start = 0
    while start < len(data):
        stop = data.find(b"\n", start + min_bytes) + 1 or len(data)
        yield block._replace(data=data[start:stop])
        start = stop
