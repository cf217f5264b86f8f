"""Expansion of paths, directories, glob patterns and streams into input files."""

import glob
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from slopewise.errors import DataError
from slopewise.i18n import _
from slopewise.io.output_files import expand_user
from slopewise.io.readers.file_selection import FileSelector
from slopewise.io.readers.temporary_files import create_temporary_file
from slopewise.io.schema import Schema
from slopewise.options import ReadOptions
from slopewise.text import describe_os_error, format_suggestion


class InputFile(NamedTuple):
    """A file and the settings with which to read it: the argument of every reader."""

    path: Path
    name: str
    """The name to show in messages."""
    directories: Sequence[str] = ()
    """The directory names between the path that the user gave and the file."""
    is_spooled: bool = False
    """Whether it is a temporary copy of a pipe or stream, which is deleted with `path`."""
    read_options: ReadOptions = ReadOptions()
    known_schema: Schema | None = None
    """The model's schema, if the file holds rows to predict."""
    format: str = ""


def find_files(arguments: Iterable[Any]) -> tuple[list[InputFile], list[str]]:
    """Return the files to read, each once, and notes that name the others.

    Each of `arguments` is a path, directory, glob pattern, open file, or "-" for standard input.
    Raises `DataError` if one is unreadable or matches nothing, or if no file is left.
    """
    selector = FileSelector()
    files = []
    for argument in arguments:
        is_stream = hasattr(argument, "readline")
        name = _("the stream") if is_stream else os.fsdecode(argument)
        with wrap_os_errors(name):
            files += [_spool_stream(argument, name)] if is_stream else _expand_name(name, selector)
    if not files:
        raise DataError(
            "No table is left to read. {notes}",
            code="no_files",
            notes=" ".join(selector.build_notes()),
        )
    return files, selector.build_notes()


def expand_pattern(name: str) -> list[Path]:
    """Return the path `name` if it exists, and otherwise its matches as a glob pattern.

    No Windows shell expands a pattern. Raises `OSError` if the path, or a directory that the
    pattern covers, is inaccessible: `Path.exists` would report it as absent.
    """
    path = expand_user(name)
    try:
        path.stat()
    except PermissionError:
        raise
    except OSError, ValueError:  # Windows rejects a wildcard as an invalid name.
        # `glob` would silently pass over a directory that it cannot list.
        for parent in path.parents:
            if any(wildcard in str(parent) for wildcard in "*?["):
                for directory in filter(Path.is_dir, _match_pattern(parent)):
                    os.scandir(directory).close()
        return _match_pattern(path)
    return [path] if name else []


def _match_pattern(pattern: Path) -> list[Path]:
    matches = glob.glob(str(pattern), recursive=True)  # noqa: PTH207  It may be absolute.
    return sorted(map(Path, matches))


@contextmanager
def wrap_os_errors(name: str) -> Iterator[None]:
    """Convert an `OSError` to a `DataError` about the path that failed, or else `name`."""
    try:
        yield
    except OSError as error:
        raise build_unreadable_file_error(str(error.filename or name), error) from None


def build_unreadable_file_error(name: str, error: OSError) -> DataError:
    """Return the error for the file `name`, which the system failed to read with `error`."""
    return DataError(
        "Cannot read {name}: {strerror}.",
        code="unreadable_file",
        name=name,
        strerror=describe_os_error(error),
    )


def _expand_name(name: str, selector: FileSelector) -> list[InputFile]:
    """Return the files that `selector` accepts for the path, pattern or "-" in `name`."""
    if name == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise DataError(
                "Nothing is piped to standard input. Pipe a table, or name a file.",
                code="empty_stdin",
            )
        return [_spool_stream(getattr(sys.stdin, "buffer", sys.stdin), _("standard input"))]
    path = expand_user(name)
    matches = expand_pattern(name)
    if not matches:
        raise _build_not_found_error(name, path)
    if matches == [path] and not path.is_dir():
        if stat.S_ISREG(path.stat().st_mode):
            return [InputFile(path.absolute(), name)] if selector.accept_file(path) else []
        with path.open("rb") as pipe:
            return [_spool_stream(pipe, name)]
    files = []
    for match in selector.select_files(matches):
        directories = [part for part in match.parent.parts if part not in path.parts]
        files.append(InputFile(match.absolute(), str(match), directories))
    return files


def _build_not_found_error(name: str, path: Path) -> DataError:
    """Return the error for the argument `name`, whose `path` matches nothing."""
    if "://" in name:
        return DataError(
            "{url} is not a local file. Download it first.", code="remote_file", url=name
        )
    sibling_names = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    return DataError(
        "There is no file {path!r}.{suggestion}",
        code="file_not_found",
        path=name,
        suggestion=format_suggestion(path.name, sibling_names),
    )


def _spool_stream(stream: IO[Any], name: str) -> InputFile:
    """Copy the text or binary `stream` to a temporary file, which can be read repeatedly."""
    path = create_temporary_file()
    with path.open("wb") as file:
        while chunk := stream.read(1 << 20):
            file.write(chunk.encode() if isinstance(chunk, str) else chunk)
    return InputFile(path, name, is_spooled=True)
