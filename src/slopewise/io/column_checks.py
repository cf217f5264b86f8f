"""Checks for columns whose cells are each valid, but are not on one scale."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from slopewise.errors import DataError
from slopewise.i18n import N_, _
from slopewise.io.batch import Batch
from slopewise.io.cells.dates import TWO_DIGIT_YEAR_PIVOT, classify_period
from slopewise.io.cells.values import strip_cell
from slopewise.io.cells.vectors import factorize_text
from slopewise.io.readers.source import Projection, RawBatch, Source
from slopewise.io.schema import Column, ColumnTypes
from slopewise.text import format_list, join_sentences, quote_text

_PERIOD_NAMES = {
    "year": N_("years"),
    "quarter": N_("quarters"),
    "month": N_("months"),
    "day": N_("days"),
}
_MAX_SHORT_YEAR_SPAN_DAYS = 85 * 365
_FIRST_SHORT_YEAR_DAY = (date(TWO_DIGIT_YEAR_PIVOT, 1, 1) - date(1970, 1, 1)).days


class ScaleValidator:
    """Checks the batches of `sources`. `is_training` says that no model has fixed `columns`."""

    def __init__(
        self, sources: Sequence[Source], columns: Mapping[str, Column], is_training: bool
    ) -> None:
        self._sources = sources
        self._columns = columns
        self._is_training = is_training
        self._quarter_masks: dict[str, set[bool]] = defaultdict(set)
        """For each date column, whether quarters and whether other dates have occurred."""
        self._date_ranges: dict[str, tuple[float, float]] = {}

    def validate_batch(
        self, source_index: int, raw_batch: RawBatch, batch: Batch, column_types: ColumnTypes
    ) -> None:
        """Raise `DataError` if `batch`, converted from `raw_batch`, gives a column two scales."""
        source = self._sources[source_index]
        is_sheet = source.is_grid and not source.has_line_numbers
        for name, kind in column_types.items():
            if kind == "date" and self._is_training:
                self._validate_periods(name, raw_batch, batch)
                if self._columns[name].form == "short year":
                    self._validate_century(name, batch)
            elif is_sheet and kind == "number" and self._columns[name].unit == "%":
                _validate_percentages(name, source, raw_batch, batch)

    def _validate_periods(self, name: str, raw_batch: RawBatch, batch: Batch) -> None:
        """Raise `DataError` once column `name` has had both quarters and other dates."""
        vector = raw_batch.get_vector(name)
        if isinstance(vector, np.ndarray):
            return
        if not isinstance(vector, pl.Series):
            codes, cells = factorize_text(vector)
            quarter_mask = np.array([*("q" in cell.lower() for cell in cells), False])[codes]
        elif vector.str.len_bytes().is_between(6, 9).any():  # Most dates are longer than 2024 Q1.
            quarter_mask = vector.str.contains_any(["Q", "q"]).fill_null(False).to_numpy()
        else:
            quarter_mask = np.zeros(len(vector), bool)
        quarter_mask = quarter_mask[np.isfinite(batch.numbers[name])]
        if len(quarter_mask):
            self._quarter_masks[name] |= {bool(quarter_mask.any()), bool(quarter_mask.all())}
        is_mixed = len(self._quarter_masks[name]) > 1
        if is_mixed and (error := build_mixed_periods_error(name, self._sources)):
            raise error

    def _validate_century(self, name: str, batch: Batch) -> None:
        """Raise `DataError` if two-digit years lie on both sides of the pivot, as 38 and 42."""
        low, high = self._date_ranges.get(name, (np.inf, -np.inf))
        days = batch.numbers[name]
        low, high = np.fmin.reduce(days, initial=low), np.fmax.reduce(days, initial=high)
        self._date_ranges[name] = low, high
        if low >= _FIRST_SHORT_YEAR_DAY and high - low > _MAX_SHORT_YEAR_SPAN_DAYS:
            raise DataError(
                "Column {name} has two-digit years both before and after {pivot}, so their "
                "centuries are unknown. Write four digits, or name other columns with -x.",
                code="ambiguous_century",
                name=quote_text(name),
                pivot=TWO_DIGIT_YEAR_PIVOT % 100,
            )


def _validate_percentages(name: str, source: Source, raw_batch: RawBatch, batch: Batch) -> None:
    """Raise `DataError` if a sheet stores fractions in a column that elsewhere has 12%."""
    if not isinstance(raw_batch.get_vector(name), np.ndarray):
        return
    if 0 < np.fmax.reduce(np.abs(batch.numbers[name]), initial=0) <= 1:
        raise DataError(
            "Column {name} is in percent, but {source_name} stores numbers up to 1 in it, as it "
            "does for a cell that shows 12% and holds 0.12. Save the sheet as CSV.",
            code="ambiguous_percentage",
            name=quote_text(name),
            source_name=source.name,
        )


def build_mixed_periods_error(
    name: str, sources: Sequence[Source], invalid_cell: str | None = None
) -> DataError | None:
    """Return the error for column `name` if it mixes periods, such as years and months.

    It advises `--max-rows` if all rows of the first kind of period precede the others, unless
    `--where` has excluded rows that it would count. An `invalid_cell` that is no period has another
    cause.
    """
    if invalid_cell is not None and not classify_period(invalid_cell):
        return None
    periods, examples = _read_periods(name, sources)
    present_periods = periods[periods != ""]
    # A single bare year among dates is more likely a typing error.
    if len(examples) < 2 or ("quarter" not in examples and (periods == "year").sum() < 2):
        return None
    kinds = (
        _("{name} ({detail})", name=_(_PERIOD_NAMES[period]), detail=quote_text(example))
        for period, example in examples.items()
    )
    cause = _(
        "Column {name} mixes {periods}, so its rows are not one series.",
        code="mixed_periods",
        name=quote_text(name),
        periods=format_list(kinds),
    )
    is_first_kind = periods == present_periods[0]
    leading_count = int(np.flatnonzero(~is_first_kind & (periods != ""))[0])
    if is_first_kind[leading_count:].any() or sources[0].is_filtered:
        remedy = _(
            "Select the rows of one kind with --where on another column, or name other columns "
            "with -x."
        )
    else:
        remedy = _(
            "For only the {periods}, give --max-rows {max_rows}.",
            periods=_(_PERIOD_NAMES[present_periods[0]]),
            max_rows=leading_count,
        )
    return DataError(join_sentences([cause, remedy]), code=None)  # The cause has the code.


def _read_periods(name: str, sources: Iterable[Source]) -> tuple[NDArray[Any], dict[str, str]]:
    """Return each row's kind of period in column `name`, or "", and an example of each kind.

    An invalid line ends the scan.
    """
    chunks = [np.array([], object)]
    examples: dict[str, str] = {}
    batches = (batch for source in sources for batch in source.iter_raw_batches(Projection([name])))
    with suppress(DataError):
        for batch in batches:
            if isinstance(vector := batch.get_vector(name), np.ndarray):
                chunks.append(np.full(len(vector), "", object))
                continue
            codes, cells = factorize_text(vector)
            cell_periods = [classify_period(strip_cell(cell)) for cell in cells]
            chunks.append(np.array([*cell_periods, ""], object)[codes])
            for code in dict.fromkeys(codes[chunks[-1] != ""].tolist()):
                examples.setdefault(cell_periods[code], cells[code])
    return np.concatenate(chunks), examples
