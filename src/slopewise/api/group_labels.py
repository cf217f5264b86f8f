"""Group labels that are passed as arrays, beside the table.

A table's vectors hold numbers, so text passes through it as codes, and is restored in each batch.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slopewise.api.inputs import is_dask_collection
from slopewise.io.batch import Batch
from slopewise.io.cells.label_vectors import convert_to_labels
from slopewise.io.labels import Labels
from slopewise.io.readers.array_conversion import to_vector
from slopewise.io.readers.frames import to_column_array
from slopewise.io.schema import Column
from slopewise.io.table import ColumnTypes, PartitionReader, Table, TableWrapper
from slopewise.linalg.arrays import is_on_device

type LevelsByColumn = Mapping[str, tuple[str, ...]]


def encode_text_labels(vectors: dict[str, Any], names: Sequence[str]) -> LevelsByColumn:
    """Replace with codes those of the `vectors` `names` that are not numbers. Return the levels."""
    levels_by_column = {}
    for name in vectors.keys() & set(names):
        labels = vectors[name]
        if is_dask_collection(labels) or is_on_device(labels):
            continue
        column = np.ravel(labels) if getattr(labels, "ndim", 1) > 1 else labels
        vectors[name] = vector = to_vector(to_column_array(name, column))
        if not (isinstance(vector, np.ndarray) and vector.dtype.kind in "biuf"):
            source = Column(name, "text", levels=("NA",))
            codes, levels_by_column[name] = convert_to_labels(vector, source).to_text()
            vectors[name] = np.where(codes < 0, np.nan, codes)
    return levels_by_column


def decode_text_labels(table: Table, levels_by_column: LevelsByColumn) -> Table:
    """Return `table` with the text of the codes that `encode_text_labels` gave."""
    return _DecodedTable(table, levels_by_column) if levels_by_column else table


class _DecodedTable(TableWrapper):
    def __init__(self, inner: Table, levels_by_column: LevelsByColumn) -> None:
        super().__init__(inner)
        self.is_matrix, self.is_sparse = inner.is_matrix, inner.is_sparse
        self.vectors, self.is_distributed = inner.vectors, inner.is_distributed
        self.columns = tuple(
            column._replace(kind="text") if column.name in levels_by_column else column
            for column in inner.columns
        )
        self._levels_by_column = levels_by_column
        self._decode_batch = partial(_decode_batch, levels_by_column)

    def wrap_table(self, inner: Table) -> Table:
        return _DecodedTable(inner, self._levels_by_column)

    def read_head(self, column_types: ColumnTypes) -> Batch:
        return self._decode_batch(super().read_head(column_types))

    def list_partitions(
        self, column_types: ColumnTypes, *, cells: bool = False
    ) -> Sequence[PartitionReader]:
        return [partial(self._iter_decoded_batches, column_types)]

    def reduce_partitions[T](
        self,
        column_types: ColumnTypes,
        function: Callable[[int, Iterator[Batch]], T],
        merge: Callable[[T, T], T],
    ) -> T:
        decode_batch = self._decode_batch
        with self.wrap_schema_changes():
            return self.inner.reduce_partitions(
                column_types, lambda i, batches: function(i, map(decode_batch, batches)), merge
            )

    def _iter_decoded_batches(self, column_types: ColumnTypes) -> Iterator[Batch]:
        with self.wrap_schema_changes():
            yield from map(self._decode_batch, self.inner.iter_batches(column_types))


def _decode_batch(levels_by_column: LevelsByColumn, batch: Batch) -> Batch:
    labels = dict(batch.labels)
    for name in levels_by_column.keys() & labels.keys():
        # A non-negative integer is its own code.
        labels[name] = Labels(labels[name].codes, levels_by_column[name])
    return replace(batch, labels=labels)
