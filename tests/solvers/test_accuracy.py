"""The accuracy of least squares, against NIST's certified values and against mpmath."""

import json

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import sparse
from support import (
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    require_public_dataset,
    solve_reference_least_squares,
)

import slopewise as sw
from slopewise.dataset.rows import StreamingDataset

NIST_DATASETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST_DATASETS += [f"Wampler{number}" for number in range(1, 6)]


def count_correct_digits(actual_values, certified_texts):
    """Return the lowest number of significant digits to which a value matches its certified one."""
    with mpmath.workdps(40):
        errors = [
            abs(mpmath.mpf(actual) - expected) / (abs(expected) or 1)
            for actual, expected in zip(
                actual_values, map(mpmath.mpf, certified_texts), strict=True
            )
        ]
        return float(-mpmath.log10(max(errors) + 1e-16))


@pytest.mark.parametrize("name", NIST_DATASETS)
def test_fit_matches_nist_certified_values(name):
    certified = json.loads(require_public_dataset("nist/certified.json").read_text())[name]
    path = require_public_dataset(f"nist/{name}.csv")
    fit = sw.fit(path, "y", degree=certified["degree"], no_intercept=not certified["intercept"])
    start = 0 if certified["intercept"] else 1
    coefficients = get_intercept_and_coefficients(fit)[start:]
    standard_errors = [fit.intercept_standard_error, *fit.standard_errors.values()][start:]
    assert count_correct_digits(coefficients, certified["coefficients"]) >= 13
    assert count_correct_digits(standard_errors, certified["standard_errors"]) >= 12
    expected_statistics = [certified["r_squared"], certified["residual_sd"]]
    assert count_correct_digits([fit.r2, fit.residual_sd], expected_statistics) >= 12


def solve_with_mpmath(x, y, weights):
    """Return the weighted least-squares coefficients and RSS, computed with 80 digits."""
    with mpmath.workdps(80):
        root_weights = mpmath.diag([mpmath.sqrt(weight) for weight in weights.tolist()])
        a = root_weights * mpmath.matrix([[1, *row] for row in x.tolist()])
        b = root_weights * mpmath.matrix(y.tolist())
        solution = mpmath.lu_solve(a.T * a, a.T * b)
        rss = float(mpmath.norm(a * solution - b) ** 2)
        return np.array([float(coefficient) for coefficient in solution]), rss


