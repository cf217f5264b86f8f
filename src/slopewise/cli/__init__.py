"""The entry point of the `slopewise` command: process setup, signals and error reporting."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from slopewise.errors import OptionError, SlopewiseError
from slopewise.i18n import _, use_locale
from slopewise.option_spelling import use_flag_spelling
from slopewise.text import describe_os_error
lazy from slopewise.cli.commands import app
lazy from slopewise.cli.terminal import print_to_stderr
lazy from slopewise.options import resolve_locale

_WRITE_ERRNOS = (errno.ENOSPC, errno.EBADF, errno.EIO, errno.EFBIG)
_THREAD_ERROR_TYPES = ("RuntimeError", "PanicException")  # the latter is raised by polars
_THREAD_ERROR_PHRASES = ("new thread", "spawn", "WouldBlock")


def main() -> None:
    """Run the command. Exit with 2 on a usage error, 1 on another error, or 128 + a signal."""
    received_signals = _install_signal_handlers()
    with ExitStack() as stack:  # keeps the locale active in the `except` clause
        try:
            _configure_process()
            _configure_standard_streams()
            language, arguments = _extract_language_option(sys.argv[1:])
            stack.enter_context(use_locale(resolve_locale(language)))
            stack.enter_context(use_flag_spelling())
            try:
                # On Windows, Click would expand the ~ and * of a formula as if it were a path.
                app(arguments, prog_name="slopewise", windows_expand_args=False)
            finally:
                sys.stdout.flush()  # raise a write error here, not during interpreter shutdown
        except BaseException as error:
            if received_signals:  # a library may have wrapped the handler's SystemExit
                sys.exit(128 + received_signals[0])
            if (message := _format_error_message(error)) is None:
                raise
            _report_error(message)
            sys.exit(2 if isinstance(error, OptionError) else 1)


def _extract_language_option(arguments: list[str]) -> tuple[str | None, list[str] | None]:
    """Return the value of `--lang` and the remaining `arguments`, or (None, None) without it.

    It is parsed before Click runs, because help and usage errors are translated too.
    """
    for index, argument in enumerate(arguments):
        if argument.startswith("--lang="):
            return argument.removeprefix("--lang="), arguments[:index] + arguments[index + 1 :]
        if argument == "--lang" and index + 1 < len(arguments):
            return arguments[index + 1], arguments[:index] + arguments[index + 2 :]
    return None, None


def _format_error_message(error: BaseException) -> str | None:
    """Return the message for `error`: "" to exit silently, or None if it must propagate."""
    if isinstance(error, SlopewiseError):
        return str(error.args[0])
    if isinstance(error, MemoryError):
        return _("There is not enough memory. Use fewer features or category levels.")
    if isinstance(error, BrokenPipeError):
        return ""
    if isinstance(error, OSError) and error.errno in _WRITE_ERRNOS:
        return _(
            "Cannot write the output: {reason}. Send it elsewhere.", reason=describe_os_error(error)
        )
    if type(error).__name__ in _THREAD_ERROR_TYPES and any(
        phrase in str(error) for phrase in _THREAD_ERROR_PHRASES
    ):
        return _("The system will start no more threads. Close other programs, or raise its limit.")
    return None


def _report_error(message: str) -> None:
    """Print `message`, if any, and discard output that can no longer be written."""
    if message:
        with suppress(OSError):
            print_to_stderr(_("Error: {message}", message=message))
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:  # otherwise the interpreter flushes again at exit, and prints that error
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _install_signal_handlers() -> list[int]:
    """Make termination signals raise SystemExit, so that unwinding removes partial files.

    Return a list to which the handler appends each signal that it receives.
    """
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)
        sys.exit(128 + signal_number)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)
        # A signal that the parent process ignores, as nohup does, stays ignored.
        if signal_number and signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, handle_signal)
    return received_signals


def _configure_standard_streams() -> None:
    """Replace a closed stdout or stderr with the null device, and write UTF-8 if redirected."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            stream = Path(os.devnull).open("w")  # noqa: SIM115
            setattr(sys, name, stream)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")


def _configure_process() -> None:
    """Apply process-wide performance settings, which the library must leave to its host."""
    # Imports allocate many objects and no garbage, so collecting now or at exit wastes time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Idle BLAS threads would spin for 2²⁸ cycles on cores that the parser needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # Freeing a block this large raises glibc's mmap threshold, so it reuses smaller blocks.
    bytes(31 << 20)
