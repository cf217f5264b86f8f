"""The source for a polars `LazyFrame`, which is collected one batch at a time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from slopewise.errors import DataError
from slopewise.io.readers.array_conversion import wrap_polars_frame
from slopewise.io.readers.frames import apply_declared_dtype
from slopewise.io.readers.pandas_metadata import PandasMetadata
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import (
    Projection,
    RawBatch,
    Source,
    build_named_columns,
    compute_rows_per_batch,
    validate_column_count,
    validate_name_count,
)
from slopewise.io.readers.temporary_files import create_temporary_file

# These match the text of a query plan, which lists the last step first.
_UNORDERED_STEP_PATTERN = r"(?m)^\s*(\w+ JOIN|UNPIVOT|\w+\[maintain_order: false)"
_BRANCHING_STEP_PATTERN = r"(?m)^\s*(UNION|HCONCAT|MERGE)"
_SORT_STEP_PATTERN = r"(?m)^\s*SORT BY .*"
_UNREPEATABLE_EXPRESSION_PATTERN = r"\.(shuffle|sample|unique|value_counts|mode)\("


class LazySource(Source):
    """A polars `query`: the user's own, or a scan of `file`.

    `pandas_metadata` is the parsed JSON that pandas stored in `file`, if any.
    """

    def __init__(
        self, query: pl.LazyFrame, file: InputFile | None = None, pandas_metadata: Any = None
    ) -> None:
        names = None
        if file:
            names = file.read_options.names
            self.path = file.path
            self.name = file.name
            self.read_description = file.format
        metadata = PandasMetadata(pandas_metadata)
        with wrap_polars_errors(self.name):
            query = metadata.convert_periods(query)
            schema = query.collect_schema()
            if not file:
                query = self._materialize_if_unordered(query)
        validate_column_count(len(schema), self.name)
        validate_name_count(names, len(schema), self.name)
        columns = build_named_columns(names or schema.names())
        typed_columns = [
            apply_declared_dtype(column, pl.Series(dtype=dtype))
            for column, dtype in zip(columns, schema.dtypes(), strict=True)
        ]
        self.columns = metadata.annotate_columns(typed_columns)
        pairs = zip(schema, self.columns, strict=True)
        self._query = query.rename({old: new.name for old, new in pairs if old != new.name})

    def _materialize_if_unordered(self, query: pl.LazyFrame) -> pl.LazyFrame:
        """Return `query`, or a scan of its saved result if two runs may give different rows.

        Every pass must see the same rows in the same order. Sets `has_stable_order`, which says
        whether the user's own run of `query` has that order too.
        """
        plan = query.explain(optimized=False)
        unordered_step = re.search(_UNORDERED_STEP_PATTERN, plan)
        sort_step = re.search(_SORT_STEP_PATTERN, plan)  # Ties may come in any order.
        if not (unordered_step or sort_step or re.search(_UNREPEATABLE_EXPRESSION_PATTERN, plan)):
            return query
        self._result_path = create_temporary_file()  # The file lives as long as this attribute.
        query.sink_ipc(self._result_path)
        result = pl.scan_ipc(self._result_path, glob=False)
        if unordered_step:
            self.has_stable_order = _is_fully_sorted(result, plan[: unordered_step.start()])
        return result

    def limit_rows(self, max_rows: int) -> None:
        self._query = self._query.head(max_rows)

    def iter_head_batches(self, row_count: int) -> Iterator[RawBatch]:
        with wrap_polars_errors(self.name):
            frame = self._query.head(row_count + 1).collect()
        return self._split_into_batches([frame], row_count, 0)

    def iter_raw_batches(self, projection: Projection) -> Iterator[RawBatch]:
        batch_size = compute_rows_per_batch(len(projection.names))
        with wrap_polars_errors(self.name):
            frames = self._build_projected_query(projection).collect_batches(chunk_size=batch_size)
            yield from self._split_into_batches(frames, batch_size, 0)

    def _build_projected_query(self, projection: Projection) -> pl.LazyFrame:
        """Select the columns of `projection` by index, or the first column if it has none."""
        indices = {column.name: index for index, column in enumerate(self.columns)}
        return self._query.select(pl.nth([indices[name] for name in projection.names] or [0]))

    def _split_into_batches(
        self, frames: Iterable[pl.DataFrame], batch_size: int, row_offset: int
    ) -> Iterator[RawBatch]:
        """Yield `frames` in batches of at most `batch_size` rows, numbered after `row_offset`."""
        for frame in frames:
            for start in range(0, max(frame.height, 1), batch_size):
                rows = frame.slice(start, batch_size)
                row_numbers = range(row_offset + 1, row_offset + rows.height + 1)
                row_offset += rows.height
                yield wrap_polars_frame(rows, row_numbers, row_offset)


def _is_fully_sorted(result: pl.LazyFrame, final_steps: str) -> bool:
    """Return whether `final_steps`, the last steps of a plan, sort all of `result` without ties."""
    sort_step = re.search(_SORT_STEP_PATTERN, final_steps)
    if not sort_step or re.search(_BRANCHING_STEP_PATTERN, final_steps[: sort_step.start()]):
        return False
    key_names = set(re.findall(r'col\("(.*?)"\)', sort_step[0]))
    key_indices = [index for index, name in enumerate(result.collect_schema()) if name in key_names]
    if not key_indices or len(key_indices) < len(key_names):
        return True  # A key was dropped after the sort, so its ties cannot be seen.
    return not result.select(pl.nth(key_indices)).collect().is_duplicated().any()


@contextmanager
def wrap_polars_errors(name: str) -> Iterator[None]:
    """Convert a polars error or panic, or an `OSError`, to a `DataError` about source `name`."""
    try:
        yield
    except pl.exceptions.PanicException:
        raise DataError(
            "Cannot read {name}: it is damaged. Save it again.", code="damaged_file", name=name
        ) from None
    except (pl.exceptions.PolarsError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(
            "Cannot read {name}: {reason}", code="unreadable_file", name=name, reason=reason
        ) from None
