"""Every storage of a design matrix gives the results of plain NumPy on the dense matrix."""

import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import sparse

from slopewise.linalg.arrays import to_host
from slopewise.linalg.categorical import CategoricalMatrix
from slopewise.linalg.columnar import ColumnarMatrix
from slopewise.linalg.least_squares import solve_least_squares
from slopewise.linalg.one_hot import OneHotBlock
from slopewise.linalg.storage import wrap_array
from slopewise.linalg.whitening import Whitening

LEVEL_COUNT = 70
STORAGES = ["row-major", "column-major", "columnar", "categorical", "sparse", "device"]


def make_matrix(storage, rng, row_count=300):
    """Return a matrix of two numeric columns and a category in this `storage`, and its array."""
    numeric = rng.normal(5, 2, (row_count, 2))
    codes = rng.permutation(row_count) % (LEVEL_COUNT + 1)
    dense = np.column_stack([numeric, np.eye(LEVEL_COUNT + 1)[codes, :-1]])
    match storage:
        case "columnar":
            return ColumnarMatrix(dense.T, row_count), dense
        case "categorical":
            block = OneHotBlock(2 + np.arange(LEVEL_COUNT), codes)
            return CategoricalMatrix(dense.shape, dict(enumerate(numeric.T)), [block]), dense
    convert = {
        "row-major": np.ascontiguousarray,
        "column-major": np.asfortranarray,
        "sparse": sparse.csr_array,
        "device": array_api_strict.asarray,
    }[storage]
    return wrap_array(convert(dense)), dense


@pytest.mark.slow
@pytest.mark.parametrize("storage", STORAGES)
@given(seed=st.integers(0, 2**32))
def test_design_matrix_products_match_numpy(storage, seed):
    rng = np.random.default_rng(seed)
    x, dense = make_matrix(storage, rng)
    slopes, origin = rng.normal(size=(2, dense.shape[1]))
    residuals, rows = rng.normal(size=len(dense)), np.sort(rng.choice(len(dense), 7))
    assert x.matvec(slopes) == approx(dense @ slopes)
    assert to_host(x.matvec_with_ranges(slopes)[0]) == approx(dense @ slopes)
    assert x.matvec_shifted(origin, slopes) == approx((dense - origin) @ slopes)
    assert x.rmatvec(residuals) == approx(residuals @ dense)
    assert np.array_equal(x.compute_ranges(), [dense.min(axis=0), dense.max(axis=0)])
    assert np.array_equal(x.take_rows(rows).to_dense(), dense[rows])
    assert np.array_equal(x.take_rows(slice(3, 9)).to_dense(), dense[3:9])
    assert np.array_equal(x.take_columns(np.array([1, 4])).to_dense(), dense[:, [1, 4]])
    assert np.array_equal(x.compact_storage().to_host().to_dense(), dense)


@pytest.mark.parametrize("storage", STORAGES)
def test_design_matrix_statistics_match_numpy(storage):
    rng = np.random.default_rng(0)
    x, dense = make_matrix(storage, rng)
    x, y, weights = x.to_host(), rng.normal(size=len(dense)), rng.uniform(1, 3, len(dense))
    covariance = np.cov(np.column_stack([dense, y]).T, aweights=weights, bias=True)
    gram = x.compute_gram(y, weights, x.estimate_shift(y))
    assert gram.cross / gram.weight == approx(covariance, abs=1e-12)
    assert x.compute_column_statistics(y, weights).sd == approx(covariance.diagonal() ** 0.5)

    inverse_factor = solve_least_squares(gram, intercept=True).inverse_factor
    whitening = Whitening.from_inverse_factor(inverse_factor, gram.stats, intercept=True)
    chunks = x.iter_whitened(whitening, np.sqrt(weights))
    q = np.linalg.qr(np.column_stack([np.ones(len(y)), dense]) * np.sqrt(weights)[:, None]).Q
    assert np.concatenate([chunk.compute_leverage() for chunk in chunks]) == approx(np.vecdot(q, q))

    keys = np.arange(len(y), dtype=np.uint64) % 4
    scores = np.column_stack([np.ones(len(y)), dense - whitening.center]) * y[:, None]
    sums = x.sum_scores_by_group(keys, whitening.center, y).combine_parts()[1]
    assert sums == approx(np.array([scores[keys == key].sum(axis=0) for key in range(4)]))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_dense_product_returns_ranges(order, dtype):
    array = np.asarray(np.random.default_rng(0).normal(size=(300_001, 5)), dtype, order)
    product, ranges = wrap_array(array).matvec_with_ranges(np.arange(5.0))
    np.testing.assert_allclose(product, array @ np.arange(5.0), atol=1e-12)
    assert np.array_equal(ranges, [array.min(axis=0), array.max(axis=0)])
