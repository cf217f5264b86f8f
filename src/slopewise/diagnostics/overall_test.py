"""The test that a model's terms explain anything, under its own covariance, loss and penalty."""

from math import isfinite
from typing import NamedTuple

import numpy as np

from slopewise.diagnostics.assessed_fit import AssessedFit
from slopewise.diagnostics.context import AssessmentContext
from slopewise.inference.coefficients import compute_overall_f_test, convert_wald_to_f_test
from slopewise.model.linear_model import FitStatistics

_MIN_HELD_OUT_EVIDENCE = 6
"""Unrelated features rarely give a held-out R² above this number divided by the row count."""


class OverallTest(NamedTuple):
    """The evidence against the hypothesis that every slope is zero."""

    p_value: float
    is_printed: bool = False
    """Whether it is the F test that the summary prints."""


def compute_overall_test(context: AssessmentContext) -> OverallTest | None:
    """Return the test of all slopes, or None if the model has none."""
    result = context.result
    if not result.design.terms:
        return OverallTest(1.0)
    if context.covariance and not result.model.statistics.is_exact:
        if f_test := compute_overall_f_test(result.model):
            return OverallTest(f_test.p_value, is_printed=True)
        # There are too few clusters for a joint test, so the printed tests are the slopes' own.
        slopes = result.compute_estimates()[result.design.intercept :]
        p_values = [slope.p for slope in slopes if slope.p is not None and isfinite(slope.p)]
        return OverallTest(min(p_values)) if p_values else None
    if (fit := context.assessed_fit) is None:
        return None
    p_values = []
    if not fit.solution.loss.is_quadratic:
        p_values.append(_compute_wald_p_value(context, fit))
    if any(fit.solution.penalty):
        p_values.append(_compute_penalized_p_value(context, fit))
    return OverallTest(min(p_values) if p_values else _compute_f_test_p_value(fit.statistics))


def _compute_f_test_p_value(statistics: FitStatistics) -> float:
    """Return the p-value of the classical F test of a least-squares fit."""
    wald_statistic = statistics.explained_sum_of_squares / statistics.residual_sd**2
    slope_count = max(statistics.unabsorbed_count - statistics.has_intercept, 1)
    f_test = convert_wald_to_f_test(wald_statistic, slope_count, statistics.degrees_of_freedom)
    return f_test.p_value


def _compute_wald_p_value(context: AssessmentContext, fit: AssessedFit) -> float:
    """Return the p-value under an M-estimator's covariance, E[ψ²] / E[ψ′]² · (XᵀX)⁻¹."""
    solution, sample, statistics = fit.solution, context.sample, fit.statistics
    assert solution.minimum is not None
    step = solution.minimum.scale / 2
    differences = fit.compute_scores(sample.residuals + step)
    differences -= fit.compute_scores(sample.residuals - step)
    mean_derivative = differences.mean() / (2 * step)
    score_variance = np.mean((sample.scores * sample.root_weights) ** 2)
    score_variance *= statistics.row_count / statistics.degrees_of_freedom
    slopes = solution.optimum.slopes
    explained = (
        slopes @ solution.require_gram().compute_cross_products(solution.intercept).xx @ slopes
    )
    wald_statistic = float(explained * mean_derivative**2 / max(score_variance, 1e-300))
    return convert_wald_to_f_test(
        wald_statistic, len(slopes), statistics.degrees_of_freedom
    ).p_value


def _compute_penalized_p_value(context: AssessmentContext, fit: AssessedFit) -> float:
    """Return 0 if a penalized fit predicts unseen rows, or else test whether a weaker one could.

    The tests are the unpenalized F test, and that of the largest correlation, at which a lasso's
    path starts. The F test alone misses a few strong terms among many.
    """
    statistics, solution = fit.statistics, fit.solution
    if _estimate_held_out_r2(context, fit) * statistics.row_count > _MIN_HELD_OUT_EVIDENCE:
        return 0.0
    products = solution.require_gram().compute_cross_products(solution.intercept)
    variations = np.maximum(products.xx.diagonal() * products.yy, 1e-300)
    max_r2 = float((products.xy**2 / variations).max())
    dof = statistics.row_count - (statistics.absorbed_count or 0) - 2
    f_test = convert_wald_to_f_test(dof * max_r2 / max(1 - max_r2, 1e-15), 1, dof)
    p_value = min(f_test.p_value * len(variations), 1.0)
    if not (context.reference and context.reference.fit):
        return p_value
    unpenalized_p_value = _compute_f_test_p_value(context.reference.statistics)
    if len(variations) * 10 < statistics.row_count and not solution.penalty.lasso:
        return unpenalized_p_value
    return min(2 * p_value, 2 * unpenalized_p_value, 1.0)


def _estimate_held_out_r2(context: AssessmentContext, fit: AssessedFit) -> float:
    """Return the R² on unseen rows, or that by which the penalty was selected, or an estimate."""
    result, statistics = context.result, fit.statistics
    if (scores := result.cv or result.test) and not result.design.absorbed:
        return scores.r2 * scores.rows / statistics.row_count
    tss = statistics.within_tss or statistics.tss
    if selection := fit.solution.selection:
        return float(1 - selection.rmse[selection.chosen] ** 2 * fit.solution.stats.weight / tss)
    if fit.solution.penalty.lasso:  # generalized cross-validation would miss the selection of terms
        return 0.0
    row_count = statistics.row_count - (statistics.absorbed_count or 0)
    return 1 - statistics.rss / tss * (row_count / statistics.degrees_of_freedom) ** 2
