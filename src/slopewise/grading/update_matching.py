"""Identification of the update rule, and of any known error, that reproduces recorded steps.

Each rule is linear in a few unknown constants, such as the rate and the momentum, once the
gradients are evaluated at the recorded θ. Least squares finds them, and the residual tests them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np

from slopewise.grading.descent_variants import list_update_orders
from slopewise.grading.known_errors import (
    GRADIENT_VARIANTS,
    KnownError,
    SumFunction,
    compute_half_rss_gradient,
    is_relatively_close,
)
from slopewise.linalg.arrays import FloatArray

ADAPTIVE_RULES = ("adam", "rmsprop", "adagrad")
_ERROR_ADVANTAGE = 30
"""How many times smaller a known error's residual must be than that of any correct rule."""
_ROUNDING_RESIDUAL = 1e-5
"""A residual, in tolerances, below which hypotheses are not distinguished."""


class UpdateMatch(NamedTuple):
    """A rule that reproduces the steps."""

    residual: float
    """The largest difference from a recorded step, in units of the tolerance."""
    rule: str
    step_size: float
    """The multiple of the gradient of Σ(ŷ − y)² / 2 that is subtracted, or an adaptive rate."""
    momentum: float = 0.0
    error: KnownError | None = None


@dataclass
class RecordedSteps:
    """θ before and after each step, with the intercept first, and the rows of each step."""

    before: FloatArray
    after: FloatArray
    batches: Sequence[tuple[FloatArray, FloatArray]]
    has_intercept: bool = True
    constants: Sequence[float] = ()
    """The numbers that the code uses, among which are the decay rates of an adaptive rule."""
    schedules: Sequence[FloatArray] = ()
    """The values, at each step, of each variable that could be a changing rate."""

    def match_correct_rule(self) -> UpdateMatch | None:
        """Return the simplest rule that reproduces the steps from the correct gradient."""
        matches = self._iter_matches(compute_half_rss_gradient, None)
        return next((match for match in matches if match.residual <= 1), None)

    def match_any_rule(self) -> UpdateMatch | None:
        """Return a correct rule, unless a known error reproduces the steps far more closely."""
        matches = list(self._iter_matches(compute_half_rss_gradient, None))
        if self.has_intercept:
            matches += self._iter_sequential_matches()
            for error, function in GRADIENT_VARIANTS:
                matches += self._iter_matches(function, error)
        threshold = _ERROR_ADVANTAGE * max(
            min((match.residual for match in matches), default=1), _ROUNDING_RESIDUAL
        )
        matches.sort(key=lambda match: match.error is not None)
        best = next((match for match in matches if match.residual <= threshold), None)
        return best if best and best.residual <= 1 else None

    @cached_property
    def _steps(self) -> FloatArray:
        return self.after - self.before

    @cached_property
    def _tolerances(self) -> FloatArray:
        """The allowed difference in each component of each step."""
        is_single = bool((self.after.astype(np.float32) == self.after).all())
        relative, rounding = (1e-4, 5e-7) if is_single else (1e-5, 1e-12)
        scales = np.maximum.accumulate(abs(self._steps))
        scales = scales + (1e-2 if is_single else 1e-4) * scales.max(axis=1, keepdims=True)
        tolerances = np.minimum(relative * scales + rounding * abs(self.after), 1e-2 * scales)
        return np.asarray(np.where(scales > 0, tolerances, relative * scales.max()))

    def _compute_gradients(self, function: SumFunction, thetas: FloatArray) -> FloatArray:
        pairs = zip(thetas, self.batches, strict=False)
        gradients = np.array([function(theta, *batch) for theta, batch in pairs])
        gradients[:, 0] *= self.has_intercept
        return gradients

    def _iter_matches(
        self, function: SumFunction, error: KnownError | None
    ) -> Iterator[UpdateMatch]:
        """Yield the fit of each rule to the steps, with `function` as the gradient."""
        # Every rule begins along the gradient, or with equal components, unless it has a penalty.
        first_gradient = self._compute_gradients(function, self.before[:1])
        is_parallel = self._fit_columns([first_gradient])[0] <= 1
        signs, first_step = np.sign(first_gradient[0]), self._steps[0]
        size = first_step @ signs / (signs @ signs)
        is_adaptive = abs(first_step - size * signs).max() < 1e-2 * abs(size)
        if not (is_parallel or is_adaptive):
            penalized = self.before[:1] * (np.arange(self.before.shape[1]) > 0)
            if (
                self._fit_columns([first_gradient, penalized, self.before[:1]][: 2 + (not error)])[
                    0
                ]
                > 1
            ):
                return
        sums = self._compute_gradients(function, self.before)
        for weights in self._list_batch_weights():
            matches = self._iter_linear_matches(function, weights, weights * sums, is_parallel)
            if is_adaptive:
                matches = iter([*matches, *self._iter_adaptive_matches(weights * sums)])
            yield from (match._replace(error=error or match.error) for match in matches)

    def _list_batch_weights(self) -> list[Any]:
        """Return the factors for a sum over each batch and, if their sizes differ, for a mean."""
        sizes = np.array([[len(y)] for _x, y in self.batches])
        return [1.0, sizes[0] / sizes] if np.ptp(sizes) else [1.0]

    def _iter_linear_matches(
        self, function: SumFunction, weights: Any, gradients: FloatArray, is_parallel: bool
    ) -> Iterator[UpdateMatch]:
        """Yield the fits of plain descent, a ridge term, a rate schedule and momentum."""
        residual, (size,) = self._fit_columns([-gradients])
        yield UpdateMatch(residual, "plain", size)
        weights_only = self.before * (np.arange(gradients.shape[1]) > 0)
        for penalized, error in (weights_only, None), (self.before, KnownError.INTERCEPT_PENALIZED):
            residual, (size, decay) = self._fit_columns([-gradients, -penalized])
            if decay * size > 0:
                yield UpdateMatch(residual, "ridge", size, error=error)
        if not is_parallel:
            return
        for rates in self.schedules:
            residual, (size,) = self._fit_columns([-gradients * rates[:, None] / rates[0]])
            yield UpdateMatch(residual, "schedule", size)
        previous_steps = _shift_forward(self._steps)
        residual, (size, momentum) = self._fit_columns([-gradients, previous_steps])
        if is_relatively_close(momentum, 1, 1e-3):
            yield UpdateMatch(residual, "plain", size, error=KnownError.GRADIENT_ACCUMULATED)
        elif 1e-2 < momentum < 1:
            yield UpdateMatch(residual, "momentum", size, momentum)
        # Nesterov's rule evaluates the gradient ahead, or else extrapolates it, as PyTorch does.
        ahead = weights * self._compute_gradients(function, self.before + previous_steps)
        for change in ahead - gradients, gradients - _shift_forward(gradients):
            columns = [-gradients, -change, previous_steps]
            residual, (size, change_size, momentum) = self._fit_columns(columns)
            if 1e-2 < momentum < 1 and is_relatively_close(change_size, size * momentum, 1e-2):
                yield UpdateMatch(residual, "nesterov", size, momentum)

    def _iter_adaptive_matches(self, gradients: FloatArray) -> Iterator[UpdateMatch]:
        """Yield the fits of Adam, RMSprop and Adagrad."""
        decays = sorted({0.9, 0.999, *(value for value in self.constants if 0.5 < value < 1)})[-4:]
        counts = np.arange(1, len(gradients) + 1)[:, None]

        def average(values: FloatArray, decay: float, is_corrected: bool = True) -> Any:
            sums = np.array(list(accumulate(values, lambda total, value: decay * total + value)))
            return sums * (1 - decay) / (1 - decay**counts if is_corrected else 1)

        squares = gradients**2
        moments = [("adagrad", gradients, squares.cumsum(axis=0))]
        moments += [("rmsprop", gradients, average(squares, decay, False)) for decay in decays]
        for first, second in product(decays, decays):
            moments.append(("adam", average(gradients, first), average(squares, second)))
        for rule, mean, mean_square in moments:
            root = np.sqrt(mean_square) + 1e-100
            # The other columns are the first-order effects of an ε outside or inside the root.
            columns = [-mean / root, mean / root**2, mean / root**3]
            residual, (size, outer, inner) = self._fit_columns(columns)
            if abs(outer * columns[1] + inner * columns[2]).max() < 1e-3 * abs(size):
                yield UpdateMatch(residual, rule, size)

    def _iter_sequential_matches(self) -> Iterator[UpdateMatch]:
        """Yield the fit of plain descent for each order of non-simultaneous updates."""
        for order in list_update_orders(self.before.shape[1]):
            thetas, gradients = self.before.copy(), np.empty_like(self.before)
            for index in order:
                current = self._compute_gradients(compute_half_rss_gradient, thetas)
                gradients[:, index], thetas[:, index] = current[:, index], self.after[:, index]
            for weights in self._list_batch_weights():
                residual, (size,) = self._fit_columns([-weights * gradients])
                yield UpdateMatch(residual, "plain", size, error=KnownError.SEQUENTIAL_UPDATE)

    def _fit_columns(self, columns: list[Any]) -> tuple[float, Any]:
        """Fit the leading steps to `columns`. Return the largest residual and the coefficients."""
        tolerances = self._tolerances[: len(columns[0])]
        target = (self._steps[: len(tolerances)] / tolerances).ravel()
        basis = np.array([(column / tolerances).ravel() for column in columns]).T
        scales = abs(basis).max(axis=0) + 1e-300
        if not (np.isfinite(scales).all() and np.isfinite(target).all()):
            return np.inf, np.zeros(len(columns))
        coefficients = np.linalg.lstsq(basis / scales, target)[0] / scales
        return float(abs(basis @ coefficients - target).max()), coefficients


def _shift_forward(values: FloatArray) -> FloatArray:
    """Return the previous row of `values` for each row, and zeros for the first."""
    return np.vstack([np.zeros_like(values[0]), values[:-1]])
