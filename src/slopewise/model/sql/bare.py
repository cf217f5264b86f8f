"""The bare form: a model's arithmetic on typed columns, laid out for a person to review."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from slopewise.formula.terms.expressions import ARITHMETIC_OPERATORS, Expression
from slopewise.model.sql.builder import OPERATION_TEMPLATES, PredictionSqlBuilder
from slopewise.model.sql.categories import Category
from slopewise.model.sql.inputs import parse_numeric_codes
from slopewise.model.sql.syntax import (
    format_case,
    format_membership_test,
    format_number,
    format_sum,
    indent_lines,
    quote_identifier,
    quote_string,
)

# PostgreSQL has no log2.
_OPERATION_TEMPLATES = OPERATION_TEMPLATES | {"log2": f"(ln({{0}}) / {format_number(math.log(2))})"}


class BareSqlBuilder(PredictionSqlBuilder):
    """Formats the prediction for DuckDB, PostgreSQL and, unless it reads a date, SQLite."""

    def format_prediction(self) -> str:
        """Return the whole expression, in parentheses so that it can be an operand."""
        prediction = self.format_linear_predictor()
        prediction = f"\n  {indent_lines(prediction)}\n"
        return f"({self.format_inverse_transform(prediction)})"

    def format_column(self, name: str) -> str:
        value = quote_identifier(name)
        if self.design.inputs[name] == "date":
            value = f"({_format_epoch_seconds(value)} / 86400)"
        else:
            if name in self.categories and self.categories[name].value_type != "number":
                value = f"CAST({value} AS DOUBLE PRECISION)"
            for code in parse_numeric_codes(self.design.schema.missing):
                if math.isfinite(code):
                    value = f"NULLIF({value}, {code!r})"
        imputed_value = self.design.imputed_values.get(name)
        return (
            value if imputed_value is None else f"COALESCE({value}, {format_number(imputed_value)})"
        )

    def format_operation(self, name: str, operands: Sequence[Expression]) -> str:
        values = list(map(self.format_expression, operands))
        match name, operands:
            case "-", (_, float(subtrahend)):
                return f"({format_sum([values[0], format_number(-subtrahend)])})"
        # Integers would be divided with truncation or overflow, and PostgreSQL rounds a power of
        # its NUMERIC type to 16 decimals.
        has_constant = not all(isinstance(operand, str | tuple) for operand in operands)
        if name == "^" or (name in ARITHMETIC_OPERATORS and not has_constant):
            values[0] = f"CAST({values[0]} AS DOUBLE PRECISION)"
        return _OPERATION_TEMPLATES[name].format(*values)

    def format_category_case(
        self, category: Category, results: Mapping[str, str], default: str | None
    ) -> str:
        value = quote_identifier(category.column.name)
        if category.value_type == "date":
            value = _format_epoch_seconds(value)
        literals_by_level = defaultdict(list)
        for spelling, level in category.level_by_spelling.items():
            is_spelled = category.value_type == "text" or spelling == level
            if level in results and level != category.missing_level and is_spelled:
                literals_by_level[level].append(_format_level_literal(category, spelling))

        missing_result = default if category.fills_missing else None
        if category.missing_level is not None:
            missing_result = results.get(category.missing_level, default)
        if missing_result == default and all(len(x) == 1 for x in literals_by_level.values()):
            cases = [(literals[0], results[level]) for level, literals in literals_by_level.items()]
            return format_case(cases, default, operand=value, is_multiline=True)
        cases = [
            (format_membership_test(value, literals), results[level])
            for level, literals in literals_by_level.items()
        ]
        if missing_result != default:
            cases.append((f"{value} IS NULL", missing_result or "NULL"))
        return format_case(cases, default, is_multiline=True)


def _format_epoch_seconds(timestamp: str) -> str:
    """Return the SQL `timestamp` in seconds since 1970, whatever the session's time zone."""
    return f"date_part('epoch', {timestamp})"


def _format_level_literal(category: Category, spelling: str) -> str:
    """Return `spelling` as a constant of the category's `value_type`."""
    match category.value_type:
        case "boolean":
            return spelling.upper()
        case "number":
            return spelling
        case "date":
            return _format_epoch_seconds(f"TIMESTAMP {quote_string(spelling)}")
    return quote_string(spelling)
