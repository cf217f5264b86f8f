"""Inference of each column's kind: from its dtype if it has one, and otherwise from its cells."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from slopewise.io.cells.label_inference import are_codes
from slopewise.io.cells.label_vectors import convert_to_labels
from slopewise.io.cells.levels import has_numeric_levels
from slopewise.io.cells.type_inference import has_categorical_cardinality, infer_kind_from_cells
from slopewise.io.cells.values import is_missing_cell, strip_cell
from slopewise.io.cells.vectors import (
    SAMPLE_CELLS,
    Vector,
    drop_missing_codes,
    infer_kind_from_dtype,
    mask_missing_codes,
    mask_rows,
    sample_cells,
)
from slopewise.io.readers.source import Projection, RawBatch, Source
from slopewise.io.schema import Column
from slopewise.linalg.group_sums import factorize_values

type _BatchReader = Callable[[str], Iterable[RawBatch]]
"""Returns batches that hold the column with a given name."""

_MIN_SAMPLE_CELLS = 12
_MAX_TOTAL_SAMPLE_CELLS = 50_000


class SchemaInferrer:
    """Infers a table's columns from its first rows, and revises one that later rows contradict.

    `head_batches` pairs each of the first batches with the index of its source. `missing_codes`
    are the user's `--na` values.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        head_batches: Sequence[tuple[int, RawBatch]],
        missing_codes: Sequence[str],
    ) -> None:
        self._sources = sources
        self._head_batches = head_batches
        self._missing_codes = missing_codes
        self._has_typed_source = True
        self._declared_columns = {column.name: column for column in sources[0].columns}
        self.cell_samples: dict[int, dict[str, Counter[str]]] = defaultdict(dict)
        """By source index and column name, a sample of each column that is stored as text."""
        self.columns = self._infer_columns()

        # If a frame stores everything as text, including several numeric columns, it is untyped:
        # text is then no evidence that a column is categorical.
        columns = [column for column in self.columns.values() if not column.is_index_level]
        is_all_text = all(self.is_stored_as_text(column.name) for column in columns)
        numeric_count = sum(column.kind == "number" or column.is_quoted for column in columns)
        if is_all_text and numeric_count > 1 and not sources[0].is_grid:
            self._has_typed_source = False
            self.columns = self._infer_columns()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the rows, which workers do not need, after computing what depends on them."""
        return self.__dict__ | {
            "_head_batches": [],
            "possible_code_columns": self.possible_code_columns,
        }

    def is_stored_as_text(self, name: str) -> bool:
        """Return whether any source in the first rows stores column `name` as text."""
        return any(name in samples for samples in self.cell_samples.values())

    def infer_revised_column(self, column: Column) -> Column | None:
        """Infer `column` again from a scan of all sources; return None if it is unchanged."""
        cell_counts: Counter[str] = Counter()
        for source in self._sources:
            for samples in source.iter_evidence_cells([column.name]):
                cell_counts.update(samples.get(column.name, {}))
        remaining_cells = drop_missing_codes(cell_counts, self._missing_codes)
        cell_counts = Counter({cell: cell_counts[cell] for cell in remaining_cells})
        is_revisable = column.form == "empty" or self.is_stored_as_text(column.name)
        if not (is_revisable and cell_counts):
            return None
        revised = self._infer_from_cells(column.name, cell_counts, self._iter_all_batches)
        # Units are validated on every cell, so only an empty column can gain one. In a text
        # column, numbers followed by words are probably free text.
        if revised == column or (column.kind == "text" and revised.unit):
            return None
        return revised

    def holds_codes(self, column: Column) -> bool:
        """Scan all sources. Return whether comparing `column` by value would misread its labels."""
        if column.is_declared or not has_numeric_levels(column):
            return False
        name = column.name
        cells = (cell for source in self._sources for cell in source.iter_distinct_cells(name))
        is_declared_text = self._sources[0].is_declared_text(name)
        return are_codes(drop_missing_codes(cells, self._missing_codes), is_declared_text)

    def is_contradicted_by(self, column: Column, vector: Vector) -> bool:
        """Return whether `vector`, some rows of a text `column`, suggests a different type."""
        if isinstance(vector, np.ndarray):
            has_numbers = infer_kind_from_dtype(Column(""), vector) == Column("")
            return column.is_declared and column.form in ("", "indicator") and has_numbers
        if column.is_declared or column.form:
            return False
        inferred = infer_kind_from_cells(Column(""), sample_cells(vector, _MIN_SAMPLE_CELLS))
        if inferred.form == "empty":
            return False
        return inferred.kind != "text" or inferred.levels != column.levels

    @cached_property
    def possible_code_columns(self) -> frozenset[str]:
        """The numeric columns that could turn out to be codes, such as the postcode 02139.

        In the first rows such a column holds only digits, and is padded or has repeated values.
        """
        return frozenset(
            name
            for name, cell_counts in self.cell_samples[0].items()
            if (column := self.columns[name]).kind == "number"
            and all(
                cell.isdecimal() or is_missing_cell(cell) for cell in map(strip_cell, cell_counts)
            )
            and (
                column.is_quoted or self._has_repeated_levels(column, self._iter_head_batches(name))
            )
        )

    def _infer_columns(self) -> dict[str, Column]:
        """Infer every column from the first rows, by name."""
        return {
            name: self._infer_from_head(column) for name, column in self._declared_columns.items()
        }

    def _infer_from_head(self, column: Column) -> Column:
        """Infer `column` from the first rows, adding its text cells to `cell_samples`."""
        if column.is_declared or column.form:
            return column
        sample_size = min(SAMPLE_CELLS, _MAX_TOTAL_SAMPLE_CELLS // len(self._declared_columns))
        cell_counts: Counter[str] = Counter()
        typed_column = None
        for source_index, batch in self._head_batches:
            vector = batch.get_vector(column.name)
            if isinstance(vector, np.ndarray):
                if typed_column is None or typed_column.form == "empty":
                    typed_column = infer_kind_from_dtype(column, vector)
                continue
            # The cells of a short row may be in the wrong columns.
            if 0 < len(batch.short_rows) < len(batch.row_numbers):
                vector = mask_rows(vector, np.isin(batch.row_numbers, list(batch.short_rows)))
            if self._missing_codes:
                vector = mask_missing_codes(vector, self._missing_codes)
            batch_sample_size = max(_MIN_SAMPLE_CELLS, sample_size // len(self._head_batches))
            sample = sample_cells(vector, batch_sample_size)  # type: ignore[arg-type]
            self.cell_samples[source_index].setdefault(column.name, Counter()).update(sample)
            cell_counts.update(sample)
        if typed_column is None or (typed_column.form == "empty" and cell_counts):
            return self._infer_from_cells(column.name, cell_counts, self._iter_head_batches)
        return typed_column

    def _infer_from_cells(
        self, name: str, cell_counts: Mapping[str, int], iter_batches: _BatchReader
    ) -> Column:
        """Infer column `name` from `cell_counts`.

        Quoted integers are categorical if they repeat in the rows of `iter_batches`.
        """
        is_declared_text = self._has_typed_source and self._sources[0].is_declared_text(name)
        column = infer_kind_from_cells(self._declared_columns[name], cell_counts, is_declared_text)
        if column.is_quoted and self._has_repeated_levels(column, iter_batches(name)):
            return column._replace(kind="text", form="numbered")
        return column

    def _iter_head_batches(self, name: str) -> Iterator[RawBatch]:
        return (batch for _source_index, batch in self._head_batches)

    def _iter_all_batches(self, name: str) -> Iterator[RawBatch]:
        for source in self._sources:
            yield from source.iter_raw_batches(Projection([name]))

    def _has_repeated_levels(self, column: Column, batches: Iterable[RawBatch]) -> bool:
        """Return whether the values of `column` in `batches` repeat as categories do."""
        keys = [np.zeros(0, np.uint64)]
        row_count = 0
        for batch in batches:
            labels = convert_to_labels(batch.get_vector(column.name), column)
            present_keys = labels.compute_keys()[labels.codes >= 0]
            keys.append(factorize_values(present_keys)[0])
            row_count += len(present_keys)
        level_count = len(factorize_values(np.concatenate(keys))[0])
        return level_count < row_count and has_categorical_cardinality(level_count, row_count)
