"""A fitted hyperplane."""

from typing import NamedTuple

from slopewise.linalg.arrays import FloatArray


class LinearPredictor(NamedTuple):
    """ŷ = anchor_value + (x − origin) · slopes.

    With `origin` near the rows, this form keeps the digits that a large intercept would cancel.
    """

    origin: FloatArray
    anchor_value: float
    slopes: FloatArray

    @property
    def intercept(self) -> float:
        return float(self.anchor_value - self.origin @ self.slopes)

    def evaluate_at(self, point: FloatArray) -> float:
        """Return the prediction at one `point`."""
        return self.anchor_value + float((point - self.origin) @ self.slopes)

    def estimate_rounding(self, feature_sizes: FloatArray) -> float:
        """Return about the largest rounding error of a prediction from features of these sizes."""
        return 1e-15 * float(abs(self.slopes) @ feature_sizes)

    def replace_slopes(self, slopes: FloatArray, pivot: FloatArray) -> LinearPredictor:
        """Return the predictor with these `slopes`, and the same prediction at the `pivot`."""
        change = float((pivot - self.origin) @ (self.slopes - slopes))
        return LinearPredictor(self.origin, self.anchor_value + change, slopes)

    def add_scaled(self, other: LinearPredictor, factor: float = 1.0) -> LinearPredictor:
        """Return the predictor whose predictions are these plus `factor` times those of `other`."""
        anchor_value = self.anchor_value + factor * other.evaluate_at(self.origin)
        return LinearPredictor(self.origin, anchor_value, self.slopes + factor * other.slopes)
