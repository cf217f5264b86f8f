"""The mergeable statistics of every group, which grow as new groups appear."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slopewise.errors import DataError
from slopewise.io.labels import concatenate_levels
from slopewise.linalg.arrays import IndexArray
from slopewise.linalg.group_moments import GroupMoments, WeightedColumns
from slopewise.model.grouped.keys import BatchGroups, KeyIndex, compute_group_keys
from slopewise.thresholds import get_thresholds


class GroupedRows(NamedTuple):
    """The rows of one batch, before they are accumulated."""

    groups: BatchGroups
    column_sets: Sequence[WeightedColumns]
    level_codes: Sequence[IndexArray] = ()
    """For each category, each row's index among the levels of all categories."""
    level_count: int = 0
    dropped_levels: list[NDArray[Any]] | None = None
    """The `BatchGroups.levels` of the dropped rows, whose groups may have no other rows."""
    extra_cells: int = 0
    """The memory that each group will need beyond its totals, in float64 values."""

    @property
    def cells_per_group(self) -> int:
        shapes = (GroupMoments.get_record_shape(part.column_count) for part in self.column_sets)
        return sum(height * width for height, width in shapes) + self.level_count + self.extra_cells


class GroupTotals:
    """The moments and level counts of each group, in the order in which the groups appeared."""

    def __init__(self, rows: GroupedRows) -> None:
        """Create empty totals for rows that have the columns of `rows`."""
        self.moments = [GroupMoments(columns.column_count) for columns in rows.column_sets]
        """These, and the other arrays, may have spare capacity beyond the last group."""
        self.level_counts = np.zeros((0, rows.level_count), np.intp)
        self.row_counts = np.zeros(0, np.intp)
        self._key_index = KeyIndex.from_keys(np.zeros(0, np.uint64))
        self._level_parts: list[list[NDArray[Any]]] = []
        self._max_group_count = get_thresholds().max_group_cells // rows.cells_per_group

    def __len__(self) -> int:
        return len(self._key_index.indices)

    @property
    def levels(self) -> list[NDArray[Any]]:
        """For each grouping column, the level of each group."""
        return list(map(concatenate_levels, zip(*self._level_parts, strict=True)))

    def add_rows(self, rows: GroupedRows) -> None:
        indices, row_groups = self._register_groups(rows.groups.levels), rows.groups.rows
        self.row_counts[indices] += row_groups.counts
        for moments, columns in zip(self.moments, rows.column_sets, strict=True):
            moments.add_rows(columns, row_groups, indices)
        for level_codes in rows.level_codes:
            cells = indices[row_groups.codes] * rows.level_count + level_codes
            np.add.at(self.level_counts.reshape(-1), cells, 1)
        if rows.dropped_levels is not None:
            self._register_groups(rows.dropped_levels)

    def add_totals(self, other: GroupTotals) -> None:
        if not len(other):
            return
        indices, used = self._register_groups(other.levels), slice(len(other))
        for moments, other_moments in zip(self.moments, other.moments, strict=True):
            moments.add_groups(indices, other_moments.take_groups(used))
        self.row_counts[indices] += other.row_counts[used]
        self.level_counts[indices] += other.level_counts[used]

    def _register_groups(self, levels: list[NDArray[Any]]) -> IndexArray:
        """Return the index of each group that has these `levels`, and append the new ones.

        Raises `DataError`, before it allocates, if they would exceed `max_group_cells`.
        """
        keys = compute_group_keys(levels)
        indices = self._key_index.find_indices(keys)
        if not (is_new := indices < 0).any():
            return indices
        group_count = len(self) + int(is_new.sum())
        if group_count > self._max_group_count:
            raise DataError(
                "There are over {max_count:,} groups, the most that fit in {size:.3g} GB with "
                "these terms and options. Use fewer terms, or select some groups with --where.",
                code="too_many_groups",
                max_count=self._max_group_count,
                size=get_thresholds().max_group_cells * 8 / 2**30,
            )
        if group_count > (capacity := len(self.row_counts)):
            self._grow_to(min(max(group_count, 2 * capacity), self._max_group_count))
        indices[is_new] = np.arange(len(self), group_count)
        self._key_index = self._key_index.append_keys(keys[is_new])
        self._level_parts.append([values[is_new] for values in levels])
        return indices

    def _grow_to(self, capacity: int) -> None:
        added_count = capacity - len(self.row_counts)
        self.row_counts = np.append(self.row_counts, np.zeros(added_count, np.intp))
        added_counts = np.zeros((added_count, self.level_counts.shape[1]), np.intp)
        self.level_counts = np.concatenate([self.level_counts, added_counts])
        for moments in self.moments:
            moments.grow_to(capacity)


type PartialTotals = GroupTotals | GroupedRows
"""The result of a batch, or of several."""


def reduce_rows(rows: GroupedRows) -> PartialTotals:
    """Return the totals of `rows` if merging those is cheap, or else the rows themselves.

    Where most rows have a group of their own, totals for each batch would be larger than the rows.
    """
    counts = rows.groups.rows.counts
    is_cheap = len(counts) * rows.cells_per_group <= counts.sum()
    return to_totals(rows) if is_cheap else rows


def to_totals(partial: PartialTotals) -> GroupTotals:
    if isinstance(partial, GroupTotals):
        return partial
    totals = GroupTotals(partial)
    totals.add_rows(partial)
    return totals


def merge_totals(
    earlier: PartialTotals | None, later: PartialTotals | None
) -> PartialTotals | None:
    """Return the totals of both, which may be `earlier` modified in place."""
    if earlier is None or later is None:
        return later if earlier is None else earlier
    totals = to_totals(earlier)
    if isinstance(later, GroupTotals):
        totals.add_totals(later)
    else:
        totals.add_rows(later)
    return totals
