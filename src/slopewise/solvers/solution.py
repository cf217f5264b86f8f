"""What every solver returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.dataset import Block, Dataset
from slopewise.linalg.fold_grams import FoldGrams
from slopewise.linalg.gram import DiagonalGram, GramStatistics
from slopewise.linalg.least_squares import Dependency
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.whitening import Whitening
from slopewise.losses.base import Loss
from slopewise.losses.penalty import Penalty
from slopewise.losses.squared import SquaredLoss
from slopewise.pickling import pickled_as_plain_data
from slopewise.reprs import format_repr
from slopewise.solvers.refinement import ExactPredictor

_MAX_OPTIMALITY_ERROR = 1e-7


@pickled_as_plain_data
@dataclass(frozen=True)
class PenaltyPath:
    """The regularisation path along which cross-validation chose a penalty's strength.

    Attributes
    ----------
    name : str
        The strength that varies along the path: "ridge" or "lasso".
    strengths : numpy.ndarray
        The candidate strengths, in descending order.
    weights : numpy.ndarray
        The scaled coefficients on all the training rows, with a row for each strength.
    rmse : numpy.ndarray
        The held-out error at each strength, on the fitted scale.
    fold_rmse : numpy.ndarray
        The same errors, with a row for each fold.
    chosen : int
        The index of the chosen strength.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit(range(10), [1, 2, 6, 7, 8, 12, 12, 15, 18, 19], lasso="cv")
    >>> float(fit.selection.strengths[fit.selection.chosen]) == fit.lasso
    True
    """

    name: str
    strengths: FloatArray
    weights: FloatArray
    rmse: FloatArray
    fold_rmse: FloatArray
    chosen: int
    penalty: Penalty

    def __repr__(self) -> str:
        return format_repr(self, ("name", "strengths", "chosen"))


Selection = PenaltyPath
"""The name in unversioned pickles. No import hook runs before `pickle` looks it up."""


class LossMinimum(NamedTuple):
    """The properties of a non-quadratic loss at its optimum."""

    mean_loss: float
    scale: float
    """The size of a typical residual."""
    tail_fraction: float
    """The fraction of the rows beyond the loss's threshold or, if it has none, below the fit."""
    surrogate: GramStatistics
    """The statistics of a least-squares problem that has the same optimum."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Solution:
    """The optimum. Only `retained`, `full_gram` and `dependencies` refer to dropped terms."""

    method: str
    intercept: bool
    retained: IndexArray
    """The indices of the terms that are neither constant nor dependent on earlier ones."""
    optimum: LinearPredictor
    rss: float
    stats: ColumnStatistics
    """The training rows' statistics, which define the scaling even if `gram` is replaced."""
    gram: GramStatistics | DiagonalGram
    full_gram: GramStatistics | DiagonalGram
    folds: FoldGrams = field(default_factory=dict)
    loss: Loss = field(default_factory=SquaredLoss)
    minimum: LossMinimum | None = None
    penalty: Penalty = Penalty()
    selection: PenaltyPath | None = None
    optimality: float | None = None
    """For an iterative solver, the relative violation of the optimality conditions."""
    inverse_factor: FloatArray | None = None
    """`LeastSquaresSolution.inverse_factor`, where there is no penalty."""
    exact: ExactPredictor | None = None
    dependencies: tuple[Dependency, ...] = ()
    is_minimum_norm: bool = False
    is_singular: bool = False
    """Whether a non-negative fit retains dependent terms, so that other optima may tie with it."""

    @property
    def is_wide(self) -> bool:
        return isinstance(self.gram, DiagonalGram)

    @property
    def is_optimal(self) -> bool:
        return (self.optimality or 0) <= _MAX_OPTIMALITY_ERROR

    def require_gram(self) -> GramStatistics:
        """Return the Gram statistics of a solution that is known not to be wide."""
        assert isinstance(self.gram, GramStatistics)
        return self.gram

    def compute_gram_rss(self, predictor: LinearPredictor) -> float:
        """Return the residual sum of squares of `predictor`, from the Gram statistics."""
        gram = self.require_gram()
        if self.inverse_factor is None or not self.loss.is_quadratic:
            return float(gram.compute_rss(predictor))
        # The optimum's residuals are orthogonal to X, and its own RSS has more digits.
        return self.rss + gram.compute_squared_distance(predictor, self.optimum)

    def build_whitening(self) -> Whitening | None:
        """Return the whitening of the rows, or None for a penalized, wide or singular problem."""
        if self.inverse_factor is None:
            return None
        return Whitening.from_inverse_factor(self.inverse_factor, self.stats, self.intercept)


def sum_residuals(
    dataset: Dataset, predictor: LinearPredictor, scale: float
) -> tuple[float, float]:
    """Return the weighted sums of the residuals and of their squares, in one pass."""

    def sum_block(block: Block) -> FloatArray:
        residuals = block.compute_residuals(predictor, scale)
        weighted = block.apply_weights(residuals)
        return np.array([weighted.sum(), weighted @ residuals])

    total, rss = dataset.reduce(sum_block).tolist()
    return total, rss
