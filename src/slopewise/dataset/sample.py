"""A bounded, seeded, mergeable sample of the training rows, for figures and checks."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from slopewise.io.batch import Batch, concatenate_batches
from slopewise.linalg.arrays import FloatArray

MAX_SAMPLE_ROWS = 5_000
_MIN_SAMPLE_ROWS = 20
_MAX_SAMPLE_VALUES = 200_000
_MAX_PENDING_BATCHES = 64


def compute_sample_size(term_count: int) -> int:
    """Return the number of rows to sample for a design with `term_count` terms."""
    return min(max(_MAX_SAMPLE_VALUES // (term_count + 1), _MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)


@dataclass(frozen=True, eq=False)
class RowSample:
    """Rows with random priorities. Keeping the lowest gives every row the same probability."""

    max_rows: int
    batches: tuple[Batch, ...]
    priorities: tuple[FloatArray, ...]

    @classmethod
    def from_batch(
        cls, batch: Batch, start: int, min_total_rows: int, max_rows: int, seed: int
    ) -> RowSample:
        """Sample `batch`, which begins at index `start` among at least `min_total_rows` rows."""
        stratum_size = max(min_total_rows / max_rows, 1.0)
        jitters, random_priorities = _generate_random_numbers(seed)
        stop = start + len(batch)
        # Draw one row from each stratum of consecutive rows. No other could rank among the lowest.
        strata = np.arange(int(start / stratum_size), int((stop - 1) / stratum_size) + 1)
        if stratum_size == 1:
            row_indices = strata - start
        else:
            stratum_starts = np.ceil(strata * stratum_size)
            stratum_lengths = np.ceil((strata + 1) * stratum_size) - stratum_starts
            offsets = stratum_lengths * jitters[strata % MAX_SAMPLE_ROWS]
            global_indices = (stratum_starts + offsets).astype(int)
            is_in_batch = (global_indices >= start) & (global_indices < stop)
            row_indices = global_indices[is_in_batch] - start
            strata = strata[is_in_batch]
        priorities = random_priorities.take(strata, mode="wrap") / stratum_size
        return cls(max_rows, (batch.take_rows(row_indices).to_host(),), (priorities,))

    def __add__(self, other: RowSample) -> RowSample:
        """Append `other`, and downsample if too many batches or rows have accumulated."""
        batches, priorities = self.batches + other.batches, self.priorities + other.priorities
        merged = RowSample(self.max_rows, batches, priorities)
        if len(batches) > _MAX_PENDING_BATCHES or sum(map(len, priorities)) > 2 * self.max_rows:
            return merged._downsample_rows()
        return merged

    def to_batch(self) -> Batch:
        """Return at most `max_rows` sampled rows, in the table's order."""
        is_final = len(self.batches) == 1 and len(self.batches[0]) <= self.max_rows
        return (self if is_final else self._downsample_rows()).batches[0]

    def _downsample_rows(self) -> RowSample:
        """Return a sample of one batch, which has the `max_rows` rows of lowest priority."""
        batch, priorities = concatenate_batches(self.batches), np.concatenate(self.priorities)
        if len(batch) > self.max_rows:
            row_indices = np.sort(np.argpartition(priorities, self.max_rows)[: self.max_rows])
            batch, priorities = batch.take_rows(row_indices), priorities[row_indices]
        return RowSample(self.max_rows, (batch,), (priorities,))


@lru_cache(maxsize=4)
def _generate_random_numbers(seed: int) -> FloatArray:
    """Return two rows of uniform numbers: the offsets within strata, and the priorities."""
    return np.random.default_rng(seed).random((2, MAX_SAMPLE_ROWS))
