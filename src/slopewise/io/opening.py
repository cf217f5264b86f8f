"""`open_table`, which turns any supported file or frame into a `Table`."""

import codecs
import os
from collections.abc import Mapping, Sequence
from typing import Any

from slopewise.concurrency.forking import validate_polars_usable
from slopewise.errors import DataError, OptionError
from slopewise.io.readers.array_conversion import detect_library
from slopewise.io.readers.formats import open_file
from slopewise.io.readers.frames import build_frame_source
from slopewise.io.readers.partitions import add_hive_columns
from slopewise.io.readers.paths import InputFile, find_files
from slopewise.io.readers.source import Source
from slopewise.io.reshaping import iter_needed_files, reshape_source
from slopewise.io.schema import Schema
from slopewise.io.table import Table
from slopewise.io.typed_table import ProgressCallback, TypedTable
from slopewise.options import ReadOptions
from slopewise.text import format_list, quote_text
lazy from slopewise.io.readers.lazy_frame import LazySource

_DEFAULT_READ_OPTIONS = ReadOptions()


def open_table(
    source: Any,
    read_options: ReadOptions = _DEFAULT_READ_OPTIONS,
    *,
    progress: ProgressCallback | None = None,
    known_schema: Schema | None = None,
) -> Table:
    """Open `source` as a table.

    `source` is a path, directory, glob pattern, open file or "-", or a list of those; or a frame,
    a dict of columns or a list of dicts. `progress(done, total)` is called for each batch of a
    large table, in bytes or rows. `known_schema` is the schema of the model that will predict the
    rows: it guides header detection, and makes the reader keep every row.
    """
    _validate_read_options(read_options)
    arguments = source if isinstance(source, list | tuple) and source else [source]
    if all(map(_is_path_or_stream, arguments)):
        validate_polars_usable()
        files, notes = find_files(arguments)
        files = [
            file._replace(read_options=read_options, known_schema=known_schema) for file in files
        ]
        table = _open_files(files, progress)
        table.file_notes = tuple(notes)
        if not any(file.is_spooled for file in files):
            table.path_arguments = tuple(map(os.fsdecode, arguments))
        return table
    if _needs_polars(source):
        validate_polars_usable()
    if detect_library(source) == "polars" and hasattr(source, "collect"):
        return TypedTable(
            [reshape_source(LazySource(source), read_options)], read_options, progress
        )
    frame_source = reshape_source(build_frame_source(source), read_options)
    return TypedTable([frame_source], read_options, progress)


def _needs_polars(frame: Any) -> bool:
    """Return whether polars reads `frame`, or any column of it if it is a dict."""
    if isinstance(frame, Mapping):
        return any(detect_library(column) in ("polars", "pyarrow") for column in frame.values())
    library = detect_library(frame)
    return library == "polars" or (library != "pandas" and hasattr(frame, "__arrow_c_stream__"))


def _is_path_or_stream(argument: object) -> bool:
    return isinstance(argument, str | os.PathLike) or hasattr(argument, "readline")


def _open_files(files: Sequence[InputFile], progress: ProgressCallback | None) -> Table:
    """Return the concatenation of `files` as one table."""
    sources: list[Source] = []
    for file in iter_needed_files(files, sources):
        source_or_table = open_file(file, sources[-1] if sources else None)
        if isinstance(source_or_table, Source):
            sources.append(reshape_source(source_or_table, file.read_options))
        elif len(files) == 1:
            return source_or_table
        else:
            raise DataError(
                "{name} is in a format that cannot be read together with other files. Concatenate "
                "the files into one.",
                code="format_not_concatenable",
                name=file.name,
            )
    sources = add_hive_columns(sources, [file.directories for file in files[: len(sources)]])
    _validate_same_columns(sources)
    return TypedTable(sources, files[0].read_options, progress)


def _validate_read_options(read_options: ReadOptions) -> None:
    """Raise `OptionError` if the decimal separator or the encoding is invalid."""
    if read_options.decimal not in (None, ".", ","):
        raise OptionError(
            "--decimal must be . or , and not {decimal!r}.",
            code="invalid_decimal",
            decimal=read_options.decimal,
        )
    if read_options.encoding is not None:
        try:
            "".encode(read_options.encoding)  # Rejects codecs that are not text encodings.
            codecs.getincrementaldecoder(read_options.encoding)
        except LookupError, ValueError:
            raise OptionError(
                "--encoding {encoding!r} is unknown. Give one such as utf-8 or gbk.",
                code="unknown_encoding",
                encoding=read_options.encoding,
            ) from None


def _validate_same_columns(sources: Sequence[Source]) -> None:
    """Raise `DataError` unless all `sources` have the same column names, in any order."""
    first_source, *other_sources = sources
    expected_names = {column.name for column in first_source.columns}
    for source in other_sources:
        if unshared_names := expected_names ^ {column.name for column in source.columns}:
            raise DataError(
                "{first_file} and {other_file} must have the same columns, but only one has "
                "{names}. Name only files that match.",
                code="column_mismatch",
                first_file=first_source.name,
                other_file=source.name,
                names=format_list(map(quote_text, sorted(unshared_names))),
            )
