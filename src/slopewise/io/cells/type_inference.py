"""Type inference for a column of text. It uses only the cells, never the column's name."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from slopewise.io.cells.dates import classify_period, is_compact_date, parse_date
from slopewise.io.cells.flags import split_flag
from slopewise.io.cells.levels import parse_cell_level
from slopewise.io.cells.numerals import ParsedNumeral, is_currency, normalize_unit, parse_numeral
from slopewise.io.cells.values import is_missing_cell, strip_cell
from slopewise.io.schema import Column

_MAX_DISTINCT_CODES = 10
_MAX_DISTINCT_UNITS = 4
# A seat, a class or a rank, such as 12A, 3b or 2nd.
_CODE_PATTERN = re.compile(r"[0-9]+([A-Za-z]|st|nd|rd|th)")
# What a missing value becomes when a data frame's column is cast to `str`.
_STRINGIFIED_NULLS = ("", "nan", "None", "<NA>")


def infer_kind_from_cells(
    column: Column, cell_counts: Mapping[str, int], is_declared_text: bool = False
) -> Column:
    """Return `column` with the kind, form and unit that `cell_counts` suggests.

    `cell_counts` maps a sample of distinct cells to their frequencies. `is_declared_text` says
    that the source has a numeric type, and yet stores this column as text.
    """
    present_counts: Counter[str] = Counter()
    for cell, count in cell_counts.items():
        if not is_missing_cell(text := strip_cell(cell)):
            present_counts[text] += count
    if not present_counts:
        return column._replace(form="empty", levels=("NA",))

    numerals = {text: numeral for text in present_counts if (numeral := parse_numeral(text))}
    unit = _infer_common_unit(list(numerals.values()))
    # Case is ignored here, so that MBps among Mbps is later an error and not a level.
    accepted_units = {_casefold_unit(unit), ""}
    numerals = {
        text: numeral
        for text, numeral in numerals.items()
        if _casefold_unit(numeral.unit) in accepted_units
        and not (numeral.unit and parse_date(text))  # 2024Q2 is a date, not 2024 with a unit.
    }
    if _is_dominant_kind(numerals, present_counts):
        if len(numerals) > 4 and all(map(is_compact_date, numerals)):
            return column._replace(kind="date", form="compact", day_first=True)
        has_stringified_integers = is_declared_text and all(
            cell.lstrip("-").isdecimal() or cell in _STRINGIFIED_NULLS for cell in cell_counts
        )
        is_quoted = has_stringified_integers or _has_zero_padded_codes(present_counts)
        return column._replace(unit=unit, is_quoted=is_quoted)

    dates = {text: date for text in present_counts if (date := parse_date(text))}
    # Years among quarters or months are periods too. Such a column is an error if it is used.
    periods = {*dates, *(text for text in numerals if classify_period(text) == "year")}
    if dates and _is_dominant_kind(periods, present_counts) and not _has_yearless_dates(dates):
        form = max(date.form for date in dates.values())
        if form == "duration":
            return column._replace(form="duration", unit="days")
        return column._replace(kind="date", form=form)

    if _has_marked_quantities(present_counts):
        return column._replace(unit=unit)

    # Among EU, US and ZA, NA is North America or Namibia, and not a missing value.
    column = column._replace(kind="text")
    levels = filter(None, (parse_cell_level(text, column) for text in present_counts))
    are_region_codes = all(re.fullmatch("[A-Z]{2}|APAC|EMEA|LATAM", level) for level in levels)
    return column._replace(levels=("NA",) if are_region_codes else ())


def has_categorical_cardinality(distinct_count: int, present_count: int) -> bool:
    """Return whether `distinct_count` levels in `present_count` values suggest categories.

    The alternative is a column of identifiers or free text.
    """
    are_all_distinct = distinct_count == present_count > 2
    return not are_all_distinct and distinct_count <= max(present_count / 2, 10)


def _casefold_unit(unit: str) -> str:
    """Normalize `unit`, ignoring even significant case if it has more than two characters."""
    return normalize_unit(unit.casefold()) if len(unit) > 2 else unit


def _has_zero_padded_codes(cell_counts: Mapping[str, int]) -> bool:
    """Return whether the cells are digit codes, such as the postcodes 02139 and 10001.

    Quantities are not zero-padded, except for short ones such as an hour or a day.
    """
    is_padded = any(len(cell) > 3 and cell[0] == "0" for cell in cell_counts)
    return is_padded and all(map(str.isdecimal, cell_counts))


def _has_yearless_dates(cells: Iterable[str]) -> bool:
    """Return whether `cells` such as Dec-27 and Dec-28 name days, and not months of 2027 and 2028.

    They do if the number varies more than the month does.
    """
    matches = [re.fullmatch(r"([A-Za-z]+)\.?-([0-2]\d|3[01])", cell) for cell in cells]
    months = {match[1] for match in matches if match}
    numbers = {match[2] for match in matches if match}
    return all(matches) and len(numbers) > len(months)


def _has_marked_quantities(cell_counts: Mapping[str, int]) -> bool:
    """Return whether the cells are numbers with differing units, flags or bounds, as 5 kg and 9 lb.

    The alternatives are a few recurring levels, as 16GB and 1TB; codes, as 12A; and addresses.
    """
    parts = {text: part for text in cell_counts if (part := _split_number_and_mark(text))}
    if not _is_dominant_kind(parts, cell_counts):
        return False
    numbers = {number for number, _mark in parts.values()}
    if len(numbers) <= _MAX_DISTINCT_CODES and sum(cell_counts.values()) >= 2 * len(cell_counts):
        return False
    marked_cells = [text for text, (_number, mark) in parts.items() if mark]
    marks = {parts[text][1] for text in marked_cells}
    if 3 * len(marked_cells) <= 2 * len(parts):
        return bool(marks)
    has_fractions = any(number % 1 for number in numbers)
    are_codes = all(map(_CODE_PATTERN.fullmatch, marked_cells))
    return has_fractions or (len(marks) <= _MAX_DISTINCT_UNITS and not are_codes)


def _split_number_and_mark(text: str) -> tuple[float, str] | None:
    """Return the number in `text` and its unit, flag or bound; None for other text."""
    unbounded_text = text.lstrip("<>≤≥ ")
    value_text, flag = split_flag(unbounded_text) or (unbounded_text, "")
    numeral = parse_numeral(value_text) or (ParsedNumeral(0, 0) if value_text == ":" else None)
    if not numeral or parse_date(text):
        return None
    if len(numeral.unit) > 3 and not re.fullmatch(r"[a-z/]+", numeral.unit):
        return None
    bound = text.removesuffix(unbounded_text)
    return numeral.point_value or numeral.comma_value or 0, bound + numeral.unit + flag


def _is_dominant_kind(parsed: Collection[str], cell_counts: Mapping[str, int]) -> bool:
    """Return whether the cells that are not in `parsed` are rare enough to be typos.

    Otherwise they are levels, as "3+" is in 0, 1, 2, 3+.
    """
    invalid_counts = [count for text, count in cell_counts.items() if text not in parsed]
    row_count = sum(cell_counts.values())
    if len(parsed) <= _MAX_DISTINCT_CODES and sum(invalid_counts) >= max(3, row_count / 20):
        return False
    if len(invalid_counts) == 1 == len(parsed):
        return row_count > 2 * invalid_counts[0]
    return len(invalid_counts) < len(parsed) and len(invalid_counts) <= max(2, len(parsed) / 5)


def _infer_common_unit(numerals: Sequence[ParsedNumeral]) -> str:
    """Return the most common unit, if it is a currency or most `numerals` have a unit; else "".

    A zero without a unit is not counted, since zeros often omit it.
    """
    unit_counts = Counter(
        numeral.unit for numeral in numerals if numeral.unit or numeral.point_value != 0
    )
    unitless_count = unit_counts.pop("", 0)
    unit = max(unit_counts, key=unit_counts.__getitem__, default="")
    return unit if unit_counts.total() > unitless_count or is_currency(unit) else ""
