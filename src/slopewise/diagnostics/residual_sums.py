"""The streaming pass over the residuals, whose sums the tests in `residual_patterns` use.

A "candidate" z is a variable against which the residuals are tested: each term and, last, the
prediction. A "score" ψ is the loss's derivative at a residual, u a clipped squared residual, w a
weight, and Q the whitened design matrix.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.rows import TableDataset
from slopewise.diagnostics.assessed_fit import AssessedFit
from slopewise.inference.influence import compute_influence_measures, compute_leverage_complement
from slopewise.linalg.arrays import FloatArray, IndexArray, as_dense
from slopewise.linalg.dataset import merge_elementwise

MAX_INFLUENTIAL_ROWS = 5
_MAX_SCALED_RESIDUAL = 2.5
"""The variance test clips residuals here, so that outliers neither cause nor mask a pattern."""
_MIN_HIGH_LEVERAGE = 0.2
_MAX_HIGH_LEVERAGE_ROWS = 50


class Totals(NamedTuple):
    """The sums that do not depend on a candidate."""

    row_count: float
    rss: float
    squared_score: float
    """Σ wψ²"""
    squared_residual: float
    """Σ u"""
    fourth_power: float
    """Σ u²"""


class Moments(NamedTuple):
    """The sums for each candidate. s is z² or, with fixed effects, `_compute_within_squares`."""

    total: FloatArray
    """Σ z"""
    variance_product: FloatArray
    """Σ uz"""
    square_sum: FloatArray
    """Σ z²"""
    square_product: FloatArray
    """Σ wψs"""
    square_norm: FloatArray
    """Σ ws²"""


class ResidualSums(NamedTuple):
    """The result of the pass. Two results merge by adding their fields."""

    totals: FloatArray
    """The fields of `Totals`."""
    moments: FloatArray
    """The fields of `Moments`, with a column for each candidate."""
    projections: FloatArray
    """The inner products of Q with each candidate's square and, last, with the scores."""
    extreme_rows: list[FloatArray]
    """The row number, leverage, studentized residual and Cook's distance of a few rows a block."""
    high_leverage_rows: list[tuple[FloatArray, TableBlock]]
    """The same measures, each with a block of that one row."""


def compute_residual_sums(
    fit: AssessedFit, dataset: TableDataset, *, with_rows: bool
) -> ResidualSums:
    """Return the sums of the residuals of `fit` over `dataset`, and extreme rows if `with_rows`."""
    compute_block_sums = partial(_compute_block_sums, fit, with_rows)
    return ResidualSums(*dataset.reduce(compute_block_sums, merge_elementwise))


def _compute_within_squares(values: FloatArray, raw_values: FloatArray) -> FloatArray:
    """Return what the squares of `raw_values` would add to a model of the within `values`.

    A raw value is m + z, where m is its fixed effect. The effects span m², so its square adds
    z² + 2mz to the model, of which the square of the within value z may be a small part.
    `raw_values` is overwritten.
    """
    squares = np.add(raw_values, raw_values, out=raw_values)
    squares -= values
    return np.multiply(squares, values, out=squares)


def clip_squared_residuals(weighted_residuals: FloatArray, scale: float) -> FloatArray:
    """Return the squares of `weighted_residuals` in units of `scale`, with outliers clipped."""
    return np.minimum(np.abs(weighted_residuals) / scale, _MAX_SCALED_RESIDUAL) ** 2


def find_extreme_rows(studentized: FloatArray, cook: FloatArray) -> IndexArray:
    """Return the indices of the largest Cook's distances and the largest studentized residual."""
    count = min(MAX_INFLUENTIAL_ROWS, len(cook))
    return np.union1d(np.argpartition(cook, -count)[-count:], np.abs(studentized).argmax())


def _compute_block_sums(fit: AssessedFit, with_rows: bool, block: TableBlock) -> ResidualSums:
    """Return the sums of `block`."""
    residuals, root_weights = fit.compute_residuals(block), block.compute_root_weights()
    prediction = fit.standardize_prediction(as_dense(block.y) - residuals)
    scores = fit.compute_scores(residuals)
    if root_weights is not None:
        residuals, scores = residuals * root_weights, scores * root_weights
    multipliers = np.ones((2, len(residuals)))
    multipliers[1] = squares = clip_squared_residuals(residuals, fit.residual_scale)
    rss, squared_score, fourth_power = (float(row @ row) for row in (residuals, scores, squares))
    totals = Totals(len(residuals), rss, squared_score, float(squares.sum()), fourth_power)

    leverage = np.empty(len(residuals)) if with_rows else None
    moments, projections = _sum_candidates(fit, block, prediction, scores, multipliers, leverage)
    sums = ResidualSums(np.array(totals), moments, projections, [], [])
    if leverage is None:
        return sums
    return _add_rows(sums, fit, block, *_rescale_within_levels(fit, block, residuals, leverage))


