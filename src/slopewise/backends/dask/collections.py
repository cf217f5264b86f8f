"""Dask frames and arrays as tables. One schema is inferred, and applied to every partition."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
lazy from dask.array import asarray
lazy from dask.dataframe.dask_expr._expr import are_co_aligned
lazy from pandas import concat

from slopewise.backends.dask.cluster import (
    DistributedTable,
    PartitionVisitor,
    broadcast_function,
    delayed,
)
from slopewise.concurrency.context import ContextBoundFunction
from slopewise.errors import DataError, OptionError
from slopewise.i18n import N_, _
from slopewise.io.array_table import ArrayTable
from slopewise.io.batch import Batch
from slopewise.io.readers.frames import FrameSource, build_frame_source
from slopewise.io.schema import ColumnTypes, Schema
from slopewise.io.table import PartitionReader, Table
from slopewise.io.typed_table import TypedTable
from slopewise.options import ReadOptions
lazy from slopewise.io.filtered_sources import FilteredFrameSource

_HEAD_ROWS = 2_000
_ROW_NUMBERS_PER_PARTITION = 2**40


def open_dask_collection(
    data: Any, vectors: Mapping[str, Any], read_options: ReadOptions, scheduler: str | None
) -> Table:
    """Return the Dask array, frame or series `data` as a table, with `vectors` as more columns."""
    if not hasattr(data, "map_partitions"):
        matrix = data[:, None] if data.ndim == 1 else data
        return _DaskArray(matrix, vectors, read_options, scheduler)
    if not all(hasattr(vector, "map_partitions") for vector in vectors.values()):
        raise OptionError(
            "With a Dask frame, give the target and weights as column names or Dask series.",
            code="invalid_dask_vector",
        )
    frame = data if hasattr(data, "assign") else data.to_frame()
    return DaskFrame(frame, vectors, read_options, scheduler)


class _DaskTable(DistributedTable):
    """A Dask collection with vectors. A partition's `arrays` are its rows and each vector's."""

    _head_table: Table
    _build_table: Callable[..., Table]
    """Builds the in-memory table of one partition from its computed `arrays`."""

    @abstractmethod
    def _list_delayed_partitions(self, column_types: ColumnTypes) -> Sequence[Sequence[Any]]:
        """Return the delayed `arrays` of each partition."""

    def _compute_first_rows(self) -> list[Any]:
        """Return the first rows of the `arrays` of the first partition that is not empty."""
        for delayed_arrays in self._list_delayed_partitions({}):
            arrays: list[Any] = self.compute_task(delayed(_take_first_rows)(*delayed_arrays))
            if len(arrays[0]):
                break
        return arrays

    def read_head(self, column_types: ColumnTypes) -> Batch:
        return self._head_table.read_head(column_types)

    def get_schema(self, names: Iterable[str]) -> Schema:
        return self._head_table.get_schema(names)

    def build_notes(self, column_types: ColumnTypes) -> list[str]:
        return self._head_table.build_notes(column_types)

    def list_partitions(
        self, column_types: ColumnTypes, *, cells: bool = False
    ) -> Sequence[PartitionReader]:
        collect_batches = ContextBoundFunction(lambda _index, batches: list(batches))
        tasks = self.build_tasks(column_types, collect_batches)
        return [partial(self._fetch_batches, task) for task in tasks]

    def _fetch_batches(self, task: Any) -> Iterator[Batch]:
        batches: list[Batch] = self.compute_task(task)
        return iter(batches)

    def build_tasks(self, column_types: ColumnTypes, visit: Any) -> list[Any]:
        read = partial(_iter_partition_batches, self._build_table, dict(column_types))
        delayed_read = broadcast_function(read)
        return [
            delayed(_visit_partition)(visit, delayed_read, index, *arrays)
            for index, arrays in enumerate(self._list_delayed_partitions(column_types))
        ]

    def describe_location(self, row_number: int) -> str:
        partition, row = divmod(row_number, _ROW_NUMBERS_PER_PARTITION)
        return _("row {row:,} of partition {partition:,}", row=row, partition=partition)


class _DaskArray(_DaskTable):
    """A Dask matrix and vectors, rechunked so that their chunks hold the same whole rows."""

    has_header = False
    is_matrix = True
    default_name = N_("the Dask array")

    def __init__(
        self,
        matrix: Any,
        vectors: Mapping[str, Any],
        read_options: ReadOptions,
        scheduler: str | None,
    ) -> None:
        self.scheduler = scheduler
        # They are copied because `compute_chunk_sizes` works in place.
        arrays = [copy.copy(asarray(array)) for array in (matrix, *vectors.values())]
        arrays = [
            array.compute_chunk_sizes() if np.isnan(array.shape[0]) else array for array in arrays
        ]
        for name, vector in zip(vectors, arrays[1:], strict=True):
            _validate_length(name, len(vector), len(arrays[0]))
        row_chunks = arrays[0].chunks[0]
        aligned = (array.rechunk((row_chunks, *[-1] * (array.ndim - 1))) for array in arrays)
        delayed_chunks = (array.to_delayed().ravel() for array in aligned)
        self._partitions = list(zip(*delayed_chunks, strict=True))
        self._build_table = partial(_build_array_table, list(vectors), read_options.names)
        self._head_table = self._build_table(*self._compute_first_rows())
        self.columns = self._head_table.columns

    def _list_delayed_partitions(self, column_types: ColumnTypes) -> Sequence[Sequence[Any]]:
        return self._partitions


class DaskFrame(_DaskTable):
    """A Dask frame and series.

    An unrelated series is matched by position, whereas Dask's `assign` would align it by index.
    """

    default_name = N_("the Dask frame")

    def __init__(
        self,
        frame: Any,
        vectors: Mapping[str, Any],
        read_options: ReadOptions,
        scheduler: str | None,
    ) -> None:
        self.scheduler = scheduler
        # A series derived from the same rows becomes a column, since a shuffle that is computed
        # twice can give two orders.
        aligned_series = {
            name: series
            for name, series in vectors.items()
            if are_co_aligned(frame.expr, series.expr)
        }
        self._frame = frame.assign(**aligned_series) if aligned_series else frame
        for name, series in aligned_series.items():
            value_count = self.compute_task(series.size)
            _validate_length(name, value_count, self.compute_task(frame.index.size))
        self._series_names = [name for name in vectors if name not in aligned_series]
        self._series_partitions = [
            self._partition_like_frame(name, vectors[name]) for name in self._series_names
        ]
        self._read_options = read_options
        self._infer_schema()

    def _infer_schema(self) -> None:
        """Infer the columns from the first rows, and from all rows where those do not suffice."""
        read_options = self._read_options
        source = _build_partition_source(self._series_names, *self._compute_first_rows())
        source.iter_evidence_cells = self._iter_evidence_cells  # type: ignore[method-assign]
        source.iter_distinct_cells = self._iter_distinct_cells  # type: ignore[method-assign]
        head_table = TypedTable([source], read_options)
        self._head_table: TypedTable = head_table
        self._read_options = read_options
        self._schema = head_table.resolve_full_schema()
        self._label_names: set[str] = set()
        """The columns for which it has been decided whether their labels are codes."""
        self.columns = head_table.columns

    def read_head(self, column_types: ColumnTypes) -> Batch:
        self._resolve_label_columns(column_types)
        return super().read_head(column_types)

    def build_tasks(self, column_types: ColumnTypes, visit: Any) -> list[Any]:
        self._resolve_label_columns(column_types)
        self._build_table = partial(
            _build_frame_table, self._series_names, self._schema, self._read_options
        )
        return super().build_tasks(column_types, visit)

    def _resolve_label_columns(self, column_types: ColumnTypes) -> None:
        """Decide which label columns hold codes, since a partition cannot revise the schema."""
        for name, kind in column_types.items():
            if kind == "text" and name not in self._label_names:
                self._label_names.add(name)
                if self._head_table.resolve_codes(name):
                    column = self._schema.columns[name]._replace(form="codes")
                    columns = {**self._schema.columns, name: column}
                    self._schema = self._schema._replace(columns=columns)

    def _list_delayed_partitions(self, column_types: ColumnTypes) -> Sequence[Sequence[Any]]:
        frame = self._frame
        labels = {str(label).strip(): label for label in frame.columns}
        names = [name for name in column_types if name not in self._series_names]
        if names and len(labels) == len(frame.columns) and labels.keys() >= set(names):
            frame = frame[[labels[name] for name in names]]  # Parquet then skips other columns.
        return list(zip(frame.to_delayed(), *self._series_partitions, strict=True))

    def _partition_like_frame(self, name: str, series: Any) -> list[Any]:
        """Return delayed slices of `series` with the lengths of the frame's partitions.

        The slices keep their index, for `_assign_series` to check, unless both indexes are sorted.
        """
        series_partitions = series.to_delayed()
        frame_partitions = self._frame[list(self._frame.columns[:1])].to_delayed()
        tasks = [
            [delayed(_measure_partition)(partition) for partition in partitions]
            for partitions in (frame_partitions, series_partitions)
        ]
        frame_measures, series_measures = self.compute_task(delayed(tasks))
        frame_bounds = [0, *accumulate(length for length, _is_sorted in frame_measures)]
        series_bounds = [0, *accumulate(length for length, _is_sorted in series_measures)]
        _validate_length(name, series_bounds[-1], frame_bounds[-1])

        def slice_series(start: int, stop: int) -> Any:
            spans = zip(series_partitions, pairwise(series_bounds), strict=True)
            overlaps = [
                partition.iloc[max(start - partition_start, 0) : stop - partition_start]
                for partition, (partition_start, partition_stop) in spans
                if partition_start <= stop and start <= partition_stop
            ]
            return delayed(concat)(overlaps)

        slices = series_partitions
        if frame_bounds != series_bounds:
            slices = starmap(slice_series, pairwise(frame_bounds))
        are_sorted = all(is_sorted for _length, is_sorted in (*frame_measures, *series_measures))
        return [values.array if are_sorted else values for values in slices]

    def _iter_evidence_cells(self, names: Sequence[str]) -> Iterator[dict[str, dict[str, int]]]:
        """Yield the results of `Source.iter_evidence_cells` for all partitions."""
        tasks = [
            delayed(_list_evidence_cells)(list(names), self._series_names, *arrays)
            for arrays in self._list_delayed_partitions(dict.fromkeys(names, "text"))
        ]
        for partition_evidence in self.compute_task(delayed(tasks)):
            yield from partition_evidence

    def _iter_distinct_cells(self, name: str) -> Iterator[str]:
        """Yield the results of `Source.iter_distinct_cells` for all partitions."""
        tasks = [
            delayed(_list_distinct_cells)(name, self._series_names, *arrays)
            for arrays in self._list_delayed_partitions({name: "text"})
        ]
        for cells in self.compute_task(delayed(tasks)):
            yield from cells


def _validate_length(name: str, value_count: int, row_count: int) -> None:
    """Raise `DataError` unless the vector `name` has one value for each row."""
    if value_count != row_count:
        raise DataError(
            "{name} has {values:,} values, but there are {rows:,} rows.",
            code="length_mismatch",
            name=name,
            values=value_count,
            rows=row_count,
        )


def _measure_partition(partition: Any) -> tuple[int, bool]:
    """Return the length of the pandas `partition`, and whether its index is sorted."""
    return len(partition), partition.index.is_monotonic_increasing


def _assign_series(names: Sequence[str], frame: Any, *series: Any) -> Any:
    """Return the pandas `frame` with `series` added by position, as the columns `names`.

    Raise `DataError` if the index of a series overlaps that of `frame` without being equal to it.
    """
    for name, values in zip(names, series, strict=True):
        index = getattr(values, "index", frame.index)
        if not index.equals(frame.index) and index.isin(frame.index).any():
            raise DataError(
                "{name} has row labels of the Dask frame, but in another order. Make it a column "
                "of the frame before any sort or shuffle, and give its name.",
                code="index_order_mismatch",
                name=name,
            )
        frame = frame.assign(**{name: getattr(values, "array", values)})
    return frame


def _build_partition_source(series_names: Sequence[str], *arrays: Any) -> FrameSource:
    """Return the source of a frame and its series. A further array gives the rows' numbers."""
    array_count = len(series_names) + 1
    source = build_frame_source(_assign_series(series_names, *arrays[:array_count]))
    return FilteredFrameSource(source, arrays[-1]) if len(arrays) > array_count else source


