"""The arithmetic of a prediction in SQL, which the strict and the bare form share."""

import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from typing import ClassVar

import numpy as np

from slopewise.formula.terms import get_term_factors
from slopewise.formula.terms.category import LevelIndicator
from slopewise.formula.terms.cut import IntervalIndicator
from slopewise.formula.terms.expressions import SCALE_FUNCTION, Expression, is_level_test
from slopewise.formula.terms.factor import Factor, PiecewisePolynomial
from slopewise.formula.terms.match import LevelComparison
from slopewise.formula.terms.spline import SplineBasisFunction
from slopewise.model.linear_model import LinearModel
from slopewise.model.sql.categories import Category
from slopewise.model.sql.syntax import format_case, format_number, format_sum, indent_lines

Summand = tuple[float, tuple[Factor, ...]]
"""A coefficient, and the factors that it multiplies."""
_Basis = tuple[Factor, tuple[Factor, ...]]
"""A factor of a spline or cut without its number, and the other factors of its terms."""

_BASIS_TYPES: tuple[type[IntervalIndicator | SplineBasisFunction], ...] = (
    IntervalIndicator,
    SplineBasisFunction,
)
# Each operand occurs once, since otherwise the size would be exponential in the nesting depth.
OPERATION_TEMPLATES = {
    **{name: name + "({0})" for name in ("log2", "log10", "sqrt", "exp", "abs", "sin", "cos")},
    **{name: f"({{0}} {name} {{1}})" for name in "+-*/"},
    **{name: f"CAST({{0}} {name} {{1}} AS INTEGER)" for name in ("<", "<=", ">", ">=", "!=")},
    "==": "CAST({0} = {1} AS INTEGER)",
    "&": "(CAST({0} != 0 AS INTEGER) * CAST({1} != 0 AS INTEGER))",
    "|": "sign(abs({0}) + abs({1}))",
    "^": "power({0}, {1})",
    "log": "ln({0})",
    "log1p": "ln(1e0 + {0})",
    SCALE_FUNCTION: "(({0} - {1}) / {2})",
}
INVERSE_TRANSFORM_TEMPLATES = {
    "log": "exp({0})",
    "log2": "power(2, {0})",
    "log10": "power(10, {0})",
    "log1p": "exp({0}) - 1",
    "sqrt": "power(({0} + abs({0})) / 2, 2)",
}


