"""The points at which a numeric variable's terms jump, as those of `cut` and `I(x > 0)` do."""

from typing import Any, NamedTuple

import numpy as np

from slopewise.formula.terms import get_term_factors
from slopewise.formula.terms.cut import IntervalIndicator
from slopewise.formula.terms.expressions import (
    BOOLEAN_OPERATORS,
    find_numeric_operands,
    iter_subexpressions,
)
from slopewise.formula.terms.factor import Factor
from slopewise.formula.terms.power import Power
from slopewise.linalg.arrays import FloatArray
from slopewise.pipeline.explanation.rewriting import build_term_design
from slopewise.pipeline.explanation.surface import ColumnValues, ResponseSurface, build_batch

_MAX_BISECTIONS = 1_200
"""Enough to halve any interval down to two adjacent floats, even around zero."""


class Step(NamedTuple):
    """A discontinuity between the adjacent floats `below` and `above`."""

    below: float
    above: float
    is_right_closed: bool
    """Whether the threshold is `below`, and so belongs to the interval below it."""

    @property
    def threshold(self) -> float:
        return (self.below if self.is_right_closed else self.above) + 0.0


def find_steps(
    surface: ResponseSurface, variable: str, sample_values: FloatArray, reference: ColumnValues
) -> list[Step]:
    """Return the steps within the training range of `variable`, with other inputs at `reference`.

    They are located by bisection between `sample_values`, which works for any expression.
    """
    factors = _collect_step_factors(surface, variable)
    if not factors:
        return []
    design = build_term_design(surface.design, [(factor,) for factor in factors])

    def evaluate_factors(values: FloatArray) -> FloatArray:
        batch = build_batch(design, {**reference, variable: values}, len(values))
        with np.errstate(all="ignore"):
            return np.nan_to_num(design.build_matrix(batch).to_dense())

    low, high = surface.model.ranges[variable]
    # An interval may hold no sampled row, but it holds one of its breaks.
    breaks = set().union(*{getattr(factor, "breaks", ()) for factor in factors})
    points = np.unique(np.concatenate([sample_values, [low, high, *breaks]]).clip(low, high))
    patterns = evaluate_factors(points)
    indices = np.flatnonzero((patterns[1:] != patterns[:-1]).any(axis=1))
    below, above = points[indices], points[indices + 1]
    for _iteration in range(_MAX_BISECTIONS):
        middle = np.where((below < 0) & (above > 0), 0.0, below / 2 + above / 2)
        if not ((below < middle) & (middle < above)).any():
            break
        is_below = (evaluate_factors(middle) == patterns[indices]).all(axis=1)
        below, above = np.where(is_below, middle, below), np.where(is_below, above, middle)
    # The threshold is the float that is a break, or else the one with fewer digits.
    return [
        Step(
            left,
            right,
            (left not in breaks, len(repr(left))) <= (right not in breaks, len(repr(right))),
        )
        for left, right in zip(below.tolist(), above.tolist(), strict=True)
    ]


def _collect_step_factors(surface: ResponseSurface, variable: str) -> list[Factor]:
    """Return the interval indicators and the comparisons that read `variable`."""
    factors: dict[Any, None] = {}
    for index in surface.term_indices[variable]:
        for factor in get_term_factors(surface.terms[index]):
            if isinstance(factor, IntervalIndicator) and variable in factor.columns:
                factors[factor] = None
            for node in iter_subexpressions(getattr(factor, "base", None)):
                is_boolean = isinstance(node, tuple) and node[0] in BOOLEAN_OPERATORS
                if is_boolean and variable in find_numeric_operands(node):
                    factors[Power(node)] = None
    return list(factors)
