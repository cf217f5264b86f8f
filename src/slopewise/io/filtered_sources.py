"""The rows of files and frames that `--where` keeps. No other row is inferred from or converted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slopewise.io.batch_conversion import ROW_NUMBERS_PER_SOURCE
from slopewise.io.labels import Labels
from slopewise.io.readers.array_conversion import detect_library
from slopewise.io.readers.frames import FrameSource
from slopewise.io.readers.source import Projection, RawBatch, Source
from slopewise.io.schema import ColumnTypes
from slopewise.io.typed_table import TypedTable
from slopewise.linalg.arrays import BoolArray, IndexArray

_SOURCE_ATTRIBUTES = (
    *("name", "columns", "path", "has_header", "has_stable_order", "is_grid", "separator"),
    *("cell_samples", "progress_total", "has_line_numbers", "read_description", "is_transposed"),
)


class RowBitmap:
    """A set of the row numbers of one source, in one bit for each row."""

    def __init__(self) -> None:
        self._bits = bytearray()
        self.row_count = 0

    def add_rows(self, row_numbers: NDArray[np.int64]) -> None:
        """Add `row_numbers`, which are ascending, new and not empty."""
        start, stop = int(row_numbers[0]) // 8, int(row_numbers[-1]) // 8 + 1
        self._bits += bytes(max(stop - len(self._bits), 0))
        mask = self._unpack_bytes(start, stop)
        mask[row_numbers - 8 * start] = True
        self._bits[start:stop] = np.packbits(mask).tobytes()
        self.row_count += len(row_numbers)

    def find_indices(self, row_numbers: range | NDArray[np.int64]) -> IndexArray:
        """Return the indices of those of the ascending `row_numbers` that are in the set."""
        if not len(row_numbers):
            return np.zeros(0, np.intp)
        start = int(row_numbers[0]) // 8
        mask = self._unpack_bytes(start, int(row_numbers[-1]) // 8 + 1)
        return np.flatnonzero(mask[to_row_number_array(row_numbers) - 8 * start])

    def _unpack_bytes(self, start: int, stop: int) -> BoolArray:
        packed = self._bits[start:stop].ljust(stop - start, b"\0")
        return np.unpackbits(np.frombuffer(packed, np.uint8)).view(bool)


class RowSelection:
    """The kept rows of each source of a `TypedTable`."""

    def __init__(self) -> None:
        self.bitmaps: dict[int, RowBitmap] = defaultdict(RowBitmap)

    def add_rows(self, row_numbers: NDArray[np.int64]) -> None:
        """Add ascending `Batch.row_numbers`, which encode each row's source."""
        source_indices, numbers = np.divmod(row_numbers, ROW_NUMBERS_PER_SOURCE)
        starts = np.flatnonzero(np.diff(source_indices, prepend=-1))
        for start, source_numbers in zip(starts, np.split(numbers, starts)[1:], strict=True):
            self.bitmaps[int(source_indices[start])].add_rows(source_numbers)


class FilteredTypedTable(TypedTable):
    """The `selection` from `table`, with its kinds inferred anew. `notes` describe the selection.

    Total rows are detected in `table`, where their summands are, and so are never selected.
    """

    def __init__(self, table: TypedTable, selection: RowSelection, notes: Sequence[str]) -> None:
        self._unfiltered_sources = table._sources
        self._notes = [*notes, *table.build_notes({})]
        sources = [
            _filter_source(source, selection.bitmaps[index])
            for index, source in enumerate(table._sources)
        ]
        super().__init__(sources, replace(table._read_options, keep_totals=True), table._progress)
        self.path_arguments = table.path_arguments
        self.row_count = sum(bitmap.row_count for bitmap in selection.bitmaps.values())

    def build_notes(self, column_types: ColumnTypes) -> list[str]:
        return [*self._notes, *super().build_notes(column_types)]

    def _get_notation_sources(self) -> Sequence[Source]:
        """Return the whole sources: an excluded 31/01/2024 still proves the order of 01/02/2024."""
        return self._unfiltered_sources


def _filter_source(source: Source, bitmap: RowBitmap) -> Source:
    if type(source) is FrameSource and source.path is None:
        indices = bitmap.find_indices(range(1, source.progress_total + 1))
        return FilteredFrameSource(source, indices + 1, indices)
    return _FilteredSource(source, bitmap)


