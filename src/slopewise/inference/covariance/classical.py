"""The classical covariance s²(XᵀWX)⁻¹, for independent errors of variance s² / weight."""

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.scan import Scan
from slopewise.inference.covariance.base import CovarianceEstimator
from slopewise.inference.influence import LeastSquaresFit
from slopewise.model.covariance import CovarianceEstimate


class ClassicalCovariance(CovarianceEstimator):
    """The estimator for homoskedastic errors. It needs no pass over the rows."""

    kind = "classical"

    def estimate_covariance(
        self, scan: Scan, solution: TableSolution, fit: LeastSquaresFit
    ) -> CovarianceEstimate:
        dof = fit.statistics.degrees_of_freedom
        root = fit.whitening.root * (solution.rss / dof) ** 0.5
        return CovarianceEstimate(self.kind, dof, fit.whitening.center, root)
