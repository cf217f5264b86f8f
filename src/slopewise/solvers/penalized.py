"""Penalized or non-negative least squares from Gram statistics, and the selection of a strength."""

from typing import NamedTuple, Self

import numpy as np

from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.linalg.blocks import CrossProducts, append_target_index
from slopewise.linalg.factorizations import compute_qr_triangle
from slopewise.linalg.fold_grams import FoldGrams, iter_fold_complements
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.least_squares import solve_by_cholesky
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.scaling import Scaling
from slopewise.losses.penalty import Penalty, PenaltySpec, compute_kkt_violation
from slopewise.solvers.direct import is_gram_accurate
from slopewise.solvers.elastic_net import compute_path
from slopewise.solvers.nonnegative import has_dependent_terms, solve_nonnegative
from slopewise.solvers.preconditioning import recompute_dominated_folds, recompute_preconditioned
from slopewise.solvers.problem import Problem
from slopewise.solvers.solution import PenaltyPath, Solution

_GRID_SIZE = 100


class NormalEquations(NamedTuple):
    """Hw = b for the scaled weights w, before any penalty. The means then give the intercept."""

    gram: GramStatistics
    scaling: Scaling
    retained: IndexArray
    hessian: FloatArray
    rhs: FloatArray

    @classmethod
    def from_scaling(cls, gram: GramStatistics, scaling: Scaling) -> Self:
        retained = gram.stats.find_varying(scaling.intercept)
        divisor = scaling.x_divisor[retained]
        products = gram.select_features(retained).compute_cross_products(scaling.intercept)
        hessian = products.xx / gram.weight / np.outer(divisor, divisor)
        rhs = products.xy / gram.weight / (divisor * scaling.y_divisor)
        return cls(gram, scaling, retained, hessian, rhs)

    @classmethod
    def from_gram(cls, gram: GramStatistics, spec: PenaltySpec, intercept: bool) -> Self:
        """Build the equations under the scaling that `spec` names, fitted to `gram` itself."""
        scaling = Scaling.from_statistics(gram.stats, spec.scale, spec.scale_target, intercept)
        return cls.from_scaling(gram, scaling)

    def is_weakly_regularized(self, penalty: Penalty) -> bool:
        """Return whether `penalty` is a ridge too small to improve the Hessian's conditioning."""
        max_diagonal = float(self.hessian.diagonal().max(initial=0))
        return not penalty.lasso and penalty.ridge < 1e-6 * max_diagonal

    def compute_eigenvalue_range(self) -> tuple[float, float]:
        """Return the Hessian's largest eigenvalue, and its smallest nonzero one, rounded.

        A small eigenvalue has few correct digits, and they vary with the BLAS kernel. Rounding its
        ratio to the largest to a power of ten makes the grid of strengths reproducible.
        """
        values = np.linalg.eigvalsh(self.hessian) if len(self.retained) else np.ones(1)
        ratio = values[values > 1e-14 * values[-1]][0] / values[-1]
        return values[-1], values[-1] * 10.0 ** max(round(np.log10(ratio)), -10)

    def solve_path(self, penalties: list[Penalty]) -> LinearPredictor:
        """Return a predictor whose slopes and anchor value have a row for each penalty."""
        return self._build_predictor(compute_path(self.hessian, self.rhs, penalties))

    def solve_penalty(self, penalty: Penalty) -> LinearPredictor:
        """Return the optimum under `penalty`, by QR if the Hessian would lose its digits."""
        if not (self.gram.is_rotated and self.is_weakly_regularized(penalty)):
            return self._build_predictor(compute_path(self.hessian, self.rhs, [penalty])[0])
        gram, size = self.gram.select_features(self.retained), len(self.retained)
        rows = gram.factor / np.sqrt(gram.weight)
        if not self.scaling.intercept:
            rows = np.vstack([rows, gram.stats.mean])
        rows /= self.scaling.divisor[append_target_index(self.retained)]
        ridge_rows = np.sqrt(penalty.ridge) * np.eye(size, size + 1)
        rows = np.vstack([rows, ridge_rows])
        if penalty.positive:
            return self._build_predictor(solve_nonnegative(rows))
        triangle = CrossProducts.from_matrix(compute_qr_triangle(rows))
        return self._build_predictor(np.linalg.solve(triangle.xx, triangle.xy))

    def compute_optimality(self, predictor: LinearPredictor, penalty: Penalty) -> float:
        """Return the violation of the KKT conditions, relative to the largest gradient at zero."""
        weights = self.scaling.to_theta(predictor)[self.scaling.intercept :][self.retained]
        gradient = self.hessian @ weights + penalty.ridge * weights - self.rhs
        max_gradient = float(np.abs(self.rhs).max(initial=0)) or 1.0
        return (
            compute_kkt_violation(gradient, weights, penalty.lasso, penalty.positive) / max_gradient
        )

    def _build_predictor(self, weights: FloatArray) -> LinearPredictor:
        scaling, retained = self.scaling, self.retained
        slopes = np.zeros((*weights.shape[:-1], self.gram.feature_count))
        slopes[..., retained] = weights * scaling.y_divisor / scaling.x_divisor[retained]
        return self.gram.build_predictor(slopes, scaling.intercept)


