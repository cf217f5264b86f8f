"""The public `GroupedFit` class: a model for each group, or for each target."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from numpy.typing import ArrayLike
lazy import polars as pl
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from slopewise.api.foreign_attributes import raise_attribute_error
from slopewise.api.inputs import ProgressCallback, split_label_dimensions
from slopewise.api.model import Model
from slopewise.api.prediction import IntervalPrediction
from slopewise.api.prediction_arguments import PredictOptions
from slopewise.api.type_aliases import TableLike
from slopewise.errors import OptionError
from slopewise.i18n import LocalizedMixin, _, get_locale, use_locale
from slopewise.io.output_files import PathLike
from slopewise.io.table import Table
from slopewise.linalg.arrays import FloatArray
from slopewise.model.grouped.grouped_model import GroupedModel
from slopewise.model.linear_model import SmearingMoments
from slopewise.model.predict import TablePredictor
from slopewise.options import ReadOptions, Retransform, UnseenPolicy, parse_option
from slopewise.pickling import apply_state, build_state
from slopewise.text import format_list, replace_unencodable
lazy from slopewise.api.group_labels import decode_text_labels, encode_text_labels
lazy from slopewise.inference.grouped import (
    attach_keys,
    compute_estimate_frame,
    compute_statistics_frame,
)
lazy from slopewise.model import file
lazy from slopewise.model.grouped.predict import GroupPredictor, TargetPredictor
lazy from slopewise.plotting.charts.groups import build_group_coefficients_figure
lazy from slopewise.plotting.figures import draw_figure
lazy from slopewise.reporting.grouped import (
    build_grouped_record,
    build_grouped_summary,
    describe_grouped_model,
)


class GroupedFit(LocalizedMixin, Mapping[Any, Model]):
    """A mapping from each group's value, or each target's name, to its `Model`.

    `fit_groups` and `fit_targets` return it, and `load` opens its file. A group's value is a tuple
    if several columns define it. A group that could not be fitted is not a key: `statistics` gives
    the reason.

    Examples
    --------
    >>> from slopewise import fit_groups
    >>> rows = {"store": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3], "y": [2, 4, 6, 3, 6, 9]}
    >>> fits = fit_groups(rows, "y", by="store")
    >>> {store: round(model.coefficients["x"], 6) for store, model in fits.items()}
    {'a': 2.0, 'b': 3.0}
    """

    __module__ = "slopewise"
    __eq__ = object.__eq__  # `Mapping` would build every model, only to compare it by identity.
    __hash__ = object.__hash__

    def __init__(self, model: GroupedModel, input_paths: Iterable[Path] = ()) -> None:
        self._model = model
        self._input_paths = tuple(input_paths)
        self._lang = get_locale()

    def __len__(self) -> int:
        return len(self._model.fitted_indices)

    def __iter__(self) -> Iterator[Any]:
        return map(self._model.keys.values.__getitem__, self._model.fitted_indices.tolist())

    def __contains__(self, key: object) -> bool:
        index = self._model.keys.find_value(key)
        return index is not None and index not in self._model.errors

    def __getitem__(self, key: Any) -> Model:
        if (index := self._model.keys.find_value(key)) is None:
            raise KeyError(key)
        with use_locale(self._lang):
            if reason := self._model.errors.get(index):
                raise KeyError(_("{key!r} has no model. {reason}", key=key, reason=reason))
            return Model(self._model.build_model(index), self._input_paths)

    @property
    def by(self) -> tuple[str, ...]:
        """The columns that define the groups. Empty if the keys are targets."""
        return () if self._model.is_by_target else self._model.keys.names

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that a prediction needs, including those of `by`."""
        return tuple(self._model.input_model.design.required_columns)

    @property
    def notes(self) -> list[str]:
        """The notes on how the table was read, and on the rows and columns that were left out."""
        return list(self._model.notes)

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return every model's coefficients, with standard errors, t, p and confidence intervals.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.

        Returns
        -------
        polars.DataFrame
            The columns of `by`, or `target`, and then those of `Model.table`. As there,
            `standardised` is null: only a `Fit` has it.

        Examples
        --------
        >>> from slopewise import fit_groups
        >>> rows = {"store": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3], "y": [2, 4, 7, 3, 6, 8]}
        >>> fit_groups(rows, "y", by="store").table().select("store", "term").rows()
        [('a', '(intercept)'), ('a', 'x'), ('b', '(intercept)'), ('b', 'x')]
        """
        estimates = compute_estimate_frame(self._model, parse_option("interval", level))
        return attach_keys(self._model, estimates)

    def statistics(self) -> pl.DataFrame:
        """Return a row for each group or target, including those that could not be fitted.

        Returns
        -------
        polars.DataFrame
            The columns of `by`, or `target`; `rows_used`, `r2` and `residual_sd`; `error`, which is
            null if there is a model; and `note`, which is null unless that model lacks a level, a
            term or standard errors.

        Examples
        --------
        >>> from slopewise import fit_groups
        >>> rows = {"store": list("aaab"), "x": [1, 2, 3, 1], "y": [2, 4, 7, 3]}
        >>> fit_groups(rows, "y", by="store").statistics().drop_nulls("error")["store"].to_list()
        ['b']
        """
        return attach_keys(self._model, compute_statistics_frame(self._model))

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
        by: ArrayLike | Sequence[Any] | None = None,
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
        by: ArrayLike | Sequence[Any] | None = None,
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
        by: ArrayLike | Sequence[Any] | None = None,
        **values: Any,
    ) -> FloatArray | IntervalPrediction:
        """Predict each row with its group's model, or with the model of every target.

        Parameters
        ----------
        rows : path, frame, matrix or dict, optional
            As for `Model.predict`. They include the columns of `by`.
        interval : float, optional
            The level of an interval for each row. It is NaN for a model without standard errors.
        mean : bool, default False
            Whether the interval is for the mean, and not for a new row.
        unseen : {"error", "blank", "average"}, optional
            What a group or a level that training never saw gets. "average" is the mean of the
            groups' predictions, weighted by their rows. By default it is an error, but a group that
            could not be fitted gets NaN and a warning.
        retransform : {"median", "mean"}, default "median"
            As for `Model.predict`, but "mean" is refused for a transformed target.
        weights, where, query
            As for `Model.predict`.
        by : array-like, optional
            The label of each of `rows`, if `fit_groups` was given an array of labels.
        **values
            In place of `rows`, the values of one row by name.

        Returns
        -------
        numpy.ndarray or IntervalPrediction
            A value for each row. If the keys are targets, a matrix with a column for each key.

        Examples
        --------
        >>> from slopewise import fit_groups
        >>> rows = {"store": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3], "y": [2, 4, 6, 3, 6, 9]}
        >>> fit_groups(rows, "y", by="store").predict({"store": ["b", "a"], "x": [2, 2]}).round(6)
        array([6., 4.])
        """
        labels = {}
        if by is not None and (rows is None or not self.by):
            values["by"] = by
        elif by is not None:
            dimensions = split_label_dimensions(by)
            if len(dimensions) != len(self.by):
                raise OptionError(
                    "`by` must have an array of labels for each of {names}; got {count}.",
                    code="invalid_option",
                    names=format_list(self.by),
                    count=len(dimensions),
                )
            labels = dict(zip(self.by, dimensions, strict=True))
        options = PredictOptions(interval, mean, unseen, retransform, weights, where, query)
        dispatcher = GroupedDispatcher(self._model, labels)
        predictions: FloatArray = dispatcher.predict(rows, **options._asdict(), **values)
        return predictions

    def plot(
        self, term: str | None = None, path: PathLike | None = None, *, ax: Axes | None = None
    ) -> Figure:
        """Draw how a coefficient varies over the groups or targets, with its 95% intervals.

        Parameters
        ----------
        term : str, optional
            The coefficient's name in `table`. By default, a panel for each of the first 12 slopes.
        path : path, optional
            A PNG, SVG or PDF file to write.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> from slopewise import fit_groups
        >>> rows = {"store": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3], "y": [2, 4, 7, 3, 6, 8]}
        >>> len(fit_groups(rows, "y", by="store").plot("x").axes)
        1
        """
        spec = build_group_coefficients_figure(self._model, term)
        return draw_figure(spec, path, ax, self._input_paths)

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `slopewise fit --json` prints.

        Returns
        -------
        dict
            Plain values, with an entry for each model.

        Examples
        --------
        >>> import slopewise as sw
        >>> rows = {"store": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3], "y": [2, 4, 7, 3, 6, 8]}
        >>> fits = sw.fit_groups(rows, "y", by="store")
        >>> record = fits.to_dict()
        """
        return build_grouped_record(self._model)

    def save(self, path: PathLike) -> None:
        """Write all the models as one JSON file.

        Parameters
        ----------
        path : path
            The file to write, which `load` opens.

        Examples
        --------
        >>> import slopewise as sw
        >>> rows = {"store": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3], "y": [2, 4, 7, 3, 6, 8]}
        >>> fits = sw.fit_groups(rows, "y", by="store")
        >>> fits.save("stores.json")
        >>> list(sw.load("stores.json"))
        ['a', 'b']
        """
        file.save_model(self._model, path, self._input_paths)

    def summary(self) -> str:
        """Describe the models as text.

        Returns
        -------
        str
            The text that `print` shows.

        Examples
        --------
        >>> import slopewise as sw
        >>> rows = {"store": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3], "y": [2, 4, 7, 3, 6, 8]}
        >>> fits = sw.fit_groups(rows, "y", by="store")
        >>> fits.summary() == str(fits)
        True
        """
        return str(self)

    def __getstate__(self) -> dict[str, Any]:
        values = {"model": self._model, "input_paths": self._input_paths, "lang": self._lang}
        return build_state(self, values)

    def __setstate__(self, state: dict[str, Any]) -> None:
        values = apply_state(self, state)
        GroupedFit.__init__(self, values["model"], values["input_paths"])
        self._lang = values["lang"]

    def __str__(self) -> str:
        return str(build_grouped_summary(self._model))

    def __repr__(self) -> str:
        return replace_unencodable(f"<slopewise.GroupedFit: {describe_grouped_model(self._model)}>")

    if not TYPE_CHECKING:  # A type checker would take this to allow every attribute.

        def __getattr__(self, name: str) -> Any:
            return raise_attribute_error(self, name, Model)


