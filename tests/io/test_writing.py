"""Writing a table's rows with appended columns."""

import io

import numpy as np
import polars as pl
import pytest
from support import raises_error

from slopewise.errors import DataError
from slopewise.io.opening import open_table
from slopewise.io.writers import write_rows


def write_with_half_column(table, suffix):
    """Return the bytes of `table`, with an appended column half = a / 2, in format `suffix`."""
    batches = table.iter_batches({"a": "number"}, cells=True)
    output_batches = ((batch, {"half": batch.numbers["a"] / 2}) for batch in batches)
    write_rows(stream := io.BytesIO(), output_batches, table=table, suffix=suffix)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "suffix", "expected"),
    [
        ('a,k\n$1,"é,x"\n,007', "", 'a,k,half\n$1,"é,x",0.5\n,007,\n'),
        ("a,k\n1,x", ".CSV", "\ufeffa,k,half\n1,x,0.5\n"),
        ("a,k\n1,x", ".tsv", "\ufeffa\tk\thalf\n1\tx\t0.5\n"),
        ("a;k\n-1,5;x", "", "a;k;half\n-1,5;x;-0,75\n"),
        ("a k\n1 x", "", "a,k,half\n1,x,0.5\n"),
        ("a,half\n1,9", "", "a,half,half_2\n1,9,0.5\n"),
        ("a,*,^k$\n1,=x,=y", "", "a,*,^k$,half\n1,'=x,'=y,0.5\n"),
        ("a,k", "", "a,k\n"),
    ],
)
def test_write_rows_formats_delimited_text(open_saved_table, content, suffix, expected):
    assert write_with_half_column(open_saved_table(content), suffix).decode() == expected


def test_write_rows_escapes_spreadsheet_formulas():
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "-1A2", "-5", "-1e3", "-$5", "-", "a=b"]
    lines = write_with_half_column(open_table({"a": 2, "=k": cells}), "").decode().splitlines()
    assert lines[0] == "a,'=k,half"
    assert [line.split(",")[1] for line in lines[1:]] == ["'" + cell for cell in cells[:6]] + cells[
        6:
    ]


@pytest.mark.usefixtures("tiny_blocks")
@pytest.mark.parametrize(
    ("suffix", "read_frame"), [(".csv", pl.read_csv), (".parquet", pl.read_parquet)]
)
def test_write_rows_streams_many_batches(open_saved_table, suffix, read_frame):
    table = open_saved_table("a,k\n" + "".join(f"{n},k{n}\n" for n in range(2000)))
    frame = read_frame(write_with_half_column(table, suffix))
    assert frame.columns == ["a", "k", "half"]
    assert np.array_equal(frame["half"], np.arange(2000) / 2)


@pytest.mark.usefixtures("tiny_blocks")
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_write_rows_propagates_error_from_late_batch(open_saved_table, suffix):
    table = open_saved_table("a,k\n" + "".join(f"{n},x\n" for n in range(2000)) + "oops,x")
    with raises_error("invalid_cell", DataError) as raised:
        write_with_half_column(table, suffix)
    assert "'oops'" in raised.value.args[0] and "line 2,002" in raised.value.args[0]


@pytest.mark.parametrize(
    ("timestamp", "dtype"), [(2**31 - 1, pl.Date), (-(2**62), pl.Datetime("ms"))]
)
def test_out_of_range_date_is_written_only_to_parquet(timestamp, dtype):
    table = open_table({"a": 1, "until": pl.Series([0, timestamp]).cast(dtype)})
    with raises_error("date_out_of_range", DataError, name="until"):
        write_with_half_column(table, ".csv")
    assert pl.read_parquet(write_with_half_column(table, ".parquet")).height == 2


def test_write_rows_rejects_unsupported_suffix(open_saved_table):
    with raises_error("unsupported_output_format", DataError, suffix=".ods") as raised:
        write_with_half_column(open_saved_table("a\n1"), ".ods")
    assert ".csv" in raised.value.args[0]
