"""The interface that every storage of a design matrix implements.

Code outside this package uses only this interface. The default methods densify a chunk of rows at a
time, and a storage overrides those that it can do faster.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from slopewise.linalg.arrays import (
    DOUBLE_ROUNDING,
    FloatArray,
    IndexArray,
    RowSelection,
    Vector,
    as_dense,
    get_rounding_error,
    take_rows,
)
from slopewise.linalg.blocks import AUGMENTED_FEATURES, CONSTANT, FEATURES, join_blocks
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.linalg.products import GramSums, sum_by_code, sum_outer_products
from slopewise.linalg.tiling import CACHE_CELLS, iter_row_chunks
from slopewise.linalg.whitening import DenseWhitenedRows, WhitenedRows, Whitening
lazy from slopewise.linalg.group_sums import GroupSums, KeyArray, factorize_values

type Ranges = tuple[FloatArray, FloatArray]
"""Each column's minimum and maximum."""

_SHIFT_SAMPLE_ROWS = 64
_GROUP_CHUNK_CELLS = 2**20
_NO_INDICES = np.zeros(0, np.intp)
_MAX_INFLATION = 1e4
"""Products may be summed first and whitened afterwards, if that amplifies rounding this little."""


class DesignMatrix(Protocol):
    """A matrix X with a row for each observation and a column for each term."""

    shape: tuple[int, int]

    @abstractmethod
    def accumulate_gram(self, y: Vector, weights: Vector | None, basis: AffineBasis) -> GramSums:
        """Return the sums from which `compute_gram` builds the statistics."""

    @abstractmethod
    def matvec(self, vector: FloatArray) -> FloatArray:
        """Return X @ `vector` in float64, on the host."""

    @abstractmethod
    def rmatvec(self, vector: FloatArray) -> FloatArray:
        """Return Xᵀ @ `vector` in float64, on the host."""

    @abstractmethod
    def take_rows(self, rows: RowSelection) -> DesignMatrix:
        """Return some rows: a view for a slice, and otherwise a copy."""

    @abstractmethod
    def take_columns(self, indices: IndexArray) -> DesignMatrix:
        """Return a copy of the columns at `indices`."""

    @abstractmethod
    def to_dense(self) -> FloatArray:
        """Return X as a float64 NumPy array, which may be a view and must not be modified."""

    @property
    @abstractmethod
    def owned_bytes(self) -> int:
        """The memory that caching this matrix costs, beyond the caller's own array."""

    @property
    def is_sparse(self) -> bool:
        """Whether a dense copy of the whole matrix would take far more memory."""
        return False

    @property
    def resolution(self) -> float:
        """The relative rounding error of the stored values."""
        return DOUBLE_ROUNDING

    def to_host(self) -> DesignMatrix:
        """Return the matrix in host memory."""
        return self

    def compact_storage(self) -> DesignMatrix:
        """Return the matrix in the storage that suits many passes."""
        return self

    def copy_rows(self, rows: IndexArray, out: FloatArray) -> None:
        """Write the dense `rows` into `out`."""
        out[:] = self.take_rows(rows).to_dense()

    def compute_gram(self, y: Vector, weights: Vector | None, basis: AffineBasis) -> GramStatistics:
        """Return the Gram statistics of one or more rows. A NaN or infinity shows in the ranges."""
        with np.errstate(all="ignore"):
            moments, low, high = self.accumulate_gram(y, weights, basis)
            low, high = low + basis.origin, high + basis.origin
        return GramStatistics(basis, self.shape[0], moments, low, high)

    def estimate_shift(self, y: Vector) -> AffineBasis:
        """Return a basis whose origin is near the mean row, so that an offset costs no digits."""
        row_count, column_count = self.shape
        if not row_count:
            return AffineBasis(np.zeros(column_count + 1))
        rows = slice(0, row_count, max(row_count // _SHIFT_SAMPLE_ROWS, 1))
        columns = self.take_rows(rows).to_dense(), as_dense(take_rows(y, rows))[:, None]
        sample = np.concatenate(columns, axis=1)
        with np.errstate(all="ignore"):
            origin = sample[0] + (sample - sample[0]).sum(axis=0) / len(sample)
        origin[~np.isfinite(origin)] = 0
        self.zero_unshiftable(origin[FEATURES], sample[:, FEATURES])
        return AffineBasis(origin, resolution=self.resolution)

    def zero_unshiftable(self, origin: FloatArray, sample: FloatArray) -> None:
        """Zero `origin` in place for the columns whose sparsity a shift would destroy."""
        return

    def compute_column_statistics(self, y: Vector, weights: Vector | None) -> ColumnStatistics:
        """Compute the statistics of each column and of `y`, without any cross-products."""
        weights = np.ones(self.shape[0]) if weights is None else as_dense(weights)
        target = ColumnStatistics.from_target(as_dense(y), weights)
        with np.errstate(all="ignore"):
            mean, variance = self.compute_moments(weights / target.weight)
            low, high = self.compute_ranges()
            sd = np.sqrt(variance * (low < high))
        columns = map(join_blocks, (mean, sd, low, high), target.target, strict=True)
        return ColumnStatistics(target.count, target.weight, *columns)

    def compute_moments(self, fractions: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each column's mean and variance, under row weights that sum to 1."""
        mean, variance = self.rmatvec(fractions), np.zeros(self.shape[1])
        for rows, centered in self.iter_shifted_chunks(mean):
            variance += fractions[rows] @ centered**2
        return mean, variance

    def compute_ranges(self) -> Ranges:
        """Return each column's minimum and maximum, over one or more rows. NaN propagates."""
        dense = self.to_dense()
        return dense.min(axis=0), dense.max(axis=0)

    def matvec_with_ranges(self, vector: FloatArray) -> tuple[Vector, Ranges | None]:
        """Return X @ `vector` on the device of X, and the ranges if one read gives both."""
        return self.matvec(vector), None

    def iter_shifted_chunks(
        self, origin: FloatArray, cell_count: int = CACHE_CELLS
    ) -> Iterator[tuple[slice, FloatArray]]:
        """Yield the slice and a dense copy of X − `origin` for each chunk of rows."""
        for rows in iter_row_chunks(self.shape, cell_count):
            yield rows, self.take_rows(rows).to_dense() - origin

    def matvec_shifted(self, origin: FloatArray, vector: FloatArray) -> FloatArray:
        """Return (X − `origin`) @ `vector`, subtracting first so that no digits cancel."""
        product = np.empty(self.shape[0])
        for rows, shifted in self.iter_shifted_chunks(origin):
            product[rows] = shifted @ vector
        return product

    def iter_dense_whitened(
        self, whitening: Whitening, root_weights: FloatArray | None = None
    ) -> Iterator[DenseWhitenedRows]:
        """Yield the explicit rows of Q for each chunk of rows."""
        cell_count = max(CACHE_CELLS, 256 * self.shape[1])
        for rows, centered in self.iter_shifted_chunks(whitening.center, cell_count):
            chunk_weights = None if root_weights is None else root_weights[rows]
            yield DenseWhitenedRows(rows, centered, whitening.whiten_rows(centered, chunk_weights))

    def iter_whitened(
        self, whitening: Whitening, root_weights: FloatArray | None = None
    ) -> Iterator[WhitenedRows]:
        """Yield the rows of Q for each chunk of rows, implicitly where that is faster."""
        return self.iter_dense_whitened(whitening, root_weights)

    def sum_whitened_products(self, whitening: Whitening, scales: FloatArray) -> FloatArray:
        """Return Σ scale² · qqᵀ over the unweighted rows q of Q: the meat of a sandwich."""
        if self.shape[0] and self.can_whiten_sums(whitening):
            unused_target = scales
            basis = AffineBasis.from_origin(whitening.center, 0)
            moments = self.to_host().compute_gram(unused_target, scales**2, basis).moments
            order = np.append(CONSTANT, np.arange(len(moments))[AUGMENTED_FEATURES])
            return np.asarray(whitening.root.T @ moments[np.ix_(order, order)] @ whitening.root)
        total = np.zeros_like(whitening.root)
        for chunk in self.iter_dense_whitened(whitening):
            total += sum_outer_products(chunk.q, scales[chunk.rows])
        return total

    def can_whiten_sums(self, whitening: Whitening) -> bool:
        """Return whether sums of products of the rows keep enough digits to be whitened."""
        return not self.is_sparse and whitening.compute_inflation(_NO_INDICES) <= _MAX_INFLATION

    def compute_squared_norms(self, center: FloatArray, root: FloatArray) -> FloatArray:
        """Return ‖(1, x − `center`) @ `root`‖² for each row x: a leverage, or a variance."""
        norms = np.empty(self.shape[0])
        for rows, centered in self.iter_shifted_chunks(center):
            transformed = centered @ root[1:]
            transformed += root[0]
            np.einsum("ij,ij->i", transformed, transformed, out=norms[rows])
        return norms

    def project_whitened(self, whitening: Whitening, vector: FloatArray) -> FloatArray:
        """Return Qᵀ @ `vector` for unweighted rows. Form Q only if an offset would cost digits."""
        center, root = whitening.center, whitening.root
        if (np.abs(center) @ np.abs(root[1:])).max() > 1e4 * root[0, 0]:
            chunks = self.iter_dense_whitened(whitening)
            return np.asarray(sum(vector[chunk.rows] @ chunk.q for chunk in chunks))
        total = vector.sum()
        return np.asarray(np.append(total, self.rmatvec(vector) - total * center) @ root)

    def iter_scores(
        self, center: FloatArray, residuals: FloatArray
    ) -> Iterator[tuple[slice, FloatArray]]:
        """Yield the slice and the scores, residual · (1, x − `center`), for each chunk of rows."""
        for rows in iter_row_chunks(self.shape, _GROUP_CHUNK_CELLS):
            scores = np.ones((rows.stop - rows.start, self.shape[1] + 1))
            np.subtract(self.take_rows(rows).to_dense(), center, out=scores[:, 1:])
            scores *= residuals[rows, None]
            yield rows, scores

    def sum_scores_by_group(
        self, keys: KeyArray, center: FloatArray, residuals: FloatArray
    ) -> GroupSums:
        """Sum the scores of `iter_scores` over the rows of each distinct key."""

        def sum_chunk(rows: slice) -> GroupSums:
            group_keys, codes = factorize_values(keys[rows])
            x = self.take_rows(rows).to_dense()
            sums = sum_by_code([x], center, residuals[rows], codes, len(group_keys))
            return GroupSums(group_keys, np.roll(sums, 1, axis=1))  # The constant comes first.

        return reduce(add, map(sum_chunk, iter_row_chunks(self.shape, _GROUP_CHUNK_CELLS)))


class ArrayMatrix(DesignMatrix, Protocol):
    """A design matrix that wraps one array of the caller's, and so can back a table."""

    array: Any
    has_large_batches: ClassVar[bool] = False
    """Whether its batches are views that are too large to copy whole."""

    stored_attributes: tuple[str, ...] = ("array", "shape")

    def __init__(self, array: Any) -> None:
        self.array, self.shape = array, array.shape

    @property
    def resolution(self) -> float:
        return get_rounding_error(self.array)

    def take_rows(self, rows: RowSelection) -> Self:
        return type(self)(take_rows(self.array, rows))

    def take_columns(self, indices: IndexArray) -> Self:
        return type(self)(self.array[:, indices])

    def to_host(self) -> ArrayMatrix:
        return self

    def get_column(self, index: int) -> Vector:
        """Return one column as a dense vector on the device of X."""
        return self.array[:, index]

    @abstractmethod
    def append_rows(self, others: Sequence[Self]) -> Self:
        """Return a copy of X with the rows of `others` below it."""

    @abstractmethod
    def find_nonfinite_columns(self) -> IndexArray:
        """Return the indices of the columns that hold a NaN or an infinity."""

    @abstractmethod
    def choose_batch_rows(self, is_view: bool) -> int:
        """Return the rows for one batch, which is a view of X or else a copy of some columns."""
