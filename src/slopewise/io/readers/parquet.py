"""The reader of Parquet files, which loads one slice of rows at a time."""

import copy
import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise

import polars as pl
lazy from pyarrow.parquet import ParquetFile

from slopewise.concurrency.threads import map_with_prefetch
from slopewise.io.readers.frames import apply_arrow_levels
from slopewise.io.readers.lazy_frame import LazySource, wrap_polars_errors
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import Projection, RawBatch, Source, compute_rows_per_batch

_BATCHES_PER_SLICE = 8
_SLICES_PER_PARTITION = 16
_MIN_COLUMNS_TO_PROBE = 12
"""With this many numeric columns, reading one again to locate the row groups is worth its cost."""


class ParquetSource(LazySource):
    """A Parquet file, or a range of its rows."""

    def __init__(self, file: InputFile) -> None:
        with wrap_polars_errors(file.name), file.path.open("rb") as stream:
            pandas_metadata = None
            with suppress(KeyError, ValueError):
                pandas_metadata = json.loads(pl.read_parquet_metadata(stream)["pandas"])
            query = pl.scan_parquet(file.path, glob=False, hive_partitioning=False)
            super().__init__(query, file, pandas_metadata)
            self.row_count = self.progress_total = self._query.select(pl.len()).collect().item()
        self._row_range = range(self.progress_total)
        if pl.Categorical in self._query.collect_schema().dtypes():
            # Only pyarrow, which is optional, exposes the order of categories. A corrupt file is
            # reported later, when its rows are read.
            with suppress(Exception), file.path.open("rb") as stream:
                first_row = next(ParquetFile(stream).iter_batches(1))
                self.columns = apply_arrow_levels(self.columns, first_row)

    def limit_rows(self, max_rows: int) -> None:
        super().limit_rows(max_rows)
        self._row_range = self._row_range[:max_rows]
        self.row_count = self.progress_total = len(self._row_range)

    def split_into_partitions(self) -> Sequence[Source]:
        partition_size = _SLICES_PER_PARTITION * _compute_rows_per_slice(len(self.columns))
        partitions = []
        for start in range(0, self.progress_total, partition_size):
            partition = copy.copy(self)
            partition._row_range = self._row_range[start : start + partition_size]
            partitions.append(partition)
        return partitions

    def iter_raw_batches(self, projection: Projection) -> Iterator[RawBatch]:
        # Explicit slices bound the memory: polars' streaming prefetches large row groups unbounded.
        query = self._build_projected_query(projection)
        slice_size = _compute_rows_per_slice(len(projection.names))
        batch_size = compute_rows_per_batch(len(projection.names))

        def read_slice(bounds: tuple[int, int]) -> pl.DataFrame:
            start, stop = bounds
            return query.slice(start, stop - start).collect()

        with wrap_polars_errors(self.name):
            slice_bounds = pairwise(self._iter_slice_boundaries(query, slice_size))
            frames = map_with_prefetch(read_slice, slice_bounds, depth=1)
            yield from self._split_into_batches(frames, batch_size, self._row_range.start)

    def _iter_slice_boundaries(self, query: pl.LazyFrame, slice_size: int) -> Iterator[int]:
        """Yield the row indices that delimit slices of at most `slice_size` rows.

        They coincide with row groups where possible, since a split group is decompressed twice.
        """
        rows = self._row_range
        numeric_query = query.select(pl.selectors.numeric())
        group_bounds = [rows.start, rows.stop]
        if len(rows) > slice_size and len(numeric_query.collect_schema()) >= _MIN_COLUMNS_TO_PROBE:
            # polars exposes row groups only as the chunks of a column that it has read.
            probe = numeric_query.select(pl.first()).slice(rows.start, len(rows))
            group_sizes = probe.collect(engine="in-memory").to_series().chunk_lengths()
            group_bounds = list(accumulate(group_sizes, initial=rows.start))
        boundary = rows.start
        yield boundary
        while boundary < rows.stop:
            limit = boundary + slice_size
            group_end = group_bounds[bisect_right(group_bounds, limit) - 1]
            boundary = group_end if group_end > boundary else min(limit, rows.stop)
            yield boundary


def _compute_rows_per_slice(column_count: int) -> int:
    return _BATCHES_PER_SLICE * compute_rows_per_batch(max(column_count, 5))
