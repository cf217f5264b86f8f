"""The identity of a label: the level that one cell of text stands for, given its column."""

import math
import unicodedata
from collections.abc import Container, Sequence

from slopewise.io.cells.dates import format_canonical_date
from slopewise.io.cells.label_inference import is_integer_text
from slopewise.io.cells.numerals import format_canonical_number
from slopewise.io.cells.values import (
    BOOLEANS,
    MISSING_LEVEL_TOKENS,
    is_spreadsheet_error,
    parse_cell_value,
    strip_cell,
)
from slopewise.io.schema import Column

_FULL_WIDTH_ALNUM_TO_ASCII = {
    code_point + 0xFEE0: code_point for code_point in range(128) if chr(code_point).isalnum()
}
# In lowercased cells joined by newlines, these find an empty or padded cell, a possible
# spreadsheet error, or a boolean.
_NONCANONICAL_SUBSTRINGS = ("\n\n", "\n ", " \n", "\n#", "\nerr:", "\nfalse\n", "\ntrue\n")


def parse_cell_level(cell: str, column: Column, literal_levels: Container[str] = ()) -> str | None:
    """Return the canonical level of `cell`, which is the same in any file format; None if missing.

    `literal_levels` is `column.levels` in a container with fast lookup. They are not normalized.
    """
    if cell in literal_levels:
        return cell
    text = strip_cell(cell)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_FULL_WIDTH_ALNUM_TO_ASCII)
    if text in literal_levels:
        return text
    if text in MISSING_LEVEL_TOKENS or is_spreadsheet_error(text):
        return None
    if text.lower() in BOOLEANS:
        return text.capitalize()
    if not has_numeric_or_date_levels(column):
        return text
    # Integers are not reformatted, which preserves 007 and codes too long for a float.
    if is_integer_text(integer_text := text.removesuffix(".0")):
        return "0" if text == "-0.0" else integer_text
    if column.kind == "date":
        value = parse_cell_value(text, column, "date")
    else:
        value = parse_cell_value(text, column._replace(decimal=column.decimal or "."), "number")
    if value is None:
        return text
    if math.isnan(value):
        return None
    return format_canonical_date(value) if column.kind == "date" else format_canonical_number(value)


def has_only_canonical_levels(cells: Sequence[str], column: Column) -> bool:
    """Return True only if `parse_cell_level` would change none of `cells`.

    This is a fast path for columns of many identifiers. It may return a false negative.
    """
    if not MISSING_LEVEL_TOKENS.isdisjoint(cells):
        return False
    if has_numeric_or_date_levels(column):
        digits = "".join(cells)
        return digits.isascii() and digits.isdecimal()
    text = "\n".join(["", *cells, ""]).lower()
    is_printable_ascii = text.isascii() and text.replace("\n", "").isprintable()
    return is_printable_ascii and not any(pattern in text for pattern in _NONCANONICAL_SUBSTRINGS)


def has_numeric_or_date_levels(column: Column) -> bool:
    """Return whether cells of `column` with equal values, such as 3 and 3.0, are one level."""
    has_values = column.kind != "text" and column.form not in ("empty", "codes")
    return (has_values and not column.unit) or column.form == "numbered"


def has_numeric_levels(column: Column) -> bool:
    """Return whether the levels of `column` are numbers, which are compared by value."""
    return column.kind != "date" and has_numeric_or_date_levels(column)
