"""Terminal output: results on stdout; progress, warnings and errors on stderr."""

import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, cast
lazy import json
lazy import shutil
lazy import tempfile

lazy from rich.console import Console
lazy from rich.progress import Progress

from slopewise.i18n import _
lazy from slopewise.formatting.text_layout import Page

_PROGRESS_DELAY_SECONDS = 0.5
_MIN_PAGE_WIDTH = 60
_MAX_PAGE_WIDTH = 110
_UNWRAPPED_PAGE_WIDTH = 10_000
_MAX_IN_MEMORY_OUTPUT_BYTES = 2**24
_CONTROL_CHARACTER_PATTERN = rb"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]"
"""In UTF-8, the characters that a terminal interprets, except for tabs and line ends."""
_HARMLESS_BYTES = bytes([*b"\t\n", *range(0x20, 0x7F), *range(0x80, 0xC2), *range(0xC3, 0x100)])


def get_page_width() -> int:
    """Return the width to wrap at. Redirected output is not wrapped, so that it can be searched."""
    if not sys.stdout.isatty():
        return _UNWRAPPED_PAGE_WIDTH
    return min(max(shutil.get_terminal_size().columns, _MIN_PAGE_WIDTH), _MAX_PAGE_WIDTH)


def print_page(page: Page) -> None:
    """Print `page`, in color on a terminal unless NO_COLOR is set or the system is Windows."""
    use_color = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.name != "nt"
    print(page.format_with_color() if use_color else page)


def print_text(text: str, *, is_json: bool = False) -> None:
    """Print `text`, with control characters escaped unless stdout is a file."""
    if not _is_stdout_file():
        data = _escape_control_characters(text.encode(errors="replace"), is_json)
        text = data.decode()
    print(text)


def print_json(value: Any) -> None:
    print_text(json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False), is_json=True)


@contextmanager
def open_buffered_stdout(*, is_json: bool) -> Iterator[BinaryIO]:
    """Yield a buffer for UTF-8 text that is printed on success, so a pipe gets no partial result.

    Control characters are escaped as by `print_text`.
    """
    with tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_OUTPUT_BYTES) as buffer:
        yield cast(BinaryIO, buffer)
        buffer.seek(0)
        sys.stdout.flush()
        is_file = _is_stdout_file()
        while data := buffer.read(1 << 20):
            while data.endswith((b"\r", b"\xc2")) and (next_byte := buffer.read(1)):
                data += next_byte  # The meaning of these two depends on the next byte.
            sys.stdout.buffer.write(data if is_file else _escape_control_characters(data, is_json))
        sys.stdout.buffer.flush()


def _is_stdout_file() -> bool:
    """Return whether stdout is a regular file. A pipe may lead to a terminal, as through head."""
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return False


def _escape_control_characters(data: bytes, is_json: bool) -> bytes:
    r"""Return the UTF-8 `data` with ESC as \x1b, or as \u001b, which JSON reads as the same."""
    if not data.translate(None, _HARMLESS_BYTES):  # This is many times faster than the search.
        return data
    template = rb"\u%04x" if is_json else rb"\x%02x"
    return re.sub(_CONTROL_CHARACTER_PATTERN, lambda match: template % match[0][-1], data)


def print_to_stderr(text: str) -> None:
    """Print `text` to stderr, with unprintable characters escaped."""
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    print(escaped, file=sys.stderr)


@contextmanager
def show_progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """Yield a callback `(completed, total)` that draws a bar, or None if stderr is no terminal.

    The bar appears, and rich is imported, only after `_PROGRESS_DELAY_SECONDS`.
    """
    if not sys.stderr.isatty():
        yield None
        return
    start_time = time.monotonic()
    bar: Progress | None = None

    def update_progress(completed: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            if time.monotonic() - start_time <= _PROGRESS_DELAY_SECONDS:
                return
            new_bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            stack.enter_context(new_bar).add_task(_("Reading"))
            bar = new_bar
        bar.update(bar.task_ids[0], completed=completed, total=total)

    with ExitStack() as stack:
        yield update_progress
