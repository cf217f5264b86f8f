"""Messages that explain why the training rows do not determine a row's prediction."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from slopewise.fixed_effects.effects import format_numeric_level
from slopewise.formula.design import Design
from slopewise.formula.estimability import iter_violated_relations
from slopewise.formula.levels import MISSING_LEVEL
from slopewise.formula.terms.factor import UNSEEN_CODE
from slopewise.i18n import _
from slopewise.io.batch import Batch
from slopewise.io.table import Table
from slopewise.model.linear_model import LinearModel
from slopewise.text import format_list, format_suggestion, quote_text


def describe_inestimable_row(
    model: LinearModel, table: Table, batch: Batch, identified_mask: Any
) -> list[str]:
    """Return sentences about one inestimable row of `batch`, or an empty list if it has none.

    The first sentence gives the cause and has its code; the others give remedies.
    `identified_mask` marks the rows whose sum of fixed effects is identified.
    """
    design = model.design
    sentences = _describe_unknown_level(design, table, batch) or _describe_violated_relation(
        design, table, batch
    )
    if not sentences and not np.all(identified_mask):
        row = batch.take_rows(np.flatnonzero(~identified_mask)[:1])
        sentences = [_describe_unidentified_effects(model, table, row)]
    if sentences:
        sentences.append(_("To predict anyway, give --unseen average or --unseen blank."))
    return sentences


def _describe_unknown_level(design: Design, table: Table, batch: Batch) -> list[str]:
    """Describe the first level in `batch` that `design` does not have, if there is one."""
    for column in design.categories:
        unseen_mask = design.encode_levels(batch, column) == UNSEEN_CODE
        if not unseen_mask.any():
            continue
        row_index = int(unseen_mask.argmax())
        level = _get_row_level(batch, column, row_index)
        location = table.describe_location(batch.row_numbers[row_index])
        if level not in design.dropped_levels.get(column, ()):
            known_levels = design.levels[column]
            suggestion = format_suggestion(level, known_levels)
            level_list = format_list(map(quote_text, known_levels), 8)
            return [
                _format_unseen_level(column, level, location, suggestion),
                _("The training levels are {levels}.", levels=level_list),
            ]
        cause = _(
            "{column} is {level} in {location}, and every training row of that level was dropped.",
            code="dropped_level",
            column=quote_text(column),
            level=quote_text(level),
            location=location,
        )
        if design.fills_levels:
            return [cause]
        return [cause, _("If they had missing values in features, fit with --missing fill.")]
    return []


def _describe_violated_relation(design: Design, table: Table, batch: Batch) -> list[str]:
    """Describe the first relation of `design` that a row of `batch` violates, if there is one."""
    for relation_design, violation_mask in iter_violated_relations(design, batch):
        row_index = int(violation_mask.argmax())
        values = {
            name: _format_row_value(batch, name, row_index) for name in relation_design.inputs
        }
        location = table.describe_location(batch.row_numbers[row_index])
        remedy = _("Add rows that have it, or fit fewer terms.")
        return [_format_inestimable_combination(values, location), remedy]
    return []


def _describe_unidentified_effects(model: LinearModel, table: Table, row: Batch) -> str:
    """Describe the unseen level, or the unidentified combination, in the absorbed columns."""
    location = table.describe_location(row.row_numbers[0])
    _effects, codes, _identified_mask = model.compute_fixed_effects(row)
    values = {}
    for column, column_codes in codes.items():
        if column in row.labels:
            level = _get_row_level(row, column, 0)
        elif column in row.find_missing():
            level = MISSING_LEVEL
        else:
            kind = model.design.absorbed[column]
            level = format_numeric_level(kind, row.numbers[column][0].item())
        if column_codes[0] < 0:
            return _format_unseen_level(column, level, location, format_suggestion(level, ()))
        values[column] = quote_text(level)
    return _format_inestimable_combination(values, location)


def _format_unseen_level(column: str, level: str, location: str, suggestion: str) -> str:
    return _(
        "{column} is {level} in {location}, which training never saw.{suggestion}",
        code="unseen_level",
        column=quote_text(column),
        level=quote_text(level),
        location=location,
        suggestion=suggestion,
    )


def _format_inestimable_combination(values: Mapping[str, str], location: str) -> str:
    """Return the cause for a row at `location` with the formatted `values`, by column."""
    clauses = (
        _("{name} is {value}", name=quote_text(name), value=value) for name, value in values.items()
    )
    return _(
        "In {location}, {values}. The training rows do not determine that combination.",
        code="inestimable_combination",
        location=location,
        values=format_list(clauses),
    )


def _get_row_level(batch: Batch, column: str, row_index: int) -> str:
    codes, levels = batch.labels[column]
    return levels[codes[row_index]] if codes[row_index] >= 0 else MISSING_LEVEL


def _format_row_value(batch: Batch, column: str, row_index: int) -> str:
    if column in batch.labels:
        return quote_text(_get_row_level(batch, column, row_index))
    return f"{float(batch.numbers[column][row_index]):.6g}"
