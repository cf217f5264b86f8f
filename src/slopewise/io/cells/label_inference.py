"""Whether a column of labels that look like numbers is compared by value, or as text.

By value, 2.50 is the level 2.5, as it would be in a typed column. That is allowed only if it merges
no two labels of the whole column. Otherwise the labels are codes, such as 3.1 and 3.10.
"""

import re
from collections.abc import Iterable

from slopewise.io.cells.numerals import format_canonical_number, parse_numeral
from slopewise.io.cells.values import is_missing_cell, strip_cell

_PUNCTUATION_PATTERN = re.compile(r"\W")


def is_canonical_number(cell: str) -> bool:
    """Return whether `cell` is missing, or has the same level by value and as text."""
    text = strip_cell(cell)
    if is_integer_text(text) or is_missing_cell(text):
        return True
    try:
        return format_canonical_number(float(text)) == text
    except ValueError:
        return False


def is_integer_text(text: str) -> bool:
    """Return whether `text` is digits with an optional minus sign. It is then its own level."""
    return text.removeprefix("-").isdecimal()


def are_codes(cells: Iterable[str], is_declared_text: bool) -> bool:
    """Return whether `cells`, all those of a column, include a word or two spellings of a number.

    Punctuation is ignored: 1,5 is 1.5. In an untyped file 3.0 is also 3, because that
    is how a column of integers with missing values is often written.
    """
    digits_by_value: dict[float, str] = {}
    integer_values: set[float] = set()
    for text in map(strip_cell, cells):
        if is_missing_cell(text):
            continue
        if not (numeral := parse_numeral(text)) or numeral.unit:
            return True
        if is_integer_text(text):
            # Integers stay distinct from each other, and a padded one from any other number.
            if text.removeprefix("-")[0] != "0" or text == "0":
                integer_values.add(int(text))
            continue
        if not is_declared_text and re.fullmatch(r"-?\d+[.,]0", text):
            if "." in text and abs(numeral.point_value or 0) >= 2**53:
                continue  # It is read as an integer, and so exactly.
            text = text[:-2]
        digits = _PUNCTUATION_PATTERN.sub("", text)
        for value in {numeral.point_value, numeral.comma_value} - {None}:
            assert value is not None
            if digits_by_value.setdefault(value, digits) != digits:
                return True
    return any(
        digits != str(abs(int(value)))
        for value, digits in digits_by_value.items()
        if value in integer_values
    )
