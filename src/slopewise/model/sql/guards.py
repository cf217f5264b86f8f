"""Guards: the WHEN clauses of the strict form that end a row's evaluation with an error or NULL."""

import sys
from collections.abc import Callable, Iterator
from string import ascii_letters

from slopewise.formula.terms.expressions import (
    BOOLEAN_OPERATORS,
    LEVEL_OPERATORS,
    Expression,
    find_column_names,
)
from slopewise.i18n import _
from slopewise.model.sql.syntax import Case, quote_identifier, quote_string

MAX_FLOAT = repr(sys.float_info.max)
NUL_STRING = quote_string("\0")

_SWAP_ASCII_CASE = str.maketrans(ascii_letters, ascii_letters.swapcase())


def format_raw_text(name: str) -> str:
    return f"CAST({quote_identifier(name)} AS VARCHAR)"


def format_nonfinite_test(value: str) -> str:
    """Return a condition that is true if the SQL `value` is NULL, NaN or infinite."""
    return f"(abs({value}) <= {MAX_FLOAT}) IS NOT TRUE"


def format_error(message: str, *names: str) -> str:
    """Return SQL that fails with `message` and the row's values in the columns `names`.

    There is no portable way to raise an error. DuckDB quotes a string that it cannot cast to a
    number, and SQLite one that is not a JSON path.
    """
    values = " || ', ' || ".join(f"COALESCE({format_raw_text(name)}, '')" for name in names)
    text = f"{quote_string(message + ' ')} || {values}"
    return f"CAST({text} AS DOUBLE) + CAST(json_extract('{{}}', {text}) AS DOUBLE)"


def build_absent_column_guard(name: str) -> Case:
    """Return the guard against a table without column `name`, which SQLite reads as a string.

    A column's name ignores case and a string does not, so a level may equal the name.
    """
    spellings = dict.fromkeys([name, name.translate(_SWAP_ASCII_CASE)])
    tests = [f"typeof({quote_identifier(name)}) = 'text'"]
    tests += [f"{format_raw_text(text)} || '' = {quote_string(text)}" for text in spellings]
    return " AND ".join(tests), format_error(_("The table has no column:"), name)


def iter_domain_guards(
    expression: Expression,
    format_expression: Callable[[Expression], str],
    list_missing_tests: Callable[[str], list[str]],
    nan_result: str = "NULL",
    infinity_result: str = "NULL",
) -> Iterator[Case]:
    """Yield guards for the rows in which a part of `expression` is not finite, innermost first.

    The databases differ from NumPy there: DuckDB fails on ln(0), and SQLite makes 1 / 0 NULL. A
    guard gives `nan_result` or `infinity_result`. That is NULL, unless an enclosing operation
    could make the value finite again, as in exp(-1 / 0); then it is an error.
    """
    if isinstance(expression, str):
        yield from ((test, nan_result) for test in list_missing_tests(expression))
    if not isinstance(expression, tuple) or expression[0] in LEVEL_OPERATORS:
        return
    name, *operands = expression
    for index, operand in enumerate(operands):
        results = [nan_result, infinity_result]
        absorbs_nan, absorbs_infinity = _find_absorbed_values(name, operands, index)
        if absorbs_infinity and (names := dict.fromkeys(find_column_names(operand))):
            error = format_error(_("Part of a term is missing or infinite for:"), *names)
            results = [error if absorbs_nan else nan_result, error]
        yield from iter_domain_guards(operand, format_expression, list_missing_tests, *results)
        if (absorbs_nan or name in BOOLEAN_OPERATORS) and not _is_always_finite(operand):
            yield format_nonfinite_test(format_expression(operand)), results[0]

    if name == "/":
        yield f"{format_expression(operands[1])} = 0", infinity_result
    elif name == "sqrt":
        yield f"{format_expression(operands[0])} < 0", nan_result
    elif name.startswith("log"):
        value, pole = format_expression(operands[0]), -1 if name == "log1p" else 0
        if nan_result != infinity_result:
            yield f"{value} = {pole}", infinity_result
        yield f"{value} <= {pole}", nan_result


def _is_always_finite(expression: Expression) -> bool:
    """Return whether `expression` is a constant, or a condition whose own guards cover it."""
    if isinstance(expression, tuple):
        return expression[0] in BOOLEAN_OPERATORS or expression[0] in LEVEL_OPERATORS
    return not isinstance(expression, str)


def _find_absorbed_values(name: str, operands: list[Expression], index: int) -> tuple[bool, bool]:
    """Return whether operation `name` can be finite if operand `index` is NaN, and if infinite."""
    if name != "^":
        return False, name == "exp" or (name == "/" and index == 1)
    other_operand = operands[1 - index]
    if isinstance(other_operand, str | tuple):
        return True, True
    if index == 0:
        return other_operand == 0, other_operand <= 0
    return other_operand == 1, True
