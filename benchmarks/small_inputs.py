"""Inputs so small that the overhead of a call dominates, against scikit-learn on the same input."""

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
from sklearn.linear_model import LinearRegression

import slopewise as sw


def print_comparison(task, function, estimator, peer):
    """Print one row from three `Timing`s."""
    cells = (
        f"{format_duration(ours.seconds)} ({format_ratio(peer.seconds / ours.seconds)})"
        for ours in (function, estimator)
    )
    print_row(task, *cells, format_duration(peer.seconds))


def benchmark_input(name, x, y):
    """Print the rows for fitting `x` and `y`, and for predicting the first row."""
    fits = time_interleaved(
        lambda: sw.fit(x, y),
        lambda: sw.LinearRegression().fit(x, y),
        lambda: LinearRegression().fit(x, y),
    )
    row = x[:1]
    predictions = time_interleaved(*(lambda fit=fit: fit.result.predict(row) for fit in fits))
    for fit, prediction in zip(fits, predictions, strict=True):
        assert_close(get_parameters(fit.result), get_parameters(fits[-1].result))
        assert_close(prediction.result, predictions[-1].result)
    print_comparison(f"fit {x.shape[0]:,} × {x.shape[1]}, {name}", *fits)
    print_comparison(f"predict one row, {name}", *predictions)


def main():
    print_table_header("Small inputs", "task", "function", "estimator", "scikit-learn")
    for row_count, column_count in (60, 3), (1_000, 8):
        x, y = generate_data(row_count, column_count)
        benchmark_input("arrays", x, y)
        frame = pd.DataFrame(x).add_prefix("x")
        benchmark_input("pandas", frame, pd.Series(y, name="y"))


if __name__ == "__main__":
    main()
