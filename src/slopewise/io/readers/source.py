"""`Source`, the interface of every reader: named columns, in batches of unconverted cells."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from slopewise.errors import DataError
from slopewise.i18n import N_, _
from slopewise.io.cells.values import strip_cell
from slopewise.io.cells.vectors import Vector, factorize_text, sample_evidence_cells
from slopewise.io.labels import Labels
from slopewise.io.schema import Column, normalize_alphanumeric
from slopewise.text import format_count, format_list, quote_text
from slopewise.thresholds import get_thresholds

MAX_COLUMNS = 100_000
_MAX_ADVICE_ROWS = 1_000
# The names that pandas and Dask give to a stored index.
_INDEX_NAME_PATTERN = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d)?")

type RowNumbers = range | NDArray[np.int64]
"""The 1-based number of each row in its source. In a text file, its line number."""

type FrameGetter = Callable[[], pl.DataFrame]
"""An alias, since a named tuple evaluates its field types, which would import polars."""


class RawBatch(NamedTuple):
    """Consecutive rows of a source, before their cells are converted."""

    row_numbers: RowNumbers
    get_vector: Callable[[str], Vector]
    """Returns the column with a given name."""
    get_cells: FrameGetter
    """Returns the columns as a polars frame."""
    progress: int = 0
    """How much of `Source.progress_total` has been read."""
    short_rows: Mapping[int, int] = {}
    """Maps the number of each row with too few fields to the number of columns that it fills."""
    is_last: bool = False


class Projection(NamedTuple):
    """The columns that a pass reads. A source may return more."""

    names: Sequence[str]
    numeric_names: Sequence[str] = ()
    """The columns that the source may return already parsed as numbers."""
    columns: Mapping[str, Column] = {}
    """The notation of those columns. Their separators may be resolved during the pass."""
    code_names: Container[str] = ()
    """Those of them that must stay text if a cell may be zero-padded, as 02139 is."""


class Source(ABC):
    """One file or frame."""

    columns: tuple[Column, ...]
    """The names and any declared types. `TypedTable` infers the rest."""
    path: Path | None = None
    has_header = True
    has_stable_order = True
    is_grid = False
    """Whether it is a text file or sheet, which may have total rows among its data."""
    separator: str | None = None
    cell_samples: Mapping[str, Sequence[str]] = {}
    """A few cells of each column, if they are available before any batch is read."""
    row_count: int | None = None
    progress_total = 0
    """The size in the unit of progress, which is bytes or rows."""
    has_line_numbers = False
    """Whether its row numbers are the line numbers of a text file."""
    is_transposed = False
    """Whether its row numbers are the numbers of columns in the file or frame."""
    is_filtered = False
    """Whether it has only the rows that `--where` keeps."""
    read_description = ""

    @abstractmethod
    def iter_raw_batches(self, projection: Projection) -> Iterator[RawBatch]:
        """Yield every row in order, with at least the columns of `projection`."""

    def iter_head_batches(self, row_count: int) -> Iterator[RawBatch]:
        """Yield all columns from the first row on. The caller stops after about `row_count`."""
        return self.iter_raw_batches(Projection([column.name for column in self.columns]))

    def iter_evidence_cells(self, names: Sequence[str]) -> Iterator[dict[str, dict[str, int]]]:
        """Yield, for each batch, counts of the cells that reveal each text column's notation."""
        for batch in self.iter_raw_batches(Projection(names)):
            vectors = ((name, batch.get_vector(name)) for name in names)
            yield {
                name: sample_evidence_cells(vector)
                for name, vector in vectors
                if not isinstance(vector, np.ndarray)
            }

    def iter_distinct_cells(self, name: str) -> Iterator[str]:
        """Yield the distinct cells of column `name` in each batch that stores it as text."""
        for batch in self.iter_raw_batches(Projection([name])):
            if not isinstance(vector := batch.get_vector(name), np.ndarray):
                yield from Labels(*factorize_text(vector)).count_levels()

    def is_declared_text(self, name: str) -> bool:
        """Return whether column `name` could have had a numeric type, so text is deliberate."""
        return not self.is_grid

    def limit_rows(self, max_rows: int) -> None:
        """Read only the first `max_rows` rows from now on. Only a lazy source implements this."""
        raise NotImplementedError

    def build_column_advice(self, name: str) -> str:
        """Return sentences with the options under which `name` would be a column, or "".

        `--transpose` is advised if exactly one of the first rows starts with `name`.
        """
        if len(self.columns) < 2 or self.is_transposed:
            return ""
        row_count = min(compute_rows_per_batch(len(self.columns)), _MAX_ADVICE_ROWS)
        batch = next(self.iter_head_batches(row_count), None)
        if not batch or isinstance(vector := batch.get_vector(self.columns[0].name), np.ndarray):
            return ""
        codes, cells = factorize_text(vector)
        key = normalize_alphanumeric(name)
        matches = [
            code for code, cell in enumerate(cells) if key and normalize_alphanumeric(cell) == key
        ]
        if np.isin(codes, matches).sum() != 1:
            return ""
        return _(
            " A row starts with {name}. If the variables lie in rows, give --transpose.",
            name=quote_text(cells[matches[0]]),
        )

    def get_encoding(self) -> str | None:
        """Return the encoding of a text file, as detected from the bytes read so far."""
        return None

    @cached_property
    def name(self) -> str:
        return _("the table")

    def describe_location(self, row_number: int) -> str:
        """Return `row_number` as "line 12" or "row 12"."""
        if self.is_transposed:
            return _("column {number:,}", number=row_number)
        if self.has_line_numbers:
            return _("line {number:,}", number=row_number)
        return _("row {number:,}", number=row_number)

    def describe_locations(self, row_numbers: Iterable[int]) -> str:
        return format_list(map(self.describe_location, row_numbers), 4)

    def build_notes(self) -> list[str]:
        """Return notes for the user about the rows read so far."""
        return []

    def split_into_partitions(self) -> Sequence[Source]:
        """Return consecutive partitions that separate workers can read."""
        return [self]


