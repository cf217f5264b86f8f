"""The checks of the residuals, which share one pass and depend on each other's results."""

from collections.abc import Iterator

from slopewise.concurrency.threads import use_single_threaded_blas
from slopewise.diagnostics.checks.serial_correlation import (
    build_serial_outcome,
)
from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Finding, Outcome, Remedy, Unchecked, build_finding
from slopewise.diagnostics.residual_evidence import ResidualEvidence
from slopewise.diagnostics.residual_patterns import ResidualPattern
from slopewise.errors import DataError
from slopewise.i18n import FormattedValue, _
lazy from slopewise.diagnostics.checks.curvature import build_curvature_finding

RESIDUAL_FINDING_KINDS = ("serial_correlation", "outlier", "curvature", "unequal_variance")


def check_residual_patterns(context: AssessmentContext) -> list[Outcome]:
    """Return the findings of `RESIDUAL_FINDING_KINDS` that the model's own residuals show."""
    unchecked: list[Outcome] = list(map(Unchecked, RESIDUAL_FINDING_KINDS))
    if not context.assessed_fit:
        return unchecked
    try:
        _patterns = context.patterns  # This pass over the rows may use every thread.
        with use_single_threaded_blas():  # the other regressions are too small to gain from threads
            return list(_iter_outcomes(ResidualEvidence(context)))
    except DataError as error:  # the rows could not be read again
        text = _(
            "The residuals were not checked. {reason}",
            code="rows_unavailable",
            reason=error.args[0],
        )
        return [Finding("unchecked", text, "caution"), *unchecked]


def _iter_outcomes(evidence: ResidualEvidence) -> Iterator[Outcome]:
    """Yield the outcomes in the order of `RESIDUAL_FINDING_KINDS`."""
    context, outlier = evidence.context, evidence.outlier
    if serial_outcome := build_serial_outcome(context, evidence.serial):
        yield serial_outcome
    if outlier or not context.is_exhaustive:
        yield outlier.finding if outlier else Unchecked("outlier")

    if evidence.curvature and evidence.is_inconclusive(evidence.curvature):
        yield Unchecked("curvature")
    elif evidence.curvature and (finding := build_curvature_finding(evidence)):
        yield finding

    variance = evidence.variance
    if not variance or (evidence.has_robust_errors and context.result.model.loss.estimates_mean):
        return
    if evidence.is_inconclusive(variance):
        yield Unchecked("unequal_variance")
    else:
        yield _build_unequal_variance_finding(context, variance)


def _build_unequal_variance_finding(
    context: AssessmentContext, pattern: ResidualPattern
) -> Finding:
    """Return the `unequal_variance` finding. Its detail `name` is None for the prediction."""
    name: str
    if pattern.term_index is None:
        name = FormattedValue.from_value(None, _("the prediction"))
    else:
        name = context.design.names[pattern.term_index]
    if context.covariance and context.covariance.kind == "classical":
        text = _(
            "The size of the errors changes with {name}, so the intervals and p-values may "
            "mislead.",
            code="heteroscedasticity_affects_inference",
            name=name,
        )
        remedy = context.find_compatible_remedy(
            Remedy(_("Give --robust, or weights.", code="use_robust_errors"), {"robust": True}),
            Remedy(_("Give --errors hc1, or weights.", code="use_hc1_errors"), {"errors": "hc1"}),
        )
        return build_finding("unequal_variance", "caution", text, remedy)
    # Nothing that this model reports assumes a constant variance.
    text = _(
        "The size of the errors changes with {name}, so some rows are predicted less precisely "
        "than others.",
        code="heteroscedasticity_affects_predictions",
        name=name,
    )
    return build_finding("unequal_variance", "good", text)
