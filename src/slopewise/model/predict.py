"""Prediction of every row of a table, in order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from slopewise.concurrency.threads import map_in_order
from slopewise.errors import DataError
from slopewise.formula.estimability import compute_estimable_mask
from slopewise.i18n import _
from slopewise.io.batch import Batch
from slopewise.io.table import SchemaChangedError, Table
from slopewise.linalg.arrays import (
    BoolArray,
    FloatArray,
    as_dense,
    concatenate_rows,
    get_namespace,
    to_host,
)
from slopewise.model.column_matching import match_columns, rename_batch_columns
from slopewise.model.inestimable_rows import describe_inestimable_row
from slopewise.model.linear_model import LinearModel, SmearingMoments
from slopewise.options import parse_option
from slopewise.text import format_count, format_list, join_sentences, quote_text
lazy from slopewise.io.cells.vectors import mask_missing_codes
lazy from slopewise.model.retransformation import compute_target_mean

_MAX_CHECKED_COLUMNS = 100


class BatchPrediction(NamedTuple):
    """The predictions for one batch. That of a row with a missing value is NaN."""

    batch: Batch
    prediction: Any
    lower: FloatArray | None
    upper: FloatArray | None
    extrapolation_masks: dict[str, BoolArray]
    """The rows far outside the training range, for each input that has any."""
    missing_weight_count: int
    unseen_mask: BoolArray | None
    """The rows whose levels training does not determine; None if such a row raises an error."""
    inputs: Batch
    """`batch` with the model's column names."""


class _FittedValues(NamedTuple):
    """A batch's fitted values without fixed effects, and what was computed along with them."""

    values: Any
    half_widths: FloatArray | None
    missing_weight_count: int
    input_ranges: tuple[FloatArray, FloatArray] | None


