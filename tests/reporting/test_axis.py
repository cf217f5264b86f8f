"""Axis limits and tick labels."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slopewise.plotting.charts.axis import Axis


@pytest.mark.parametrize(
    ("kind", "low", "high", "expected_labels"),
    [
        ("number", -0.25, 0.45, "−0.2 −0.1 0 0.1 0.2 0.3 0.4"),
        ("number", 1995, 2021, "1995 2000 2005 2010 2015 2020"),
        ("number", 0, 450_000, "0 100k 200k 300k 400k"),
        ("number", 0, 4.5e-7, "0 1e−7 2e−7 3e−7 4e−7"),
        ("whole", 0.9, 3.1, "1 2 3"),
        ("log", 0.05, 200, "10⁻¹ 10⁰ 10¹ 10²"),
        ("date", 18_200, 19_400, "2020 2021 2022 2023"),
        ("date", 18_262, 18_265.5, "2020-01-01 2020-01-02 2020-01-03 2020-01-04"),
    ],
)
def test_compute_ticks_labels_round_values(kind, low, high, expected_labels):
    ticks = Axis("", kind, low=low, high=high).compute_ticks()
    assert [label for _, label in ticks] == expected_labels.split()


@given(st.lists(st.floats(-1e200, 1e200, allow_subnormal=False), min_size=1, max_size=3))
def test_auto_limits_cover_values_and_give_distinct_tick_labels(values):
    axis = Axis("").with_auto_limits(values)
    assert axis.low <= min(values) and max(values) <= axis.high
    labels = [label for _, label in axis.compute_ticks(available_width=40)]
    assert len(set(labels)) == len(labels) >= 2
