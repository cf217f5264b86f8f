"""A design matrix stored as separate column vectors, as a data frame holds them."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from slopewise.kernel import get_kernel
from slopewise.linalg.arrays import FloatArray, IndexArray, RowSelection, Vector
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.design_matrix import DesignMatrix, Ranges
from slopewise.linalg.gram import AffineBasis
from slopewise.linalg.products import GramSums, accumulate_moments, multiply_shifted
from slopewise.linalg.tiling import CACHE_CELLS


class ColumnarMatrix(DesignMatrix):
    """The kernel reads the host `columns` in place. Other operations stack them, once."""

    def __init__(self, columns: Iterable[Vector], row_count: int) -> None:
        self.columns = list(columns)
        self.shape = row_count, len(self.columns)

    @cached_property
    def _stacked(self) -> DenseMatrix:
        array = np.empty(self.shape, order="F")
        for index, column in enumerate(self.columns):
            array[:, index] = column
        return DenseMatrix(array)

    def accumulate_gram(self, y: Vector, weights: Vector | None, basis: AffineBasis) -> GramSums:
        return accumulate_moments([*self.columns, y], weights, basis)

    def matvec(self, vector: FloatArray) -> FloatArray:
        product: FloatArray = self.matvec_with_ranges(vector)[0]
        return product

    def matvec_with_ranges(self, vector: FloatArray) -> tuple[Vector, Ranges | None]:
        if get_kernel(*self.shape) is None:
            return self._stacked.matvec(vector), None
        return multiply_shifted(self.columns, np.zeros(len(vector)), vector)

    def matvec_shifted(self, origin: FloatArray, vector: FloatArray) -> FloatArray:
        return multiply_shifted(self.columns or [self.to_dense()], origin, vector)[0]

    def rmatvec(self, vector: FloatArray) -> FloatArray:
        return self._stacked.rmatvec(vector)

    def take_rows(self, rows: RowSelection) -> DesignMatrix:
        if "_stacked" in vars(self) or not self.columns:
            return self._stacked.take_rows(rows)
        columns = [column[rows] for column in self.columns]
        return ColumnarMatrix(columns, len(columns[0]))

    def take_columns(self, indices: IndexArray) -> DesignMatrix:
        return ColumnarMatrix((self.columns[index] for index in indices), self.shape[0])

    def iter_shifted_chunks(
        self, origin: FloatArray, cell_count: int = CACHE_CELLS
    ) -> Iterator[tuple[slice, FloatArray]]:
        return self._stacked.iter_shifted_chunks(origin, cell_count)

    def compute_ranges(self) -> Ranges:
        low, high = np.array([(column.min(), column.max()) for column in self.columns], float).T
        return low, high

    def to_dense(self) -> FloatArray:
        return self._stacked.to_dense()

    def compact_storage(self) -> DenseMatrix:
        return self._stacked

    @property
    def owned_bytes(self) -> int:
        return self._stacked.owned_bytes
