"""The part of the Gram matrix that differs between targets on the same rows.

The features' own products are shared, and those between two targets are not needed.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.linalg.blocks import (
    AUGMENTED_FEATURES,
    AUGMENTED_TARGET,
    CONSTANT,
    TARGET,
    join_blocks,
)
from slopewise.linalg.columnar import ColumnarMatrix
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.design_matrix import DesignMatrix
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.linalg.products import accumulate_moments
from slopewise.linalg.tiling import CACHE_CELLS, iter_row_chunks

_MAX_FUSED_TARGETS = 64
"""Up to this many, one read by the kernel repays its unused products between the targets."""
_MIN_CHUNK_ROWS = 2048
"""Separate columns are copied one by one, so each copy must be long enough to repay its call."""
_MAX_TRANSPOSED_COLUMNS = 24
"""NumPy is slow along short rows, so a narrower row-major matrix is copied by column."""


@dataclass(frozen=True, eq=False)
class TargetSums:
    """Weighted sums for each of several targets. `+` merges those with the same origins."""

    origins: FloatArray
    """The value that is subtracted from each target."""
    products: FloatArray
    """Σ weight · y · (x, y, 1) of the shifted values, with a row for each target."""
    low: FloatArray
    """Each target's minimum. If a value is not finite, then nor is this or `high`."""
    high: FloatArray

    @classmethod
    def from_rows(
        cls,
        x: DesignMatrix,
        targets: list[FloatArray],
        weights: FloatArray | None,
        x_origin: FloatArray,
        origins: FloatArray,
        slopes: FloatArray | None = None,
    ) -> Self:
        """Sum some rows. `targets` is a vector for each target, or one matrix of them all.

        With `slopes`, which has a row for each target, sum the residuals instead of the targets.
        """
        row_count, feature_count = x.shape
        products = np.zeros((len(origins), feature_count + 2))
        low, high = np.full(len(origins), np.inf), np.full(len(origins), -np.inf)
        width = feature_count + len(origins)
        with np.errstate(all="ignore"):
            for rows in iter_row_chunks(
                (row_count, width), max(2 * CACHE_CELLS, _MIN_CHUNK_ROWS * width)
            ):
                features = _shift_columns([x.take_rows(rows).to_dense()], x_origin)
                y = _shift_columns([array[rows] for array in targets], origins)
                if slopes is not None:
                    y -= features @ slopes.T
                np.minimum(low, y.min(axis=0), out=low)
                np.maximum(high, y.max(axis=0), out=high)
                weighted = y if weights is None else y * weights[rows, None]
                products[:, AUGMENTED_FEATURES] += weighted.T @ features
                products[:, AUGMENTED_TARGET] += np.einsum("ij,ij->j", weighted, y)
                products[:, CONSTANT] += np.ones(len(y)) @ weighted
            return cls(origins, products, low + origins, high + origins)

    def __add__(self, other: TargetSums) -> TargetSums:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        with np.errstate(all="ignore"):
            return TargetSums(self.origins, self.products + other.products, low, high)

    def select_targets(self, indices: IndexArray) -> TargetSums:
        return TargetSums(*(values[indices] for values in vars(self).values()))

    def build_gram(self, features: GramStatistics, index: int) -> GramStatistics:
        """Return the unrotated statistics of `features`, with the target at `index` as theirs."""
        origin, moments = features.basis.origin.copy(), features.moments.copy()
        low, high = features.low.copy(), features.high.copy()
        moments[AUGMENTED_TARGET] = moments[:, AUGMENTED_TARGET] = self.products[index]
        origin[TARGET] = self.origins[index]
        low[TARGET], high[TARGET] = self.low[index], self.high[index]
        basis = features.basis._replace(origin=origin)
        return replace(features, basis=basis, moments=moments, low=low, high=high)

    def compute_means(self, features: GramStatistics) -> FloatArray:
        """Return each target's mean, given the statistics of the `features` of the same rows."""
        return self.origins + self.products[:, CONSTANT] / features.weight

    def compute_cross_products(
        self, features: GramStatistics, intercept: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return each target's Xᵀy and yᵀy: about the means, or about zero if no `intercept`."""
        sums, weight = self.products[:, CONSTANT], features.weight
        xy = self.products[:, AUGMENTED_FEATURES] - np.outer(sums, features.x_offset)
        yy = np.maximum(self.products[:, AUGMENTED_TARGET] - sums**2 / weight, 0)
        is_varying = self.low < self.high
        xy, yy = xy * is_varying[:, None], yy * is_varying
        if not intercept:
            means = self.compute_means(features)
            xy += np.outer(weight * means, features.stats.features.mean)
            yy += weight * means**2
        return xy, yy

    def compute_centering_amplification(self, features: GramStatistics) -> FloatArray:
        """Return `GramStatistics.centering_amplification` for each target."""
        squares = self.products[:, AUGMENTED_TARGET]
        centered = self.compute_cross_products(features, intercept=True)[1]
        ratios = squares / np.maximum(centered, 1e-16 * squares + 1e-300)
        return np.maximum(ratios * (self.low < self.high), features.centering_amplification)


def compute_gram_and_target_sums(
    x: DesignMatrix,
    targets: list[FloatArray],
    weights: FloatArray | None,
    basis: AffineBasis,
    origins: FloatArray,
) -> tuple[GramStatistics, TargetSums]:
    """Return the statistics of `x` with a target of zeros, and the sums of `targets`."""
    row_count, feature_count = x.shape
    if len(origins) > _MAX_FUSED_TARGETS or not isinstance(x, DenseMatrix | ColumnarMatrix):
        gram = x.compute_gram(np.broadcast_to(0.0, row_count), weights, basis)
        return gram, TargetSums.from_rows(x, targets, weights, basis.x_origin, origins)

    arrays = [x.array] if isinstance(x, DenseMatrix) else x.columns
    origin = np.append(basis.x_origin, origins)
    with np.errstate(all="ignore"):
        moments, low, high = accumulate_moments([*arrays, *targets], weights, AffineBasis(origin))
        low, high = low + origin, high + origin
    # The first target's row and column become those of the zeros, and of each target's own square.
    indices = np.append(np.arange(feature_count + 1), CONSTANT)
    feature_moments = moments[np.ix_(indices, indices)]
    feature_moments[AUGMENTED_TARGET] = feature_moments[:, AUGMENTED_TARGET] = 0
    products = moments[feature_count:CONSTANT, indices]
    products[:, AUGMENTED_TARGET] = moments.diagonal()[feature_count:CONSTANT]
    bounds = (join_blocks(values[:feature_count], 0) for values in (low, high))
    gram = GramStatistics(basis, row_count, feature_moments, *bounds)
    return gram, TargetSums(origins, products, low[feature_count:], high[feature_count:])


def _shift_columns(arrays: list[FloatArray], origin: FloatArray) -> FloatArray:
    """Return a float64 matrix of the columns of `arrays`, less `origin`."""
    first = arrays[0]
    is_wide_row_major = first.ndim == 2 and (
        len(origin) > _MAX_TRANSPOSED_COLUMNS and first.strides[1] < first.strides[0]
    )
    shifted = np.empty((len(first), len(origin)), order="C" if is_wide_row_major else "F")
    if first.ndim == 2:
        np.subtract(first.T, origin[:, None], out=shifted.T)
    else:
        for column, value, output in zip(arrays, origin, shifted.T, strict=True):
            np.subtract(column, value, out=output)
    return shifted
