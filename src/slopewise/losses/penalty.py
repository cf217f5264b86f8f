"""The elastic-net penalty (Zou and Hastie, 2005), of which ridge and lasso are special cases.

The constraint w ≥ 0 is part of it: a penalty that is infinite for a negative weight, and whose
proximal step is the projection onto w ≥ 0.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from slopewise.linalg.arrays import BoolArray, FloatArray


class Penalty(NamedTuple):
    """ridge/2 · ‖w‖² + lasso · ‖w‖₁, on the scaled weights w and never on the intercept."""

    ridge: float = 0.0
    lasso: float = 0.0
    positive: bool = False
    """Whether the weights are constrained to be non-negative."""

    @property
    def has_strength(self) -> bool:
        return bool(self.ridge or self.lasso)

    @property
    def is_smooth(self) -> bool:
        """Whether it has a gradient at zero. If not, weights can be exactly zero at the optimum."""
        return not (self.lasso or self.positive)

    def scale_strengths(self, factor: float) -> Penalty:
        """Return the penalty with both strengths multiplied by `factor`."""
        return self._replace(ridge=factor * self.ridge, lasso=factor * self.lasso)

    def compute_value(self, weights: FloatArray) -> Any:
        """Return the penalty of one vector of feasible `weights`, or of each row of several."""
        squared_norms, l1_norms = np.vecdot(weights, weights), np.abs(weights).sum(axis=-1)
        return self.ridge / 2 * squared_norms + self.lasso * l1_norms


class PenaltySpec(NamedTuple):
    """A requested penalty: each strength, or "cv" to select it, and the scaling that defines w."""

    ridge: float | Literal["cv"] = 0.0
    lasso: float | Literal["cv"] = 0.0
    scale: str = "standard"
    scale_target: bool = False
    positive: bool = False

    @property
    def is_active(self) -> bool:
        return bool(self.ridge or self.lasso or self.positive)

    @property
    def selects_strength(self) -> bool:
        return "cv" in (self.ridge, self.lasso)

    def to_penalty(self) -> Penalty:
        """Return the penalty. Neither strength may be "cv"."""
        return Penalty(float(self.ridge), float(self.lasso), self.positive)


def apply_proximal_step(
    weights: FloatArray, threshold: float | FloatArray, positive: bool | BoolArray
) -> FloatArray:
    """Shrink `weights` toward zero by the lasso's `threshold`, stopping at zero.

    Where `positive` is true, a negative weight becomes zero: the projection onto w ≥ 0.
    """
    return weights - np.clip(weights, np.where(positive, -np.inf, -threshold), threshold)


def compute_kkt_violation(
    gradient: FloatArray, weights: FloatArray, lasso: float | FloatArray, positive: bool
) -> float:
    """Return the largest violation of the Karush–Kuhn–Tucker (KKT) conditions by any weight."""
    at_zero = apply_proximal_step(-gradient, lasso, positive)
    off_zero = gradient + lasso * np.sign(weights)
    return float(np.abs(np.where(weights == 0, at_zero, off_zero)).max(initial=0))
