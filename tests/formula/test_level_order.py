"""The natural order of levels, and `%in%`."""

import numpy as np
import pytest
from support import make_mixed_type_frame, raises_error

import slopewise as sw
from slopewise.formula.level_order import sort_levels_naturally


@pytest.mark.parametrize(
    "expected",
    [
        ["-10", "-2", "-1", "0", "1.5", "10", "(missing)"],
        ["-3", "-2", "-1"],
        ["t-10", "t-2", "t0", "t+1"],
        ["<=-5", "-4", "0", "4", "5+"],
        ["week-1", "week-2", "week-10"],
        ["Q42010", "Q12011", "Q22011", "Q12012"],
        ["Dec 2020", "Jan 2021", "Apr 2021"],
        ["01/31/2020", "02/01/2020", "01/01/2021"],
        ["Jan", "Feb", "December"],
        ["Mon", "Thu", "Friday"],
        ["5-9", "10-14", "100-200"],
        ["apple", "Banana", "item 2", "item 10"],
    ],
)
def test_levels_are_sorted_naturally(expected):
    assert sort_levels_naturally(expected[::-1]) == expected


@pytest.mark.parametrize(
    ("condition", "compute_mask"),
    [
        ('g %in% c("p", "r")', lambda rows: rows.g != "q"),
        ('!(g%in%["p", "r"]) & a > 2', lambda rows: (rows.g == "q") & (rows.a > 2)),
        ("year %in% c(2001, 2005)", lambda rows: rows.year.isin([2001, 2005])),
        ('g %in% "q"', lambda rows: rows.g == "q"),
    ],
)
def test_membership_equals_its_indicator(condition, compute_mask):
    rows = make_mixed_type_frame()
    mask = compute_mask(rows).to_numpy()
    [slope] = sw.fit(rows, f"y ~ I({condition})").coefficients.values()
    assert slope == pytest.approx(np.polyfit(mask * 1.0, rows.y, 1)[0])
    assert sw.fit(rows, f"I({condition}) ~ 1").intercept == pytest.approx(mask.mean())
    assert sw.fit(rows, "y ~ a", where=condition).rows_used == mask.sum()


def test_membership_needs_literals():
    with raises_error("unsupported_formula_syntax"):
        sw.fit(make_mixed_type_frame(), "y ~ I(a %in% c(b, 1))")
