"""The `curvature` finding, whose remedy is searched for on the sample, and then tried on it."""

from itertools import count
from typing import Any, NamedTuple

import numpy as np

from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Finding, Remedy, build_finding
from slopewise.diagnostics.formula_advice import combine_remedies, suggest_changes
from slopewise.diagnostics.formula_changes import Change
from slopewise.diagnostics.refitting import can_refit_sample, refit_sample
from slopewise.diagnostics.residual_evidence import ResidualEvidence
from slopewise.diagnostics.residual_patterns import ResidualPattern
from slopewise.diagnostics.respecification import Respecification, find_respecification
from slopewise.formula.terms import get_term_factors, iter_term_columns
from slopewise.formula.terms.expressions import format_expression
from slopewise.formula.terms.power import Power
from slopewise.i18n import _
from slopewise.options import DEFAULTS, SELECTION_FOLDS
from slopewise.text import join_sentences

_MIN_EXPLAINED_FRACTION = 0.05
"""Removing less of the squared error than this lowers the RMSE by under 2.5%."""
_MAX_EXTENSIONS = 3
_MAX_ADDED_TERMS = 40
"""Advice that adds more terms is not extended: it would be slow to try, and hard to read."""
_MAX_ERROR_RATIO = 1.1
_MIN_BIN_ROWS = 100
_MAX_BINS = 10


class _Curvature(NamedTuple):
    """A pattern that is large enough to report, and the changes that a search proposes for it."""

    pattern: ResidualPattern
    respecification: Respecification | None


def build_curvature_finding(evidence: ResidualEvidence) -> Finding | None:
    """Return the finding for the curvature in `evidence`, or None if it explains too little."""
    if not (curvature := _assess_curvature(evidence)):
        return None
    text = _describe_pattern(evidence.context, curvature.pattern)
    remedy = _find_tested_remedy(evidence.context, curvature.respecification)
    return build_finding("curvature", "caution", text, remedy)


def _assess_curvature(evidence: ResidualEvidence) -> _Curvature | None:
    """Return the curvature in `evidence`, unless neither it nor its remedy explains much."""
    context, pattern = evidence.context, evidence.curvature
    if not pattern or evidence.is_inconclusive(pattern):
        return None
    fractions = context.patterns.curvature_fractions.copy()
    if pattern.term_index is not None:
        fractions[pattern.term_index] = pattern.variance_fraction
    pair = _find_interacting_names(context, pattern)
    found = find_respecification(context.sample, fractions, pair, evidence.excluded_number)
    explained_fraction = found.explained_fraction if found else 0.0
    if max(pattern.variance_fraction, explained_fraction) < _MIN_EXPLAINED_FRACTION:
        return None
    return _Curvature(pattern, found or _propose_square(context, pattern))


def _find_tested_remedy(
    context: AssessmentContext, respecification: Respecification | None
) -> Remedy:
    """Return advice that removes the curvature, or else say how little can be done."""
    if respecification:
        remedy = suggest_changes(context, respecification)
        if remedy and not can_refit_sample(context):
            return remedy
        if not (remedy and (refit := refit_sample(context, remedy.options or {}))):
            return _suggest_new_columns()
        if complete_remedy := _complete_remedy(context, remedy, refit):
            return complete_remedy
        if respecification.explained_fraction >= _MIN_EXPLAINED_FRACTION:
            text = _(
                "No formula that was tried removes it, but one fits better.", code="partial_formula"
            )
            return Remedy(join_sentences([text, remedy.text]))
    elif context.sample.adjustment_mask is None:
        return _suggest_new_columns()
    text = _(
        "No formula that was tried removes it. A column may be missing, or a linear model may not "
        "suit this target.",
        code="no_formula_found",
    )
    return Remedy(text)


def _suggest_new_columns() -> Remedy:
    """Return the advice for a model whose options or table allow no search, or no such formula."""
    return Remedy(_("Add powers or products of the features as columns.", code="add_columns"))


