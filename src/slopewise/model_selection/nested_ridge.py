"""Nested cross-validation of the ridge strength, for all outer folds at once.

Each pair of folds is left out of one fit, which has its own feature scaling. That fit scores either
fold's candidate strengths on the other fold. The fits are passed to LAPACK in stacks, because
leave-one-out cross-validation has very many.
"""

import numpy as np

from slopewise.concurrency.threads import map_in_order
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.blocks import FEATURES, TARGET, CrossProducts
from slopewise.linalg.factorizations import compute_matrix_root
from slopewise.linalg.fold_grams import FoldGrams, iter_fold_complements
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.gram_stack import GramStack, iter_pair_complements
from slopewise.linalg.scaling import Scaling
from slopewise.losses.penalty import Penalty
from slopewise.options import FitOptions
from slopewise.solvers.penalized import NormalEquations, build_ridge_grid


def select_inner_ridge_penalties(
    folds: FoldGrams, options: FitOptions, intercept: bool
) -> dict[int, Penalty]:
    """Return, for each fold, the penalty that `select_penalty` gives for the other folds."""
    grams = [folds[fold] for fold in sorted(folds)]
    complement_equations = (
        NormalEquations.from_gram(complement, options.penalty_spec, intercept)
        for _, complement in iter_fold_complements(folds)
    )
    eigenvalue_ranges = (equations.compute_eigenvalue_range() for equations in complement_equations)
    ridge_grids = np.array([build_ridge_grid(*bounds) for bounds in eigenvalue_ranges])
    origin = np.median([gram.stats.mean for gram in grams], axis=0)
    stack = GramStack.from_grams(grams, origin)
    gram_roots = _compute_gram_square_roots(grams)

    def score_fold_pairs(pair_complements: tuple[int, GramStack]) -> tuple[FloatArray, FloatArray]:
        """Score the fits that leave out one fold together with each earlier fold.

        Return the errors of the earlier folds' grids on that fold, and of its grid on all of them.
        """
        fold_index, training_stack = pair_complements
        fits = _StackedRidgeFits(training_stack, origin, options, intercept)
        earlier, current = slice(fold_index), slice(fold_index, fold_index + 1)
        earlier_errors = fits.compute_squared_errors(
            stack.take_range(fold_index, fold_index + 1), gram_roots[current], ridge_grids[earlier]
        )
        current_errors = fits.compute_squared_errors(
            stack.take_range(0, fold_index), gram_roots[earlier], ridge_grids[current]
        )
        return earlier_errors, current_errors.sum(axis=0)

    errors = np.zeros_like(ridge_grids)
    pair_errors = map_in_order(score_fold_pairs, iter_pair_complements(stack))
    for earlier_errors, current_errors in pair_errors:
        fold_index = len(earlier_errors)
        errors[:fold_index] += earlier_errors
        errors[fold_index] += current_errors
    best_ridges = ridge_grids[np.arange(len(ridge_grids)), errors.argmin(axis=1)].tolist()
    return {fold: Penalty(ridge) for fold, ridge in zip(sorted(folds), best_ridges, strict=True)}


class _StackedRidgeFits:
    """An eigendecomposition of each entry of a `GramStack`, which solves any ridge strength."""

    def __init__(
        self, training: GramStack, origin: FloatArray, options: FitOptions, intercept: bool
    ) -> None:
        stats = training.compute_statistics(origin)
        scaling = Scaling.from_statistics(stats, options.scale, options.scale_target, intercept)
        scales = stats.is_varying(intercept) / scaling.x_divisor
        products = training.cross / training.weight[:, :, None]
        if not intercept:
            products += stats.mean[:, :, None] * stats.mean[:, None, :]
        blocks = CrossProducts.from_matrix(products)
        eigenvalues, eigenvectors = np.linalg.eigh(blocks.xx * scales[:, None] * scales[..., None])
        self._eigenvalues = np.maximum(eigenvalues, 0)
        self._scaled_eigenvectors = scales[..., None] * eigenvectors
        self._projected_xty = blocks.xy[:, None] @ self._scaled_eigenvectors
        self._center = training.offset if intercept else np.broadcast_to(-origin, stats.mean.shape)

    def compute_squared_errors(
        self, held_out: GramStack, gram_roots: FloatArray, ridge_grids: FloatArray
    ) -> FloatArray:
        """Return each fit's RSS on its `held_out` fold, at each strength in `ridge_grids`.

        `gram_roots` are the square roots of the centered cross-products of `held_out`.
        """
        # These few rows have the same cross-products about the fit's center as the fold's rows.
        mean_rows = np.sqrt(held_out.weight) * (held_out.offset - self._center)
        gram_roots = np.broadcast_to(gram_roots, (len(mean_rows), *gram_roots.shape[1:]))
        rows = np.concatenate([mean_rows[:, None], gram_roots], axis=1)
        shrinkage = self._eigenvalues[:, :, None] + ridge_grids[:, None]
        np.reciprocal(shrinkage, out=shrinkage)
        fitted = (rows[..., FEATURES] @ self._scaled_eigenvectors * self._projected_xty) @ shrinkage
        errors: FloatArray = np.square(rows[..., TARGET, None] - fitted).sum(axis=1)
        return errors


def _compute_gram_square_roots(grams: list[GramStatistics]) -> FloatArray:
    """Return, for each of `grams`, a matrix R such that RᵀR is its centered cross-products.

    R has the fewest rows possible, none for a fold of one row, and is zero-padded for stacking.
    """
    max_rank = max(min(gram.count - 1, len(gram.low)) for gram in grams)
    roots = np.zeros((len(grams), max_rank, len(grams[0].low)))
    for root, gram in zip(roots, grams, strict=True):
        if rank := min(gram.count - 1, max_rank):
            # The directions with the largest eigenvalues come last.
            root[:rank] = compute_matrix_root(gram.cross).T[-rank:]
    return roots
