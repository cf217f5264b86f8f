"""The limit on sums of terms by absorbed level or by cluster."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from support import raises_error

import slopewise as sw


def make_panel(person_count, category_count):
    rng = np.random.default_rng(0)
    person = np.arange(2 * person_count) // 2
    x, y = rng.normal(size=(2, len(person)))
    category = rng.integers(0, category_count, len(person))
    return pd.DataFrame({"person": person, "g": category, "x": x, "y": y})


@pytest.mark.parametrize(
    ("formula", "options", "code"),
    [
        ("y ~ x + C(g) | person", {}, "too_many_absorbed_levels"),
        ("y ~ x + C(g)", {"cluster": "person"}, "too_many_clusters"),
    ],
)
def test_too_many_groups_are_refused_before_allocating(formula, options, code):
    frame = make_panel(300_000, 1_000)
    tracemalloc.start()
    try:
        with raises_error(code, sw.DataError, term_count=1_000):
            sw.fit(frame, formula, **options)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("effects", "options"), [("| person", {}), ("", {"cluster": "person"})])
def test_absorbing_the_category_avoids_the_limit(effects, options, tmp_path, set_thresholds):
    make_panel(500, 50).to_csv(path := tmp_path / "panel.csv", index=False)
    formula = f"y ~ x + C(g) {effects}"
    set_thresholds(max_level_sums=500 * 52)
    expected = sw.fit(path, formula, **options).coefficients["x"]
    set_thresholds(max_level_sums=500 * 52 - 1)
    with pytest.raises(sw.DataError) as raised:
        sw.fit(path, formula, **options)
    assert raised.value.code in ("too_many_absorbed_levels", "too_many_clusters")
    fit = sw.fit(path, f"y ~ x {effects}", absorb="g", **options)
    assert fit.coefficients["x"] == approx(expected)


def test_limit_holds_for_few_terms(set_thresholds):
    set_thresholds(max_level_sums=1_000)
    with raises_error("too_many_absorbed_levels", level_count=500, term_count=1):
        sw.fit(make_panel(500, 2), "y ~ x | person")
