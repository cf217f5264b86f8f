"""Grading in a subprocess with its own working directory and resource limits.

This contains accidents such as an infinite loop. It is not a sandbox against malicious code.
"""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import chain, islice
from math import ceil
from pathlib import Path
lazy import resource

import msgspec

from slopewise.grading.task import GradingTask
from slopewise.grading.verdicts import Grade
from slopewise.i18n import _, get_locale, use_locale
lazy from slopewise.grading.grader import grade_submission

_MAX_FILE_BYTES = 2**28
_SUBPROCESS_ENVIRONMENT = {"MPLBACKEND": "Agg", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_TASK_FILE_NAME = "task.msgpack"
_GRADE_FILE_NAME = "grade.msgpack"
_MAX_COPIED_BYTES = 2**26
_MAX_COPIED_FILES = 1000
_WALL_CLOCK_FACTOR = 1 if sys.platform == "win32" else 8
"""The limit is on processor time where it can be, so that a busy machine changes no grade."""


def grade_in_subprocess(path: Path, task: GradingTask) -> Grade:
    """Run `grade_submission` on a copy of `path`. A timeout or a crash gives "unchecked"."""
    with tempfile.TemporaryDirectory(prefix="slopewise-", ignore_cleanup_errors=True) as directory:
        Path(directory, _TASK_FILE_NAME).write_bytes(msgspec.msgpack.encode(task))
        working_directory = Path(directory, "scratch")
        working_directory.mkdir()
        _copy_neighbors(path, working_directory)
        arguments = working_directory / path.name, directory, get_locale()
        process = subprocess.Popen(
            [sys.executable, "-B", "-P", "-m", __name__, *map(str, arguments)],
            cwd=working_directory,
            env=os.environ | _SUBPROCESS_ENVIRONMENT | {"PYTHONPATH": _build_python_path()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            status = process.wait(task.timeout_seconds * _WALL_CLOCK_FACTOR)
            content = Path(directory, _GRADE_FILE_NAME).read_bytes()
            return msgspec.msgpack.decode(content, type=Grade)
        except subprocess.TimeoutExpired:
            has_timed_out = True
        except OSError, msgspec.DecodeError:
            has_timed_out = sys.platform != "win32" and status == -signal.SIGXCPU
        finally:
            _terminate_process_group(process)
    if has_timed_out:
        reason = _(
            "It did not finish within --time-limit, which is {seconds:g} seconds. Raise that to "
            "check it.",
            code="timeout",
            seconds=task.timeout_seconds,
        )
    else:
        reason = _(
            "Its process ended early, with status {status}. It may have called exit, or "
            "needed more than --memory-limit.",
            code="process_exited",
            status=process.returncode,
        )
    return Grade.from_failure(reason)


def _copy_neighbors(path: Path, destination: Path) -> None:
    """Copy `path` and, within limits, the files beside it and one directory below, but no links."""
    with suppress(OSError):
        path.copy(destination / path.name)
    remaining_bytes = _MAX_COPIED_BYTES
    neighbors = chain(path.parent.glob("[!.]*"), path.parent.glob("[!.]*/[!.]*"))
    for source in islice(neighbors, _MAX_COPIED_FILES):
        with suppress(OSError):
            relative_path = source.relative_to(path.parent)
            is_link = source.is_symlink() or (
                relative_path.parent.name and source.parent.is_symlink()
            )
            if (
                source.is_file()
                and not is_link
                and (size := source.stat().st_size) <= remaining_bytes
            ):
                remaining_bytes -= size
                (destination / relative_path).parent.mkdir(exist_ok=True)
                source.copy(destination / relative_path)


def _build_python_path() -> str:
    """Return a PYTHONPATH that finds this copy of the package from any working directory."""
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    directories = [*(Path(entry).absolute() for entry in entries), Path(__file__).parents[2]]
    return os.pathsep.join(map(str, directories))


def _terminate_process_group(process: subprocess.Popen[bytes]) -> None:
    """Kill `process` and, except on Windows, any process that it started."""
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _set_resource_limits(timeout_seconds: int, max_megabytes: int) -> None:
    """Limit this process's memory, file size and CPU time, except on Windows."""
    if sys.platform == "win32":
        return
    limits = {
        resource.RLIMIT_DATA: max_megabytes << 20,
        resource.RLIMIT_FSIZE: _MAX_FILE_BYTES,
        resource.RLIMIT_CPU: timeout_seconds,
        resource.RLIMIT_CORE: 0,
    }
    for resource_id, limit in limits.items():
        with suppress(ValueError, OSError):  # the hard limit is already lower
            # SIGXCPU at the soft limit identifies a timeout; the hard limit sends SIGKILL.
            resource.setrlimit(resource_id, (limit, limit + (resource_id == resource.RLIMIT_CPU)))


def _run_worker(path: str, directory: str, locale: str) -> None:
    """Grade `path` on the task in `directory`, write the grade there, and exit the process."""
    task = msgspec.msgpack.decode(Path(directory, _TASK_FILE_NAME).read_bytes(), type=GradingTask)
    _set_resource_limits(ceil(task.timeout_seconds), task.max_megabytes)
    with use_locale(locale):
        try:
            grade = grade_submission(Path(path), task)
        except Exception as error:  # a learner's objects can fail in any operation
            message = _("The checker failed on it: {error!r}.", code="checker_failed", error=error)
            grade = Grade.from_failure(message)
    # The hook converts a `Message`, which may hold a lone surrogate from a file's name.
    content = msgspec.msgpack.encode(
        grade, enc_hook=lambda text: text.encode(errors="backslashreplace").decode()
    )
    Path(directory, _GRADE_FILE_NAME).write_bytes(content)
    os._exit(0)  # do not wait for threads that the submission started


if __name__ == "__main__":
    _run_worker(*sys.argv[1:])
