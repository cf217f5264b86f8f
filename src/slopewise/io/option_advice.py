"""The spelling of list options, such as `--na`, in the advice of a message."""

import re
from collections.abc import Iterable

from slopewise.option_parsers import join_list_option
from slopewise.shell import format_argument


def quote_list_option(name: str, items: Iterable[str]) -> str:
    """Return `join_list_option` as one quoted shell argument, for the advice in a message."""
    text = join_list_option(name, items)
    text = "".join(character if character.isprintable() else "?" for character in text)
    return format_argument(text) if re.search(r'["$`!\\]', text) else f'"{text}"'
