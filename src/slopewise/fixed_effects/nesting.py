"""Detection of absorbed columns that are nested in the clusters: each level lies in one cluster.

As in R's fixest, no other column is examined if the cluster columns are all absorbed. The
small-sample conventions are fixest's too: singletons count neither in n nor in G, p omits the
nested effects, and two-way clustering uses the smaller G for both columns.
"""

from dataclasses import dataclass

import numpy as np

from slopewise.fixed_effects.within import LevelIndex, WithinTransform
from slopewise.io.batch import Batch
from slopewise.io.groups import compute_row_keys
from slopewise.linalg.group_sums import KeyArray

_PRECHECK_ROWS = 1024


@dataclass(frozen=True, eq=False)
class ClusterNesting:
    """Mergeable evidence of which absorbed columns are nested in which cluster columns."""

    level_counts: dict[str, int]
    """The number of non-singleton levels of each absorbed column that is not a cluster column."""
    cluster_ranges: dict[tuple[str, str], tuple[KeyArray, KeyArray]]
    """Each level's minimum and maximum cluster key, for each pair of an absorbed column and a
    cluster column that is nested in the rows so far."""

    @classmethod
    def from_batch(
        cls, within: WithinTransform, batch: Batch, cluster_columns: tuple[str, ...]
    ) -> ClusterNesting:
        """Test the absorbed columns of `within` against `cluster_columns`, in one `batch`."""
        level_counts, cluster_ranges = {}, {}
        are_clusters_absorbed = within.level_indices.keys() >= set(cluster_columns)
        for column_index, (name, level_index) in enumerate(within.level_indices.items()):
            if name in cluster_columns:
                continue
            level_counts[name] = len(level_index.keys)
            if within.singletons:
                level_counts[name] -= int(within.singletons[column_index].sum())
            if are_clusters_absorbed:
                continue
            for cluster_column in cluster_columns:
                if key_range := _compute_cluster_range(level_index, batch, name, cluster_column):
                    cluster_ranges[name, cluster_column] = key_range
        return cls(level_counts, cluster_ranges)

    def __add__(self, other: ClusterNesting) -> ClusterNesting:
        """Keep the pairs of columns that are still nested over the rows of both operands."""
        cluster_ranges = {}
        for pair in self.cluster_ranges.keys() & other.cluster_ranges.keys():
            lows, highs = zip(self.cluster_ranges[pair], other.cluster_ranges[pair], strict=True)
            low, high = np.minimum(*lows), np.maximum(*highs)
            if not (low < high).any():
                cluster_ranges[pair] = low, high
        return ClusterNesting(self.level_counts, cluster_ranges)

    @property
    def unnested_dof(self) -> dict[str, int]:
        """The level count, minus one for the baseline, of each column that is not nested."""
        nested = {name for name, _ in self.cluster_ranges}
        return {name: count - 1 for name, count in self.level_counts.items() if name not in nested}

    def compute_correction(
        self, row_count: int, coefficient_count: int, residual_dof: int
    ) -> float:
        """Return (n − 1)/(n − p). Redundant effects count in p, unless p would then reach n."""
        dof = row_count - coefficient_count - sum(self.unnested_dof.values())
        return (row_count - 1) / (dof if dof > 0 else residual_dof)


def _compute_cluster_range(
    level_index: LevelIndex, batch: Batch, absorbed_column: str, cluster_column: str
) -> tuple[KeyArray, KeyArray] | None:
    """Return each level's minimum and maximum cluster key, or None if a level has two clusters.

    A level that is absent from `batch` has an empty range, with its minimum above its maximum.
    """
    level_count = len(level_index.keys)
    # The first rows usually suffice to show that the levels are not nested.
    for rows in (batch.take_rows(slice(_PRECHECK_ROWS)), batch):
        codes = level_index.encode_rows(rows, absorbed_column)
        cluster_keys = compute_row_keys(rows, cluster_column)
        low = np.full(level_count, 2**64 - 1, np.uint64)
        high = np.zeros(level_count, np.uint64)
        low[codes] = high[codes] = cluster_keys
        if (low.take(codes) != cluster_keys).any():
            return None
    return low, high
