"""Detection of a column's notation: its decimal separator, or its order of day and month.

A notation is one of ".", ",", "day first" and "month first", or else `AMBIGUOUS_DECIMAL`. It is
inferred from conclusive cells where there are any, and otherwise falls back to a convention.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from slopewise.io.cells.dates import ParsedDate, parse_date
from slopewise.io.cells.numerals import is_currency, parse_numeral
from slopewise.io.cells.values import strip_cell
from slopewise.io.schema import AMBIGUOUS_DECIMAL, Column, ColumnKind

NotationEvidence = Counter[str]
"""The number of a column's cells in each of these categories:

- ".", ",", "day first", "month first": valid only in that notation, as 1.5 and 31/01/2024 are.
- "grouped": valid only in one notation and with a thousands separator, as 1,234.5 is.
- "ambiguous .", "ambiguous ,": valid in both notations with different values, as 1.250 and 1,250.
- "trailing zero": ambiguous and ending in 0.
- "integer": nonzero and equal in both notations, as 999 is.

For dates it also counts samples. In "monthly day first" and "monthly month first", that order gives
the first days of over a year's months or quarters, and the other only the first days of January. In
"not monthly", neither gives only first days.
"""

_DECIMAL_NOTATIONS = frozenset([".", ","])
_DATE_NOTATIONS = frozenset(["day first", "month first"])
_CONCLUSIVE_POINT_COUNT = 4
_DECIMAL_POINT_CURRENCIES = ("$", "£", "¥", "￥", "₹", "US$", "USD", "JPY")


def collect_notation_evidence(cells: Iterable[str], kind: ColumnKind) -> NotationEvidence:
    """Count the evidence in `cells`, stopping early once a decimal point is certain."""
    evidence: NotationEvidence = Counter()
    if kind == "date":
        return _collect_date_evidence(list(filter(None, map(parse_date, map(strip_cell, cells)))))
    for text in map(strip_cell, cells):
        if numeral := parse_numeral(text):
            point_value, comma_value, _ = numeral
            if point_value == comma_value:
                evidence["integer"] += bool(point_value)
            elif point_value is None or comma_value is None:
                decimal = "." if comma_value is None else ","
                evidence[decimal] += 1
                evidence["grouped"] += _get_thousands_separator(decimal) in text
            else:
                evidence["ambiguous ." if "." in text else "ambiguous ,"] += 1
                evidence["trailing zero"] += bool(re.search(r"[.,]\d\d0", text))
        if evidence["."] == _CONCLUSIVE_POINT_COUNT and not (
            evidence[","] or evidence["ambiguous ,"]
        ):
            break
    return evidence


def _collect_date_evidence(dates: Sequence[ParsedDate]) -> NotationEvidence:
    """Implement `collect_notation_evidence` for the `dates` of a column."""
    days_by_order = {
        "day first": [date.day_first_value for date in dates],
        "month first": [date.month_first_value for date in dates],
    }
    evidence: NotationEvidence = Counter()
    evidence["day first"] = days_by_order["month first"].count(None)
    evidence["month first"] = days_by_order["day first"].count(None)
    if not dates or evidence.total():
        return evidence
    evidence["not monthly"] = 1
    for order, days in days_by_order.items():
        timestamps = np.floor(np.unique(np.array(days, float))).astype("datetime64[D]")
        months = timestamps.astype("datetime64[M]")
        if (timestamps == months).all():
            steps = set(np.diff(months.astype(int)).tolist())
            evidence["not monthly"] = 0
            is_over_year = steps in ({1}, {3}) and len(months) * max(steps) > 12
            if is_over_year or len(months) > 100:  # A longer series is sampled unevenly.
                evidence[f"monthly {order}"] = 1
    return evidence


def infer_column_notation(evidence: NotationEvidence) -> str | None:
    """Return the notation that one column's `evidence` proves, or None if it is inconclusive."""
    if evidence["day first"] or evidence["month first"]:
        return max("day first", "month first", key=evidence.__getitem__)
    # One typo such as 1,5 among 1.234 and 2.345 must not multiply them by a thousand.
    has_enough_commas = evidence["grouped"] or 5 * evidence[","] >= evidence["ambiguous ."]
    if evidence[","] > evidence["."] and has_enough_commas:
        return ","
    return "." if evidence["."] or evidence[","] else None


