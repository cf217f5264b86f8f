"""The strict form, for DuckDB and SQLite: one CASE whose guards precede the prediction."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from slopewise.fixed_effects.within import NULL_VECTOR_TOLERANCE
from slopewise.formula.estimability import RELATION_TOLERANCE
from slopewise.formula.terms import get_term_factors
from slopewise.formula.terms.cut import IntervalIndicator
from slopewise.formula.terms.expressions import Expression, iter_subexpressions
from slopewise.formula.terms.factor import Factor
from slopewise.formula.terms.power import Power
from slopewise.formula.terms.spline import SplineBasisFunction
from slopewise.i18n import _
from slopewise.model.linear_model import LinearModel
from slopewise.model.sql.builder import INVERSE_TRANSFORM_TEMPLATES, PredictionSqlBuilder
from slopewise.model.sql.categories import Category
from slopewise.model.sql.guards import (
    MAX_FLOAT,
    build_absent_column_guard,
    format_error,
    format_nonfinite_test,
    iter_domain_guards,
)
from slopewise.model.sql.inputs import DateInput, NumberInput
from slopewise.model.sql.levels import TextLevelInput, build_level_input
from slopewise.model.sql.syntax import Case, format_case, format_number, format_sum
from slopewise.text import quote_text

# The second summand restores what 1 + x rounds away from a small x.
_PRECISE_LOG1P_TEMPLATE = "(ln(1 + {0}) + ({0} - ((1 + {0}) - 1)) / (1 + {0}))"


class StrictSqlBuilder(PredictionSqlBuilder):
    """Formats an expression that equals `predict` under `unseen_policy`, or fails."""

    # exp(x) - 1 loses the digits of a small x.
    inverse_transform_templates = INVERSE_TRANSFORM_TEMPLATES | {
        "log1p": "tanh({0} / 2) * (exp({0}) + 1)"
    }

    def __init__(self, model: LinearModel, unseen_policy: str) -> None:
        super().__init__(model, should_average_unseen=unseen_policy == "average")
        self._unseen_policy = unseen_policy
        missing_codes = self.design.schema.missing
        self._level_inputs = {
            category: build_level_input(category, missing_codes)
            for category in (*self.categories.values(), *self.absorbed_categories.values())
        }
        columns = model.build_input_schema(self.design.numeric_inputs).columns
        self._value_inputs = {
            name: (DateInput if self.design.inputs[name] == "date" else NumberInput)(
                column._replace(name=name), missing_codes
            )
            for name, column in columns.items()
        }
        designs = [self.design, *self.design.relation_designs]
        self._numeric_level_inputs = {
            name: TextLevelInput(category, missing_codes)
            for name, category in self.categories.items()
            if any(name in design.numeric_levels for design in designs)
        }

    def format_prediction(self) -> str:
        """Return the whole expression. Errors come first, so that no NULL hides one."""
        # The remainder equals a finite sum, and is NaN or NULL after an overflow.
        linear_predictor = f"mod({self.format_linear_predictor()}, {MAX_FLOAT})"
        guards = [
            *self._iter_input_guards(),
            *self._iter_inestimable_row_guards(),
            *self._iter_missing_value_guards(),
        ]
        prediction = f"({self.format_inverse_transform(linear_predictor)})"
        return format_case(dict.fromkeys(guards), prediction, is_multiline=True)

    def format_column(self, name: str) -> str:
        column_input = self._get_numeric_input(name)
        imputed_value = self.design.imputed_values.get(name)
        if imputed_value is None:
            return column_input.value
        tests = [*column_input.list_missing_tests(), format_nonfinite_test(column_input.value)]
        return format_case(
            [(test, format_number(imputed_value)) for test in tests], column_input.value
        )

    def format_operation(self, name: str, operands: Sequence[Expression]) -> str:
        # The template repeats its operand, so it must not nest.
        if name == "log1p" and not any(
            isinstance(node, tuple) and node[0] == name for node in iter_subexpressions(operands[0])
        ):
            value = self.format_expression(operands[0])
            is_small = f"abs({value}) < 1e-4"
            return format_case(
                [(is_small, _PRECISE_LOG1P_TEMPLATE.format(value))], f"ln(1 + {value})"
            )
        if name == "/":  # A comparison is an integer, which SQLite would divide with truncation.
            return "(1e0 * {} / {})".format(*map(self.format_expression, operands))
        return super().format_operation(name, operands)

    def format_category_case(
        self, category: Category, results: Mapping[str, str], default: str | None
    ) -> str:
        return self._level_inputs[category].format_lookup(results, default)

    def _get_numeric_input(self, name: str) -> NumberInput | DateInput | TextLevelInput:
        """Return the input that gives column `name` as a number, even if it is a category too."""
        return self._value_inputs.get(name) or self._numeric_level_inputs[name]

    def _iter_input_guards(self) -> Iterator[Case]:
        """Yield the guards against an absent column, and a value that SQL cannot read reliably."""
        yield from map(build_absent_column_guard, self.design.required_columns)
        for value_input in self._value_inputs.values():
            yield from value_input.iter_guards()
        for level_input in self._level_inputs.values():
            yield from level_input.iter_guards()
        for level_input in self._numeric_level_inputs.values():
            yield level_input.build_number_guard()

    def _iter_inestimable_row_guards(self) -> Iterator[Case]:
        """Yield the guards against an unseen level, and a combination that training lacks."""
        if self.should_average_unseen:
            return
        absorbed_categories = self.absorbed_categories.values()
        for category in (
            *map(self.categories.__getitem__, self.design.categories),
            *absorbed_categories,
        ):
            name, level_input = category.column.name, self._level_inputs[category]
            is_unseen = level_input.format_unseen_test(includes_missing=category.fills_missing)
            message = _("Training never saw this level of {name}:", name=quote_text(name))
            yield is_unseen, self._format_inestimable_result(message, [name])

        message = _("The training rows do not determine this combination:")
        for condition, names in self._iter_relation_tests():
            yield condition, self._format_inestimable_result(message, names)
        null_vector_lookups = [
            self.format_absorbed_lookup(name, effects.level_index.null_vector)
            for name, effects in self.model.effects.items()
            if effects.level_index.null_vector is not None
        ]
        if null_vector_lookups:
            condition = f"abs({format_sum(null_vector_lookups)}) >= {NULL_VECTOR_TOLERANCE}"
            condition += "".join(
                f" AND NOT {self._level_inputs[category].missing_test}"
                for category in absorbed_categories
            )
            yield condition, self._format_inestimable_result(message, self.absorbed_categories)

    def _format_inestimable_result(self, message: str, names: Iterable[str]) -> str:
        return format_error(message, *names) if self._unseen_policy == "error" else "NULL"

    def _iter_relation_tests(self) -> Iterator[tuple[str, Iterable[str]]]:
        """Yield the test for a violation of each linear relation, and the columns that it reads."""
        design = self.design
        for relation, relation_design in zip(
            design.relations, design.relation_designs, strict=True
        ):
            if not relation_design.inputs.keys() <= design.inputs.keys():
                continue
            weighted_terms = (*relation.weighted_terms, (relation.term, -1.0))
            summands = [(weight, get_term_factors(term)) for term, weight in weighted_terms]
            products = [self.format_product(*summand) for summand in summands]
            residual = format_sum([format_number(relation.constant), *products])
            magnitude = format_sum(["1", *(f"abs({product})" for product in products)])
            excess = f"abs({residual}) - {RELATION_TOLERANCE} * ({magnitude})"
            # A row with a missing or unseen value violates no relation.
            guards = [
                (self._format_unknown_level_test(name), "NULL") for name in relation_design.levels
            ]
            guards += self._iter_factor_guards(f for _, factors in summands for f in factors)
            yield f"{format_case(dict.fromkeys(guards), excess)} > 0", relation_design.inputs

    def _format_unknown_level_test(self, name: str) -> str:
        """Return a test for a missing or unseen level, in a row that passed the unseen guards."""
        level_input = self._level_inputs[self.categories[name]]
        if name not in self.design.categories:
            return level_input.format_unseen_test(includes_missing=True)
        return "FALSE" if level_input.category.fills_missing else level_input.missing_test

    def _iter_missing_value_guards(self) -> Iterator[Case]:
        """Yield the guards for the rows in which a term is missing or not finite."""
        for category, level_input in self._level_inputs.items():
            if not category.fills_missing:
                yield level_input.missing_test, "NULL"
        factors = [factor for term in self.design.terms for factor in get_term_factors(term)]
        if self.design.offset is not None:
            factors.append(Power(self.design.offset))
        yield from self._iter_factor_guards(factors)

    def _iter_factor_guards(self, factors: Iterable[Factor]) -> Iterator[Case]:
        """Yield the guards for the rows in which one of `factors` is not finite."""
        ranges_by_base: dict[Expression, set[tuple[float, float, bool]]] = {}
        for factor in factors:
            if isinstance(factor, Power | SplineBasisFunction | IntervalIndicator):
                ranges = ranges_by_base.setdefault(factor.base, set())
                if isinstance(factor, IntervalIndicator):
                    ranges.add((factor.breaks[0], factor.breaks[-1], factor.is_right_closed))
        for base, ranges in ranges_by_base.items():
            yield from iter_domain_guards(base, self.format_expression, self._list_missing_tests)
            value = self.format_expression(base)
            yield format_nonfinite_test(value), "NULL"
            for low, high, is_right_closed in sorted(ranges):
                below, above = ("<=", ">") if is_right_closed else ("<", ">=")
                is_below = f"{value} {below} {format_number(low)}"
                yield f"{is_below} OR {value} {above} {format_number(high)}", "NULL"

    def _list_missing_tests(self, name: str) -> list[str]:
        if name in self.design.imputed_values:
            return []
        return self._get_numeric_input(name).list_missing_tests()
