"""The bare SQL form, run in DuckDB, SQLite and PostgreSQL and compared with `predict`."""

import re
import sqlite3
from functools import partial

import numpy as np
import pandas as pd
import pytest
from databases import is_close, query_duckdb, query_postgresql, query_sqlite, start_postgresql
from support import MIXED_TYPE_FORMULAS, make_mixed_type_frame, run_cli

import slopewise as sw

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.SlopewiseWarning")

FORMULAS = [
    *MIXED_TYPE_FORMULAS,
    "log2(y) ~ log2(a) + log10(a):g + log1p(a) + sqrt(a) + abs(b) + sin(a) + cos(b)",
    "log1p(y) ~ I(year / count) + I(abs(year) / abs(count)) + I(year * year * year) + I(2^count)",
    "y ~ I(a - -1 == 2 | count != 3) + I((a > 2) / (count > 0)) + cut(count, c(0, 2, 4, Inf))",
    "y ~ b + I(g == 'q' & a > 2 | g != 'p' & b < 0)",
    "y ~ a + cut(a, 2):bs(b, df=4) | year + g + flag",
]


@pytest.fixture(scope="module")
def postgresql():
    with start_postgresql() as connection:
        yield connection


@pytest.fixture(params=["duckdb", "sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def query(request):
    """Return a function that evaluates a SQL expression for each row of a frame."""
    if request.param == "postgresql":
        return partial(query_postgresql, request.getfixturevalue("postgresql"))
    return {"duckdb": query_duckdb, "sqlite": query_sqlite}[request.param]


def make_frame(row_count=240):
    return make_mixed_type_frame(row_count).assign(count=np.arange(row_count) % 7 + 1)


@pytest.mark.slow
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(
    ("missing", "unseen"),
    [("drop", "blank"), ("mean", "average"), ("fill", "blank"), ("fill", None)],
)
def test_bare_sql_matches_predict(query, formula, missing, unseen):
    training, rows = make_frame(), make_frame(60)
    training.loc[::9, "g"] = training.loc[::11, "b"] = None
    rows.loc[::7, "g"] = None
    rows.loc[1::7, "g"] = "new"
    rows.loc[11, "year"] = 1990
    if missing != "drop":
        rows.loc[::5, "a"] = rows.loc[::8, "b"] = np.nan
    fit = sw.fit(training, formula, missing=missing)
    assert is_close(query(fit.to_sql(unseen, strict=False), rows), fit.predict(rows, unseen=unseen))


def test_bare_sql_is_null_for_missing_value_or_unseen_level(query):
    fit = sw.fit(make_frame(), "y ~ a + g + cut(b, c(-9, 0, 9))", na="-99")
    rows = pd.DataFrame(
        {
            "a": [None, -99, 1, 1, 1, 1],
            "g": ["p", "p", None, "new", "p", "p"],
            "b": [0] * 4 + [10, None],
        }
    )
    assert np.isnan(query(fit.to_sql(strict=False), rows)).all()


def test_bare_sql_matches_spellings_and_escaped_levels(query):
    labels = ["North", "North", "north", "it's \\ 100%", "a\x1bb\n'c'", "北京"] * 3
    rows = pd.DataFrame({'the "g"': labels, "y": np.sin(np.arange(18))})
    fit = sw.fit(rows)
    assert len(fit.coefficients) == 3
    assert is_close(query(fit.to_sql(strict=False), rows), fit.predict(rows))


@pytest.mark.slow
@pytest.mark.parametrize("column_type", ["smallint", "bigint", "numeric", "real"])
def test_postgresql_numeric_types_give_same_prediction(postgresql, column_type):
    rows = make_frame()[["year", "count", "y"]]
    fit = sw.fit(
        rows, "y ~ I(year / count) + I(year * year) + I((count / 1e6)^4) + C(count)", ridge=1
    )
    column_types = dict.fromkeys(["year", "count"], column_type)
    actual = query_postgresql(postgresql, fit.to_sql(strict=False), rows, column_types)
    assert is_close(actual, fit.predict(rows))


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ t", "y ~ C(t)", "y ~ 1 | t"])
@pytest.mark.parametrize(
    ("column_type", "frequency", "zone"),
    [("date", "D", None), ("timestamp", "60100ms", None), ("timestamptz", "h", "Asia/Shanghai")],
)
def test_bare_sql_reads_dates_except_in_sqlite(postgresql, formula, column_type, frequency, zone):
    times = pd.date_range("2024-03-01", periods=12, freq=frequency, tz=zone).repeat(2)
    rows = pd.DataFrame({"t": times, "y": np.arange(24.0) + np.sin(np.arange(24))})
    fit = sw.fit(rows, formula)
    sql, expected = fit.to_sql(strict=False), pytest.approx(fit.predict(rows), abs=1e-6)
    assert query_postgresql(postgresql, sql, rows, {"t": column_type}, "Asia/Tokyo") == expected
    assert query_duckdb(sql, rows, "Asia/Tokyo") == expected
    with pytest.raises(sqlite3.Error):
        query_sqlite(sql, rows)


@pytest.mark.slow
def test_postgresql_rejects_strict_sql(postgresql):
    rows = make_frame()
    with pytest.raises(postgresql.Error):
        query_postgresql(postgresql, sw.fit(rows, "y ~ a").to_sql(), rows)


@pytest.mark.slow
def test_export_prints_bare_sql_with_one_summand_on_each_line(tmp_path):
    rows = {"a": [0, 1, 0, 1], "g": ["p", "p", "q", "q"], "y": [1.0, -1, 4, 2]}
    sw.fit(rows, save=tmp_path / "m")
    lines = run_cli("export", tmp_path / "m", "--no-strict").stdout.splitlines()
    assert [re.sub(r"[\d.]+e0", lambda match: f"{float(match[0]):g}", line) for line in lines] == [
        "(",
        "  1",
        '  - 2 * "a"',
        '  + CASE "g"',
        "    WHEN 'p' THEN 0",
        "    WHEN 'q' THEN 3",
        "  END",
        ")",
    ]
