"""Selection and labeling of the rows of a coefficient grid, by what the user typed."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from slopewise.errors import OptionError
from slopewise.formatting.coefficient_grid import CoefficientRow
from slopewise.formula.terms import iter_term_columns
from slopewise.formula.terms.category import LevelIndicator
from slopewise.formula.terms.factor import Factor
from slopewise.i18n import _
from slopewise.io.schema import normalize_name
from slopewise.text import format_list, format_suggestion, quote_text

_IGNORED_SYNTAX_PATTERN = re.compile(r"\b(?:I|C|factor)\(|(?<=\[)T\.|[()`'\"]")


def select_rows(rows: Sequence[CoefficientRow], texts: Iterable[str]) -> list[CoefficientRow]:
    """Return the `rows` that `texts` name, in order. Raise `OptionError` if one names none.

    A text that matches no term selects every term that uses the column of that name.
    """
    selected: dict[int, CoefficientRow] = {}
    for text in texts:
        matches = _find_rows(rows, text) or [
            row
            for row in rows
            if _normalize(text) in map(_normalize, iter_term_columns(row.factors))
        ]
        if not matches:
            names = dict.fromkeys(map(_format_formula_term, rows))
            raise OptionError(
                "No model has a term {text}.{suggestion} The terms are {names}.",
                code="term_not_found",
                text=quote_text(text),
                suggestion=format_suggestion(text, names),
                names=format_list((quote_text(name, 120) for name in names), 12),
            )
        selected |= {id(row): row for row in matches}
    return list(selected.values())


def apply_labels(rows: Sequence[CoefficientRow], labels: Mapping[str, str]) -> list[CoefficientRow]:
    """Return `rows` with `labels`, whose keys are factors or single terms.

    The label of a factor also applies within its levels and interactions. A key that matches
    nothing is ignored, so that one mapping can serve several tables.
    """
    factor_names = {factor.spec_name for row in rows for factor in row.factors}
    factor_labels, row_labels = {}, {}
    for text, label in labels.items():
        if text in factor_names:
            factor_labels[text] = label
        elif names := [name for name in factor_names if _normalize(name) == _normalize(text)]:
            factor_labels = dict.fromkeys(names, label) | factor_labels
        elif len(matches := _find_rows(rows, text)) == 1:
            row_labels[id(matches[0])] = label
        elif matches:
            raise OptionError(
                "The label of {text} would apply to {names}. Name only one of them.",
                code="ambiguous_label",
                text=quote_text(text),
                names=format_list(quote_text(row.name) for row in matches),
            )

    return [
        replace(row, label=row_labels.get(id(row), ""), factor_labels=factor_labels) for row in rows
    ]


def format_row_name(row: CoefficientRow) -> str:
    """Return the label of `row`, or else its labeled factors, or else its coefficient's name."""
    if row.label:
        return row.label
    if any(factor.spec_name in row.factor_labels for factor in row.factors):
        return " × ".join(format_factor(factor, row.factor_labels) for factor in row.factors)
    return row.name if row.factors else _("(intercept)")


def format_factor(factor: Factor, labels: Mapping[str, str]) -> str:
    """Return `factor` for a reader, as in "City = Oslo", with any of `labels` for its name."""
    label = labels.get(factor.spec_name, factor.spec_name)
    if isinstance(factor, LevelIndicator):
        return f"{label} = {factor.level}"
    return label + factor.name.removeprefix(factor.spec_name)


def _normalize(text: str) -> str:
    """Return `text` without case, spacing, quotes and parentheses. Signs are significant."""
    return normalize_name(_IGNORED_SYNTAX_PATTERN.sub("", text))


def _format_formula_term(row: CoefficientRow) -> str:
    """Return the term of the formula that `row` is part of, such as g:x for g[T.b]:x."""
    return ":".join(factor.spec_name for factor in row.factors) or row.name


def _find_rows(rows: Sequence[CoefficientRow], text: str) -> list[CoefficientRow]:
    """Return the `rows` that match `text` under the first rule that matches any.

    `text` is a coefficient, a term of the formula, or a pattern with * wildcards.
    """

    def split_factors(name: str) -> list[str]:
        return sorted(_normalize(name).split(":"))

    factors = split_factors(text)
    pattern = re.sub(r"[\[?]", r"[\g<0>]", _normalize(text))
    rules: list[Callable[[CoefficientRow], bool]] = [
        lambda row: text in (row.name, _format_formula_term(row)),
        lambda row: factors in map(split_factors, (row.name, _format_formula_term(row))),
        lambda row: fnmatchcase(_normalize(row.name), pattern),
    ]
    return next(filter(None, (list(filter(rule, rows)) for rule in rules)), [])
