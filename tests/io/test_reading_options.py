"""`--max-rows`, `--transpose` and `--flags` on every kind of source."""

import csv
import gzip
import io
import json
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from pytest import approx
from support import find_messages, raises_error, run_cli

import slopewise as sw
from slopewise.option_parsers import join_list_option
from slopewise.options import parse_option

X = np.array([3, 8, 5, 13, 21, 17, 30, 26, 34, 41, 38, 47])
Y = np.array([7.5, 16.1, 12.4, 25.2, 44.6, 33.9, 61.3, 55.8, 66.2, 84.7, 75.4, 96.9])
ROWS = [["x", "y"], *zip(X.tolist(), Y.tolist(), strict=True)]
FLAGGED_X = [f"{x}{['', ' b', 'e', ' [p]', ' be'][n % 5]}" for n, x in enumerate(X)]
FLAGGED_ROWS = [["x", "y"], *zip(FLAGGED_X, Y.tolist(), strict=True)]
SIDEWAYS_ROWS = [["year", *map(str, range(2010, 2022))], ["x", *X.tolist()], ["y", *Y.tolist()]]
FILE_FORMATS = ["csv", "xlsx", "parquet", "feather", "json"]
SOURCE_KINDS = [*FILE_FORMATS, "pandas", "polars", "lazy", "arrow", "dict"]


def compute_slopes(row_count=None):
    return {"x": np.polyfit(X[:row_count], Y[:row_count], 1)[0]}


def format_csv(rows):
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


@pytest.fixture
def build_source(tmp_path):
    """Return a function that gives a header and rows as one of `SOURCE_KINDS`."""

    def build(kind, rows, stem="table"):
        path = tmp_path / f"{stem}.{kind}"
        if kind == "csv":
            path.write_text(format_csv(rows))
            return path
        if kind == "xlsx":
            with xlsxwriter.Workbook(path) as workbook:
                sheet = workbook.add_worksheet()
                for index, row in enumerate(rows):
                    sheet.write_row(index, 0, row)
            return path
        columns = {name: list(values) for name, *values in zip(*rows, strict=True)}
        frame = pl.DataFrame(columns, strict=False)
        writers = {
            "parquet": frame.write_parquet,
            "feather": frame.write_ipc,
            "json": frame.write_json,
        }
        if kind in writers:
            writers[kind](path)
            return path
        frames = {"pandas": pd.DataFrame(columns), "lazy": frame.lazy(), "arrow": pa.table(frame)}
        return (frames | {"polars": frame, "dict": columns})[kind]

    return build


@pytest.mark.parametrize("kind", SOURCE_KINDS)
@pytest.mark.parametrize("max_rows", [2, 7, 12])
def test_max_rows_hides_later_rows_from_inference(build_source, kind, max_rows):
    later_rows = [[0, f"word{n}"] for n in range(60)]
    fit = sw.fit(build_source(kind, ROWS + later_rows), max_rows=max_rows)
    assert (fit.rows_read, fit.coefficients) == (max_rows, approx(compute_slopes(max_rows)))


@pytest.mark.parametrize("kind", SOURCE_KINDS)
def test_max_rows_may_exceed_row_count(build_source, kind):
    assert sw.fit(build_source(kind, ROWS), max_rows=10**15).rows_read == 12


@pytest.mark.slow
@pytest.mark.parametrize(
    "tail",
    [
        b'1,"never closed\n' * 3,
        b"\xff\xfe\x00\x81 binary \x9d\n" * 50,
        b"a;b;c;d\n" + b"1,5;2,5;3;4\n" * 150,
        b"Some words that are no table at all\n" * 300,
        b"1,2,3\n" * 999,
    ],
    ids=["quote", "binary", "other dialect", "prose", "wider"],
)
@pytest.mark.parametrize("repeat_count", [1, 100])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_max_rows_ignores_later_lines(tail, repeat_count, compress):
    head = "Größen\n\n" + format_csv([["größe", "y"], *ROWS[1:] * repeat_count])
    fit = sw.fit(io.BytesIO(compress(head.encode() + tail)), max_rows=12 * repeat_count)
    assert fit.rows_read == 12 * repeat_count
    assert fit.coefficients == approx({"größe": compute_slopes()["x"]})


