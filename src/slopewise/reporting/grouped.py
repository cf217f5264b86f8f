"""The text summary and the JSON record of a model for each group, or for each target."""

from collections.abc import Mapping
from itertools import batched
from typing import Any

import polars as pl

from slopewise.formatting.text_layout import DEFAULT_PAGE_WIDTH, Page, TextStyle, truncate_middle
from slopewise.formatting.values import escape_unprintable, format_number
from slopewise.formatting.wrapping import measure_display_width
from slopewise.i18n import _
from slopewise.inference.coefficients import INTERCEPT_NAME
from slopewise.inference.grouped import (
    compute_estimate_frame,
    compute_statistics_frame,
    list_terms,
    select_comparable_estimates,
)
from slopewise.model.grouped.grouped_model import GroupedModel
from slopewise.reporting.strict_json import to_json_compatible
from slopewise.text import format_count, format_list

_MAX_LISTED_MODELS = 30
_MAX_LISTED_TERMS = 40
_MAX_TERM_COLUMNS = 5
_MAX_TERM_WIDTH = 16
_MAX_MODEL_COLUMNS = 10
_TERM_COLUMN_WIDTH = 26
_MIN_MODEL_COLUMN_WIDTH = 10
_MAX_LISTED_MESSAGES = 5


def describe_grouped_model(model: GroupedModel) -> str:
    """Return a phrase such as "200 models of price, by store"."""
    models = format_count(len(model.fitted_indices), "model")
    if model.is_by_target:
        return _("{models}, one for each target", models=models)
    target = model.template.design.response_name
    by = format_list(model.keys.names)
    return escape_unprintable(
        _("{models} of {target}, by {by}", models=models, target=target, by=by)
    )


def build_grouped_summary(
    model: GroupedModel, width: int = DEFAULT_PAGE_WIDTH, *, is_cli: bool = False
) -> Page:
    """Return a table of the coefficients and statistics, then the errors and the notes.

    The advice names the command's flags if `is_cli`, and otherwise the Python API.
    """
    estimates = compute_estimate_frame(model, 0.95)
    statistics = compute_statistics_frame(model).with_row_index().filter(pl.col("error").is_null())
    page = Page(width)
    page.add_paragraph(describe_grouped_model(model), "strong")
    page.add_blank_line()
    terms = list_terms(model, estimates)
    if len(statistics) <= _MAX_LISTED_MODELS and len(terms) <= _MAX_TERM_COLUMNS:
        _add_model_rows(page, model, terms, estimates, statistics)
    elif len(statistics) <= _MAX_MODEL_COLUMNS:
        _add_model_columns(page, model, terms, estimates, statistics, width)
    else:
        _add_quantile_rows(page, model, estimates, statistics)
    page.add_blank_line()
    _add_messages(page, model, model.errors, is_error=True)
    _add_messages(page, model, model.describe_differences(), is_error=False)
    for note in model.notes:
        page.add_paragraph(note, prefix="- ")
    page.add_paragraph(_describe_skipped_checks(model, is_cli=is_cli), prefix="- ")
    has_standard_errors = estimates["standard_error"].is_finite().any()
    command = _("add --json") if is_cli else _("call table()")
    if is_cli and len(statistics) <= _MAX_MODEL_COLUMNS:
        command = _("add --save MODEL, then run `slopewise table MODEL`")
    if has_standard_errors:
        text = _("For every coefficient with its standard error, {command}.", command=command)
    else:
        text = _("For every coefficient, {command}.", command=command)
    page.add_paragraph(text, "faint", "- ")
    return page


def build_grouped_record(model: GroupedModel) -> dict[str, Any]:
    """Return the JSON object that `--json` prints, with the keys that the manual documents."""
    keys = model.keys.frame.with_columns(pl.col(pl.Date, pl.Datetime).cast(pl.String))
    records = [
        {
            **(key if model.is_by_target else {"group": key}),
            **statistics,
            **dict.fromkeys(("intercept", "coefficients")),
            **dict.fromkeys(("intercept_standard_error", "standard_errors")),
        }
        for key, statistics in zip(
            keys.iter_rows(named=True),
            compute_statistics_frame(model).iter_rows(named=True),
            strict=True,
        )
    ]
    for index in model.fitted_indices.tolist():
        records[index] |= {"intercept": 0.0, "coefficients": {}}
    estimates = compute_estimate_frame(model, 0.95)
    for index, term, value, error in estimates[
        "index", "term", "coefficient", "standard_error"
    ].rows():
        record = records[index]
        if term == INTERCEPT_NAME:
            record |= {"intercept": value, "intercept_standard_error": error}
            continue
        record["coefficients"][term] = value
        if error is not None:
            record["standard_errors"] = record["standard_errors"] or {}
            record["standard_errors"][term] = error
    design = model.template.design
    document = {
        "target": None if model.is_by_target else design.target,
        "transform": design.transform,
        "by": None if model.is_by_target else model.keys.names,
        "weights": design.weights,
        "notes": model.notes,
        "models": records,
    }
    return dict(to_json_compatible(document))


