"""The grouping of a table's rows into batches: its head, and the merging of small batches."""

from collections.abc import Iterable, Iterator, Sequence

from slopewise.io.batch import Batch, concatenate_batches
from slopewise.io.readers.source import RawBatch, Source
from slopewise.thresholds import get_thresholds


def read_head_batches(sources: Sequence[Source]) -> tuple[list[tuple[int, RawBatch]], bool]:
    """Return the head as (source index, batch) pairs, and whether it is the whole table."""
    thresholds = get_thresholds()
    column_count = max(len(sources[0].columns), 1)
    head_rows = max(100, min(thresholds.head_rows, 2 * thresholds.batch_cells // column_count))
    remaining_rows = head_rows
    head_batches: list[tuple[int, RawBatch]] = []
    for source_index, source in enumerate(sources):
        for raw_batch in source.iter_head_batches(head_rows):
            if remaining_rows <= 0:
                return head_batches, False
            head_batches.append((source_index, raw_batch))
            remaining_rows -= len(raw_batch.row_numbers)
            if remaining_rows <= 0 and raw_batch.progress < source.progress_total:
                return head_batches, False
        head_batches[-1] = source_index, head_batches[-1][1]._replace(is_last=True)
    return head_batches, True


def merge_small_batches(batches: Iterable[Batch], min_rows: int) -> Iterator[Batch]:
    """Yield `batches`, concatenating consecutive ones until they have `min_rows` rows."""
    pending: list[Batch] = []
    row_count = 0
    for batch in batches:
        pending.append(batch)
        row_count += len(batch)
        if row_count >= min_rows:
            yield concatenate_batches(pending)
            pending, row_count = [], 0
    if pending:
        yield concatenate_batches(pending)
