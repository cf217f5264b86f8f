"""`--transpose` and `--max-rows` for typed sources and for several files.

The readers of text files and sheets apply both themselves, before they detect the table.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from slopewise.errors import DataError
from slopewise.i18n import _
from slopewise.io.readers.array_conversion import detect_library
from slopewise.io.readers.frames import FrameSource
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import Projection, Source
from slopewise.options import ReadOptions
from slopewise.text import join_clauses


def iter_needed_files(files: Sequence[InputFile], sources: Sequence[Source]) -> Iterator[InputFile]:
    """Yield `files`, each with what remains of `--max-rows`, until nothing remains.

    The caller must append each file's source to `sources` before it asks for the next file.
    """
    remaining_count = files[0].read_options.max_rows
    for index, file in enumerate(files):
        if remaining_count is not None:
            remaining_count -= _count_rows(sources[-1]) if index else 0
            if remaining_count <= 0:
                return
            file = file._replace(read_options=replace(file.read_options, max_rows=remaining_count))
        yield file


def _count_rows(source: Source) -> int:
    if source.row_count is not None:
        return source.row_count
    return sum(len(batch.row_numbers) for batch in source.iter_raw_batches(Projection([])))


def reshape_source(source: Source, read_options: ReadOptions) -> Source:
    """Return a typed `source` after `--transpose`, and then `--max-rows`."""
    if source.is_grid:
        return source
    if read_options.transpose:
        source = _transpose_source(source)
    max_rows = read_options.max_rows
    if max_rows is None or max_rows >= (source.row_count or max_rows + 1):
        return source
    if isinstance(source, FrameSource):
        source = copy.copy(source)
        source.arrays = {name: _take_head(array, max_rows) for name, array in source.arrays.items()}
        source.row_count = source.progress_total = max_rows
    else:
        source.limit_rows(max_rows)
    return source


def _take_head(array: Any, row_count: int) -> Any:
    return array.head(row_count) if detect_library(array) == "polars" else array[:row_count]


def _transpose_source(source: Source) -> FrameSource:
    """Return `source` with a column for each row, after one column of its former column names.

    Raise `DataError` unless its first column holds text.
    """
    names = [column.name for column in source.columns]
    rows = [
        row
        for batch in source.iter_raw_batches(Projection(names))
        for row in batch.get_cells().rows()
    ]
    if not rows or not all(row and isinstance(row[0], str | None) for row in rows):
        raise DataError(
            "--transpose needs the names of the variables in the first column of {name}. If they "
            "are a pandas index, call reset_index() first.",
            code="transpose_without_names",
            name=source.name,
        )
    headers = [names[0], *(row[0] or "" for row in rows)]
    arrays = [names[1:], *(list(row[1:]) for row in rows)]
    transposed = FrameSource(headers, arrays, len(names) - 1)
    transposed.name, transposed.path = source.name, source.path
    transposed.is_transposed = True
    transposed.read_description = source.read_description and join_clauses(
        [source.read_description, _("transposed")]
    )
    return transposed
