"""Learning rates and momentum, computed from the curvature of the loss."""

from math import sqrt

import numpy as np

from slopewise.descent.objective import Objective
from slopewise.descent.update_rules import Hyperparameters
from slopewise.linalg.arrays import FloatArray
from slopewise.solvers.linear_operator import Curvature


class PlateauScheduler:
    """Halves the learning rate whenever the mean loss over a window of steps fails to decrease.

    The gradient of a nonsmooth loss does not vanish at the optimum, so the learning rate must decay
    (the subgradient method; Shor, 1985). Each halving lengthens the window, so that θ can still
    make progress along directions of low curvature.
    """

    def __init__(self, objective: Objective, window_size: float) -> None:
        self._objective = objective
        self._window_size = window_size
        self._previous_loss = np.inf
        self._window_thetas: list[FloatArray] = []

    def __call__(self, theta: FloatArray, hyperparameters: Hyperparameters) -> Hyperparameters:
        """Record the iterate `theta`, and return the hyperparameters for the next step."""
        self._window_thetas.append(theta)
        if len(self._window_thetas) < self._window_size:
            return hyperparameters
        mean_loss = self._objective.compute_excess_loss(np.array(self._window_thetas)).mean()
        self._window_thetas = []
        if mean_loss < self._previous_loss:
            self._previous_loss = mean_loss
            return hyperparameters
        self._previous_loss = np.inf
        self._window_size *= 1.15
        return hyperparameters._replace(learning_rate=hyperparameters.learning_rate / 2)


def compute_max_stable_rate(
    rule: str, max_eigenvalue: float, momentum: float, batch_curvature: float = 0.0
) -> float | None:
    """Return the learning rate above which full-batch descent by `rule` diverges.

    If `batch_curvature` bounds the extra curvature of a minibatch, return a rate below which
    minibatch descent is stable. Return None for Adam, whose steps are bounded.
    """
    limit = {
        "gd": 2.0,
        "momentum": 2 * (1 + momentum),
        "nesterov": 2 * (1 + momentum) / (1 + 2 * momentum),
    }.get(rule)
    if limit is None:
        return None
    # Momentum multiplies the gradient noise by 1 / (1 − momentum).
    noise_limit = 2.0 if rule == "gd" else 2 * (1 - momentum)
    return limit / (max_eigenvalue + batch_curvature * limit / noise_limit)


def compute_full_batch_hyperparameters(
    rule: str, curvature: Curvature, distance: float, momentum: float | None
) -> Hyperparameters:
    """Return settings under which `rule` converges without overshooting in any direction.

    `distance` estimates how far the initial θ is from the optimum. A `momentum` of None is tuned.
    """
    min_eigenvalue, max_eigenvalue = curvature
    learning_rate = 1 / (max_eigenvalue + min_eigenvalue)
    if momentum is None:
        # Critical damping of the direction of lowest curvature.
        momentum = min((1 - sqrt(learning_rate * min_eigenvalue)) ** 2, 0.99999)
    if rule == "adam":
        return _compute_adam_hyperparameters(learning_rate, momentum, distance)
    return Hyperparameters(learning_rate, momentum)


def compute_svrg_hyperparameters(
    rule: str,
    curvature: Curvature,
    batch_curvature: float,
    steps_per_anchor: int,
    distance: float,
    momentum: float | None,
) -> Hyperparameters:
    """Return settings for SVRG, whose anchor is updated every `steps_per_anchor` steps.

    `batch_curvature` bounds the extra curvature of a single batch. `distance` estimates how far the
    initial θ is from the optimum. A `momentum` of None takes the default.
    """
    if rule == "gd":
        momentum = 0.0
    elif momentum is None:
        momentum = Hyperparameters(0).momentum
    # Momentum multiplies the learning rate by 1 / (1 − momentum), both along directions of low
    # curvature and on the gradient noise.
    stable_rate = 0.5 / (curvature.max_eigenvalue * (1 - momentum) + batch_curvature)
    # This rate converges well within one anchor's steps, so a higher one would only add noise.
    sufficient_rate = 5 / (curvature.min_eigenvalue * steps_per_anchor)
    learning_rate = min(stable_rate, sufficient_rate) * (1 - momentum)
    if rule == "adam":
        return _compute_adam_hyperparameters(learning_rate, momentum, distance)
    return Hyperparameters(learning_rate, momentum)


def _compute_adam_hyperparameters(
    momentum_rate: float, momentum: float, distance: float
) -> Hyperparameters:
    """Return settings under which Adam tends to momentum descent at the rate `momentum_rate`.

    With the usual tiny ε, Adam's steps stay large near the optimum and it never converges. This ε
    dominates the denominator as the gradient vanishes.
    """
    learning_rate = 0.1 * distance
    epsilon = learning_rate * (1 - momentum) / momentum_rate
    return Hyperparameters(learning_rate, momentum, epsilon)
