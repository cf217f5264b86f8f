"""Time `slopewise fit FILE` against its peers, as whole processes, and check the results.

Usage: python benchmarks/large_files.py --rows 5000000

It needs about 2.4 kB of temporary disk space for each row.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

# Only the process that writes the files loads these: see `main`.
lazy import numpy as np
lazy import polars as pl

FEATURES = [f"x{index}" for index in range(1, 21)]
CITIES = ["北京", "上海", "广州", "深圳", "天津"]
CSV_VARIANTS = {
    "categories.csv": "a column of categories",
    "missing.csv": "missing values, empty and NA",
    "semicolons.csv": "semicolons and decimal commas",
    "quoted.csv": "every field in quotes",
    "gbk.csv": "GBK, with Chinese categories",
}

SCIKIT_LEARN_SCRIPT = """
import json, sys, pandas
from sklearn.linear_model import LinearRegression
path = sys.argv[1]
frame = pandas.read_parquet(path) if path.endswith(".parquet") else pandas.read_csv(path)
model = LinearRegression().fit(frame.drop(columns="y"), frame["y"])
print(json.dumps({"coefficients": dict(zip(frame.columns, model.coef_.tolist()))}))
"""
POLARS_DS_SCRIPT = """
import json, sys, polars, polars_ds
path = sys.argv[1]
frame = polars.read_parquet(path) if path.endswith(".parquet") else polars.read_csv(path)
features = frame.columns[:-1]
fit = polars_ds.lin_reg(*features, target="y", add_bias=True, singular_x_tol=0.0)
slopes = frame.select(fit).item()
print(json.dumps({"coefficients": dict(zip(features, slopes.to_list()))}))
"""
PARSE_ONLY_SCRIPT = """
import json, sys, polars
path = sys.argv[1]
query = polars.scan_parquet(path) if path.endswith(".parquet") else polars.scan_csv(path)
for batch in query.collect_batches():
    pass
print(json.dumps({"coefficients": dict.fromkeys(batch.columns, 0)}))
"""
PEER_SCRIPTS = {
    "pandas + scikit-learn": SCIKIT_LEARN_SCRIPT,
    "polars + polars-ds": POLARS_DS_SCRIPT,
}


class Measurement(NamedTuple):
    """One process's wall time, peak RSS and fitted slopes."""

    seconds: float
    megabytes: float
    slopes: list[float]

    def format_cells(self) -> str:
        return f"{self.seconds:.2f} | {self.megabytes:,.0f}"


def write_tables(directory: Path, row_count: int) -> None:
    """Write one table as clean CSV, as Parquet and as each of `CSV_VARIANTS`.

    All the files have the same true slopes.
    """
    rng = np.random.default_rng(0)
    features = rng.normal(size=(row_count, len(FEATURES))).round(5)
    target = features @ np.arange(1, len(FEATURES) + 1) + rng.normal(size=row_count)
    clean = pl.DataFrame(features, schema=FEATURES).with_columns(y=target.round(5))
    clean.write_csv(directory / "clean.csv")
    clean.write_parquet(directory / "clean.parquet")
    clean.write_csv(directory / "semicolons.csv", separator=";", decimal_comma=True)
    clean.write_csv(directory / "quoted.csv", quote_style="always")

    cities = pl.Series("city", CITIES).gather(rng.integers(len(CITIES), size=row_count))
    with_cities = clean.select(cities, pl.all())
    with_cities.write_csv(directory / "categories.csv")
    with (
        (directory / "gbk.csv").open("wb") as gbk_file,
        (directory / "missing.csv").open("wb") as missing_file,
    ):
        for batch_index, batch in enumerate(with_cities.iter_slices(100_000)):
            is_first = batch_index == 0
            gbk_file.write(batch.write_csv(include_header=is_first).encode("gbk"))
            with_missing = batch.drop("city").select(
                pl.when(pl.Series(rng.random(batch.height) > 0.001)).then(name)
                for name in clean.columns
            )
            null_value = "" if batch_index % 2 else "NA"
            with_missing.write_csv(missing_file, include_header=is_first, null_value=null_value)


def repeat_rows(source_path: Path, destination_path: Path, repeat_count: int) -> None:
    """Copy a CSV with its rows repeated `repeat_count` times, which leaves the slopes unchanged."""
    with source_path.open("rb") as source, destination_path.open("wb") as destination:
        header_size = destination.write(source.readline())
        for _ in range(repeat_count):
            source.seek(header_size)
            shutil.copyfileobj(source, destination)


