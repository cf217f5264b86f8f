"""The Huber optimum, by iteratively reweighted least squares (IRLS) with Anderson acceleration.

The scale σ is estimated jointly, by minimizing the convex Σ σ + 2ρ(r) / σ with the threshold at
1.35σ (Huber and Ronchetti, Robust Statistics, 2009; Owen, 2007). Where few rows lie within the
threshold IRLS converges slowly, and Newton's method takes over.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import exp, log, sqrt

import numpy as np
lazy from scipy.optimize import brentq

from slopewise.linalg.arrays import FloatArray, as_dense
from slopewise.linalg.dataset import Block
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.scaling import Scaling
from slopewise.losses.huber import HuberLoss
from slopewise.solvers.anderson import AndersonAccelerator
from slopewise.solvers.irls import TOLERANCE, ReweightedProblem
from slopewise.solvers.problem import Problem
from slopewise.solvers.solution import LossMinimum, Solution
from slopewise.thresholds import get_thresholds

THRESHOLD = 1.35
_RESIDUAL_CLIP = 1e4
"""Extreme residuals are clipped to this multiple of the threshold."""


def solve_huber(problem: Problem, start: Solution) -> Solution:
    """Minimize Huber's loss and its scale, starting from the least-squares solution `start`."""
    reweighted = ReweightedProblem(problem, start)
    targets, predictor = as_dense(reweighted.data.build_sample().y), start.optimum
    median = float(np.median(targets)) * start.intercept
    scale = sqrt(start.rss / start.stats.weight)
    deviations = np.abs(targets - median)
    deviation = float(np.median(deviations[deviations > 0])) if deviations.any() else scale
    # Below this scale, rounding would hide whether the optimality conditions hold.
    min_scale = 1e-9 * deviation + 1e-13 * abs(median) + 1e-150
    if scale > 5 * deviation:  # outliers dominate least squares, so start from a constant
        predictor = LinearPredictor(predictor.origin, median, 0 * predictor.slopes)
        scale = deviation / 0.6
    reweighted.basis = AffineBasis.from_origin(
        start.stats.features.mean, predictor.anchor_value, reweighted.basis.resolution
    )
    search = _HuberSearch(reweighted, min_scale, 2e-15 * (abs(median) + deviation))
    solution = search.run_irls(predictor, max(0.6 * scale, min_scale))
    if (solution.optimality or 0) > TOLERANCE:
        solution = search.run_irls(*search.run_newton(solution.optimum, deviation))
    return solution


