"""Formats that a third-party library reads, and unsupported ones that are only identified."""

import gzip
import io
import pickle
import sqlite3
import subprocess
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pytest import approx
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file
from support import (
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    run_cli,
    solve_reference_least_squares,
)

import slopewise as sw

X, Y = make_regression_data(30, 2)
LEVELS = ["low", "mid", "high"]
CODES = np.arange(30) % 3
FRAME = pd.DataFrame({"a": X[:, 0], "g": pd.Categorical.from_codes(CODES, LEVELS), "y": Y})


def write_arff(path):
    header = "% made up\n@RELATION t\n@attribute a numeric\n@attribute g {low,mid,high}\n"
    rows = FRAME.to_csv(index=False, header=False)
    path.write_text(f"{header}@attribute y real\n@data\n{rows}1,?,2\n")


def build_labeled_writer(write):
    """Return a function that saves `FRAME` with pyreadstat's `write`, with g as labeled codes."""
    labels = {"g": dict(enumerate(LEVELS))}
    return lambda path: write(FRAME.assign(g=CODES), path, variable_value_labels=labels)


# Formats that store the categories of g.
CATEGORICAL_WRITERS = {
    "stata": lambda path: FRAME.to_stata(path, write_index=False),
    "new stata": build_labeled_writer(pyreadstat.write_dta),
    "spss": build_labeled_writer(pyreadstat.write_sav),
    "feather": FRAME.to_feather,
    "arff": write_arff,
}
# Formats that store g as plain strings.
STRING_WRITERS = {
    "sas": lambda path: pyreadstat.write_xport(FRAME.astype({"g": str}), path),
    **{
        orient: lambda path, orient=orient: FRAME.to_json(path, orient=orient, double_precision=15)
        for orient in ("records", "columns", "split", "index")
    },
    "table": lambda path: FRAME.to_json(path, orient="table", index=False, double_precision=15),
    "lines": lambda path: FRAME.to_json(path, orient="records", lines=True, double_precision=15),
    "records in npy": lambda path: save_npy(
        path, FRAME.astype({"g": str}).to_records(False, {"g": "U4"})
    ),
}


def save_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CATEGORICAL_WRITERS, *STRING_WRITERS])
def test_format_is_detected_by_content_and_matches_frame_fit(tmp_path, name):
    (CATEGORICAL_WRITERS | STRING_WRITERS)[name](path := tmp_path / "table.bin")
    fit = sw.fit(path, save=tmp_path / "m.json")
    expected = sw.fit(FRAME if name in CATEGORICAL_WRITERS else FRAME.astype({"g": str}))
    assert list(fit.coefficients) == list(expected.coefficients)
    assert get_intercept_and_coefficients(fit) == approx(get_intercept_and_coefficients(expected))
    assert fit.predict(path)[:30] == approx(expected.predict(FRAME))
    assert run_cli("predict", tmp_path / "m.json", path).stdout.startswith("a,g,y,prediction")


def test_partly_labeled_scale_stays_numeric(tmp_path):
    frame = pd.DataFrame({"a": CODES, "y": 2.0 * CODES})
    end_labels = {"a": {0: "never", 2: "always"}}
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels=end_labels)
    pyreadstat.write_sav(frame[:1], tmp_path / "new.sav", variable_value_labels=end_labels)
    fit = sw.fit(tmp_path / "t.sav")
    assert fit.coefficients == approx({"a": 2})
    assert fit.predict(tmp_path / "new.sav") == approx([0])


def test_na_option_drops_labeled_code(tmp_path):
    labels = {"g": {0: "low", 1: "mid", 2: "refused"}}
    pyreadstat.write_sav(FRAME.assign(g=CODES), tmp_path / "t.sav", variable_value_labels=labels)
    fit = sw.fit(tmp_path / "t.sav", na=2)
    assert (list(fit.coefficients), fit.rows_used) == (["a", "g[T.mid]"], 20)


def test_json_reader_accepts_matrix():
    fit = sw.fit(io.StringIO(str(np.column_stack([X, Y]).tolist())))
    assert get_intercept_and_coefficients(fit) == approx(solve_reference_least_squares(X, Y))


