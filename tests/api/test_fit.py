"""The inputs that `fit` and `compare` accept and reject."""

import os
import re
import subprocess
import sys
import tracemalloc

import array_api_strict as xp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from support import (
    assert_message,
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    solve_reference_least_squares,
)

import slopewise as sw
from slopewise.linalg import arrays

X, Y = make_regression_data()
COLUMNS = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": Y}
GPU = xp.Device("device1")


@pytest.mark.parametrize(
    "arguments",
    [
        (X, Y),
        (X, Y[:, None]),
        (X.tolist(), Y.tolist()),
        (np.column_stack([X, Y]),),
        (COLUMNS,),
        (pd.DataFrame(COLUMNS), "y"),
        (pd.DataFrame(COLUMNS).to_records(index=False),),
        (pd.DataFrame(X), pd.Series(Y)),
        (pd.DataFrame(np.column_stack([Y, X])), 0),
        (pl.DataFrame(COLUMNS).drop("y"), pl.DataFrame(COLUMNS).select("y")),
        (pl.DataFrame(COLUMNS).lazy(), "Y"),
        (pa.table(COLUMNS).drop_columns("y"), pa.array(Y)),
    ],
)
def test_fit_accepts_all_input_types(arguments):
    assert get_intercept_and_coefficients(sw.fit(*arguments)) == approx(
        solve_reference_least_squares(X, Y)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"missing": "mean"}, {"loss": "huber"}, {"loss": "quantile"}, {"batch_size": 9}]
)
def test_fit_does_not_modify_inputs(options):
    x, y, weights = X.copy(), Y.copy(), np.ones(200)
    x[3, 1] = np.nan if "missing" in options else 0
    for array in x, y, weights:
        array.flags.writeable = False
    fit = sw.fit(x, y, weights=weights, **options)
    assert str(fit) and len(fit.predict(x)) == 200


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nonfinite_rows_at_end_of_large_array_are_dropped(value):
    x, y = make_regression_data(100_000, 12)
    y[-1] = x[-2, 5] = value
    fit = sw.fit(x, y)
    assert fit.rows_used == 99_998
    assert get_intercept_and_coefficients(fit) == approx(
        solve_reference_least_squares(x[:-2], y[:-2])
    )


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_fits_after_parent_used_threads():
    code = (
        "import os, signal, numpy as np, slopewise as sw\n"
        "x = np.random.default_rng(0).random((400_000, 4))\n"
        "r2 = sw.fit(x).r2\n"
        "if not os.fork(): signal.alarm(20); os._exit(sw.fit(x).r2 != r2)\n"
        "raise SystemExit(os.wait()[1] != 0)"
    )
    assert subprocess.run([sys.executable, "-W", "ignore", "-c", code]).returncode == 0


@pytest.mark.parametrize("library", [pd, pl])
def test_frame_column_passed_as_series_is_not_feature(library):
    frame = library.DataFrame({**COLUMNS, "w": 1.0 + np.arange(200) % 3})
    fit = sw.fit(frame, frame["y"], weights=frame["w"])
    assert fit.coefficients == sw.fit(frame, "y", weights="w").coefficients
    with pytest.warns(sw.SlopewiseWarning) as caught:
        fit.predict(a=X[0, 0], b=X[0, 1], c=X[0, 2], intervals=0.9)
    assert_message(caught[0].message.args[0], "unused_columns", names=["intervals"])


def test_missing_values_are_reported_in_column_order():
    with raises_error("too_few_rows", sw.DataError) as raised:
        sw.fit(np.full((5, 4), np.nan), Y[:5])
    assert re.findall(r"'(x\d)'", str(raised.value)) == ["x1", "x2", "x3", "x4"]


def test_masked_values_are_missing():
    fit = sw.fit(X, np.ma.array(Y, mask=np.arange(200) == 0))
    assert get_intercept_and_coefficients(fit) == approx(
        solve_reference_least_squares(X[1:], Y[1:])
    )


