"""The matplotlib style and fonts, which are active only while a figure is built or drawn."""

import io
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib
import pylopdf_fonts_zh_cn
from matplotlib import font_manager
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
lazy from IPython.display import Image, display

from slopewise.formatting.values import escape_unprintable
from slopewise.formatting.wrapping import compile_line_break_pattern, measure_display_width
from slopewise.plotting.charts.palette import FAINT, GRID, INK, MUTED, PAPER
from slopewise.plotting.figures.notebook import kernel

DPI = 150
TEXT_FONT_SIZE = 9.5
TITLE_FONT_SIZE = 11.0
SMALL_FONT_SIZE = 8.5

_SYSTEM_CJK_FONTS = (
    *("PingFang SC", "Microsoft YaHei", "Noto Sans CJK SC", "Source Han Sans SC", "SimHei"),
    *("Hiragino Sans", "Yu Gothic", "Malgun Gothic", "Apple SD Gothic Neo", "Noto Sans CJK JP"),
)
_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": INK,
    "font.size": TEXT_FONT_SIZE,
    "font.weight": "normal",
    "figure.facecolor": PAPER,
    "axes.facecolor": PAPER,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": INK,
    "axes.labelsize": TEXT_FONT_SIZE,
    "axes.titlesize": TITLE_FONT_SIZE,
    "axes.titlecolor": INK,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": GRID,
    "grid.linewidth": 0.7,
    "legend.fontsize": SMALL_FONT_SIZE,
    "legend.frameon": False,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.3,
    "legend.borderpad": 0,
    **{f"{axis}tick.labelsize": SMALL_FONT_SIZE for axis in "xy"},
    **{f"{axis}tick.color": FAINT for axis in "xy"},
    **{f"{axis}tick.labelcolor": MUTED for axis in "xy"},
}


class StyledFigure(Figure):
    """A figure that draws in our style, and displays itself in a notebook without pyplot."""

    is_shown = False

    def draw(self, renderer: RendererBase) -> None:
        # Matplotlib creates tick labels while it draws, so the style must be active here too.
        with use_figure_style():
            super().draw(renderer)

    def show(self, warn: bool = True) -> None:
        if kernel() is None:
            super().show(warn)
        else:
            self.is_shown = True
            display(Image(self._repr_png_()))

    def _ipython_display_(self) -> None:
        if kernel():
            self.show()
        else:
            print(repr(self))

    def _repr_png_(self) -> bytes:
        """Return the figure as a PNG. A plain `Figure` displays only once pyplot is imported."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=100)
        return buffer.getvalue()


def use_figure_style() -> AbstractContextManager[None]:
    """Return a context manager that applies our rcParams and fonts within its block."""
    return matplotlib.rc_context({**_RC_PARAMS, "font.family": list(_load_font_families())})


def get_plain_text_kwargs() -> dict[str, Any]:
    """Return `Text` properties that select our fonts and disable TeX.

    Labels created outside `use_figure_style`, as those of a user's axes are, need them.
    """
    return {"parse_math": False, "usetex": False, "family": list(_load_font_families())}


def estimate_character_capacity(inches: float, font_size: float) -> int:
    """Estimate how many characters of `font_size` points fit in `inches`."""
    return int(inches * 72 / (0.6 * font_size))


def escape_missing_glyphs(text: str) -> str:
    """Escape unprintable characters in `text`, and those that none of our fonts has."""
    text = escape_unprintable(text)
    return text if text.isascii() else "".join(map(_escape_if_glyph_missing, text))


def wrap_label(text: str, width: int, max_lines: int = 2) -> str:
    """Wrap `text` to `width` columns, and truncate it with an ellipsis after `max_lines`."""
    remaining = escape_missing_glyphs(text)
    lines: list[str] = []
    while measure_display_width(remaining) > width and len(lines) < max_lines:
        max_length = next(
            length
            for length in range(width, 0, -1)
            if measure_display_width(remaining[:length]) < width
        )
        if len(lines) == max_lines - 1:
            return "\n".join([*lines, remaining[:max_length] + "…"])
        break_index = _find_line_break(remaining, max_length)
        lines.append(remaining[:break_index].rstrip())
        remaining = remaining[break_index:].lstrip()
    return "\n".join([*lines, remaining])


def _find_line_break(text: str, max_length: int) -> int:
    """Return the index at which to break `text`, in the second half of `max_length` characters.

    Prefer a word boundary, then the character after "_" or ".", and otherwise `max_length`.
    """
    min_length = max_length // 2
    word_breaks = [
        match.start()
        for match in compile_line_break_pattern(text).finditer(text, min_length + 1)
        if len(text[: match.start()].rstrip()) <= max_length
    ]
    if word_breaks:
        return word_breaks[-1]
    for separator in "_.":
        if (index := text.rfind(separator, min_length, max_length)) >= 0:
            return index + 1
    return max_length


@cache
def _load_font_families() -> tuple[str, ...]:
    """Register the bundled Chinese font, and return the font families in fallback order.

    The order is Latin, the system's CJK fonts, and then the bundled font.
    """
    manager = font_manager.fontManager
    system_families = {font.name for font in manager.ttflist if font.weight == 400}
    cjk_families = [family for family in _SYSTEM_CJK_FONTS if family in system_families]
    bundled_path = pylopdf_fonts_zh_cn.sans_path()
    manager.addfont(bundled_path)
    return ("DejaVu Sans", *cjk_families, font_manager.get_font(bundled_path).family_name)


@cache
def _escape_if_glyph_missing(character: str) -> str:
    """Return `character` if one of our fonts has it, and otherwise its code point, as "<1F600>"."""
    for family in _load_font_families():
        path = font_manager.findfont(font_manager.FontProperties(family=[family], weight="normal"))
        if font_manager.get_font(path).get_char_index(ord(character)):
            return character
    return f"<{ord(character):X}>"
