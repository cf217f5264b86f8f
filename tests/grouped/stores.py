"""Grouped tables, and the comparison of each group's model with a separate fit."""

import numpy as np
import polars as pl
import pytest

import slopewise as sw


def make_store_frame(row_count=600, store_count=6, seed=0):
    """Return shuffled rows of stores with their own slopes. Store 1 lacks the baseline of `kind`.

    Store 2 lacks another level, and `promo` is constant in store 3.
    """
    rng = np.random.default_rng(seed)
    store = rng.integers(store_count, size=row_count)
    kind = rng.integers(store == 1, np.where(store == 2, 2, 3))
    x, z = rng.normal(size=row_count), rng.uniform(1, 9, row_count)
    promo = rng.integers(2, size=row_count) * (store != 3)
    noise = rng.normal(size=row_count) * (1 + abs(x))
    return pl.DataFrame(
        {
            "store": store,
            "x": x,
            "z": z,
            "promo": promo,
            "kind": np.array(["fresh", "frozen", "tinned"])[kind],
            "w": rng.uniform(0.1, 4, row_count),
            "week": rng.integers(9, size=row_count),
            "y": 60 + store * x - z + kind + promo + noise,
        }
    )


def assert_same_model(actual, expected, rtol=1e-9):
    """Assert that two models have the same terms, estimates and statistics."""
    assert list(actual.coefficients) == list(expected.coefficients)
    assert actual.rows_used == expected.rows_used
    for name in (
        *("intercept", "coefficients", "intercept_standard_error", "standard_errors"),
        *("r2", "adjusted_r2", "residual_sd", "aic"),
    ):
        if (expected_value := getattr(expected, name)) is not None:
            atol = 1e-14 if "r2" in name else 0
            expected_value = pytest.approx(expected_value, rel=rtol, abs=atol, nan_ok=True)
        assert getattr(actual, name) == expected_value, (name, getattr(actual, name))


def assert_matches_separate_fits(fits, frame, target, by="store", **options):
    """Assert that each of `fits` equals, and predicts as, a fit to its rows of `frame` alone."""
    assert sorted(fits) == sorted(set(frame[by]))
    predictions = fits.predict(frame)
    for key, model in fits.items():
        mask = (frame[by] == key).to_numpy()
        rows = frame.filter(mask).drop(by)
        expected = sw.fit(rows, target, **options)
        assert_same_model(model, expected)
        np.testing.assert_allclose(predictions[mask], expected.predict(rows), rtol=1e-8)
