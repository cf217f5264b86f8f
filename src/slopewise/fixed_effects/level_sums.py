"""Mergeable statistics of absorbed columns: sums by level, and row counts by pair of levels."""

from collections.abc import Iterable, Sequence
from itertools import batched, combinations
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import coo_array, csr_array

from slopewise.concurrency.threads import map_in_order
from slopewise.errors import DataError
from slopewise.formula.design import Design
from slopewise.io.batch import Batch
from slopewise.io.groups import factorize_column
from slopewise.io.labels import compute_level_keys, concatenate_levels
from slopewise.linalg.arrays import FloatArray, IndexArray, Vector, as_dense, to_host
from slopewise.linalg.blocks import CONSTANT
from slopewise.linalg.gram import AffineBasis
from slopewise.linalg.group_sums import KeyArray, factorize_values
from slopewise.linalg.products import sum_by_code
from slopewise.thresholds import get_thresholds

_COLUMNS_PER_PASS = 16
"""Terms are computed this many at a time, which bounds their memory."""


class ColumnLevelSums(NamedTuple):
    """The row count and the weighted sums of each level of one absorbed column."""

    labels: NDArray[Any]
    keys: KeyArray
    counts: IndexArray
    sums: FloatArray
    """Σ weight · (value − origin) by level: a row for each term and the target, then Σ weight."""


class LevelPairs(NamedTuple):
    """The contingency tables of two absorbed columns in coordinate format. Pairs may repeat."""

    row_indices: NDArray[Any]
    column_indices: NDArray[Any]
    totals: list[FloatArray]
    """The row count of each pair of levels and, for weighted rows, also its total weight."""


PairTables = dict[tuple[int, int], list[Any]]
"""For each pair of absorbed columns, a matrix of levels by levels for each of `LevelPairs.totals`.
A matrix is sparse unless enough of its entries are nonzero."""


class LevelSums:
    """An accumulator of partial sums, which are combined by level whenever their size doubles."""

    def __init__(
        self,
        batch: Batch,
        absorbed_columns: Iterable[str],
        columns: Iterable[Vector],
        origin: FloatArray,
        weights: Vector | None,
    ) -> None:
        """Sum each of the `columns`, less `origin`, by the levels of `absorbed_columns`."""
        labels, codes = zip(
            *(factorize_column(batch, name) for name in absorbed_columns), strict=True
        )
        pair_totals = [np.broadcast_to(1.0, len(batch))]
        if weights is not None:
            weights = as_dense(weights)
            pair_totals.append(weights.copy())

        sums = [np.empty((len(origin) + 1, len(column_labels))) for column_labels in labels]
        start = 0
        for arrays in batched(map(to_host, columns), _COLUMNS_PER_PASS, strict=False):
            stop = start + len(arrays)
            for level_sums, column_codes in zip(sums, codes, strict=True):
                level_count = level_sums.shape[1]
                part = sum_by_code(arrays, origin[start:stop], weights, column_codes, level_count)
                level_sums[start : stop + 1] = part.T  # The next part overwrites its Σ weight.
            start = stop

        column_sums = []
        for column_labels, column_codes, level_sums in zip(labels, codes, sums, strict=True):
            counts = level_sums[CONSTANT].astype(np.intp)
            if weights is not None:
                counts = np.bincount(column_codes, minlength=len(column_labels))
            keys = compute_level_keys(column_labels)
            column_sums.append(ColumnLevelSums(column_labels, keys, counts, level_sums))
        int32_codes = [column_codes.astype(np.int32) for column_codes in codes]
        level_pairs = {
            (i, j): LevelPairs(int32_codes[i], int32_codes[j], pair_totals)
            for i, j in combinations(range(len(codes)), 2)
        }
        self._parts = [(column_sums, level_pairs)]

    @classmethod
    def from_batch(cls, design: Design, batch: Batch, basis: AffineBasis) -> Self:
        """Sum the terms and the response of `batch`, less the basis's origin, by absorbed level."""
        columns = design.iter_terms_and_response(batch)
        weights = batch.numbers[design.weights] if design.weights else None
        with np.errstate(all="ignore"):  # non-finite values are reported after the pass
            return cls(batch, design.absorbed, columns, basis.origin, weights)

    def __add__(self, other: LevelSums) -> LevelSums:
        """Add `other` in place, and return this accumulator."""
        self._parts += other._parts
        sizes = [_count_entries(*part) for part in self._parts]
        if sum(sizes) > max(2 * sizes[0], get_thresholds().max_pending_level_cells):
            column_sums, tables = self.combine_parts()
            # Popping frees each table as soon as it is converted.
            level_pairs = {pair: _to_level_pairs(tables.pop(pair)) for pair in list(tables)}
            self._parts = [(column_sums, level_pairs)]
        return self

    def combine_parts(self) -> tuple[list[ColumnLevelSums], PairTables]:
        """Return each column's sums, sorted by key, and the pair tables. This empties `self`."""
        sums_by_part, pairs_by_part = zip(*self._parts, strict=True)
        self._parts = []
        parts_by_column = zip(*sums_by_part, strict=True)
        column_sums, index_maps = zip(
            *map_in_order(_merge_column_sums, parts_by_column), strict=True
        )

        def concatenate_indices(column: int, indices_by_part: list[Any]) -> NDArray[np.int32]:
            """Convert each part's level indices of `column` to merged indices, and join them."""
            return np.concatenate([*map(np.take, index_maps[column], indices_by_part, strict=True)])

        def build_tables(column_pair: tuple[int, int]) -> list[Any]:
            """Merge the `LevelPairs` of `column_pair`, removing them from the parts."""
            i, j = column_pair
            parts = [level_pairs.pop(column_pair) for level_pairs in pairs_by_part]
            row_indices = concatenate_indices(i, [part.row_indices for part in parts])
            column_indices = concatenate_indices(j, [part.column_indices for part in parts])
            shape = len(column_sums[i].keys), len(column_sums[j].keys)
            return [
                _build_pair_table(row_indices, column_indices, np.concatenate(totals), shape)
                for totals in zip(*(part.totals for part in parts), strict=True)
            ]

        column_pairs = list(pairs_by_part[0])
        tables = dict(zip(column_pairs, map_in_order(build_tables, column_pairs), strict=True))
        return list(column_sums), tables


