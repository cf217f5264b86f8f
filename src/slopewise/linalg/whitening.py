"""The rows of Q in the factorization √W [1 X] = QR, computed from R⁻¹ as they are needed."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from slopewise.linalg.arrays import FloatArray, IndexArray, RowSelection
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.products import sum_outer_products
lazy from slopewise.linalg.one_hot import OneHotBlock


class Whitening(NamedTuple):
    """The coordinates in which the weighted training rows are orthonormal."""

    center: FloatArray
    root: FloatArray
    """R⁻¹ for the prediction at `center`, then the slopes. With no intercept, row 0 is zero."""
    stats: ColumnStatistics

    @classmethod
    def from_inverse_factor(
        cls, inverse_factor: FloatArray, stats: ColumnStatistics, intercept: bool
    ) -> Self:
        root = np.zeros((len(inverse_factor) + 1,) * 2)
        root[0, 0], root[1:, 1:] = intercept / stats.weight**0.5, inverse_factor
        return cls(stats.features.mean * intercept, root, stats)

    def whiten_rows(self, centered: FloatArray, root_weights: FloatArray | None) -> FloatArray:
        """Return the rows of Q, given the rows of X − `center`."""
        whitened = centered @ self.root[1:]
        whitened += self.root[0]
        if root_weights is not None:
            whitened *= root_weights[:, None]
        return whitened

    def compute_inflation(self, uncentered_indices: IndexArray) -> float:
        """Estimate how much whitening amplifies the rounding of products that were summed first.

        The columns at `uncentered_indices` were summed about zero, and the others about `center`.
        """
        features, center = self.stats.features, self.center.copy()
        center[uncentered_indices] = 0
        mean_squares = features.sd**2 + (features.mean - center) ** 2
        return float(self.stats.weight * mean_squares @ compute_leverage(self.root[1:]))


def compute_leverage(q: FloatArray) -> FloatArray:
    """Return the squared norm of each row of `q`."""
    return np.asarray(np.einsum("ij,ij->i", q, q))


def sum_window_products(matrix: FloatArray, lags: int) -> FloatArray:
    """Return Σ mmᵀ, where m is the sum of any `lags` + 1 consecutive rows of `matrix`."""
    return sum_outer_products(compute_moving_sums(matrix, lags + 1))


def compute_moving_sums(matrix: FloatArray, length: int) -> FloatArray:
    """Return the sum of each `length` consecutive rows of `matrix`.

    The window doubles for each binary digit of `length`. Unlike `cumsum`, that is vectorized.
    """
    if len(matrix) < length:
        return matrix[:0]
    sums, size = matrix, 1
    for digit in f"{length:b}"[1:]:
        sums, size = sums[:-size] + sums[size:], 2 * size
        if digit == "1":
            sums = sums[:-1]
            sums += matrix[size:]
            size += 1
    return sums


class WhitenedRows(Protocol):
    """Consecutive rows of Q, which need not be stored explicitly."""

    rows: slice
    """The position of these rows in their design matrix."""
    numeric_indices: IndexArray | slice
    """The columns of X that are in none of the `one_hot_blocks`."""
    one_hot_blocks: Sequence[OneHotBlock]

    @property
    def centered(self) -> FloatArray:
        """The numeric columns of X − center, which the caller may overwrite."""

    def compute_leverage(self) -> FloatArray:
        """Return each row's leverage, the squared norm of its row of Q."""

    def sum_outer_products(self, scales: FloatArray) -> FloatArray:
        """Return Σ scale² qqᵀ over the rows q."""

    def sum_window_products(self, scales: FloatArray, lags: int) -> FloatArray:
        """Return the module's `sum_window_products` of the rows scale · q."""

    def build_rows(self, rows: RowSelection) -> FloatArray:
        """Return a few of these rows explicitly."""

    def project_columns(self, columns: FloatArray) -> FloatArray:
        """Return Qᵀ @ `columns`."""


class DenseWhitenedRows(WhitenedRows):
    numeric_indices = slice(None)
    one_hot_blocks = ()

    def __init__(self, rows: slice, centered: FloatArray, q: FloatArray) -> None:
        self.rows, self._centered, self.q = rows, centered, q

    @property
    def centered(self) -> FloatArray:
        return self._centered

    def compute_leverage(self) -> FloatArray:
        return compute_leverage(self.q)

    def sum_outer_products(self, scales: FloatArray) -> FloatArray:
        return sum_outer_products(self.q, scales)

    def sum_window_products(self, scales: FloatArray, lags: int) -> FloatArray:
        return sum_window_products(self.q * scales[:, None], lags)

    def build_rows(self, rows: RowSelection) -> FloatArray:
        return self.q[rows]

    def project_columns(self, columns: FloatArray) -> FloatArray:
        return np.asarray(np.dot(self.q.T, columns))
