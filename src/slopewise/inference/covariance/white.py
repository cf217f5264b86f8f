"""White's sandwich (1980) and two of its corrections (MacKinnon and White, 1985).

The meat is Σ xxᵀr². HC1 multiplies it by n / (n − p), and HC2 divides each r² by 1 − leverage.
"""

from functools import partial

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.scan import Scan
from slopewise.inference.covariance.base import CovarianceEstimator, compute_sandwich_root
from slopewise.inference.influence import LeastSquaresFit, compute_leverage_complement
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.dataset import Block
from slopewise.model.covariance import CovarianceEstimate


class HC0Covariance(CovarianceEstimator):
    """The uncorrected sandwich. Subclasses override `compute_meat`."""

    kind = "HC0"

    def estimate_covariance(
        self, scan: Scan, solution: TableSolution, fit: LeastSquaresFit
    ) -> CovarianceEstimate:
        meat = solution.dataset.reduce(partial(self.compute_meat, fit))
        root = compute_sandwich_root(fit.whitening.root, meat)
        dof = fit.statistics.degrees_of_freedom
        return CovarianceEstimate(self.kind, dof, fit.whitening.center, root)

    def compute_meat(self, fit: LeastSquaresFit, block: Block) -> FloatArray:
        """Return the whitened meat of `block`."""
        residuals = fit.compute_residuals(block)
        return block.x.sum_whitened_products(fit.whitening, block.apply_weights(residuals))


class HC1Covariance(HC0Covariance):
    """The sandwich corrected for the residual degrees of freedom."""

    kind = "HC1"

    def compute_meat(self, fit: LeastSquaresFit, block: Block) -> FloatArray:
        row_count = fit.statistics.row_count - (fit.statistics.singleton_count or 0)
        return super().compute_meat(fit, block) * (row_count / fit.statistics.degrees_of_freedom)


class HC2Covariance(HC0Covariance):
    """The sandwich corrected for the leverage of each row."""

    kind = "HC2"

    def compute_meat(self, fit: LeastSquaresFit, block: Block) -> FloatArray:
        residuals = fit.compute_weighted_residuals(block)
        meat = np.zeros_like(fit.whitening.root)
        for chunk in fit.iter_whitened(block):
            complement = compute_leverage_complement(chunk.compute_leverage())
            deviations = residuals[chunk.rows] / np.sqrt(complement)
            # A row of leverage 1 has a zero residual but not a zero error, so use the pooled one.
            deviations[np.isinf(complement)] = fit.statistics.residual_sd
            meat += chunk.sum_outer_products(deviations)
        return meat