def measure_python(arguments: list[str], repeat_count: int) -> Measurement:
    """Run Python with `arguments` `repeat_count` times, and return the fastest run."""
    command = [sys.executable, *arguments]
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")
    }
    bytes_per_rss_unit = 1 if sys.platform == "darwin" else 1024
    measurements = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            assert process.stdout
            output = process.stdout.read()
            _pid, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"This command failed: {' '.join(command)}")
        coefficients = json.loads(output)["coefficients"]
        slopes = [coefficients[name] for name in FEATURES]
        megabytes = usage.ru_maxrss * bytes_per_rss_unit / 1e6
        measurements.append(Measurement(seconds, megabytes, slopes))
    return min(measurements)


def measure_fit(path: Path, repeat_count: int) -> Measurement:
    return measure_python(["-m", "slopewise", "fit", str(path), "--json"], repeat_count)


def assert_slopes_close(
    actual: Measurement, expected: Measurement, tolerance: float, label: str
) -> None:
    """Exit, naming `label`, if any slope differs by more than `tolerance`."""
    max_difference = max(
        abs(actual_slope - expected_slope)
        for actual_slope, expected_slope in zip(actual.slopes, expected.slopes, strict=True)
    )
    if max_difference > tolerance:
        sys.exit(f"The slopes for {label} differ by {max_difference:.1e}, over {tolerance:.1e}.")


def benchmark_clean_file(path: Path, repeat_count: int) -> Measurement:
    """Print the rows of slopewise and of each peer for `path`, and return our measurement."""
    ours = measure_fit(path, repeat_count)
    label = f"{path.name}, {path.stat().st_size / 1e6:,.0f} MB"
    print(f"| {label} | slopewise | {ours.format_cells()} | |")

    def print_peer(name: str, peer: Measurement) -> None:
        print(f"| | {name} | {peer.format_cells()} | {peer.seconds / ours.seconds:.1f}× as fast |")

    for peer_name, script in PEER_SCRIPTS.items():
        peer = measure_python(["-c", script, str(path)], repeat_count)
        assert_slopes_close(ours, peer, 1e-8, f"{peer_name} on {path.name}")
        print_peer(peer_name, peer)
    parse_only = measure_python(["-c", PARSE_ONLY_SCRIPT, str(path)], repeat_count)
    print_peer("polars' parse alone", parse_only)
    return ours


def benchmark_files(directory: Path, row_count: int, repeat_count: int) -> None:
    """Print both tables, for the files that `write_tables` wrote to `directory`."""
    clean_path = directory / "clean.csv"
    print(f"| {row_count:,} × 21 | Tool | Seconds | Peak MB | slopewise is |")
    print("|---|---|--:|--:|--:|")
    clean = benchmark_clean_file(clean_path, repeat_count)
    benchmark_clean_file(directory / "clean.parquet", repeat_count)

    print("\n| CSV with | Seconds | Peak MB | Time per byte, against clean |")
    print("|---|--:|--:|--:|")
    clean_seconds_per_byte = clean.seconds / clean_path.stat().st_size
    for name, description in CSV_VARIANTS.items():
        path = directory / name
        variant = measure_fit(path, repeat_count)
        # Dropped rows and an unrelated category change each slope by less than its standard error.
        has_same_design = name in ("semicolons.csv", "quoted.csv")
        assert_slopes_close(variant, clean, 1e-10 if has_same_design else row_count**-0.5, name)
        ratio = variant.seconds / path.stat().st_size / clean_seconds_per_byte
        print(f"| {description} | {variant.format_cells()} | {ratio:.2f}× |")
        path.unlink()

    tenfold_path = directory / "tenfold.csv"
    repeat_rows(clean_path, tenfold_path, 10)
    tenfold = measure_fit(tenfold_path, repeat_count=1)
    assert_slopes_close(tenfold, clean, 1e-10, "ten times the rows")
    ratio = tenfold.seconds / 10 / clean.seconds
    print(f"| ten times the rows | {tenfold.format_cells()} | {ratio:.2f}× |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        # A child process inherits its parent's peak RSS, so the parent must never hold the table.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_tables, (Path(directory), options.rows))
        benchmark_files(Path(directory), options.rows, options.repeats)


if __name__ == "__main__":
    main()
