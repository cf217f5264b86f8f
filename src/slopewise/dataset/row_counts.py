"""Mergeable counts of rows, levels and missing values, from which the design is planned."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from slopewise.dataset.row_filter import FilteredBatch, RowFilter
from slopewise.formula.levels import MISSING_LEVEL
from slopewise.io.batch import Batch
from slopewise.linalg.arrays import to_host

MAX_LEVELS = 1_000
_MAX_LISTED_DROPPED = 5_000


class ValueStatistics(NamedTuple):
    """Mergeable statistics of the finite values of a numeric column."""

    present_count: int
    total: float
    low: float
    high: float
    are_integers: bool

    @classmethod
    def from_column(cls, column: Any) -> ValueStatistics | None:
        """Return the statistics of `column`, or None if it has no finite value."""
        values = np.asarray(to_host(column), np.float64)
        if not (is_finite := np.isfinite(values)).all():
            values = values[is_finite]
        if not len(values):
            return None
        low, high = float(values.min()), float(values.max())
        are_integers = low % 1 == high % 1 == 0 and bool((values == values.round()).all())
        with np.errstate(over="ignore"):
            return cls(len(values), float(values.sum()), low, high, are_integers)

    def merge(self, later: ValueStatistics) -> ValueStatistics:
        return ValueStatistics(
            self.present_count + later.present_count,
            self.total + later.total,
            min(self.low, later.low),
            max(self.high, later.high),
            self.are_integers and later.are_integers,
        )

    @property
    def are_consecutive(self) -> bool:
        """Whether the values have the count and the sum of all integers from `low` to `high`."""
        fills_range = self.are_integers and self.present_count == self.high - self.low + 1 > 2
        return fills_range and self.total == self.present_count * (self.low + self.high) / 2


@dataclass(slots=True, eq=False)
class RowCounts:
    """The counts that a pass collects together with the Gram statistics."""

    read_count: int = 0
    """The number of rows read."""
    training_count: int = 0
    """The number of training rows."""
    usable_counts: dict[int, int] = field(default_factory=dict)
    """The number of usable rows in each partition."""
    missing_counts: dict[str, int] = field(default_factory=dict)
    first_missing_rows: dict[str, int] = field(default_factory=dict)
    """The row number of each column's first missing value."""
    dropped_rows: list[tuple[int, str]] = field(default_factory=list)
    """The row number and the reason of the first `_MAX_LISTED_DROPPED` dropped rows."""
    unparsed_count: int = 0
    """The number of rows with too few fields. Each also counts as missing in every column."""
    zero_weight_count: int = 0
    first_negative_weight_row: int | None = None
    """The row number of the first negative weight."""
    log_weight_sum: float = 0.0
    """The sum of the logarithms of the training weights."""
    undefined_counts: dict[str, int] = field(default_factory=dict)
    """For each expression such as log(x), the number of rows in which it is not finite."""
    screened_values: dict[str, ValueStatistics] = field(default_factory=dict)
    """The statistics, over all rows read, of the numeric columns that screening tracks."""
    levels: dict[str, Counter[str]] = field(default_factory=dict)
    """For each text column, the row count of each level over all rows read."""
    training_values: dict[str, ValueStatistics] = field(default_factory=dict)
    """The statistics of the inputs, and the target, that are not columns of the Gram matrix."""
    usable_levels: dict[str, Counter[str]] = field(default_factory=dict)
    training_levels: dict[str, Counter[str]] = field(default_factory=dict)

    @classmethod
    def from_batch(
        cls,
        row_filter: RowFilter,
        filtered: FilteredBatch,
        training_batch: Batch,
        tracked_columns: Collection[str],
    ) -> RowCounts:
        """Count one batch. `tracked_columns` are those of which screening needs statistics."""
        raw, design = filtered.raw, row_filter.design
        row_counts = cls(len(raw), len(training_batch), {filtered.partition: len(filtered.usable)})
        row_counts.dropped_rows = row_filter.list_dropped_rows(filtered, _MAX_LISTED_DROPPED)
        for name, mask in filtered.missing_masks.items():
            row_counts.missing_counts[name] = int(mask.sum())
            row_counts.first_missing_rows[name] = int(raw.row_numbers[int(mask.argmax())])
        if raw.unparsed_mask is not None:
            row_counts.unparsed_count = int(raw.unparsed_mask.sum())
        if row_filter.weight_column:
            row_counts._record_weights(row_filter.weight_column, raw, training_batch)
        for name, labels in raw.labels.items():
            # Groups are counted only to find spelling variants, and integers have none.
            may_have_variants = name in row_filter.group_columns and not labels.has_integer_levels
            is_model_column = name in design.inputs or name in design.target_columns
            if name in tracked_columns or is_model_column or may_have_variants:
                row_counts._record_levels(name, filtered, training_batch, design.fills_levels)

        screened_columns = [name for name in tracked_columns if name not in raw.labels]
        row_counts.screened_values = _compute_value_statistics(raw, screened_columns)
        non_gram_columns = [] if design.is_target_untransformed else [design.target]
        if not design.is_identity:
            non_gram_columns += [
                name for name in design.numeric_inputs if name not in design.column_term_indices
            ]
        row_counts.training_values = _compute_value_statistics(training_batch, non_gram_columns)
        return row_counts

    def merge(self, later: RowCounts) -> RowCounts:
        """Add the counts of the `later` rows in place, and return `self`."""
        self.read_count += later.read_count
        self.training_count += later.training_count
        self.dropped_rows += later.dropped_rows[: _MAX_LISTED_DROPPED - len(self.dropped_rows)]
        self.unparsed_count += later.unparsed_count
        self.zero_weight_count += later.zero_weight_count
        self.log_weight_sum += later.log_weight_sum
        self.first_negative_weight_row = (
            self.first_negative_weight_row or later.first_negative_weight_row
        )
        self.first_missing_rows = later.first_missing_rows | self.first_missing_rows
        _merge_counts(self.usable_counts, later.usable_counts)
        _merge_counts(self.missing_counts, later.missing_counts)
        _merge_counts(self.undefined_counts, later.undefined_counts)
        _merge_value_statistics(self.screened_values, later.screened_values)
        _merge_value_statistics(self.training_values, later.training_values)
        _merge_level_counts(self.levels, later.levels)
        _merge_level_counts(self.usable_levels, later.usable_levels)
        _merge_level_counts(self.training_levels, later.training_levels)
        return self

    def _record_weights(self, weight_column: str, raw: Batch, training_batch: Batch) -> None:
        """Record the zero and negative weights of `raw`, and the training rows' log weights."""
        weights = to_host(raw.numbers[weight_column])
        self.zero_weight_count = int((weights == 0).sum())
        is_negative = (weights < 0) & (weights > -np.inf)  # an infinite value counts as missing
        if is_negative.any():
            self.first_negative_weight_row = int(raw.row_numbers[int(is_negative.argmax())])
        training_weights = to_host(training_batch.numbers[weight_column])
        self.log_weight_sum = float(np.log(training_weights, dtype=np.float64).sum())

    def _record_levels(
        self, name: str, filtered: FilteredBatch, training_batch: Batch, fills_levels: bool
    ) -> None:
        """Record the level counts of column `name` in the raw, usable and training rows."""
        counts = Counter(filtered.raw.labels[name].count_levels(MAX_LEVELS + 1))
        self.levels[name] = counts
        for counts_by_column, batch, parent_batch in (
            (self.usable_levels, filtered.usable, filtered.raw),
            (self.training_levels, training_batch, filtered.usable),
        ):
            if batch is parent_batch:
                counts = counts.copy()
            else:
                counts = Counter(batch.labels[name].count_levels(MAX_LEVELS + 1))
            if fills_levels and (missing_count := len(batch) - counts.total()):
                counts[MISSING_LEVEL] += missing_count
            counts_by_column[name] = counts


def _compute_value_statistics(batch: Batch, names: Collection[str]) -> dict[str, ValueStatistics]:
    """Return the statistics of each of the columns `names` that has a finite value in `batch`."""
    return {
        name: statistics
        for name in names
        if (statistics := ValueStatistics.from_column(batch.numbers[name]))
    }


def _merge_counts[K](totals: dict[K, int], later: dict[K, int]) -> None:
    """Add the `later` counts to `totals` in place."""
    for key, count in later.items():
        totals[key] = totals.get(key, 0) + count


def _merge_value_statistics(
    totals: dict[str, ValueStatistics], later: dict[str, ValueStatistics]
) -> None:
    """Merge each column's `later` statistics into `totals` in place."""
    for name, statistics in later.items():
        totals[name] = totals[name].merge(statistics) if name in totals else statistics


def _merge_level_counts(totals: dict[str, Counter[str]], later: dict[str, Counter[str]]) -> None:
    """Add each column's `later` level counts to `totals` in place."""
    for name, later_counts in later.items():
        counts = totals.setdefault(name, Counter())
        if len(counts) <= MAX_LEVELS:  # once the limit is exceeded, the counts are not needed
            counts.update(later_counts)
