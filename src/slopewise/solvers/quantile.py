"""The exact quantile fit, holding only the rows near the fit (Portnoy and Koenker, 1997).

A row's loss is linear while its residual keeps its sign, so distant rows enter the linear program
as one sum. The program's optimum is the whole table's if none of them changes sign, which a pass
then checks. Newton steps first come so close that only about √(np) rows are near enough to matter.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import inf, sqrt
from typing import Any, Self

import numpy as np

from slopewise.linalg.arrays import FloatArray, IndexArray, as_dense
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.dataset import Block, Dataset, InMemoryDataset, merge_elementwise
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.whitening import Whitening
from slopewise.losses.base import Loss
from slopewise.solvers.problem import Problem
from slopewise.solvers.simplex import LinearProgram, solve_linear_program
from slopewise.solvers.solution import LossMinimum, Solution
from slopewise.thresholds import get_thresholds

_MAX_ROUNDS = 40
_MAX_NEWTON_STEPS = 12
_TOLERANCE = 1e-13

type _Aggregator = Callable[[LinearProgram], LinearProgram]


def solve_quantile(problem: Problem, start: Solution) -> Solution:
    """Minimize the pinball loss, starting from the least-squares solution `start`."""
    stats, gram, whitening = start.stats, start.require_gram(), start.build_whitening()
    data = problem.data.select_features(start.retained)
    sample, dataset = data.build_sample(), data.cache_in_memory()
    candidate = _Candidate.from_predictor(start.optimum, problem.loss, whitening, sample)
    optimality = 0.0
    if whitening and start.rss:  # otherwise least squares already passes through every row
        candidate, near_count = _run_newton_steps(candidate, sample, dataset, stats)
        candidate, optimality = _solve_by_simplex(candidate, sample, dataset, near_count, stats)
        # Among ties, a parameter of zero would otherwise come out as rounding noise.
        (origin, anchor_value, slopes), noise = candidate.predictor, 1e-3 * candidate.tie_tolerance
        slopes = np.where(np.abs(slopes) * _compute_extents(stats, origin) > noise, slopes, 0)
        anchor_value = anchor_value if abs(anchor_value) > noise else 0.0
        candidate = replace(candidate, predictor=LinearPredictor(origin, anchor_value, slopes))
    optimum = candidate.predictor
    mean_loss, fraction_below = dataset.reduce(candidate.compute_totals) / stats.weight
    surrogate = gram.shift_optimum(start.optimum, optimum)
    return replace(
        start,
        method="simplex",
        loss=problem.loss,
        optimum=optimum,
        rss=start.compute_gram_rss(optimum),
        exact=start.exact if optimum is start.optimum else None,
        optimality=optimality,
        minimum=LossMinimum(mean_loss, candidate.scale, fraction_below, surrogate),
    )


def _compute_extents(stats: ColumnStatistics, origin: FloatArray) -> FloatArray:
    """Return each feature's largest distance from `origin`."""
    return np.maximum(stats.features.high - origin, origin - stats.features.low)


def _run_newton_steps(
    candidate: _Candidate, sample: Block, dataset: Dataset, stats: ColumnStatistics
) -> tuple[_Candidate, float]:
    """Return a candidate near the optimum, and the number of rows that may still change sign."""
    row_count, size, tau = stats.count, len(stats.mean), candidate.loss.parameter
    min_rows = max(get_thresholds().min_simplex_rows, 20 * size)
    if row_count <= 3 * min_rows:
        return candidate, inf
    if sample.row_count > 10 * size:
        candidate = _solve_by_simplex(candidate, sample, InMemoryDataset([sample]), inf, stats)[0]
    best, min_crossings, step, failure_count = candidate, inf, np.zeros(size), 0
    fraction = min(tau / 2, (1 - tau) / 2, 1_000 * size / row_count)
    for _ in range(_MAX_NEWTON_STEPS):
        width = candidate.estimate_band_width(np.abs(candidate.compute_residuals(sample)), fraction)
        compute_sums = partial(candidate.compute_newton_sums, width)
        gradient, hessian, tie_gram = dataset.reduce(compute_sums, merge_elementwise)
        # Many tied rows constrain the fit, so it may move only in their null space.
        tie_eigenvalues, directions = np.linalg.eigh(tie_gram)
        free = directions[:, tie_eigenvalues < 0.02]
        # The whitened gradient's norm estimates the rows between this candidate and the optimum.
        crossings = 8 * np.linalg.norm(gradient @ free) * row_count / sqrt(stats.weight)
        failure_count += not crossings < 0.7 * min_crossings
        step /= 4
        if crossings < min_crossings:
            densities, directions = np.linalg.eigh(free.T @ hessian @ free)
            directions, densities = free @ directions, np.maximum(densities, fraction / width / 20)
            best, min_crossings = candidate, crossings
            step = directions @ (gradient @ directions / densities)
        if failure_count > 2 or min_crossings <= 2 * min_rows:
            break
        candidate = best.apply_step(step, sample)
    return best, min_rows + min(min_crossings, 4 * (row_count * size) ** (2 / 3))