def _add_model_rows(
    page: Page,
    model: GroupedModel,
    terms: list[str],
    estimates: pl.DataFrame,
    statistics: pl.DataFrame,
) -> None:
    """Add a table with a row for each model."""
    coefficients = _index_coefficients(estimates)
    names = [truncate_middle(_format_term(term), _MAX_TERM_WIDTH) for term in terms]
    rows = (
        [
            model.keys.format_label(index),
            *(format_number(coefficients.get((index, term))) for term in terms),
            f"{row_count:,}",
            format_number(r2, 4),
        ]
        for index, row_count, r2 in statistics["index", "rows_used", "r2"].iter_rows()
    )
    page.add_table([_format_key_header(model), *names, _("rows"), "R²"], rows)


def _add_model_columns(
    page: Page,
    model: GroupedModel,
    terms: list[str],
    estimates: pl.DataFrame,
    statistics: pl.DataFrame,
    width: int,
) -> None:
    """Add a table with a column for each model, split into blocks to fit the page `width`."""
    coefficients = _index_coefficients(estimates)
    terms, omitted_count = terms[:_MAX_LISTED_TERMS], len(terms) - _MAX_LISTED_TERMS
    names = [_format_key_header(model), *map(_format_term, terms), _("rows"), "R²"]
    columns = [
        [
            escape_unprintable(model.keys.format_label(index)),
            *(format_number(coefficients.get((index, term))) for term in terms),
            f"{row_count:,}",
            format_number(r2, 4),
        ]
        for index, row_count, r2 in statistics["index", "rows_used", "r2"].iter_rows()
    ]
    column_width = max(_MIN_MODEL_COLUMN_WIDTH, *(measure_display_width(c[0]) for c in columns))
    block_size = max(1, (width - _TERM_COLUMN_WIDTH) // (column_width + 2))
    for block_index, block in enumerate(batched(columns, block_size, strict=False)):
        if block_index:
            page.add_blank_line()
        header, *rows = zip(names, *block, strict=True)
        page.add_table(header, rows)
    _add_omitted_term_count(page, omitted_count)


def _add_quantile_rows(
    page: Page, model: GroupedModel, estimates: pl.DataFrame, statistics: pl.DataFrame
) -> None:
    """Add a table with a row for each term and statistic: its quartiles over the models."""
    estimates = select_comparable_estimates(model, estimates)
    by_term = estimates["term", "coefficient"].partition_by("term", as_dict=True)
    terms = list_terms(model, estimates)[:_MAX_LISTED_TERMS]
    columns = [(_format_term(term), by_term[term,]["coefficient"]) for term in terms]
    columns += [(_("rows"), statistics["rows_used"]), ("R²", statistics["r2"])]
    rows = (
        [name, *(format_number(values.quantile(q / 4, "linear")) for q in range(5))]
        for name, values in columns
    )
    page.add_table(
        [_("over the models"), _("minimum"), "25%", _("median"), "75%", _("maximum")], rows
    )
    _add_omitted_term_count(page, len(by_term) - _MAX_LISTED_TERMS)


def _add_omitted_term_count(page: Page, omitted_count: int) -> None:
    if omitted_count > 0:
        omitted = format_count(omitted_count, "term")
        page.add_paragraph(_("Not shown: {omitted}.", omitted=omitted), "faint", "  ")


def _add_messages(
    page: Page, model: GroupedModel, messages: Mapping[int, str], *, is_error: bool
) -> None:
    """Add the first of the errors or notes `messages`, and the count of the others."""
    style: TextStyle = "caution" if is_error else "plain"
    prefix = "! " if is_error else "- "
    for index in sorted(messages)[:_MAX_LISTED_MESSAGES]:
        values = {"key": model.keys.format_label(index), "message": messages[index]}
        if is_error:
            page.add_paragraph(_("No model for {key}. {message}", **values), style, prefix)
        else:
            page.add_paragraph(_("The model for {key}: {message}", **values), style, prefix)
    if (count := len(messages) - _MAX_LISTED_MESSAGES) > 0:
        if is_error:
            text = _("Another {count:,} could not be fitted.", count=count)
        else:
            text = _("Another {count:,} lack a level, a term or standard errors.", count=count)
        page.add_paragraph(text, style, prefix)


def _describe_skipped_checks(model: GroupedModel, *, is_cli: bool) -> str:
    """Return the note that the diagnostics of a single fit were not run, and how to run them."""
    if model.is_by_target:
        return _(
            "The checks of a single fit, such as for outliers and curvature, were not run. To run "
            "them, fit one target by itself."
        )
    return _(
        "The checks of a single fit, such as for outliers and curvature, were not run. To run "
        "them, select one group with {where} instead of {by}.",
        where="--where" if is_cli else "fit(where=...)",
        by="--by" if is_cli else "fit_groups",
    )


def _index_coefficients(estimates: pl.DataFrame) -> dict[tuple[int, str], float]:
    """Return the coefficients of `estimates`, keyed by model index and term."""
    rows = estimates["index", "term", "coefficient"].iter_rows()
    return {(index, term): value for index, term, value in rows}


def _format_key_header(model: GroupedModel) -> str:
    return _("target") if model.is_by_target else ", ".join(model.keys.names)


def _format_term(term: str) -> str:
    return _("(intercept)") if term == INTERCEPT_NAME else escape_unprintable(term)
