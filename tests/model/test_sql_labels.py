"""A seeded property of the strict SQL on awkward labels: it equals `predict`, or it fails."""

import sqlite3
from contextlib import closing, suppress
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import pytest
from databases import DATABASE_ERRORS, is_close, query_duckdb, query_sqlite

import slopewise as sw

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.SlopewiseWarning")

FORMULAS = ["y ~ C(g)", "y ~ 1 | g", "y ~ C(g) * x"]
MISSING_POLICIES = ["drop", "mean", "fill"]
UNSEEN_POLICIES = ["error", "blank", "average"]
MISSING_CODES = ["-99", "ND"]
SAMPLE_SIZE = 8

TIMES = pd.to_datetime(
    ["2024-03-01", "2024-03-01 08:00", "2024-03-01 08:00:00.1", "2024-02-29 16:00", "1969-12-31"],
    format="ISO8601",
)
MISSING_TOKENS = ["", "NA", "N/A", " n/a ", "NaN", "null", "?", "none", "-", "#N/A", "#DIV/0!"]
MISSING_TOKENS += ["ＮＡ", "Err:502", "ND", "ND\u2003", "-99", "-99.0", "-9.9e1"]
NUMBER_TEXTS = [
    "0",
    "-0",
    "1",
    "01",
    "+1",
    "1.0",
    "3",
    "3.0",
    "3.00",
    "３",
    " 3",
    "3\r",
    "3.1",
    "3.10",
]
NUMBER_TEXTS += ["3.9", "250.0", "250.00", "1e3", "1000", "1,000", "1.000", "0.1", ".1", "1e-05"]
NUMBER_TEXTS += ["0.00001", "02139", "2139", "inf", *(str(2**53 + i) for i in range(3))]
WORD_TEXTS = ["Köln", "Ko\u0308ln", "köln", "KÖLN", "\u212aöln", "Koln", "A1", "Ａ１", "A１", "a1"]
WORD_TEXTS += ["north", "North", " north", "north\r", "north\0", "north\x1a", "\ufeffnorth", "北京"]
WORD_TEXTS += ["no\x1brth", "한", "\u1112\u1161\u11ab", "が", "か\u3099", "\uf900", "\u8c48", "g"]
WORD_TEXTS += ["(missing)", "it's", "3", "3.0", "2024-03-01"]
BOOLEAN_TEXTS = ["True", "False", "true", "FALSE", "tRUE", " True", "1", "0", "1.0", "yes"]
TIME_TEXTS = ["2024-03-01", "2024-03-01 00:00:00", "2024-03-01T08:00:00+08:00", "2024-03-01 08:00"]
TIME_TEXTS += ["2024-03-01 08:00:00.1", "2024-03-01 08:00:00.1004", "2024-02-29 04:00:00 PM"]
TIME_TEXTS += ["2024-03-01T16:00Z", "1 Mar 2024", "2024/03/01", "20240301", "2024-02-30"]
FLOATS = [0.0, -0.0, 1.0, 3.0, 3.1, 0.1, 0.1 + 0.2, 0.3, 1 / 3, 1e-5, 250.0, 1e3, -99.0, 2.0**53]
FLOATS += [1e17, np.inf, np.nan]
INTEGERS = [0, 1, 3, -3, 250, 1000, 2139, -99, 20240301, 2**53, 2**53 + 1, 10**17, 10**17 + 1]
DECIMALS = [*map(Decimal, ["0.00", "1.00", "3.00", "3.10", "250.00", "1000.00"])]

# Each family has columns whose values may or may not be the same labels.
LABEL_FAMILIES = {
    "number": [
        pd.Series(NUMBER_TEXTS),
        pd.Series(NUMBER_TEXTS, dtype="category"),
        pd.Series(FLOATS),
        pd.Series(FLOATS, dtype="float32"),
        pd.Series(INTEGERS),
        pd.Series(DECIMALS),
    ],
    "word": [pd.Series(WORD_TEXTS), pd.Series(WORD_TEXTS, dtype="category")],
    "boolean": [pd.Series(BOOLEAN_TEXTS), pd.Series([True, False])],
    "time": [
        pd.Series(TIME_TEXTS),
        pd.Series(TIMES),
        pd.Series(TIMES.tz_localize("Asia/Shanghai")),
        pd.Series(TIMES.date),
    ],
}
PLAIN_LABELS = {
    "words": ["north", "South", "Köln", "北京", "A1", "new", "Zürich", "上海"],
    "codes": ["02139", "10001", "60601", "00501", "94110", "30301"],
    "integers": [2020, 2021, 2022, -1, 0, 1990, -7],
    "identifiers": [10**17 + index for index in range(7)],
    "floats": [0.5, 2.0, 1 / 3, 1e-5, -2.25, 7.0, 0.75],
    "booleans": [True, False],
    "dates": pd.date_range("2024-02-27", periods=7),
    "zoned times": pd.date_range("2024-03-31", periods=7, freq="45min", tz="Europe/Berlin"),
}


