"""A path that extends its linear segments equals separate solves for each penalty."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from slopewise.losses.penalty import Penalty
from slopewise.solvers.elastic_net import compute_path


@given(st.integers(0, 999), st.integers(1, 12), st.sampled_from([0, 0.1]), st.booleans())
def test_path_matches_separate_solves(seed, column_count, ridge, positive):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(40, column_count)) + rng.normal(size=(40, 1))) * rng.uniform(
        0.1, 10, column_count
    )
    y = x @ rng.normal(size=column_count) + rng.normal(size=40)
    hessian, rhs = x.T @ x / 40, x.T @ y / 40
    lassos = np.abs(rhs).max() * np.geomspace(1.5, 1e-4, 30)
    penalties = [Penalty(ridge, lasso, positive) for lasso in lassos]
    expected = [compute_path(hessian, rhs, [penalty])[0] for penalty in penalties]
    np.testing.assert_allclose(compute_path(hessian, rhs, penalties), expected, rtol=0, atol=1e-9)
