"""Flags: marks after a number that are neither its unit nor part of it, as in 20 b or 9.2*."""

import re
from collections.abc import Sequence
from functools import cache

from slopewise.io.cells.numerals import parse_numeral
from slopewise.io.cells.values import is_number_or_date

FOOTNOTE_SYMBOLS = ("*", "†", "‡", "#")
"""The flags that cannot be a unit, and so need no `--flags`."""

_FLAGGED_CELL_PATTERN = re.compile(
    r"(?P<value>.{0,40}?[0-9%:]) *"
    r"(?P<flag>[A-Za-z]{1,3}|[*†‡#§!⁰¹²³⁴-⁹]{1,3}|\[[\w ,]{1,12}\]|\(\w{1,3}\))"
)


def split_flag(text: str) -> tuple[str, str] | None:
    """Split the stripped `text` into a number, or the missing value ":", and a possible flag.

    Return None if it is not of that form. A short unit cannot be told from a flag.
    """
    match = _FLAGGED_CELL_PATTERN.fullmatch(text)
    if match and (match["value"] == ":" or parse_numeral(match["value"])):
        return match["value"], match["flag"]
    return None


def is_number_like(text: str) -> bool:
    """Return whether `text` is a number or a date, possibly with a flag or a bound such as "<5"."""
    return is_number_or_date(text.lstrip("<>~≤≥ ")) or split_flag(text) is not None


@cache
def build_flag_pattern(flags: Sequence[str]) -> str:
    """Return a pattern for a cell that ends in any run of `flags`, which must be hashable.

    Group 1 or 2 is the value. Flags may be in brackets, and need a space before them unless they
    follow a digit. Both `re` and polars compile the pattern.
    """
    escaped = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", flag) for flag in flags)
    # Single flags that compose a longer one would give `re` exponentially many ways to fail.
    run = rf"(?:(?:{'|'.join(escaped)})[ ,]?){{1,6}}"
    return rf"^(?:(.*?[0-9%:])\s*|(.*?[0-9].*?|\W+?)\s+)(?:{run}|\[{run}\]|\({run}\))\s*$"


def remove_flags(cell: str, flags: Sequence[str]) -> str:
    """Return `cell` without any trailing `flags`."""
    match = len(cell) <= 80 and flags and re.match(build_flag_pattern(flags), cell)
    return match[1] or match[2] if match else cell
