"""The header of the report: the assessment, the strongest effects and the accuracy of the fit."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from slopewise.diagnostics.finding import Severity
from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import DataError
from slopewise.formatting.values import (
    escape_unprintable,
    format_fit_equation,
    format_number,
    format_share,
    get_loss_labels,
)
from slopewise.i18n import _
from slopewise.model.covariance import NoCovariance
from slopewise.model_selection.metrics import LossScores, Scores
from slopewise.reporting.coefficient_table import describe_absorbed_share
from slopewise.reporting.effect_selection import EffectSelection, select_effects
from slopewise.reporting.effect_table import describe_derived_columns
from slopewise.reporting.effects import describe_statement, has_percent_effects
from slopewise.text import format_list, join_sentences

_TERM_SEPARATOR_PATTERN = r" (?=[+−] \S)"
"""Matches the space before the sign of each term in an equation."""


class HeadlineMetric(NamedTuple):
    """A formatted number that the header shows in large type."""

    value: str
    label: str


class ReportHeader(NamedTuple):
    """The text of the report's header."""

    severity: Severity
    assessment_description: str
    findings: list[str]
    equation_terms: list[str]
    """The equation in segments, so that lines break only between terms."""
    effects: list[str]
    effect_caveats: str
    metrics: list[HeadlineMetric]
    accuracy_description: str


def build_report_header(result: AssessedResult) -> ReportHeader:
    """Return the text of the header for `result`, with unprintable characters escaped."""
    assessment = result.assessment
    selection = select_effects(result.explainer)
    effects = [describe_statement(result, statement) for statement in selection.statements]
    if result.model.loss.estimates_mean:
        metrics, accuracy_sentences = _summarize_mean_fit_accuracy(result)
    else:
        metrics, accuracy_sentences = _summarize_quantile_fit_accuracy(result)
    metrics.append(HeadlineMetric(f"{result.row_totals.used:,}", _("rows fitted")))
    equation = format_fit_equation(result)
    return ReportHeader(
        severity=assessment.level,
        assessment_description=join_sentences(
            [describe_assessment(result), result.unchecked_note or ""]
        ),
        findings=[escape_unprintable(finding.text) for finding in assessment.findings],
        equation_terms=re.split(_TERM_SEPARATOR_PATTERN, equation),
        effects=list(map(escape_unprintable, effects)),
        effect_caveats=escape_unprintable(join_sentences(_iter_effect_caveats(result, selection))),
        metrics=metrics,
        accuracy_description=escape_unprintable(join_sentences(accuracy_sentences)),
    )


def describe_assessment(result: AssessedResult) -> str:
    """Return a brief statement of whether the fit can be relied on."""
    severity, findings, unchecked_kinds = result.assessment
    if result.has_diverged:
        return _("Descent diverged. The fit on this page is the optimum that it missed.")
    if severity == "bad":
        return _("Do not rely on this fit as it stands.")
    if severity == "caution":
        return _("Read these notes before relying on this fit.")
    if not result.context.assessed_fit:
        return _("The checks that apply found nothing wrong. There are no residuals to examine.")
    if findings:
        return _("The checks found nothing wrong that this fit does not allow for.")
    if unchecked_kinds == ["outlier"]:
        return _("The checks found nothing wrong in a sample of the rows.")
    if unchecked_kinds:
        return _("The checks that apply found nothing wrong.")
    return _("The checks of the model and of its residuals found nothing wrong.")


def _iter_effect_caveats(result: AssessedResult, selection: EffectSelection) -> Iterator[str]:
    """Yield sentences on how to read the effects, or on why none is listed."""
    design = result.explainer.surface.design
    if selection.inestimable_variables:
        yield _(
            "The fit cannot separate the effect of {names} from its other terms.",
            names=format_list(selection.inestimable_variables),
        )
    elif design.terms and not selection.statements:
        match [name for name in result.explainer.surface.variables if name not in design.absorbed]:
            case [name]:
                yield _("The effect of {name} does not stand out from zero.", name=name)
            case _:
                yield _("None of the strongest terms has an effect that stands out from zero.")
    if not selection.statements:
        return
    if len({statement.variable for statement in selection.statements}) > 1:
        yield _("Columns are in order of importance.")
    if len(design.required_columns) > 1:
        yield _("Each compares rows that are alike in the model's other columns.")
    is_averaged = any(statement.is_averaged for statement in selection.statements)
    if is_averaged and has_percent_effects(result):
        yield _("Where a ratio differs between rows, the percentage is from its geometric mean.")
    if is_averaged and not result.is_sample_complete:
        yield _("Averages are over {row_count:,} sampled rows.", row_count=len(result.scan.sample))
    yield from describe_derived_columns(result)
    yield _("These are associations in this table, and do not show a cause.")
    covariance = result.model.covariance_estimate
    if result.convergence_warnings and not result.has_diverged:
        yield _("They are those of the model where training stopped.")
    elif result.options.is_penalized:
        yield _("The penalty shrinks them, and leaves them without intervals.")
    elif isinstance(covariance, NoCovariance) and not result.model.statistics.is_exact:
        yield _("This fit has no standard errors, so any of them may be chance.")


