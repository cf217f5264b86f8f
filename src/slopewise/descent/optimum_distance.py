"""The distance of a descent's coefficients from the optimum, in standard errors."""

from math import inf

from slopewise.dataset.problem import TableSolution
lazy from slopewise.descent.run import Descent

STANDARD_ERROR_TOLERANCE = 0.1
"""Up to this distance a descent gets no warning, and has the optimum's standard errors."""


def is_close_enough(descent: Descent, solution: TableSolution) -> bool:
    """Return whether the standard errors of `solution` also apply to the result of `descent`."""
    return (
        solution.is_optimal
        and _has_residual_variance(descent, solution)
        and compute_standard_error_distance(descent, solution) <= STANDARD_ERROR_TOLERANCE
    )


def _has_residual_variance(descent: Descent, solution: TableSolution) -> bool:
    """Return whether the optimum leaves residuals from which standard errors can be estimated."""
    stats = solution.stats
    is_exact = solution.rss <= 1e-12 * stats.weight * stats.target.sd**2
    return stats.count > len(descent.theta) and not is_exact


def compute_standard_error_distance(descent: Descent, solution: TableSolution) -> float:
    """Return a bound on how many standard errors any coefficient is from the optimum.

    It is the Mahalanobis distance, whose square is the excess loss in units of the error variance.
    If the fit is exact, a relative error of 1% in the coefficients counts as one standard error.
    """
    if descent.has_diverged:
        return inf
    if not _has_residual_variance(descent, solution):
        return 100 * descent.distance
    dof = solution.stats.count - len(descent.theta)
    return float((max(descent.excess, 0) * dof) ** 0.5)