def _rescale_within_levels(
    fit: AssessedFit, block: TableBlock, residuals: FloatArray, leverage: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return `residuals` and `leverage` relative to the variance that absorbed effects leave a row.

    They then give the studentized residuals of the model with indicators, and the leverage is 1
    for a row that decides a slope.
    """
    if not (within := fit.solution.dataset.row_filter.within):
        return residuals, leverage
    weights = block.get_weights()
    constant_leverage = weights / fit.solution.stats.weight
    level_leverage = np.maximum(within.estimate_leverage(block.batch, weights), constant_leverage)
    factors = (1 - constant_leverage) / compute_leverage_complement(level_leverage)
    leverage = constant_leverage + (leverage - constant_leverage) * factors
    return residuals * np.sqrt(factors), np.minimum(leverage, 1)


def _add_rows(
    sums: ResidualSums,
    fit: AssessedFit,
    block: TableBlock,
    residuals: FloatArray,
    leverage: FloatArray,
) -> ResidualSums:
    """Return `sums` with the extreme and the high-leverage rows of `block`."""

    def get_measures(indices: IndexArray) -> FloatArray:
        measures = compute_influence_measures(leverage[indices], residuals[indices], fit.statistics)
        row_numbers = [block.batch.row_numbers[index] for index in indices]
        return np.array([row_numbers, *measures]).T

    # These rank the rows as the two measures do, in fewer passes.
    complement = compute_leverage_complement(leverage)
    scaled_squares = residuals * residuals / complement
    extreme_indices = find_extreme_rows(scaled_squares, scaled_squares * leverage / complement)
    high_leverage_rows = []
    if len(indices := _find_high_leverage_rows(leverage, fit)):
        rows = (_copy_row(block, index) for index in indices)
        high_leverage_rows = list(zip(get_measures(indices), rows, strict=True))
    extreme_rows = list(get_measures(extreme_indices))
    return sums._replace(extreme_rows=extreme_rows, high_leverage_rows=high_leverage_rows)


def _sum_candidates(
    fit: AssessedFit,
    block: TableBlock,
    prediction: FloatArray,
    weighted_scores: FloatArray,
    multipliers: FloatArray,
    leverage: FloatArray | None,
) -> tuple[FloatArray, FloatArray]:
    """Return the `moments` and `projections` of `block`, and fill `leverage` if it is given."""
    root_weights, sd = block.compute_root_weights(), fit.solution.stats.features.sd
    sd = np.where(sd > 0, sd, 1.0)
    needs_scaling = not ((sd > 1e-30) & (sd < 1e30)).all()  # fourth powers must stay in range
    raw_x = block.design.build_matrix(block.batch).to_dense() if block.design.absorbed else None

    moments = np.zeros((len(Moments._fields), len(sd) + 1))
    projections = np.zeros((len(sd) + 1, len(sd) + 2))
    term_moments, term_projections = moments[:, :-1], projections[:, :-2]
    moments[:, -1:], prediction_squares = _sum_moments(
        prediction[:, None], None, weighted_scores, multipliers, root_weights
    )
    is_penalized = any(fit.solution.penalty)  # otherwise the scores are orthogonal to Q
    for chunk in block.x.iter_whitened(fit.whitening, root_weights):
        rows, columns = chunk.rows, chunk.numeric_indices
        if leverage is not None:
            leverage[rows] = chunk.compute_leverage()
        terms = chunk.centered
        raw_terms = None if raw_x is None else raw_x[rows] - fit.whitening.center
        if needs_scaling:
            terms, raw_terms = terms / sd[columns], None if raw_terms is None else raw_terms / sd
        chunk_root_weights = None if root_weights is None else root_weights[rows]
        sums, squares = _sum_moments(
            terms, raw_terms, weighted_scores[rows], multipliers[:, rows], chunk_root_weights
        )
        term_moments[:, columns] += sums
        term_projections[:, columns] += chunk.project_columns(squares)
        projections[:, -2:-1] += chunk.project_columns(prediction_squares[rows])
        if is_penalized:
            projections[:, -1:] += chunk.project_columns(weighted_scores[rows, None])
        for one_hot in chunk.one_hot_blocks:  # a level can show unequal variance, but no curvature
            level_sums = Moments(*term_moments)
            level_sums.total[one_hot.columns] += one_hot.sum_by_column(multipliers[0, rows])
            level_sums.square_sum[one_hot.columns] += one_hot.sum_by_column(one_hot.values)
            products = one_hot.sum_by_column(multipliers[1, rows])
            level_sums.variance_product[one_hot.columns] += products
    return moments, projections


def _sum_moments(
    values: FloatArray,
    raw_values: FloatArray | None,
    weighted_scores: FloatArray,
    multipliers: FloatArray,
    root_weights: FloatArray | None,
) -> tuple[FloatArray, FloatArray]:
    """Return the `Moments` of the columns `values`, and their squares times `root_weights`.

    The rows of `multipliers` are 1 and u. `values` is overwritten.
    """
    ones = multipliers[0]
    linear_sums = np.dot(multipliers, values)  # unlike `@`, `np.dot` releases the GIL
    within_squares = None if raw_values is None else _compute_within_squares(values, raw_values)
    squares = np.square(values, out=values)
    square_sums = np.dot(ones, squares)
    if within_squares is not None:
        squares = within_squares
    if root_weights is not None:
        squares *= root_weights[:, None]
    square_products = np.dot(weighted_scores, squares), np.dot(ones, np.square(squares))
    return np.vstack([linear_sums, square_sums, *square_products]), squares


def _find_high_leverage_rows(leverage: FloatArray, fit: AssessedFit) -> IndexArray:
    """Return the indices of the rows whose `leverage` is high, and over twice the average."""
    average = fit.statistics.unabsorbed_count / fit.statistics.row_count
    indices = np.flatnonzero(leverage > max(_MIN_HIGH_LEVERAGE, 2 * average))
    return indices[np.argsort(-leverage[indices])][:_MAX_HIGH_LEVERAGE_ROWS]


def _copy_row(block: TableBlock, index: int) -> TableBlock:
    """Return a block of the row `index` of `block`, on the host."""
    indices = np.array([index])
    row, batch = block.take_rows(indices).to_host(), block.batch.take_rows(indices).to_host()
    return TableBlock(row.x, row.y, row.weights, batch=batch, design=block.design)
