"""Non-negative least squares (Lawson and Hanson, 1974), from a factor of the Gram matrix.

The factor has a row for each column of the table and the same sums of squares as its rows, so the
constrained optimum costs the same at any row count. Dependent terms are all retained: unlike the
span of the terms, the cone of their non-negative combinations can shrink if one is dropped.
"""

import numpy as np
lazy from scipy.optimize import nnls

from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.blocks import FEATURES, TARGET
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.least_squares import solve_least_squares

_MAX_ITERATIONS_PER_TERM = 30
_ROUNDING = 1e-14
"""A weight whose contribution is below this fraction of the target's norm is only rounding."""


def solve_nonnegative(rows: FloatArray) -> FloatArray:
    """Return the weights w ≥ 0 that minimize ‖y − Xw‖, where `rows` has the columns of X and y."""
    # Unit columns make the solver's choice of the next term independent of the table's units.
    norms = np.linalg.norm(rows, axis=0)
    norms[norms == 0] = 1
    unit_rows = rows / norms
    x, y = unit_rows[:, FEATURES], unit_rows[:, TARGET]
    if not x.size:
        return np.zeros(x.shape[1])
    weights = nnls(x, y, maxiter=_MAX_ITERATIONS_PER_TERM * x.shape[1])[0]
    return np.where(weights > _ROUNDING, weights * norms[TARGET] / norms[FEATURES], 0.0)


def has_dependent_terms(gram: GramStatistics, intercept: bool) -> bool:
    """Return whether the terms of `gram` are linearly dependent, so that optima may tie."""
    fit = solve_least_squares(gram, intercept)
    return fit.is_minimum_norm or bool(fit.dependencies)
