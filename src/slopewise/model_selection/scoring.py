"""Scoring of a fitted model on a separate table."""

from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from slopewise.dataset.sample import RowSample, compute_sample_size
from slopewise.errors import DataError
from slopewise.io.batch import Batch
from slopewise.io.table import Table
from slopewise.linalg.arrays import as_dense
from slopewise.model.linear_model import LinearModel
from slopewise.model.predict import BatchPrediction, TablePredictor
from slopewise.model_selection.metrics import TIE_TOLERANCE, LossScores, ResidualStatistics, Scores
from slopewise.text import format_list, quote_text


class ScoringResult(NamedTuple):
    """The scores of a model on one table."""

    scores: Scores | LossScores
    rows_read: int
    table_name: str
    unseen_warning: str | None
    sample: Batch | None
    """A sample of the scored rows, for figures."""


def score_table(model: LinearModel, table: Table) -> ScoringResult:
    """Score `model` on `table`. Raises `DataError` if no row can be scored.

    A row without a prediction, a target or a positive weight counts only in `rows_read`.
    """
    unseen_policy = "average" if model.design.fills_levels else "blank"
    predictor = TablePredictor(model, table, unseen_policy=unseen_policy, requires_target=True)
    rows_read, batch_statistics, sample = predictor.consume_predictions(
        partial(_collect_residual_statistics, model)
    )
    if not batch_statistics:
        raise DataError(
            "No row of {table} can be scored. Give rows that have {target} and every feature, "
            "with levels that training saw.",
            code="no_scorable_rows",
            table=table.name,
            target=format_list(map(quote_text, model.design.target_columns)),
        )
    return ScoringResult(
        scores=reduce(add, batch_statistics).compute_scores(model.target_span),
        rows_read=rows_read,
        table_name=table.name,
        unseen_warning=predictor.format_unseen_warning(),
        sample=sample.to_batch() if sample else None,
    )


def _collect_residual_statistics(
    model: LinearModel, _table: Table, predictions: Iterator[BatchPrediction]
) -> tuple[int, list[ResidualStatistics], RowSample | None]:
    """Return the number of rows read, each batch's statistics, and a sample of the scored rows."""
    design = model.design
    sample_size = compute_sample_size(len(design.terms))
    rows_read = 0
    batch_statistics = []
    sample: RowSample | None = None
    for result in predictions:
        rows_read += len(result.batch)
        batch = design.add_derived_target(result.inputs)
        actual = as_dense(batch.numbers[design.target])
        errors = actual - as_dense(result.prediction)
        weights = as_dense(batch.numbers.get(design.weights or "", np.ones(len(actual))))
        is_scored = np.isfinite(errors) & np.isfinite(weights) & (weights > 0)
        if is_scored.any():
            errors = errors[is_scored]
            is_below = errors < -TIE_TOLERANCE * np.nan_to_num(model.statistics.residual_sd)
            statistics = ResidualStatistics.from_residuals(
                actual[is_scored], errors, weights[is_scored], model.loss, is_below
            )
            batch_statistics.append(statistics)
        candidates = batch.take_rows(np.flatnonzero(is_scored & ~np.asarray(result.unseen_mask)))
        if len(candidates):
            start = rows_read - len(batch)
            batch_sample = RowSample.from_batch(candidates, start, rows_read, sample_size, seed=0)
            sample = sample + batch_sample if sample else batch_sample
    return rows_read, batch_statistics, sample
