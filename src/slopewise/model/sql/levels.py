"""How the strict form finds the level of a value.

SQL cannot normalize text as `parse_cell_level` does. So a value has a level only if it equals a
spelling whose level was computed here, and is unseen only if normalization provably could not make
it a known spelling. Any other value is an error.
"""

import math
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cache
from string import ascii_letters, digits

from slopewise.formula.levels import parse_numeric_level
from slopewise.i18n import _
from slopewise.io.cells.levels import has_numeric_or_date_levels, parse_cell_level
from slopewise.io.cells.numerals import format_canonical_number, parse_numeral
from slopewise.io.cells.values import BOOLEANS, MISSING_LEVEL_TOKENS, strip_cell
from slopewise.model.sql.categories import Category, is_canonical_number, parse_level_days
from slopewise.model.sql.dates import MICROSECONDS_PER_DAY
from slopewise.model.sql.guards import MAX_FLOAT, NUL_STRING, format_error, format_raw_text
from slopewise.model.sql.inputs import (
    NUMBER_CHARACTERS,
    DateInput,
    format_invalid_number_error,
    format_invalid_number_test,
    format_text_type_test,
    list_ambiguous_number_tests,
    parse_numeric_codes,
)
from slopewise.model.sql.lookup import format_key_lookup
from slopewise.model.sql.syntax import (
    Case,
    format_case,
    format_membership_test,
    quote_identifier,
    quote_string,
)
from slopewise.text import quote_text

_TRIMMED_CHARACTERS = " \t\r\n\u00a0\u3000"
_TO_FULL_WIDTH = {ord(character): ord(character) + 0xFEE0 for character in ascii_letters + digits}
_MAX_NORMALIZED_CODE_POINT = 0x2FA1D
_MAX_WHITESPACE_CODE_POINT = 0xFEFF


class LevelInput(ABC):
    """The SQL of a categorical column: a text `key`, and the keys that each level has."""

    key: str
    missing_test: str

    def __init__(self, category: Category) -> None:
        self.category = category
        self.name = category.column.name
        self.keys_by_level: dict[str, list[str]] = defaultdict(list)

    @abstractmethod
    def iter_guards(self) -> Iterator[Case]:
        """Yield the guards against a value that is not provably known, missing or unseen."""

    def format_lookup(self, results: Mapping[str, str], default: str | None) -> str:
        """Return the SQL in `results` for the row's level, or else `default`, or else NULL."""
        branches = [(self.keys_by_level[level], result) for level, result in results.items()]
        lookup = format_key_lookup(self.key, branches, default)
        missing_level = self.category.missing_level
        if missing_level is None or missing_level not in results:
            return lookup
        return format_case([(self.missing_test, results[missing_level])], lookup)

    def format_unseen_test(self, *, includes_missing: bool) -> str:
        """Return a test for a level that training never saw, which `includes_missing` or not.

        A missing value never passes it if training had a level for missing values.
        """
        literals = [quote_string(key) for keys in self.keys_by_level.values() for key in keys]
        is_missing_unseen = includes_missing and self.category.missing_level is None
        return format_case(
            [(self.missing_test, "TRUE" if is_missing_unseen else "FALSE")],
            f"NOT {format_membership_test(self.key, literals)}",
        )

    def _format_unmatched_error(self) -> str:
        message = _(
            "SQL cannot tell which level of {name} this is; spell it as in the model:",
            name=quote_text(self.name),
        )
        return format_error(message, self.name)


class DateLevelInput(LevelInput):
    """A category whose levels are instants, which are compared in microseconds."""

    def __init__(self, category: Category, missing_codes: Sequence[str]) -> None:
        super().__init__(category)
        self._input = date_input = DateInput(category.column, missing_codes)
        self.missing_test = f"({date_input.identifier} IS NULL OR {date_input.missing_text_test})"
        text = f"CAST(CAST({date_input.microseconds} AS BIGINT) AS VARCHAR)"
        self.key = format_case([(self.missing_test, "NULL")], text)
        for level in category.levels:
            if level != category.missing_level:
                milliseconds = round(parse_level_days(level) * MICROSECONDS_PER_DAY / 1000)
                self.keys_by_level[level].append(str(1000 * milliseconds))

    def iter_guards(self) -> Iterator[Case]:
        yield from self._input.iter_guards()
        # A level is rounded to the millisecond.
        yield f"'00' || {self.key} NOT LIKE '%000'", self._format_unmatched_error()


