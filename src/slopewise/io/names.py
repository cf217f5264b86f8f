"""The one rule by which the user's text matches a name: exactly, or else loosely and uniquely."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator

from slopewise.errors import DataError
from slopewise.io.schema import normalize_alphanumeric, normalize_name
from slopewise.text import format_list, quote_text

_COMMA_PATTERN = "([,，])"


def _normalize_column_name(name: str) -> str:
    """Return the letters and digits of `name` or, if it has none, its symbols."""
    return normalize_alphanumeric(name) or normalize_name(name)


def match_name(
    text: str, names: Collection[str], normalize: Callable[[str], str] = _normalize_column_name
) -> str | None:
    """Return the one of `names` that is `text`, or else that equals it under `normalize`, or None.

    By default, case, spacing and punctuation are ignored. Raises `DataError` if several match.
    """
    if (name := _match_exact_name(text, names)) is not None:
        return name
    key = normalize(text)
    matches = [name for name in names if key and normalize(name) == key]
    if len(matches) > 1:
        raise DataError(
            "{column} could mean {choices}. Type one of them exactly.",
            code="ambiguous_column",
            column=quote_text(text),
            choices=format_list(map(quote_text, matches)),
        )
    return next(iter(matches), None)


def _match_exact_name(text: str, names: Collection[str]) -> str | None:
    """Return the name that is `text`, or is `text` stripped and composed as a header is."""
    if text in names:
        return text
    name = unicodedata.normalize("NFC", text.strip())
    return name if name in names else None


def split_name_list(text: str, names: Collection[str]) -> Iterator[str]:
    """Yield the items of the comma-separated `text`, keeping whole any of `names` with a comma.

    The longest exact name is taken first. A loose match spans a comma only if the name has that
    comma too, and the item before the comma matches nothing.
    """
    parts = re.split(_COMMA_PATTERN, text)  # Items have even indices, and commas odd ones.
    if len(parts) == 1:
        yield text
        return
    max_part_count = max((len(re.split(_COMMA_PATTERN, name)) for name in names), default=1)
    while parts:
        prefixes = {
            "".join(parts[:count]): count for count in range(min(max_part_count, len(parts)), 0, -2)
        }
        item = next((prefix for prefix in prefixes if _match_exact_name(prefix, names)), None)
        if item is None and not match_name(parts[0], names):
            matches = (prefix for prefix in prefixes if match_name(prefix, names, normalize_name))
            item = next(matches, None)
        item = item or parts[0]
        yield item.strip()
        del parts[: prefixes[item] + 1]


def build_name_pattern(
    names: Collection[str], symbols: str, reserved_words: Iterable[str] = ()
) -> str:
    """Return a regular expression for those of `names` that contain operator `symbols`.

    `symbols` is the inside of a character class. A name matches whatever its case and spacing,
    unless its words are all `names`, `reserved_words` or numbers. It then matches only exactly,
    so that `a + b` remains a sum beside a column `A+B`.
    """
    symbol_pattern = re.compile(f"[{symbols}]")
    compound_names = sorted(filter(symbol_pattern.search, names), key=len, reverse=True)
    if not compound_names:
        return "(?!)"
    known_words = {"", *map(normalize_name, (*names, *reserved_words))}
    patterns = []
    for name in compound_names:
        words = symbol_pattern.split(normalize_name(name))
        if all(word in known_words or word.replace(".", "").isdecimal() for word in words):
            patterns.append(re.escape(name))
        else:
            characters = map(re.escape, "".join(name.split()))
            patterns.append(rf"(?i:{r'\s*'.join(characters)})")
    return "|".join(patterns)