@pytest.mark.slow
@pytest.mark.usefixtures("tiny_blocks")
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
@pytest.mark.parametrize("max_rows", [1, 199, 200, 777, 900, 901])
def test_max_rows_counts_only_data_rows(
    open_saved_table, read_columns, newline, encoding, max_rows
):
    lines = ["Gain,10", "", "n,地区,y"]
    for n in range(900):
        lines += [f'{n},"上海{newline}市",1' if n % 90 == 7 else f"{n},上海,1"]
        lines += {100: ["# a comment"], 300: ["n,地区,y"], 500: [""] * 300}.get(n, [])
    data = newline.join([*lines, "", "Source: a survey", "Note: provisional"]).encode(encoding)
    options = {"encoding": "gbk"} if encoding == "gbk" else {}
    table = open_saved_table(data, max_rows=max_rows, **options)
    assert read_columns(table)["n"] == list(range(min(max_rows, 900)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", FILE_FORMATS)
@pytest.mark.parametrize("max_rows", [3, 5, 9, 12])
def test_max_rows_counts_across_files(build_source, tmp_path, kind, max_rows):
    (tmp_path / "other.csv").write_text('other,names\n"1,2\n')
    paths = [build_source(kind, ROWS[:6], "a"), build_source(kind, ROWS[:1] + ROWS[6:], "b")]
    fit = sw.fit([*paths, tmp_path / "other.csv"], max_rows=max_rows)
    assert (fit.rows_read, fit.coefficients) == (max_rows, approx(compute_slopes(max_rows)))


@pytest.mark.slow
def test_max_rows_holds_after_many_empty_rows():
    rows = [*ROWS[:4], *[["", ""]] * 250, *ROWS[4:], [], ["Source: a survey", "of", "shops"]]
    fit = sw.fit(io.StringIO(format_csv(rows)), max_rows=5)
    assert (fit.rows_read, fit.coefficients) == (5, approx(compute_slopes(5)))


def test_total_that_max_rows_leaves_unverified_has_note():
    fit = sw.fit(io.StringIO("k,x,y\nTotal,10,24\na,1,3\nb,2,4\nc,4,9\nd,3,8\n"), max_rows=4)
    (note,) = find_messages(fit.notes, "total_label_unverified")
    assert note.details["location"] == "line 2"


@pytest.mark.slow
@pytest.mark.parametrize("kind", SOURCE_KINDS)
@pytest.mark.parametrize("max_rows", [None, 5])
def test_transpose_reads_variables_from_rows(build_source, kind, max_rows):
    source = build_source(kind, SIDEWAYS_ROWS)
    with raises_error("column_not_found", sw.DataError) as raised:
        sw.fit(source, "y")
    assert "--transpose" in raised.value.args[0]
    fit = sw.fit(source, "y", features="x", transpose=True, max_rows=max_rows)
    assert fit.coefficients == approx(compute_slopes(max_rows))
    by_year = sw.fit(source, "x", features="year", transpose=True)
    assert by_year.coefficients == approx({"year": np.polyfit(range(12), X, 1)[0]})


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_transpose_skips_titles_notes_and_totals(build_source, kind):
    totals = ["Total", int(X.sum()), round(Y.sum(), 1)]
    table_rows = [[*row, total] for row, total in zip(SIDEWAYS_ROWS, totals, strict=True)]
    rows = [["Output by year"], ["Unit:", "tonnes"], [], *table_rows, [], ["Source: a survey"]]
    fit = sw.fit(build_source(kind, rows), "y", features="x", transpose=True)
    assert (fit.rows_read, fit.coefficients) == (12, approx(compute_slopes()))
    (note,) = find_messages(fit.notes, "total_rows_dropped")
    assert note.details["locations"] == ["column 14"]
    (note,) = find_messages(fit.notes, "transposed_lines_skipped")
    assert len(note.details["locations"]) == 3


def test_transpose_fills_labels_merged_across_columns(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["group", "y"])
        sheet.merge_range(0, 1, 0, 3, "a")
        sheet.merge_range(0, 4, 0, 6, "b")
        sheet.write_row(1, 1, [1, 2, 3, 11, 12, 13])
    assert sw.fit(tmp_path / "t.xlsx", transpose=True).coefficients == approx({"group[T.b]": 10})


def test_transpose_applies_to_each_file(build_source):
    paths = [
        build_source("csv", [row[:6] for row in SIDEWAYS_ROWS], "a"),
        build_source("xlsx", [row[:1] + row[6:] for row in SIDEWAYS_ROWS], "b"),
    ]
    fit = sw.fit(paths, "y", features="x", transpose=True, max_rows=9)
    assert fit.coefficients == approx(compute_slopes(9))


@pytest.mark.slow
def test_transpose_reads_file_with_too_many_columns(tmp_path):
    x = np.arange(100_001) % 97
    (tmp_path / "t.csv").write_text(format_csv([["x", *x], ["y", *(3 * x)]]))
    with raises_error("too_many_columns", sw.DataError) as raised:
        sw.fit(tmp_path / "t.csv")
    assert "--transpose" in raised.value.args[0]
    assert sw.fit(tmp_path / "t.csv", transpose=True).coefficients == approx({"x": 3})


def test_transpose_rejects_variable_with_too_few_values():
    with raises_error("field_count_mismatch", sw.DataError, line_number=2):
        sw.fit(io.StringIO("t 1 2 3 4\nx 5 7 8\ny 1 3 4 9\n"), transpose=True)


def test_transpose_rejects_frame_without_names():
    frame = pd.DataFrame([X, Y], ["x", "y"])
    with raises_error("transpose_without_names", sw.DataError):
        sw.fit(frame, transpose=True)
    fit = sw.fit(frame.reset_index(), "y", features="x", transpose=True)
    assert fit.coefficients == approx(compute_slopes())


@pytest.mark.slow
@pytest.mark.parametrize("kind", SOURCE_KINDS)
@pytest.mark.parametrize("repeat_count", [1, 4])
def test_flags_are_removed_from_numbers(build_source, kind, repeat_count):
    source = build_source(kind, FLAGGED_ROWS[:1] + FLAGGED_ROWS[1:] * repeat_count)
    with pytest.raises(sw.DataError, match="flags="):
        sw.fit(source)
    fit = sw.fit(source, flags="b,e,p")
    assert fit.coefficients == approx(compute_slopes())
    (note,) = find_messages(fit.notes, "flags_removed")
    assert note.details["names"] == ["x"]


def test_flags_are_removed_in_every_dask_partition():
    frame = dd.from_pandas(pd.DataFrame({"x": FLAGGED_X, "y": Y}), npartitions=3)
    assert sw.fit(frame, flags="b,e,p").coefficients == approx(compute_slopes())


@pytest.mark.usefixtures("tiny_blocks")
@pytest.mark.parametrize(("flag", "options"), [("*", {}), (" p", {"flags": "p"})])
def test_late_flags_are_removed_with_decimal_commas_and_total(flag, options):
    rows = "".join(f"r{n};{n},5{flag * (n > 700)};{2 * n + 1}\n" for n in range(800))
    fit = sw.fit(io.StringIO(f"k;x;y\n{rows}Total;320000,0;640000\n"), features="x", **options)
    assert (fit.rows_read, fit.coefficients) == (800, approx({"x": 2}))


def test_flags_leave_labels_distinct():
    frame = {"flat": ["12", "12b", "annex", "loft"] * 3, "x": FLAGGED_X, "y": Y}
    assert len(sw.fit(frame, flags="b,e,p").coefficients) == 4


def test_model_keeps_its_flags(build_source, tmp_path):
    path = build_source("csv", FLAGGED_ROWS)
    fit = sw.fit(path, flags=["b", "e", "p"], save=tmp_path / "m.json")
    expected = approx(np.polyval(np.polyfit(X, Y, 1), X))
    for model in fit, sw.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fit)):
        assert model.predict(path) == expected
        assert model.predict({"x": FLAGGED_X}) == expected
    output = run_cli("predict", tmp_path / "m.json", path).stdout
    assert [row["x"] for row in csv.DictReader(io.StringIO(output))] == FLAGGED_X


