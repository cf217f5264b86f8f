"""Multithreaded parsing of a normalized block of lines with polars, with validation.

polars pads short rows, and treats unmatched quotes differently from the `csv` module. A block
whose result cannot be validated is therefore rejected, and the caller parses it record by record.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.io.cells.values import is_missing_cell
from slopewise.io.cells.vectors import cast_numeric_text_columns
from slopewise.io.readers.source import Projection, RowNumbers
from slopewise.io.schema import Column

LAZILY_DECODED_ENCODINGS = frozenset(
    ["gb18030", "gbk", "gb2312", "big5", "cp950", "cp932", "cp949"]
)
"""Decoding these takes longer than parsing. No comma, semicolon, tab or quote byte occurs inside
their characters, so they are split as Latin-1 and only their distinct text cells are decoded."""

_SCAN_CHUNK_BYTES = 1 << 18

# polars would try to decompress a block that starts with a zlib, gzip or zstd signature.
_COMPRESSION_SIGNATURES = (b"x^", b"x\x01", b"\x1f\x8b", b"(\xb5")


class ParsedBlock(NamedTuple):
    """The rows of one block, and the lines on which they start."""

    frame: pl.DataFrame
    line_offsets: NDArray[np.int64] | None
    """The 0-based first line of each row, then the line count. None if each row is one line."""

    def number_rows(self, first_line: int) -> tuple[RowNumbers, int]:
        """Return the line number of each row, counted from `first_line`, and of the next block."""
        if self.line_offsets is None:
            stop = first_line + self.frame.height
            return range(first_line, stop), stop
        return first_line + self.line_offsets[:-1], first_line + int(self.line_offsets[-1])


class PolarsParser:
    """Parses the blocks of one file, and remembers which columns polars can read as numbers.

    `field_indices` maps each column's name to its index among a line's `field_count` fields.
    """

    def __init__(
        self,
        delimiter: str,
        field_count: int,
        field_indices: Mapping[str, int],
        projection: Projection,
    ) -> None:
        self._delimiter = delimiter
        self._field_count = field_count
        self._field_names = [f"\0{index}" for index in range(field_count)]
        for name, index in field_indices.items():
            self._field_names[index] = name
        self._unused_field_indices = sorted(set(range(field_count)) - set(field_indices.values()))
        self._projected_names = set(projection.names)
        self._projection = projection
        self._missing_token: str | None = None
        self._failed_dtypes: set[tuple[str, Any]] = set()
        """The pairs of column name and dtype that polars has failed to parse."""

    def parse_block(self, data: bytes, encoding: str) -> ParsedBlock | None:
        """Parse the normalized lines in `data`, or return None to reject them.

        A block is rejected if a row is blank, has the wrong number of fields, or has a value in
        an unused field.
        """
        if encoding in LAZILY_DECODED_ENCODINGS:
            data = data.decode("latin-1").encode()
        if data.startswith(_COMPRESSION_SIGNATURES):
            return None
        has_quotes = b'"' in data
        frame = self._read_frame(data, has_quotes)
        if frame is None:
            return None
        if any(frame[:, index].null_count() < frame.height for index in self._unused_field_indices):
            return None

        may_have_short_rows = frame.to_series(-1).has_nulls()
        if may_have_short_rows and _has_blank_row(frame):
            return None
        line_offsets = None
        if not has_quotes:
            expected_count = frame.height * (self._field_count - 1)
            if may_have_short_rows and _count_byte(data, self._delimiter) != expected_count:
                return None
        elif may_have_short_rows or _count_byte(data, "\n") != frame.height:
            line_offsets = self._find_line_offsets(data)
            if line_offsets is None or len(line_offsets) != frame.height + 1:
                return None

        if data.endswith(b"\r\r\n"):  # For every other parser, that ends two lines.
            line_offsets = 2 * (
                np.arange(frame.height + 1) if line_offsets is None else line_offsets
            )

        if encoding in LAZILY_DECODED_ENCODINGS:
            frame = frame.with_columns(
                _decode_column(column, encoding)
                for column in frame
                if column.dtype == pl.String and column.name in self._projected_names
            )
        integer_columns = [column for column in frame if column.dtype == pl.Int64]
        if integer_columns:
            frame = frame.with_columns(column.cast(pl.Float64) for column in integer_columns)
        return ParsedBlock(self.cast_numeric_columns(frame).rechunk(), line_offsets)

    def cast_numeric_columns(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Cast the projected numeric columns of `frame` from text to float, where possible."""
        return cast_numeric_text_columns(frame, self._get_numeric_columns(with_codes=False))

    def _get_numeric_columns(self, with_codes: bool) -> dict[str, Column]:
        projection = self._projection
        return {
            name: projection.columns[name]
            for name in projection.numeric_names
            if with_codes or name not in projection.code_names
        }

    def _read_frame(self, data: bytes, has_quotes: bool) -> pl.DataFrame | None:
        """Read `data` with numeric dtypes or, failing that, as text. Return None if both fail."""
        dtypes, decimal_comma = self._choose_dtypes(
            with_codes=bool(self._projection.code_names) and not self._has_padded_field(data)
        )
        missing_token = self._missing_token
        frame = self._read_csv(data, has_quotes, dtypes, decimal_comma, missing_token)
        if frame is None and dtypes:
            frame = self._read_csv(data, has_quotes, {}, decimal_comma=False, missing_token=None)
            # If another thread has since learned the token, this failure is no longer informative.
            if frame is not None and missing_token == self._missing_token:
                self._record_parse_failure(frame, dtypes, decimal_comma)
        return frame

    def _has_padded_field(self, data: bytes) -> bool:
        """Return whether a field in `data` may start with a zero and a further digit."""
        byte_values = np.frombuffer(b"\n" + data[:2], np.uint8), np.frombuffer(data, np.uint8)
        for values in byte_values:
            for start in range(0, len(values), _SCAN_CHUNK_BYTES):
                chunk = values[start : start + _SCAN_CHUNK_BYTES + 2]
                # Newlines, tabs, spaces, quotes and commas all precede "-" in ASCII.
                mask = (chunk[:-2] < ord("-")) | (chunk[:-2] == ord(self._delimiter))
                mask &= chunk[1:-1] == ord("0")
                mask &= chunk[2:] - ord("0") < 10
                if mask.any():
                    return True
        return False

    def _choose_dtypes(self, with_codes: bool) -> tuple[dict[str, Any], bool]:
        """Return the dtypes of the columns that polars can parse, and its `decimal_comma` option.

        A column with an unresolved decimal separator is parsed as integers, so that the first
        cell with a separator is detected.
        """
        decimal_by_name = {
            name: column.decimal
            for name, column in self._get_numeric_columns(with_codes).items()
            if not (column.unit or column.is_grouped)
        }
        decimals = list(decimal_by_name.values())
        decimal_comma = self._delimiter != "," and decimals.count(",") > decimals.count(".")
        dtype_by_decimal = {None: pl.Int64, "," if decimal_comma else ".": pl.Float64}
        dtypes = {}
        for name, decimal in decimal_by_name.items():
            dtype = dtype_by_decimal.get(decimal)
            if dtype is not None and (name, dtype) not in self._failed_dtypes:
                dtypes[name] = dtype
        return dtypes, decimal_comma

    def _record_parse_failure(
        self, text_frame: pl.DataFrame, dtypes: Mapping[str, Any], decimal_comma: bool
    ) -> None:
        """Learn the file's missing-value token from `text_frame`, or else which `dtypes` failed."""
        columns = [text_frame.get_column(name).alias("cells") for name in dtypes]
        if not self._missing_token:
            words = (
                cell for cells in columns for cell in cells.filter(~cells.str.contains("[0-9]"))
            )
            if token := next(filter(is_missing_cell, words), None):
                self._missing_token = token
                return
        for (name, dtype), cells in zip(dtypes.items(), columns, strict=True):
            cells = cells.filter(cells != (self._missing_token or ""))
            if decimal_comma:
                cells = cells.str.replace_many([".", ","], ["?", "."])  # A point must fail to cast.
            if cells.cast(dtype, strict=False).has_nulls():
                self._failed_dtypes.add((name, dtype))

    def _read_csv(
        self,
        data: bytes,
        has_quotes: bool,
        dtypes: Mapping[str, Any],
        decimal_comma: bool,
        missing_token: str | None,
    ) -> pl.DataFrame | None:
        """Read `data` with `dtypes`, and other columns as text. Return None if that fails."""
        schema = {name: dtypes.get(name, pl.String)() for name in self._field_names}
        null_values = dict.fromkeys(dtypes, missing_token) if missing_token and dtypes else None
        try:
            frame = pl.read_csv(
                data,
                has_header=False,
                schema=schema,
                separator=self._delimiter,
                quote_char='"' if has_quotes else None,  # Lines are split faster without one.
                decimal_comma=decimal_comma,
                null_values=null_values,
            )
        except pl.exceptions.PolarsError:
            return None
        # With `decimal_comma`, polars still reads the point of 1.234 as a decimal point. Every
        # point must therefore be in a text column.
        if decimal_comma and dtypes and b"." in data:
            text_point_count = sum(
                column.str.count_matches(".", literal=True).sum()
                for column in frame
                if column.name not in dtypes
            )
            if text_point_count != _count_byte(data, "."):
                return None
        return frame

    def _find_line_offsets(self, data: bytes) -> NDArray[np.int64] | None:
        """Return `ParsedBlock.line_offsets`; None for an unpaired quote or a wrong field count."""
        byte_values = np.frombuffer(data, np.uint8)
        quote_indices = np.flatnonzero(byte_values == ord('"'))
        if len(quote_indices) % 2:
            return None
        newline_indices = np.flatnonzero(byte_values == ord("\n"))
        delimiter_indices = np.flatnonzero(byte_values == ord(self._delimiter))
        # A newline ends a row if an even number of quotes precedes it.
        last_lines = np.flatnonzero(np.searchsorted(quote_indices, newline_indices) % 2 == 0)
        row_ends = newline_indices[last_lines]
        # Count the delimiters before each row's end, and subtract those inside pairs of quotes.
        counts_before_quotes = np.searchsorted(delimiter_indices, quote_indices)
        counts_per_pair = counts_before_quotes[1::2] - counts_before_quotes[::2]
        quoted_counts = np.concatenate([[0], np.cumsum(counts_per_pair)])
        pair_counts = np.searchsorted(quote_indices, row_ends) // 2
        unquoted_counts = np.searchsorted(delimiter_indices, row_ends) - quoted_counts[pair_counts]
        if np.any(np.diff(unquoted_counts, prepend=0) != self._field_count - 1):
            return None
        return np.concatenate([[0], last_lines + 1])


def list_undecoded_variants(text: str) -> set[str]:
    """Return `text`, and its bytes in each of `LAZILY_DECODED_ENCODINGS` read as Latin-1."""
    variants = {text}
    if not text.isascii():
        for encoding in LAZILY_DECODED_ENCODINGS:
            with suppress(UnicodeError):
                variants.add(text.encode(encoding).decode("latin-1"))
    return variants


def _decode_column(column: pl.Series, encoding: str) -> pl.Series:
    """Decode as `encoding` a text `column` that was read as Latin-1."""
    non_ascii_cells = column.filter(column.str.len_bytes() != column.str.len_chars()).unique()
    if non_ascii_cells.is_empty():
        return column
    decoded_cells = [cell.encode("latin-1").decode(encoding) for cell in non_ascii_cells]
    return column.replace(non_ascii_cells, decoded_cells)


def _count_byte(data: bytes, character: str) -> int:
    """Count the occurrences of the ASCII `character` in `data`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _has_blank_row(frame: pl.DataFrame) -> bool:
    """Return whether any row of `frame` is null in every column."""
    if not all(column.has_nulls() for column in frame):
        return False
    return bool(frame.select(pl.all_horizontal(pl.all().is_null()).any()).item())
