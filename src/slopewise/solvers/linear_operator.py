"""The gradient and the Hessian as passes over the rows, where Gram statistics cannot give them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator

from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.dataset import Block, Dataset
from slopewise.linalg.scaling import Scaling
from slopewise.losses.base import Loss
from slopewise.losses.squared import SquaredLoss


class Curvature(NamedTuple):
    """The lowest and highest eigenvalue of the Hessian."""

    min_eigenvalue: float
    max_eigenvalue: float


@dataclass(frozen=True, eq=False)
class ScaledDataset:
    """The training rows in the coordinates of θ. θ is unscaled instead, so no row is copied."""

    dataset: Dataset
    weight: float
    scaling: Scaling
    ridge: float

    def compute_gradient(
        self, theta: FloatArray, loss: Loss, scale: float, has_target: bool = True
    ) -> FloatArray:
        """Return ∇J = −Xᵀρ′(y − Xθ) / n + ridge · w. For squared loss with no target, it is Hθ.

        `scale` is the size of a typical residual, as in `Block.compute_residuals`.
        """
        scaling = self.scaling
        unit = float(scaling.y_divisor)
        parameter = loss.rescale_units(unit).parameter
        predictor = scaling.to_predictor(theta)

        def sum_errors(block: Block) -> FloatArray:
            if has_target:
                residuals = block.compute_residuals(predictor, scale)
                errors = loss.derivative(residuals / unit, parameter) * -unit
            else:
                errors = block.x.matvec(predictor.slopes) + (predictor.intercept - scaling.y_shift)
            errors = block.apply_weights(errors)
            return np.append(errors.sum(), block.x.rmatvec(errors))

        means = self.dataset.reduce(sum_errors) / self.weight
        gradient = scaling.scale_gradient(means[0], means[1:] - means[0] * predictor.origin)
        gradient[scaling.intercept :] += self.ridge * theta[scaling.intercept :]
        return gradient

    def build_normal_equations(self) -> tuple[Any, FloatArray]:
        """Return the Hessian H as an operator, and the right-hand side b."""
        size = len(self.scaling.x_shift) + self.scaling.intercept
        hessian = build_linear_operator(
            size, lambda theta: self.compute_gradient(theta, SquaredLoss(), np.inf, False)
        )
        return hessian, -self.compute_gradient(np.zeros(size), SquaredLoss(), np.inf)


def build_linear_operator(size: int, matvec: Callable[[FloatArray], FloatArray]) -> Any:
    """Return a square SciPy operator of dimension `size`, whose product is `matvec`."""
    return LinearOperator((size, size), lambda vector: matvec(vector.ravel()), dtype=np.float64)


def estimate_curvature(
    hessian: Any, is_singular: bool = False, max_iterations: int = 30
) -> Curvature:
    """Estimate the extreme eigenvalues of the operator `hessian`; nonzero ones if `is_singular`.

    It uses the Lanczos iteration (1950), in which the extreme eigenvalues converge first.
    """
    size = hessian.shape[0]
    vector = np.random.default_rng(0).standard_normal(size)
    if is_singular:
        vector = hessian @ vector  # remove its component in the null space
    vector /= np.linalg.norm(vector)
    previous_vector, norm = np.zeros(size), 0.0
    diagonal, subdiagonal = [], []
    for _ in range(min(max_iterations, size)):
        residual = hessian @ vector - norm * previous_vector
        diagonal.append(residual @ vector)
        residual -= diagonal[-1] * vector
        norm = float(np.linalg.norm(residual))
        if norm <= 1e-10 * diagonal[0]:
            break
        subdiagonal.append(norm)
        previous_vector, vector = vector, residual / norm
    tridiagonal = np.diag(diagonal) + np.diag(subdiagonal[: len(diagonal) - 1], -1)
    eigenvalues = np.linalg.eigvalsh(tridiagonal)
    if is_singular:
        eigenvalues = eigenvalues[eigenvalues > 1e-8 * eigenvalues[-1]]
    min_eigenvalue = max(eigenvalues[0], 1e-6 * eigenvalues[-1])
    return Curvature(float(min_eigenvalue), float(1.02 * eigenvalues[-1]))
