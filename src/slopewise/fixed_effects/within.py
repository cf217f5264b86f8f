"""The within transformation, which absorbs fixed effects by the Frisch–Waugh–Lovell theorem.

It subtracts from each term, and from the target, its least-squares fit on the level indicators. The
resulting within rows give the same slopes and residuals as the regression with all indicators.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slopewise.formula.terms import Term
from slopewise.io.batch import Batch
from slopewise.io.groups import factorize_column
from slopewise.io.labels import compute_level_keys
from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray, as_dense
from slopewise.linalg.blocks import FEATURES, TARGET
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.group_sums import KeyArray

NULL_VECTOR_TOLERANCE = 1e-8


class LevelIndex(NamedTuple):
    """The levels of an absorbed column, sorted by key."""

    labels: NDArray[Any]
    keys: KeyArray
    null_vector: FloatArray | None = None
    """This column's part of a random change to the effects that leaves all fitted values unchanged.
    Its entries sum to zero over the levels of any row whose total effect is identified."""

    def encode_rows(self, batch: Batch, column: str) -> IndexArray:
        """Return the index of each row's level in `column`, or −1 for an unseen level."""
        labels, codes = factorize_column(batch, column)
        keys = compute_level_keys(labels)
        indices = np.searchsorted(self.keys, keys)
        is_seen = self.keys.take(indices, mode="clip") == keys
        return np.where(is_seen, indices, -1).take(codes)


def find_identified_rows(
    level_indices: Mapping[str, LevelIndex], batch: Batch
) -> tuple[dict[str, IndexArray], BoolArray]:
    """Return each column's level codes, and a mask of the rows whose total effect is identified."""
    codes = {name: index.encode_rows(batch, name) for name, index in level_indices.items()}
    null_components = [
        index.null_vector[codes[name]]
        for name, index in level_indices.items()
        if index.null_vector is not None
    ]
    is_seen = np.all([column_codes >= 0 for column_codes in codes.values()], axis=0)
    return codes, is_seen & (np.abs(np.sum(null_components, axis=0)) < NULL_VECTOR_TOLERANCE)


@dataclass(frozen=True, eq=False)
class WithinTransform:
    """The projection of each term and the target on the fixed effects, except the overall mean."""

    level_indices: Mapping[str, LevelIndex]
    terms: tuple[Term, ...]
    effects: list[FloatArray]
    """For each absorbed column, a matrix with a row for each term and the target, and a column for
    each level. Each row has a weighted mean of zero, and ends in an extra 0 for unseen levels."""
    constants: Mapping[Term, float]
    """The mean of each term that the effects explain completely."""
    singletons: list[BoolArray] | None
    """For each absorbed column, a mask of the levels whose rows the effects fit exactly. None if
    there are no singleton rows."""
    level_weights: list[FloatArray] | None = None
    """For each absorbed column, the total weight of each level. Old pickles lack it."""

    def select_terms(self, terms: tuple[Term, ...]) -> WithinTransform:
        """Return the transformation of a subset of the terms, and of the target."""
        if terms == self.terms:
            return self
        term_indices = {term: index for index, term in enumerate(self.terms)}
        row_indices = [*(term_indices[term] for term in terms), TARGET]
        effects = [column_effects[row_indices] for column_effects in self.effects]
        return replace(self, terms=terms, effects=effects)

    def encode_rows(self, batch: Batch) -> list[IndexArray]:
        """Return the level codes of `batch` for each absorbed column."""
        return [index.encode_rows(batch, name) for name, index in self.level_indices.items()]

    def drop_singletons(self, batch: Batch) -> Batch:
        """Return `batch` without the rows that the effects fit exactly."""
        if not self.singletons:
            return batch
        row_masks = [
            level_mask.take(codes)
            for level_mask, codes in zip(self.singletons, self.encode_rows(batch), strict=True)
        ]
        return batch.take_rows(np.flatnonzero(~np.any(row_masks, axis=0)))

    def estimate_leverage(self, batch: Batch, weights: FloatArray) -> FloatArray:
        """Return the leverage that the effects alone give the rows of `batch`, of these `weights`.

        It is exact for one column, and for a balanced panel. If some columns are nested, it is the
        lower bound that the largest of them gives.
        """
        if self.level_weights is None:
            return np.zeros(len(batch))
        pairs = zip(self.level_weights, self.encode_rows(batch), strict=True)
        complements = [1 - weights / totals.take(codes) for totals, codes in pairs]
        is_crossed = all(index.null_vector is None for index in self.level_indices.values())
        combine = np.multiply if is_crossed else np.minimum
        return np.asarray(1 - combine.reduce(complements))

    def transform_rows(
        self, batch: Batch, raw_columns: Iterable[Any]
    ) -> tuple[DenseMatrix, FloatArray]:
        """Return the within X and y of `batch`. `raw_columns` are its terms, then its target."""
        within = np.empty((len(self.terms) + 1, len(batch)))
        codes = self.encode_rows(batch)
        row_effects = np.empty(len(batch))
        for index, (values, output) in enumerate(zip(raw_columns, within, strict=True)):
            for column_effects, column_codes in zip(self.effects, codes, strict=True):
                column_effects[index].take(column_codes, out=row_effects, mode="wrap")  # unbuffered
                values = np.subtract(values, row_effects, out=output)
        for term, mean in self.constants.items():
            if term in self.terms:
                within[self.terms.index(term)] = mean
        return DenseMatrix(within[FEATURES].T), as_dense(within[TARGET])


class Absorption(NamedTuple):
    """The structure of the fixed effects, and the convergence of their projection."""

    raw_gram: GramStatistics
    """The statistics of the rows before the within transformation."""
    rank: int
    """The number of independent effects, including the intercept."""
    singleton_count: int
    """The number of rows that the effects fit exactly, because each is alone in a level."""
    component_count: int
    """The largest number of connected components in the level graph of any two columns."""
    iterations: int
    optimality: float
    """The levels' mean residuals relative to their column's deviation. It is 0 at the optimum."""
