"""A numeric column or an expression, raised to a positive integer power."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import mul
from typing import Any, NamedTuple

from slopewise.formula.terms.expressions import (
    SCALE_FUNCTION,
    Expression,
    count_undefined_values,
    evaluate_expression,
    find_column_names,
    find_scaled_operands,
    format_expression,
    resolve_level_tests,
)
from slopewise.formula.terms.factor import (
    FactorInputs,
    SqlBuilder,
    TrainingStatistics,
)
from slopewise.linalg import double_double as dd


class Power(NamedTuple):
    """(base − center) ^ exponent. `center` serves only to keep high powers well conditioned."""

    base: Expression
    exponent: int = 1
    center: float = 0.0

    @property
    def columns(self) -> tuple[str, ...]:
        return find_column_names(self.base)

    @property
    def name(self) -> str:
        return format_expression(self.base) + (f"^{self.exponent}" if self.exponent != 1 else "")

    @property
    def spec_name(self) -> str:
        return self.name

    @property
    def is_indicator(self) -> bool:
        return False

    @property
    def spans_constant(self) -> bool:
        return False

    @property
    def required_quantiles(self) -> Mapping[Expression, Sequence[float]]:
        return dict.fromkeys(find_scaled_operands(self.base), ())

    def build_factors(
        self, statistics: TrainingStatistics, is_alone: bool, has_baseline: bool
    ) -> list[Power]:
        center = statistics.centers.get(self.base, 0.0) if is_alone else 0.0
        base = resolve_level_tests(self.base, lambda *test: [statistics.resolve_level(*test)])
        return [Power(_bind_scale_parameters(base, statistics), self.exponent, center)]

    def compute_values(self, inputs: FactorInputs) -> Any:
        base = evaluate_expression(self.base, inputs.numbers) - self.center
        return reduce(mul, [base] * self.exponent)  # `**` calls the far slower general power

    def compute_double_double(self, inputs: FactorInputs) -> dd.DoubleDouble:
        base = dd.add_with_error(evaluate_expression(self.base, inputs.numbers), -self.center)
        return reduce(dd.multiply_pairs, [base] * self.exponent)

    def count_undefined_rows(self, inputs: FactorInputs) -> dict[str, int]:
        return count_undefined_values(self.base, inputs.numbers)

    def to_sql(self, sql: SqlBuilder) -> str:
        base = ("-", self.base, self.center) if self.center else self.base
        return sql.format_expression(base if self.exponent == 1 else ("^", base, self.exponent))


def _bind_scale_parameters(expression: Expression, statistics: TrainingStatistics) -> Expression:
    """Return `expression` with the training mean and sd appended to each `scale` call."""
    if not isinstance(expression, tuple):
        return expression
    operation, *operands = expression
    if operation == SCALE_FUNCTION:
        distribution = statistics.get_distribution(operands[0])
        return *expression, distribution.mean, distribution.sd
    return operation, *(_bind_scale_parameters(operand, statistics) for operand in operands)
