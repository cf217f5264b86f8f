"""The fit whose residuals the checks examine: the optimum of the requested loss and penalty."""

from typing import NamedTuple, Self

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.scan import Scan
from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.linalg.dataset import Block
from slopewise.linalg.factorizations import invert_triangular
from slopewise.linalg.whitening import Whitening
from slopewise.model.linear_model import FitStatistics
from slopewise.pipeline.model_builder import compute_fit_statistics

_MIN_RIDGE = 1e-10
"""Relative to a term's sum of squares. It keeps the Cholesky factor of dependent terms finite."""


class AssessedFit(NamedTuple):
    """An optimum, with what its per-row statistics need. It holds no rows."""

    solution: TableSolution
    whitening: Whitening
    """It gives the leverage of the penalized fit. A term that a lasso removed has a zero row."""
    statistics: FitStatistics
    """Its `parameter_count` is the effective one: the trace of the hat matrix, rounded."""

    @classmethod
    def from_solution(cls, scan: Scan, solution: TableSolution) -> Self | None:
        """Return the fit of `solution`, or None if it is wide or leaves no residuals to examine."""
        if solution.is_wide or solution.is_minimum_norm:
            return None
        statistics = compute_fit_statistics(scan, solution, solution.optimum)
        if any(solution.penalty):
            whitening, slope_count = _build_penalized_whitening(solution)
            other_count = statistics.has_intercept + (statistics.absorbed_count or 0)
            statistics = statistics._replace(parameter_count=max(slope_count + other_count, 1))
        elif (unpenalized_whitening := solution.build_whitening()) is None:
            return None
        else:
            whitening = unpenalized_whitening
        if statistics.degrees_of_freedom < 2 or statistics.is_exact:
            return None
        return cls(solution, whitening, statistics)

    @property
    def residual_scale(self) -> float:
        """The size of a typical weighted residual. Under a robust loss it ignores outliers."""
        if not (minimum := self.solution.minimum):
            return self.statistics.residual_sd
        stats = self.solution.stats
        return float(1.5 * minimum.scale * (stats.weight / stats.count) ** 0.5)

    def compute_residuals(self, block: Block) -> FloatArray:
        """Return the unweighted residuals of `block`."""
        minimum = self.solution.minimum
        scale = minimum.scale if minimum else self.statistics.residual_sd
        return block.compute_residuals(self.solution.optimum, scale)

    def standardize_prediction(self, prediction: FloatArray) -> FloatArray:
        """Return `prediction` in standard units of the target, or 0 if it is constant."""
        stats = self.solution.stats
        variation = np.abs(self.solution.optimum.slopes) @ stats.features.sd
        if not variation > 1e-9 * (stats.target.sd + 1e-4 * abs(stats.target.mean)):
            return np.zeros(len(prediction))
        return np.asarray((prediction - stats.target.mean) / (stats.target.sd or 1.0))

    def compute_scores(self, residuals: FloatArray) -> FloatArray:
        """Return the loss's derivative at `residuals`. Under squared loss it is `residuals`."""
        loss, minimum = self.solution.loss, self.solution.minimum
        if minimum is None:
            return residuals
        # A quantile fit passes through some rows, whose sign is only rounding error.
        is_nonzero = np.abs(residuals) > 1e-9 * minimum.scale
        return np.asarray(loss.derivative(residuals, loss.parameter) * is_nonzero)


def _build_penalized_whitening(solution: TableSolution) -> tuple[Whitening, int]:
    """Return the whitening of a penalized fit, and the effective number of its slopes.

    The hat matrix is X(XᵀWX + ridge)⁻¹XᵀW over the terms that the lasso keeps (Zou, Hastie and
    Tibshirani, 2007).
    """
    slopes, gram = solution.optimum.slopes, solution.require_gram()
    indices: IndexArray = np.arange(len(slopes))
    if not solution.penalty.is_smooth:
        indices = np.flatnonzero(slopes)
        gram = gram.select_features(indices)
    inverse_factor, slope_count = np.zeros((len(slopes), len(slopes))), 0.0
    if len(indices):
        products = gram.compute_cross_products(solution.intercept).xx
        ridges = solution.penalty.ridge * gram.weight * solution.scaling.x_divisor[indices] ** 2
        ridges = np.maximum(ridges, _MIN_RIDGE * products.diagonal())
        active_factor = invert_triangular(
            np.linalg.cholesky(products + np.diag(ridges), upper=True)
        )
        inverse_factor[np.ix_(indices, indices)] = active_factor
        slope_count = len(indices) - ridges @ np.vecdot(active_factor, active_factor)
    whitening = Whitening.from_inverse_factor(inverse_factor, solution.stats, solution.intercept)
    return whitening, round(slope_count)
