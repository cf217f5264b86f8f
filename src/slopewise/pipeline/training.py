"""One fit from start to finish: scan, solve, descend if requested, and estimate the covariance."""

from collections.abc import Callable
from functools import partial

from slopewise.dataset.problem import TableSolution, solve_scan
from slopewise.dataset.scan import Scan
from slopewise.dataset.scan_plan import FitScope, ScanPlan
from slopewise.errors import DataError
from slopewise.formula.terms.expressions import Expression
from slopewise.inference.covariance import estimate_covariance
from slopewise.io.table import SchemaChangedError, Table
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.options import FitOptions
from slopewise.pipeline.model_builder import build_model, compute_fit_statistics
from slopewise.pipeline.result import FitResult
from slopewise.text import quote_text
lazy from slopewise.descent import optimum_distance
lazy from slopewise.descent.convergence import COEFFICIENT_TOLERANCE
lazy from slopewise.descent.run import run_descent

_MAX_PASSES_PER_PLAN = 8


def fit_table(table: Table, options: FitOptions, scope: FitScope) -> FitResult:
    """Fit the rows of `table` that `scope` selects."""
    return build_result(
        *scan_until_stable(table, options, scope, partial(solve_or_revise, options))
    )


def build_result(scan: Scan, solution: TableSolution) -> FitResult:
    """Run any requested descent, estimate the covariance, and build the model of `solution`."""
    options = solution.options
    if not solution.design.terms and not solution.intercept:
        raise DataError(
            "Every feature is zero, so nothing can explain {target}.",
            code="all_features_zero",
            target=quote_text(solution.design.target),
        )

    # A descent that was requested, and did not diverge, gives the answer.
    descent, predictor, is_converged = None, solution.optimum, solution.is_optimal
    if options.requests_descent:
        needs_rows = options.is_stochastic or solution.minimum or solution.is_wide
        dataset = solution.dataset
        descent = run_descent(
            solution, dataset.cache_in_memory(solution.stats.count) if needs_rows else dataset
        )
        predictor = predictor if descent.has_diverged else descent.predictor
        is_converged = not descent.has_diverged and descent.distance <= COEFFICIENT_TOLERANCE

    statistics = compute_fit_statistics(scan, solution, predictor)
    covariance: CovarianceEstimate | NoCovariance = NoCovariance("not_converged")
    if is_converged:
        covariance = estimate_covariance(scan, solution, statistics)
    elif descent and optimum_distance.is_close_enough(descent, solution):
        optimum_statistics = compute_fit_statistics(scan, solution, solution.optimum)
        covariance = estimate_covariance(scan, solution, optimum_statistics)
    model = build_model(scan, solution, predictor, statistics, covariance)
    return FitResult(scan, solution, model, predictor, descent)


def scan_until_stable[T](
    table: Table,
    options: FitOptions,
    scope: FitScope,
    finish: Callable[[Scan, FitScope], T | FitScope],
    build_plan: Callable[[Table, FitOptions, FitScope], ScanPlan] = ScanPlan.from_head,
) -> T:
    """Scan `table` until a pass agrees with its plan, and return what `finish` makes of that scan.

    This is the fit's only retry loop. A pass is repeated if it revised the plan, and planning
    starts again if the table's schema changed or `finish` returned another scope.
    """
    max_plans = 4 * (len(table.columns) + 1) * (len(table.paths) + 1)  # a few for each column
    plan = None
    for _ in range(max_plans * _MAX_PASSES_PER_PLAN):
        try:
            plan = plan or build_plan(table, options, scope)
            scan = plan.try_scan()
        except SchemaChangedError as change:
            table, plan = change.table, None
            continue
        if scan is not None:
            if not isinstance(result := finish(scan, scope), FitScope):
                return result
            scope, plan = result, None
        elif plan.pass_count == _MAX_PASSES_PER_PLAN:
            break
    raise DataError(
        "{table} gives different rows on each reading. Save it to a file first.",
        code="unstable_table",
        table=table.name,
    )


def solve_or_revise(
    options: FitOptions, scan: Scan, scope: FitScope
) -> tuple[Scan, TableSolution] | FitScope:
    """Return the scan with its solution, or a revised scope if some powers must not be centered."""
    solution = solve_scan(scan, options)
    if bases := _find_unsafely_centered_bases(scan, solution):
        return scope._replace(raw_powers=scope.raw_powers | bases)
    return scan, solution


def _find_unsafely_centered_bases(scan: Scan, solution: TableSolution) -> frozenset[Expression]:
    """Return the bases whose centering changed the model: a power is dropped or in a dependency."""
    if not (centered_powers := scan.dataset.design.centered_powers):
        return frozenset()
    involved = {term for dependency in solution.dependencies for term in dependency.coefficients}
    independent = set() if solution.is_minimum_norm else set(solution.retained.tolist()) - involved
    return frozenset(
        base for base, indices in centered_powers.items() if not independent >= {*indices.values()}
    )
