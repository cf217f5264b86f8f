"""A design matrix stored as a SciPy CSR array."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Self

import numpy as np
from scipy import sparse

from slopewise.linalg.arrays import FloatArray, IndexArray, RowSelection, Vector, as_float64
from slopewise.linalg.blocks import join_blocks
from slopewise.linalg.design_matrix import ArrayMatrix, Ranges
from slopewise.linalg.gram import AffineBasis
from slopewise.linalg.products import GramSums, accumulate_moments
from slopewise.linalg.tiling import CACHE_CELLS, iter_row_chunks

_BATCH_NONZEROS = 2**20


class SparseMatrix(ArrayMatrix):
    @property
    def is_sparse(self) -> bool:
        return True

    @classmethod
    def from_columns(cls, columns: Iterable[Vector], row_count: int) -> Self:
        """Compress dense `columns` one at a time."""
        row_indices, values = [], []
        for column in columns:
            row_indices.append(column.nonzero()[0])
            values.append(column[row_indices[-1]])
        pointers = np.cumsum([0, *map(len, values)])
        arrays = np.concatenate(values, dtype=np.float64), np.concatenate(row_indices), pointers
        return cls(sparse.csc_array(arrays, shape=(row_count, len(values))).tocsr())

    def accumulate_gram(self, y: Vector, weights: Vector | None, basis: AffineBasis) -> GramSums:
        if basis.rotation is None:
            return self._accumulate_nonzeros(y, weights, basis)
        parts = (
            accumulate_moments(
                [self.array[rows].toarray(), y[rows]],
                None if weights is None else weights[rows],
                basis,
            )
            for rows in iter_row_chunks(self.shape, max(CACHE_CELLS, 2048 * self.shape[1]))
        )
        return reduce(GramSums.merge, parts)

    def _accumulate_nonzeros(
        self, y: Vector, weights: Vector | None, basis: AffineBasis
    ) -> GramSums:
        """Multiply the stored values alone. A shift fills only the columns that it applies to."""
        shift = sparse.csr_array(np.ones((len(y), 1))) @ sparse.csr_array(basis.x_origin[None])
        x, target = sparse.csr_array(as_float64(self.array)) - shift, y - basis.y_origin
        low, high = SparseMatrix(x).compute_ranges()
        border = np.column_stack([target, np.ones(len(y))])
        if weights is not None:
            root_weights = np.sqrt(weights, dtype=np.float64)[:, None]
            x, border = x.multiply(root_weights).tocsr(), border * root_weights
        side = x.T @ border
        moments = np.block([[(x.T @ x).toarray(), side], [side.T, border.T @ border]])
        return GramSums(moments, join_blocks(low, target.min()), join_blocks(high, target.max()))

    def zero_unshiftable(self, origin: FloatArray, sample: FloatArray) -> None:
        origin *= (sample != 0).mean(axis=0) > 0.9

    def matvec(self, vector: FloatArray) -> FloatArray:
        return np.asarray(self.array @ vector)

    def rmatvec(self, vector: FloatArray) -> FloatArray:
        return np.asarray(self.array.T @ vector)

    def compute_moments(self, fractions: FloatArray) -> tuple[FloatArray, FloatArray]:
        x, mean = self.array, self.rmatvec(fractions)
        squares = sparse.csr_array(((x.data - mean[x.indices]) ** 2, x.indices, x.indptr), x.shape)
        stored_variance = squares.T @ fractions
        squares.data[:] = 1
        zero_fractions = np.maximum(1 - squares.T @ fractions, 0)
        return mean, stored_variance + zero_fractions * mean**2

    def compute_ranges(self) -> Ranges:
        x = self.array
        has_zeros = np.bincount(x.indices, minlength=x.shape[1]) < x.shape[0]
        low, high = np.where(has_zeros, 0, np.inf), np.where(has_zeros, 0, -np.inf)
        np.minimum.at(low, x.indices, as_float64(x.data))
        np.maximum.at(high, x.indices, as_float64(x.data))
        return low, high

    def take_rows(self, rows: RowSelection) -> Self:
        return type(self)(self.array[rows])

    def get_column(self, index: int) -> Vector:
        return self.array[:, [index]].toarray().ravel()

    def to_dense(self) -> FloatArray:
        return np.asarray(self.array.toarray(), np.float64)

    @property
    def owned_bytes(self) -> int:
        return int(self.array.data.nbytes + self.array.indices.nbytes)

    def append_rows(self, others: Sequence[Self]) -> Self:
        return type(self)(sparse.vstack([matrix.array for matrix in (self, *others)], format="csr"))

    def find_nonfinite_columns(self) -> IndexArray:
        return np.unique(self.array.indices[~np.isfinite(self.array.data)])

    def choose_batch_rows(self, is_view: bool) -> int:
        return int(self.shape[0] * _BATCH_NONZEROS // (self.array.nnz + self.shape[0] + 1))
