"""Prediction by a `GroupedModel`: each row by its group's model, or by the model of every target.

Rows that a stacked model predicts in the ordinary way are computed together. All others go through
`TablePredictor` with the model that they belong to, so they are treated as that model treats them.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from slopewise.errors import DataError
from slopewise.formula.estimability import compute_estimable_mask
from slopewise.i18n import _
from slopewise.io.batch import Batch
from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray, as_dense, to_host
from slopewise.linalg.group_moments import multiply_by_group
from slopewise.linalg.row_groups import split_rows_by_code
from slopewise.linalg.tiling import iter_row_chunks
from slopewise.model.grouped.grouped_model import GroupedModel
from slopewise.model.grouped.keys import BatchGroups, GroupColumn, GroupKeys
from slopewise.model.grouped.stack import CovarianceStack
from slopewise.model.inestimable_rows import describe_inestimable_row
from slopewise.model.linear_model import (
    EXTRAPOLATION_MARGIN,
    LinearModel,
    compute_t_critical_value,
)
from slopewise.model.predict import BatchPrediction, TablePredictor
from slopewise.text import format_count, format_list, join_sentences, quote_text

_CHUNK_CELLS = 2**18


class _Output:
    """The predictions for a batch, which are filled in for some rows at a time."""

    def __init__(self, shape: tuple[int, ...], has_bounds: bool) -> None:
        self.columns = np.full((3 if has_bounds else 1, *shape), np.nan)
        """The predictions, then any lower and upper bounds."""
        self.unseen_mask = np.zeros(shape[0], bool)
        self.extrapolation_masks: dict[str, BoolArray] = {}
        self.missing_weight_count = 0

    def flag_extrapolation(self, name: str, rows: IndexArray) -> None:
        if len(rows):
            self.extrapolation_masks.setdefault(name, np.zeros_like(self.unseen_mask))[rows] = True

    def add_part(self, rows: IndexArray, part: BatchPrediction, *column: int) -> None:
        """Store the `part` that one model predicted for `rows`, in a target's `column` if given."""
        for output, values in zip(
            self.columns, (part.prediction, part.lower, part.upper), strict=False
        ):
            if values is not None:
                output[rows, *column] = to_host(values)
        for name, mask in part.extrapolation_masks.items():
            self.flag_extrapolation(name, rows[mask])
        if part.unseen_mask is not None:
            self.unseen_mask[rows] |= part.unseen_mask


@dataclass(kw_only=True, eq=False)
class _GroupedModelPredictor(TablePredictor):
    """The base class of both predictors. `model` is `grouped_model.input_model`."""

    grouped_model: GroupedModel

    def _predict_batch(self, table_batch: Batch) -> BatchPrediction:
        batch = self._prepare_batch(table_batch).to_host()
        with np.errstate(all="ignore"):
            output = self._predict_rows(batch)
        if table_batch.unparsed_mask is not None:
            output.columns[:, table_batch.unparsed_mask] = np.nan
        prediction, lower, upper = (*output.columns, None, None)[:3]
        return BatchPrediction(
            batch=table_batch,
            prediction=prediction,
            lower=lower,
            upper=upper,
            extrapolation_masks=output.extrapolation_masks,
            missing_weight_count=output.missing_weight_count,
            unseen_mask=None if self.unseen_policy == "error" else output.unseen_mask,
            inputs=batch,
        )

    def _predict_rows(self, batch: Batch) -> _Output:
        raise NotImplementedError

    def _predict_with_model(
        self, model: LinearModel, batch: Batch, has_bounds: bool = True
    ) -> BatchPrediction:
        """Predict `batch`, which has the model's column names, with one `model`."""
        predictor = copy(self)
        predictor.model, predictor._is_renamed = model, False
        if not (has_bounds and _can_give_intervals(model)):
            predictor.confidence_level = None
        return TablePredictor._predict_batch(predictor, batch)

    def _describe_first_inestimable_row(self, model: LinearModel, batch: Batch) -> list[str]:
        identified_mask = model.compute_fixed_effects(batch)[2] if model.effects else True
        return describe_inestimable_row(model, self.table, batch, identified_mask)

    def _validate_intervals(self) -> None:
        """Raise `DataError` if no model can give the requested interval."""
        grouped_model, stack = self.grouped_model, self.grouped_model.stack
        indices = list(grouped_model.models)
        if stack is not None and len(stack):
            indices.append(int(stack.key_indices[stack.degrees_of_freedom.argmax()]))
        models = map(grouped_model.build_model, indices)
        model = next(filter(_can_give_intervals, models), grouped_model.build_model(indices[0]))
        model.validate_intervals(is_prediction_interval=self.is_prediction_interval)


