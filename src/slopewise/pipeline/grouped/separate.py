"""A table of each group's rows, for the groups that need a fit of their own.

Small groups are gathered into memory, as many in each pass as `max_cached_bytes` allows. A larger
group is read through a filter, so no group needs more memory than that.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slopewise.dataset.row_filter import FilteredBatch, RowFilter
from slopewise.dataset.rows import StreamingDataset
from slopewise.io.batch import Batch, concatenate_batches
from slopewise.io.labels import Labels
from slopewise.io.table import ColumnTypes, PartitionReader, Table, TableWrapper
from slopewise.linalg.arrays import IndexArray, to_host
from slopewise.linalg.row_groups import split_rows_by_code
from slopewise.model.grouped.keys import GroupKeys
from slopewise.thresholds import get_thresholds

_COPIES_OF_GATHERED_ROWS = 2


class _GroupSelection(NamedTuple):
    """Selects the usable rows of the groups `keys`. It holds no rows, so workers can apply it."""

    row_filter: RowFilter
    keys: GroupKeys

    def select_rows(self, usable: Batch) -> tuple[Batch, IndexArray]:
        """Return a copy of those `usable` rows, and the index in `keys` of each row's group."""
        indices = self.keys.encode_rows(usable)
        rows = np.flatnonzero(indices >= 0)
        batch = _select_columns(usable.take_rows(rows), self.row_filter.column_types)
        return batch, indices[rows]

    def filter_batches(
        self, batches: Iterator[Batch], column_types: ColumnTypes
    ) -> Iterator[Batch]:
        for filtered in self.row_filter.filter_batches(batches):
            if len(batch := self.select_rows(filtered.usable)[0]):
                yield _select_columns(batch, column_types)


class GroupTable(TableWrapper):
    """The usable rows of one group, with only the columns `names`.

    `head` is the first of those rows. If there are more, `selection` filters them from `inner`.
    """

    def __init__(
        self,
        inner: Table,
        names: frozenset[str],
        row_count: int,
        head: Batch,
        selection: _GroupSelection | None = None,
    ) -> None:
        super().__init__(inner)
        self.columns = tuple(column for column in inner.columns if column.name in names)
        self.row_count, self.vectors = row_count, inner.vectors
        self.is_distributed = inner.is_distributed and selection is not None
        self._names, self._head, self._selection = names, head, selection
        if selection is None:
            self.paths = ()

    def wrap_table(self, inner: Table) -> Table:
        return GroupTable(inner, self._names, self.row_count or 0, self._head, self._selection)

    def read_head(self, column_types: ColumnTypes) -> Batch:
        text_names = {name for name, kind in column_types.items() if kind == "text"}
        if not text_names <= self._head.labels.keys():  # A boolean target's levels are checked.
            return self.inner.read_head(column_types)
        head = self._head.take_rows(slice(get_thresholds().head_rows))
        return _select_columns(head, column_types)

    def list_partitions(
        self, column_types: ColumnTypes, *, cells: bool = False
    ) -> Sequence[PartitionReader]:
        return [partial(self._iter_group_batches, column_types)]

    def reduce_partitions[T](
        self,
        column_types: ColumnTypes,
        function: Callable[[int, Iterator[Batch]], T],
        merge: Callable[[T, T], T],
    ) -> T:
        selection = self._selection
        assert selection is not None
        visit = partial(_visit_partition, selection, column_types, function)
        return self.inner.reduce_partitions(selection.row_filter.column_types, visit, merge)

    def validate_unchanged(self) -> None:
        if self._selection is not None:
            self.inner.validate_unchanged()

    def _iter_group_batches(self, column_types: ColumnTypes) -> Iterator[Batch]:
        if (selection := self._selection) is None:
            return iter([_select_columns(self._head, column_types)])
        batches = self.inner.iter_batches(selection.row_filter.column_types)
        return selection.filter_batches(batches, column_types)


def iter_group_tables(
    dataset: StreamingDataset, keys: GroupKeys, row_counts: IndexArray, names: frozenset[str]
) -> Iterator[tuple[int, GroupTable]]:
    """Yield the index of each of `keys`, with the table of its rows, which `row_counts` counts."""
    row_bytes = 8 * _COPIES_OF_GATHERED_ROWS * (len(dataset.row_filter.column_types) + 2)
    max_rows = max(get_thresholds().max_cached_bytes // row_bytes, 1)
    for indices in _split_by_total(row_counts, max_rows):
        selection = _GroupSelection(dataset.row_filter, keys.take_groups(indices))
        is_gathered = row_counts[indices[0]] <= max_rows
        row_limit = max_rows if is_gathered else min(max_rows, get_thresholds().head_rows)
        batch, codes = _gather_rows(dataset, selection, row_limit)
        for code, rows in split_rows_by_code(codes):
            index = int(indices[code])
            row_count, head = int(row_counts[index]), batch.take_rows(rows)
            group_selection = None if is_gathered else selection
            yield index, GroupTable(dataset.table, names, row_count, head, group_selection)


def _split_by_total(row_counts: IndexArray, max_rows: int) -> Iterator[IndexArray]:
    """Yield runs of indices whose `row_counts` total at most `max_rows`, or else single indices."""
    totals, start = np.append(0, row_counts.cumsum()), 0
    while start < len(row_counts):
        stop = max(int(np.searchsorted(totals, totals[start] + max_rows, "right")) - 1, start + 1)
        yield np.arange(start, stop)
        start = stop


def _gather_rows(
    dataset: StreamingDataset, selection: _GroupSelection, row_limit: int
) -> tuple[Batch, IndexArray]:
    """Return about `row_limit` of the first selected rows, with their groups."""
    parts = dataset.reduce_batches(
        partial(_select_part, selection), partial(_join_parts, row_limit)
    )
    batches, codes = zip(*parts, strict=True)
    return concatenate_batches(batches), np.concatenate(codes)


def _select_part(
    selection: _GroupSelection, _row_filter: RowFilter, filtered: FilteredBatch
) -> list[tuple[Batch, IndexArray]] | None:
    part = selection.select_rows(filtered.usable) if len(filtered.usable) else None
    return [part] if part and len(part[0]) else None


def _join_parts(row_limit: int, earlier: list[Any], later: list[Any]) -> list[Any]:
    return earlier if sum(len(batch) for batch, _codes in earlier) >= row_limit else earlier + later


def _visit_partition[T](
    selection: _GroupSelection,
    column_types: ColumnTypes,
    function: Callable[[int, Iterator[Batch]], T],
    index: int,
    batches: Iterator[Batch],
) -> T:
    return function(index, selection.filter_batches(batches, column_types))


def _select_columns(batch: Batch, column_types: ColumnTypes) -> Batch:
    """Return the columns of `batch` that `column_types` names, on the host."""
    numbers, labels = {}, {}
    for name in column_types:
        if name not in batch.labels:
            numbers[name] = to_host(batch.numbers[name])
        else:
            labels[name] = _drop_unused_levels(batch.labels[name])
    return Batch(batch.row_numbers, numbers, labels)


def _drop_unused_levels(labels: Labels) -> Labels:
    """Return `labels` without unused levels if those are many, since a fit visits each level."""
    if isinstance(labels.levels, tuple) and len(labels.levels) > len(labels.codes):
        return Labels.from_cells(None if code < 0 else labels.levels[code] for code in labels.codes)
    return labels
