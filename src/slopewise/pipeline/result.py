"""The result of a fit. Its derived statistics are computed on first access."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from slopewise.dataset import validation
from slopewise.dataset.problem import TableSolution
from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.rows import TableDataset
from slopewise.dataset.scan import Scan
from slopewise.formula.design import Design
from slopewise.formula.terms import iter_term_columns
from slopewise.inference.coefficients import CoefficientEstimate, compute_coefficient_estimates
from slopewise.inference.influence import LeastSquaresFit
from slopewise.io.table import Table
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.dataset import InMemoryDataset, merge_by_key
from slopewise.linalg.gram import DiagonalGram, GramStatistics
from slopewise.linalg.least_squares import project_slopes
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.whitening import Whitening
from slopewise.model.covariance import NoCovariance
from slopewise.model.linear_model import LinearModel, SmearingMoments
from slopewise.options import FitOptions
lazy from slopewise.descent.run import MAX_AUTO_ITERATIONS, Descent, run_descent
lazy from slopewise.inference.hypotheses import TermTest, WaldTest, compute_anova, compute_wald_test
lazy from slopewise.model_selection import cross_validation
lazy from slopewise.model_selection.cross_validation import CrossValidation
lazy from slopewise.model_selection.metrics import (
    LossScores,
    ResidualStatistics,
    Scores,
    compute_split_residual_statistics,
)
lazy from slopewise.model_selection.scoring import ScoringResult
lazy from slopewise.pipeline.explanation.explainer import FitExplainer
lazy from slopewise.pipeline.explanation.marginal_effects import compute_marginal_effects
lazy from slopewise.solvers.matrix_free import project_onto_row_space

type _OptionalDescent = Descent | None
type _OptionalCrossValidation = CrossValidation | None
type _OptionalScoringResult = ScoringResult | None  # The aliases defer the lazy imports.

_MAX_EXTRA_PASS_CELLS = 1_000_000
"""Up to this many values, the summary includes statistics that need another pass over the rows."""


class RowTotals(NamedTuple):
    """The number of rows read, and how they divide into used, held-out and dropped rows."""

    read: int
    used: int
    """The number of training rows."""
    held_out: int
    dropped: int


@dataclass(frozen=True, eq=False)
class FitResult:
    """A fitted model, with the scan and the solution from which it was built."""

    scan: Scan
    solution: TableSolution
    model: LinearModel
    """The result of any requested descent that did not diverge, or else the optimum."""
    predictor: LinearPredictor
    """The same parameters as `model`, for the design's terms, whose powers may be centered."""
    requested_descent: _OptionalDescent = None
    refitted_cv: _OptionalCrossValidation = None
    test_result: _OptionalScoringResult = None
    """The scores on the table of the `test` option."""
    spanned_formulas: tuple[str, ...] = ()
    """In a comparison, the other formulas that are nested in this one but have other terms."""

    @property
    def options(self) -> FitOptions:
        return self.solution.options

    @property
    def design(self) -> Design:
        return self.model.design

    @property
    def table(self) -> Table:
        return self.scan.dataset.table

    @property
    def row_totals(self) -> RowTotals:
        row_counts = self.scan.row_counts
        usable_count = sum(row_counts.usable_counts.values())
        return RowTotals(
            read=row_counts.read_count,
            used=row_counts.training_count,
            held_out=usable_count - row_counts.training_count,
            dropped=row_counts.read_count - usable_count,
        )

    @property
    def has_diverged(self) -> bool:
        return self.requested_descent is not None and self.requested_descent.has_diverged

    @property
    def huber_scale(self) -> float | None:
        minimum = self.solution.minimum
        return minimum.scale if minimum and self.options.loss == "huber" else None

    @cached_property
    def sample(self) -> TableBlock:
        """A bounded sample of the training rows: all of them, if they are few."""
        return self.solution.dataset.row_filter.build_block(self.scan.sample)

    @property
    def is_sample_complete(self) -> bool:
        return len(self.scan.sample) == self.row_totals.used

    @property
    def dataset(self) -> TableDataset:
        """All training rows: the sample if it is complete, else a stream from the source."""
        return InMemoryDataset([self.sample]) if self.is_sample_complete else self.solution.dataset

    @property
    def allows_extra_pass(self) -> bool:
        """Whether the summary shows the training MAE and diagnostics, which need another pass."""
        cell_count = self.row_totals.used * (len(self.design.terms) + 1)
        return (
            self.options.diagnostics
            or self.is_sample_complete
            or cell_count <= _MAX_EXTRA_PASS_CELLS
        )

    @cached_property
    def descent(self) -> Descent | None:
        """The requested descent, or else one that is run only to be shown.

        None for the exact solver, and where `auto` would have to read the rows at each step.
        """
        solution = self.solution
        if self.requested_descent or self.options.solver == "exact" or solution.is_minimum_norm:
            return self.requested_descent
        needs_rows = solution.is_wide or (solution.minimum and not self.is_sample_complete)
        if needs_rows or not len(self.design.terms) + self.design.intercept:
            return None
        return run_descent(solution, self.dataset, MAX_AUTO_ITERATIONS)

    @cached_property
    def residual_statistics(self) -> dict[str, ResidualStatistics]:
        """The statistics of the "training" residuals, and of the "test" ones if there are any."""
        solution = self.solution
        compute_block_statistics = partial(
            ResidualStatistics.from_block,
            design=self.design,
            predictor=self.predictor,
            scale=self._residual_scale,
            loss=solution.loss,
        )
        if solution.dataset.row_filter.split.holds_out:
            most_frequent_levels = {
                name: max(sorted(counts), key=counts.__getitem__)
                for name, counts in self.scan.row_counts.training_levels.items()
                if counts
            }
            compute_batch_statistics = partial(
                compute_split_residual_statistics, compute_block_statistics, most_frequent_levels
            )
            statistics = solution.dataset.reduce_batches(compute_batch_statistics, merge_by_key)
        else:
            statistics = {"training": self.dataset.reduce(compute_block_statistics)}
        training = statistics["training"]
        validation.validate_unchanged(
            solution.stats,
            self.predictor,
            training.target_stats.count,
            training.fitted_scale_rss,
            self.model.statistics.rss,
        )
        return dict(statistics)

    @property
    def train(self) -> Scores | LossScores:
        return self.residual_statistics["training"].compute_scores(self.model.target_span)

    @property
    def test(self) -> Scores | LossScores | None:
        if self.test_result:
            return self.test_result.scores
        if self.options.test_size is None or "test" not in self.residual_statistics:
            return None
        return self.residual_statistics["test"].compute_scores(self.model.target_span)

    @cached_property
    def cv(self) -> CrossValidation | None:
        if self.options.cv is None:
            return None
        return self.refitted_cv or cross_validation.cross_validate_from_grams(self.solution)

    @cached_property
    def anova(self) -> list[TermTest] | None:
        if not (self.options.anova and self._is_testable):
            return None
        return compute_anova(self.model)

    @cached_property
    def hypothesis(self) -> WaldTest | None:
        if not (self.options.hypothesis and self._is_testable):
            return None
        return compute_wald_test(self.model, self.options.hypothesis)

    @cached_property
    def explainer(self) -> FitExplainer:
        return FitExplainer(self.scan, self.solution, self.model)

    @cached_property
    def marginal_effects(self) -> list[dict[str, Any]] | None:
        """The rows of the table that the option of this name requests."""
        if not self.options.marginal_effects:
            return None
        return compute_marginal_effects(self.explainer).to_records()

    @cached_property
    def smearing(self) -> SmearingMoments | None:
        """The moments with which a transformed target's mean is predicted. They take a pass."""
        if not self.model.predicts_median:
            return None
        return self.explainer.compute_smearing_moments(self.predictor)

    @property
    def least_squares_fit(self) -> LeastSquaresFit | None:
        """The input of the influence diagnostics; None without standard errors or leverages."""
        whitening = self._whitening
        if whitening is None or self.has_diverged or not self._is_testable:
            return None
        statistics = self.model.statistics
        if statistics.degrees_of_freedom <= 1 or self.design.absorbed:
            return None
        return LeastSquaresFit(whitening, self.predictor, statistics)

    def compute_minimum_norm_predictor(self) -> LinearPredictor:
        """Return the predictor of all terms that has the model's fitted values and the least norm.

        Dependent terms share their effect, and a constant term has a slope of zero.
        """
        solution, parameters = self.solution, self.model.parameters
        slopes = np.zeros(len(self.scan.dataset.design.terms))
        slopes[solution.retained] = parameters[1:]
        predictor = LinearPredictor(np.zeros(len(slopes)), parameters[0], slopes)
        if solution.dependencies:
            slopes = project_slopes(slopes, solution.dependencies)
        elif solution.is_wide and not (solution.is_minimum_norm or any(solution.penalty)):
            dataset, slopes = solution.dataset.cache_in_memory(solution.stats.count), slopes.copy()
            slopes[solution.retained] = project_onto_row_space(dataset, solution, parameters[1:])
        else:
            return predictor
        means = solution.full_gram.stats.features.mean
        return predictor.replace_slopes(slopes, means * solution.intercept)

    def compute_estimates(self, confidence_level: float = 0.95) -> list[CoefficientEstimate]:
        """Return each coefficient with its test, and its interval at `confidence_level`."""
        return compute_coefficient_estimates(
            self.model, confidence_level, self.standardized_coefficients
        )

    @cached_property
    def standardized_coefficients(self) -> FloatArray:
        """The slopes, in standard deviations of the target per standard deviation of the term."""
        gram, stats = self.solution.gram, self.solution.stats
        if absorption := self.scan.absorption:
            all_terms = self.scan.dataset.design.terms
            term_indices = {term: index for index, term in enumerate(all_terms)}
            retained = np.array([term_indices[term] for term in self.design.terms], np.intp)
            gram = absorption.raw_gram.select_features(retained)
            stats = gram.stats
        sd = self._compute_uncentered_sd(gram, stats)
        return np.asarray(self.model.coefficients[1:] * sd / (stats.target.sd or np.inf))

    @cached_property
    def tied_columns(self) -> set[str]:
        """The columns that are in a linear relation, or in a term that the fixed effects absorb."""
        design = self.design
        columns = set(design.relation_design.inputs) if design.relation_design else set()
        if design.absorbed:
            for term in set(self.scan.dataset.design.terms) - set(design.terms):
                columns.update(iter_term_columns(term))
        return columns

    @cached_property
    def variance_inflation(self) -> FloatArray | None:
        """Each term's variance inflation factor; None without a whitening or an intercept."""
        whitening = self._whitening
        if whitening is None or not self.design.intercept:
            return None
        stats = self.solution.stats
        root = self.design.convert_to_raw_powers(whitening.root)[1:]
        sd = self._compute_uncentered_sd(self.solution.gram, stats)
        return np.asarray(np.vecdot(root, root) * sd**2 * stats.weight)

    @property
    def _is_testable(self) -> bool:
        """Whether the model has non-zero standard errors. If not, the summary gives the reason."""
        has_covariance = not isinstance(self.model.covariance_estimate, NoCovariance)
        return has_covariance and not self.model.statistics.is_exact

    @cached_property
    def _whitening(self) -> Whitening | None:
        return self.solution.build_whitening() if self.solution.loss.is_quadratic else None

    @property
    def _residual_scale(self) -> float:
        """The scale that the loss's solver estimated, or else the root mean squared residual."""
        if minimum := self.solution.minimum:
            return minimum.scale
        return float((self.model.statistics.rss / self.solution.stats.weight) ** 0.5)

    def _compute_uncentered_sd(
        self, gram: GramStatistics | DiagonalGram, stats: ColumnStatistics
    ) -> FloatArray:
        """Return each term's standard deviation, for raw rather than centered powers."""
        sd = stats.features.sd
        if not self.design.centered_powers or isinstance(gram, DiagonalGram):
            return sd
        # Column j holds the linear combination of centered terms that equals raw term j.
        combinations = self.design.convert_to_raw_powers(np.eye(len(sd) + 1), sign=1)[1:, 1:]
        return np.asarray(np.linalg.norm(gram.x_factor @ combinations, axis=0) / gram.weight**0.5)
