"""Training and held-out loss by training size and by polynomial degree, from Gram statistics."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.row_filter import TableBlock
from slopewise.formula.design import Design
from slopewise.formula.terms import iter_term_columns
from slopewise.linalg.arrays import FloatArray, IndexArray, as_dense
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.fold_grams import iter_fold_complements
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.linalg.least_squares import solve_least_squares
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.solvers.penalized import NormalEquations

CURVE_FOLD_COUNT = 5
MAX_CURVE_TERMS = 100
_MAX_TRAINING_SIZES = 20
_MAX_CURVE_DEGREE = 8


class ValidationCurve(NamedTuple):
    """The unpenalized loss J = Σ(ŷ − y)² / 2n of the optimum at each of `x_values`."""

    x_values: IndexArray
    training_loss: FloatArray
    held_out_loss: FloatArray


def compute_learning_curve(
    solution: TableSolution, training_block: TableBlock, test_block: TableBlock | None
) -> ValidationCurve:
    """Return the losses of fits to increasingly long prefixes of `training_block`.

    Without a `test_block`, the losses are averaged over folds of the shuffled training rows.
    """
    basis = training_block.estimate_shift()
    intercept, row_count = solution.design.intercept, len(training_block.y)

    def fit_predictor(gram: GramStatistics) -> LinearPredictor:
        if any(solution.penalty):
            equations = NormalEquations.from_gram(gram, solution.options.penalty_spec, intercept)
            return equations.solve_penalty(solution.penalty)
        return solve_least_squares(gram, intercept).predictor

    # Each split has the indices of its training rows, and the statistics of its held-out rows.
    splits = []
    if test_block:
        splits.append((np.arange(row_count), _compute_block_gram(test_block, basis)))
    else:
        folds = _split_into_folds(row_count, solution.options.seed)
        for held_out_fold in folds:
            row_indices = np.concatenate([fold for fold in folds if fold is not held_out_fold])
            splits.append((row_indices, _compute_block_gram(training_block, basis, held_out_fold)))

    max_size = min(len(row_indices) for row_indices, _ in splits)
    min_size = min(training_block.x.shape[1] + intercept, max_size)
    sizes = np.arange(min_size, max_size + 1)
    if len(sizes) > _MAX_TRAINING_SIZES:
        spaced_sizes = np.linspace(sizes[0] ** 0.5, max_size**0.5, _MAX_TRAINING_SIZES) ** 2
        sizes = np.unique(spaced_sizes.round().astype(np.intp))

    def compute_split_losses(
        row_indices: IndexArray, held_out_gram: GramStatistics
    ) -> list[tuple[float, float]]:
        """Return the training and held-out loss for each of `sizes`."""
        increments = (
            _compute_block_gram(training_block, basis, row_indices[start:stop])
            for start, stop in pairwise([0, *sizes])
        )
        return [
            _compute_training_and_held_out_loss(fit_predictor, training_gram, held_out_gram)
            for training_gram in accumulate(increments)
        ]

    mean_losses = np.mean([compute_split_losses(*split) for split in splits], axis=0)
    return ValidationCurve(sizes, *mean_losses.T)


def compute_degree_curve(
    solution: TableSolution, training_block: TableBlock, test_block: TableBlock | None
) -> ValidationCurve:
    """Return the losses of least-squares fits on the numeric inputs' powers, for each degree.

    The design must have a numeric input. Without a `test_block`, the losses are averaged over folds
    of the shuffled training rows.
    """
    design, row_count = solution.design, len(training_block.y)
    numeric_inputs = _find_used_numeric_inputs(design)
    categorical_indices = np.asarray(_find_categorical_term_indices(design), np.intp)
    max_degree = compute_max_degree(design, row_count, test_block is not None)
    degrees = range(1, max_degree + 1)

    def stack_numeric_inputs(block: TableBlock) -> FloatArray:
        numbers = design.get_numeric_inputs(block.batch)
        return np.column_stack([as_dense(numbers[name]) for name in numeric_inputs])

    training_values = stack_numeric_inputs(training_block)
    center = training_values.mean(axis=0) * design.intercept
    max_deviation = np.abs(training_values - center).max(axis=0)
    scale = np.where(max_deviation > 0, max_deviation, 1)

    def expand_powers(block: TableBlock) -> TableBlock:
        """Return `block` with its categorical terms, then the scaled inputs' powers by degree."""
        scaled_values = (stack_numeric_inputs(block) - center) / scale
        powers = (scaled_values**degree for degree in degrees)
        x = np.hstack([block.x.take_columns(categorical_indices).to_dense(), *powers])
        return replace(block, x=DenseMatrix(x))

    # The Gram statistics of the highest degree contain those of every lower one.
    expanded_block = expand_powers(training_block)
    basis = expanded_block.estimate_shift()
    if test_block:
        test_gram = _compute_block_gram(expand_powers(test_block), basis)
        splits = [(_compute_block_gram(expanded_block, basis), test_gram)]
    else:
        fold_grams = {
            fold: _compute_block_gram(expanded_block, basis, row_indices)
            for fold, row_indices in enumerate(_split_into_folds(row_count, solution.options.seed))
        }
        splits = [
            (complement, fold_grams[fold]) for fold, complement in iter_fold_complements(fold_grams)
        ]

    def fit_predictor(gram: GramStatistics) -> LinearPredictor:
        return solve_least_squares(gram, design.intercept).predictor

    def compute_mean_losses(degree: int) -> FloatArray:
        """Return the training and held-out loss at `degree`, averaged over the splits."""
        term_indices = np.arange(len(categorical_indices) + degree * len(numeric_inputs))
        losses = [
            _compute_training_and_held_out_loss(
                fit_predictor,
                training_gram.select_features(term_indices),
                held_out_gram.select_features(term_indices),
            )
            for training_gram, held_out_gram in splits
        ]
        return np.asarray(np.mean(losses, axis=0))

    mean_losses = np.array([compute_mean_losses(degree) for degree in degrees])
    return ValidationCurve(np.arange(1, max_degree + 1), *mean_losses.T)


