"""Estimates of a fixed learning rate at which an update rule converges.

`learning_rates` tunes a descent that also chooses its own momentum, ε and variance reduction. These
estimates are for the user to pass as `learning_rate`, which turns that tuning off.
"""

from math import ceil

import numpy as np

from slopewise.descent.convergence import (
    STOCHASTIC_TOLERANCE,
    STRICT_COEFFICIENT_TOLERANCE,
    ConvergenceTest,
    run_until_converged,
)
from slopewise.descent.learning_rates import compute_full_batch_hyperparameters
from slopewise.descent.objective import Objective
from slopewise.descent.update_rules import Hyperparameters
from slopewise.linalg.arrays import FloatArray

_MAX_TRIAL_ITERATIONS = 5_000
_MAX_TRIAL_PARAMETERS = 200
_TRIAL_CHECK_INTERVAL = 500


def estimate_full_batch_rate(
    rule: str, objective: Objective, initial_theta: FloatArray, convergence_test: ConvergenceTest
) -> float:
    """Return a learning rate at which full-batch descent by `rule` converges."""
    if rule == "adam":
        return _search_adam_rate(objective, initial_theta, convergence_test)
    hyperparameters = compute_full_batch_hyperparameters(rule, objective.curvature, 1.0, None)
    return _round_learning_rate(hyperparameters.learning_rate)


def estimate_minibatch_rate(
    rule: str,
    objective: Objective,
    initial_theta: FloatArray,
    *,
    row_count: int,
    batch_size: int,
    momentum: float,
    stable_rate: float | None,
) -> float:
    """Return the learning rate whose noise after an epoch is a third of `STOCHASTIC_TOLERANCE`.

    With rows drawn independently, the relative excess loss is rate · trace(H) / (2 · `batch_size`).
    Since they are shuffled instead, it falls with the rate's cube once θ moves little in an epoch.
    """
    parameter_count = len(initial_theta)
    max_eigenvalue = objective.curvature.max_eigenvalue
    steps_per_epoch = ceil(row_count / batch_size)
    target_excess = STOCHASTIC_TOLERANCE / 3
    independent_rate = 2 * target_excess * batch_size / (parameter_count * max_eigenvalue)
    epoch_contraction = min((12 * target_excess * row_count / parameter_count) ** (1 / 3), 1)
    shuffled_rate = epoch_contraction / (steps_per_epoch * max_eigenvalue)
    learning_rate = min(max(independent_rate, shuffled_rate), 0.5 / max_eigenvalue)
    if rule == "adam":
        # Adam divides by the gradient's magnitude, which near the optimum is that of its noise.
        learning_rate *= (2 * objective.min_loss * max_eigenvalue / batch_size) ** 0.5
        distance = objective.estimate_distance_to_optimum(initial_theta)
        learning_rate = max(learning_rate, distance / (100 * steps_per_epoch))
    elif rule != "gd":
        learning_rate *= 1 - momentum
    return _round_learning_rate(min(learning_rate, (stable_rate or np.inf) / 2))


def _search_adam_rate(
    objective: Objective, initial_theta: FloatArray, convergence_test: ConvergenceTest
) -> float:
    """Return the highest of three candidate rates at which a trial run of Adam converges.

    Return the middle candidate if none converges, or if trials would be too expensive.
    """
    # Adam's step length is about its learning rate, so the candidates scale with the distance.
    distance = objective.estimate_distance_to_optimum(initial_theta)
    candidates = [_round_learning_rate(fraction * distance) for fraction in (0.1, 0.01, 0.001)]
    if not objective.requires_data_pass and len(initial_theta) <= _MAX_TRIAL_PARAMETERS:
        for learning_rate in candidates:
            history = run_until_converged(
                "adam",
                objective,
                initial_theta,
                Hyperparameters(learning_rate),
                convergence_test,
                max_iterations=_MAX_TRIAL_ITERATIONS,
                max_check_interval=_TRIAL_CHECK_INTERVAL,
            )
            error = convergence_test.compute_coefficient_error(history.theta[-1])
            if error <= STRICT_COEFFICIENT_TOLERANCE:
                return learning_rate
    return candidates[1]


def _round_learning_rate(learning_rate: float) -> float:
    """Round `learning_rate` to two significant digits."""
    return float(f"{learning_rate:.2g}")
