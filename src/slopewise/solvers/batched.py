"""Least squares and ridge for many groups at once, with an estimate of each group's error.

A group's solution is a triangular transform that makes its centered terms orthonormal, and turns
its target into the residual. The rows, so transformed, can be accumulated again to regain the
digits that a Gram matrix loses (CholeskyQR2: Fukaya et al., 2014), or for a sandwich covariance.
"""

from typing import Any, NamedTuple

import numpy as np

from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray
from slopewise.linalg.blocks import CONSTANT, DATA, FEATURES, TARGET
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.group_moments import GroupMoments
from slopewise.linalg.scaling import Scaling
from slopewise.losses.penalty import PenaltySpec

_EPSILON = 2.0**-52
_MIN_PIVOT = 1e-14
_EXACT_FIT_ERROR = 1e-10
"""The nominal error of residuals that are only rounding, and so have no digits to lose."""
_MIN_STANDARD_ERRORS = 0.5
"""A coefficient's error is relative to its size, but to at least this many standard errors."""


class BatchedProblem(NamedTuple):
    """What all the groups share."""

    intercept: bool
    penalty: PenaltySpec
    """A ridge of a given strength, or none."""
    raw_conversion: FloatArray
    """The matrix that turns the intercept and the slopes into the coefficients that users see."""
    is_computed: BoolArray
    """Whether each data column was rounded when it was computed, as a power is."""
    resolution: FloatArray | float
    """The relative rounding error of the source's values, as in `AffineBasis`."""


class GroupSolutions(NamedTuple):
    """Every field has an entry for each group along axis 0."""

    row_counts: IndexArray
    weight: FloatArray
    retained: BoolArray
    origin: FloatArray
    offset: FloatArray
    """The mean of the data rows less `origin`. Without an intercept both are zero."""
    rounding_norms: FloatArray
    """The norm of the rounding errors in each data column, as it is centered and transformed."""
    source_rounding_norms: FloatArray
    """The same for the rounding of the source's values, which decides the rank."""
    ridge_diagonal: FloatArray
    tss: FloatArray
    transform: FloatArray
    """Upper triangular. Its last column is the negated slopes, and then 1."""
    mean_residual: FloatArray
    """The mean of the last transformed column."""
    rss: FloatArray
    error: FloatArray
    """The estimated relative error of the coefficients, the standard errors and the RSS.
    It is typically five times the actual error."""
    fixed_error: FloatArray
    """The part of `error` that no further pass can reduce."""

    @property
    def center(self) -> FloatArray:
        return (self.origin + self.offset)[:, FEATURES]

    def take_groups(self, indices: IndexArray | slice) -> GroupSolutions:
        fields: list[Any] = [field[indices] for field in self]
        return GroupSolutions(*fields)

    def count_parameters(self, intercept: bool) -> IndexArray:
        return np.asarray(self.retained.sum(axis=1) + intercept)

    def compute_parameters(self, intercept: bool) -> FloatArray:
        """Return each group's intercept, which is 0 without one, and then its slopes."""
        combination = self.transform[:, :, TARGET]
        intercepts = np.vecdot(self.offset, combination) + self.mean_residual
        intercepts += np.vecdot(self.origin, combination)
        return np.column_stack([intercepts * intercept, -combination[:, FEATURES]]) + 0.0

    def compute_unit_roots(self, intercept: bool) -> FloatArray:
        """Return each group's `Whitening.root`: its covariance's root, for errors of variance 1."""
        roots = np.zeros(self.transform.shape)
        roots[:, 0, 0] = intercept / np.sqrt(self.weight)
        roots[:, 1:, 1:] = self.transform[:, FEATURES, FEATURES]
        return roots


