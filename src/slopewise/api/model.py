"""The public `Model` class."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slopewise.api.foreign_attributes import raise_attribute_error
from slopewise.api.prediction import IntervalPrediction, PredictionMixin
from slopewise.errors import DataError
from slopewise.formula.levels import sort_levels
from slopewise.i18n import get_locale
from slopewise.model.linear_model import LinearModel, SmearingMoments
from slopewise.options import UnseenPolicy
from slopewise.pickling import apply_state, build_state, reduce_value
from slopewise.text import replace_unencodable
lazy from slopewise.fixed_effects.effects import FixedEffects
lazy from slopewise.formatting.values import format_equation
lazy from slopewise.io.cells.numerals import format_canonical_number
lazy from slopewise.io.output_files import PathLike
lazy from slopewise.model import file
lazy from slopewise.model.predict import resolve_unseen_policy
lazy from slopewise.model.sql.export import format_model_sql
lazy from slopewise.reporting.summary import build_model_summary


class EffectsByLevel(dict[str, float]):
    """Fixed effects by level text. A number or a date is converted to text on lookup."""

    stored_attributes = ()

    def __init__(self, effects: FixedEffects) -> None:
        values = dict(zip(effects.levels, effects.values.tolist(), strict=False))
        super().__init__((level, values[level]) for level in sort_levels(values, ()))

    def __missing__(self, level: Any) -> float:
        if isinstance(level, str):
            raise KeyError(level)
        return self[
            format_canonical_number(float(level)) if isinstance(level, float) else str(level)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return *reduce_value(self), None, None, iter(self.items())


# The names in unversioned pickles. No import hook runs before `pickle` looks these up.
Intervals = IntervalPrediction
_ByLevel = EffectsByLevel


class Model(PredictionMixin):
    """A fitted linear model without its training rows, as `load` returns it.

    It predicts, scores and tests hypotheses, and `print` shows its summary. A pickle of it opens in
    every later release. Loading any pickle can run code, so use `save` for a model that you share.

    Examples
    --------
    >>> import slopewise as sw
    >>> sw.fit([1, 2, 3, 4], [3, 5, 7, 9]).save("model.json")
    >>> sw.load("model.json")
    <slopewise.Model: y = 1 + 2·x1>
    """

    __module__ = "slopewise"

    def __init__(self, model: LinearModel, input_paths: Iterable[Path] = ()) -> None:
        self._model = model
        self._input_paths = tuple(input_paths)
        self._lang = get_locale()

    @property
    def effects(self) -> dict[str, dict[str, float]]:
        """For each absorbed column, a dict from each level to its fixed effect.

        The keys are text, but a number or a date finds its level too. Over the training rows, a
        column's effects average 0.
        """
        return {name: EffectsByLevel(effects) for name, effects in self._model.effects.items()}

    def to_sql(self, unseen: UnseenPolicy | None = None, *, strict: bool = True) -> str:
        """Return the model as one SQL expression over a row's columns.

        Parameters
        ----------
        unseen : {"error", "blank", "average"}, optional
            What a level that training never saw gets, as in `predict`.
        strict : bool, default True
            Whether to check each input, so that the expression equals `predict` or fails. That form
            runs in DuckDB and SQLite. The bare form is short enough to review, runs in PostgreSQL
            too, and assumes that each column has the type and spelling of the model.

        Returns
        -------
        str
            The expression, to put after SELECT.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> import sqlite3
        >>> query = f"SELECT round({fit.to_sql()}, 6) FROM (SELECT 3 AS x)"
        >>> database = sqlite3.connect(":memory:")
        >>> database.execute(query).fetchone()
        (6.0,)
        >>> database.close()
        """
        unseen_policy = resolve_unseen_policy(self._model, unseen)
        return format_model_sql(self._model, unseen_policy, is_strict=strict)

    def summary(self) -> str:
        """Describe the model as text.

        Returns
        -------
        str
            The text that `print` shows. Beyond 40 coefficients, it folds large categories and omits
            the least important terms.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit([1, 2, 3, 4], [3, 5, 8, 9])
        >>> fit.summary() == str(fit)
        True
        """
        return str(self)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON. The file holds no training rows.

        Parameters
        ----------
        path : path
            The file to write, which `load` opens. It cannot be one of the input files.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> fit.save("model.json")
        >>> sw.load("model.json").coefficients == fit.coefficients
        True
        """
        model = self._model
        with suppress(DataError):  # The training rows may be gone, which only `retransform` needs.
            model = self._load_complete_model()
        file.save_model(model, path, self._input_paths)

    def __getstate__(self) -> dict[str, Any]:
        values = {"model": self._model, "input_paths": self._input_paths, "lang": self._lang}
        return build_state(self, values)

    def __setstate__(self, state: dict[str, Any]) -> None:
        values = apply_state(self, state)
        Model.__init__(self, values["model"], values["input_paths"])
        self._lang = values["lang"]

    def __str__(self) -> str:
        return str(build_model_summary(self._model))

    def __repr__(self) -> str:
        return replace_unencodable(
            f"<slopewise.{type(self).__name__}: {format_equation(self._model)}>"
        )

    if not TYPE_CHECKING:  # A type checker would take this to allow every attribute.

        def __getattr__(self, name: str) -> Any:
            return raise_attribute_error(self, name)

    def _detach_model(self, smearing: SmearingMoments | None) -> Any:
        """Return what predicts as this does, and is cheap to send to a worker."""
        return Model(replace(self._model, smearing=smearing))
