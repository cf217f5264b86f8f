"""The methods of a `Model` that predict and score rows."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, cast, overload

import numpy as np
from numpy.typing import ArrayLike
lazy import polars as pl

from slopewise.api.inputs import ProgressCallback, is_dask_collection, is_matrix, to_table
from slopewise.api.model_statistics import ModelStatisticsMixin
from slopewise.api.type_aliases import TableLike
from slopewise.errors import DataError, ExtrapolationWarning, OptionError, SlopewiseWarning
from slopewise.i18n import _
from slopewise.io.array_table import as_numeric_array
from slopewise.io.table import Table
from slopewise.linalg.arrays import FloatArray, concatenate_rows, is_on_device, move_to_device
from slopewise.model.linear_model import LinearModel, SmearingMoments
from slopewise.options import ReadOptions, Retransform, UnseenPolicy, parse_option
from slopewise.pickling import pickled_as_plain_data
from slopewise.reprs import format_repr
lazy from slopewise.api.prediction_arguments import (
    PredictOptions,
    extract_row,
    reject_unknown_options,
)
lazy from slopewise.backends.dask.prediction import predict_lazily
lazy from slopewise.model.array_prediction import predict_plain_matrix
lazy from slopewise.model.column_matching import format_unused_columns_warning
lazy from slopewise.model.predict import BatchPrediction, TablePredictor
lazy from slopewise.model.retransformation import require_smearing_moments
lazy from slopewise.model.term_contributions import compute_term_contributions
lazy from slopewise.model_selection.metrics import LossScores, Scores
lazy from slopewise.model_selection.scoring import score_table
lazy from slopewise.reporting.scores import collect_scoring_warnings


@pickled_as_plain_data
class IntervalPrediction(NamedTuple):
    """Predictions with the bounds of their intervals, as a named tuple of three arrays.

    Attributes
    ----------
    prediction : numpy.ndarray
        The prediction for each row.
    lower, upper : numpy.ndarray
        The bounds of each row's interval. They are NaN where it has none.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
    >>> prediction, lower, upper = fit.predict(x=3, interval=0.95)
    >>> lower.round(2), upper.round(2)
    (array([3.23]), array([8.77]))
    """

    prediction: FloatArray
    lower: FloatArray
    upper: FloatArray

    def __repr__(self) -> str:
        return format_repr(self, self._fields)


class PredictionMixin(ModelStatisticsMixin):
    """The public front of `model.predict`."""

    _stack_level = 3
    """The depth of the user's frame, as seen from `predict`."""

    def score(self, rows: TableLike, target: ArrayLike | None = None) -> Scores | LossScores:
        """Score the predictions for `rows` against their actual values.

        Rows without a target or a prediction are left out, with a warning.

        Parameters
        ----------
        rows : path, frame, matrix or dict
            The rows, which hold the target unless `target` is given.
        target : array-like, optional
            The actual value for each row.

        Returns
        -------
        Scores or LossScores
            The metrics. Those of a quantile fit are `LossScores`.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> round(fit.score({"x": [2, 4], "y": [4, 8]}).rmse, 6)
        0.1
        """
        vectors = {} if target is None else {self.target: target}
        if vectors and self._model.design.derived:
            raise OptionError(
                "This target is made from columns. Give rows that have them.", code="derived_target"
            )
        rows = self._reshape_rows(rows) if vectors else rows
        table = self._open_table(rows, ReadOptions(), vectors=vectors)
        result = score_table(self._model, table)
        for warning in (*table.file_notes, *collect_scoring_warnings(result)):
            warnings.warn(warning, SlopewiseWarning, stacklevel=3)
        return result.scores

    @overload
    def predict(
        self,
        rows: TableLike,
        /,
        *,
        interval: None = None,
        mean: bool = False,
        unseen: UnseenPolicy | None = None,
        retransform: Retransform = "median",
        weights: ArrayLike | None = None,
        where: str | Sequence[str] | None = None,
        query: str | None = None,
    ) -> FloatArray: ...

    @overload
    def predict(
        self,
        rows: TableLike,
        /,
        *,
        interval: float,
        mean: bool = False,
        unseen: UnseenPolicy | None = None,
        retransform: Retransform = "median",
        weights: ArrayLike | None = None,
        where: str | Sequence[str] | None = None,
        query: str | None = None,
    ) -> IntervalPrediction: ...

    @overload
    def predict(
        self,
        /,
        *,
        interval: None = None,
        mean: bool | float = False,
        unseen: UnseenPolicy | None = None,
        retransform: Retransform = "median",
        **values: Any,
    ) -> FloatArray: ...

    @overload
    def predict(
        self,
        /,
        *,
        interval: float,
        mean: bool | float = False,
        unseen: UnseenPolicy | None = None,
        retransform: Retransform = "median",
        **values: Any,
    ) -> IntervalPrediction: ...

    def predict(
        self,
        rows: TableLike | None = None,
        /,
        *,
        interval: float | None = None,
        mean: bool | float = False,
        unseen: UnseenPolicy | None = None,
        retransform: Retransform = "median",
        weights: ArrayLike | None = None,
        where: str | Sequence[str] | None = None,
        query: str | None = None,
        **values: Any,
    ) -> FloatArray | IntervalPrediction:
        """Predict each row, in order.

        Parameters
        ----------
        rows : path, frame, matrix or dict, optional
            Anything that `fit` reads. Columns are matched by name, and bare numbers by position.
        interval : float, optional
            The level of an interval for each row, such as 0.95.
        mean : bool, default False
            Whether the interval is for the mean of such rows, and not for a new row. A quantile fit
            has only this kind.
        unseen : {"error", "blank", "average"}, optional
            What a level that training never saw gets. "blank" is NaN, and "average" is the mean of
            the levels' effects, weighted by their training rows. The default is "error", or
            "average" if the model was fitted with `missing="fill"`.
        retransform : {"median", "mean"}, default "median"
            What to predict of a transformed target, such as log(y). "mean" is Duan's smearing
            estimate.
        weights : array-like, optional
            For the intervals of a weighted model, the weight of each of `rows`. By default it is
            read from the model's column of weights.
        where : str or list of str, optional
            Predict only those `rows` where a condition holds, as in `fit`.
        query : str, optional
            If `rows` is a database, the SELECT statement or table to predict.
        **values
            In place of `rows`, the values of one row by name. A keyword such as `mean` is then a
            value too, if the model has a feature of that name.

        Returns
        -------
        numpy.ndarray or IntervalPrediction
            A prediction for each row, or NaN where a row is incomplete. With `interval`, the tuple
            `(prediction, lower, upper)`. Dask and GPU rows give arrays of their own kind.

        Warns
        -----
        ExtrapolationWarning
            If a value lies outside the training range by over half of that range.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> fit.predict({"x": [2, 6]}).round(6)
        array([ 3.9, 12.3])
        >>> fit.predict(x=3, interval=0.95, mean=True).upper.round(2)
        array([7.13])
        """
        is_plain_call = not (values or mean) and interval is None and unseen is None
        is_plain_call &= retransform == "median" and weights is where is query is None
        if is_plain_call and (predictions := self._predict_plain_matrix(rows)) is not None:
            return predictions
        design = self._model.design
        options = PredictOptions(interval, mean, unseen, retransform, weights, where, query)
        if rows is None:
            values, options = extract_row(options, values, self.features)
        elif values:
            reject_unknown_options(values, self.features)
        elif weights is not None and not design.weights:
            values = {"weights": weights}
        if (rows is None) == (not values):
            raise OptionError(
                "Give either rows to predict, or one row's values by name.", code="ambiguous_rows"
            )
        interval, mean, unseen, retransform, weights, where, query = options
        mean = bool(mean)
        if is_dask_collection(rows) and weights is None and where is None and query is None:
            model = self._detach_model(self._resolve_smearing(retransform))
            lazy_predictions = predict_lazily(model, rows, interval, mean, unseen, retransform)
            return cast(FloatArray, lazy_predictions)
        vectors = {} if weights is None else {str(design.weights): weights}
        read_options = options.build_read_options()
        table = self._open_table(self._reshape_rows(values or rows), read_options, vectors=vectors)
        for note in table.file_notes:
            warnings.warn(note, SlopewiseWarning, stacklevel=self._stack_level)
        if values and (warning := format_unused_columns_warning(self._model, table)):
            warnings.warn(warning, SlopewiseWarning, stacklevel=self._stack_level)
        columns, predictor = self._run_predictor(
            table, interval, mean, _concatenate_predictions, unseen=unseen, retransform=retransform
        )
        for warning in predictor.format_extrapolation_warning(), predictor.format_unseen_warning():
            if warning:
                warnings.warn(warning, ExtrapolationWarning, stacklevel=self._stack_level)
        if warning := predictor.format_weight_warning():
            warnings.warn(warning, SlopewiseWarning, stacklevel=self._stack_level)
        columns = [
            column if is_on_device(column) else move_to_device(column, rows) for column in columns
        ]
        return IntervalPrediction(*columns) if interval else columns[0]

    def predict_terms(self, rows: TableLike, *, unseen: UnseenPolicy | None = None) -> pl.DataFrame:
        """Split each row's prediction into the contributions of the formula's terms.

        Parameters
        ----------
        rows : path, frame, matrix or dict
            The rows, as `predict` takes them.
        unseen : {"error", "blank", "average"}, optional
            What a level that training never saw gives, as in `predict`.

        Returns
        -------
        polars.DataFrame
            `intercept`, a column for each formula term, and one for any offset and each absorbed
            column. A row sums to its prediction on the fitted scale, or is null if it has none.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]}, "y")
        >>> [round(value, 6) for value in fit.predict_terms({"x": [5]}).row(0)]
        [1.0, 10.0]
        """
        columns, predictor = self._run_predictor(
            self._open_table(self._reshape_rows(rows), ReadOptions()),
            None,
            False,
            lambda _table, predictions: compute_term_contributions(self._model, predictions),
            unseen=unseen,
        )
        for warning in predictor.format_extrapolation_warning(), predictor.format_unseen_warning():
            if warning:
                warnings.warn(warning, ExtrapolationWarning, stacklevel=3)
        return pl.DataFrame(columns, nan_to_null=True)

    def _load_complete_model(self) -> LinearModel:
        """Return the model with its `smearing`, which a `Fit` computes on demand."""
        return self._model

    def _resolve_smearing(self, retransform: str) -> SmearingMoments | None:
        """Return the moments that `retransform` needs, or None if predictions are not adjusted."""
        if parse_option("retransform", retransform) == "median" or not self._model.design.transform:
            return None
        return require_smearing_moments(self._load_complete_model())

    def _open_table(
        self,
        rows: Any,
        read_options: ReadOptions,
        progress: ProgressCallback | None = None,
        vectors: Mapping[str, Any] = {},
    ) -> Table:
        """Open `rows` for prediction, parsing each column as it was parsed in training."""
        design = self._model.design
        schema = (
            None if is_matrix(rows) else self._model.build_input_schema(design.required_columns)
        )
        return to_table(rows, vectors, read_options, progress=progress, known_schema=schema)

    def _reshape_rows(self, rows: Any) -> Any:
        """Interpret flat `rows` as one column if the model has one feature, or else as one row."""
        feature_count = len(self._model.layouts[0])
        if hasattr(type(rows), "to_frame") and not hasattr(rows, "columns"):
            is_row = set(self.features) <= set(map(str, getattr(rows, "index", ())[:50_000]))
            if not is_row:
                return (
                    {self.features[0]: rows}
                    if feature_count == 1
                    else self._reshape_rows(np.asarray(rows))
                )
        if not is_matrix(rows):
            return rows
        design = self._model.design
        absorbed_columns = filter(None, map(design.schema.columns.get, design.absorbed))
        kinds = {*design.inputs.values(), *(column.kind for column in absorbed_columns)}
        if "text" in kinds and isinstance(rows, list | tuple):
            raise DataError(
                "This model has categories, so name the values: pass a dict or a frame.",
                code="unnamed_values",
            )
        matrix = as_numeric_array(rows, _("The rows"))
        if matrix.ndim == 0:
            return matrix[None]
        return matrix[None, :] if matrix.ndim == 1 and feature_count > 1 else matrix

    def _run_predictor[T](
        self,
        table: Table,
        interval: float | None,
        mean: bool,
        consume: Callable[[Table, Iterator[BatchPrediction]], T],
        *,
        cells: bool = False,
        unseen: str | None = None,
        retransform: str = "median",
    ) -> tuple[T, TablePredictor]:
        """Return the result of `consume` on the predictions for `table`, and the predictor.

        `consume` is called again if the table's schema changes during the pass.
        """
        if mean and interval is None:
            raise OptionError(
                "--mean says which interval to give. Add --interval, such as 0.95.",
                code="mean_requires_interval",
            )
        interval = None if interval is None else parse_option("interval", interval)
        smearing = self._resolve_smearing(retransform)
        predictor = self._create_predictor(table, interval, not mean, unseen, smearing=smearing)
        return predictor.consume_predictions(consume, cells=cells), predictor

    def _predict_plain_matrix(self, rows: Any) -> FloatArray | None:
        return predict_plain_matrix(self._model, rows)

    def _create_predictor(self, table: Table, *args: Any, **kwargs: Any) -> TablePredictor:
        return TablePredictor(self._model, table, *args, **kwargs)

    def _detach_model(self, smearing: SmearingMoments | None) -> Any:
        """Return what predicts as this does, and is cheap to send to a worker."""
        raise NotImplementedError


def _concatenate_predictions(table: Table, predictions: Iterator[BatchPrediction]) -> list[Any]:
    """Return the predictions, then their bounds if they have any, each as one array."""
    row_count = table.row_count
    batches = (
        [array for array in (batch.prediction, batch.lower, batch.upper) if array is not None]
        for batch in predictions
    )
    first_batch = next(batches, [np.zeros(0)] * 3)
    if row_count is None or row_count == first_batch[0].shape[0] or is_on_device(first_batch[0]):
        return [
            arrays[0] if len(arrays) == 1 else concatenate_rows(list(arrays))
            for arrays in zip(first_batch, *batches, strict=True)
        ]
    # Copying each batch as it arrives lets the next one reuse its memory.
    outputs = [np.empty((row_count, *array.shape[1:])) for array in first_batch]
    start = 0
    for batch in chain([first_batch], batches):
        stop = start + len(batch[0])
        for output, array in zip(outputs, batch, strict=True):
            output[start:stop] = array
        start = stop
    return [output[:start] for output in outputs]
