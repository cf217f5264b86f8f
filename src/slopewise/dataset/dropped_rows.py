"""The table of dropped rows and the reason for each."""

lazy import polars as pl

from slopewise.dataset.row_counts import RowCounts
from slopewise.dataset.rows import StreamingDataset


def build_dropped_rows_frame(dataset: StreamingDataset, row_counts: RowCounts) -> pl.DataFrame:
    """Return the `row` and `reason` of each dropped row. If `row_counts` lacks some, read again."""
    table, dropped_rows = dataset.table, row_counts.dropped_rows
    if len(dropped_rows) < row_counts.read_count - sum(row_counts.usable_counts.values()):
        dropped_rows = dataset.reduce_batches(
            lambda row_filter, filtered: row_filter.list_dropped_rows(filtered)
        )
    frame = pl.DataFrame(dropped_rows, {"row": pl.Int64, "reason": pl.String}, orient="row")
    # With several files or partitions, `row` is only a sort key, so add a readable location.
    if len(table.paths) > 1 or table.is_distributed:
        locations = [table.describe_location(row_number) for row_number, _ in dropped_rows]
        return frame.with_columns(place=pl.Series(locations, dtype=pl.String))
    return frame
