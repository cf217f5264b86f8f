"""A model's exported SQL, run in DuckDB and SQLite and compared with `predict`."""

import io
import sqlite3
import sys
import unicodedata
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from databases import DATABASE_ERRORS, is_close, query_duckdb, query_sqlite
from support import (
    HOUSES_CSV,
    MIXED_TYPE_FORMULAS,
    REPOSITORY_ROOT,
    make_mixed_type_frame,
    make_worker_firm_panel,
    raises_error,
    run_cli,
)

import slopewise as sw
from slopewise.cli.commands import run_export_command

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.SlopewiseWarning")


@pytest.fixture(params=[query_duckdb, query_sqlite])
def query(request):
    """Return a function that evaluates a SQL expression for each row of a frame."""
    return request.param


@pytest.mark.slow
@pytest.mark.parametrize("formula", MIXED_TYPE_FORMULAS)
@pytest.mark.parametrize(
    ("missing", "unseen"), [("drop", "blank"), ("mean", "average"), ("fill", None)]
)
def test_sql_matches_predict_for_missing_unseen_and_extreme_values(query, formula, missing, unseen):
    training, rows = make_mixed_type_frame(), make_mixed_type_frame(60)
    training.loc[::9, "g"] = training.loc[::11, "b"] = None
    rows.loc[::5, "a"] = np.nan
    rows.loc[::7, "g"] = None
    rows.loc[1::7, "g"] = "new"
    rows.loc[2:4, "a"] = [-1, 0, 20]
    rows.loc[8:9, "b"] = [np.inf, np.nan]
    rows.loc[11, "year"] = 1990
    fit = sw.fit(training, formula, missing=missing)
    assert is_close(query(fit.to_sql(unseen), rows), fit.predict(rows, unseen=unseen))


@pytest.mark.slow
def test_sql_fails_for_rows_that_predict_rejects(query):
    frame = make_mixed_type_frame()
    estimable_rows = frame.query("g != 'r' or not flag")
    fit = sw.fit(estimable_rows, "y ~ g * flag")
    assert is_close(query(fit.to_sql(), estimable_rows), fit.predict(estimable_rows))
    assert is_close(query(fit.to_sql("blank"), frame), fit.predict(frame, unseen="blank"))
    for rows in frame, estimable_rows.replace({"g": {"q": "new"}}):
        with pytest.raises(DATABASE_ERRORS, match=r"JSON|[Tt]raining"):
            query(fit.to_sql(), rows)


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_duckdb_error_quotes_unseen_level_in_full(lang):
    rows = pd.DataFrame({"地段": list("甲乙甲乙"), "y": [1, 2, 3, 5]})
    # Truncation at a fixed byte count would split a character for at least one of these prefixes.
    for prefix_length in range(3):
        level = "a" * prefix_length + "市中心" * 9
        with pytest.raises(duckdb.Error, match=level):
            query_duckdb(sw.fit(rows, lang=lang).to_sql(), pd.DataFrame({"地段": [level]}))


def test_sql_escapes_names_and_levels(query):
    levels = {"p": "it's", "q": "x'); DROP TABLE t; --", "r": '北京 "{0}"\\'}
    frame = (
        make_mixed_type_frame()
        .replace({"g": levels})
        .rename(columns={"a": 'a" + {1} --', "g": "select 'g'"})
    )
    fit = sw.fit(frame)
    assert len(fit.coefficients) == 6 and is_close(query(fit.to_sql(), frame), fit.predict(frame))


def test_sql_handles_dates_and_integer_division(query):
    frame = make_mixed_type_frame().assign(
        day=pd.date_range("1969-01-01", periods=240, freq="2051h")
    )
    fit = sw.fit(frame, "y ~ day + I(year / 7)")
    assert is_close(query(fit.to_sql(), frame), fit.predict(frame))


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_sql_detects_missing_values_stored_as_text(query, missing):
    frame = make_mixed_type_frame().assign(day=pd.date_range("2020-01-01", periods=240))
    fit = sw.fit(frame, "y ~ a + day", missing=missing, na="ND")
    rows = pd.DataFrame({"a": ["1.5", " 2e1 ", "", "NaN", "ND", "3", "3"], "day": "2020-03-01"})
    rows.loc[5:, "day"] = ["", "ND"]
    assert is_close(query(fit.to_sql(), rows), fit.predict(rows))


