"""The prediction for the row given by `--predict`."""

import math
from typing import Any, NamedTuple

from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import DataError
from slopewise.i18n import FormattedValue
from slopewise.model.column_matching import format_unused_columns_warning
from slopewise.model.predict import TablePredictor
from slopewise.text import join_clauses
lazy from slopewise.io.opening import open_table


class PredictedRow(NamedTuple):
    """A prediction and its 95% prediction interval, if any. The field names are JSON keys."""

    given: dict[str, Any]
    """The input values, by column name."""
    prediction: float
    lower: float | None
    upper: float | None
    warnings: list[str]


def predict_requested_row(result: AssessedResult) -> PredictedRow | None:
    """Predict the row in the `predict` option. Return None if it is unset or descent diverged.

    Raises `DataError` if the prediction is NaN.
    """
    if result.options.predict is None or result.has_diverged:
        return None
    model = result.model
    input_values = dict(result.options.predict)
    table = open_table(input_values)
    confidence_level = 0.95 if model.has_likelihood and not model.effects else None
    predictor = TablePredictor(model, table, confidence_level)
    predicted = next(predictor())
    prediction = float(predicted.prediction[0])
    if math.isnan(prediction):
        raise DataError(
            "No prediction for --predict ({inputs}): a value is missing, or outside the domain of "
            "a function in the formula. Give a valid value for each feature.",
            code="no_prediction",
            inputs=format_input_values(input_values),
        )
    lower = None if predicted.lower is None else float(predicted.lower[0])
    upper = None if predicted.upper is None else float(predicted.upper[0])
    warnings = (
        format_unused_columns_warning(model, table),
        predictor.format_extrapolation_warning(),
        predictor.format_weight_warning(),
        predictor.format_unseen_warning(),
    )
    return PredictedRow(input_values, prediction, lower, upper, list(filter(None, warnings)))


def format_input_values(input_values: dict[str, Any]) -> str:
    """Format `input_values` as "area = 1650, age = 10"."""
    text = join_clauses(f"{name} = {value}" for name, value in input_values.items())
    return FormattedValue.from_value(input_values, text)
