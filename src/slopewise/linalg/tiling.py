"""Row chunks that fit the processor's caches."""

from collections.abc import Iterator

CACHE_CELLS = 2**17
"""A chunk of this many values stays in cache between operations."""
ROW_ALIGNMENT = 256
"""Large batches and chunks are multiples of this many rows, so that vectors leave no remainder."""


def iter_row_chunks(shape: tuple[int, ...], cell_count: int = CACHE_CELLS) -> Iterator[slice]:
    """Yield consecutive row slices of a matrix of this `shape`, each of about `cell_count`."""
    row_count, column_count = shape
    step = max(cell_count // max(column_count, 1), 16)
    if step > ROW_ALIGNMENT:
        step -= step % ROW_ALIGNMENT
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))
