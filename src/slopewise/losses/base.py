"""The interface of a loss ρ(r), a convex function of a row's residual r = y − ŷ.

The command's help lists the losses, so this package imports NumPy lazily.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

lazy from scipy.optimize import brentq

from slopewise.i18n import N_, _
lazy from slopewise.linalg.arrays import FloatArray

Capability = Literal[
    "penalty", "constraint", "strength_selection", "fixed_effects", "wide", "incremental"
]


class LossLabels(NamedTuple):
    """The message templates with which reports describe a loss."""

    title: str = N_("the {name} loss")
    description: str = N_("Fitted by minimising the {name} loss.")
    """It may also use `parameter`, and the `scale` and `fraction` of the `LossMinimum`."""
    estimand: str = N_("{name} estimate")
    """What a prediction estimates, if it is not the mean. It may also use `parameter`."""
    score: str = N_("{name} loss")
    """The name of the mean loss, which scores a fit that does not estimate the mean."""


@dataclass(frozen=True)
class Loss(ABC):
    """A subclass defines ρ and ρ′, and declares what it supports. All else is refused."""

    parameter: float = 0.0
    """The one number that shapes the loss, such as Huber's threshold."""

    name: ClassVar[str]
    labels: ClassVar[LossLabels] = LossLabels()
    parameter_option: ClassVar[str | None] = None
    """The fit option that sets `parameter`, if one does."""

    solver: ClassVar[str | None] = "irls"
    """The key in `solvers.ITERATIVE_SOLVERS`, or None if least squares is already the optimum."""
    covariances: ClassVar[tuple[str, ...]] = ()
    """The keys of the valid covariance estimators. The first is the default."""
    capabilities: ClassVar[frozenset[Capability]] = frozenset()

    is_quadratic: ClassVar[bool] = False
    """Whether the loss depends on the rows only through their Gram statistics."""
    is_smooth: ClassVar[bool] = True
    """Whether ρ′ is continuous. If not, descent converges only with a decaying learning rate."""
    estimates_mean: ClassVar[bool] = False
    """Whether squared error is a fair score. If not, fits are scored by the loss itself."""
    degree: ClassVar[int] = 2
    """The power of the target's unit in which the loss is measured."""
    curvature: ClassVar[tuple[float, float]] = (1.0, 1.0)
    """A typical and the maximum ρ″, from which learning rates are computed."""

    @abstractmethod
    def value(self, residuals: FloatArray) -> FloatArray:
        """Return ρ(r) for each residual."""

    @staticmethod
    @abstractmethod
    def derivative(residuals: Any, parameter: float) -> Any:
        """Return ρ′(r). NumPy runs this on vectors, and numba compiles it for one scalar."""

    def compute_change(self, residuals: FloatArray, shifts: FloatArray) -> FloatArray:
        """Return ρ(r + shift) − ρ(r). Override this if an outlier's ρ(r) causes cancellation."""
        return self.value(residuals + shifts) - self.value(residuals)

    def rescale_units(self, unit: float) -> Self:
        """Return the equivalent loss for residuals that have been divided by `unit`."""
        return self

    def estimate_location(self, values: FloatArray) -> float:
        """Return the statistic of `values` that a fit estimates, such as their mean."""
        if self.estimates_mean or values.min() == values.max():
            return float(values.mean())

        def sum_derivatives(location: float) -> float:
            return float(self.derivative(values - location, self.parameter).sum())

        return float(brentq(sum_derivatives, values.min(), values.max()))

    @classmethod
    def format_title(cls) -> str:
        """Return the translated name of the loss, for use within a sentence."""
        return _(cls.labels.title, name=cls.name)
