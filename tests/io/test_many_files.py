"""A directory of small files, whose batches are merged and, if they are small, cached."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from support import get_intercept_and_coefficients, make_regression_data, raises_error

import slopewise as sw
from slopewise.io.typed_table import TypedTable

FILE_COUNT = 30
ROWS_PER_FILE = 400


@pytest.fixture(params=["csv", "parquet"])
def split_table(request, tmp_path):
    """Return a directory of files, and the same rows as one frame."""
    x, y = make_regression_data(FILE_COUNT * ROWS_PER_FILE, 2)
    levels = np.array(list("abc"))[np.arange(len(y)) // 150 % 3]
    table = pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "g": levels, "y": y + (levels == "b")})
    table.loc[11_111, "u"] = np.nan
    table.loc[11_500, "y"] += 1e4
    for file_index, rows in table.groupby(table.index // ROWS_PER_FILE):
        write_file = getattr(rows, f"to_{request.param}")
        write_file(tmp_path / f"{file_index}.{request.param}", index=False)
    return tmp_path, table


@pytest.fixture
def partition_reads(monkeypatch):
    """Return a list that gains an item each time a partition is read from disk."""
    calls = []
    read_partition = TypedTable._read_partition

    def record_call(*args):
        calls.append(args)
        return read_partition(*args)

    monkeypatch.setattr(TypedTable, "_read_partition", record_call)
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("max_cached_rows", [250_000, 8_000])
def test_many_files_match_one_frame_with_and_without_batch_cache(
    set_thresholds, split_table, partition_reads, max_cached_rows
):
    set_thresholds(batch_cells=4 * max_cached_rows)
    directory, table = split_table
    fit = sw.fit(directory, "y", diagnostics=True, errors="hc3")
    if max_cached_rows > len(table):
        assert len(partition_reads) == FILE_COUNT
    else:
        assert len(partition_reads) > 2 * FILE_COUNT
    expected = sw.fit(table, "y", diagnostics=True, errors="hc3")
    assert get_intercept_and_coefficients(fit) == approx(get_intercept_and_coefficients(expected))
    assert fit.standard_errors == approx(expected.standard_errors)
    assert fit.train == approx(expected.train)
    worst = fit.diagnostics.worst[0]
    assert worst.cook == approx(expected.diagnostics.worst[0].cook)
    assert worst.place.startswith(("line 302 of", "row 301 of")) and "28." in worst.place


@pytest.mark.slow
def test_batch_cache_does_not_hide_changed_file(split_table):
    directory, _table = split_table
    fit = sw.fit(directory, "y")
    with next(directory.iterdir()).open("ab") as file:
        file.write(b"1,2,a,3\n")
    with raises_error("data_changed", sw.DataError):
        _ = fit.train


@pytest.mark.parametrize(("batch_cells", "expected_reads"), [(1_000, 1), (100, 2)])
def test_robust_errors_reuse_rows_of_medium_file_and_then_release_them(
    tmp_path, set_thresholds, partition_reads, batch_cells, expected_reads
):
    set_thresholds(
        batch_cells=batch_cells, head_rows=100, initial_read_bytes=4096, footer_bytes=256
    )
    x, noise = np.random.default_rng(0).normal(size=(2, 3_000))
    frame = pl.DataFrame({"x": x, "y": x + noise * x})
    frame.write_csv(tmp_path / "a.csv")
    expected = sw.fit(frame, "y", robust=True).standard_errors
    partition_reads.clear()

    fit = sw.fit(tmp_path / "a.csv", "y", robust=True)
    assert fit.standard_errors == pytest.approx(expected, rel=1e-10)
    assert len(partition_reads) == expected_reads
    column_types = {"x": "number", "y": "number"}
    assert sum(map(len, fit._result.table.iter_batches(column_types))) == 3_000
    assert len(partition_reads) == expected_reads + 1
