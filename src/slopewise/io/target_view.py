"""A table with several targets, as one fit sees it: without the targets of the other fits."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from slopewise.errors import OptionError
from slopewise.io.batch import Batch, MatrixColumns
from slopewise.io.names import match_name
from slopewise.io.schema import Column, Schema
from slopewise.io.table import ColumnTypes, PartitionReader, Table, TableWrapper
from slopewise.linalg.arrays import move_to_device
from slopewise.text import quote_text


class TargetColumns(NamedTuple):
    """Which targets a `TargetView` hides, and what its batches hold instead."""

    hidden: frozenset[str]
    carried: tuple[str, ...] = ()
    """The hidden columns that every batch holds, although no fit can request them."""
    placeholder: str | None = None
    """The name of an added column of zeros, which is the target of a scan for all targets."""

    def convert_types(self, column_types: ColumnTypes) -> ColumnTypes:
        """Return the columns to read from the inner table."""
        requested = {name: kind for name, kind in column_types.items() if name != self.placeholder}
        return requested | dict.fromkeys(self.carried, "number")

    def convert_batch(self, batch: Batch) -> Batch:
        """Return `batch` with the placeholder, and without hidden vectors that are not carried."""
        numbers, zeros = batch.numbers, np.broadcast_to(0.0, len(batch))
        if not isinstance(numbers, MatrixColumns):
            added = {self.placeholder: zeros} if self.placeholder else {}
            return replace(batch, numbers={**numbers, **added})
        unread = self.hidden.difference(self.carried)
        vectors = {name: values for name, values in numbers.vectors.items() if name not in unread}
        if self.placeholder:
            vectors[self.placeholder] = move_to_device(zeros, numbers.matrix.array)
        return replace(batch, numbers=replace(numbers, vectors=vectors))

    def iter_converted(self, read_partition: PartitionReader) -> Iterator[Batch]:
        return map(self.convert_batch, read_partition())


class TargetView(TableWrapper):
    """The rows of `inner`, with the columns that `target_columns` describes."""

    def __init__(self, inner: Table, target_columns: TargetColumns) -> None:
        super().__init__(inner)
        self._target_columns = target_columns
        hidden, _carried, placeholder = target_columns
        self.is_matrix, self.is_sparse = inner.is_matrix, inner.is_sparse
        self.is_distributed, self.has_stable_order = inner.is_distributed, inner.has_stable_order
        self.vectors = {name: value for name, value in inner.vectors.items() if name not in hidden}
        self.columns = tuple(column for column in inner.columns if column.name not in hidden)
        if placeholder:
            self.columns += (Column(placeholder, "number"),)

    def wrap_table(self, inner: Table) -> Table:
        return TargetView(inner, self._target_columns)

    def read_head(self, column_types: ColumnTypes) -> Batch:
        head = super().read_head(self._target_columns.convert_types(column_types))
        self.row_count = self.inner.row_count
        return self._target_columns.convert_batch(head)

    def list_partitions(
        self, column_types: ColumnTypes, *, cells: bool = False
    ) -> Sequence[PartitionReader]:
        columns = self._target_columns
        readers = self.inner.list_partitions(columns.convert_types(column_types), cells=cells)
        return [partial(columns.iter_converted, reader) for reader in readers]

    def iter_batches(self, column_types: ColumnTypes, *, cells: bool = False) -> Iterator[Batch]:
        columns = self._target_columns
        with self.wrap_schema_changes():
            batches = self.inner.iter_batches(columns.convert_types(column_types), cells=cells)
            yield from map(columns.convert_batch, batches)

    def reduce_partitions[T](
        self,
        column_types: ColumnTypes,
        function: Callable[[int, Iterator[Batch]], T],
        merge: Callable[[T, T], T],
    ) -> T:
        columns = self._target_columns
        with self.wrap_schema_changes():
            return self.inner.reduce_partitions(
                columns.convert_types(column_types),
                lambda index, batches: function(index, map(columns.convert_batch, batches)),
                merge,
            )

    def get_schema(self, names: Iterable[str]) -> Schema:
        placeholder = self._target_columns.placeholder
        return self.inner.get_schema(name for name in names if name != placeholder)

    def build_notes(self, column_types: ColumnTypes) -> list[str]:
        return self.inner.build_notes(self._target_columns.convert_types(column_types))

    def resolve_name(self, text: str, candidates: Collection[str]) -> str:
        """Resolve `text` as any table does, but raise `OptionError` if it names a hidden target."""
        if text not in candidates:
            name = match_name(text, self.inner.column_names)
            if name in self._target_columns.hidden:
                raise OptionError(
                    "{name} is the target, so it cannot have another role too.",
                    code="target_has_other_role",
                    name=quote_text(str(name)),
                )
        return super().resolve_name(text, candidates)
