"""A check for one row that lies far from the fit, or that decides it."""

from typing import NamedTuple

import numpy as np

from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.rows import TableDataset
from slopewise.diagnostics.assessed_fit import AssessedFit
from slopewise.diagnostics.confirmation import is_outlier_among_neighbors
from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Finding, Remedy, Severity, build_finding
from slopewise.diagnostics.residual_patterns import InfluentialRow, find_residual_patterns
from slopewise.diagnostics.significance import (
    FALSE_POSITIVE_RATE,
    MIN_VARIANCE_FRACTION,
    is_significant,
)
from slopewise.formula.terms import count_indicator_factors, get_term_factors
from slopewise.i18n import _
from slopewise.linalg.arrays import as_dense
from slopewise.linalg.dataset import InMemoryDataset
from slopewise.text import join_sentences
lazy from slopewise.diagnostics.formula_advice import suggest_changes
lazy from slopewise.diagnostics.formula_changes import Change
lazy from slopewise.diagnostics.refitting import refit_sample
lazy from slopewise.diagnostics.respecification import Respecification

_DECISIVE_FRACTION = 0.99
"""A row decides a coefficient if it gives this fraction of the information on it."""
_MIN_DECISIVE_DOF = 5
_EXTREME_FRACTION = 0.15
"""A value is extreme if it holds this fraction of its term's sum of squares."""
_MIN_SKEWED_RATIO = 100
"""The ratio of its 95th to its 5th percentile above which a column suits a logarithm."""
_MAX_SQUARED_SCORE = 2.5
"""Huber's largest squared score, in units of the mean one under normal errors."""


class Outlier(NamedTuple):
    """The row of an `outlier` finding, and that finding."""

    row: InfluentialRow
    finding: Finding


def find_outlier(context: AssessmentContext) -> Outlier | None:
    """Return the most harmful row that the model's loss and covariance do not explain, if any."""
    return (
        _find_influential_row(context)
        or _find_bad_leverage_row(context)
        or _find_decisive_row(context)
        or _find_outlying_row(context)
    )


def _find_influential_row(context: AssessmentContext) -> Outlier | None:
    """Return the row with the largest Cook's distance, if that is over 1 and its error is large."""
    if not context.result.solution.loss.is_quadratic:
        return None
    row = context.patterns.extreme_rows[0]
    if not (row.cook > 1 and _has_large_error(context, row, test_count=1)):
        return None
    text = _(
        "One row, {location}, strongly influences the fit (Cook's distance {cook_distance:.3g}).",
        code="influential_row",
        location=row.place,
        cook_distance=row.cook,
    )
    remedy = _suggest_logarithms(context) or _suggest_robust_loss(context, row)
    return _build_outlier(row, "caution", text, remedy)


def _suggest_logarithms(context: AssessmentContext) -> Remedy | None:
    """Return advice to take the logarithms of the skewed columns, if no row stands out then.

    Percentiles decide what is skewed, so that a logarithm does not hide one mistyped value.
    """
    design, numbers = context.design, context.sample.block.batch.numbers

    def is_skewed(name: str) -> bool:
        if not context.column_ranges[name][0] > 0:
            return False
        low, high = np.nanpercentile(as_dense(numbers[name]), [5, 95], method="nearest")
        return bool(high > _MIN_SKEWED_RATIO * low)

    plain_names = [name for name in design.column_term_indices if design.inputs[name] == "number"]
    changes = tuple(Change("log", (name,)) for name in plain_names if is_skewed(name))
    if not changes or any(len(get_term_factors(term)) > 1 for term in design.terms):
        return None
    is_target_skewed = design.is_target_untransformed and is_skewed(design.target)
    remedy = suggest_changes(context, Respecification(changes, "log" if is_target_skewed else None))
    refit = remedy and remedy.options and refit_sample(context, remedy.options)
    if not (remedy and refit and refit.assessed_fit) or find_outlier(refit):
        return None
    text = _("The values span orders of magnitude, and no row stands out among their logarithms.")
    return remedy._replace(text=join_sentences([text, remedy.text]))


def _find_bad_leverage_row(context: AssessmentContext) -> Outlier | None:
    """Return a row of high leverage that contradicts the others, in a robust or penalized fit.

    Such a row pulls a robust fit towards itself, and makes cross-validation shrink its terms. The
    fit's own residual then hides it, so the test is of its least-squares error without the row.
    """
    solution, reference = context.result.solution, context.reference
    if not (reference and reference.fit) or reference.solution is solution:
        return None
    high_leverage_rows = context.patterns.high_leverage_rows
    if any(solution.penalty):
        high_leverage_rows = _find_unpenalized_leverage_rows(context)
    dof = reference.statistics.degrees_of_freedom - 1
    for row, block in sorted(high_leverage_rows, key=lambda pair: -pair[0].leverage):
        if not solution.loss.is_quadratic and _can_loss_limit_influence(context, row):
            break
        reference_block = reference.solution.dataset.row_filter.build_block(block.batch)
        [deleted_error] = reference.fit.compute_influence(reference_block).studentised
        if is_significant(deleted_error, dof, FALSE_POSITIVE_RATE / len(high_leverage_rows)):
            text = _(
                "One row, {location}, has unusual features (leverage {leverage:.2f}) and does not "
                "follow the other rows, so it distorts the fit.",
                code="bad_leverage_row",
                location=row.place,
                leverage=row.leverage,
            )
            return _build_outlier(row, "caution", text, _suggest_inspection())
    return None


