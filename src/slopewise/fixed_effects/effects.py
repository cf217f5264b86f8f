"""The fitted fixed effects of an absorbed column: one value for each level."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from slopewise.fixed_effects.within import LevelIndex
from slopewise.formula.levels import get_boolean_spellings
from slopewise.io.schema import Column, ColumnKind
from slopewise.linalg.arrays import FloatArray
lazy from slopewise.io.cells.dates import format_canonical_date
lazy from slopewise.io.cells.levels import parse_cell_level
lazy from slopewise.io.cells.numerals import format_canonical_number


@dataclass(frozen=True, eq=False)
class FixedEffects:
    """The effects of one absorbed column. Their weighted mean over the training rows is zero."""

    kind: ColumnKind
    level_index: LevelIndex
    values: FloatArray
    """The effect of each level, followed by a zero for unseen levels."""
    spellings: Mapping[str, str]
    """The level of each spelling variant in the training rows."""

    @cached_property
    def levels(self) -> list[str]:
        """The levels as text, formatted like those of a categorical column."""
        labels: list[Any] = self.level_index.labels.tolist()
        if self.kind == "text":
            return list(map(str, labels))
        return [format_numeric_level(self.kind, label) for label in labels]

    @cached_property
    def accepted_spellings(self) -> Mapping[str, str]:
        """The level of each other spelling that a new row may use."""
        if len(self.level_index.labels) > 2 or self.kind != "text":
            return self.spellings
        return {**self.spellings, **get_boolean_spellings(self.levels)}

    @cached_property
    def ambiguous_levels(self) -> tuple[str, ...]:
        """The text levels that parsing would change, such as "NA", which parses as missing."""
        if self.level_index.labels.dtype.kind != "O":
            return ()
        column = Column("", "text")
        return tuple(level for level in self.levels if parse_cell_level(level, column) != level)


def format_numeric_level(kind: ColumnKind, number: float) -> str:
    """Return the canonical text of `number`, a level of a number or date column."""
    return format_canonical_date(number) if kind == "date" else format_canonical_number(number)