def compute_max_degree(design: Design, row_count: int, has_test: bool) -> int:
    """Return the highest degree that `row_count` rows determine, or 0 without numeric inputs."""
    input_count = len(_find_used_numeric_inputs(design))
    if not input_count:
        return 0
    training_count = row_count
    if not has_test:
        training_count = row_count * (CURVE_FOLD_COUNT - 1) // CURVE_FOLD_COUNT
    max_term_count = min(training_count - 2, MAX_CURVE_TERMS)
    max_power_count = max_term_count - len(_find_categorical_term_indices(design))
    return min(max_power_count // input_count, _MAX_CURVE_DEGREE)


def _find_used_numeric_inputs(design: Design) -> list[str]:
    """Return the numeric inputs of `design` that occur in at least one term."""
    used_columns = {name for term in design.terms for name in iter_term_columns(term)}
    return [name for name in design.numeric_inputs if name in used_columns]


def _find_categorical_term_indices(design: Design) -> list[int]:
    """Return the indices of the terms that use only categorical columns."""
    return [
        index
        for index, term in enumerate(design.terms)
        if all(name in design.levels for name in iter_term_columns(term))
    ]


def _split_into_folds(row_count: int, seed: int) -> list[IndexArray]:
    """Return the shuffled row indices of each of `CURVE_FOLD_COUNT` folds."""
    return np.array_split(np.random.default_rng(seed).permutation(row_count), CURVE_FOLD_COUNT)


def _compute_block_gram(
    block: TableBlock, basis: AffineBasis, row_indices: IndexArray | slice = slice(None)
) -> GramStatistics:
    return block.take_rows(row_indices).compute_gram(basis)


def _compute_training_and_held_out_loss(
    fit_predictor: Callable[[GramStatistics], LinearPredictor],
    training_gram: GramStatistics,
    held_out_gram: GramStatistics,
) -> tuple[float, float]:
    """Fit `training_gram`, and return half the mean squared error on it and on `held_out_gram`."""
    predictor = fit_predictor(training_gram)
    training_loss = training_gram.compute_rss(predictor) / (2 * training_gram.weight)
    held_out_loss = held_out_gram.compute_rss(predictor) / (2 * held_out_gram.weight)
    return training_loss, held_out_loss