def _complete_remedy(
    context: AssessmentContext, remedy: Remedy, refit: AssessmentContext
) -> Remedy | None:
    """Return `remedy`, extended until its `refit` of the sample has no curvature, or else None."""
    changes, code = remedy.options or {}, remedy.code
    for extension_count in count():
        remaining = refit.assessed_fit and _assess_curvature(ResidualEvidence(refit))
        if not remaining:
            return None if extension_count and _predicts_worse(context, changes) else remedy
        extension = remaining.respecification and suggest_changes(refit, remaining.respecification)
        is_long = len(refit.design.terms) > len(context.design.terms) + _MAX_ADDED_TERMS
        if extension_count == _MAX_EXTENSIONS or is_long or not extension:
            break
        changes = changes | (extension.options or {})
        if not (next_refit := refit_sample(context, changes)):
            break
        remedy, refit = combine_remedies(context, changes, code), next_refit
    return None


def _predicts_worse(context: AssessmentContext, changes: dict[str, Any]) -> bool:
    """Return whether the option `changes` clearly raise the sample's cross-validated error."""
    # Any other loss would need an iterative fit for each fold.
    overrides = {"cv": SELECTION_FOLDS, "loss": DEFAULTS.loss, "quantile": DEFAULTS.quantile}
    before, after = (
        (refit := refit_sample(context, options | overrides)) and refit.result.cv
        for options in ({}, changes)
    )
    return bool(before and after and after.rmse > _MAX_ERROR_RATIO * before.rmse)


def _describe_pattern(context: AssessmentContext, pattern: ResidualPattern) -> str:
    """Return the sentences that say where the residuals curve."""
    if pair := _find_interacting_names(context, pattern):
        return _(
            "The effect of {first} depends on {second}, which the model misses.",
            code="omitted_interaction",
            first=pair[0],
            second=pair[1],
        )
    if name := _find_curved_name(context, pattern):
        text = _(
            "The residuals curve with {name}, so the model misses its shape.",
            code="curvature_in_term",
            name=name,
        )
    else:
        text = _("The residuals curve with the prediction.", code="curvature_in_prediction")
    if context.options.loss == "quantile":
        return join_sentences([text, _describe_coverage(context, pattern)])
    return text


def _find_interacting_names(
    context: AssessmentContext, pattern: ResidualPattern
) -> tuple[str, ...]:
    """Return the two columns of a `pattern` in a product of terms, or else nothing."""
    if pattern.term_index is None or pattern.partner_index is None:
        return ()
    indices = pattern.term_index, pattern.partner_index
    return tuple(next(iter_term_columns(context.design.terms[index])) for index in indices)


def _propose_square(context: AssessmentContext, pattern: ResidualPattern) -> Respecification | None:
    """Return the square that `pattern` shows in a plain column, where no search was possible."""
    if pattern.term_index is None or pattern.exponent != 2:
        return None
    name = context.design.terms[pattern.term_index]
    return (
        Respecification((Change("power", (name,), (2,), (name,)),))
        if isinstance(name, str)
        else None
    )


def _find_curved_name(context: AssessmentContext, pattern: ResidualPattern) -> str | None:
    """Return the column or expression of `pattern`, or None if that depends on several columns."""
    terms = context.design.terms
    if pattern.term_index is not None:
        terms = (terms[pattern.term_index],)
    factor, *other_factors = (factor for term in terms for factor in get_term_factors(term))
    if isinstance(factor, Power) and not other_factors:
        return format_expression(factor.base)
    names = {name for term in terms for name in iter_term_columns(term)}
    return names.pop() if len(names) == 1 else None


def _describe_coverage(context: AssessmentContext, pattern: ResidualPattern) -> str:
    """Return a sentence on the rows below a quantile fit, in bins along `pattern`, or else ""."""
    sample = context.sample
    values = sample.get_candidate(pattern.term_index)
    bin_count = min(len(values) // _MIN_BIN_ROWS, _MAX_BINS)
    if bin_count < 3:
        return ""
    edges = np.quantile(values, np.linspace(0, 1, bin_count + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
    weights = sample.root_weights**2
    fractions = np.bincount(bins, weights * (sample.scores <= 0)) / np.bincount(bins, weights)
    return _(
        "Along it, the share of the rows below the fit runs from {low:.0%} to {high:.0%}.",
        low=float(fractions.min()),
        high=float(fractions.max()),
    )
