"""A check of whether the model fits its training rows much better than it would new ones."""

from collections.abc import Iterator

import numpy as np

from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Outcome, Remedy, Unchecked, build_finding
from slopewise.i18n import _
from slopewise.linalg.arrays import as_dense
from slopewise.model_selection.metrics import LossScores

_MIN_R2_DROP = 0.2
"""The decrease in R², from training rows to held-out rows, above which the model overfits."""


def check_overfitting(context: AssessmentContext) -> Iterator[Outcome]:
    """Yield an `overfit` finding, with its remedy, if there is evidence of overfitting."""
    result, design = context.result, context.design
    if not (design.terms or design.absorbed) or not result.solution.stats.target.sd:
        return
    if text := _describe_saturation(context):
        yield build_finding("overfit", "bad", text, _suggest_regularization(context))
        return
    if context.options.selects_strength:
        return  # no stronger penalty would predict unseen rows better
    # These held-out scores are not of the training score's model.
    is_incomparable = (
        context.convergence_warnings or result.scan.design_spec.fold_column in design.absorbed
    )
    if (result.cv or result.test) and not is_incomparable:
        text = _compare_held_out_score(context)
    elif context.assessed_fit or not (result.solution.is_wide or context.options.is_penalized):
        text = _estimate_held_out_score(context)
    else:
        yield Unchecked("overfit")
    if text:
        yield build_finding("overfit", "caution", text, _suggest_regularization(context))


def _suggest_regularization(context: AssessmentContext) -> Remedy | None:
    """Return the advice to select a penalty, where one can be selected, or else to add rows."""
    remedies = []
    statistics = context.result.model.statistics
    # A penalty does not shrink absorbed effects.
    is_penalizable = len(context.design.terms) > (statistics.absorbed_count or 0)
    if statistics.row_count >= 10 and is_penalizable:
        if context.options.lasso:
            advice = _("Give --{penalty} cv.", code="cross_validate_penalty", penalty="lasso")
            remedies.append(Remedy(advice, {"lasso": "cv"}))
        else:
            advice = _("Add rows, or give --ridge cv.", code="add_rows_or_use_ridge")
            remedies.append(Remedy(advice, {"ridge": "cv"}))
    remedies.append(Remedy(_("Add rows, or use fewer features.", code="add_rows")))
    return context.find_compatible_remedy(*remedies)


def _describe_saturation(context: AssessmentContext) -> str | None:
    """Return a sentence on a fit that has a coefficient for every row, or None for another fit."""
    result, options = context.result, context.options
    statistics = result.model.statistics
    if result.solution.is_minimum_norm:
        coefficient_count = len(result.design.terms) + result.design.intercept
        if coefficient_count <= statistics.row_count:
            return _(
                "There are more coefficients ({coefficient_count:,}) than distinct rows, so many "
                "fits are equally good; this is the minimum-norm one.",
                code="underdetermined_by_repeats",
                coefficient_count=coefficient_count,
            )
        return _(
            "There are more coefficients ({coefficient_count:,}) than rows ({row_count:,}), so "
            "many fits are equally good; this is the minimum-norm one.",
            code="underdetermined_fit",
            coefficient_count=coefficient_count,
            row_count=statistics.row_count,
        )
    if not (statistics.degrees_of_freedom or options.is_penalized):
        text = _(
            "With as many coefficients as rows the fit is exact by construction.",
            code="saturated_fit",
        )
        return _(text, row_count=statistics.row_count)
    return None


def _compare_held_out_score(context: AssessmentContext) -> str | None:
    """Return a sentence on a held-out score that is much worse than the training score, or None."""
    result = context.result
    scores = result.cv or result.test
    assert scores is not None
    if result.model.loss.estimates_mean:
        train_r2 = context.centered_r2 if result.design.is_target_untransformed else result.train.r2
        has_error_doubled = 1 - scores.r2 > 2 * (1 - train_r2)
        if not (train_r2 - scores.r2 > _MIN_R2_DROP and has_error_doubled):
            return None
        return _(
            "The model overfits: R² is {train_r2:.2f} on the training rows, but {held_out_r2:.2f} "
            "on unseen ones.",
            code="held_out_r2_drop",
            train_r2=train_r2,
            held_out_r2=scores.r2,
        )

    loss, held_out_loss = result.model.loss, getattr(scores, "loss", None)
    if result.design.is_target_untransformed and result.solution.minimum:
        train_loss = result.solution.minimum.mean_loss
    else:
        train_loss = result.train.loss if isinstance(result.train, LossScores) else np.inf
    y = as_dense(result.scan.sample.numbers[result.design.target])
    constant_loss = loss.value(y - loss.estimate_location(y)).mean()
    if not held_out_loss or held_out_loss < max(
        2 * train_loss, train_loss + _MIN_R2_DROP * constant_loss
    ):
        return None
    return _(
        "The model overfits: its loss is {train_loss:.3g} on the training rows, but "
        "{held_out_loss:.3g} on unseen ones.",
        code="held_out_loss_rise",
        train_loss=train_loss,
        held_out_loss=held_out_loss,
    )


def _estimate_held_out_score(context: AssessmentContext) -> str | None:
    """Return a sentence if generalized cross-validation predicts a much worse score, or None.

    The squared error on new rows is larger by 1 / (1 − p/n)², for p effective coefficients.
    """
    statistics = context.result.model.statistics
    effective = context.assessed_fit.statistics if context.assessed_fit else statistics
    # Absorbed effects are nuisance parameters, so they do not count, however few rows each has.
    row_count = statistics.row_count - (statistics.absorbed_count or 0)
    error_ratio = (row_count / max(effective.degrees_of_freedom, 1)) ** 2
    if error_ratio < 2 or not statistics.tss:
        return None
    unexplained = (1 - context.centered_r2) * effective.rss / (statistics.rss or np.inf)
    if unexplained * (error_ratio - 1) < _MIN_R2_DROP:
        return None
    return _(
        "With {coefficient_count:,} coefficients for {row_count:,} rows, the model is likely to "
        "overfit.",
        code="few_rows_per_coefficient",
        coefficient_count=statistics.parameter_count,
        row_count=statistics.row_count,
    )
