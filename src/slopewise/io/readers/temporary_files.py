"""Temporary files that exist for as long as an object refers to their path."""

import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any
lazy import tempfile


class _TemporaryPath(Path):
    """A path that, unlike `Path`, can be weakly referenced. A copy does not own the file."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Path, (str(self),)


def create_temporary_file() -> Path:
    """Create an empty file, which is deleted with the returned object, or else at exit."""
    descriptor, name = tempfile.mkstemp(prefix="slopewise-")
    os.close(descriptor)
    path = _TemporaryPath(name)
    weakref.finalize(path, _delete_file, name, os.getpid())
    return path


def _delete_file(name: str, owner_pid: int) -> None:
    """Delete the file `name`, except in a forked child of `owner_pid`, which still needs it."""
    if os.getpid() == owner_pid:
        with suppress(OSError):
            Path(name).unlink()
