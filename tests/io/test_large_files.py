"""Files of many blocks: line numbers, late schema changes, pickled partitions and limits."""

import gzip
import pickle
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from support import assert_message, raises_error

from slopewise.errors import DataError
from slopewise.io.cells.values import parse_cell_value
from slopewise.io.cells.vectors import InvalidCellError, convert_to_numbers
from slopewise.io.opening import open_table
from slopewise.io.schema import Column
from slopewise.io.table import SchemaChangedError

pytestmark = pytest.mark.usefixtures("tiny_blocks")

LINE_COUNT = 1500
ROW_TEMPLATES = ["{n},{n}.5,k", '{n},{n}.5,"k,k"', "{n},{n}.5,"]


def make_csv(row_template="{n},{n}.5,k{n}", header="a,b,c", overrides=None):
    """Return `LINE_COUNT` lines, in which `n` is the line number. `overrides` replaces lines."""
    lines = {n: row_template.format(n=n) for n in range(2, LINE_COUNT + 1)} | (overrides or {})
    return "\n".join([header, *lines.values()]) + "\n"


@pytest.mark.slow
@pytest.mark.parametrize("line_number", [700, LINE_COUNT])
@pytest.mark.parametrize("row_template", ROW_TEMPLATES)
@pytest.mark.parametrize(
    ("line", "code", "details"),
    [
        ("1,2,k,4", "field_count_mismatch", {"fields": 4}),
        ("1,oops,k", "invalid_cell", {"text": "oops"}),
    ],
)
def test_invalid_line_is_located_in_any_block(
    open_saved_table, line_number, row_template, line, code, details
):
    table = open_saved_table(make_csv(row_template, overrides={line_number: line}))
    with raises_error(code, DataError, **details) as raised:
        list(table.iter_batches({"b": "number"}))
    assert f"line {line_number:,} " in str(raised.value).lower()


@pytest.mark.slow
@pytest.mark.parametrize("line_number", [50, 700, LINE_COUNT])
@pytest.mark.parametrize("row_template", ROW_TEMPLATES)
@pytest.mark.parametrize(
    ("line", "expected"), [("1,2", (1, 2)), ("1", (None, None)), ("1,k", (None, None))]
)
def test_short_row_is_parsed_only_if_absent_fields_are_text(
    open_saved_table, read_columns, line_number, row_template, line, expected
):
    table = open_saved_table(make_csv(row_template, overrides={line_number: line}))
    columns = read_columns(table)
    row_index = line_number - 2
    assert (columns["a"][row_index], columns["b"][row_index]) == expected
    assert len(columns["a"]) == LINE_COUNT - 1


def test_long_row_after_short_row_is_detected(open_saved_table):
    # Together the two rows have the expected number of delimiters.
    table = open_saved_table(make_csv(overrides={700: "1,2", 701: "1,2,k,4"}))
    with raises_error("field_count_mismatch", DataError, fields=4) as raised:
        list(table.iter_batches({"a": "number"}))
    assert "Line 701 " in str(raised.value)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_row_numbers_are_line_numbers(open_saved_table, newline):
    overrides = {300: "", 301: ",,", 500: '500,1,"two', 501: 'lines"', 800: '800,1,5"'}
    table = open_saved_table(make_csv(overrides=overrides).replace("\n", newline))
    batches = list(table.iter_batches({"a": "number"}))
    assert len(batches) > 5
    assert sum(map(len, batches)) == LINE_COUNT - 4
    assert all(np.array_equal(batch.row_numbers, batch.numbers["a"]) for batch in batches)


@pytest.mark.slow
def test_quoted_line_breaks_may_span_blocks(open_saved_table, read_columns):
    columns = read_columns(open_saved_table(make_csv('{n},{n}.5,"one\ntwo,\nthree"')))
    assert columns["a"] == list(range(2, LINE_COUNT + 1))
    assert set(columns["c"]) == {"one\ntwo,\nthree"}


def test_footer_is_dropped_with_notes(open_saved_table, read_columns):
    table = open_saved_table(make_csv() + "Total,9,\n\nSource: a survey\n")
    assert read_columns(table)["a"] == list(range(2, LINE_COUNT + 1))
    footnote_note, total_note = table.build_notes({})
    assert "line 1,503" in footnote_note
    assert_message(total_note, "total_rows_dropped", locations=["line 1,501"])


