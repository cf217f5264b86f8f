"""Sources for in-memory frames, dicts and records. Numeric columns are viewed, not copied."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
lazy import polars as pl

from slopewise.concurrency.threads import get_thread_count
from slopewise.errors import DataError
from slopewise.io.cells.vectors import Vector
from slopewise.io.readers.array_conversion import (
    detect_library,
    format_level,
    is_number_object,
    to_series,
    to_vector,
)
from slopewise.io.readers.source import (
    Projection,
    RawBatch,
    Source,
    build_named_columns,
    compute_rows_per_batch,
    validate_column_count,
)
from slopewise.io.schema import Column, ColumnForm
from slopewise.text import format_count, quote_text
lazy from slopewise.io.readers.pandas_metadata import PandasMetadata

_NESTED_TYPES = (list, dict, set, np.ndarray)


class FrameSource(Source):
    """Columns of equal length, each a polars series, a pandas array, a NumPy array or a list."""

    def __init__(self, headers: Sequence[Any], arrays: Sequence[Any], row_count: int) -> None:
        validate_column_count(len(headers), self.name)
        columns = build_named_columns(headers)
        self.columns = tuple(map(apply_declared_dtype, columns, arrays, strict=True))
        self.arrays = {column.name: array for column, array in zip(columns, arrays, strict=True)}
        self.row_count = self.progress_total = row_count

    def iter_raw_batches(self, projection: Projection) -> Iterator[RawBatch]:
        # Views take no memory, so batches can be larger, which amortizes each column's overhead.
        min_size = compute_rows_per_batch(len(projection.names))
        balanced_size = math.ceil(self.progress_total / (2 * get_thread_count()))
        return self._iter_batches_of_size(min(max(balanced_size, min_size), 4 * min_size))

    def iter_head_batches(self, row_count: int) -> Iterator[RawBatch]:
        return self._iter_batches_of_size(row_count)

    def _iter_batches_of_size(self, batch_size: int) -> Iterator[RawBatch]:
        """Yield at least one batch. A column is converted only when it is requested."""
        for start in range(0, max(self.progress_total, 1), batch_size):
            rows = slice(start, min(start + batch_size, self.progress_total))
            get_vector = partial(self._build_vector, rows)
            get_cells = partial(self._build_frame, rows)
            yield RawBatch(range(start + 1, rows.stop + 1), get_vector, get_cells, rows.stop)

    def _slice_column(self, rows: slice, name: str) -> Any:
        array = self.arrays[name]
        length = rows.stop - rows.start
        if length == self.row_count:
            return array
        return array.slice(rows.start, length) if detect_library(array) == "polars" else array[rows]

    def _build_vector(self, rows: slice, name: str) -> Vector:
        return to_vector(self._slice_column(rows, name))

    def _build_frame(self, rows: slice) -> pl.DataFrame:
        columns = [to_series(self._slice_column(rows, name)).alias(name) for name in self.arrays]
        return pl.DataFrame(columns)


def build_frame_source(frame: Any) -> FrameSource:
    """Return a source for a pandas, polars or Arrow frame, a dict of columns or a list of dicts.

    A pandas series is read like a dict. Raises `DataError` for any other type.
    """
    library = detect_library(frame)
    if library == "pandas" and frame.ndim == 2:
        return _build_source_from_pandas(frame)
    if library == "polars" and hasattr(frame, "get_columns"):
        return FrameSource(frame.columns, frame.get_columns(), frame.height)
    if isinstance(frame, Mapping) or (library == "pandas" and hasattr(frame, "items")):
        return _build_source_from_columns(dict(frame.items()))
    if isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame):
        names = dict.fromkeys(name for row in frame for name in row)
        columns = {name: [row.get(name) for row in frame] for name in names}
        return _build_source_from_columns(columns)
    if hasattr(frame, "__arrow_c_stream__"):
        return _build_source_from_arrow(frame)
    raise DataError(
        "A {type_name} is not a table. Give a path, a polars, pandas or Arrow frame, a dict of "
        "columns or a list of dicts.",
        code="unsupported_data_type",
        type_name=type(frame).__name__,
    )


def _build_source_from_pandas(frame: Any) -> FrameSource:
    """Return the columns of `frame`, then each named index level that no column shadows."""
    items = list(frame.items())
    headers = {str(header).strip() for header, _column in items}
    for level, name in enumerate(frame.index.names):
        if name is not None and str(name).strip() not in {"", *headers}:
            items.append((name, frame.index.get_level_values(level)))
    arrays = [
        column.to_numpy() if isinstance(column.dtype, np.dtype) else _get_extension_array(column)
        for _header, column in items
    ]
    source = FrameSource([header for header, _column in items], arrays, len(frame))
    levels = (column._replace(is_index_level=True) for column in source.columns[frame.shape[1] :])
    source.columns = (*source.columns[: frame.shape[1]], *levels)
    return source


def _get_extension_array(values: Any) -> Any:
    """Return the array of pandas `values`, or a polars series for a type that pandas cannot use."""
    array = getattr(values, "array", values)
    return pl.Series(array.__arrow_array__()) if "_view[" in array.dtype.name else array


def _build_source_from_arrow(frame: Any) -> FrameSource:
    """Import an Arrow C stream through polars. A pyarrow table keeps its pandas metadata."""
    try:
        polars_frame = pl.DataFrame(frame)
        source = build_frame_source(polars_frame)
    except pl.exceptions.PolarsError as error:
        raise DataError(
            "Cannot read the table: {reason} Cast that column, or leave it out.",
            code="unreadable_frame",
            reason=str(error).partition("\n")[0].partition(" Hint")[0],
        ) from None
    if detect_library(frame) == "pyarrow" and hasattr(frame, "columns"):
        metadata = PandasMetadata(frame.schema.pandas_metadata)
        source = build_frame_source(metadata.convert_periods(polars_frame.lazy()).collect())
        source.columns = apply_arrow_levels(metadata.annotate_columns(source.columns), frame)
    return source


def _build_source_from_columns(columns: Mapping[Any, Any]) -> FrameSource:
    """Return a source for `columns`, of equal length. A scalar is repeated on every row."""
    pandas_series = [
        (name, values) for name, values in columns.items() if hasattr(type(values), "reindex")
    ]
    for name, series in pandas_series[1:]:
        validate_index_order(pandas_series[0][1], series, quote_text(str(name)))
    arrays = {
        name: to_column_array(name, values)
        for name, values in columns.items()
        if _is_array_like(values)
    }
    row_count = max(map(len, arrays.values()), default=1 if columns else 0)
    for name, array in arrays.items():
        if len(array) != row_count:
            raise DataError(
                "Column {name} has {values}, but another has {row_count:,}. Give columns of equal "
                "length.",
                code="length_mismatch",
                name=quote_text(str(name)),
                values=format_count(len(array), "value"),
                row_count=row_count,
            )
    broadcast_arrays = [
        arrays[name] if name in arrays else [value] * row_count for name, value in columns.items()
    ]
    return FrameSource(list(columns), broadcast_arrays, row_count)


def validate_index_order(reference: Any, series: Any, name: str) -> None:
    """Raise `DataError` if the pandas index of `series` is a permutation of that of `reference`.

    Values are matched by position, so a permuted index almost certainly indicates a mistake.
    """
    expected, actual = reference.index, series.index
    if len(expected) == len(actual) and not expected.equals(actual) and actual.isin(expected).all():
        raise DataError(
            "{name} has the same row labels as the table, but in another order. To match them "
            "by label, pass it as .reindex(table.index); by position, as .to_numpy().",
            code="index_order_mismatch",
            name=name,
        )


def _is_array_like(value: Any) -> bool:
    is_sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return is_sized and not isinstance(value, str | bytes)


def to_column_array(name: Any, values: Any) -> Any:
    """Return the one-dimensional `values` of column `name` as a type that `FrameSource` holds."""
    if getattr(values, "ndim", 1) > 1:
        raise DataError(
            "Column {name} must be one-dimensional; got {ndim} dimensions.",
            code="invalid_shape",
            name=quote_text(str(name)),
            ndim=values.ndim,
        )
    match detect_library(values):
        case "pandas":
            return _get_extension_array(values)
        case "pyarrow":
            return pl.Series(values)
        case "polars" | "numpy":
            return values
        case _:
            return list(values)


def apply_declared_dtype(column: Column, array: Any) -> Column:
    """Return `column`, marked as nested or categorical if `array` has such a type.

    Other types are inferred later, from the column's vectors.
    """
    if isinstance(array, np.ndarray | list):
        has_objects = isinstance(array, list) or array.dtype.kind == "O"
        is_nested = has_objects and any(isinstance(value, _NESTED_TYPES) for value in array[:100])
        return column._replace(kind="text", form="nested") if is_nested else column
    dtype = array.dtype
    is_polars_nested = hasattr(dtype, "is_nested") and dtype.is_nested()
    if is_polars_nested or getattr(dtype, "type", None) in (list, dict):
        return column._replace(kind="text", form="nested")
    categories = getattr(dtype, "categories", None)
    if categories is None:
        return column
    if callable(categories) or type(dtype).__name__ == "Categorical":  # polars declares no order.
        return apply_declared_levels(column, sorted(array.drop_nulls().unique()))
    return apply_declared_levels(column, list(categories))


def apply_declared_levels(column: Column, categories: Sequence[Any]) -> Column:
    """Return `column` as a declared categorical whose levels are `categories`, in that order."""
    levels = tuple(dict.fromkeys(filter(None, map(format_level, categories))))
    form: ColumnForm = "numbered" if categories and all(map(is_number_object, categories)) else ""
    return column._replace(kind="text", form=form, levels=levels, is_declared=True)


def apply_arrow_levels(columns: Sequence[Column], arrow_table: Any) -> tuple[Column, ...]:
    """Return `columns` with the order of levels that `arrow_table` declares, which polars drops."""
    ordered_columns = list(columns)
    for index, array in enumerate(arrow_table.columns):
        is_dictionary = hasattr(array.type, "ordered")
        # Unless a dictionary is ordered or pandas wrote it, its order is that of first occurrence.
        if not (is_dictionary and (array.type.ordered or arrow_table.schema.pandas_metadata)):
            continue
        value_type = array.type.value_type
        if value_type.num_fields or hasattr(value_type, "storage_type"):
            continue  # Such as intervals, which polars stores as structs.
        chunks = getattr(array, "chunks", [array])
        levels = [level for chunk in chunks for level in chunk.dictionary.tolist()]
        ordered_columns[index] = apply_declared_levels(columns[index], levels)
    return tuple(ordered_columns)
