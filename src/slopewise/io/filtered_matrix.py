"""The rows of a matrix that `--where` keeps. `filtered_sources` has those of files and frames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from slopewise.io.batch import Batch
from slopewise.io.table import ColumnTypes, PartitionReader, Table, TableWrapper
from slopewise.linalg.arrays import BoolArray

_HEAD_ROWS = 256


class RowCondition(Protocol):
    """A test of each row by its own values. It can be pickled and sent to a worker."""

    @property
    def column_types(self) -> ColumnTypes:
        """The columns that `compute_mask` reads."""

    def compute_mask(self, batch: Batch) -> BoolArray:
        """Return the mask of the rows of `batch` to keep."""


class FilteredMatrixTable(TableWrapper):
    """The rows of a matrix, in memory or in Dask, for which `condition` holds.

    `row_count` is their number, and `notes` describe the selection.
    """

    is_matrix = True

    def __init__(
        self, inner: Table, condition: RowCondition, row_count: int, notes: Sequence[str]
    ) -> None:
        super().__init__(inner)
        self.is_sparse = inner.is_sparse
        self.is_distributed = inner.is_distributed
        self.vectors = inner.vectors
        self.row_count: int = row_count
        self._condition = condition
        self._notes = notes

    def wrap_table(self, inner: Table) -> Table:
        return FilteredMatrixTable(inner, self._condition, self.row_count, self._notes)

    def read_head(self, column_types: ColumnTypes) -> Batch:
        """Return the first rows that are kept, of the first batch that has any."""
        batch = next(self.iter_batches(column_types))
        return batch.take_rows(slice(0, _HEAD_ROWS))

    def list_partitions(
        self, column_types: ColumnTypes, *, cells: bool = False
    ) -> Sequence[PartitionReader]:
        def read_kept_rows(read_partition: PartitionReader) -> Iterator[Batch]:
            return _iter_kept_rows(self._condition, column_types, read_partition())

        readers = self.inner.list_partitions(self._add_condition_columns(column_types))
        return [partial(read_kept_rows, reader) for reader in readers]

    def reduce_partitions[T](
        self,
        column_types: ColumnTypes,
        function: Callable[[int, Iterator[Batch]], T],
        merge: Callable[[T, T], T],
    ) -> T:
        select_rows = partial(_iter_kept_rows, self._condition, column_types)
        return self.inner.reduce_partitions(
            self._add_condition_columns(column_types),
            lambda index, batches: function(index, select_rows(batches)),
            merge,
        )

    def build_notes(self, column_types: ColumnTypes) -> list[str]:
        return [*self._notes, *super().build_notes(column_types)]

    def _add_condition_columns(self, column_types: ColumnTypes) -> ColumnTypes:
        """Return the columns to read. A matrix gives a text column as numbers too."""
        condition_types = self._condition.column_types
        text_types = {name: kind for name, kind in condition_types.items() if kind == "text"}
        return {**condition_types, **column_types, **text_types}


def _iter_kept_rows(
    condition: RowCondition, column_types: ColumnTypes, batches: Iterator[Batch]
) -> Iterator[Batch]:
    """Yield the rows of `batches` that `condition` keeps, with the labels of `column_types`."""
    for batch in batches:
        if len(indices := np.flatnonzero(condition.compute_mask(batch))):
            labels = {
                name: column
                for name, column in batch.labels.items()
                if column_types.get(name) == "text"
            }
            yield replace(batch, labels=labels).take_rows(indices)
