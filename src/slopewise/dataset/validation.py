"""Validation of the rows of a table before and after a fit."""

from functools import partial

import numpy as np

from slopewise.dataset.row_counts import RowCounts
from slopewise.dataset.row_filter import FilteredBatch, RowFilter
from slopewise.dataset.rows import StreamingDataset
from slopewise.dataset.split import Split
from slopewise.errors import DataError, OptionError
from slopewise.formula.design import Design
from slopewise.i18n import N_, _
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.dataset import merge_elementwise
from slopewise.linalg.gram import DiagonalGram, GramStatistics
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.options import FitOptions
from slopewise.text import format_count, format_list, quote_text
from slopewise.thresholds import get_thresholds
lazy from slopewise.fixed_effects.level_sums import validate_level_count
lazy from slopewise.io.groups import compute_row_keys
lazy from slopewise.linalg.group_sums import KeyCounter

MAX_MAGNITUDE = 1e70
_MAX_FOLD_GRAM_ENTRIES = 2**27


def validate_fold_count(term_count: int, fold_count: int | None) -> None:
    """Raise `OptionError` if the Gram matrices of `fold_count` folds would use too much memory."""
    max_fold_count = _MAX_FOLD_GRAM_ENTRIES // (term_count + 2) ** 2
    if fold_count and fold_count > max_fold_count:
        raise OptionError(
            "With {term_count:,} terms, --cv may be at most {max_count:,}; got {fold_count:,}. "
            "Use fewer folds.",
            code="too_many_folds",
            term_count=term_count,
            max_count=max_fold_count,
            fold_count=fold_count,
        )


def validate_group_counts(dataset: StreamingDataset, cluster_columns: tuple[str, ...]) -> None:
    """Raise `DataError` if the sums of the terms by absorbed level or by cluster are too many.

    The groups are counted by a pass of their own, before any sum is allocated. That pass is made
    only if it costs little beside summing the terms. Otherwise the sums are not much larger than
    the table, and only absorbed levels are limited, as they accumulate.
    """
    table, absorbed = dataset.table, dataset.design.absorbed
    if not (columns := (*absorbed, *cluster_columns)):
        return
    term_count = len(dataset.design.terms)
    max_count = get_thresholds().max_level_sums // (term_count + 2)
    is_in_memory = not (table.paths or table.is_distributed)
    is_pass_cheap = term_count > (30 if is_in_memory else 8 * len(dataset.row_filter.column_types))
    if not is_pass_cheap or (table.row_count is not None and table.row_count <= max_count):
        return
    counters = dataset.reduce_batches(partial(_count_groups, columns), merge_elementwise)
    for name, counter in zip(columns, counters or (), strict=False):
        group_count = counter.count_keys()[0]
        if name in absorbed:
            validate_level_count(group_count, term_count)
        elif group_count > max_count:
            raise DataError(
                "The {cluster_count:,} clusters of {name} are too many for {term_count:,} terms. "
                "Give the categories among the terms to --absorb, or use fewer terms.",
                code="too_many_clusters",
                cluster_count=group_count,
                name=quote_text(name),
                term_count=term_count,
            )


def _count_groups(
    columns: tuple[str, ...], row_filter: RowFilter, filtered: FilteredBatch
) -> list[KeyCounter] | None:
    """Return a counter of the batch's training rows for each of `columns`, or None without rows."""
    batch = row_filter.select_rows(filtered)
    return [KeyCounter(compute_row_keys(batch, name)) for name in columns] if len(batch) else None


def validate_rows(dataset: StreamingDataset, row_counts: RowCounts, options: FitOptions) -> None:
    """Raise `DataError` if `row_counts` shows invalid values, or too few rows to fit."""
    table, row_filter = dataset.table, dataset.row_filter
    missing_counts = {
        name: count
        for name, count in row_counts.missing_counts.items()
        if name in row_filter.required_columns
    }
    if not row_counts.read_count:
        raise DataError(
            "There are no rows in {table}. Check that it is the right table.",
            code="no_rows",
            table=table.name,
        )
    if row_counts.first_negative_weight_row is not None:
        raise DataError(
            "The weight in {location} is negative. Weights are inverse variances: make them 0 "
            "or more.",
            code="negative_weight",
            location=table.describe_location(row_counts.first_negative_weight_row),
        )
    if missing_counts and options.missing == "error":
        name = min(sorted(missing_counts), key=row_counts.first_missing_rows.__getitem__)
        raise DataError(
            "{name} is missing (NaN) or infinite in {rows}, first in {location}. Fill or drop "
            "those rows.",
            code="missing_values",
            name=quote_text(name),
            rows=format_count(missing_counts[name], "row"),
            location=table.describe_location(row_counts.first_missing_rows[name]),
        )
    _validate_expressions(row_counts.undefined_counts)
    _validate_usable_count(table.name, row_counts, missing_counts)
    _validate_training_count(row_filter.split, row_counts)


