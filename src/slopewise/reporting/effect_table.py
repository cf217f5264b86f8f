"""The tables of marginal effects and of importance, for the summary and the report."""

from dataclasses import replace
from itertools import islice
from math import isnan

from slopewise.diagnostics.result import AssessedResult
from slopewise.formatting.text_layout import Page
from slopewise.formatting.values import (
    escape_unprintable,
    format_estimand,
    format_interval,
    format_number,
    format_p_value,
)
from slopewise.formula.terms.expressions import find_column_names
from slopewise.i18n import _
from slopewise.text import format_count, format_list

_MAX_EFFECT_ROWS = 60
_MAX_IMPORTANCE_ROWS = 12


def add_marginal_effects(page: Page, result: AssessedResult) -> None:
    """Add the table that the option `marginal_effects` requests."""
    if not (effects := result.marginal_effects):
        return
    header = [_("variable"), _("contrast"), _("effect")]
    has_errors = result.explainer.surface.covariance is not None
    if has_errors:
        header += [_("std. error"), "p", _("95% interval")]
    rows = (
        [
            effect["variable"],
            escape_unprintable(effect["contrast"]),
            format_number(effect["estimate"]),
            format_number(effect["standard_error"], 4),
            format_p_value(effect["p_value"]),
            format_interval(effect["lower"], effect["upper"]),
        ][: len(header)]
        for effect in effects
    )
    page.add_blank_line()
    text = _(
        "Average marginal effects on {y}: a number's slope (dY/dX), or a level minus its baseline.",
        y=format_estimand(result.model.loss, replace(result.design, offset=None).response_name),
    )
    page.add_paragraph(text)
    page.add_table(header, islice(rows, _MAX_EFFECT_ROWS))
    if (hidden_count := len(effects) - _MAX_EFFECT_ROWS) > 0:
        page.add_collapsed_table(format_count(hidden_count, "other contrast"), header, rows)
    if any(isnan(effect["estimate"]) for effect in effects):
        text = _("A dash marks an effect that the fit does not determine.")
        page.add_paragraph(text, "faint", "  ")
    for text in describe_derived_columns(result):
        page.add_paragraph(text, "faint", "  ")


def describe_derived_columns(result: AssessedResult) -> list[str]:
    """Return a sentence on each input that is computed from others, and so has no own effect."""
    return [
        _(
            "{name} follows from {sources}, and changes accordingly.",
            name=name,
            sources=format_list(dict.fromkeys(find_column_names(expression))),
        )
        for name, expression in result.explainer.surface.derived_columns.items()
    ]


def add_importance_table(page: Page, result: AssessedResult) -> None:
    """Add the decrease in R² without each of the most important variables, if there are several."""
    absorbed = result.design.absorbed  # Their fixed effects are not removed.
    drops = [item for item in result.explainer.r2_drops.items() if item[0] not in absorbed]
    if result.convergence_warnings:
        return
    if len(drops) < 2 or not result.model.loss.is_quadratic or not result.explainer.has_refits:
        return
    text = _(
        "How far the R² of {y} falls if a column is removed with all its terms, and the rest are "
        "refitted. Columns that can replace each other all score low.",
        y=result.design.response_name,
    )
    page.add_paragraph(text, "faint")
    rows = ([name, format_number(drop, 3)] for name, drop in drops[:_MAX_IMPORTANCE_ROWS])
    page.add_table([_("variable"), _("R² drop")], rows)
    if (omitted_count := len(drops) - _MAX_IMPORTANCE_ROWS) > 0:
        text = _("and {terms}", terms=format_count(omitted_count, "other column"))
        page.add_paragraph(text, "faint")
