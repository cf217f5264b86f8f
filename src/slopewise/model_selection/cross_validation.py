"""Cross-validation from the Gram statistics of each fold, without refitting from the rows.

The fit that predicts a fold uses only its complement: the merged statistics of the other folds.
"""

from collections.abc import Iterator, Mapping
from functools import partial, reduce
from math import nan, sqrt
from operator import add
from typing import NamedTuple

import numpy as np

from slopewise.concurrency.threads import limit_blas_for_size
from slopewise.dataset.problem import TableSolution
from slopewise.dataset.row_filter import FilteredBatch, RowFilter
from slopewise.dataset.split import group_rows_by_fold
from slopewise.linalg.arrays import IndexArray
from slopewise.linalg.dataset import merge_by_key
from slopewise.linalg.fold_grams import iter_fold_complements
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.least_squares import solve_by_cholesky, solve_least_squares
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.losses import LOSSES
from slopewise.losses.penalty import Penalty
from slopewise.losses.squared import SquaredLoss
from slopewise.model_selection.metrics import ResidualStatistics
from slopewise.options import FitOptions
from slopewise.pickling import pickled_as_plain_data
from slopewise.reprs import format_repr
from slopewise.thresholds import get_thresholds
lazy from slopewise.model_selection.nested_ridge import select_inner_ridge_penalties
lazy from slopewise.model_selection.unseen_levels import UnseenLevels, find_unseen_levels_by_fold
lazy from slopewise.solvers.penalized import NormalEquations, select_penalty

_MAX_ERROR_AMPLIFICATION = 1e10
"""Above this, a fit counts as rank-deficient. Rounding can hide the exact linear dependence of
the indicators whose baseline level is absent."""
_RESIDUAL_SCALE = 1e-3
"""The size relative to which rounding errors in held-out residuals must be negligible."""


@pickled_as_plain_data
class CrossValidation(NamedTuple):
    """Scores pooled over all held-out predictions, in the target's original units.

    Attributes
    ----------
    folds : int
        The number of folds.
    rows : int
        The number of rows that were predicted.
    r2, rmse : float
        R² and the root mean squared error of those predictions.
    fold_rmse : tuple of float
        The root mean squared error of each fold.
    loss : float or None
        For a quantile fit, the mean of its loss function.
    fold_loss : tuple of float or None
        For a quantile fit, that mean in each fold.

    Examples
    --------
    >>> import slopewise as sw
    >>> cv = sw.fit(range(10), [1, 2, 6, 7, 8, 12, 12, 15, 18, 19], cv=5).cv
    >>> cv.folds, cv.rows, len(cv.fold_rmse)
    (5, 10, 5)
    """

    folds: int
    r2: float
    rmse: float
    fold_rmse: tuple[float, ...]
    loss: float | None = None
    fold_loss: tuple[float, ...] | None = None
    rows: int = 0

    @property
    def criterion(self) -> tuple[float, tuple[float, ...]]:
        """The pooled and per-fold score that ranks models: the loss if it is set, or the RMSE."""
        if self.loss is None or self.fold_loss is None:
            return self.rmse, self.fold_rmse
        return self.loss, self.fold_loss

    def __repr__(self) -> str:
        return format_repr(self, self._fields)


def can_cross_validate_from_grams(options: FitOptions) -> bool:
    """Return whether the folds' Gram statistics suffice to cross-validate under `options`.

    Non-quadratic losses, imputation, fixed effects and time-series folds need a refit per fold.
    """
    needs_refit = options.imputes_missing or options.absorb or options.cv_time
    return LOSSES[options.loss].is_quadratic and not needs_refit


def find_rank_deficient_folds(solution: TableSolution) -> list[int]:
    """Return the folds whose complement lacks a level, or does not determine every term."""
    design = solution.design
    if not (solution.folds and any(factor.is_indicator for factor in design.factors)):
        return []
    deficient_folds = []
    with limit_blas_for_size(len(design.terms)):
        for fold, complement in iter_fold_complements(solution.folds):
            fit = solve_by_cholesky(complement, design.intercept)
            if (
                not fit
                or len(fit.retained) < len(design.terms)
                or fit.error_amplification > _MAX_ERROR_AMPLIFICATION
            ):
                deficient_folds.append(fold)
    return deficient_folds


def cross_validate_from_grams(solution: TableSolution) -> CrossValidation:
    """Cross-validate a `solution` that has no rank-deficient folds."""
    return aggregate_fold_scores(compute_fold_residual_statistics(solution, []))


def compute_fold_residual_statistics(
    solution: TableSolution, deficient_folds: list[int]
) -> dict[int, ResidualStatistics]:
    """Return the held-out residual statistics of each fold that needs no refit from the rows.

    One of `deficient_folds` is included only if dropping its unseen levels gives a unique fit.
    """
    unseen_by_fold = {}
    if deficient_folds and solution.design.categories:
        unseen_by_fold = find_unseen_levels_by_fold(solution.dataset, deficient_folds)
    with limit_blas_for_size(len(solution.design.terms)):
        predictors = dict(_iter_fold_predictors(solution, deficient_folds, unseen_by_fold))
    statistics = {}
    if solution.design.is_target_untransformed:
        for fold in predictors.keys() - unseen_by_fold.keys():
            fold_gram, predictor = solution.folds[fold], predictors.pop(fold)
            statistics[fold] = _compute_residual_statistics_from_gram(fold_gram, predictor)
    if predictors:  # a transformed target or an unseen level needs a pass over the rows
        score_batch = partial(_compute_residual_statistics_from_rows, predictors, unseen_by_fold)
        statistics |= solution.dataset.reduce_batches(score_batch, merge_by_key)
    return statistics


