"""Grouped fits of files and Dask collections, and the memory that they take."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from grouped.stores import assert_matches_separate_fits, assert_same_model, make_store_frame
from support import raises_error

import slopewise as sw
from slopewise.io.typed_table import TypedTable

FRAME = make_store_frame(1500)
FORMULA = "y ~ x + z + kind"
CASES = [{}, {"robust": True, "weights": "w"}, {"cluster": "week"}]


@pytest.mark.slow
@pytest.mark.parametrize("options", CASES)
@pytest.mark.parametrize("max_cached_bytes", [2**10, 2**16])
def test_file_in_many_batches_equals_separate_fits(
    tmp_path, set_thresholds, options, max_cached_bytes
):
    frame = FRAME.sort("kind", maintain_order=True)  # Levels and groups then appear late.
    frame.write_parquet(tmp_path / "rows.parquet", row_group_size=200)
    set_thresholds(batch_cells=1500, head_rows=50, max_cached_bytes=max_cached_bytes)
    fits = sw.fit_groups(tmp_path / "rows.parquet", FORMULA, by="store", **options)
    assert_matches_separate_fits(fits, frame, FORMULA, **options)


def test_labels_that_become_text_late_keep_their_identity(tmp_path, set_thresholds):
    frame = FRAME.select(pl.col("store").cast(str).replace("5", "five"), "x", "y").sort("store")
    frame.write_csv(tmp_path / "rows.csv")
    set_thresholds(batch_cells=600, head_rows=50, initial_read_bytes=2048, block_bytes=4096)
    assert_matches_separate_fits(sw.fit_groups(tmp_path / "rows.csv", "y", by="store"), frame, "y")


def test_well_conditioned_groups_take_one_pass(monkeypatch):
    passes, iter_batches = [], TypedTable.iter_batches

    def record_pass(table, column_types):
        passes.append(column_types)
        return iter_batches(table, column_types)

    monkeypatch.setattr(TypedTable, "iter_batches", record_pass)
    sw.fit_groups(FRAME, FORMULA, by="store", weights="w")
    assert len(passes) == 1


@pytest.mark.slow
@pytest.mark.dask
@pytest.mark.parametrize("options", CASES)
@pytest.mark.parametrize("max_cached_bytes", [2**10, 2**20])
def test_dask_frame_equals_separate_fits(set_thresholds, options, max_cached_bytes):
    set_thresholds(max_cached_bytes=max_cached_bytes)
    frame = FRAME.filter(pl.col("store") < 3).sort("store")
    collection = dd.from_pandas(frame.to_pandas(), npartitions=5)
    fits = sw.fit_groups(collection, FORMULA, by="store", **options)
    assert_matches_separate_fits(fits, frame, FORMULA, **options)
    np.testing.assert_allclose(fits.predict(collection).compute(), fits.predict(frame))


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_rows(set_thresholds):
    set_thresholds(array_batch_cells=(2**14, 2**14))
    rng = np.random.default_rng(0)
    x, y, groups = rng.normal(size=(400_000, 3)), rng.normal(size=400_000), np.arange(400_000) % 500
    sw.fit_groups(x[:5000], y[:5000], by=groups[:5000])  # The imports must not count.
    assert measure_peak_bytes(lambda: sw.fit_groups(x, y, by=groups)) < y.nbytes


def test_too_many_groups_are_refused_before_allocation(set_thresholds):
    set_thresholds(max_group_cells=2**17)
    rng = np.random.default_rng(0)
    x, y, groups = rng.normal(size=(6000, 40)), rng.normal(size=6000), np.arange(6000) // 2
    sw.fit_groups(x, y, by=groups % 2)

    def fit_groups():
        with raises_error("too_many_groups", max_count=2**17 // (45 * 48)):
            sw.fit_groups(x, y, by=groups)

    assert measure_peak_bytes(fit_groups) < 8 * 2**17


@pytest.mark.parametrize("column", ["store", "x", "y"])
def test_missing_value_beyond_the_head_drops_its_row(set_thresholds, column):
    set_thresholds(head_rows=50)
    frame = FRAME.select("store", "x", "y")
    frame[1400, column] = None
    assert_matches_separate_fits(sw.fit_groups(frame, "y", by="store"), frame.drop_nulls(), "y")


def test_float32_dependency_is_found_as_in_a_separate_fit():
    x, y = FRAME["x", "z"].to_numpy().astype(np.float32), FRAME["y"].to_numpy()
    x, groups = np.column_stack([x, x.sum(axis=1)]), FRAME["store"].to_numpy()
    assert_same_model(sw.fit_groups(x, y, by=groups)[2], sw.fit(x[groups == 2], y[groups == 2]))


@pytest.mark.dask
def test_dask_array_equals_numpy_array():
    arrays = FRAME["x", "z"].to_numpy(), FRAME["y"].to_numpy(), FRAME["store"].to_numpy()
    x, y, groups = (da.from_array(array, chunks=400) for array in arrays)
    expected = sw.fit_groups(*arrays[:2], by=arrays[2])
    assert_same_model(sw.fit_groups(x, y, by=groups)[2], expected[2])
