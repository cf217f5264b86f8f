"""The compiled kernel agrees with NumPy for every shape and layout, and stays inside its input."""

import ctypes
import mmap
import sys
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slopewise.kernel import calls, compiler, loader
from slopewise.kernel.layout import TARGETS

DTYPES = ["f8", "f4", "i8", "i4", "u1", "f2", "?", ">f8"]
LAYOUTS = ["rows", "columns", "vectors", "row subset", "column subset", "reversed"]


@cache
def list_kernels():
    """Return a kernel for each vector width and tile size. LLVM splits a vector if too wide."""
    host, *others = loader.list_supported_targets()
    emulated = [target._replace(cpu=host.cpu) for target in TARGETS.values()]
    kernels = [loader.compile_kernel(host)]
    for target in {*others, *emulated} - {host}:
        address, engine = compiler.link_object(compiler.compile_to_object(target), target)
        kernels.append(loader.Kernel(loader._KERNEL_TYPE(address), target.lanes, engine))
    return kernels


def copy_between_guard_pages(array, is_at_end):
    """Return a copy of `array` that touches an unreadable page, so reading past it crashes."""
    if sys.platform == "win32":
        return array.copy(order="K")
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = mmap.mmap(-1, size + 2 * page)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in address, address + page + size:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0
    offset = page + (size - array.nbytes) * is_at_end
    order = "C" if array.flags.c_contiguous else "F"
    copy = np.ndarray(array.shape, array.dtype, memory, offset, order=order)
    copy[...] = array
    return copy


def arrange_matrix(matrix, layout, guard):
    """Return arrays whose columns are those of `matrix`, in the memory `layout`."""
    match layout:
        case "rows":
            return [guard(matrix)]
        case "columns":
            return [guard(np.asfortranarray(matrix))]
        case "vectors":
            return [guard(column.copy()) for column in matrix.T]
        case "row subset":
            return [guard(matrix.repeat(2, axis=0)[:-1])[::2]]
        case "column subset":
            return [guard(matrix.repeat(2, axis=1)[:, :-1].copy())[:, ::2]]
        case "reversed":
            return [guard(matrix[::-1].copy())[::-1]]


@pytest.mark.slow
@settings(max_examples=200)
@given(
    row_count=st.integers(8, 300) | st.integers(8_180, 8_210),
    column_count=st.integers(1, 34) | st.just(129),
    dtype=st.sampled_from(DTYPES[:2]) | st.sampled_from(DTYPES),
    layout=st.sampled_from(LAYOUTS),
    is_scaled=st.booleans(),
    is_at_end=st.booleans(),
)
def test_kernel_matches_numpy_between_guard_pages(
    row_count, column_count, dtype, layout, is_scaled, is_at_end
):
    def guard(array):
        return copy_between_guard_pages(array, is_at_end)

    rng = np.random.default_rng(row_count)
    row_count = min(row_count, 300) if column_count > 34 else row_count
    matrix = rng.uniform(0, 9, (row_count, column_count)).round(1).astype(dtype)
    y = guard(rng.normal(size=row_count))
    arrays = [*arrange_matrix(matrix, layout, guard), y]
    origin, coefficients = map(guard, rng.normal(size=(2, column_count + 1)))
    scales = guard(rng.normal(size=row_count)) if is_scaled else None
    codes = guard(rng.integers(-1, 6, row_count))

    shifted = np.column_stack([matrix.astype(float), y]) - origin
    scaled = np.column_stack([shifted, np.ones(row_count)]) * (scales[:, None] if is_scaled else 1)
    tolerance = {"rtol": 0, "atol": 1e-13 * row_count}
    for kernel in list_kernels():
        moments, low, high = calls.accumulate_moments(kernel, arrays, origin, scales)
        np.testing.assert_allclose(moments, scaled.T @ scaled, rtol=0, atol=1e-12 * row_count)
        np.testing.assert_array_equal([low, high], [shifted.min(axis=0), shifted.max(axis=0)])
        product, *bounds = calls.multiply_rows(kernel, arrays, origin, coefficients)
        np.testing.assert_allclose(product, shifted @ coefficients, **tolerance)
        np.testing.assert_array_equal(bounds, [low, high])
        sums = calls.sum_by_code(kernel, arrays, origin, scales, codes, 5)
        np.testing.assert_allclose(sums, (codes == np.arange(5)[:, None]) @ scaled, **tolerance)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("scale", [None, 0.0])
def test_nonfinite_value_shows_in_its_column_only(value, scale):
    scales = None if scale is None else np.full(11, scale)
    for row, column in np.ndindex(11, 3):
        matrix = np.ones((11, 3))
        matrix[row, column] = value
        for kernel in list_kernels():
            _moments, low, high = calls.accumulate_moments(kernel, [matrix], np.zeros(3), scales)
            assert np.flatnonzero(~np.isfinite(low + high)).tolist() == [column]


def test_repeated_rows_keep_thirteen_digits():
    row_count = 2**21
    column = np.full(row_count, 0.1)
    moments = calls.accumulate_moments(list_kernels()[0], [column], np.zeros(1), None)[0]
    assert moments[0] == pytest.approx([0.1 * 0.1 * row_count, 0.1 * row_count], rel=1e-13)


def test_mismatched_lengths_are_refused_before_the_call():
    kernel, vector = list_kernels()[0], np.ones(16)
    for arrays, origin, scales in (
        ([vector, vector[1:]], np.zeros(2), None),
        ([vector], np.zeros(2), None),
        ([vector], np.zeros(1), vector[1:]),
        ([vector[:1]], np.zeros(1), None),
    ):
        with pytest.raises(ValueError, match="must have"):
            calls.accumulate_moments(kernel, arrays, origin, scales)


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_code_for_each_target_needs_no_linking(name):
    triple = ("aarch64" if name == "ASIMD" else "x86_64") + "-unknown-linux-gnu"
    assert compiler.extract_machine_code(compiler.compile_to_object(TARGETS[name], triple))
    register = {"X86_V4": "zmm", "X86_V3": "ymm", "X86_V2": "xmm", "ASIMD": ".2d"}[name]
    assert register in compiler.compile_to_assembly(TARGETS[name], triple)
