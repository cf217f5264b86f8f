"""Conversion of the paths, frames and arrays that the API accepts to a `Table`."""

import os
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from slopewise import kernel
from slopewise.api.type_aliases import ProgressCallback as ProgressCallback
from slopewise.errors import DataError, OptionError
from slopewise.i18n import _
from slopewise.io.array_table import ArrayTable, TableWithVectors
from slopewise.io.option_support import reject_table_options
from slopewise.io.schema import Column, Schema
from slopewise.io.table import Table
from slopewise.linalg.arrays import is_on_device, is_sparse
from slopewise.options import ReadOptions
lazy from slopewise.api.row_selection import select_rows
lazy from slopewise.backends.dask.cluster import DistributedFileTable
lazy from slopewise.backends.dask.collections import open_dask_collection
lazy from slopewise.io.cells.label_vectors import convert_to_labels
lazy from slopewise.io.opening import open_table
lazy from slopewise.io.readers.array_conversion import to_vector
lazy from slopewise.io.readers.formats import is_database_path
lazy from slopewise.io.readers.frames import to_column_array, validate_index_order

_DEFAULT_VECTOR_NAMES = {
    "target": "y",
    "weights": "weights",
    "cluster": "cluster",
    "cv_groups": "cv_groups",
    "cv_time": "cv_time",
    "by": "group",
}


