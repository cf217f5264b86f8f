"""A check of the library's own gradient against finite differences of a per-row loss."""

from dataclasses import replace

import numpy as np

from slopewise.concurrency.threads import limit_blas_for_size
from slopewise.dataset.problem import TableSolution
from slopewise.dataset.row_filter import TableBlock
from slopewise.descent.objective import build_objective
from slopewise.diagnostics.gradient_check import (
    GradientCheck,
    check_gradient_numerically,
    compute_parameter_scales,
)
from slopewise.linalg.arrays import FloatArray, as_dense
from slopewise.linalg.dataset import InMemoryDataset
from slopewise.linalg.gram import DiagonalGram, GramStatistics
from slopewise.losses.penalty import Penalty

_MAX_COMPONENTS = 24
_MAX_ROWS = 500


def check_objective_gradient(solution: TableSolution, sample: TableBlock) -> GradientCheck:
    """Check the gradient that descent uses, on rows of `sample` and at a seeded random θ."""
    with limit_blas_for_size(len(solution.design.terms)):
        return _check_gradient_on_sample(solution, sample)


def _check_gradient_on_sample(solution: TableSolution, sample: TableBlock) -> GradientCheck:
    """Check at most `_MAX_COMPONENTS` of the gradient, on at most `_MAX_ROWS` of `sample`."""
    stride = 1 + len(sample.y) // _MAX_ROWS
    block = solution.dataset.row_filter.build_block(sample.batch.take_rows(slice(0, None, stride)))
    scaling = solution.scaling
    weights = np.ones(len(block.y)) if block.weights is None else as_dense(block.weights)
    gram: GramStatistics | DiagonalGram
    if solution.is_wide:
        gram = DiagonalGram(solution.stats._replace(weight=float(weights.sum())))
    else:
        gram = block.compute_gram(block.estimate_shift())
    objective = build_objective(
        replace(solution, gram=gram, stats=gram.stats), scaling, InMemoryDataset([block])
    )

    x, y = scaling.transform_rows(block.x.to_dense(), as_dense(block.y))
    rng = np.random.default_rng(solution.options.seed)
    scales = compute_parameter_scales(x, y)
    base_theta = rng.standard_normal(len(scales)) * scales
    checked_indices = np.sort(rng.permutation(len(scales))[:_MAX_COMPONENTS])
    normalized_weights = weights / weights.sum()
    row_loss = solution.loss.rescale_units(scaling.y_divisor)
    ridge = solution.penalty.ridge

    def build_theta(components: FloatArray) -> FloatArray:
        """Return `base_theta` with the checked `components`, which are in units of `scales`."""
        theta = base_theta.copy()
        theta[checked_indices] = components * scales[checked_indices]
        return theta

    def compute_loss(components: FloatArray) -> float:
        theta = build_theta(components)
        penalty = Penalty(ridge).compute_value(theta[scaling.intercept :]) if ridge else 0
        return float(normalized_weights @ row_loss.value(y - x @ theta) + penalty)

    def compute_gradient(components: FloatArray) -> FloatArray:
        gradient = objective.compute_gradient(build_theta(components))
        return np.asarray((gradient * scales)[checked_indices])

    base_components = (base_theta / scales)[checked_indices]
    return check_gradient_numerically(compute_loss, compute_gradient, base_components)
