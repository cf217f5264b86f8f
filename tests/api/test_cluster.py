"""Fits and predictions on a Dask cluster of real worker processes, on the loopback interface."""

import os
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from pytest import approx
from support import (
    assert_message,
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    run_cli,
)

import slopewise as sw

pytestmark = pytest.mark.dask

X, Y = make_regression_data(3_000)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(
    g=np.where(np.arange(3_000) > 2_900, "Bern", np.resize(["Oslo", "Rome"], 3_000)),
    w=1.0 + np.arange(3_000) % 4,
    y=Y + 30,
)
FRAME.loc[::41, "b"] = np.nan
PARTITION_BOUNDS = [0, 0, 700, 700, 701, 2_000, 3_000]
PARTITIONS = [FRAME[start:stop] for start, stop in pairwise(PARTITION_BOUNDS)]


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as cluster_client:
        yield cluster_client


def build_dask_frame(partitions=PARTITIONS):
    return dd.from_delayed(
        [dask.delayed(partition) for partition in partitions],
        meta=partitions[0][:0],
        verify_meta=False,
    )


def collect_results(fit):
    """Return the coefficients, standard errors, row count and scores of `fit` as one list."""
    document = fit.to_dict()
    scores = [*(document["test"] or {}).values(), (document["cv"] or {}).get("rmse", 0)]
    errors = (document["standard_errors"] or {}).values()
    return [
        *get_intercept_and_coefficients(fit),
        *errors,
        document["rows_used"],
        document["r2"],
        *scores,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"formula": "log(y) ~ poly(a, 2) + b * g", "cv": 3},
        {"weights": "w", "robust": True, "test_size": 0.25},
        {"cluster": "g", "missing": "mean"},
        {"lasso": "cv", "ridge": 0.01, "solver": "gd"},
        {"solver": "momentum"},
        {"absorb": "g,w", "test_size": 0.25},
        {"absorb": "w", "cluster": "g", "weights": "w"},
    ],
)
def test_distributed_fit_matches_local_fit(client, options):
    assert collect_results(sw.fit(build_dask_frame(), **options)) == approx(
        collect_results(sw.fit(FRAME, **options)), rel=1e-10
    )


@pytest.mark.slow
def test_absorbed_effects_predict_lazily(client):
    fit = sw.fit(build_dask_frame(), "y ~ a + b | g + w")
    assert fit.effects["g"] == approx(sw.fit(FRAME, "y ~ a + b | g + w").effects["g"])
    assert fit.predict(build_dask_frame()).compute().to_numpy() == approx(
        fit.predict(FRAME), nan_ok=True
    )


@pytest.mark.slow
def test_dask_array_fit_and_predictions_match_numpy(client):
    x = da.from_array(X, chunks=((0, 1_000, 0, 2_000), 2))
    fit = sw.fit(x, da.from_array(Y, chunks=450), cv=3)
    assert collect_results(fit) == approx(collect_results(sw.fit(X, Y, cv=3)), rel=1e-10)
    assert fit.predict(x).compute() == approx(fit.predict(X))
    expected = np.array(fit.predict(X, interval=0.9))
    actual = fit.predict(x, interval=0.9).compute().T
    assert actual == approx(expected)


def test_dask_frame_prediction_is_lazy(client):
    fit = sw.fit(FRAME)
    assert fit.predict(build_dask_frame()).compute().to_numpy() == approx(
        fit.predict(FRAME), nan_ok=True
    )
    lazy_predictions = fit.predict(build_dask_frame([FRAME.assign(g="Lima")]))
    with raises_error("unseen_level", sw.DataError, level="Lima"):
        lazy_predictions.compute()


@pytest.mark.slow
def test_fit_command_runs_on_cluster(client, tmp_path):
    for index, partition in enumerate(PARTITIONS):
        partition.to_parquet(tmp_path / f"{index}.parquet", index=False)
    options = ["--scheduler", client.scheduler.address, "--report", tmp_path / "report.html"]
    document = run_cli("fit", tmp_path / "*.parquet", "--test-size", 0.2, *options, "--json").json
    assert document["coefficients"] == approx(sw.fit(FRAME, test_size=0.2).coefficients, rel=1e-10)
    assert "Rome" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_invalid_cell_on_worker_gives_same_error_as_local_fit(client, tmp_path):
    rows = "a,y\n" + "".join(f"{index % 97},{index % 13}\n" for index in range(20_000))
    (tmp_path / "1.csv").write_text(rows)
    (tmp_path / "2.csv").write_text(rows + "1o,5\n2,3\n")
    result = run_cli("fit", tmp_path / "*.csv", "--scheduler", client.scheduler.address)
    assert result.exit_code == 1
    assert result.stderr == run_cli("fit", tmp_path / "*.csv").stderr
    assert_message(result.error, "invalid_cell", text="1o")
    assert "20,002" in result.stderr and "1o" in result.stderr


def test_distributed_fit_rejects_minibatches(client):
    with raises_error("conflicting_options", sw.OptionError, traits=("distributed", "batch_size")):
        sw.fit(build_dask_frame(), batch_size=8)


@pytest.mark.slow
def test_worker_crash_during_fit_loses_no_rows(client, tmp_path):
    def load_partition(index):
        if index == 23 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return FRAME[index * 100 :][:100]

    fit = sw.fit(dd.from_map(load_partition, range(30), meta=FRAME[:0]))
    assert (tmp_path / "crashed").exists()
    assert collect_results(fit) == approx(collect_results(sw.fit(FRAME)), rel=1e-10)
