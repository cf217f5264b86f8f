"""The coefficients, statistics and hypothesis tests of a `Model`."""

from collections.abc import Iterable

lazy import polars as pl

from slopewise.errors import OptionError
from slopewise.i18n import LocalizedMixin
from slopewise.inference.coefficients import (
    CoefficientEstimate,
    compute_coefficient_estimates,
    compute_overall_f_test,
)
from slopewise.linalg.arrays import FloatArray
from slopewise.model.linear_model import LinearModel
from slopewise.options import parse_option
lazy from slopewise.inference.hypotheses import WaldTest, compute_anova, compute_wald_test


class ModelStatisticsMixin(LocalizedMixin):
    """The members of `Model` that need no rows."""

    _model: LinearModel

    @property
    def target(self) -> str:
        """The name of the column that the model predicts."""
        return self._model.design.target

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the columns that a prediction needs."""
        return tuple(self._model.design.required_columns)

    @property
    def intercept(self) -> float:
        """The intercept, in the table's units. It is 0 for a fit through the origin."""
        return float(self._model.coefficients[0])

    @property
    def coefficients(self) -> dict[str, float]:
        """A dict from each term's name to its coefficient, in the table's units.

        The terms are in design order. A term that was left out, because it is constant or because
        earlier terms determine it, is not a key.
        """
        return self._to_term_dict(self._model.coefficients[1:])

    @property
    def standard_errors(self) -> dict[str, float] | None:
        """A dict from each term's name to its standard error.

        It is None for a penalised, constrained, Huber, wide or unconverged fit. A value is NaN
        where the clusters cannot measure the term, or give it a negative variance.
        """
        errors = self._model.standard_errors
        return None if errors is None else self._to_term_dict(errors[1:])

    @property
    def intercept_standard_error(self) -> float | None:
        """The standard error of `intercept`, or None if there is none."""
        errors = self._model.standard_errors
        return None if errors is None or not self._model.design.intercept else float(errors[0])

    @property
    def covariance(self) -> FloatArray | None:
        """The covariance matrix of the estimates, or None if there are no standard errors.

        The intercept comes first, as zeros if there is none, and is followed by `coefficients`.
        """
        return self._model.covariance

    @property
    def rows_used(self) -> int:
        """The number of training rows."""
        return self._model.statistics.row_count

    @property
    def r2(self) -> float:
        """R² on the fitted scale, measured about the mean or, without an intercept, about zero."""
        return self._model.statistics.r2

    @property
    def adjusted_r2(self) -> float:
        """R², adjusted for the number of parameters."""
        return self._model.statistics.adjusted_r2

    @property
    def within_r2(self) -> float | None:
        """R² after the fixed effects are removed, or None if there are none."""
        return self._model.statistics.within_r2

    @property
    def residual_sd(self) -> float:
        """The residual standard deviation, on the fitted scale."""
        return self._model.statistics.residual_sd

    @property
    def aic(self) -> float | None:
        """Akaike's information criterion, or None if the fit has no likelihood."""
        return self._model.statistics.aic if self._model.has_likelihood else None

    @property
    def bic(self) -> float | None:
        """The Bayesian information criterion, or None if the fit has no likelihood."""
        return self._model.statistics.bic if self._model.has_likelihood else None

    @property
    def f_statistic(self) -> float | None:
        """The F statistic of the test that every slope is zero, or None if there is no test."""
        return test.statistic if (test := compute_overall_f_test(self._model)) else None

    @property
    def f_p_value(self) -> float | None:
        """The p-value of `f_statistic`, or None if there is no test."""
        return test.p_value if (test := compute_overall_f_test(self._model)) else None

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return each coefficient with its standard error, t, p and confidence interval.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.

        Returns
        -------
        polars.DataFrame
            A row for the intercept and for each term. What the fit does not define is null.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> fit.table().columns
        ['term', 'coefficient', 'standardised', 'standard_error', 't', 'p', 'lower', 'upper']
        """
        schema = {
            name: pl.String if name == "term" else pl.Float64
            for name in CoefficientEstimate._fields
        }
        return pl.DataFrame(
            self._compute_estimates(parse_option("interval", level)), schema, orient="row"
        )

    def wald(self, *equations: str | Iterable[str]) -> WaldTest:
        """Test linear equations in the coefficients jointly, with the fit's covariance.

        Parameters
        ----------
        *equations : str or list of str
            Equations such as "a = 0", "a + b = 2*c" or "a = b = intercept". "city = 0" tests all
            the coefficients of that term.

        Returns
        -------
        WaldTest
            One F test of all the equations.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> round(fit.wald("x = 2").p_value, 3)
        0.718
        """
        texts = [text for group in equations for text in parse_option("hypothesis", group)]
        if not texts:
            raise OptionError('Give a hypothesis to test, such as "a = 0".', code="no_hypothesis")
        return compute_wald_test(self._model, texts)

    def anova(self) -> pl.DataFrame:
        """Return an F test of each formula term, given those that do not contain it (type II).

        Returns
        -------
        polars.DataFrame
            The columns `term`, `df`, `f_statistic` and `p_value`.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> fit.anova().select("term", "df").rows()
        [('x', 1)]
        """
        schema = {"term": str, "df": int, "f_statistic": float, "p_value": float}
        return pl.DataFrame(compute_anova(self._model), schema, orient="row")

    def _to_term_dict(self, values: FloatArray) -> dict[str, float]:
        return dict(zip(self._model.design.names, values.tolist(), strict=True))

    def _compute_estimates(self, level: float) -> list[CoefficientEstimate]:
        return compute_coefficient_estimates(self._model, level, None)
