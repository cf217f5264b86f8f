"""Parsing of dates, clock times and durations into days. Dates count from 1970-01-01."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

from slopewise.io.schema import ColumnForm

TWO_DIGIT_YEAR_PIVOT = 1940
"""The first year of the century into which two-digit years are mapped."""
TIME_PATTERN = (
    r"(?:,?[ T]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<meridiem>[ap]m)?(?: ?UTC)?)?"
)
"""The optional time of day after a date. Both `re` and polars compile it."""

_EPOCH = datetime(1970, 1, 1)
_ONE_DAY = timedelta(days=1)
_SECONDS_PER_DAY = 86_400
_MILLISECONDS_PER_DAY = 86_400_000
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)  # "sep", "sept" and "september"
}
_YEAR_PATTERN = r"(?P<year>\d{4}|\d\d)"
_COMPACT_DATE_PATTERN = (
    r"(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>0[1-9]|[12]\d|3[01])"
)
_DATE_PATTERNS = (
    # 2024-01-31, 2024年1月31日
    r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)[日.]?",
    # 20240131
    _COMPACT_DATE_PATTERN,
    # 2024-01, 2024M01, 2024 Jan, 01/2024
    r"(?P<year>[12]\d{3})[-/年](?P<month>\d\d?)月?",
    r"(?P<year>(?:19|20)\d\d)(?-i:M)(?P<month>\d\d)",
    r"(?P<year>[12]\d{3})[- ](?P<month>[a-z]{3,9})",
    r"(?P<month>\d\d?)[-/](?P<year>(?:19|20)\d\d)",
    # 2024Q1, Q1 2024
    r"(?P<year>[12]\d{3})[- ]?Q(?P<quarter>[1-4])",
    r"Q(?P<quarter>[1-4])[-/ ](?P<year>[12]\d{3})",
    # 31/01/2024 or 1/31/24. The `swappable` group marks that day and month may be in either order.
    r"(?P<day>\d\d?)(?P<swappable>[-/])(?P<month>\d\d?)(?P=swappable)" + _YEAR_PATTERN,
    # 31.01.2024, 31 Jan 2024
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4}|(?<=\d\d\.\d\d\.)\d\d)",
    r"(?P<day>\d\d?)[- /]?(?P<month>[a-z]{3,9})\.?,?[- /]?" + _YEAR_PATTERN,
    # January 31, 2024 and Jan-24
    r"(?P<month>[a-z]{3,9})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ](?P<year>\d{4})",
    r"(?P<month>[a-z]{3,9})\.?[- ](?P<year>\d{4}|(?<=-)\d\d)",
)
_CLOCK_TIME_PATTERN = re.compile(
    r"(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?)|(?= ?[ap])) ?([ap]m)?", re.IGNORECASE
)
# The prefix of a duration as pandas and `timedelta` format it, as in "3 days, 4:05:00".
_DURATION_DAYS_PATTERN = re.compile(r"(-?\d{1,7}) days?,? \+?")


class ParsedDate(NamedTuple):
    """A cell's value in days under each date order, or None where that order is invalid."""

    day_first_value: float | None
    month_first_value: float | None
    form: ColumnForm = ""

    def select_value(self, day_first: bool | None) -> float | None:
        """Return the value for `day_first`. If that is None, both orders must agree."""
        if day_first is None:
            return self.day_first_value if self.day_first_value == self.month_first_value else None
        return self.day_first_value if day_first else self.month_first_value


def parse_date(text: str) -> ParsedDate | None:
    """Parse the stripped `text` as a date, clock time or duration; return None if it is none.

    A timestamp with a time zone is converted to UTC.
    """
    if not 6 <= len(text) <= 40 or not any(map(str.isdigit, text)):
        return None
    days_match = _DURATION_DAYS_PATTERN.match(text)
    if clock_match := _CLOCK_TIME_PATTERN.fullmatch(text, days_match.end() if days_match else 0):
        hour, minute, second, meridiem = clock_match.groups()
        seconds = _parse_hour(hour, meridiem) * 3600 + int(minute) * 60 + float(second or 0)
        whole_days = int(days_match[1]) if days_match else 0
        days = (seconds + _SECONDS_PER_DAY * whole_days) / _SECONDS_PER_DAY
        return ParsedDate(days, days, "duration" if days_match else "clock")
    may_be_iso_8601 = (text[4] == "-" == text[7:8] and text[10:11] in " T") or text[8:9] == "T"
    if may_be_iso_8601:
        try:
            days = to_epoch_days(datetime.fromisoformat(text))
            return ParsedDate(days, days)
        except ValueError, OverflowError:
            pass
    for pattern in _compile_date_patterns():
        if match := pattern.fullmatch(text):
            return _build_parsed_date(match.groupdict())
    return None


