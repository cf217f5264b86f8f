"""The objective J(θ) that descent minimizes, in scaled coordinates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from math import sqrt
from typing import Any

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.rows import TableDataset
from slopewise.descent import textbook
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.blocks import CrossProducts
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.scaling import Scaling
from slopewise.losses.base import Loss
from slopewise.losses.penalty import Penalty
from slopewise.solvers.linear_operator import Curvature, ScaledDataset, estimate_curvature


@dataclass(frozen=True, eq=False)
class Objective(ABC):
    """J(θ): the mean of the loss over the rows, plus the penalty."""

    optimum: FloatArray
    min_loss: float
    """J at the optimum."""
    penalty: Penalty
    has_intercept: bool

    @abstractmethod
    def compute_gradient(self, theta: FloatArray) -> FloatArray:
        """Return ∇J at `theta`, without the lasso term, which is not differentiable."""

    @abstractmethod
    def compute_excess_loss(self, thetas: FloatArray) -> FloatArray:
        """Return J − `min_loss` for each row of `thetas`."""

    @property
    @abstractmethod
    def curvature(self) -> Curvature:
        """The extreme eigenvalues of the Hessian, or estimates of them."""

    def compute_loss_scale(self, initial_theta: FloatArray) -> float:
        """Return the larger of J at `initial_theta` and J at zero.

        J at `initial_theta` alone would understate the scale if that is already the optimum.
        """
        thetas = np.array([initial_theta, np.zeros_like(initial_theta)])
        return float(self.compute_excess_loss(thetas).max() + self.min_loss)

    def estimate_distance_to_optimum(self, initial_theta: FloatArray) -> float:
        """Estimate the distance from `initial_theta` to the optimum, from J and the curvature."""
        loss_scale = self.compute_loss_scale(initial_theta)
        return sqrt(2 * loss_scale / self.curvature.max_eigenvalue) or 1.0

    @property
    def requires_data_pass(self) -> bool:
        """Whether each gradient costs a pass over the rows."""
        return True


@dataclass(frozen=True, eq=False)
class QuadraticObjective(Objective):
    """Squared loss, whose gradient ∇J = Hθ − b needs only precomputed sums over the rows."""

    hessian: Any
    """H, including the ridge term: a matrix or, for a table too wide for one, an operator."""
    linear_term: FloatArray
    is_singular: bool = False
    """Whether J is constant along some directions, so that `optimum` is not unique."""

    def compute_gradient(self, theta: FloatArray) -> FloatArray:
        gradient: FloatArray = textbook.compute_gradient(theta, self.hessian, self.linear_term)
        return gradient

    def compute_excess_loss(self, thetas: FloatArray) -> FloatArray:
        # Computed from the offsets, since subtracting `min_loss` from J would cancel its digits.
        offsets = thetas - self.optimum
        if self.is_singular and not self.requires_data_pass:
            eigenvalues, eigenvectors = self.eigendecomposition
            excess = (offsets @ eigenvectors) ** 2 @ eigenvalues / 2
        else:
            excess = textbook.compute_loss(thetas, self.hessian, self.optimum, 0.0)
        if self.penalty.positive:
            # J rises from a bound at the rate of its Lagrange multiplier. An infeasible θ is
            # charged the same rate, so that it never counts as converged.
            multipliers = self.compute_gradient(self.optimum)[self.has_intercept :]
            multipliers += self.penalty.lasso
            is_bound = self.optimum[self.has_intercept :] == 0
            excess += np.abs(offsets[:, self.has_intercept :]) @ (multipliers * is_bound)
        elif lasso := self.penalty.lasso:
            magnitude_changes = np.abs(thetas) - np.abs(self.optimum)
            l1_changes = magnitude_changes[:, self.has_intercept :].sum(axis=1)
            excess += offsets @ self.compute_gradient(self.optimum) + lasso * l1_changes
        return np.asarray(np.maximum(excess, 0))

    @property
    def requires_data_pass(self) -> bool:
        return not isinstance(self.hessian, np.ndarray)

    @cached_property
    def eigendecomposition(self) -> tuple[FloatArray, FloatArray]:
        """The Hessian's ascending eigenvalues and its eigenvectors, without any null space."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.hessian)
        nonzero = eigenvalues > 1e-13 * eigenvalues[-1] if self.is_singular else slice(None)
        return np.maximum(eigenvalues[nonzero], 1e-18 * eigenvalues[-1]), eigenvectors[:, nonzero]

    @cached_property
    def curvature(self) -> Curvature:
        if self.requires_data_pass:
            return estimate_curvature(self.hessian, self.is_singular)
        eigenvalues = self.eigendecomposition[0]
        return Curvature(float(eigenvalues[0]), float(eigenvalues[-1]))


