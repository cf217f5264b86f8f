"""Convergence tests, and estimates of the number of iterations that remain."""

from bisect import bisect_left
from math import ceil, log
from typing import Any, NamedTuple

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.descent.loop import History, iter_full_batch_steps, run_descent_loop
from slopewise.descent.objective import Objective, QuadraticObjective
from slopewise.descent.update_rules import UPDATE_RULES, Hyperparameters
from slopewise.linalg.arrays import BoolArray, FloatArray
from slopewise.linalg.blocks import join_blocks
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.scaling import Scaling

COEFFICIENT_TOLERANCE = 1e-6
STRICT_COEFFICIENT_TOLERANCE = COEFFICIENT_TOLERANCE / 10
STOCHASTIC_TOLERANCE = 1e-3
MAX_ESTIMATED_ITERATIONS = 10**15


class ConvergenceTest(NamedTuple):
    """Compares θ with the optimum. A plateau in the loss does not prove convergence."""

    scaling: Scaling
    stats: ColumnStatistics
    optimum: FloatArray
    reference_loss: float
    """The loss by which an excess loss is divided to make it relative."""

    @classmethod
    def from_solution(cls, solution: TableSolution, objective: Objective) -> ConvergenceTest:
        """Return the test of convergence to `solution`, which minimizes `objective`."""
        stats, scaling = solution.stats, solution.scaling
        reference_loss = objective.min_loss
        if solution.minimum:
            # Outliers inflate the target's standard deviation and the loss, so that any θ would
            # pass. Derive both from the size of a typical residual instead.
            residual_scale = solution.minimum.scale
            explained_sd = np.linalg.norm(solution.optimum.slopes * stats.features.sd)
            target_sd = np.hypot(explained_sd, residual_scale)
            stats = stats._replace(sd=join_blocks(stats.features.sd, target_sd))
            residuals = np.array([-residual_scale, residual_scale]) / scaling.y_divisor
            typical_loss = solution.loss.rescale_units(scaling.y_divisor).value(residuals).mean()
            penalty = solution.penalty.compute_value(objective.optimum[scaling.intercept :])
            reference_loss = min(reference_loss, typical_loss + penalty)
        return cls(scaling, stats, objective.optimum, reference_loss)

    def compute_error_weights(self) -> tuple[FloatArray, FloatArray]:
        """Return the weights that turn θ − optimum into the slopes' and the intercept's errors."""
        stats, scaling = self.stats, self.scaling
        column_scales = np.where(stats.sd > 0, stats.sd, np.abs(stats.mean))
        feature_scales = column_scales[:-1]
        min_denominator = 1e-3 * (column_scales[-1] or 1.0)  # for an optimum of zero
        optimum = scaling.to_predictor(self.optimum)
        unit_slopes = scaling.to_slopes(np.ones_like(self.optimum))
        standardized = optimum.slopes * feature_scales
        slope_norm = max(float(standardized @ standardized) ** 0.5, min_denominator)
        slope_weights = unit_slopes * feature_scales / slope_norm
        if not scaling.intercept:
            return slope_weights, np.zeros_like(slope_weights)
        intercept_weights = np.concatenate([[scaling.y_divisor], -unit_slopes * scaling.x_shift])
        intercept_norm = max(abs(optimum.intercept), min_denominator)
        return np.concatenate([[0.0], slope_weights]), intercept_weights / intercept_norm

    def compute_coefficient_error(self, thetas: FloatArray) -> Any:
        """Return, for each θ, the larger relative error: standardized slopes' or intercept's."""
        slope_weights, intercept_weights = self.compute_error_weights()
        offsets = thetas - self.optimum
        slope_error = np.linalg.norm(offsets * slope_weights, axis=-1)
        return np.maximum(slope_error, np.abs(offsets @ intercept_weights))

    def has_converged(
        self,
        target_excess: float,
        is_loss_only: bool,
        thetas: FloatArray,
        excess_losses: FloatArray,
    ) -> BoolArray:
        """Return a mask of the `thetas` whose relative excess loss is at most `target_excess`.

        Unless `is_loss_only`, their coefficient error must also be within `COEFFICIENT_TOLERANCE`.
        """
        loss_mask: BoolArray = self.compute_relative_excess(excess_losses) <= target_excess
        if is_loss_only:
            return loss_mask
        errors: FloatArray = self.compute_coefficient_error(thetas)
        return loss_mask & (errors <= COEFFICIENT_TOLERANCE)

    def compute_relative_excess(self, excess_loss: Any) -> Any:
        """Return `excess_loss` divided by `reference_loss`, which has a floor for perfect fits."""
        target = self.stats.target
        target_scale = (target.sd or abs(target.mean) or 1.0) / self.scaling.y_divisor
        return excess_loss / max(self.reference_loss, 1e-12 * target_scale**2)


