"""Least squares on the indicators D of absorbed levels: DᵀWD A = DᵀWZ, for each column of Z.

The pivot is the absorbed column with the most levels. Its block is diagonal, so it is eliminated
exactly. Conjugate gradients (Hestenes and Stiefel, 1952) solve for the other columns' levels, on
the Schur complement. If they converge slowly, as when the level graph is a long chain, a sparse LU
factorization becomes the preconditioner.

The equations are singular, since a constant can move between two columns' effects. A tiny ridge
keeps rounding errors from growing without bound in such a direction.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial, reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.csgraph import reverse_cuthill_mckee
lazy from scipy.sparse.linalg import splu

from slopewise.concurrency.threads import map_in_order
from slopewise.linalg.arrays import FloatArray
from slopewise.thresholds import get_thresholds

Preconditioner = Callable[[FloatArray], FloatArray]

TOLERANCE = 1e-11
_RIDGE = 1e-12
_MAX_COMPLEMENT_FLOPS = 2**29


class LevelProjection(NamedTuple):
    """The solution A of the equations, and its accuracy."""

    effects: list[FloatArray]
    """For each absorbed column, a row for each column of Z and an entry for each level."""
    residuals: FloatArray
    """For each column of Z, the norm of the equations' residual."""
    iterations: int


