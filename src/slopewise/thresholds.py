"""The size thresholds that choose between code paths, or bound their work.

Tests inject small values with `use_thresholds`, so that small inputs take the paths of large ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Thresholds(NamedTuple):
    # Reading
    head_rows: int = 10_000
    """The rows from which a table's schema is first inferred."""
    batch_cells: int = 1_000_000
    """The cells in one batch of a file or frame."""
    array_batch_cells: tuple[int, int] = (2**20, 2**24)
    """The minimum and maximum cells in one batch of a dense matrix."""
    initial_read_bytes: int = 256 << 10
    footer_bytes: int = 16 << 10
    """The tail of a text file that is searched for footnotes."""
    block_bytes: int = 8 << 20
    block_bytes_per_column: int = 1024
    subblock_count: int = 16
    """The parts into which a block is split when the fast parser rejects it."""
    max_line_bytes: int = 16 << 20
    max_unpacked_bytes: int = 1 << 30

    # Scanning
    max_gram_terms: int = 2_500
    """With more terms a table is wide: it has no Gram matrix, and is solved matrix-free."""
    min_one_hot_terms: int = 8
    """BLAS multiplies fewer indicator columns faster than they can be summed by code."""
    min_kernel_cells: int = 2**13
    """For a smaller matrix, preparing the compiled kernel's call costs more than it saves."""
    max_kernel_columns: int = 320
    """BLAS forms the products of a wider matrix faster than the compiled kernel does."""
    max_cached_bytes: int = 2**28
    """The memory in which solvers of many passes may cache the training rows."""
    max_shuffled_rows: int = 1_000_000
    """Up to this many rows, the test split equals scikit-learn's."""
    max_sorted_values: int = 2**17
    """The values that a quantile search may sort in memory."""

    # Solving
    max_correctable_amplification: float = 1e9
    """Bounds the correction by residuals, whose uncorrected standard errors keep 7 digits."""
    max_irls_passes: int = 100
    min_simplex_rows: int = 2_000
    """The rows that a quantile fit's linear program holds at least."""
    max_stacked_terms: int = 64
    """With more terms, nested ridge selection gains nothing from batched decompositions."""
    max_history_cells: int = 2**21
    max_group_cells: int = 2**27
    """The values that the totals of all groups may hold, in a fit for each group."""

    # Inference
    max_inflation_by_codes: float = 1e7
    """Products of codes are whitened afterwards, which amplifies their rounding by this factor."""
    max_group_sum_cells: int = 2**22

    # Fixed effects
    max_level_sums: int = 2**28
    """The sums of terms by level that one absorbed column, or one column of clusters, may need."""
    max_pending_level_cells: int = 2**25
    """The per-batch level sums that may accumulate before they are combined."""
    max_projection_iterations: int = 20_000
    max_stage_iterations: int = 25
    """The conjugate gradient iterations of the first and last projection stages."""
    max_factorization_fill: int = 2**25

    # Stated limits
    max_model_file_bytes: int = 2**28
    max_sheet_rows: int = 1_048_576
    """The most rows that Excel opens."""
    max_archive_bytes: int = 100 << 20
    """The unpacked size of a student's archive."""
    max_archive_members: int = 2_000


_DEFAULT_THRESHOLDS = Thresholds()
_current_thresholds = ContextVar("thresholds", default=_DEFAULT_THRESHOLDS)


def get_thresholds() -> Thresholds:
    """Return the thresholds of the current context."""
    return _current_thresholds.get()


@contextmanager
def use_thresholds(**values: Any) -> Iterator[None]:
    """Override the named thresholds in this context, and in the workers that it starts."""
    with _current_thresholds.set(get_thresholds()._replace(**values)):
        yield
