"""The first pass of a grouped fit. It plans one design for all rows, and accumulates each group."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slopewise.dataset import validation
from slopewise.dataset.row_counts import RowCounts
from slopewise.dataset.row_filter import FilteredBatch, RowFilter
from slopewise.dataset.rows import StreamingDataset
from slopewise.dataset.scan import PassResult, Scan
from slopewise.dataset.scan_plan import ScanPlan
from slopewise.formula.design import Design
from slopewise.io.batch import Batch
from slopewise.linalg.arrays import Vector, as_dense
from slopewise.linalg.columnar import ColumnarMatrix
from slopewise.linalg.dataset import Block
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.gram import AffineBasis
from slopewise.linalg.group_moments import WeightedColumns
from slopewise.model.grouped.keys import BatchGroups, select_columns
from slopewise.options import DEFAULTS, FitOptions
from slopewise.pipeline.grouped.totals import (
    GroupedRows,
    GroupTotals,
    merge_totals,
    reduce_rows,
    to_totals,
)
from slopewise.thresholds import get_thresholds

_BATCHED_OPTIONS = frozenset([
    *("target", "features", "formula", "degree", "no_intercept", "categorical", "baseline"),
    *("weights", "missing", "solver", "scale", "scale_target", "ridge", "errors", "robust"),
    *("seed", "scheduler"),
])  # fmt: skip
"""Any other option that is set makes each group a separate fit."""
_MAX_BATCHED_TERMS = 250
"""With more, the overhead of a separate fit is negligible."""
_SEPARATE_MODEL_CELLS = 2**10


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupScan(Scan):
    """A scan that has `totals` in place of a Gram matrix."""

    totals: GroupTotals
    basis: AffineBasis | None
    """The basis of all rows, which gives their resolution. None if groups are fitted separately."""


@dataclass(eq=False)
class GroupScanPlan(ScanPlan):
    """Plans as for any fit, but accumulates by the groups of `by`."""

    by: tuple[str, ...] = ()
    basis: AffineBasis | None = None

    def _run_pass(self, dataset: StreamingDataset) -> PassResult:
        self.basis = self._choose_basis() if self._can_solve_together() else None
        settings = _PassSettings(self.by, self.planner.screening.tracked_columns, bool(self.basis))
        visit = partial(_scan_batch, settings)
        result: PassResult | None = dataset.reduce_batches(visit, _merge_results)
        if result is None or not dataset.row_filter.is_complete:
            return result or PassResult(RowCounts())
        # The pass assumed that no value is missing, and that no label has spelling variants.
        totals = to_totals(result.folds)
        is_finite = self.basis is not None and totals.moments[0].is_finite
        has_text = any(levels.dtype.kind == "O" for levels in totals.levels)
        return result._replace(folds=totals, is_finite=is_finite and not has_text)

    def _must_check_groups(self) -> bool:
        """Integer labels need no check, since a missing one shows as a level that is text."""
        labels = [self.head.labels.get(name) for name in self.row_filter.group_columns]
        are_integers = all(column and column.has_integer_levels for column in labels)
        return not (are_integers and self._can_solve_together())

    def _build_scan(self, row_filter: RowFilter, result: PassResult) -> GroupScan:
        planner, row_counts = self.planner, result.row_counts
        row_filter = replace(row_filter, is_complete=not row_counts.missing_counts)
        dataset = StreamingDataset(planner.table, row_filter)
        validation.validate_rows(dataset, row_counts, planner.options)
        return GroupScan(
            *(planner.design_spec, dataset, row_counts, self.excluded_columns, self.head, {}),
            totals=to_totals(result.folds),
            basis=self.basis,
        )

    def _can_solve_together(self) -> bool:
        """Return whether each group's fit follows from its Gram matrix in the shared design."""
        options, spec = self.planner.options, self.planner.design_spec
        other_options = {field.name for field in fields(FitOptions)} - _BATCHED_OPTIONS
        max_terms = min(_MAX_BATCHED_TERMS, get_thresholds().max_gram_terms)
        return not (
            any(getattr(options, name) != getattr(DEFAULTS, name) for name in other_options)
            or options.requests_descent
            or options.selects_strength
            or options.requested_covariance == "hac"
            or options.imputes_missing  # These two are learned from each group's own rows.
            or spec.required_quantiles
            or len(self.row_filter.design.terms) > max_terms
        )


