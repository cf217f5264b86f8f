"""A comparison of a categorical column with one level, as in `I(city == "Oslo")`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from slopewise.formula.terms.expressions import LEVEL_OPERATORS, Expression, LevelTest
from slopewise.formula.terms.factor import FactorInputs, SqlBuilder, TrainingStatistics
from slopewise.io.labels import Labels
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.double_double import DoubleDouble


class LevelComparison(NamedTuple):
    """The indicator of `column operator level`. An unseen level is unequal, and is no error."""

    column: str
    operator: str
    """== or !=."""
    level: str

    @classmethod
    def from_test(cls, test: LevelTest) -> LevelComparison:
        operator, column, level = test
        return cls(column, LEVEL_OPERATORS[operator], level)

    @property
    def is_indicator(self) -> bool:
        return True

    @property
    def spans_constant(self) -> bool:
        return False

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def name(self) -> str:
        return f'({self.column} {self.operator} "{self.level}")'

    @property
    def spec_name(self) -> str:
        return self.name

    @property
    def required_quantiles(self) -> Mapping[Expression, Sequence[float]]:
        return {}

    def build_factors(
        self, statistics: TrainingStatistics, is_alone: bool, has_baseline: bool
    ) -> list[LevelComparison]:
        return [self._replace(level=statistics.resolve_level(self.column, self.level))]

    def compute_values(self, inputs: FactorInputs) -> Any:
        level_indices = inputs.level_indices[self.column]
        # An unknown `level` gets an index that no row has.
        matches = inputs.codes[self.column] == level_indices.get(self.level, len(level_indices))
        return matches if self.operator == "==" else ~matches

    def compute_double_double(self, inputs: FactorInputs) -> DoubleDouble:
        return self.compute_values(inputs).astype(float), 0.0

    def count_undefined_rows(self, inputs: FactorInputs) -> dict[str, int]:
        return {}

    def to_sql(self, sql: SqlBuilder) -> str:
        if_equal, if_unequal = ("1", "0") if self.operator == "==" else ("0", "1")
        return sql.format_level_lookup(self.column, {self.level: if_equal}, if_unequal)


def evaluate_level_test(test: LevelTest, labels: Labels) -> FloatArray:
    """Return 1 where `test` holds for `labels`, 0 where it does not, and NaN if one is missing."""
    operator, _column, level = test
    codes, levels = labels.to_text()
    results = [(label == level) == (operator == "is") for label in levels]
    return np.array([*results, np.nan]).take(codes)
