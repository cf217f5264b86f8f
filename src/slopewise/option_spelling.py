"""The spelling of options in findings and notes: keywords in Python, and flags for the command.

Messages are written with flags, and are respelled when they are read.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast

from slopewise.errors import respell_flags
from slopewise.i18n import Message
lazy from slopewise.options import CHOICES
lazy from slopewise.shell import format_argument

_SWITCHES = ("robust", "diagnostics", "keep-totals", "transpose")
_uses_flags = ContextVar("uses_flags", default=False)


@contextmanager
def use_flag_spelling() -> Iterator[None]:
    """Spell options as the command's flags within the block."""
    with _uses_flags.set(True):
        yield


def spell_options(text: str, column_names: Iterable[str] = ()) -> str:
    """Return `text` with its flags as Python keywords, unless within `use_flag_spelling`.

    Any of `column_names` that looks like a flag stays as it is.
    """
    if _uses_flags.get() or not re.search(r"--[a-z]|-[xy]\b", text):
        return text
    replacements = _build_replacements(getattr(text, "details", {}))
    replacements |= {name: name for name in column_names if re.search(r"--[a-z]|-[xy]\b", name)}
    alternatives = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    parts = re.split(f"({alternatives})", text)
    parts[::2] = map(respell_flags, parts[::2])
    parts[1::2] = (replacements[part] for part in parts[1::2])
    spelled = "".join(parts)
    return (
        Message.from_text(spelled, text.code, text.details)
        if isinstance(text, Message)
        else spelled
    )


def _build_replacements(details: Mapping[str, object]) -> dict[str, str]:
    """Return the keyword form of the flags that advice gives with a value, by their text."""
    replacements = {f"--{name}": f"`{name.replace('-', '_')}=True`" for name in _SWITCHES}
    for name, choices in CHOICES.items():
        replacements |= {f"--{name} {choice}": f'`{name}="{choice}"`' for choice in choices}
    if formula := cast(str | None, details.get("formula")):
        delimiter = "" if "`" in formula else "`"  # a name in it may have its own backticks
        keyword = f"{delimiter}formula={formula!r}{delimiter}"
        replacements[f"--formula {format_argument(formula)}"] = keyword
    if markers := cast(str | None, details.get("na")):
        replacements[f"--na={markers}"] = f"`na={markers!r}`"
    return replacements