class TextLevelInput(LevelInput):
    """A category whose levels are compared as text. A typed number has its canonical text."""

    def __init__(self, category: Category, missing_codes: Sequence[str]) -> None:
        super().__init__(category)
        self._missing_codes = missing_codes
        self._numeric_codes = parse_numeric_codes(missing_codes)
        # A key that has a point is typed or unambiguous, whatever the training table's separator.
        self._column = category.column._replace(decimal=".")
        self._literal_levels = frozenset(category.column.levels)
        self._level_by_spelling = dict(self._iter_known_spellings())
        missing_literals = []
        for spelling, level in self._level_by_spelling.items():
            if level is None:
                missing_literals.append(quote_string(spelling))
            else:
                self.keys_by_level[level].append(spelling)
        numbers = map(parse_numeric_level, self._level_by_spelling)
        self._has_numeric_spellings = any(map(math.isfinite, numbers))
        self._is_trimmed = all(
            text == text.strip(_TRIMMED_CHARACTERS) for text in self._level_by_spelling
        )

        self._identifier = quote_identifier(self.name)
        self._raw_text = format_raw_text(self.name)
        type_name = f"typeof({self._identifier})"
        self._float_type_test = f"{type_name} IN ('real', 'DOUBLE', 'FLOAT')"
        self._fractional_type_test = f"({self._float_type_test} OR {type_name} LIKE 'DECIMAL%')"
        self.key = self._format_key()
        is_token = format_membership_test(self.key, missing_literals)
        self.missing_test = f"({self._identifier} IS NULL OR {is_token})"

    @property
    def value(self) -> str:
        """The SQL of the level as a number, for a column that is used as both."""
        return f"CAST({self.key} AS DOUBLE)"

    def list_missing_tests(self) -> list[str]:
        return [self.missing_test]

    def build_number_guard(self) -> Case:
        """Return the guard against a level that has no `value`."""
        is_invalid = format_invalid_number_test(f"trim({self.key})", self._column)
        condition = format_case([(self.missing_test, "FALSE")], is_invalid)
        return condition, format_invalid_number_error(self.name)

    def iter_guards(self) -> Iterator[Case]:
        known_literals = [*map(quote_string, self._level_by_spelling)]
        cases = [
            (f"{self._identifier} IS NULL", "FALSE"),
            *self._iter_inexact_key_cases(),
            (format_membership_test(self.key, known_literals), "FALSE"),
        ]
        condition = format_case(cases, f"NOT {self._format_canonical_test()}")
        yield condition, self._format_unmatched_error()

    def _parse_level(self, spelling: str) -> str | None:
        """Return the level of the cell `spelling`, known or not, or None if it is missing."""
        is_plain = spelling.isascii() and "_" not in spelling  # Python also reads １ and 1_0.
        value = parse_numeric_level(spelling) if is_plain else math.nan
        if spelling.strip() in self._missing_codes or value in self._numeric_codes:
            return None
        return parse_cell_level(spelling, self._column, self._literal_levels)

    def _iter_known_spellings(self) -> Iterator[tuple[str, str | None]]:
        """Yield the likely spellings of each level, and with None those of a missing value."""
        category = self.category
        candidates = [*category.level_by_spelling, *sorted(MISSING_LEVEL_TOKENS)]
        candidates += [*self._missing_codes, *map(format_canonical_number, self._numeric_codes)]
        candidates += [*BOOLEANS, *map(str.upper, BOOLEANS)]
        for spelling in category.level_by_spelling:
            if has_numeric_or_date_levels(category.column):
                candidates += _list_number_spellings(spelling)
            elif spelling != category.missing_level:
                candidates.append(unicodedata.normalize("NFD", spelling))
                candidates.append(spelling.translate(_TO_FULL_WIDTH))
        for candidate in candidates:
            level = self._parse_level(candidate)
            if level is None:
                yield candidate, None
            elif level in category.level_by_spelling:
                yield candidate, category.level_by_spelling[level]

    def _format_key(self) -> str:
        """Return the SQL of the value as text, without padding or a typed number's final zeros."""
        raw_text = key = self._raw_text
        if self._is_trimmed:
            key = f"trim({raw_text}, {quote_string(_TRIMMED_CHARACTERS)})"
        if self._has_numeric_spellings:
            without_zeros = format_case(
                [
                    (f"{raw_text} = '-0.0'", "'0'"),
                    (
                        f"{raw_text} LIKE '%.%' AND {raw_text} NOT LIKE '%e%'",
                        f"rtrim(rtrim({raw_text}, '0'), '.')",
                    ),
                ],
                raw_text,
            )
            key = format_case([(self._fractional_type_test, without_zeros)], key)
        return f'({key} COLLATE "binary")'

    def _format_supported_type_test(self) -> str:
        """Return a condition that is true if the text of the value's type gives its level."""
        category, type_name = self.category, f"typeof({self._identifier})"
        type_names = ["'integer'", "'UUID'"]
        if self._parse_level("true") == "True" and self._parse_level("false") == "False":
            type_names.append("'BOOLEAN'")
        if category.column.kind == "date":
            type_names.append("'DATE'")
        tests = [
            f"{format_text_type_test(self.name)} AND {type_name} <> 'blob'",
            format_membership_test(type_name, type_names),
            f"{type_name} LIKE '%INT' OR {type_name} LIKE '%INTEGER'",
        ]
        # The number 3.1 could stand for a level such as 3.10.
        numerals = filter(parse_numeral, category.levels)
        if not category.is_verbatim or all(map(is_canonical_number, numerals)):
            tests.append(self._fractional_type_test)
        return f"({' OR '.join(tests)})"

    def _iter_inexact_key_cases(self) -> Iterator[Case]:
        """Yield the cases in which the key may differ from the text that `predict` would read."""
        yield f"NOT {self._format_supported_type_test()}", "TRUE"
        # Large floats are printed inexactly, and older SQLite versions print only 15 digits.
        raw_text, type_name = self._raw_text, f"typeof({self._identifier})"
        value = f"CAST({self._identifier} AS DOUBLE)"
        max_exact_integer = format_case([(f"{type_name} = 'FLOAT'", str(2**24))], str(2**53))
        is_inexact = (
            f"abs({value}) BETWEEN {max_exact_integer} AND {MAX_FLOAT}"
            f" OR {type_name} = 'real' AND CAST({raw_text} AS DOUBLE) <> {value}"
        )
        if self.category.is_verbatim:
            is_inexact += f" OR ltrim({raw_text}, '-.{digits}') <> ''"
        else:
            for test in list_ambiguous_number_tests(self.key, self.category.column):
                yield f"{format_text_type_test(self.name)} AND {test}", "TRUE"
        yield format_case([(self._float_type_test, is_inexact)], "FALSE"), "TRUE"

    def _format_canonical_test(self) -> str:
        """Return a condition that is true only if an unknown key is an unseen level."""
        key = self.key
        if self.category.column.kind == "date":
            return "FALSE"
        if not self.category.is_verbatim:
            return _format_canonical_number_test(key)
        unstable_characters = "".join(sorted(_find_unstable_characters(self._level_by_spelling)))
        text = f"trim({self._raw_text}, {quote_string(_TRIMMED_CHARACTERS)})"
        may_change = [
            f"{text} GLOB {quote_string(f'*[０-９Ａ-Ｚａ-ｚ{unstable_characters}]*')}",
            f"instr({self._raw_text}, {NUL_STRING}) > 0",
            f"lower({text}) IN ('true', 'false')",
            f"{text} GLOB '#*' OR {text} GLOB 'Err:*'",  # a spreadsheet's error value
        ]
        if not self._is_trimmed:
            may_change.append(f"length({text}) < length({self._raw_text})")
        is_stable = f"NOT ({' OR '.join(may_change)})"
        if not (self._has_numeric_spellings or self._numeric_codes):
            return f"({is_stable})"
        may_be_number = self._fractional_type_test
        if self._numeric_codes:  # A code matches by value.
            may_be_number += f" OR ltrim(lower({text}), '{NUMBER_CHARACTERS}infty') = ''"
        return format_case([(may_be_number, _format_canonical_number_test(key))], is_stable)


