"""The `where` option gives the fit of the rows that its condition keeps, from any source."""

import html
import pickle
import re
import shlex
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import assert_message, find_messages, raises_error, run_cli
lazy import dask.array as da
lazy import dask.dataframe as dd
lazy import duckdb
lazy from distributed import LocalCluster
lazy from scipy import sparse

import slopewise as sw

WHERE = 'year >= 2010 & city != "Oslo"'


def make_sales(row_count=600):
    """Return rows in the order of their years, so that `WHERE` keeps none of the first half."""
    rng = np.random.default_rng(5)
    year = 2000 + np.arange(row_count) * 20 // row_count
    city = rng.choice(["Oslo", "Bergen", "Moss"], row_count)
    x = rng.normal(size=row_count).round(3)
    y = (np.where(year >= 2010, 3, -1) * x + (city == "Moss") + rng.normal(size=row_count)).round(3)
    return pd.DataFrame({"year": year, "city": city, "x": x, "y": y})


SALES = make_sales()
KEPT_MASK = (SALES.year >= 2010) & (SALES.city != "Oslo")
KEPT = SALES[KEPT_MASK]


def add_invalid_cells(frame):
    """Return `frame` with text in `x` wherever `WHERE` excludes the row."""
    return frame.assign(x=frame.x.astype(object).where(KEPT_MASK, "see note " + frame.city))


def write_file(frame, path):
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        pl.from_pandas(frame.astype({"x": str})).write_parquet(path)
    return path


def write_partitions(frame, directory):
    for city, rows in frame.groupby("city"):
        (directory / f"city={city}").mkdir()
        write_file(rows.drop(columns="city"), directory / f"city={city}" / "part.csv")
    return directory


SOURCES = {
    "csv": lambda frame, directory: write_file(frame, directory / "sales.csv"),
    "parquet": lambda frame, directory: write_file(frame, directory / "sales.parquet"),
    "directory": write_partitions,
    "pandas": lambda frame, _directory: frame,
    "dict": lambda frame, _directory: frame.to_dict("list"),
    "polars": lambda frame, _directory: pl.from_pandas(frame.astype({"x": str})),
    "lazy": lambda frame, _directory: pl.from_pandas(frame.astype({"x": str})).lazy(),
}


def assert_same_fit(fit, expected):
    assert fit.rows_used == expected.rows_used
    assert fit.coefficients == pytest.approx(expected.coefficients)
    assert fit.standard_errors == pytest.approx(expected.standard_errors)


@pytest.mark.slow
@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_where_ignores_invalid_cells_in_excluded_rows(
    source, is_streamed, tmp_path, set_thresholds
):
    if is_streamed:
        set_thresholds(head_rows=100, block_bytes=512, block_bytes_per_column=1, batch_cells=64)
    fit = sw.fit(SOURCES[source](add_invalid_cells(SALES), tmp_path), "y", where=WHERE)
    assert_same_fit(fit, sw.fit(KEPT, "y"))
    assert fit.to_dict()["where"] == {"condition": WHERE, "rows": 600, "kept": len(KEPT)}
    assert len(fit.residuals) == fit.rows_read == len(KEPT)