def build_unsupported_format_error(
    name: str, description: str, remedy: str = N_("Save the table as CSV or Parquet.")
) -> DataError:
    """Return the error for file `name`. `description` and `remedy` are translated here."""
    return DataError(
        "{name} is {description}, which cannot be read as a table. {remedy}",
        code="unsupported_format",
        name=name,
        description=_(description),
        remedy=_(remedy),
    )


def compute_rows_per_batch(column_count: int) -> int:
    """Return the batch size in rows. Its lower bound amortizes the overhead of each column."""
    return max(get_thresholds().batch_cells // max(column_count, 1), 256)


def validate_column_count(column_count: int, source_name: str) -> None:
    """Raise `DataError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise DataError(
            "There are {column_count:,} columns in {name}, and the limit is {max_columns:,}. If "
            "its rows and columns are swapped, give --transpose.",
            code="too_many_columns",
            column_count=column_count,
            name=source_name,
            max_columns=MAX_COLUMNS,
        )


def validate_name_count(names: Sequence[str] | None, column_count: int, source_name: str) -> None:
    """Raise `DataError` if the user gave `names`, but not `column_count` of them."""
    if names and len(names) != column_count:
        raise DataError(
            "--names gives {names}, but {name} has {columns}. Give one name for each.",
            code="name_count_mismatch",
            names=format_count(len(names), "name"),
            name=source_name,
            columns=format_count(column_count, "column"),
        )


def build_named_columns(headers: Sequence[Any]) -> tuple[Column, ...]:
    """Return columns with normalized, unique names: a second "a" is "a_2", a blank third "x3"."""
    names = [unicodedata.normalize("NFC", strip_cell(str(header))) for header in headers]
    if all(names) and len(set(names)) == len(names):
        return tuple(
            Column(name, is_index=bool(_INDEX_NAME_PATTERN.fullmatch(name))) for name in names
        )
    # A generated name must not collide with a real one, even if case and punctuation are ignored.
    reserved_keys = set(map(normalize_alphanumeric, names))
    seen_names = set()
    last_suffixes: dict[str, int] = {}
    columns = []
    for column_number, name in enumerate(names, 1):
        unique_name = stem = name or f"x{column_number}"
        if not name or name in seen_names:
            while normalize_alphanumeric(unique_name) in reserved_keys:
                last_suffixes[stem] = last_suffixes.get(stem, 1) + 1
                unique_name = f"{stem}_{last_suffixes[stem]}"
            reserved_keys.add(normalize_alphanumeric(unique_name))
        seen_names.add(name)
        is_index = bool(_INDEX_NAME_PATTERN.fullmatch(name)) or (column_number == 1 and not name)
        columns.append(Column(unique_name, is_index=is_index))
    return tuple(columns)
