"""The interface of every source of rows: a file, a frame, arrays or a Dask collection."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from slopewise.errors import DataError
from slopewise.i18n import N_, _
from slopewise.io.batch import Batch
from slopewise.io.names import match_name, split_name_list
from slopewise.io.schema import Column, Schema
from slopewise.io.schema import ColumnKind as ColumnKind
from slopewise.io.schema import ColumnTypes as ColumnTypes
from slopewise.text import format_list, format_suggestion, quote_text

PartitionReader = Callable[[], Iterator[Batch]]
"""Reads one partition from its start on each call. It can be pickled and sent to a worker."""


class SchemaChangedError(Exception):
    """Later rows contradict the inferred schema. The caller must restart with `table`."""

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.table = table


class Table(ABC):
    """Typed columns whose rows can be read any number of times, always in the same order."""

    columns: tuple[Column, ...]
    default_name = N_("the table")
    """The `name` of a table that does not set one."""
    paths: tuple[Path, ...] = ()
    path_arguments: tuple[str, ...] = ()
    """The files, directories or patterns as the user gave them, if a command can repeat them."""
    file_notes: tuple[str, ...] = ()
    """The notes that name the files which a directory or pattern holds, but which were skipped."""
    has_header: bool = True
    row_count: int | None = None
    """The number of rows, where that is known without reading them."""
    read_description: str = ""
    """A one-line description of how a file was read."""
    is_matrix: bool = False
    """Whether all columns are features, so that none is excluded for its name or missing values."""
    is_sparse: bool = False
    is_distributed: bool = False
    has_stable_order: bool = True
    """False if the row order is nondeterministic, so that rows cannot be matched by position."""
    vectors: Mapping[str, Any] = {}
    """The columns that the user passed as separate arrays, such as the target."""

    @abstractmethod
    def read_head(self, column_types: ColumnTypes) -> Batch:
        """Return the first rows, cheaply. If they are all the rows, `row_count` is then set."""

    @abstractmethod
    def list_partitions(
        self, column_types: ColumnTypes, *, cells: bool = False
    ) -> Sequence[PartitionReader]:
        """Return a reader for each consecutive partition, which reads `column_types`.

        With `cells`, each batch also has its `source_frame`.
        """

    def iter_batches(self, column_types: ColumnTypes, *, cells: bool = False) -> Iterator[Batch]:
        """Yield the batches of all partitions, in order."""
        for read_partition in self.list_partitions(column_types, cells=cells):
            yield from read_partition()

    def reduce_partitions[T](
        self,
        column_types: ColumnTypes,
        function: Callable[[int, Iterator[Batch]], T],
        merge: Callable[[T, T], T],
    ) -> T:
        """Call `function(index, batches)` for each partition, and `merge` the results in order.

        Only a table that `is_distributed` implements this.
        """
        raise NotImplementedError

    @abstractmethod
    def get_schema(self, names: Iterable[str]) -> Schema:
        """Return how the columns `names` were read. A column that it omits holds plain numbers."""

    def with_schema(self, schema: Schema) -> Table:
        """Return a table that reads the columns of `schema` as specified, without inference.

        By default this is the table itself, whose types are fixed.
        """
        return self

    def build_notes(self, column_types: ColumnTypes) -> list[str]:
        """Return the notes on how these columns were read. Call it after a complete pass."""
        return []

    def build_column_advice(self, name: str) -> str:
        """Return sentences with the options under which `name` would be a column, or ""."""
        return ""

    @cached_property
    def name(self) -> str:
        return _(self.default_name)

    def describe_location(self, row_number: int) -> str:
        """Describe one of `Batch.row_numbers` for the user, as in "line 12" or "row 11"."""
        return _("row {number:,}", number=row_number)

    def validate_unchanged(self) -> None:
        """Raise `DataError` if the source has detectably changed since it was opened."""
        return

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    def find_column(self, name: str) -> Column:
        """Return the column that `name` matches, by the rule of `match_name`.

        Raise `DataError` if no column matches, or several do.
        """
        columns = {column.name: column for column in self.columns}
        return columns[self.resolve_name(name, columns)]

    def resolve_names(self, texts: Iterable[str]) -> tuple[str, ...]:
        """Return the distinct columns that `texts` name. Each may be a comma-separated list."""
        names = dict.fromkeys(self.column_names)
        items = (item for text in texts for item in split_name_list(text, names))
        return tuple(dict.fromkeys(self.resolve_name(item, names) for item in items))

    def resolve_name(self, text: str, candidates: Collection[str]) -> str:
        """Return the name among `candidates` that `text` matches, or raise `DataError`."""
        if (name := match_name(text, candidates)) is not None:
            return name
        raise DataError(
            "There is no column {column} in {table}.{suggestion} Its columns are {names}.{advice}",
            code="column_not_found",
            column=quote_text(text),
            table=self.name,
            suggestion=format_suggestion(text, candidates),
            names=format_list(map(quote_text, self.column_names), 12),
            advice=self.build_column_advice(text),
        )


class TableWrapper(Table):
    """A table that delegates to `inner`, except where a subclass overrides it.

    The flags `is_matrix`, `is_sparse`, `is_distributed` and `has_stable_order`, and `vectors`, are
    not copied: a subclass sets its own.
    """

    def __init__(self, inner: Table) -> None:
        self.inner = inner
        self.columns = inner.columns
        self.row_count = inner.row_count
        self.name = inner.name
        self.paths = inner.paths
        self.path_arguments = inner.path_arguments
        self.file_notes = inner.file_notes
        self.read_description = inner.read_description
        self.has_header = inner.has_header

    @abstractmethod
    def wrap_table(self, inner: Table) -> Table:
        """Return an equivalent wrapper around `inner`."""

    @contextmanager
    def wrap_schema_changes(self) -> Iterator[None]:
        """Re-raise any `SchemaChangedError` from the block with its table wrapped."""
        try:
            yield
        except SchemaChangedError as error:
            raise SchemaChangedError(self.wrap_table(error.table)) from None

    def read_head(self, column_types: ColumnTypes) -> Batch:
        """Return the head of `inner`. A `SchemaChangedError` carries the wrapped table."""
        with self.wrap_schema_changes():
            return self.inner.read_head(column_types)

    def list_partitions(
        self, column_types: ColumnTypes, *, cells: bool = False
    ) -> Sequence[PartitionReader]:
        return self.inner.list_partitions(column_types, cells=cells)

    def get_schema(self, names: Iterable[str]) -> Schema:
        """Return the schema of those `names` that `inner` has."""
        inner_names = {column.name for column in self.inner.columns}
        return self.inner.get_schema(name for name in names if name in inner_names)

    def with_schema(self, schema: Schema) -> Table:
        return self.wrap_table(self.inner.with_schema(schema))

    def build_notes(self, column_types: ColumnTypes) -> list[str]:
        return self.inner.build_notes(column_types)

    def build_column_advice(self, name: str) -> str:
        return self.inner.build_column_advice(name)

    def describe_location(self, row_number: int) -> str:
        return self.inner.describe_location(row_number)

    def validate_unchanged(self) -> None:
        self.inner.validate_unchanged()
