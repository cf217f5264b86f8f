"""Terms as plain data. A term is a product of factors, and each factor type has a module."""

from collections.abc import Iterator
from typing import NamedTuple

from slopewise.formula.terms.factor import Factor, FactorSpec
from slopewise.formula.terms.power import Power

Term = str | tuple[Factor, ...]
"""One column of the design matrix: a numeric column's name, or a product of factors."""
TermSpec = str | tuple[FactorSpec, ...]
"""A term as the formula specifies it, before it is fitted to the training rows."""


class LinearRelation(NamedTuple):
    """In every training row, the excluded `term` = `constant` + Σ coefficient · other term."""

    term: Term
    constant: float
    weighted_terms: tuple[tuple[Term, float], ...]


def get_term_factors(term: Term) -> tuple[Factor, ...]:
    """Return the factors of `term`. A column name is a `Power` with exponent 1."""
    return (Power(term),) if isinstance(term, str) else term


def iter_term_columns(term: Term | TermSpec) -> Iterator[str]:
    """Iterate over the names of the table columns that `term` reads, with repeats."""
    if isinstance(term, str):
        return iter((term,))
    return (column for factor in term for column in factor.columns)


def format_term_name(term: Term) -> str:
    return term if isinstance(term, str) else ":".join(factor.name for factor in term)


def count_indicator_factors(term: Term) -> int:
    return sum(factor.is_indicator for factor in get_term_factors(term))
