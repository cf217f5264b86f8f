"""Matrices and vectors as tables, without copying them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from slopewise.errors import DataError
from slopewise.i18n import N_
from slopewise.io.batch import Batch, MatrixColumns
from slopewise.io.device_arrays import prepare_device_array
from slopewise.io.labels import Labels
from slopewise.io.schema import Column, Schema
from slopewise.io.table import ColumnKind, ColumnTypes, PartitionReader, Table, TableWrapper
from slopewise.linalg.arrays import is_on_device, is_sparse, move_to_device, take_rows, to_host
from slopewise.linalg.storage import wrap_array
from slopewise.linalg.tiling import ROW_ALIGNMENT
from slopewise.text import format_count, format_list, quote_text
lazy from slopewise.io.cells.label_vectors import convert_to_labels

_HEAD_ROWS = 256


def as_numeric_array(values: Any, name: str) -> Any:
    """Return `values` as an array of real numbers, with NaN where masked; if possible, uncopied.

    Raise `DataError`, which refers to the array by `name`, if it cannot be converted.
    """
    if is_on_device(values):
        values = prepare_device_array(values, name)
        if is_on_device(values):
            return values
    if is_sparse(values):
        values = values.tocsr()
        if not values.has_canonical_format:
            values = values.copy()
            values.sum_duplicates()
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        array = values if is_sparse(values) else np.asarray(values)
        if array.dtype.kind in "OSU":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            "{name} cannot be converted to a numeric array ({error}). For text columns, pass a "
            "data frame.",
            code="array_not_numeric",
            name=name,
            error=error,
        ) from None
    if array.dtype.kind not in "biuf":
        raise DataError(
            "{name} has dtype {dtype}. Pass real numbers, or a data frame.",
            code="invalid_dtype",
            name=name,
            dtype=array.dtype,
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def as_vector(values: Any, name: str, row_count: int | None) -> Any:
    """Return `values` as a numeric vector. Raise `DataError` unless it has `row_count` values."""
    vector = as_numeric_array(values.toarray() if is_sparse(values) else values, name)
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise DataError(
            "{name} has shape {shape}, but must have one number for each row. For several "
            "targets, use fit_targets.",
            code="invalid_shape",
            name=name,
            shape=tuple(vector.shape),
        )
    if row_count is not None and vector.shape[0] != row_count:
        raise _build_length_error(name, vector.shape[0], row_count)
    return vector


class ArrayTable(Table):
    """A matrix and named `vectors` as a table. The default `names` are x1, x2 and so on."""

    default_name = N_("the array")
    has_header = False
    is_matrix = True
    row_count: int

    def __init__(
        self, matrix: Any, vectors: Mapping[str, Any], names: Sequence[str] | None = None
    ) -> None:
        matrix = as_numeric_array(matrix, "X")
        if matrix.ndim == 1:
            matrix = matrix.reshape(-1, 1).tocsr() if is_sparse(matrix) else matrix[:, None]
        if matrix.ndim != 2 or not matrix.shape[1]:
            raise DataError(
                "X must be a 2D array with at least one column; got shape {shape}.",
                code="invalid_shape",
                shape=tuple(matrix.shape),
            )
        self.row_count, column_count = matrix.shape
        if names is not None:
            _validate_names(names, column_count, vectors)
        self._column_indices, self.columns = _build_columns(
            column_count, names and tuple(names), tuple(vectors)
        )
        self._matrix = wrap_array(matrix)
        self.is_sparse = self._matrix.is_sparse
        self.vectors: dict[str, Any] = {}
        for name, values in vectors.items():
            vector = as_vector(values, name, self.row_count)
            if not (is_on_device(vector) and is_on_device(matrix)):
                vector = move_to_device(to_host(vector), matrix)
            self.vectors[name] = vector

    def get_schema(self, names: Iterable[str]) -> Schema:
        return Schema(has_header=self.has_header)  # All columns hold plain numbers.

    def read_head(self, column_types: ColumnTypes) -> Batch:
        return self._make_batch_reader(column_types)(0, min(_HEAD_ROWS, self.row_count))

    def list_partitions(
        self, column_types: ColumnTypes, *, cells: bool = False
    ) -> Sequence[PartitionReader]:
        return [partial(self._iter_array_batches, column_types)]

    def _iter_array_batches(self, column_types: ColumnTypes) -> Iterator[Batch]:
        """Yield all rows, in batches of nearly equal size."""
        is_view = self._column_indices.keys() <= column_types.keys()
        max_rows = self._matrix.choose_batch_rows(is_view=is_view)
        batch_count = -(-self.row_count // max(max_rows, 1))
        if batch_count > 1:
            batch_count += batch_count % 2  # An even number balances the load on two cores.
        alignment = ROW_ALIGNMENT if max_rows > 8 * ROW_ALIGNMENT else 1
        starts = (
            self.row_count * index // batch_count // alignment * alignment
            for index in range(batch_count)
        )
        read_batch = self._make_batch_reader(column_types)
        yield from starmap(read_batch, pairwise([*starts, self.row_count]))

    def _make_batch_reader(self, column_types: ColumnTypes) -> Callable[[int, int], Batch]:
        """Return a function that reads rows `start:stop`, as a view if all columns are read."""
        text_names = [name for name, kind in column_types.items() if kind == "text"]
        all_columns = MatrixColumns(self._matrix, self._column_indices, self.vectors)
        all_rows = Batch(range(1, self.row_count + 1), all_columns)
        subset_names = []  # Stays empty if all columns are read.
        if not self._column_indices.keys() <= column_types.keys():
            subset_names = [name for name in self._column_indices if name in column_types]

        def read_batch(start: int, stop: int) -> Batch:
            is_whole_table = stop - start == self.row_count
            batch = all_rows if is_whole_table else all_rows.take_rows(slice(start, stop))
            numbers = batch.numbers
            if (
                subset_names
                and isinstance(numbers, MatrixColumns)
                and (matrix := numbers.select_columns(subset_names))
            ):
                indices = {name: index for index, name in enumerate(subset_names)}
                numbers = MatrixColumns(matrix, indices, numbers.vectors)
            labels = {name: _as_labels(to_host(numbers[name])) for name in text_names}
            return Batch(batch.row_numbers, numbers, labels)

        return read_batch


class TableWithVectors(TableWrapper):
    """A table with further columns passed as arrays, such as the target or weights."""

    def __init__(self, table: Table, vectors: Mapping[str, Any]) -> None:
        super().__init__(table)
        if not table.has_stable_order:
            raise DataError(
                "The query gives its rows in no fixed order, so {vectors} cannot be matched "
                "to them. Join it into the query and give its name, or sort the query by a "
                "unique key.",
                code="unordered_query",
                vectors=format_list(vectors),
            )
        self.vectors = {
            name: to_host(as_vector(values, name, table.row_count))
            for name, values in vectors.items()
        }
        inner_columns = (column for column in table.columns if column.name not in vectors)
        self.columns = (*inner_columns, *(Column(name, "number") for name in vectors))

    def wrap_table(self, inner: Table) -> Table:
        return TableWithVectors(inner, self.vectors)

    def read_head(self, column_types: ColumnTypes) -> Batch:
        head = super().read_head(self._select_inner_columns(column_types))
        return self._add_vectors(head, 0, column_types)

    def list_partitions(
        self, column_types: ColumnTypes, *, cells: bool = False
    ) -> Sequence[PartitionReader]:
        return [partial(self._iter_extended_batches, column_types)]

    def build_notes(self, column_types: ColumnTypes) -> list[str]:
        return self.inner.build_notes(self._select_inner_columns(column_types))

    def _select_inner_columns(self, column_types: ColumnTypes) -> dict[str, ColumnKind]:
        return {name: kind for name, kind in column_types.items() if name not in self.vectors}

    def _iter_extended_batches(self, column_types: ColumnTypes) -> Iterator[Batch]:
        """Yield the inner batches with the vectors. Raise `DataError` if the lengths differ."""
        start = 0
        with self.wrap_schema_changes():
            for batch in self.inner.iter_batches(self._select_inner_columns(column_types)):
                yield self._add_vectors(batch, start, column_types)
                start += len(batch)
        for name, vector in self.vectors.items():
            if len(vector) != start:
                raise _build_length_error(name, len(vector), start)

    def _add_vectors(self, batch: Batch, start: int, column_types: ColumnTypes) -> Batch:
        """Return `batch` with the requested vectors, sliced from the row index `start`."""
        numbers, labels = dict(batch.numbers), dict(batch.labels)
        for name in self.vectors.keys() & column_types.keys():
            values = take_rows(self.vectors[name], slice(start, start + len(batch)))
            if len(values) < len(batch):
                raise DataError(
                    "{name} has fewer values than {table} has rows.",
                    code="length_mismatch",
                    name=quote_text(name),
                    table=self.name,
                )
            if column_types[name] == "text":
                labels[name] = _as_labels(values)
            else:
                numbers[name] = values
        return Batch(batch.row_numbers, numbers, labels, unparsed_mask=batch.unparsed_mask)


def _validate_names(names: Sequence[str], column_count: int, vector_names: Iterable[str]) -> None:
    """Raise `DataError` unless `names` has one unique name for each column of the matrix."""
    if len(names) != column_count:
        raise DataError(
            "--names has {names}, but X has {columns}. Give one name for each column.",
            code="name_count_mismatch",
            names=format_count(len(names), "name"),
            columns=format_count(column_count, "column"),
        )
    name, count = Counter([*names, *vector_names]).most_common(1)[0]
    if count > 1:
        raise DataError(
            "Two columns are named {name}. Give unique names in --names.",
            code="duplicate_column_name",
            name=quote_text(name),
        )


@lru_cache(maxsize=8)
def _build_columns(
    column_count: int, names: tuple[str, ...] | None, vector_names: tuple[str, ...]
) -> tuple[dict[str, int], tuple[Column, ...]]:
    """Return the index of each matrix column by name, and all columns including the vectors."""
    matrix_names = names or [f"x{index + 1}" for index in range(column_count)]
    columns = tuple(Column(name, "number") for name in (*matrix_names, *vector_names))
    return {name: index for index, name in enumerate(matrix_names)}, columns


def _as_labels(values: Any) -> Labels:
    return convert_to_labels(values, Column(""))


def _build_length_error(name: str, value_count: int, row_count: int) -> DataError:
    return DataError(
        "{name} has {values}, but there are {rows}. Pass one value for each row.",
        code="length_mismatch",
        name=name,
        values=format_count(value_count, "value"),
        rows=format_count(row_count, "row"),
    )
