"""The mean, standard deviation and range of each column: the diagonal of a Gram matrix."""

from typing import NamedTuple, Self

import numpy as np

from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray
from slopewise.linalg.blocks import FEATURES, TARGET, append_target_index


class ColumnMoments[T](NamedTuple):
    """The statistics of one column, or vectors of those of several."""

    mean: T
    sd: T
    low: T
    high: T


class ColumnStatistics(NamedTuple):
    """Weighted statistics of each column of the data rows. `sd` divides by the total weight."""

    count: int  # type: ignore[assignment]
    weight: float
    mean: FloatArray
    sd: FloatArray
    low: FloatArray
    high: FloatArray

    @classmethod
    def from_target(cls, y: FloatArray, weights: FloatArray | None = None) -> Self:
        """Compute the statistics of a target with no features."""
        weights = np.ones(len(y)) if weights is None else weights
        total_weight = float(weights.sum())
        with np.errstate(all="ignore"):
            fractions = weights / total_weight
            mean, low, high = fractions @ y, y.min(), y.max()
            sd = np.sqrt(fractions @ (y - mean) ** 2 * (low < high))
        return cls(len(y), total_weight, *np.array([[mean], [sd], [low], [high]]))

    @property
    def features(self) -> ColumnMoments[FloatArray]:
        block = ..., FEATURES
        return ColumnMoments(self.mean[block], self.sd[block], self.low[block], self.high[block])

    @property
    def target(self) -> ColumnMoments[float]:
        return ColumnMoments(
            self.mean[TARGET], self.sd[TARGET], self.low[TARGET], self.high[TARGET]
        )

    def select_features(self, indices: IndexArray) -> ColumnStatistics:
        """Return the statistics of the features at `indices`, and of the target."""
        columns = append_target_index(indices)
        mean, sd, low, high = (values[columns] for values in self[2:])
        return ColumnStatistics(self.count, self.weight, mean, sd, low, high)

    def find_varying(self, intercept: bool) -> IndexArray:
        """Return the indices of the features for which `is_varying` holds."""
        return self.is_varying(intercept).nonzero()[0]

    def is_varying(self, intercept: bool) -> BoolArray:
        """Mask the features that can have a slope: not constant or, with no intercept, not zero."""
        low, high = self.low[..., FEATURES], self.high[..., FEATURES]
        return low < high if intercept else (low != 0) | (high != 0)

    def merge(self, other: ColumnStatistics) -> ColumnStatistics:
        """Combine with the statistics of other rows (Chan, Golub and LeVeque, 1979)."""
        weight = self.weight + other.weight
        fraction, mean_difference = other.weight / weight, other.mean - self.mean
        variance = (1 - fraction) * (self.sd**2 + fraction * mean_difference**2)
        variance += fraction * other.sd**2
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        mean, sd = self.mean + fraction * mean_difference, np.sqrt(variance * (low < high))
        return ColumnStatistics(self.count + other.count, weight, mean, sd, low, high)
