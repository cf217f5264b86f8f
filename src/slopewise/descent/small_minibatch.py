"""Minibatch descent in NumPy on a small sample, so that experiments need not load numba."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from slopewise.dataset.row_filter import TableBlock
from slopewise.descent import textbook
from slopewise.descent.loop import run_descent_loop
from slopewise.descent.run import Descent
from slopewise.linalg.arrays import FloatArray, as_dense


def run_in_memory_sgd(
    full_batch_descent: Descent, sample: TableBlock, batch_size: int, step_count: int, seed: int
) -> Descent:
    """Run plain SGD on `sample`, with the initial θ and learning rate of `full_batch_descent`."""
    scaling, objective = full_batch_descent.scaling, full_batch_descent.objective
    initial_theta = full_batch_descent.history.theta[0]
    rng = np.random.default_rng(seed)
    x, y = scaling.transform_rows(sample.x.to_dense(), as_dense(sample.y))
    weights = np.ones(len(y)) if sample.weights is None else as_dense(sample.weights)
    weights = weights / weights.mean()
    ridges = objective.penalty.ridge * (np.arange(len(initial_theta)) >= scaling.intercept)

    def iter_steps(theta: FloatArray) -> Iterator[FloatArray]:
        while True:
            permutation = rng.permutation(len(y))
            for start in range(0, len(y), batch_size):
                batch = permutation[start : start + batch_size]
                scores = weights[batch] * (x[batch] @ theta - y[batch])
                gradient = scores @ x[batch] / len(batch) + ridges * theta
                theta = textbook.take_step(theta, gradient, full_batch_descent.learning_rate)
                yield theta

    history, has_diverged = run_descent_loop(
        iter_steps(initial_theta), initial_theta, objective, step_count, step_count + 1
    )
    has_diverged = has_diverged or history.loss[-1] > 100 * history.loss[0]
    return replace(
        full_batch_descent, history=history, has_diverged=has_diverged, batch_size=batch_size
    )
