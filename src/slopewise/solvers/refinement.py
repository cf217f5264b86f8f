"""Iterative refinement (Björck, 1967): 32-digit residuals recover the digits that even QR loses."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slopewise.linalg import double_double as dd
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.least_squares import LeastSquaresSolution
from slopewise.linalg.linear_predictor import LinearPredictor

FractionArray = NDArray[np.object_]

_MAX_PASSES = 6


class ExactPredictor(NamedTuple):
    """A `LinearPredictor` whose anchor value and slopes have more digits than a float holds."""

    origin: FloatArray
    parameters: FractionArray
    """The anchor value, then the slopes."""

    def to_predictor(self) -> LinearPredictor:
        """Return the predictor with its parameters rounded to float64."""
        parameters = self.parameters.astype(np.float64)
        return LinearPredictor(self.origin, float(parameters[0]), parameters[1:])

    def compute_coefficients(self) -> FractionArray:
        """Return the exact intercept, then the slopes."""
        slopes = self.parameters[1:]
        return np.append(self.parameters[0] - to_fractions(self.origin) @ slopes, slopes)


def to_fractions(values: Any) -> FractionArray:
    """Convert a vector of `values` exactly to an array of `Fraction`s."""
    return np.array([Fraction(value) for value in np.asarray(values).tolist()], dtype=object)


def compute_residual_sums(
    x: dd.DoubleDouble, y: FloatArray, weights: FloatArray | None, predictor: ExactPredictor
) -> FractionArray:
    """Return the weighted sums of r, of r · (x − origin) and of r², where r = y − ŷ."""
    high = predictor.parameters.astype(np.float64)
    low = (predictor.parameters - to_fractions(high)).astype(np.float64)
    shifted, error = dd.add_with_error(np.ascontiguousarray(x[0].T), -predictor.origin[:, None])
    terms = shifted, error + np.transpose(x[1])
    negated_slopes = -high[1:, None], -low[1:, None]
    negated_variation = dd.sum_pairs(dd.multiply_pairs(terms, negated_slopes), axis=0)
    residuals = dd.add_pairs(dd.add_pairs((y, 0.0), (-high[0], -low[0])), negated_variation)
    scores = residuals if weights is None else dd.multiply_pairs(residuals, (weights, 0.0))
    score_sum = dd.sum_pairs(scores, axis=0)
    term_sums = dd.sum_pairs(dd.multiply_pairs(terms, scores), axis=1)
    high_sums = np.concatenate([[score_sum[0]], term_sums[0], [scores[0] @ residuals[0]]])
    low_sums = np.concatenate([[score_sum[1]], term_sums[1], [0]])
    return np.asarray(to_fractions(high_sums) + to_fractions(low_sums))


def refine_solution(
    solution: LeastSquaresSolution,
    gram: GramStatistics,
    intercept: bool,
    compute_sums: Callable[[ExactPredictor], FractionArray],
    tolerance: float,
) -> tuple[ExactPredictor, float]:
    """Refine the retained terms of `solution`. Return their optimum and its RSS.

    Each correction calls `compute_sums`, which is `compute_residual_sums` over all rows.
    `tolerance` is the relative error in the standardized slopes at which to stop.
    """
    retained, inverse_factor = solution.retained, solution.inverse_factor
    assert inverse_factor is not None
    initial = solution.predictor
    origin = initial.origin[retained]
    parameters = to_fractions(np.append(initial.anchor_value, initial.slopes[retained]))
    predictor = ExactPredictor(origin, parameters)
    offset = (gram.basis.x_origin[retained] - origin + gram.x_offset[retained]) * intercept
    sd, target = gram.stats.features.sd, gram.stats.target
    slope_norm = np.linalg.norm(initial.slopes * sd)
    contraction = min(1e-15 * np.sum((inverse_factor * sd[retained, None]) ** 2) * gram.weight, 1)
    negligible_rss = 1e-44 * gram.weight * (target.sd**2 + target.mean**2)

    previous_excess_rss = np.inf
    for _ in range(_MAX_PASSES):
        sums = compute_sums(predictor).astype(np.float64)
        intercept_score = sums[0] * intercept
        whitened_scores = (sums[1:-1] - offset * intercept_score) @ inverse_factor
        excess_rss = float(whitened_scores @ whitened_scores + intercept_score**2 / gram.weight)
        if excess_rss >= previous_excess_rss:
            break
        previous_excess_rss = excess_rss
        step = inverse_factor @ whitened_scores
        correction = np.append(intercept_score / gram.weight - offset @ step, step)
        predictor = ExactPredictor(origin, predictor.parameters + to_fractions(correction))
        rss = max(sums[-1] - excess_rss, 0.0)
        has_converged = contraction * np.linalg.norm(step * sd[retained]) <= tolerance * slope_norm
        if has_converged and (excess_rss <= 1e-2 * rss or sums[-1] <= negligible_rss):
            break
    return predictor, float(rss if rss > negligible_rss else 0.0)