def classify_period(text: str) -> str:
    """Return "year", "quarter", "month" or "day" for what `text` names; "" if it is no date."""
    if re.fullmatch(r"(1[5-9]|20)[0-9][0-9]", text):
        return "year"
    if re.match(r"\d{4}-\d\d-\d\d", text):
        return "day"
    for pattern in _compile_date_patterns() if parse_date(text) else ():
        if pattern.fullmatch(text):
            return next(name for name in ("day", "quarter", "month") if name in pattern.groupindex)
    return ""


def is_compact_date(text: str) -> bool:
    """Return whether `text` is a date such as 20240131, which could also be an integer."""
    return len(text) == 8 and re.fullmatch(_COMPACT_DATE_PATTERN, text) is not None


@cache
def _compile_date_patterns() -> list[re.Pattern[str]]:
    """Compile the date patterns on first use, to keep that work out of start-up."""
    flags = re.IGNORECASE | re.ASCII
    return [re.compile(pattern + TIME_PATTERN, flags) for pattern in _DATE_PATTERNS]


def _build_parsed_date(groups: dict[str, str]) -> ParsedDate | None:
    """Build the date from a date pattern's `groups`; return None if it is invalid in any order."""
    day = groups.get("day", "1")
    month = groups.get("month") or str(3 * int(groups["quarter"]) - 2)
    day_first_value = month_first_value = _compute_epoch_days(groups, month, day)
    if "swappable" in groups:
        month_first_value = _compute_epoch_days(groups, month=day, day=month)
    if day_first_value is None and month_first_value is None:
        return None
    form: ColumnForm = "short year" if len(groups["year"]) == 2 else ""
    return ParsedDate(day_first_value, month_first_value, form)


def _compute_epoch_days(groups: dict[str, str], month: str, day: str) -> float | None:
    """Return the days since 1970-01-01, or None if invalid. `groups` has the year and time."""
    year = int(groups["year"])
    if len(groups["year"]) == 2:
        year = TWO_DIGIT_YEAR_PIVOT + (year - TWO_DIGIT_YEAR_PIVOT) % 100
    hour = _parse_hour(groups["hour"] or "0", groups["meridiem"])
    try:
        month_number = _MONTH_NUMBERS.get(month.lower()) or int(month)
        timestamp = datetime(year, month_number, int(day), hour, int(groups["minute"] or 0))
        return to_epoch_days(timestamp + timedelta(seconds=float(groups["second"] or 0)))
    except ValueError, OverflowError:
        return None


def _parse_hour(hour: str, meridiem: str | None) -> int:
    """Return `hour` on the 24-hour clock. `meridiem` is "am", "pm" or None."""
    if not meridiem:
        return int(hour)
    return int(hour) % 12 + (12 if meridiem.lower() == "pm" else 0)


def to_epoch_days(timestamp: datetime) -> float:
    """Convert a naive or aware `timestamp` to days since 1970-01-01."""
    epoch = _EPOCH.replace(tzinfo=UTC) if timestamp.tzinfo else _EPOCH
    return (timestamp - epoch) / _ONE_DAY


def format_canonical_date(days: float) -> str:
    """Format `days` since 1970-01-01 in ISO 8601, the canonical spelling of a date as a level."""
    try:
        timestamp = _EPOCH + timedelta(milliseconds=round(days * _MILLISECONDS_PER_DAY))
    except OverflowError:
        return str(days)
    return timestamp.isoformat(" ").removesuffix(" 00:00:00")
