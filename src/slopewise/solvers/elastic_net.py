"""Ridge, lasso and elastic net: minimize ½ wᵀHw − bᵀw + ridge/2 · ‖w‖² + lasso · ‖w‖₁.

H is `hessian` and b is `rhs`, the right-hand side of the normal equations. The weights may be
constrained to be non-negative.
"""

from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from slopewise.linalg.arrays import BoolArray, FloatArray
from slopewise.losses.penalty import Penalty, apply_proximal_step

_TOLERANCE = 1e-11


def compute_path(hessian: FloatArray, rhs: FloatArray, penalties: list[Penalty]) -> FloatArray:
    """Return the optimal weights, with a row for each of `penalties`.

    Each nonsmooth solution warm-starts the next, so consecutive penalties should be similar.
    """
    if all(penalty.is_smooth for penalty in penalties):
        ridges = np.array([penalty.ridge for penalty in penalties])
        if len(ridges) == 1:
            return np.linalg.solve(hessian + ridges * np.eye(len(rhs)), rhs)[None]
        eigenvalues, eigenvectors = np.linalg.eigh(hessian)
        coordinates = rhs @ eigenvectors / (np.maximum(eigenvalues, 0) + ridges[:, None])
        return np.asarray(coordinates @ eigenvectors.T)

    # The Hessian is scaled to a unit diagonal, so that one tolerance suits columns of any scale.
    path: list[FloatArray] = []
    weights = np.zeros_like(rhs)
    ridge, norms, unit_hessian = -1.0, rhs, hessian  # the first penalty replaces all three
    while len(path) < len(penalties):
        penalty = penalties[len(path)]
        if penalty.ridge != ridge:
            ridge = penalty.ridge
            norms = np.sqrt(hessian.diagonal() + ridge)
            unit_hessian = hessian / np.outer(norms, norms)
            np.fill_diagonal(unit_hessian, 1.0)
        unit_weights = _solve_by_active_set(
            unit_hessian, rhs / norms, penalty.lasso / norms, weights * norms, penalty.positive
        )
        has_same_signs = np.array_equal(np.sign(unit_weights), np.sign(weights))
        path.append(unit_weights / norms)
        if has_same_signs:
            following = penalties[len(path) :]
            lassos = [
                p.lasso for p in takewhile(partial(_differs_only_in_lasso, penalty), following)
            ]
            if lassos:
                segment = _extend_linear_segment(
                    unit_hessian, rhs / norms, unit_weights, penalty, np.array(lassos), norms
                )
                path.extend(segment / norms)
        weights = path[-1]
    return np.array(path)


def _differs_only_in_lasso(penalty: Penalty, other: Penalty) -> bool:
    return (penalty.ridge, penalty.positive) == (other.ridge, other.positive)


def _extend_linear_segment(
    hessian: FloatArray,
    rhs: FloatArray,
    weights: FloatArray,
    penalty: Penalty,
    lassos: FloatArray,
    norms: FloatArray,
) -> FloatArray:
    """Return the optima for the leading `lassos` that keep the signs of `penalty`'s `weights`.

    While its signs hold, the optimum is linear in the strength (Efron et al., 2004), so one solve
    serves many strengths. A row is returned only if it meets the optimality conditions.
    """
    signs, direction = np.sign(weights), np.zeros_like(weights)
    active = signs.nonzero()[0]
    active_hessian = hessian[active[:, None], active]
    active_hessian.flat[:: len(active) + 1] += 1e-14
    direction[active] = np.linalg.solve(active_hessian, (signs / norms)[active])
    candidates = weights + np.outer(penalty.lasso - lassos, direction)
    negative_gradients, thresholds = rhs - candidates @ hessian, lassos[:, None] / norms
    descent_rates = negative_gradients if penalty.positive else np.abs(negative_gradients)
    violations = np.where(
        signs == 0, descent_rates - thresholds, np.abs(negative_gradients - signs * thresholds)
    )
    is_optimal = (violations <= _TOLERANCE * np.abs(rhs).max(initial=0)).all(axis=1)
    is_optimal &= (np.sign(candidates) == signs).all(axis=1)
    return np.asarray(candidates[np.logical_and.accumulate(is_optimal)])


def _solve_by_active_set(
    hessian: FloatArray, rhs: FloatArray, lassos: FloatArray, weights: FloatArray, positive: bool
) -> FloatArray:
    """Update `weights` in place to the lasso's optimum, by feature-sign search (Lee et al., 2007).

    Each iteration solves exactly for the current signs, then revises the signs. If `positive`, no
    weight enters with a negative sign, which is the method of Lawson and Hanson (1974).
    """
    tolerance = _TOLERANCE * np.abs(rhs).max(initial=0)
    signs = np.sign(weights)
    for _ in range(20 * len(rhs) + 100):
        active = signs.nonzero()[0]
        active_hessian = hessian[active[:, None], active]
        active_rhs = rhs[active] - lassos[active] * signs[active]
        current = weights[active]
        residual = active_rhs - active_hessian @ current
        # With duplicate columns, this regularization makes the step so long that one of their
        # weights reaches zero.
        active_hessian.flat[:: len(active) + 1] += 1e-14
        proposed = current + np.linalg.solve(active_hessian, residual)
        crossing_mask = proposed * signs[active] <= 0
        if crossing_mask.any():
            # Stop where the first weight reaches zero, so that the loss never increases.
            differences = np.where(current == proposed, 1, current - proposed)
            step_fractions = current[crossing_mask] / differences[crossing_mask]
            weights[active] = current + step_fractions.min() * (proposed - current)
            leaving = active[crossing_mask][step_fractions == step_fractions.min()]
            weights[leaving] = signs[leaving] = 0
            continue
        weights[active] = proposed
        negative_gradient = rhs - hessian @ weights
        descent_rates = negative_gradient if positive else np.abs(negative_gradient)
        violations = np.where(signs == 0, descent_rates - lassos, 0)
        if not (violations > tolerance).any():
            break
        entering = np.argsort(-violations)[: max(8, len(active) // 4)]
        entering = entering[violations[entering] > tolerance]
        signs[entering] = np.sign(negative_gradient[entering])
    return weights


def run_fista(
    hessian: Any,
    rhs: FloatArray,
    lassos: FloatArray,
    positive_mask: BoolArray,
    max_eigenvalue: float,
    max_iterations: int,
) -> FloatArray:
    """Return the lasso's weights by FISTA (Beck and Teboulle, 2009). `hessian` may be an operator.

    Those in `positive_mask` stay non-negative. Momentum is restarted as in O'Donoghue and Candès
    (2015).
    """
    weights = lookahead = np.zeros_like(rhs)
    tolerance = 10 * _TOLERANCE * np.abs(rhs).max()
    steps_since_restart = 0
    for _ in range(max_iterations):
        gradient = hessian @ lookahead - rhs
        updated = apply_proximal_step(
            lookahead - gradient / max_eigenvalue, lassos / max_eigenvalue, positive_mask
        )
        if np.abs(updated - lookahead).max() * max_eigenvalue <= tolerance:
            return updated
        should_restart = (lookahead - updated) @ (updated - weights) > 0
        steps_since_restart = 0 if should_restart else steps_since_restart + 1
        momentum = steps_since_restart / (steps_since_restart + 3)
        lookahead = updated + momentum * (updated - weights)
        weights = updated
    return weights
