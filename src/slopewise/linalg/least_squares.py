"""Exact least squares from Gram statistics, with an estimate of the digits that it lost."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import qr, solve_triangular

from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.linalg.blocks import TARGET, CrossProducts, append_target_index
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.factorizations import compute_qr_triangle, invert_triangular
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.linear_predictor import LinearPredictor


class Dependency(NamedTuple):
    """A term that equals `constant` + Σ coefficient · other term, in every row."""

    term: int
    constant: float
    coefficients: dict[int, float]


class LeastSquaresSolution(NamedTuple):
    predictor: LinearPredictor
    """It has a slope for every term, which is zero for those not retained."""
    retained: IndexArray
    rss: float
    inverse_factor: FloatArray | None = None
    """An upper triangle U, with UUᵀ = the inverse of the retained terms' cross-products."""
    error_amplification: float = 1.0
    """The approximate relative error of the scaled slopes, in units of machine epsilon."""
    dependencies: tuple[Dependency, ...] = ()
    is_minimum_norm: bool = False

    def to_minimum_norm(self, stats: ColumnStatistics, intercept: bool) -> LeastSquaresSolution:
        """Return the minimum-norm solution for the columns of `stats`, which drops no dependent."""
        if not self.dependencies:
            return self
        slopes = project_slopes(self.predictor.slopes, self.dependencies)
        predictor = self.predictor.replace_slopes(slopes, stats.features.mean * intercept)
        varying = stats.find_varying(intercept)
        return LeastSquaresSolution(predictor, varying, self.rss, is_minimum_norm=True)


def solve_least_squares(
    gram: GramStatistics, intercept: bool, deferred_terms: Sequence[int] = ()
) -> LeastSquaresSolution:
    """Return the optimum. With more coefficients than rows, it is the one of minimum norm.

    Otherwise dependent terms are dropped, as `solve_by_qr` describes for `deferred_terms`.
    """
    if not gram.is_rotated and (solution := solve_by_cholesky(gram, intercept)):
        return solution
    varying, max_rank = gram.stats.find_varying(intercept), gram.count - intercept
    if len(varying) <= max_rank:
        return solve_by_qr(gram, intercept, deferred_terms)
    factor, factor_error = _build_factor(gram, intercept)
    slopes = np.zeros(gram.feature_count)
    x, y = factor[:, varying], factor[:, TARGET]
    slopes[varying] = solve_minimum_norm(x, y, factor_error, max_rank)
    predictor = gram.build_predictor(slopes, intercept)
    rss = float(gram.compute_rss(predictor))
    return LeastSquaresSolution(predictor, varying, rss, is_minimum_norm=True)


def solve_by_cholesky(gram: GramStatistics, intercept: bool) -> LeastSquaresSolution | None:
    """Solve the normal equations XᵀWXβ = XᵀWy. Return None if κ(X)² would leave no digit."""
    retained = gram.stats.find_varying(intercept)
    xx, xy, yy = gram.select_features(retained).compute_cross_products(intercept)
    diagonal = xx.diagonal()
    if not diagonal.min(initial=1) > 0:
        return None
    norms = np.sqrt(diagonal)
    correlations = xx / norms
    correlations /= norms[:, None]
    try:
        inverse_factor = invert_triangular(np.linalg.cholesky(correlations, upper=True))
    except np.linalg.LinAlgError:
        return None
    inflation_sum = float(np.vdot(inverse_factor, inverse_factor))  # Σ variance inflation factors
    amplification = inflation_sum * gram.centering_amplification
    noise = _compute_rounding_norms(gram)[retained] / norms
    if not amplification < 1e13 or (noise @ np.abs(inverse_factor)).max(initial=0) >= 1:
        return None
    explained = (xy / norms) @ inverse_factor
    scaled_slopes = inverse_factor @ explained
    slopes = np.zeros(gram.feature_count)
    slopes[retained] = scaled_slopes / norms
    return LeastSquaresSolution(
        gram.build_predictor(slopes, intercept),
        retained,
        max(float(yy - explained @ explained), 0.0),
        inverse_factor / norms[:, None],
        amplification * (1 + _compute_ratio_to_slopes(yy, scaled_slopes)),
    )


def _build_factor(gram: GramStatistics, intercept: bool) -> tuple[FloatArray, float]:
    """Return F, with FᵀF = `gram.compute_cross_products(intercept)`, and its relative error."""
    stats, factor = gram.stats, gram.factor
    if not intercept:
        factor = np.vstack([factor, np.sqrt(stats.weight) * stats.mean])
    return factor, 1e-13 if gram.is_rotated else 1e-7