@st.composite
def draw_ill_conditioned_table(draw):
    """Return x, y and weights with rng conditioning, offsets, units and row order."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    row_count, column_count = draw(st.integers(12, 30)), draw(st.integers(1, 4))
    log_condition = draw(st.integers(0, 7))
    rotation = np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]
    singular_values = np.logspace(0, -log_condition, column_count)
    x = (rng.normal(size=(row_count, column_count)) * singular_values) @ rotation
    noise_sd = 10.0 ** draw(st.integers(-9, 1))
    y = x @ rng.normal(size=column_count) + noise_sd * rng.normal(size=row_count)
    offsets = 10.0 ** rng.uniform(0, draw(st.integers(0, 11 - log_condition)), column_count)
    x = (x + offsets) * 10.0 ** rng.integers(-8, 8, column_count)
    weights = 10.0 ** rng.uniform(0, draw(st.sampled_from([0, 3])), row_count)
    order = np.argsort(y) if draw(st.booleans()) else rng.permutation(row_count)
    return x[order], y[order] + 10.0 ** draw(st.integers(0, 4)), weights[order]


@pytest.mark.slow
@pytest.mark.parametrize("repeat_count", [1, 4_000])
@given(table=draw_ill_conditioned_table())
def test_ill_conditioned_fit_matches_mpmath(repeat_count, table):
    """Repeating each row leaves the optimum unchanged, and selects the code for large tables."""
    x, y, weights = table
    expected, expected_rss = solve_with_mpmath(x, y, weights)
    repeated_x, repeated_y, repeated_weights = (
        np.repeat(array, repeat_count, axis=0) for array in table
    )
    fit = sw.fit(repeated_x, repeated_y, weights=repeated_weights)
    sd = x.std(axis=0)
    scaled_error = np.linalg.norm((get_intercept_and_coefficients(fit) - expected)[1:] * sd)
    tolerance = 1e-10 if repeat_count > 1 else 1e-12
    assert scaled_error <= tolerance * np.linalg.norm(expected[1:] * sd)
    actual_rss = fit.residual_sd**2 * (len(y) * repeat_count - len(expected)) / repeat_count
    assert actual_rss == approx(expected_rss, rel=1e-8, abs=0)


def test_large_table_rss_has_eight_digits_near_cancellation_limit():
    rng = np.random.default_rng(8)
    x = rng.normal(size=(24, 1))
    y = x[:, 0] + 2e-3 * rng.normal(size=24)
    expected_rss = 4_000 * solve_with_mpmath(x, y, np.ones(24))[1]
    fit = sw.fit(np.repeat(x, 4_000, axis=0), np.repeat(y, 4_000), weights=np.ones(96_000))
    assert fit.residual_sd**2 * (96_000 - 2) == approx(expected_rss, rel=1e-8, abs=0)


@pytest.fixture
def passes(monkeypatch):
    """Return a list that gains an entry for each pass over a `StreamingDataset`."""
    calls = []
    reduce_batches = StreamingDataset.reduce_batches

    def record_pass(*arguments):
        calls.append(1)
        return reduce_batches(*arguments)

    monkeypatch.setattr(StreamingDataset, "reduce_batches", record_pass)
    return calls


def test_large_well_conditioned_table_is_read_once_even_when_printed(passes):
    fit = sw.fit(*make_regression_data(300_000, 5))
    assert "Converged" in str(fit) and fit.to_dict()["train"] is None
    assert len(passes) == 1
    assert fit.train.mae == approx(0.8, abs=0.01)
    assert len(passes) == 2


def test_large_ill_conditioned_table_gets_extra_pass(passes):
    x, y = make_regression_data(20_000, 3)
    x[:, 2] = x[:, 0] + 1e-4 * x[:, 2]
    expected = solve_reference_least_squares(x, y)
    assert get_intercept_and_coefficients(sw.fit(x, y)) == approx(expected, rel=1e-7)
    assert len(passes) > 1


def test_fit_is_accurate_across_column_scales():
    rng = np.random.default_rng(0)
    revenue, rate = rng.uniform(1e6, 9e6, 50), rng.uniform(0.01, 0.09, 50)
    fit = sw.fit(np.column_stack([revenue, rate]), 5 + 2e-7 * revenue + 300 * rate)
    assert get_intercept_and_coefficients(fit) == approx([5, 2e-7, 300], rel=1e-12, abs=0)


def test_float32_is_summed_in_float64():
    x = np.random.default_rng(0).integers(0, 10_000, (200_000, 2)).astype(np.float32)
    fit = sw.fit(x, 7 + 2 * x[:, 0] - 3 * x[:, 1])
    assert get_intercept_and_coefficients(fit) == approx([7, 2, -3], rel=1e-10)


@pytest.mark.parametrize(("unit", "loss"), [(1, "squared"), (1000, "squared"), (1000, "huber")])
def test_fit_is_accurate_on_unix_timestamps(unit, loss):
    minutes = np.arange(12)
    fit = sw.fit((1_700_000_000 + 60 * minutes) * unit, 20 + 0.5 * minutes, loss=loss)
    assert fit.coefficients["x1"] * unit == approx(0.5 / 60, rel=1e-12, abs=0)


def test_fit_is_accurate_on_cubic_in_years():
    years = np.arange(2001.0, 2021)
    y = 0.01 * (years - 2010) ** 3 + 0.3 * (years - 2010) + 4
    assert sw.fit(years, y, degree=3).coefficients["x1^3"] == approx(0.01, rel=1e-13, abs=0)
    raw_powers = np.column_stack([years, years**2, years**3])
    assert sw.fit(raw_powers, y).coefficients["x3"] == approx(0.01, rel=1e-13, abs=0)


def has_note(fit, **details):
    return any(details.items() <= getattr(note, "details", {}).items() for note in fit.notes)


@pytest.mark.parametrize("row_count", [30, 50_000])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_dependent_column_is_dropped_and_reported(row_count, dtype):
    x, y = make_regression_data(row_count, 3)
    x = x.astype(dtype)
    fit = sw.fit(np.column_stack([x[:, :2], x[:, 0] + x[:, 1], x[:, 2]]), y, names="a,b,sum,c")
    assert list(fit.coefficients) == ["a", "b", "c"]
    expected = solve_reference_least_squares(x.astype(float), y)
    assert get_intercept_and_coefficients(fit) == approx(expected, rel=1e-9)
    assert has_note(fit, name="sum", expression="a + b")


def test_dependency_among_powers_reports_constant():
    flag = np.array([3.0, 5, 5, 3, 5, 3, 3])
    fit = sw.fit(flag, flag + np.arange(7) % 3, degree=2)
    assert has_note(fit, name="x1^2", expression="−15 + 8·x1")


def test_column_varying_only_by_rounding_is_dropped():
    x, y = make_regression_data(40, 1)
    fit = sw.fit(np.column_stack([x, np.resize([0.3, 0.1 + 0.2], 40)]), y)
    assert list(fit.coefficients) == ["x1"]


@pytest.mark.parametrize("shape", [(5, 9), (20, 300), (6, 3_000)])
def test_underdetermined_fit_has_minimum_norm(shape):
    x, y = make_regression_data(*shape)
    fit = sw.fit(x, y)
    expected = np.linalg.pinv(x - x.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    slopes = get_intercept_and_coefficients(fit)[1:]
    assert slopes == approx(expected, abs=1e-9 * abs(expected).max())
    assert fit.standard_errors is None
    assert fit._result.solution.is_minimum_norm
    assert "overfit" in [finding.kind for finding in fit.assessment.findings]
    assert has_note(fit, coefficient_count=x.shape[1] + 1, row_count=len(x))


@pytest.mark.parametrize("shape", [(8, 12), (30, 300)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_minimum_norm_fit_interpolates_across_column_scales(shape, convert):
    x, y = make_regression_data(*shape)
    x[:, :3] *= [1e12, 1e-9, 1e5]
    fit = sw.fit(convert(x), y)
    assert fit.predict(x) == approx(y, abs=1e-6)
    assert fit.train.r2 == approx(1)


def test_rank_detection_uses_precision_of_each_column():
    x, y = make_regression_data(50, 2)
    a, b = x.astype(np.float32).T
    times = 1.7e12 + np.arange(50.0)
    fit = sw.fit({"a": a, "b": b, "sum": a + b, "t": times}, y)
    assert list(fit.coefficients) == ["a", "b", "t"]
    seconds = (1.7e9 + 128 * np.arange(10)).astype(np.float32)
    assert sw.fit(seconds, np.arange(10)).coefficients == approx({"x1": 1 / 128})


@pytest.mark.parametrize("magnitude", [1e200, 1e-200])
def test_fit_rejects_values_whose_squares_overflow_or_underflow(magnitude):
    x, y = make_regression_data()
    with raises_error("value_out_of_range", sw.DataError, name="x1"):
        sw.fit(x * magnitude, y)


def test_fit_is_exact_for_huge_constant_target_with_dependent_column():
    x = np.arange(9.0)
    fit = sw.fit(np.column_stack([x, 2 * x]), np.full(9, 2.0**100))
    assert (fit.intercept, fit.coefficients) == (2.0**100, {"x1": 0})
