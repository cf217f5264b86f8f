"""The levels of categorical columns: their order, their lookup and the encoding of rows."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isnan, nan
lazy from decimal import Decimal

import numpy as np

from slopewise.errors import DataError
from slopewise.formula.terms.factor import UNSEEN_CODE
from slopewise.io.batch import Batch
from slopewise.io.labels import Labels
from slopewise.io.schema import normalize_name
from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.text import format_list, format_suggestion, quote_text

MISSING_LEVEL = "(missing)"
"""The level that replaces a missing value when `fills_levels` is set."""


@dataclass(frozen=True, kw_only=True)
class CategoryLevels:
    """The levels that were learned from the training rows. Each mapping is keyed by column name."""

    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The first level is the baseline."""
    spellings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The level of each spelling variant in the training rows."""
    level_row_counts: Mapping[str, tuple[int, ...]] = field(default_factory=dict, compare=False)
    """The number of training rows of each level. Older model files do not have it."""
    dropped_levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    """The levels that occur only in dropped rows."""
    fills_levels: bool = False
    """Whether a missing value is encoded as `MISSING_LEVEL`."""

    @cached_property
    def level_indices(self) -> dict[str, dict[str, int]]:
        return {
            column: {level: index for index, level in enumerate(levels)}
            for column, levels in self.levels.items()
        }

    @cached_property
    def level_proportions(self) -> dict[str, FloatArray]:
        """Each level's proportion of the training rows."""
        return {
            column: np.divide(row_counts, sum(row_counts) or 1)
            for column, row_counts in self.level_row_counts.items()
        }

    def build_code_mapping(self, column: str) -> dict[str, int]:
        """Map each accepted spelling in `column` to the index of its level."""
        codes = dict(self.level_indices[column])
        for spelling, level in self.spellings.get(column, {}).items():
            codes[spelling] = codes[level]
        for spelling, level in get_boolean_spellings(codes).items():
            codes[spelling] = codes[level]
        return codes

    def contains_levels(self, levels_by_column: Mapping[str, Iterable[str]]) -> bool:
        """Return whether every level in `levels_by_column` is known for its column."""
        return all(
            self.build_code_mapping(column).keys() >= set(levels_by_column[column])
            for column in self.levels
        )

    def encode_levels(self, batch: Batch, column: str) -> IndexArray:
        """Return each row's level index in `column`: −1 if missing, `UNSEEN_CODE` if unknown."""
        codes = batch.labels[column].map_codes(self.build_code_mapping(column), UNSEEN_CODE)
        if self.fills_levels:
            codes[codes == -1] = self.level_indices[column].get(MISSING_LEVEL, UNSEEN_CODE)
        return codes

    def replace_unseen_levels(self, replacements: Mapping[str, str], batch: Batch) -> Batch:
        """Return `batch` with each column's unseen levels set to its level in `replacements`."""
        labels = dict(batch.labels)
        for column, level in replacements.items():
            codes = self.encode_levels(batch, column)
            codes = np.where(codes == UNSEEN_CODE, self.build_code_mapping(column)[level], codes)
            labels[column] = Labels(codes, self.levels[column])
        return replace(batch, labels=labels)


def get_boolean_spellings(levels: Collection[str]) -> dict[str, str]:
    """Return 0 and 1 as spellings of False and True if those are the `levels`, or else nothing."""
    is_boolean = len(levels) <= 3 and set(levels) - {MISSING_LEVEL} == {"False", "True"}
    return {"0": "False", "1": "True"} if is_boolean else {}


def parse_numeric_level(level: str) -> float:
    """Return `level` as a number, or NaN if it is not one."""
    try:
        return float(level)
    except ValueError:
        return nan


def convert_labels_to_numbers(labels: Labels) -> FloatArray:
    """Return the numeric value of each row's level, with NaN for missing or non-numeric ones."""
    codes, levels = labels.to_text()
    return np.array([*map(parse_numeric_level, levels), nan]).take(codes)


def sort_levels(levels: Iterable[str], leading_levels: Iterable[str]) -> tuple[str, ...]:
    """Sort `levels`, with those in `leading_levels` first, in that order, and `MISSING_LEVEL` last.

    Levels are sorted by value if they are all numbers, and as text otherwise.
    """
    level_set = set(levels)
    sorted_levels = sorted(level_set - {MISSING_LEVEL})
    if all(level.lstrip("-").replace(".", "", 1).isdecimal() for level in sorted_levels):
        sorted_levels.sort(key=_parse_signed_level)
    ordered_levels = dict.fromkeys((*leading_levels, *sorted_levels, MISSING_LEVEL))
    return tuple(level for level in ordered_levels if level in level_set)


def _parse_signed_level(level: str) -> float:
    """Return `level` as a number. Unlike `float`, accept several leading minus signs."""
    magnitude = float(level.lstrip("-"))
    return -magnitude if level.startswith("-") else magnitude


def find_matching_level(text: str, levels: Iterable[str]) -> str | None:
    """Return the level that `text` uniquely matches, or None.

    Tries an exact match, then ignores case and whitespace, then compares numeric values.
    """
    candidates = list(levels)
    for key in (str, normalize_name, _parse_exact_number):
        matches = [level for level in candidates if key(level) == key(text)]
        if len(matches) == 1:
            return matches[0]
    return None


def _parse_exact_number(text: str) -> Decimal | float:
    """Return `text` as a number without rounding it, or NaN if it is not one."""
    return nan if isnan(parse_numeric_level(text)) else Decimal(text)


def build_unknown_level_error(column: str, level: str, known_levels: Iterable[str]) -> DataError:
    """Return the error for a requested `level` that is not among the `known_levels` of `column`."""
    sorted_levels = sort_levels(known_levels, ())
    return DataError(
        "No row that is used has {level} in {column}.{suggestion} Name one of {levels}.",
        code="level_not_found",
        level=quote_text(level),
        column=quote_text(column),
        suggestion=format_suggestion(level, sorted_levels),
        levels=format_list(map(quote_text, sorted_levels), 8),
    )
