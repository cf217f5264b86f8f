"""Conversion of the API's data and its several targets to a table and the targets' names."""

from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from slopewise.api.inputs import (
    ProgressCallback,
    extract_vector_options,
    get_column_names,
    is_dask_collection,
    is_matrix,
    to_table,
)
from slopewise.compatibility import parse_compatible_options
from slopewise.errors import DataError, OptionError
from slopewise.i18n import _
from slopewise.io.array_table import as_numeric_array
from slopewise.io.table import Table
from slopewise.linalg.arrays import is_sparse, to_host
from slopewise.options import FitOptions, OutputOptions, ReadOptions
from slopewise.text import quote_text


class TargetInputs(NamedTuple):
    table: Table
    names: tuple[str, ...]
    """The targets, which are columns of `table`."""
    matrix: Any
    """The targets' values as one array, if `table` is a matrix in memory too. Otherwise None."""
    options: FitOptions
    read_options: ReadOptions
    output_options: OutputOptions


def open_targets(
    data: Any, targets: Any, option_values: dict[str, Any], progress: ProgressCallback | None
) -> TargetInputs:
    """Validate `option_values`, and open `data` with `targets`: names, a frame or a matrix."""
    vectors = extract_vector_options(data, option_values)
    options, read_options, output_options = parse_compatible_options(option_values)
    used_names = {*map(str, get_column_names(data)), *vectors, *(read_options.names or ())}
    names: list[str] = []
    matrix = None
    if (texts := _list_column_names(targets)) is None:
        if labels := get_column_names(targets):
            _validate_distinct(labels)
            columns = [(label, targets[label]) for label in labels]
        else:
            matrix = _as_target_matrix(targets)
            columns = [(f"y{index + 1}", matrix[:, index]) for index in range(matrix.shape[1])]
        for label, values in columns:
            name, is_new = str(label), True
            if matrix is None and (not names or name in used_names):
                # This checks the row labels, and finds a column of `data` itself.
                target_option = {"target": values}
                is_new = bool(extract_vector_options(data, target_option))
                name = name if is_new else target_option["target"]
            while is_new and (name in used_names or _is_matrix_column(data, name)):
                name += "′"
            used_names.add(name)
            names.append(name)
            if is_new:
                vectors[name] = values

    table = to_table(data, vectors, read_options, options.scheduler, progress)
    if texts is not None:
        names = list(table.resolve_names(texts))
    if not names:
        raise OptionError("Give one or more targets.", code="no_targets")
    if options.baseline:  # The column names tell where a name=value pair ends.
        options = parse_compatible_options(option_values, table.column_names)[0]
    is_in_memory = is_matrix(data) and isinstance(matrix, np.ndarray) and not table.is_distributed
    matrix = matrix if is_in_memory else None
    return TargetInputs(table, tuple(names), matrix, options, read_options, output_options)


def _list_column_names(targets: Any) -> list[str] | None:
    """Return `targets` as a list of names, or None if it holds values."""
    if isinstance(targets, str):
        return [targets]
    if (
        not isinstance(targets, Iterable)
        or get_column_names(targets)
        or is_dask_collection(targets)
    ):
        return None
    if len(getattr(targets, "shape", [0])) != 1:
        return None
    items = list(targets)
    return (
        list(map(str, items)) if all(isinstance(item, str | Integral) for item in items) else None
    )


def _as_target_matrix(targets: Any) -> Any:
    """Return `targets` as a dense matrix. Raise `DataError` if it has another shape."""
    matrix = targets
    if not is_dask_collection(targets):
        matrix = targets.toarray() if is_sparse(targets) else targets
        matrix = to_host(as_numeric_array(matrix, _("The targets")))
    if matrix.ndim != 2:
        raise DataError(
            "The targets must be column names, or a matrix with a column for each; got shape "
            "{shape}. For one target, use fit.",
            code="invalid_shape",
            shape=tuple(matrix.shape),
        )
    return matrix


def _is_matrix_column(data: Any, name: str) -> bool:
    """Return whether `name` has the form of the default names of the columns of a matrix `data`."""
    return name[:1] == "x" and name[1:].isdecimal() and is_matrix(data)


def _validate_distinct(labels: list[Any]) -> None:
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise DataError(
            "Two targets are named {name}. Give each its own name.",
            code="duplicate_column_name",
            name=quote_text(str(label)),
        )
