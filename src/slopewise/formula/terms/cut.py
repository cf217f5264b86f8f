"""Binning of a numeric expression into intervals, which are coded like a category's levels."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from slopewise.formula.terms.expressions import (
    Expression,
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
from slopewise.linalg.double_double import DoubleDouble

MAX_INTERVALS = 1_000
_INFINITY_SENTINEL = sys.float_info.max  # JSON has no infinity


class CutSpec(NamedTuple):
    """A call of `cut`, which expands to `IntervalIndicator`s once its breaks are known."""

    base: Expression
    is_right_closed: bool
    breaks: tuple[float, ...] | int
    """The breakpoints, or a number of equal-width intervals whose outer two are unbounded."""

    @property
    def spans_constant(self) -> bool:
        return True

    @property
    def columns(self) -> tuple[str, ...]:
        return find_column_names(self.base)

    @property
    def required_quantiles(self) -> Mapping[Expression, Sequence[float]]:
        return {self.base: ()} if isinstance(self.breaks, int) else {}

    def build_factors(
        self, statistics: TrainingStatistics, is_alone: bool, has_baseline: bool
    ) -> list[IntervalIndicator]:
        breaks = self.breaks
        if isinstance(breaks, int):
            distribution = statistics.get_distribution(self.base)
            edges = np.linspace(distribution.minimum, distribution.maximum, breaks + 1)
            breaks = (-np.inf, *edges[1:-1], np.inf)
        breaks = tuple(np.unique(np.clip(breaks, -_INFINITY_SENTINEL, _INFINITY_SENTINEL)).tolist())
        first_number = 2 if has_baseline else 1
        return [
            IntervalIndicator(self.base, breaks, self.is_right_closed, number, has_baseline)
            for number in range(first_number, len(breaks))
        ]


class IntervalIndicator(NamedTuple):
    """1 in the interval that ends at `breaks[number]`, 0 in the others, and NaN outside all."""

    base: Expression
    breaks: tuple[float, ...]
    is_right_closed: bool
    number: int
    has_baseline: bool

    @property
    def is_indicator(self) -> bool:
        return True

    @property
    def columns(self) -> tuple[str, ...]:
        return find_column_names(self.base)

    @property
    def spec_name(self) -> str:
        return f"cut({format_expression(self.base, omit_parentheses=True)})"

    @property
    def name(self) -> str:
        bounds = [
            bound * np.inf if abs(bound) == _INFINITY_SENTINEL else bound
            for bound in self.breaks[self.number - 1 : self.number + 1]
        ]
        text = ", ".join(f"{bound:.7g}" for bound in bounds)
        interval = f"({text}]" if self.is_right_closed else f"[{text})"
        prefix = "T." if self.has_baseline else ""
        return f"{self.spec_name}[{prefix}{interval}]"

    def compute_values(self, inputs: FactorInputs) -> Any:
        key = self.base, self.breaks, self.is_right_closed
        if key not in inputs.cache:
            values = evaluate_expression(self.base, inputs.numbers)
            side: Literal["left", "right"] = "left" if self.is_right_closed else "right"
            interval_numbers = np.searchsorted(self.breaks, values, side)
            is_inside = (interval_numbers > 0) & (interval_numbers < len(self.breaks))
            inputs.cache[key] = interval_numbers, np.where(is_inside, 0, np.nan)
        interval_numbers, nan_if_outside = inputs.cache[key]
        return nan_if_outside + (interval_numbers == self.number)

    def compute_double_double(self, inputs: FactorInputs) -> DoubleDouble:
        return self.compute_values(inputs), 0.0

    def count_undefined_rows(self, inputs: FactorInputs) -> dict[str, int]:
        return {self.spec_name: int(np.isnan(self.compute_values(inputs)).sum())}

    def to_piecewise(self) -> PiecewisePolynomial:
        values = np.zeros((1, len(self.breaks) + 1))
        values[0, [0, self.number, -1]] = np.nan, 1, np.nan
        return PiecewisePolynomial(self.base, self.breaks, self.is_right_closed, values)

    def to_sql(self, sql: SqlBuilder) -> str:
        return sql.format_piecewise(self.to_piecewise())
