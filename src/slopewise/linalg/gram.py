"""Mergeable Gram statistics: all that squared loss needs to know of the rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.linalg import qr

from slopewise.linalg.arrays import DOUBLE_ROUNDING, FloatArray, IndexArray
from slopewise.linalg.blocks import (
    CONSTANT,
    DATA,
    FEATURES,
    TARGET,
    CrossProducts,
    append_target_index,
    join_blocks,
)
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.factorizations import compute_matrix_root, compute_qr_triangle
from slopewise.linalg.linear_predictor import LinearPredictor

_WEAK_VARIANCE = 0.02


class AffineBasis(NamedTuple):
    """The coordinates in which data rows z are accumulated: (z − origin) @ rotation."""

    origin: FloatArray
    rotation: FloatArray | None = None
    inverse_rotation: FloatArray | None = None
    resolution: Any = DOUBLE_ROUNDING
    """The relative rounding error of the source's values: one number, or one for each column."""

    @classmethod
    def from_origin(
        cls, x_origin: FloatArray, y_origin: float, resolution: Any = DOUBLE_ROUNDING
    ) -> Self:
        return cls(join_blocks(x_origin, y_origin), resolution=resolution)

    @property
    def x_origin(self) -> FloatArray:
        return self.origin[FEATURES]

    @property
    def y_origin(self) -> float:
        origin: float = self.origin[TARGET]  # a NumPy scalar, which promotes float32 operands
        return origin