def validate_level_count(level_count: int, term_count: int) -> None:
    """Raise `DataError` if the sums of `level_count` levels would exceed `max_level_sums`."""
    if level_count * (term_count + 2) > get_thresholds().max_level_sums:
        raise DataError(
            "{level_count:,} absorbed levels are too many for {term_count:,} terms. Absorb the "
            "categories among the terms too, or use fewer terms.",
            code="too_many_absorbed_levels",
            level_count=level_count,
            term_count=term_count,
        )


def _count_entries(
    column_sums: list[ColumnLevelSums], level_pairs: dict[tuple[int, int], LevelPairs]
) -> int:
    """Return the number of sums and level pairs that one part stores."""
    sum_count = sum(column.sums.size for column in column_sums)
    return sum_count + sum(len(pairs.row_indices) for pairs in level_pairs.values())


def _merge_column_sums(
    parts: Sequence[ColumnLevelSums],
) -> tuple[ColumnLevelSums, list[NDArray[np.int32]]]:
    """Return the merged `parts` of one column, and the merged index of each part's levels.

    Raises `DataError` if the result would have more than `max_level_sums` sums.
    """
    keys, codes = factorize_values(np.concatenate([part.keys for part in parts]))
    level_count, sums_per_level = len(keys), len(parts[0].sums)
    validate_level_count(level_count, sums_per_level - 2)
    part_labels = concatenate_levels([part.labels for part in parts])
    labels = np.empty(level_count, part_labels.dtype)
    labels[codes] = part_labels
    counts = np.zeros(level_count, np.intp)
    sums = np.zeros((sums_per_level, level_count))
    index_maps = np.split(codes, np.cumsum([len(part.keys) for part in parts[:-1]], dtype=np.intp))
    for part, indices in zip(parts, index_maps, strict=True):
        for total, values in zip((counts, *sums), (part.counts, *part.sums), strict=True):
            np.add.at(total, indices, values)
    merged = ColumnLevelSums(labels, keys, counts, sums)
    return merged, [indices.astype(np.int32) for indices in index_maps]


def _build_pair_table(
    row_indices: Any, column_indices: Any, totals: FloatArray, shape: tuple[int, int]
) -> Any:
    """Sum `totals` by coordinate into a matrix of `shape`, dense or CSR according to its fill."""
    row_count, column_count = shape
    size = row_count * column_count
    if size > 1.5 * len(totals):
        return csr_array((totals, (row_indices, column_indices)), shape)
    table = np.bincount(row_indices * np.intp(column_count) + column_indices, totals, size)
    table = table.reshape(shape)
    return table if np.count_nonzero(table) > size / 4 else csr_array(table)


def _to_level_pairs(tables: list[Any]) -> LevelPairs:
    """Convert `tables`, which have the same nonzero pattern, to coordinate format."""
    coo_tables = [coo_array(table) for table in tables]
    return LevelPairs(coo_tables[0].row, coo_tables[0].col, [table.data for table in coo_tables])
