"""The default fit and batch gradient descent on arrays, against the fastest peers.

Usage: python benchmarks/fitting.py [SEED]

The seed draws the last shapes of the first table. scikit-learn-intelex and glum run under
PEER_PYTHON: see peer-requirements.txt.
"""

import sys
import warnings

import numpy as np
import polars as pl
import polars_ds
from harness import (
    NOT_INSTALLED,
    assert_close,
    format_duration,
    format_ratio,
    generate_data,
    get_parameters,
    interleave_timers,
    make_timer,
    measure_peak_bytes,
    print_row,
    print_table_header,
    time_function,
    time_interleaved,
)
from peers import start_peer_worker
from sklearn.linear_model import Ridge

import slopewise as sw

# Row count, column count, memory order, dtype, and the ratio that is our goal.
DEFAULT_FIT_CASES = [
    (10_000_000, 2, "C", np.float64, "3×"),
    (7_000_000, 3, "C", np.float64, "3×"),
    (5_000_000, 6, "C", np.float64, "3×"),
    (3_000_000, 12, "C", np.float64, "2×"),
    (2_000_000, 20, "C", np.float64, "3×"),
    (2_000_000, 20, "F", np.float64, "3×"),
    (2_000_000, 20, "C", np.float32, "2×"),
    (500_000, 100, "C", np.float64, "2×"),
    (150_000, 300, "C", np.float64, "1×"),
    (50_000, 1_000, "C", np.float64, "1×"),
    (200_000, 9, "C", np.float64, "1.5×"),
    (40_000, 20, "C", np.float64, "1.5×"),
]
WORKER_FIT_FUNCTIONS = {"scikit-learn-intelex": "fit_intelex", "glum": "fit_glum"}
"""The function of peer_worker.py for each peer that runs under PEER_PYTHON."""


def draw_cases(seed, case_count):
    """Yield cases of 1 to 50 million cells and 2 to 200 columns, both uniform in the logarithm."""
    rng = np.random.default_rng(seed)
    for _ in range(case_count):
        cell_count, column_count = np.exp(rng.uniform(np.log([1e6, 2]), np.log([5e7, 200])))
        order, dtype = [("C", np.float64), ("F", np.float64), ("C", np.float32)][rng.integers(3)]
        yield int(cell_count / column_count), int(column_count), order, dtype, "drawn"


def build_peer_timers(worker, x, y):
    """Return a timer for each installed peer, whose result is the intercept and the slopes.

    Each peer gets the data in its native format, and the conversion is not timed.
    """
    frame = pl.DataFrame(x, orient="row").with_columns(y=y)
    regression = polars_ds.lin_reg(
        *frame.columns[:-1], target="y", add_bias=True, singular_x_tol=0.0
    )
    timers = {
        "polars-ds": make_timer(lambda: np.roll(frame.select(regression).item().to_numpy(), 1)),
        "Ridge": make_timer(
            lambda: get_parameters(Ridge(alpha=1e-12, solver="cholesky").fit(x, y))
        ),
    }
    worker.load_data(x=x, y=y)
    for name in worker.installed_peers:
        timers[name] = worker.make_timer(WORKER_FIT_FUNCTIONS[name])
    return timers


