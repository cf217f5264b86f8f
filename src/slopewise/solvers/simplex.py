"""The linear program of quantile regression, by the simplex method of Barrodale and Roberts (1973).

It minimizes Σ w ρ(y − xβ) − `excluded_score` · β. At a vertex the fit interpolates p rows, the
basis. A pivot removes one of them, and follows that edge past other rows while the loss decreases.
"""

from typing import NamedTuple

import numpy as np

from slopewise.linalg.arrays import FloatArray
from slopewise.losses.base import Loss

_FREE = -1
"""In the basis, instead of a row index: a coordinate of β that is still zero."""
_PIVOTS_PER_INVERSION = 50


class LinearProgram(NamedTuple):
    """The rows near a candidate fit, and the linear term that replaces all other rows."""

    x: FloatArray
    """Whitened: the weighted rows of the whole table are orthonormal."""
    y: FloatArray
    weights: FloatArray
    excluded_score: FloatArray
    """Σ w ρ′ x over the excluded rows, whose residuals are assumed not to change sign."""


def solve_linear_program(
    program: LinearProgram, loss: Loss, jitter: float, slope_tolerance: float
) -> tuple[FloatArray, float]:
    """Return β, and the steepest rate at which the loss decreases along any edge from there.

    That rate is at most `slope_tolerance`, unless `program` is unbounded. Ties would stall the
    pivots, so the basis is chosen with y perturbed by up to `jitter` (Charnes, 1952).
    """
    x, y, weights, excluded_score = program
    x = np.asfortranarray(x)
    parameter_count = x.shape[1]
    # Both arrays end with a 0, which is what the index `_FREE` selects.
    jittered_y = np.append(y + jitter * np.random.default_rng(0).uniform(-1, 1, len(y)), 0)
    padded_weights = np.append(weights, 0)
    unit_losses = loss.value(np.array([[-1.0], [1.0]]))  # with the fit above a row, and below it
    basis = np.full(parameter_count, _FREE)
    basis_matrix = np.eye(parameter_count)
    edges: FloatArray = np.eye(parameter_count)  # the columns of the inverse of `basis_matrix`
    for pivot in range(1, 200 * parameter_count + 1_000):
        residuals = jittered_y[:-1] - x @ (edges @ jittered_y[basis])
        scores = weights * loss.derivative(residuals, loss.parameter)
        basic_rows = basis[basis != _FREE]
        scores[basic_rows] = residuals[basic_rows] = 0
        edge_scores = (scores @ x + excluded_score) @ edges
        edge_slopes = unit_losses * padded_weights[basis] + np.array([-edge_scores, edge_scores])
        descent_rates = -edge_slopes / np.linalg.norm(edges, axis=0)  # the steepest-edge rule
        is_reversed, leaving = divmod(int(descent_rates.argmax()), parameter_count)
        max_descent_rate = float(descent_rates[is_reversed, leaving])
        if max_descent_rate <= slope_tolerance:
            break
        shifts = x @ (edges[:, leaving] * (1 - 2 * is_reversed))
        shifts[basic_rows] = 0
        # Each residual that changes sign adds to the slope, so the best step is a weighted median.
        crossed_rows = np.flatnonzero(np.where(residuals < 0, shifts < 0, shifts > 0))
        crossed_rows = crossed_rows[np.argsort(residuals[crossed_rows] / shifts[crossed_rows])]
        initial_slope = edge_slopes[is_reversed, leaving]
        slopes = initial_slope + np.cumsum(weights[crossed_rows] * np.abs(shifts[crossed_rows]))
        stop = np.searchsorted(slopes, 1e-12 * initial_slope)
        if stop == len(crossed_rows):
            break
        entering_row = crossed_rows[stop]
        basis[leaving] = entering_row
        basis_matrix[leaving] = x[entering_row]
        if pivot % _PIVOTS_PER_INVERSION:  # the Sherman–Morrison update of the inverse
            pivot_row = basis_matrix[leaving] @ edges
            edge = edges[:, leaving] / pivot_row[leaving]
            pivot_row[leaving] -= 1
            edges -= np.outer(edge, pivot_row)
        else:
            edges = np.asarray(np.linalg.inv(basis_matrix))
    return np.linalg.solve(basis_matrix, np.append(y, 0)[basis]), max(max_descent_rate, 0.0)
