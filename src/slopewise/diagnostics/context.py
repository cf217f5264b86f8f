"""The values that the checks share, each computed once.

A check of the data uses their unpenalized least-squares fit, the "reference fit", so its result is
the same under every loss and penalty. A check of the model uses the `AssessedFit`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from math import nan
from typing import Any, NamedTuple

from slopewise import compatibility
from slopewise.concurrency.threads import use_single_threaded_blas
from slopewise.dataset.problem import TableSolution, solve_scan
from slopewise.diagnostics.finding import Remedy
from slopewise.diagnostics.verdict import collect_convergence_warnings, format_verdict
from slopewise.inference.influence import LeastSquaresFit
from slopewise.linalg.dataset import InMemoryDataset
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.model.linear_model import FitStatistics
from slopewise.pipeline.model_builder import compute_fit_statistics
from slopewise.pipeline.result import FitResult
lazy from slopewise.diagnostics.assessed_fit import AssessedFit
lazy from slopewise.diagnostics.omitted_terms import iter_omitted_terms
lazy from slopewise.diagnostics.residual_patterns import (
    ResidualPattern,
    ResidualPatterns,
    find_residual_patterns,
)
lazy from slopewise.diagnostics.sample_regression import SampleRegression

_MIN_SCREENED_ROWS = 2_000
"""In this many rows, a pattern that is large enough to report is also significant."""


class ReferenceFit(NamedTuple):
    """The unpenalized least-squares fit of the training rows."""

    solution: TableSolution
    statistics: FitStatistics
    fit: LeastSquaresFit | None
    """None if the fit leaves no residuals to examine."""


class AssessmentContext:
    """The input of every check: a fit's `result`, and values derived from it on first use."""

    def __init__(self, result: FitResult) -> None:
        self.result = result
        self.options = result.options
        self.design = result.design
        self.is_exhaustive = result.allows_extra_pass
        """Whether the residuals of every row are examined, and not only the sample's."""

    @property
    def verdict(self) -> str:
        return format_verdict(self.result.descent, self.result.solution, self.options)

    @cached_property
    def convergence_warnings(self) -> list[str]:
        return collect_convergence_warnings(self.result)

    @cached_property
    def reference(self) -> ReferenceFit | None:
        """The reference fit, or None if the table is too wide for a Gram matrix."""
        scan, solution = self.result.scan, self.result.solution
        if solution.is_wide:
            return None
        if self.options.is_regularized or not solution.loss.is_quadratic:
            options = replace(self.options, loss="squared", ridge=0.0, lasso=0.0, positive=False)
            solution = solve_scan(scan, options)
        statistics = compute_fit_statistics(scan, solution, solution.optimum)
        whitening = solution.build_whitening()
        if whitening is None or statistics.degrees_of_freedom < 2 or statistics.is_exact:
            return ReferenceFit(solution, statistics, None)
        fit = LeastSquaresFit(whitening, solution.optimum, statistics)
        return ReferenceFit(solution, statistics, fit)

    @cached_property
    def assessed_fit(self) -> AssessedFit | None:
        """The optimum of the requested loss and penalty, or None if it has no residuals."""
        return AssessedFit.from_solution(self.result.scan, self.result.solution)

    @cached_property
    def full_patterns(self) -> ResidualPatterns:
        """The patterns in the residuals of all rows. It requires an `assessed_fit`."""
        assert self.assessed_fit is not None
        return find_residual_patterns(self.assessed_fit, self.result.dataset)

    @cached_property
    def patterns(self) -> ResidualPatterns:
        """The patterns in all rows if `is_exhaustive`, or else in the sample."""
        if self.is_exhaustive:
            return self.full_patterns
        # A sample is too small to gain from BLAS threads, which busy-wait after each call.
        with use_single_threaded_blas():
            block = self.sample.block
            if block.row_count >= 2 * _MIN_SCREENED_ROWS:
                block = self.sample.take_rows(slice(None, None, 2)).block
            dataset = InMemoryDataset([block])
            return find_residual_patterns(self.sample.fit, dataset, is_sample=True)

    def iter_omitted_terms(self) -> Iterator[ResidualPattern]:
        """Yield the patterns of omitted products and waves, tested on the rows of `patterns`."""
        result = self.result
        dataset = result.dataset if self.is_exhaustive else InMemoryDataset([result.sample])
        return iter_omitted_terms(
            self.sample, dataset, is_sample_complete=result.is_sample_complete
        )

    @cached_property
    def sample(self) -> SampleRegression:
        """The sampled rows. It requires an `assessed_fit`."""
        assert self.assessed_fit is not None
        return SampleRegression(self.assessed_fit, self.result.sample, self.column_ranges)

    @cached_property
    def column_ranges(self) -> dict[str, tuple[float, float]]:
        """The training range of each numeric input, and of the target before any transform."""
        scan, target = self.result.scan, self.design.target
        values = scan.row_counts.training_values.get(target)
        target_stats = values or scan.get_raw_gram(self.result.solution.full_gram).stats.target
        return {**self.result.model.ranges, target: (target_stats.low, target_stats.high)}

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        """The columns by which the model's standard errors are clustered."""
        return self.result.scan.design_spec.covariance_columns

    @cached_property
    def centered_r2(self) -> float:
        """The model's R² about the target's mean, even if the model has no intercept."""
        absorption = self.result.scan.absorption
        stats = absorption.raw_gram.stats if absorption else self.result.solution.stats
        tss = stats.weight * stats.target.sd**2
        return float(1 - self.result.model.statistics.rss / tss) if tss else nan

    @property
    def covariance(self) -> CovarianceEstimate | None:
        """The model's covariance, or None if it has no standard errors."""
        covariance = self.result.model.covariance_estimate
        return None if isinstance(covariance, NoCovariance) else covariance

    def find_compatible_remedy(self, *remedies: Remedy) -> Remedy | None:
        """Return the first of `remedies` that conflicts with neither the options nor the table."""
        for remedy in remedies:
            if not self.has_conflict(remedy.options or {}):
                return remedy
        return None

    def has_conflict(self, changes: Mapping[str, Any]) -> bool:
        """Return whether the options conflict after `changes`. Read options are ignored."""
        fit_changes = {name: changes[name] for name in changes if hasattr(self.options, name)}
        conflict = compatibility.find_conflict(
            replace(self.options, **fit_changes),
            wide=self.result.solution.is_wide,
            sparse=self.result.table.is_sparse,
            distributed=self.result.table.is_distributed,
        )
        return conflict is not None