class FilteredFrameSource(FrameSource):
    """The rows of an in-memory `source` at `indices`, or else all, under `row_numbers`.

    Rows are taken before conversion, so that an excluded string does not make numbers text.
    """

    is_filtered = True

    def __init__(
        self, source: FrameSource, row_numbers: IndexArray, indices: IndexArray | None = None
    ) -> None:
        vars(self).update(vars(source))
        self.row_count = self.progress_total = len(row_numbers)
        self._row_numbers = row_numbers
        self._indices = indices

    def _iter_batches_of_size(self, batch_size: int) -> Iterator[RawBatch]:
        for batch in super()._iter_batches_of_size(batch_size):
            rows = slice(batch.progress - len(batch.row_numbers), batch.progress)
            yield batch._replace(row_numbers=self._row_numbers[rows])

    def _slice_column(self, rows: slice, name: str) -> Any:
        if self._indices is None:
            return super()._slice_column(rows, name)
        return _take_values(self.arrays[name], self._indices[rows])

    def build_notes(self) -> list[str]:
        return []


class _FilteredSource(Source):
    """The rows of `source` whose numbers are in `bitmap`. They keep those numbers."""

    is_filtered = True

    def __init__(self, source: Source, bitmap: RowBitmap) -> None:
        self._inner_source = source
        self._bitmap = bitmap
        for name in _SOURCE_ATTRIBUTES:
            setattr(self, name, getattr(source, name))
        self.row_count = bitmap.row_count

    def iter_raw_batches(self, projection: Projection) -> Iterator[RawBatch]:
        if self._bitmap.row_count:
            yield from map(self._select_rows, self._inner_source.iter_raw_batches(projection))

    def iter_head_batches(self, row_count: int) -> Iterator[RawBatch]:
        """Yield at least one batch. Cells are copied, so that no excluded row stays in memory."""
        names = [column.name for column in self.columns]
        if remaining_count := self._bitmap.row_count:
            batches = self._inner_source.iter_raw_batches(Projection(names))
        else:
            batches = self._inner_source.iter_head_batches(1)
        for batch in map(self._select_rows, batches):
            remaining_count -= len(batch.row_numbers)
            if not remaining_count:
                yield _copy_cells(batch, names)._replace(progress=self.progress_total)
                return
            if len(batch.row_numbers):
                yield _copy_cells(batch, names)

    def is_declared_text(self, name: str) -> bool:
        return self._inner_source.is_declared_text(name)

    def build_column_advice(self, name: str) -> str:
        return self._inner_source.build_column_advice(name)

    def get_encoding(self) -> str | None:
        return self._inner_source.get_encoding()

    def describe_location(self, row_number: int) -> str:
        return self._inner_source.describe_location(row_number)

    def split_into_partitions(self) -> Sequence[Source]:
        if not self._bitmap.row_count:
            return []
        partitions = self._inner_source.split_into_partitions()
        return [_FilteredSource(partition, self._bitmap) for partition in partitions]

    def _select_rows(self, batch: RawBatch) -> RawBatch:
        """Return the kept rows of `batch`. A column is filtered only when it is requested."""
        indices = self._bitmap.find_indices(batch.row_numbers)
        row_numbers = to_row_number_array(batch.row_numbers)[indices]
        kept_numbers = set(row_numbers.tolist()) if batch.short_rows else set()
        return batch._replace(
            row_numbers=row_numbers,
            get_vector=lambda name: _take_values(batch.get_vector(name), indices),
            get_cells=lambda: batch.get_cells()[indices],
            short_rows={
                number: count
                for number, count in batch.short_rows.items()
                if number in kept_numbers
            },
        )


def _copy_cells(batch: RawBatch, names: Sequence[str]) -> RawBatch:
    """Return `batch` with its columns `names` computed now."""
    vectors = {name: batch.get_vector(name) for name in names}
    cells = batch.get_cells()
    return batch._replace(get_vector=vectors.__getitem__, get_cells=lambda: cells)


def _take_values(values: Any, indices: IndexArray) -> Any:
    """Return the elements at `indices` of a `Vector`, or of any array that a frame source holds."""
    if isinstance(values, Labels):
        return values._replace(codes=values.codes[indices])
    if isinstance(values, list):
        return [values[index] for index in indices.tolist()]
    return values.gather(indices) if detect_library(values) == "polars" else values[indices]


def to_row_number_array(row_numbers: range | NDArray[np.int64]) -> NDArray[np.int64]:
    """Return `row_numbers` as an array. `np.asarray` would iterate over a range in Python."""
    if isinstance(row_numbers, range):
        return np.arange(row_numbers.start, row_numbers.stop, dtype=np.int64)
    return row_numbers
