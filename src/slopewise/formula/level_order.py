"""The order in which a reader expects a category's levels, wherever its baseline lies."""

import re
from collections.abc import Callable, Collection, Sequence

from slopewise.formula.levels import MISSING_LEVEL
from slopewise.io.cells.dates import parse_date

_NUMBER_PATTERN = re.compile(r"([-+−]?)(\d+(?:\.\d+)?(?:e[-+]\d+)?)")
_QUARTER_PATTERN = re.compile(r"^(Q[1-4])(?=\d{4}$)", re.IGNORECASE)
_CALENDAR_NAMES = (
    "january february march april may june july august september october november december",
    "monday tuesday wednesday thursday friday saturday sunday",
)

type _SortKeys = Sequence[float | None]
"""A key for each level, with None where a rule does not apply to it."""


def sort_levels_naturally(levels: Collection[str], declared: Sequence[str] = ()) -> list[str]:
    """Sort `levels` by the first rule that applies to all of them, with `MISSING_LEVEL` last.

    The rules are: the `declared` order; dates; names of months or weekdays; one signed number, as
    in "t-1" or "<=-5"; and text, in which digits compare as numbers.
    """
    present = sorted(set(levels) - {MISSING_LEVEL}, key=_split_digit_runs)
    declared_indices = {level: index for index, level in enumerate(declared)}
    rules: list[Callable[[list[str]], _SortKeys]] = [
        lambda texts: list(map(declared_indices.get, texts)),
        _parse_dates,
        _parse_calendar_names,
        _parse_embedded_numbers,
    ]
    for rule in rules:
        keys = [key for key in rule(present) if key is not None]
        if len(keys) == len(present):
            present = [present[index] for index in sorted(range(len(keys)), key=keys.__getitem__)]
            break
    return [*present, MISSING_LEVEL] if MISSING_LEVEL in levels else present


def _split_digit_runs(level: str) -> tuple[list[str | float], str]:
    """Return a sort key that ignores case and compares each run of digits as a number."""
    parts = re.split(r"(\d+)", level.casefold())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)], level


def _parse_dates(levels: list[str]) -> _SortKeys:
    """Return each of `levels` in days, under a day and month order that suits them all."""
    dates = [parse_date(_QUARTER_PATTERN.sub(r"\1 ", level)) for level in levels]
    day_first = [date.day_first_value if date else None for date in dates]
    if None not in day_first:
        return day_first
    return [date.month_first_value if date else None for date in dates]


def _parse_calendar_names(levels: list[str]) -> _SortKeys:
    """Return the index of each of `levels` among the English months or weekdays."""
    indices = {
        name[:length]: index
        for names in _CALENDAR_NAMES
        for index, name in enumerate(names.split())
        for length in (3, 4, 9)
    }
    return [indices.get(level.casefold()) for level in levels]


def _parse_embedded_numbers(levels: list[str]) -> _SortKeys:
    """Return the number in each of `levels`, if each has only one, amid the same letters.

    A hyphen after a letter is a minus sign unless every level has one, as week-1 and week-2 do.
    """
    matches = [list(_NUMBER_PATTERN.finditer(level)) for level in levels]
    letters = {
        "".join(filter(str.isalpha, _NUMBER_PATTERN.sub("", level))).casefold() for level in levels
    }
    if len(letters) > 1 or any(len(numbers) != 1 for numbers in matches):
        return []
    is_hyphenated = letters != {""} and all(match[1] == "-" for [match] in matches)
    return [
        float(match[2]) * (-1 if match[1] in ("-", "−") and not is_hyphenated else 1)
        for [match] in matches
    ]
