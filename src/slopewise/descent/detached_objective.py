"""The objective of a pickled descent, which no longer has its rows."""

from dataclasses import dataclass
from typing import NoReturn, Self

from slopewise.descent.objective import Objective
from slopewise.errors import build_detached_fit_error
from slopewise.linalg.arrays import FloatArray
from slopewise.solvers.linear_operator import Curvature


@dataclass(frozen=True, eq=False)
class DetachedObjective(Objective):
    """Keeps the optimum and curvature of an objective that reads rows, but cannot be evaluated."""

    known_curvature: Curvature

    @classmethod
    def from_objective(cls, objective: Objective) -> Self:
        return cls(
            objective.optimum,
            objective.min_loss,
            objective.penalty,
            objective.has_intercept,
            objective.curvature,
        )

    @property
    def curvature(self) -> Curvature:
        return self.known_curvature

    def compute_gradient(self, theta: FloatArray) -> NoReturn:
        raise build_detached_fit_error()

    def compute_excess_loss(self, thetas: FloatArray) -> NoReturn:
        raise build_detached_fit_error()
