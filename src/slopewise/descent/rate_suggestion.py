"""Whether to advise a descent's `suggested_rate`, or scaling the features instead."""

import numpy as np

from slopewise.descent.convergence import compute_remaining_gd_iterations
from slopewise.descent.objective import QuadraticObjective
from slopewise.descent.run import Descent

MAX_USABLE_STEPS = 100_000
_STEPS_PER_CONDITION_NUMBER = 10
"""At its best rate, plain descent gains a factor of e for each condition number of steps."""


def is_scaling_required(descent: Descent) -> bool:
    """Return whether the features' scales make `descent` take over `MAX_USABLE_STEPS` at any rate.

    Ill conditioning that standardizing would not remove, such as collinearity, does not count.
    """
    min_eigenvalue, max_eigenvalue = descent.objective.curvature
    condition_number = max_eigenvalue / max(min_eigenvalue, 1e-30 * max_eigenvalue, 1e-300)
    # Momentum needs about the square root of the steps.
    effective_number = condition_number if descent.rule == "gd" else condition_number**0.5
    if _STEPS_PER_CONDITION_NUMBER * effective_number <= MAX_USABLE_STEPS:
        return False
    scaling, features = descent.scaling, descent.convergence_test.stats.features
    variances = (features.sd / scaling.x_divisor) ** 2
    mean_squares = variances + ((features.mean - scaling.x_shift) / scaling.x_divisor) ** 2
    if not scaling.intercept:
        return bool(mean_squares.max() > 100 * mean_squares.min())
    # The intercept is a column of ones, along which the curvature is at most 1.
    return bool(mean_squares.max(initial=1) > 100 * variances.min(initial=1))


def is_learning_rate_too_high(descent: Descent) -> bool:
    """Return whether overshooting, rather than too few steps, keeps `descent` from converging."""
    objective, steps_left = descent.objective, descent.steps_left
    if steps_left and descent.rule == "gd" and isinstance(objective, QuadraticObjective):
        if descent.batch_size or objective.requires_data_pass or not objective.penalty.is_smooth:
            return False
        suggested_rate_steps = compute_remaining_gd_iterations(
            objective, descent.theta, descent.suggested_rate, descent.convergence_test
        )
        return suggested_rate_steps is not None and suggested_rate_steps < steps_left / 2
    losses = descent.history.loss
    return steps_left is None and bool((np.diff(losses) > -1e-9 * losses[:-1]).any())