def build_level_input(category: Category, missing_codes: Sequence[str]) -> LevelInput:
    """Return the input that compares the levels of `category` as instants, or else as text."""
    input_type = DateLevelInput if category.value_type == "date" else TextLevelInput
    return input_type(category, missing_codes)


def _format_canonical_number_test(text: str) -> str:
    """Return a condition that is true only if the SQL `text` is a number's canonical text."""
    # A decimal of up to 15 digits is the shortest text of its float, which has an exponent only
    # below 0.0001.
    magnitude = f"ltrim({text}, '-')"
    return format_case(
        [
            (f"{text} GLOB '--*'", "FALSE"),
            (f"trim({magnitude}, '{digits}') = ''", f"{magnitude} GLOB '[1-9]*' OR {text} = '0'"),
            (f"trim({magnitude}, '{digits}') <> '.' OR length({text}) > 16", "FALSE"),
            (f"{magnitude} GLOB '0.*[1-9]'", f"NOT {magnitude} GLOB '0.0000*'"),
        ],
        f"{magnitude} GLOB '[1-9]*[1-9]'",
    )


def _list_number_spellings(level: str) -> list[str]:
    """Return other ways to print the number `level`: 3.0 for 3, and those of SQLite."""
    value = parse_numeric_level(level)
    if not math.isfinite(value):
        return []
    if value.is_integer():
        return [f"{level}.0"]
    if "." not in level:
        return [level.replace("e", ".0e")]
    if f"{value:.15g}" == level:
        return []
    # SQLite then prints 17 digits, and may round the last either way.
    contexts = (Context(17, rounding) for rounding in (ROUND_FLOOR, ROUND_CEILING))
    return [f"{context.create_decimal(value).normalize():f}" for context in contexts]


