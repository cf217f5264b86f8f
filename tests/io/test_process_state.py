"""Temporary copies of the data, and processes that are forked after polars has run."""

import gc
import io
import pickle
import subprocess
import sys
import tempfile
from contextlib import suppress

import polars as pl
import pytest

import slopewise as sw

TEXT = "x,y\n1,2\n2,4\n3,7\n4,8\n"


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """Redirect temporary files, and disable the cycle collector, which a host may rarely run."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    gc.disable()
    yield tmp_path
    gc.enable()


@pytest.mark.slow
def test_prediction_leaves_no_copy_of_its_input(temporary_directory):
    model = sw.fit({"x": [1, 2, 3, 4], "y": [2, 4, 7, 8]})
    for _ in range(50):
        model.predict(io.StringIO(TEXT))
    model.score(io.StringIO(TEXT))
    model.predict(pl.LazyFrame({"x": [1, 2]}).unique())
    with suppress(sw.DataError):
        model.predict(io.StringIO("z,y\n1,2\n"))
    assert not list(temporary_directory.iterdir())


@pytest.mark.slow
def test_copy_lives_as_long_as_its_fit(temporary_directory):
    fit = sw.fit(io.StringIO(TEXT))
    pickle.loads(pickle.dumps(fit))
    gc.collect()
    assert len(fit.residuals) == 4
    assert len(list(temporary_directory.iterdir())) == 1
    del fit
    gc.collect()
    assert not list(temporary_directory.iterdir())


FORK_SCRIPT = """
import io, multiprocessing, sys
import pandas as pd, polars as pl, pyarrow as pa, slopewise as sw
columns = {"g": list("abab") * 5, "y": [n % 3 for n in range(20)]}
SOURCES = {
    "polars": lambda: pl.DataFrame(columns),
    "lazy": lambda: pl.LazyFrame(columns),
    "series": lambda: {name: pl.Series(values) for name, values in columns.items()},
    "arrow": lambda: pa.table(columns),
    "text": lambda: io.StringIO(pd.DataFrame(columns).to_csv(index=False)),
    "pandas": lambda: pd.DataFrame(columns),
    "dict": lambda: columns,
}
def fit_source(name):
    try:
        return sw.fit(SOURCES[name]()).rows_used
    except sw.DataError as error:
        return error.code
exec(sys.argv[1])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(fit_source, SOURCES).get(60))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs the list of threads")
@pytest.mark.parametrize(
    ("parent_statement", "expected"),
    [
        ("fit_source('polars')", "forked_process"),
        ("fit_source('text')", "forked_process"),
        ("pl.DataFrame(columns).group_by('g').len()", "forked_process"),
        ("fit_source('pandas')", "20"),
    ],
)
def test_forked_process_refuses_only_what_would_deadlock(parent_statement, expected):
    command = [sys.executable, "-c", FORK_SCRIPT, parent_statement]
    output = subprocess.check_output(command, text=True)
    assert output.split() == [expected] * 5 + ["20", "20"]
