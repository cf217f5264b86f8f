"""Estimators of the coefficients' covariance. Each is one file, and is registered here."""

from collections.abc import Callable

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.scan import Scan
from slopewise.inference.covariance.base import CovarianceEstimator
from slopewise.inference.covariance.classical import ClassicalCovariance
from slopewise.inference.influence import LeastSquaresFit
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.model.linear_model import FitStatistics
from slopewise.options import FitOptions
lazy from slopewise.inference.covariance.clustered import ClusteredCovariance
lazy from slopewise.inference.covariance.hc3 import HC3Covariance
lazy from slopewise.inference.covariance.kernel import KernelCovariance
lazy from slopewise.inference.covariance.newey_west import NeweyWestCovariance
lazy from slopewise.inference.covariance.white import HC0Covariance, HC1Covariance, HC2Covariance

COVARIANCE_ESTIMATORS: dict[str, Callable[[], CovarianceEstimator]] = {
    "classical": lambda: ClassicalCovariance(),
    "hc0": lambda: HC0Covariance(),
    "hc1": lambda: HC1Covariance(),
    "hc2": lambda: HC2Covariance(),
    "hc3": lambda: HC3Covariance(),
    "hac": lambda: NeweyWestCovariance(),
    "cluster": lambda: ClusteredCovariance(),
    "kernel": lambda: KernelCovariance(),
}
"""The estimators that a `Loss` may declare, each behind a lambda that imports it on first use."""


def get_covariance_estimator(options: FitOptions) -> CovarianceEstimator | None:
    """Return the requested estimator, or the loss's default. Return None if the loss has none."""
    name = options.requested_covariance or next(iter(options.loss_type.covariances), None)
    return COVARIANCE_ESTIMATORS[name]() if name else None


def estimate_covariance(
    scan: Scan, solution: TableSolution, statistics: FitStatistics
) -> CovarianceEstimate | NoCovariance:
    """Estimate the covariance of the optimum, or give the reason why it has none."""
    if any(solution.penalty):
        return NoCovariance("penalised" if solution.penalty.has_strength else "constrained")
    if (estimator := get_covariance_estimator(solution.options)) is None:
        return NoCovariance(solution.loss.name)
    if solution.is_minimum_norm or not statistics.degrees_of_freedom:
        return NoCovariance("saturated")
    if (whitening := solution.build_whitening()) is None:
        return NoCovariance("wide")
    fit = LeastSquaresFit(whitening, solution.optimum, statistics)
    if solution.options.requested_covariance and solution.loss.is_quadratic and solution.intercept:
        fit = fit.correct_rounded_means(solution.require_gram())
    return estimator.estimate_covariance(scan, solution, fit)
