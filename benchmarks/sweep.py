"""Every feature through every interface, on the first call and warm.

Usage: python benchmarks/sweep.py [ROW_COUNT ...]
"""

import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import (
    Timing,
    format_duration,
    format_megabytes,
    format_ratio,
    generate_data,
    measure_peak_bytes,
    print_row,
    print_table_header,
    time_function,
)
from sklearn import linear_model
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import slopewise as sw

SHAPES = [(50, 3), (50, 24), (50_000, 7), (50_000, 130), (5_000_000, 4), (5_000_000, 27)]
MAX_SIZE_FOR_SLOW_PEERS = 25_000_000
"""If X has more values than this, a slow peer is replaced by `ONE_READ`."""
ONE_READ = "one read"
"""The name of the baseline that only reads X once."""
FORMULA = "y ~ x1 * x2 + I(x3**2)"

FIRST_CALL_SCRIPT = """
import sys, time, warnings, numpy as np
warnings.simplefilter("ignore")
x, y = np.load(sys.argv[1]), np.load(sys.argv[2])
start = time.perf_counter()
import slopewise as sw
{statement}
print(time.perf_counter() - start)
"""
PEER_SCRIPT = """
import sys, pandas as pd
from sklearn.linear_model import LinearRegression
table = pd.read_csv(sys.argv[1])
model = LinearRegression().fit(table.iloc[:, :-1], table.iloc[:, -1])
print(model.intercept_, model.coef_)
"""


class Peer(NamedTuple):
    """Another library's way of doing a task."""

    name: str
    run: Callable[[], object]
    is_slow: bool = False


class Workload:
    """One synthetic table as arrays, as a pandas frame, and as files in `directory`."""

    def __init__(self, row_count, column_count, directory):
        self.x, self.y = generate_data(row_count, column_count, seed=7)
        self.x[:, 0] = np.arange(row_count) % 5  # This column also serves as a category.
        feature_names = [f"x{index + 1}" for index in range(column_count)]
        self.frame = pd.DataFrame(self.x, columns=feature_names).assign(y=self.y)
        self.directory = directory
        self.parquet_path = directory / "table.parquet"
        np.save(directory / "x.npy", self.x)
        np.save(directory / "y.npy", self.y)
        pl.from_pandas(self.frame).write_parquet(self.parquet_path)
        self.read_seconds = time_warm_call(self.x.max)

    def time_first_call(self, statement):
        """Return the seconds that `import slopewise` and `statement` take in a new process."""
        script = FIRST_CALL_SCRIPT.format(statement=statement)
        timing = time_python("-c", script, self.directory / "x.npy", self.directory / "y.npy")
        return float(timing.result)


def time_warm_call(function):
    return time_function(function, budget_seconds=0.2, max_calls=50).seconds


def time_python(*arguments):
    """Run Python once with `arguments`, and return a `Timing` whose result is its stdout."""
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.run(command, capture_output=True, check=True)
    return Timing(time.perf_counter() - start, process.stdout)


def time_command(*arguments):
    return time_python("-m", "slopewise", *arguments).seconds