class LevelEquations:
    """The matrix DᵀWD, partitioned into the levels of the pivot and those of the other columns."""

    def __init__(
        self, level_weights: list[FloatArray], pair_weights: dict[tuple[int, int], Any]
    ) -> None:
        """Build the blocks from the total weight of each level, and of each pair of levels."""

        def build_block(i: int, j: int) -> Any:
            """Return the block of the absorbed columns `i` and `j`."""
            if i == j:
                return sparse.diags_array(level_weights[i])
            return pair_weights[i, j] if i < j else pair_weights[j, i].T

        level_counts = [len(weights) for weights in level_weights]
        self.pivot = int(np.argmax(level_counts))
        self.other_columns = [i for i in range(len(level_counts)) if i != self.pivot]
        self.pivot_weights = level_weights[self.pivot]
        self.off_diagonal_blocks = [build_block(self.pivot, j) for j in self.other_columns]
        if self.other_columns:
            blocks = [
                [sparse.coo_array(build_block(i, j)) for j in self.other_columns]
                for i in self.other_columns
            ]
            self.other_block = sparse.block_array(blocks, format="csr")
            self.other_weights = self.other_block.diagonal()
            self.split_indices = np.cumsum([level_counts[i] for i in self.other_columns])[:-1]

    @property
    def complement_flops(self) -> float:
        """The number of multiplications needed to form `schur_complement`."""
        nonzero_counts = sum((block != 0).sum(axis=1) for block in self.off_diagonal_blocks)
        return float(np.square(nonzero_counts, dtype=np.float64).sum())

    @cached_property
    def schur_complement(self) -> Any:
        """The sparse matrix of the other columns' equations after eliminating the pivot."""
        blocks = sparse.hstack([*map(sparse.csr_array, self.off_diagonal_blocks)], "csr")
        scaled_blocks = (blocks / self.pivot_weights[:, None]).tocsr()
        return (self.other_block - blocks.T @ scaled_blocks).tocsr()

    def solve_effects(self, sums: list[FloatArray], norms: FloatArray) -> LevelProjection:
        """Solve for each column of Z, to `TOLERANCE` relative to its entry in `norms`.

        `sums` is DᵀWZ, in the layout of `LevelProjection.effects`. The caller must check the
        returned residuals for convergence.
        """
        pivot_effects = sums[self.pivot] / self.pivot_weights
        if not self.other_columns:
            return LevelProjection([pivot_effects], np.zeros(len(pivot_effects)), 0)
        right_hand_sides = np.hstack([sums[i] for i in self.other_columns])
        right_hand_sides -= [*map(self._sum_by_other_level, pivot_effects)]
        other_effects = np.zeros_like(right_hand_sides)
        residuals = right_hand_sides.copy()

        def refine_column(precondition: Preconditioner, max_iterations: int, index: int) -> int:
            """Update the solution for column `index` of Z, and return the iteration count."""
            step, iteration_count = self._run_conjugate_gradients(
                residuals[index], TOLERANCE * norms[index], precondition, max_iterations
            )
            other_effects[index] += step
            correction = self._compute_pivot_means(other_effects[index])
            pivot_effects[index] = sums[self.pivot][index] / self.pivot_weights - correction
            # Recompute the residual without the ridge, so that it certifies the true equations.
            residuals[index] = (
                right_hand_sides[index]
                - self.other_block @ other_effects[index]
                + self._sum_by_other_level(correction)
            )
            return iteration_count

        iterations = 0
        for precondition, max_iterations in self._iter_stages():
            run_stage = partial(refine_column, precondition, max_iterations)
            iterations += max(map_in_order(run_stage, range(len(pivot_effects))))
            residual_norms = np.array([*map(self._compute_norm, residuals)])
            if (residual_norms <= 2 * TOLERANCE * norms).all():
                break
        effects = np.split(other_effects, self.split_indices, axis=1)
        effects.insert(self.pivot, pivot_effects)
        return LevelProjection(effects, residual_norms, iterations)

    def expand_null_vector(self, other_effects: FloatArray) -> list[FloatArray]:
        """Split `other_effects` by column, and insert the pivot effects that best cancel them."""
        effects = np.split(other_effects, self.split_indices)
        effects.insert(self.pivot, -self._compute_pivot_means(other_effects))
        return effects

    def _iter_stages(self) -> Iterator[tuple[Preconditioner, int]]:
        """Yield the preconditioner and the iteration limit of each stage."""
        thresholds = get_thresholds()
        jacobi = self._build_jacobi_preconditioner()
        yield jacobi, thresholds.max_stage_iterations
        precondition = self._build_lu_preconditioner() or jacobi
        yield precondition, thresholds.max_projection_iterations
        yield precondition, thresholds.max_stage_iterations  # corrects the bias from the ridge

    def _compute_pivot_means(self, other_effects: FloatArray) -> FloatArray:
        """Return the weighted mean of `other_effects` over the rows of each pivot level."""
        effects_by_column = np.split(other_effects, self.split_indices)
        products = (
            block @ effects
            for block, effects in zip(self.off_diagonal_blocks, effects_by_column, strict=True)
        )
        return np.asarray(reduce(iadd, products) / self.pivot_weights)

    def _sum_by_other_level(self, pivot_effects: FloatArray) -> FloatArray:
        """Return the weighted sum of `pivot_effects` over the rows of each non-pivot level."""
        # `dot` releases the GIL, whereas `@` would hold it.
        return np.concatenate([block.T.dot(pivot_effects) for block in self.off_diagonal_blocks])

    def _compute_norm(self, residual: FloatArray) -> float:
        """Return the norm of `residual`, with each square divided by its level's weight."""
        return float(np.sqrt(residual @ (residual / self.other_weights)))

    def _run_conjugate_gradients(
        self,
        residual: FloatArray,
        tolerance: float,
        precondition: Preconditioner,
        max_iterations: int,
    ) -> tuple[FloatArray, int]:
        """Solve (Schur complement + ridge) x = `residual`. Return x and the iteration count."""
        solution = np.zeros_like(residual)
        direction = np.zeros(1)
        previous_rho = 1.0
        for iteration in range(max_iterations):
            if not self._compute_norm(residual) > tolerance:
                return solution, iteration
            preconditioned = precondition(residual)
            rho = float(preconditioned @ residual)
            direction = preconditioned + direction * (rho / previous_rho)
            previous_rho = rho
            product = self.other_block @ direction
            product -= self._sum_by_other_level(self._compute_pivot_means(direction))
            product += _RIDGE * self.other_weights * direction
            step_size = rho / (direction @ product)
            solution = solution + step_size * direction
            residual = residual - step_size * product
        return solution, max_iterations

    def _build_jacobi_preconditioner(self) -> Preconditioner:
        """Return division by the Schur complement's diagonal, which is bounded away from zero."""
        eliminated_weights = np.concatenate(
            [(block**2).T @ (1 / self.pivot_weights) for block in self.off_diagonal_blocks]
        )
        diagonal = np.maximum(self.other_weights - eliminated_weights, 1e-6 * self.other_weights)
        return lambda residual: residual / diagonal

    def _build_lu_preconditioner(self) -> Preconditioner | None:
        """Return a sparse LU solver of the Schur complement, or None if it would cost too much.

        The levels are put in reverse Cuthill–McKee order, whose envelope bounds the fill-in.
        """
        if self.complement_flops > _MAX_COMPLEMENT_FLOPS:
            return None
        matrix = self.schur_complement + sparse.diags_array(_RIDGE * self.other_weights)
        # A level that is adjacent to most others, such as a year, is ordered last.
        is_hub = np.diff(matrix.indptr) > 10 * matrix.shape[0] ** 0.5
        order = np.flatnonzero(~is_hub)
        if len(order):
            order = order[reverse_cuthill_mckee(matrix[order][:, order], symmetric_mode=True)]
        order = np.append(order, np.flatnonzero(is_hub))
        matrix = matrix[order][:, order]
        first_nonzero_columns = np.minimum.reduceat(matrix.indices, matrix.indptr[:-1])
        envelope_size = (np.arange(len(order)) - first_nonzero_columns).sum()
        if envelope_size > get_thresholds().max_factorization_fill:
            return None
        factorization = splu(matrix.tocsc(), "NATURAL", diag_pivot_thresh=0)
        inverse_order = order.argsort()
        return lambda residual: np.asarray(factorization.solve(residual[order])[inverse_order])
