"""A check for nearly collinear terms, by their variance inflation factors (VIFs)."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

import numpy as np

from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Outcome, Remedy, Unchecked, build_finding
from slopewise.formula.terms import get_term_factors, iter_term_columns
from slopewise.formula.terms.expressions import find_column_names
from slopewise.i18n import FormattedValue, _
from slopewise.text import format_list, join_sentences
lazy from slopewise.pipeline.explanation.derived_columns import find_derived_columns

VIF_THRESHOLD = 10


def check_collinearity(context: AssessmentContext) -> Iterator[Outcome]:
    """Yield a `collinearity` finding if the VIF of a plain numeric term exceeds the threshold."""
    reference = context.reference
    if not (reference and reference.fit and context.design.intercept):
        if len(context.design.terms) > 1:
            yield Unchecked("collinearity")
        return
    vif_by_term = _find_collinear_terms(context)
    if not vif_by_term:
        return
    terms = format_list(
        _("{name} ({detail})", name=name, detail=_format_vif(vif))
        for name, vif in vif_by_term.items()
    )
    text = _(
        "Variance inflation is high for {terms}: these terms are nearly collinear with others.",
        code="high_variance_inflation",
        terms=FormattedValue.from_value(vif_by_term, terms),
    )
    if context.options.is_penalized:
        mitigation = _("The penalty chooses how they share their effect.", code="keep_penalty")
        yield build_finding("collinearity", "good", text, Remedy(mitigation))
        return
    consequence = _("That makes their separate coefficients unreliable, but not the predictions.")
    remedy = context.find_compatible_remedy(
        Remedy(
            _("Drop some, or give --ridge cv.", code="drop_features_or_use_ridge"), {"ridge": "cv"}
        ),
        Remedy(_("Drop some.", code="drop_features")),
    )
    yield build_finding("collinearity", "caution", join_sentences([text, consequence]), remedy)


def _find_collinear_terms(context: AssessmentContext) -> dict[str, float]:
    """Return each VIF over `VIF_THRESHOLD` by term name, largest first.

    Powers, interactions and a category's levels are omitted: they are correlated by construction.
    So are the columns that were computed from others, and those others.
    """
    reference = context.reference
    assert reference is not None and reference.fit is not None
    design, stats = reference.solution.design, reference.solution.stats
    slope_root = reference.fit.whitening.root[1:]
    vifs = np.vecdot(slope_root, slope_root) * stats.features.sd**2 * stats.weight
    # Among nearly as many terms as rows, even independent ones have this VIF by chance.
    chance_vif = stats.count / (stats.count - len(vifs))
    high_count = (vifs > VIF_THRESHOLD * max(chance_vif / 2, 1)).sum()
    if not high_count:
        return {}
    use_counts = Counter(name for term in design.terms for name in set(iter_term_columns(term)))
    indices = [
        index
        for index in np.argsort(-vifs)[:high_count].tolist()
        if all(use_counts[name] == 1 for name in iter_term_columns(design.terms[index]))
        and not any(factor.is_indicator for factor in get_term_factors(design.terms[index]))
    ]
    if not indices:
        return {}
    derived = find_derived_columns(design, context.result.scan.sample)
    related_names = {*derived, *chain.from_iterable(map(find_column_names, derived.values()))}
    return {
        design.names[index]: float(vifs[index])
        for index in indices
        if design.terms[index] not in related_names
    }


def _format_vif(vif: float) -> str:
    return f"{vif:,.0f}" if vif < 1e6 else f"{vif:.0e}"
