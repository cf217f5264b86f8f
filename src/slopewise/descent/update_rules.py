"""The update rules of gradient descent.

Each rule is elementwise, so NumPy runs it on whole vectors for full-batch descent and numba
compiles the same function for minibatches. It takes θ, the gradient, the optimizer's state and the
1-based step number, and returns the new θ and state.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from slopewise.descent import textbook

ADAM_BETA2 = 0.999


class Hyperparameters(NamedTuple):
    """The settings of an update rule. For Adam, `momentum` is β₁; only Adam uses `epsilon`."""

    learning_rate: float
    momentum: float = 0.9
    epsilon: float = 1e-8


OptimizerState = tuple[Any, Any, Any]
"""θ, the velocity, and the second moment: the running mean of the squared gradient."""


def apply_gd_update(
    theta: Any,
    gradient: Any,
    velocity: Any,
    second_moment: Any,
    step: int,
    hyperparameters: Hyperparameters,
) -> OptimizerState:
    """Take a step of plain gradient descent."""
    theta = textbook.take_step(theta, gradient, hyperparameters.learning_rate)
    return theta, velocity, second_moment


def apply_momentum_update(
    theta: Any,
    gradient: Any,
    velocity: Any,
    second_moment: Any,
    step: int,
    hyperparameters: Hyperparameters,
) -> OptimizerState:
    """Take a step of the heavy-ball method (Polyak, 1964)."""
    velocity = hyperparameters.momentum * velocity - hyperparameters.learning_rate * gradient
    return theta + velocity, velocity, second_moment


def apply_adam_update(
    theta: Any,
    gradient: Any,
    velocity: Any,
    second_moment: Any,
    step: int,
    hyperparameters: Hyperparameters,
) -> OptimizerState:
    """Take a step of Adam (Kingma and Ba, 2015), whose first moment is `velocity`."""
    learning_rate, beta1, epsilon = hyperparameters
    velocity = beta1 * velocity + (1 - beta1) * gradient
    second_moment = ADAM_BETA2 * second_moment + (1 - ADAM_BETA2) * gradient * gradient
    # Both moments start at zero; these factors correct that bias.
    mean = velocity * (1 / (1 - beta1 ** float(step)))
    root_mean_square = (second_moment * (1 / (1 - ADAM_BETA2 ** float(step)))) ** 0.5
    return theta - learning_rate * mean / (root_mean_square + epsilon), velocity, second_moment


class UpdateRule(NamedTuple):
    """An update function, and the point at which its gradient is evaluated."""

    update: Callable[[Any, Any, Any, Any, int, Hyperparameters], OptimizerState]
    has_lookahead: bool = False
    """Whether the gradient is evaluated at θ + momentum · velocity (Nesterov, 1983), not at θ."""


UPDATE_RULES = {
    "gd": UpdateRule(apply_gd_update),
    "momentum": UpdateRule(apply_momentum_update),
    "nesterov": UpdateRule(apply_momentum_update, has_lookahead=True),
    "adam": UpdateRule(apply_adam_update),
}
