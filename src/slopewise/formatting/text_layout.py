"""Layout of plain text for a terminal: wrapped paragraphs and aligned tables.

rich could do this, but importing its console and table would delay the start of every command.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

lazy import click

from slopewise.formatting.values import escape_unprintable
from slopewise.formatting.wrapping import (
    align_left,
    align_right,
    measure_display_width,
    wrap_text,
)
from slopewise.i18n import _
from slopewise.text import replace_unencodable

TextStyle = Literal["plain", "strong", "faint", "alarm", "caution", "good"]

DEFAULT_PAGE_WIDTH = 100
_MAX_NAME_WIDTH = 36
_CLICK_STYLES: dict[TextStyle, dict[str, Any]] = {
    "strong": {"bold": True},
    "faint": {"dim": True},
    "alarm": {"fg": "red", "bold": True},
    "caution": {"fg": "yellow"},
    "good": {"fg": "green"},
}


class Page:
    """A builder of styled lines of text, with paragraphs wrapped to `width` columns."""

    def __init__(self, width: int = DEFAULT_PAGE_WIDTH) -> None:
        self._width = width
        self._lines: list[tuple[str, TextStyle]] = []

    def add_blank_line(self) -> None:
        """Add a blank line, unless the page is empty or already ends with one."""
        if self._lines and self._lines[-1][0]:
            self._lines.append(("", "plain"))

    def add_paragraph(self, text: str, style: TextStyle = "plain", prefix: str = "") -> None:
        """Add `text` after `prefix`, wrapped with a hanging indent as wide as `prefix`."""
        indent = " " * measure_display_width(prefix)
        lines = wrap_text(escape_unprintable(text), self._width - len(indent))
        for index, line in enumerate(lines):
            margin = prefix if index == 0 else indent
            self._lines.append(((margin + line).rstrip(), style))

    def add_table(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[str]],
        name_width: int = _MAX_NAME_WIDTH,
    ) -> None:
        """Add a table with a left-aligned column of names, then right-aligned columns of values.

        Names are truncated to `name_width`, unless that would make two of them identical.
        """
        all_rows = [header, *rows]
        names = [escape_unprintable(row[0]) for row in all_rows]
        truncated_names = [truncate_middle(name, name_width) for name in names]
        if len(set(truncated_names)) == len(set(names)):
            names = truncated_names
        grid = [[name, *row[1:]] for name, row in zip(names, all_rows, strict=True)]
        widths = [max(map(measure_display_width, column)) for column in zip(*grid, strict=True)]
        for index, (name, *values) in enumerate(grid):
            cells = [align_left(name, widths[0])]
            cells += map(align_right, values, widths[1:], strict=True)
            line = "  " + "  ".join(cells)
            self._lines.append((line.rstrip(), "faint" if index == 0 else "plain"))

    def add_collapsed_table(
        self, label: str, header: Sequence[str], rows: Iterable[Sequence[str]]
    ) -> None:
        """Add only `label` and a pointer to --json. The HTML subclass adds a collapsible table."""
        self.add_paragraph(_("{label}; --json lists them all", label=label), "faint", "  ")

    def format_with_color(self) -> str:
        """Return the page with ANSI escape codes for its styles."""
        return "\n".join(
            text if style == "plain" else click.style(text, **_CLICK_STYLES[style])
            for text, style in self._lines
        ).rstrip()

    def __str__(self) -> str:
        return replace_unencodable("\n".join(text for text, _style in self._lines).rstrip())


def truncate_middle(name: str, width: int) -> str:
    """Shorten `name` to `width` columns, keeping both ends, where long names tend to differ."""
    truncated, length = name, width
    while measure_display_width(truncated) > width:
        length -= 1
        tail_length = length // 3
        truncated = f"{name[: length - tail_length]}…{name[-tail_length:]}"
    return truncated
