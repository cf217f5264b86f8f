"""Least squares, with as many passes as the table's conditioning requires.

The first attempt is Cholesky on the Gram matrix. If that lost digits, a preconditioned pass follows
and, if that is not enough, iterative refinement.
"""

from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from slopewise.linalg.arrays import as_dense
from slopewise.linalg.blocks import FEATURES, TARGET
from slopewise.linalg.dataset import Block
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.linalg.least_squares import (
    LeastSquaresSolution,
    solve_by_cholesky,
    solve_by_qr,
    solve_least_squares,
)
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.tiling import CACHE_CELLS, iter_row_chunks
from slopewise.solvers.preconditioning import (
    is_small,
    recompute_dominated_folds,
    recompute_preconditioned,
    should_keep_codes,
)
from slopewise.solvers.problem import Problem
from slopewise.solvers.refinement import (
    ExactPredictor,
    FractionArray,
    compute_residual_sums,
    refine_solution,
)
from slopewise.solvers.solution import Solution, sum_residuals
from slopewise.thresholds import get_thresholds


class _AmplificationLimits(NamedTuple):
    """The factors by which rounding errors of 1e-16 may grow before a further pass is made."""

    slopes: float
    rss: float


_SMALL_LIMITS = _AmplificationLimits(1e3, 1e3)  # passes are cheap, so keep 13 digits
_LARGE_LIMITS = _AmplificationLimits(5e4, 2e5)  # 10 digits in the scaled slopes, and 8 in the RSS
_EXACT_FIT_RATIO = 1e-20
"""An RSS below this fraction of the total sum of squares is only rounding."""


def solve_direct(problem: Problem, gram: GramStatistics) -> Solution:
    """Solve an unpenalized least-squares `problem`, whose Gram statistics are `gram`."""
    data, folds, structure, intercept = (
        problem.data,
        problem.folds,
        problem.structure,
        problem.intercept,
    )
    limits = get_amplification_limits(gram)
    fit = solve_by_cholesky(gram, intercept)
    is_coded = should_keep_codes(structure, gram)
    if (
        fit is not None
        and len(folds) == 1
        and is_coded
        and limits.slopes < fit.error_amplification < get_thresholds().max_correctable_amplification
    ):
        fit = _correct_by_residuals(problem, fit, gram)
    elif (
        fit is None
        or fit.error_amplification > limits.slopes
        or (len(folds) > 1 and _compute_cancellation(fit, gram) > _LARGE_LIMITS.rss)
    ):
        folds, gram = recompute_preconditioned(data, structure, gram)
        fit = _solve_preconditioned(problem, gram)
        # Codes are not rotated, so a rare level's coefficients may still have lost digits.
        if is_coded and fit.inverse_factor is not None and fit.error_amplification > limits.slopes:
            fit = _correct_by_residuals(problem, fit, gram)
    elif _compute_cancellation(fit, gram) > limits.rss:
        total, rss = sum_residuals(data.dataset, fit.predictor, (fit.rss / gram.weight) ** 0.5)
        fit = fit._replace(rss=max(rss - intercept * total**2 / gram.weight, 0.0))
    folds = recompute_dominated_folds(data, structure, folds, gram)

    retained, rss, exact = fit.retained, fit.rss, None
    origin, anchor_value, slopes = fit.predictor
    optimum = LinearPredictor(origin[retained], anchor_value, slopes[retained])
    if fit.inverse_factor is not None and _needs_refinement(problem, fit, gram):
        dataset = data.select_features(retained).dataset

        def compute_sums(predictor: ExactPredictor) -> FractionArray:
            return dataset.reduce(partial(_compute_exact_sums, predictor))

        tolerance = 1e-21 if is_small(gram) else 1e-12
        exact, rss = refine_solution(fit, gram, intercept, compute_sums, tolerance)
        optimum = exact.to_predictor()
    retained_gram = gram.select_features(retained)
    return Solution(
        method="direct",
        intercept=intercept,
        retained=retained,
        optimum=optimum,
        rss=rss,
        stats=retained_gram.stats,
        gram=retained_gram,
        full_gram=gram,
        folds={number: fold.select_features(retained) for number, fold in folds.items()},
        inverse_factor=fit.inverse_factor,
        exact=exact,
        dependencies=fit.dependencies,
        is_minimum_norm=fit.is_minimum_norm,
    )


def get_amplification_limits(gram: GramStatistics) -> _AmplificationLimits:
    return _SMALL_LIMITS if is_small(gram) else _LARGE_LIMITS


def is_gram_accurate(gram: GramStatistics, intercept: bool) -> bool:
    """Return whether `gram` gives the least-squares slopes and RSS with no further pass."""
    limits = get_amplification_limits(gram)
    fit = solve_by_cholesky(gram, intercept)
    return (
        fit is not None
        and fit.error_amplification <= limits.slopes
        and _compute_cancellation(fit, gram) <= limits.rss
    )


def _solve_preconditioned(problem: Problem, gram: GramStatistics) -> LeastSquaresSolution:
    """Solve from a preconditioned `gram`. If the optimum is not unique, choose which to return."""
    intercept, baseline_indices = problem.intercept, problem.structure.baseline_indices
    fit = solve_least_squares(gram, intercept, baseline_indices)
    if fit.rss > _EXACT_FIT_RATIO * gram.compute_cross_products(intercept).yy:
        if fit.is_minimum_norm and not problem.loss.is_smooth:  # a vertex needs independent terms
            return solve_by_qr(gram, intercept, baseline_indices)
    elif fit.dependencies and _has_too_few_distinct_rows(problem, gram):
        return fit.to_minimum_norm(gram.stats, intercept)  # as if the repeats were weights
    return fit


