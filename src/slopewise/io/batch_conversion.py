"""Conversion of raw batches to typed ones, checking every cell against the inferred schema."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slopewise.errors import DataError
from slopewise.io.batch import Batch
from slopewise.io.cells.label_inference import is_canonical_number
from slopewise.io.cells.label_vectors import convert_to_labels, parse_integer_labels
from slopewise.io.cells.levels import has_numeric_levels, has_numeric_or_date_levels
from slopewise.io.cells.numerals import format_canonical_number, parse_numeral
from slopewise.io.cells.values import (
    is_missing_cell,
    is_number_or_date,
    parse_cell_value,
    strip_cell,
)
from slopewise.io.cells.vectors import (
    InvalidCellError,
    Vector,
    convert_to_numbers,
    factorize_text,
    has_zero_padded_cell,
    mask_missing_codes,
    mask_rows,
)
from slopewise.io.conventions import NotationResolver
from slopewise.io.labels import Labels
from slopewise.io.readers.source import RawBatch, Source
from slopewise.io.schema import Column, ColumnKind, ColumnTypes
from slopewise.io.schema_inference import SchemaInferrer
from slopewise.io.special_rows import find_misaligned_rows
from slopewise.text import format_alternatives, quote_text

ROW_NUMBERS_PER_SOURCE = 10**12
"""A table's row number is `source_index * ROW_NUMBERS_PER_SOURCE` plus that within the source."""


class ColumnRevisedError(Exception):
    """Later rows contradict a column's inferred type. `column` is the corrected one."""

    def __init__(self, column: Column) -> None:
        super().__init__(column)
        self.column = column


class CellConversionError(Exception):
    """The cell `text`, on `row_number` of `column`, cannot be converted to `kind`."""

    def __init__(self, column: Column, kind: ColumnKind, text: str, row_number: int) -> None:
        super().__init__(column, kind, text, row_number)
        self.column = column
        self.kind = kind
        self.text = text
        self.row_number = row_number


