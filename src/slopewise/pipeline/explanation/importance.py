"""The decrease in R² when all terms of a variable are removed, from the Gram statistics alone."""

from typing import NamedTuple

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.inference.coefficients import RANK_TOLERANCE
from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.linalg.factorizations import compute_qr_triangle, invert_triangular
from slopewise.linalg.gram import GramStatistics
from slopewise.pipeline.explanation.surface import ResponseSurface

_JITTER = 1e-10
"""Added to a unit diagonal, since the active terms of a lasso may be linearly dependent."""


class _QuadraticObjective(NamedTuple):
    """The objective around its optimum, as a function of the slopes of the active terms."""

    active_indices: IndexArray
    inverse_root: FloatArray
    """U, with UUᵀ the inverse of XᵀWX + diag(`ridge_diagonal`)."""
    ridge_diagonal: FloatArray | None = None
    """None without a penalty."""
    residual_products: FloatArray | None = None
    """XᵀW(y − ŷ), which only a penalty makes non-zero."""

    def compute_penalty_changes(self, slope_changes: FloatArray) -> FloatArray:
        """Return the part of the objective's increase that is not RSS, for each row of changes."""
        assert self.ridge_diagonal is not None and self.residual_products is not None
        ridge_part = slope_changes**2 @ self.ridge_diagonal
        return np.asarray(ridge_part + 2 * slope_changes @ self.residual_products)


def compute_r2_drops(surface: ResponseSurface, solution: TableSolution) -> FloatArray:
    """Return the decrease in R² without each of `surface.variables`.

    For least squares and ridge it equals that of a refit. The lasso's refit keeps the other active
    terms and their signs. For another loss, the other terms replace the variable's contribution to
    the prediction by least squares. If XᵀWX is unavailable or singular, they are not adjusted.
    """
    slopes = solution.optimum.slopes
    if objective := _build_objective(solution):
        increases = _compute_rss_increases(surface, objective, slopes)
    else:
        increases = solution.stats.weight * (slopes * solution.stats.features.sd) ** 2
        if not surface.design.is_identity:
            groups = map(surface.get_fitted_indices, surface.variables)
            increases = np.array([increases[group].sum() for group in groups])
    return increases / (surface.model.statistics.tss or np.inf)


def _build_objective(solution: TableSolution) -> _QuadraticObjective | None:
    """Return the objective of `solution`, or None if it is wide or has no unique optimum."""
    slopes, penalty, full_gram = solution.optimum.slopes, solution.penalty, solution.full_gram
    if solution.inverse_factor is not None:
        return _QuadraticObjective(np.arange(len(slopes)), solution.inverse_factor)
    if not isinstance(full_gram, GramStatistics) or solution.is_minimum_norm:
        return None
    active = np.arange(len(slopes)) if penalty.is_smooth else np.flatnonzero(slopes)
    if not len(active):
        return None
    gram = full_gram.select_features(solution.retained[active])
    xx, xy, _yy = gram.compute_cross_products(solution.intercept)
    ridge_diagonal = penalty.ridge * gram.weight * solution.scaling.x_divisor[active] ** 2
    norms = np.sqrt(xx.diagonal() + ridge_diagonal)
    hessian = xx / np.outer(norms, norms)
    np.fill_diagonal(hessian, 1 + _JITTER)
    try:
        inverse_root = invert_triangular(np.linalg.cholesky(hessian, upper=True)) / norms[:, None]
    except np.linalg.LinAlgError:
        return None
    if not solution.loss.is_quadratic:
        return _QuadraticObjective(active, inverse_root)
    return _QuadraticObjective(active, inverse_root, ridge_diagonal, xy - xx @ slopes[active])


def _compute_rss_increases(
    surface: ResponseSurface,
    objective: _QuadraticObjective,
    slopes: FloatArray,
) -> FloatArray:
    """Return the increase in RSS without the terms of each variable, once the rest adjust."""
    root, is_penalized = objective.inverse_root, objective.ridge_diagonal is not None
    active_slopes = slopes[objective.active_indices]
    multipliers = active_slopes / np.vecdot(root, root)
    single_increases = active_slopes * multipliers
    if is_penalized:
        single_increases -= objective.compute_penalty_changes(-multipliers[:, None] * root @ root.T)

    positions = {index: row for row, index in enumerate(objective.active_indices.tolist())}
    has_dependencies = bool(len(surface.dependencies))
    increases = np.zeros(len(surface.variables))
    for variable_index, name in enumerate(surface.variables):
        rows = [positions[index] for index in surface.term_indices[name] if index in positions]
        if len(rows) == 1 and not has_dependencies:
            increases[variable_index] = single_increases[rows[0]]
        elif rows:
            triangle = compute_qr_triangle(root[rows].T)
            whitened = np.linalg.solve(triangle.T, active_slopes[rows])
            if (substitutes := _find_substitutes(surface, name)).any():
                basis = np.linalg.solve(triangle.T, substitutes)
                basis /= np.linalg.norm(basis, axis=0)
                whitened -= basis @ np.linalg.lstsq(basis, whitened, RANK_TOLERANCE)[0]
            increases[variable_index] = whitened @ whitened
            if is_penalized:
                changes = -root @ (np.linalg.solve(triangle, whitened) @ root[rows])
                increases[variable_index] -= objective.compute_penalty_changes(changes)
    return increases


def _find_substitutes(surface: ResponseSurface, variable: str) -> FloatArray:
    """Return, as columns, the combinations of the terms of `variable` that dropped terms span.

    A dropped term that does not read `variable` would enter a refit without it.
    """
    term_count = len(surface.design.terms)
    dependencies = surface.dependencies[:, surface.term_indices[variable]]
    is_fitted = np.less(surface.term_indices[variable], term_count)
    weights = dependencies[:, is_fitted]
    return weights[weights.any(axis=1) & ~dependencies[:, ~is_fitted].any(axis=1)].T