def fit_labels(labels, formula, missing, **options):
    """Return a fit in which each of the series `labels` has a different effect."""
    indices = np.tile(np.arange(len(labels)), 4)
    x = np.arange(len(indices), dtype=float)
    frame = pd.DataFrame({"g": labels.take(indices).reset_index(drop=True), "x": x})
    return sw.fit(frame.assign(y=2.0**indices + np.sin(x)), formula, missing=missing, **options)


def draw_fit(rng, columns, missing):
    """Return a fit on some values of one of `columns`, and those values."""
    while True:
        column = columns[rng.integers(len(columns))]
        labels = column.take(rng.permutation(len(column))[: rng.integers(2, 7)])
        if isinstance(labels.dtype, pd.CategoricalDtype):
            labels = labels.cat.remove_unused_categories()
        options = {"na": MISSING_CODES} if rng.random() < 0.3 else {}
        with suppress(sw.DataError):  # Draw again if `fit` refuses these labels.
            return fit_labels(labels, str(rng.choice(FORMULAS)), missing, **options), labels


def iter_query_results(sql, rows):
    """Yield the result of `sql` in each database that does not fail, and the rows that it holds."""
    with suppress(*DATABASE_ERRORS):
        yield query_duckdb(sql, rows, "America/St_Johns"), rows
    if not isinstance(rows.g.iloc[0], Decimal):  # SQLite has no such type.
        with suppress(*DATABASE_ERRORS):
            yield query_sqlite(sql, rows), convert_to_sqlite_types(rows)


def convert_to_sqlite_types(rows):
    """Return `rows` as SQLite stores them: with integers for booleans, and text for dates."""
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("t", database, index=False)
        return pd.read_sql("SELECT * FROM t", database)


def split_into_rows(labels):
    return [pd.DataFrame({"g": labels.iloc[[index]], "x": 2.0}) for index in range(len(labels))]


@pytest.mark.slow
@pytest.mark.parametrize("family", LABEL_FAMILIES)
@pytest.mark.parametrize("missing", MISSING_POLICIES)
@pytest.mark.parametrize("seed", range(2))
def test_sql_matches_predict_or_fails_for_awkward_labels(family, missing, seed):
    rng = np.random.default_rng([seed, *f"{family} {missing}".encode()])
    fit, labels = draw_fit(rng, LABEL_FAMILIES[family], missing)
    columns = [*LABEL_FAMILIES[family], pd.Series(MISSING_TOKENS)]
    other_rows = [row for column in columns for row in split_into_rows(column)]
    for unseen in UNSEEN_POLICIES:
        sql = fit.to_sql(unseen)
        sample = [other_rows[index] for index in rng.permutation(len(other_rows))[:SAMPLE_SIZE]]
        for row in *split_into_rows(labels), *sample:
            for actual, stored_row in list(iter_query_results(sql, row)):
                expected = fit.predict(stored_row, unseen=unseen)  # If it raises, SQL had to fail.
                assert is_close(actual, expected), (row.g.tolist(), row.g.dtype, unseen)


@pytest.mark.slow
@pytest.mark.parametrize("query", [query_duckdb, query_sqlite])
@pytest.mark.parametrize("kind", PLAIN_LABELS)
def test_sql_never_fails_for_plain_labels(query, kind):
    labels = pd.Series(PLAIN_LABELS[kind])
    nullable_labels = labels.convert_dtypes().reindex(range(len(labels) + 1))
    for formula, missing in product(FORMULAS[:2], MISSING_POLICIES):
        fit = fit_labels(labels[:5], formula, missing)
        for unseen in UNSEEN_POLICIES:
            rows = pd.DataFrame({"g": labels[:5] if unseen == "error" else nullable_labels})
            assert is_close(query(fit.to_sql(unseen), rows), fit.predict(rows, unseen=unseen))
