"""The table over one or more sources: infers a schema, and revises it if later rows disagree."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
lazy import polars as pl

from slopewise.errors import DataError
from slopewise.i18n import _
from slopewise.io.batch import Batch, concatenate_batches
from slopewise.io.batch_cache import BatchCache, HeadColumnCache
from slopewise.io.batch_conversion import (
    ROW_NUMBERS_PER_SOURCE,
    BatchConverter,
    CellConversionError,
    ColumnRevisedError,
)
from slopewise.io.batching import merge_small_batches, read_head_batches
from slopewise.io.cells.codes import CellCodes
from slopewise.io.column_checks import ScaleValidator, build_mixed_periods_error
from slopewise.io.conventions import NotationResolver
from slopewise.io.flag_removal import FlagRemover
from slopewise.io.notes import build_column_notes
from slopewise.io.readers.array_conversion import select_frame_columns
from slopewise.io.readers.source import Projection, RawBatch, Source, compute_rows_per_batch
from slopewise.io.schema import Column, ColumnTypes, Schema
from slopewise.io.schema_inference import SchemaInferrer
from slopewise.io.special_rows import TotalRowFilter
from slopewise.io.table import PartitionReader, SchemaChangedError, Table
from slopewise.options import ReadOptions
from slopewise.text import join_clauses
lazy from slopewise.io.cell_errors import build_invalid_cell_error

ProgressCallback = Callable[[int, int], None]
"""Called with the progress so far and its total, in bytes or rows."""


class TypedTable(Table):
    """The concatenation of sources that have the same columns.

    The schema is inferred from the head, which is the first rows. A table that fits in its head
    stays in memory. `known_schema`, keyed by this table's column names, overrides the inference.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        read_options: ReadOptions,
        progress: ProgressCallback | None = None,
        known_schema: Schema | None = None,
    ) -> None:
        first_source = sources[0]
        self.name = first_source.name
        self._read_description = first_source.read_description
        if len(sources) > 1:
            self.name = _("the {count:,} files", count=len(sources))
            self._read_description = _(
                "{count:,} files, the first: {description}",
                count=len(sources),
                description=first_source.read_description,
            )
        self.paths = tuple(source.path for source in sources if source.path)
        self.has_header = first_source.has_header
        self.separator = first_source.separator
        self.has_stable_order = first_source.has_stable_order
        self._sources = sources
        self._read_options = read_options
        self._progress = progress
        self._progress_offsets = [0, *accumulate(source.progress_total for source in sources)]
        self._file_signatures = [_read_file_signature(path) for path in self.paths]
        self._known_schema = known_schema
        self._is_prediction_input = False
        self._set_codes(CellCodes.from_options(read_options, known_schema))
        self._pinned_columns = dict(known_schema.columns if known_schema else {})
        """The columns whose type is fixed, whatever the head suggests."""
        self._head_batches, self._is_fully_loaded = read_head_batches(sources)
        self._infer_schema()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the rows and the progress callback: a worker reads its partition itself."""
        return self.__dict__ | {
            "_head_batches": [],
            "_is_fully_loaded": False,
            "_head_column_cache": HeadColumnCache(),
            "_batch_cache": BatchCache(),
            "_progress": None,
        }

    @property
    def read_description(self) -> str:  # type: ignore[override]
        if self._read_description and self.decimal == ",":
            return join_clauses([self._read_description, _("decimal commas")])
        return self._read_description

    @property
    def decimal(self) -> str:
        """The decimal separator of the majority of the first source's columns."""
        decimals = self._list_decimal_separators()
        return "," if decimals.count(",") > decimals.count(".") else "."

    def get_schema(self, names: Iterable[str]) -> Schema:
        columns = {name: self._get_resolved_column(name) for name in names}
        encoding = self._sources[0].get_encoding()
        legacy_encoding = None if (encoding or "utf").startswith("utf") else encoding
        missing_codes, flags = self._codes
        return Schema(
            columns, missing_codes, self.separator, legacy_encoding, self.has_header, flags
        )

    def resolve_full_schema(self) -> Schema:
        """Return the schema with nothing unresolved, for partitions that see only their rows."""
        unresolved_columns = {
            name: column
            for name, column in self._columns.items()
            if column.form == "empty" or self._inferrer.is_stored_as_text(name)
        }
        for name, column in unresolved_columns.items():
            if column.kind != "text" or column.levels:
                self._pinned_columns[name] = self._inferrer.infer_revised_column(column) or column
        self._infer_schema()
        source_columns = self._notation_resolver.get_source_columns(0)
        for name in source_columns.keys() & list(unresolved_columns):
            self._notation_resolver.resolve_column(0, name)
        schema = self.get_schema(self._columns)
        # Any partition may contain thousands separators.
        columns = {
            name: column._replace(is_grouped=True) for name, column in schema.columns.items()
        }
        return schema._replace(columns=columns)

    def resolve_codes(self, name: str) -> bool:
        """Scan column `name`. If its labels are codes, read them as codes, and return True."""
        column = self._columns[name]
        if not (self._inferrer.is_stored_as_text(name) and self._inferrer.holds_codes(column)):
            return False
        self._pinned_columns[name] = column._replace(form="codes")
        self._infer_schema(self._inferrer)
        return True

    def with_schema(self, schema: Schema) -> Table:
        """Return a copy for prediction, which reads the columns of `schema` as the model did."""
        table = self._copy_table()
        table._known_schema = schema
        table._is_prediction_input = True
        table._set_codes(self._codes.add_codes(schema.missing, schema.flags))
        for name, column in schema.columns.items():
            if column.form == "unknown":
                inferred = self._columns[name]
                is_typed_duration = (
                    inferred.form == "duration" and not self._inferrer.is_stored_as_text(name)
                )
                form = "unknown" if is_typed_duration else inferred.form
                column = inferred._replace(levels=column.levels, form=form)
            table._pinned_columns[name] = column._replace(name=name, is_unit_optional=True)
        # The inferrer is reused, since it now decides only the columns that the model does not use.
        table._infer_schema(self._inferrer)
        return table

    def read_head(self, column_types: ColumnTypes) -> Batch:
        self._ensure_head_loaded()
        return self._head_column_cache.read_batch(column_types, self._convert_head)

    def list_partitions(
        self, column_types: ColumnTypes, *, cells: bool = False
    ) -> Sequence[PartitionReader]:
        if self._is_fully_loaded:
            return [partial(self._iter_loaded_batches, dict(column_types), cells)]
        return [
            partial(self._read_partition, source_index, partition, dict(column_types), cells)
            for source_index, source in enumerate(self._sources)
            for partition in source.split_into_partitions()
        ]

    def iter_batches(self, column_types: ColumnTypes, *, cells: bool = False) -> Iterator[Batch]:
        """Yield all rows. Small files are merged, and cached if together they fit in one batch."""
        if cells or self._is_fully_loaded or not self.paths:
            yield from super().iter_batches(column_types, cells=cells)
        elif cached_batches := self._batch_cache.get_batches(column_types):
            yield from cached_batches
        else:
            max_rows = compute_rows_per_batch(len(column_types))
            min_rows = max_rows // 16 if len(self._sources) > 1 else 1
            batches = merge_small_batches(super().iter_batches(column_types), min_rows)
            yield from self._batch_cache.record_batches(batches, column_types, max_rows)

    def build_notes(self, column_types: ColumnTypes) -> list[str]:
        notes = []
        for source, total_filter in zip(self._sources, self._total_filters, strict=True):
            notes += source.build_notes() + total_filter.build_notes()
        columns = [(self._get_resolved_column(name), kind) for name, kind in column_types.items()]
        has_decimal_commas = "," in self._list_decimal_separators()
        evidence = {} if self._read_options.decimal else self._notation_resolver.evidence
        notes += self._flag_remover.build_notes(column_types)
        return notes + build_column_notes(columns, evidence, has_decimal_commas)

    def build_column_advice(self, name: str) -> str:
        return self._sources[0].build_column_advice(name)

    def describe_location(self, row_number: int) -> str:
        source_index, source_row_number = divmod(row_number, ROW_NUMBERS_PER_SOURCE)
        source = self._sources[source_index]
        location = source.describe_location(source_row_number)
        if len(self._sources) > 1:
            return _("{location} of {name}", location=location, name=source.name)
        return location

    def validate_unchanged(self) -> None:
        for path, signature in zip(self.paths, self._file_signatures, strict=True):
            if _read_file_signature(path) != signature:
                raise DataError(
                    "{path} has changed since it was first read. Fit it again.",
                    code="data_changed",
                    path=path,
                )

    # The schema

    def _infer_schema(self, inferrer: SchemaInferrer | None = None) -> None:
        """Infer each unpinned column from the head, and reset all that depends on the schema."""
        self._ensure_head_loaded()
        remover, missing_codes = self._flag_remover, self._codes.missing_codes
        self._unflagged_sources = sources = list(map(remover.wrap_source, self._sources))
        head_batches = (
            (index, remover.wrap_batch(raw)) for index, raw in self._iter_head_batches()
        )
        self._inferrer = inferrer = inferrer or SchemaInferrer(
            sources, list(head_batches), missing_codes
        )
        for name, column in inferrer.columns.items():
            # Integers stored as text are labels, unless a later "?" or "2.5" explains the type.
            needs_full_scan = column.is_quoted and sources[0].is_declared_text(name)
            if needs_full_scan and name not in self._pinned_columns:
                self._pinned_columns[name] = inferrer.infer_revised_column(column) or column
        self._columns = inferrer.columns | self._pinned_columns
        self.columns = tuple(self._columns.values())
        self._reset_caches()
        self._notation_resolver = NotationResolver(
            list(map(remover.wrap_source, self._get_notation_sources())),
            self.columns,
            self._read_options.decimal,
            self._known_schema or Schema(),
        )
        for source_index, cell_samples in inferrer.cell_samples.items():
            self._notation_resolver.get_source_columns(source_index, cell_samples)
        self._converter = BatchConverter(
            sources,
            self._columns,
            table_name=self.name,
            pinned_columns=self._pinned_columns,
            inferrer=inferrer,
            notation_resolver=self._notation_resolver,
            missing_codes=missing_codes,
            has_known_schema=self._known_schema is not None,
        )
        self._scale_validator = ScaleValidator(sources, self._columns, not self._known_schema)

        row_counts = [source.row_count for source in self._sources]
        if self._is_fully_loaded:
            if self._scan_for_totals(0, self._list_source_head_batches):
                self._infer_schema()  # The labels of total rows must not affect the inference.
            self.row_count = sum(
                len(batch.row_numbers) for _index, batch in self._iter_head_batches()
            )
        elif None not in row_counts and not self._sources[0].is_grid:
            self.row_count = sum(filter(None, row_counts))

    def _set_codes(self, codes: CellCodes) -> None:
        """Read cells with `codes`, and detect totals again. Call `_infer_schema` next."""
        self._codes = codes
        self._flag_remover = FlagRemover(codes.flags)
        keep_totals = self._read_options.keep_totals
        self._total_filters = [
            TotalRowFilter(source, keep_totals, codes) for source in self._sources
        ]

    def _get_notation_sources(self) -> Sequence[Source]:
        """Return the sources whose cells decide decimal separators and date orders."""
        return self._sources

    def _reset_caches(self) -> None:
        self._head_column_cache = HeadColumnCache()
        self._batch_cache = BatchCache()

    def _get_resolved_column(self, name: str) -> Column:
        """Return column `name`, with its decimal separator or date order if that is resolved."""
        column = self._columns[name]
        if column.kind == "text":
            return column
        return self._notation_resolver.get_resolved_column(name)

    def _list_decimal_separators(self) -> list[str | None]:
        return [column.decimal for column in self._notation_resolver.get_source_columns(0).values()]

    def _copy_table(self) -> TypedTable:
        """Return a shallow copy with separate pinned columns. Call its `_infer_schema` next."""
        table = copy.copy(self)
        table.__dict__.update(self.__dict__)  # Restores what `__getstate__` omits.
        table._pinned_columns = dict(self._pinned_columns)
        return table

    def _build_schema_changed_error(
        self, revised_columns: Mapping[str, Column] = {}
    ) -> SchemaChangedError:
        """Return the error that restarts the pass on a copy with `revised_columns` pinned."""
        table = self._copy_table()
        table._pinned_columns |= revised_columns
        table._infer_schema()
        return SchemaChangedError(table)

    def _diagnose_invalid_cell(
        self, source_index: int, error: CellConversionError, column_types: ColumnTypes
    ) -> Exception:
        """Return a `SchemaChangedError` if a full scan explains the cell, or else a `DataError`."""
        name, resolver = error.column.name, self._notation_resolver
        # A Dask partition, which has a known schema in training too, cannot restart the pass.
        can_restart = self._is_prediction_input or not self._known_schema
        if can_restart and (symbols := self._codes.find_new_footnote_symbols(error.text)):
            table = self._copy_table()
            table._set_codes(self._codes.add_codes(flags=symbols))
            return table._build_schema_changed_error()
        if self._scan_for_totals(source_index, self._iter_raw_batches):
            return self._build_schema_changed_error()
        if name not in self._pinned_columns:
            revised_column = self._inferrer.infer_revised_column(self._columns[name])
            if revised_column:
                return self._build_schema_changed_error({name: revised_column})
        if (
            can_restart
            and name in resolver.get_source_columns(source_index)
            and resolver.override_from_own_cells(source_index, name)
        ):
            self._reset_caches()
            return SchemaChangedError(self)
        sources = self._unflagged_sources
        if periods_error := build_mixed_periods_error(name, sources, error.text):
            return periods_error
        location = self.describe_location(error.row_number)
        if len(self._sources) == 1:
            location = _("{location} of {name}", location=location, name=self.name)
        value_columns = {
            used_name: self._get_resolved_column(used_name)._replace(kind=kind)
            for used_name, kind in column_types.items()
            if kind != "text"
        }
        return build_invalid_cell_error(
            error, location, sources, value_columns, self._codes, self._is_prediction_input
        )

    # The head

    def _ensure_head_loaded(self) -> None:
        """Read the head again if pickling dropped it."""
        if not self._head_batches:
            self._head_batches = read_head_batches(self._sources)[0]

    def _iter_head_batches(self) -> Iterator[tuple[int, RawBatch]]:
        """Yield the head's (source index, batch) pairs, without total rows."""
        for source_index, raw_batch in self._head_batches:
            yield source_index, self._drop_totals(source_index, raw_batch)

    def _list_source_head_batches(self, source_index: int) -> list[RawBatch]:
        """Return one source's batches of the head, including total rows."""
        return [raw_batch for index, raw_batch in self._head_batches if index == source_index]

    def _convert_head(self, column_types: ColumnTypes) -> Batch:
        """Convert the head's columns in `column_types` to a single batch."""
        batches = [
            self._convert_batch(source_index, raw_batch, column_types)
            for source_index, raw_batch in self._iter_head_batches()
        ]
        return concatenate_batches(batches)

    def _iter_loaded_batches(self, column_types: ColumnTypes, cells: bool) -> Iterator[Batch]:
        """Yield a fully loaded table as one batch, which has a `source_frame` if `cells`."""
        batch = self.read_head(column_types)
        if cells and self._head_batches:
            frames = (self._get_ordered_cells(raw) for _index, raw in self._iter_head_batches())
            batch.source_frame = pl.concat(frames, how="vertical_relaxed")
        if len(batch):
            yield batch

    # Total rows

    def _scan_for_totals(
        self, start_index: int, read_source: Callable[[int], Iterable[RawBatch]]
    ) -> bool:
        """Scan the sources from `start_index` on. Return whether they have new total rows.

        `read_source` returns the batches of the source with a given index.
        """
        has_new_totals = False
        for source_index in range(start_index, len(self._sources)):
            total_filter = self._total_filters[source_index]
            if total_filter.select_summed_columns(self.columns):
                source_columns = self._notation_resolver.get_source_columns(source_index)
                observe_batch = total_filter.build_observer(self.columns, source_columns)
                for raw_batch in read_source(source_index):
                    observe_batch(raw_batch)
                has_new_totals |= bool(total_filter.total_lines)
        return has_new_totals

    def _drop_totals(self, source_index: int, raw_batch: RawBatch) -> RawBatch:
        required_columns = None
        if self._known_schema:
            required_columns = [self._pinned_columns[name] for name in self._known_schema.columns]
        return self._total_filters[source_index].drop_totals(raw_batch, required_columns)

    # Passes over all rows

    def _iter_raw_batches(
        self,
        source_index: int,
        column_types: ColumnTypes | None = None,
        partition: Source | None = None,
    ) -> Iterator[RawBatch]:
        """Read `column_types` and the columns that total detection sums.

        The rows are those of `partition`, or by default of the whole source.
        """
        source_columns = self._notation_resolver.get_source_columns(source_index)
        summed_names = self._total_filters[source_index].select_summed_columns(self.columns)
        kinds = dict.fromkeys(summed_names, "number") | dict(column_types or {})
        numeric_names = [
            name for name, kind in kinds.items() if kind == "number" and name in source_columns
        ]
        source = partition or self._sources[source_index]
        # A column that is only summed has the same sum whether or not it is zero-padded.
        code_names = self._inferrer.possible_code_columns.intersection(
            numeric_names, column_types or ()
        ).difference(self._pinned_columns)
        projection = Projection(list(kinds), numeric_names, source_columns, code_names)
        return source.iter_raw_batches(projection)

    def _read_partition(
        self, source_index: int, partition: Source, column_types: ColumnTypes, cells: bool
    ) -> Iterator[Batch]:
        """Yield the non-empty batches of `partition`, each with a `source_frame` if `cells`."""
        total_filter = self._total_filters[source_index]
        source_columns = self._notation_resolver.get_source_columns(source_index)
        observe_batch = total_filter.build_observer(self.columns, source_columns)
        had_totals = bool(total_filter.total_lines)
        raw_types: ColumnTypes = dict.fromkeys(self._columns, "text") if cells else column_types
        for raw_batch in self._iter_raw_batches(source_index, raw_types, partition):
            observe_batch(raw_batch)
            # Totals are detected at the last batch. Any in an earlier batch were yielded as data.
            if (
                total_filter.total_lines
                and not had_totals
                and not np.isin(list(total_filter.total_lines), raw_batch.row_numbers).all()
            ):
                self._scan_for_totals(source_index + 1, self._iter_raw_batches)
                raise self._build_schema_changed_error()
            raw_batch = self._drop_totals(source_index, raw_batch)
            batch = self._convert_batch(source_index, raw_batch, column_types)
            if cells:
                batch.source_frame = self._get_ordered_cells(raw_batch)
            if self._progress:
                offsets = self._progress_offsets
                self._progress(offsets[source_index] + raw_batch.progress, offsets[-1])
            if len(batch):
                yield batch

    def _convert_batch(
        self, source_index: int, raw_batch: RawBatch, column_types: ColumnTypes
    ) -> Batch:
        """Return the typed batch. A contradiction raises `SchemaChangedError` or `DataError`."""
        raw_batch = self._flag_remover.wrap_batch(raw_batch, self._columns)
        try:
            batch = self._converter.convert_batch(source_index, raw_batch, column_types)
        except ColumnRevisedError as error:
            raise self._build_schema_changed_error({error.column.name: error.column}) from None
        except CellConversionError as error:
            raise self._diagnose_invalid_cell(source_index, error, column_types) from None
        self._scale_validator.validate_batch(source_index, raw_batch, batch, column_types)
        return batch

    def _get_ordered_cells(self, raw_batch: RawBatch) -> pl.DataFrame:
        """Return the raw cells in the table's column order, which a later file need not share."""
        return select_frame_columns(raw_batch.get_cells(), list(self._columns))


def _read_file_signature(path: Path) -> tuple[int, int] | None:
    """Return the size and modification time of `path`, or None if it cannot be accessed."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
