"""Selection of rows and columns, including cases that only late rows reveal."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from support import (
    assert_message,
    find_messages,
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    solve_reference_least_squares,
)

import slopewise as sw

X, Y = make_regression_data(40, 2)
FEATURES = {"a": X[:, 0], "b": X[:, 1]}
INDICES = np.arange(40)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("id", INDICES * 7 % 41, "identifier"),
        ("customerID", INDICES + 1000, "identifier"),
        ("No.", INDICES + 1, "row number"),
        ("Unnamed: 0", INDICES * 2, "row index"),
        ("序号", INDICES + 1, "row number"),
        ("name", [f"person {index}" for index in INDICES], "identifier or free text"),
        ("country", ["Peru"] * 40, "constant"),
        ("one", np.ones(40), "constant"),
        ("one", np.where(INDICES % 9, 1, np.nan), "constant"),
        ("rare", np.where(INDICES % 5, np.nan, INDICES), "empty in 32 of 40 rows"),
        ("day", pd.date_range("2020-01-01", periods=40), "dates"),
    ],
)
def test_screening_excludes_column_and_reports_reason(name, values, reason):
    fit = sw.fit(pd.DataFrame({name: values, **FEATURES, "y": Y}))
    assert get_intercept_and_coefficients(fit) == approx(solve_reference_least_squares(X, Y))
    assert any(f"{name} ({reason})" in note for note in fit.notes)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", INDICES + 1980),
        ("x", INDICES),
        ("n", INDICES),
        ("index", INDICES % 7),
        ("acid", INDICES),
    ],
)
def test_screening_retains_genuine_feature(name, values):
    assert name in sw.fit({name: values, **FEATURES, "y": Y}).coefficients


def test_explicit_date_feature_is_measured_in_days():
    frame = pd.DataFrame(
        {"day": pd.date_range("2020-01-01", periods=40), **FEATURES, "y": 3 * INDICES}
    )
    fit = sw.fit(frame, features="day")
    assert fit.coefficients == approx({"day": 3})
    assert fit.predict(day="2020-01-11") == approx([30])


def test_missing_values_drop_rows_only_in_used_columns():
    y = Y.copy()
    y[[3, 4]] = np.nan, np.inf
    frame = pd.DataFrame({**FEATURES, "c": np.where(INDICES < 9, np.nan, INDICES), "y": y})
    fit = sw.fit(frame, features=["A", "b"])
    assert (fit.rows_read, fit.rows_used) == (40, 38)
    [note] = find_messages(fit.notes, "rows_dropped")
    assert_message(note, "rows_dropped", rows=2, causes=["y in 2"])
    with raises_error("missing_values", sw.DataError, name="c", rows=9) as raised:
        sw.fit(frame, missing="error")
    assert "row 1" in raised.value.details.values()


def test_single_question_mark_is_missing_value():
    fit = sw.fit({"a": ["?", *map(str, X[1:, 0])], "y": Y})
    assert (list(fit.coefficients), fit.rows_used) == (["a"], 39)


def test_mean_imputation_applies_to_training_and_prediction():
    x = X.copy()
    x[::5, 0] = np.nan
    imputed = np.where(np.isnan(x), np.nanmean(x, axis=0), x)
    fit = sw.fit(x, Y, missing="mean")
    assert get_intercept_and_coefficients(fit) == approx(solve_reference_least_squares(imputed, Y))
    assert fit.predict(x) == approx(fit.predict(imputed))


@pytest.mark.parametrize(
    ("values", "options", "terms"),
    [
        (["b", "c", "a"], {}, ["g[T.b]", "g[T.c]"]),
        (pd.Categorical(["b", "c", "a"], ["z", "c", "b", "a"]), {}, ["g[T.b]", "g[T.a]"]),
        ([True, False, True], {}, ["g[T.True]"]),
        ([10, 9, 2], {"categorical": "g"}, ["g[T.9]", "g[T.10]"]),
        (["b", "c", "a"], {"no_intercept": True}, ["g[a]", "g[b]", "g[c]"]),
        (["Oslo", "oslo", "Oslo", "Rome"], {}, ["g[T.Rome]"]),
        (["Los Angeles", "los  angeles.", "Los Angeles", "Rome"], {}, ["g[T.Rome]"]),
        (["AA", "Aa", "aa"], {}, ["g[T.Aa]", "g[T.aa]"]),
    ],
)
def test_category_levels_determine_terms_and_baseline(values, options, terms):
    frame = pd.DataFrame({"g": pd.Series(values).take(INDICES % len(values)).array, "y": Y})
    fit = sw.fit(frame, **options)
    assert list(fit.coefficients) == terms
    assert fit.predict(frame).mean() == approx(Y.mean())


def test_baseline_ignores_level_of_dropped_rows():
    frame = pd.DataFrame({"g": ["a", *"bc" * 19, "b"], "y": np.where(INDICES, Y, np.nan)})
    assert list(sw.fit(frame).coefficients) == ["g[T.c]"]


@pytest.mark.slow
def test_screening_is_revised_by_late_rows(tmp_path):
    indices = np.arange(60_000)
    x, y = make_regression_data(len(indices), 2)
    free_text = indices.astype(str).astype(object) + " a"
    frame = pl.DataFrame(
        {
            "number": np.where(indices < 50_000, indices, 5),
            "empty at first": np.where(indices < 20_000, np.nan, x[:, 0]),
            "empty later": np.where(indices < 15_000, x[:, 1], np.nan),
            "city": np.where(indices < 59_000, np.where(indices % 2, "Oslo", "Rome"), "Bern"),
            "remark": np.where(indices < 30_000, "none given", free_text),
            "y": y,
        },
        nan_to_null=True,
    )
    frame.write_csv(tmp_path / "late.csv")
    used = frame[20_000:]
    columns = used["number"], used["empty at first"], used["city"] == "Oslo", used["city"] == "Rome"
    expected = solve_reference_least_squares(np.column_stack(columns), y[20_000:])
    for source in frame, tmp_path / "late.csv":
        fit = sw.fit(source)
        assert list(fit.coefficients) == [
            "number",
            "empty at first",
            "city[T.Oslo]",
            "city[T.Rome]",
        ]
        assert get_intercept_and_coefficients(fit) == approx(expected)


@pytest.mark.slow
def test_high_cardinality_category_predicts_group_means():
    indices = np.arange(30_000)
    frame = pd.DataFrame({"g": (indices % 300).astype(str), "y": np.sin(indices)})
    fit = sw.fit(frame, categorical="g", robust=True, cv=2)
    assert fit.predict(frame) == approx(
        frame.groupby("g").y.transform("mean").to_numpy(), abs=1e-12
    )
    with raises_error("too_many_levels", sw.DataError):
        sw.fit(frame.assign(g=indices), categorical="g")


def test_holdout_score_reports_rows_with_unseen_level():
    frame = pd.DataFrame({"g": ["a", "b"] * 20, "y": Y})
    frame.loc[np.random.RandomState(0).permutation(40)[0], "g"] = "c"
    fit = sw.fit(frame, test_size=0.25)
    assert fit.test.rows == 9
    assert "The test score omits 1 row of unseen categories." in fit.notes
