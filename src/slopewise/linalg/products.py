"""Sums and products of shifted rows: by the compiled kernel, or else by array operations.

Each function takes `arrays`: vectors and matrices of equal length, whose columns in order form a
matrix Z. The array versions serve small and very wide inputs, devices, and platforms that cannot
run the kernel.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from slopewise.kernel import get_kernel
from slopewise.linalg.arrays import (
    FloatArray,
    IndexArray,
    Vector,
    as_float64,
    get_namespace,
    is_on_device,
    move_to_device,
    take_rows,
    to_host,
)
from slopewise.linalg.blocks import CONSTANT, DATA
from slopewise.linalg.gram import AffineBasis
from slopewise.linalg.tiling import CACHE_CELLS, iter_row_chunks
from slopewise.thresholds import get_thresholds
lazy from slopewise.kernel import calls
lazy from slopewise.kernel.loader import Kernel

_DEVICE_CHUNK_CELLS = 2**26
_MIN_CHUNK_ROWS = 2048
"""A wide chunk needs this many rows to amortize the addition of its width² products."""
_MAX_TRANSPOSED_COLUMNS = 32
"""NumPy is slow along short rows, so a narrower row-major matrix is copied by column."""


class GramSums(NamedTuple):
    """Σ weight · (z, 1)(z, 1)ᵀ, and the bounds of z. All are relative to the basis's origin."""

    moments: FloatArray
    low: FloatArray
    high: FloatArray

    def merge(self, other: GramSums) -> GramSums:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return GramSums(self.moments + other.moments, low, high)


def accumulate_moments(
    arrays: Sequence[Any], weights: Vector | None, basis: AffineBasis
) -> GramSums:
    """Return the sums of the rows of Z in `basis`, on the host. A NaN shows in the bounds."""
    reference, column_count = arrays[0], len(basis.origin)
    scales = None if weights is None else get_namespace(weights).sqrt(as_float64(weights))
    can_use_kernel = basis.rotation is None and not is_on_device(reference)
    if can_use_kernel and (kernel := _get_moments_kernel(len(reference), column_count)):
        return GramSums(*calls.accumulate_moments(kernel, arrays, basis.origin, scales))

    def accumulate_chunk(rows: slice, chunk: Any) -> GramSums:
        xp, data = get_namespace(chunk), chunk[:, DATA]
        low, high = xp.min(data, axis=0), xp.max(data, axis=0)
        if basis.rotation is not None:
            rotation = np.eye(column_count + 1)
            rotation[DATA, DATA] = basis.rotation
            chunk = chunk @ move_to_device(rotation, chunk)
        if scales is not None:
            chunk *= scales[rows][:, None]
        # Unlike `@`, NumPy's `dot` releases the GIL even for a small result.
        moments = np.dot(chunk.T, chunk) if xp is np else chunk.mT @ chunk
        return GramSums(to_host(moments), to_host(low), to_host(high))

    chunks = _iter_augmented_chunks(arrays, basis.origin)
    return reduce(GramSums.merge, starmap(accumulate_chunk, chunks))


def sum_outer_products(matrix: FloatArray, scales: FloatArray | None = None) -> FloatArray:
    """Return Σ scale² · zzᵀ over the rows z of the host `matrix`."""
    row_count, column_count = matrix.shape
    if kernel := _get_moments_kernel(row_count, column_count):
        moments = calls.accumulate_moments(kernel, [matrix], np.zeros(column_count), scales)[0]
        return moments[DATA, DATA]
    scaled = matrix if scales is None else matrix * scales[:, None]
    return np.asarray(np.dot(scaled.T, scaled))


def multiply_shifted(
    arrays: Sequence[Any], origin: FloatArray, vector: FloatArray
) -> tuple[FloatArray, tuple[FloatArray, FloatArray] | None]:
    """Return (Z − `origin`) @ `vector` for host arrays, subtracting first so that no digits cancel.

    The bounds of Z − `origin`, which ignore NaN, come with it if the kernel ran.
    """
    row_count = len(arrays[0])
    if kernel := get_kernel(row_count, len(origin)):
        product, low, high = calls.multiply_rows(kernel, arrays, origin, vector)
        return product, (low, high)
    product = np.empty(row_count)
    for rows, chunk in _iter_augmented_chunks(arrays, origin):
        product[rows] = chunk[:, DATA] @ vector
    return product, None


def sum_by_code(
    arrays: Sequence[Any],
    origin: FloatArray,
    weights: Vector | None,
    codes: IndexArray,
    code_count: int,
) -> FloatArray:
    """Return Σ weight · (z, 1) over the rows z of the host Z − `origin`, with a row for each code.

    The rows whose code is `code_count` or more are ignored.
    """
    if kernel := get_kernel(len(codes), len(origin)):
        return calls.sum_by_code(kernel, arrays, origin, weights, codes, code_count)
    columns = (column for array in arrays for column in np.atleast_2d(array.T))
    sums = np.empty((code_count, len(origin) + 1))
    for index, (column, shift) in enumerate(zip(columns, origin, strict=True)):
        values = np.subtract(column, shift, dtype=np.float64)
        if weights is not None:
            values *= weights
        sums[:, index] = np.bincount(codes, values, code_count)[:code_count]
    sums[:, CONSTANT] = np.bincount(codes, weights, code_count)[:code_count]
    return sums


def _get_moments_kernel(row_count: int, column_count: int) -> Kernel | None:
    """Return the kernel, unless BLAS is faster at this width or `get_kernel` has none."""
    is_narrow = column_count <= get_thresholds().max_kernel_columns
    return get_kernel(row_count, column_count) if is_narrow else None


def _iter_augmented_chunks(
    arrays: Sequence[Any], origin: FloatArray
) -> Iterator[tuple[slice, Any]]:
    """Yield each chunk's slice, and its rows of (Z − `origin`, 1), which the next may overwrite."""
    reference = arrays[0]
    shape = row_count, width = reference.shape[0], len(origin) + 1
    matrices = [array[:, None] if array.ndim == 1 else array for array in arrays]
    if is_on_device(reference):
        xp, shift = get_namespace(reference), move_to_device(np.append(origin, 0), reference)
        for rows in iter_row_chunks(shape, _DEVICE_CHUNK_CELLS):
            parts = [as_float64(take_rows(matrix, rows)) for matrix in matrices]
            yield rows, xp.concat([*parts, xp.ones_like(parts[0][:, :1])], axis=1) - shift
        return

    is_row_major = width > _MAX_TRANSPOSED_COLUMNS and matrices[0].strides[1] < reference.strides[0]
    step = min(max(2 * CACHE_CELLS // width, _MIN_CHUNK_ROWS), row_count)
    memory = np.empty(step * width)
    for start in range(0, row_count, step or 1):
        rows, size = slice(start, start + step), min(step, row_count - start)
        chunk = memory[: size * width].reshape(size, width, order="C" if is_row_major else "F")
        chunk[:, CONSTANT] = 1
        stop = 0
        for matrix in matrices:
            columns = slice(stop, stop := stop + matrix.shape[1])
            np.subtract(matrix[rows].T, origin[columns, None], out=chunk[:, columns].T)
        yield rows, chunk
