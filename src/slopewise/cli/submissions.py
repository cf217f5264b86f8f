"""Discovery of submission files, and the data on which they are graded."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from slopewise.errors import DataError
from slopewise.grading.students import (
    SUBMISSION_SUFFIXES,
    iter_submission_files,
    remove_helper_modules,
)
from slopewise.grading.task import GradingTable
from slopewise.io.readers.paths import expand_pattern, wrap_os_errors
from slopewise.linalg.arrays import as_dense
from slopewise.pipeline.result import FitResult

_MAX_ROWS = 200
_MAX_TERMS = 39


def find_submissions(paths: Iterable[str]) -> list[Path]:
    """Return each file in `paths`, and every script and notebook under each directory, once.

    A path may be a glob pattern. A module that another of the files imports is part of that file.
    """
    submissions: list[Path] = []
    for path in _expand_paths(paths):
        files = list(iter_submission_files(path)) if path.is_dir() else [path]
        if not files:
            raise DataError(
                "{path} contains no .py or .ipynb file. Give --code another directory.",
                code="no_submissions",
                path=path,
            )
        submissions += files
    return remove_helper_modules(list(dict.fromkeys(submissions)))


def find_students(paths: Iterable[str]) -> list[Path]:
    """Return each subdirectory, zip file, script and notebook directly within `paths`."""
    students: list[Path] = []
    for path in _expand_paths(paths):
        entries = sorted(path.iterdir()) if path.is_dir() else [path]
        entries = [
            entry
            for entry in entries
            if not entry.name.startswith((".", "__"))
            and (entry.is_dir() or entry.suffix.lower() in (*SUBMISSION_SUFFIXES, ".zip"))
        ]
        if not entries:
            raise DataError(
                "{path} contains no subdirectory or .zip file. Give --code another directory.",
                code="no_submissions",
                path=path,
            )
        students += entries
    return remove_helper_modules(list(dict.fromkeys(students)))


def _expand_paths(paths: Iterable[str]) -> list[Path]:
    """Return the matches of each of `paths`. Raise `DataError` if one has none."""
    matches = []
    for name in paths:
        with wrap_os_errors(name):
            name_matches = expand_pattern(name)
        if not name_matches:
            raise DataError(
                "There is no file {path!r}. Give --code a Python file, a notebook or a directory.",
                code="file_not_found",
                path=name,
            )
        matches += name_matches
    return matches


def build_grading_table(result: FitResult) -> GradingTable:
    """Return a sample of the terms and the target of `result`, small enough for Python loops."""
    sample = result.sample
    rng = np.random.default_rng(result.options.seed)
    row_indices = np.sort(rng.permutation(len(sample.y))[:_MAX_ROWS])
    term_count = min(sample.x.shape[1], _MAX_TERMS)
    x = sample.x.take_columns(np.arange(term_count)).to_dense()
    rows = np.column_stack([x, as_dense(sample.y)])[row_indices].astype(float)
    names = [*result.design.names[:term_count], result.design.target]
    paths = [os.fsencode(path.absolute()) for path in result.table.paths]
    return GradingTable(list(map(str, names)), rows.tolist(), paths)
