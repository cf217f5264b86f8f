"""The first pass over a table, which counts its rows, samples them and accumulates their Gram."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from slopewise.dataset.request import DesignSpec
from slopewise.dataset.row_counts import RowCounts
from slopewise.dataset.row_filter import FilteredBatch, RowFilter
from slopewise.dataset.rows import StreamingDataset, compute_batch_grams, merge_fold_grams
from slopewise.dataset.sample import RowSample, compute_sample_size
from slopewise.fixed_effects.within import Absorption, WithinTransform
from slopewise.io.batch import Batch
from slopewise.linalg.fold_grams import FoldGrams, merge_folds
from slopewise.linalg.gram import AffineBasis, DiagonalGram, GramStatistics
lazy from slopewise.fixed_effects.absorption import absorb_fixed_effects
lazy from slopewise.fixed_effects.level_sums import LevelSums

type _OptionalLevelSums = LevelSums | None  # an alias defers the import


@dataclass(frozen=True, eq=False)
class Scan:
    """What the first pass found. With fixed effects, `dataset` and `folds` are the within rows."""

    design_spec: DesignSpec
    dataset: StreamingDataset
    row_counts: RowCounts
    excluded_columns: dict[str, str]
    """The candidate features that were not used, each with the reason."""
    sample: Batch
    folds: Mapping[int, GramStatistics | DiagonalGram]
    absorption: Absorption | None = None

    @cached_property
    def gram(self) -> GramStatistics | DiagonalGram:
        return merge_folds(self.folds)

    def get_raw_gram[G](self, gram: G) -> GramStatistics | G:
        """Return the statistics from before absorption or, without fixed effects, `gram`."""
        return self.absorption.raw_gram if self.absorption else gram

    def absorb_effects(self, level_sums: LevelSums) -> Scan:
        """Return the scan of the within rows, which any least-squares solver can fit."""

        def build_dataset(within: WithinTransform) -> StreamingDataset:
            return replace(self.dataset, row_filter=replace(self.dataset.row_filter, within=within))

        assert isinstance(self.gram, GramStatistics)
        within, gram, absorption = absorb_fixed_effects(
            self.dataset.design, self.gram, level_sums, build_dataset
        )
        return replace(self, dataset=build_dataset(within), folds={0: gram}, absorption=absorption)


class PassResult(NamedTuple):
    """The mergeable result of a pass. It has only `row_counts` if no row could be accumulated."""

    row_counts: RowCounts
    sample: RowSample | None = None
    folds: Any = None
    is_finite: bool = True
    level_sums: _OptionalLevelSums = None

    def merge(self, later: PassResult) -> PassResult:
        row_counts = self.row_counts.merge(later.row_counts)
        if self.sample is None or later.sample is None:
            return (later if self.sample is None else self)._replace(row_counts=row_counts)
        return PassResult(
            row_counts,
            self.sample + later.sample,
            merge_fold_grams(self.folds, later.folds),
            self.is_finite and later.is_finite,
            self.level_sums and later.level_sums and self.level_sums + later.level_sums,
        )


def run_pass(
    dataset: StreamingDataset, basis: AffineBasis | None, tracked_columns: Collection[str]
) -> PassResult:
    """Read every row once. Without a `basis`, only the Gram matrix's diagonal is accumulated."""
    visit = partial(scan_batch, basis, tracked_columns, dataset.table.row_count or 0)
    return dataset.reduce_batches(visit, PassResult.merge) or PassResult(RowCounts())


def scan_batch(
    basis: AffineBasis | None,
    tracked_columns: Collection[str],
    table_row_count: int,
    row_filter: RowFilter,
    filtered: FilteredBatch,
    compute_grams: Callable[..., FoldGrams] = compute_batch_grams,
) -> PassResult:
    """Count, sample and accumulate one batch."""
    design, batch = row_filter.design, row_filter.select_rows(filtered)
    row_counts = RowCounts.from_batch(row_filter, filtered, batch, tracked_columns)
    result = PassResult(row_counts)
    # A level that the design lacks will force another pass, so accumulating would be wasted.
    if len(batch) and design.contains_levels(row_counts.training_levels):
        folds: Mapping[int, GramStatistics | DiagonalGram]
        level_sums = None
        if basis is None:
            block = row_filter.build_block(batch).to_host()
            folds = {0: DiagonalGram(block.x.compute_column_statistics(block.y, block.weights))}
        else:
            folds = compute_grams(basis, row_filter, filtered, batch)
            if design.absorbed:
                level_sums = LevelSums.from_batch(design, batch, basis)
        is_finite = all(np.isfinite((gram.low, gram.high)).all() for gram in folds.values())
        min_row_count = max(table_row_count, filtered.start + len(batch))
        sample_size, seed = compute_sample_size(len(design.terms)), row_filter.split.seed
        sample = RowSample.from_batch(batch, filtered.start, min_row_count, sample_size, seed)
        result = PassResult(row_counts, sample, folds, is_finite, level_sums)
    if row_filter.split.holds_out or not result.is_finite:
        row_counts.undefined_counts = design.count_undefined(filtered.usable)
    return result
