"""Regression splines, in the bases of R's `bs` and `ns`.

Each basis function is stored as one polynomial per segment between knots, computed by the
recurrence of Cox and de Boor (1972). NumPy, SQL and extrapolation all use these polynomials.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from slopewise.formula.terms.expressions import (
    Expression,
    count_undefined_values,
    evaluate_expression,
    find_column_names,
    format_expression,
)
from slopewise.formula.terms.factor import (
    FactorInputs,
    PiecewisePolynomial,
    SqlBuilder,
    TrainingStatistics,
)
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.double_double import DoubleDouble

MAX_SPLINE_DEGREE = 10
MAX_KNOTS = 200


class SplineSpec(NamedTuple):
    """A call of `bs` or `ns`, which expands to `SplineBasisFunction`s once its knots are known."""

    base: Expression
    degree: int
    is_natural: bool
    knots: tuple[float, ...] | int
    """The inner knots, or the number of them to put at evenly spaced quantiles."""
    boundary_knots: tuple[float, ...] | None

    @property
    def spans_constant(self) -> bool:
        return False

    @property
    def columns(self) -> tuple[str, ...]:
        return find_column_names(self.base)

    @property
    def required_quantiles(self) -> Mapping[Expression, Sequence[float]]:
        quantiles: dict[Expression, Sequence[float]] = {}
        if not self.boundary_knots:
            quantiles[self.base] = ()
        if isinstance(self.knots, int):
            quantiles[self._bounded_base] = np.linspace(0, 1, self.knots + 2)[1:-1].tolist()
        return quantiles

    @property
    def _bounded_base(self) -> Expression:
        """`base` within the boundary knots. Beyond them it is not finite, so has no quantile."""
        if not self.boundary_knots:
            return self.base
        low, high = self.boundary_knots
        return "/", self.base, ("&", (">=", self.base, low), ("<=", self.base, high))

    def build_factors(
        self, statistics: TrainingStatistics, is_alone: bool, has_baseline: bool
    ) -> list[SplineBasisFunction]:
        distribution = statistics.get_distribution(self._bounded_base)
        low, high = self.boundary_knots or (distribution.minimum, distribution.maximum)
        if not low < high:  # a constant column still needs a non-empty range
            high = low + max(1, abs(low))
        inner_knots = self.knots
        if isinstance(inner_knots, int):
            probabilities = self.required_quantiles[self._bounded_base]
            quantiles = [distribution.quantiles.get(p, low) for p in probabilities]
            inner_knots = _move_knots_inside(quantiles, low, high)
        knots = (low, *np.clip(sorted(inner_knots), low, high).tolist(), high)
        if self.is_natural:
            knots = _align_natural_basis(knots)
        function_count = count_basis_functions(len(knots), self.degree, self.is_natural)
        return [
            SplineBasisFunction(self.base, self.degree, self.is_natural, knots, number)
            for number in range(1, function_count + 1)
        ]


class SplineBasisFunction(NamedTuple):
    """Function `number`, counted from 1, of a spline basis. `knots` includes the boundary."""

    base: Expression
    degree: int
    is_natural: bool
    knots: tuple[float, ...]
    number: int

    @property
    def is_indicator(self) -> bool:
        return False

    @property
    def columns(self) -> tuple[str, ...]:
        return find_column_names(self.base)

    @property
    def spec_name(self) -> str:
        function = "ns" if self.is_natural else "bs"
        return f"{function}({format_expression(self.base, omit_parentheses=True)})"

    @property
    def name(self) -> str:
        return f"{self.spec_name}[{self.number}]"

    def compute_values(self, inputs: FactorInputs) -> Any:
        key = self.base, self.knots
        if key not in inputs.cache:
            values = evaluate_expression(self.base, inputs.numbers)
            edges = np.unique(self.knots)
            segment_indices = sum(values >= edge for edge in edges)  # faster than a binary search
            offsets = values - _compute_segment_origins(edges).take(segment_indices)
            inputs.cache[key] = segment_indices, offsets
        segment_indices, offsets = inputs.cache[key]
        leading_coefficients, *lower_coefficients = self._segment_coefficients[::-1]
        result = leading_coefficients.take(segment_indices)
        for coefficients in lower_coefficients:  # Horner's rule
            result *= offsets
            result += coefficients.take(segment_indices)
        return result

    def compute_double_double(self, inputs: FactorInputs) -> DoubleDouble:
        return self.compute_values(inputs), 0.0

    def count_undefined_rows(self, inputs: FactorInputs) -> dict[str, int]:
        return count_undefined_values(self.base, inputs.numbers)

    def to_piecewise(self) -> PiecewisePolynomial:
        edges = tuple(np.unique(self.knots).tolist())
        return PiecewisePolynomial(self.base, edges, False, self._segment_coefficients)

    def to_sql(self, sql: SqlBuilder) -> str:
        return sql.format_piecewise(self.to_piecewise())

    @property
    def _segment_coefficients(self) -> FloatArray:
        """The polynomial coefficients of this function, indexed by power and segment."""
        coefficients = _compute_basis_coefficients(self.knots, self.degree, self.is_natural)
        return np.asarray(coefficients[self.number - 1])


def count_basis_functions(knot_count: int, degree: int, is_natural: bool) -> int:
    """Return the size of a basis without its intercept. `knot_count` includes the boundary."""
    return knot_count - 1 if is_natural else knot_count + degree - 2


def _move_knots_inside(knots: list[float], low: float, high: float) -> tuple[float, ...]:
    """Move each knot on the boundary an eighth of the way to the next other knot, as R does.

    If all `knots` are on one boundary they stay there, and the fit omits their redundant terms.
    """
    for boundary, select_nearest in (low, min), (high, max):
        if other_knots := [knot for knot in knots if knot != boundary]:
            moved_knot = boundary + (select_nearest(other_knots) - boundary) / 8
            knots = [moved_knot if knot == boundary else knot for knot in knots]
    return tuple(knots)


def _compute_segment_origins(edges: FloatArray) -> FloatArray:
    """Return the origin of each segment's polynomial, including the two unbounded outer ones."""
    return np.append(edges[0], edges)


