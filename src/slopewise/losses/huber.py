"""Huber's loss (1964): ρ(r) = r² / 2 up to a threshold c, and c(|r| − c / 2) beyond it."""

from typing import Any, Self

lazy import numpy as np

from slopewise.i18n import N_
from slopewise.losses.base import Loss, LossLabels
lazy from slopewise.linalg.arrays import FloatArray


class HuberLoss(Loss):
    """Quadratic for small residuals and linear for large ones. `parameter` is the threshold c."""

    name = "huber"
    labels = LossLabels(
        title=N_("Huber's loss"),
        description=N_(
            "Huber loss with scale {scale}: residuals beyond {parameter} ({fraction:.0%} of rows) "
            "count linearly."
        ),
    )
    solver = "huber"
    capabilities = frozenset({"penalty"})
    estimates_mean = True
    curvature = (0.5, 1.0)  # ρ″ is zero beyond the threshold

    def value(self, residuals: FloatArray) -> FloatArray:
        clipped = residuals.clip(-self.parameter, self.parameter)
        return np.asarray(clipped * (residuals - clipped / 2))

    @staticmethod
    def derivative(residuals: Any, parameter: float) -> Any:
        return np.minimum(np.maximum(residuals, -parameter), parameter)

    def compute_change(self, residuals: FloatArray, shifts: FloatArray) -> FloatArray:
        old_score = self.derivative(residuals, self.parameter)
        new_score = self.derivative(residuals + shifts, self.parameter)
        mean_score = (new_score + old_score) / 2
        return np.asarray(new_score * shifts + (new_score - old_score) * (residuals - mean_score))

    def rescale_units(self, unit: float) -> Self:
        return type(self)(self.parameter / unit)