def _build_frame_table(
    series_names: Sequence[str], schema: Schema, read_options: ReadOptions, *arrays: Any
) -> Table:
    """Build the table of one frame partition, whose columns are read as `schema` specifies."""
    source = _build_partition_source(series_names, *arrays)
    columns = {column.name: schema.columns[column.name] for column in source.columns}
    return TypedTable([source], read_options, known_schema=schema._replace(columns=columns))


def _build_array_table(
    vector_names: list[str], column_names: Sequence[str] | None, matrix: Any, *vectors: Any
) -> Table:
    return ArrayTable(matrix, dict(zip(vector_names, vectors, strict=True)), column_names)


def _list_distinct_cells(name: str, series_names: Sequence[str], *arrays: Any) -> list[str]:
    source = build_frame_source(_assign_series(series_names, *arrays))
    return list(source.iter_distinct_cells(name))


def _list_evidence_cells(names: list[str], series_names: Sequence[str], *arrays: Any) -> list[Any]:
    source = _build_partition_source(series_names, *arrays)
    return list(source.iter_evidence_cells(names))


def _take_first_rows(*arrays: Any) -> list[Any]:
    return [getattr(array, "iloc", array)[:_HEAD_ROWS].copy() for array in arrays]


def _iter_partition_batches(
    build_table: Callable[..., Table], column_types: ColumnTypes, partition_index: int, *arrays: Any
) -> Iterator[Batch]:
    """Yield the batches of one partition, with row numbers that also encode `partition_index`."""
    table = build_table(*arrays)
    if not table.row_count:
        return
    offset = partition_index * _ROW_NUMBERS_PER_PARTITION
    try:
        for batch in table.iter_batches(column_types):
            numbers = batch.row_numbers
            if isinstance(numbers, range):
                numbers = range(offset + numbers.start, offset + numbers.stop)
            else:
                numbers = offset + numbers
            yield replace(batch, row_numbers=numbers)
    except DataError as error:
        raise DataError(
            "In partition {partition:,}: {reason}",
            code=error.code,
            **{**error.details, "partition": partition_index, "reason": error.args[0]},
        ) from None


def _visit_partition[T](visit: PartitionVisitor[T], read: Any, index: int, *arrays: Any) -> T:
    return visit(index, read(index, *arrays))
