"""The partition of some rows into groups, in the form that is the cheapest to find."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from slopewise.linalg.arrays import IndexArray
from slopewise.linalg.group_sums import factorize_values

_MIN_RUN_ROWS = 2**14
"""The mean length from which a run of rows repays a call of the tiled kernel."""


class RowGroups:
    """The rows of each of some groups, of which none is empty."""

    def __init__(
        self,
        counts: IndexArray,
        *,
        codes: IndexArray | None = None,
        run_starts: IndexArray | None = None,
    ) -> None:
        self.counts = counts
        """The number of rows of each group."""
        self.run_starts = run_starts
        """The first row of each group, if the groups are long, consecutive runs of rows."""
        if codes is not None:
            self.codes = codes

    @classmethod
    def from_values(cls, values: NDArray[Any]) -> Self:
        """Group the rows by their integer `values`."""
        if (starts := _find_long_runs(values)) is not None:
            return cls(np.diff(starts, append=len(values)), run_starts=starts)
        # Seen as unsigned, a negative value is large, so one pass checks both bounds.
        if values.dtype == np.intp and values.view(np.uintp).max(initial=0) < len(values):
            counts = np.bincount(values)
            if not (is_used := counts > 0).all():
                values = (is_used.cumsum() - 1).take(values)
            return cls(counts[is_used], codes=values)
        codes = factorize_values(values)[1]
        return cls(np.bincount(codes), codes=codes)

    @cached_property
    def codes(self) -> IndexArray:
        """The index of each row's group."""
        return np.arange(len(self.counts)).repeat(self.counts)

    @cached_property
    def sample_rows(self) -> IndexArray:
        """The index of one row of each group."""
        if self.run_starts is not None:
            return self.run_starts
        rows = np.full(len(self.counts), -1)
        for codes in self.codes[: 16 * len(rows)], self.codes:
            rows[codes] = np.arange(len(codes))
            if rows.min(initial=0) >= 0:
                break
        return rows


def _find_long_runs(values: NDArray[Any]) -> IndexArray | None:
    """Return the start of each run of equal `values`, if they are long and no value recurs."""
    max_run_count = len(values) // _MIN_RUN_ROWS
    for part in values[:_MIN_RUN_ROWS], values:  # The head rejects a shuffled table.
        is_boundary = part[1:] != part[:-1]
        if np.count_nonzero(is_boundary) >= max_run_count:
            return None
    starts = np.append(0, np.flatnonzero(is_boundary) + 1)
    return starts if len(np.unique(values[starts])) == len(starts) else None


def split_rows_by_code(codes: IndexArray) -> Iterator[tuple[int, IndexArray]]:
    """Yield each distinct one of the non-negative `codes`, with its rows in ascending order."""
    # NumPy sorts 16-bit integers by radix, which is several times faster.
    order = (codes.astype(np.uint16) if codes.max(initial=0) < 2**16 else codes).argsort(
        stable=True
    )
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    for start, stop in pairwise([*starts.tolist(), len(codes)]):
        yield int(codes[order[start]]), order[start:stop]
