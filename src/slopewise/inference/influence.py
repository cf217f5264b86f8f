"""Leverage and influence in closed form (Belsley, Kuh and Welsch, 1980; Cook, 1977)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.dataset import Block
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.whitening import WhitenedRows, Whitening
from slopewise.model.linear_model import FitStatistics


class Influence(NamedTuple):
    """The influence measures of each row."""

    leverage: FloatArray
    studentised: FloatArray
    """Each residual, divided by the standard deviation estimated from the other rows."""
    cook: FloatArray


class LeastSquaresFit(NamedTuple):
    """The part of a fit that per-row computations need. It holds no rows."""

    whitening: Whitening
    predictor: LinearPredictor
    statistics: FitStatistics
    mean_residual: float = 0.0
    """What rounding the predictor's anchor value added to every residual."""

    def correct_rounded_means(self, gram: GramStatistics) -> LeastSquaresFit:
        """Return the fit with an intercept, as if its center and anchor value were exact.

        Where a mean is far larger than the spread, their rounding would show in a sandwich.
        """
        center, root = self.whitening.center, self.whitening.root.copy()
        root[0] -= ((gram.basis.x_origin - center) + gram.x_offset) @ root[1:]
        mean_residual = float(gram.compute_mean_residual(self.predictor))
        return self._replace(
            whitening=self.whitening._replace(root=root), mean_residual=mean_residual
        )

    def compute_residuals(self, block: Block) -> FloatArray:
        residuals = block.compute_residuals(self.predictor, self.statistics.residual_sd)
        if self.mean_residual:
            residuals -= self.mean_residual
        return residuals

    def compute_weighted_residuals(self, block: Block) -> FloatArray:
        """Return each row's residual times the square root of its weight."""
        residuals = self.compute_residuals(block)
        if (root_weights := block.compute_root_weights()) is not None:
            residuals *= root_weights
        return residuals

    def iter_whitened(self, block: Block) -> Iterator[WhitenedRows]:
        """Yield the block's rows of Q, a chunk at a time."""
        return block.x.iter_whitened(self.whitening, block.compute_root_weights())

    def compute_influence(self, block: Block) -> Influence:
        """Return the influence measures of the rows of `block`."""
        leverages = [chunk.compute_leverage() for chunk in self.iter_whitened(block)]
        residuals = self.compute_weighted_residuals(block)
        return compute_influence_measures(np.concatenate(leverages), residuals, self.statistics)


def compute_influence_measures(
    leverage: FloatArray, residuals: FloatArray, statistics: FitStatistics
) -> Influence:
    """Compute the measures from weighted `residuals` e. Cook's distance is e²h / (ps²(1 − h)²)."""
    dof, complement = statistics.degrees_of_freedom, compute_leverage_complement(leverage)
    internal_squares = residuals**2 * (dof / (statistics.rss or np.inf)) / complement
    external_squares = internal_squares * (dof - 1) / np.maximum(dof - internal_squares, 1e-12)
    cook = internal_squares * leverage / complement / statistics.unabsorbed_count
    return Influence(leverage, np.copysign(np.sqrt(external_squares), residuals), cook)


def compute_leverage_complement(leverage: FloatArray) -> FloatArray:
    """Return 1 − `leverage`, or infinity for a row that the fit must pass through."""
    return np.where(leverage < 1 - 1e-10, 1 - leverage, np.inf)