@dataclass(kw_only=True, eq=False)
class TargetPredictor(_GroupedModelPredictor):
    """Predicts a matrix, with a column for each target that has a model."""

    def _predict_rows(self, batch: Batch) -> _Output:
        grouped_model, stack = self.grouped_model, self.grouped_model.stack
        indices = grouped_model.fitted_indices
        output = _Output((len(batch), len(indices)), bool(self.confidence_level))
        rows, entries = np.arange(len(batch)), grouped_model.stack_entries[indices]
        is_stacked = np.zeros(len(indices), bool)
        if stack is not None and len(stack) and not self.confidence_level:
            is_complete = stack.retained.all(axis=1) & ~stack.lacks_levels
            is_stacked = (entries >= 0) & is_complete[entries]
            # The average over the levels depends on each target's own rows.
            is_stacked &= compute_estimable_mask(grouped_model.template.design, batch).all()
        if stack is not None and is_stacked.any():
            design = grouped_model.template.design
            shared = self._predict_with_model(grouped_model.template, batch)
            output.extrapolation_masks = shared.extrapolation_masks
            parameters = stack.parameters[entries[is_stacked]]
            for chunk_rows in iter_row_chunks((len(batch), parameters.shape[1]), _CHUNK_CELLS):
                chunk = batch.take_rows(chunk_rows)
                values = design.build_matrix(chunk).to_dense() @ parameters[:, 1:].T
                values += parameters[:, 0] + np.reshape(design.compute_offset(chunk), (-1, 1))
                values[np.isnan(to_host(shared.prediction)[chunk_rows])] = np.nan
                output.columns[0][chunk_rows, is_stacked] = design.to_target_units(values)
        for column in np.flatnonzero(~is_stacked).tolist():
            part = self._predict_with_model(grouped_model.build_model(indices[column]), batch)
            output.add_part(rows, part, column)
            output.missing_weight_count = part.missing_weight_count
        return output

    def _describe_unseen_row(self, batch: Batch, unseen_mask: BoolArray) -> str:
        models = map(self.grouped_model.build_model, self.grouped_model.fitted_indices.tolist())
        causes = (self._describe_first_inestimable_row(model, batch) for model in models)
        return next(filter(None, causes))[0]


