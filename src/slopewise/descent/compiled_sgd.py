"""The compiled inner loop of minibatch and stochastic descent."""

import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any, cast

import numpy as np
lazy import numba
lazy from numba.extending import register_jitable

from slopewise.descent import textbook, update_rules
from slopewise.linalg.blocks import TARGET


@cache
def compile_minibatch_kernel(
    update: Callable[..., update_rules.OptimizerState], derivative: Any
) -> Callable[..., int]:
    """Return `run_minibatches`, compiled for an `update` function and a loss's `derivative`.

    On a platform without numba it is interpreted, which is far slower but gives the same steps.
    """
    fastmath_flags = {"reassoc", "contract", "nsz", "arcp"}  # NaN and infinity must still propagate
    callees: list[Any] = [update, derivative, textbook.take_step]
    # numba's disk cache is keyed on this file and the closure, so hash the callees' source too.
    source_hash = zlib.crc32("".join(map(inspect.getsource, [*callees, update_rules])).encode())

    def run_minibatches(
        x: Any,
        y: Any,
        weights: Any,
        step: int,
        anchor: Any,
        anchor_gradient: Any,
        is_variance_reduced: bool,
        shift: Any,
        multiplier: Any,
        batch_size: int,
        state: Any,
        hyperparameters: update_rules.Hyperparameters,
        lookahead: float,
        ridges: Any,
        loss_parameter: float,
        checkpoint_steps: Any,
        checkpoint_thetas: Any,
    ) -> int:
        """Take a step for each `batch_size` rows, and return `step` plus the number taken.

        Rows are scaled by `shift` and `multiplier` as they are read. `state` is updated in place,
        and θ after each of `checkpoint_steps` is written to `checkpoint_thetas`.
        """
        theta, velocity, second_moment = state[0], state[1], state[2]
        parameter_count = len(theta) + 0 * source_hash  # this puts `source_hash` in the closure
        point = np.empty(parameter_count)
        gradient = np.empty(parameter_count)
        scaled_row = np.ones(parameter_count)
        terms = scaled_row[parameter_count - x.shape[1] :]  # after the intercept's 1, if any
        checkpoint = np.searchsorted(checkpoint_steps, step + 1)
        for start in range(0, len(y), batch_size):
            stop = min(start + batch_size, len(y))
            for j in range(parameter_count):
                point[j] = theta[j] + lookahead * velocity[j]
                gradient[j] = ridges[j] * point[j] + anchor_gradient[j]
            for row in range(start, stop):
                for j in range(len(terms)):
                    terms[j] = (x[row, j] - shift[j]) * multiplier[j]
                error = anchor_error = (shift[TARGET] - y[row]) * multiplier[TARGET]
                for j in range(parameter_count):
                    error += scaled_row[j] * point[j]
                    anchor_error += scaled_row[j] * anchor[j]
                score = -derivative(-error, loss_parameter)
                if is_variance_reduced:
                    # SVRG: replace this row's gradient at the anchor with the mean over all rows.
                    score += derivative(-anchor_error, loss_parameter)
                score *= weights[row] / (stop - start)
                for j in range(parameter_count):
                    gradient[j] += score * scaled_row[j]
            step += 1
            for j in range(parameter_count):
                theta[j], velocity[j], second_moment[j] = update(
                    theta[j], gradient[j], velocity[j], second_moment[j], step, hyperparameters
                )
            if checkpoint < len(checkpoint_steps) and checkpoint_steps[checkpoint] == step:
                for j in range(parameter_count):
                    checkpoint_thetas[checkpoint, j] = theta[j]
                checkpoint += 1
        return step

    if find_spec("numba") is None:
        return np.errstate(all="ignore")(run_minibatches)
    for callee in callees:
        register_jitable(fastmath=fastmath_flags, error_model="numpy")(callee)
    kernel = numba.njit(nogil=True, fastmath=fastmath_flags, error_model="numpy")(run_minibatches)
    with suppress(RuntimeError):  # in a read-only install, each process recompiles it
        kernel.enable_caching()
    return cast(Callable[..., int], kernel)
