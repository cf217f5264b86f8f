"""Arithmetic on columns as nested tuples, which are saved and evaluated without `eval`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

Expression = str | float | tuple[Any, ...]
"""A column's name, a number, (function or operator, operand, …), or a `LevelTest`."""
type LevelTest = tuple[str, str, str]
"""A key of `LEVEL_OPERATORS`, a column's name and a level. The level is text, not an operand."""

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
}
ARITHMETIC_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}
BOOLEAN_OPERATORS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
"""In an expression each gives 1 or 0, or NaN where an operand is not finite."""
LEVEL_OPERATORS = {"is": "==", "is not": "!="}
"""The operators of a `LevelTest`, each with its spelling in a formula."""
INVERSE_TRANSFORMS: dict[str, Callable[[Any], Any]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda values: 10.0**values,
    "log1p": np.expm1,
    "sqrt": lambda values: np.maximum(values, 0) ** 2,
}
"""The inverse of each function that may be applied to a target."""
SCALE_FUNCTION = "scale"
"""Parsed as ("scale", operand). Training appends the mean and sd of the operand."""
MAX_EXPRESSION_DEPTH = 200
_MAX_CHAIN_LENGTH = 16


def is_level_test(expression: object) -> TypeGuard[LevelTest]:
    return isinstance(expression, tuple) and expression[0] in LEVEL_OPERATORS


def is_condition(expression: object) -> bool:
    """Return whether the value of `expression` is true or false."""
    return is_level_test(expression) or (
        isinstance(expression, tuple) and expression[0] in BOOLEAN_OPERATORS
    )


def evaluate_expression(expression: Expression, numbers: Mapping[Any, Any]) -> Any:
    """Evaluate `expression` in float64. `numbers` has the values of each column and level test."""
    if isinstance(expression, str) or is_level_test(expression):
        return np.asarray(numbers[expression], np.float64)
    if not isinstance(expression, tuple):
        return expression
    name = expression[0]
    operands = [evaluate_expression(operand, numbers) for operand in expression[1:]]
    if name == SCALE_FUNCTION:
        values, mean, sd = operands
        return (values - mean) / sd
    if name in BOOLEAN_OPERATORS:
        are_finite = np.isfinite(operands[0]) & np.isfinite(operands[1])
        return np.where(are_finite, BOOLEAN_OPERATORS[name](*operands), np.nan)
    return (FUNCTIONS.get(name) or ARITHMETIC_OPERATORS[name])(*operands)


def iter_subexpressions(expression: Expression | None) -> Iterator[Expression]:
    """Yield `expression` and, recursively, its operands. A level test has none."""
    if expression is None:
        return
    yield expression
    if isinstance(expression, tuple) and not is_level_test(expression):
        for operand in expression[1:]:
            yield from iter_subexpressions(operand)


def find_column_names(expression: Expression | None) -> tuple[str, ...]:
    """Return the column names in `expression`, in order and with repeats."""
    if expression is None:
        return ()
    nodes = (node[1] if is_level_test(node) else node for node in iter_subexpressions(expression))
    return tuple(node for node in nodes if isinstance(node, str))


def find_numeric_operands(expression: Expression | None) -> tuple[str, ...]:
    """Return the names of the columns that `expression` uses as numbers, not in level tests."""
    return tuple(node for node in iter_subexpressions(expression) if isinstance(node, str))


def find_level_tests(expression: Expression | None) -> list[LevelTest]:
    return [node for node in iter_subexpressions(expression) if is_level_test(node)]


def resolve_level_tests(
    expression: Expression, list_spellings: Callable[[str, str], Iterable[str]]
) -> Expression:
    """Return `expression` with each level test applied to `list_spellings(column, level)`."""
    if is_level_test(expression):
        operator, column, level = expression
        tests: list[Expression] = [
            (operator, column, text) for text in list_spellings(column, level)
        ]
        return join_conditions("|" if operator == "is" else "&", tests)
    if not isinstance(expression, tuple):
        return expression
    return expression[0], *(resolve_level_tests(item, list_spellings) for item in expression[1:])


def join_conditions(operator: str, conditions: Sequence[Expression]) -> Expression:
    """Join `conditions` by & or |. A short list nests to the left, and a long one is balanced."""
    if len(conditions) == 1:
        return conditions[0]
    split = len(conditions) - 1 if len(conditions) <= _MAX_CHAIN_LENGTH else len(conditions) // 2
    left, right = conditions[:split], conditions[split:]
    return operator, join_conditions(operator, left), join_conditions(operator, right)


def measure_depth(expression: Expression) -> int:
    """Return the number of operations on the longest path from `expression` to a leaf."""
    depth, nodes = 0, [expression]
    while nodes := [item for node in nodes if isinstance(node, tuple) for item in node[1:]]:
        depth += 1
    return depth


def find_scaled_operands(expression: Expression) -> list[Expression]:
    """Return the operand of each `scale` call in `expression`."""
    return [
        node[1]
        for node in iter_subexpressions(expression)
        if isinstance(node, tuple) and node[0] == SCALE_FUNCTION
    ]


def format_expression(expression: Expression, *, omit_parentheses: bool = False) -> str:
    """Return `expression` as text. `omit_parentheses` applies only to the outermost operator."""
    if isinstance(expression, str):
        return expression
    if not isinstance(expression, tuple):
        return "pi" if expression == np.pi else f"{expression:.15g}"
    name, *operands = expression
    if name in FUNCTIONS or name == SCALE_FUNCTION:
        return f"{name}({format_expression(operands[0], omit_parentheses=True)})"
    if name in LEVEL_OPERATORS:
        text = f'{operands[0]} {LEVEL_OPERATORS[name]} "{operands[1]}"'
    else:
        text = f" {name} ".join(map(format_expression, operands))
    return text if omit_parentheses else f"({text})"


def count_undefined_values(expression: Expression, numbers: Mapping[Any, Any]) -> dict[str, int]:
    """Map the text of a compound `expression` to its number of non-finite values."""
    if not isinstance(expression, tuple):
        return {}
    values = evaluate_expression(expression, numbers)
    return {format_expression(expression): int((~np.isfinite(values)).sum())}
