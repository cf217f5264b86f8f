"""Fits on Dask: time against dask-ml and a column sum, worker memory, and cost per partition."""

import resource
import warnings

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from harness import (
    assert_close,
    format_duration,
    format_ratio,
    get_parameters,
    print_row,
    print_table_header,
    time_function,
)
lazy from dask_ml.linear_model import LinearRegression

import slopewise as sw

COLUMN_COUNT = 20
WORKER_COUNT = 2
SLOPES = np.linspace(-2, 2, COLUMN_COUNT)


def generate_dask_arrays(row_count, partition_rows):
    """Return lazy features and a noisy linear target, in partitions of `partition_rows`."""
    rng = da.random.default_rng(0)
    x = rng.normal(3, 2, (row_count, COLUMN_COUNT), chunks=(partition_rows, COLUMN_COUNT))
    noise = rng.normal(size=row_count, chunks=partition_rows)
    return x, x.map_blocks(lambda block: block @ SLOPES, drop_axis=1, dtype=float) + noise


def persist_arrays(client, arrays):
    """Load `arrays` into the workers' memory, and return them once they are there."""
    persisted = client.persist(list(arrays))
    wait(persisted)
    return persisted


def benchmark_worker_memory(client, row_count, partition_rows=500_000):
    """Print the workers' highest peak RSS so far, after a fit on lazily generated rows."""
    sw.fit(*generate_dask_arrays(row_count, partition_rows))
    peak_kilobytes = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    print_row(
        f"worker's peak memory, {row_count:,} × {COLUMN_COUNT} generated lazily",
        f"{max(peak_kilobytes.values()) / 1e3:.0f} MB",
    )


def benchmark_fit(client, row_count, partition_rows=500_000):
    """Print the time of a fit on persisted rows, against a column sum and dask-ml."""
    x, y = persist_arrays(client, generate_dask_arrays(row_count, partition_rows))
    ours = time_function(lambda: sw.fit(x, y), budget_seconds=3)
    print_row(
        f"fit, {row_count:,} × {COLUMN_COUNT} in {x.npartitions} partitions",
        format_duration(ours.seconds),
    )
    column_sum = time_function(lambda: x.sum(axis=0).compute(), budget_seconds=3)
    ratio = format_ratio(ours.seconds / column_sum.seconds)
    print_row("column sum", f"{format_duration(column_sum.seconds)} (the fit takes {ratio} that)")
    try:
        estimator = LinearRegression(C=1e12)  # The lazy import happens here, outside the timing.
        peer = time_function(lambda: estimator.fit(x, y))
    except Exception as error:
        print_row("dask-ml", f"does not run: {type(error).__name__}: {str(error)[:80]}")
    else:
        assert_close(get_parameters(ours.result), get_parameters(peer.result), 1e-2)
        ratio = format_ratio(peer.seconds / ours.seconds)
        print_row(
            "dask-ml's `LinearRegression`", f"{format_duration(peer.seconds)} ({ratio} the fit)"
        )
    worker_seconds = WORKER_COUNT * ours.seconds / x.npartitions
    print_row("a worker's time per partition", format_duration(worker_seconds))


def benchmark_partition_overhead(client, partition_count):
    """Print the fit's time per partition, on partitions so small that only overhead remains."""
    x, y = persist_arrays(client, generate_dask_arrays(partition_count * 1_000, 1_000))
    timing = time_function(lambda: sw.fit(x, y), budget_seconds=3)
    print_row(
        f"scheduling and merging per partition, from {partition_count} tiny ones",
        format_duration(timing.seconds / partition_count),
    )


def start_cluster():
    """Start single-threaded worker processes on the loopback interface."""
    return LocalCluster(
        n_workers=WORKER_COUNT, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )


def main():
    warnings.simplefilter("ignore")
    with start_cluster() as cluster, Client(cluster) as client:
        print_table_header(f"Dask, on {WORKER_COUNT} worker processes", "task", "result")
        for row_count in 5_000_000, 50_000_000:
            benchmark_worker_memory(client, row_count)
        benchmark_fit(client, 10_000_000)
        benchmark_partition_overhead(client, 400)


if __name__ == "__main__":
    main()