@pytest.mark.parametrize(
    "options",
    [
        {"test_size": 0.25, "formula": "y ~ ns(x, 3) + city"},
        {"cv_groups": "year", "cluster": "year", "absorb": "city"},
        {"loss": "quantile"},
        {"epochs": 2, "missing": "fill"},
    ],
)
@pytest.mark.filterwarnings("ignore::slopewise.errors.ConvergenceWarning")
def test_where_equals_fitting_the_kept_rows(options, tmp_path):
    fit = sw.fit(write_file(SALES, tmp_path / "sales.csv"), where=WHERE, **options)
    expected = sw.fit(KEPT, **options)
    assert_same_fit(fit, expected)
    assert (fit.test and fit.test.rmse) == pytest.approx(expected.test and expected.test.rmse)
    assert (fit.cv and fit.cv.rmse) == pytest.approx(expected.cv and expected.cv.rmse)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "sql"),
    [
        ('city != "Oslo"', "city <> 'Oslo'"),
        ('!(city == "Oslo" | x > 0)', "NOT (city = 'Oslo' OR x > 0)"),
        ('city == "Oslo" | x > 0', "city = 'Oslo' OR x > 0"),
        ('!(city == "Oslo" & x > 0)', "NOT (city = 'Oslo' AND x > 0)"),
        ("abs(x) * 2 < year - 2004 & x < Inf", "abs(x) * 2 < year - 2004"),
        ('year == "2003" | year > 2015', "year = 2003 OR year > 2015"),
        ("!flag", "NOT flag"),
        ("flag", "flag"),
        ('day >= "2024-03-01" & "2024 Q3" > day', "day >= '2024-03-01' AND day < '2024-07-01'"),
        ('day < "2024-02-01 12:00"', "day < '2024-02-01 12:00'"),
        ("id == 100000000000000007 | id == 100000000000000009 | x > 1", "n IN (7, 9) OR x > 1"),
        (["x > 0 | flag", "year < 2005"], "(x > 0 OR flag) AND year < 2005"),
    ],
)
@pytest.mark.parametrize("source", ["csv", "pandas"])
def test_where_keeps_the_rows_that_sql_keeps(where, sql, source, tmp_path):
    n = np.arange(600)
    frame = SALES.assign(n=n, id=10**17 + n, flag=pd.array(n % 3 == 0, "boolean"))
    frame["day"] = pd.date_range("2024-01-01", periods=600, freq="11h")
    for index, name in enumerate(["city", "x", "day", "flag"]):
        frame.loc[n % (5 + index) == 1, name] = None
    with duckdb.connect() as connection:
        connection.register("sales", pl.from_pandas(frame))
        expected = connection.sql(f"SELECT n FROM sales WHERE {sql}").fetchnumpy()["n"]
    model = sw.fit({"n": [0, 1, 600], "y": [0, 1, 600]})
    actual = model.predict(SOURCES[source](frame, tmp_path), where=where)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_where_compares_float32_in_its_own_precision():
    frame = SALES.assign(dose=np.float32([0.1, 0.2, 0.3] * 200))
    assert sw.fit(frame, "y ~ x", where="dose <= 0.2").rows_used == 400


def test_where_takes_spelling_variants_but_not_other_codes():
    frame = SALES.assign(city=["Oslo", "OSLO ", "Moss"] * 200, gene=["Aa", "AA"] * 300)
    assert sw.fit(frame, "y ~ x", where='city != "oslo"').rows_used == 200
    assert sw.fit(frame, "y ~ x", where='gene == "AA"').rows_used == 300
    declared = frame.astype({"city": "category"})
    assert sw.fit(declared, "y ~ x", where='city == "Oslo"').rows_used == 200


def test_where_compares_quoted_and_declared_integers_as_numbers():
    for dtype in str, "category":
        assert sw.fit(SALES.astype({"year": dtype}), "y ~ x", where="year >= 2015").rows_used == 150


def test_where_can_exclude_an_invalid_cell_by_name(tmp_path):
    frame = SALES.assign(x=SALES.x.astype(object).mask(SALES.index == 9, "see note"))
    fit = sw.fit(write_file(frame, tmp_path / "sales.csv"), where='x != "see note" & x < 1')
    assert_same_fit(fit, sw.fit(SALES.drop(9).query("x < 1")))


@pytest.mark.parametrize(("source", "offset"), [("csv", 2), ("pandas", 1), ("lazy", 1)])
def test_where_keeps_the_row_numbers_of_the_source(source, offset, tmp_path):
    row_index = KEPT.index[20]
    frame = SALES.assign(y=SALES.y.mask(SALES.index == row_index))
    fit = sw.fit(SOURCES[source](frame, tmp_path), where=WHERE)
    assert fit.dropped["row"].to_list() == [row_index + offset]
    assert fit.influence()["row"].to_list() == [*(KEPT.index.drop(row_index) + offset)]
    frame = SALES.assign(x=SALES.x.astype(object).mask(SALES.index == row_index, "see note"))
    with pytest.raises(sw.DataError, match=f"(line|row) {row_index + offset} of"):
        sw.fit(SOURCES[source](frame, tmp_path), where=WHERE)


