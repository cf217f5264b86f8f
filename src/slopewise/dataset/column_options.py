"""Resolution of the options that name columns. Every later stage sees only exact names."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from slopewise import compatibility
from slopewise.errors import OptionError
from slopewise.io.names import match_name
from slopewise.io.table import Table
from slopewise.options import FitOptions, format_flag
from slopewise.pairs import split_pair, validate_distinct_names
from slopewise.text import format_list, quote_text
lazy from slopewise.formula.parser import parse_absorbed_columns

_SINGLE_COLUMN_OPTIONS = ("target", "weights", "cv_groups", "cv_time")
_COLUMN_LIST_OPTIONS = ("features", "categorical", "absorb", "cluster")


def resolve_column_options(table: Table, options: FitOptions) -> FitOptions:
    """Return `options` with exact names of `table`, and the formula's fixed effects in `absorb`.

    Raises `DataError` if a name is absent or ambiguous. Resolving the result again changes nothing.
    """
    table_facts = {"sparse": table.is_sparse, "distributed": table.is_distributed}
    if any(table_facts.values()):
        compatibility.validate_combination(options, **table_facts)
    resolved: dict[str, Any] = {}
    for option in _SINGLE_COLUMN_OPTIONS:
        if text := getattr(options, option):
            resolved[option] = _resolve_single_column(table, option, text)
    for option in _COLUMN_LIST_OPTIONS:
        if texts := getattr(options, option):
            resolved[option] = table.resolve_names(texts)
    if options.baseline:
        resolved["baseline"] = tuple(_resolve_baselines(table, options.baseline))
    if options.predict:
        # A name that matches no column is kept, for the warning that the model does not use it.
        names = table.column_names
        pairs = [(match_name(text, names) or text, value) for text, value in options.predict]
        validate_distinct_names(name for name, _value in pairs)
        resolved["predict"] = tuple(pairs)
    if any(value != getattr(options, option) for option, value in resolved.items()):
        options = replace(options, **resolved)

    if options.formula and ("|" in options.formula or "｜" in options.formula):
        absorbed = (*parse_absorbed_columns(options.formula, table), *options.absorb)
        options = replace(options, absorb=tuple(dict.fromkeys(absorbed)))
        compatibility.validate_combination(options, **table_facts)
    return options


def _resolve_single_column(table: Table, option: str, text: str) -> str:
    """Return the column that `text` names. Raises `OptionError` if it is a list of several."""
    names = table.resolve_names([text])
    if len(names) > 1:
        raise OptionError(
            "{flag} takes one column; got {names}. Name one of them, or combine them into one "
            "column first.",
            code="single_column_expected",
            flag=format_flag(option),
            names=format_list(map(quote_text, names)),
        )
    return names[0]


def _resolve_baselines(table: Table, assignments: tuple[str, ...]) -> Iterator[str]:
    """Yield each "column=level" of `assignments` with the exact name of its column."""
    pairs = [split_pair(assignment, table.column_names) for assignment in assignments]
    names = [_resolve_single_column(table, "baseline", text) for text, _level in pairs]
    validate_distinct_names(names)
    for name, (_text, level) in zip(names, pairs, strict=True):
        yield f"{name}={level.strip()}"