@dataclass(frozen=True, eq=False)
class RowwiseObjective(Objective):
    """A non-quadratic loss. Gram statistics do not determine it, so a gradient reads every row."""

    scaled_dataset: ScaledDataset
    loss: Loss
    residual_scale: float
    squared_loss_objective: QuadraticObjective

    def compute_gradient(self, theta: FloatArray) -> FloatArray:
        return self.scaled_dataset.compute_gradient(theta, self.loss, self.residual_scale)

    def compute_excess_loss(self, thetas: FloatArray) -> FloatArray:
        totals = self.scaled_dataset.dataset.reduce(partial(self._sum_block_excess_loss, thetas))
        excess_losses = totals / self.scaled_dataset.weight
        penalties = self.penalty.compute_value(thetas[:, self.has_intercept :])
        optimum_penalty = self.penalty.compute_value(self.optimum[self.has_intercept :])
        return np.asarray(np.maximum(excess_losses + (penalties - optimum_penalty), 0))

    @cached_property
    def curvature(self) -> Curvature:
        curvature = np.multiply(self.squared_loss_objective.curvature, self.loss.curvature)
        if not self.loss.is_smooth:
            # A piecewise linear loss has no curvature. This substitute makes the first step size a
            # fraction of Polyak's, J / ‖∇J‖².
            zero_theta = np.zeros_like(self.optimum)
            squared_slope = np.square(self.compute_gradient(zero_theta)).sum() / curvature[1]
            min_squared_slope = self.loss.value(np.array([-1.0, 1.0])).min() ** 2
            loss_scale = self.compute_loss_scale(zero_theta) or 1.0
            curvature *= 2 * max(squared_slope, min_squared_slope) / loss_scale
        return Curvature(*curvature.tolist())

    def _sum_block_excess_loss(self, thetas: FloatArray, block: TableBlock) -> FloatArray:
        """Return the block's total loss at each of `thetas`, less that at the optimum."""
        scaling, scale = self.scaled_dataset.scaling, self.residual_scale
        unit = scaling.y_divisor
        loss = self.loss.rescale_units(unit)
        residuals = block.compute_residuals(scaling.to_predictor(self.optimum), scale) / unit
        totals = np.empty(len(thetas))
        for index, theta in enumerate(thetas):
            change = scaling.to_predictor(theta - self.optimum)
            change = change._replace(anchor_value=change.anchor_value - scaling.y_shift)
            shifts = block.compute_predictions(change, scale) / -unit
            totals[index] = block.apply_weights(loss.compute_change(residuals, shifts)).sum()
        return totals


def build_objective(solution: TableSolution, scaling: Scaling, dataset: TableDataset) -> Objective:
    """Return the objective that `solution` minimizes, in the coordinates of `scaling`.

    It reads `dataset` only if the solution's Gram statistics do not determine it.
    """
    optimum = scaling.to_theta(solution.optimum)
    penalty, minimum = solution.penalty, solution.minimum
    scaled_dataset = ScaledDataset(dataset, solution.stats.weight, scaling, penalty.ridge)
    hessian, linear_term = (
        compute_scaled_normal_equations(solution.gram, scaling, penalty.ridge)
        if isinstance(solution.gram, GramStatistics)
        else scaled_dataset.build_normal_equations()
    )
    mean_loss = minimum.mean_loss if minimum else solution.rss / (2 * solution.stats.weight)
    min_loss = float(
        mean_loss / scaling.y_divisor**solution.loss.degree
        + penalty.compute_value(optimum[scaling.intercept :])
    )
    base_fields = optimum, min_loss, penalty, scaling.intercept
    is_singular = solution.is_minimum_norm or solution.is_singular
    quadratic = QuadraticObjective(*base_fields, hessian, linear_term, is_singular)
    if not minimum:
        return quadratic
    return RowwiseObjective(*base_fields, scaled_dataset, solution.loss, minimum.scale, quadratic)


def compute_scaled_normal_equations(
    gram: GramStatistics, scaling: Scaling, ridge: float
) -> tuple[FloatArray, FloatArray]:
    """Return H = XᵀX / n + `ridge` · I and b = Xᵀy / n of the rows after `scaling`."""
    mean = (gram.basis.origin - scaling.shift + gram.offset) / scaling.divisor
    products = gram.cross / gram.weight / np.outer(scaling.divisor, scaling.divisor)
    products += np.outer(mean, mean) + ridge * np.eye(len(mean))
    if scaling.intercept:
        bordered = np.empty((len(mean) + 1, len(mean) + 1))
        bordered[1:, 1:] = products
        bordered[0] = bordered[:, 0] = np.append(1, mean)
        products = bordered
    cross_products = CrossProducts.from_matrix(products)
    return cross_products.xx.copy(), cross_products.xy.copy()