@lru_cache(maxsize=64)
def _compute_basis_coefficients(
    knots: tuple[float, ...], degree: int, is_natural: bool
) -> FloatArray:
    """Return the polynomial coefficients, indexed by basis function, power and segment."""
    edges = np.unique(knots)
    t = np.array([knots[0]] * degree + [*knots] + [knots[-1]] * degree)  # the clamped knot vector
    origins = _compute_segment_origins(edges)
    # An outer segment extends the polynomial of the adjacent inner one.
    inner_points = np.minimum(origins, edges[-2])
    coefficients = np.zeros((len(t) - 1, degree + 1, len(origins)))
    coefficients[:, 0] = (t[:-1, None] <= inner_points) & (inner_points < t[1:, None])
    for order in range(1, degree + 1):
        spans = (t[order:] - t[:-order])[:, None, None]
        # Function j contributes the fraction (x − tⱼ) / span to the new function j, and the rest
        # to function j − 1. Rolling the powers multiplies a polynomial by (x − origin).
        weighted = (origins - t[:-order, None, None]) * coefficients
        weighted += np.roll(coefficients, 1, axis=1)
        weighted /= np.where(spans > 0, spans, np.inf)
        coefficients = weighted[:-1] + (coefficients - weighted)[1:]
    coefficients = coefficients[1:]  # the intercept makes the first function redundant
    if not is_natural:
        return coefficients
    # Keep the combinations with a zero second derivative at both boundary knots, and extend them
    # linearly.
    null_space = _compute_null_space(coefficients[:, 2, [0, -1]])
    coefficients = np.tensordot(null_space.T, coefficients, 1)
    coefficients[:, 2:, [0, -1]] = 0
    return coefficients


def _compute_null_space(constraints: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the complement of two columns, by Householder QR as in R."""
    return np.linalg.qr(constraints, mode="complete")[0][:, 2:]


def _align_natural_basis(knots: tuple[float, ...]) -> tuple[float, ...]:
    """Return `knots`, perturbed in their last bits if that is needed to give R's `ns` basis.

    Only the last three B-splines have curvature at the upper boundary. Rounding error in the
    others can change the sign of a Householder pivot, which rotates the basis. The recurrence
    cannot discard that error, since saved models recompute their basis from their knots.
    """
    low, *inner_knots, high = knots
    for relative_change in (0.0, *np.ldexp(1.0, range(-52, -36))):
        scaled_knots = np.clip(np.multiply(inner_knots, 1 + relative_change), low, high)
        candidate = (low, *scaled_knots.tolist(), high)
        curvatures = _compute_basis_coefficients(candidate, 3, False)[:, 2, [0, -1]]
        null_space = _compute_null_space(curvatures)
        curvatures[:-3, 1] = 0
        if np.allclose(null_space, _compute_null_space(curvatures)):
            return candidate
    return knots