def solve_groups(
    problem: BatchedProblem, moments: GroupMoments, row_counts: IndexArray, is_defined: BoolArray
) -> GroupSolutions:
    """Solve each group from the `moments` of its rows, with the varying terms that `is_defined`."""
    products = moments.compute_moments()
    weight = products[:, CONSTANT, CONSTANT]
    offset = products[:, CONSTANT, DATA] / weight[:, None]
    mean, is_varying = moments.origin + offset, moments.low < moments.high
    shifted_squares = products.diagonal(axis1=1, axis2=2)[:, DATA]
    centered_squares = np.maximum(shifted_squares - weight[:, None] * offset**2, 0) * is_varying
    raw_squares = centered_squares + weight[:, None] * mean**2
    sd = np.sqrt(centered_squares / weight[:, None])
    stats = ColumnStatistics(0, 0.0, mean, sd, moments.low, moments.high)

    ridge_diagonal = np.zeros(mean.shape)
    if ridge := float(problem.penalty.ridge):
        scaling = Scaling.from_statistics(stats, problem.penalty.scale, False, problem.intercept)
        ridge_diagonal[:, FEATURES] = ridge * weight[:, None] * scaling.x_divisor**2
    is_about_zero = problem.is_computed | (not problem.intercept)
    amplification = np.max(shifted_squares / centered_squares, axis=1, where=is_varying, initial=1)
    zeros = np.zeros(len(weight))
    start = GroupSolutions(
        row_counts=row_counts,
        weight=weight,
        retained=is_defined & stats.is_varying(problem.intercept),
        origin=moments.origin * problem.intercept,
        offset=np.zeros(mean.shape),
        rounding_norms=_EPSILON * np.sqrt(shifted_squares + raw_squares * is_about_zero),
        source_rounding_norms=problem.resolution * np.sqrt(raw_squares),
        ridge_diagonal=ridge_diagonal,
        tss=(centered_squares if problem.intercept else raw_squares)[:, TARGET],
        transform=np.broadcast_to(np.eye(mean.shape[1]), (*mean.shape, mean.shape[1])),
        mean_residual=zeros,
        rss=zeros,
        error=zeros,
        fixed_error=_EPSILON * moments.summation_errors * amplification,
    )
    solutions = refine_groups(problem, start, moments)
    if not problem.intercept:
        return solutions
    return solutions._replace(offset=offset, mean_residual=zeros)


def refine_groups(
    problem: BatchedProblem, solutions: GroupSolutions, moments: GroupMoments
) -> GroupSolutions:
    """Solve each group again, from the `moments` of its rows as `solutions` transforms them."""
    products = moments.compute_moments()
    weight = products[:, CONSTANT, CONSTANT, None]
    offset = products[:, CONSTANT, DATA] / weight
    cross = products[:, DATA, DATA] - (weight * offset)[:, :, None] * offset[:, None]
    squares = products.diagonal(axis1=1, axis2=2)[:, DATA]
    if not problem.intercept:
        mean = moments.origin + offset
        cross += (weight * mean)[:, :, None] * mean[:, None]
        squares = squares + weight * mean**2

    previous, penalized = solutions.transform, cross
    if problem.penalty.is_active:
        penalized = cross + (previous.mT * solutions.ridge_diagonal[:, None]) @ previous
    is_used = np.column_stack([solutions.retained, np.ones(len(cross), bool)])
    step = factor_matrices(penalized, is_used, normalizes_last=False)[1]
    combination = step[:, :, TARGET]
    rss = np.maximum(np.einsum("gi,gij,gj->g", combination, cross, combination), 0)
    solutions = solutions._replace(
        transform=previous @ step, mean_residual=np.vecdot(offset, combination), rss=rss
    )
    norms = np.sqrt(squares * (_EPSILON * moments.summation_errors)[:, None])
    return _estimate_errors(problem, solutions, *_compute_sensitivities(step, norms))


def factor_matrices(
    matrices: FloatArray, is_used: BoolArray, *, normalizes_last: bool = True
) -> tuple[FloatArray, FloatArray]:
    """Return the upper Cholesky factor of each of `matrices`, and its inverse.

    Both are zero in the rows and columns that are not used. A pivot that is lost to rounding is
    raised, which shows as a huge inverse: LAPACK would fail the whole batch instead. Unless
    `normalizes_last`, the last pivot is taken to be 1.
    """
    size = matrices.shape[1]
    # With the groups along the last axis, every operation below is on long contiguous vectors.
    entries, is_used = matrices.transpose(1, 2, 0), is_used.T
    factor, inverse = np.zeros((2, size, size, len(matrices)))
    for index in range(size):
        earlier = inverse[:index, :index]
        column = np.einsum("ijg,ig->jg", earlier, entries[:index, index] * is_used[index])
        diagonal = entries[index, index]
        pivot = np.sqrt(np.maximum(diagonal - (column**2).sum(axis=0), _MIN_PIVOT * diagonal))
        if index == size - 1 and not normalizes_last:
            pivot = np.ones(len(matrices))
        factor[:index, index], factor[index, index] = column, np.where(is_used[index], pivot, 0)
        inverse[index, index] = np.where(is_used[index], 1 / pivot, 0)
        inverse[:index, index] = np.einsum("ijg,jg->ig", earlier, column) * -inverse[index, index]
    return factor.transpose(2, 0, 1), np.ascontiguousarray(inverse.transpose(2, 0, 1))


