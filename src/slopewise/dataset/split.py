"""Train/test splits and cross-validation folds.

A row's assignment depends on the seed and its index among the usable rows, or on a `FoldAssigner`.
"""

from functools import lru_cache
from math import ceil
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from slopewise.io.batch import Batch
from slopewise.linalg.arrays import BoolArray, IndexArray
from slopewise.linalg.hashing import hash_integers


class FoldAssigner(Protocol):
    """Assigns each row to a fold by its value in a column, rather than by its index."""

    @property
    def trains_on_past(self) -> bool:
        """Whether a fold is predicted only from the folds with lower numbers."""

    def __call__(self, batch: Batch) -> IndexArray: ...


class Split(NamedTuple):
    """The parameters that determine the test rows and the folds."""

    seed: int = 0
    test_size: float | None = None
    row_count: int | None = None
    """The number of usable rows, if they are few enough to shuffle as scikit-learn does."""
    fold_count: int | None = None
    """The number of folds."""
    held_out_fold: int | None = None
    """A fold to hold out instead of the test rows, which are then not used at all."""
    fold_assigner: FoldAssigner | None = None

    @property
    def holds_out(self) -> bool:
        return self.test_size is not None or self.held_out_fold is not None

    def compute_masks(self, start: int, count: int) -> tuple[BoolArray, BoolArray]:
        """Return the training mask and the held-out mask of `count` usable rows from `start`."""
        stop = start + count
        is_test = np.zeros(count, bool)
        if self.test_size is not None and self.row_count is not None:
            test_mask = _draw_test_mask(self.seed, self.test_size, self.row_count)[start:stop]
            is_test[: len(test_mask)] = test_mask
        elif self.test_size is not None:
            # 2**64 - 2048 is the largest float64 that fits in a uint64.
            threshold = np.uint64(self.test_size * (2.0**64 - 2048))
            is_test = hash_integers(self.seed, np.arange(start, stop, dtype=np.uint64)) < threshold
        if self.held_out_fold is None:
            return ~is_test, is_test
        is_in_fold = np.zeros(count, bool)
        is_in_fold[~is_test] = self.assign_training_folds(start, ~is_test) == self.held_out_fold
        return ~is_test & ~is_in_fold, is_in_fold

    def assign_training_folds(self, start: int, is_training: BoolArray) -> NDArray[np.int16]:
        """Return the fold of each row in `is_training`, a mask of the usable rows from `start`."""
        if self.test_size is None or self.row_count is None:
            return self.assign_folds(start, len(is_training))[is_training]
        # With few rows, assigning folds to the test rows too could leave a fold empty.
        test_mask = _draw_test_mask(self.seed, self.test_size, self.row_count)
        earlier_test_count = int(test_mask[:start].sum())
        return self.assign_folds(start - earlier_test_count, int(is_training.sum()))

    def assign_folds(self, start: int, count: int) -> NDArray[np.int16]:
        """Return the folds of `count` rows from index `start`.

        Each cycle of K consecutive rows gets the K folds, rotated by a hash, which balances them.
        """
        fold_count = self.fold_count
        assert fold_count is not None
        first_cycle, last_cycle = start // fold_count, (start + count) // fold_count
        cycles = np.arange(first_cycle, last_cycle + 1, dtype=np.uint64)
        rotations = hash_integers(self.seed + 2**32, cycles) % np.uint64(fold_count)
        folds = np.add.outer(rotations.astype(np.int16), np.arange(fold_count, dtype=np.int16))
        folds -= np.int16(fold_count) * (folds >= fold_count)  # modulo `fold_count`
        offset = start - first_cycle * fold_count
        return np.asarray(folds).ravel()[offset : offset + count]


def group_rows_by_fold(folds: NDArray[np.integer]) -> dict[int, IndexArray]:
    """Return the row indices of each non-empty fold, given each row's fold in `folds`."""
    order, counts = np.argsort(folds, kind="stable"), np.bincount(folds)
    groups = np.split(order, np.cumsum(counts)[:-1])
    return {fold: row_indices for fold, row_indices in enumerate(groups) if len(row_indices)}


@lru_cache(maxsize=2)
def _draw_test_mask(seed: int, test_size: float, row_count: int) -> BoolArray:
    """Return a mask of the test rows that scikit-learn's `train_test_split` selects."""
    is_test = np.zeros(row_count, bool)
    permutation = np.random.RandomState(seed).permutation(row_count)
    is_test[permutation[: ceil(test_size * row_count)]] = True
    return is_test
