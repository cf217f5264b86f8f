"""The files of one student, in a directory or a zip file, and their combined grade."""

import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath

from slopewise.errors import DataError
from slopewise.grading.isolation import grade_in_subprocess
from slopewise.grading.source import read_sources
from slopewise.grading.task import GradingTask
from slopewise.grading.verdicts import (
    COMPONENT_LABELS,
    Grade,
    build_missing_verdict,
    combine_statuses,
)
from slopewise.i18n import _
from slopewise.text import join_sentences, quote_text
from slopewise.thresholds import get_thresholds

SUBMISSION_SUFFIXES = (".py", ".ipynb")
MAX_STUDENT_FILES = 20
_UTF8_NAME_FLAG = 0x800


def iter_submission_files(directory: Path) -> Iterator[Path]:
    """Yield the scripts and notebooks under `directory`, except hidden and installed ones."""
    for path in sorted(directory.rglob("*")):
        parts = path.relative_to(directory).parts
        is_hidden = any(part.startswith((".", "__")) or part == "site-packages" for part in parts)
        if path.suffix.lower() in SUBMISSION_SUFFIXES and path.is_file() and not is_hidden:
            yield path


def remove_helper_modules(paths: list[Path]) -> list[Path]:
    """Return `paths` without each module that is imported, directly or not, by one that remains."""
    imports = {path: find_imported_paths(path) - {path} for path in paths}
    all_imported = set().union(*imports.values())
    helpers: set[Path] = set()
    pending = [path for path in paths if path not in all_imported]
    while pending:
        new_helpers = imports.get(pending.pop(), set()) - helpers
        helpers |= new_helpers
        pending += new_helpers
    return [path for path in paths if path not in helpers]


def find_imported_paths(path: Path) -> set[Path]:
    """Return the path beside `path` that each of its imports would load."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        if path.suffix.lower() in SUBMISSION_SUFFIXES:
            source = "\n".join(read_sources(path).values())
            statements = re.findall(r"(?m)^[ \t]*(?:from (\w+) import|import ([\w, ]+))", source)
            names = (name for groups in statements for name in "".join(groups).split(","))
            return {path.with_name(f"{name.split()[0]}.py") for name in names if name.strip()}
    return set()


def grade_student(path: Path, task: GradingTask) -> Grade:
    """Return one grade for the directory, zip file or single file at `path`."""
    if path.is_dir():
        return _grade_directory(path, task)
    if path.suffix.lower() != ".zip":
        return grade_in_subprocess(path, task)
    with tempfile.TemporaryDirectory(prefix="slopewise-", ignore_cleanup_errors=True) as directory:
        try:
            extract_archive(path, Path(directory))
        except DataError as error:
            return Grade.from_failure(_(error.args[0], code=error.code))
        return _grade_directory(Path(directory), task)


def extract_archive(path: Path, directory: Path) -> None:
    """Unpack the zip file at `path`. Raise `DataError` if it is unreadable, too large or unsafe.

    `zipfile` creates no links, and reads no more of a member than the size that it declares.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            _validate_members(members)
            for member in members:
                member.filename = _decode_member_name(member)
                archive.extract(member, directory)
    except DataError:
        raise
    except Exception as error:  # each decompressor has its own exception
        raise DataError(
            "The zip file cannot be read: {error}.", code="unreadable_archive", error=error
        ) from None


def _validate_members(members: list[zipfile.ZipInfo]) -> None:
    size = sum(member.file_size for member in members)
    limits = get_thresholds()
    if len(members) > limits.max_archive_members or size > limits.max_archive_bytes:
        raise DataError(
            "The zip file would unpack to over {megabytes} MB or {count:,} files. Ask for a "
            "smaller one.",
            code="archive_too_large",
            megabytes=limits.max_archive_bytes >> 20,
            count=limits.max_archive_members,
        )
    for name in map(_decode_member_name, members):
        if PureWindowsPath(name).anchor or ".." in PurePosixPath(name).parts:
            raise DataError(
                "The zip file has a path outside its own directory: {name}.",
                code="archive_path_outside",
                name=quote_text(name),
            )


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    """Return the member's name with forward slashes. Chinese Windows writes names in GBK."""
    name = member.filename
    for encoding in () if member.flag_bits & _UTF8_NAME_FLAG else ("utf-8", "gbk"):
        with suppress(UnicodeError):
            return name.encode("cp437").decode(encoding).replace("\\", "/")
    return name.replace("\\", "/")


def _grade_directory(directory: Path, task: GradingTask) -> Grade:
    """Combine the grades of the files in `directory`, ignoring any that has no training code."""
    paths = remove_helper_modules(list(iter_submission_files(directory)))
    if not 0 < len(paths) <= MAX_STUDENT_FILES:
        message = _(
            "It holds {count} .py or .ipynb files, where 1 to {max_count} are checked.",
            code="student_file_count",
            count=len(paths),
            max_count=MAX_STUDENT_FILES,
        )
        return Grade.from_failure(message)
    file_task = task._replace(required_components=())
    grades = {
        path.relative_to(directory).as_posix(): grade_in_subprocess(path, file_task)
        for path in paths
    }
    grades = {name: grade for name, grade in grades.items() if not _has_no_code(grade)} or grades
    parts = {
        component: combine_statuses(statuses)
        for component in COMPONENT_LABELS
        if (
            statuses := {
                grade.parts[component] for grade in grades.values() if component in grade.parts
            }
        )
    }
    statuses = {grade.status for grade in grades.values()}
    messages = [
        _("{name}: {text}", name=name, text=grade.message) for name, grade in grades.items()
    ]
    # A file that could not be read or run may hold a required part.
    if task.required_components and all(
        item.parts or _has_no_code(item) for item in grades.values()
    ):
        missing = [name for name in task.required_components if name not in parts]
        messages = [*(build_missing_verdict(name).message for name in missing), *messages]
        parts |= dict.fromkeys(missing, "wrong")
        statuses = set(parts.values()) | (statuses & {"partial"})
    return replace(
        next(iter(grades.values())),
        status=combine_statuses(statuses),
        message=join_sentences(messages),
        parts=parts,
        understood=join_sentences(grade.understood for grade in grades.values()),
    )


def _has_no_code(grade: Grade) -> bool:
    return not grade.parts and grade.codes.get("submission") == "loss_not_found"
