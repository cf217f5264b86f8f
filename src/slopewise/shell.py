"""The quoting of printed commands for the shells of the user's system."""

import re
import shlex
import sys
from collections.abc import Callable
from typing import Literal

from slopewise.i18n import FormattedValue, _
from slopewise.text import format_alternatives

type Shell = Literal["sh", "PowerShell", "cmd"]

# No character of these is special to either Windows shell. PowerShell splits a list at commas.
_WINDOWS_BARE_PATTERN = r"[\w./\\:+=-]+"
# Within double quotes, PowerShell expands $ and `, and takes curly quotes for straight ones.
_POWERSHELL_SPECIAL_PATTERN = r'[$`"“”„]|\\$'


def format_for_shells(format_command: Callable[[Shell], str]) -> dict[str, str]:
    """Return the text of `format_command` for each shell of this system, by the shell's name.

    If one text serves them all, it is the only entry, and its name is "".
    """
    shells: tuple[Shell, ...] = ("PowerShell", "cmd") if _is_windows() else ("sh",)
    commands: dict[str, str] = {shell: format_command(shell) for shell in shells}
    return {"": commands[shells[0]]} if len(set(commands.values())) == 1 else commands


def format_argument(text: str) -> str:
    """Return `text` quoted for a sentence. Where the shells differ, each spelling is labeled."""
    spellings = (
        _("{name} ({detail})", name=argument, detail=shell) if shell else argument
        for shell, argument in format_for_shells(lambda shell: quote_argument(text, shell)).items()
    )
    return FormattedValue.from_value(text, format_alternatives(spellings))


def quote_argument(text: str, shell: Shell) -> str:
    """Return `text` as one argument of a command in `shell`.

    The two Windows shells get the same spelling wherever there is one.
    """
    if shell == "sh":
        return shlex.quote(text)
    if re.fullmatch(_WINDOWS_BARE_PATTERN, text):
        return text
    if shell == "PowerShell":
        if re.search(_POWERSHELL_SPECIAL_PATTERN, text):
            return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", text) + "'"
        return f'"{text}"'
    # cmd expands %name% even within quotes, and honors the escape ^ only outside them.
    segments = text.split("%") if text.count("%") > 1 else [text]
    return "^%".join(segment and _quote_for_cmd(segment) for segment in segments) or '""'


def _quote_for_cmd(text: str) -> str:
    """Put `text` in double quotes, by the C runtime's rules.

    An inner quote is doubled. After a backslash, as in `subprocess.list2cmdline`, it would end the
    quotation for cmd, and expose any & or > that follows.
    """
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '""') + '"'


def _is_windows() -> bool:
    return sys.platform == "win32"
