"""The graph in which rows connect absorbed levels: its redundant effects and singleton rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from slopewise.fixed_effects.projection import LevelEquations
from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray
from slopewise.linalg.hashing import hash_integers

PairCounts = Mapping[tuple[int, int], Any]
"""For each pair of absorbed columns, the matrix of row counts by pair of levels."""

_MAX_EXACT_LEVELS = 1_000
_MAX_EXACT_FLOPS = 2**24


class Connectivity(NamedTuple):
    """The rank and the null space of the level indicators."""

    rank: int
    component_count: int
    """The largest number of connected components in the level graph of any two columns."""
    null_vectors: list[FloatArray] | None
    """Each column's `LevelIndex.null_vector`. None if every combination of levels is identified."""


def compute_connectivity(
    level_counts: list[int], pair_counts: PairCounts, equations: LevelEquations
) -> Connectivity:
    """Return the connectivity of absorbed columns that have `level_counts` levels.

    Each connected component of two columns' levels makes one effect redundant (Abowd et al., 2002).
    Three or more columns can have further redundancies, which are found only in a small system.
    """
    column_count, total_level_count = len(level_counts), sum(level_counts)
    component_counts = np.zeros((column_count, column_count))
    null_vectors = [np.zeros(level_count) for level_count in level_counts]
    for seed, ((i, j), table) in enumerate(pair_counts.items()):
        component_counts[i, j], component_labels = _find_components(table)
        if component_counts[i, j] > 1:
            # Add a random number per component to column i, and subtract it from column j.
            shifts = _draw_uniform(seed, component_labels)
            null_vectors[i] += shifts[: level_counts[i]]
            null_vectors[j] -= shifts[level_counts[i] :]
    # A maximum spanning tree over the columns counts no redundancy twice.
    redundant_count = -int(minimum_spanning_tree(-component_counts).sum())
    rank = total_level_count - redundant_count
    max_component_count = int(component_counts.max(initial=1))

    is_small = total_level_count - max(level_counts) <= _MAX_EXACT_LEVELS
    if column_count > 2 and is_small and equations.complement_flops <= _MAX_EXACT_FLOPS:
        null_space = _compute_null_space(equations)
        nullity = null_space.shape[1]
        if nullity > redundant_count:
            coefficients = _draw_uniform(0, np.arange(nullity))
            null_vector = null_space / np.abs(null_space).max(axis=0) @ coefficients
            null_vectors = equations.expand_null_vector(null_vector)
            return Connectivity(total_level_count - nullity, max_component_count, null_vectors)
    if max_component_count > 1:
        return Connectivity(rank, max_component_count, null_vectors)
    return Connectivity(rank, max_component_count, None)


def _compute_null_space(equations: LevelEquations) -> FloatArray:
    """Return a matrix whose columns span the null space of the Schur complement."""
    root_weights = equations.other_weights**0.5
    eigenvalues, eigenvectors = np.linalg.eigh(
        equations.schur_complement.toarray() / root_weights / root_weights[:, None]
    )
    return np.asarray(eigenvectors[:, eigenvalues <= 1e-12] / root_weights[:, None])


def _draw_uniform(seed: int, keys: IndexArray) -> FloatArray:
    """Hash each of `keys` to a pseudorandom number between 0 and 1."""
    return hash_integers(seed, keys.astype(np.uint64)) / 2.0**64


def _find_components(table: Any) -> tuple[int, IndexArray]:
    """Return the component count and labels of the bipartite graph of `table`.

    The nodes are the table's rows, then its columns. A connected graph's labels may be empty.
    """
    row_count, column_count = table.shape
    # In most panels, a few steps of breadth-first search from one level reach all the others.
    reached_columns = np.eye(1, column_count)[0]
    for _ in range(3):
        reached_columns = np.sign(table.T @ (table @ reached_columns))
        if reached_columns.all():
            return 1, np.zeros(0, np.intp)
    table = csr_array(table)
    node_count = row_count + column_count
    indptr = np.append(table.indptr, np.full(column_count, table.nnz))
    graph = csr_array((table.data, table.indices + row_count, indptr), (node_count, node_count))
    component_count, labels = connected_components(graph, directed=False)
    return component_count, labels


def find_singletons(
    row_counts: list[IndexArray], pair_counts: PairCounts
) -> tuple[int, list[BoolArray] | None]:
    """Repeatedly remove the rows that are alone in a level, given each column's `row_counts`.

    Return the number of removed rows and, unless it is 0, each column's mask of emptied levels.
    """
    candidate_levels = [np.flatnonzero(counts == 1) for counts in row_counts]
    if not any(map(len, candidate_levels)):
        return 0, None
    remaining_counts = [counts.copy() for counts in row_counts]
    # For each level of column i, `code_sums[i, j]` is the sum of its rows' codes in column j. When
    # one row remains, the sums are that row's codes, so the rows need not be read again.
    code_sums = {}
    for (i, j), table in pair_counts.items():
        integer_table = table.astype(np.intp)
        code_sums[i, j] = integer_table @ np.arange(len(row_counts[j]))
        code_sums[j, i] = np.arange(len(row_counts[i])) @ integer_table
    columns = range(len(row_counts))
    while any(map(len, candidate_levels)):
        for column in columns:
            candidates = candidate_levels[column]
            levels = np.unique(candidates[remaining_counts[column][candidates] == 1])
            removed_codes = [
                levels if j == column else code_sums[column, j][levels] for j in columns
            ]
            for i, j in code_sums:
                np.subtract.at(code_sums[i, j], removed_codes[i], removed_codes[j])
            for j in columns:
                np.subtract.at(remaining_counts[j], removed_codes[j], 1)
                if j == column:
                    candidate_levels[j] = levels[:0]
                else:
                    candidate_levels[j] = np.append(candidate_levels[j], removed_codes[j])
    singleton_count = int(row_counts[0].sum() - remaining_counts[0].sum())
    return singleton_count, [counts == 0 for counts in remaining_counts]
