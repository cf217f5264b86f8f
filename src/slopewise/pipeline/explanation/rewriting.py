"""Symbolic substitution and differentiation of terms. The results are ordinary terms."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from math import log
from typing import Any, NamedTuple, cast

import numpy as np

from slopewise.formula.design import Design
from slopewise.formula.terms import Term, get_term_factors, iter_term_columns
from slopewise.formula.terms.expressions import (
    BOOLEAN_OPERATORS,
    Expression,
    evaluate_expression,
    find_column_names,
    is_level_test,
)
from slopewise.formula.terms.factor import Factor, FactorInputs
from slopewise.formula.terms.power import Power
from slopewise.formula.terms.spline import SplineBasisFunction

type Product = tuple[Factor, ...]
"""A term as its factors. The empty product is the constant 1."""


class _SplineDerivative(NamedTuple):
    """The derivative of a spline basis function with respect to its `base`, as a factor."""

    spline: SplineBasisFunction

    @property
    def base(self) -> Expression:
        return self.spline.base

    @property
    def columns(self) -> tuple[str, ...]:
        return self.spline.columns

    @property
    def is_indicator(self) -> bool:
        return False

    def compute_values(self, inputs: FactorInputs) -> Any:
        base, edges, _is_right_closed, coefficients = self.spline.to_piecewise()
        values = evaluate_expression(base, inputs.numbers)
        segment_indices = np.searchsorted(edges, values, "right")
        offsets = values - np.take(edges, np.maximum(segment_indices - 1, 0))
        derivative = np.polynomial.polynomial.polyder(coefficients)[:, segment_indices]
        return np.polynomial.polynomial.polyval(offsets, derivative, tensor=False)


def build_term_design(design: Design, terms: Iterable[Product]) -> Design:
    """Return a design that evaluates `terms` on the inputs of `design`, and reads no others."""
    term_design = replace(design, terms=tuple(terms), offset=None, absorbed={})
    return term_design.select_terms(np.arange(len(term_design.terms)))


def substitute_expression(expression: Expression, replacements: Mapping[Any, Any]) -> Expression:
    """Return `expression` with each column name or level test that is a key of `replacements`."""
    if isinstance(expression, str) or is_level_test(expression):
        return cast(Expression, replacements.get(expression, expression))
    if not isinstance(expression, tuple):
        return expression
    return expression[0], *(substitute_expression(item, replacements) for item in expression[1:])


def substitute_factor(factor: Any, replacements: Mapping[Any, Any]) -> Factor:
    """Apply `substitute_expression` to the base of `factor`, if it has one."""
    if hasattr(factor, "base"):
        factor = factor._replace(base=substitute_expression(factor.base, replacements))
    return cast(Factor, factor)


def substitute_term(term: Term, replacements: Mapping[str, Expression]) -> Term:
    """Return `term` with an expression for each of its columns that is in `replacements`."""
    if not replacements or replacements.keys().isdisjoint(iter_term_columns(term)):
        return term
    return tuple(substitute_factor(factor, replacements) for factor in get_term_factors(term))


def differentiate_term(term: Term, column: str) -> Iterator[tuple[float, Product]]:
    """Yield the non-zero summands of ∂`term`/∂`column`, each as a coefficient and a product.

    A step function, such as a comparison or an interval's indicator, has the derivative zero.
    """
    factors = get_term_factors(term)
    for index, factor in enumerate(factors):
        if not isinstance(factor, Power | SplineBasisFunction):
            continue
        if (inner := _differentiate_expression(factor.base, column)) == 0.0:
            continue
        coefficient, product = 1.0, [*factors[:index], *factors[index + 1 :]]
        if isinstance(factor, SplineBasisFunction):
            product.append(cast(Factor, _SplineDerivative(factor)))
        elif factor.exponent > 1:
            coefficient = factor.exponent
            product.append(factor._replace(exponent=factor.exponent - 1))
        if find_column_names(inner):
            product.append(Power(inner))
        else:
            coefficient *= float(evaluate_expression(inner, {}))
        yield coefficient, tuple(product)


def _differentiate_expression(expression: Expression, column: str) -> Expression:
    """Return ∂`expression`/∂`column` by the chain rule. It is 0.0 if it is identically zero."""
    if not isinstance(expression, tuple):
        return float(expression == column)
    if is_level_test(expression) or expression[0] in BOOLEAN_OPERATORS:
        return 0.0
    total: Expression = 0.0
    for index, operand in enumerate(expression[1:]):
        if (inner := _differentiate_expression(operand, column)) != 0.0:
            summand = ("*", _build_partial_derivative(expression, index), inner)
            total = summand if total == 0.0 else ("+", total, summand)
    return total


def _build_partial_derivative(expression: tuple[Any, ...], operand_index: int) -> Expression:
    """Return the derivative of the outermost operation of `expression` by one of its operands."""
    match expression:
        case "+", *_:
            return 1.0
        case "-", *_:
            return -1.0 if operand_index else 1.0
        case "*", left, right:
            return cast(Expression, left if operand_index else right)
        case "/", _, right:
            return ("/", ("*", -1.0, expression), right) if operand_index else ("/", 1.0, right)
        case "^", left, _ if operand_index:
            return "*", expression, ("log", left)
        case "^", left, right:
            return "*", right, ("^", left, ("-", right, 1.0))
        case "scale", _, _, sd:
            return "/", 1.0, sd
    function, operand = expression
    derivatives: dict[str, Expression] = {
        "log": ("/", 1.0, operand),
        "log2": ("/", 1 / log(2), operand),
        "log10": ("/", 1 / log(10), operand),
        "log1p": ("/", 1.0, ("+", operand, 1.0)),
        "sqrt": ("/", 0.5, expression),
        "exp": expression,
        "abs": ("-", (">", operand, 0.0), ("<", operand, 0.0)),
        "sin": ("cos", operand),
        "cos": ("*", -1.0, ("sin", operand)),
    }
    return derivatives[function]