def infer_source_notations(
    columns: Mapping[str, Column],
    evidence_by_column: Mapping[str, NotationEvidence],
    separator: str | None,
    decimal_override: str | None,
    known_columns: Mapping[str, Column],
) -> dict[str, str]:
    """Return, by name, the notation of each of one source's `columns` that can be inferred.

    A column's own evidence decides first, and then the notation on which all other columns agree.
    A column whose notation matches `known_columns` is no new evidence about the others.
    `decimal_override`, the user's `--decimal`, applies unless a column proves only the opposite.
    """
    proven = {
        name: notation
        for name, evidence in evidence_by_column.items()
        if (notation := infer_column_notation(evidence))
    }
    observed = {
        notation
        for name, notation in proven.items()
        if name not in known_columns or known_columns[name].decimal != notation
    }
    notations = {}
    for name, column in columns.items():
        evidence = evidence_by_column.get(name, Counter())
        is_numeric = column.kind == "number"
        shared = observed & (_DECIMAL_NOTATIONS if is_numeric else _DATE_NOTATIONS)
        if shared == {separator} and not evidence["ambiguous ,"]:
            shared = set()  # Comma-separated writers format their own numbers with decimal points.
        if is_numeric and decimal_override and (evidence[decimal_override] or name not in proven):
            notations[name] = decimal_override
        elif name in proven:
            notations[name] = proven[name]
        elif len(shared) == 1:
            notations[name] = shared.pop()
    return notations


def choose_fallback_notation(
    evidence: NotationEvidence,
    column: Column,
    separator: str | None,
    known_column: Column | None,
    has_same_separator: bool,
) -> str | None:
    """Return the notation to assume when `evidence` is inconclusive; None if a date has none.

    `known_column` is the same column in another file, and `has_same_separator` says whether that
    file also uses `separator`. A thousands separator is never assumed if `known_column` had none.
    """
    if column.kind == "date":
        if known_column is None or known_column.day_first is None:
            orders = (order for order in _DATE_NOTATIONS if evidence[f"monthly {order}"])
            return None if evidence["not monthly"] else next(orders, None)
        return "day first" if known_column.day_first else "month first"
    default = _choose_default_decimal(evidence, column.unit, separator)
    if known_column and separator == "," and not is_currency(column.unit):
        default = "."  # The few rows to predict may well be typed by hand, as 5 and 1.250.
    if known_column is None or known_column.decimal in (None, default):
        return default
    is_default_ambiguous = default == AMBIGUOUS_DECIMAL
    if known_column.is_grouped or not _has_thousands_separator(evidence, known_column.decimal):
        if has_same_separator or is_default_ambiguous:
            return known_column.decimal
        return AMBIGUOUS_DECIMAL
    suggests_comma = separator == ";" and evidence["ambiguous ,"] > 0
    if is_default_ambiguous and suggests_comma and not has_same_separator:
        return ","
    return default if evidence[f"ambiguous {default}"] else AMBIGUOUS_DECIMAL


def has_suspicious_trailing_zeros(evidence: NotationEvidence) -> bool:
    """Return whether cells such as 999 and 1.000 occur together, which suggests thousands.

    A writer that formats 999 without decimals would not keep the zeros of 1.000.
    """
    return bool(evidence["ambiguous ."] and evidence["integer"] and evidence["trailing zero"])


def apply_notation(column: Column, notation: str, evidence: NotationEvidence) -> Column:
    """Return `column` with its `day_first`, or its `decimal` and `is_grouped`, set."""
    if column.kind == "date":
        return column._replace(day_first=notation == "day first")
    is_grouped = evidence["grouped"] > 0 or _has_thousands_separator(evidence, notation)
    return column._replace(decimal=notation, is_grouped=is_grouped)


def _choose_default_decimal(evidence: NotationEvidence, unit: str, separator: str | None) -> str:
    """Return ".", or `AMBIGUOUS_DECIMAL` if `evidence` or `separator` makes a comma plausible."""
    if unit in _DECIMAL_POINT_CURRENCIES:
        return "."
    # Such as 120.000 € and 165.500 €.
    is_mostly_round = 2 * evidence["trailing zero"] > evidence["ambiguous ."] > 0
    is_comma_plausible = (
        has_suspicious_trailing_zeros(evidence)
        or (is_mostly_round and is_currency(unit))
        or separator == ";"
        or (evidence["ambiguous ,"] and separator not in (",", None))
    )
    return AMBIGUOUS_DECIMAL if is_comma_plausible else "."


def _has_thousands_separator(evidence: NotationEvidence, decimal: str | None) -> bool:
    """Return whether some ambiguous cell has a thousands separator when read with `decimal`."""
    return evidence[f"ambiguous {_get_thousands_separator(decimal)}"] > 0


def _get_thousands_separator(decimal: str | None) -> str:
    return "," if decimal == "." else "."