def _solve_by_simplex(
    candidate: _Candidate,
    sample: Block,
    dataset: Dataset,
    near_count: float,
    stats: ColumnStatistics,
) -> tuple[_Candidate, float]:
    """Solve programs of the `near_count` nearest rows, or more, until the duality gap closes.

    Return the optimum, and its relative optimality error.
    """
    weight, whitening, optimality = stats.weight, candidate.whitening, inf
    extents = np.append(1, _compute_extents(stats, whitening.center))
    max_row_norm = float(np.linalg.norm(extents @ np.abs(whitening.root))) or 1.0
    for attempt in range(_MAX_ROUNDS):
        width, plane_count = inf, 0  # with every row in the program, no duality gap is computed
        if near_count < stats.count:
            distances = candidate.compute_distances(sample)
            width = candidate.estimate_band_width(distances, near_count / stats.count)
            plane_count = min(12 + 4 * attempt, 50)  # each attempt separates ties more finely
        aggregate = partial(_aggregate_rows, candidate.tie_tolerance, plane_count)
        build_program = partial(candidate.build_program, width, max_row_norm, aggregate)
        program = dataset.reduce(build_program, partial(_merge_programs, aggregate))
        step, max_slope = solve_linear_program(
            program, candidate.loss, 1e-10 * candidate.scale, _TOLERANCE * sqrt(weight)
        )
        updated, shifts = candidate.apply_step(step, sample), program.x @ -step
        # The duality gap is the loss that the program missed, because excluded rows changed sign.
        duality_gap = 0.0
        if width < inf:
            change = candidate.unwhiten_step(step)
            duality_gap = dataset.reduce(partial(candidate.compute_crossing_loss, change))
            duality_gap -= candidate.sum_crossed_residuals(program.y, shifts, program.weights)
        optimality = max(max_slope / sqrt(weight), abs(duality_gap) / (weight * updated.scale))
        loss_change = program.weights @ candidate.loss.compute_change(program.y, shifts)
        gain = program.excluded_score @ step - loss_change - duality_gap
        # If outliers dominated the start, its residuals had too few digits for a single round.
        if optimality <= _TOLERANCE and updated.scale > 1e-3 * candidate.scale:
            return updated, optimality
        if gain > 0 or optimality <= _TOLERANCE:
            candidate = updated
        if optimality > _TOLERANCE:
            near_count *= 3
    return candidate, max(optimality, 1e-6)


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A predictor, with the per-block sums that improve it. It holds no rows."""

    predictor: LinearPredictor
    loss: Loss
    whitening: Whitening
    scale: float
    """The median absolute residual, excluding ties."""
    tie_tolerance: float
    """A row whose residual is at most this is a tie: it lies on the fit."""

    @classmethod
    def from_predictor(
        cls, predictor: LinearPredictor, loss: Loss, whitening: Any, sample: Block
    ) -> Self:
        y = as_dense(sample.y)
        median = float(np.median(y))
        deviations = np.abs(y - median)[y != median]
        spread = float(np.quantile(deviations, 0.25)) if len(deviations) else abs(median) or 1.0
        tie_tolerance = float(1e-15 * abs(median) + 1e-12 * spread)
        magnitudes = np.abs(sample.compute_residuals(predictor, spread / 10))
        magnitudes = magnitudes[magnitudes > tie_tolerance]
        scale = float(np.median(magnitudes)) if len(magnitudes) else spread
        return cls(predictor, loss, whitening, scale, tie_tolerance)

    def unwhiten_step(self, step: FloatArray) -> LinearPredictor:
        """Convert a whitened `step` to a change of the predictor, in the table's units."""
        parameters = self.whitening.root @ step
        return LinearPredictor(self.whitening.center, parameters[0], parameters[1:])

    def apply_step(self, step: FloatArray, sample: Block) -> Self:
        predictor = self.predictor.add_scaled(self.unwhiten_step(step))
        return self.from_predictor(predictor, self.loss, self.whitening, sample)

    def compute_residuals(self, block: Block) -> FloatArray:
        return block.compute_residuals(self.predictor, self.scale / 10)

    def compute_distances(self, block: Block) -> FloatArray:
        """Return |residual| over the fit's standard error, so a rare level's rows are all near."""
        chunks = block.x.iter_dense_whitened(self.whitening)
        row_norms = np.concatenate([np.linalg.norm(chunk.q, axis=1) for chunk in chunks])
        magnitudes = np.abs(self.compute_residuals(block))
        return np.asarray(magnitudes * (magnitudes > self.tie_tolerance) / (row_norms + 1e-300))

    def estimate_band_width(self, magnitudes: FloatArray, fraction: float) -> float:
        """Estimate from sampled `magnitudes` the width that holds `fraction` of the non-ties."""
        magnitudes, level = magnitudes[magnitudes > self.tie_tolerance], max(fraction, 0.01)
        if not len(magnitudes):
            return self.scale
        return float(np.quantile(magnitudes, level)) * fraction / level

    def compute_newton_sums(self, width: float, block: Block) -> list[FloatArray]:
        """Return −∇, a Hessian of the rows within `width`, and the ties' Gram matrix, whitened."""
        block = block.to_host()
        residuals = self.compute_residuals(block)
        gradient = block.x.project_whitened(self.whitening, self._compute_scores(residuals, block))
        near = np.flatnonzero(np.abs(residuals) < width)
        q = self._whiten_rows(block, near) * np.sqrt(_take_weights(block, near))[:, None]
        tied = q[np.abs(residuals[near]) <= self.tie_tolerance]
        return [gradient, q.T @ q / (2 * width), tied.T @ tied]

    def build_program(
        self, width: float, max_row_norm: float, aggregate: _Aggregator, block: Block
    ) -> LinearProgram:
        """Build the program of the rows whose distance is within `width`."""
        block = block.to_host()
        residuals = self.compute_residuals(block)
        rows = np.flatnonzero(np.abs(residuals) <= width * max_row_norm + self.tie_tolerance)
        q = self._whiten_rows(block, rows)
        relative_sizes = (np.abs(residuals[rows]) - self.tie_tolerance) / width
        is_near = relative_sizes <= np.linalg.norm(q, axis=1)
        near, scores = rows[is_near], self._compute_scores(residuals, block)
        scores[near] = 0
        excluded_score = block.x.project_whitened(self.whitening, scores)
        weights = _take_weights(block, near)
        return aggregate(LinearProgram(q[is_near], residuals[near], weights, excluded_score))

    def _compute_scores(self, residuals: FloatArray, block: Block) -> FloatArray:
        return block.apply_weights(self.loss.derivative(residuals, self.loss.parameter))

    def _whiten_rows(self, block: Block, rows: IndexArray) -> FloatArray:
        centered = block.x.take_rows(rows).to_dense() - self.whitening.center
        return self.whitening.whiten_rows(centered, None)

    def compute_crossing_loss(self, change: LinearPredictor, block: Block) -> float:
        """Return `sum_crossed_residuals` of the block when `change` is added to the predictor."""
        shifts = -block.compute_predictions(change, self.scale)
        return self.sum_crossed_residuals(self.compute_residuals(block), shifts, block.weights)

    def sum_crossed_residuals(
        self, residuals: FloatArray, shifts: FloatArray, weights: Any
    ) -> float:
        """Return Σ w|r| of the rows whose sign `shifts` changes: what a linear loss would miss."""
        shifted = residuals + shifts
        rows = np.flatnonzero((shifted < 0) != (residuals < 0))
        magnitudes = np.maximum(np.abs(shifted[rows]) - self.tie_tolerance, 0)
        return float(magnitudes.sum() if weights is None else as_dense(weights)[rows] @ magnitudes)

    def compute_totals(self, block: Block) -> FloatArray:
        """Return the total loss, and the weight of the rows on or below the fit."""
        residuals = self.compute_residuals(block)
        weights_below = _take_weights(block, np.flatnonzero(residuals <= self.tie_tolerance))
        return np.array([self._compute_scores(residuals, block) @ residuals, weights_below.sum()])


