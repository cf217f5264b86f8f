"""How the strict form reads a numeric or date column, whether the table types it or holds text."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from slopewise.i18n import _
from slopewise.io.cells.numerals import parse_numeral
from slopewise.io.cells.values import MISSING_LEVEL_TOKENS, is_missing_cell
from slopewise.io.schema import Column
from slopewise.model.sql.dates import (
    MICROSECONDS_PER_DAY,
    format_epoch_microseconds,
    format_valid_timestamp_test,
)
from slopewise.model.sql.guards import MAX_FLOAT, format_error, format_raw_text
from slopewise.model.sql.syntax import (
    Case,
    format_case,
    format_membership_test,
    format_number,
    quote_identifier,
    quote_string,
)
from slopewise.text import quote_text

NUMBER_CHARACTERS = "0123456789+-.eE"


class ValueInput:
    """The SQL of a `column` that is read by value, and is missing if it holds a `missing_code`."""

    def __init__(self, column: Column, missing_codes: Sequence[str]) -> None:
        self.column = column
        self.identifier = quote_identifier(column.name)
        self.text = f'trim({format_raw_text(column.name)}) COLLATE "binary"'
        tokens = sorted({*filter(is_missing_cell, MISSING_LEVEL_TOKENS), *missing_codes})
        is_token = format_membership_test(self.text, [*map(quote_string, tokens)])
        self.missing_text_test = f"{format_text_type_test(column.name)} AND {is_token}"


class NumberInput(ValueInput):
    """A column of numbers."""

    def __init__(self, column: Column, missing_codes: Sequence[str]) -> None:
        super().__init__(column, missing_codes)
        self.value = f"CAST({self.identifier} AS DOUBLE)"
        self._codes = list(filter(math.isfinite, parse_numeric_codes(missing_codes)))
        self._has_infinite_code = len(self._codes) < len(parse_numeric_codes(missing_codes))

    def list_missing_tests(self) -> list[str]:
        """Return the tests for a missing value other than NULL or NaN, to be evaluated in order."""
        tests = [self.missing_text_test]
        if self._codes:
            tests.append(format_membership_test(self.value, [*map(format_number, self._codes)]))
        if self._has_infinite_code:
            tests.append(f"abs({self.value}) > {MAX_FLOAT}")
        return tests

    def iter_guards(self) -> Iterator[Case]:
        """Yield the guard against a value that a database and `predict` might read differently."""
        name = self.column.name
        is_text = format_text_type_test(name)
        cases = [(self.missing_text_test, "FALSE")]
        # `predict` compares a float32 with the codes in single precision, and a float64 in double.
        with np.errstate(over="ignore"):
            rounded_codes = {*np.array(self._codes, np.float32).tolist()} - {*self._codes}
        if literals := [
            format_number(code) for code in sorted(rounded_codes) if math.isfinite(code)
        ]:
            cases.append((format_membership_test(self.value, literals), "TRUE"))
        is_invalid = f"{is_text} AND ({format_invalid_number_test(self.text, self.column)})"
        yield format_case(cases, is_invalid), format_invalid_number_error(name)


class DateInput(ValueInput):
    """A column of dates or timestamps."""

    def __init__(self, column: Column, missing_codes: Sequence[str]) -> None:
        super().__init__(column, missing_codes)
        self.microseconds = format_epoch_microseconds(f"trim({format_raw_text(column.name)})")
        self.value = f"({self.microseconds} / {format_number(MICROSECONDS_PER_DAY)})"

    def list_missing_tests(self) -> list[str]:
        return [self.missing_text_test]

    def iter_guards(self) -> Iterator[Case]:
        """Yield the guard against a value that is not an ISO 8601 timestamp."""
        name = self.column.name
        is_missing = f"{self.identifier} IS NULL OR {self.missing_text_test}"
        is_valid = format_valid_timestamp_test(self.text)
        message = _("{name} must be a date such as 2024-01-31, not:", name=quote_text(name))
        yield format_case([(is_missing, "FALSE")], f"NOT {is_valid}"), format_error(message, name)


def parse_numeric_codes(missing_codes: Sequence[str]) -> list[float]:
    """Return the values of those `missing_codes` that are numbers."""
    numerals = filter(None, map(parse_numeral, missing_codes))
    return [numeral.point_value for numeral in numerals if numeral.point_value is not None]


def format_text_type_test(name: str) -> str:
    """Return a condition that is true if column `name` holds text. DuckDB decides it only once."""
    return f"substr(typeof({quote_identifier(name)}), 1, 4) IN ('text', 'blob', 'VARC', 'ENUM')"


def format_invalid_number_test(text: str, column: Column) -> str:
    """Return a condition that is true unless the SQL `text` is a plain, unambiguous number."""
    # SQLite casts "1,650" to 1, and DuckDB "1_650" to 1650.
    tests = [f"ltrim({text}, '{NUMBER_CHARACTERS}') <> ''", f"{text} <> CAST({text} AS DOUBLE)"]
    return " OR ".join([*tests, *list_ambiguous_number_tests(text, column)])


def list_ambiguous_number_tests(text: str, column: Column) -> list[str]:
    """Return the test for a `text` such as 1.234, if a point may separate thousands in `column`."""
    if column.decimal in (None, "."):
        return []
    digits = f"ltrim({text}, '+-')"
    return [f"{digits} GLOB '[1-9]*.[0-9][0-9][0-9]' AND length({digits}) <= 7"]


def format_invalid_number_error(name: str) -> str:
    return format_error(_("{name} must be a plain number, not:", name=quote_text(name)), name)