def test_initially_empty_column_raises_schema_changed_error(open_saved_table, read_columns):
    table = open_saved_table(make_csv("{n},{n}.5,", overrides={900: "900,1,late"}))
    assert table.columns[2].kind == "number"
    with pytest.raises(SchemaChangedError) as raised:
        list(table.iter_batches({"c": "number"}))
    table = pickle.loads(pickle.dumps(raised.value)).table
    assert table.columns[2].kind == "text"
    assert read_columns(table)["c"][898] == "late"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("early_cell", "late_cell", "expected"),
    [
        ("7", "2.5", (7, 2.5)),
        ("7", "2,5", (7, 2.5)),
        ("7", "n/a", (7, None)),
        ("1,250", "2,5", (1.25, 2.5)),
        ("1,250", "1,000,000", (1250, 1e6)),
        ("02/01/1970", "13/01/1970", (1, 12)),
        ("02/01/1970", "01/13/1970", (31, 12)),
    ],
)
def test_late_cell_resolves_notation(
    open_saved_table, read_columns, early_cell, late_cell, expected
):
    table = open_saved_table(make_csv("{n};" + early_cell, "a;b", {900: "900;" + late_cell}))
    values = read_columns(table)["b"]
    assert (values[0], values[898]) == expected


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d %H:%M:%S.%f", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%Y-%m-%dT%H:%M:%S+02:00"],
)
def test_timestamp_fast_path_agrees_with_parse_cell_value(date_format):
    step = timedelta(hours=7, minutes=13, seconds=11, microseconds=123_457)
    cells = [(datetime(1969, 12, 1) + n * step).strftime(date_format) for n in range(500)]
    cells += ["2024-02-29", "NA", " 2024-02-29 10:00 "]
    column = Column("t", "date", day_first=False)
    expected = [parse_cell_value(cell, column, "date") for cell in cells]
    actual = convert_to_numbers(pl.Series([*cells, None]), column, "date")
    np.testing.assert_array_equal(actual, [*expected, np.nan])
    for cell in ("2024-02-30 10:00", "2024-02-28 25:00", "2024-02-28 10:60", "NA 10:00", "- 10:00"):
        with pytest.raises(InvalidCellError) as raised:
            convert_to_numbers(pl.Series([*cells, cell]), column, "date")
        assert (raised.value.row_index, raised.value.text) == (len(cells), cell)


def test_numeric_missing_token_remains_level_in_text_column(open_saved_table, read_columns):
    overrides = {n: f"{n},{'-' if n < 1200 else 'NA'},-" for n in range(500, LINE_COUNT, 7)}
    columns = read_columns(open_saved_table(make_csv(overrides=overrides)))
    assert columns["b"].count(None) == columns["c"].count("-") == len(overrides)


def test_late_point_among_decimal_commas_must_separate_thousands(open_saved_table, read_columns):
    table = open_saved_table(make_csv("{n};0,5", "a;b", {900: "900;1.250"}))
    assert read_columns(table)["b"][898] == 1250
    with raises_error("decimal_mismatch", DataError, text="1.25") as raised:
        read_columns(open_saved_table(make_csv("{n};0,5", "a;b", {900: "900;1.25"})))
    assert raised.value.details["location"].startswith("line 900 ")


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
def test_encoding_is_detected_after_ascii_blocks(open_saved_table, read_columns, encoding):
    overrides = {n: f"{n},1,北京市朝阳区的房屋" for n in range(900, 1200)}
    table = open_saved_table(make_csv(overrides=overrides).encode(encoding))
    assert read_columns(table)["c"][1100] == "北京市朝阳区的房屋"


def test_first_multibyte_character_may_span_blocks(open_saved_table, read_columns):
    prefix = "n,k\n" + "1,a\n" * 126 + "1,Z"
    assert len(prefix) == 511
    assert read_columns(open_saved_table(prefix + "ürich\n"))["k"][-1] == "Zürich"


def test_mixed_encodings_raise_data_error(open_saved_table, read_columns):
    data = make_csv("{n},1,Zürich").encode() + make_csv("{n},1,Zürich", "1,1,k").encode("cp1252")
    with raises_error("undecodable_text", DataError, line="2,1,Z\ufffdrich") as raised:
        read_columns(open_saved_table(data))
    assert "`encoding`" in str(raised.value)


def test_pickled_partition_omits_progress_callback(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(make_csv())
    progress_calls = []
    table = open_table(path, progress=lambda *counts: progress_calls.append(counts))
    (partition,) = table.list_partitions({"a": "number"})
    assert table.row_count is None
    assert sum(map(len, pickle.loads(pickle.dumps(partition))())) == LINE_COUNT - 1
    assert not progress_calls
    list(partition())
    assert progress_calls == sorted(progress_calls)
    assert progress_calls[-1] == (path.stat().st_size,) * 2


def test_modified_file_raises_data_error(open_saved_table):
    table = open_saved_table(make_csv())
    table.validate_unchanged()
    table.paths[0].write_text("a,b,c\n")
    with raises_error("data_changed", DataError):
        table.validate_unchanged()


def test_column_count_above_limit_raises_data_error(open_saved_table):
    with raises_error("too_many_columns", DataError) as raised:
        open_saved_table("1," * 100_000 + "1\n")
    assert 100_001 in raised.value.details.values()


def test_line_length_above_limit_raises_data_error(open_saved_table, set_thresholds):
    set_thresholds(max_line_bytes=1 << 20)
    with raises_error("line_too_long", DataError, max_megabytes=1):
        open_saved_table(gzip.compress(b"a,b\n" + b"9" * (2 << 20)))
