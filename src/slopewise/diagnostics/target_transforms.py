"""The comparison of a model's transform of its target with the one other that may suit it."""

from math import e, log
from typing import Literal, NamedTuple, Self

import numpy as np

from slopewise.diagnostics.sample_regression import SampleRegression
from slopewise.linalg.arrays import FloatArray, as_dense

type TargetTransform = Literal["identity", "log", "sqrt"]

_LOGARITHM_BASES = {"log": e, "log2": 2, "log10": 10}
_EXPONENTS: dict[TargetTransform, float] = {"identity": 1.0, "sqrt": 0.5, "log": 0.0}
"""The parameter of each in the family of Box and Cox (1964)."""


class TargetTransforms(NamedTuple):
    """The untransformed `target` of the sample, with the `current` transform and the `other`."""

    target: FloatArray
    weights: FloatArray
    current: TargetTransform
    other: TargetTransform
    current_unit: float = 1.0
    """The unit of the model's own response: log 10 for a logarithm to base 10."""

    @classmethod
    def from_sample(cls, sample: SampleRegression, weights: FloatArray) -> Self | None:
        """Return the comparison, or None if no other transform applies.

        A transformed target is compared with the plain one. That is compared with its logarithm
        or, if it has zeros, as counts do, with its square root.
        """
        design = sample.block.design
        if design.shift or design.offset is not None:
            return None
        target = as_dense(sample.block.batch.numbers[design.target])
        low, _high = sample.ranges[design.target]
        if design.transform in _LOGARITHM_BASES:
            return cls(target, weights, "log", "identity", log(_LOGARITHM_BASES[design.transform]))
        if design.transform == "sqrt":
            return cls(target, weights, "sqrt", "identity")
        if design.transform or low < 0 or len(np.unique(target)) < 3:
            return None
        return cls(target, weights, "identity", "log" if low > 0 else "sqrt")

    def compute_response(self) -> FloatArray:
        """Return the other transform of the target, scaled so that its errors are comparable."""
        return _apply_transform(self.other, self.target) * self._compute_scale()

    def convert_residuals(self, residuals: FloatArray, is_other: bool) -> FloatArray:
        """Return the errors in the target's units, given the `residuals` of one of the responses.

        The predictions are of the mean, by Duan's smearing (1983).
        """
        target, transform = self.target, self.other if is_other else self.current
        residuals = residuals * (1 / self._compute_scale() if is_other else self.current_unit)
        if transform == "log":
            ratios = np.exp(np.clip(residuals, -50, 50))
            return np.asarray(target - target / ratios * np.average(ratios, weights=self.weights))
        if transform == "sqrt":
            variance = np.average(residuals**2, weights=self.weights)
            return np.asarray(target - np.maximum(np.sqrt(target) - residuals, 0) ** 2 - variance)
        return residuals

    def _compute_scale(self) -> float:
        """Return the geometric mean of the Jacobian from the other transform to the current one."""
        # A square root has no derivative at zero, so zeros count as the next value.
        positive = np.maximum(self.target, self.target[self.target > 0].min(initial=np.inf))
        typical = float(np.exp(np.average(np.log(positive), weights=self.weights)))
        current, other = (
            (exponent or 1.0) * typical ** (exponent - 1)
            for exponent in (_EXPONENTS[self.current], _EXPONENTS[self.other])
        )
        return float(current / other / self.current_unit)


def _apply_transform(transform: TargetTransform, target: FloatArray) -> FloatArray:
    return np.asarray(np.log(target) if transform == "log" else target ** _EXPONENTS[transform])
