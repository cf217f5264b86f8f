"""Streaming output of a table's columns, plus computed ones, as CSV, TSV, Parquet or Excel."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import MAXYEAR, MINYEAR, date, datetime
from itertools import chain
from typing import Any, BinaryIO

import polars as pl
from numpy.typing import NDArray
from polars.io.plugins import register_io_source

from slopewise.errors import DataError
from slopewise.io.batch import Batch
from slopewise.io.cells.numerals import parse_numeral
from slopewise.io.readers.source import build_named_columns
from slopewise.io.schema import Column
from slopewise.io.table import Table
from slopewise.io.typed_table import TypedTable
from slopewise.text import quote_text
lazy from slopewise.io.workbook_writer import validate_sheet_size, write_sheet

OutputBatch = tuple[Batch, Mapping[str, NDArray[Any]]]
"""A batch, and the columns to append to it by name."""

_TEXT_SUFFIXES = ("", ".csv", ".txt", ".tsv")
_MAX_DAYS_FROM_EPOCH = 95_000_000  # polars panics beyond the year 262,000
_TIME_UNITS_PER_DAY = {"day": 1, "ms": 864e5, "us": 864e8, "ns": 864e11}
_TIMESTAMP_FORMAT = "%Y-%m-%d %H:%M:%S%.f"
_FORMULA_START_PATTERN = r"^\s*[-+=@＝＋－＠]|^[\t\r]"
_IDENTIFIER_PATTERN = r"0\d+|-?\d{16,}"
"""An integer from which Excel would drop leading zeros or trailing digits."""


def validate_output_suffix(suffix: str) -> None:
    """Raise `DataError` unless `write_rows` supports `suffix`. Callers check before any work."""
    if suffix.lower() not in (*_TEXT_SUFFIXES, ".parquet", ".xlsx"):
        raise DataError(
            "Rows cannot be written as {suffix}. Name a .csv, .tsv, .xlsx or .parquet file.",
            code="unsupported_output_format",
            suffix=suffix,
        )


def write_rows(
    stream: BinaryIO,
    batches: Iterable[OutputBatch],
    *,
    table: Table,
    suffix: str,
    keep_columns: Sequence[str] | None = None,
) -> None:
    """Write the source columns of `batches`, or only `keep_columns`, and the appended columns.

    `suffix` selects the format. An empty one means CSV for standard output.
    """
    validate_output_suffix(suffix)
    frames = iter_output_frames(batches, table, keep_columns)
    if suffix.lower() == ".parquet":
        _write_parquet(stream, frames)
        return
    separator, decimal = _choose_separator_and_decimal(table, suffix.lower())
    if suffix.lower() == ".xlsx":
        _write_workbook(stream, frames, table, decimal)
        return
    for frame_index, frame in enumerate(frames):
        if frame_index == 0:
            if suffix and _needs_byte_order_mark(frame.columns, table, keep_columns):
                stream.write(codecs.BOM_UTF8)
            header = pl.DataFrame([frame.columns], orient="row")
            _write_text(stream, header, separator, decimal)
        _write_text(stream, frame, separator, decimal)


def _needs_byte_order_mark(
    names: Sequence[str], table: Table, keep_columns: Sequence[str] | None
) -> bool:
    """Return whether the output may contain non-ASCII text, for which Excel needs a BOM.

    It is otherwise omitted, because other programs may read it as part of the first name.
    """
    if keep_columns is None or not "".join(names).isascii():
        return True
    return any(table.find_column(name).kind == "text" for name in keep_columns)


def _choose_separator_and_decimal(table: Table, suffix: str) -> tuple[str, str]:
    """Return the field and decimal separators. They follow the input, to match the user's Excel."""
    input_separator, decimal = None, "."
    if isinstance(table, TypedTable):
        input_separator, decimal = table.separator, table.decimal
    if suffix == ".tsv":
        return "\t", decimal
    if input_separator == ";" or decimal == ",":
        return ";", decimal
    return ",", decimal


def iter_output_frames(
    batches: Iterable[OutputBatch], table: Table, keep_columns: Sequence[str] | None
) -> Iterator[pl.DataFrame]:
    """Yield each batch's source columns, or only `keep_columns`, and its appended columns.

    Without batches, yields one empty frame, so that the output still has a header.
    """
    frame = None
    for batch, appended_columns in batches:
        if keep_columns is not None:
            columns = [batch.source_frame.get_column(name) for name in keep_columns]
        else:
            columns = [] if batch.source_frame is None else batch.source_frame.get_columns()
        for name, values in appended_columns.items():
            columns.append(pl.Series(name, values, nan_to_null=True))
        uniquely_named = build_named_columns([series.name for series in columns])
        pairs = zip(columns, uniquely_named, strict=True)
        frame = pl.DataFrame([series.alias(column.name) for series, column in pairs])
        yield frame
    if frame is None:
        names = keep_columns or [column.name for column in table.columns]
        yield pl.DataFrame(schema=dict.fromkeys(names, pl.String))


def _write_text(stream: BinaryIO, frame: pl.DataFrame, separator: str, decimal: str) -> None:
    """Write the rows of `frame` as delimited text, without a header."""
    # Columns are renamed because some polars methods treat a name such as ^a$ as a regex.
    columns = [
        _prepare_text_column(column.alias(str(index)), column.name)
        for index, column in enumerate(frame)
    ]
    text = pl.DataFrame(columns).write_csv(
        include_header=False,
        separator=separator,
        decimal_comma=decimal == ",",
        datetime_format=_TIMESTAMP_FORMAT,
    )
    stream.write(text.encode())


