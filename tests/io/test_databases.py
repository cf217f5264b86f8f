"""SQLite and DuckDB files as input, and the limits on what their query may do."""

import sqlite3
from contextlib import closing
from typing import NamedTuple

import duckdb
import numpy as np
import pytest
from support import raises_error, run_cli

import slopewise as sw

RNG = np.random.default_rng(0)
X = RNG.normal(size=700).round(4)
GROUPS = RNG.choice(["p", "q"], 700)
Y = (1 + 2 * X + (GROUPS == "q") + RNG.normal(size=700)).round(4)
COLUMNS = {"x": X, "g": GROUPS, "y": Y}


class Database(NamedTuple):
    path: object
    connect: object

    def execute(self, script):
        with closing(self.connect(self.path)) as connection:
            getattr(connection, "executescript", connection.execute)(script)


def create_database(engine, directory):
    database = Database(directory / "it's #1?.db", engine.connect)
    rows = ", ".join(f"({x}, '{g}', {y})" for x, g, y in zip(X, GROUPS, Y, strict=True))
    database.execute(
        f'CREATE TABLE "my ""rows""" (x DOUBLE, g TEXT, y DOUBLE);'
        f'INSERT INTO "my ""rows""" VALUES {rows};'
    )
    return database


@pytest.fixture(params=[sqlite3, duckdb], ids=["sqlite", "duckdb"])
def database(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return create_database(request.param, tmp_path)


@pytest.fixture
def database_with_view(database):
    database.execute('CREATE VIEW sales AS SELECT * FROM "my ""rows""";')
    return database


def test_only_table_is_read_in_batches_without_query(database, set_thresholds):
    set_thresholds(batch_cells=1)
    fit = sw.fit(database.path)
    expected = np.linalg.lstsq(np.column_stack([np.ones(700), X, GROUPS == "q"]), Y)[0]
    assert [fit.intercept, *fit.coefficients.values()] == pytest.approx(expected)
    assert fit.residuals == pytest.approx(Y - fit.predict(COLUMNS))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "row_count"),
    [
        ("SALES", 700),
        ('my "rows"', 700),
        ("SELECT x, y FROM sales WHERE x > 0;", (X > 0).sum()),
        ("WITH t AS (SELECT * FROM sales) SELECT x, y FROM t -- comment", 700),
        ("SELECT x, x, y FROM sales", 700),
    ],
)
def test_query_selects_rows(database_with_view, query, row_count):
    fit = sw.fit(database_with_view.path, "y ~ x", query=query)
    assert fit.rows_used == row_count
    assert len(fit.predict(database_with_view.path, query=query)) == row_count


def test_max_rows_limits_the_query(database):
    query = """WITH RECURSIVE t(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM t WHERE x < 300)
        SELECT x, x % 7 AS y FROM t"""
    assert sw.fit(database.path, query=query, max_rows=50).rows_used == 50


def test_random_query_gives_same_rows_on_every_pass(database_with_view):
    query = "SELECT * FROM sales ORDER BY random() LIMIT 300"
    fit = sw.fit(database_with_view.path, query=query, robust=True)
    assert (fit.residuals == fit.residuals).all() and len(fit.residuals) == 300


@pytest.mark.slow
def test_errors_name_the_tables(database_with_view):
    tables = ['my "rows"', "sales"]
    with raises_error("query_required", tables=tables):
        sw.fit(database_with_view.path)
    for query in "sale", "SELECT z FROM sales", "SELEC 1", 'SELECT * FROM sales WHERE "z" > 0':
        with raises_error("query_failed", tables=tables):
            sw.fit(database_with_view.path, query=query)


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        "DROP VIEW sales",
        "SELECT * FROM sales; DROP VIEW sales",
        "CREATE TEMP TABLE t AS SELECT 1",
        "ATTACH 'new.db' AS other",
        "VACUUM INTO 'new.db'",
        "COPY sales TO 'new.csv'",
        "EXPORT DATABASE 'new'",
        "PRAGMA journal_mode=WAL",
        "SET enable_external_access = true",
        "LOAD 'absent.extension'",
        "SELECT load_extension('absent.extension')",
        "SELECT * FROM read_csv('other.csv')",
        "SELECT * FROM 'other.csv'",
        "SELECT * FROM enable_logging(storage = 'file', storage_path = 'new')",
        "-- only a comment",
    ],
)
def test_query_can_only_read_its_database(database_with_view, tmp_path, query):
    (tmp_path / "other.csv").write_text("x,y\n1,2\n2,3\n4,4\n")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run_cli("fit", database_with_view.path, "--query", query)
    assert result.error.code in ("query_not_select", "query_failed")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_empty_result_is_reported(database_with_view):
    with pytest.raises(sw.DataError, match=r"no rows|no data"):
        sw.fit(database_with_view.path, query="SELECT * FROM sales WHERE x > 99")


def test_truncated_database_is_reported(database):
    database.path.write_bytes(database.path.read_bytes()[:60])
    with raises_error("unreadable_file"):
        sw.fit(database.path)


def test_sqlite_types_may_change_between_batches(tmp_path, set_thresholds):
    set_thresholds(batch_cells=1)
    database = create_database(sqlite3, tmp_path)
    query = """SELECT CASE WHEN rowid < 300 THEN NULL WHEN rowid < 600 THEN rowid
        WHEN rowid = 650 THEN 'n/a' ELSE rowid + 0.5 END AS x, x'00ff' AS image, y
        FROM "my ""rows\""" """
    numbers = np.arange(1, 701)
    mask = (numbers >= 300) & (numbers != 650)
    fit = sw.fit(database.path, "y ~ x", query=query)
    expected = np.polyfit((numbers + 0.5 * (numbers >= 600))[mask], Y[mask], 1)
    assert [fit.coefficients["x"], fit.intercept] == pytest.approx(expected)


def test_duckdb_types_are_converted(tmp_path):
    database = create_database(duckdb, tmp_path)
    query = """SELECT x::DECIMAL(9, 4) AS x, (x > 0)::HUGEINT AS large, g::ENUM('q', 'p') AS g,
        uuid() AS id, [1, 2] AS items, INTERVAL 1 DAY AS span, DATE '2024-01-01' AS day,
        TIMESTAMPTZ '2024-01-01' AS instant, y FROM "my ""rows\""" """
    fit = sw.fit(database.path, "y ~ x + large + g", query=query)
    expected = sw.fit(COLUMNS | {"large": (X > 0) * 1}, "y ~ x + large + g")
    assert fit.r2 == pytest.approx(expected.r2)


def test_query_needs_database_except_for_test_rows(database_with_view, tmp_path):
    path = tmp_path / "test.csv"
    path.write_text("x,g,y\n1,p,2\n2,q,3\n4,p,4\n")
    for data in path, COLUMNS, X:
        with raises_error("unsupported_read_option"):
            sw.fit(data, query="sales")
    assert sw.fit(database_with_view.path, query="sales", test=path).test.rows == 3


def test_database_is_never_overwritten(database):
    path = database.path.rename("rows")
    with raises_error("output_is_input"):
        sw.fit(path, save=path)
