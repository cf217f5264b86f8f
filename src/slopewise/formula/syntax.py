"""Interpretation of the names, literals and arithmetic in a formula or a condition."""

import ast
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from typing import Any

from slopewise.errors import DataError, OptionError
from slopewise.formula.terms.expressions import (
    FUNCTIONS,
    MAX_EXPRESSION_DEPTH,
    SCALE_FUNCTION,
    Expression,
    LevelTest,
    find_column_names,
    find_level_tests,
    find_scaled_operands,
    is_level_test,
    iter_subexpressions,
    join_conditions,
    measure_depth,
)
from slopewise.formula.tokens import FORMULA_FUNCTIONS, TokenizedText
from slopewise.formula.tokens import FormulaSyntaxError as FormulaSyntaxError
from slopewise.io.names import match_name
from slopewise.io.schema import Column
from slopewise.io.table import Table
from slopewise.text import format_list, quote_text
lazy from slopewise.io.cells.dates import parse_date

MAX_FORMULA_LENGTH = 20_000
_CONSTANTS = {"pi": math.pi, "inf": math.inf, "true": 1.0, "t": 1.0, "false": 0.0, "f": 0.0}
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "^",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "&",
    ast.Or: "|",
}


@contextmanager
def translate_syntax_errors(text: str, template: str, code: str) -> Iterator[None]:
    """Check the length of `text`, and convert parsing failures in the block to `OptionError`.

    `template` is its message, with the placeholder `text`.
    """
    if len(text) > MAX_FORMULA_LENGTH:
        raise OptionError(
            "A formula may have at most {max_length:,} characters; got {length:,}. "
            "Use . for the remaining columns.",
            code="formula_too_long",
            max_length=MAX_FORMULA_LENGTH,
            length=len(text),
        )
    try:
        yield
    except SyntaxError, RecursionError, MemoryError, OverflowError, FormulaSyntaxError:
        raise OptionError(template, code=code, text=quote_text(text)) from None


