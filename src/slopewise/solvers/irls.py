"""Iteratively reweighted least squares (IRLS) with a line search, for any smooth convex loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import sqrt

import numpy as np

from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.dataset import Block, merge_elementwise
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.linalg.least_squares import solve_least_squares
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.losses.base import Loss
from slopewise.solvers.penalized import NormalEquations
from slopewise.solvers.preconditioning import compute_preconditioner
from slopewise.solvers.problem import Problem
from slopewise.solvers.solution import LossMinimum, Solution
from slopewise.thresholds import get_thresholds

TOLERANCE = 1e-9
_STEP_LENGTHS = 2.0 ** np.arange(-24, 24)

type Reweighting = Callable[[AffineBasis, Block], tuple[GramStatistics, FloatArray]]
"""Returns a block's reweighted Gram statistics in a basis, and any sums that its caller needs."""


class ReweightedProblem:
    """The steps that IRLS solvers share, on the terms that the least-squares `start` retained."""

    def __init__(self, problem: Problem, start: Solution) -> None:
        self.start, self._gram = start, start.require_gram()
        self.data = problem.data.select_features(start.retained)
        self._dataset = self.data.cache_in_memory()
        self._scaling = problem.build_scaling(start.stats)
        is_one_hot = np.isin(start.retained, problem.structure.one_hot_indices)
        self._structure = problem.structure._replace(one_hot_indices=np.flatnonzero(is_one_hot))
        self.basis = AffineBasis(start.stats.mean, resolution=self._gram.basis.resolution)

    def solve_reweighted(
        self, reweight: Reweighting
    ) -> tuple[LinearPredictor, GramStatistics, FloatArray]:
        """Return the penalized optimum of the reweighted rows, and the totals of `reweight`."""
        start = self.start
        for _ in range(2 if self._gram.is_rotated else 1):  # the first pass finds the new basis
            gram, sums = self._dataset.reduce(partial(reweight, self.basis), merge_elementwise)
            if self._gram.is_rotated:
                self.basis = compute_preconditioner(self._structure, gram, self._gram)
            else:
                self.basis = self.basis._replace(origin=gram.stats.mean)
        if not any(start.penalty):
            return solve_least_squares(gram, start.intercept).predictor, gram, sums
        factor = start.stats.weight / gram.weight  # reweighting has changed the total weight
        penalty = start.penalty.scale_strengths(factor)
        return NormalEquations.from_scaling(gram, self._scaling).solve_penalty(penalty), gram, sums

    def search_line(
        self, loss: Loss, current: LinearPredictor, goal: LinearPredictor, scale: float, gain: float
    ) -> LinearPredictor | None:
        """Return the best point toward `goal`, or None if none lowers the objective by `gain`."""
        direction = goal.add_scaled(current, -1)
        candidates = [current.add_scaled(direction, length) for length in _STEP_LENGTHS]
        compute_changes = partial(_compute_loss_changes, loss, current, direction, scale)
        changes = self._dataset.reduce(compute_changes) / self.start.stats.weight
        if any(self.start.penalty):
            penalties = np.array([*map(self.compute_penalty, candidates)])
            changes += penalties - self.compute_penalty(current)
        return candidates[changes.argmin()] if changes.min() < -gain else None

    def compute_penalty(self, predictor: LinearPredictor) -> float:
        """Return the penalty of `predictor`, in the target's squared units."""
        weights = self._scaling.to_theta(predictor)[self._scaling.intercept :]
        return float(self.start.penalty.compute_value(weights) * self._scaling.y_divisor**2)

    def build_solution(
        self, loss: Loss, optimum: LinearPredictor, optimality: float, minimum: LossMinimum
    ) -> Solution:
        return replace(
            self.start,
            method="reweighted",
            loss=loss,
            optimum=optimum,
            rss=float(self._gram.compute_rss(optimum)),
            exact=None,
            optimality=optimality,
            minimum=minimum,
        )


def solve_irls(problem: Problem, start: Solution) -> Solution:
    """Minimize `problem.loss` by least squares under the weights ρ′(r) / r, until they converge."""
    reweighted, loss, stats = ReweightedProblem(problem, start), problem.loss, start.stats
    rounding = 2e-15 * (abs(stats.target.mean) + stats.target.sd) + 1e-150
    predictor, scale = start.optimum, max(sqrt(start.rss / stats.weight), rounding)
    for _ in range(get_thresholds().max_irls_passes):
        goal, gram, sums = reweighted.solve_reweighted(
            partial(_compute_reweighted_gram, loss, predictor, scale)
        )
        distance = sqrt(gram.compute_squared_distance(predictor, goal) / gram.weight)
        if (optimality := distance / (scale + rounding / TOLERANCE)) <= TOLERANCE:
            predictor = goal
            break
        # Near the optimum, rounding hides the gain of a full step.
        predictor = reweighted.search_line(loss, predictor, goal, scale, 1e-14 * scale**2) or goal
    mean_loss, fraction_below = (sums / stats.weight).tolist()
    minimum = LossMinimum(mean_loss, scale, fraction_below, gram)
    return reweighted.build_solution(loss, predictor, optimality, minimum)


def _compute_reweighted_gram(
    loss: Loss, predictor: LinearPredictor, scale: float, basis: AffineBasis, block: Block
) -> tuple[GramStatistics, FloatArray]:
    """Return the Gram statistics under weights ρ′(r) / r, then Σ ρ and the weight below the fit."""
    block = block.to_host()
    residuals, weights = block.compute_residuals(predictor, scale), block.get_weights()
    nonzero = np.where(residuals == 0, 1e-12 * scale, residuals)
    ratios = loss.derivative(nonzero, loss.parameter) / nonzero
    sums = np.array([weights @ loss.value(residuals), weights @ (residuals <= 0)])
    return block.x.compute_gram(block.y, weights * ratios, basis), sums


def _compute_loss_changes(
    loss: Loss, current: LinearPredictor, direction: LinearPredictor, scale: float, block: Block
) -> FloatArray:
    """Return the change in the block's total loss for each of `_STEP_LENGTHS` along `direction`."""
    residuals = block.compute_residuals(current, scale)
    shifts = -block.compute_predictions(direction, scale)
    changes = (loss.compute_change(residuals, length * shifts) for length in _STEP_LENGTHS)
    return np.array([block.apply_weights(change).sum() for change in changes])
