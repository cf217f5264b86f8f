"""What every solver takes."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from slopewise.linalg.arrays import IndexArray
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.dataset import Block, Dataset
from slopewise.linalg.fold_grams import FoldGrams
from slopewise.linalg.gram import AffineBasis, DiagonalGram, GramStatistics
from slopewise.linalg.scaling import Scaling
from slopewise.losses.base import Loss
from slopewise.losses.penalty import PenaltySpec


class TrainingData(Protocol):
    """The training rows, for a solver that needs more than their Gram statistics."""

    @property
    def dataset(self) -> Dataset:
        """The rows, read from their source on each pass."""

    def compute_fold_grams(self, basis: AffineBasis | dict[int, AffineBasis]) -> FoldGrams:
        """Accumulate each fold in one pass: in a common `basis`, or each in its own."""

    def select_features(self, indices: IndexArray) -> TrainingData:
        """Return the same rows with only the features at `indices`."""

    def build_sample(self) -> Block:
        """Return a bounded random sample of the rows."""

    def cache_in_memory(self) -> Dataset:
        """Return the rows for many passes: in memory if they fit, and otherwise streamed."""


class Structure(NamedTuple):
    """Facts about the columns of X that decide how a solver keeps its accuracy, and which terms."""

    one_hot_indices: IndexArray = np.zeros(0, np.intp)
    """The columns that are stored as codes."""
    indicator_indices: IndexArray = np.zeros(0, np.intp)
    """The columns whose values are all 0 or 1 by construction."""
    baseline_indices: tuple[int, ...] = ()
    """The columns that are dropped in preference to others, if they are linearly dependent."""
    is_residualized: bool = False
    """Whether the rows are rounded residuals of a projection, whose raw ranges must be kept."""
    has_centered_powers: bool = False
    """Whether the slopes will be converted to raw powers, which cancels digits."""
    log_weight_sum: float = 0.0


@dataclass(frozen=True, eq=False)
class Problem:
    data: TrainingData
    gram: GramStatistics | DiagonalGram
    folds: FoldGrams
    """The parts whose sum is `gram`. A wide problem has none."""
    intercept: bool
    loss: Loss
    penalty: PenaltySpec
    structure: Structure

    def build_scaling(self, stats: ColumnStatistics) -> Scaling:
        """Return the scaling on which the penalty is defined."""
        penalty = self.penalty
        return Scaling.from_statistics(stats, penalty.scale, penalty.scale_target, self.intercept)
