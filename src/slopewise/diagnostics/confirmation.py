"""Second tests of a residual pattern, on the sample, under the model's own covariance.

The streaming tests assume independent errors of equal variance, and one row can satisfy them.
"""

from collections.abc import Iterator

import numpy as np

from slopewise.diagnostics.residual_patterns import InfluentialRow, ResidualPattern
from slopewise.diagnostics.residual_sums import clip_squared_residuals
from slopewise.diagnostics.sample_regression import SampleRegression, partial_out
from slopewise.diagnostics.significance import (
    FALSE_POSITIVE_RATE,
    MIN_VARIANCE_FRACTION,
    is_significant,
)
from slopewise.io.groups import factorize_column
from slopewise.linalg.arrays import BoolArray, FloatArray
from slopewise.model.covariance import CovarianceEstimate

_LENIENT_LEVEL = 0.01
"""The level of a second test where the first, which selected the pattern, was nearly valid."""
_STRICT_LEVEL = 0.001
"""The level where it was not: with dependent errors, or with an influential row."""
_MIN_NEIGHBOR_COUNT = 15


class PatternTester:
    """Tests patterns on `sample`, without the row `excluded_number`."""

    def __init__(
        self,
        sample: SampleRegression,
        covariance: CovarianceEstimate | None,
        cluster_columns: tuple[str, ...],
        excluded_number: int | None,
    ) -> None:
        self._sample, self._cluster_columns = sample, cluster_columns
        self._lags = covariance.lags if covariance else None
        self._row_mask = sample.build_row_mask(excluded_number)

    def confirm_curvature(self, pattern: ResidualPattern, *, is_variance_equal: bool) -> bool:
        """Return whether the term that `pattern` names explains the scores significantly."""
        sample = self._sample
        if sample.adjustment_mask is None:
            return True
        scores, values = self._adjust_for_terms(pattern)
        dof = len(scores) - int(sample.adjustment_mask.sum()) - 2
        is_dependent = self._cluster_columns or self._lags
        level = _STRICT_LEVEL if is_dependent or not self._row_mask.all() else _LENIENT_LEVEL
        return self._test_slope(values, scores, dof, level, is_variance_equal=is_variance_equal)

    def remeasure_curvature(self, pattern: ResidualPattern) -> ResidualPattern | None:
        """Return `pattern` with its exact fraction in the sample, or None if that is too small.

        The streaming test adjusts a sample for the terms only approximately. That overstates a
        square which the terms nearly span, as those of a spline do.
        """
        if self._sample.adjustment_mask is None:
            return pattern
        scores, values = self._adjust_for_terms(pattern)
        fraction = float((scores @ values) ** 2 / ((scores @ scores) * (values @ values) or np.inf))
        if fraction <= MIN_VARIANCE_FRACTION:
            return None
        return pattern._replace(variance_fraction=fraction)

    def _adjust_for_terms(self, pattern: ResidualPattern) -> tuple[FloatArray, FloatArray]:
        """Return the scores and the term of `pattern`, less their regression on the model's terms.

        The term is zero if the model spans it.
        """
        sample = self._sample
        term = sample.compute_omitted_term(pattern)
        columns = np.column_stack([sample.scores, term])
        scores, values = sample.partial_out_terms(columns, self._row_mask).T
        return scores, values * (values.var() > 1e-12 * (term * sample.root_weights).var())

    def confirm_variance(self, pattern: ResidualPattern) -> bool:
        """Return whether the squared residuals still correlate with the candidate of `pattern`."""
        sample, row_mask = self._sample, self._row_mask
        if row_mask.all() or sample.adjustment_mask is None:
            return True
        residuals, scale = (
            (sample.residuals * sample.root_weights)[row_mask],
            sample.fit.residual_scale,
        )
        if sample.fit.solution.loss.is_quadratic:  # the excluded row has shifted the fit
            residuals = sample.partial_out_terms(sample.residuals[:, None], row_mask)[:, 0]
            scale = float(residuals.std()) or scale
        values = sample.get_candidate(pattern.term_index)[row_mask]
        columns = np.column_stack([values, clip_squared_residuals(residuals, scale)])
        values, squares = partial_out(columns, np.ones((len(values), 1))).T
        return self._test_slope(
            values, squares, len(values) - 2, _LENIENT_LEVEL, is_variance_equal=True
        )

    def _test_slope(
        self,
        values: FloatArray,
        responses: FloatArray,
        dof: float,
        level: float,
        *,
        is_variance_equal: bool,
    ) -> bool:
        """Return whether the slope of `responses` on `values` is significant at `level`."""
        variation, product = float(values @ values), float(values @ responses)
        if not variation:
            return False
        residuals = responses - product / variation * values
        if is_variance_equal:
            variances = [(variation * float(residuals @ residuals) / max(dof, 1), dof)]
        else:
            variances = list(self._iter_sandwich_variances(values, residuals, dof))
        return all(
            variance <= 1e-24 * product**2 or is_significant(product / variance**0.5, dof, level)
            for variance, dof in variances
        )

    def _iter_sandwich_variances(
        self, values: FloatArray, residuals: FloatArray, dof: float
    ) -> Iterator[tuple[float, float]]:
        """Yield each estimated variance of Σ values · residuals, and its degrees of freedom."""
        terms, leverage = values * residuals, values**2 / (values @ values)
        for column in self._cluster_columns:
            codes = factorize_column(self._sample.block.batch, column)[1][self._row_mask]
            sums = _inflate_by_leverage(np.bincount(codes, terms), np.bincount(codes, leverage))
            yield float(sums @ sums), len(np.unique(codes)) - 1
        terms = _inflate_by_leverage(terms, leverage)
        # The sums over windows of lags + 1 rows give Bartlett's weights.
        window_size = min(self._lags or 0, len(terms)) + 1
        window_sums = np.convolve(terms, np.ones(window_size))
        yield float(window_sums @ window_sums / window_size), dof


def _inflate_by_leverage(sums: FloatArray, leverage: FloatArray) -> FloatArray:
    """Correct `sums` for the part of their errors that the slope has fitted, as HC2 does."""
    return np.asarray(sums / np.sqrt(np.maximum(1 - leverage, 1e-6)))


def is_outlier_among_neighbors(
    sample: SampleRegression, row: InfluentialRow, variance: ResidualPattern
) -> bool:
    """Return whether `row` is an outlier among rows of similar variance, or is not sampled."""
    is_other: BoolArray = sample.build_row_mask(row.number)
    if is_other.all():
        return True
    index, values = int(is_other.argmin()), sample.get_candidate(variance.term_index)
    distances = np.abs(values[is_other] - values[index])
    count = min(max(len(distances) // 10, _MIN_NEIGHBOR_COUNT), len(distances))
    residuals = sample.residuals * sample.root_weights
    neighbors = residuals[is_other][distances <= np.partition(distances, count - 1)[count - 1]]
    local_sd = np.sqrt(np.mean(neighbors**2) * max(1 - row.leverage, 1e-12))
    level = FALSE_POSITIVE_RATE / sample.fit.statistics.row_count
    return not local_sd or is_significant(residuals[index] / local_sd, len(neighbors), level)