def _validate_expressions(undefined_counts: dict[str, int]) -> None:
    """Raise `DataError` for the first expression in `undefined_counts`, if there is one."""
    if not undefined_counts:
        return
    name, row_count = next(iter(undefined_counts.items()))
    rows = format_count(row_count, "row")
    if name.startswith("cut("):
        raise DataError(
            "The breaks of {name} do not cover {rows}. Widen them, for example to -Inf or Inf.",
            code="value_outside_breaks",
            name=name,
            rows=rows,
        )
    raise DataError(
        "{name} has no finite value in {rows}, as with log(0) or the root of a negative "
        "number. Remove those rows, or change the formula: log1p( ) accepts zero.",
        code="undefined_expression",
        name=name,
        rows=rows,
    )


def _validate_usable_count(
    table_name: str, row_counts: RowCounts, missing_counts: dict[str, int]
) -> None:
    """Raise `DataError` if under 2 rows are usable. `missing_counts` covers required columns."""
    usable_count = sum(row_counts.usable_counts.values())
    if usable_count >= 2:
        return
    causes = [
        _("{name} is missing in {count:,}", name=quote_text(name), count=count)
        for name, count in missing_counts.items()
    ]
    if row_counts.zero_weight_count:
        causes.append(_("the weight is zero in {count:,}", count=row_counts.zero_weight_count))
    if causes:
        template = N_(
            "A fit needs at least 2 rows, but {table} has {rows} of {row_count:,} ({causes}). "
            "Add rows, or choose other columns."
        )
    else:
        template = N_(
            "A fit needs at least 2 rows, but {table} has {rows} of {row_count:,}. Add rows."
        )
    raise DataError(
        template,
        code="too_few_rows",
        table=table_name,
        rows=format_count(usable_count, "usable row"),
        row_count=row_counts.read_count,
        causes=format_list(causes, 4),
    )


def _validate_training_count(split: Split, row_counts: RowCounts) -> None:
    """Raise `DataError` if `split` leaves under 2 training rows, or fewer rows than folds."""
    training_count, usable_count = row_counts.training_count, sum(row_counts.usable_counts.values())
    if split.held_out_fold is not None:
        if training_count < 2:
            raise DataError(
                "Only {training_count} of {usable_count:,} rows remain for training when a fold "
                "is held out. Use more rows for --cv.",
                code="too_few_fold_training_rows",
                training_count=training_count,
                usable_count=usable_count,
            )
    elif training_count < 2:
        raise DataError(
            "Only {training_count} of {usable_count:,} rows remain for training with "
            "--test-size {test_size}. Give a smaller --test-size, or more rows.",
            code="too_few_training_rows",
            test_size=split.test_size,
            training_count=training_count,
            usable_count=usable_count,
        )
    elif split.fold_count and split.fold_count > training_count:
        raise DataError(
            "{fold_count:,} folds need at least as many training rows, but there are "
            "{training_count:,}. Give a smaller --cv.",
            code="too_few_rows_for_folds",
            fold_count=split.fold_count,
            training_count=training_count,
        )


def validate_magnitudes(gram: GramStatistics | DiagonalGram, design: Design) -> None:
    """Raise `DataError` if the total weight or a column of `gram` risks overflow or underflow."""
    if not 1 / MAX_MAGNITUDE <= gram.weight <= MAX_MAGNITUDE:
        raise DataError(
            "The sum of the weights must be between 1e-70 and 1e70; got {total:.3g}. "
            "Rescale them to be nearer 1.",
            code="weights_out_of_range",
            total=gram.weight,
        )
    magnitudes = np.maximum(-gram.low, gram.high)
    is_in_range = (magnitudes >= 1 / MAX_MAGNITUDE) & (magnitudes <= MAX_MAGNITUDE)
    is_valid = is_in_range | (magnitudes == 0)
    if not is_valid.all():
        index = int(is_valid.argmin())
        validate_magnitude((*design.names, design.response_name)[index], magnitudes[index])


def validate_magnitude(name: str, magnitude: float) -> None:
    """Raise `DataError` if `magnitude`, the largest absolute value of `name`, is out of range."""
    if magnitude and not 1 / MAX_MAGNITUDE <= magnitude <= MAX_MAGNITUDE:
        raise DataError(
            "The largest absolute value of {name} must be between 1e-70 and 1e70; "
            "got {magnitude:.3g}. Change its units.",
            code="value_out_of_range",
            name=quote_text(name),
            magnitude=magnitude,
        )


def validate_unchanged(
    stats: ColumnStatistics,
    predictor: LinearPredictor,
    row_count: int,
    rss: float,
    expected_rss: float,
) -> None:
    """Raise `DataError` unless a later pass's `row_count` and `rss` match those of the fit.

    The tolerance allows for rounding in the predictions of `predictor`, whose terms may cancel.
    """
    target, feature_sizes = stats.target, np.hypot(stats.features.mean, stats.features.sd)
    rounding_norm = predictor.estimate_rounding(feature_sizes) * stats.weight**0.5
    tolerance = 1e-6 * expected_rss + stats.weight * (1e-9 * target.sd**2 + 1e-24 * target.mean**2)
    tolerance += rounding_norm * (rounding_norm + 2 * expected_rss**0.5)
    if row_count != stats.count or not abs(rss - expected_rss) <= tolerance:
        raise build_data_changed_error()


def build_data_changed_error() -> DataError:
    return DataError("The data has changed since it was fitted. Fit it again.", code="data_changed")
