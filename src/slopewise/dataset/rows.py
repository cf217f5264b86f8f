"""Passes over the training rows of a table, on threads or on a cluster's workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from slopewise.concurrency.threads import map_in_order
from slopewise.dataset.row_filter import FilteredBatch, RowFilter, TableBlock
from slopewise.dataset.split import group_rows_by_fold
from slopewise.formula.design import Design
from slopewise.io.batch import Batch
from slopewise.io.table import Table
from slopewise.linalg.dataset import Dataset, InMemoryDataset, Merge, merge_by_key
from slopewise.linalg.fold_grams import FoldGrams
from slopewise.linalg.gram import AffineBasis
from slopewise.thresholds import get_thresholds

type TableDataset = Dataset[TableBlock]
type BatchVisitor = Callable[[RowFilter, FilteredBatch], Any]


@dataclass(frozen=True, eq=False)
class StreamingDataset:
    """The training rows, read from their table on each pass."""

    table: Table
    row_filter: RowFilter

    @property
    def design(self) -> Design:
        return self.row_filter.design

    def __iter__(self) -> Iterator[TableBlock]:
        self.table.validate_unchanged()
        for filtered in self._iter_filtered_batches():
            if len(batch := self.row_filter.select_rows(filtered)):
                yield self.row_filter.build_block(batch)

    def reduce[T](self, function: Callable[[TableBlock], T], merge: Merge = add) -> T:
        result: T = self.reduce_batches(partial(_visit_block, function), merge)
        return result

    def reduce_batches(self, visit: BatchVisitor, merge: Merge = add) -> Any:
        """Apply `visit` to every filtered batch, and `merge` all results but None in row order."""
        table, row_filter, merge = self.table, self.row_filter, partial(_merge_optional, merge)
        table.validate_unchanged()
        if table.is_distributed:
            reduce_partition = partial(_reduce_partition, row_filter, visit, merge)
            return table.reduce_partitions(row_filter.column_types, reduce_partition, merge)
        results = map_in_order(partial(visit, row_filter), self._iter_filtered_batches())
        return reduce(merge, results, None)

    def compute_fold_grams(self, basis: AffineBasis | dict[int, AffineBasis]) -> FoldGrams:
        """Accumulate each fold in one pass: in a common `basis`, or each in its own."""
        folds: FoldGrams = self.reduce_batches(partial(_visit_folds, basis), merge_fold_grams)
        return folds

    def with_design(self, design: Design) -> StreamingDataset:
        """Return the same rows, encoded by a `design` that has some of the terms."""
        if design is self.design:
            return self
        within = self.row_filter.within and self.row_filter.within.select_terms(design.terms)
        return StreamingDataset(self.table, replace(self.row_filter, design=design, within=within))

    def cache_in_memory(self, row_count: int) -> TableDataset:
        """Return the `row_count` rows in memory if they fit, and otherwise this dataset."""
        table, max_bytes = self.table, get_thresholds().max_cached_bytes
        is_too_large = 16 * row_count * len(self.design.inputs) > max_bytes
        if table.is_distributed or (is_too_large and not table.is_matrix):
            return self
        blocks, byte_count = [], 0
        for block in self:
            blocks.append(replace(block, x=block.x.compact_storage()))
            byte_count += 0 if table.is_sparse else block.x.owned_bytes
            if byte_count > max_bytes:
                return self
        return InMemoryDataset(blocks)

    def _iter_filtered_batches(self) -> Iterator[FilteredBatch]:
        return self.row_filter.filter_batches(self.table.iter_batches(self.row_filter.column_types))


def compute_batch_grams(
    basis: AffineBasis | dict[int, AffineBasis],
    row_filter: RowFilter,
    filtered: FilteredBatch,
    training_rows: Batch,
) -> FoldGrams:
    """Return the Gram statistics of each fold among the `training_rows` of a filtered batch."""
    block = row_filter.build_block(training_rows)
    if isinstance(basis, AffineBasis) and not row_filter.split.fold_count:
        return {0: block.compute_gram(basis)}
    return {
        fold: block.take_rows(rows).compute_gram(basis[fold] if isinstance(basis, dict) else basis)
        for fold, rows in group_rows_by_fold(row_filter.assign_folds(filtered)).items()
    }


def merge_fold_grams[G](earlier: dict[int, G], later: dict[int, G]) -> dict[int, G]:
    with np.errstate(all="ignore"):  # non-finite values are reported after the pass
        return merge_by_key(earlier, later)


def _visit_folds(
    basis: AffineBasis | dict[int, AffineBasis], row_filter: RowFilter, filtered: FilteredBatch
) -> FoldGrams | None:
    batch = row_filter.select_rows(filtered)
    return compute_batch_grams(basis, row_filter, filtered, batch) if len(batch) else None


def _visit_block(
    function: Callable[[TableBlock], Any], row_filter: RowFilter, filtered: FilteredBatch
) -> Any:
    batch = row_filter.select_rows(filtered)
    return function(row_filter.build_block(batch)) if len(batch) else None


def _merge_optional(merge: Merge, earlier: Any, later: Any) -> Any:
    if earlier is None or later is None:
        return later if earlier is None else earlier
    return merge(earlier, later)


def _reduce_partition(
    row_filter: RowFilter,
    visit: BatchVisitor,
    merge: Merge,
    partition: int,
    batches: Iterator[Batch],
) -> Any:
    """Visit and merge the batches of one partition, on a worker."""
    filtered_batches = row_filter.filter_batches(batches, partition)
    return reduce(merge, (visit(row_filter, filtered) for filtered in filtered_batches), None)
