"""A regression with standard errors for each group, against polars-ds and polars-ols.

Usage: python benchmarks/groups.py [GROUP_COUNT ...]
"""

import sys

import numpy as np
import polars as pl
import polars_ds
import polars_ols
from harness import (
    assert_close,
    format_duration,
    format_megabytes,
    format_ratio,
    generate_data,
    measure_peak_bytes,
    print_row,
    print_table_header,
    time_interleaved,
)

import slopewise as sw

ROW_COUNT = 4_000_000
FEATURES = [f"x{index}" for index in range(5)]
GROUP_COUNTS = 100, 10_000, 200_000
MAX_PEER_GROUPS = 20_000
"""The peers take a minute for 200,000 groups. They fit this many, and their time is scaled up."""


def generate_groups(group_count, is_sorted):
    """Return rows in groups of equal size, since polars-ds fails on a group that is too small."""
    x, y = generate_data(ROW_COUNT, len(FEATURES))
    rng = np.random.default_rng(1)
    groups = rng.permutation(ROW_COUNT) % group_count
    if is_sorted:
        groups.sort()
    y += rng.standard_normal(group_count)[groups] * (1 + 0.1 * x[:, 0])
    frame = pl.DataFrame({"group": groups, **dict(zip(FEATURES, x.T, strict=True)), "y": y})
    return frame.set_sorted("group") if is_sorted else frame


def fit_slopewise(frame):
    return sw.fit_groups(frame, "y", by="group").table()


def fit_polars_ds(frame):
    report = polars_ds.lin_reg_report(*FEATURES, target="y", add_bias=True)
    return frame.group_by("group").agg(report.alias("fit"))


def fit_polars_ols(frame):
    report = polars_ols.compute_least_squares("y", *FEATURES, add_intercept=True, mode="statistics")
    return frame.group_by("group").agg(report.alias("fit"))


def check_results(table, ds_result, ols_result):
    """Exit unless the peers' slopes and standard errors are those in `table`."""
    expected = table.filter(pl.col("term") != "(intercept)", pl.col("group") < len(ds_result))
    ds_fits = ds_result.sort("group")["fit"].explode().struct.unnest()
    ols_fits = ols_result.sort("group")["fit"].struct.unnest()
    for name, ds_name, ols_name in (
        ("coefficient", "beta", "coefficients"),
        ("standard_error", "std_err", "standard_errors"),
    ):
        assert_close(ds_fits.filter(pl.col("features").is_in(FEATURES))[ds_name], expected[name])
        assert_close(ols_fits[ols_name].list.head(len(FEATURES)).explode(), expected[name])


def run_case(group_count, is_sorted):
    frame = generate_groups(group_count, is_sorted)
    peer_frame = frame.filter(pl.col("group") < MAX_PEER_GROUPS)
    timings = time_interleaved(
        lambda: fit_slopewise(frame),
        lambda: fit_polars_ds(peer_frame),
        lambda: fit_polars_ols(peer_frame),
        round_count=2 if group_count < 1000 else 1,
    )
    check_results(*(timing.result for timing in timings))
    scale = len(frame) / len(peer_frame)
    peer_seconds = [timing.seconds * scale for timing in timings[1:]]
    print_row(
        f"{group_count:,}",
        "sorted" if is_sorted else "shuffled",
        format_duration(timings[0].seconds),
        *("about " * (scale > 1) + format_duration(seconds) for seconds in peer_seconds),
        format_ratio(min(peer_seconds) / timings[0].seconds),
        format_megabytes(measure_peak_bytes(lambda: fit_slopewise(frame))),
    )


def main(group_counts):
    print_table_header(
        f"A fit for each group of {ROW_COUNT:,} × {len(FEATURES)}, with standard errors",
        *("Groups", "Rows", "slopewise", "polars-ds", "polars-ols", "Speed-up", "Our peak memory"),
    )
    for group_count in group_counts:
        for is_sorted in False, True:
            run_case(group_count, is_sorted)


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or GROUP_COUNTS)