def test_model_without_flags_has_no_such_key_and_reads_footnote_symbols(tmp_path):
    fit = sw.fit({"x": [1, 2, 4], "y": [2, 4, 8]}, save=tmp_path / "m.json")
    assert "flags" not in json.loads((tmp_path / "m.json").read_text())["schema"]
    assert fit.predict(io.StringIO("x\n3*\n2\n")) == approx([6, 4])


def test_options_apply_to_compare_and_predict(build_source, tmp_path):
    rows = [SIDEWAYS_ROWS[0], ["x", *FLAGGED_X], SIDEWAYS_ROWS[2]]
    path = build_source("csv", rows)
    options = {"transpose": True, "flags": "b,e,p", "max_rows": 10}
    best, _other = sw.compare(path, "y ~ x", "y ~ 1", **options)
    assert best.coefficients == approx(compute_slopes(10))

    sw.fit({"x": [1, 20, 40], "y": [2, 40, 80]}, save=tmp_path / "m.json")
    arguments = "--transpose", "--flags", "b,e,p", "--max-rows", 4, "--json"
    predictions = run_cli("predict", tmp_path / "m.json", path, *arguments).json
    assert [row["prediction"] for row in predictions] == approx(2 * X[:4])


@pytest.mark.slow
@pytest.mark.parametrize("kind", SOURCE_KINDS)
@pytest.mark.parametrize("where", ["x > 10", "y > 20"])
def test_where_applies_after_flags_transpose_and_max_rows(build_source, kind, where):
    source = build_source(kind, [SIDEWAYS_ROWS[0], ["x", *FLAGGED_X], SIDEWAYS_ROWS[2]])
    options = {"transpose": True, "flags": "b,e,p", "max_rows": 10}
    fit = sw.fit(source, "y", features="x", where=where, **options)
    assert fit.rows_used == 7
    assert fit.coefficients == approx({"x": np.polyfit(X[3:10], Y[3:10], 1)[0]})