def aggregate_fold_scores(statistics_by_fold: Mapping[int, ResidualStatistics]) -> CrossValidation:
    """Return the pooled and per-fold scores of the held-out `statistics_by_fold`."""
    folds = [statistics_by_fold[fold] for fold in sorted(statistics_by_fold)]
    total = reduce(add, folds)
    pooled = total.compute_scores(target_span=0)
    fold_rmse = tuple(sqrt(fold.squared_error_sum / fold.target_stats.weight) for fold in folds)
    result = CrossValidation(len(folds), pooled.r2, pooled.rmse, fold_rmse, rows=pooled.rows)
    if not len(total.loss_score_sums):
        return result
    fold_loss = tuple(map(_compute_mean_loss, folds))
    return result._replace(loss=_compute_mean_loss(total), fold_loss=fold_loss)


def _compute_mean_loss(statistics: ResidualStatistics) -> float:
    return float(statistics.loss_score_sums[0] / statistics.target_stats.weight)


def _iter_fold_predictors(
    solution: TableSolution, deficient_folds: list[int], unseen_by_fold: Mapping[int, UnseenLevels]
) -> Iterator[tuple[int, LinearPredictor]]:
    """Yield each fold with the fit to its complement. Skip the folds that need a refit."""
    options, design = solution.options, solution.design
    term_count = len(design.terms)
    penalties = {}
    selects_only_ridge = options.ridge == "cv" and not (options.lasso or options.positive)
    if selects_only_ridge and term_count <= get_thresholds().max_stacked_terms:
        penalties = select_inner_ridge_penalties(solution.folds, options, design.intercept)
    for fold, complement in iter_fold_complements(solution.folds):
        unseen = unseen_by_fold.get(fold)
        if fold not in deficient_folds:
            yield fold, _fit_without_fold(fold, complement, solution, penalties.get(fold))
        elif unseen and _has_unique_solution(complement, unseen, solution):
            term_indices = unseen.remaining_term_indices
            predictor = _fit_without_fold(fold, complement, solution, None, term_indices)
            # The terms that were dropped get a slope of zero.
            origin, slopes = np.zeros((2, term_count))
            origin[term_indices] = predictor.origin
            slopes[term_indices] = predictor.slopes
            yield fold, LinearPredictor(origin, predictor.anchor_value, slopes)


def _has_unique_solution(
    complement: GramStatistics, unseen: UnseenLevels, solution: TableSolution
) -> bool:
    """Return whether `complement` determines the remaining terms. If not, a refit must choose."""
    if unseen.is_baseline_unseen and solution.dependencies:
        return False  # a term that the full fit dropped as dependent may now be needed
    remaining_gram = complement.select_features(unseen.remaining_term_indices)
    return solve_by_cholesky(remaining_gram, solution.design.intercept) is not None


def _fit_without_fold(
    fold: int,
    complement: GramStatistics,
    solution: TableSolution,
    penalty: Penalty | None,
    term_indices: IndexArray | None = None,
) -> LinearPredictor:
    """Fit `term_indices`, by default all terms, to the `complement` of `fold`.

    If `penalty` is None, it is determined from the options of `solution`.
    """
    options, intercept = solution.options, solution.design.intercept
    if term_indices is None:
        term_indices = np.arange(len(solution.design.terms))
    gram = complement.select_features(term_indices)
    if not options.is_regularized:
        fit = solve_least_squares(gram, intercept)
        if solution.is_minimum_norm:
            fit = fit.to_minimum_norm(gram.stats, intercept)
        return fit.predictor
    equations = NormalEquations.from_gram(gram, options.penalty_spec, intercept)
    if penalty is None:
        # Select a "cv" strength again without `fold`, whose score would otherwise be optimistic.
        inner_folds = solution.folds.keys() - {fold} if options.selects_strength else ()
        inner_grams = {
            inner_fold: solution.folds[inner_fold].select_features(term_indices)
            for inner_fold in inner_folds
        }
        penalty = select_penalty(inner_grams, equations, options.penalty_spec)[0]
    return equations.solve_penalty(penalty)


def _compute_residual_statistics_from_gram(
    fold_gram: GramStatistics, predictor: LinearPredictor
) -> ResidualStatistics:
    """Return the squared error of `predictor`. The absolute error needs the rows, so it is NaN."""
    rss = float(fold_gram.compute_rss(predictor))
    return ResidualStatistics(
        target_stats=fold_gram.stats.select_features(np.arange(0)),
        squared_error_sum=rss,
        absolute_error_sum=nan,
        fitted_scale_rss=rss,
        loss_score_sums=np.zeros(0),
    )


def _compute_residual_statistics_from_rows(
    predictors: Mapping[int, LinearPredictor],
    unseen_by_fold: Mapping[int, UnseenLevels],
    row_filter: RowFilter,
    filtered: FilteredBatch,
) -> dict[int, ResidualStatistics]:
    """Return the residual statistics of one batch, for each fold in `predictors`."""
    batch = row_filter.select_rows(filtered)
    statistics = {}
    for fold, row_indices in group_rows_by_fold(row_filter.assign_folds(filtered)).items():
        if fold not in predictors:
            continue
        fold_batch = batch.take_rows(row_indices)
        if fold in unseen_by_fold:
            fold_batch = unseen_by_fold[fold].replace_levels(fold_batch)
        block = row_filter.build_block(fold_batch)
        statistics[fold] = ResidualStatistics.from_block(
            block, row_filter.design, predictors[fold], _RESIDUAL_SCALE, SquaredLoss()
        )
    return statistics
