"""The library restores process-wide state, and a pickled fit excludes its source table."""

import io
import pickle
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from support import (
    HOUSES_CSV,
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    solve_reference_least_squares,
)
from threadpoolctl import threadpool_info

import slopewise as sw
from slopewise.concurrency import threads


def get_blas_thread_counts():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


@pytest.mark.slow
def test_concurrent_fits_restore_blas_thread_counts():
    x, y = make_regression_data(100_000, 60)
    initial_counts = get_blas_thread_counts()
    with ThreadPoolExecutor(8) as pool:
        fits = list(pool.map(lambda _: sw.fit(x, y), range(48)))
        assert get_blas_thread_counts() == initial_counts
    assert len({fit.r2 for fit in fits}) == 1


def test_blas_limit_is_restored_when_first_thread_exits_first():
    initial_counts = get_blas_thread_counts()
    second_entered = threading.Event()
    first_exited = threading.Event()

    def enter_limit_and_wait():
        with threads.use_single_threaded_blas():
            second_entered.set()
            first_exited.wait()

    thread = threading.Thread(target=enter_limit_and_wait)
    with threads.use_single_threaded_blas():
        thread.start()
        second_entered.wait()
    first_exited.set()
    thread.join()
    assert get_blas_thread_counts() == initial_counts


def test_fit_runs_serially_when_threads_cannot_start(monkeypatch):
    def raise_thread_error(thread):
        raise RuntimeError("can't start new thread")

    x, y = make_regression_data(400_000, 6)
    monkeypatch.setattr(threads, "get_thread_count", lambda: 7)
    monkeypatch.setattr(threading.Thread, "start", raise_thread_error)
    assert get_intercept_and_coefficients(sw.fit(x, y)) == approx(
        solve_reference_least_squares(x, y)
    )


@pytest.mark.parametrize("encoding", ["gbk", "cp1252", "ascii"])
def test_printing_replaces_unencodable_characters(monkeypatch, encoding):
    frame = pd.read_csv(HOUSES_CSV).rename(columns={"age": "房龄"})
    fit = sw.fit(frame, "price", solver="gd")
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    gradient_check = sw.check_gradient(
        lambda theta: theta @ theta, lambda theta: theta * [2, 1], [1.0, 2.0]
    )
    print(fit, repr(fit), sw.compare(frame, "price ~ area"), gradient_check, flush=True)
    text = stream.buffer.getvalue().decode(encoding)
    assert f" - {-fit.coefficients['房龄']:.6g}" in text
    assert ("房龄" in text, "?" in text) == (encoding == "gbk", encoding != "gbk")


UNUSED_COLUMN_VALUE = 7654.321


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [300, 300_000])
@pytest.mark.parametrize("source", ["frame", "matrix", "file"])
@pytest.mark.parametrize(
    "options",
    [{}, {"test_size": 0.2, "cv": 3}, {"loss": "huber", "iterations": 5}, {"loss": "quantile"}],
)
def test_pickled_fit_contains_only_sample_of_used_columns(tmp_path, row_count, source, options):
    x, y = make_regression_data(row_count)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "unused": UNUSED_COLUMN_VALUE, "y": y})
    arguments = {"data": frame.assign(note="private")}
    if source == "matrix":
        arguments = {"data": frame.to_numpy(), "names": list(frame)}
    elif source == "file":
        frame.to_parquet(path := tmp_path / "table.parquet")
        arguments = {"data": path}
    with warnings.catch_warnings(action="ignore", category=sw.ConvergenceWarning):
        fit = sw.fit(**arguments, target="y", features=["a", "b"], **options)
    pickled = pickle.dumps(fit)
    assert len(pickled) < 400_000
    assert np.float64(UNUSED_COLUMN_VALUE).tobytes() not in pickled and b"private" not in pickled
    copy = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert (str(copy), copy.to_dict()) == (str(fit), fit.to_dict())
    assert (copy.predict(frame[:9]) == fit.predict(frame[:9])).all()
    if row_count < 1_000 and source == "frame":
        copy.report(tmp_path / "report.html")


def test_unpickled_fit_raises_when_rows_are_needed():
    copy = pickle.loads(pickle.dumps(sw.fit(*make_regression_data(400_000))))
    with raises_error("detached_fit", sw.DataError):
        copy.influence()
    assert copy.plot("overview").axes


def test_comparison_survives_pickling():
    comparison = sw.compare(HOUSES_CSV, "price ~ area", "price ~ age + district")
    assert str(pickle.loads(pickle.dumps(comparison))) == str(comparison)
