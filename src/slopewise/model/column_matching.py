"""Matching of a table's columns to the columns that a model reads."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

from slopewise.errors import DataError
from slopewise.i18n import _
from slopewise.io.batch import Batch, MatrixColumns
from slopewise.io.names import match_name
from slopewise.io.schema import Column
from slopewise.io.table import Table
from slopewise.model.linear_model import LinearModel
from slopewise.text import format_count, format_list, quote_text


def match_columns(
    model: LinearModel, table: Table, targets: tuple[str, ...] = ()
) -> dict[str, str]:
    """Map the model's inputs, `targets` and any optional columns to their names in `table`.

    Columns match by name or, if the table has no column names, by index. Raises `DataError` if a
    required column has no match.
    """
    optional_names = model.design.optional_inputs
    # Vectors are passed separately from the table, under the names that the model uses.
    vector_names = *targets, *optional_names, *model.design.absorbed
    vector_mapping = {name: name for name in table.vectors if name in vector_names}
    required_names = [
        name
        for name in dict.fromkeys((*model.design.required_columns, *targets))
        if name not in vector_mapping
    ]
    mapping = _match_by_name(model, table, required_names) if table.has_header else None
    if mapping is None:
        column_targets = [name for name in targets if name not in vector_mapping]
        mapping = _match_by_index(model, table, required_names, column_targets)
    return mapping | vector_mapping


def _match_by_name(
    model: LinearModel, table: Table, required_names: list[str]
) -> dict[str, str] | None:
    """Match columns by name. Return None if that fails and the table's names are 0, 1, 2, …."""
    design = model.design
    table_names = dict.fromkeys(table.column_names)

    def match_column(name: str) -> str:
        if name in table_names:
            return name
        return table.resolve_name(name, loose_candidates)

    # A name that was another column's in training, such as T beside t, is no spelling of this one.
    other_names = {design.weights, *design.target_columns, *chain(*model.layouts)}
    other_names.difference_update(required_names)
    loose_candidates = [name for name in table_names if name not in other_names]
    try:
        mapping = {name: match_column(name) for name in required_names}
    except DataError as error:
        columns = _list_positional_columns(table)
        if all(column.name == str(index) for index, column in enumerate(columns)):
            return None
        raise DataError(
            "The model needs {names}. {cause}",
            code="missing_model_columns",
            names=format_list(map(quote_text, required_names), 12),
            cause=error.args[0],
        ) from None
    if len(set(mapping.values())) < len(mapping):
        raise DataError(
            "The model needs {names}, but several of these match the same column. "
            "Use exactly these column names.",
            code="misspelled_model_columns",
            names=format_list(map(quote_text, required_names), 12),
        )
    for name in design.optional_inputs:
        table_name = name if name in table_names else match_name(name, loose_candidates)
        if table_name and table_name not in mapping.values():
            mapping[name] = table_name
    return mapping


def _list_positional_columns(table: Table) -> list[Column]:
    """Return the columns of `table` that count when they are matched by index."""
    return [
        column
        for column in table.columns
        if column.name not in table.vectors and not column.is_index_level
    ]


def _match_by_index(
    model: LinearModel, table: Table, required_names: list[str], targets: list[str]
) -> dict[str, str]:
    """Match columns by the first of the model's layouts that has as many columns as `table`."""
    columns = _list_positional_columns(table)
    # A target that must be read and is absent from a layout is expected last.
    layouts = [
        (*layout, *(name for name in targets if name not in layout)) for layout in model.layouts
    ]
    for layout in (*layouts, tuple(required_names)):
        # A file may include the target, as the training file did. A matrix has only features.
        has_unexpected_target = table.is_matrix and not targets and model.design.target in layout
        if len(layout) == len(columns) and not has_unexpected_target:
            return {
                name: column.name
                for name, column in zip(layout, columns, strict=True)
                if name in required_names or name in model.design.optional_inputs
            }
    expected_names = layouts[0]
    raise DataError(
        "{table} has {columns}, but the model takes {count:,}: {names}, in that order.",
        code="column_count_mismatch",
        table=table.name[:1].upper() + table.name[1:],
        columns=format_count(len(columns), "unnamed column"),
        count=len(expected_names),
        names=format_list(map(quote_text, expected_names), 12),
    )


def format_unused_columns_warning(model: LinearModel, table: Table) -> str | None:
    """Return a warning if `table` has columns that `model` does not use, or else None.

    Callers apply it to values given by name, where an unused name is probably a typo.
    """
    used_names = match_columns(model, table).values()
    unused_names = [column.name for column in table.columns if column.name not in used_names]
    if not unused_names:
        return None
    names = format_list(map(quote_text, unused_names))
    return _("The model does not use {names}.", code="unused_columns", names=names)


def rename_batch_columns(batch: Batch, mapping: Mapping[str, str]) -> Batch:
    """Return `batch` under the model's column names. `mapping` comes from `match_columns`."""
    labels = {}
    numeric_mapping = {}
    for model_name, table_name in mapping.items():
        if table_name in batch.labels:
            labels[model_name] = batch.labels[table_name]
        else:
            numeric_mapping[model_name] = table_name
    numbers = batch.numbers
    if isinstance(numbers, MatrixColumns):
        index = {
            model_name: numbers.index[table_name]
            for model_name, table_name in numeric_mapping.items()
            if table_name in numbers.index
        }
        return Batch(batch.row_numbers, replace(numbers, index=index), labels)
    renamed_numbers = {
        model_name: numbers[table_name] for model_name, table_name in numeric_mapping.items()
    }
    return Batch(batch.row_numbers, renamed_numbers, labels)
