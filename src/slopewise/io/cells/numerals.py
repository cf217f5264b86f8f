"""Parsing of formatted numbers, such as 1,234.5, 1 234,5, ($12) and 7 kg."""

import re
from typing import NamedTuple

_CURRENCY_SYMBOLS = "$€£¥￥₹₩₽₺₪₫₱₴฿"
_CURRENCY_CODES = (
    "USD EUR GBP CHF CNY RMB JPY INR AUD CAD NZD SGD HKD SEK NOK DKK PLN CZK ZAR BRL MXN Rp"
)
_CURRENCY_PATTERN = (
    rf"[A-Z]{{0,3}}[{_CURRENCY_SYMBOLS}]|{_CURRENCY_CODES.replace(' ', '|')}"
    r"|Rs\.?|Fr\.|S/|kr\.?|R(?= \d[\d ]*,\d\d$|$)"
)
_ACCOUNTING_NEGATIVE_PATTERN = re.compile(
    rf"({_CURRENCY_PATTERN})? *\( ?(.+?) ?\) *({_CURRENCY_PATTERN})?"
)
_ACCOUNTING_ZERO_PATTERN = re.compile(rf"({_CURRENCY_PATTERN}) *-|- *({_CURRENCY_PATTERN})")
_FORMATTED_NUMBER_PATTERN = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<currency>{_CURRENCY_PATTERN})? *(?P<inner_sign>-?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]+|D[-+][0-9]+)?"
    rf" ?(?P<unit>(?:[^\W\d_²³¹¼½¾]|[%‰°℃℉㎡㎏㎞{_CURRENCY_SYMBOLS}])[^\d,;|\t]{{0,11}}?[23]?)?"
    r"(?P<trailing_sign>-?)"
)
_PLAIN_NUMBER_PATTERN = re.compile(
    r"[-+]?(?:(?P<ambiguous>[1-9][0-9]{0,2}\.[0-9]{3})"
    r"|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?)",
    re.IGNORECASE,
)
_DIGIT_PATTERNS_BY_DECIMAL = {
    decimal: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:,[0-9]{{2}})*(?:[{thousands_separators}][0-9]{{3}})+)"
        rf"(?:[{decimal}][0-9]*)?"
    )
    for decimal, thousands_separators in ((".", ",' "), (",", ".' "))
}
_TRANSLATIONS_BY_DECIMAL = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_FULL_WIDTH_TO_ASCII = {code_point: code_point - 0xFEE0 for code_point in range(0xFF01, 0xFF5F)}
_TO_ASCII = _FULL_WIDTH_TO_ASCII | str.maketrans("−–’\u00a0\u202f\u2009\u3000", "--'    ")


class ParsedNumeral(NamedTuple):
    """A cell's value under each decimal separator, or None where that separator is invalid."""

    point_value: float | None
    comma_value: float | None
    unit: str = ""

    def select_value(self, decimal: str | None) -> float | None:
        """Return the value for `decimal`. If that is unresolved, both values must agree."""
        if decimal == "," or self.point_value == self.comma_value:
            return self.comma_value
        return self.point_value if decimal == "." else None


def parse_numeral(text: str) -> ParsedNumeral | None:
    """Parse the stripped `text` as a number with an optional unit; return None if it is none."""
    if match := _PLAIN_NUMBER_PATTERN.fullmatch(text):
        value = float(text)
        if match["ambiguous"]:
            return ParsedNumeral(value, float(text.replace(".", "")))
        return ParsedNumeral(value, None if "." in text else value)
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    # Accounting format has negative numbers in parentheses, and a dash for zero.
    if "(" in text and (match := _ACCOUNTING_NEGATIVE_PATTERN.fullmatch(text)):
        text = "-" + "".join(match.groups(""))
    elif "-" in text and (match := _ACCOUNTING_ZERO_PATTERN.fullmatch(text)):
        return ParsedNumeral(0.0, 0.0, match[1] or match[2])
    match = _FORMATTED_NUMBER_PATTERN.fullmatch(text)
    if not match:
        return None
    sign = match["sign"] + match["inner_sign"] + match["trailing_sign"]
    if len(sign) > 1:
        return None
    exponent = (match["exponent"] or "").replace("D", "e")  # Fortran writes 1.0D+03.
    point_value = _parse_digits(sign, match["digits"], exponent, decimal=".")
    comma_value = _parse_digits(sign, match["digits"], exponent, decimal=",")
    if point_value is None and comma_value is None:
        return None
    unit = (match["currency"] or "") + (match["unit"] or "")
    return ParsedNumeral(point_value, comma_value, unit)


def _parse_digits(sign: str, digits: str, exponent: str, decimal: str) -> float | None:
    """Return the value with `decimal` as the separator, or None if `digits` is then malformed."""
    if not _DIGIT_PATTERNS_BY_DECIMAL[decimal].fullmatch(digits):
        return None
    # Indian digit grouping, as in 12,34,567, is valid only with a decimal point.
    if decimal == "," and re.search(",.*[.,' ]", digits):
        return None
    return float(sign + digits.translate(_TRANSLATIONS_BY_DECIMAL[decimal]) + exponent)


def is_currency(unit: str) -> bool:
    """Return whether `unit` is a currency symbol or code."""
    return re.fullmatch(_CURRENCY_PATTERN, unit) is not None


def normalize_unit(unit: str) -> str:
    """Return a comparison key for `unit` that ignores a plural and insignificant letter case.

    "Year" equals "years", but "m", "M" and "ms" differ, as do "Mbps" and "MBps".
    """
    return unit.casefold().removesuffix("s") if len(unit) > 2 and has_regular_case(unit) else unit


def has_regular_case(word: str) -> bool:
    """Return whether `word` is lower, upper or title case. In mWh or AaBb, case is significant."""
    return word in (word.lower(), word.upper(), word.capitalize(), word.title())


def format_canonical_number(value: float) -> str:
    """Format `value` in the canonical spelling of a number as a level: "3", never "3.0"."""
    return str(int(value)) if value % 1 == 0 and abs(value) < 2e19 else str(value)


def pad_ambiguous_decimal(text: str) -> str:
    """Append a zero to a number's `text` such as 1.234, whose point could separate thousands."""
    return text + "0" if text[-4:-3] == "." and text[-3:].isdigit() else text
