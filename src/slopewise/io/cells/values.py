"""Parsing of one cell of text, given its column's schema. All sources share these rules."""

import math
import re
from collections.abc import Sequence

from slopewise.io.cells.dates import parse_date
from slopewise.io.cells.numerals import (
    is_currency,
    normalize_unit,
    parse_numeral,
)
from slopewise.io.schema import Column, ColumnKind

# Spreadsheets localize the words in #DIV/0!, #NAME? and #N/A, but keep the punctuation.
_SPREADSHEET_ERROR_PATTERN = re.compile(
    r"#[¡¿]?[^\W\d_][\w./]{1,11}[!?]|#(\w/\w( N/A)?|NV|YOK|SAKNAS)|#{3,}|Err:5\d\d"
)
MISSING_LEVEL_TOKENS = frozenset(
    ["", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?", "***"]
)
_NUMERIC_ONLY_MISSING_TOKENS = ("n.a.", "n.a", "n.d.", "n/d", "-nan", "none", "nil", "missing")
_MISSING_VALUE_TOKENS = frozenset(
    [*map(str.casefold, MISSING_LEVEL_TOKENS), *_NUMERIC_ONLY_MISSING_TOKENS]
)
_PLACEHOLDER_CHARACTERS = "-–—−.…*?_/:"
_WHITESPACE_CHARACTERS = " \t\r\n\0\x1a\u00a0\u3000\u200b\ufeff"
BOOLEANS = {"false": 0.0, "true": 1.0}
_HORIZONTAL_RULE_PATTERN = re.compile(r"[-=_+:| ]*[-=_]{2}[-=_+:| ]*")


def strip_cell(cell: str) -> str:
    """Strip whitespace, NUL, end-of-file and zero-width characters from both ends of `cell`."""
    return cell.strip(_WHITESPACE_CHARACTERS)


def is_missing_cell(text: str) -> bool:
    """Return whether the stripped `text` is a missing value in a column of numbers or dates."""
    return (
        not text.strip(_PLACEHOLDER_CHARACTERS)
        or text.casefold() in _MISSING_VALUE_TOKENS
        or is_spreadsheet_error(text)
    )


def is_spreadsheet_error(text: str) -> bool:
    """Return whether the non-empty `text` is an error value such as #DIV/0! or Err:502."""
    has_error_prefix = text.startswith("Err:") or (text[0] == "#" and text == text.upper())
    return has_error_prefix and _SPREADSHEET_ERROR_PATTERN.fullmatch(text) is not None


def is_number_or_date(text: str) -> bool:
    """Return whether the stripped `text` is a number or a date in any notation."""
    return bool(parse_numeral(text) or parse_date(text))


def is_horizontal_rule(cells: Sequence[str]) -> bool:
    """Return whether a row of stripped `cells` is a horizontal rule, such as ---+---."""
    are_all_rules = all(_HORIZONTAL_RULE_PATTERN.fullmatch(cell) for cell in cells if cell)
    return are_all_rules and any(len(cell) > 2 for cell in cells)


def is_measured_in_days(column: Column) -> bool:
    """Return whether `column` holds clock times or durations, as opposed to calendar dates."""
    return column.form == "clock" or normalize_unit(column.unit) == "day"


def parse_cell_value(cell: str, column: Column, kind: ColumnKind) -> float | None:
    """Parse `cell` as a number or as days, by `kind`. Return NaN if missing, None if invalid."""
    text = strip_cell(cell)
    if kind == "number":
        if numeral := parse_numeral(text):
            value = numeral.select_value(column.decimal)
            return value if _has_compatible_unit(numeral.unit, value, column) else None
        if text.lower() in BOOLEANS:
            return BOOLEANS[text.lower()]
    if (kind == "date" or is_measured_in_days(column)) and (date := parse_date(text)):
        is_time_span = date.form in ("clock", "duration")
        if is_time_span != is_measured_in_days(column):
            return None
        return date.select_value(column.day_first)
    return math.nan if is_missing_cell(text) else None


def _has_compatible_unit(unit: str, value: float | None, column: Column) -> bool:
    """Return whether a `value` in `unit` is on the scale of `column`.

    A unitless 900 among "1.2k", or 0.5 among "50%", is on another scale; among "$5" it is not.
    """
    if unit == column.unit or normalize_unit(unit) == normalize_unit(column.unit):
        return True
    return not unit and (value == 0 or column.is_unit_optional or is_currency(column.unit))
