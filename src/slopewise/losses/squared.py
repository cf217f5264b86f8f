"""Squared loss, ρ(r) = r² / 2."""

from typing import Any, get_args

from slopewise.losses.base import Capability, Loss
lazy from slopewise.linalg.arrays import FloatArray


class SquaredLoss(Loss):
    """The loss of least squares, whose optimum estimates the conditional mean."""

    name = "squared"
    solver = None
    covariances = ("classical", "hc0", "hc1", "hc2", "hc3", "hac", "cluster")
    capabilities = frozenset(get_args(Capability))
    is_quadratic = True
    estimates_mean = True

    def value(self, residuals: FloatArray) -> FloatArray:
        return residuals**2 / 2

    @staticmethod
    def derivative(residuals: Any, parameter: float) -> Any:
        return residuals
