"""The kernel's operations on NumPy arrays.

Each takes `arrays`: vectors and matrices of equal length, whose columns in order form a matrix Z.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slopewise.kernel.layout import RECORD_TILE, Arguments, ColumnEntry, Load, RecordRow
from slopewise.kernel.loader import Kernel

type _Array = NDArray[Any]
type _FloatArray = NDArray[np.float64]

_LOADS_BY_DTYPE = {
    np.dtype(np.float64): (Load.CONTIGUOUS_FLOAT64, Load.PAIR_FLOAT64, Load.STRIDED_FLOAT64),
    np.dtype(np.float32): (Load.CONTIGUOUS_FLOAT32, Load.PAIR_FLOAT32, Load.STRIDED_FLOAT32),
    np.dtype(np.int64): (Load.STRIDED_INT64, None, Load.STRIDED_INT64),
}
_CACHE_LINE_VALUES = 8
_CONVERSION_CELLS = 2**18


def accumulate_moments(
    kernel: Kernel, arrays: Sequence[_Array], origin: _FloatArray, scales: _Array | None
) -> tuple[_FloatArray, _FloatArray, _FloatArray]:
    """Return Σ scale² · (z, 1)(z, 1)ᵀ over the rows z of Z − `origin`, and the bounds of z.

    A column with a NaN has NaN bounds.
    """
    run = _Run(kernel, arrays, origin, with_moments=True)
    run.process_rows(scales=scales)
    lower = run.moments.reshape(len(origin) + 1, -1, kernel.lanes) @ np.ones(kernel.lanes)
    diagonal = lower.diagonal()
    moments = lower + lower.T
    moments.flat[:: len(moments) + 1] = diagonal
    low, high = run.reduce_bounds()
    if (has_nan := np.isnan(diagonal[:-1])).any():
        low[has_nan] = high[has_nan] = np.nan
    return moments, low, high


def multiply_rows(
    kernel: Kernel, arrays: Sequence[_Array], origin: _FloatArray, coefficients: _FloatArray
) -> tuple[_FloatArray, _FloatArray, _FloatArray]:
    """Return (Z − `origin`) @ `coefficients`, and the bounds of Z − `origin`, ignoring NaN."""
    _validate_shape(coefficients, len(origin))
    run = _Run(kernel, arrays, origin)
    product = np.empty(run.row_count)
    run.process_rows(coefficients=np.ascontiguousarray(coefficients, np.float64), product=product)
    return product, *run.reduce_bounds()


def sum_by_code(
    kernel: Kernel,
    arrays: Sequence[_Array],
    origin: _FloatArray,
    scales: _Array | None,
    codes: _Array,
    code_count: int,
) -> _FloatArray:
    """Return Σ scale · (z, 1) over the rows z of Z − `origin`, for each code below `code_count`."""
    sums = np.zeros((code_count, len(origin) + 1))
    _Run(kernel, arrays, origin).process_rows(scales=scales, codes=codes, code_sums=sums)
    return sums


def accumulate_group_records(
    kernel: Kernel,
    arrays: Sequence[_Array],
    weights: _Array | None,
    codes: _Array,
    records: _FloatArray,
) -> None:
    """Add each row of Z to the one of `records` that its code indexes, as `group_stage` does."""
    column_count = records.shape[1] - RecordRow.MOMENTS - 1
    is_padded = records.shape[2] > column_count and not records.shape[2] % RECORD_TILE
    if not (is_padded and records.flags.carray and records.dtype == np.float64):
        raise ValueError(
            f"`records` must be writable, padded C-order float64; got {records.shape}."
        )
    run = _Run(kernel, arrays, np.zeros(column_count), block_rows=32)  # The records need the cache.
    run.process_rows(scales=weights, codes=codes, group_records=records)


class _Run:
    """The workspace of one operation. It checks every size, since the kernel checks none."""

    def __init__(
        self,
        kernel: Kernel,
        arrays: Sequence[_Array],
        origin: _FloatArray,
        with_moments: bool = False,
        block_rows: int = 0,
    ) -> None:
        self._kernel = kernel
        self._arrays = arrays
        self.row_count = len(arrays[0])
        column_count = sum(1 if array.ndim == 1 else array.shape[1] for array in arrays)
        if self.row_count < kernel.lanes or any(len(array) != self.row_count for array in arrays):
            raise ValueError(f"The arrays must have one length, of at least {kernel.lanes}.")
        _validate_shape(origin, column_count)
        self._origin = np.ascontiguousarray(origin, np.float64)
        is_row_major = arrays[0].strides[0] > arrays[0].itemsize
        self._block_rows = block_rows or choose_block_rows(column_count, with_moments, is_row_major)
        # An odd number of cache lines between its rows spreads them over the cache's sets.
        self._buffer_stride = self._block_rows + _CACHE_LINE_VALUES

        height = column_count + 1
        bound_size = height * _CACHE_LINE_VALUES
        buffer_size = height * self._buffer_stride
        moment_size = height * height * kernel.lanes * with_moments
        memory = np.zeros(2 * bound_size + buffer_size + 2 * moment_size + _CACHE_LINE_VALUES)
        address = memory.ctypes.data
        start = -address // 8 % _CACHE_LINE_VALUES
        self._addresses: dict[str, int] = {}
        sections = {}
        for name, size in (
            *(("low", bound_size), ("high", bound_size), ("buffer", buffer_size)),
            *(("partial_moments", moment_size), ("moments", moment_size)),
        ):
            sections[name] = memory[start : start + size]
            self._addresses[name] = address + 8 * start if size else 0
            start += size
        self._low = sections["low"][: column_count * kernel.lanes]
        self._high = sections["high"][: column_count * kernel.lanes]
        self._constants = sections["buffer"][-self._buffer_stride :]
        self.moments = sections["moments"]
        self._low[:] = np.inf
        self._high[:] = -np.inf

    def reduce_bounds(self) -> tuple[_FloatArray, _FloatArray]:
        """Return each column's minimum and maximum over the rows so far."""
        shape = -1, self._kernel.lanes
        return self._low.reshape(shape).min(axis=1), self._high.reshape(shape).max(axis=1)

    def process_rows(
        self,
        *,
        coefficients: _FloatArray | None = None,
        product: _FloatArray | None = None,
        scales: _Array | None = None,
        codes: _Array | None = None,
        code_sums: _FloatArray | None = None,
        group_records: _FloatArray | None = None,
    ) -> None:
        """Run the kernel on every row, with the stages whose arguments are given."""
        for vector in product, scales, codes:
            if vector is not None:
                _validate_shape(vector, self.row_count)
        self._constants[:] = 1
        by_code, group_block = code_sums, None
        if group_records is not None:
            by_code = group_records
            group_block = np.empty((self._block_rows, group_records.shape[2]))
        for rows, repeated_count in self._iter_segments():
            row_count = rows.stop - rows.start
            segment_scales = None if scales is None else np.ascontiguousarray(scales[rows], float)
            if repeated_count:
                is_new = np.arange(row_count) >= repeated_count
                segment_scales = np.where(is_new, 1.0 if scales is None else scales[rows], 0.0)
            # These variables keep the memory alive during the call.
            arrays = [_convert_dtype(array[rows]) for array in self._arrays]
            columns = _build_column_table(arrays, self._block_rows)
            segment_codes = None if codes is None else np.ascontiguousarray(codes[rows], np.int64)
            arguments = Arguments(
                row_count=row_count,
                block_rows=self._block_rows,
                column_count=len(columns),
                columns=_get_address(columns),
                origin=_get_address(self._origin),
                buffer_stride=self._buffer_stride,
                coefficients=_get_address(coefficients),
                product=0 if product is None else _get_address(product[rows]),
                scales=_get_address(segment_scales),
                codes=_get_address(segment_codes),
                code_count=0 if by_code is None else len(by_code),
                code_sums=_get_address(code_sums),
                group_records=_get_address(group_records),
                group_width=0 if group_block is None else group_block.shape[1],
                group_block=_get_address(group_block),
                **self._addresses,
            )
            argument_array = np.array(arguments, np.uint64)
            self._kernel.call(_get_address(argument_array))

    def _iter_segments(self) -> Iterator[tuple[slice, int]]:
        """Yield each call's rows, a whole number of vectors, and how many of them are repeats.

        The rows that fill no vector are read together with some before them, whose scale is 0.
        """
        lanes = self._kernel.lanes
        stop = step = self.row_count - self.row_count % lanes
        if any(array.dtype not in _LOADS_BY_DTYPE for array in self._arrays):
            step = max(_CONVERSION_CELLS // len(self._origin) // lanes, 1) * lanes
        for start in range(0, stop, step):
            yield slice(start, min(start + step, stop)), 0
        if stop < self.row_count:
            yield slice(self.row_count - lanes, self.row_count), stop + lanes - self.row_count


def choose_block_rows(column_count: int, with_moments: bool, is_row_major: bool) -> int:
    """Return the rows in a block. A short one stays in the L1 cache, but wide tiles need more.

    Without tiles the next block is prefetched at once, which works only for a few kilobytes.
    """
    if with_moments:
        return 64 if column_count <= 16 else 128
    return max(40 // column_count, 2) * 8 if is_row_major else 256


def _convert_dtype(array: _Array) -> _Array:
    """Return `array` if the kernel can read its dtype, or else a float64 copy."""
    return array if array.dtype in _LOADS_BY_DTYPE else array.astype(np.float64)


def _build_column_table(arrays: Sequence[_Array], block_rows: int) -> NDArray[np.int64]:
    """Return a `ColumnEntry` for each column of `arrays`."""
    entries: list[int] = []
    for array in arrays:
        contiguous, pair, strided = _LOADS_BY_DTYPE[array.dtype]
        column_count = 1 if array.ndim == 1 else array.shape[1]
        first_address = _get_address(array)
        row_stride, column_stride = array.strides[0], array.strides[-1]
        is_row_major = column_count > 1 and column_stride == array.itemsize
        loads = [contiguous if row_stride == array.itemsize else strided] * column_count
        if is_row_major and pair is not None:
            loads[: column_count // 2 * 2] = [pair, Load.NONE] * (column_count // 2)
        # In a row-major matrix the next block is contiguous, and the columns divide it equally.
        next_block = first_address + block_rows * row_stride
        share = block_rows * array.itemsize if is_row_major else column_stride
        for i, load in enumerate(loads):  # Building a `ColumnEntry` would take ten times as long.
            entries += load, first_address + i * column_stride, row_stride, next_block + i * share
    return np.array(entries, np.int64).reshape(-1, len(ColumnEntry._fields))


def _get_address(array: _Array | None) -> int:
    return 0 if array is None else array.ctypes.data


def _validate_shape(vector: _Array, length: int) -> None:
    if vector.shape != (length,):
        raise ValueError(f"A vector must have shape ({length},); got {vector.shape}.")
