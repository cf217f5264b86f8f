"""Conversion between the table's units and the scaled coordinates θ in which descent runs."""

from typing import NamedTuple, Self

import numpy as np

from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.blocks import FEATURES, TARGET
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.linear_predictor import LinearPredictor


class Scaling(NamedTuple):
    """scaled = (value − shift) / divisor, for each column of a data row.

    θ is the intercept, if there is one, followed by a weight for each term.
    """

    shift: FloatArray
    divisor: FloatArray
    intercept: bool

    @classmethod
    def from_statistics(
        cls, stats: ColumnStatistics, method: str, scale_target: bool, intercept: bool
    ) -> Self:
        """Fit the "standard", "minmax" or "none" scaling to columns with these `stats`."""
        zeros = np.zeros_like(stats.mean)
        shift, divisor = {
            "standard": (stats.mean, stats.sd),
            "minmax": (stats.low, stats.high - stats.low),
            "none": (zeros, zeros + 1),
        }[method]
        divisor = np.where(divisor > 0, divisor, np.abs(stats.mean) + (stats.mean == 0))
        shift = shift.copy() if intercept else zeros  # a shift would imply an intercept
        if not scale_target:
            shift[..., TARGET], divisor[..., TARGET] = 0, 1
        return cls(shift, divisor, intercept)

    @property
    def x_shift(self) -> FloatArray:
        return self.shift[..., FEATURES]

    @property
    def x_divisor(self) -> FloatArray:
        return self.divisor[..., FEATURES]

    @property
    def y_shift(self) -> float:
        shift: float = self.shift[TARGET]
        return shift

    @property
    def y_divisor(self) -> float:
        divisor: float = self.divisor[TARGET]
        return divisor

    def transform_rows(self, x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the scaled `x`, with a first column of ones for an intercept, and scaled `y`."""
        scaled = (x - self.x_shift) / self.x_divisor
        if self.intercept:
            scaled = np.column_stack([np.ones(len(scaled)), scaled])
        return scaled, (y - self.y_shift) / self.y_divisor

    def to_theta(self, predictor: LinearPredictor) -> FloatArray:
        weights: FloatArray = predictor.slopes * self.x_divisor / self.y_divisor
        if not self.intercept:
            return weights
        variation = (self.x_shift - predictor.origin) @ predictor.slopes
        intercept = (predictor.anchor_value - self.y_shift) + variation
        return np.append(intercept / self.y_divisor, weights)

    def to_slopes(self, theta: FloatArray) -> FloatArray:
        """Return the slopes in the table's units, for one θ or for each row of several."""
        slopes: FloatArray = theta[..., self.intercept :] * (self.y_divisor / self.x_divisor)
        return slopes

    def to_predictor(self, theta: FloatArray) -> LinearPredictor:
        anchor_value = theta[0] * self.y_divisor + self.y_shift if self.intercept else 0.0
        return LinearPredictor(self.x_shift, float(anchor_value), self.to_slopes(theta))

    def scale_gradient(self, mean_error: float, mean_products: FloatArray) -> FloatArray:
        """Return ∇J from the means of ŷ − y and of (ŷ − y)(x − shift), in the table's units."""
        weights = mean_products / self.x_divisor
        gradient: FloatArray = np.append(mean_error, weights) if self.intercept else weights
        return gradient / float(self.y_divisor)