def _take_weights(block: Block, rows: IndexArray) -> FloatArray:
    return np.ones(len(rows)) if block.weights is None else as_dense(block.weights)[rows]


def _merge_programs(
    aggregate: _Aggregator, earlier: LinearProgram, later: LinearProgram
) -> LinearProgram:
    """Concatenate two programs, aggregating the rows whenever their count doubles."""
    x, y, weights = (np.concatenate(pair) for pair in zip(earlier[:3], later[:3], strict=True))
    program = LinearProgram(x, y, weights, earlier.excluded_score + later.excluded_score)
    has_doubled = len(y).bit_length() > len(earlier.y).bit_length()
    return aggregate(program) if has_doubled else program


def _aggregate_rows(
    tie_tolerance: float, plane_count: int, program: LinearProgram
) -> LinearProgram:
    """Shrink a large `program` by merging duplicate rows, and then neighboring ties.

    Replacing rows by their mean can only lower the loss, so the duality gap still certifies it.
    """
    x, y, weights, excluded_score = program
    planes = np.random.default_rng(0).standard_normal((x.shape[1], plane_count + 1))
    for merges_ties in False, True:
        if len(y) < 4 * get_thresholds().min_simplex_rows or (merges_ties and not plane_count):
            break
        keys = x @ planes[:, 0] + 1j * y
        if merges_ties:  # those that lie on the same side of every random plane
            regions = (x @ planes > 0) @ 2.0 ** np.arange(planes.shape[1])
            tie_keys = regions + 1j * np.where(y < 0, -1e300, 1e300)
            keys = np.where(np.abs(y) <= tie_tolerance, tie_keys, keys)
        groups = np.unique(keys, return_inverse=True)[1]
        group_weights: Any = np.bincount(groups, weights)
        x = np.transpose([np.bincount(groups, weights * column) for column in x.T] / group_weights)
        y, weights = np.bincount(groups, weights * y) / group_weights, group_weights
    return LinearProgram(x, y, weights, excluded_score)
