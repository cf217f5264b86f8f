"""The worst cases of cross-validation: singleton levels, and a ridge selected within each fold."""

import warnings

import numpy as np
import pandas as pd
from harness import (
    assert_close,
    format_duration,
    format_ratio,
    generate_data,
    print_row,
    print_table_header,
    time_function,
    time_interleaved,
)

import slopewise as sw


def benchmark_singleton_levels(row_count, column_count, level_count, singleton_levels):
    """Print the time of `cv=5` with and without `singleton_levels`, which get one row each.

    The other levels start with "m", so a singleton that sorts before "m" becomes the baseline.
    """
    x, y = generate_data(row_count, column_count)
    rng = np.random.default_rng(1)
    groups = rng.choice([f"m{index}" for index in range(level_count)], row_count).astype(object)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    control_frame = frame.assign(g=pd.Categorical(groups))
    groups[rng.choice(row_count, len(singleton_levels), replace=False)] = singleton_levels
    singleton_frame = frame.assign(g=pd.Categorical(groups))

    control, with_singletons, fit_only = time_interleaved(
        lambda: sw.fit(control_frame, "y", cv=5).cv.rmse,
        lambda: sw.fit(singleton_frame, "y", cv=5).cv.rmse,
        lambda: sw.fit(singleton_frame, "y"),
    )
    assert_close(with_singletons.result, control.result, 1e-3)
    print_row(
        f"{row_count:,} × {column_count}, {level_count} levels",
        "the baseline" if min(singleton_levels) < "m" else len(singleton_levels),
        format_duration(with_singletons.seconds),
        format_duration(control.seconds),
        format_ratio(with_singletons.seconds / control.seconds),
        format_duration(fit_only.seconds),
    )


def benchmark_leave_one_out(row_count, column_count):
    """Print the time of nested leave-one-out, and check one fold against a direct fit."""
    x, y = generate_data(row_count, column_count)
    seconds, fold_rmses = time_function(lambda: sw.fit(x, y, ridge="cv", cv=row_count).cv.fold_rmse)
    # The fold that holds out the last row selects its ridge by leave-one-out on the other rows.
    fold_fit = sw.fit(x[:-1], y[:-1], ridge="cv", cv=row_count - 1)
    expected_rmse = abs(fold_fit.predict(x[-1:])[0] - y[-1])
    closest_rmse = min(fold_rmses, key=lambda rmse: abs(rmse - expected_rmse))
    assert_close(closest_rmse, expected_rmse, 1e-9)
    print_row(f"{row_count:,} × {column_count}", format_duration(seconds))


def main():
    warnings.simplefilter("ignore")
    print_table_header(
        "Rare levels", "table", "levels of one row", "`cv=5`", "without them", "ratio", "fit alone"
    )
    benchmark_singleton_levels(500_000, 10, 20, ["z"])
    benchmark_singleton_levels(500_000, 10, 20, ["a"])
    benchmark_singleton_levels(200_000, 4, 150, [f"z{index}" for index in range(30)])
    print_table_header('Leave-one-out with `ridge="cv"`', "table", "slopewise")
    for shape in (400, 3), (400, 5), (400, 10), (400, 20), (150, 8), (1_000, 5):
        benchmark_leave_one_out(*shape)


if __name__ == "__main__":
    main()
