"""The terms as a formula has them, each of which expands to one or more design terms."""

from collections.abc import Iterable

from slopewise.formula.design import Design
from slopewise.formula.terms import Term, get_term_factors
from slopewise.formula.terms.category import LevelIndicator
from slopewise.formula.terms.expressions import format_expression
from slopewise.formula.terms.power import Power


def format_factor_spec_names(design: Design, term: Term) -> tuple[str, ...]:
    """Return the factor names of the formula term that `term` was expanded from."""
    names = []
    for factor in get_term_factors(term):
        name = factor.spec_name
        if isinstance(factor, LevelIndicator) and factor.column in design.numeric_levels:
            name = f"C({factor.column})"
        elif isinstance(factor, Power):
            degree = design.polynomials.get(format_expression(factor.base), 0)
            if factor.exponent <= degree:
                name = f"poly({format_expression(factor.base, omit_parentheses=True)}, {degree})"
        names.append(name)
    return tuple(names)


def group_term_indices(design: Design, term_indices: Iterable[int]) -> dict[str, list[int]]:
    """Group `term_indices` of `design` by the name of their formula term, keeping their order."""
    groups: dict[str, list[int]] = {}
    for index in term_indices:
        name = ":".join(format_factor_spec_names(design, design.terms[index]))
        groups.setdefault(name, []).append(index)
    return groups
