"""Handling of total rows and short rows in text files and sheets."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice

import numpy as np
lazy import polars as pl

from slopewise.i18n import _
from slopewise.io.cells.codes import CellCodes
from slopewise.io.cells.flags import is_number_like
from slopewise.io.cells.levels import parse_cell_level
from slopewise.io.cells.values import is_missing_cell, strip_cell
from slopewise.io.cells.vectors import convert_to_numbers, mask_missing_codes
from slopewise.io.flag_removal import FlagRemover
from slopewise.io.readers.array_conversion import wrap_polars_frame
from slopewise.io.readers.source import RawBatch, Source
from slopewise.io.schema import Column
from slopewise.linalg.arrays import BoolArray
lazy from slopewise.io.csv.totals import TotalRowDetector

_MAX_SUMMED_COLUMNS = 40


class TotalRowFilter:
    """Detects and drops the total rows of one source. Detection needs one complete pass."""

    def __init__(self, source: Source, keep_totals: bool, codes: CellCodes) -> None:
        self._source = source
        self._codes = codes
        needs_detection = source.is_grid and not keep_totals
        self.total_lines: dict[int, bool] | None = None if needs_detection else {}
        """The result of `TotalRowDetector.find_total_lines`, or None until detection has run."""
        self._dropped_lines: set[int] = set()
        self._unverified_total_line: int | None = None
        self._lone_total_line: int | None = None

    def select_summed_columns(self, columns: Sequence[Column]) -> list[str]:
        """Return the names of the numeric `columns` that detection needs; none once it has run."""
        if self.total_lines is not None:
            return []
        names = (
            column.name for column in columns if column.kind == "number" and column.form != "empty"
        )
        return list(islice(names, _MAX_SUMMED_COLUMNS))

    def build_observer(
        self, columns: Sequence[Column], source_columns: Mapping[str, Column]
    ) -> Callable[[RawBatch], None]:
        """Return a callback to call with each batch in order. The last batch sets `total_lines`.

        `source_columns` has this source's notations, which may be resolved during the pass.
        """
        names = self.select_summed_columns(columns)
        if not names:
            return lambda _batch: None
        # A total may or may not include the missing-value codes, so both variants are tried.
        detectors = {
            missing_codes: TotalRowDetector(columns[:_MAX_SUMMED_COLUMNS])
            for missing_codes in {(), self._codes.missing_codes}
        }

        def observe_batch(batch: RawBatch) -> None:
            summed_columns = [source_columns[name] for name in names]
            batch = FlagRemover(self._codes.flags).wrap_batch(batch)
            for missing_codes, detector in detectors.items():
                numbers = _parse_numbers_leniently(batch, summed_columns, missing_codes)
                detector.add_batch(batch, numbers)
            if batch.is_last:
                results = [detector.find_total_lines() for detector in detectors.values()]
                self.total_lines = max(results, key=len)
                self._unverified_total_line = detectors[()].unverified_total_line
                self._lone_total_line = detectors[()].lone_total_line

        return observe_batch

    def drop_totals(
        self, batch: RawBatch, required_columns: Collection[Column] | None = None
    ) -> RawBatch:
        """Return `batch` without its total rows.

        `required_columns` is given for prediction input, where every row needs a prediction. A
        total then stays if it has valid values for them. Otherwise it is dropped if it is in the
        footer, and marked as unparsed if it is not.
        """
        if not self.total_lines:
            return batch
        total_indices = np.flatnonzero(np.isin(batch.row_numbers, list(self.total_lines))).tolist()
        if not total_indices:
            return batch
        row_numbers = np.asarray(batch.row_numbers)
        short_rows = batch.short_rows
        if required_columns is not None:
            invalid_indices = [
                index
                for index in total_indices
                if not _has_required_values(batch, index, required_columns)
            ]
            short_rows = {**short_rows, **dict.fromkeys(row_numbers[invalid_indices].tolist(), 0)}
            total_indices = [
                index for index in invalid_indices if self.total_lines[int(row_numbers[index])]
            ]
        self._dropped_lines.update(row_numbers[total_indices].tolist())
        data_indices = np.delete(np.arange(len(row_numbers)), total_indices)
        filtered = wrap_polars_frame(
            batch.get_cells()[data_indices], row_numbers[data_indices], batch.progress
        )
        return filtered._replace(short_rows=short_rows, is_last=batch.is_last)

    def build_notes(self) -> list[str]:
        """Return notes on the dropped totals, and on rows that were kept despite their label."""
        source = self._source
        notes = []
        if self._dropped_lines:
            notes.append(
                _(
                    "Left out as totals or statistics of other rows in {name}: {locations}. To "
                    "keep every row, give --keep-totals.",
                    code="total_rows_dropped",
                    name=source.name,
                    locations=source.describe_locations(sorted(self._dropped_lines)),
                )
            )
        if self._unverified_total_line and self._unverified_total_line not in self._dropped_lines:
            notes.append(
                _(
                    "Kept {location} of {name} as a data row: despite its label, it is not the "
                    "total or mean of the other rows that were read.",
                    code="total_label_unverified",
                    name=source.name,
                    location=source.describe_location(self._unverified_total_line),
                )
            )
        if self._lone_total_line and self._lone_total_line not in self._dropped_lines:
            notes.append(
                _(
                    "Kept {location} of {name} as a data row: it is the sum of some rows, but the "
                    "others have no total, so its label was read as a name.",
                    code="lone_total_kept",
                    name=source.name,
                    location=source.describe_location(self._lone_total_line),
                )
            )
        return notes


def find_misaligned_rows(batch: RawBatch, columns: Sequence[Column]) -> BoolArray:
    """Return a mask of the short rows in `batch` whose fields could belong to other columns.

    A short row is aligned only if its fields are valid for their columns, and all the columns
    that it lacks are text.
    """
    misaligned_mask = np.zeros(len(batch.row_numbers), bool)
    frame = batch.get_cells()
    for row_index in np.flatnonzero(np.isin(batch.row_numbers, list(batch.short_rows))).tolist():
        field_count = batch.short_rows[int(batch.row_numbers[row_index])]
        texts = (
            _get_cell_text(frame, column.name, row_index)
            for column in columns[:field_count]
            if _is_number_or_date_column(column)
        )
        has_valid_fields = all(is_missing_cell(text) or is_number_like(text) for text in texts)
        lacks_values = any(map(_is_number_or_date_column, columns[field_count:]))
        misaligned_mask[row_index] = not field_count or not has_valid_fields or lacks_values
    return misaligned_mask


def _is_number_or_date_column(column: Column) -> bool:
    return column.kind != "text" and column.form != "empty"


def _get_cell_text(frame: pl.DataFrame, name: str, row_index: int) -> str:
    """Return one cell of `frame` as stripped text, which is empty for a null."""
    cell = frame.get_column(name)[row_index]
    return "" if cell is None else strip_cell(str(cell))


def _parse_numbers_leniently(
    batch: RawBatch, columns: Sequence[Column], missing_codes: Sequence[str]
) -> pl.DataFrame:
    """Parse `columns` of `batch` as floats, with null for invalid cells and `missing_codes`.

    An unresolved decimal separator is taken to be a point.
    """
    frame = batch.get_cells()

    def parse_column(column: Column) -> pl.Series:
        cells = frame.get_column(column.name)
        if cells.dtype == pl.Float64 and not missing_codes:
            return cells
        if column.decimal != ",":
            column = column._replace(decimal=".")
        values = convert_to_numbers(batch.get_vector(column.name), column, "number", strict=False)
        values = convert_to_numbers(mask_missing_codes(values, missing_codes), column, "number")
        return pl.Series(column.name, values.astype(float), nan_to_null=True)

    return pl.DataFrame([parse_column(column) for column in columns])


def _has_required_values(batch: RawBatch, row_index: int, columns: Collection[Column]) -> bool:
    """Return whether a row has a known level, a number or a date in each of `columns`."""
    for column in columns:
        text = _get_cell_text(batch.get_cells(), column.name, row_index)
        if column.levels:
            is_valid = parse_cell_level(text, column, column.levels) in column.levels
        else:
            is_valid = is_number_like(text)
        if not is_valid:
            return False
    return True