def format_flags(options):
    """Return the command-line flags for the keyword `options` of `sw.fit`."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        flags.append(flag if value is True else f"{flag}={value}")
    return flags


def print_task(
    task,
    seconds,
    peer_name,
    peer_seconds,
    *,
    first_call_seconds=None,
    estimator_seconds=None,
    estimator_first_call_seconds=None,
    command_seconds=None,
):
    """Print one table row. An interface that was not timed gets an empty cell."""
    if peer_name == ONE_READ:
        ratio = f"{seconds / peer_seconds:,.0f} reads"
    else:
        ratio = format_ratio(peer_seconds / seconds)
    durations = first_call_seconds, estimator_seconds, estimator_first_call_seconds, command_seconds
    print_row(
        task,
        format_duration(seconds),
        f"{format_duration(peer_seconds)} ({peer_name})",
        ratio,
        *("" if duration is None else format_duration(duration) for duration in durations),
    )


def build_fit_cases(x, y, frame):
    """Return the options of `sw.fit` and the `Peer` for each task."""

    def build_scaled_peer(estimator, is_slow=False):
        # Descent and penalties need scaled columns, so the peer's time includes scaling them.
        pipeline = make_pipeline(StandardScaler(), estimator)
        return Peer(type(estimator).__name__, lambda: pipeline.fit(x, y), is_slow)

    def fit_ols(**options):
        return sm.OLS(y, sm.add_constant(x)).fit(**options)

    def fit_with_dummies():
        features = pd.get_dummies(frame.drop(columns="y"), columns=["x1"])
        return linear_model.Ridge(1e-9).fit(features, y)

    least_squares = linear_model.LinearRegression() if len(y) < 1_000 else linear_model.Ridge(1e-9)
    two_epoch_sgd = linear_model.SGDRegressor(penalty=None, max_iter=2, tol=None)
    default_sgd_peer = build_scaled_peer(linear_model.SGDRegressor(penalty=None), is_slow=True)
    return {
        "default": ({}, Peer(type(least_squares).__name__, lambda: least_squares.fit(x, y))),
        **{
            solver: ({"solver": solver}, default_sgd_peer)
            for solver in ("gd", "momentum", "nesterov", "adam")
        },
        "2 epochs of SGD": ({"batch_size": 1, "epochs": 2}, build_scaled_peer(two_epoch_sgd)),
        "ridge": ({"ridge": 0.01}, build_scaled_peer(linear_model.Ridge(0.01 * len(y)))),
        "lasso": ({"lasso": 0.01}, build_scaled_peer(linear_model.Lasso(0.01, precompute=True))),
        "lasso, chosen": ({"lasso": "cv"}, build_scaled_peer(linear_model.LassoCV(), is_slow=True)),
        "Huber": (
            {"loss": "huber"},
            build_scaled_peer(linear_model.HuberRegressor(), is_slow=True),
        ),
        "categories": (
            {"categorical": "x1"},
            Peer("get_dummies + Ridge", fit_with_dummies, is_slow=True),
        ),
        "formula": (
            {"formula": FORMULA},
            Peer("statsmodels", lambda: smf.ols(FORMULA, frame).fit()),
        ),
        "5 folds": (
            {"cv": 5},
            Peer("cross_val_score", lambda: cross_val_score(least_squares, x, y), is_slow=True),
        ),
        "HC3": (
            {"robust": True},
            Peer("statsmodels", lambda: fit_ols(cov_type="HC3"), is_slow=True),
        ),
        "diagnostics": (
            {"diagnostics": True},
            Peer("statsmodels", lambda: fit_ols().get_influence().cooks_distance, is_slow=True),
        ),
    }


def benchmark_fit(workload, task, options, peer):
    """Print the row for a fit with `options`, through each interface that accepts them."""
    x, y = workload.x, workload.y
    # Reading `cv` includes any deferred cross-validation in the time.
    seconds = time_warm_call(lambda: sw.fit(x, y, **options).cv)
    if peer.is_slow and x.size > MAX_SIZE_FOR_SLOW_PEERS:
        peer_name, peer_seconds = ONE_READ, workload.read_seconds
    else:
        peer_name, peer_seconds = peer.name, time_warm_call(peer.run)
    estimator_seconds = estimator_first_call_seconds = None
    if options.keys() <= sw.LinearRegression().get_params().keys():
        estimator_seconds = time_warm_call(lambda: sw.LinearRegression(**options).fit(x, y))
        estimator_first_call_seconds = workload.time_first_call(
            f"sw.LinearRegression(**{options}).fit(x, y)"
        )
    print_task(
        task,
        seconds,
        peer_name,
        peer_seconds,
        first_call_seconds=workload.time_first_call(f"sw.fit(x, y, **{options})"),
        estimator_seconds=estimator_seconds,
        estimator_first_call_seconds=estimator_first_call_seconds,
        command_seconds=time_command("fit", workload.parquet_path, *format_flags(options)),
    )


def benchmark_input_formats(workload):
    """Print the rows for the default fit from pandas, polars and Parquet."""
    frame, parquet_path = workload.frame, workload.parquet_path
    polars_frame = pl.from_pandas(frame)
    ridge_seconds = time_warm_call(
        lambda: linear_model.Ridge(1e-9).fit(frame.iloc[:, :-1], frame["y"])
    )
    print_task("from pandas", time_warm_call(lambda: sw.fit(frame)), "Ridge", ridge_seconds)
    print_task("from polars", time_warm_call(lambda: sw.fit(polars_frame)), "Ridge", ridge_seconds)
    print_task(
        "from Parquet",
        time_warm_call(lambda: sw.fit(parquet_path)),
        "polars' read",
        time_warm_call(lambda: pl.read_parquet(parquet_path)),
    )


def benchmark_fitted_model(workload):
    """Print the rows for prediction, and for saving and loading a model."""
    x, y = workload.x, workload.y
    model_path = workload.directory / "model.json"
    pickle_path = workload.directory / "model.pickle"
    output_path = workload.directory / "predictions.parquet"
    fit = sw.fit(x, y, save=model_path)
    ridge = linear_model.Ridge(1e-9).fit(x, y)
    estimator = sw.LinearRegression().fit(x, y)

    assignments = [f"{name}={value}" for name, value in zip(workload.frame, x[0], strict=False)]
    for task, rows, arguments in (
        ("predict a row", x[:1], assignments),
        ("predict every row", x, [workload.parquet_path, "-o", output_path]),
    ):
        print_task(
            task,
            time_warm_call(partial(fit.predict, rows)),
            "Ridge",
            time_warm_call(partial(ridge.predict, rows)),
            estimator_seconds=time_warm_call(partial(estimator.predict, rows)),
            first_call_seconds=workload.time_first_call(
                f"sw.load({str(model_path)!r}).predict(x[:{len(rows)}])"
            ),
            command_seconds=time_command("predict", model_path, *arguments),
        )

    def save_and_load():
        fit.save(model_path)
        return sw.load(model_path)

    def dump_and_load_pickle():
        pickle_path.write_bytes(pickle.dumps(ridge))
        return pickle.loads(pickle_path.read_bytes())

    print_task(
        "save and load",
        time_warm_call(save_and_load),
        "pickle",
        time_warm_call(dump_and_load_pickle),
    )


def benchmark_output(workload, option_name, output_name):
    """Print the row for one fit that writes `output_name` through the option `option_name`."""
    options = {option_name: str(workload.directory / output_name)}
    start = time.perf_counter()
    sw.fit(workload.x, workload.y, **options)
    seconds = time.perf_counter() - start
    print_task(
        option_name,
        seconds,
        ONE_READ,
        workload.read_seconds,
        first_call_seconds=workload.time_first_call(f"sw.fit(x, y, **{options})"),
        command_seconds=time_command("fit", workload.parquet_path, *format_flags(options)),
    )


def benchmark_shape(row_count, column_count, directory):
    """Print the table of every task for one shape of X."""
    workload = Workload(row_count, column_count, directory)
    print_table_header(
        f"{row_count:,} × {column_count}",
        "task",
        "function",
        "peer",
        "ratio",
        "function, first call",
        "estimator",
        "estimator, first call",
        "command",
    )
    for task, (options, peer) in build_fit_cases(workload.x, workload.y, workload.frame).items():
        benchmark_fit(workload, task, options, peer)
    benchmark_input_formats(workload)
    benchmark_fitted_model(workload)
    benchmark_output(workload, "figures", "figures")
    benchmark_output(workload, "report", "report.html")


def benchmark_scaling(row_count, column_count):
    """Print how time and peak memory grow from `row_count` to ten times as many rows."""

    def measure_fit(row_count):
        run_fit = partial(sw.fit, *generate_data(row_count, column_count))
        return time_warm_call(run_fit), measure_peak_bytes(run_fit)

    small_seconds, small_bytes = measure_fit(row_count)
    large_seconds, large_bytes = measure_fit(10 * row_count)
    print_row(
        f"{row_count:,} to {10 * row_count:,} rows × {column_count}",
        f"{format_ratio(large_seconds / small_seconds)} the time; "
        f"{format_megabytes(small_bytes)} and {format_megabytes(large_bytes)} in addition to X",
    )


def benchmark_startup(directory, repeat_count=7):
    """Print the whole process's time for a small CSV, and for `--help`."""
    csv_path = directory / "small.csv"
    pl.DataFrame(np.column_stack(generate_data(200, 4))).write_csv(csv_path)
    seconds = min(time_command("fit", csv_path) for _ in range(repeat_count))
    peer_seconds = min(
        time_python("-c", PEER_SCRIPT, csv_path).seconds for _ in range(repeat_count)
    )
    print_row(
        "200-row CSV to a summary, whole process",
        f"{format_duration(seconds)}; pandas + scikit-learn {format_duration(peer_seconds)} "
        f"({format_ratio(peer_seconds / seconds)})",
    )
    help_seconds = min(time_command("--help") for _ in range(repeat_count))
    print_row("`slopewise --help`", format_duration(help_seconds))


def main(selected_row_counts):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory:
        for row_count, column_count in SHAPES:
            if not selected_row_counts or row_count in selected_row_counts:
                benchmark_shape(row_count, column_count, Path(directory))
        print_table_header("Ten times the rows, and start-up", "task", "result")
        benchmark_scaling(1_500_000, 11)
        benchmark_startup(Path(directory))


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]])