def test_flagged_cell_that_where_excludes_decides_decimal_separator():
    text = "k;x;y\n1;1,250;2500\n1;2,500;5000\n1;4,125;8250\n2;1,5 b;0\n"
    fit = sw.fit(io.StringIO(text), "y", features="x", flags="b", where="k == 1")
    assert fit.coefficients == approx({"x": 2000})


def test_transpose_is_advised_despite_where_and_partition_columns(build_source, tmp_path):
    (tmp_path / "city=Oslo").mkdir()
    build_source("csv", SIDEWAYS_ROWS, "city=Oslo/table")
    with raises_error("column_not_found", sw.DataError) as raised:
        sw.fit(tmp_path, "y", where="`2010` < 5")
    assert "--transpose" in raised.value.args[0]


def test_mixed_periods_are_separated_by_advised_where():
    rows = [("A", 2010 + n, 2 * n) for n in range(6)]
    rows += [("Q", f"{2010 + n // 4} Q{n % 4 + 1}", n) for n in range(24)]
    text = format_csv([["frequency", "t", "y"], *rows])
    with raises_error("mixed_periods", sw.DataError) as raised:
        sw.fit(io.StringIO(text), features="t", where="y > 3")
    assert "--where" in raised.value.args[0] and "--max-rows" not in raised.value.args[0]
    fit = sw.fit(io.StringIO(text), features="t", where='frequency == "A"')
    assert fit.coefficients == approx({"t": 2})


@pytest.mark.parametrize("options", [{"transpose": True}, {"flags": "b"}, {"max_rows": 5}])
def test_options_are_refused_for_matrices(tmp_path, options):
    (tmp_path / "t.svm").write_text("1 1:2\n2 1:4\n3 1:7\n")
    for arguments in (X, Y), (da.from_array(X), da.from_array(Y)), (tmp_path / "t.svm",):
        with raises_error("unsupported_read_option", sw.OptionError):
            sw.fit(*arguments, **options)


def test_max_rows_is_refused_for_dask_frame_and_separate_target():
    frame = pd.DataFrame({"x": X, "y": Y})
    for arguments in (dd.from_pandas(frame, npartitions=2),), (frame[["x"]], Y):
        with raises_error("unsupported_read_option", sw.OptionError, flag="--max-rows"):
            sw.fit(*arguments, max_rows=5)


@pytest.mark.parametrize("flags", ["1", "b,", ".5"])
def test_flag_that_could_be_part_of_number_raises_option_error(flags):
    with raises_error("invalid_option", sw.OptionError, flag="--flags"):
        sw.fit({"x": X, "y": Y}, flags=flags)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("250,000+", ("250,000+",)),
        ("ND, 1,500+,-999", ("ND", "1,500+", "-999")),
        ("998,999", ("998", "999")),
        ('"9,999", ND', ("9,999", "ND")),
        ('5" pipe,ND', ('5" pipe', "ND")),
    ],
)
def test_missing_codes_may_contain_commas(text, expected):
    assert parse_option("na", text) == expected
    assert parse_option("na", join_list_option("na", expected)) == expected
