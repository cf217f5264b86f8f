"""A categorical or absorbed column of a model, with all that decides the level of a value."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

from slopewise.dataset.row_counts import MAX_LEVELS
from slopewise.errors import DataError
from slopewise.formula.levels import MISSING_LEVEL, CategoryLevels, parse_numeric_level
from slopewise.io.cells.dates import format_canonical_date, parse_date
from slopewise.io.cells.levels import has_numeric_or_date_levels
from slopewise.io.cells.numerals import format_canonical_number
from slopewise.io.schema import Column
from slopewise.model.linear_model import LinearModel
from slopewise.text import quote_text


@dataclass(frozen=True, eq=False)
class Category:
    """The levels of one column, and how `predict` reads that column."""

    column: Column
    levels: tuple[str, ...]
    level_by_spelling: Mapping[str, str]
    """Each level, spelling variant and 0 or 1 for a boolean, with the level that it stands for."""
    fills_missing: bool
    """Whether a missing value has a prediction: that of `missing_level`, or of an unseen level."""
    missing_level: str | None
    is_verbatim: bool
    """Whether cells are compared as text, so that 3 and 3.0 are different levels."""

    @classmethod
    def from_design(cls, model: LinearModel, name: str) -> Self:
        """Return the category of the input `name`."""
        design = model.design
        has_missing_level = design.fills_levels and MISSING_LEVEL in design.levels[name]
        return cls._from_levels(model, name, design, MISSING_LEVEL if has_missing_level else None)

    @classmethod
    def from_effects(cls, model: LinearModel, name: str) -> Self:
        """Return the category of the absorbed column `name`. Raise if it has too many levels."""
        effects = model.effects[name]
        if len(effects.level_index.keys) > MAX_LEVELS:
            raise DataError(
                "{name} has over {max_count:,} levels, too many for one SQL expression. Put the "
                "model's effects in a table, and join that.",
                code="too_many_levels_for_sql",
                name=quote_text(name),
                max_count=MAX_LEVELS,
            )
        levels = CategoryLevels(
            levels={name: tuple(effects.levels)}, spellings={name: effects.spellings}
        )
        return cls._from_levels(model, name, levels, None)

    @classmethod
    def _from_levels(
        cls, model: LinearModel, name: str, source: CategoryLevels, missing_level: str | None
    ) -> Self:
        column = model.build_input_schema([name]).columns[name]._replace(name=name)
        levels = source.levels[name]
        if column.form == "unknown":  # A model file of format 1 does not record the kind.
            if all(map(_is_canonical_date, levels)):
                column = column._replace(kind="date")
            elif not all(map(is_canonical_number, levels)):
                column = column._replace(kind="text")
        spellings = {text: levels[code] for text, code in source.build_code_mapping(name).items()}
        is_read_as_text = model.design.required_columns[name] == "text"
        is_verbatim = is_read_as_text and not has_numeric_or_date_levels(column)
        return cls(column, levels, spellings, model.design.fills_levels, missing_level, is_verbatim)

    @cached_property
    def value_type(self) -> Literal["boolean", "number", "date", "text"]:
        """The type of a database column that holds the levels."""
        levels = {level for level in self.levels if level != self.missing_level}
        if levels <= {"False", "True"}:
            return "boolean"
        if self.is_verbatim:
            return "text"
        if self.column.kind == "number" and all(map(is_canonical_number, levels)):
            return "number"
        is_date = self.column.kind == "date" and all(map(_is_canonical_date, levels))
        return "date" if is_date else "text"


def parse_level_days(level: str) -> float:
    """Return `level` in days since 1970-01-01, or NaN if it is not a date."""
    date = parse_date(level)
    return math.nan if date is None or date.day_first_value is None else date.day_first_value


def _is_canonical_date(level: str) -> bool:
    days = parse_level_days(level)
    return not math.isnan(days) and format_canonical_date(days) == level


def is_canonical_number(level: str) -> bool:
    """Return whether `level` is the text that a typed number has as a level."""
    if re.fullmatch("-?[1-9][0-9]*", level):  # An integer is exact at any length.
        return True
    value = parse_numeric_level(level)
    return math.isfinite(value) and format_canonical_number(value) == level
