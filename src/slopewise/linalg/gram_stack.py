"""Many Gram statistics as stacked arrays, to vectorize work over pairs of folds."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.gram import GramStatistics


class GramStack(NamedTuple):
    """Gram statistics stacked along axis 0. A stack of one broadcasts against any other."""

    weight: FloatArray
    """A column vector, so that it broadcasts against the means."""
    offset: FloatArray
    """The means, less an origin that all entries share."""
    cross: FloatArray
    low: FloatArray
    high: FloatArray

    @classmethod
    def from_grams(cls, grams: Sequence[GramStatistics], origin: FloatArray) -> GramStack:
        """Stack `grams`, with their means measured from `origin`."""
        return cls(
            weight=np.array([[gram.weight] for gram in grams]),
            offset=np.array([(gram.basis.origin - origin) + gram.offset for gram in grams]),
            cross=np.array([gram.cross for gram in grams]),
            low=np.array([gram.low for gram in grams]),
            high=np.array([gram.high for gram in grams]),
        )

    def take_range(self, start: int, stop: int) -> GramStack:
        """Return a view of the entries from `start` up to `stop`."""
        return GramStack(*(field[start:stop] for field in self))

    def merge(self, other: GramStack) -> GramStack:
        """Merge with `other` entrywise, without cancellation (Chan, Golub and LeVeque, 1979)."""
        weight = self.weight + other.weight
        self_fraction, other_fraction = self.weight / weight, other.weight / weight
        offset = self_fraction * self.offset + other_fraction * other.offset
        mean_difference = (other.offset - self.offset) * np.sqrt(self.weight * other_fraction)
        cross = mean_difference[:, :, None] * mean_difference[:, None, :] + self.cross + other.cross
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return GramStack(weight, offset, cross, low, high)

    def compute_statistics(self, origin: FloatArray) -> ColumnStatistics:
        """Return column statistics with a row for each entry. Their count and weight are zero."""
        squares = np.maximum(self.cross.diagonal(axis1=1, axis2=2), 0) * (self.low < self.high)
        sd = np.sqrt(squares / self.weight)
        return ColumnStatistics(0, 0.0, origin + self.offset, sd, self.low, self.high)


def iter_pair_complements(folds: GramStack) -> Iterator[tuple[int, GramStack]]:
    """Yield each fold index j > 0, with a stack whose entry i < j merges all folds but i and j."""
    fold_count = len(folds.weight)
    entries = [folds.take_range(index, index + 1) for index in range(fold_count)]
    zeros = GramStack(*map(np.zeros_like, entries[0]))
    empty = zeros._replace(low=zeros.low + np.inf, high=zeros.high - np.inf)
    prefixes = list(accumulate(entries[:-1], GramStack.merge, initial=empty))
    suffixes = list(accumulate(entries[:0:-1], GramStack.merge, initial=empty))[::-1]
    prefix_complements = prefixes[0]  # entry i merges the folds before j, except i
    for j in range(1, fold_count):
        yield j, prefix_complements.merge(suffixes[j])
        field_pairs = zip(prefix_complements.merge(entries[j]), prefixes[j], strict=True)
        prefix_complements = GramStack(*map(np.concatenate, field_pairs))
