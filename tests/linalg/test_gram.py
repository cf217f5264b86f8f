"""Gram statistics match NumPy and merge across blocks. Row samples merge uniformly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import sparse
from support import make_regression_data

from slopewise.dataset.sample import RowSample
from slopewise.io.batch import Batch
from slopewise.linalg.dataset import Block
from slopewise.linalg.storage import wrap_array

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "float32": lambda x: x.astype(np.float32),
    "integers": lambda x: x.astype(np.int32),
    "sparse": sparse.csr_array,
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1),
        (7, 30),
        (40_001, 2),
        (70_001, 5),
        (20_001, 8),
        (20_001, 11),
        (9_999, 16),
        (9_999, 17),
        (2_500, 70),
        (2_048, 170),
        (700, 500),
    ],
)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("uses_kernel", [False, True])
def test_gram_statistics_match_numpy_in_every_layout(
    set_thresholds, layout, shape, is_weighted, uses_kernel
):
    set_thresholds(min_kernel_cells=0 if uses_kernel else 2**62)
    x, y = make_regression_data(*shape)
    x = (10 * x).round()
    weights = 1.0 + np.arange(len(y)) % 3 if is_weighted else None
    block = Block(wrap_array(LAYOUTS[layout](x)), y, weights)
    rows = np.column_stack([x, y])
    gram = block.compute_gram(block.estimate_shift())
    covariance = np.cov(rows.T, aweights=weights, bias=True)
    assert gram.cross / gram.weight == approx(covariance, rel=1e-9, abs=1e-9)
    assert gram.stats.mean == approx(np.average(rows, axis=0, weights=weights))
    assert np.array([gram.low, gram.high]) == approx(np.array([rows.min(0), rows.max(0)]))


@given(st.integers(1, 49), st.sampled_from([0, 1e6, 1.7e12]))
def test_merged_gram_equals_single_pass_gram(split_index, offset):
    x, y = make_regression_data(50)
    x += offset
    block = Block(wrap_array(x), y)
    head, tail = block.take_rows(slice(split_index)), block.take_rows(slice(split_index, None))
    basis = block.estimate_shift()
    expected = block.compute_gram(basis)
    head_gram, tail_gram = head.compute_gram(basis), tail.compute_gram(basis)
    other_basis_gram = tail.compute_gram(tail.estimate_shift())
    for merged in head_gram + tail_gram, head_gram.merge_by_qr(other_basis_gram):
        assert merged.count == 50
        assert merged.cross == approx(expected.cross, rel=1e-10)
        assert merged.offset == approx(expected.offset, abs=1e-12)


@pytest.mark.parametrize("known_row_count", [0, 100_000])
def test_row_sample_is_bounded_and_uniform_for_known_or_unknown_row_count(known_row_count):
    samples = [
        RowSample.from_batch(
            Batch(range(start, start + 2_000)), start, max(known_row_count, start + 2_000), 1_000, 0
        )
        for start in range(0, 100_000, 2_000)
    ]
    row_numbers = sum(samples[1:], samples[0]).to_batch().row_numbers
    assert len(set(row_numbers)) == 1_000 and (np.diff(row_numbers) > 0).all()
    assert np.bincount(row_numbers // 25_000) == approx([250] * 4, abs=50)
