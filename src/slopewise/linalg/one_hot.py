"""A block of mutually exclusive columns, stored as one integer code for each row."""

from typing import NamedTuple

import numpy as np

from slopewise.linalg.arrays import FloatArray, IndexArray, RowSelection, Vector, as_dense


class OneHotBlock(NamedTuple):
    """Columns of which each row is nonzero in at most one, such as a category's indicators."""

    columns: IndexArray
    """The block's column indices in the design matrix."""
    codes: IndexArray
    """Each row's index into `columns`, or `len(columns)` for a row that is zero throughout."""
    values: Vector | None = None
    """Each row's nonzero value. None means 1."""

    def take_rows(self, rows: RowSelection) -> OneHotBlock:
        values = None if self.values is None else self.values[rows]
        return OneHotBlock(self.columns, self.codes[rows], values)

    def sum_by_column(self, *factors: Vector | None) -> FloatArray:
        """Return, for each column, the sum over the rows of its product with the `factors`."""
        products = multiply_optional(self.values, *factors)
        return as_dense(np.bincount(self.codes, products, len(self.columns) + 1)[:-1])

    def compute_cross_table(self, other: OneHotBlock, weights: Vector | None) -> FloatArray:
        """Return the weighted cross-products of these columns with those of `other`."""
        height, width = len(self.columns) + 1, len(other.columns) + 1
        flat_indices = self.codes * width
        flat_indices += other.codes
        products = multiply_optional(self.values, other.values, weights)
        sums = np.bincount(flat_indices, products, height * width)
        return as_dense(sums.reshape(height, width)[:-1, :-1])

    def matvec(self, operand: FloatArray) -> FloatArray:
        """Multiply by a vector or matrix that has a row for every column of the design matrix."""
        lookup = operand[self.columns]
        lookup = np.concatenate([lookup, np.zeros_like(lookup[:1])])
        product: FloatArray = lookup.take(self.codes, axis=0)
        if self.values is not None:
            np.multiply(product.T, self.values, out=product.T)
        return product

    def compute_ranges(self) -> tuple[FloatArray, FloatArray]:
        """Return each column's minimum and maximum. A non-finite value makes them all NaN."""
        counts = np.bincount(self.codes, minlength=len(self.columns) + 1)
        low = np.where(counts < len(self.codes), 0, np.inf)
        if self.values is None:
            return low[:-1].clip(max=1), as_dense(counts[:-1] > 0)
        high, values = -low, as_dense(self.values)
        np.minimum.at(low, self.codes, values)
        np.maximum.at(high, self.codes, values)
        zero_or_nan = 0 if np.isfinite(values).all() else np.nan
        return low[:-1] + zero_or_nan, high[:-1] + zero_or_nan


def multiply_optional(*factors: Vector | None) -> Vector | None:
    """Multiply `factors` elementwise in float64. None stands for 1, in the result too."""
    product = None
    for factor in factors:
        if factor is not None:
            product = factor if product is None else np.multiply(product, factor, dtype=np.float64)
    return product