def test_npy_reader_accepts_matrix(tmp_path):
    np.save(tmp_path / "t.npy", np.column_stack([X, Y]))
    np.save(tmp_path / "x.npy", X)
    fit = sw.fit(tmp_path / "t.npy")
    assert get_intercept_and_coefficients(fit) == approx(solve_reference_least_squares(X, Y))
    assert fit.predict(tmp_path / "x.npy") == approx(fit.predict(X))


def test_libsvm_reader_fits_and_predicts(tmp_path):
    (path := tmp_path / "t.txt").write_text("3 1:0.5 2:1\n5 1:1.5 2:1\n4 1:0.5 2:2\n8 1:2.5 2:2\n")
    fit = sw.fit(path, save=tmp_path / "m.json")
    assert fit.coefficients == approx({"x1": 2, "x2": 1})
    path.write_text("0 1:1\n0 1:2\n")
    with pytest.warns(sw.ExtrapolationWarning, match="'x2'"):  # The file omits x2, so it is zero.
        assert fit.predict(path) == approx([3, 5])
    assert run_cli("predict", tmp_path / "m.json", path).stdout.startswith("prediction")
    dump_svmlight_file(X, Y, str(path), comment="numbered from zero")
    fit = sw.fit(path)
    assert get_intercept_and_coefficients(fit) == approx(solve_reference_least_squares(X, Y))


def write_to_bytes(write):
    write(file := io.BytesIO())
    return file.getvalue()


def serialize_database():
    with sqlite3.connect(":memory:") as connection:
        FRAME.to_sql("t", connection)
        return connection.serialize()


UNSUPPORTED_FILES = {
    "matlab": (write_to_bytes(lambda file: savemat(file, {"X": X})), "a MATLAB file"),
    "gzipped sqlite": (gzip.compress(serialize_database()), "a compressed database"),
    "pickle": (pickle.dumps(FRAME), "a Python pickle"),
    "npz": (write_to_bytes(lambda file: np.savez(file, X=X)), "a NumPy archive of several arrays"),
    "npy of objects": (
        write_to_bytes(lambda file: np.save(file, FRAME.to_numpy())),
        "a NumPy file that is damaged or holds Python objects",
    ),
    "raw floats": (X.tobytes(), "a binary file"),
    "html": (b"<html><table>", "HTML or XML"),
    "nested json": (
        b'{"a": {"b": 1}, "c": [{"d": 1}], "e": [{"d": 2}]}',
        "JSON with an unsupported layout",
    ),
}


@pytest.mark.parametrize(
    ("content", "description"), UNSUPPORTED_FILES.values(), ids=UNSUPPORTED_FILES
)
def test_unsupported_format_error_names_format(content, description):
    with raises_error("unsupported_format", sw.DataError, description=description) as error:
        sw.fit(io.BytesIO(content))
    assert "--encoding" not in error.value.args[0]


@pytest.mark.parametrize(
    ("content", "code", "details"),
    [
        (b"<stata_dta>" + bytes(99), "damaged_file", {"format": "Stata"}),
        (b"ARROW1" + bytes(99), "unreadable_file", {}),
        (b"@relation t\n@attribute a string\n@data\nx\n", "invalid_arff", {}),
    ],
    ids=["stata", "feather", "arff"],
)
def test_reader_reports_invalid_file(content, code, details):
    with raises_error(code, sw.DataError, **details) as error:
        sw.fit(io.BytesIO(content))
    assert "--encoding" not in error.value.args[0]


@pytest.mark.slow
def test_readers_handle_missing_optional_packages(tmp_path):
    FRAME.to_stata(tmp_path / "t.dta")
    FRAME.to_parquet(tmp_path / "t.parquet")
    FRAME.to_feather(tmp_path / "t.feather")
    (tmp_path / "t.svm").write_text("3 1:0.5 2:1\n")
    script = """
import sys
sys.modules.update(pyreadstat=None, sklearn=None, pyarrow=None)
from slopewise.errors import DataError
from slopewise.io.opening import open_table
for path in sys.argv[1:]:
    try:
        print(open_table(path).row_count)
    except DataError as error:
        print(error.code)
"""
    paths = [tmp_path / name for name in ("t.dta", "t.svm", "t.dta", "t.parquet", "t.feather")]
    output = subprocess.check_output([sys.executable, "-c", script, *paths], text=True)
    assert output.split() == [*["missing_dependency"] * 3, "30", "30"]