@pytest.mark.slow
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, np.float32])
def test_tall_array_is_not_copied(monkeypatch, layout):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    x = layout(np.random.default_rng(0).random((1_000_000, 20)))
    y = x[:, 0] + np.sin(np.arange(len(x)))
    sw.fit(X, Y)
    tracemalloc.start()
    sw.fit(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * x.nbytes


@pytest.mark.parametrize(
    ("arguments", "options", "code", "details"),
    [
        ((X, Y[1:]), {}, "length_mismatch", {"values": 199, "rows": 200}),
        ((pd.DataFrame(X), Y[1:]), {}, "length_mismatch", {"values": 199, "rows": 200}),
        ((X, X), {}, "invalid_shape", {"name": "y", "shape": (200, 3)}),
        (([["a", "b"]], [1]), {}, "array_not_numeric", {"name": "X"}),
        ((X[:0], Y[:0]), {}, "no_rows", {}),
        ((X * np.nan, Y), {}, "too_few_rows", {"rows": 0}),
        ((X, Y), {"iteration": 5}, "unknown_option", {"name": "iteration", "hint": "iterations"}),
        (
            (X, Y),
            {"robust": "no"},
            "invalid_option",
            {"flag": "--robust", "expected": "True or False"},
        ),
        ((None,), {}, "unsupported_data_type", {"type_name": "NoneType"}),
    ],
)
def test_fit_rejects_invalid_input(arguments, options, code, details):
    with raises_error(code, **details):
        sw.fit(*arguments, **options)


def test_unknown_option_error_suggests_equivalent_of_foreign_name():
    with raises_error("unknown_option", sw.OptionError, name="alpha") as raised:
        sw.fit(X, Y, alpha=0.1)
    assert "learning_rate" in str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "y"),
    [([1, 2, 3], [5, 5, 5]), ([4, 4, 4], [1, 2, 6]), ([1, 2], [3, 5]), ([1, 2, 3], [0, 0, 0])],
)
@pytest.mark.parametrize(
    "options", [{}, {"solver": "adam"}, {"lasso": 0.1}, {"loss": "huber"}, {"batch_size": 1}]
)
def test_degenerate_table_gives_finite_fit_with_note(x, y, options):
    fit = sw.fit(x, y, **options)
    assert fit.predict(x).mean() == approx(np.mean(y), rel=0.3)
    assert "nan" not in str(fit).lower().split() and fit.to_dict()
    assert fit.notes or "lasso" in options


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cv": 3, "test_size": 0.2},
        {"robust": True},
        {"degree": 2},
        {"loss": "huber"},
        {"loss": "quantile"},
    ],
)
def test_device_array_fit_matches_host_fit(options):
    x, y = X.copy(), Y.astype(np.float32)
    x[5, 0] = np.nan
    weights = 1 + np.arange(200) % 2
    fit = sw.fit(xp.asarray(x, device=GPU), xp.asarray(y, device=GPU), weights=weights, **options)
    expected = sw.fit(x, y, weights=weights, **options)
    assert get_intercept_and_coefficients(fit) == approx(
        get_intercept_and_coefficients(expected), rel=1e-8
    )
    assert fit.notes == expected.notes
    predictions = fit.predict(xp.asarray(X, device=GPU))
    assert predictions.device == GPU
    assert arrays.to_host(predictions) == approx(expected.predict(X))


def test_device_fit_copies_only_gram_and_sample_to_host(monkeypatch):
    x, y = make_regression_data(200_000)
    x[:, 2] = x[:, 0] + 1e-3 * x[:, 2]  # Ill-conditioned enough to need the preconditioned pass.
    device_x, device_y = xp.asarray(x, device=GPU), xp.asarray(y, device=GPU)
    copied_sizes = []
    from_dlpack = np.from_dlpack

    def record_copy(array, **kwargs):
        copied_sizes.append(array.size)
        return from_dlpack(array, **kwargs)

    monkeypatch.setattr(np, "from_dlpack", record_copy)
    fit = sw.fit(device_x, device_y)
    assert fit.predict(device_x).device == GPU
    assert 0 < sum(copied_sizes) < 25_000
    assert get_intercept_and_coefficients(fit) == approx(solve_reference_least_squares(x, y))


@pytest.mark.parametrize(
    ("names", "code", "details"),
    [
        ("a,b", "name_count_mismatch", {"names": 2, "columns": 3}),
        ("a,a,b,c", "name_count_mismatch", {"names": 4, "columns": 3}),
        ("a,b,a", "duplicate_column_name", {"name": "a"}),
    ],
)
def test_fit_rejects_invalid_matrix_names(names, code, details):
    with raises_error(code, sw.DataError, **details):
        sw.fit(X, Y, names=names)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"test": "test.csv"}, "unsupported_in_compare"),
        ({"save": "model.json"}, "output_in_compare"),
        ({"solver": "gd"}, "descent_in_compare"),
    ],
)
def test_compare_rejects_unsupported_options(options, code):
    with raises_error(code, sw.OptionError):
        sw.compare(COLUMNS, "y ~ a", **options)
