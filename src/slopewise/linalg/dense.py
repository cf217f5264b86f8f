"""A design matrix stored as one NumPy array, in any layout and real dtype."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from slopewise.concurrency.threads import get_thread_count
from slopewise.kernel import get_kernel
from slopewise.linalg.arrays import FloatArray, IndexArray, Vector, as_float64
from slopewise.linalg.design_matrix import ArrayMatrix, Ranges
from slopewise.linalg.gram import AffineBasis
from slopewise.linalg.products import GramSums, accumulate_moments, multiply_shifted
from slopewise.linalg.tiling import iter_row_chunks
from slopewise.thresholds import get_thresholds

_FOLDED_ROWS = 128
_BATCHES_PER_THREAD = 2
_MAX_BATCH_ROWS = 2**21


class DenseMatrix(ArrayMatrix):
    has_large_batches = True

    def accumulate_gram(self, y: Vector, weights: Vector | None, basis: AffineBasis) -> GramSums:
        return accumulate_moments([self.array, y], weights, basis)

    def matvec(self, vector: FloatArray) -> FloatArray:
        if self.array.dtype == np.float64:
            return np.asarray(self.array @ vector)
        return self.matvec_shifted(np.zeros(len(vector)), vector)

    def rmatvec(self, vector: FloatArray) -> FloatArray:
        if self.array.dtype == np.float64:
            return np.asarray(self.array.T @ vector)
        product = np.zeros(self.shape[1])
        for rows in iter_row_chunks(self.shape):
            product += vector[rows] @ as_float64(self.array[rows])
        return product

    def matvec_with_ranges(self, vector: FloatArray) -> tuple[Vector, Ranges | None]:
        if get_kernel(*self.shape) is None:
            return self.matvec(vector), None
        return multiply_shifted([self.array], np.zeros(len(vector)), vector)

    def matvec_shifted(self, origin: FloatArray, vector: FloatArray) -> FloatArray:
        return multiply_shifted([self.array], origin, vector)[0]

    def compute_ranges(self) -> Ranges:
        x = self.array
        if x.flags.c_contiguous and len(x) > 4 * _FOLDED_ROWS:
            # NumPy reduces short rows slowly, so many are first viewed as one.
            remainder = len(x) % _FOLDED_ROWS
            folded = x[remainder:].reshape(-1, _FOLDED_ROWS, x.shape[1])
            x = np.concatenate([x[:remainder], folded.min(axis=0), folded.max(axis=0)])
        return as_float64(x.min(axis=0)), as_float64(x.max(axis=0))

    def to_dense(self) -> FloatArray:
        return np.asarray(self.array, np.float64)

    def copy_rows(self, rows: IndexArray, out: FloatArray) -> None:
        if self.array.flags.c_contiguous and self.array.dtype == np.float64:
            self.array.take(rows, axis=0, out=out, mode="clip")  # this mode needs no buffer
        else:
            out[:] = self.array[rows]

    @property
    def owned_bytes(self) -> int:
        is_view = getattr(self.array.base, "size", 0) > self.array.size
        return 0 if is_view else 2 * int(self.array.nbytes)  # a copy, and the batch behind it

    def append_rows(self, others: Sequence[Self]) -> Self:
        return type(self)(np.concatenate([matrix.array for matrix in (self, *others)]))

    def find_nonfinite_columns(self) -> IndexArray:
        if (is_finite := np.isfinite(self.array)).all():
            return np.zeros(0, np.intp)
        return np.flatnonzero(~is_finite.all(axis=0))

    def choose_batch_rows(self, is_view: bool) -> int:
        min_cells, max_cells = get_thresholds().array_batch_cells
        cell_count = min_cells
        if self.array.size > min_cells:
            balanced_count = self.array.size // (_BATCHES_PER_THREAD * get_thread_count())
            cell_count = max(balanced_count, min_cells)
        cell_count = min(cell_count, max_cells if is_view else 4 * min_cells)
        width = self.shape[1]
        return int(min(max(cell_count // width, 4 * min(width, 1024)), _MAX_BATCH_ROWS))
