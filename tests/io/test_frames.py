"""Reading in-memory frames, dicts and records."""

import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import raises_error

from slopewise.errors import DataError
from slopewise.io.opening import open_table

COLUMNS = {
    "n": [3, None, 5],
    "x": [0.5, 1.125, None],
    "k": [" a", None, "b"],
    "on": [True, None, False],
    "day": [date(1970, 1, 2), None, date(1969, 12, 31)],
    "typed": ["1,650", "?", "2"],
    "money": [Decimal("1.250"), None, Decimal("2.000")],
    "nothing": [None, None, None],
}
EXPECTED = COLUMNS | {
    "k": ["a", None, "b"],
    "on": ["True", None, "False"],
    "day": [1, None, -1],
    "typed": [1650, None, 2],
}
FRAME_BUILDERS = {
    "dict": dict,
    "records": lambda columns: pl.DataFrame(columns).to_dicts(),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas on arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "series": lambda columns: dict(pd.DataFrame(columns).items()),
}


@pytest.mark.parametrize("build_frame", FRAME_BUILDERS.values(), ids=FRAME_BUILDERS)
def test_all_frame_types_give_identical_columns(build_frame, read_columns):
    table = open_table(build_frame(COLUMNS))
    assert table.row_count == 3
    assert read_columns(table) == EXPECTED
    as_text = read_columns(table, n="text", money="text", day="text", on="number")
    assert as_text["n"] == ["3", None, "5"]
    assert as_text["money"] == ["1.25", None, "2"]
    assert as_text["day"] == ["1970-01-02", None, "1969-12-31"]
    assert as_text["on"] == [1, None, 0]
    assert next(table.iter_batches({}, cells=True)).source_frame.shape == (3, len(COLUMNS))
    with raises_error("invalid_cell", DataError) as raised:
        read_columns(table, k="number")
    assert "'a'" in raised.value.args[0] and "row 1 " in raised.value.args[0]
    with raises_error("invalid_date", DataError) as raised:
        read_columns(table, n="date")
    assert "not a date" in raised.value.args[0]


@pytest.mark.parametrize("build_frame", [dict, pd.Series])
def test_mapping_of_scalars_is_one_row(build_frame, read_columns):
    table = open_table(
        build_frame({"area": "1,650", "rooms": 3, "day": "1970-01-05", "city": "Oslo"})
    )
    assert read_columns(table) == {"area": [1650], "rooms": [3], "day": [4], "city": ["Oslo"]}


@pytest.mark.parametrize("build_frame", [pd.DataFrame, pl.DataFrame])
def test_numeric_columns_are_batched_without_copying(build_frame):
    frame = build_frame({"a": np.arange(1_100_000, dtype=np.float32)})
    batches = list(open_table(frame).iter_batches({"a": "number"}))
    assert [batch.row_numbers for batch in batches] == [
        range(1, 1_000_001),
        range(1_000_001, 1_100_001),
    ]
    assert all(np.shares_memory(batch.numbers["a"], frame["a"].to_numpy()) for batch in batches)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"k": pd.Categorical(["high"], ["low", "high"])}),
        pl.DataFrame({"k": pl.Series(["high"], dtype=pl.Enum(["low", "high"]))}),
        pl.LazyFrame({"k": pl.Series(["high"], dtype=pl.Enum(["low", "high"]))}),
    ],
)
def test_categorical_column_keeps_declared_order(frame, read_columns):
    table = open_table(frame)
    assert table.columns[0].levels == ("low", "high")
    assert read_columns(table) == {"k": ["high"]}


def test_numeric_categories_are_text(read_columns):
    table = open_table(pd.DataFrame({7: pd.Categorical([2.0, 10.0], [10.0, 2.0])}))
    assert (table.find_column("7").kind, table.find_column("7").levels) == ("text", ("10", "2"))
    assert read_columns(table) == {"7": ["2", "10"]}


def test_timestamps_are_converted_to_utc(read_columns):
    frame = pd.DataFrame({"t": pd.to_datetime(["1970-01-02 14:00+02:00", None])})
    assert read_columns(open_table(frame)) == read_columns(open_table(pl.from_pandas(frame)))
    assert read_columns(open_table(frame)) == {"t": [1.5, None]}


def test_partition_converts_columns_to_requested_kinds(read_columns):
    frame = pd.DataFrame({"k": [np.nan], "day": [None], "x": np.float32([0.1])})
    kinds = {"k": "text", "day": "date", "x": "text"}
    assert read_columns(open_table(frame), **kinds) == {"k": [None], "day": [None], "x": ["0.1"]}
    assert list(open_table(frame.iloc[:0]).iter_batches(kinds)) == []


@pytest.mark.parametrize(
    ("source", "code", "details"),
    [
        ({"a": [1], "b": [1, 2]}, "length_mismatch", {"name": "a", "values": 1, "row_count": 2}),
        ({"a": np.eye(2)}, "invalid_shape", {"name": "a", "ndim": 2}),
        (7, "unsupported_data_type", {"type_name": "int"}),
    ],
)
def test_open_table_rejects_invalid_source(source, code, details):
    with raises_error(code, DataError, **details):
        open_table(source)


@pytest.mark.slow
def test_open_table_imports_only_required_libraries(tmp_path):
    (path := tmp_path / "plain.csv").write_text("a,b\n1,2\n")
    script = f"""
import sys
from slopewise.io.opening import open_table
open_table({{"a": "1,650"}}).read_head({{"a": "number"}})
assert "polars" not in sys.modules
open_table({str(path)!r}).read_head({{"b": "number"}})
assert not {{"chardet", "python_calamine", "pandas", "pyarrow"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
