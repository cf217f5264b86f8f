"""Treatment coding of a categorical column: an indicator for each level but the baseline."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from slopewise.formula.terms.expressions import Expression
from slopewise.formula.terms.factor import FactorInputs, SqlBuilder, TrainingStatistics
from slopewise.linalg.double_double import DoubleDouble


class CategorySpec(NamedTuple):
    """A categorical column, which expands to `LevelIndicator`s once its levels are known."""

    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def spans_constant(self) -> bool:
        return True

    @property
    def required_quantiles(self) -> Mapping[Expression, Sequence[float]]:
        return {}

    def build_factors(
        self, statistics: TrainingStatistics, is_alone: bool, has_baseline: bool
    ) -> list[LevelIndicator]:
        levels = statistics.levels[self.column]
        if has_baseline:
            levels = levels[1:]
        return [LevelIndicator(self.column, level, has_baseline) for level in levels]


class LevelIndicator(NamedTuple):
    """1 where `column` has this `level`, else 0. Without a baseline, every level has one."""

    column: str
    level: str
    has_baseline: bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def name(self) -> str:
        prefix = "T." if self.has_baseline else ""
        return f"{self.column}[{prefix}{self.level}]"

    @property
    def spec_name(self) -> str:
        return self.column

    @property
    def is_indicator(self) -> bool:
        return True

    def compute_values(self, inputs: FactorInputs) -> Any:
        level_index = inputs.level_indices[self.column][self.level]
        has_level = inputs.codes[self.column] == level_index
        if self.column not in inputs.unseen:
            return has_level
        # A row with an unseen level gets the average over the training rows.
        unseen_mask, proportions = inputs.unseen[self.column]
        return has_level + unseen_mask * proportions[level_index]

    def compute_double_double(self, inputs: FactorInputs) -> DoubleDouble:
        return self.compute_values(inputs).astype(float), 0.0

    def count_undefined_rows(self, inputs: FactorInputs) -> dict[str, int]:
        return {}

    def to_sql(self, sql: SqlBuilder) -> str:
        return sql.format_level_lookup(self.column, {self.level: "1"}, "0")
