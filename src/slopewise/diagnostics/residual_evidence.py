"""The confirmed patterns in a fit's residuals. Each test allows for the results of the others."""

from functools import cached_property, partial

from slopewise.diagnostics.checks.outliers import Outlier, find_outlier
from slopewise.diagnostics.checks.serial_correlation import (
    SerialCorrelation,
    measure_serial_correlation,
)
from slopewise.diagnostics.confirmation import PatternTester
from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.residual_patterns import ResidualPattern
from slopewise.diagnostics.significance import FALSE_POSITIVE_RATE, is_notable_fraction


class ResidualEvidence:
    """The patterns of the fit in `context`, which must have an `assessed_fit`."""

    def __init__(self, context: AssessmentContext) -> None:
        self.context = context

    @cached_property
    def outlier(self) -> Outlier | None:
        return find_outlier(self.context) if self.context.is_exhaustive else None

    @property
    def excluded_number(self) -> int | None:
        """The row number of the outlier, which the other tests ignore."""
        return self.outlier.row.number if self.outlier else None

    @property
    def has_robust_errors(self) -> bool:
        covariance = self.context.covariance
        return covariance is not None and covariance.kind != "classical"

    @cached_property
    def variance(self) -> ResidualPattern | None:
        pattern = self.context.patterns.variance
        return pattern if pattern and self._tester.confirm_variance(pattern) else None

    @cached_property
    def curvature(self) -> ResidualPattern | None:
        context, pattern = self.context, self.context.patterns.curvature
        if pattern and not context.is_exhaustive:
            pattern = self._tester.remeasure_curvature(pattern)
        # A sample may hold an outlier that was not searched for.
        is_variance_equal = context.is_exhaustive and not (self.variance or self.has_robust_errors)
        is_confirmed = partial(self._tester.confirm_curvature, is_variance_equal=is_variance_equal)
        if pattern and is_confirmed(pattern):
            return pattern
        return next(filter(is_confirmed, context.iter_omitted_terms()), None)

    @cached_property
    def serial(self) -> SerialCorrelation | None:
        return measure_serial_correlation(self.context, self.curvature)

    def is_inconclusive(self, pattern: ResidualPattern) -> bool:
        """Return whether non-stationary errors could show `pattern` by chance."""
        if not (self.serial and self.serial.is_nonstationary):
            return False
        fraction, dof = pattern.variance_fraction, self.serial.effective_row_count
        return not is_notable_fraction(fraction, dof, FALSE_POSITIVE_RATE)

    @cached_property
    def _tester(self) -> PatternTester:
        context = self.context
        return PatternTester(
            context.sample, context.covariance, context.cluster_columns, self.excluded_number
        )