def is_dask_collection(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def is_matrix(data: Any) -> bool:
    """Return whether `data` holds only numbers, with no column names."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is None
    if isinstance(data, list | tuple) and data:
        return not isinstance(data[0], str | os.PathLike | Mapping) and not hasattr(data[0], "read")
    return isinstance(data, Real | range) or is_sparse(data) or is_on_device(data)


def extract_vector_options(data: Any, option_values: dict[str, Any]) -> dict[str, Any]:
    """Replace each array in `option_values`, such as the weights, with a column name.

    Return the arrays that are not already columns of `data`, by that name.
    """
    reject_grouped_data(data)
    vectors: dict[str, Any] = {}
    for option in _DEFAULT_VECTOR_NAMES:
        values = option_values.get(option)
        if values is None:
            continue
        if option == "by" and _are_column_names(values):
            continue
        if option in ("cluster", "by"):
            option_values[option] = [
                _register_vector(data, option_values, option, vectors, labels)
                for labels in split_label_dimensions(values)
            ]
        elif not _is_name_list(values):
            option_values[option] = _register_vector(data, option_values, option, vectors, values)
    return vectors


def reject_grouped_data(data: Any) -> None:
    """Raise `DataError` if `data` is the result of a frame's `groupby` or `group_by`."""
    if type(data).__name__.endswith("GroupBy"):
        raise DataError(
            "A GroupBy is not a table. For a model of each group, call fit_groups(frame, target, "
            "by=...) with the frame itself.",
            code="grouped_data",
        )


def _is_name_list(values: Any) -> bool:
    """Return whether `values` is a list of one or two strings, too few to be one for each row."""
    is_short_list = isinstance(values, list | tuple) and 0 < len(values) <= 2
    return is_short_list and all(isinstance(value, str) for value in values)


def _are_column_names(values: Any) -> bool:
    """Return whether `values` is a list of strings that cannot be labels: they never repeat."""
    is_text = isinstance(values, list | tuple) and all(isinstance(value, str) for value in values)
    return is_text and len(set(values)) == len(values)


def validate_argument_order(data: Any, target: Any) -> None:
    """Raise `OptionError` if `data` and `target` are in the order that statsmodels takes."""
    if (target_width := _get_column_count(target)) is None:
        return
    if isinstance(data, str):
        is_swapped = "~" in data[1:] and target_width > 1
    elif (data_width := _get_column_count(data)) is None:
        is_vector = is_matrix(data) or len(getattr(data, "shape", ())) == 1
        # A bare column vector is a usual way to write the target, as in y.reshape(-1, 1).
        is_swapped = is_vector and (target_width > 1 or hasattr(target, "columns"))
    else:
        is_swapped = data_width == 1 < target_width
    if is_swapped:
        raise OptionError(
            "The arguments are in statsmodels' order, with the features or the table second. "
            'Call fit(X, y) or fit(table, "y ~ x"). If the second argument is the target, pass it '
            "as a vector.",
            code="swapped_arguments",
        )


def _get_column_count(values: Any) -> int | None:
    """Return the number of columns if `values` is two-dimensional, or else None."""
    if isinstance(values, list | tuple):
        return len(values[0]) if values and isinstance(values[0], list | tuple) else None
    shape: tuple[int, ...] = getattr(values, "shape", ())
    return shape[1] if len(shape) == 2 else None


def split_label_dimensions(clusters: Any) -> list[Any]:
    """Return the one or two columns, or column names, in `clusters`."""
    # Two items cannot be the labels of two rows: such a fit would have no standard errors.
    if isinstance(clusters, list | tuple) and len(clusters) <= 2:
        return list(clusters)
    if getattr(clusters, "shape", ())[1:] != (2,):
        return [clusters]
    if hasattr(clusters, "columns"):
        return [clusters[name] for name in clusters.columns]
    return list(clusters.T)


def _register_vector(
    data: Any, option_values: dict[str, Any], option: str, vectors: dict[str, Any], values: Any
) -> Any:
    """Return a column name for the `values` of `option`; add them to `vectors` if not in `data`."""
    if isinstance(values, str | Integral):
        return values
    # A column of `data` that was added again under another name would also be a feature.
    if source_column := _find_source_column(data, values):
        return source_column
    if hasattr(type(data), "reindex") and hasattr(type(values), "reindex"):
        validate_index_order(data, values, _("The {role}", role=option))

    name = _DEFAULT_VECTOR_NAMES[option]
    series_name = getattr(values, "name", None) if hasattr(values, "to_frame") else None
    if option == "target" and isinstance(series_name, str) and series_name:
        name = series_name
    used_names = [*map(str, get_column_names(data)), *vectors]
    if option_values.get("names") is not None:
        used_names.extend(option_values["names"])
    while name in used_names or (is_matrix(data) and name[0] == "x" and name[1:].isdecimal()):
        name += "′"
    vectors[name] = _encode_group_labels(values) if option in ("cluster", "cv_groups") else values
    return name


def to_table(
    data: Any,
    vectors: Mapping[str, Any],
    read_options: ReadOptions,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
    known_schema: Schema | None = None,
) -> Table:
    """Return the rows of `data` that `read_options` select, with `vectors` as further columns.

    `scheduler` is the address of a Dask cluster that is to read the table. `known_schema` is that
    of the model that is to predict its rows.
    """
    reject_grouped_data(data)
    if read_options.na and (
        is_matrix(data) or (is_dask_collection(data) and not hasattr(data, "columns"))
    ):
        raise OptionError(
            "--na applies only to files and frames. In a matrix, replace the missing-value codes "
            "with NaN first.",
            code="na_requires_table",
        )
    if is_matrix(data) or (is_dask_collection(data) and not hasattr(data, "map_partitions")):
        reject_table_options(read_options, _("a matrix"))
    elif is_dask_collection(data):
        reject_table_options(read_options, _("the Dask frame"), ["transpose", "max_rows"])
    elif vectors:
        reject_table_options(read_options, _("a table with separate arrays"), ["max_rows"])
    table: Table
    if is_dask_collection(data):
        table = open_dask_collection(data, vectors, read_options, scheduler)
    elif is_matrix(data):
        table = ArrayTable(data, vectors, read_options.names)
    else:
        source = _coerce_to_frame(data, is_feature=bool(vectors))
        table = open_table(source, read_options, progress=progress, known_schema=known_schema)
        if vectors:
            table = TableWithVectors(table, vectors)
    if not table.paths:
        reject_table_options(read_options, table.name, ["query"])
    kernel.start_call((table.row_count or 0) * len(table.columns))
    if read_options.where:
        table = select_rows(table, read_options.where, known_schema)
    if scheduler is None or table.is_distributed:
        return table
    if vectors or not table.paths or any(map(is_database_path, table.paths)):
        raise OptionError(
            "--scheduler needs files that the workers can read, or a Dask collection.",
            code="scheduler_requires_files",
        )
    return DistributedFileTable(table, scheduler)


def get_column_names(frame: Any) -> list[Any]:
    """Return the column names of a frame of any library; an empty list if it has none."""
    if hasattr(type(frame), "collect_schema"):
        return list(frame.collect_schema())
    if isinstance(frame, Mapping):
        return list(frame)
    return list(getattr(frame, "column_names", None) or getattr(frame, "columns", ()))


def _find_source_column(frame: Any, values: Any) -> str | None:
    """Return the name of the column of `frame` from which `values` were taken, or None."""
    if isinstance(frame, Mapping):
        return next((str(name) for name, column in frame.items() if column is values), None)
    if is_dask_collection(frame) != is_dask_collection(values) or hasattr(type(frame), "collect"):
        return None
    names = get_column_names(frame)
    if hasattr(frame, "column_names"):  # An Arrow array has no name.
        candidates = (name for name in names if type(frame[name]) is type(values))
        return next((name for name in candidates if frame[name].equals(values)), None)
    name = getattr(values, "name", None)
    if names.count(name) != 1 or not hasattr(values, "to_frame"):
        return None
    if is_dask_collection(frame):
        is_same_column = frame[name].__dask_keys__() == values.__dask_keys__()
    else:
        is_same_column = type(frame[name]) is type(values) and values.equals(frame[name])
    return str(name) if is_same_column else None


def _coerce_to_frame(data: Any, is_feature: bool) -> Any:
    """Convert a structured array, or a series that `is_feature`, to a dict of columns."""
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    is_series = hasattr(type(data), "to_frame") and not hasattr(data, "columns")
    return {str(data.name or "x1"): data} if is_series and is_feature else data


def _encode_group_labels(labels: Any) -> Any:
    """Return group `labels` of any type as numbers, with NaN for a missing label."""
    if is_dask_collection(labels) or is_on_device(labels):
        return labels
    column = np.ravel(labels) if getattr(labels, "ndim", 1) > 1 else labels
    vector = to_vector(to_column_array("cluster", column))
    if type(vector) is np.ndarray and vector.dtype.kind in "biuf":
        return vector
    codes = convert_to_labels(vector, Column("cluster", "text", levels=("NA",))).codes
    return np.where(codes < 0, np.nan, codes)
