"""A check of whether the coefficients are optimal, and of how much any error matters."""

from collections.abc import Iterator

from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Finding, Severity
from slopewise.diagnostics.verdict import (
    format_optimality_warning,
    suggest_learning_rate_remedy,
)
lazy from slopewise.descent.optimum_distance import (
    STANDARD_ERROR_TOLERANCE,
    compute_standard_error_distance,
)
lazy from slopewise.descent.run import Descent


def check_convergence(context: AssessmentContext) -> Iterator[Finding]:
    """Yield a finding if the requested descent missed the optimum, and one if the solver did."""
    descent, solution = context.result.requested_descent, context.result.solution
    if descent and not descent.converged:
        yield from _check_unconverged_descent(context, descent)
    if not solution.is_optimal:
        yield Finding("not_converged", format_optimality_warning(solution), "bad")


def _check_unconverged_descent(context: AssessmentContext, descent: Descent) -> Iterator[Finding]:
    """Yield a finding unless `descent` stopped within `STANDARD_ERROR_TOLERANCE` of the optimum."""
    options = context.options
    remedy = suggest_learning_rate_remedy(descent, options)
    remedy_options = remedy.options if remedy else {"iterations": None, "epochs": None}
    if descent.has_diverged:
        yield Finding("diverged", context.verdict, "bad", remedy_options)
        return
    distance = compute_standard_error_distance(descent, context.result.solution)
    if distance > STANDARD_ERROR_TOLERANCE:
        if not remedy and options.iterations is None and options.epochs is None:
            remedy_options = None  # there is no step limit to remove
        severity: Severity = "caution" if distance <= 1 else "bad"
        yield Finding("not_converged", context.verdict, severity, remedy_options)
