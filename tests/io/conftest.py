"""Fixtures that open a table and read all of it."""

import numpy as np
import pytest

from slopewise.io.batch import concatenate_batches
from slopewise.io.opening import open_table
from slopewise.io.table import SchemaChangedError
from slopewise.options import ReadOptions


def collect_batches(table, column_types):
    """Return the table after any schema changes, and all its batches."""
    while True:
        try:
            return table, list(table.iter_batches(column_types))
        except SchemaChangedError as error:
            table = error.table


def collect_columns(table, **kinds):
    """Return each column as a list, with None for missing values. `kinds` overrides its kind."""
    while True:
        column_types = {column.name: column.kind for column in table.columns} | kinds
        try:
            batches = list(table.iter_batches(column_types)) or [table.read_head(column_types)]
            break
        except SchemaChangedError as error:
            table = error.table
    batch = concatenate_batches(batches)
    columns = {
        name: [None if np.isnan(value) else value for value in values.tolist()]
        for name, values in batch.numbers.items()
    }
    for name, (codes, levels) in batch.labels.items():
        columns[name] = [None if code < 0 else levels[code] for code in codes]
    return {name: columns[name] for name in column_types}


@pytest.fixture(scope="session")
def read_all_batches():
    """Return `collect_batches`."""
    return collect_batches


@pytest.fixture(scope="session")
def read_columns():
    """Return `collect_columns`."""
    return collect_columns


@pytest.fixture
def open_saved_table(tmp_path):
    """Return a function that saves text or bytes to a file, and opens it with `ReadOptions`."""

    def save_and_open(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(path, ReadOptions(**options))

    return save_and_open


@pytest.fixture
def tiny_blocks(set_thresholds):
    """Lower the thresholds, so that a file of a few kilobytes takes a large file's code paths."""
    set_thresholds(
        initial_read_bytes=512,
        footer_bytes=128,
        block_bytes=2048,
        block_bytes_per_column=1,
        subblock_count=2,
        head_rows=100,
    )