@dataclass(eq=False)
class _HuberSearch:
    problem: ReweightedProblem
    min_scale: float
    rounding: float
    """The rounding error of a residual."""

    def run_irls(self, predictor: LinearPredictor, scale: float) -> Solution:
        """Alternate reweighted least squares and scale updates, until both converge."""
        start, weight = self.problem.start, self.problem.start.stats.weight
        # One vector holds θ and the scale, all in the target's units.
        units = Scaling.from_statistics(start.stats, "standard", False, start.intercept)
        accelerator, point = AndersonAccelerator(), np.append(units.to_theta(predictor), scale)
        for _ in range(get_thresholds().max_irls_passes):
            predictor, scale = units.to_predictor(point[:-1]), float(point[-1])
            reweight = partial(_compute_reweighted_gram, predictor, scale, _RESIDUAL_CLIP)
            updated, gram, sums = self.problem.solve_reweighted(reweight)
            inlier_rss, outlier_weight, total_loss = sums
            updated_scale = _update_scale(scale, inlier_rss, outlier_weight, weight)
            updated_scale = max(updated_scale, self.min_scale)
            # Divided by σ, these two changes measure the gradient in β and in σ.
            distance = sqrt(gram.compute_squared_distance(predictor, updated) / gram.weight)
            change = max(distance, abs(updated_scale - scale))
            if (optimality := change / (scale + self.rounding / TOLERANCE)) <= TOLERANCE:
                break
            penalized_loss = total_loss / weight + self.problem.compute_penalty(predictor)
            image = np.append(units.to_theta(updated), updated_scale)
            point = accelerator.compute_next(point, image, scale + 2 * penalized_loss / scale)
            # A σ that is extrapolated too low would take many passes to grow again.
            point[-1] = max(point[-1], updated_scale / 4, self.min_scale)
        minimum = LossMinimum(total_loss / weight, scale, outlier_weight / weight, gram)
        loss = HuberLoss(THRESHOLD * scale)
        return self.problem.build_solution(loss, updated, optimality, minimum)

    def run_newton(self, predictor: LinearPredictor, scale: float) -> tuple[LinearPredictor, float]:
        """Find σ by Brent's method, and the predictor at each σ by Newton's with a line search."""

        def compute_scale_equation(log_scale: float) -> float:
            """Return the clipped residuals' mean square over σ², less 1. It falls as σ grows."""
            nonlocal predictor
            sigma = exp(log_scale)
            loss = HuberLoss(THRESHOLD * sigma)
            min_gain = 1e-24 * sigma**2 + sigma * self.rounding / 1e3
            for _ in range(get_thresholds().max_irls_passes):
                reweight = partial(_compute_reweighted_gram, predictor, sigma, 1.0)
                goal, _, (inlier_rss, outlier_weight, _) = self.problem.solve_reweighted(reweight)
                if not (best := self.problem.search_line(loss, predictor, goal, sigma, min_gain)):
                    break
                predictor = best
            clipped_rss = inlier_rss / sigma**2 + THRESHOLD**2 * outlier_weight
            return float(clipped_rss / self.problem.start.stats.weight - 1)

        min_log_scale = log(self.min_scale)
        high = low = max(log(scale), min_log_scale)
        while compute_scale_equation(high) > 0:
            low, high = high, high + 2
        while compute_scale_equation(low) <= 0:
            if low == min_log_scale:
                return predictor, self.min_scale
            low, high = max(low - 2, min_log_scale), low
        with suppress(ValueError):  # rounding may invalidate a bracket whose end is the root
            low = brentq(compute_scale_equation, low, high, xtol=1e-12, disp=False)
        compute_scale_equation(low)
        return predictor, exp(low)


def _update_scale(scale: float, inlier_rss: float, outlier_weight: float, weight: float) -> float:
    """Return a step toward the σ at which the clipped residuals have a mean square of σ²."""
    clipped_weight = THRESHOLD**2 * outlier_weight
    safe_scale = sqrt((inlier_rss + scale**2 * clipped_weight) / weight)  # never raises the loss
    if clipped_weight > 0.8 * weight or inlier_rss <= 0:
        return safe_scale
    # This would be the optimum if no row crossed the threshold. Some will, so go part of the way.
    return sqrt(safe_scale * sqrt(inlier_rss / (weight - clipped_weight)))


def _compute_reweighted_gram(
    predictor: LinearPredictor, scale: float, clip_from: float, basis: AffineBasis, block: Block
) -> tuple[GramStatistics, FloatArray]:
    """Return the Gram statistics under the weights ρ′(r) / r, and three sums.

    These are Σ r² within the threshold, the weight beyond it, and Σ ρ. Residuals over `clip_from`
    thresholds are clipped.
    """
    block, threshold = block.to_host(), THRESHOLD * scale
    residuals, weights, y = block.compute_residuals(predictor, scale), block.get_weights(), block.y
    magnitudes = np.abs(residuals)
    clipped, is_outlier = np.minimum(magnitudes, threshold), magnitudes > threshold
    scores = weights * clipped
    sums = np.array(
        [
            scores @ (clipped * ~is_outlier),
            weights @ is_outlier,
            scores @ (magnitudes - clipped / 2),
        ]
    )
    # Clip extreme residuals: the gradient is unchanged, and their squares no longer dominate the
    # Gram matrix. They add almost no curvature, so clipping every outlier gives Newton's step.
    if len(extreme := np.flatnonzero(magnitudes > clip_from * threshold)):
        magnitudes[extreme], y = _RESIDUAL_CLIP * threshold, y.astype(np.float64)
        predictions = block.take_rows(extreme).compute_predictions(predictor, scale)
        y[extreme] = predictions + np.copysign(magnitudes[extreme], residuals[extreme])
    weights = weights * (threshold / np.maximum(magnitudes, threshold))
    return block.x.compute_gram(y, weights, basis), sums
