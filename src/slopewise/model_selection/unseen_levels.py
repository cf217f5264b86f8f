"""Levels that occur in only one fold, and are therefore unseen by the fit to the other folds."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from slopewise.dataset.row_filter import FilteredBatch, RowFilter
from slopewise.dataset.rows import StreamingDataset
from slopewise.dataset.split import group_rows_by_fold
from slopewise.formula.design import Design
from slopewise.formula.terms import get_term_factors
from slopewise.formula.terms.category import LevelIndicator
from slopewise.io.batch import Batch
from slopewise.linalg.arrays import IndexArray
from slopewise.linalg.dataset import merge_by_key

_FoldLevelCounts = dict[tuple[str, int], Counter[str]]
"""The row count of each spelling of a level, keyed by column and fold."""


class UnseenLevels(NamedTuple):
    """How the design of a fold's complement differs from the design of all rows."""

    remaining_term_indices: IndexArray
    """The indices of the terms that the complement's design still has."""
    replacements: dict[str, dict[str, str]]
    """For each column, maps each spelling of an unseen level to the most frequent seen level."""
    is_baseline_unseen: bool

    def replace_levels(self, batch: Batch) -> Batch:
        """Return `batch` with `replacements` applied to its labels."""
        labels = {
            column: batch.labels[column].merge_spellings(replacements)
            for column, replacements in self.replacements.items()
        }
        return replace(batch, labels={**batch.labels, **labels})


def find_unseen_levels_by_fold(
    dataset: StreamingDataset, folds: list[int]
) -> dict[int, UnseenLevels]:
    """Return the unseen levels of each of `folds`. This takes one pass over `dataset`."""
    design = dataset.design
    fold_counts: _FoldLevelCounts = dataset.reduce_batches(
        partial(_count_levels_by_fold, design.categories), merge_by_key
    )
    total_counts: dict[str, Counter[str]] = {column: Counter() for column in design.categories}
    for (column, _), counts in fold_counts.items():
        total_counts[column].update(counts)
    unseen_by_fold = {}
    for fold in folds:
        held_out_counts = {column: fold_counts[column, fold] for column in total_counts}
        unseen_by_fold[fold] = _find_unseen_levels(design, total_counts, held_out_counts)
    return unseen_by_fold


def _find_unseen_levels(
    design: Design, total_counts: dict[str, Counter[str]], held_out_counts: dict[str, Counter[str]]
) -> UnseenLevels:
    """Find the levels whose rows are all held out, from each column's row counts by spelling."""
    replacements = {}
    dropped_indicators: set[LevelIndicator] = set()
    is_baseline_unseen = False
    for column, counts in total_counts.items():
        training_counts = counts - held_out_counts[column]
        levels, codes = design.levels[column], design.build_code_mapping(column)
        seen_codes = {codes[spelling] for spelling in training_counts}
        unseen_spellings = [spelling for spelling in counts if codes[spelling] not in seen_codes]
        most_frequent = max(sorted(training_counts), key=training_counts.__getitem__)
        replacements[column] = dict.fromkeys(unseen_spellings, most_frequent)
        dropped_indicators.update(
            LevelIndicator(column, levels[codes[spelling]], has_baseline)
            for spelling in unseen_spellings
            for has_baseline in (True, False)
        )
        # The first seen level is the complement's baseline, so it has no indicator.
        dropped_indicators.add(LevelIndicator(column, levels[min(seen_codes)]))
        is_baseline_unseen |= 0 not in seen_codes
    remaining_indices = [
        index
        for index, term in enumerate(design.terms)
        if dropped_indicators.isdisjoint(get_term_factors(term))
    ]
    return UnseenLevels(np.array(remaining_indices, np.intp), replacements, is_baseline_unseen)


def _count_levels_by_fold(
    columns: tuple[str, ...], row_filter: RowFilter, filtered: FilteredBatch
) -> _FoldLevelCounts:
    """Count the levels of `columns` in each fold of one batch."""
    labels = row_filter.select_rows(filtered).labels
    counts = {}
    for fold, row_indices in group_rows_by_fold(row_filter.assign_folds(filtered)).items():
        for column in columns:
            fold_labels = labels[column].take_rows(row_indices)
            counts[column, fold] = Counter(fold_labels.count_levels())
    return counts