class PredictionSqlBuilder(ABC):
    """Formats the prediction of `model`. A subclass defines how the input columns are read.

    If `should_average_unseen`, an unseen level gets the average effect of the training levels.
    """

    inverse_transform_templates: ClassVar[Mapping[str, str]] = INVERSE_TRANSFORM_TEMPLATES

    def __init__(self, model: LinearModel, should_average_unseen: bool) -> None:
        self.model = model
        self.design = design = model.design
        self.should_average_unseen = should_average_unseen
        self.categories = {name: Category.from_design(model, name) for name in design.levels}
        self.absorbed_categories = {
            name: Category.from_effects(model, name) for name in model.effects
        }

    @abstractmethod
    def format_column(self, name: str) -> str:
        """Return the SQL of column `name` as a number, with a missing value imputed if need be."""

    @abstractmethod
    def format_category_case(
        self, category: Category, results: Mapping[str, str], default: str | None
    ) -> str:
        """Return the SQL in `results` for the row's level, or else `default`, or else NULL."""

    def format_linear_predictor(self) -> str:
        """Return the prediction on the fitted scale, with one summand on each line."""
        design = self.design
        intercept, *slopes = self.model.parameters.tolist()
        summands = self.format_summands(
            [(intercept, ()), *zip(slopes, map(get_term_factors, design.terms), strict=True)]
        )
        for name, effects in self.model.effects.items():
            summands.append(self.format_absorbed_lookup(name, effects.values))
        if design.offset is not None:
            summands.append(self.format_expression(design.offset))
        return format_sum(summands, "\n")

    def format_inverse_transform(self, linear_predictor: str) -> str:
        """Return the SQL `linear_predictor` in the units of the target."""
        if self.design.transform is None:
            return linear_predictor
        template = self.inverse_transform_templates[self.design.transform]
        summands = [template.format(linear_predictor)]
        if self.design.shift:
            summands.append(format_number(-self.design.shift))
        return format_sum(summands)

    def format_expression(self, expression: Expression) -> str:
        if isinstance(expression, str):
            return self.format_column(expression)
        if is_level_test(expression):
            return LevelComparison.from_test(expression).to_sql(self)
        if not isinstance(expression, tuple):
            return format_number(expression)
        return self.format_operation(expression[0], expression[1:])

    def format_operation(self, name: str, operands: Sequence[Expression]) -> str:
        """Return the SQL of the function or operator `name` applied to `operands`."""
        return OPERATION_TEMPLATES[name].format(*map(self.format_expression, operands))

    def format_product(self, coefficient: float, factors: Iterable[Factor]) -> str:
        return " * ".join(
            [format_number(coefficient), *(factor.to_sql(self) for factor in factors)]
        )

    def format_level_lookup(self, column: str, results: Mapping[str, str], default: str) -> str:
        return self.format_category_case(self.categories[column], results, default)

    def format_absorbed_lookup(self, name: str, values: Iterable[float]) -> str:
        """Return the SQL that selects from `values` by the level of the absorbed column `name`."""
        category = self.absorbed_categories[name]
        results = dict(zip(category.levels, map(format_number, values), strict=False))
        return self.format_category_case(
            category, results, "0" if self.should_average_unseen else None
        )

    def format_piecewise(self, function: PiecewisePolynomial) -> str:
        """Return a CASE with the polynomial of each segment. Equal neighbors share one clause."""
        value = self.format_expression(function.base)
        below, above = ("<=", ">") if function.is_right_closed else ("<", ">=")
        origins = (function.edges[0], *function.edges)
        polynomials = [
            _format_polynomial(coefficients, f"({format_sum([value, format_number(-origin)])})")
            for coefficients, origin in zip(function.coefficients.T, origins, strict=True)
        ]
        # `cut` stores an infinite break as the largest float.
        indices = [i for i, edge in enumerate(function.edges) if abs(edge) < sys.float_info.max]
        *inner_indices, last_index = indices or [0]
        last_edge = format_number(function.edges[last_index])
        cases = [
            (f"{value} {below} {format_number(function.edges[index])}", polynomials[index])
            for index in inner_indices
            if polynomials[index] != polynomials[index + 1]
        ]
        cases.append((f"{value} {below} {last_edge}", polynomials[last_index]))
        cases.append((f"{value} {above} {last_edge}", polynomials[last_index + 1]))
        return format_case(cases, is_multiline=True)

    def format_summands(self, summands: Iterable[Summand]) -> list[str]:
        """Return expressions that add up to `summands`: one for each category, spline or cut."""
        by_category: dict[str, dict[str, list[Summand]]] = defaultdict(lambda: defaultdict(list))
        by_basis: dict[_Basis, list[PiecewisePolynomial]] = defaultdict(list)
        expressions = []
        for coefficient, factors in summands:
            if split := _split_factor(factors, LevelIndicator):
                indicator, others = split
                by_category[indicator.column][indicator.level].append((coefficient, others))
            elif basis_split := _split_factor(factors, *_BASIS_TYPES):
                member, others = basis_split
                function = member.to_piecewise()
                weighted = function._replace(coefficients=coefficient * function.coefficients)
                by_basis[member._replace(number=0), others].append(weighted)
            else:
                expressions.append(self.format_product(coefficient, factors))
        for (_member, others), functions in by_basis.items():
            total = np.sum([function.coefficients for function in functions], axis=0)
            case = self.format_piecewise(functions[0]._replace(coefficients=total))
            expressions.append(" * ".join([case, *(factor.to_sql(self) for factor in others)]))
        return expressions + list(starmap(self._format_category_effect, by_category.items()))

    def _format_category_effect(
        self, column: str, summands_by_level: Mapping[str, list[Summand]]
    ) -> str:
        """Return a CASE that gives the sum of the summands of the row's level in `column`."""
        category = self.categories[column]
        results = dict.fromkeys(category.levels, "0")
        for level, summands in summands_by_level.items():
            results[level] = self._format_nested_sum(summands)
        if not self.should_average_unseen:
            return self.format_category_case(category, results, None)

        proportions = dict(zip(category.levels, self.design.level_proportions[column], strict=True))
        mean_coefficients: dict[tuple[Factor, ...], float] = defaultdict(float)
        for level, summands in summands_by_level.items():
            for coefficient, factors in summands:
                mean_coefficients[factors] += coefficient * proportions[level]
        mean = self._format_nested_sum((value, key) for key, value in mean_coefficients.items())
        return self.format_category_case(category, results, mean)

    def _format_nested_sum(self, summands: Iterable[Summand]) -> str:
        return indent_lines(format_sum(self.format_summands(summands), "\n"))


def _split_factor[T](
    factors: tuple[Factor, ...], *factor_types: type[T]
) -> tuple[T, tuple[Factor, ...]] | None:
    """Return the first of `factors` that has one of `factor_types`, and the others, or None."""
    for index, factor in enumerate(factors):
        if isinstance(factor, factor_types):
            return factor, factors[:index] + factors[index + 1 :]
    return None


def _format_polynomial(coefficients: Iterable[float], variable: str) -> str:
    """Return a polynomial in the SQL `variable` by Horner's rule, or NULL if it is undefined."""
    values = np.trim_zeros(np.asarray(coefficients), "b").tolist()
    if not np.isfinite(values).all():
        return "NULL"
    *lower_coefficients, polynomial = [*map(format_number, values)] or ["0"]
    for index, coefficient in enumerate(reversed(lower_coefficients)):
        polynomial = f"{coefficient} + {variable} * " + (f"({polynomial})" if index else polynomial)
    return polynomial
