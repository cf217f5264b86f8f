"""The HC3 sandwich (MacKinnon and White, 1985), whose meat is Σ xxᵀ r² / (1 − h)².

That is Σ δδᵀ, where δ is the change in the coefficients when one row is left out. Where a leverage
h is so near 1 that r and 1 − h keep few digits, δ is found by fitting the other rows.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.scan import Scan
from slopewise.inference.covariance.base import CovarianceEstimator, compute_sandwich_root
from slopewise.inference.influence import LeastSquaresFit
from slopewise.linalg.arrays import FloatArray, as_dense
from slopewise.linalg.dataset import Block, merge_elementwise
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.linalg.least_squares import solve_least_squares
from slopewise.model.covariance import CovarianceEstimate

_HIGH_LEVERAGE = 1 - 1e-4


class _HighLeverageRow(NamedTuple):
    """A row whose leverage exceeds `_HIGH_LEVERAGE`."""

    row_number: int
    x: FloatArray
    y: float
    weight: float


class HC3Covariance(CovarianceEstimator):
    """The heteroskedasticity-consistent estimator based on leave-one-out residuals."""

    kind = "HC3"

    def estimate_covariance(
        self, scan: Scan, solution: TableSolution, fit: LeastSquaresFit
    ) -> CovarianceEstimate:
        meat, high_rows = solution.dataset.reduce(partial(_compute_meat, fit), merge_elementwise)
        changes = _iter_leave_one_out_changes(high_rows, solution, fit) if high_rows else ()
        root = compute_sandwich_root(fit.whitening.root, meat, *changes)
        dof = fit.statistics.degrees_of_freedom
        return CovarianceEstimate(self.kind, dof, fit.whitening.center, root)


def _compute_meat(
    fit: LeastSquaresFit, block: TableBlock
) -> tuple[FloatArray, list[_HighLeverageRow]]:
    """Return the whitened meat of the block's ordinary rows, and its rows of high leverage."""
    meat, high_rows = np.zeros_like(fit.whitening.root), []
    residuals = fit.compute_weighted_residuals(block)
    for chunk in fit.iter_whitened(block):
        leverage = chunk.compute_leverage()
        is_high = leverage > _HIGH_LEVERAGE
        for index in (chunk.rows.start + np.flatnonzero(is_high)).tolist():
            row = block.take_rows(slice(index, index + 1))
            values = row.x.to_dense()[0].copy(), as_dense(row.y)[0], row.get_weights()[0]
            high_rows.append(_HighLeverageRow(int(block.batch.row_numbers[index]), *values))
        leverage[is_high] = -np.inf  # which scales their residuals to zero
        meat += chunk.sum_outer_products(residuals[chunk.rows] / (1 - leverage))
    return meat, high_rows


def _iter_leave_one_out_changes(
    high_rows: list[_HighLeverageRow], solution: TableSolution, fit: LeastSquaresFit
) -> Iterator[FloatArray]:
    """Yield δ for each of `high_rows`, by refitting without it."""
    whitening, intercept, term_count = fit.whitening, solution.intercept, len(fit.predictor.slopes)
    basis = AffineBasis(solution.stats.mean, resolution=solution.require_gram().basis.resolution)
    row_numbers = [row.row_number for row in high_rows]
    for _ in range(3):  # find the ordinary rows' center, then their directions, then accumulate
        gram: Any = solution.dataset.reduce(partial(_compute_gram_without, row_numbers, basis))
        basis = gram.compute_principal_basis()
        varying_count = len(gram.stats.find_varying(intercept))
        are_all_essential = varying_count + len(high_rows) <= term_count
        if are_all_essential:
            break
    for index, row in enumerate(high_rows):
        refit = None
        if not are_all_essential:
            other_rows = high_rows[:index] + high_rows[index + 1 :]
            refit = solve_least_squares(_add_rows(gram, other_rows), intercept)
        if refit is None or refit.inverse_factor is None or len(refit.retained) < term_count:
            # This row has a zero residual but not a zero error, so use the pooled deviation.
            q = whitening.whiten_rows(row.x[None] - whitening.center, np.sqrt([row.weight]))[0]
            yield whitening.root @ q * fit.statistics.residual_sd
        else:
            with_row, without_row = (
                np.append(predictor.evaluate_at(whitening.center), predictor.slopes)
                for predictor in (fit.predictor, refit.predictor)
            )
            yield with_row - without_row


def _compute_gram_without(
    row_numbers: list[int], basis: AffineBasis, block: TableBlock
) -> GramStatistics | None:
    """Return the statistics of `block` without `row_numbers`, or None if no row remains."""
    rows = np.flatnonzero(~np.isin(block.batch.row_numbers, row_numbers))
    return block.take_rows(rows).compute_gram(basis) if len(rows) else None


def _add_rows(gram: GramStatistics, rows: list[_HighLeverageRow]) -> GramStatistics:
    """Merge `rows` into `gram`, accumulating them in their own principal basis."""
    if not rows:
        return gram
    _, x, y, weights = map(np.array, zip(*rows, strict=True))
    block = Block(DenseMatrix(x), y, weights)
    basis = block.compute_gram(AffineBasis.from_origin(x[0], y[0])).compute_principal_basis()
    return gram.merge_by_qr(block.compute_gram(basis))
