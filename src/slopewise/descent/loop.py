"""Full-batch iterates, and the loop that stops every kind of descent and records its history."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from math import ceil
from typing import NamedTuple

import numpy as np

from slopewise.descent.learning_rates import PlateauScheduler
from slopewise.descent.objective import Objective
from slopewise.descent.update_rules import Hyperparameters, UpdateRule
from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray
from slopewise.losses.penalty import apply_proximal_step
from slopewise.pickling import pickled_as_plain_data
from slopewise.reprs import format_repr
from slopewise.thresholds import get_thresholds

_INITIAL_CHECK_INTERVAL = 40
_MAX_CHECKPOINT_EVALUATIONS = 200
_DIVERGENCE_FACTOR = 1e12  # times `Objective.compute_loss_scale`


def iter_full_batch_steps(
    objective: Objective,
    theta: FloatArray,
    rule: UpdateRule,
    hyperparameters: Hyperparameters,
    scheduler: PlateauScheduler | None = None,
) -> Iterator[FloatArray]:
    """Yield θ after each step from `theta`, indefinitely.

    With a lasso penalty this is proximal gradient descent (ISTA), and with non-negative weights it
    is projected gradient descent.
    """
    velocity = second_moment = np.zeros_like(theta)
    penalty, is_smooth = objective.penalty, objective.penalty.is_smooth
    penalized = slice(int(objective.has_intercept), None)
    for step in count(1):
        point = theta + hyperparameters.momentum * velocity if rule.has_lookahead else theta
        gradient = objective.compute_gradient(point)
        theta, velocity, second_moment = rule.update(
            theta, gradient, velocity, second_moment, step, hyperparameters
        )
        if not is_smooth:
            threshold = hyperparameters.learning_rate * penalty.lasso
            theta[penalized] = apply_proximal_step(theta[penalized], threshold, penalty.positive)
        yield theta
        if scheduler:
            hyperparameters = scheduler(theta, hyperparameters)


@pickled_as_plain_data
class History(NamedTuple):
    """θ and the loss after each step of a descent, in its scaled coordinates.

    Entry 0 is the initial θ, and the last entry is the final θ. With minibatches there is an entry
    for each epoch. A history that exceeds its memory limit is downsampled.

    Attributes
    ----------
    step : numpy.ndarray
        The number of steps that were taken before each entry.
    theta : numpy.ndarray
        A row for each entry, with the intercept first.
    loss : numpy.ndarray
        The loss J(θ) at each entry.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit([1, 2, 3, 4], [3, 5, 8, 9], learning_rate=0.5, iterations=40)
    >>> fit.history.theta.shape
    (41, 2)
    """

    step: IndexArray
    theta: FloatArray
    loss: FloatArray

    def select_entries(self, entries: IndexArray | BoolArray | slice) -> History:
        """Return the history with each field indexed by `entries`."""
        return History(self.step[entries], self.theta[entries], self.loss[entries])

    def __repr__(self) -> str:
        return format_repr(self, self._fields)


Checkpoints = tuple[IndexArray, FloatArray]
"""Step numbers, and θ after each of those steps."""


def insert_checkpoints(
    history: History, checkpoints: Checkpoints, objective: Objective, row_count: int
) -> History:
    """Return `history` with `checkpoints` and their losses inserted in step order.

    The checkpoints are downsampled if each loss costs a pass over `row_count` rows.
    """
    steps, thetas = checkpoints
    max_count = len(steps)
    if objective.requires_data_pass:
        max_count = min(_MAX_CHECKPOINT_EVALUATIONS, 10**7 // (row_count * thetas.shape[1]))
    if not (max_count and len(steps)):
        return history
    stride = ceil(len(steps) / max_count)
    steps, thetas = steps[::stride], thetas[::stride]
    with np.errstate(all="ignore"):
        losses = objective.min_loss + objective.compute_excess_loss(thetas)
    merged = _concatenate_histories([history, History(steps, thetas, losses)])
    return merged.select_entries(np.argsort(merged.step))


def run_descent_loop(
    iterates: Iterator[FloatArray],
    initial_theta: FloatArray,
    objective: Objective,
    max_iterations: int,
    max_check_interval: int,
    has_converged: Callable[[FloatArray, FloatArray], BoolArray] | None = None,
) -> tuple[History, bool]:
    """Consume `iterates` until convergence, divergence or `max_iterations`.

    Return the history, and whether the run diverged. Checking an iterate costs more than computing
    it, so up to `max_check_interval` are checked at once: `has_converged` receives their θs and
    excess losses, and returns a mask.
    """
    segments: list[History] = []
    entry_count = new_cell_count = 0
    with np.errstate(over="ignore", invalid="ignore"):
        interval = min(max_check_interval - 1, _INITIAL_CHECK_INTERVAL, max_iterations)
        thetas = np.array([initial_theta, *islice(iterates, interval)])
        loss_scale = objective.compute_loss_scale(initial_theta)
        while True:
            excess_losses = objective.compute_excess_loss(thetas)
            diverged_mask = ~(excess_losses <= _DIVERGENCE_FACTOR * loss_scale + 1e-300)
            stop_mask = diverged_mask
            if has_converged is not None:
                stop_mask = diverged_mask | has_converged(thetas, excess_losses)
            end = int(stop_mask.argmax()) + 1 if stop_mask.any() else len(thetas)
            if entry_count + end > 1 and not np.isfinite(excess_losses[end - 1]):
                end -= 1  # An overflow is not recorded, unless it is at the initial θ.
            steps = np.arange(entry_count, entry_count + end)
            segments.append(History(steps, thetas[:end], objective.min_loss + excess_losses[:end]))
            entry_count += end
            new_cell_count += thetas.size
            if stop_mask.any() or entry_count > max_iterations:
                history = _downsample_history(_concatenate_histories(segments))
                return history, bool(diverged_mask[stop_mask.argmax()])
            if new_cell_count > get_thresholds().max_history_cells:
                segments = [_downsample_history(_concatenate_histories(segments))]
                new_cell_count = 0
            # Iterates after convergence are wasted, so the interval grows only with the run.
            interval = min(
                max_check_interval,
                _INITIAL_CHECK_INTERVAL + entry_count // 3,
                max_iterations + 1 - entry_count,
            )
            thetas = np.array(list(islice(iterates, interval)))


def _downsample_history(history: History) -> History:
    """Return every 2ᵏth step and the last, with the lowest k that fits `max_history_cells`."""
    last_step = int(history.step[-1])
    max_entries = max(get_thresholds().max_history_cells // (history.theta.shape[1] + 2), 64)
    stride = 2 ** (last_step // max_entries).bit_length()
    if stride == 1:
        return history
    return history.select_entries((history.step % stride == 0) | (history.step == last_step))


def _concatenate_histories(histories: list[History]) -> History:
    return History(*map(np.concatenate, zip(*histories, strict=True)))
