"""The derivative of a variable's terms, or their values under a change, in terms of row means.

The factors that read only the variable are evaluated once for each value. Only the remaining
factors are averaged over the rows, so a pass costs the same for any number of levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from slopewise.formula.levels import parse_numeric_level
from slopewise.formula.terms import get_term_factors
from slopewise.formula.terms.expressions import find_level_tests
from slopewise.formula.terms.factor import Factor
from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.pipeline.explanation.rewriting import (
    Product,
    build_term_design,
    differentiate_term,
    substitute_factor,
)
from slopewise.pipeline.explanation.surface import ResponseSurface, build_batch


class TermProfile(NamedTuple):
    """A matrix whose entries are sums of row means. It has a column for each term of a variable."""

    coefficients: FloatArray
    """Indexed by summand, row and term."""
    product_indices: IndexArray
    """The index in `ProfileBuilder.products` of the mean that each coefficient multiplies."""

    def evaluate_matrix(self, means: FloatArray) -> FloatArray:
        """Return the matrix, given the mean of each product."""
        with np.errstate(all="ignore"):
            return np.asarray((self.coefficients * means[self.product_indices]).sum(axis=0))


@dataclass
class ProfileBuilder:
    """Builds `TermProfile`s, and collects the products that one pass must average for them all."""

    surface: ResponseSurface
    products: dict[Product, int] = field(default_factory=lambda: {(): 0})

    def build_slope_profile(self, variable: str) -> TermProfile | None:
        """Return one row: each term's mean derivative. Return None if all terms are steps."""
        terms = (self.surface.terms[index] for index in self.surface.term_indices[variable])
        derivatives = [list(differentiate_term(term, variable)) for term in terms]
        if not any(derivatives):
            return None
        shape = max(map(len, derivatives)), 1, len(derivatives)
        profile = TermProfile(np.zeros(shape), np.zeros(shape, np.intp))
        for term_index, summands in enumerate(derivatives):
            for index, (coefficient, product) in enumerate(summands):
                profile.coefficients[index, 0, term_index] = coefficient
                profile.product_indices[index, 0, term_index] = self._register_product(product)
        return profile

    def build_value_profile(self, variable: str, values: Sequence[Any]) -> TermProfile:
        """Return a row for each of `values`: the terms' means if every row had that value."""
        surface = self.surface
        terms = [surface.terms[index] for index in surface.term_indices[variable]]
        shape = 1, len(values), len(terms)
        profile = TermProfile(np.ones(shape), np.zeros(shape, np.intp))
        if terms == [variable]:
            profile.coefficients[0, :, 0] = values
            return profile

        own_products = {}
        for index, term in enumerate(terms):
            factors = get_term_factors(term)
            if own := tuple(factor for factor in factors if set(factor.columns) == {variable}):
                own_products[index] = own
            others = tuple(factor for factor in factors if factor not in own)
            if any(variable in factor.columns for factor in others):  # as in I(a / b)
                products = [self._bind_value(others, variable, value) for value in values]
            else:
                products = [others]
            profile.product_indices[0, :, index] = list(map(self._register_product, products))
        if own_products:
            design = build_term_design(surface.design, own_products.values())
            with np.errstate(all="ignore"):
                matrix = design.build_matrix(build_batch(design, {variable: values}, len(values)))
            profile.coefficients[0][:, list(own_products)] = matrix.to_dense()
        return profile

    def _register_product(self, product: Product) -> int:
        return self.products.setdefault(product, len(self.products))

    def _bind_value(self, factors: Sequence[Factor], variable: str, value: Any) -> Product:
        """Return `factors` with the constant `value`, a number or a level code, for `variable`."""
        replacements: dict[Any, float] = {variable: float(value)}
        if levels := self.surface.design.levels.get(variable):
            replacements[variable] = parse_numeric_level(levels[value])
            for factor in factors:
                for test in find_level_tests(getattr(factor, "base", None)):
                    if test[1] == variable:
                        replacements[test] = float((test[2] == levels[value]) == (test[0] == "is"))
        return tuple(substitute_factor(factor, replacements) for factor in factors)
