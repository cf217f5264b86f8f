"""Atomic writing of output files, which never overwrites an input."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal
lazy import shutil
lazy import tempfile

from slopewise.errors import DataError
from slopewise.text import describe_os_error

PathLike = str | os.PathLike[str]


type OutputFormat = Literal["CSV", "CSV/XLSX", "GIF", "HTML", "JSON", "SQL"]

_SUFFIXES_BY_FORMAT = {
    "CSV": (".csv", ".txt"),
    "CSV/XLSX": (".csv", ".txt", ".xlsx"),
    "GIF": (".gif",),
    "HTML": (".html", ".htm"),
    "JSON": (".json", ".txt"),
    "SQL": (".sql", ".txt"),
}
_FORMAT_SUFFIX_PATTERN = (
    r"\.(csv|tsv|txt|jsonl?|ndjson|xml|ya?ml|toml|sql|html?|md|tex|rtf|pdf|docx?|odt|pptx?|py|ipynb"
    r"|xls[xmb]?|ods|parquet|feather|arrow|dta|sav|rds|mat|np[yz]|h5|hdf5|sqlite|db|duckdb"
    r"|pkl|pickle|joblib|onnx|pmml|pth?|gif|a?png|jpe?g|svg|eps|webp|tiff?|bmp|mp4|webm|mov|avi"
    r"|zip|gz|bz2|xz|zst)"
)
"""The suffixes that promise a format. Any other, such as that of model.v2, suits every format."""


def expand_user(path: PathLike) -> Path:
    """Return `path` with ~ expanded. `Path.expanduser` would raise on "~$book.xlsx"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _validate_suffix(path: PathLike, output_format: OutputFormat) -> None:
    """Raise `DataError` if the suffix of `path` is that of a format other than `output_format`."""
    suffix = Path(path).suffix.lower()
    valid_suffixes = _SUFFIXES_BY_FORMAT[output_format]
    if suffix not in valid_suffixes and re.fullmatch(_FORMAT_SUFFIX_PATTERN, suffix):
        raise DataError(
            "Cannot write {format} to {path}: {suffix} is the suffix of another format. Name a "
            "{expected} file.",
            code="unsupported_output_format",
            path=path,
            format=output_format,
            suffix=suffix,
            expected=valid_suffixes[0],
        )


def validate_output_path(
    path: PathLike, input_paths: Iterable[Path] = (), output_format: OutputFormat | None = None
) -> Path:
    """Return `path` with ~ expanded.

    Raises `DataError` for a directory, one of `input_paths`, or a suffix that contradicts
    `output_format`.
    """
    output_path = expand_user(path)
    if output_path.is_dir():
        raise DataError(
            "{path} is a directory. Give the name of a file to write.",
            code="output_is_directory",
            path=output_path,
        )
    if output_path.exists() and any(
        input_path.exists() and output_path.samefile(input_path) for input_path in input_paths
    ):
        raise DataError(
            "{path} is an input and will not be overwritten. Choose another name.",
            code="output_is_input",
            path=output_path,
        )
    if output_format:
        _validate_suffix(path, output_format)
    return output_path


@contextmanager
def open_atomic_writer(
    path: PathLike, input_paths: Iterable[Path] = (), output_format: OutputFormat | None = None
) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only if the block exits without an exception.

    Raises `DataError` as `validate_output_path` does, and for any `OSError`.
    """
    try:
        output_path = validate_output_path(path, input_paths, output_format)
        descriptor = _find_open_descriptor(output_path)
        if descriptor is not None or (output_path.exists() and not output_path.is_file()):
            with _open_buffered_stream(output_path, descriptor) as buffer:
                yield buffer
            return
        output_path = output_path.resolve()
        output_path.parent.mkdir(parents=True, exist_ok=True)
        # `tempfile` would create it with mode 0600, and not with the user's umask.
        temporary_path = output_path.with_name(f".{os.urandom(6).hex()}.partial")
        try:
            with temporary_path.open("xb") as file:
                if output_path.exists():
                    temporary_path.chmod(output_path.stat().st_mode)
                yield file
            temporary_path.replace(output_path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(
            "Cannot write {path}: {strerror}. Choose another path.",
            code="write_failed",
            path=path,
            strerror=describe_os_error(error),
        ) from None


def _find_open_descriptor(path: Path) -> int | None:
    """Return the inherited file descriptor that is open on `path`, as in `/dev/stdout >> log`."""
    names_descriptor = path.parent.name == "fd" and path.name.isdecimal()
    candidates = [int(path.name)] if names_descriptor else [1, 2]
    for descriptor in candidates:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def _open_buffered_stream(path: Path, descriptor: int | None) -> Iterator[BinaryIO]:
    """Yield a temporary file that is copied to `descriptor`, or else to `path`, on success.

    This serves pipes, devices and open descriptors, which must not be replaced by a rename.
    """
    with tempfile.TemporaryFile() as buffer:
        yield buffer
        buffer.seek(0)
        stream = path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb")
        with stream:
            shutil.copyfileobj(buffer, stream)
