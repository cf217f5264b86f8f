"""The assessment of a fit. Each check is a function in `checks`, named in `list_checks`."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import SEVERITIES, Finding, Outcome, Severity, Unchecked
from slopewise.i18n import _
from slopewise.pickling import pickled_as_plain_data
from slopewise.reprs import format_repr
from slopewise.text import join_sentences
lazy from slopewise.diagnostics.checks import (
    clusters,
    collinearity,
    convergence,
    leakage,
    missing_values,
    overfitting,
    predictive_power,
    residuals,
)
lazy from slopewise.diagnostics.residual_patterns import InfluentialRow

type Check = Callable[[AssessmentContext], Iterable[Outcome]]
type InfluentialRows = tuple[InfluentialRow, ...]  # The alias defers the lazy import.


def list_checks() -> tuple[Check, ...]:
    """Return the checks, which this imports. Findings of equal severity come in this order."""
    return (
        leakage.check_target_leakage,
        convergence.check_convergence,
        missing_values.check_missing_value_codes,
        predictive_power.check_predictive_power,
        overfitting.check_overfitting,
        missing_values.check_dropped_rows,
        clusters.check_cluster_count,
        clusters.check_dominant_clusters,
        clusters.check_two_way_variances,
        residuals.check_residual_patterns,
        collinearity.check_collinearity,
    )


@pickled_as_plain_data
class Assessment(NamedTuple):
    """The outcome of all the checks of a fit, as in `Fit.assessment`.

    Attributes
    ----------
    level : {"good", "caution", "bad"}
        The severity of the most severe finding, or "good" if there is none.
    findings : list of Finding
        The findings, the most severe first.
    unchecked : list of str
        The kinds of finding that were not checked. "outlier" is one if only a sample was checked.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit(range(40), [x**2 + x % 3 for x in range(40)])
    >>> fit.assessment.level
    'caution'
    """

    level: Severity
    findings: list[Finding]
    unchecked: list[str]

    def __repr__(self) -> str:
        return format_repr(self, self._fields)


@pickled_as_plain_data
class Diagnostics(NamedTuple):
    """The results of the residual checks, as in `Fit.diagnostics`.

    Attributes
    ----------
    worst : tuple of InfluentialRow
        The rows with the largest Cook's distance, the largest first.
    findings : tuple of str
        The texts of the findings about the residuals.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit(range(8), [1, 2, 4, 4, 6, 6, 7, 30])
    >>> fit.diagnostics.worst[0].place
    'row 8'
    """

    worst: InfluentialRows
    findings: tuple[str, ...]

    def __repr__(self) -> str:
        return format_repr(self, self._fields)


def assess_fit(context: AssessmentContext, *, with_residuals: bool = True) -> Assessment:
    """Run the checks on the fit in `context`, the residual checks only if `with_residuals`."""
    outcomes: list[Outcome] = []
    for check in list_checks():
        is_residual_check = check is residuals.check_residual_patterns
        if is_residual_check and (not with_residuals or any(map(_is_distorting, outcomes))):
            outcomes += map(Unchecked, residuals.RESIDUAL_FINDING_KINDS)
        else:
            outcomes += check(context)
    if context.result.solution.is_wide:
        text = _(
            "The table is too wide for its residuals to be checked, or to be searched for a "
            "leak through several columns.",
            code="too_wide_to_check",
        )
        outcomes.append(Finding("unchecked", text, "caution"))

    findings = [outcome for outcome in outcomes if isinstance(outcome, Finding)]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.level))
    findings = list(_mark_alternatives(context, findings))
    found_kinds = {finding.kind for finding in findings}
    unchecked_kinds = [outcome.kind for outcome in outcomes if outcome.kind not in found_kinds]
    return Assessment(findings[0].level if findings else "good", findings, unchecked_kinds)


def _mark_alternatives(context: AssessmentContext, findings: list[Finding]) -> Iterator[Finding]:
    """Yield `findings`, with a further sentence in each whose remedy conflicts with a prior one."""
    for index, finding in enumerate(findings):
        if finding.remedy and any(
            earlier.remedy and context.has_conflict(earlier.remedy | finding.remedy)
            for earlier in findings[:index]
        ):
            note = _("This option is an alternative to an earlier one: they cannot be combined.")
            yield finding._replace(text=join_sentences([finding.text, note]))
        else:
            yield finding


def _is_distorting(outcome: Outcome) -> bool:
    """Return whether `outcome` is a data error, which advice on the residuals would hide."""
    return isinstance(outcome, Finding) and outcome.kind in ("leak", "missing_code")
