"""Localized building blocks of messages: lists, counts, quoted names and suggestions."""

import sys
from collections.abc import Iterable
from functools import reduce
lazy import difflib

from slopewise.i18n import (
    COUNT_CONTEXT,
    ENGLISH,
    N_,
    FormattedValue,
    Message,
    _,
    get_locale,
    pgettext,
    unwrap_value,
)

_ASCII_FALLBACKS = {"−": "-", "–": "-", "²": "2", "·": "*", "×": "x", "…": "~", "′": "'", "ŷ": "y^"}
_ASCII_FALLBACKS |= {"→": "->", "θ": "theta", "½": "1/2"}

# The operating system's most common messages, marked so that the catalog translates them.
N_("No such file or directory")
N_("Permission denied")
N_("Is a directory")
N_("Not a directory")
N_("File exists")
N_("No space left on device")
N_("Read-only file system")


def describe_os_error(error: OSError) -> str:
    """Return the system's reason for `error`, translated if the catalog has it."""
    return _(error.strerror or str(error))


def replace_unencodable(text: str) -> str:
    """Replace each character that `sys.stdout` cannot encode with an ASCII substitute."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    unencodable = (char for char in set(text) if not char.encode(encoding, "ignore"))
    return text.translate({ord(char): _ASCII_FALLBACKS.get(char, "?") for char in unencodable})


def quote_text(text: str, width: int = 60) -> str:
    """Quote a user's `text`, truncated to `width` characters, with control characters escaped."""
    truncated = text if len(text) <= width else text[: width - 1] + "…"
    return FormattedValue.from_value(text, repr(truncated))


def join_sentences(sentences: Iterable[str]) -> str:
    """Join the non-empty `sentences` into a `Message` with their first code and all details."""
    parts = [sentence for sentence in sentences if sentence]
    # Chinese full stops include their own spacing.
    text = "".join(part + " " * (part[-1] not in "。？") for part in parts).removesuffix(" ")
    messages = [part for part in parts if isinstance(part, Message)]
    code = next((message.code for message in messages if message.code), None)
    details = {name: value for message in messages[::-1] for name, value in message.details.items()}
    return Message.from_text(text, code, details)


def join_with_commas(items: Iterable[str]) -> str:
    """Format `items` as "a, b, c", with the locale's enumeration comma."""
    return _(", ").join(items)


def join_clauses(clauses: Iterable[str]) -> str:
    """Join `clauses` with commas. In Chinese this comma differs from the enumeration comma."""
    return reduce(lambda first, second: _("{clause}, {next}", clause=first, next=second), clauses)


def format_alternatives(items: Iterable[str]) -> str:
    """Format `items` as "a or b"."""
    return reduce(lambda one, other: _("{one} or {other}", one=one, other=other), items)


def format_list(items: Iterable[str], max_items: int = 6) -> str:
    """Format `items` as "a, b and c" or, beyond `max_items`, as "a, b and 7 more"."""
    names = list(items)
    if len(names) > max_items:
        shown, count = join_with_commas(names[: max_items - 1]), len(names) - max_items + 1
        text = _("{items} and {count:,} more", items=shown, count=count)
    elif len(names) < 2:
        text = "".join(names)
    else:
        text = _("{items} and {last}", items=join_with_commas(names[:-1]), last=names[-1])
    return FormattedValue.from_value([*map(unwrap_value, names)], text)


def format_count(count: int, noun: str) -> str:
    """Format `count` with its `noun`, as in "1 row" and "2,000 rows"."""
    plural_suffix = "s" * (count != 1 and get_locale() == ENGLISH)
    text = f"{count:,} {pgettext(COUNT_CONTEXT, noun)}{plural_suffix}"
    return FormattedValue.from_value(count, text)


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the candidate closest to `name`, or "" if none is close."""
    by_casefold = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.casefold(), by_casefold, n=1, cutoff=0.5)
    if not matches:
        return FormattedValue.from_value(None, "")
    closest = by_casefold[matches[0]]
    return FormattedValue.from_value(closest, _(" Did you mean {name}?", name=quote_text(closest)))
