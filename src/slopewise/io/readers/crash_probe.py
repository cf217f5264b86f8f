"""A trial run of a native parser in a subprocess, for input that could kill this process."""

import subprocess
import sys

_MAX_MEMORY_BYTES = 4 << 30
_PREAMBLE = f"""
import contextlib, sys
with contextlib.suppress(ImportError, ValueError, OSError):
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, ({_MAX_MEMORY_BYTES}, {_MAX_MEMORY_BYTES}))
"""


def is_fatal_script(script: str, *arguments: str) -> bool:
    """Return whether the Python `script` crashes, by a segmentation fault or a failed allocation.

    An exception is no crash: the caller will meet the same one. `arguments` are its `sys.argv[1:]`.
    """
    if not sys.executable or hasattr(sys, "frozen"):  # There is no interpreter to start.
        return False
    command = [sys.executable, "-P", "-c", _PREAMBLE + script, *arguments]
    try:
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return False
    return process.returncode not in (0, 1)
