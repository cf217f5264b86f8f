"""Parsing of `name=value` pairs, in which a column's name may contain a comma or an equals sign."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from slopewise.errors import OptionError
from slopewise.text import quote_text


def parse_pairs(value: Any, column_names: Collection[str] = ()) -> tuple[tuple[str, Any], ...]:
    """Return a mapping, or a string such as "a=1,b=2", as `(name, value)` pairs.

    A comma inside a value, as in 1,650, or inside one of `column_names` does not start a pair.
    """
    if not isinstance(value, str):
        return tuple((str(name).strip(), item) for name, item in dict(value).items())
    next_pair = re.compile(f"[,，](?={_build_prefix_pattern(column_names, '[^,，=]*')})")
    pairs = []
    remainders = [value]
    while remainders:
        name, text = split_pair(remainders[0], column_names)
        item, *remainders = next_pair.split(text, maxsplit=1)
        pairs.append((name, item))
    if column_names:  # Without them, two names may be the ends of longer ones.
        validate_distinct_names(name for name, _item in pairs)
    return tuple(pairs)


def split_pair(text: str, column_names: Collection[str] = ()) -> tuple[str, str]:
    """Return the name and the value in "name=value". Raise `ValueError` if there is no `=`."""
    match = re.match(_build_prefix_pattern(column_names, "[^=]*"), text)
    if match is None:
        raise ValueError(text)
    return match[0][:-1].strip(), text[match.end() :]


def validate_distinct_names(names: Iterable[str]) -> None:
    """Raise `OptionError` if two pairs have the same name."""
    for name, count in Counter(names).items():
        if count > 1:
            raise OptionError(
                "The name {name} is given twice. Give it one value.",
                code="duplicate_pair",
                name=quote_text(name),
            )


def _build_prefix_pattern(column_names: Collection[str], default_pattern: str) -> str:
    """Return the pattern of "name=": the longest of `column_names`, or else `default_pattern`."""
    names = sorted(filter(re.compile("[,，=]").search, column_names), key=len, reverse=True)
    name_patterns = (rf"\s*{re.escape(name)}\s*" for name in names)
    return f"(?:{'|'.join([*name_patterns, default_pattern])})="
