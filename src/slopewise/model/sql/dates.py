"""ISO 8601 text in SQL, by text functions and arithmetic: DuckDB and SQLite share no date function.

The text is a date, then optionally a time with any seconds, then a UTC offset or AM or PM.
"""

from slopewise.model.sql.guards import NUL_STRING
from slopewise.model.sql.syntax import format_case

MICROSECONDS_PER_DAY = 86_400e6

_DATE_PATTERN = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
_MINUTES_PATTERN = "[0-5][0-9]"
_OFFSET_PATTERNS = [
    f"[-+][01][0-9]{minutes}" for minutes in ("", _MINUTES_PATTERN, f":{_MINUTES_PATTERN}")
]
_MAX_LENGTH = 40


def format_valid_timestamp_test(text: str) -> str:
    """Return a condition that is true if the SQL `text` is a timestamp that exists."""
    year, month, day, hour = (
        f"substr({text}, {start}, {length})" for start, length in ((1, 4), (6, 2), (9, 2), (12, 2))
    )
    seconds, suffix = _split_tail(text)
    year_number = f"CAST({year} AS INTEGER)"
    is_leap_year = f"{year_number} % CASE WHEN {year} LIKE '%00' THEN 400 ELSE 4 END = 0"
    last_day = format_case(
        [
            (f"{month} IN ('04', '06', '09', '11')", "'30'"),
            (f"{month} <> '02'", "'31'"),
            (is_leap_year, "'29'"),
        ],
        "'28'",
    )
    alternatives = [
        [
            f"{text} GLOB '{_DATE_PATTERN}'",
            f"{text} GLOB '{_DATE_PATTERN}[ T][0-9][0-9]:{_MINUTES_PATTERN}*' AND {hour} < '24'",
        ],
        [
            f"{seconds} = ''",
            f"{seconds} GLOB ':{_MINUTES_PATTERN}'",
            f"{seconds} GLOB ':{_MINUTES_PATTERN}.[0-9]*' AND NOT {seconds} GLOB '*.*[.:]*'",
        ],
        [
            f"{suffix} IN ('', 'Z', ' UTC')",
            f"{suffix} IN (' AM', ' PM') AND {hour} BETWEEN '01' AND '12'",
            *(f"{suffix} GLOB '{pattern}'" for pattern in _OFFSET_PATTERNS),
        ],
    ]
    has_valid_syntax = " AND ".join(f"({' OR '.join(tests)})" for tests in alternatives)
    is_in_range = (
        f"{year} <> '0000' AND {month} BETWEEN '01' AND '12' AND {day} BETWEEN '01' AND {last_day}"
        f" AND length({text}) <= {_MAX_LENGTH} AND instr({text}, {NUL_STRING}) = 0"
    )
    return format_case([(has_valid_syntax, is_in_range)], "FALSE")


def format_epoch_microseconds(text: str) -> str:
    """Return the valid timestamp `text` in microseconds since 1970-01-01 UTC, as a whole DOUBLE."""
    month, day, hour, minute = (_format_field(text, start, 2) for start in (6, 9, 12, 15))
    # Years are counted from March, so that a leap day is the last day of its year.
    year_month = f"(CAST(replace(substr({text}, 1, 7), '-', '') AS DOUBLE) - 3)"
    days = (
        f"floor(365.25e0 * floor({year_month} / 100)) - floor({year_month} / 10000)"
        f" + floor({year_month} / 40000) + floor((153 * mod({month} + 9, 12) + 2) / 5)"
        f" + {day} - 719469"
    )
    seconds, suffix = _split_tail(text)
    offset_minutes = _format_field(f"replace({suffix}, ':', '')", 4, 2)
    offset = f"(60 * {_format_field(suffix, 2, 2)} + {offset_minutes})"
    correction = format_case(
        [
            ("'+'", f"-{offset}"),
            ("'-'", offset),
            ("'A'", f"-720 * floor({hour} / 12)"),
            ("'P'", f"720 - 720 * floor({hour} / 12)"),
        ],
        "0",
        operand=f"substr(ltrim({suffix}), 1, 1)",
    )
    minutes = f"1440 * ({days}) + 60 * {hour} + {minute} + {correction}"
    return f"(60e6 * ({minutes}) + round(1e6 * {_format_field(seconds, 2, 9)}))"


def _split_tail(text: str) -> tuple[str, str]:
    """Return the SQL of the two parts of `text` after the minutes, such as ":07.5" and "+08"."""
    tail = f"substr({text}, 17)"
    suffix = f"ltrim({tail}, ':.0123456789')"
    return f"replace({tail}, {suffix}, '')", suffix


def _format_field(text: str, start: int, length: int) -> str:
    """Return the SQL of the number at `start` in `text`, which is 0 if `text` ends before it."""
    return f"CAST('0' || substr({text}, {start}, {length}) AS DOUBLE)"