@pytest.mark.parametrize("invalid_value", [{"a": "1,650"}, {"a": "51 m²"}, {"day": "01.03.2020"}])
def test_sql_fails_for_text_that_database_would_misparse(query, invalid_value):
    frame = make_mixed_type_frame().assign(day=pd.date_range("2020-01-01", periods=240))
    sql = sw.fit(frame, "y ~ a + day", missing="mean").to_sql("blank")
    with pytest.raises(DATABASE_ERRORS):
        query(sql, pd.DataFrame([{"a": "1", "day": "2020-03-01"} | invalid_value]))


@pytest.mark.slow
def test_sql_supports_over_thousand_terms(query):
    x = np.random.default_rng(0).normal(size=(30, 1_100))
    frame = pd.DataFrame(x).add_prefix("x")
    fit = sw.fit(frame, x[:, 0] + 5, ridge=1)
    assert is_close(query(fit.to_sql(), frame), fit.predict(frame))


def test_export_command_prints_or_writes_sql(tmp_path):
    model_path = tmp_path / "m"
    fit = sw.fit(HOUSES_CSV, save=model_path)
    assert run_cli("export", model_path, "--to", "sql").stdout == fit.to_sql() + "\n"
    run_cli("export", model_path, "--unseen", "blank", "-o", tmp_path / "m.sql")
    assert (tmp_path / "m.sql").read_text("utf-8") == fit.to_sql("blank") + "\n"
    assert run_cli("export", model_path, "-o", model_path).exit_code == 1
    assert run_cli("export", model_path, "--to", "r").exit_code == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("missing", "unseen"), [("drop", "blank"), ("drop", "average"), ("fill", None)]
)
def test_sql_matches_predict_with_absorbed_effects(query, missing, unseen):
    training = make_worker_firm_panel().assign(
        firm=lambda panel: "f" + panel.firm.astype(str), year=lambda panel: panel.year.astype(float)
    )
    fit = sw.fit(training, "y ~ x + z:year | person + firm + year", missing=missing, weights="w")
    rows = training.assign(firm=np.roll(training.firm, 7), person=training.person + 0.0)
    rows.loc[::9, "person"] = 500
    rows.loc[1::9, "person"] = np.nan
    rows.loc[2::9, "firm"] = None
    assert is_close(query(fit.to_sql(unseen), rows), fit.predict(rows, unseen=unseen))
    assert is_close(query(fit.to_sql("error"), training), fit.fitted)


@pytest.mark.parametrize("formula", ["y ~ 1 | g", "y ~ C(g)"])
def test_sql_distinguishes_levels_beyond_float64_precision(query, formula):
    rows = pd.DataFrame({"g": 2**60 + np.arange(30) % 10, "y": np.sin(np.arange(30))})
    fit = sw.fit(rows, formula)
    assert is_close(query(fit.to_sql(), rows), fit.fitted)


