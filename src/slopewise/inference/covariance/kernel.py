"""Powell's kernel sandwich (1991) for a quantile fit, which allows for unequal variance.

The covariance is τ(1 − τ) H⁻¹ (Σ w²xxᵀ) H⁻¹ with H = Σ w²f xxᵀ, where f is a normal kernel of the
weighted residual. The bandwidth is Hall and Sheather's (1988), as in Koenker (2005).
"""

from functools import partial
from math import pi, sqrt
from statistics import NormalDist

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.scan import Scan
from slopewise.inference.covariance.base import CovarianceEstimator, compute_sandwich_root
from slopewise.inference.influence import LeastSquaresFit
from slopewise.linalg.arrays import FloatArray, as_dense
from slopewise.model.covariance import CovarianceEstimate, NoCovariance


class KernelCovariance(CovarianceEstimator):
    """The estimator for a quantile fit. Its bandwidth is computed from the scan's sample."""

    kind = "kernel"

    def estimate_covariance(
        self, scan: Scan, solution: TableSolution, fit: LeastSquaresFit
    ) -> CovarianceEstimate | NoCovariance:
        assert solution.minimum is not None
        tau, scale = solution.loss.parameter, solution.minimum.scale
        whitening, statistics = fit.whitening, fit.statistics
        if min(tau, 1 - tau) * statistics.row_count < 1 - 1e-9:  # the fit is the rows' envelope
            return NoCovariance("extreme_quantile")
        sample = solution.dataset.row_filter.build_block(scan.sample)
        weights = 1.0 if sample.weights is None else as_dense(sample.weights)
        residuals = weights * sample.compute_residuals(fit.predictor, scale)
        interquartile_range = np.ptp(np.quantile(residuals, [0.25, 0.75]))
        robust_sd = min(residuals.std(ddof=1), interquartile_range / 1.34)
        tie_tolerance = 1e-9 * scale + fit.predictor.estimate_rounding(solution.stats.features.sd)
        if not robust_sd > tie_tolerance * np.median(weights):
            return NoCovariance("ties")
        bandwidth = robust_sd * _compute_bandwidth(tau, statistics.row_count)
        hessian, meat = solution.dataset.reduce(
            partial(_compute_hessian_and_meat, fit, scale, bandwidth)
        )
        if sample.weights is None:
            meat = np.eye(len(whitening.root))  # the whitened rows Q satisfy QᵀQ = I
        if not solution.design.intercept:
            hessian[0, 0] += 1  # makes H invertible; the intercept's row of the root is zero
        bread = np.linalg.solve(hessian, whitening.root.T).T
        root = compute_sandwich_root(bread, tau * (1 - tau) * meat)
        return CovarianceEstimate(self.kind, statistics.degrees_of_freedom, whitening.center, root)


def _compute_bandwidth(tau: float, row_count: int) -> float:
    """Return the Hall–Sheather bandwidth at quantile `tau`, in residual standard deviations."""
    normal = NormalDist()
    z = normal.inv_cdf(tau)
    constant = normal.inv_cdf(0.975) ** 2 * 1.5 * normal.pdf(z) ** 2 / (2 * z * z + 1)
    half_width = (constant / row_count) ** (1 / 3)
    while not half_width < min(tau, 1 - tau):
        half_width /= 2
    return normal.inv_cdf(tau + half_width) - normal.inv_cdf(tau - half_width)


def _compute_hessian_and_meat(
    fit: LeastSquaresFit, scale: float, bandwidth: float, block: TableBlock
) -> FloatArray:
    """Return the whitened H and meat of `block`, stacked. Without weights the meat is left zero."""
    weights = None if block.weights is None else as_dense(block.weights)
    multipliers = (1 if weights is None else weights) / bandwidth
    z = block.compute_residuals(fit.predictor, scale) * multipliers
    near_indices = np.flatnonzero(np.abs(z) < 9)  # beyond 9 bandwidths the kernel is below 1e-17
    root_densities = np.exp(z[near_indices] ** 2 / -4) / sqrt(bandwidth * sqrt(2 * pi))
    row_scales = root_densities if weights is None else root_densities * weights[near_indices]
    sums = np.zeros((2, *fit.whitening.root.shape))
    sums[0] = block.x.take_rows(near_indices).sum_whitened_products(fit.whitening, row_scales)
    if weights is not None:
        sums[1] = block.x.sum_whitened_products(fit.whitening, weights)
    return sums