def _find_unstable_characters(spellings: Iterable[str]) -> set[str]:
    """Return the characters by which a text can differ from one of `spellings` and normalize to it.

    They are padding, combining characters, and variants such as the Kelvin sign for K. Spaces, NUL
    and full-width characters are omitted.
    """
    decompositions = [unicodedata.normalize("NFD", char) for char in set("".join(spellings))]
    known_characters = {*"".join(decompositions), *ascii_letters}
    unstable = set(filter(unicodedata.combining, known_characters))
    unstable.update(*(decomposition[1:] for decomposition in decompositions))
    for character in _list_normalized_characters():
        if known_characters.issuperset(unicodedata.normalize("NFD", character)):
            unstable.add(character)
    return unstable | _find_padding_characters()


@cache
def _list_normalized_characters() -> list[str]:
    """Return each character that NFC replaces even when it stands alone."""
    characters = map(chr, range(_MAX_NORMALIZED_CODE_POINT + 1))
    return [char for char in characters if not unicodedata.is_normalized("NFC", char)]


@cache
def _find_padding_characters() -> frozenset[str]:
    """Return the characters, but space and NUL, that are stripped from a cell or a missing code."""
    characters = map(chr, range(1, _MAX_WHITESPACE_CODE_POINT + 1))
    return frozenset(char for char in characters if char.isspace() or not strip_cell(char)) - {" "}
