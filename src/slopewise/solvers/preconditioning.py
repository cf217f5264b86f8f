"""Further passes that accumulate the rows in a basis where their products lose no digits.

This is the idea of CholeskyQR2 (Fukaya et al., 2014): as accurate as QR, but made of the same
mergeable products as the first pass.
"""

from dataclasses import replace

from slopewise.linalg.fold_grams import FoldGrams, has_dominant_fold, merge_folds
from slopewise.linalg.gram import AffineBasis, GramStatistics, SeparateBasisGram
from slopewise.solvers.problem import Structure, TrainingData

_SMALL_CELLS = 20_000
_MAX_PASSES = 3


def is_small(gram: GramStatistics) -> bool:
    """Return whether the table is so small that a further pass costs next to nothing."""
    return gram.count * len(gram.low) <= _SMALL_CELLS


def should_keep_codes(structure: Structure, total: GramStatistics) -> bool:
    """Return whether further passes should leave the categories as codes."""
    return len(structure.one_hot_indices) > 0 and not (is_small(total) or structure.is_residualized)


def compute_preconditioner(
    structure: Structure, gram: GramStatistics, total: GramStatistics
) -> AffineBasis:
    """Return a well-conditioned basis for the rows of `gram`, which are part of `total`."""
    if should_keep_codes(structure, total):
        return gram.compute_partial_basis(structure.one_hot_indices)
    return gram.compute_principal_basis()


def recompute_preconditioned(
    data: TrainingData, structure: Structure, gram: GramStatistics
) -> tuple[FoldGrams, GramStatistics]:
    """Accumulate the folds and their total again, in a basis computed from `gram`."""
    for _ in range(_MAX_PASSES):
        is_basis_accurate = gram.centering_amplification < 1e3
        low, high = gram.low, gram.high
        folds = data.compute_fold_grams(compute_preconditioner(structure, gram, gram))
        gram = merge_folds(folds)
        if structure.is_residualized:
            gram = replace(gram, low=low, high=high)
        if is_basis_accurate:
            break
    return folds, gram


def recompute_dominated_folds(
    data: TrainingData, structure: Structure, folds: FoldGrams, total: GramStatistics
) -> FoldGrams:
    """Return `folds`, each recomputed in its own basis if one of them dominates the others."""
    if len(folds) < 2 or not has_dominant_fold(folds, total, structure.indicator_indices):
        return folds
    for _ in range(2):  # the first pass finds each fold's center, and the second its directions
        folds = data.compute_fold_grams(
            {fold: compute_preconditioner(structure, gram, total) for fold, gram in folds.items()}
        )
    return {
        fold: SeparateBasisGram(gram.basis, gram.count, gram.moments, gram.low, gram.high)
        for fold, gram in folds.items()
    }