def solve_penalized(problem: Problem, full_gram: GramStatistics) -> Solution:
    """Solve a penalized least-squares `problem`, whose Gram statistics are `full_gram`."""
    spec, intercept, folds = problem.penalty, problem.intercept, problem.folds
    equations = NormalEquations.from_gram(full_gram, spec, intercept)
    retained = equations.retained
    if spec.selects_strength:
        fit = solve_by_cholesky(full_gram, intercept)
        is_well_conditioned = fit is not None and fit.error_amplification < 1e6
        needs_preconditioning = full_gram.count > len(retained) and not is_well_conditioned
    elif spec.to_penalty().has_strength:
        needs_preconditioning = equations.is_weakly_regularized(spec.to_penalty())
    else:
        needs_preconditioning = not is_gram_accurate(full_gram, intercept)
    if needs_preconditioning or full_gram.centering_amplification > 1e3:
        folds, full_gram = recompute_preconditioned(problem.data, problem.structure, full_gram)
    folds = recompute_dominated_folds(problem.data, problem.structure, folds, full_gram)

    gram = full_gram.select_features(retained)
    folds = {number: fold.select_features(retained) for number, fold in folds.items()}
    if gram is not equations.gram:
        equations = NormalEquations.from_gram(gram, spec, intercept)
    penalty, selection = select_penalty(folds, equations, spec)
    optimum = equations.solve_penalty(penalty)
    return Solution(
        method="direct",
        intercept=intercept,
        retained=retained,
        optimum=optimum,
        rss=float(gram.compute_rss(optimum)),
        stats=gram.stats,
        gram=gram,
        full_gram=full_gram,
        folds=folds,
        penalty=penalty,
        selection=selection,
        optimality=equations.compute_optimality(optimum, penalty),
        is_singular=not penalty.has_strength and has_dependent_terms(gram, intercept),
    )


def select_penalty(
    folds: FoldGrams, equations: NormalEquations, spec: PenaltySpec
) -> tuple[Penalty, PenaltyPath | None]:
    """Return the penalty of `spec`, selecting any "cv" strength by held-out squared error."""
    if not spec.selects_strength:
        return spec.to_penalty(), None
    grids = _build_penalty_grids(equations, spec)
    penalties = [penalty for grid in grids for penalty in grid]
    held_out_rss = []
    for number, complement in iter_fold_complements(folds):
        fold_equations = NormalEquations.from_gram(complement, spec, equations.scaling.intercept)
        held_out_rss.append(folds[number].compute_rss(fold_equations.solve_path(penalties)))
    rss = np.reshape(held_out_rss, (len(folds), len(grids), _GRID_SIZE))
    grid_index, chosen = divmod(int(rss.sum(axis=0).argmin()), _GRID_SIZE)
    grid, grid_rss = grids[grid_index], rss[:, grid_index]
    name = "lasso" if spec.lasso == "cv" else "ridge"
    fold_weights = np.array([folds[number].weight for number in sorted(folds)])
    return grid[chosen], PenaltyPath(
        name=name,
        strengths=np.array([getattr(penalty, name) for penalty in grid]),
        weights=compute_path(equations.hessian, equations.rhs, grid),
        rmse=np.sqrt(grid_rss.sum(axis=0) / fold_weights.sum()),
        fold_rmse=np.sqrt(grid_rss / fold_weights[:, None]),
        chosen=chosen,
        penalty=grid[chosen],
    )


def build_ridge_grid(max_eigenvalue: float, min_eigenvalue: float) -> FloatArray:
    """Return descending ridges, from one that zeroes every slope to one that changes none."""
    return np.geomspace(1e3 * max_eigenvalue, 1e-6 * min_eigenvalue, _GRID_SIZE)


def _build_penalty_grids(equations: NormalEquations, spec: PenaltySpec) -> list[list[Penalty]]:
    """Return the paths to search: one, or one for each of seven ridges if both strengths vary."""
    max_eigenvalue, min_eigenvalue = equations.compute_eigenvalue_range()
    ridges = build_ridge_grid(max_eigenvalue, min_eigenvalue).tolist()
    if spec.lasso != "cv":
        return [[Penalty(ridge, float(spec.lasso), spec.positive) for ridge in ridges]]
    descent_rates = equations.rhs if spec.positive else np.abs(equations.rhs)
    max_lasso, min_ratio = descent_rates.max(initial=0) or 1.0, 1e-3
    if equations.gram.count > len(equations.retained):
        min_ratio = min(1e-5, 1e-3 * min_eigenvalue / max_eigenvalue)
    lassos = np.geomspace(max_lasso, max_lasso * min_ratio, _GRID_SIZE).tolist()
    ridges = ridges[18::12] if spec.ridge == "cv" else [float(spec.ridge)]
    return [[Penalty(ridge, lasso, spec.positive) for lasso in lassos] for ridge in ridges]