def test_to_sql_rejects_too_many_absorbed_levels():
    rows = {"g": np.arange(3003) // 3, "y": np.sin(np.arange(3003))}
    with raises_error("too_many_levels_for_sql", sw.DataError, name="g"):
        sw.fit(rows, "y ~ 1 | g").to_sql()


def fit_time_trend(**options):
    """Return a fit with a slope of about 1 a second, so that any misread time shows."""
    seconds = np.arange(20.0)
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(seconds, "s")
    return sw.fit(pd.DataFrame({"t": times, "y": seconds + np.sin(seconds)}), **options)


def test_sql_reads_offsets_meridiems_and_fractions(query):
    times = ["2024-03-01", "2024-02-29 23:59", "2000-02-29T00:00:07Z", "0001-01-01", "9999-12-31"]
    times += [f"2024-08-01 12:30{tail}" for tail in (":00.1", ":00.2", ":59.123456789", " UTC")]
    times += [f"2024-08-01 12:30:15{zone}" for zone in ("+08:00", "-08", "-03:30", "+0545")]
    times += [f"2024-08-01 {hour}:30:15 {half}" for hour in ("12", "03") for half in ("AM", "PM")]
    rows, fit = pd.DataFrame({"t": times}), fit_time_trend()
    assert query(fit.to_sql(), rows) == pytest.approx(fit.predict(rows), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu", "America/St_Johns"])
@pytest.mark.parametrize("formula", ["y ~ t", "y ~ C(t)", "y ~ 1 | t"])
def test_duckdb_session_zone_does_not_change_prediction(zone, formula):
    times = pd.date_range("2024-03-01", periods=24, freq="100ms", tz="Asia/Shanghai").repeat(2)
    rows = pd.DataFrame({"t": times, "y": np.arange(48.0) + np.sin(np.arange(48))})
    fit = sw.fit(rows, formula)
    assert query_duckdb(fit.to_sql(), rows, zone) == pytest.approx(fit.predict(rows), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        *("2024-13-45", "0000-00-00", "0000-01-01", "2023-02-29", "1900-02-29", "2024-04-31"),
        *("2024-01-01 25:00", "2024-01-01 10:60", "2024-01-01 10:00:61", "2024-01-01 10:00 CET"),
        *("2024-01-01 10:00:00.1.2", "2024-01-01x", "2024-01-01\0x", "2024-01-01 10:00+99"),
    ],
)
def test_sql_fails_for_invalid_timestamp(query, text):
    with pytest.raises(DATABASE_ERRORS, match="must be a date"):
        query(fit_time_trend(missing="mean").to_sql(), pd.DataFrame({"t": [text]}))


def test_sql_day_count_matches_calendar(query):
    days = pd.date_range("1895-01-01", "2105-01-01", freq="29D")
    rows = pd.DataFrame({"t": days, "y": (days - pd.Timestamp(0)).days})
    assert query(sw.fit(rows).to_sql(), rows) == pytest.approx(rows.y, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ 1 | g"])
@pytest.mark.parametrize(
    "labels",
    [
        ["Ａ１", "B2", "C3"],
        ["Ko\u0308ln", "Bonn", "Ulm"],
        ["north\r", " south", "west\u3000"],
        ["N/A", "south", "west"],
        pd.date_range("2024-01-01", periods=3, freq="36h"),
    ],
)
def test_sql_finds_levels_that_predict_normalizes(query, formula, labels):
    rows = pd.DataFrame({"g": np.tile(labels, 4), "y": np.arange(12.0) % 3 + np.arange(12) / 50})
    fit = sw.fit(rows, formula.replace("~ g", "~ C(g)"), missing="fill")
    assert is_close(query(fit.to_sql(), rows), fit.predict(rows))


def test_float32_level_matches_in_duckdb_and_fails_once_widened():
    rows = pd.DataFrame({"g": np.tile(np.float32([0.1, 0.2, 3]), 4), "y": np.arange(12.0) % 3})
    fit = sw.fit(rows, "y ~ C(g)", missing="fill")
    assert is_close(query_duckdb(fit.to_sql(), rows), fit.predict(rows))
    with pytest.raises(sqlite3.Error, match="cannot tell which level"):
        query_sqlite(fit.to_sql(), rows)


def test_sql_fails_for_float32_missing_code(query):
    fit = sw.fit(make_mixed_type_frame(), "y ~ a", na="-999.9")
    assert np.isnan(query(fit.to_sql(), pd.DataFrame({"a": [-999.9]})))
    with pytest.raises(DATABASE_ERRORS):
        query(fit.to_sql(), pd.DataFrame({"a": np.float32([-999.9])}))


def test_sql_fails_for_text_with_possible_thousands_separator(query):
    fit = sw.fit(io.StringIO("a;y\n1.200,5;1\n2.400,5;3\n900,25;2\n"))
    rows = pd.DataFrame({"a": ["1200.5", "1.5"]})
    assert is_close(query(fit.to_sql(), rows), fit.predict(rows))
    with pytest.raises(DATABASE_ERRORS, match="plain number"):
        query(fit.to_sql(), pd.DataFrame({"a": ["1.200"]}))


@pytest.mark.parametrize("connect", [duckdb.connect, sqlite3.connect])
def test_sql_ignores_column_collation(connect):
    fit = sw.fit({"g": ["aa", "Aa", "AA"] * 2, "y": [1, 2, 4, 1, 2, 4.5]})
    rows = {"g": ["aa", "Aa", "AA", "aA"]}
    with closing(connect(":memory:")) as database:
        database.execute("CREATE TABLE t (g VARCHAR COLLATE NOCASE)")
        database.executemany("INSERT INTO t VALUES (?)", list(zip(rows["g"])))
        actual = database.execute(f"SELECT {fit.to_sql('blank')} FROM t").fetchall()
    assert is_close(np.array(actual, float).ravel(), fit.predict(rows, unseen="blank"))


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("formula", ["y ~ T + t", "T ~ t"])
def test_to_sql_rejects_names_that_differ_in_case(strict, formula):
    fit = sw.fit(make_mixed_type_frame().rename(columns={"a": "T", "b": "t"}), formula)
    with raises_error("ambiguous_sql_name", sw.DataError, name="t", other_name="T"):
        fit.to_sql(strict=strict)


def test_to_sql_rejects_clock_times():
    fit = sw.fit({"t": ["08:00:00", "09:30:00", "13:15:00", "17:45:00"], "y": [1, 2, 4, 5]})
    with raises_error("clock_time_in_sql", sw.DataError, name="t"):
        fit.to_sql()


@pytest.mark.parametrize(
    ("column", "name"), [("a", "2020"), ("a", "NA"), ("g", "城市"), ("g", "p")]
)
def test_sqlite_fails_for_absent_column(column, name):
    frame = make_mixed_type_frame()[["a", "g", "y"]].rename(columns={column: name})
    fit = sw.fit(frame, "y", missing="fill")
    assert is_close(query_sqlite(fit.to_sql(), frame), fit.predict(frame))
    with pytest.raises(sqlite3.Error, match=f"no column: {name}"):
        query_sqlite(fit.to_sql(), frame.drop(columns=name))


@pytest.mark.slow
@pytest.mark.parametrize(
    "term",
    [
        *("I(1 / log(a))", "exp(-1 / a)", "exp(log(a) / 2)", "I(a^b)", "I(2^log1p(a))", "I(a^-1)"),
        *("I(log(a) > 1)", "I((a > 3) / (b > -1))", "sin(1 / a)", "I(sqrt(a)^0 * b)", "I(a^3):g"),
        *("cut(log(a), 2)", "ns(sqrt(a), 2):g", "I(b / a):g", "I(a^0.5 > 2 | b)"),
    ],
)
def test_sql_matches_or_fails_outside_domain(query, term):
    fit = sw.fit(make_mixed_type_frame().assign(b=lambda rows: rows.b / 9), f"y ~ {term}")
    sql = fit.to_sql()
    for a, b in (2, 1), (0, 1), (1, None), (-1, 0.5), (None, 0), (-np.inf, 1), (1e200, -1):
        row = pd.DataFrame({"a": [a], "b": [b]}, dtype=float).assign(g="p")
        try:
            actual = query(sql, row)
        except DATABASE_ERRORS as error:
            assert "Part of a term" in str(error) and a != 2
        else:
            assert is_close(actual, fit.predict(row)), (a, b)


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_sql_evaluates_level_test_inside_condition(query, missing):
    fit = sw.fit(make_mixed_type_frame(), "y ~ I(g == 'q' & a > 2 | g != 'p')", missing=missing)
    rows = pd.DataFrame({"g": ["p", "q", "new", None, "q"], "a": [3, 3, 3, 3, None]})
    assert is_close(query(fit.to_sql(), rows), fit.predict(rows))


def test_sql_keeps_precision_of_log1p(query):
    frame = make_mixed_type_frame().eval("a = a * 1e-13").eval("y = y * 1e-13")
    fit = sw.fit(frame, "log1p(y) ~ log1p(a)")
    assert query(fit.to_sql(), frame) == pytest.approx(fit.predict(frame), rel=1e-10, abs=0)


def test_sql_applies_relations_only_to_known_levels(query):
    frame = make_mixed_type_frame().query("g != 'r' or not flag")
    fit = sw.fit(frame, "y ~ I(g == 'r') * flag * log(a)", missing="fill")
    rows = pd.DataFrame({"g": ["r", "r", "new", None, "p"], "flag": True, "a": [2, -1, 2, 2, 2]})
    assert is_close(query(fit.to_sql("blank"), rows), fit.predict(rows, unseen="blank"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("term", "max_length"),
    [
        ("log1p(" * 16 + "a" + ")" * 16, 8_000),
        ("I(" + "(" * 16 + "a" + "^0.9)" * 16 + ")", 4_000),
        ("ns(a, df=200)", 70_000),
        ("cut(a, 40)", 12_000),
        ("bs(a, df=10):ns(b, df=10)", 60_000),
    ],
)
def test_sql_size_is_proportional_to_model(query, term, max_length):
    frame = make_mixed_type_frame(1_000)
    fit = sw.fit(frame, f"y ~ {term}", ridge=1e-6)
    assert len(fit.to_sql(strict=False)) < len(fit.to_sql()) < max_length
    assert is_close(query(fit.to_sql(), frame), fit.predict(frame))


def test_sql_finds_many_levels_that_contain_delimiters(query):
    labels = [f"{prefix}{index}" for prefix in ("<", "=", "a'", "北", "\x1b") for index in range(5)]
    rows = pd.DataFrame({"g": labels * 3, "y": np.sin(np.arange(75))})
    fit = sw.fit(rows, "y ~ 1 | g")
    rows = pd.DataFrame({"g": [*labels, "<", "<0@", ">", "1", None]})
    for unseen in "blank", "average":
        assert is_close(query(fit.to_sql(unseen), rows), fit.predict(rows, unseen=unseen))


def test_version_1_model_exports_sql(query):
    model = sw.load(REPOSITORY_ROOT / "tests" / "model" / "version-1.json")

    rows = pd.DataFrame({"area": 1650, "age": 8, "district": ["hills", " centre", "new", None]})
    assert is_close(query(model.to_sql("blank"), rows), model.predict(rows, unseen="blank"))


@pytest.mark.parametrize("flags", [[], ["--no-strict"]])
def test_export_escapes_control_characters_in_levels(query, tmp_path, flags):
    levels = {"p": "\x1b]0;title\a", "q": "two\nlines\x9b", "r": "it's\u202e\\ \"😀\x7f"}
    frame = make_mixed_type_frame().replace({"g": levels})
    fit = sw.fit(frame, "y ~ g * a", save=tmp_path / "m")
    sql = run_cli("export", tmp_path / "m", *flags).stdout
    assert not any(unicodedata.category(char) in ("Cc", "Cf") for char in sql.replace("\n", ""))
    assert is_close(query(sql, frame), fit.predict(frame))


def test_export_rejects_control_character_in_name(tmp_path):
    sw.fit({"a\x1b[2J": [1, 2, 4], "y": [1, 2, 3]}, save=tmp_path / "m")
    result = run_cli("export", tmp_path / "m")
    assert result.error.code == "invalid_sql_name" and "\x1b" not in result.stdout + result.stderr


@pytest.mark.parametrize("strict", [True, False])
def test_sql_keeps_line_break_in_name(query, strict):
    frame = make_mixed_type_frame()[["a", "g", "y"]].rename(columns={"a": "a\nb", "g": "it's\ng"})
    fit = sw.fit(frame)
    assert is_close(query(fit.to_sql(strict=strict), frame), fit.predict(frame))


def test_export_refuses_terminal_that_would_replace_characters(tmp_path, monkeypatch):
    fit = sw.fit({"g": list("甲乙甲乙"), "y": [1, 2, 3, 5]}, save=tmp_path / "m")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", "replace"))
    with raises_error("unencodable_sql"):
        run_export_command.callback(tmp_path / "m", None, None, False, None)
    run_export_command.callback(tmp_path / "m", None, None, False, str(tmp_path / "m.sql"))
    assert (tmp_path / "m.sql").read_text("utf-8") == fit.to_sql() + "\n"
