"""The optimum of a table too wide for a Gram matrix, from products with its rows.

It uses conjugate gradients (Hestenes and Stiefel, 1952) with a Jacobi preconditioner or, for the
lasso and non-negative weights, FISTA.
"""

from typing import Any

import numpy as np
from scipy.sparse.linalg import cg

from slopewise.concurrency.threads import use_single_threaded_blas
from slopewise.linalg.arrays import BoolArray, FloatArray, as_dense
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.dataset import Dataset, InMemoryDataset
from slopewise.linalg.least_squares import solve_minimum_norm
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.scaling import Scaling
from slopewise.losses.penalty import Penalty, compute_kkt_violation
from slopewise.solvers.elastic_net import run_fista
from slopewise.solvers.linear_operator import (
    ScaledDataset,
    build_linear_operator,
    estimate_curvature,
)
from slopewise.solvers.problem import Problem
from slopewise.solvers.solution import Solution, sum_residuals

MAX_PASSES = 10_000


def solve_matrix_free(problem: Problem) -> Solution:
    """Solve a wide least-squares `problem`, with a fixed penalty or none."""
    retained = problem.gram.stats.find_varying(problem.intercept)
    gram, penalty = problem.gram.select_features(retained), problem.penalty.to_penalty()
    is_underdetermined = len(retained) + problem.intercept > gram.count and not penalty.has_strength
    is_minimum_norm = is_underdetermined and not penalty.positive
    dataset = problem.data.select_features(retained).cache_in_memory()
    scaling = problem.build_scaling(gram.stats)
    with use_single_threaded_blas():  # or its idle threads would spin during every pass
        optimum, optimality = _minimize_objective(
            dataset, gram.stats, scaling, penalty, is_minimum_norm
        )
    return Solution(
        method="matrix_free",
        intercept=problem.intercept,
        retained=retained,
        optimum=optimum,
        rss=sum_residuals(dataset, optimum, np.inf)[1],
        stats=gram.stats,
        gram=gram,
        full_gram=problem.gram,
        penalty=penalty,
        optimality=optimality,
        is_minimum_norm=is_minimum_norm,
        is_singular=is_underdetermined and penalty.positive,
    )


def _minimize_objective(
    dataset: Dataset,
    stats: ColumnStatistics,
    scaling: Scaling,
    penalty: Penalty,
    is_minimum_norm: bool,
) -> tuple[LinearPredictor, float]:
    """Return the optimum, and the relative violation of its KKT conditions."""
    intercept = scaling.intercept
    # Centering decouples the slopes from the intercept. The minimum norm is in the table's units.
    divisor = np.ones_like(stats.mean) if is_minimum_norm else scaling.divisor
    centering = Scaling(stats.mean * intercept, divisor, intercept)
    hessian, rhs, norms = _build_equations(dataset, stats, centering, penalty.ridge)
    unit_hessian = _scale_operator(hessian, 1 / norms)
    unit_rhs, lassos = rhs / norms, penalty.lasso / norms
    is_dense = isinstance(dataset, InMemoryDataset) and not dataset.blocks[0].x.is_sparse
    if is_minimum_norm and is_dense:
        point = _solve_dense_minimum_norm(dataset, centering) * norms
    elif not penalty.is_smooth:
        max_eigenvalue = estimate_curvature(unit_hessian).max_eigenvalue
        positive_mask = (np.arange(len(norms)) >= intercept) & penalty.positive
        point = run_fista(unit_hessian, unit_rhs, lassos, positive_mask, max_eigenvalue, MAX_PASSES)
    else:
        start = np.zeros_like(norms)
        if is_minimum_norm:  # from zero and unpreconditioned, the iterates keep the minimum norm
            start = _solve_by_cg(hessian, rhs)
        point = _solve_by_cg(unit_hessian, unit_rhs, start * norms)

    gradient, slopes = unit_hessian @ point - unit_rhs, slice(intercept, None)
    violation = compute_kkt_violation(
        gradient[slopes], point[slopes], lassos[slopes], penalty.positive
    )
    return centering.to_predictor(point / norms), violation / (np.abs(unit_rhs).max() or 1)


def project_onto_row_space(dataset: Dataset, solution: Solution, slopes: FloatArray) -> FloatArray:
    """Return the slopes of minimum norm that fit `dataset` like `slopes`, for a wide `solution`.

    This takes one more solve if the terms are independent, and three if they are not.
    """
    stats, intercept = solution.stats, solution.intercept
    centering = Scaling(stats.mean * intercept, np.ones_like(stats.mean), intercept)
    with use_single_threaded_blas():
        hessian, _, norms = _build_equations(dataset, stats, centering, 0.0)
        unit_hessian = _scale_operator(hessian, 1 / norms)
        # A random vector can be recovered from its product, except in the dependent terms.
        probe = np.random.default_rng(0).standard_normal(len(norms))
        is_dependent = np.abs(_solve_by_cg(unit_hessian, unit_hessian @ probe) - probe) > 1e-6
        if not is_dependent.any():
            return slopes
        # The other terms are left out, since their units could make this solve ill-conditioned.
        theta = np.append(np.zeros(int(intercept)), slopes)
        dependent_hessian = _scale_operator(hessian, is_dependent)
        start = _solve_by_cg(dependent_hessian, dependent_hessian @ theta) + theta * ~is_dependent
        point = _solve_by_cg(unit_hessian, unit_hessian @ (theta * norms), start * norms)
    return centering.to_slopes(point / norms)


def _build_equations(
    dataset: Dataset, stats: ColumnStatistics, centering: Scaling, ridge: float
) -> tuple[Any, FloatArray, FloatArray]:
    """Return the Hessian operator for θ, the right-hand side, and the roots of the diagonal."""
    intercept, features = centering.intercept, stats.features
    hessian, rhs = ScaledDataset(dataset, stats.weight, centering, ridge).build_normal_equations()
    rhs[:intercept] = 0
    diagonal = (features.sd**2 + features.mean**2 * (not intercept)) / centering.x_divisor**2
    return hessian, rhs, np.sqrt(np.append(np.ones(int(intercept)), diagonal + ridge))


def _scale_operator(operator: Any, scales: FloatArray | BoolArray) -> Any:
    """Return `operator` with its rows and its columns multiplied by `scales`."""
    return build_linear_operator(len(scales), lambda vector: operator @ (vector * scales) * scales)


def _solve_by_cg(operator: Any, rhs: FloatArray, start: FloatArray | None = None) -> FloatArray:
    return np.asarray(cg(operator, rhs, start, rtol=1e-11, maxiter=MAX_PASSES)[0])


def _solve_dense_minimum_norm(dataset: Dataset, centering: Scaling) -> FloatArray:
    """Return θ by a factorization, which for so few rows is no larger than the table."""
    xs, ys = [], []
    for block in dataset:
        root_weights = np.sqrt(block.get_weights())
        xs.append((block.x.to_dense() - centering.x_shift) * root_weights[:, None])
        ys.append((as_dense(block.y) - centering.y_shift) * root_weights)
    x, y = np.vstack(xs), np.concatenate(ys)
    slopes = solve_minimum_norm(x, y, 1e-13, len(y) - centering.intercept)
    return np.append(np.zeros(int(centering.intercept)), slopes)
