"""Hive partition columns, stored only in directory names, as in sales/city=Oslo/part.parquet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

import numpy as np
lazy import polars as pl

from slopewise.io.cells.vectors import Vector
from slopewise.io.labels import Labels
from slopewise.io.readers.source import Projection, RawBatch, Source
from slopewise.io.schema import Column

_HIVE_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


def add_hive_columns(
    sources: Sequence[Source], directories: Sequence[Iterable[str]]
) -> list[Source]:
    """Return `sources` with a constant column for each name=value directory that they lack.

    `directories` has the directory names of each source. A source outside the directories of some
    column, such as a file beside city=Oslo, has missing values in it.
    """
    values_by_source = list(map(_parse_partition_values, directories))
    missing_values = {name: "" for values in values_by_source for name in values}
    if not missing_values:
        return list(sources)
    extended_sources = []
    for source, values in zip(sources, values_by_source, strict=True):
        added_values = missing_values | values
        for column in source.columns:
            added_values.pop(column.name, None)
        extended_sources.append(
            _HivePartitionSource(source, added_values) if added_values else source
        )
    return extended_sources


def _parse_partition_values(directories: Iterable[str]) -> dict[str, str]:
    """Return the value of each name=value directory by name, with "" for a missing value."""
    pairs = (map(unquote, name.split("=", 1)) for name in directories if "=" in name)
    return {name: "" if value == _HIVE_NULL_VALUE else value for name, value in pairs if name}


class _HivePartitionSource(Source):
    """Wraps `source`, adding a constant column for each of `partition_values`."""

    def __init__(self, source: Source, partition_values: Mapping[str, str]) -> None:
        self._inner_source = source
        self._partition_values = partition_values
        # They come first, so that the file's last column is still the default target.
        self.columns = (*(Column(name, "number") for name in partition_values), *source.columns)
        self.name = source.name
        self.path = source.path
        self.read_description = source.read_description
        self.has_header = source.has_header
        self.separator = source.separator
        self.is_grid = source.is_grid
        self.cell_samples = source.cell_samples
        self.row_count = source.row_count
        self.progress_total = source.progress_total
        self.has_line_numbers = source.has_line_numbers
        self.is_transposed = source.is_transposed

    def iter_raw_batches(self, projection: Projection) -> Iterator[RawBatch]:
        names = [name for name in projection.names if name not in self._partition_values]
        numeric_names = [name for name in projection.numeric_names if name in names]
        file_projection = projection._replace(names=names, numeric_names=numeric_names)
        batches = self._inner_source.iter_raw_batches(file_projection)
        return map(self._add_partition_columns, batches)

    def iter_head_batches(self, row_count: int) -> Iterator[RawBatch]:
        return map(self._add_partition_columns, self._inner_source.iter_head_batches(row_count))

    def is_declared_text(self, name: str) -> bool:
        return name not in self._partition_values and self._inner_source.is_declared_text(name)

    def build_column_advice(self, name: str) -> str:
        return self._inner_source.build_column_advice(name)

    def get_encoding(self) -> str | None:
        return self._inner_source.get_encoding()

    def build_notes(self) -> list[str]:
        return self._inner_source.build_notes()

    def split_into_partitions(self) -> Sequence[Source]:
        return [
            self
            if partition is self._inner_source
            else _HivePartitionSource(partition, self._partition_values)
            for partition in self._inner_source.split_into_partitions()
        ]

    def _add_partition_columns(self, batch: RawBatch) -> RawBatch:
        """Return `batch` with the constant columns, which are built only when requested."""

        def get_vector(name: str) -> Vector:
            if name not in self._partition_values:
                return batch.get_vector(name)
            codes = np.zeros(len(batch.row_numbers), np.int32)
            return Labels(codes, (self._partition_values[name],))

        literals = [pl.lit(value).alias(name) for name, value in self._partition_values.items()]
        short_rows = {
            row_number: filled_count + len(literals)
            for row_number, filled_count in batch.short_rows.items()
        }
        return batch._replace(
            get_vector=get_vector,
            get_cells=lambda: batch.get_cells().with_columns(literals),
            short_rows=short_rows,
        )
