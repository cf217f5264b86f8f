"""Correct and incorrect variants of gradient descent, matched against a learner's history."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from slopewise.descent.loop import iter_full_batch_steps
from slopewise.descent.update_rules import UPDATE_RULES, Hyperparameters
from slopewise.grading.known_errors import (
    GRADIENT_VARIANTS,
    MATCH_TOLERANCE,
    KnownError,
    SumFunction,
    compute_half_rss_gradient,
    mask_intercept,
)
from slopewise.linalg.arrays import FloatArray
from slopewise.losses.penalty import Penalty

type VectorFunction = Callable[[FloatArray], FloatArray]

REPRODUCED_STEP_COUNT = 12
"""The number of leading steps of a history that a variant must reproduce."""


class DescentVariant(NamedTuple):
    """An objective and an update rule that a learner's loop may have implemented."""

    cause: str
    """The message that says how this variant differs from the correct one, or "" for that one."""
    compute_gradient: VectorFunction
    compute_loss: Callable[[FloatArray], float]
    update_order: tuple[int | slice, ...] = ()
    """The indices of θ that are updated one after another. Empty for a simultaneous update."""
    rule: str = "gd"
    penalty: Penalty = Penalty()
    has_intercept: bool = True

    def compute_iterates(
        self,
        initial_theta: FloatArray,
        hyperparameters: Hyperparameters,
        step_count: int = REPRODUCED_STEP_COUNT,
    ) -> FloatArray:
        """Return `initial_theta` and θ after each step, computed by the library's descent loop."""

        def compute_sequential_gradient(theta: FloatArray) -> FloatArray:
            updated_theta, gradient = theta.copy(), np.empty_like(theta)
            for index in self.update_order:
                gradient[index] = self.compute_gradient(updated_theta)[index]
                updated_theta[index] -= hyperparameters.learning_rate * gradient[index]
            return gradient

        # The loop uses only an objective's `compute_gradient`, `penalty` and `has_intercept`.
        objective: Any = self
        if self.update_order:
            objective = self._replace(compute_gradient=compute_sequential_gradient)
        rule = UPDATE_RULES[self.rule]
        with np.errstate(all="ignore"):
            iterates = iter_full_batch_steps(objective, initial_theta, rule, hyperparameters)
            return np.array([initial_theta, *islice(iterates, step_count)])


class VariantMatch(NamedTuple):
    """The variant and the learning rate that reproduce a history."""

    variant: DescentVariant
    learning_rate: float


def list_update_orders(parameter_count: int) -> list[tuple[int | slice, ...]]:
    """Return the common orders in which a loop updates the parts of θ one after another."""
    indices, weights = tuple(range(parameter_count)), slice(1, None)
    return [indices, indices[::-1], (0, weights), (weights, 0), (*indices[1:], 0)]


def iter_sequential_update_variants(
    correct_variant: DescentVariant, parameter_count: int
) -> Iterator[DescentVariant]:
    """Yield `correct_variant` with each common order of non-simultaneous updates."""
    for order in list_update_orders(parameter_count):
        yield correct_variant._replace(
            cause=KnownError.SEQUENTIAL_UPDATE.message, update_order=order
        )


def iter_known_error_variants(
    correct_variant: DescentVariant, x: FloatArray, y: FloatArray, factor: float, ridge: float
) -> Iterator[DescentVariant]:
    """Yield a variant for each known error in the gradient. `x` has a leading column of ones."""

    def build_variant(
        known_error: KnownError, sum_function: SumFunction, select_penalized: VectorFunction
    ) -> DescentVariant:
        def compute_gradient(theta: FloatArray) -> Any:
            return factor * sum_function(theta, x, y) + ridge * select_penalized(theta)

        return correct_variant._replace(
            cause=known_error.message, compute_gradient=compute_gradient
        )

    if ridge:
        yield build_variant(KnownError.RIDGE_MISSING, compute_half_rss_gradient, np.zeros_like)
        yield build_variant(KnownError.INTERCEPT_PENALIZED, compute_half_rss_gradient, np.copy)
    for known_error, sum_function in GRADIENT_VARIANTS:
        yield build_variant(known_error, sum_function, mask_intercept)


def compute_mismatch_mask(
    actual: FloatArray, expected: FloatArray, tolerance: float = MATCH_TOLERANCE
) -> Any:
    """Return whether `actual` differs from `expected` at each step.

    Both hold a loss (1-D) or a θ (2-D) per step. For θ, `tolerance` is relative to the largest
    magnitude that each component has reached.
    """
    with np.errstate(all="ignore"):
        scales = np.maximum.accumulate(np.abs(expected))
        if expected.ndim == 1:
            return ~(np.abs(actual - expected) <= tolerance * (np.abs(expected) + 1e-4 * scales))
        scales += 1e-2 * scales.max(axis=1, keepdims=True)
        return ~(np.abs(actual - expected) <= tolerance * scales).all(axis=1)


def find_worst_component(actual: FloatArray, expected: FloatArray) -> int:
    """Return the index at which two vectors differ most. NaN counts as an infinite difference."""
    return int(np.nan_to_num(abs(actual - expected), nan=np.inf).argmax())


def find_matching_variant(
    variants: Iterable[DescentVariant],
    initial_theta: FloatArray,
    hyperparameters: Hyperparameters,
    observed: FloatArray,
    tolerance: float = MATCH_TOLERANCE,
) -> VariantMatch | None:
    """Return the first of `variants` that reproduces `observed` at some learning rate.

    `observed` holds a θ (2-D) or a loss (1-D) for each step, beginning with step 1.
    """
    observed = observed[:REPRODUCED_STEP_COUNT]
    for variant in variants:
        estimated_rates = _estimate_learning_rates(variant, initial_theta, observed)
        for learning_rate in (hyperparameters.learning_rate, *estimated_rates):
            settings = hyperparameters._replace(learning_rate=learning_rate)
            expected = variant.compute_iterates(initial_theta, settings, len(observed))[1:]
            if observed.ndim != 2:
                with np.errstate(all="ignore"):
                    expected = np.array([variant.compute_loss(theta) for theta in expected])
            if not compute_mismatch_mask(observed, expected, tolerance).any():
                return VariantMatch(variant, learning_rate)
    return None


def _estimate_learning_rates(
    variant: DescentVariant, initial_theta: FloatArray, observed: FloatArray
) -> list[float]:
    """Return the learning rates at which `variant` would reproduce the first step of `observed`."""
    if len(observed) < 2:  # there is no later step to confirm an estimate
        return []
    with np.errstate(all="ignore"):
        gradient = variant.compute_gradient(initial_theta)
        if observed.ndim == 2:
            component_rates = (initial_theta - observed[0]) / gradient
            indices = [int(np.abs(gradient).argmax()), *variant.update_order[:1]]
            estimates = np.array([np.ravel(component_rates[index])[0] for index in indices])
        else:
            # Along the gradient a squared loss is quadratic in the learning rate: interpolate it.
            rate_scale = variant.compute_loss(initial_theta) / (gradient @ gradient)
            nodes = [-1, 0, 1]
            loss_differences = [
                variant.compute_loss(initial_theta - node * rate_scale * gradient) - observed[0]
                for node in nodes
            ]
            if not np.isfinite(loss_differences).all():
                return []
            estimates = rate_scale * np.roots(np.polyfit(nodes, loss_differences, 2)).real
    return [float(estimate) for estimate in estimates if np.isfinite(estimate) and estimate]
