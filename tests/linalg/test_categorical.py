"""Categories storage as integer codes give the same results as their dense dummy columns."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import raises_error

import slopewise as sw
from slopewise.formula.terms.category import LevelIndicator
from slopewise.linalg.categorical import CategoricalMatrix
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.gram import AffineBasis
from slopewise.linalg.group_sums import factorize_values
from slopewise.linalg.one_hot import OneHotBlock


def make_frame(row_count=6000, seed=0):
    """Return numeric columns x and z, categories a, b and c, weights w and a target y."""
    rng = np.random.default_rng(seed)
    a, b, c = (rng.integers(level_count, size=row_count) for level_count in (90, 12, 3))
    x, z = rng.normal(3, 2, row_count), rng.normal(size=row_count)
    y = x - z + np.sin(a) + np.cos(b) * x + c + rng.normal(size=row_count)
    labels = {
        name: [f"{name}{code:02}" for code in codes]
        for name, codes in zip("abc", (a, b, c), strict=True)
    }
    return pd.DataFrame({"x": x, "z": z, **labels, "w": rng.uniform(0.2, 5, row_count), "y": y})


@pytest.fixture
def forbid_dummy_columns(monkeypatch):
    """Fail if a dummy column of 128 or more rows is built, except for the small category c."""
    compute_values = LevelIndicator.compute_values

    def compute_checked_values(indicator, inputs):
        is_allowed = indicator.column == "c" or len(inputs.codes[indicator.column]) < 128
        assert is_allowed, f"a dummy column was built for {indicator.column!r}"
        return compute_values(indicator, inputs)

    monkeypatch.setattr(LevelIndicator, "compute_values", compute_checked_values)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 40), st.booleans(), st.booleans())
def test_categorical_gram_matches_dense_matrix(seed, row_count, is_weighted, is_rotated):
    rng = np.random.default_rng(seed)
    order = rng.permutation(9)
    blocks = [
        OneHotBlock(order[:4], rng.integers(5, size=row_count)),
        OneHotBlock(order[4:7], rng.integers(4, size=row_count), rng.normal(2, 1, row_count)),
    ]
    vectors = {column: rng.normal(size=row_count) for column in order[7:]}
    matrix = CategoricalMatrix((row_count, 9), vectors, blocks)
    dense = np.zeros((row_count, 9))
    for row in range(row_count):
        for column, vector in matrix.vectors.items():
            dense[row, column] = vector[row]
        for columns, codes, values in blocks:
            if codes[row] < len(columns):
                dense[row, columns[codes[row]]] = 1 if values is None else values[row]
    assert np.array_equal(matrix.to_dense(), dense)
    covariance = np.cov(rng.normal(size=(9, 20)))
    expected_form = np.vecdot(dense @ covariance, dense)
    assert matrix.compute_quadratic_form(covariance) == pytest.approx(expected_form)
    assert matrix.matvec(np.arange(9.0)) == pytest.approx(dense @ np.arange(9.0))

    rotation = np.eye(10)
    rotation[:, rng.permutation(10)[:3]] = rng.normal(size=(10, 3))
    basis = AffineBasis(rng.normal(size=10), rotation if is_rotated else None)
    y = rng.normal(size=row_count)
    weights = rng.uniform(1, 2, row_count) if is_weighted else None
    actual = matrix.compute_gram(y, weights, basis)
    expected = DenseMatrix(dense).compute_gram(y, weights, basis)
    for name in ("moments", "low", "high"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), abs=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "terms", ["x + z + a + b + c", "z + a + b * x", "x + b * c + a:z", "0 + a + x + b:I(x**2)"]
)
@pytest.mark.usefixtures("forbid_dummy_columns")
def test_coefficients_and_standard_errors_match_statsmodels(terms, weights):
    frame = make_frame()
    fit = sw.fit(frame, f"y ~ {terms}", weights=weights)
    expected = smf.wls(f"y ~ {terms}", frame, weights=frame["w"] if weights else 1.0).fit()
    for name, values in (("coefficient", expected.params), ("standard_error", expected.bse)):
        assert np.sort(fit.table()[name]) == pytest.approx(np.sort(values), rel=1e-9)
    assert fit.predict(frame) == pytest.approx(expected.fittedvalues.to_numpy(), rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("max_amplification", [0, 1e12])
@pytest.mark.usefixtures("forbid_dummy_columns")
def test_year_trends_with_rare_baseline_have_ten_digits(set_thresholds, max_amplification):
    set_thresholds(max_correctable_amplification=max_amplification)
    rng = np.random.default_rng(1)
    row_count = 30_000
    group = np.append(np.zeros(4, int), rng.integers(1, 12, row_count - 4))
    year = np.append([1990, 1997, 2011, 2019], rng.integers(1990, 2020, row_count - 4))
    y = np.round(np.sin(group) * (year - 2000) + group + rng.normal(0, 9, row_count), 2)
    data = {"g": [f"g{code:02}" for code in group], "year": year, "y": y}
    nested_fit = sw.fit(data, "y ~ 0 + g + g:year")
    crossed_fit = sw.fit(data, "y ~ g * year")

    def solve_level_exactly(level):
        """Return the intercept and slope of the rows of `level`, as fractions."""
        xs = [Fraction(value) for value in year[group == level].tolist()]
        ys = [Fraction(value) for value in y[group == level].tolist()]
        mean = sum(xs) / len(xs)
        cross_product = sum((a - mean) * b for a, b in zip(xs, ys, strict=True))
        slope = cross_product / sum((a - mean) ** 2 for a in xs)
        return np.array([sum(ys) / len(ys) - slope * mean, slope])

    exact = np.array([solve_level_exactly(level) for level in range(12)])
    expected = exact.T.ravel().astype(float)
    assert list(nested_fit.coefficients.values()) == pytest.approx(expected, rel=1e-10)
    contrasts = (exact[1:] - exact[0]).astype(float)
    expected = np.array([exact[0, 0], *contrasts[:, 0], exact[0, 1], *contrasts[:, 1]], float)
    errors = [crossed_fit.intercept, *crossed_fit.coefficients.values()] - expected
    for terms in (slice(12), slice(12, None)):  # the intercepts, then the slopes
        assert np.linalg.norm(errors[terms]) < 1e-10 * np.linalg.norm(expected[terms])


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("terms", ["b * year + a", "0 + b + b:year"])
def test_residual_correction_preserves_standard_error_accuracy(
    monkeypatch, set_thresholds, terms, weights
):
    frame = make_frame().assign(year=lambda frame: 2000 + frame.index % 25)
    with monkeypatch.context() as patched:
        patched.setattr("slopewise.solvers.direct.recompute_preconditioned", None)
        fit = sw.fit(frame, f"y ~ {terms}", weights=weights)
    set_thresholds(min_one_hot_terms=10**6)
    expected = sw.fit(frame, f"y ~ {terms}", weights=weights)
    assert fit.coefficients == pytest.approx(expected.coefficients, rel=1e-9)
    assert fit.standard_errors == pytest.approx(expected.standard_errors, rel=1e-8)
    assert fit.residual_sd == pytest.approx(expected.residual_sd, rel=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("terms", ["x + a + b * z + c", "0 + a + b"])
@pytest.mark.parametrize("kind", ["hc0", "hc2", "hc3", "z", "few"])
def test_sandwich_errors_from_codes_match_statsmodels(monkeypatch, set_thresholds, terms, kind):
    monkeypatch.setattr(CategoricalMatrix, "iter_dense_whitened", None)
    set_thresholds(max_group_sum_cells=2**16)
    frame = make_frame().assign(x=lambda frame: frame.x + 1e6, few=lambda frame: frame.index % 50)
    options = {"errors": kind}
    reference_options = {"cov_type": kind}
    if kind in frame:
        groups = (frame[kind] * 300).abs().round().astype(int)
        options = {"cluster": groups}
        reference_options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    fit = sw.fit(frame, f"y ~ {terms}", weights="w", **options)
    reference = smf.wls(f"y ~ {terms}", frame.assign(x=frame.x - 1e6), weights=frame["w"])
    expected = reference.fit(**reference_options).bse.drop("Intercept", errors="ignore")
    assert sorted(fit.standard_errors.values()) == pytest.approx(sorted(expected), rel=1e-8)


@pytest.mark.parametrize("kind", ["hc2", "hc3"])
def test_singleton_level_errors_from_codes_match_dense(set_thresholds, kind):
    frame = make_frame()
    frame.loc[77, "a"] = "singleton"
    actual = sw.fit(frame, "y ~ x + a", errors=kind).standard_errors
    set_thresholds(max_inflation_by_codes=0)
    expected = sw.fit(frame, "y ~ x + a", errors=kind).standard_errors
    assert actual == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    "misspecification", ["0", "x**2", "z * 9 * (b == 'b03')", "900 * (index == 7)"]
)
def test_diagnostics_from_codes_match_dense(set_thresholds, misspecification):
    frame = make_frame().eval(f"y = y + {misspecification}", engine="python")
    actual = sw.fit(frame, "y ~ a + b * x", weights="w").diagnostics
    set_thresholds(max_inflation_by_codes=0)
    expected = sw.fit(frame, "y ~ a + b * x", weights="w").diagnostics
    assert actual.findings == expected.findings
    for actual_row, expected_row in zip(actual.worst, expected.worst, strict=True):
        assert actual_row[1:] == pytest.approx(expected_row[1:])


@pytest.mark.slow
@pytest.mark.parametrize("terms", ["x + a + b", "z + a + b * I(x + 2000)"])
def test_huber_fit_from_codes_matches_dense(set_thresholds, terms):
    frame = make_frame().eval("y = y + 500 * (index % 50 == 0)", engine="python")
    actual = sw.fit(frame, f"y ~ {terms}", loss="huber").predict(frame)
    set_thresholds(min_one_hot_terms=10**6)
    expected = sw.fit(frame, f"y ~ {terms}", loss="huber").predict(frame)
    assert actual == pytest.approx(expected, abs=1e-7)


def test_preconditioned_pass_detects_nested_category_as_dependent():
    frame = make_frame().assign(b=lambda frame: "b" + frame["a"].str[1])
    fit = sw.fit(frame, "y ~ x + a + b")
    expected = smf.ols("y ~ x + a", frame).fit()
    assert len(fit.coefficients) == len(expected.params) - 1
    assert fit.coefficients["x"] == pytest.approx(expected.params["x"], rel=1e-11)
    assert fit.predict(frame) == pytest.approx(expected.fittedvalues.to_numpy(), rel=1e-9)


def test_undefined_term_in_baseline_row_raises_data_error():
    frame = make_frame().assign(x=lambda frame: np.where(frame["b"] == "b00", -1, frame["x"].abs()))
    with raises_error("undefined_expression", sw.DataError, name="log(x)"):
        sw.fit(frame, "y ~ z + b + b:log(x)")


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["pandas", "Categorical", "Enum"])
def test_categorical_dtype_with_missing_values_and_unused_levels_matches_text(storage):
    frame = make_frame(40_000)
    frame.loc[::97, "a"] = None
    levels = sorted({*frame["a"].dropna(), "unused"})
    if storage == "pandas":
        typed_frame = frame.astype({"a": pd.CategoricalDtype(levels)})
    else:
        dtype = pl.Enum(levels) if storage == "Enum" else pl.Categorical
        typed_frame = pl.from_pandas(frame).cast({"a": dtype})
    expected = sw.fit(frame, "y").coefficients
    assert sw.fit(typed_frame, "y").coefficients == pytest.approx(expected)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.integers(-128, 127), max_size=90), st.sampled_from(["i1", "i8", "f8"]))
def test_factorize_values_returns_sorted_distinct_values_and_codes(values, dtype):
    distinct_values, codes = factorize_values(np.array(values, dtype))
    assert distinct_values.tolist() == sorted(set(values))
    assert distinct_values[codes].tolist() == values
