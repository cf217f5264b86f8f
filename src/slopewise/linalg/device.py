"""A design matrix on a GPU or other device, used through the array API."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from slopewise.linalg.arrays import (
    FloatArray,
    IndexArray,
    Vector,
    as_dense,
    as_float64,
    concatenate_rows,
    get_namespace,
    move_to_device,
    to_host,
)
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.design_matrix import ArrayMatrix, Ranges
from slopewise.linalg.gram import AffineBasis
from slopewise.linalg.products import GramSums, accumulate_moments

_BATCH_CELLS = 2**27


class DeviceMatrix(ArrayMatrix):
    """Products are computed on the device, and only their results are copied to the host."""

    def accumulate_gram(self, y: Vector, weights: Vector | None, basis: AffineBasis) -> GramSums:
        return accumulate_moments([self.array, y], weights, basis)

    def matvec(self, vector: FloatArray) -> FloatArray:
        return as_dense(self.matvec_with_ranges(vector)[0])

    def matvec_with_ranges(self, vector: FloatArray) -> tuple[Vector, None]:
        return as_float64(self.array) @ move_to_device(vector, self.array), None

    def rmatvec(self, vector: FloatArray) -> FloatArray:
        return as_dense(move_to_device(vector, self.array) @ as_float64(self.array))

    def compute_ranges(self) -> Ranges:
        xp = get_namespace(self.array)
        return as_dense(xp.min(self.array, axis=0)), as_dense(xp.max(self.array, axis=0))

    def take_columns(self, indices: IndexArray) -> Self:
        x = self.array
        return type(self)(get_namespace(x).take(x, move_to_device(indices, x), axis=1))

    def to_dense(self) -> FloatArray:
        return as_dense(self.array)

    def to_host(self) -> DenseMatrix:
        return DenseMatrix(to_host(self.array))

    @property
    def owned_bytes(self) -> int:
        return 0

    def append_rows(self, others: Sequence[Self]) -> Self:
        return type(self)(concatenate_rows([matrix.array for matrix in (self, *others)]))

    def find_nonfinite_columns(self) -> IndexArray:
        xp = get_namespace(self.array)
        return np.flatnonzero(~to_host(xp.all(xp.isfinite(self.array), axis=0)))

    def choose_batch_rows(self, is_view: bool) -> int:
        return int(_BATCH_CELLS // self.shape[1])