def _find_unpenalized_leverage_rows(
    context: AssessmentContext,
) -> list[tuple[InfluentialRow, TableBlock]]:
    """Return the reference fit's high-leverage rows, if a term's range shows that it has one."""
    result, reference = context.result, context.reference
    assert reference is not None and reference.fit is not None
    solution = reference.solution
    features = solution.stats.features
    max_deviations = np.maximum(features.high - features.mean, features.mean - features.low)
    is_extreme = max_deviations > features.sd * (_EXTREME_FRACTION * solution.stats.count) ** 0.5
    if all(
        count_indicator_factors(solution.design.terms[index])
        for index in np.flatnonzero(is_extreme)
    ):
        return []
    dataset: TableDataset = solution.dataset
    if result.is_sample_complete:
        dataset = InMemoryDataset([solution.dataset.row_filter.build_block(result.scan.sample)])
    fit = AssessedFit(solution, reference.fit.whitening, reference.statistics)
    return find_residual_patterns(fit, dataset).high_leverage_rows


def _find_decisive_row(context: AssessmentContext) -> Outlier | None:
    """Return a row that alone decides a slope. The fit passes through it, so it has no residual."""
    if context.sample.fit.statistics.degrees_of_freedom < _MIN_DECISIVE_DOF:
        return None
    for row, block in context.patterns.high_leverage_rows:
        if row.leverage > _DECISIVE_FRACTION and (name := _find_decided_term(context, block)):
            text = _(
                "One row, {location}, alone decides the slope of {name} (leverage {leverage:.2f}).",
                code="decisive_row",
                location=row.place,
                name=name,
                leverage=row.leverage,
            )
            advice = _(
                "Check it for a data error, or add rows with other values of {name}.",
                code="add_varying_rows",
                name=name,
            )
            return _build_outlier(row, "caution", text, Remedy(advice))
    return None


def _find_decided_term(context: AssessmentContext, row: TableBlock) -> str | None:
    """Return the name of a term whose slope `row` decides, unless it is an indicator."""
    whitening, design = context.sample.fit.whitening, context.design
    centered, slope_root = row.x.to_dense() - whitening.center, whitening.root[1:]
    [whitened] = whitening.whiten_rows(centered, row.compute_root_weights())
    # The row's share in each slope's variance. A baseline of few rows has a part in that too.
    fractions = (slope_root @ whitened) ** 2 / (np.vecdot(slope_root, slope_root) + 1e-300)
    [raw_values] = design.build_matrix(row.batch).to_dense()
    for index in np.flatnonzero(fractions > 0.8).tolist():
        if raw_values[index] not in (0, 1) and not count_indicator_factors(design.terms[index]):
            return design.names[index]
    return None


def _find_outlying_row(context: AssessmentContext) -> Outlier | None:
    """Return the row with the largest studentized residual, if that is large."""
    statistics = context.sample.fit.statistics
    row = max(context.patterns.extreme_rows, key=lambda row: abs(row.studentised))
    is_large = row.studentised**2 > MIN_VARIANCE_FRACTION * (statistics.degrees_of_freedom - 1)
    if not (is_large and _has_large_error(context, row, statistics.row_count)):
        return None
    text = _(
        "One row, {location}, lies {studentized_residual:.3g} standard deviations from the fit.",
        code="outlying_row",
        location=row.place,
        studentized_residual=abs(row.studentised),
    )
    if context.result.solution.loss.is_quadratic:
        return _build_outlier(row, "caution", text, _suggest_robust_loss(context, row))
    mitigation = _("This loss limits the influence of its error.", code="keep_robust_loss")
    return _build_outlier(row, "good", text, Remedy(mitigation))


def _has_large_error(context: AssessmentContext, row: InfluentialRow, test_count: int) -> bool:
    """Return whether the residual of `row` is significant, after `test_count` tests.

    If the model allows for unequal variance, the row is compared with those of similar variance.
    """
    dof = context.sample.fit.statistics.degrees_of_freedom - 1
    if not is_significant(row.studentised, dof, FALSE_POSITIVE_RATE / test_count):
        return False
    variance, covariance = context.patterns.variance, context.covariance
    is_robust = not context.result.solution.loss.is_quadratic
    if not (variance and (is_robust or (covariance and covariance.kind != "classical"))):
        return True
    return is_outlier_among_neighbors(context.sample, row, variance)


def _can_loss_limit_influence(context: AssessmentContext, row: InfluentialRow) -> bool:
    """Return whether a bounded score keeps the Cook's distance of `row` below 1."""
    parameter_count = context.sample.fit.statistics.unabsorbed_count
    return _MAX_SQUARED_SCORE * row.leverage < parameter_count * (1 - row.leverage)


def _suggest_robust_loss(context: AssessmentContext, row: InfluentialRow) -> Remedy:
    """Return the advice to use Huber's loss, if that would limit the influence of `row`."""
    advice = _("Check it for a data error, or give --loss huber.", code="use_huber_loss")
    remedy = context.find_compatible_remedy(Remedy(advice, {"loss": "huber"}))
    rows = [row]
    reference = context.reference
    if any(context.result.solution.penalty) and reference and reference.fit:
        # A penalty lowers the leverage, but Huber's fit is checked against the unpenalized one.
        pairs = _find_unpenalized_leverage_rows(context)
        rows += [other for other, _block in pairs if other.number == row.number]
    is_limited = all(_can_loss_limit_influence(context, other) for other in rows)
    return remedy if remedy and is_limited else _suggest_inspection()


def _suggest_inspection() -> Remedy:
    return Remedy(_("Check it for a data error.", code="check_row"))


def _build_outlier(row: InfluentialRow, severity: Severity, text: str, remedy: Remedy) -> Outlier:
    return Outlier(row, build_finding("outlier", severity, _(text, row_number=row.number), remedy))
