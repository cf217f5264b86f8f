"""Assignment of rows to cross-validation folds by a column of groups or of times."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from slopewise.dataset.quantiles import build_order_statistics
from slopewise.dataset.row_filter import FilteredBatch, RowFilter
from slopewise.dataset.rows import StreamingDataset
from slopewise.errors import DataError
from slopewise.io.batch import Batch
from slopewise.io.groups import compute_row_keys
from slopewise.linalg.arrays import FloatArray, IndexArray, as_dense
from slopewise.linalg.group_sums import GroupSums, KeyArray
from slopewise.linalg.hashing import hash_integers
from slopewise.text import quote_text


@dataclass(frozen=True, eq=False)
class GroupFoldAssigner:
    """Assigns all rows with the same value in `column` to the same fold."""

    column: str
    group_keys: KeyArray
    """The key of each group, sorted."""
    group_folds: IndexArray
    """The fold of each of `group_keys`."""
    trains_on_past = False

    @classmethod
    def from_dataset(
        cls, dataset: StreamingDataset, column: str, fold_count: int, seed: int
    ) -> GroupFoldAssigner:
        """Distribute the groups of `column` over `fold_count` folds. `seed` breaks ties in size.

        Raises `DataError` if there are fewer groups than folds.
        """
        keys, sizes = dataset.reduce_batches(partial(_count_group_rows, column)).combine_parts()
        if len(keys) < fold_count:
            raise DataError(
                "{fold_count:,} folds need as many groups, but {column} has {group_count:,}. "
                "Give a smaller --cv, or a column with more groups.",
                code="too_few_groups",
                fold_count=fold_count,
                column=quote_text(column),
                group_count=len(keys),
            )
        # To balance the K folds, assign by decreasing size in the order 0, …, K − 1, K − 1, …, 0.
        size_ranks = np.lexsort((hash_integers(seed, keys), -sizes[:, 0])).argsort()
        period = 2 * fold_count
        offsets = size_ranks % period
        return cls(column, keys, np.minimum(offsets, period - 1 - offsets))

    def __call__(self, batch: Batch) -> IndexArray:
        group_indices = np.searchsorted(self.group_keys, compute_row_keys(batch, self.column))
        # A group whose rows were all dropped has no key, and its fold does not matter.
        return self.group_folds.take(group_indices, mode="clip")


@dataclass(frozen=True, eq=False)
class TimeSeriesFoldAssigner:
    """Assigns rows to consecutive time intervals. Earlier rows get fold −1, and only train."""

    column: str
    fold_start_times: FloatArray
    trains_on_past = True

    @classmethod
    def from_dataset(
        cls, dataset: StreamingDataset, column: str, fold_count: int, seed: int
    ) -> TimeSeriesFoldAssigner:
        """Split as scikit-learn's `TimeSeriesSplit` does, but keep rows of equal time together.

        `seed` is unused. Raises `DataError` if `column` has too few distinct values.
        """
        times = build_order_statistics(dataset, attrgetter("numbers"), [column])[column]
        fold_size = max(times.value_count // (fold_count + 1), 1)
        start_ranks = [
            max(times.value_count - fold_size * remaining_folds, 0)
            for remaining_folds in range(fold_count, 0, -1)
        ]
        start_times = np.unique(list(times.select_ranks(start_ranks).values()))
        if len(start_times) < fold_count or start_times[0] == times.stats.low[0]:
            raise DataError(
                "{column} has too few distinct times for {fold_count:,} folds and an earlier "
                "training period. Give a smaller --cv.",
                code="too_few_times",
                column=quote_text(column),
                fold_count=fold_count,
            )
        return cls(column, start_times)

    def __call__(self, batch: Batch) -> IndexArray:
        times = as_dense(batch.numbers[self.column])
        return np.searchsorted(self.fold_start_times, times, "right") - 1


def _count_group_rows(
    column: str, row_filter: RowFilter, filtered: FilteredBatch
) -> GroupSums | None:
    """Return the number of usable rows in each group of `column`, or None if there are none."""
    batch = filtered.usable
    if not len(batch):
        return None
    return GroupSums(compute_row_keys(batch, column), np.ones((len(batch), 1)))
