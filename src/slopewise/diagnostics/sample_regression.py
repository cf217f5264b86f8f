"""The sampled rows of a fit as dense arrays, on which a check can afford small regressions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from slopewise.dataset.row_filter import TableBlock
from slopewise.diagnostics.assessed_fit import AssessedFit
from slopewise.diagnostics.residual_patterns import ResidualPattern
from slopewise.io.groups import factorize_column
from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray, as_dense

_MIN_SPARE_ROWS = 4


@dataclass(frozen=True, eq=False)
class SampleRegression:
    """The rows of `block` under `fit`. With fixed effects, x and y are the within values."""

    fit: AssessedFit
    block: TableBlock
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The minimum and maximum over all rows of the target and of each numeric input."""

    @cached_property
    def x(self) -> FloatArray:
        """The terms, standardized by the statistics of all rows."""
        return self._standardize_terms(self.block.x.to_dense())

    @cached_property
    def raw_x(self) -> FloatArray | None:
        """The terms before the within transformation, in the units of `x`. None without one."""
        design = self.block.design
        if not design.absorbed:
            return None
        return self._standardize_terms(design.build_matrix(self.block.batch).to_dense())

    @cached_property
    def root_weights(self) -> FloatArray:
        return np.sqrt(self.block.get_weights())

    @cached_property
    def residuals(self) -> FloatArray:
        return self.fit.compute_residuals(self.block)

    @cached_property
    def scores(self) -> FloatArray:
        return self.fit.compute_scores(self.residuals)

    @cached_property
    def prediction(self) -> FloatArray:
        return as_dense(self.block.y) - self.residuals

    @cached_property
    def adjustment_mask(self) -> BoolArray | None:
        """The terms for which a test adjusts: all or, if those are many, those of non-zero slope.

        None if the sample has too few rows for either.
        """
        is_active = self.fit.solution.optimum.slopes != 0
        if 2 * len(is_active) < self.block.row_count:
            return np.ones(len(is_active), bool)
        is_complete = self.block.row_count == self.fit.statistics.row_count
        required_count = is_active.sum() + _MIN_SPARE_ROWS if is_complete else 2 * is_active.sum()
        return is_active if required_count <= self.block.row_count else None

    def take_rows(self, rows: slice | IndexArray) -> SampleRegression:
        batch = self.block.batch.take_rows(rows)
        return replace(self, block=self.fit.solution.dataset.row_filter.build_block(batch))

    def get_candidate(self, term_index: int | None) -> FloatArray:
        """Return the standardized values of a term or, for None, of the prediction."""
        if term_index is not None:
            return self.x[:, term_index]
        return self.fit.standardize_prediction(self.prediction)

    def compute_omitted_term(self, pattern: ResidualPattern) -> FloatArray:
        """Return the values of the term that would model the curvature `pattern`."""
        index, partner_index = pattern.term_index, pattern.partner_index
        values = self.get_candidate(index)
        if pattern.frequency:
            return compute_wave(values, pattern.frequency)
        if pattern.exponent == 3:
            return values * values * (values - pattern.square_coefficient)
        if index is None:
            return values * values
        indices = [index, index if partner_index is None else partner_index]
        if self.raw_x is None:
            return np.asarray(values * self.x[:, indices[1]])
        # The absorbed effects span the product of the terms' own effects.
        raw_values = self.raw_x[:, indices]
        return np.asarray(raw_values.prod(axis=1) - (raw_values - self.x[:, indices]).prod(axis=1))

    def build_row_mask(self, excluded_number: int | None) -> BoolArray:
        """Return the mask of the rows, without the one whose row number is `excluded_number`."""
        if excluded_number is None:
            return np.ones(self.block.row_count, bool)
        return np.asarray(np.asarray(self.block.batch.row_numbers) != excluded_number)

    def partial_out_terms(self, columns: FloatArray, row_mask: BoolArray) -> FloatArray:
        """Return the weighted residuals of `columns` on the adjustment terms, in `row_mask`."""
        assert self.adjustment_mask is not None
        constant = np.full(len(columns), float(self.fit.solution.intercept))
        terms = np.column_stack([constant, self.x[:, self.adjustment_mask]])
        if not row_mask.all():  # An excluded row has shifted the effects of its absorbed levels.
            for name in self.block.design.absorbed:
                codes = factorize_column(self.block.batch, name)[1]
                terms = np.column_stack([terms, np.isin(codes, codes[~row_mask])])
        root_weights = self.root_weights[row_mask, None]
        return partial_out(columns[row_mask] * root_weights, terms[row_mask] * root_weights)

    def _standardize_terms(self, x: FloatArray) -> FloatArray:
        sd = self.fit.solution.stats.features.sd
        return np.asarray((x - self.fit.whitening.center) / np.where(sd > 0, sd, 1.0))


def compute_wave(values: FloatArray, frequency: int) -> FloatArray:
    """Return a cosine of standardized `values`, with `frequency` half periods from −2 to 2."""
    return np.cos((values + 2) * (frequency * np.pi / 4))


def select_by_rank(values: FloatArray, max_count: int) -> IndexArray:
    """Return the indices of at most `max_count` of `values`, at evenly spaced ranks, ascending."""
    ranks = np.linspace(0, len(values) - 1, min(len(values), max_count)).astype(np.intp)
    return np.argsort(values)[ranks]


def partial_out(columns: FloatArray, regressors: FloatArray) -> FloatArray:
    """Return the least-squares residuals of `columns` on `regressors`, which may be dependent."""
    gram = regressors.T @ regressors
    gram += np.diag(1e-12 * gram.diagonal() + 1e-300)
    slopes = np.linalg.solve(gram, regressors.T @ columns)
    return np.asarray(columns - regressors @ slopes)


def solve_with_ridge(gram: FloatArray, products: FloatArray) -> FloatArray:
    """Solve the normal equations of columns of norm at most 1, which may be dependent."""
    return np.asarray(np.linalg.solve(gram + 1e-11 * np.eye(len(gram)), products))


def build_spline_basis(values: FloatArray, df: int) -> FloatArray | None:
    """Return columns that, with a constant, span `ns(values, df)`, or None if its knots would tie.

    They are differences of truncated cubics (Hastie, Tibshirani and Friedman, 2009), which cost a
    tenth of the formula's B-splines to build.
    """
    knots = np.sort(values)[np.linspace(0, len(values) - 1, df + 1).astype(np.intp)]
    if not (np.diff(knots) > 1e-6 * np.ptp(knots)).all():
        return None
    values, knots = (values - knots[0]) / np.ptp(knots), (knots - knots[0]) / np.ptp(knots)
    offsets = np.maximum(values[:, None] - knots[:-1], 0)
    cubics = offsets * offsets * offsets / (1 - knots[:-1])
    return np.column_stack([values, cubics[:, :-1] - cubics[:, -1:]])
