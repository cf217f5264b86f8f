"""A sample of the held-out rows, for figures."""

from functools import partial

from slopewise.dataset.row_filter import FilteredBatch, RowFilter, TableBlock
from slopewise.dataset.rows import StreamingDataset
from slopewise.dataset.sample import RowSample, compute_sample_size


def sample_held_out_rows(dataset: StreamingDataset, held_out_count: int) -> TableBlock | None:
    """Sample the held-out rows in one pass. Return None if none of them can be predicted.

    `held_out_count` is the approximate number of held-out rows in `dataset`.
    """
    if not dataset.row_filter.split.holds_out:
        return None
    sample = dataset.reduce_batches(partial(_sample_held_out_batch, held_out_count))
    return None if sample is None else dataset.row_filter.build_block(sample.to_batch())


def _sample_held_out_batch(
    held_out_count: int, row_filter: RowFilter, filtered: FilteredBatch
) -> RowSample | None:
    """Sample the predictable held-out rows of one batch, or return None if it has none."""
    batch = row_filter.select_predictable_rows(row_filter.select_rows(filtered, held_out=True))
    if not len(batch):
        return None
    # Estimate the batch's start among the held-out rows from its start among the usable rows.
    start = int(filtered.start * len(batch) / len(filtered.usable))
    sample_size = compute_sample_size(len(row_filter.design.terms))
    return RowSample.from_batch(batch, start, held_out_count, sample_size, row_filter.split.seed)
