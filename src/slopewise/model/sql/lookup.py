"""Selection of a result by a text key, whose SQL may be long and slow to evaluate."""

import math
from collections.abc import Sequence
from itertools import count, islice

from slopewise.formula.levels import parse_numeric_level
from slopewise.model.sql.syntax import format_case, format_membership_test, quote_string

Branch = tuple[Sequence[str], str]
"""Some values of a key, and the SQL of their result."""

_MAX_CONSTANT_CASES = 16


def format_key_lookup(key: str, branches: Sequence[Branch], default: str | None) -> str:
    """Return the result of the branch that has the SQL `key`, or else `default`, or else NULL."""
    if len(branches) > _MAX_CONSTANT_CASES and all(map(_is_constant_branch, branches)):
        lookup = _format_string_search(key, branches)
        return lookup if default is None else f"COALESCE({lookup}, {default})"
    # A CASE repeats either the result for each value, or the key for each branch.
    if sum(len(result) * (len(values) - 1) - len(key) for values, result in branches) < 0:
        cases = [(quote_string(value), result) for value, result in _flatten_branches(branches)]
        return format_case(cases, default, operand=key)
    cases = [
        (format_membership_test(key, [*map(quote_string, values)]), result)
        for values, result in branches
    ]
    return format_case(cases, default)


def _flatten_branches(branches: Sequence[Branch]) -> list[tuple[str, str]]:
    """Return each value with its result. The branches' first values, the likeliest, come first."""
    first_pairs = [(value, result) for values, result in branches for value in values[:1]]
    return first_pairs + [(value, result) for values, result in branches for value in values[1:]]


def _is_constant_branch(branch: Branch) -> bool:
    """Return whether the result is a number, and no value has a NUL, which ends SQLite's text."""
    values, result = branch
    return math.isfinite(parse_numeric_level(result)) and "\0" not in "".join(values)


def _format_string_search(key: str, branches: Sequence[Branch]) -> str:
    """Return a search for `key` in a string such as " 1.5<a>-2.0<b>", which gives its number.

    DuckDB copies a CASE's operand into every WHEN, which takes seconds for a thousand levels.
    """
    used_characters = {char for values, result in branches for char in "".join([*values, result])}
    delimiters = (char for char in map(chr, count(ord("<"))) if char.isprintable())
    opening, closing = islice((char for char in delimiters if char not in used_characters), 2)
    width = max(len(result) for _values, result in branches)
    entries = (
        f"{result:>{width}}{opening}{value}{closing}"
        for value, result in _flatten_branches(branches)
    )
    table = quote_string("".join(entries))
    opening, closing = quote_string(opening), quote_string(closing)
    # The replacement keeps a key from matching across entries.
    pattern = f"{opening} || replace({key}, {closing}, {opening}) || {closing}"
    return (
        f"CAST(substr({table}, NULLIF(instr({table}, {pattern}), 0) - {width}, {width}) AS DOUBLE)"
    )
