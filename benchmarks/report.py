"""The whole command with --report, --figures and --animation, from a cold start."""

import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from harness import format_duration, generate_data, print_row, print_table_header, time_function

OUTPUT_NAMES = {"--report": "report.html", "--figures": "figures", "--animation": "descent.gif"}
# The budget of the report on 200 rows.
MAX_REPORT_SECONDS = 1.5
MAX_REPORT_MEGABYTES = 2


def measure_megabytes(path):
    """Return the size of the file at `path`, or of all the files in that directory."""
    files = list(path.iterdir()) if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files) / 1e6


def time_fit_command(*arguments):
    """Return the shorter duration of two runs of `slopewise fit` with `arguments`."""
    command = [sys.executable, "-m", "slopewise", "fit", *arguments]
    return time_function(
        lambda: subprocess.run(command, check=True, capture_output=True), max_calls=2
    ).seconds


def benchmark_outputs(row_count, column_count):
    """Print the time and size of each output, and return `(seconds, megabytes)` by flag."""
    x, y = generate_data(row_count, column_count)
    costs = {}
    with tempfile.TemporaryDirectory() as directory:
        csv_path = Path(directory, "table.csv")
        pl.DataFrame(x).with_columns(y=y).write_csv(csv_path, float_precision=5)
        cells = [format_duration(time_fit_command(csv_path))]
        for flag, output_name in OUTPUT_NAMES.items():
            output_path = Path(directory, output_name)
            seconds = time_fit_command(csv_path, flag, output_path)
            megabytes = measure_megabytes(output_path)
            costs[flag] = seconds, megabytes
            cells.append(f"{format_duration(seconds)}, {megabytes:.2f} MB")
    print_row(f"{row_count:,} × {column_count}", *cells)
    return costs


def main():
    print_table_header("Reports and figures, whole process", "CSV", "No output", *OUTPUT_NAMES)
    seconds, megabytes = benchmark_outputs(200, 4)["--report"]
    benchmark_outputs(1_000_000, 20)
    if seconds >= MAX_REPORT_SECONDS or megabytes >= MAX_REPORT_MEGABYTES:
        sys.exit(
            f"The report on 200 rows took {seconds:.2f} s and {megabytes:.2f} MB; "
            f"its budget is {MAX_REPORT_SECONDS} s and {MAX_REPORT_MEGABYTES} MB."
        )


if __name__ == "__main__":
    main()
