"""Sums of products of nearby rows, for a matrix whose categories are codes."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from slopewise.linalg.arrays import FloatArray, Vector
from slopewise.linalg.blocks import DATA
from slopewise.linalg.one_hot import OneHotBlock, multiply_optional
from slopewise.linalg.products import sum_by_code
from slopewise.linalg.whitening import compute_moving_sums


def sum_bartlett_products(
    vectors: Mapping[int, Vector], blocks: Sequence[OneHotBlock], scales: FloatArray, lags: int
) -> FloatArray:
    """Return Σ (`lags` + 1 − |i − j|) sᵢsⱼᵀ over the rows s = scale · (1, x) at most `lags` apart.

    The columns of x are the `vectors`, by their index, and those of the `blocks`.
    """
    row_count = len(scales)
    size = 1 + len(vectors) + sum(len(block.columns) for block in blocks)
    total = np.zeros((size, size))
    blocks = [block._replace(values=multiply_optional(block.values, scales)) for block in blocks]
    for left, right in product(blocks, repeat=2):
        table = np.zeros((len(left.columns), len(right.columns)))
        for lag in range(min(lags + 1, row_count)):
            earlier, later = (
                left.take_rows(slice(row_count - lag)),
                right.take_rows(slice(lag, None)),
            )
            weight = lags + 1 - lag if lag else (lags + 1) / 2  # The transpose counts lag 0 again.
            table += weight * earlier.compute_cross_table(later, None)
        total[np.ix_(left.columns + 1, right.columns + 1)] = table
    total = total + total.T

    # Two moving sums of the other columns apply the triangular weights, whatever the lags.
    dense = np.column_stack([scales, *(vector * scales for vector in vectors.values())])
    padded = np.pad(dense, ((lags, lags), (0, 0)))
    smoothed = compute_moving_sums(compute_moving_sums(padded, lags + 1), lags + 1)
    indices = np.array([-1, *vectors]) + 1
    total[np.ix_(indices, indices)] = dense.T @ smoothed
    for columns, codes, values in blocks:
        sums = sum_by_code([smoothed], np.zeros(len(indices)), values, codes, len(columns))[:, DATA]
        total[np.ix_(columns + 1, indices)], total[np.ix_(indices, columns + 1)] = sums, sums.T
    return total