def compute_sandwich_roots(
    unit_roots: FloatArray, meats: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each group's upper triangular covariance root, and its relative error.

    `meats` are whitened by `unit_roots`.
    """
    # The factor of the reversed matrix, reversed and transposed, is an upper triangular root.
    is_used = unit_roots.diagonal(axis1=1, axis2=2) != 0
    reversed_meats = meats[:, ::-1, ::-1]
    factor, inverse = factor_matrices(reversed_meats, is_used[:, ::-1])
    inflations = np.vecdot(inverse, inverse) * reversed_meats.diagonal(axis1=1, axis2=2)
    return unit_roots @ factor.mT[:, ::-1, ::-1], 10 * _EPSILON * inflations.max(axis=1)


def _compute_sensitivities(
    transform: FloatArray, norms: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return what errors of these column `norms` become in a whitened term, and in the residual."""
    scaled = transform * norms[:, :, None]
    whitened = scaled[:, FEATURES, FEATURES]
    term_errors = np.sqrt(np.einsum("gij,gij->gi", whitened, whitened).max(axis=1, initial=0))
    return term_errors, np.linalg.norm(scaled[:, :, TARGET], axis=1)


def _estimate_errors(
    problem: BatchedProblem,
    solutions: GroupSolutions,
    gram_term_root: FloatArray,
    gram_residual_root: FloatArray,
) -> GroupSolutions:
    """Return `solutions` with their errors.

    The Gram matrix's errors are products of two of the given roots. Those of the rows enter once.
    """
    transform, rss, intercept = solutions.transform, solutions.rss, problem.intercept
    term_error, residual_error = _compute_sensitivities(transform, solutions.rounding_norms)
    source_error = _compute_sensitivities(transform, solutions.source_rounding_norms)[0]
    # Near the source's resolution, only a separate fit can tell which terms are dependent.
    fixed_error = np.maximum(solutions.fixed_error, np.where(source_error < 0.01, term_error, 1))

    dof = solutions.row_counts - solutions.count_parameters(intercept)
    is_saturated = (dof <= 0) & (not problem.penalty.is_active)
    is_exact = is_saturated | (rss + gram_residual_root**2 <= (3 * residual_error) ** 2)
    rss_error = gram_residual_root**2 / rss + residual_error / np.sqrt(rss)
    rss_error = np.where(is_exact, _EXACT_FIT_ERROR * ~is_saturated, rss_error)

    whitened_error = gram_term_root * gram_residual_root + residual_error + term_error * rss**0.5
    roots = solutions.compute_unit_roots(intercept)
    roots[:, 0] -= np.einsum("gi,gij->gj", solutions.center, roots[:, 1:])
    raw_roots = problem.raw_conversion @ roots
    unit_errors = np.sqrt(np.einsum("gij,gij->gi", raw_roots, raw_roots))
    parameters = solutions.compute_parameters(intercept)
    magnitudes = np.abs(parameters)
    magnitudes[:, 0] += np.vecdot(np.abs(solutions.center), magnitudes[:, 1:])
    errors = whitened_error[:, None] * unit_errors
    errors += _EPSILON * magnitudes @ np.abs(problem.raw_conversion.T)
    noise = np.where(is_exact, 1e13 * residual_error, np.sqrt(rss / np.maximum(dof, 1)))
    noise[is_saturated | problem.penalty.is_active] = 0  # These have no standard errors.
    sizes = np.abs(parameters @ problem.raw_conversion.T)
    sizes = np.maximum(sizes, _MIN_STANDARD_ERRORS * noise[:, None] * unit_errors)
    coefficient_error = np.max(errors / sizes, axis=1, where=errors != 0, initial=0)
    return solutions._replace(
        rss=np.where(is_saturated, 0, rss),
        error=np.max([fixed_error, gram_term_root**2, rss_error, coefficient_error], axis=0),
        fixed_error=fixed_error,
    )