@dataclass(eq=False)
class TablePredictor:
    """Predicts the rows of `table` when called, and counts the rows that need a warning."""

    model: LinearModel
    table: Table
    confidence_level: float | None = None
    is_prediction_interval: bool = True
    unseen_policy: str | None = None
    requires_target: bool = False
    smearing: SmearingMoments | None = None
    """If set, a transformed target's predictions are means instead of medians."""
    unseen_row_count: int = 0
    extrapolation_counts: dict[str, int] = field(default_factory=dict)
    missing_weight_count: int = 0
    """The number of rows without a weight, whose interval uses the mean training weight."""

    def __post_init__(self) -> None:
        design = self.model.design
        self.unseen_policy = resolve_unseen_policy(self.model, self.unseen_policy)
        if self.confidence_level:
            self._validate_intervals()
        self._first_unseen_message = ""
        needs_weights = self.requires_target or (
            self.confidence_level and self.is_prediction_interval
        )
        self._weight_column = design.weights if needs_weights else None
        target_types = design.target_types if self.requires_target else {}
        targets = tuple(target_types)

        self._column_types = dict(design.relation_design.inputs) if design.relation_design else {}
        self._column_types |= design.required_columns
        self._column_types |= target_types
        if self._weight_column:
            self._column_types[self._weight_column] = "number"

        # The table's name for each model column.
        self._column_mapping = {
            name: table_name
            for name, table_name in match_columns(self.model, self.table, targets).items()
            if name in self._column_types
        }
        self._is_renamed = list(self._column_mapping) != list(self._column_mapping.values())
        if not self.table.is_matrix:
            self._apply_model_schema()

    def consume_predictions[T](
        self, consume: Callable[[Table, Iterator[BatchPrediction]], T], *, cells: bool = False
    ) -> T:
        """Return `consume(table, predictions)`, which is called again if the schema changes.

        With `cells`, each batch has its `source_frame`.
        """
        while True:
            try:
                return consume(self.table, self(cells=cells))
            except SchemaChangedError as error:
                self.table = error.table

    def __call__(self, *, cells: bool = False) -> Iterator[BatchPrediction]:
        """Yield the predictions for each batch in order, and recount the rows to warn about."""
        self.extrapolation_counts = {}
        self.missing_weight_count = 0
        self.unseen_row_count = 0
        column_types = {
            table_name: self._column_types[name]
            for name, table_name in self._column_mapping.items()
        }
        batches = self.table.iter_batches(column_types, cells=cells)
        if self.table.is_matrix:
            batches = chain.from_iterable(map(self._split_batch, batches))
        for prediction in map_in_order(self._predict_batch, batches):
            self._count_flagged_rows(prediction)
            yield prediction

    def format_unseen_warning(self) -> str | None:
        """Return the warning about the inestimable rows so far, or None if there are none."""
        if not self.unseen_row_count:
            return None
        rows = format_count(self.unseen_row_count, "row")
        if self.unseen_policy == "blank":
            return _(
                "No prediction for {rows} with levels that training does not determine. {example}",
                code="unseen_rows_blank",
                rows=rows,
                example=self._first_unseen_message,
            )
        return _(
            "Flagged {rows} with levels that training does not determine; a level that it never "
            "saw gets the average effect. {example}",
            code="unseen_rows_averaged",
            rows=rows,
            example=self._first_unseen_message,
        )

    def format_extrapolation_warning(self) -> str | None:
        """Return the warning about the extrapolated rows so far, or None if there are none."""
        return format_extrapolation_warning(self.model, self.extrapolation_counts)

    def format_weight_warning(self) -> str | None:
        """Return the warning about the rows without a weight so far, or None if there are none."""
        if not self.missing_weight_count:
            return None
        return _(
            "{name} has no valid weight in {rows}, so the interval is for a row of weight "
            "{weight:.6g}, the geometric mean in training.",
            code="missing_weights",
            rows=format_count(self.missing_weight_count, "row"),
            name=quote_text(str(self._weight_column)),
            weight=self.model.geometric_mean_weight,
        )

    def _validate_intervals(self) -> None:
        self.model.validate_intervals(is_prediction_interval=self.is_prediction_interval)

    def _apply_model_schema(self) -> None:
        """Make `table` read the model's columns as they were read in training."""
        mapping = self._column_mapping
        schema = self.model.build_input_schema(
            name for name, table_name in mapping.items() if table_name not in self.table.vectors
        )
        columns = {mapping[name]: column for name, column in schema.columns.items()}
        self.table = self.table.with_schema(schema._replace(columns=columns))

    def _count_flagged_rows(self, prediction: BatchPrediction) -> None:
        """Add the extrapolated, unweighted and inestimable rows of `prediction` to the counts."""
        counts = self.extrapolation_counts
        for name, mask in prediction.extrapolation_masks.items():
            counts[name] = counts.get(name, 0) + int(mask.sum())
        self.missing_weight_count += prediction.missing_weight_count
        unseen_mask = prediction.unseen_mask
        if unseen_mask is not None and unseen_mask.any():
            if not self.unseen_row_count:
                message = self._describe_unseen_row(prediction.inputs, unseen_mask)
                self._first_unseen_message = message
            self.unseen_row_count += int(unseen_mask.sum())

    def _describe_unseen_row(self, batch: Batch, unseen_mask: BoolArray) -> str:
        return describe_inestimable_row(self.model, self.table, batch, ~unseen_mask)[0]

    def _split_batch(self, batch: Batch) -> Iterator[Batch]:
        """Split a batch whose rows will be copied or read twice, so that they stay in cache."""
        design = self.model.design
        reads_once = not self.confidence_level and design.names == design.numeric_inputs
        return design.split_batch(batch, will_copy=not reads_once)

    def _prepare_batch(self, batch: Batch) -> Batch:
        """Return the table's `batch` with the model's column names and missing values."""
        design = self.model.design
        if self._is_renamed:
            batch = rename_batch_columns(batch, self._column_mapping)
        if self.table.is_matrix and design.schema.missing:
            batch = _replace_missing_codes(batch, design.schema.missing)
        return batch

    def _predict_batch(self, table_batch: Batch) -> BatchPrediction:
        """Predict `table_batch`. With the "error" policy, an inestimable row raises."""
        design = self.model.design
        batch = self._prepare_batch(table_batch)
        fixed_effects, identified_mask = self._compute_fixed_effects(batch)
        unseen_mask = None
        if self.unseen_policy != "error":
            unseen_mask = ~(compute_estimable_mask(design, batch) & identified_mask)
        elif sentences := describe_inestimable_row(self.model, self.table, batch, identified_mask):
            raise DataError(join_sentences(sentences), code=None)  # The cause has the code.
        has_unseen_rows = unseen_mask is not None and bool(unseen_mask.any())

        fitted = self._compute_fitted_values(batch, has_unseen_rows)
        values = fitted.values if fixed_effects is None else to_host(fitted.values) + fixed_effects
        xp = get_namespace(values)
        finite_mask = xp.isfinite(values)
        if not xp.all(finite_mask):
            values = xp.where(finite_mask, values, xp.full_like(values, xp.nan))
        if not design.fills_levels:
            for name in design.levels:
                values[batch.labels[name].codes < 0] = np.nan
        if self.unseen_policy == "blank" and has_unseen_rows:
            values[unseen_mask] = np.nan
        if table_batch.unparsed_mask is not None:  # Otherwise the whole row could be imputed.
            values[table_batch.unparsed_mask] = np.nan

        convert_prediction: Callable[[Any], Any] = design.to_target_units
        convert_bound = convert_prediction
        if self.smearing:
            convert_prediction = partial(compute_target_mean, design, self.smearing)
            if not self.is_prediction_interval:  # The bounds of a new row are quantiles.
                convert_bound = convert_prediction
        lower = upper = None
        if fitted.half_widths is not None:
            lower = convert_bound(to_host(values) - fitted.half_widths)
            upper = convert_bound(to_host(values) + fitted.half_widths)
        return BatchPrediction(
            batch=table_batch,
            prediction=convert_prediction(values),
            lower=lower,
            upper=upper,
            extrapolation_masks=_find_extrapolated_rows(self.model, batch, fitted.input_ranges),
            missing_weight_count=fitted.missing_weight_count,
            unseen_mask=unseen_mask,
            inputs=batch,
        )

    def _compute_fitted_values(self, batch: Batch, has_unseen_rows: bool) -> _FittedValues:
        """Evaluate the terms and the offset of `batch` on the fitted scale, one chunk at a time."""
        model, design = self.model, self.model.design
        value_chunks = []
        half_width_chunks = []
        missing_weight_count = 0
        input_ranges = None
        for chunk in design.split_batch(batch, can_use_codes=not has_unseen_rows):
            x = design.build_matrix(chunk)
            with np.errstate(all="ignore"):
                if chunk is batch and design.is_identity and design.names == design.numeric_inputs:
                    # One pass over the rows also gives the ranges for the extrapolation check.
                    values, input_ranges = x.matvec_with_ranges(model.parameters[1:])
                    values += float(model.parameters[0])
                else:
                    values = model.compute_fitted_values(x)
                if design.offset is not None:
                    values += design.compute_offset(chunk)
                value_chunks.append(values)
                if self.confidence_level:
                    weights, missing_mask = self._resolve_weights(chunk)
                    half_widths = model.compute_interval_half_widths(
                        x,
                        self.confidence_level,
                        is_prediction_interval=self.is_prediction_interval,
                        weights=weights,
                    )
                    half_width_chunks.append(half_widths)
                    missing_weight_count += int((missing_mask & np.isfinite(to_host(values))).sum())
        return _FittedValues(
            value_chunks[0] if len(value_chunks) == 1 else concatenate_rows(value_chunks),
            np.concatenate(half_width_chunks) if self.confidence_level else None,
            missing_weight_count,
            input_ranges,
        )

    def _compute_fixed_effects(self, batch: Batch) -> tuple[FloatArray | None, Any]:
        """Return each row's sum of fixed effects, and the mask of the rows where it is identified.

        A missing level gives NaN, and counts as identified. Without effects, return `None, True`.
        """
        if not self.model.effects:
            return None, True
        effects, codes, identified_mask = self.model.compute_fixed_effects(batch)
        if not self.model.design.fills_levels:
            for name, missing_mask in batch.find_missing().items():
                if name in codes:
                    effects[missing_mask] = np.nan
                    identified_mask[missing_mask] = True
        return effects, identified_mask

    def _resolve_weights(self, batch: Batch) -> tuple[FloatArray | None, Any]:
        """Return each row's weight, and the mask of the rows that get the mean training weight."""
        if self._weight_column is None or self._weight_column not in self._column_mapping:
            return None, self._weight_column is not None
        weights = as_dense(batch.numbers[self._weight_column])
        valid_mask = (weights > 0) & np.isfinite(weights)
        return np.where(valid_mask, weights, self.model.geometric_mean_weight), ~valid_mask