def benchmark_default_fit(worker, row_count, column_count, order, dtype, goal):
    """Print the row for `sw.fit` against the fastest peer. It has no ratio if a peer is missing."""
    x, y = generate_data(row_count, column_count)
    x = np.asarray(x, dtype, order)
    y = y.astype(dtype)

    # A short trial selects the two fastest peers, which are then interleaved with our fit.
    timers = build_peer_timers(worker, x, y)
    candidate_names = sorted(timers, key=lambda name: timers[name](0.2).seconds)[:2]
    ours, *candidate_timings = interleave_timers(
        [make_timer(lambda: sw.fit(x, y)), *(timers[name] for name in candidate_names)]
    )
    timings = dict(zip(candidate_names, candidate_timings, strict=True))
    peer_name = min(timings, key=lambda name: timings[name].seconds)
    peer = timings[peer_name]
    # The peers accumulate float32 data in float32, which keeps only a few digits.
    assert_close(get_parameters(ours.result), peer.result, 1e-6 if dtype == np.float64 else 1e-1)

    peer_cell = f"{format_duration(peer.seconds)} ({peer_name})"
    missing_peers = [name for name in WORKER_FIT_FUNCTIONS if name not in timers]
    if missing_peers:
        # A missing peer may be the fastest, so a ratio could overstate our speed.
        peer_cell += f"; {' and '.join(missing_peers)} {NOT_INSTALLED}"
        ratio_cell = "unknown"
    else:
        ratio_cell = format_ratio(peer.seconds / ours.seconds)

    label = f"{row_count:,} × {column_count:,}"
    if order == "F":
        label += ", column-major"
    if dtype == np.float32:
        label += ", float32"
    memory_fraction = measure_peak_bytes(lambda: sw.fit(x, y)) / x.nbytes
    one_read = time_function(x.max, budget_seconds=0.2)
    print_row(
        label,
        format_duration(ours.seconds),
        peer_cell,
        ratio_cell,
        goal,
        format_duration(one_read.seconds),
        f"{memory_fraction:.1%}",
    )


def benchmark_summary_and_prediction(row_count, column_count):
    """Print the row for `str(fit)` against the fit alone, and for `predict` against `X @ w`."""
    x, y = generate_data(row_count, column_count)
    fit = sw.fit(x, y)
    slopes = get_parameters(fit)[1:]
    fit_only, summary, prediction, product = time_interleaved(
        lambda: sw.fit(x, y), lambda: str(sw.fit(x, y)), lambda: fit.predict(x), lambda: x @ slopes
    )
    assert_close(prediction.result, fit.intercept + product.result, 1e-12)
    summary_ratio = summary.seconds / fit_only.seconds
    prediction_ratio = prediction.seconds / product.seconds
    print_row(
        f"{row_count:,} × {column_count}",
        f"{format_duration(summary.seconds)} ({summary_ratio:.2f} fits)",
        f"{format_duration(prediction.seconds)} ({prediction_ratio:.1f} products)",
    )


def run_textbook_descent(x, y, learning_rate, iteration_count):
    """Return theta after gradient descent on standardized `x`, reading every row at every step."""
    design = np.column_stack([np.ones(len(y)), (x - x.mean(axis=0)) / x.std(axis=0)])
    theta = np.zeros(design.shape[1])
    for _ in range(iteration_count):
        theta -= learning_rate * design.T.dot(design @ theta - y) / len(y)
    return theta


def benchmark_descent(row_count, column_count, learning_rate=0.005, iteration_count=1_000):
    """Print the row for a fixed number of steps, against `run_textbook_descent`."""
    x, y = generate_data(row_count, column_count)
    ours = time_function(
        lambda: sw.fit(x, y, learning_rate=learning_rate, iterations=iteration_count)
    )
    peer = time_function(lambda: run_textbook_descent(x, y, learning_rate, iteration_count))
    assert_close(ours.result.descent.theta, peer.result, 1e-12)
    print_row(
        f"{iteration_count:,} steps, {row_count:,} × {column_count}",
        format_duration(ours.seconds),
        f"{format_duration(peer.seconds)} (NumPy row loop)",
        format_ratio(peer.seconds / ours.seconds),
        "500×",
    )


def main(seed):
    warnings.simplefilter("ignore")
    print_table_header(
        "The default fit",
        "rows × features",
        "slopewise",
        "fastest peer",
        "ratio",
        "goal",
        "`X.max()`",
        "extra memory",
    )
    with start_peer_worker() as worker:
        for case in *DEFAULT_FIT_CASES, *draw_cases(seed, 5):
            benchmark_default_fit(worker, *case)

    print_table_header(
        "After the fit", "rows × features", "fit and print", "predict, against `X @ w`"
    )
    for shape in (2_000_000, 20), (500_000, 100), (7_000_000, 3), (800_000, 45):
        benchmark_summary_and_prediction(*shape)

    print_table_header("Descent", "task", "slopewise", "peer", "ratio", "goal")
    benchmark_descent(1_000_000, 20)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
