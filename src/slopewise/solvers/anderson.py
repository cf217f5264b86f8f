"""Anderson acceleration (1965), which extrapolates a fixed-point iteration from its last steps."""

import numpy as np

from slopewise.linalg.arrays import FloatArray

_MEMORY = 5


class AndersonAccelerator:
    def __init__(self) -> None:
        self._images: list[FloatArray] = []
        self._steps: list[FloatArray] = []
        self._objective = np.inf

    def compute_next(self, point: FloatArray, image: FloatArray, objective: float) -> FloatArray:
        """Return the next iterate, given the plain iteration's `image` of `point`."""
        # An outlier's constant loss can hide a rise in the objective, so the step is checked too.
        if len(self._images) > 1 and not (
            objective <= self._objective * (1 + 1e-13)
            and np.linalg.norm(image - point) <= 3 * np.linalg.norm(self._steps[-1])
        ):
            # The extrapolation failed, so restart from the plain step that it replaced.
            plain_image, self._images, self._steps = self._images[-1], [], []
            return plain_image.copy()
        self._objective = objective
        self._images = [*self._images[-_MEMORY:], image]
        self._steps = [*self._steps[-_MEMORY:], image - point]
        step_differences = np.diff(self._steps, axis=0).T
        coefficients = np.linalg.lstsq(step_differences, self._steps[-1], rcond=1e-10)[0]
        return np.asarray(image - coefficients @ np.diff(self._images, axis=0))
