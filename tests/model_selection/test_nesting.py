"""The F tests of `compare`, which depend on the formulas' column spans and not on their names."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
lazy import dask.dataframe as dd

import slopewise as sw

NESTED_CSV = (
    "g,x,y\na,1,1\na,2,3\na,3,2\na,4,5\na,5,4\na,6,6\nb,1,2\nb,2,5\nb,3,9\nb,4,10\nb,5,14\nb,6,15\n"
)


def make_frame(row_count=150):
    rng = np.random.default_rng(0)
    county = rng.integers(0, 12, row_count)
    x, z = rng.integers(1024, 5120, (2, row_count)) / 1024  # Sums and multiples stay exact.
    year = rng.integers(2000, 2004, row_count)
    columns = {"x": x, "z": z, "total": x + z, "time": 1.7e9 + 1000 * x, "year": year}
    columns |= {"county": [f"c{code}" for code in county], "state": county // 4}
    columns |= {"day": np.datetime64("2024-01-01") + (year - 2000), "w": z**2}
    return pd.DataFrame(columns).assign(y=x + rng.normal(size=row_count))


def find_record(comparison, formula):
    return next(record for record in comparison.to_dicts() if record["formula"] == formula)


def test_separate_slopes_are_tested_against_common_slope():
    comparison = sw.compare(io.StringIO(NESTED_CSV), "y ~ g + x", "y ~ g/x")
    for copy in comparison, pickle.loads(pickle.dumps(comparison)):
        record = find_record(copy, "y ~ g/x")
        assert (record["against"], record["df"]) == ("y ~ g + x", 1)
        assert record["f_statistic"] == approx(31.1676, abs=1e-4)


def test_natural_spline_is_tested_against_line():
    """The value is from R's `anova`."""
    comparison = sw.compare(io.StringIO(NESTED_CSV), "y ~ x", "y ~ ns(x, df=2)")
    assert find_record(comparison, "y ~ ns(x, df=2)")["f_statistic"] == approx(0.0388488669)


@pytest.mark.slow
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("small", "large", "reference_small", "reference_large"),
    [
        ("total", "x + z", "total", "x + z"),
        ("time", "bs(x, df=3)", "x", "x + I(x**2) + I(x**3)"),
        ("1", "0 + county", "1", "county"),
        ("0 + x", "time", "0 + x", "x"),
        ("year", "C(year)", "year", "C(year)"),
        ("day", "z | day", "year", "z + C(year)"),
        ("C(year)", "poly(year, 3) + x", "C(year)", "C(year) + x"),
        ("x | state", "x | county", "x + C(state)", "x + county"),
        ("x | state", "x + county", "x + C(state)", "x + county"),
        ("x + C(state)", "x + z | county + year", "x + C(state)", "x + z + county + C(year)"),
    ],
)
def test_spanned_formula_is_tested(small, large, reference_small, reference_large, is_weighted):
    frame = make_frame()
    small_fit, large_fit = (
        smf.wls(f"y ~ {terms}", frame, weights=frame.w if is_weighted else 1.0).fit()
        for terms in (reference_small, reference_large)
    )
    weights = "w" if is_weighted else None
    comparison = sw.compare(frame, f"y ~ {small}", f"y ~ {large}", weights=weights)
    record = find_record(comparison, f"y ~ {large}")
    actual = [record[key] for key in ("f_statistic", "p_value", "df")]
    assert actual == approx(large_fit.compare_f_test(small_fit), rel=1e-6)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("log(x)", "poly(x, 6)"),
        ("x", "0 + x + z + w"),
        ("z | year", "z + county + x"),
        ("year", "x | county"),
    ],
)
def test_formula_outside_span_is_not_tested(small, large):
    comparison = sw.compare(make_frame(), f"y ~ {small}", f"y ~ {large}")
    assert [record["against"] for record in comparison.to_dicts()] == [None, None]


@pytest.mark.slow
def test_one_late_row_breaks_nesting(tmp_path):
    frame, path = make_frame(30_000), tmp_path / "rows.csv"
    for change, expected in (0, "y ~ total"), (1, None):
        frame.loc[29_998, "total"] += change
        frame.to_csv(path, index=False)
        comparison = sw.compare(path, "y ~ total", "y ~ x + z")
        assert find_record(comparison, "y ~ x + z")["against"] == expected


def test_largest_spanned_formula_is_chosen():
    formulas = "y ~ x", "y ~ C(state) + x", "y ~ log(z) + C(year)", "y ~ county / x"
    assert find_record(sw.compare(make_frame(), formulas), formulas[3])["against"] == formulas[1]


@pytest.mark.slow
def test_dask_partitions_give_the_same_test():
    frame, formulas = make_frame(), ("y ~ total | state", "y ~ x + z | county")
    actual, expected = (
        find_record(sw.compare(data, formulas), formulas[1])["f_statistic"]
        for data in (dd.from_pandas(frame, npartitions=3), frame)
    )
    assert expected is not None and actual == approx(expected)
