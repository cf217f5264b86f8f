"""Gram statistics for each cross-validation fold. Without folds, all rows are in fold 0."""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import accumulate
from operator import add

import numpy as np

from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.linalg.factorizations import is_positive_definite
from slopewise.linalg.gram import GramStatistics

_MIN_VARIANCE_FRACTION = 1e-3
_NULL_EIGENVALUE = 1e-12

FoldGrams = dict[int, GramStatistics]


def merge_folds[G](folds: Mapping[int, G]) -> G:
    """Merge the statistics of all `folds`, in the order of their numbers."""
    return reduce(add, (folds[fold] for fold in sorted(folds)))


def iter_fold_complements(folds: FoldGrams) -> Iterator[tuple[int, GramStatistics]]:
    """Yield each fold's number and the merged other folds. Subtraction would cancel digits."""
    numbers = sorted(folds)
    suffixes = list(accumulate(folds[number] for number in reversed(numbers[1:])))
    prefix = None
    for number in numbers:
        suffix = suffixes.pop() if suffixes else None
        yield number, reduce(add, (gram for gram in (prefix, suffix) if gram is not None))
        prefix = folds[number] if prefix is None else prefix + folds[number]


def has_dominant_fold(
    folds: FoldGrams, total: GramStatistics, indicator_indices: IndexArray
) -> bool:
    """Return whether, in some direction, one fold holds nearly all of the variance.

    The other folds' products, accumulated in the basis of `total`, have then lost their digits. A
    combination of indicators that varies in one fold only, as a rare baseline does, is exempt.
    """
    bound = (1 - _MIN_VARIANCE_FRACTION) * total.moments
    if all(is_positive_definite(bound - fold.moments) for fold in folds.values()):
        return False
    # Dependent columns and rare levels fail that quick test too, but cost no digits.
    norms = np.sqrt(np.maximum(total.cross.diagonal(), 1e-300))
    for _, complement in iter_fold_complements(folds):
        varying = np.flatnonzero(complement.low < complement.high)
        margin = (complement.cross - _MIN_VARIANCE_FRACTION * total.cross) / norms / norms[:, None]
        indicators = np.intersect1d(indicator_indices, varying)
        null_directions = _find_null_directions(complement, indicators, norms)
        if complement.count > 2 * len(norms):
            margin += null_directions @ null_directions.T
        else:
            # With so few rows, weak directions occur by chance. A rank below what the row count
            # allows does not, and would let rounding errors stand in for the held-out rows.
            max_rank = min(complement.count - 1, _compute_rank(total, varying))
            if _compute_rank(complement, varying) + null_directions.shape[1] < max_rank:
                return True
            margin = np.diag(margin.diagonal())
        margin = margin[np.ix_(varying, varying)] + 1e-12 * np.eye(len(varying))
        if not is_positive_definite(margin):
            return True
    return False


def _compute_correlations(
    gram: GramStatistics, columns: IndexArray
) -> tuple[FloatArray, FloatArray]:
    """Return the correlation matrix of `columns`, and their centered norms."""
    cross = gram.cross[np.ix_(columns, columns)]
    norms = np.sqrt(np.maximum(cross.diagonal(), 1e-300))
    return cross / norms / norms[:, None], norms


def _compute_rank(gram: GramStatistics, columns: IndexArray) -> int:
    """Return the rank of the centered `columns`."""
    eigenvalues = np.linalg.eigvalsh(_compute_correlations(gram, columns)[0])
    return int((eigenvalues >= _NULL_EIGENVALUE).sum())


def _find_null_directions(
    gram: GramStatistics, columns: IndexArray, divisors: FloatArray
) -> FloatArray:
    """Return an orthonormal basis of the constant combinations of `columns` / `divisors`."""
    correlations, norms = _compute_correlations(gram, columns)
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    null_vectors = eigenvectors[:, eigenvalues < _NULL_EIGENVALUE]
    directions = np.zeros((len(divisors), null_vectors.shape[1]))
    directions[columns] = np.linalg.qr(null_vectors * (divisors[columns] / norms)[:, None]).Q
    return directions