def solve_by_qr(
    gram: GramStatistics, intercept: bool, deferred_terms: Sequence[int] = ()
) -> LeastSquaresSolution:
    """Solve by a QR of the Gram factor, dropping constant terms and those that earlier ones span.

    The indices in `deferred_terms` count as later than all others. Rank is decided here alone, on
    columns of unit norm.
    """
    factor, factor_error = _build_factor(gram, intercept)
    varying = gram.stats.find_varying(intercept)
    norms = np.maximum(np.linalg.norm(factor, axis=0), 1e-300)
    factor = factor / norms
    # An exact dependency leaves only the rounding of the values and of the factor.
    with np.errstate(over="ignore"):  # a constant column is all noise
        noise = _compute_rounding_norms(gram) / norms + factor_error
    order = varying[np.argsort(np.isin(varying, deferred_terms), stable=True)]
    retained = np.sort(order[_find_independent_columns(factor[:, order], noise[order])])
    triangle = compute_qr_triangle(factor[:, append_target_index(retained)])
    r_xx, r_xy, residual_norm = CrossProducts.from_matrix(triangle)
    inverse_factor = np.linalg.inv(r_xx)  # too ill-conditioned for `invert_triangular`
    scaled_slopes = inverse_factor @ r_xy
    slopes = np.zeros(gram.feature_count)
    slopes[retained] = scaled_slopes * norms[TARGET] / norms[retained]

    dependencies = []
    if len(dependent := np.setdiff1d(varying, retained)):
        q = np.linalg.qr(factor[:, retained]).Q
        scaled_coefficients = inverse_factor @ (q.T @ factor[:, dependent])
        for term, scaled in zip(dependent.tolist(), scaled_coefficients.T, strict=True):
            is_involved = np.abs(scaled) > max(1e-7, 10 * noise[term])
            coefficients = (scaled * norms[term] / norms[retained])[is_involved]
            dependencies.append(_build_dependency(gram, term, retained[is_involved], coefficients))
    condition = float(np.linalg.norm(inverse_factor))
    residual_ratio = _compute_ratio_to_slopes(residual_norm**2, scaled_slopes)
    return LeastSquaresSolution(
        gram.build_predictor(slopes, intercept),
        retained,
        float(residual_norm * norms[TARGET]) ** 2,
        inverse_factor / norms[retained, None],
        condition * (1 + condition * residual_ratio),
        tuple(dependencies),
    )


def _build_dependency(
    gram: GramStatistics, term: int, others: IndexArray, coefficients: FloatArray
) -> Dependency:
    """Complete a dependency with its constant, which is set to zero if it is only rounding."""
    features = gram.stats.features
    contributions = features.mean[others] * coefficients
    constant = float(features.mean[term] - contributions.sum())
    tolerance = max(1e-9, 20 * np.max(gram.basis.resolution))
    if abs(constant) < tolerance * (abs(contributions).sum() + features.sd[term]):
        constant = 0.0
    return Dependency(
        term, constant, dict(zip(others.tolist(), coefficients.tolist(), strict=True))
    )


def project_slopes(slopes: FloatArray, dependencies: Sequence[Dependency]) -> FloatArray:
    """Return the slopes of minimum norm that fit like `slopes`, given the terms' `dependencies`."""
    null_vectors = np.zeros((len(slopes), len(dependencies)))
    for vector, (term, _, coefficients) in zip(null_vectors.T, dependencies, strict=True):
        vector[[term, *coefficients]] = -1, *coefficients.values()
    null_vectors /= np.linalg.norm(null_vectors, axis=0)
    return slopes - null_vectors @ np.linalg.lstsq(null_vectors, slopes)[0]


def solve_minimum_norm(x: FloatArray, y: FloatArray, tolerance: float, max_rank: int) -> FloatArray:
    """Return the minimum-norm solution of `x` β ≈ `y`, by an SVD for the rank and a QR of xᵀ."""
    norms = np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    svd = np.linalg.svd(compute_qr_triangle((x / norms).T).T, full_matrices=False)
    directions = svd.U[:, : min((tolerance * svd.S[0] < svd.S).sum(), max_rank)]
    # Householder QR is accurate row by row if it pivots and the largest rows come first.
    order = np.argsort(-norms)
    q, triangle, pivots = qr(x[:, order].T @ directions, mode="economic", pivoting=True)
    slopes = np.empty(len(norms))
    slopes[order] = q @ solve_triangular(triangle, (y @ directions)[pivots], trans="T")
    return slopes


def _compute_rounding_norms(gram: GramStatistics) -> FloatArray:
    """Return the norm of each column's rounding errors."""
    stats = gram.stats
    return np.asarray(np.hypot(stats.mean, stats.sd) * gram.basis.resolution * stats.weight**0.5)


def _compute_ratio_to_slopes(sum_of_squares: float, scaled_slopes: FloatArray) -> float:
    """Return √`sum_of_squares` over the slopes' norm, capped for a target that nothing explains."""
    norm = max(float(sum_of_squares), 0.0) ** 0.5
    return float(norm / max(float(scaled_slopes @ scaled_slopes) ** 0.5, 1e-3 * norm, 1e-300))


def _find_independent_columns(matrix: FloatArray, noise: FloatArray) -> list[int]:
    """Return, by Gram–Schmidt, the columns further than `noise` from the earlier ones' span."""
    column_count = matrix.shape[1]
    triangle = compute_qr_triangle(matrix)
    has_full_diagonal = column_count <= len(triangle) and (abs(triangle.diagonal()) > noise).all()
    if has_full_diagonal and (noise @ np.abs(invert_triangular(triangle)) < 1).all():
        return list(range(column_count))

    independent: list[int] = []
    basis = np.zeros((column_count, len(triangle)))
    inverse = np.zeros((column_count, column_count))
    for index, column in enumerate(triangle.T):
        rank = len(independent)
        projections = basis[:rank] @ column
        residual = column - projections @ basis[:rank]
        residual -= (basis[:rank] @ residual) @ basis[:rank]  # reorthogonalize once
        norm, coefficients = np.linalg.norm(residual), inverse[:rank, :rank] @ projections
        if norm > noise[index] + np.abs(coefficients) @ noise[independent]:
            basis[rank] = residual / norm
            inverse[: rank + 1, rank] = np.append(-coefficients, 1) / norm
            independent.append(index)
    return independent
