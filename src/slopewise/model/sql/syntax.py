"""SQL literals, names and compound expressions, in the syntax that the databases share."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import batched

from slopewise.errors import DataError
from slopewise.text import quote_text

Case = tuple[str, str]
"""What follows WHEN, and what follows THEN."""

_MAX_SUMMANDS = 100  # DuckDB and SQLite limit an expression's depth to 1,000.
_QUOTED_OR_NEWLINE_PATTERN = re.compile(r"""("[^"]*"|'[^']*')|\n""")
_CONTROL_CATEGORIES = ("Cc", "Cs")
_INVISIBLE_CATEGORIES = (*_CONTROL_CATEGORIES, "Cf", "Zl", "Zp")


def format_number(value: float) -> str:
    """Return `value` with an exponent, without which DuckDB parses a less precise DECIMAL."""
    text = repr(float(value)).removesuffix(".0")
    return text if "e" in text else f"{text}e0"


def quote_string(text: str) -> str:
    """Return the SQL of the string `text`, with any control or invisible character escaped.

    The databases share no escape sequence and no function of a code point, but all parse JSON.
    """
    if any(unicodedata.category(character) in _INVISIBLE_CATEGORIES for character in text):
        return f"(json({quote_string(json.dumps([text]))}) ->> 0)"
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    """Return the SQL of column `name`. Raises `DataError` if it has a control character."""
    if any(unicodedata.category(char) in _CONTROL_CATEGORIES for char in name.replace("\n", "")):
        raise DataError(
            "The name {name} contains a control character, which SQL cannot escape. Rename it, "
            "and fit again.",
            code="invalid_sql_name",
            name=quote_text(name),
        )
    return '"' + name.replace('"', '""') + '"'


def format_membership_test(value: str, literals: Sequence[str]) -> str:
    """Return a condition that is true if the SQL `value` equals one of the SQL `literals`."""
    if len(literals) > 1:
        return f"{value} IN ({', '.join(literals)})"
    return f"{value} = {literals[0]}" if literals else "FALSE"


def format_case(
    cases: Iterable[Case],
    default: str | None = None,
    *,
    operand: str = "",
    is_multiline: bool = False,
) -> str:
    """Return a CASE expression. With an `operand`, each case holds a value, not a condition."""
    clauses = [f"WHEN {test} THEN {result}" for test, result in cases]
    if not clauses:
        return default or "NULL"
    if default is not None:
        clauses.append(f"ELSE {default}")
    head = f"CASE {operand}" if operand else "CASE"
    if is_multiline:
        body = indent_lines("\n".join(clauses))
        return f"{head}\n  {body}\nEND"
    return " ".join([head, *clauses, "END"])


def format_sum(summands: Sequence[str], separator: str = " ") -> str:
    """Return the sum of `summands`, grouped to limit its depth. `separator` precedes each sign."""
    if len(summands) > _MAX_SUMMANDS:
        groups = batched(summands, _MAX_SUMMANDS, strict=False)
        return format_sum([f"({format_sum(group, separator)})" for group in groups], separator)
    first, *others = summands
    signed = (f"- {text[1:]}" if text.startswith("-") else f"+ {text}" for text in others)
    return separator.join([first, *signed])


def indent_lines(sql: str) -> str:
    """Indent each line of `sql` but the first, except after a line break in a quoted name."""
    return _QUOTED_OR_NEWLINE_PATTERN.sub(lambda match: match[1] or "\n  ", sql)
