"""Detection of a process that inherited polars' thread pools, without their threads, by a fork."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from slopewise.errors import DataError

_THREADS_DIRECTORY = "/proc/self/task"
_POOL_THREAD_NAME_PATTERN = r"polars-\d|tokio|async-exec"

_had_polars_threads = False
"""Whether polars' threads were running at the last fork. The child inherits the value."""
_has_lost_polars_threads = False


def install_fork_handlers() -> None:
    """Track forks from now on, for `validate_polars_usable`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_record_parent_state, after_in_child=_record_child_state)


def validate_polars_usable() -> None:
    """Raise `DataError` if polars would deadlock, waiting for threads that a fork did not copy."""
    if _has_lost_polars_threads:
        raise DataError(
            "This process was forked after polars started its threads, so it cannot read a file, "
            "or a polars or Arrow frame. Start it with spawn: "
            'multiprocessing.get_context("spawn").',
            code="forked_process",
        )


def _record_parent_state() -> None:
    global _had_polars_threads
    _had_polars_threads = "polars" in sys.modules and _may_have_polars_threads()


def _record_child_state() -> None:
    global _has_lost_polars_threads
    _has_lost_polars_threads |= _had_polars_threads


def _may_have_polars_threads() -> bool:
    """Return whether polars has started a pool, or True on a system that does not list threads.

    A pool starts on first use, whether by slopewise or by its host, and polars does not report it.
    """
    try:
        threads = list(Path(_THREADS_DIRECTORY).iterdir())
    except OSError:
        return True
    for thread in threads:
        with suppress(OSError):  # The thread may have ended.
            if re.match(_POOL_THREAD_NAME_PATTERN, (thread / "comm").read_text(errors="replace")):
                return True
    return False
