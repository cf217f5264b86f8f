"""A table of some rows of another, which are held in memory as one batch."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np

from slopewise.io.batch import Batch
from slopewise.io.labels import Labels
from slopewise.io.schema import ColumnTypes
from slopewise.io.table import PartitionReader, Table, TableWrapper
from slopewise.linalg.arrays import to_host
from slopewise.thresholds import get_thresholds
lazy from slopewise.io.cells.label_vectors import convert_to_labels


class BatchTable(TableWrapper):
    """The rows `batch`, with the columns of `inner`. Any column not in `names` is all missing."""

    def __init__(self, inner: Table, batch: Batch, names: Collection[str]) -> None:
        super().__init__(inner)
        self.row_count, self.paths = len(batch), ()
        self.is_matrix, self.vectors = inner.is_matrix, inner.vectors
        self._batch, self._names = batch, names

    def wrap_table(self, inner: Table) -> Table:
        return BatchTable(inner, self._batch, self._names)

    def read_head(self, column_types: ColumnTypes) -> Batch:
        return self._read_batch(column_types).take_rows(slice(get_thresholds().head_rows))

    def list_partitions(
        self, column_types: ColumnTypes, *, cells: bool = False
    ) -> Sequence[PartitionReader]:
        return [partial(self._iter_partition, column_types)]

    def validate_unchanged(self) -> None:
        """Do nothing, since the rows are a copy."""

    def _iter_partition(self, column_types: ColumnTypes) -> Iterator[Batch]:
        yield self._read_batch(column_types)

    def _read_batch(self, column_types: ColumnTypes) -> Batch:
        """Return the columns `column_types`, converting numbers to labels where it asks."""
        batch, numbers, labels = self._batch, {}, {}
        for name, kind in column_types.items():
            is_present = name in self._names
            if is_present and name in batch.labels:
                labels[name] = batch.labels[name]
            elif kind != "text":
                missing = np.full(len(batch), np.nan)
                numbers[name] = to_host(batch.numbers[name]) if is_present else missing
            elif is_present:
                labels[name] = convert_to_labels(batch.numbers[name], self.find_column(name))
            else:
                labels[name] = Labels(np.full(len(batch), -1), ())
        return Batch(batch.row_numbers, numbers, labels)
