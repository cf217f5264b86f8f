"""The caches of converted rows that save a `TypedTable` from reading and parsing them again."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from slopewise.io.batch import Batch
from slopewise.io.schema import ColumnKind, ColumnTypes

_RETAINED_SIZE_FACTOR = 8
"""Within `retain_batches`, a cache holds this many times more rows: about 64 MB."""

_retention_scope: ContextVar[ExitStack | None] = ContextVar("retention_scope", default=None)


@contextmanager
def retain_batches() -> Iterator[None]:
    """Let each `BatchCache` hold a larger table until the block ends, for an expected second pass.

    A fit keeps its table alive, so the rows must not stay cached after that.
    """
    with ExitStack() as scope, _retention_scope.set(scope):
        yield


class HeadColumnCache:
    """The columns of a table's first rows, each converted at most once to each kind."""

    def __init__(self) -> None:
        self._columns: dict[tuple[str, ColumnKind], Any] = {}

    def read_batch(
        self, column_types: ColumnTypes, convert_columns: Callable[[ColumnTypes], Batch]
    ) -> Batch:
        """Return a batch of `column_types`, calling `convert_columns` for those not cached."""
        uncached_types = {
            name: kind for name, kind in column_types.items() if (name, kind) not in self._columns
        }
        converted = convert_columns(uncached_types)
        numbers, labels = {}, {}
        for name, kind in column_types.items():
            if name in uncached_types:
                new_columns = converted.labels if kind == "text" else converted.numbers
                self._columns[name, kind] = new_columns[name]
            if kind == "text":
                labels[name] = self._columns[name, kind]
            else:
                numbers[name] = self._columns[name, kind]
        return Batch(converted.row_numbers, numbers, labels, unparsed_mask=converted.unparsed_mask)


class BatchCache:
    """The batches of the last complete pass over a table, if they have few enough rows."""

    def __init__(self) -> None:
        self._last_pass: tuple[ColumnTypes, list[Batch]] | None = None

    def get_batches(self, column_types: ColumnTypes) -> list[Batch] | None:
        """Return the cached batches with only `column_types`, or None if any column is absent."""
        if self._last_pass is None:
            return None
        cached_types, batches = self._last_pass
        if column_types.items() <= cached_types.items():
            return [_select_batch_columns(batch, column_types) for batch in batches]
        return None

    def record_batches(
        self, batches: Iterable[Batch], column_types: ColumnTypes, max_rows: int
    ) -> Iterator[Batch]:
        """Yield `batches`, then cache them unless they have more than `max_rows` rows in total."""
        scope = _retention_scope.get()
        capacity = max_rows * (_RETAINED_SIZE_FACTOR if scope else 1)
        recorded: list[Batch] = []
        row_count = 0
        for batch in batches:
            row_count += len(batch)
            if row_count <= capacity:
                recorded.append(batch)
            else:
                recorded.clear()
            yield batch
        self._last_pass = (dict(column_types), recorded) if recorded else None
        if scope and row_count > max_rows:
            scope.callback(self._clear_batches)

    def _clear_batches(self) -> None:
        self._last_pass = None


def _select_batch_columns(batch: Batch, column_types: ColumnTypes) -> Batch:
    """Return a view of `batch` with only the columns in `column_types`."""
    numbers = {name: batch.numbers[name] for name in column_types if name in batch.numbers}
    labels = {name: batch.labels[name] for name in column_types if name in batch.labels}
    return Batch(batch.row_numbers, numbers, labels, unparsed_mask=batch.unparsed_mask)
