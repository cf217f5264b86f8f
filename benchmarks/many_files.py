"""A fit on a directory of small files, against polars' parse of the same directory."""

import tempfile
from pathlib import Path

import polars as pl
from harness import (
    assert_close,
    format_duration,
    generate_data,
    get_parameters,
    print_row,
    print_table_header,
    time_interleaved,
)

import slopewise as sw


def benchmark_directory(file_format, file_count, rows_per_file):
    """Print the times for a directory of `file_count` files, in "csv" or "parquet" format."""
    x, y = generate_data(file_count * rows_per_file, 5)
    frame = pl.DataFrame(x.round(4), orient="row").with_columns(y=y.round(4))
    write_file = getattr(pl.DataFrame, f"write_{file_format}")
    scan_files = getattr(pl, f"scan_{file_format}")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for file_index, file_frame in enumerate(frame.iter_slices(rows_per_file)):
            write_file(file_frame, directory / f"{file_index}.{file_format}")
        fit_only, fit_and_print, parse_only = time_interleaved(
            lambda: sw.fit(directory, "y"),
            lambda: str(sw.fit(directory, "y")),
            lambda: scan_files(directory / "*").collect(),
            round_count=1,
        )
    assert_close(get_parameters(fit_only.result), get_parameters(sw.fit(frame, "y")), 1e-10)
    print_row(
        f"{file_count:,} {file_format} files of {rows_per_file:,} rows",
        format_duration(fit_only.seconds),
        format_duration(fit_and_print.seconds),
        format_duration(parse_only.seconds),
    )


def main():
    print_table_header(
        "Directories, with 6 columns", "directory", "fit", "fit and print", "polars' parse alone"
    )
    for file_format in "csv", "parquet":
        for file_count, rows_per_file in (500, 100), (1_000, 100), (200, 5_000):
            benchmark_directory(file_format, file_count, rows_per_file)


if __name__ == "__main__":
    main()