class FormulaSyntaxTree(TokenizedText):
    """The syntax trees of `text`, with methods that interpret their nodes against `table`."""

    def __init__(self, text: str, table: Table) -> None:
        self.table = table
        self.referenced_columns: set[str] = set()
        """The column names that have been resolved so far."""
        self._columns = {column.name: column for column in table.columns}
        super().__init__(text, self._columns)

    def parse_condition(self, node: ast.expr) -> Expression:
        """Parse `node` as arithmetic, or as level tests and arithmetic joined by &, | and !."""
        return self._validate_expression(self._parse_node(node, allows_level_tests=True))

    def parse_expression(self, node: ast.expr) -> Expression:
        """Parse `node` as arithmetic on columns and numbers."""
        return self._validate_expression(self._parse_node(node))

    def parse_truth_value(self, node: ast.expr) -> Expression:
        """Parse `node` as a condition, in which a bare text column is tested for the level True."""
        expression = self.parse_condition(node)
        column = self._get_column(expression)
        if column and column.kind == "text" and column.form != "numbered":
            return "is", column.name, "True"
        return expression

    def _parse_node(self, node: ast.expr, allows_level_tests: bool = False) -> Expression:
        """Parse `node`. `allows_level_tests` extends only to the operands of &, | and !."""
        parse_operand = self.parse_truth_value if allows_level_tests else self._parse_node
        match node:
            case ast.Name(name) if name in self.texts:
                return self._resolve_column_or_constant(self.texts[name])
            case ast.Constant(float(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                value = self._parse_node(operand)
                return -value if isinstance(value, float) else ("*", -1.0, value)
            case ast.UnaryOp(ast.Not(), operand):
                if is_level_test(value := parse_operand(operand)):
                    return "is not" if value[0] == "is" else "is", *value[1:]
                return "==", value, 0.0
            case ast.Compare(left, [op], [right]) if type(op) in (*_OPERATORS, ast.In):
                if isinstance(op, ast.In):
                    comparison = self._parse_membership(left, right)
                else:
                    comparison = self._parse_comparison(left, _OPERATORS[type(op)], right)
                if find_level_tests(comparison) and not allows_level_tests:
                    raise OptionError(
                        "A formula cannot use a comparison with a level inside arithmetic. Make "
                        'each such comparison a term of its own, as in I(g == "a"):x.',
                        code="level_comparison_in_arithmetic",
                    )
                return comparison
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)], self._parse_node(left), self._parse_node(right)
            case ast.BoolOp(op, values):
                return join_conditions(_OPERATORS[type(op)], list(map(parse_operand, values)))
            case ast.Call(ast.Name("I" | "Q")):
                return self._parse_node(self.get_sole_argument(node), allows_level_tests)
            case ast.Call(ast.Name(function)) if function in FUNCTIONS:
                return function, self._parse_node(self.get_sole_argument(node))
            case ast.Call(ast.Name("scale")):
                base = self.parse_unscaled_expression(self.get_sole_argument(node))
                if find_column_names(base):
                    return SCALE_FUNCTION, base
            case ast.Call(ast.Name(function)) if function in FORMULA_FUNCTIONS:
                raise OptionError(
                    "A formula cannot use {function}( ) inside another function, or left of ~. "
                    "Make it a term of its own.",
                    code="nested_formula_function",
                    function=function,
                )
            case ast.Subscript():
                raise OptionError(
                    "A formula cannot use [ ]. Select the rows with --where.",
                    code="formula_subscript",
                )
        raise FormulaSyntaxError

    def parse_unscaled_expression(
        self, node: ast.expr, allows_level_tests: bool = False
    ) -> Expression:
        """Parse `node` as an expression without `scale`, which would need training statistics."""
        expression = self._validate_expression(self._parse_node(node, allows_level_tests))
        if find_scaled_operands(expression):
            raise OptionError(
                "A formula cannot use scale( ) left of ~, or inside bs( ), ns( ), cut( ), "
                "offset( ) or scale( ). Scale a term as a whole, or remove scale( ).",
                code="misplaced_scale",
            )
        return expression

    def _parse_comparison(self, left: ast.expr, operator: str, right: ast.expr) -> Expression:
        """Parse a comparison. The kind of a bare column decides how a literal beside it is read."""
        is_reversed = self._is_literal(left) and not self._is_literal(right)
        is_reversed |= self._is_quoted(left) and self._is_quoted(right) and self._is_value(left)
        subject_node, other_node = (right, left) if is_reversed else (left, right)
        subject = self._parse_node(subject_node)
        column = self._get_column(subject)
        if column and (test := self._parse_level_test(column, operator, other_node)):
            return test
        if column and column.kind == "date":
            other = self._parse_date_operand(column, other_node)
        else:
            other = self._parse_node(other_node)
            is_number = column and column.kind == "number" and column.form != "empty"
            if is_number and self._is_quoted(other_node) and isinstance(other, float):
                raise OptionError(
                    "{name} holds numbers, so it cannot be compared with {value}. Write a number, "
                    "without quotes.",
                    code="invalid_number_comparison",
                    name=quote_text(str(subject)),
                    value=quote_text(self.parse_level(other_node)),
                )
        return (operator, other, subject) if is_reversed else (operator, subject, other)

    def _parse_membership(self, subject: ast.expr, values: ast.expr) -> Expression:
        """Parse `subject %in% c(…)` as a test of equality with any of `values`."""
        items = _list_items(values)
        if not items or not all(map(self._is_literal, items)):
            raise _build_unsupported_syntax_error("%in%")
        return join_conditions("|", [self._parse_comparison(subject, "==", item) for item in items])

    def _parse_level_test(self, column: Column, operator: str, node: ast.expr) -> LevelTest | None:
        """Return the test if `column operator node` is like `g == "a"`, or else None."""
        if operator not in ("==", "!=") or column.kind == "date":
            return None
        if column.kind == "text" and not self._is_literal(node) and isinstance(node, ast.Name):
            if self._is_value(node):
                raise OptionError(
                    "There is no column {level}. If it is a level of {name}, put it in quotes.",
                    code="column_not_found",
                    level=quote_text(self.parse_level(node)),
                    name=quote_text(column.name),
                )
            return None
        # As a float, a long identifier would equal its neighbors.
        digits = self.parse_level(node).removeprefix("-") if self._is_literal(node) else ""
        is_long_integer = digits.isdecimal() and float(digits) >= 2**53
        is_categorical = column.kind == "text" or column.form == "codes"
        if digits and (is_categorical or self._is_quoted(node) or is_long_integer):
            return "is" if operator == "==" else "is not", column.name, self.parse_level(node)
        return None

    def _parse_date_operand(self, column: Column, node: ast.expr) -> Expression:
        """Parse what the date `column` is compared with. A constant must be a quoted date."""
        if self._is_quoted(node) and self.parse_level(node) not in self._columns:
            parsed = parse_date(self.parse_level(node).strip())
            is_compatible = parsed and (parsed.form == "clock") == (column.form == "clock")
            if parsed and is_compatible and (days := parsed.select_value(None)) is not None:
                return days
        else:
            operand = self._parse_node(node)
            if any(isinstance(child, ast.Name) for child in ast.walk(node)):
                return operand
        raise OptionError(
            "{name} holds dates or times. Compare it with one in quotes, such as {example}.",
            code="invalid_date_comparison",
            name=quote_text(column.name),
            example='"13:30:00"' if column.form == "clock" else '"2024-03-01"',
        )

    def parse_level(self, node: ast.expr) -> str:
        """Return the name, string or number `node` as it is spelled."""
        match node:
            case ast.Name(name) if name in self.texts:
                return self.texts[name]
            case ast.Constant(float(), str(spelling)):
                return spelling
            case ast.UnaryOp(ast.USub(), ast.Constant(float(), str(spelling))):
                return f"-{spelling}"
        return f"{self.parse_number(node):.15g}"

    def parse_number(self, node: ast.expr) -> float:
        """Parse `node` as a number or a named constant, such as `Inf` or `TRUE`."""
        word = self.parse_level(node).lower() if isinstance(node, ast.Name) else ""
        value = _CONSTANTS[word] if word in _CONSTANTS else self.parse_expression(node)
        if not isinstance(value, float):
            raise FormulaSyntaxError
        return value

    def parse_number_list(self, node: ast.expr) -> tuple[float, ...]:
        """Parse `c(1, 2)`, `[1, 2]`, `(1, 2)` or a single number."""
        return tuple(map(self.parse_number, _list_items(node)))

    def bind_arguments(
        self, call: Any, *names: str, keyword_only: Iterable[str] = ()
    ) -> dict[str, ast.expr]:
        """Map the arguments of `call` to the parameter `names`, of which the first is required."""
        parameters = [*names, *keyword_only]
        arguments = dict(zip(names, call.args, strict=False))
        # `TokenizedText` prefixes each keyword with an underscore.
        arguments |= {str(keyword.arg)[1:]: keyword.value for keyword in call.keywords}
        for name in arguments:
            if name not in parameters:
                raise OptionError(
                    "A formula cannot use {argument}= in {function}( ). It takes {parameters}.",
                    code="unknown_formula_argument",
                    argument=name,
                    function=call.func.id,
                    parameters=format_list(parameters, 9),
                )
        if len(arguments) < len(call.args) + len(call.keywords):
            raise OptionError(
                "{function}( ) in the formula has too many or repeated arguments. "
                "It takes {parameters}.",
                code="too_many_formula_arguments",
                function=call.func.id,
                parameters=format_list(parameters, 9),
            )
        if names[0] not in arguments:
            raise FormulaSyntaxError
        return arguments

    def get_sole_argument(self, call: ast.expr, name: str = "x") -> ast.expr:
        """Return the argument of `call`, a function with the single parameter `name`."""
        return self.bind_arguments(call, name)[name]

    def _is_quoted(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id in self.quoted_placeholders

    def _is_literal(self, node: ast.expr) -> bool:
        """Return whether `node` is a string, a number, TRUE or FALSE."""
        match node:
            case ast.Name(name) if name in self.texts:
                return self._is_quoted(node) or self.texts[name].lower() in ("true", "false")
            case ast.Constant(float()) | ast.UnaryOp(ast.USub(), ast.Constant(float())):
                return True
        return False

    def _is_value(self, node: ast.expr) -> bool:
        """Return whether the name or string `node` matches no column."""
        return match_name(self.parse_level(node), self._columns) is None

    def _get_column(self, expression: Expression) -> Column | None:
        return self._columns[expression] if isinstance(expression, str) else None

    def _resolve_column_or_constant(self, text: str) -> str | float:
        """Return the column that `text` names, or else its value as a constant or an ISO date."""
        if text not in self._columns and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            with suppress(ValueError):
                return float((date.fromisoformat(text) - date(1970, 1, 1)).days)
        try:
            name = self.table.resolve_name(text, self._columns)
        except DataError as error:
            if error.code == "ambiguous_column":
                raise
            word = re.sub(r"^(np|numpy|math)\.", "", text).lower()
            if word in _CONSTANTS and len(word) > 1:  # T and F are more likely misspelled columns
                return _CONSTANTS[word]
            if match := re.search(r"%\S*%|[$@{}\\;]", text):
                raise _build_unsupported_syntax_error(match[0]) from None
            raise
        self.referenced_columns.add(name)
        return name

    def _validate_expression(self, expression: Expression) -> Expression:
        """Return `expression`. Raises if it is too deep, or if a model file could not hold it."""
        if measure_depth(expression) > MAX_EXPRESSION_DEPTH:
            raise OptionError(
                "An expression may be nested at most {max_depth} operations deep. Group a long sum "
                "in parentheses, or compute it as a column first.",
                code="expression_too_deep",
                max_depth=MAX_EXPRESSION_DEPTH,
            )
        is_saved = len(self.sides) > 1 and isinstance(expression, tuple)
        if is_saved and any(
            node in (math.inf, -math.inf) for node in iter_subexpressions(expression)
        ):
            raise FormulaSyntaxError
        return expression


def _list_items(node: ast.expr) -> list[ast.expr]:
    """Return the items of `c(1, 2)`, `[1, 2]` or `(1, 2)`, or else `node` alone."""
    match node:
        case ast.Call(ast.Name("C"), items, []) | ast.List(items) | ast.Tuple(items):
            return items
    return [node]


def _build_unsupported_syntax_error(syntax: str) -> OptionError:
    return OptionError(
        "A formula cannot use {syntax}. Compute that as a column first or, for b nested within a, "
        "write a / b.",
        code="unsupported_formula_syntax",
        syntax=quote_text(syntax),
    )
