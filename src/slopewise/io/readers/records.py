"""Conversion of a text file's records to rows, with the errors for those that fit no columns."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.errors import DataError
from slopewise.i18n import _
from slopewise.io.cells.flags import is_number_like
from slopewise.io.cells.values import is_missing_cell, strip_cell
from slopewise.io.csv.dialect import WHITESPACE_SEPARATOR, Record
from slopewise.io.csv.extra_fields import attach_flags, find_detached_flags, strip_remark
from slopewise.io.option_advice import quote_list_option
from slopewise.io.readers.grid import GridSource
from slopewise.text import format_count, join_sentences, quote_text

type TextRows = tuple[pl.DataFrame, NDArray[np.int64], dict[int, int]]
"""Data rows as text, their row numbers, and `RawBatch.short_rows`."""


class RecordSource(GridSource):
    """A grid whose records are lists of text, which may have too few or too many fields."""

    _first_remark: Record | None = None

    def build_notes(self) -> list[str]:
        notes = super().build_notes()
        if self._first_remark:
            notes.append(
                _(
                    "Remarks outside the named columns of {name} were ignored, such as {text} on "
                    "{location}. Their rows were read.",
                    code="remarks_ignored",
                    name=self.name,
                    text=quote_text(" ".join(self._first_remark.cells), 30),
                    location=self.describe_location(self._first_remark.line_number),
                )
            )
        return notes

    def _build_frame(self, records: Sequence[Record], preceding_row_count: int = 0) -> TextRows:
        """Return the data rows in `records`, which follow `preceding_row_count` others."""
        line_numbers, rows, short_rows = [], [], {}
        required_count = self._get_required_field_count()
        for index, (line_number, cells) in enumerate(records):
            is_blank = not any(map(strip_cell, cells))
            if is_blank:
                if not self._should_keep_blank_record(cells):
                    continue
            elif self._is_comment(cells):
                continue
            elif len(cells) != self._field_count or self._unused_field_indices:
                if (aligned_cells := self._align_fields(line_number, cells)) is None:
                    row_count = preceding_row_count + self._count_rows(records[:index])
                    raise self._build_field_error(records[index:], row_count)
                cells = aligned_cells
            if len(cells) < required_count:
                if not is_blank:
                    indices = self._field_indices.values()
                    short_rows[line_number] = sum(index < len(cells) for index in indices)
                cells = cells + [""] * (required_count - len(cells))
            line_numbers.append(line_number)
            rows.append(cells)
        fields = list(zip(*rows, strict=False)) or [()] * self._field_count
        columns = [
            pl.Series(name, fields[index], pl.String) for name, index in self._field_indices.items()
        ]
        return pl.DataFrame(columns), np.array(line_numbers, dtype=np.int64), short_rows

    def _count_rows(self, records: Sequence[Record]) -> int:
        """Count the data rows in `records`, as `--max-rows` does."""
        frame, row_numbers, _short_rows = self._build_frame(records)
        return len(self._drop_repeated_headers(frame, row_numbers)[1])

    def _get_required_field_count(self) -> int:
        """Return the number of fields up to and including the last column's."""
        return self._field_indices[self.columns[-1].name] + 1

    def _should_keep_blank_record(self, cells: list[str]) -> bool:
        """Return whether a blank record is a row to predict.

        It is if it has every field, or is an empty line in a single-spaced file of one column.
        """
        has_all_fields = len(cells) >= self._field_count or (
            self._field_count == 1 and self._is_single_spaced
        )
        return self._known_schema is not None and has_all_fields

    def _is_comment(self, cells: list[str]) -> bool:
        """Return whether `cells` are a # comment, and not a row whose first value starts with #."""
        if len(cells) == 1 < self._field_count:
            return cells[0].startswith("#") and not is_missing_cell(cells[0])
        may_be_comment = len(cells) != self._field_count or self.separator == WHITESPACE_SEPARATOR
        return may_be_comment and cells[0].partition(" ")[0] == "#"

    def _align_fields(self, line_number: int, cells: list[str]) -> list[str] | None:
        """Return `cells` with flags joined to their numbers; None if a value is in no column.

        Text in an unnamed field is a remark. So is text after a row that ends in a value column,
        since a separator inside a cell would have moved that value. Trailing fields may be absent,
        except in the first record of a file without a header.
        """
        field_count, required_count = self._field_count, self._get_required_field_count()
        if len(cells) < required_count and line_number == self._first_record_line:
            return None
        if len(cells) > field_count and self.separator == WHITESPACE_SEPARATOR:
            cells = attach_flags(cells, self._body.codes.flags)
        unnamed_cells = [cells[index] for index in self._unused_field_indices if index < len(cells)]
        remark = list(filter(None, map(strip_cell, unnamed_cells + cells[field_count:])))
        if not remark:
            return cells
        stripped_cells = list(map(strip_cell, cells))
        _values, words = self._body.split_values_and_words(stripped_cells)
        is_aligned = required_count - 1 in self._body.value_column_units and (
            stripped_cells[required_count - 1 : required_count] != [""] or len(cells) == field_count
        )
        if not (is_aligned and all(map(is_number_like, words))) or any(map(is_number_like, remark)):
            return None
        if any(stripped_cells[field_count:]) and len(strip_remark(stripped_cells)) != field_count:
            return None
        if not self._first_remark or line_number < self._first_remark.line_number:
            self._first_remark = Record(line_number, remark)
        return cells

    def _build_field_error(self, records: Sequence[Record], row_count: int) -> DataError:
        """Return the error for the first of `records`, which follows `row_count` data rows."""
        line_number, cells = records[0]
        location = _(
            "{location} of {name}",
            location=self.describe_location(line_number).capitalize(),
            name=self.name,
        )
        text = quote_text((self.separator or ",").join(cells), 80)
        if len(cells) == self._field_count:
            names_by_index = {index: name for name, index in self._field_indices.items()}
            names = (names_by_index.get(index, f"x{index + 1}") for index in range(len(cells)))
            return DataError(
                "{location} has a value in a column that is otherwise empty and has no name: "
                "{text}. Correct the line, or give --names {names}.",
                code="value_in_unnamed_column",
                location=location,
                text=text,
                names=quote_list_option("names", names),
            )
        cause = _(
            "{location} has {fields} where {expected_count:,} are expected: {text}. Correct or "
            "remove the line.",
            code="field_count_mismatch",
            location=location,
            fields=format_count(len(cells), "field"),
            expected_count=self._get_required_field_count(),
            text=text,
        )
        if self._find_extra_flags(cells):
            flags = {flag for record in records for flag in self._find_extra_flags(record.cells)}
            remedy = self._body.codes.advise_flags(sorted(flags))
        else:
            remedy = advise_avoiding_line(line_number, row_count)
        return DataError(join_sentences([cause, remedy]), code=None)  # The cause has the code.

    def _find_extra_flags(self, cells: list[str]) -> list[str]:
        """Return the possible flags in `cells`, if they account for all its extra fields."""
        if self.separator != WHITESPACE_SEPARATOR or len(cells) <= self._field_count:
            return []
        flags = find_detached_flags(cells := strip_remark(cells))
        return flags if len(cells) - len(flags) == self._field_count else []


def advise_avoiding_line(line_number: int, row_count: int) -> str:
    """Return a sentence with the option that avoids an invalid line after `row_count` rows."""
    if row_count > 1:
        return _(
            "To read only the rows above it, give this file alone with --max-rows {max_rows}.",
            max_rows=row_count,
        )
    return _("If the table starts below it, give --skip-rows {skip_rows}.", skip_rows=line_number)