class _PassSettings(NamedTuple):
    by: tuple[str, ...]
    tracked_columns: frozenset[str]
    has_moments: bool


def list_bounded_columns(design: Design) -> list[str]:
    """Return the columns whose range a model records, but which are not in its Gram matrix."""
    names = [name for name in design.numeric_inputs if name not in design.column_term_indices]
    return names if design.is_target_untransformed else [*names, design.target]


def list_block_arrays(block: Block) -> list[Vector]:
    """Return host arrays whose columns are the terms and the target, if possible uncopied."""
    block = block.to_host()
    if isinstance(block.x, ColumnarMatrix):
        return [*block.x.columns, block.y]
    return [block.x.array if isinstance(block.x, DenseMatrix) else block.x.to_dense(), block.y]


def iter_dense_parts(design: Design, batch: Batch) -> Iterator[Batch]:
    """Yield `batch` in slices whose dense design matrices take little memory."""
    if not design.levels:
        yield batch
        return
    step = max(2**20 // (len(design.terms) + 1), 16)
    for start in range(0, max(len(batch), 1), step):
        yield batch.take_rows(slice(start, start + step))


def _scan_batch(
    settings: _PassSettings, row_filter: RowFilter, filtered: FilteredBatch
) -> PassResult:
    """Count and accumulate one batch. The result's `folds` are its `PartialTotals`."""
    design, batch = row_filter.design, filtered.usable
    row_counts = RowCounts.from_batch(row_filter, filtered, batch, settings.tracked_columns)
    # A level that the design lacks will force another pass, so accumulating would be wasted.
    if not design.contains_levels(row_counts.training_levels):
        return PassResult(row_counts)
    is_computed = not design.is_identity or bool(design.transform or design.derived)
    may_be_undefined = is_computed and not settings.has_moments
    totals = None
    dropped_levels = _find_dropped_levels(settings.by, row_filter, filtered)
    for part in iter_dense_parts(design, batch):
        rows = GroupedRows(BatchGroups.from_batch(part, settings.by), ())
        if settings.has_moments:
            rows = _add_columns(rows, row_filter, part)
            may_be_undefined |= is_computed and not all(
                np.isfinite(array).all() for array in rows.column_sets[0].arrays
            )
        else:
            rows = rows._replace(extra_cells=_SEPARATE_MODEL_CELLS + len(design.terms) ** 2)
        totals = merge_totals(totals, reduce_rows(rows._replace(dropped_levels=dropped_levels)))
    if may_be_undefined:
        row_counts.undefined_counts = design.count_undefined(batch)
    return PassResult(row_counts, folds=totals)


def _add_columns(rows: GroupedRows, row_filter: RowFilter, batch: Batch) -> GroupedRows:
    """Return `rows` with the data columns of `batch`, its other numbers, and its level codes.

    The other numbers are those of `list_bounded_columns`, and then any log weights.
    """
    design, block = row_filter.design, row_filter.build_block(batch).to_host()
    column_sets = [WeightedColumns(list_block_arrays(block), block.weights)]
    other_columns = [as_dense(batch.numbers[name]) for name in list_bounded_columns(design)]
    if block.weights is not None:
        other_columns.append(np.log(block.weights, dtype=np.float64))
    if other_columns:
        column_sets.append(WeightedColumns(other_columns))
    level_codes, level_count = [], 0
    for name, levels in design.levels.items():
        level_codes.append(design.encode_levels(batch, name) + level_count)
        level_count += len(levels)
    return rows._replace(column_sets=column_sets, level_codes=level_codes, level_count=level_count)


def _find_dropped_levels(
    by: tuple[str, ...], row_filter: RowFilter, filtered: FilteredBatch
) -> list[Any] | None:
    """Return the `BatchGroups.levels` of all rows that have a group, if any row was dropped."""
    raw = filtered.raw
    if len(filtered.usable) == len(raw):
        return None
    batch = select_columns(raw, by)
    if masks := [filtered.missing_masks[name] for name in by if name in filtered.missing_masks]:
        batch = batch.take_rows(np.flatnonzero(~np.any(masks, axis=0)))
    spellings = {name: variants for name, variants in row_filter.spellings.items() if name in by}
    return BatchGroups.from_batch(batch.merge_spellings(spellings), by).levels


def _merge_results(earlier: PassResult, later: PassResult) -> PassResult:
    row_counts = earlier.row_counts.merge(later.row_counts)
    return PassResult(row_counts, folds=merge_totals(earlier.folds, later.folds))
