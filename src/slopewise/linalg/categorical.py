"""A design matrix whose categories stay integer codes, so that products are sums by code."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import combinations, combinations_with_replacement
from operator import add

import numpy as np

from slopewise.linalg.arrays import FloatArray, IndexArray, RowSelection, Vector
from slopewise.linalg.blocks import CONSTANT
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.design_matrix import DesignMatrix
from slopewise.linalg.gram import AffineBasis
from slopewise.linalg.one_hot import OneHotBlock, multiply_optional
from slopewise.linalg.products import GramSums, accumulate_moments, sum_by_code
from slopewise.linalg.tiling import iter_row_chunks
from slopewise.linalg.whitening import (
    WhitenedRows,
    Whitening,
    compute_leverage,
    sum_window_products,
)
from slopewise.thresholds import get_thresholds
lazy from slopewise.linalg.group_sums import GroupSums, KeyArray, factorize_values
lazy from slopewise.linalg.lagged_products import sum_bartlett_products

MAX_DENSE_INDICATORS = 64
"""Up to this many indicator columns, dense rows are faster than codes for row-wise products."""


@dataclass(eq=False)
class CategoricalMatrix(DesignMatrix):
    """One or more one-hot `blocks`, and the other columns as `vectors` by their index."""

    shape: tuple[int, int]
    vectors: dict[int, Vector]
    blocks: list[OneHotBlock]

    @property
    def is_sparse(self) -> bool:
        return self._indicator_count > max(MAX_DENSE_INDICATORS, len(self.vectors))

    def accumulate_gram(self, y: Vector, weights: Vector | None, basis: AffineBasis) -> GramSums:
        """Accumulate without building any column of a block.

        A basis direction that mixes columns is computed row by row, as one more vector. So until
        the end, `moments` has the data columns, then the mixed directions, then the constant.
        """
        size, origin = len(basis.origin), basis.origin
        mixed_indices, directions = _find_mixed_directions(basis.rotation, size)
        stored = [*self.vectors, size - 1]  # the data columns that are vectors, with the target
        dense = np.concatenate([stored, size + np.arange(len(mixed_indices) + 1)])
        arrays = [*self.vectors.values(), y]
        if len(mixed_indices):
            arrays.append(self._compute_mixed_columns(y, origin, directions))
        dense_origin = np.append(origin[stored], np.zeros(len(mixed_indices)))
        dense_sums = accumulate_moments(arrays, weights, AffineBasis(dense_origin))
        low, high = np.empty((2, size))
        low[stored], high[stored] = dense_sums.low[: len(stored)], dense_sums.high[: len(stored)]

        moments = np.zeros((size + len(mixed_indices) + 1,) * 2)
        moments[np.ix_(dense, dense)] = dense_sums.moments
        for block in self.blocks:
            columns, scales = block.columns, multiply_optional(block.values, weights)
            sums = sum_by_code(arrays, dense_origin, scales, block.codes, len(columns)).T
            moments[np.ix_(dense, columns)], moments[np.ix_(columns, dense)] = sums, sums.T
            if block.values is None:
                moments[columns, columns] = sums[CONSTANT]
            else:
                moments[columns, columns] = block.sum_by_column(block.values, weights)
            low[columns], high[columns] = block.compute_ranges() - origin[columns]
        for left, right in combinations(self.blocks, 2):
            table = left.compute_cross_table(right, weights)
            moments[np.ix_(left.columns, right.columns)] = table
            moments[np.ix_(right.columns, left.columns)] = table.T

        # The blocks were summed about zero, since a shift would destroy their sparsity.
        shift = np.append(origin, np.zeros(len(mixed_indices) + 1))
        shift[stored] = 0
        if shift.any():
            moments -= np.outer(shift, moments[CONSTANT])
            moments -= np.outer(moments[:, CONSTANT], shift)
        if len(mixed_indices):
            order = np.append(np.arange(size), CONSTANT)
            order[mixed_indices] = size + np.arange(len(mixed_indices))
            moments = moments[np.ix_(order, order)]
        return GramSums(moments, low, high)

    def _compute_mixed_columns(
        self, y: Vector, origin: FloatArray, directions: FloatArray
    ) -> FloatArray:
        """Return the data rows less `origin`, times `directions`."""
        stored = [*self.vectors, len(origin) - 1]
        mixed = np.empty((len(y), directions.shape[1]))
        block_shift = np.delete(origin, stored) @ np.delete(directions, stored, axis=0)
        for rows in iter_row_chunks((len(y), len(stored) + directions.shape[1])):
            part = self.take_rows(rows)
            shifted = np.column_stack([*part.vectors.values(), y[rows]]) - origin[stored]
            mixed[rows] = sum(block.matvec(directions) for block in part.blocks) - block_shift
            mixed[rows] += shifted @ directions[stored]
        return mixed

    def zero_unshiftable(self, origin: FloatArray, sample: FloatArray) -> None:
        for block in self.blocks:
            origin[block.columns] = 0

    def matvec(self, vector: FloatArray) -> FloatArray:
        product = self.blocks[0].matvec(vector)
        for block in self.blocks[1:]:
            product += block.matvec(vector)
        for index, column in self.vectors.items():
            product += column * vector[index]
        return product

    def matvec_shifted(self, origin: FloatArray, vector: FloatArray) -> FloatArray:
        shifted, remaining_origin = self.shift_vectors(origin)
        return shifted.matvec(vector) - float(remaining_origin @ vector)

    def rmatvec(self, vector: FloatArray) -> FloatArray:
        product = np.empty(self.shape[1])
        for block in self.blocks:
            product[block.columns] = block.sum_by_column(vector)
        for index, column in self.vectors.items():
            product[index] = np.dot(column, vector)
        return product

    def shift_vectors(self, origin: FloatArray) -> tuple[CategoricalMatrix, FloatArray]:
        """Subtract `origin` from the vectors. Return that matrix, and the origin of the blocks."""
        vectors = {index: column - origin[index] for index, column in self.vectors.items()}
        remaining_origin = origin.copy()
        remaining_origin[list(vectors)] = 0
        return replace(self, vectors=vectors), remaining_origin

    def stack_vectors(self) -> FloatArray:
        """Return a copy of the vectors as the columns of a dense matrix."""
        vectors = np.array(list(self.vectors.values()), np.float64)
        return vectors.reshape(len(self.vectors), self.shape[0]).T

    def compute_quadratic_form(self, matrix: FloatArray) -> FloatArray:
        """Return xᵀ `matrix` x for each row x. The matrix must be symmetric."""
        indices, vectors = list(self.vectors), self.stack_vectors()
        left_product = vectors @ matrix[np.ix_(indices, indices)]
        for block in self.blocks:
            left_product += 2 * block.matvec(matrix[:, indices])
        total: FloatArray = np.vecdot(left_product, vectors)
        for left, right in combinations_with_replacement(self.blocks, 2):
            table = np.pad(matrix[np.ix_(left.columns, right.columns)], (0, 1))
            entries: Vector = multiply_optional(
                table[left.codes, right.codes], left.values, right.values
            )
            total += entries if left is right else 2 * entries
        return total

    def compute_moments(self, fractions: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, variance = self.rmatvec(fractions), np.empty(self.shape[1])
        for index, column in self.vectors.items():
            variance[index] = fractions @ (column - mean[index]) ** 2
        for block in self.blocks:
            block_mean, indicators = mean[block.columns], block._replace(values=None)
            values = 1.0 if block.values is None else block.values
            squares = (values - indicators.matvec(mean)) ** 2
            zero_fractions = np.maximum(1 - indicators.sum_by_column(fractions), 0)
            variance[block.columns] = indicators.sum_by_column(squares, fractions)
            variance[block.columns] += zero_fractions * block_mean**2
        return mean, variance

    def compute_ranges(self) -> tuple[FloatArray, FloatArray]:
        low, high = np.empty((2, self.shape[1]))
        for index, column in self.vectors.items():
            low[index], high[index] = column.min(), column.max()
        for block in self.blocks:
            low[block.columns], high[block.columns] = block.compute_ranges()
        return low, high

    def iter_whitened(
        self, whitening: Whitening, root_weights: FloatArray | None = None
    ) -> Iterator[WhitenedRows]:
        if self._indicator_count > MAX_DENSE_INDICATORS and self.can_whiten_sums(whitening):
            return iter([_ImplicitWhitenedRows(self, whitening, root_weights)])
        return self.iter_dense_whitened(whitening, root_weights)

    @property
    def _indicator_count(self) -> int:
        return self.shape[1] - len(self.vectors)

    def can_whiten_sums(self, whitening: Whitening) -> bool:
        indicators = np.concatenate([block.columns for block in self.blocks])
        return whitening.compute_inflation(indicators) <= get_thresholds().max_inflation_by_codes

    def compute_squared_norms(self, center: FloatArray, root: FloatArray) -> FloatArray:
        """Expand the square into sums by code, except for the rows where its terms cancel."""
        if self._indicator_count <= MAX_DENSE_INDICATORS:
            return super().compute_squared_norms(center, root)
        x, remaining_center = self.shift_vectors(center)
        constant = root[0] - remaining_center @ root[1:]
        square_terms = x.compute_quadratic_form(root[1:] @ root[1:].T) + constant @ constant
        norms: FloatArray = square_terms + x.matvec(2 * root[1:] @ constant)
        min_norms = square_terms / get_thresholds().max_inflation_by_codes
        if len(rows := np.flatnonzero(norms < min_norms)):
            norms[rows] = DesignMatrix.compute_squared_norms(self.take_rows(rows), center, root)
        return norms

    def sum_scores_by_group(
        self, keys: KeyArray, center: FloatArray, residuals: FloatArray
    ) -> GroupSums:
        shifted, remaining_center = self.shift_vectors(center)
        row_count, column_count = self.shape
        max_groups = get_thresholds().max_group_sum_cells // column_count
        step = row_count if len(factorize_values(keys)[0]) <= max_groups else max_groups

        def sum_chunk(rows: slice) -> GroupSums:
            chunk, chunk_residuals = shifted.take_rows(rows), residuals[rows]
            group_keys, codes = factorize_values(keys[rows])
            groups = OneHotBlock(np.arange(len(group_keys)), codes)
            sums = np.empty((len(group_keys), column_count + 1))
            sums[:, 0] = groups.sum_by_column(chunk_residuals)
            for index, vector in chunk.vectors.items():
                sums[:, index + 1] = groups.sum_by_column(vector, chunk_residuals)
            for block in chunk.blocks:
                sums[:, block.columns + 1] = groups.compute_cross_table(block, chunk_residuals)
            sums[:, 1:] -= np.outer(sums[:, 0], remaining_center)
            return GroupSums(group_keys, sums)

        starts = range(0, row_count, step)
        return reduce(add, (sum_chunk(slice(start, start + step)) for start in starts))

    def take_rows(self, rows: RowSelection) -> CategoricalMatrix:
        blocks = [block.take_rows(rows) for block in self.blocks]
        vectors = {index: vector[rows] for index, vector in self.vectors.items()}
        return CategoricalMatrix((len(blocks[0].codes), self.shape[1]), vectors, blocks)

    def take_columns(self, indices: IndexArray) -> DenseMatrix:
        return DenseMatrix(self.to_dense()[:, indices])

    def to_dense(self) -> FloatArray:
        dense = np.zeros(self.shape)
        for index, vector in self.vectors.items():
            dense[:, index] = vector
        for columns, codes, values in self.blocks:
            rows = np.flatnonzero(codes < len(columns))
            dense[rows, columns.take(codes[rows])] = 1 if values is None else values[rows]
        return dense

    @property
    def owned_bytes(self) -> int:
        return 16 * self.shape[0] * (len(self.vectors) + len(self.blocks))


class _ImplicitWhitenedRows(WhitenedRows):
    """The rows of Q for a `CategoricalMatrix`. Products are summed by code, then whitened."""

    def __init__(
        self, x: CategoricalMatrix, whitening: Whitening, root_weights: FloatArray | None
    ) -> None:
        self._sum_products = partial(x.sum_whitened_products, whitening)
        self._x, center = x.shift_vectors(whitening.center)
        self._whitening = whitening._replace(center=center)
        self._root_weights = np.ones(x.shape[0]) if root_weights is None else root_weights
        self.rows, self.one_hot_blocks = slice(0, x.shape[0]), x.blocks
        self.numeric_indices = np.array(list(x.vectors), np.intp)

    @property
    def centered(self) -> FloatArray:
        return self._x.stack_vectors()

    def compute_leverage(self) -> FloatArray:
        norms = self._x.compute_squared_norms(self._whitening.center, self._whitening.root)
        leverage = norms * self._root_weights**2
        if len(high_rows := np.flatnonzero(leverage > 0.9)):  # 1 − leverage needs all its digits
            leverage[high_rows] = compute_leverage(self.build_rows(high_rows))
        return leverage

    def build_rows(self, rows: RowSelection) -> FloatArray:
        centered = self._x.take_rows(rows).to_dense() - self._whitening.center
        return self._whitening.whiten_rows(centered, self._root_weights[rows])

    def sum_outer_products(self, scales: FloatArray) -> FloatArray:
        return self._sum_products(self._root_weights * scales)

    def sum_window_products(self, scales: FloatArray, lags: int) -> FloatArray:
        x, center, root = self._x, self._whitening.center, self._whitening.root
        if x.shape[0] <= lags:
            return np.zeros_like(root)
        products = sum_bartlett_products(x.vectors, x.blocks, self._root_weights * scales, lags)
        uncentered_root = np.vstack([root[0] - center @ root[1:], root[1:]])
        total: FloatArray = uncentered_root.T @ products @ uncentered_root
        # That sum includes the windows that extend beyond the first or the last row.
        first, last = (
            self.build_rows(rows) * scales[rows, None]
            for rows in (slice(lags), slice(x.shape[0] - lags, None))
        )
        return total - sum_window_products(np.vstack([last, 0 * last, first]), lags)

    def project_columns(self, columns: FloatArray) -> FloatArray:
        center, root = self._whitening.center, self._whitening.root
        sums = np.empty((columns.shape[1], len(root)))
        for column, out in zip(columns.T, sums, strict=True):
            weighted = column * self._root_weights
            out[0] = weighted.sum()
            out[1:] = self._x.rmatvec(weighted) - out[0] * center
        return (sums @ root).T


def _find_mixed_directions(rotation: FloatArray | None, size: int) -> tuple[IndexArray, FloatArray]:
    """Return the indices and the columns of `rotation` that differ from the identity's."""
    if rotation is None:
        return np.zeros(0, np.intp), np.zeros((size, 0))
    is_mixed = (np.count_nonzero(rotation, axis=0) > 1) | (rotation.diagonal() != 1)
    indices = np.flatnonzero(is_mixed)
    return indices, rotation[:, indices]
