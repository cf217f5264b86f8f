"""The methods of a `Fit` that explain it: marginal effects, importance and grids of predictions."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

lazy import polars as pl

from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import ExtrapolationWarning
from slopewise.i18n import LocalizedMixin
from slopewise.options import parse_option
lazy from slopewise.pipeline.explanation import grid
lazy from slopewise.pipeline.explanation.marginal_effects import compute_marginal_effects


class ExplanationMixin(LocalizedMixin):
    """The public front of `pipeline.explanation`."""

    _result: AssessedResult

    def marginal_effects(
        self,
        variables: str | Iterable[str] | None = None,
        by: str | Iterable[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        level: float = 0.95,
    ) -> pl.DataFrame:
        """Average each variable's effect over the training rows, through all its terms.

        The effect of a number is its slope, and that of a level is its difference from the
        baseline. Both are on the fitted scale, and use the fit's covariance.

        Parameters
        ----------
        variables : str or list of str, optional
            The columns whose effects to give. By default, all that the terms read.
        by : str or list of str, optional
            Columns of the table, within whose groups to average.
        at : dict, optional
            For some columns, a value to set in every row, or a list of such values.
        level : float, default 0.95
            The confidence level of `lower` and `upper`.

        Returns
        -------
        polars.DataFrame
            `variable`, `contrast`, each column of `by` and each list of `at`, `estimate`,
            `standard_error`, `p_value`, `lower` and `upper`. What the fit does not determine is
            null.

        Examples
        --------
        >>> import slopewise as sw
        >>> table = {"x": [1, 2, 3, 1, 2, 3], "g": list("aaabbb"), "y": [3, 6, 9, 9, 6, 3]}
        >>> effects = sw.fit(table, "y ~ x * g").marginal_effects("x", by="g")
        >>> effects["estimate"].round(6).to_list()
        [3.0, -3.0]
        """
        confidence_level = parse_option("interval", level)
        explainer = self._result.explainer
        return compute_marginal_effects(explainer, variables, by, at, confidence_level).to_frame()

    def feature_importance(self) -> pl.DataFrame:
        """Rank the variables by how far R² falls when all their terms are removed.

        Returns
        -------
        polars.DataFrame
            `variable` and `r2_drop`, the largest first. A category counts as one variable.

        Examples
        --------
        >>> import slopewise as sw
        >>> table = {"a": [0, 1, 0, 1], "b": [0, 0, 1, 1], "y": [0, 1, 3, 4]}
        >>> importance = sw.fit(table, "y ~ a + b").feature_importance()
        >>> [(name, round(drop, 6)) for name, drop in importance.rows()]
        [('b', 0.9), ('a', 0.1)]
        """
        schema = {"variable": str, "r2_drop": float}
        return pl.DataFrame(list(self._result.explainer.r2_drops.items()), schema, orient="row")

    def predict_grid(self, /, **values: Any) -> pl.DataFrame:
        """Predict every combination of `values`, with the other columns held fixed.

        Another number takes its training mean, a category its commonest level, and an absorbed
        column its average effect.

        Parameters
        ----------
        **values : scalar or list
            The values of each column that varies.

        Returns
        -------
        polars.DataFrame
            Those columns, `prediction` as `predict` gives it, and the bounds `lower` and `upper`
            of its 95% confidence interval. What the fit does not determine is null.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4], "y": [3, 5, 8, 9]}, "y")
        >>> fit.predict_grid(x=[1, 4])["prediction"].round(6).to_list()
        [3.1, 9.4]
        """
        frame, warning = grid.predict_grid(self._result.explainer, values)
        if warning:
            warnings.warn(warning, ExtrapolationWarning, stacklevel=3)
        return frame
