"""Gradient descent for linear regression. The solver calls these three functions.

X has a row for each example and a leading column of ones, and the predictions are Xθ:

    loss        J(θ) = Σ(Xθ − y)² / 2n
    gradient    ∇J   = Xᵀ(Xθ − y) / n
    step        θ    ← θ − learning_rate · ∇J

Multiplied out, the rows enter only through H = XᵀX / n and b = Xᵀy / n. Those are summed once, so
a step costs the same on a billion rows as on ten, and gives the same θ as a loop over the rows.
"""

from typing import Any

import numpy as np


def compute_loss(theta: Any, H: Any, optimum: Any, min_loss: float) -> Any:
    """Return J(θ): `min_loss`, plus a term that is quadratic in the offset from `optimum`."""
    offset = theta - optimum
    return min_loss + np.vecdot(offset, (H @ offset.T).T) / 2


def compute_gradient(theta: Any, H: Any, b: Any) -> Any:
    """Return ∇J = Xᵀ(Xθ − y) / n = Hθ − b, the direction in which J increases fastest."""
    return H.dot(theta) - b


def take_step(theta: Any, gradient: Any, learning_rate: float) -> Any:
    """Return `theta` after one step in the direction opposite to `gradient`."""
    return theta - learning_rate * gradient
