"""The `where` option. One pass counts the rows that its condition keeps, before any other."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from slopewise.dataset.row_counts import MAX_LEVELS
from slopewise.errors import DataError
from slopewise.formula.condition import Condition
from slopewise.i18n import _
from slopewise.io.array_table import TableWithVectors
from slopewise.io.batch import Batch
from slopewise.io.filtered_matrix import FilteredMatrixTable
from slopewise.io.filtered_sources import FilteredTypedTable, RowSelection, to_row_number_array
from slopewise.io.names import match_name
from slopewise.io.schema import Schema
from slopewise.io.table import SchemaChangedError, Table
from slopewise.io.typed_table import TypedTable
from slopewise.linalg.arrays import BoolArray
from slopewise.text import format_count, format_suggestion, join_sentences, quote_text
lazy from slopewise.backends.dask.collections import DaskFrame
lazy from slopewise.backends.dask.filtered_frame import FilteredDaskFrame


@dataclass
class _SelectionCounts:
    """What the counting pass finds. The counts of partitions merge in place."""

    read_count: int = 0
    kept_count: int = 0
    found_levels: set[tuple[str, str]] = field(default_factory=set)
    """Those of `Condition.tested_levels` that some row has."""
    sampled_levels: dict[str, Counter[str]] = field(default_factory=dict)
    """Some levels of each tested column, from which a correction is suggested."""

    def merge(self, later: _SelectionCounts) -> _SelectionCounts:
        self.read_count += later.read_count
        self.kept_count += later.kept_count
        self.found_levels |= later.found_levels
        self.sampled_levels = later.sampled_levels | self.sampled_levels
        return self


def select_rows(table: Table, where: str, known_schema: Schema | None = None) -> Table:
    """Return the rows of `table` for which the condition `where` holds.

    `known_schema` is that of the model that is to predict them. Raises `DataError` if none is kept.
    """
    while True:
        try:
            return _try_select_rows(table, where, known_schema)
        except SchemaChangedError as change:
            table, known_schema = change.table, None  # The changed table keeps the schema.


def _try_select_rows(table: Table, where: str, known_schema: Schema | None) -> Table:
    """Implement `select_rows` under the current schema of `table`."""
    if known_schema and table.has_header and not table.is_matrix:
        table = _apply_known_schema(table, known_schema)
    condition = Condition.from_text(where, table)
    if table.is_distributed:
        counts = table.reduce_partitions(
            condition.column_types,
            lambda _index, batches: _count_rows(condition, batches),
            _SelectionCounts.merge,
        )
    elif table.is_matrix:
        counts = _count_rows(condition, table.iter_batches(condition.column_types))
    else:
        return _select_source_rows(table, condition)
    notes = _describe_selection(table, condition, counts)
    if table.is_matrix:
        return FilteredMatrixTable(table, condition, counts.kept_count, notes)
    assert isinstance(table, DaskFrame)
    return FilteredDaskFrame(table, condition, notes)


def _apply_known_schema(table: Table, known_schema: Schema) -> Table:
    """Return `table`, with the model's columns read as they were in training."""
    table_names = dict.fromkeys(table.column_names)
    columns = {
        table_name: column
        for name, column in known_schema.columns.items()
        if (table_name := match_name(name, table_names))
        and (table_name == name or table_name not in known_schema.columns)
    }
    return table.with_schema(known_schema._replace(columns=columns))


def _select_source_rows(table: Table, condition: Condition) -> Table:
    """Return the kept rows of files or of a frame, with those of any vectors beside them."""
    selection = RowSelection()
    masks = []

    def record_rows(batch: Batch, mask: BoolArray) -> None:
        selection.add_rows(to_row_number_array(batch.row_numbers)[mask])
        if table.vectors:
            masks.append(mask)

    counts = _count_rows(condition, table.iter_batches(condition.column_types), record_rows)
    notes = _describe_selection(table, condition, counts)
    inner = table.inner if isinstance(table, TableWithVectors) else table
    assert isinstance(inner, TypedTable)
    filtered = FilteredTypedTable(inner, selection, notes)
    if not table.vectors:
        return filtered
    mask = np.concatenate(masks)
    return TableWithVectors(
        filtered, {name: values[mask] for name, values in table.vectors.items()}
    )


def _count_rows(
    condition: Condition,
    batches: Iterable[Batch],
    record_rows: Callable[[Batch, BoolArray], None] | None = None,
) -> _SelectionCounts:
    """Evaluate `condition` on `batches`, and pass each with its mask to `record_rows`."""
    counts = _SelectionCounts()
    for batch in batches:
        mask = condition.compute_mask(batch)
        if record_rows:
            record_rows(batch, mask)
        counts.read_count += len(batch)
        counts.kept_count += int(mask.sum())
        for name, level in set(condition.tested_levels) - counts.found_levels:
            labels = batch.labels[name]
            if condition.find_spellings(name, level, labels):
                counts.found_levels.add((name, level))
            elif len(sample := counts.sampled_levels.setdefault(name, Counter())) < MAX_LEVELS:
                sample.update(labels.to_text()[1][:MAX_LEVELS])
    return counts


def _describe_selection(table: Table, condition: Condition, counts: _SelectionCounts) -> list[str]:
    """Return the notes on the selection. Raises `DataError` if it is empty."""
    level_notes = list(_iter_absent_level_notes(condition, counts))
    text = quote_text(condition.text, 200)
    rows = format_count(counts.read_count, "row")
    if not counts.kept_count:
        cause = _(
            "The condition {condition} holds in none of the {rows} of {table}.",
            condition=text,
            rows=rows,
            table=table.name,
        )
        sentences = [cause, *level_notes[:3], _("Change --where, or leave it out.")]
        raise DataError(join_sentences(sentences), code="no_matching_rows")
    note = _(
        "The condition {condition} kept {kept_count:,} of the {rows} of {table}.",
        code="rows_selected",
        condition=text,
        kept_count=counts.kept_count,
        rows=rows,
        table=table.name,
    )
    return [note, *level_notes]


def _iter_absent_level_notes(condition: Condition, counts: _SelectionCounts) -> Iterator[str]:
    """Yield a note for each level that `condition` names and no row has: it may be misspelled."""
    for name, level in condition.tested_levels:
        if (name, level) not in counts.found_levels:
            yield _(
                "No row has {level} in {column}.{suggestion}",
                code="condition_level_absent",
                level=quote_text(level),
                column=quote_text(name),
                suggestion=format_suggestion(level, counts.sampled_levels.get(name, ())),
            )
