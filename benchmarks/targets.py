"""Many targets against scikit-learn's `Ridge`, and non-negative fits against its `positive`."""

import numpy as np
import pandas as pd
from harness import (
    assert_close,
    format_duration,
    format_ratio,
    generate_data,
    get_parameters,
    print_row,
    print_table_header,
    time_interleaved,
)
from sklearn.linear_model import LinearRegression, Ridge

import slopewise as sw


def generate_targets(row_count, column_count, target_count):
    """Return features, and a matrix of noisy linear targets."""
    x, _y = generate_data(row_count, column_count)
    rng = np.random.default_rng(1)
    slopes = rng.uniform(-2, 2, (column_count, target_count)) / x.std(axis=0)[:, None]
    return x, x @ slopes + rng.standard_normal((row_count, target_count))


def print_comparison(label, method, ours, peer, goal):
    durations = format_duration(ours.seconds), format_duration(peer.seconds)
    print_row(label, method, *durations, format_ratio(peer.seconds / ours.seconds), goal)


def benchmark_targets(row_count, column_count, target_count, goal=""):
    """Print a row for the function and the estimator on arrays, and the function on a frame."""
    x, y = generate_targets(row_count, column_count, target_count)
    features, targets = pd.DataFrame(x).add_prefix("x"), pd.DataFrame(y).add_prefix("y")
    frame = pd.concat([features, targets], axis=1)
    function, estimator, peer, on_frame, peer_on_frame = time_interleaved(
        lambda: sw.fit_targets(x, y),
        lambda: sw.LinearRegression().fit(x, y),
        lambda: Ridge(1e-9).fit(x, y),
        lambda: sw.fit_targets(frame, list(targets)),
        lambda: Ridge(1e-9).fit(features, targets),
        round_count=2,
    )
    assert_close(estimator.result.coef_, peer.result.coef_)
    for fits in function.result, on_frame.result:
        assert_close([get_parameters(model)[1:] for model in fits.values()], peer.result.coef_)
    label = f"{row_count:,} × {column_count}, {target_count} targets"
    print_comparison(label, "`fit_targets`", function, peer, goal)
    print_comparison(label, "the estimator", estimator, peer, goal)
    print_comparison(label, "`fit_targets`, pandas", on_frame, peer_on_frame, goal)


def benchmark_positive(row_count, column_count, goal=""):
    x, y = generate_data(row_count, column_count)
    ours, peer = time_interleaved(
        lambda: sw.fit(x, y, positive=True),
        lambda: LinearRegression(positive=True).fit(x, y),
        round_count=2,
    )
    assert_close(get_parameters(ours.result), get_parameters(peer.result), 1e-9)
    print_comparison(f"{row_count:,} × {column_count}", "`fit`", ours, peer, goal)


def main():
    columns = "slopewise", "scikit-learn", "speed-up", "goal"
    print_table_header("Many targets, against `Ridge`", "Table", "Call", *columns)
    benchmark_targets(50_000, 30, 200, "1×")
    benchmark_targets(1_000_000, 30, 5, "2×")
    benchmark_targets(1_000_000, 5, 5, "2×")
    benchmark_targets(2_000, 10, 1_000)
    print_table_header("Non-negative coefficients", "Table", "Call", *columns)
    benchmark_positive(1_000_000, 20, "5×")
    benchmark_positive(20_000, 200)


if __name__ == "__main__":
    main()