def test_where_drops_totals_of_the_whole_file(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("shop,x,y\nA,1,9\nB,2,4\nC,3,6\nD,4,8\nE,5,10\nTotal,15,37\n")
    fit = sw.fit(path, "y ~ x", where="x > 1")
    assert (fit.rows_used, fit.coefficients["x"]) == (4, pytest.approx(2))
    assert len(find_messages(fit.notes, "total_rows_dropped")) == 1


def test_excluded_rows_still_prove_the_date_order(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("day,y\n01/02/2024,1\n02/02/2024,3\n03/02/2024,5\n28/02/2024,0\n")
    fit = sw.fit(path, "y ~ day", where='day < "2024-02-10"')
    assert fit.coefficients["day"] == pytest.approx(2)
    path.write_text("day\n01/02/2024\n02/02/2024\n")
    assert fit.predict(path, where='day > "2024-02-01"') == pytest.approx([3])


def test_where_restarts_when_a_late_row_changes_the_kind_of_its_column(tmp_path, set_thresholds):
    set_thresholds(head_rows=100, block_bytes=512, block_bytes_per_column=1)
    frame = SALES.assign(rank=SALES.x.where(SALES.year >= 2010))
    fit = sw.fit(write_file(frame, tmp_path / "sales.csv"), "y ~ x", where="rank > 0")
    assert_same_fit(fit, sw.fit(frame.query("rank > 0"), "y ~ x"))


def test_where_selects_the_vectors_beside_a_table():
    weights = SALES.year.to_numpy() - 1990.0
    mask = KEPT_MASK & (SALES.y > -2)
    features = SALES.drop(columns="y")
    fit = sw.fit(features, SALES.y.to_numpy(), weights=weights, where=[WHERE, "y > -2"])
    assert_same_fit(fit, sw.fit(SALES[mask], weights=weights[mask]))


@pytest.mark.parametrize("kind", ["dense", "sparse", pytest.param("dask", marks=pytest.mark.dask)])
def test_where_selects_the_rows_of_a_matrix(kind):
    matrix, y = SALES[["year", "x"]].to_numpy(), SALES.y.to_numpy()
    data = matrix if kind == "dense" else sparse.csr_array(matrix)
    if kind == "dask":
        data = da.from_array(matrix, chunks=(100, 2))
    mask = (matrix[:, 0] > 2010) & (matrix[:, 0] != 2012) & (y < 3)
    for options in {}, {"features": "x2", "test_size": 0.2}:
        fit = sw.fit(data, y, where='x1 > 2010 & x1 != "2012" & y < 3', **options)
        assert_same_fit(fit, sw.fit(matrix[mask], y[mask], **options))
    x = matrix[:, 1]
    np.testing.assert_allclose(fit.predict(x, where="abs(x1) < 1"), fit.predict(x[abs(x) < 1]))


@pytest.mark.dask
@pytest.mark.slow
def test_where_selects_the_rows_of_a_dask_frame():
    frame = dd.from_pandas(add_invalid_cells(SALES).astype({"x": str}), npartitions=6)
    expected = sw.fit(KEPT, cv=3)
    fit = sw.fit(frame, where=WHERE, cv=3)
    assert_same_fit(fit, expected)
    assert fit.cv.rmse == pytest.approx(expected.cv.rmse)
    assert fit.to_dict()["where"]["kept"] == len(KEPT)
    np.testing.assert_allclose(fit.predict(frame, where=WHERE), expected.fitted)
    target = dd.from_pandas(SALES.y, npartitions=4)
    assert_same_fit(sw.fit(frame.drop(columns="y"), target, where=WHERE), expected)
    assert_same_fit(sw.fit(frame.shuffle("city"), "y ~ x", where=WHERE), sw.fit(KEPT, "y ~ x"))

    row_index = KEPT.index[-20]
    frame = dd.from_pandas(SALES.assign(y=SALES.y.mask(SALES.index == row_index)), npartitions=6)
    location = f"row {row_index % 100 + 1} of partition {row_index // 100}"
    with raises_error("missing_values", location=location):
        sw.fit(frame, where=WHERE, missing="error")


@pytest.mark.dask
@pytest.mark.slow
def test_where_selects_the_rows_that_a_cluster_reads(tmp_path, set_thresholds):
    set_thresholds(head_rows=100, block_bytes=512, block_bytes_per_column=1)
    directory = write_partitions(add_invalid_cells(SALES), tmp_path)
    expected = sw.fit(KEPT, "y ~ x + city")
    settings = {"processes": False, "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=2, host="127.0.0.1", **settings) as cluster:
        for data in directory, dd.from_pandas(SALES, npartitions=3):
            fit = sw.fit(data, "y ~ x + city", where=WHERE, scheduler=cluster.scheduler_address)
            assert_same_fit(fit, expected)


@pytest.mark.slow
def test_where_does_not_hold_the_rows_in_memory(tmp_path):
    path = tmp_path / "large.parquet"
    peaks = []
    for row_count in 2_000_000, 8_000_000:
        x = np.arange(row_count) % 1000
        pl.DataFrame({"x": x, "y": x % 7}).write_parquet(path)
        tracemalloc.start()
        assert sw.fit(path, where="x < 500", solver="exact").rows_used == row_count // 2
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * 6_000_000  # A row number for each kept row would take 4 each.


def test_where_applies_to_test_rows_and_comparisons():
    fit = sw.fit(SALES, "y ~ x", where=WHERE, test=add_invalid_cells(SALES))
    assert (fit.test.rows, fit.test.r2) == (len(KEPT), pytest.approx(fit.r2))
    ranking = sw.compare(SALES, "y ~ x", "y ~ x + city", where=WHERE)
    expected = sw.compare(KEPT, "y ~ x", "y ~ x + city")
    assert [fit.cv.rmse for fit in ranking] == pytest.approx([fit.cv.rmse for fit in expected])
    assert f"kept {len(KEPT)} of the 600 rows" in str(ranking)


def test_predict_command_writes_only_the_kept_rows(tmp_path):
    path = write_file(add_invalid_cells(SALES), tmp_path / "sales.csv")
    fit = sw.fit(KEPT, save=tmp_path / "model.json")
    conditions = ["--where", "year >= 2010", "--where", 'city != "Oslo"']
    result = run_cli("predict", tmp_path / "model.json", path, *conditions)
    output = pl.read_csv(result.stdout.encode())
    assert output["city"].to_list() == KEPT.city.tolist()
    np.testing.assert_allclose(output["prediction"], fit.fitted)


def test_summary_counts_the_kept_rows_once():
    fit = sw.fit(SALES, where="year >= 2015", test_size=0.2)
    for summary in str(fit), str(pickle.loads(pickle.dumps(fit))):
        text = " ".join(summary.split())
        assert text.count("The condition 'year >= 2015' kept 150 of the 600 rows") == 1
        assert "Fitted on 120 of those (30 held out)." in text


@pytest.mark.slow
def test_report_code_reproduces_the_selection(tmp_path):
    path = write_file(SALES, tmp_path / "sales.csv")
    fit = sw.fit(path, where=WHERE, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    command = html.unescape(re.search(r">slopewise (fit [^<]*)<", page)[1]).replace("\\\n", "")
    assert run_cli(*shlex.split(command), "--json").json["coefficients"] == fit.coefficients
    namespace = {}
    exec(html.unescape(re.search(r">(import slopewise as sw[^<]*)<", page)[1]), namespace)
    assert namespace["fit"].coefficients == fit.coefficients


def test_absent_level_is_named_with_a_suggestion():
    with raises_error("no_matching_rows", rows=600, level="Olso", suggestion="Oslo"):
        sw.fit(SALES, where='city == "Olso"')
    [note] = find_messages(sw.fit(SALES, where='city != "Olso"').notes, "condition_level_absent")
    assert_message(note, "condition_level_absent", level="Olso", column="city", suggestion="Oslo")


@pytest.mark.parametrize(
    ("where", "code"),
    [
        ("year > 2100", "no_matching_rows"),
        ("year = 2010", "invalid_condition"),
        ("year - 2010", "invalid_condition"),
        ("2005 < year < 2010", "invalid_condition"),
        ("year > 20:10", "invalid_condition"),
        ("1 < 2", "invalid_condition"),
        ("y ~ x > 0", "invalid_condition"),
        ("scale(x) > 0", "invalid_condition"),
        ("yaer > 2010", "column_not_found"),
        ("city == Oslo", "column_not_found"),
        ("city > 1", "categorical_arithmetic"),
        (" ", "invalid_option"),
        (KEPT_MASK, "invalid_option"),
    ],
)
def test_invalid_where_is_rejected(where, code):
    with raises_error(code):
        sw.fit(SALES, where=where)
