"""The fitted model, which is saved and predicts, and its fit statistics."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import exp, inf, log, nan, pi, sqrt
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from slopewise.errors import DataError
from slopewise.fixed_effects.effects import FixedEffects
from slopewise.formula.design import Design
from slopewise.io.batch import Batch
from slopewise.io.schema import Schema
from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray
from slopewise.linalg.design_matrix import DesignMatrix
from slopewise.losses.base import Loss
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
lazy from slopewise.fixed_effects.within import find_identified_rows

EXTRAPOLATION_MARGIN = 0.5
"""A value is flagged when it lies beyond the training range by this fraction of that range."""


type SmearingMoments = tuple[float, float]
"""The mean training residual, and the mean of the residuals' inverse transforms."""


class FitStatistics(NamedTuple):
    """How well the model fits its training rows, on the scale on which it was fitted."""

    row_count: int
    parameter_count: int
    rss: float
    tss: float
    """The total sum of squares about the mean or, without an intercept, about zero."""
    has_intercept: bool
    log_weight_sum: float = 0.0
    absorbed_count: int | None = None
    """How many of the `parameter_count` parameters are fixed effects."""
    singleton_count: int | None = None
    """The number of rows that the fixed effects fit exactly."""
    within_tss: float | None = None
    """The residual sum of squares of the fixed effects alone."""

    @property
    def unabsorbed_count(self) -> int:
        """The number of parameters that are not fixed effects."""
        return self.parameter_count - (self.absorbed_count or 0)

    @property
    def explained_sum_of_squares(self) -> float:
        """The sum of squares that the slopes explain."""
        return max((self.tss if self.within_tss is None else self.within_tss) - self.rss, 0)

    @property
    def within_r2(self) -> float | None:
        """The R² after the fixed effects are removed; None if there are none."""
        if self.within_tss is None:
            return None
        if self.within_tss <= 1e-24 * self.tss:
            return nan
        r2 = 1 - self.rss / self.within_tss
        return r2 if abs(r2) > 1e-13 else 0.0

    @property
    def degrees_of_freedom(self) -> int:
        return max(self.row_count - self.parameter_count, 0)

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are only rounding error."""
        return self.rss <= 1e-24 * self.tss or not self.tss

    @property
    def r2(self) -> float:
        return 1 - self.rss / self.tss if self.tss else nan

    @property
    def adjusted_r2(self) -> float:
        if not self.degrees_of_freedom:
            return nan
        return 1 - (1 - self.r2) * (self.row_count - self.has_intercept) / self.degrees_of_freedom

    @property
    def residual_sd(self) -> float:
        return sqrt(self.rss / self.degrees_of_freedom) if self.degrees_of_freedom else nan

    @property
    def aic(self) -> float:
        return self._deviance + 2 * self.parameter_count

    @property
    def bic(self) -> float:
        return self._deviance + log(self.row_count) * self.parameter_count

    @property
    def _deviance(self) -> float:
        """−2 times the Gaussian log-likelihood."""
        log_term = log(2 * pi * self.rss / self.row_count) if self.rss else -inf
        return self.row_count * (log_term + 1) - self.log_weight_sum


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A fitted model, which holds no reference to its training rows."""

    design: Design
    parameters: FloatArray
    """The intercept (0 if none), then the slopes of the design's terms. Used for prediction."""
    coefficients: FloatArray
    """The `parameters` for raw rather than centered powers. Used for display."""
    ranges: Mapping[str, tuple[float, float]]
    """The minimum and maximum of each numeric input in training."""
    layouts: tuple[tuple[str, ...], ...]
    """Column orders by which rows without names can be matched."""
    statistics: FitStatistics
    covariance_estimate: CovarianceEstimate | NoCovariance
    loss: Loss
    target_span: float = 0.0
    """The range of the target in training; 0 if the model file does not record it."""
    effects: Mapping[str, FixedEffects] = field(default_factory=dict)
    smearing: SmearingMoments | None = None
    """For a transformed target. It takes a pass, so it is added only when it is needed."""

    @property
    def predicts_median(self) -> bool:
        """Whether a mean was fitted to a transformed target, whose inverse is then a median."""
        return self.design.transform is not None and self.loss.estimates_mean

    def compute_fitted_values(self, x: DesignMatrix) -> FloatArray:
        """Return ŷ of the terms `x` on the fitted scale, without any offset or fixed effects."""
        return x.matvec(self.parameters[1:]) + float(self.parameters[0])

    def compute_fixed_effects(self, batch: Batch) -> tuple[Any, dict[str, IndexArray], BoolArray]:
        """Return each row's sum of fixed effects, its level codes, and whether it is identified."""
        columns = self.effects.items()
        spellings = {
            name: effects.accepted_spellings
            for name, effects in columns
            if effects.accepted_spellings
        }
        level_indices = {name: effects.level_index for name, effects in columns}
        codes, identified_mask = find_identified_rows(
            level_indices, batch.merge_spellings(spellings)
        )
        total = sum(effects.values.take(codes[name]) for name, effects in columns)
        return total, codes, identified_mask

    def build_input_schema(self, names: Iterable[str]) -> Schema:
        """Return the schema with which to read the columns `names` of new rows."""
        schema = self.design.build_input_schema(names)
        columns = dict(schema.columns)
        for name in self.effects.keys() & columns.keys():
            effects = self.effects[name]
            levels = effects.levels if columns[name].form == "codes" else effects.ambiguous_levels
            columns[name] = columns[name]._replace(levels=tuple(levels))
        return schema._replace(columns=columns)

    @property
    def has_likelihood(self) -> bool:
        """Whether AIC and BIC, which assume normal errors, apply."""
        return self.loss.is_quadratic and not isinstance(self.covariance_estimate, NoCovariance)

    @property
    def geometric_mean_weight(self) -> float:
        """The geometric mean of the training weights; 1 if the model records no weights."""
        if not self.design.weights:
            return 1.0
        return exp(self.statistics.log_weight_sum / self.statistics.row_count)

    def validate_intervals(self, *, is_prediction_interval: bool) -> CovarianceEstimate:
        """Return the covariance. Raise `DataError` if the model cannot give that interval."""
        if self.design.absorbed:
            raise DataError(
                "This model gives no intervals: the standard errors of absorbed effects are not "
                "known. For intervals, fit the column as a category.",
                code="no_intervals",
            )
        covariance = self.covariance_estimate
        if isinstance(covariance, NoCovariance):
            raise DataError(
                "This model gives no intervals: {reason}.",
                code="no_intervals",
                reason=covariance.describe_reason(),
            )
        if is_prediction_interval and not self.loss.estimates_mean:
            raise DataError(
                "This model predicts a quantile, and gives an interval only for that: add --mean. "
                "To bracket a new row, fit a low and a high quantile.",
                code="quantile_prediction_interval",
            )
        return covariance

    def compute_interval_half_widths(
        self,
        x: DesignMatrix,
        confidence_level: float,
        *,
        is_prediction_interval: bool,
        weights: FloatArray | None = None,
    ) -> FloatArray:
        """Return the half-width of the interval for each row of `x`.

        The interval is for the mean or, if `is_prediction_interval`, for a new observation with
        the row's weight. It is NaN where the estimate of its variance is negative. Raise
        `DataError` if the model cannot give that interval.
        """
        covariance = self.validate_intervals(is_prediction_interval=is_prediction_interval)
        root, negative_root = covariance.root, covariance.negative_root
        variances = np.zeros(x.shape[0])
        if is_prediction_interval:
            row_weights = self.geometric_mean_weight if weights is None else weights
            variances += self.statistics.residual_sd**2 / row_weights
        variances += x.compute_squared_norms(covariance.center, root)
        if negative_root is not None:
            variances[x.compute_squared_norms(covariance.center, negative_root) > variances] = nan
        critical_value = compute_t_critical_value(confidence_level, covariance.degrees_of_freedom)
        return critical_value * np.sqrt(variances)

    @cached_property
    def has_plain_terms(self) -> bool:
        """Whether a prediction is linear in the columns of the first layout, with no checks."""
        design = self.design
        has_extras = (
            design.transform or design.absorbed or design.relations or design.schema.missing
        )
        return design.is_identity and design.names == self.layouts[0] and not has_extras

    @cached_property
    def extrapolation_bounds(self) -> tuple[FloatArray, FloatArray]:
        """For each numeric input, the bounds beyond which a prediction is an extrapolation."""
        low, high = np.array([self.ranges[name] for name in self.design.numeric_inputs]).T
        # Scaling each bound first avoids an overflow in `high - low`.
        margin = EXTRAPOLATION_MARGIN * high - EXTRAPOLATION_MARGIN * low
        return low - margin, high + margin

    @cached_property
    def standard_errors(self) -> FloatArray | None:
        """The standard error of each of `coefficients`; None without a covariance estimate."""
        if isinstance(self.covariance_estimate, NoCovariance):
            return None
        errors = self.covariance_estimate.compute_standard_errors(self.design)
        errors[list(self.covariance_estimate.inestimable_indices)] = nan
        return errors

    @property
    def covariance(self) -> FloatArray | None:
        """The covariance matrix of `coefficients`; None without a covariance estimate."""
        if isinstance(self.covariance_estimate, NoCovariance):
            return None
        root = self.design.convert_to_raw_powers(self.covariance_estimate.uncentered_root)
        root[list(self.covariance_estimate.inestimable_indices)] = nan
        return np.asarray(root @ root.T)


def compute_t_critical_value(confidence_level: float, degrees_of_freedom: int) -> float:
    """Return the two-sided critical value of Student's t distribution."""
    return float(stdtrit(degrees_of_freedom, (1 + confidence_level) / 2))
