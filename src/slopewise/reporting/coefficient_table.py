"""The table of coefficients and its footnotes, for the summary and the report."""

from collections.abc import Callable, Iterable, Iterator

from slopewise.descent.convergence import COEFFICIENT_TOLERANCE
from slopewise.diagnostics.result import AssessedResult
from slopewise.formatting.term_layout import fold_term_groups
from slopewise.formatting.text_layout import Page
from slopewise.formatting.values import (
    format_interval,
    format_number,
    format_p_value,
    format_share,
)
from slopewise.i18n import N_, _
from slopewise.inference.coefficients import (
    INTERCEPT_NAME,
    CoefficientEstimate,
    describe_negative_variances,
)
from slopewise.linalg.arrays import FloatArray
from slopewise.model.covariance import NoCovariance
from slopewise.model.linear_model import LinearModel
from slopewise.text import format_count, format_list, join_sentences

_MAX_TABLE_TERMS = 40
_MAX_TABLE_COLUMNS = 7
_STANDARD_ERROR_HEADERS = {
    "classical": N_("std. error"),
    "clustered": N_("clustered error"),
    "kernel": N_("kernel error"),
}
_STANDARD_ERROR_HEADER_TEMPLATE = N_("{kind} error")


def add_fit_coefficient_table(
    page: Page, result: AssessedResult, optimal_coefficients: list[float] | None = None
) -> None:
    """Add the coefficients of `result` and their footnotes."""
    model, descent = result.model, result.requested_descent
    add_coefficient_table(
        page,
        model,
        result.compute_estimates(),
        lambda: result.explainer.term_importances,
        optimal_coefficients,
    )
    has_errors = not isinstance(model.covariance_estimate, NoCovariance)
    if descent and has_errors and descent.distance > COEFFICIENT_TOLERANCE:
        page.add_paragraph(_("The standard errors are those of the optimum."), "faint", "  ")


def add_coefficient_table(
    page: Page,
    model: LinearModel,
    estimates: list[CoefficientEstimate],
    compute_importances: Callable[[], FloatArray],
    optimal_coefficients: list[float] | None = None,
) -> None:
    """Add the table of `estimates` and its footnotes, with a column for `optimal_coefficients`.

    Beyond `_MAX_TABLE_TERMS` rows, large categories are folded and unimportant terms are omitted.
    Their rows go into a collapsed table.
    """
    columns = _build_coefficient_columns(model, estimates, optimal_coefficients)
    header = list(columns)
    first_term_row = int(model.design.intercept)

    def iter_rows(term_indices: Iterable[int]) -> Iterator[list[str]]:
        for index in term_indices:
            yield [column[index + first_term_row] for column in columns.values()]

    term_indices = range(len(model.design.terms))
    rows = list(iter_rows([-1] * first_term_row))
    if len(estimates) <= _MAX_TABLE_TERMS:
        page.add_table(header, [*rows, *iter_rows(term_indices)])
    else:
        visible_indices = set()
        for group in fold_term_groups(model.design, compute_importances, _MAX_TABLE_TERMS):
            rows += iter_rows(group.visible_indices)
            visible_indices.update(group.visible_indices)
            if count := len(group.hidden_indices):
                label = _("… {count:,} more of {name}", count=count, name=group.name)
                rows.append([label, *[""] * (len(header) - 1)])
        page.add_table(header, rows)
        if hidden_indices := [index for index in term_indices if index not in visible_indices]:
            label = _("{count:,} other terms", count=len(hidden_indices))
            page.add_collapsed_table(label, header, iter_rows(hidden_indices))
    if model.effects:
        page.add_paragraph(_describe_fixed_effects(model), prefix="  ")
    if explanation := _explain_missing_standard_errors(model):
        page.add_paragraph(explanation, "faint", "  ")