class BatchConverter:
    """Converts the raw batches of `sources` under one schema, `columns`.

    `pinned_columns` is shared with the table. A column that a full scan confirms is added to it,
    so that it is not scanned again. With `has_known_schema`, no column is checked for revision.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        columns: Mapping[str, Column],
        *,
        table_name: str,
        pinned_columns: dict[str, Column],
        inferrer: SchemaInferrer,
        notation_resolver: NotationResolver,
        missing_codes: Sequence[str],
        has_known_schema: bool,
    ) -> None:
        self._sources = sources
        self._columns = columns
        self._table_name = table_name
        self._pinned_columns = pinned_columns
        self._inferrer = inferrer
        self._notation_resolver = notation_resolver
        self._missing_codes = missing_codes
        self._has_known_schema = has_known_schema
        self._by_value_columns: set[str] = set()
        """The label columns in which a full scan found no two spellings of a number."""
        self._indicator_labels = {
            (source_index, column.name): column.levels
            for source_index, source in enumerate(sources)
            for column in source.columns
            if column.form == "indicator"
        }

    def convert_batch(
        self, source_index: int, raw_batch: RawBatch, column_types: ColumnTypes
    ) -> Batch:
        """Return the columns of `raw_batch` that `column_types` names, each as the kind given.

        Raises `ColumnRevisedError` or `CellConversionError` if a cell contradicts the schema.
        """
        batch = Batch(raw_batch.row_numbers)
        if source_index:
            offset = source_index * ROW_NUMBERS_PER_SOURCE
            batch.row_numbers = np.asarray(raw_batch.row_numbers) + offset
        if raw_batch.short_rows:
            source_columns = self._sources[source_index].columns
            columns = [self._columns[column.name] for column in source_columns]
            batch.unparsed_mask = find_misaligned_rows(raw_batch, columns)
        numbers, labels = {}, {}
        for name, kind in column_types.items():
            vector = self._mask_missing_codes(raw_batch.get_vector(name))
            if batch.unparsed_mask is not None:
                vector = mask_rows(vector, batch.unparsed_mask)
            if kind == "text":
                labels[name] = self._convert_to_labels(source_index, name, vector)
            else:
                numbers[name] = self._convert_to_numbers(source_index, name, kind, vector, batch)
                self._validate_not_zero_padded(name, vector)
        batch.numbers, batch.labels = numbers, labels
        return batch

    def _mask_missing_codes(self, vector: Vector) -> Any:
        return mask_missing_codes(vector, self._missing_codes) if self._missing_codes else vector

    def _convert_to_numbers(
        self, source_index: int, name: str, kind: ColumnKind, vector: Vector, batch: Batch
    ) -> Any:
        """Return `vector` as numbers, resolving the column's notation if a cell requires it."""
        if labels := self._indicator_labels.get((source_index, name)):
            codes, cells = factorize_text(vector)  # type: ignore[arg-type]
            indicators = [labels.index(cell) if cell in labels else np.nan for cell in cells]
            return np.array([*indicators, np.nan]).take(codes)
        source_columns = self._notation_resolver.get_source_columns(source_index)
        for is_retry in (False, True):
            column = source_columns.get(name) or self._columns[name]._replace(decimal=".")
            try:
                values = convert_to_numbers(vector, column, kind)
                break
            except InvalidCellError as error:
                if is_retry or name not in source_columns or not is_number_or_date(error.text):
                    row_number = int(batch.row_numbers[error.row_index])
                    raise CellConversionError(column, kind, error.text, row_number) from None
                self._notation_resolver.resolve_column(source_index, name, error.text)
        if self._missing_codes and kind == "number":
            # A missing-value code written with a unit or a decimal comma matches only once parsed.
            return convert_to_numbers(self._mask_missing_codes(values), column, kind)
        return values

    def _convert_to_labels(self, source_index: int, name: str, vector: Vector) -> Labels:
        """Return `vector` as labels, after checking that it agrees with the column's type."""
        source_columns = self._notation_resolver.get_source_columns(source_index)
        column = source_columns.get(name) or self._columns[name]
        if isinstance(vector, np.ndarray):
            labels = convert_to_labels(vector, column)
            if name not in source_columns:
                self._validate_text_column(column, vector)
            if self._has_known_schema and column.form == "codes" and vector.dtype.kind == "f":
                _reject_ambiguous_numbers(column, labels)
            return labels

        is_declared_text = self._sources[source_index].is_declared_text(name)
        if integer_labels := parse_integer_labels(vector, column, not is_declared_text):
            return integer_labels
        codes, cells = factorize_text(vector)
        vector = Labels(codes, cells)
        self._validate_not_codes(name, cells)
        if name not in source_columns:
            self._validate_text_column(column, vector)
        elif column.form == "empty":
            if not (self._is_pinned(name) or all(map(is_missing_cell, map(strip_cell, cells)))):
                self._revise_or_pin_column(self._columns[name])
        elif has_numeric_or_date_levels(column) and column.decimal is None:
            values = filter(is_number_or_date, cells)
            if any(parse_cell_value(cell, column, column.kind) is None for cell in values):
                self._notation_resolver.resolve_column(source_index, name)
        return convert_to_labels(vector, source_columns.get(name) or column)

    def _validate_not_codes(self, name: str, cells: Sequence[str]) -> None:
        """Raise `ColumnRevisedError` if comparing column `name` by value would merge its labels.

        The whole column is scanned, once, when any of `cells` could be affected.
        """
        column = self._columns[name]
        if self._has_known_schema or name in self._by_value_columns:
            return
        if not has_numeric_levels(column) or all(map(is_canonical_number, cells)):
            return
        if self._inferrer.holds_codes(column):
            raise ColumnRevisedError(column._replace(form="codes"))
        self._by_value_columns.add(name)

    def _validate_text_column(self, column: Column, vector: Vector) -> None:
        """Check that `vector` is still text. Conversion cannot fail: any cell is a valid level."""
        if self._is_pinned(column.name) or not self._inferrer.is_contradicted_by(column, vector):
            return
        if column.is_declared:
            raise DataError(
                "{name} holds labels in some of {table} and bare codes in others. Give every code "
                "a label, or none.",
                code="inconsistent_value_labels",
                name=quote_text(column.name),
                table=self._table_name,
            )
        self._revise_or_pin_column(column)

    def _validate_not_zero_padded(self, name: str, vector: Vector) -> None:
        """Scan the whole of a numeric column if `vector` suggests codes like 02139."""
        if self._is_pinned(name) or isinstance(vector, np.ndarray):
            return
        column = self._columns[name]
        is_candidate = name in self._inferrer.possible_code_columns
        if column.is_quoted or (is_candidate and has_zero_padded_cell(vector)):
            self._revise_or_pin_column(column)

    def _is_pinned(self, name: str) -> bool:
        return self._has_known_schema or name in self._pinned_columns

    def _revise_or_pin_column(self, column: Column) -> None:
        """Scan all of `column`. Raise `ColumnRevisedError` if its type differs, or else pin it."""
        if revised_column := self._inferrer.infer_revised_column(column):
            raise ColumnRevisedError(revised_column)
        self._pinned_columns[column.name] = column


def _reject_ambiguous_numbers(column: Column, labels: Labels) -> None:
    """Raise `DataError` if `labels`, stored as floats, could stand for two levels of `column`."""
    spellings_by_number: dict[str, list[str]] = {}
    for level in dict.fromkeys(column.levels):
        if (numeral := parse_numeral(level)) and numeral.point_value is not None:
            number = format_canonical_number(numeral.point_value)
            spellings_by_number.setdefault(number, []).append(level)
    for number in labels.count_levels():
        if len(spellings := spellings_by_number.get(number, [])) > 1:
            raise DataError(
                "Column {name} holds the number {number}, which could be the level {levels}. "
                "Give that column as text.",
                code="ambiguous_level",
                name=quote_text(column.name),
                number=number,
                levels=format_alternatives(map(quote_text, spellings)),
            )
