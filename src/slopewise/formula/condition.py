"""The condition of `--where`, in the syntax of `I(...)`, and its evaluation on a batch.

Evaluation is three-valued, as in SQL and R. A comparison with a missing value is unknown, and a
row is kept only if the whole condition is true. A row's result never depends on other rows.
"""

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.errors import OptionError
from slopewise.formula.levels import convert_labels_to_numbers
from slopewise.formula.spellings import find_spelling_variants, normalize_spelling
from slopewise.formula.syntax import FormulaSyntaxTree, translate_syntax_errors
from slopewise.formula.terms.expressions import (
    BOOLEAN_OPERATORS,
    Expression,
    evaluate_expression,
    find_column_names,
    find_level_tests,
    find_numeric_operands,
    find_scaled_operands,
    is_level_test,
)
from slopewise.formula.terms.match import evaluate_level_test
from slopewise.formula.tokens import FormulaSyntaxError
from slopewise.i18n import N_
from slopewise.io.batch import Batch
from slopewise.io.cells.levels import parse_cell_level
from slopewise.io.labels import Labels
from slopewise.io.schema import Column, ColumnKind, ColumnTypes
from slopewise.io.table import Table
from slopewise.linalg.arrays import BoolArray, as_dense
from slopewise.text import quote_text

_INVALID_CONDITION = N_(
    "Cannot read the condition {text}. Write it like 'year >= 2010 & city == \"Oslo\"', with == "
    "for equality, & for and, | for or, ! for not, and names with symbols inside `backticks`."
)


@dataclass(frozen=True)
class Condition:
    """A parsed condition. It holds no rows, so it can be sent to workers."""

    text: str
    expression: Expression
    columns: Mapping[str, Column]
    column_types: ColumnTypes
    """The columns that `compute_mask` reads."""

    @classmethod
    def from_text(cls, text: str, table: Table) -> Condition:
        """Parse `text` against the columns of `table`. Raises `OptionError` if it is invalid."""
        with translate_syntax_errors(text, _INVALID_CONDITION, "invalid_condition"):
            tree = FormulaSyntaxTree(text, table)
            match tree.sides:
                case [ast.expr() as node]:
                    expression = tree.parse_truth_value(node)
                case _:
                    raise FormulaSyntaxError
            is_arithmetic = isinstance(expression, tuple) and not (
                expression[0] in BOOLEAN_OPERATORS or is_level_test(expression)
            )
            names = find_column_names(expression)
            if is_arithmetic or not names or find_scaled_operands(expression):
                raise FormulaSyntaxError
        columns = {column.name: column for column in table.columns if column.name in names}
        return cls(text, expression, columns, _choose_column_types(expression, columns))

    @property
    def tested_levels(self) -> list[tuple[str, str]]:
        """The distinct pairs of column and level that the condition names."""
        return list(dict.fromkeys(test[1:] for test in find_level_tests(self.expression)))

    def compute_mask(self, batch: Batch) -> BoolArray:
        """Return the mask of the rows of `batch` for which the condition is true."""
        values: dict[Any, Any] = {}
        for name in set(find_numeric_operands(self.expression)):
            if self.column_types[name] == "text":
                values[name] = convert_labels_to_numbers(batch.labels[name])
            else:
                values[name] = _get_host_vector(batch.numbers[name])
        for test in find_level_tests(self.expression):
            _operator, name, level = test
            labels = batch.labels[name]
            spellings = dict.fromkeys(self.find_spellings(name, level, labels), level)
            values[test] = evaluate_level_test(test, labels.merge_spellings(spellings))
        with np.errstate(all="ignore"):
            return np.asarray(np.abs(_evaluate_three_valued(self.expression, values)) > 0)

    def find_spellings(self, name: str, level: str, labels: Labels) -> list[str]:
        """Return the levels of `labels`, from column `name`, that a fit merges with `level`."""
        column = self.columns[name]
        text = parse_cell_level(level, column, column.levels) or level
        levels = labels.to_text()[1]
        if column.is_declared:
            return [label for label in levels if label in (level, text)]
        key = normalize_spelling(text)
        return [
            label
            for label in levels
            if label in (level, text)
            or (normalize_spelling(label) == key and find_spelling_variants(Counter([label, text])))
        ]


def _get_host_vector(values: Any) -> Any:
    """Return `values` as a NumPy vector. An array keeps its dtype."""
    return values if isinstance(values, np.ndarray) else as_dense(values)


def _choose_column_types(
    expression: Expression, columns: Mapping[str, Column]
) -> dict[str, ColumnKind]:
    """Return the kind to read each of `columns` as. Raises `OptionError` for arithmetic on text."""
    column_types = {name: column.kind for name, column in columns.items()}
    column_types |= {test[1]: "text" for test in find_level_tests(expression)}
    for name in find_numeric_operands(expression):
        column = columns[name]
        has_numeric_levels = column.form == "numbered" or (
            column.kind == "number" and not column.unit
        )
        if column_types[name] == "text" and not has_numeric_levels:
            raise OptionError(
                "{name} is read as text, so --where can only compare it with a quoted level, by "
                "== or !=.",
                code="categorical_arithmetic",
                name=quote_text(name),
            )
    return column_types


def _evaluate_three_valued(expression: Expression, values: Mapping[Any, Any]) -> Any:
    """Evaluate `expression`, with NaN for unknown. True | unknown is true; false & unknown, false.

    A column is compared in its own dtype, so that a float32 0.1 equals the literal 0.1.
    """
    if isinstance(expression, str):
        return values[expression]
    if not (isinstance(expression, tuple) and expression[0] in BOOLEAN_OPERATORS):
        return evaluate_expression(expression, values)
    operator, *operands = expression
    left, right = (_evaluate_three_valued(operand, values) for operand in operands)
    is_unknown = np.isnan(left) | np.isnan(right)
    if operator == "&":
        is_unknown &= (left != 0) & (right != 0)
    elif operator == "|":
        is_unknown &= ~((np.abs(left) > 0) | (np.abs(right) > 0))
    return np.where(is_unknown, np.nan, BOOLEAN_OPERATORS[operator](left, right))