def _build_coefficient_columns(
    model: LinearModel,
    estimates: list[CoefficientEstimate],
    optimal_coefficients: list[float] | None,
) -> dict[str, list[str]]:
    """Return the formatted columns of the coefficient table, by heading."""
    columns = {
        _("term"): [
            _("(intercept)") if row.term == INTERCEPT_NAME else row.term for row in estimates
        ],
        _("coefficient"): [format_number(row.coefficient) for row in estimates],
    }
    if optimal_coefficients:
        columns[_("optimum")] = [format_number(value) for value in optimal_coefficients]
    covariance = model.covariance_estimate
    if not isinstance(covariance, NoCovariance) and not model.statistics.is_exact:
        template = _STANDARD_ERROR_HEADERS.get(covariance.kind, _STANDARD_ERROR_HEADER_TEMPLATE)
        heading = _(template, kind=covariance.kind)
        columns[heading] = [format_number(row.standard_error, 4) for row in estimates]
        columns["t"] = [_format_t_statistic(row.t) for row in estimates]
        columns["p"] = [format_p_value(row.p) for row in estimates]
        columns[_("95% interval")] = [format_interval(row.lower, row.upper) for row in estimates]
    if any(row.standardised for row in estimates) and len(columns) < _MAX_TABLE_COLUMNS:
        columns[_("std. coef.")] = [
            "" if row.standardised is None else f"{row.standardised:z.3f}" for row in estimates
        ]
    return columns


def _describe_fixed_effects(model: LinearModel) -> str:
    """Return a sentence that lists the absorbed columns and their numbers of levels."""
    columns = []
    for name, effect in model.effects.items():
        level_count = format_count(len(effect.level_index.keys), "level")
        columns.append(_("{name} ({detail})", name=name, detail=level_count))
    text = _(
        "Absorbed: {columns}. The intercept holds their average.", columns=format_list(columns)
    )
    return join_sentences([text, describe_absorbed_share(model)])


def describe_absorbed_share(model: LinearModel) -> str:
    """Return a sentence on how the fixed effects and the terms share R², or "" if it is unknown."""
    statistics = model.statistics
    within_r2 = statistics.within_r2
    if statistics.within_tss is None or within_r2 is None or not statistics.tss:
        return ""
    placeholders = {
        "names": format_list(model.effects),
        "share": format_share(1 - statistics.within_tss / statistics.tss),
        "y": model.design.response_name,
    }
    if not (model.design.terms and within_r2 >= 0):
        return _(
            "The effects of {names} alone explain {share} of the variation in {y}.", **placeholders
        )
    return _(
        "The effects of {names} alone explain {share} of the variation in {y}, and the terms "
        "explain {within_share} of the rest.",
        within_share=format_share(within_r2),
        **placeholders,
    )


def _explain_missing_standard_errors(model: LinearModel) -> str | None:
    """Return why some or all coefficients have no standard error, or None if all have one."""
    covariance = model.covariance_estimate
    if isinstance(covariance, NoCovariance):
        return _("No standard errors or p-values: {reason}.", reason=covariance.describe_reason())
    sentences = []
    negative_indices = covariance.find_negative_variances(model.design)
    other_indices = set(covariance.inestimable_indices).difference(negative_indices)
    if model.effects and other_indices == {0}:
        sentences.append(_("The intercept has no standard error: each cluster's mean is absorbed."))
    elif other_indices:
        reason = NoCovariance("few_clusters").describe_reason()
        sentences.append(_("Some terms have no standard error: {reason}.", reason=reason))
    elif model.statistics.is_exact:
        return _("The fit is exact, so there are no errors to test.")
    if negative_indices:
        sentences.append(describe_negative_variances(model.design, negative_indices))
    return join_sentences(sentences) if sentences else None


def _format_t_statistic(t_statistic: float | None) -> str:
    if t_statistic is not None and abs(t_statistic) >= 1e6:
        return f"{t_statistic:.0e}"
    return format_number(t_statistic, 3)
