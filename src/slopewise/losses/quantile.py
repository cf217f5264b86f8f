"""The pinball loss (Koenker and Bassett, 1978): ρ(r) = τr if r ≥ 0, else (τ − 1)r."""

from typing import Any

lazy import numpy as np

from slopewise.i18n import N_
from slopewise.losses.base import Loss, LossLabels
lazy from slopewise.linalg.arrays import FloatArray


class QuantileLoss(Loss):
    """The loss whose optimum estimates the conditional τ quantile. `parameter` is τ."""

    name = "quantile"
    labels = LossLabels(
        title=N_("the quantile loss"),
        description=N_(
            "Pinball loss for the {parameter} quantile: {fraction:.1%} of the rows lie on or "
            "below its optimum."
        ),
        estimand=N_("{parameter:g} quantile"),
        score=N_("pinball loss"),
    )
    parameter_option = "quantile"
    solver = "simplex"
    covariances = ("kernel",)
    is_smooth = False
    degree = 1

    def value(self, residuals: FloatArray) -> FloatArray:
        return np.asarray(residuals * self.derivative(residuals, self.parameter))

    @staticmethod
    def derivative(residuals: Any, parameter: float) -> Any:
        return parameter - (residuals < 0)

    def compute_change(self, residuals: FloatArray, shifts: FloatArray) -> FloatArray:
        old_score = self.derivative(residuals, self.parameter)
        new_score = self.derivative(residuals + shifts, self.parameter)
        return np.asarray(new_score * shifts + (new_score - old_score) * residuals)

    def estimate_location(self, values: FloatArray) -> float:
        return float(np.quantile(values, self.parameter))