def resolve_unseen_policy(model: LinearModel, requested_policy: str | None) -> str:
    """Return `requested_policy` or the default for `model`. Raise if the model cannot apply it."""
    design = model.design
    default_policy = "average" if design.fills_levels else "error"
    policy = parse_option("unseen", requested_policy or default_policy)
    if policy == "average" and design.levels.keys() - design.level_row_counts.keys():
        raise DataError(
            "This model file does not record the row count of each level, so it has no average "
            "effect. Fit and save it again, or give --unseen blank.",
            code="no_level_counts",
        )
    return str(policy)


def _replace_missing_codes(batch: Batch, missing_codes: Sequence[str]) -> Batch:
    """Return `batch` with NaN for each number that equals one of `missing_codes`."""
    numbers = {}
    for name, values in batch.numbers.items():
        masked: Any = mask_missing_codes(as_dense(values), missing_codes)
        numbers[name] = np.ma.filled(masked, np.nan)
    return Batch(batch.row_numbers, numbers, batch.labels)


def format_extrapolation_warning(model: LinearModel, row_counts: Mapping[str, int]) -> str | None:
    """Return the warning about `row_counts` extrapolated rows by input, or None if it is empty."""
    if not row_counts:
        return None
    findings = (
        _(
            "{name} is far outside its training range ({range}) in {rows}",
            name=quote_text(name),
            range=format_training_range(model, name),
            rows=format_count(row_count, "row"),
        )
        for name, row_count in row_counts.items()
    )
    return _(
        "Extrapolation: {findings}. Check the units; no training row has such values.",
        code="extrapolation",
        findings=format_list(findings, 3),
    )