def _prepare_text_column(column: pl.Series, name: str) -> pl.Series:
    """Return `column` as it is to be written in delimited text. `name` is for an error.

    Zoned times keep their offset, empty strings become nulls, and text that a spreadsheet would
    evaluate gets an apostrophe.
    """
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column
    if column.dtype in (pl.Date, pl.Datetime):
        _validate_date_range(column, name)
        return _format_zoned_times(column) if getattr(column.dtype, "time_zone", None) else column
    if column.dtype != pl.String:
        texts = [None if value is None else str(value) for value in column.to_list()]
        column = pl.Series(column.name, texts, pl.String)
    non_numeric = column.filter(column.cast(pl.Float64, strict=False).is_null())
    candidates = non_numeric.filter(non_numeric.str.contains(_FORMULA_START_PATTERN)).unique()
    escapes = {text: escaped for text in candidates if (escaped := escape_formula(text)) != text}
    if escapes or "" in non_numeric:
        return column.replace(escapes | {"": None})
    return column


def escape_formula(text: str) -> str:
    """Return `text` with a leading apostrophe if a spreadsheet would evaluate it in a CSV file."""
    is_formula = re.search(_FORMULA_START_PATTERN, text) and not _is_signed_number(text.strip(" "))
    return "'" + text if is_formula else text


def _format_zoned_times(column: pl.Series) -> pl.Series:
    """Return `column` as local times with their offsets from UTC, which have no zero seconds."""
    texts = column.dt.to_string(_TIMESTAMP_FORMAT + "%::z")
    return texts.str.strip_suffix(":00")


def _validate_date_range(column: pl.Series, name: str) -> None:
    """Raise `DataError` if `column` has a date that polars cannot format."""
    units_per_day = _TIME_UNITS_PER_DAY[getattr(column.dtype, "time_unit", "day")]
    if (column.to_physical().cast(pl.Float64).abs() > _MAX_DAYS_FROM_EPOCH * units_per_day).any():
        raise DataError(
            "Column {name} has a date outside the range that can be written as text. "
            "Correct it, or name a .parquet file.",
            code="date_out_of_range",
            name=quote_text(name),
        )


def _is_signed_number(text: str) -> bool:
    """Return whether `text` is like -1,5 or -$3 or only dashes, so has no call or reference."""
    if not text.strip("-"):
        return True
    numeral = parse_numeral(text)
    return bool(numeral and len(numeral.unit) < 2 and not numeral.unit.isalpha())


def _write_workbook(
    stream: BinaryIO, frames: Iterator[pl.DataFrame], table: Table, decimal: str
) -> None:
    """Write `frames` as one sheet. They are counted first, because writing cells is far slower."""
    validate_sheet_size((table.row_count or 0) + 1, 0)
    counted_frames, row_count = [], 0
    for frame in frames:
        row_count += frame.height
        validate_sheet_size(row_count + 1, frame.width)
        counted_frames.append(frame)
    source_columns = {column.name: column for column in table.columns}

    def iter_rows(frame: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
        cells = (
            _list_cell_values(series, source_columns.get(series.name), decimal) for series in frame
        )
        return zip(*cells, strict=True)

    rows = chain.from_iterable(map(iter_rows, counted_frames))
    write_sheet(stream, counted_frames[0].columns, rows)


def _list_cell_values(series: pl.Series, column: Column | None, decimal: str) -> list[Any]:
    """Return `series` as Python values, with the numbers and dates of a text file converted."""
    if series.dtype in (pl.Date, pl.Datetime):
        _validate_date_range(series, series.name)
        if not series.dt.year().is_between(MINYEAR + 1, MAXYEAR - 1).all():
            return series.dt.to_string().to_list()  # Python has no such dates.
    if series.dtype == pl.Float32:  # Widening through text gives 0.1, and not 0.10000000149.
        series = series.cast(pl.String).cast(pl.Float64)
    if series.dtype != pl.String or column is None or column.kind == "text" or column.is_quoted:
        return series.to_list()
    column = column._replace(decimal=column.decimal or decimal)
    values = {text: _convert_cell(text, column) for text in series.drop_nulls().unique()}
    return list(map(values.get, series.to_list()))


def _convert_cell(text: str, column: Column) -> Any:
    """Return `text` as a number or an ISO date of `column`, or unchanged if that loses anything."""
    if column.kind == "date":
        with suppress(ValueError):
            if re.match(r"\d{4}-\d\d-\d\d", text):
                return (date if len(text) == 10 else datetime).fromisoformat(text)
        return text
    numeral = parse_numeral(text.strip())
    if not numeral or numeral.unit or re.fullmatch(_IDENTIFIER_PATTERN, text.strip()):
        return text
    value = numeral.select_value(column.decimal)
    return text if value is None else value


def _write_parquet(stream: BinaryIO, frames: Iterator[pl.DataFrame]) -> None:
    """Stream `frames` to Parquet with the first one's schema. Their own exceptions propagate."""
    first_frame = next(frames)
    errors: list[BaseException] = []

    def iter_frames(*_args: Any) -> Iterator[pl.DataFrame]:
        try:
            for frame in chain([first_frame], frames):
                yield frame.cast(first_frame.schema)
        except BaseException as error:  # polars would wrap it in another exception type.
            errors.append(error)

    try:
        register_io_source(iter_frames, schema=first_frame.schema).sink_parquet(stream)
    except pl.exceptions.PolarsError as error:
        errors.append(error)
    if errors and isinstance(errors[0], pl.exceptions.PolarsError):
        raise DataError(
            "Cannot write these rows as Parquet ({reason}). Name a .csv file.",
            code="unwritable_parquet",
            reason=str(errors[0]).partition("\n")[0],
        )
    if errors:
        raise errors[0]
