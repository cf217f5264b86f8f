"""A sample of a table's data rows, against which a row is classified as data or header.

A "value" is a number or a date, and a "value column" is one whose data rows hold values. A "word"
is a cell in a value column that is neither missing nor a value of that column's type.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from slopewise.io.cells.codes import CellCodes
from slopewise.io.cells.dates import parse_date
from slopewise.io.cells.numerals import normalize_unit, parse_numeral
from slopewise.io.cells.type_inference import infer_kind_from_cells
from slopewise.io.cells.values import is_missing_cell, is_number_or_date
from slopewise.io.schema import Column

_MAX_SAMPLE_ROWS = 12
_MAX_FIELDS_PER_END = 100
"""Of a wider table, only this many fields at each end are examined."""
YEAR_PATTERN = re.compile(r"(19|20)[0-9][0-9]")
_YEAR_LIKE_PATTERN = re.compile(r"(1[5-9]|20)[0-9][0-9]")


class BodySample:
    """The value columns of a table, inferred from the last of its first `rows`.

    `has_r_row_names` says that each row's first field is quoted as R quotes row names.
    """

    def __init__(
        self,
        rows: Sequence[Sequence[str]],
        field_count: int,
        has_r_row_names: bool,
        can_have_numeric_header: bool,
        codes: CellCodes,
    ) -> None:
        self.field_count = field_count
        self.codes = codes
        self._has_r_row_names = has_r_row_names
        self._can_have_numeric_header = can_have_numeric_header
        full_rows = [row for row in rows if len(row) == field_count and any(row)]
        self._used_field_count = sum(map(any, zip(*full_rows, strict=True)))
        self._full_rows = [row for row in full_rows if self.is_mostly_filled(row)] or full_rows
        self.sample_rows = self._full_rows[len(self._full_rows) // 2 :][-_MAX_SAMPLE_ROWS:]
        self._date_indices: set[int] = set()
        self.value_column_units: dict[int, str] = {}
        """The normalized unit of each value column, by field index."""
        field_indices = list(range(field_count))
        del field_indices[_MAX_FIELDS_PER_END:-_MAX_FIELDS_PER_END]
        for index in field_indices:
            cleaned_cells = (codes.clean_cell(row[index]) for row in self.sample_rows)
            cells = [cell for cell in cleaned_cells if not is_missing_cell(cell)]
            values = [cell for cell in cells if is_number_or_date(cell)]
            if 2 * len(values) >= len(cells) > 0:
                column = infer_kind_from_cells(Column(""), Counter(values))
                if column.kind != "text":
                    self.value_column_units[index] = normalize_unit(column.unit)
                if column.kind == "date" or column.form == "duration":
                    self._date_indices.add(index)

    def release_rows(self) -> None:
        """Keep only `sample_rows`, so that a table of many files holds little memory for each."""
        self._full_rows = self.sample_rows

    def is_mostly_filled(self, row: Sequence[str]) -> bool:
        """Return whether `row` fills more than half of the fields that any row uses."""
        return 2 * sum(map(bool, row)) > self._used_field_count

    def has_enough_names(self, row: Sequence[str]) -> bool:
        """Return whether `row` is full enough for a header, whose index column may be unnamed."""
        return self.is_mostly_filled(row) or (len(row) > 1 and all(row[1:]))

    def split_values_and_words(self, row: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the values and the words that `row` has in the value columns."""
        values: list[str] = []
        words: list[str] = []
        for index, unit in self.value_column_units.items():
            if index >= len(row) or is_missing_cell(cell := self.codes.clean_cell(row[index])):
                continue
            if index in self._date_indices:
                is_value = parse_date(cell) is not None
            else:
                numeral = parse_numeral(cell)
                is_value = numeral is not None and normalize_unit(numeral.unit) in (unit, "")
            if is_value:
                values.append(cell)
            else:
                words.append(cell)
        return values, words

    def has_values(self, row: Sequence[str]) -> bool:
        """Return whether `row` has a value in any value column."""
        values, _ = self.split_values_and_words(row)
        return bool(values)

    def is_data_row(self, row: Sequence[str]) -> bool:
        """Return whether `row` has all fields, is mostly filled, and has values but no words."""
        if len(row) != self.field_count or not self.is_mostly_filled(row):
            return False
        values, words = self.split_values_and_words(row)
        return bool(values) and not words

    def is_short_data_row(self, row: Sequence[str]) -> bool:
        """Return whether `row` lacks some fields, but has values and no words in the others."""
        values, words = self.split_values_and_words(row)
        return len(row) < self.field_count and bool(values) and not words

    def parse_header_row(self, row: list[str], is_first: bool = False) -> list[str] | None:
        """Return one name per field from `row`, or None if it cannot be a header.

        `is_first` says that no earlier row could be a header.
        """
        if len(row) > 1 and re.match("#(?! of )", row[0]):  # NumPy writes its header as a comment.
            has_extra_field = row[0] == "#" and len(row) > self.field_count
            row = row[1:] if has_extra_field else [row[0].removeprefix("# "), *row[1:]]
        if len(row) == self.field_count - 1 > 0:
            if not any(sample_row[-1] for sample_row in self.sample_rows):
                row = [*row, ""]
            elif len(row) > 1 and self._has_row_names():  # R's header has no field for row names.
                row = ["", *row]
        is_title = is_first and self._used_field_count > 1 and not any(row[1:])
        if is_title or len(row) < self.field_count or any(row[self.field_count :]):
            return None
        values, words = self.split_values_and_words(row)
        if values or words:
            is_header = len(words) > len(values) or self._is_numeric_header(
                values, row, has_words=bool(words)
            )
        else:  # The only value columns may be row numbers, which have no name.
            has_only_unnamed_integers = not any(
                row[index] or "." in sample_row[index]
                for index in self.value_column_units
                for sample_row in self.sample_rows
            )
            is_header = (
                is_first
                and has_only_unnamed_integers
                and self.has_enough_names(row)
                and not self.has_repeated_level(row)
            )
        return row[: self.field_count] if is_header else None

    def may_be_numeric_header(self, row: Sequence[str]) -> bool:
        """Return whether `row` is like 412.5, 443.2, 490.1: ordered, and unlike the other rows.

        It could as well be a data row that is an outlier in every column.
        """
        values, words = self.split_values_and_words(row)
        is_ordered = len(values) > 2 and not words and _is_strictly_monotonic(values)
        return is_ordered and self._can_have_numeric_header and self._is_outlier_row(row)

    def has_repeated_level(self, row: Sequence[str]) -> bool:
        """Return whether a cell of `row` in a text column also occurs there in a data row."""
        text_indices = [
            index
            for index, cell in enumerate(row[: self.field_count])
            if index not in self.value_column_units and not is_missing_cell(cell)
        ]
        data_rows = [other for other in self._full_rows if other != row and self.is_data_row(other)]
        return any(row[index] == other[index] for index in text_indices for other in data_rows)

    def is_metadata_row(self, row: Sequence[str]) -> bool:
        """Return whether `row` starts with text in a value column, as "Gain,10" would."""
        return (
            0 in self.value_column_units
            and any(row)
            and not is_missing_cell(first_cell := self.codes.clean_cell(row[0]))
            and not is_number_or_date(first_cell)
        )

    def _has_row_names(self) -> bool:
        """Return whether the first field holds unique labels or mostly consecutive integers."""
        if self._has_r_row_names:
            return True
        names = [row[0] for row in self._full_rows]
        if not all(map(str.isdecimal, names)):
            return 0 not in self.value_column_units and len(set(names)) == len(names)
        steps = [float(current) - float(previous) for previous, current in pairwise(names)]
        return 2 * steps.count(1) > len(steps)

    def _is_numeric_header(
        self, values: Sequence[str], row: Sequence[str], has_words: bool
    ) -> bool:
        """Return whether the `values` of `row` are names: years, wavelengths or pandas' 0, 1, 2."""
        if not _is_strictly_monotonic(values):
            return False
        other_rows = [other for other in self.sample_rows if other is not row]
        body_values = [self.split_values_and_words(other)[0] for other in other_rows]
        body_cells = [cell for row_values in body_values for cell in row_values]
        if not (values and body_cells and self._can_have_numeric_header):
            return False
        integer_column_mask = [
            any(other[index].isdecimal() for other in self._full_rows if other is not row)
            for index in self.value_column_units
        ]
        is_body_fractional = 2 * sum(integer_column_mask) < len(integer_column_mask)

        # The default column names of pandas.
        if values == [str(number) for number in range(len(values))]:
            if has_words or (len(values) > 1 and not row[0]):
                return True
            has_only_single_digits = all(len(cell) <= 1 for cell in body_cells)
            is_long = len(values) > (4 if has_only_single_digits else 2)
            differs_from_body = is_body_fractional or (
                is_long and not all(map(_is_strictly_monotonic, body_values))
            )
            is_time_axis = _is_evenly_spaced(other[0] for other in [row, *self._full_rows[1:4]])
            return len(values) > 1 and differs_from_body and not is_time_axis

        # Years, unless the body's values could be years too.
        if all(map(YEAR_PATTERN.fullmatch, values)):
            is_body_year_like = self._has_year_like_column(other_rows)
            are_consecutive = all(
                int(current) == int(previous) + 1 for previous, current in pairwise(values)
            )
            if not are_consecutive:
                year_like_count = sum(len(cell) == 4 and cell[0] in "12" for cell in body_cells)
                is_body_year_like |= 4 * year_like_count >= len(body_cells)
            is_inconclusive = len(values) == 1 and not (is_body_fractional and self.field_count > 1)
            return has_words or not (is_body_year_like or is_inconclusive)

        # Any other monotonic sequence.
        are_integers = len(values) > 1 and all(map(str.isdecimal, values))
        if has_words and are_integers and not all(integer_column_mask):
            return True
        is_long = len(values) > (2 if has_words else 9)
        if is_long and not any(map(_is_strictly_monotonic, body_values)):
            return True
        # A short one, such as 450, 550, 650, must be more regular than the body, and far from it.
        is_regular = (are_integers and is_body_fractional) or _is_evenly_spaced(values)
        return is_regular and self._is_outlier_row(row)

    def _has_year_like_column(self, rows: Sequence[Sequence[str]]) -> bool:
        """Return whether all non-empty cells of some value column in `rows` could be years."""
        return any(
            all(_YEAR_LIKE_PATTERN.fullmatch(row[index]) for row in rows if row[index])
            for index in self.value_column_units
        )

    def _is_outlier_row(self, row: Sequence[str]) -> bool:
        """Return whether each number of `row` is more than three ranges outside its column's."""
        for index in self.value_column_units:
            row_values = _parse_numbers([row[index]])
            column_values = _parse_numbers(
                other[index] for other in self._full_rows if other is not row
            )
            if not row_values or len(column_values) < 5:
                return False
            minimum, maximum = min(column_values), max(column_values)
            margin = 3 * (maximum - minimum)
            if minimum - margin <= row_values[0] <= maximum + margin:
                return False
        return True


def _parse_numbers(cells: Iterable[str]) -> list[float]:
    """Parse the `cells` that are numbers, preferring a decimal point, and skip the others."""
    numerals = filter(None, map(parse_numeral, cells))
    return [numeral.point_value or numeral.comma_value or 0 for numeral in numerals]


def _is_evenly_spaced(cells: Iterable[str]) -> bool:
    """Return whether `cells` has three or more numbers, in steps that are equal to 3 digits."""
    steps = [f"{current - previous:.3g}" for previous, current in pairwise(_parse_numbers(cells))]
    return len(steps) > 1 and len(set(steps)) == 1


def _is_strictly_monotonic(cells: Sequence[str]) -> bool:
    """Return whether the numbers in `cells` strictly increase or decrease. Dates are ignored."""
    pairs = list(pairwise(_parse_numbers(cells)))
    return all(left < right for left, right in pairs) or all(left > right for left, right in pairs)
