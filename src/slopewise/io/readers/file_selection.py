"""The choice of files under directories and patterns: each is read once, or named in a note."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path

from slopewise.errors import DataError
from slopewise.i18n import N_, _
from slopewise.text import format_list

_TABLE_SUFFIXES = (
    *("csv", "tsv", "tab", "txt", "dat", "data", "parquet", "pq"),
    *("xlsx", "xlsm", "xlsb", "xls", "ods", "feather", "arrow", "jsonl", "ndjson"),
    *("arff", "dta", "sav", "zsav", "sas7bdat", "xpt"),
)
_FALLBACK_SUFFIXES = ("json", "npy", "zip")
"""Formats that often hold something else, so that they count only where there is no other table."""
_SUFFIXES = _TABLE_SUFFIXES + _FALLBACK_SUFFIXES
"""In order of preference, for a table that is stored in several formats."""
_FILE_NAME_PATTERN = rf"(?is)(.*?)\.({'|'.join(_SUFFIXES)})(\.(?:gz|bz2|xz|zst|zip))?"
_DOCUMENTATION_PATTERN = (
    r"(?i)(readme([-_ ].*)?(\.\w\w)?|licen[cs]e)\.(txt|md|rst)|readme|licen[cs]e"
)
_HIDDEN_PREFIXES = (".", "_", "lost+found")
_LOCK_PREFIXES = ("~$", ".~lock.")  # Excel and LibreOffice
_MAX_LISTED_OTHER_FILES = 12

_NOTE_TEMPLATES = {
    "files_skipped": N_("Skipped as hidden, temporary or not named like a table: {names}."),
    "other_formats_skipped": N_(
        "Skipped, as a file of the same name was read in another format: {names}. To read such a "
        "file too, give its path."
    ),
    "repeated_files_skipped": N_("Found more than once, and read only once: {names}."),
}


class FileSelector:
    """Decides which files to read, across all the arguments of one table, and records the rest."""

    def __init__(self) -> None:
        self._accepted_ids: set[Hashable] = set()
        self._accepted_paths: set[Path] = set()
        self._skipped_paths: dict[str, list[Path]] = {code: [] for code in _NOTE_TEMPLATES}

    def accept_file(self, path: Path) -> bool:
        """Return whether to read the file `path`: it is neither a lock file nor already accepted.

        This applies to a file that is named directly too, since a shell expands *.xlsx to names.
        """
        if path.name.startswith(_LOCK_PREFIXES):
            self._skipped_paths["files_skipped"].append(path)
            return False
        file_id = _read_file_id(path)
        if file_id in self._accepted_ids:
            self._skipped_paths["repeated_files_skipped"].append(path)
            return False
        self._accepted_ids.add(file_id)
        self._accepted_paths.add(path)
        return True

    def select_files(self, matches: Sequence[Path]) -> list[Path]:
        """Return the files to read for `matches`, one directory or the matches of one pattern.

        A matched file is read whatever its suffix, but a file under a directory needs that of a
        table. They are in natural sort order. Raises `DataError` for a directory without a table.
        """
        directories = list(filter(Path.is_dir, matches))
        matched_files = set(matches).difference(directories)
        visited_ids: set[Hashable] = set()
        entries = [
            path
            for directory in directories
            for path in self._iter_visible_files(directory, visited_ids)
        ]
        candidates = [
            path
            for path in sorted({*matched_files, *entries}, key=_compute_natural_sort_key)
            if not (_is_documentation(path) or path.name.startswith(_LOCK_PREFIXES))
            # A broken link stays, so that opening it reports the missing table.
            and (path.is_file() or not path.exists())
        ]
        for suffixes in (_TABLE_SUFFIXES, _FALLBACK_SUFFIXES):
            tables = [
                path
                for path in candidates
                if path in matched_files or _split_file_name(path)[1] in suffixes
            ]
            if tables:
                break
        if not (tables or matched_files):
            raise DataError(
                "The directory {directory} contains no CSV, text, Excel or Parquet file.",
                code="empty_directory",
                directory=directories[0],
            )
        self._skipped_paths["files_skipped"] += {*matched_files, *entries}.difference(tables)
        return list(filter(self.accept_file, self._drop_other_formats(tables)))

    def build_notes(self) -> list[str]:
        """Return a note for each reason why files were skipped.

        Every file with the suffix of a table is named. Of the others, such as the checksum files
        that Spark writes, the first few are, and `details` lists them all.
        """
        notes = []
        for code, skipped_paths in self._skipped_paths.items():
            paths = set(skipped_paths)
            if code != "repeated_files_skipped":  # Another argument may have named the file.
                paths -= self._accepted_paths
            if not paths:
                continue
            tables = {path for path in paths if _split_file_name(path)[1]}
            names = [
                str(path)
                for group in (tables, paths - tables)
                for path in sorted(group, key=_compute_natural_sort_key)
            ]
            listed_names = format_list(names, len(tables) + _MAX_LISTED_OTHER_FILES)
            notes.append(_(_NOTE_TEMPLATES[code], code=code, names=listed_names))
        return notes

    def _iter_visible_files(self, directory: Path, visited_ids: set[Hashable]) -> Iterator[Path]:
        """Yield the visible files under `directory`, and record its hidden entries as skipped.

        Links are followed, except to a directory in `visited_ids`.
        """
        if (directory_id := _read_file_id(directory)) in visited_ids:
            if directory.is_symlink():
                self._skipped_paths["repeated_files_skipped"].append(directory)
            return
        visited_ids.add(directory_id)
        for path in sorted(directory.iterdir(), key=lambda path: (path.info.is_symlink(), path)):
            is_directory = path.info.is_dir()
            is_partition = is_directory and "=" in path.name  # Such as _year=2024.
            if path.name.startswith(_HIDDEN_PREFIXES) and not is_partition:
                self._skipped_paths["files_skipped"].append(path)
            elif is_directory:
                yield from self._iter_visible_files(path, visited_ids)
            else:
                yield path

    def _drop_other_formats(self, paths: Iterable[Path]) -> list[Path]:
        """Return `paths` with one of each set such as a.csv, a.csv.gz and a.xlsx."""
        groups: dict[Hashable, list[tuple[int, int, Path]]] = {}
        for path in paths:
            stem, suffix = _split_file_name(path)
            rank = _SUFFIXES.index(suffix) if suffix else 0
            key = (path.parent, stem) if suffix else path
            groups.setdefault(key, []).append((rank, len(path.name), path))
        preferred_paths = []
        for group in groups.values():
            preferred_path, *other_paths = (path for *_rank, path in sorted(group))
            preferred_paths.append(preferred_path)
            self._skipped_paths["other_formats_skipped"] += other_paths
        return preferred_paths


def _split_file_name(path: Path) -> tuple[str, str]:
    """Return ("a", "csv") for a.CSV or a.csv.gz. The suffix is "" unless it is a table's."""
    match = re.fullmatch(_FILE_NAME_PATTERN, path.name)
    return (match[1], match[2].lower()) if match else (path.name, "")


def _is_documentation(path: Path) -> bool:
    return re.fullmatch(_DOCUMENTATION_PATTERN, path.name) is not None


def _read_file_id(path: Path) -> Hashable:
    """Return a key that is equal for all paths of one file. Some file systems have no inodes."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _compute_natural_sort_key(path: Path) -> tuple[str, str]:
    """Return a key that sorts part2 before part10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), str(path)