def _summarize_mean_fit_accuracy(result: AssessedResult) -> tuple[list[HeadlineMetric], list[str]]:
    """Return metrics and sentences for R² and the errors, in the target's units if possible.

    The error is the MAE, or else the RMSE where only that is available.
    """
    design = result.design
    response_name = design.target
    r2 = result.context.centered_r2
    rmse = (result.model.statistics.rss / result.solution.stats.weight) ** 0.5
    mae = None
    try:
        mae = result.train.mae
        if not design.is_target_untransformed:
            r2, rmse = result.train.r2, result.train.rmse
    except DataError:  # The rows cannot be read again, which the assessment reports.
        response_name = design.response_name

    metrics = []
    sentences = []
    if r2 >= 0:
        percentage = format_share(r2)
        metrics.append(HeadlineMetric(percentage, _("of the variation explained")))
        sentence = _(
            "The model explains {percentage} of the variation in {y}.",
            percentage=percentage,
            y=response_name,
        )
        sentences.append(sentence)
    elif r2 < 0:  # NaN takes neither branch.
        sentences.append(_("The model predicts {y} worse than its mean would.", y=response_name))
    sentences.append(describe_absorbed_share(result.model))
    if (
        design.terms
        and (within_r2 := result.model.statistics.within_r2) is not None
        and within_r2 >= 0
    ):
        metrics.append(HeadlineMetric(format_share(within_r2), _("within R²")))
    if result.model.predicts_median:
        sentences.append(_("It predicts the median of {y}, not the mean.", y=design.target))

    is_exact = result.model.statistics.is_exact
    training_rmse = _format_error(0.0 if is_exact else rmse)
    if mae is None:
        metrics.append(HeadlineMetric(training_rmse, _("RMSE")))
        sentence = _("Its RMSE for {y} is {error}.", y=response_name, error=training_rmse)
    else:
        error = _format_error(0.0 if is_exact else mae)
        metrics.append(HeadlineMetric(error, _("average error")))
        sentence = _(
            "On its training rows it misses {y} by {error} on average.",
            y=response_name,
            error=error,
        )
    sentences.append(sentence)

    if result.test:
        error = _format_error(result.test.mae)
        metrics.append(HeadlineMetric(error, _("average error on unseen rows")))
        sentences.append(
            _("On unseen rows it misses {y} by {error} on average.", y=design.target, error=error)
        )
    elif result.cv:  # Cross-validation has no MAE.
        error = _format_error(result.cv.rmse)
        # Cross-validation scores the optimum, which an unconverged model is not.
        if result.convergence_warnings and not result.has_diverged:
            sentence = _(
                "The optimum, which training did not reach, misses unseen rows with an RMSE of "
                "{error}.",
                error=error,
            )
        else:
            metrics.append(HeadlineMetric(error, _("{score} on unseen rows", score=_("RMSE"))))
            sentence = _(
                "Its RMSE, in which large misses count most, is {training_error} on its training "
                "rows and {error} on unseen rows.",
                training_error=training_rmse,
                error=error,
            )
        sentences.append(sentence)
    return metrics, sentences


def _summarize_quantile_fit_accuracy(
    result: AssessedResult,
) -> tuple[list[HeadlineMetric], list[str]]:
    """Return metrics for the pinball loss, and a sentence that names the predicted quantile."""
    labels = get_loss_labels(result.model.loss)
    metrics = []
    if result.allows_extra_pass and isinstance(train := result.train, LossScores):
        metrics.append(HeadlineMetric(f"{train.share_below:.1%}", _("of rows lie below the fit")))
        metrics.append(HeadlineMetric(format_number(train.loss, 4), labels.score))
    held_out_scores = result.test or (None if result.convergence_warnings else result.cv)
    if held_out_scores and not isinstance(held_out_scores, Scores):
        label = _("{score} on unseen rows", score=labels.score)
        metrics.append(HeadlineMetric(format_number(held_out_scores.loss, 4), label))
    sentence = _(
        "The model predicts the {estimand} of {y}.",
        estimand=labels.estimand,
        y=result.design.target,
    )
    return metrics, [sentence]


def _format_error(error: float) -> str:
    return f"{error:,.0f}" if 1000 <= error < 1e15 else format_number(error, 3)