def format_training_range(model: LinearModel, name: str) -> str:
    """Format the training range of the input `name` as "low to high"."""

    def format_bound(value: float) -> str:
        # The limits are `date.min` and `date.max`, in days since 1970-01-01.
        is_date = model.design.inputs[name] == "date" and -719_162 <= value <= 2_932_896
        return str(date(1970, 1, 1) + timedelta(days=value)) if is_date else f"{value:.6g}"

    low, high = map(format_bound, model.ranges[name])
    return _("{low} to {high}", low=low, high=high)


def _find_extrapolated_rows(
    model: LinearModel, batch: Batch, input_ranges: tuple[FloatArray, FloatArray] | None
) -> dict[str, BoolArray]:
    """Return the mask of the rows beyond the extrapolation bounds, for each input that has any.

    `input_ranges` holds the minima and maxima of the inputs in `batch`, if they are known.
    """
    names = model.design.numeric_inputs
    if not len(batch) or not names:
        return {}
    low, high = model.extrapolation_bounds
    minima, maxima = input_ranges or batch.select_matrix(names).compute_ranges()
    candidate_indices = np.flatnonzero(~((minima >= low) & (maxima <= high)))
    masks = {}
    for index in candidate_indices[:_MAX_CHECKED_COLUMNS]:
        values = as_dense(batch.numbers[names[index]])
        mask = np.isfinite(values) & ((values < low[index]) | (values > high[index]))
        if mask.any():
            masks[names[index]] = mask
    return masks
