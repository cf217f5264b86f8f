"""Measuring, padding and wrapping of text by its width in terminal columns.

`textwrap` and `str.ljust` count code points, and `textwrap` does not break between Chinese words.
"""

import re
import unicodedata

_WIDE_CHARACTER_RANGES = "\u3001-\u9fff\uff01-\uff5e"
_OPENING_PUNCTUATION = "（“《(\\['\""
_CLOSING_PUNCTUATION = "，。、：；？！）”》…,.:;?!)\\]%'\""
# A line may break after a space, or next to a wide character unless that would end the line with
# opening punctuation or begin the next with closing punctuation.
_LINE_BREAK_PATTERN = (
    rf"(?<= )|(?<![ {_OPENING_PUNCTUATION}])(?![ {_CLOSING_PUNCTUATION}])"
    rf"(?:(?<=[{_WIDE_CHARACTER_RANGES}])|(?=[{_WIDE_CHARACTER_RANGES}]))"
)


def compile_line_break_pattern(text: str) -> re.Pattern[str]:
    """Return a pattern that matches wherever a line of `text` may break."""
    # The ranges of wide characters take milliseconds to compile.
    return re.compile("(?<= )" if text.isascii() else _LINE_BREAK_PATTERN)


def measure_display_width(text: str) -> int:
    """Return the columns that `text` takes: 2 per wide character, and 0 per combining one."""
    if text.isascii():
        return len(text)
    wide_count = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    combining_count = sum(unicodedata.combining(character) > 0 for character in text)
    return len(text) + wide_count - combining_count


def align_left(text: str, width: int) -> str:
    """Append spaces to `text` until it is `width` columns wide."""
    return text + " " * (width - measure_display_width(text))


def align_right(text: str, width: int) -> str:
    """Prepend spaces to `text` until it is `width` columns wide."""
    return " " * (width - measure_display_width(text)) + text


def wrap_text(text: str, width: int) -> list[str]:
    """Split `text` into lines of at most `width` columns. A longer word is not broken."""
    if measure_display_width(text) <= width:
        return [text]
    lines = [""]
    for word in compile_line_break_pattern(text).split(text):
        if lines[-1] and word.strip() and measure_display_width(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return [line.rstrip() for line in lines]
