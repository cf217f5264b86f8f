"""Metrics of a model's prediction errors, in the target's original units."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from slopewise.dataset.row_filter import FilteredBatch, RowFilter, TableBlock
from slopewise.formula.design import Design
from slopewise.linalg.arrays import BoolArray, FloatArray, as_dense
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.losses.base import Loss
from slopewise.pickling import pickled_as_plain_data
from slopewise.reprs import format_repr

TIE_TOLERANCE = 1e-11
"""A residual within this fraction of the residual scale of zero does not count as negative."""


@pickled_as_plain_data
class Scores(NamedTuple):
    """The prediction metrics of a set of rows, as in `Fit.train`, `Fit.test` and `Model.score`.

    Attributes
    ----------
    rows : int
        The number of rows that were scored.
    r2 : float
        R², relative to the mean of the scored rows.
    rmse, mae : float
        The root mean squared error and the mean absolute error.
    range_accuracy : float
        100 minus the MAE as a percentage of the training target's range.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
    >>> fit.train
    Scores(rows=5, r2=0.958696, rmse=0.616441, mae=0.48, range_accuracy=94)
    """

    rows: int
    r2: float
    rmse: float
    mae: float
    range_accuracy: float

    def __repr__(self) -> str:
        return format_repr(self, self._fields)


@pickled_as_plain_data
class LossScores(NamedTuple):
    """`Scores`, extended for a quantile fit, whose loss does not estimate the mean.

    Attributes
    ----------
    rows : int
        The number of rows that were scored.
    r2 : float
        R², relative to the mean of the scored rows.
    rmse, mae : float
        The root mean squared error and the mean absolute error.
    range_accuracy : float
        100 minus the MAE as a percentage of the training target's range.
    loss : float
        The mean of the fit's loss function.
    share_below : float
        The fraction of the rows that lie below their prediction.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit([1, 2, 3, 4, 5], [2, 4, 5, 9, 10], loss="quantile")
    >>> round(fit.train.loss, 6)
    0.2
    """

    rows: int
    r2: float
    rmse: float
    mae: float
    range_accuracy: float
    loss: float
    share_below: float

    def __repr__(self) -> str:
        return format_repr(self, self._fields)


@dataclass(frozen=True)
class ResidualStatistics:
    """Mergeable weighted sums of prediction errors, from which scores are computed."""

    target_stats: ColumnStatistics
    squared_error_sum: float
    absolute_error_sum: float
    fitted_scale_rss: float
    """The residual sum of squares on the fitted scale, which differs for a transformed target."""
    loss_score_sums: FloatArray
    """The sums for `LossScores.loss` and `share_below`; empty if the loss estimates the mean."""

    @classmethod
    def from_block(
        cls, block: TableBlock, design: Design, predictor: LinearPredictor, scale: float, loss: Loss
    ) -> ResidualStatistics:
        """Sum the errors of `predictor` on `block`. `scale` is the typical size of a residual."""
        residuals = block.compute_residuals(predictor, scale)
        actual = as_dense(block.batch.numbers[design.target])
        weights = np.ones(len(actual)) if block.weights is None else as_dense(block.weights)
        with np.errstate(all="ignore"):
            errors = residuals
            if design.transform:
                fitted = as_dense(design.transform_target(block.batch)) - residuals
                errors = actual - design.to_target_units(fitted)
            is_below = residuals < -TIE_TOLERANCE * scale
            statistics = cls.from_residuals(actual, errors, weights, loss, is_below)
            return replace(statistics, fitted_scale_rss=float(weights @ residuals**2))

    @classmethod
    def from_residuals(
        cls,
        actual: FloatArray,
        errors: FloatArray,
        weights: FloatArray,
        loss: Loss,
        is_below: BoolArray,
    ) -> ResidualStatistics:
        """Sum `errors`, which are `actual` minus the predictions. `fitted_scale_rss` is NaN."""
        with np.errstate(all="ignore"):
            squared_error_sum = float(weights @ errors**2)
            absolute_error_sum = float(weights @ np.abs(errors))
            row_scores = () if loss.estimates_mean else (loss.value(errors), is_below)
        target_stats = ColumnStatistics.from_target(actual, weights)
        loss_score_sums = np.array([weights @ scores for scores in row_scores])
        return cls(target_stats, squared_error_sum, absolute_error_sum, nan, loss_score_sums)

    def __add__(self, other: ResidualStatistics) -> ResidualStatistics:
        return ResidualStatistics(
            self.target_stats.merge(other.target_stats),
            self.squared_error_sum + other.squared_error_sum,
            self.absolute_error_sum + other.absolute_error_sum,
            self.fitted_scale_rss + other.fitted_scale_rss,
            self.loss_score_sums + other.loss_score_sums,
        )

    def compute_scores(self, target_span: float) -> Scores | LossScores:
        """Return the scores. `target_span` is the target's training range, or 0 if unknown."""
        weight = self.target_stats.weight
        variance = float(self.target_stats.sd[0]) ** 2
        mse, mae = self.squared_error_sum / weight, self.absolute_error_sum / weight
        r2 = 1 - mse / variance if variance else nan
        range_accuracy = 100 - 100 * mae / target_span if target_span else nan
        scores = Scores(self.target_stats.count, r2, sqrt(mse), mae, range_accuracy)
        if not len(self.loss_score_sums):
            return scores
        return LossScores(*scores, *(self.loss_score_sums / weight).tolist())


def compute_split_residual_statistics(
    compute_block_statistics: Callable[[TableBlock], ResidualStatistics],
    most_frequent_levels: Mapping[str, str],
    row_filter: RowFilter,
    filtered: FilteredBatch,
) -> dict[Any, ResidualStatistics]:
    """Return the statistics of a batch's "training" and "test" rows, omitting an empty subset.

    A test row with an unseen level has no prediction, and is skipped. In a held-out fold it gets
    the column's entry in `most_frequent_levels` instead, so that every model scores every row. An
    unseen absorbed level then gets the average effect, as it always does in a model that fills
    missing levels.
    """
    design = row_filter.design
    training_batch = row_filter.select_rows(filtered)
    test_batch = row_filter.select_rows(filtered, held_out=True)
    if (design.levels or design.absorbed) and not design.fills_levels:
        if row_filter.split.held_out_fold is None:
            test_batch = row_filter.select_predictable_rows(test_batch)
        else:
            replacements = {name: most_frequent_levels[name] for name in design.categories}
            test_batch = design.replace_unseen_levels(replacements, test_batch)
    return {
        subset: compute_block_statistics(row_filter.build_block(batch))
        for subset, batch in (("training", training_batch), ("test", test_batch))
        if len(batch)
    }