@dataclass(kw_only=True, eq=False)
class GroupPredictor(_GroupedModelPredictor):
    """Predicts each row with the model of its group."""

    def __post_init__(self) -> None:
        # A group that failed was reported by the fit, so by default it does not stop predictions.
        self._refuses_failed_groups = self.unseen_policy is not None
        super().__post_init__()

    def __call__(self, *, cells: bool = False) -> Iterator[BatchPrediction]:
        self._failed_group_row_count = 0
        return super().__call__(cells=cells)

    def format_extrapolation_warning(self) -> str | None:
        if not self.extrapolation_counts:
            return None
        findings = (
            _(
                "{name} is far outside its group's training range in {rows}",
                name=quote_text(name),
                rows=format_count(row_count, "row"),
            )
            for name, row_count in self.extrapolation_counts.items()
        )
        return _(
            "Extrapolation: {findings}. Check the units and the groups.",
            code="extrapolation",
            findings=format_list(findings, 3),
        )

    def format_unseen_warning(self) -> str | None:
        if not self._failed_group_row_count:
            return super().format_unseen_warning()
        return _(
            "No prediction for {rows} of groups that could not be fitted. For the average of the "
            "other groups, give --unseen average.",
            code="failed_group_rows",
            rows=format_count(self._failed_group_row_count, "row"),
        )

    def format_weight_warning(self) -> str | None:
        if not self.missing_weight_count:
            return None
        return _(
            "{name} has no valid weight in {rows}, so the interval is for a row of its group's "
            "geometric mean weight in training.",
            code="missing_weights",
            rows=format_count(self.missing_weight_count, "row"),
            name=quote_text(str(self._weight_column)),
        )

    def _count_flagged_rows(self, prediction: BatchPrediction) -> None:
        super()._count_flagged_rows(prediction)
        if self.unseen_policy == "error" and self.grouped_model.errors:
            indices = self.grouped_model.keys.encode_rows(prediction.inputs)
            self._failed_group_row_count += int(self._is_failed[indices].sum())

    @cached_property
    def _is_failed(self) -> BoolArray:
        """Whether each group has no model. A last element is for the index −1."""
        is_failed = np.zeros(len(self.grouped_model.keys) + 1, bool)
        is_failed[list(self.grouped_model.errors)] = True
        return is_failed

    def _predict_rows(self, batch: Batch) -> _Output:
        grouped_model = self.grouped_model
        output = _Output((len(batch),), bool(self.confidence_level))
        indices = grouped_model.keys.encode_rows(batch)
        has_no_model = (indices < 0) | self._is_failed[indices]
        is_pending = ~has_no_model
        if has_no_model.any():
            self._predict_without_model(batch, indices, has_no_model, output)

        if (stack := grouped_model.stack) is not None and len(stack):
            entries = grouped_model.stack_entries[indices]
            is_stacked = entries >= 0
            for name in (design := grouped_model.template.design).levels:
                codes = design.encode_levels(batch, name)
                is_stacked &= codes >= 0
                if name in stack.level_counts:
                    is_stacked &= stack.level_counts[name][entries, codes.clip(0)] > 0
            for chunk in iter_row_chunks((len(batch), len(design.terms) + 1), _CHUNK_CELLS):
                rows = chunk.start + np.flatnonzero(is_stacked[chunk])
                if len(rows):
                    selection = chunk if is_stacked[chunk].all() else rows
                    self._predict_stacked(batch.take_rows(selection), entries[rows], rows, output)
            is_pending &= ~is_stacked
        pending_rows = np.flatnonzero(is_pending)
        for index, positions in split_rows_by_code(indices[pending_rows]):
            rows = pending_rows[positions]
            try:
                part = self._predict_with_model(
                    grouped_model.build_model(index), batch.take_rows(rows)
                )
            except DataError as error:
                raise DataError(self._name_group(index, error.args[0]), code=None) from None
            output.add_part(rows, part)
            output.missing_weight_count += part.missing_weight_count
        return output

    def _predict_stacked(
        self, batch: Batch, entries: IndexArray, rows: IndexArray, output: _Output
    ) -> None:
        """Predict each row of `batch` by its stack entry, and store that at `rows` of `output`."""
        stack, design = self.grouped_model.stack, self.grouped_model.template.design
        assert stack is not None
        x = np.where(stack.retained[entries], design.build_matrix(batch).to_dense(), 0.0)
        parameters = stack.parameters[entries]
        values = np.einsum("ij,ij->i", x, parameters[:, 1:]) + parameters[:, 0]
        values += design.compute_offset(batch)
        values[~np.isfinite(values)] = np.nan
        output.columns[0, rows] = design.to_target_units(values)

        for index, name in enumerate(design.numeric_inputs):
            low, high = stack.low[entries, index], stack.high[entries, index]
            margin = EXTRAPOLATION_MARGIN * high - EXTRAPOLATION_MARGIN * low
            inputs = as_dense(batch.numbers[name])
            is_outside = (inputs < low - margin) | (inputs > high + margin)
            output.flag_extrapolation(name, rows[is_outside & np.isfinite(inputs)])

        if self.confidence_level and isinstance(covariance := stack.covariance, CovarianceStack):
            centered = np.column_stack([np.ones(len(x)), x - covariance.center[entries]])
            whitened = multiply_by_group(centered, covariance.root, entries)
            variances = np.vecdot(whitened, whitened)
            dofs = stack.degrees_of_freedom[entries]
            if self.is_prediction_interval:
                mean_weights = np.exp(stack.log_weight_sums[entries] / stack.row_counts[entries])
                weights, missing_mask = self._resolve_weights(batch)
                if weights is not None:
                    mean_weights = np.where(missing_mask, mean_weights, weights)
                variances += stack.rss[entries] / dofs / mean_weights
                output.missing_weight_count += int((missing_mask & np.isfinite(values)).sum())
            half_widths = self._critical_values[entries] * np.sqrt(variances)
            output.columns[1, rows] = design.to_target_units(values - half_widths)
            output.columns[2, rows] = design.to_target_units(values + half_widths)

    @cached_property
    def _critical_values(self) -> FloatArray:
        """The critical value of each stack entry; NaN if it has no degrees of freedom."""
        assert self.grouped_model.stack is not None and self.confidence_level
        dofs, codes = np.unique(self.grouped_model.stack.degrees_of_freedom, return_inverse=True)
        return np.take(
            [compute_t_critical_value(self.confidence_level, dof) for dof in dofs], codes
        )

    def _predict_without_model(
        self, batch: Batch, indices: IndexArray, has_no_model: BoolArray, output: _Output
    ) -> None:
        """Apply the unseen policy to the rows whose group is unseen or failed, but not missing."""
        is_unseen = has_no_model.copy()
        for name, missing_mask in batch.find_missing().items():
            if name in self.grouped_model.keys.names:
                is_unseen &= ~missing_mask
        if self.unseen_policy == "error":
            is_refused = is_unseen if self._refuses_failed_groups else is_unseen & (indices < 0)
            if is_refused.any():
                remedy = _("To predict anyway, give --unseen average or --unseen blank.")
                cause = self._describe_unseen_row(batch, is_refused)
                raise DataError(join_sentences([cause, remedy]), code=None)
            return
        output.unseen_mask |= is_unseen
        if self.unseen_policy == "average" and len(rows := np.flatnonzero(is_unseen)):
            unseen_rows = batch.take_rows(rows)
            values = sum(
                fraction * self._predict_with_model(model, unseen_rows, has_bounds=False).prediction
                for fraction, model in self._average_components
            )
            output.columns[0, rows] = self.model.design.to_target_units(values)

    @cached_property
    def _average_components(self) -> list[tuple[float, LinearModel]]:
        """Models on the fitted scale, with fractions whose sum of products is the groups' average.

        Each group counts by its rows. The stacked models that have every level are one component.
        """
        grouped_model, stack = self.grouped_model, self.grouped_model.stack
        indices = grouped_model.fitted_indices
        fractions = grouped_model.row_counts / grouped_model.row_counts[indices].sum()
        components = []
        if stack is not None and (is_complete := ~stack.lacks_levels).any():
            weights = fractions[stack.key_indices[is_complete]]
            parameters = np.average(stack.parameters[is_complete], axis=0, weights=weights)
            components.append(
                (weights.sum(), replace(grouped_model.template, parameters=parameters))
            )
            indices = np.setdiff1d(indices, stack.key_indices[is_complete])
        components += [(fractions[i], grouped_model.build_model(i)) for i in indices.tolist()]
        return [
            (fraction, replace(model, design=replace(model.design, transform=None)))
            for fraction, model in components
        ]

    def _describe_unseen_row(self, batch: Batch, unseen_mask: BoolArray) -> str:
        grouped_model, keys = self.grouped_model, self.grouped_model.keys
        row = batch.take_rows(np.flatnonzero(unseen_mask)[:1])
        index = int(keys.encode_rows(row)[0])
        location = self.table.describe_location(row.row_numbers[0])
        if index in grouped_model.errors:
            return _(
                "In {location}, {group}, and that group could not be fitted.",
                code="failed_group",
                location=location,
                group=keys.format_group(index),
            )
        if index >= 0:
            model = grouped_model.build_model(index)
            return self._name_group(index, self._describe_first_inestimable_row(model, row)[0])
        pairs = zip(keys.columns, BatchGroups.from_batch(row, keys.names).levels, strict=True)
        columns = (
            GroupColumn(column.name, column.kind, "text", levels)
            if levels.dtype.kind == "O" or column.value_type == "boolean"
            else replace(column, levels=levels)
            for column, levels in pairs
        )
        return _(
            "In {location}, {group}, and training never saw that group.",
            code="unseen_group",
            location=location,
            group=GroupKeys(tuple(columns)).format_group(0),
        )

    def _name_group(self, index: int, message: str) -> str:
        """Return `message`, with its code, after the group that it concerns."""
        return _(
            "In the group where {group}: {message}",
            code=getattr(message, "code", None),
            group=self.grouped_model.keys.format_group(index),
            message=message,
        )


def _can_give_intervals(model: LinearModel) -> bool:
    return model.standard_errors is not None and not model.effects
