"""The kernel's records by group agree with a loop over the groups, and stay inside their arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel.test_kernel import (
    DTYPES,
    LAYOUTS,
    arrange_matrix,
    copy_between_guard_pages,
    list_kernels,
)

from slopewise.kernel import calls
from slopewise.linalg.group_moments import GroupMoments


@pytest.mark.slow
@settings(max_examples=80)
@given(
    row_count=st.integers(8, 300),
    column_count=st.integers(1, 26),
    group_count=st.sampled_from([1, 5, 600]),
    dtype=st.sampled_from(DTYPES[:2]) | st.sampled_from(DTYPES),
    layout=st.sampled_from(LAYOUTS),
    is_weighted=st.booleans(),
    is_at_end=st.booleans(),
)
def test_group_stage_matches_numpy_between_guard_pages(
    row_count, column_count, group_count, dtype, layout, is_weighted, is_at_end
):
    def guard(array):
        return copy_between_guard_pages(array, is_at_end)

    rng = np.random.default_rng(row_count)
    matrix = rng.uniform(0, 9, (row_count, column_count)).round(1).astype(dtype)
    arrays = arrange_matrix(matrix, layout, guard)
    weights = guard(rng.uniform(0, 2, row_count)) if is_weighted else None
    candidate_codes = [-(2**40), -1, 0, group_count // 2, group_count - 1, group_count, 2**40]
    codes = guard(rng.choice(candidate_codes, row_count))
    origin = rng.normal(size=(group_count, column_count))
    for kernel in list_kernels():
        moments = GroupMoments(column_count, group_count)
        moments.origin[:] = origin
        moments.records = guard(moments.records)
        calls.accumulate_group_records(kernel, arrays, weights, codes, moments.records)
        products = moments.compute_moments()
        for code in range(group_count):
            if not (mask := codes == code).any():
                assert not products[code].any()
                continue
            rows = matrix[mask].astype(float)
            shifted = np.column_stack([rows - origin[code], np.ones(len(rows))])
            expected = shifted.T * (weights[mask] if is_weighted else 1) @ shifted
            np.testing.assert_allclose(products[code], expected, rtol=0, atol=1e-12 * row_count)
            np.testing.assert_array_equal(moments.low[code], rows.min(axis=0))
            np.testing.assert_array_equal(moments.high[code], rows.max(axis=0))


@pytest.mark.parametrize(
    "records",
    [
        np.zeros((1, 5, 2)),
        np.zeros((1, 6, 8)),
        np.zeros((1, 5, 8), np.float32),
        np.zeros((1, 5, 16))[:, :, ::2],
        np.broadcast_to(0.0, (1, 5, 8)),
    ],
)
def test_records_that_the_kernel_would_overrun_are_refused(records):
    with pytest.raises(ValueError, match="must"):
        calls.accumulate_group_records(
            list_kernels()[0], [np.ones(8)], None, np.zeros(8, int), records
        )