def _has_too_few_distinct_rows(problem: Problem, gram: GramStatistics) -> bool:
    """Return whether there are more coefficients than distinct rows of X.

    Beside indicator columns the intercept does not count, since a full set of them spans it however
    many rows there are. The pass stops as soon as there are enough rows.
    """
    features, is_varying = gram.stats.features, gram.stats.is_varying(problem.intercept)
    is_indicator = (features.low == 0) & (features.high == 1)
    is_indicator &= np.isclose(features.sd**2, features.mean * (1 - features.mean))
    coefficient_count = is_varying.sum() + (problem.intercept and not is_indicator.any())
    distinct_rows = np.zeros((0, gram.feature_count))
    for block in problem.data.dataset:
        for rows in iter_row_chunks(block.x.shape, 2 * gram.feature_count**2 + CACHE_CELLS):
            chunk = block.x.take_rows(rows).to_dense()
            distinct_rows = np.unique(np.vstack([distinct_rows, chunk]), axis=0)
            if len(distinct_rows) >= coefficient_count:
                return False
    return True


def _correct_by_residuals(
    problem: Problem, fit: LeastSquaresSolution, gram: GramStatistics
) -> LeastSquaresSolution:
    """Fit the residuals of `fit`, and add that correction: the corrected normal equations.

    This pass keeps categories as codes. With a trend for each level, a preconditioner would rotate
    as many directions as there are levels.
    """
    basis = AffineBasis.from_origin(gram.basis.x_origin, 0, gram.basis.resolution)
    residual_gram = problem.data.dataset.reduce(
        partial(_compute_residual_gram, fit.predictor, basis)
    )
    assert fit.inverse_factor is not None
    products = residual_gram.select_features(fit.retained).compute_cross_products(problem.intercept)
    explained = products.xy @ fit.inverse_factor
    slopes = np.zeros(gram.feature_count)
    slopes[fit.retained] = fit.inverse_factor @ explained
    return fit._replace(
        predictor=fit.predictor.add_scaled(
            residual_gram.build_predictor(slopes, problem.intercept)
        ),
        rss=max(float(products.yy - explained @ explained), 0.0),
        error_amplification=fit.error_amplification**0.5,
    )


def _compute_residual_gram(
    predictor: LinearPredictor, basis: AffineBasis, block: Block
) -> GramStatistics:
    """Return the block's Gram statistics, with the residuals in place of the target."""
    return block.x.compute_gram(block.compute_residuals(predictor, 0), block.weights, basis)


def _compute_cancellation(fit: LeastSquaresSolution, gram: GramStatistics) -> float:
    """Return the ratio to the RSS of the sums of squares that canceled to give it."""
    sizes, predictor = gram.stats.sd, fit.predictor
    if not (predictor.anchor_value or predictor.origin.any()):  # the fit passes through zero
        sizes = np.hypot(sizes, gram.stats.mean)
    contributions = predictor.slopes * sizes[FEATURES]
    squares = float(contributions @ contributions + sizes[TARGET] ** 2)
    squares *= gram.weight * gram.centering_amplification
    return squares / max(fit.rss, 1e-40 * squares) if squares else 0.0


def _needs_refinement(problem: Problem, fit: LeastSquaresSolution, gram: GramStatistics) -> bool:
    """Return whether `fit` may have fewer digits than a table of this size is promised."""
    structure = problem.structure
    if structure.is_residualized:  # the rows are themselves rounded, so nothing can be gained
        return False
    cancellation, amplification = _compute_cancellation(fit, gram), fit.error_amplification
    if not is_small(gram):
        # Beyond 1e28 the residuals are only the rounding of the values, and have no digits.
        if 3e14 / max(amplification / 1e4, 1) ** 2 < cancellation < 1e28:
            return True
        if len(structure.one_hot_indices):
            amplification = _estimate_categorical_amplification(fit, gram, structure.log_weight_sum)
        return amplification > _LARGE_LIMITS.slopes
    if gram.is_rotated or structure.has_centered_powers or cancellation > 1e7:
        return True
    # The intercept may be a small difference of large terms.
    stats, predictor = gram.stats, fit.predictor
    standard_error = (fit.rss / gram.weight / gram.count) ** 0.5
    term_sizes = abs(stats.target.mean) + np.abs(stats.features.mean) @ np.abs(predictor.slopes)
    bound = 2 * _SMALL_LIMITS.slopes * max(abs(predictor.intercept), standard_error)
    return problem.intercept and bool(term_sizes > bound)


def _estimate_categorical_amplification(
    fit: LeastSquaresSolution, gram: GramStatistics, log_weight_sum: float
) -> float:
    """Return the error amplification, given that indicators are exact and other errors average out.

    Uneven weights leave fewer effective rows to average over.
    """
    assert fit.inverse_factor is not None
    sd = gram.stats.features.sd[fit.retained, None]
    condition = np.linalg.norm(fit.inverse_factor * sd) * gram.weight**0.5
    geometric_mean_weight = np.exp(log_weight_sum / gram.count)
    effective_rows = max(gram.count**2 * geometric_mean_weight / gram.weight, 1)
    return float(max(condition, fit.error_amplification / effective_rows**0.5))


def _compute_exact_sums(predictor: ExactPredictor, block: Block) -> FractionArray:
    """Return `compute_residual_sums` of a block, a chunk of rows at a time."""

    def sum_chunk(rows: slice) -> FractionArray:
        chunk = block.take_rows(rows)
        x = chunk.x.to_dense()
        weights = None if chunk.weights is None else as_dense(chunk.weights)
        exact_x = x, block.compute_rounding_errors(rows, x)
        return compute_residual_sums(exact_x, as_dense(chunk.y), weights, predictor)

    shape = block.x.shape
    return reduce(add, map(sum_chunk, iter_row_chunks(shape, max(2**15, 256 * shape[1]))))