def run_until_converged(
    rule: str,
    objective: Objective,
    initial_theta: FloatArray,
    hyperparameters: Hyperparameters,
    convergence_test: ConvergenceTest,
    *,
    max_iterations: int,
    max_check_interval: int,
) -> History:
    """Run full-batch descent until the coefficient error is within the strict tolerance.

    Return its history. It also stops on divergence, and after `max_iterations`.
    """

    def has_converged(thetas: FloatArray, _excess_losses: FloatArray) -> BoolArray:
        errors = convergence_test.compute_coefficient_error(thetas)
        return np.asarray(errors <= STRICT_COEFFICIENT_TOLERANCE)

    iterates = iter_full_batch_steps(objective, initial_theta, UPDATE_RULES[rule], hyperparameters)
    history, _has_diverged = run_descent_loop(
        iterates, initial_theta, objective, max_iterations, max_check_interval, has_converged
    )
    return history


def compute_remaining_gd_iterations(
    objective: QuadraticObjective,
    theta: FloatArray,
    learning_rate: float,
    convergence_test: ConvergenceTest,
) -> int | None:
    """Return the number of plain steps from `theta` to convergence, or None if they diverge.

    It has a closed form: each step multiplies the error along each eigenvector by
    1 − `learning_rate` · eigenvalue.
    """
    eigenvalues, eigenvectors = objective.eigendecomposition
    shrinkage = learning_rate * eigenvalues
    if shrinkage[-1] >= 2:
        return None
    errors = (theta - objective.optimum) @ eigenvectors
    with np.errstate(divide="ignore"):
        log_factors = np.log1p(-np.minimum(shrinkage, 2 - shrinkage))

    def has_converged_after(step_count: int) -> bool:
        signs = np.where(shrinkage > 1, (-1) ** (step_count % 2), 1)
        offset = eigenvectors @ (errors * signs * np.exp(step_count * log_factors))
        error = convergence_test.compute_coefficient_error(objective.optimum + offset)
        return bool(error <= COEFFICIENT_TOLERANCE)

    return 1 + bisect_left(range(1, MAX_ESTIMATED_ITERATIONS), True, key=has_converged_after)


def extrapolate_remaining_iterations(
    history: History, errors: FloatArray, tolerance: float
) -> int | None:
    """Estimate the steps until `errors` reach `tolerance`, from the last half of `history`.

    Return None if the errors were not decreasing, or there are too few of them.
    """
    window_size = len(errors) // 4
    if not window_size:
        return None
    # Momentum oscillates, so compare the maxima of two windows rather than two points.
    earlier_error = errors[-2 * window_size : -window_size].max()
    later_error = errors[-window_size:].max()
    if not 0 < later_error < 0.999 * earlier_error:
        return None
    window_steps = history.step[-1] - history.step[-1 - window_size]
    decay_rate = log(earlier_error / later_error) / window_steps
    step_count = ceil(log(max(errors[-1] / tolerance, 1)) / decay_rate)
    return min(max(step_count, 1), MAX_ESTIMATED_ITERATIONS)