@dataclass(frozen=True, eq=False)
class GramStatistics:
    """The count, ranges and weighted products of some rows. `+` merges those in one basis."""

    basis: AffineBasis
    count: int
    moments: FloatArray
    """Σ weight · zzᵀ over the augmented rows z, in the basis."""
    low: FloatArray
    high: FloatArray

    def __add__(self, other: GramStatistics) -> GramStatistics:
        return self._build_merged(other, self.basis, self.moments + other.moments)

    def merge_by_qr(self, other: GramStatistics) -> GramStatistics:
        """Merge with statistics in any basis, by a QR of both factors (Demmel et al., 2012)."""
        weight = self.weight + other.weight
        mean_difference = (other.basis.origin - self.basis.origin) + other.offset - self.offset
        between = mean_difference * (self.weight * other.weight / weight) ** 0.5
        factor = compute_qr_triangle(np.vstack([self.factor, other.factor, between]))
        # The new basis is the factor's rows, along which the data is orthonormal, and the offset.
        moments = np.eye(len(factor) + 2)
        moments[len(factor) :, len(factor) :] = weight
        offset = self.offset + mean_difference * (other.weight / weight)
        basis = self.basis._replace(rotation=None, inverse_rotation=np.vstack([factor, offset]))
        return self._build_merged(other, basis, moments)

    def _build_merged(
        self, other: GramStatistics, basis: AffineBasis, moments: FloatArray
    ) -> GramStatistics:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return type(self)(basis, self.count + other.count, moments, low, high)

    @property
    def weight(self) -> float:
        return float(self.moments[CONSTANT, CONSTANT])

    @property
    def feature_count(self) -> int:
        return len(self.low) - 1

    @property
    def is_rotated(self) -> bool:
        return self.basis.inverse_rotation is not None

    @cached_property
    def offset(self) -> FloatArray:
        """The mean less the origin, which has digits that the mean itself rounds away."""
        offset: FloatArray = self.moments[CONSTANT, DATA] / self.weight
        inverse_rotation = self.basis.inverse_rotation
        return offset if inverse_rotation is None else offset @ inverse_rotation

    @property
    def x_offset(self) -> FloatArray:
        return self.offset[FEATURES]

    @cached_property
    def _centered_moments(self) -> FloatArray:
        sums = self.moments[CONSTANT, DATA]
        centered: FloatArray = sums[:, None] * (sums / -self.weight)
        centered += self.moments[DATA, DATA]
        return centered

    @cached_property
    def cross(self) -> FloatArray:
        """Σ weight · (z − mean)(z − mean)ᵀ over the data rows z."""
        return self.factor.T @ self.factor if self.is_rotated else self._centered_moments

    @cached_property
    def factor(self) -> FloatArray:
        """F with FᵀF = `cross`. In a principal basis it is as accurate as a QR of the rows."""
        factor = compute_matrix_root(self._centered_moments).T
        inverse_rotation = self.basis.inverse_rotation
        return factor if inverse_rotation is None else factor @ inverse_rotation

    @property
    def x_factor(self) -> FloatArray:
        return self.factor[:, FEATURES]

    @cached_property
    def stats(self) -> ColumnStatistics:
        variance = np.maximum(self.cross.diagonal(), 0) * (self.low < self.high) / self.weight
        mean, sd = self.basis.origin + self.offset, np.sqrt(variance)
        return ColumnStatistics(self.count, self.weight, mean, sd, self.low, self.high)

    @cached_property
    def centering_amplification(self) -> float:
        """The factor by which centering amplified rounding errors: 1 if the origin is the mean."""
        offset_squares = self.weight * self.offset**2
        ratios = offset_squares / np.maximum(self.cross.diagonal(), 1e-16 * offset_squares + 1e-300)
        return 1 + float((ratios * (self.low < self.high)).max())

    def compute_cross_products(self, intercept: bool) -> CrossProducts:
        """Return the weighted cross-products about the means, or about zero if no `intercept`."""
        if intercept:
            return CrossProducts.from_matrix(self.cross)
        mean = self.stats.mean
        return CrossProducts.from_matrix(self.cross + self.weight * np.outer(mean, mean))

    def compute_principal_basis(self) -> AffineBasis:
        """Return a basis in which the columns are uncorrelated, so that products lose no digits."""
        stats = self.stats
        sd = np.where(stats.sd > 0, stats.sd, 1.0)
        directions = np.linalg.eigh(self.cross / np.outer(sd, sd)).eigenvectors
        origin = np.where(stats.sd > 0, stats.mean, self.low)
        rotation, inverse_rotation = directions / sd[:, None], directions.T * sd
        return AffineBasis(origin, rotation, inverse_rotation, self.basis.resolution)

    def compute_partial_basis(self, one_hot_indices: IndexArray) -> AffineBasis:
        """Return a basis that rotates only the principal directions of low variance.

        Each of those replaces a column that pivoted QR chooses. The other columns stay as they are,
        so those at `one_hot_indices` can still be summed by code.
        """
        stats = self.stats
        is_varying, sizes = stats.sd > 0, stats.sd.copy()
        sizes[one_hot_indices] = np.hypot(stats.sd, stats.mean)[one_hot_indices]  # summed about 0
        sizes[~is_varying] = 1
        scaled = self.cross * np.outer(is_varying / sizes, is_varying / sizes) / self.weight
        variances, directions = np.linalg.eigh(scaled + np.diag(~is_varying))
        weak_directions = directions[:, variances < _WEAK_VARIANCE]
        replaced = qr(weak_directions.T, mode="r", pivoting=True)[1][: weak_directions.shape[1]]
        rotation, lengths = np.eye(len(sizes)), sizes.copy()
        rotation[:, replaced], lengths[replaced] = weak_directions, 1
        inverse_rotation = np.linalg.inv(rotation) * sizes / lengths[:, None]
        origin = np.where(is_varying, stats.mean, self.low)
        rotation = rotation * lengths / sizes[:, None]
        return AffineBasis(origin, rotation, inverse_rotation, self.basis.resolution)

    def select_features(self, indices: IndexArray) -> GramStatistics:
        """Return the statistics of the features at the ascending `indices`, and of the target."""
        if len(indices) == self.feature_count:
            return self
        columns = np.arange(len(self.low))[append_target_index(indices)]
        origin, _, inverse_rotation, resolution = self.basis
        resolution = np.broadcast_to(resolution, origin.shape)[columns]
        basis, moments = AffineBasis(origin[columns], resolution=resolution), self.moments
        if inverse_rotation is None:
            augmented = np.append(columns, CONSTANT)
            moments = moments[np.ix_(augmented, augmented)]
        else:
            basis = basis._replace(inverse_rotation=inverse_rotation[:, columns])
        low, high = self.low[columns], self.high[columns]
        return replace(self, basis=basis, moments=moments, low=low, high=high)

    def shift_optimum(self, old: LinearPredictor, new: LinearPredictor) -> GramStatistics:
        """Return the statistics for targets y − old(x) + new(x), which `new` fits as `old` did."""
        origin, shear = self.basis.origin.copy(), np.eye(len(self.low))
        origin[TARGET] += self.compute_mean_residual(old) - self.compute_mean_residual(new)
        origin[TARGET] -= (new.slopes - old.slopes) @ self.x_offset
        shear[FEATURES, TARGET] = new.slopes - old.slopes
        if self.basis.inverse_rotation is not None:
            shear = self.basis.inverse_rotation @ shear
        return replace(self, basis=AffineBasis(origin, None, shear, self.basis.resolution))

    def build_predictor(self, slopes: FloatArray, intercept: bool) -> LinearPredictor:
        """Return the best predictor with these `slopes`: through the means, or through zero."""
        if not intercept:
            return LinearPredictor(np.zeros(slopes.shape[-1]), 0.0, slopes)
        anchor_value = self.basis.y_origin + (self.offset[TARGET] - slopes @ self.x_offset)
        return LinearPredictor(self.basis.x_origin, anchor_value, slopes)

    def compute_rss(self, predictor: LinearPredictor) -> Any:
        """Return Σ weight · (y − ŷ)², or one such sum for each row of a matrix of slopes."""
        slopes = predictor.slopes
        combination = np.ones((*slopes.shape[:-1], len(self.low)))
        combination[..., FEATURES] = -slopes
        return self._sum_squares(combination, self.compute_mean_residual(predictor))

    def compute_squared_distance(self, left: LinearPredictor, right: LinearPredictor) -> float:
        """Return the weighted sum of the squared differences between two predictors' values."""
        mean = self.compute_mean_residual(left) - self.compute_mean_residual(right)
        return float(self._sum_squares(join_blocks(left.slopes - right.slopes, 0), mean))

    def compute_mean_residual(self, predictor: LinearPredictor) -> Any:
        """Return the weighted mean of y − ŷ, with digits that a large mean would round away."""
        variation = predictor.slopes @ (self.basis.x_origin - predictor.origin + self.x_offset)
        return self.basis.y_origin - predictor.anchor_value + self.offset[TARGET] - variation

    def _sum_squares(self, combination: FloatArray, mean: Any) -> Any:
        """Return the weighted sum of squares of a `combination` of columns, given its `mean`."""
        if self.basis.inverse_rotation is not None:
            combination = combination @ self.basis.inverse_rotation.T
        centered_squares = np.vecdot(combination @ self._centered_moments, combination)
        return np.maximum(centered_squares, 0) + self.weight * mean**2


class SeparateBasisGram(GramStatistics):
    """Statistics in a basis of their own, so that an outlier in other rows costs them no digits."""

    def __add__(self, other: GramStatistics) -> GramStatistics:
        return self.merge_by_qr(other)


@dataclass(frozen=True, eq=False)
class DiagonalGram:
    """Stands in for `GramStatistics` in a wide table, whose cross-products would be too large."""

    stats: ColumnStatistics

    def __add__(self, other: DiagonalGram) -> DiagonalGram:
        return DiagonalGram(self.stats.merge(other.stats))

    @property
    def count(self) -> int:
        return self.stats.count

    @property
    def weight(self) -> float:
        return self.stats.weight

    @property
    def low(self) -> FloatArray:
        return self.stats.low

    @property
    def high(self) -> FloatArray:
        return self.stats.high

    def select_features(self, indices: IndexArray) -> DiagonalGram:
        return DiagonalGram(self.stats.select_features(indices))