class GroupedDispatcher(Model):
    """Reads rows as a `Model` does, and passes them to the predictor of a `GroupedModel`.

    `labels` are the arrays of the grouping columns that the rows do not have.
    """

    _stack_level = 5

    def __init__(self, grouped_model: GroupedModel, labels: Mapping[str, Any] = {}) -> None:
        model = grouped_model.input_model
        super().__init__(
            replace(model, layouts=grouped_model.template.layouts) if labels else model
        )
        self._grouped_model, self._labels = grouped_model, labels

    def _open_table(
        self,
        rows: Any,
        read_options: ReadOptions,
        progress: ProgressCallback | None = None,
        vectors: Mapping[str, Any] = {},
    ) -> Table:
        all_vectors = {**vectors, **self._labels}
        levels_by_column = encode_text_labels(all_vectors, list(self._labels))
        table = super()._open_table(rows, read_options, progress, all_vectors)
        return decode_text_labels(table, levels_by_column)

    def _predict_plain_matrix(self, rows: Any) -> None:
        """Decline the shortcut, since the template's own parameters predict nothing."""

    def _create_predictor(self, table: Table, *args: Any, **kwargs: Any) -> TablePredictor:
        predictor_type = TargetPredictor if self._grouped_model.is_by_target else GroupPredictor
        return predictor_type(
            self._model, table, *args, **kwargs, grouped_model=self._grouped_model
        )

    def _resolve_smearing(self, retransform: str) -> None:
        if parse_option("retransform", retransform) == "mean" and self._model.design.transform:
            raise OptionError(
                "These models do not record the residuals that --retransform mean needs. Fit one "
                "group or target by itself.",
                code="no_smearing_moments",
            )

    def _detach_model(self, smearing: SmearingMoments | None) -> Any:
        if self._labels:
            raise OptionError(
                "To predict a Dask collection, put the labels of `by` in it as a column.",
                code="labels_with_dask",
            )
        return GroupedFit(self._grouped_model)
