"""One pass for several targets, which gives each of them the `Scan` of a separate fit.

The table is scanned for a placeholder target of zeros, so that no target drops a row. The same pass
sums each target's products with the features. A target with missing values gets Gram statistics of
its own rows, but only in the batches where it has them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from slopewise.dataset.row_counts import RowCounts
from slopewise.dataset.row_filter import FilteredBatch, RowFilter, TableBlock
from slopewise.dataset.rows import StreamingDataset
from slopewise.dataset.scan import PassResult, Scan, scan_batch
from slopewise.dataset.scan_plan import FitScope, ScanPlan
from slopewise.dataset.validation import MAX_MAGNITUDE, validate_group_counts
from slopewise.formula.design import Design
from slopewise.io.batch import Batch, MatrixColumns
from slopewise.io.table import Table
from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray, to_host
from slopewise.linalg.fold_grams import FoldGrams
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.linalg.target_sums import TargetSums, compute_gram_and_target_sums
from slopewise.options import FitOptions

_MAX_DENSIFIED_TERMS = 64
"""With more terms, sparse or coded rows are summed faster in their own storage, for each target."""
_MAX_OWN_GRAM_CELLS = 2**24
"""Bounds the targets' own Gram matrices in one batch. The other targets are scanned separately."""


class TargetReader(NamedTuple):
    """Finds the targets' values for the rows of a batch."""

    names: tuple[str, ...]
    matrix: Any = None
    """All targets as one NumPy matrix, indexed by row number. If None, each batch holds them."""

    def read_arrays(self, batch: Batch, indices: IndexArray | None = None) -> list[FloatArray]:
        """Return the targets at `indices`, or all: as one matrix, or as a vector for each."""
        if self.matrix is None:
            names = self.names if indices is None else [self.names[index] for index in indices]
            return [to_host(batch.numbers[name]) for name in names]
        rows = self.matrix[_get_row_indices(batch)]
        return [rows if indices is None or len(indices) == len(self.names) else rows[:, indices]]

    def read_column(self, batch: Batch, index: int) -> FloatArray:
        if self.matrix is None:
            return np.asarray(to_host(batch.numbers[self.names[index]]))
        return np.asarray(self.matrix[_get_row_indices(batch), index])


class RowSummary(NamedTuple):
    """The statistics and the counts of some training rows."""

    gram: GramStatistics
    row_counts: RowCounts

    def merge(self, later: RowSummary) -> RowSummary:
        row_counts = RowCounts().merge(self.row_counts).merge(later.row_counts)
        return RowSummary(self.gram + later.gram, row_counts)


@dataclass(frozen=True, eq=False)
class TargetStatistics:
    """The mergeable result of the pass."""

    shared: RowSummary
    sums: TargetSums
    own: dict[int, RowSummary | None]
    """By index, the targets that `sums` does not describe. None for one that has no row."""
    skipped: frozenset[int] = frozenset()
    """The targets that were not summed, for lack of memory."""

    def build_summary(self, index: int) -> RowSummary | None:
        """Return the summary of the rows of the target at `index`, or None if it has none."""
        if index in self.own:
            return self.own[index]
        return self.shared._replace(gram=self.sums.build_gram(self.shared.gram, index))

    def __add__(self, later: TargetStatistics) -> TargetStatistics:
        own: dict[int, RowSummary | None] = {}
        indices = sorted((self.own.keys() | later.own.keys()) - self.skipped - later.skipped)
        max_count = _MAX_OWN_GRAM_CELLS // self.shared.gram.moments.size
        for index in indices[:max_count]:
            first, second = self.build_summary(index), later.build_summary(index)
            own[index] = first.merge(second) if first and second else first or second
        skipped = self.skipped.union(later.skipped, indices[max_count:])
        with np.errstate(all="ignore"):
            shared = self.shared.merge(later.shared)
        return TargetStatistics(shared, self.sums + later.sums, own, skipped)

    def find_shared_targets(self) -> BoolArray:
        """Return a mask of the targets that `sums` describes, and whose magnitudes are valid."""
        magnitudes = np.maximum(-self.sums.low, self.sums.high)
        mask = (magnitudes == 0) | (magnitudes >= 1 / MAX_MAGNITUDE) & (magnitudes <= MAX_MAGNITUDE)
        mask[[*self.own, *self.skipped]] = False
        return np.asarray(mask)


@dataclass(frozen=True, kw_only=True, eq=False)
class SharedScan(Scan):
    """The scan for the placeholder, with the statistics of every target."""

    statistics: TargetStatistics | None
    """None if the table is too wide for a Gram matrix."""


@dataclass(kw_only=True, eq=False)
class SharedScanPlan(ScanPlan):
    """Plans as for any fit, and also sums the targets of `reader` in each pass."""

    reader: TargetReader
    statistics: TargetStatistics | None = None

    @classmethod
    def from_reader(
        cls, reader: TargetReader, table: Table, options: FitOptions, scope: FitScope
    ) -> Self:
        return cls(**vars(ScanPlan.from_head(table, options, scope)), reader=reader)

    def _run_pass(self, dataset: StreamingDataset) -> PassResult:
        basis, tracked_columns = self._choose_basis(), self.planner.screening.tracked_columns
        validate_group_counts(dataset, self.planner.design_spec.covariance_columns)
        scan = partial(scan_batch, basis, tracked_columns, dataset.table.row_count or 0)
        visit = partial(_scan_targets, scan, self.reader, _estimate_origins(self.head, self.reader))
        totals = dataset.reduce_batches(visit, _merge_results)
        result, self.statistics = totals or (PassResult(RowCounts()), None)
        return result

    def _build_scan(self, row_filter: RowFilter, result: PassResult) -> SharedScan:
        scan = super()._build_scan(row_filter, result)
        values = (getattr(scan, field.name) for field in fields(scan))
        return SharedScan(*values, statistics=self.statistics)


type _BatchResult = tuple[PassResult, TargetStatistics | None]


def _scan_targets(
    scan: Callable[..., PassResult],
    reader: TargetReader,
    origins: FloatArray,
    row_filter: RowFilter,
    filtered: FilteredBatch,
) -> _BatchResult:
    """Scan one batch for the placeholder, and sum its targets wherever that sums the features."""
    computed: list[tuple[TableBlock, GramStatistics, TargetSums]] = []

    def compute_grams(basis: AffineBasis, *_arguments: object) -> FoldGrams:
        block = row_filter.build_block(filtered.usable).to_host()
        computed.append((block, *_sum_block(reader, origins, block, basis)))
        return {0: computed[0][1]}

    result = scan(row_filter, filtered, compute_grams)
    if not (computed and result.is_finite):
        return result, None
    [(block, gram, sums)] = computed
    counts = RowCounts().merge(result.row_counts)  # a copy, since the scan merges in place
    indices = np.flatnonzero(~np.isfinite([sums.low, sums.high]).all(axis=0)).tolist()
    max_count = _MAX_OWN_GRAM_CELLS // gram.moments.size
    own = {}
    for index in indices[:max_count]:
        basis = AffineBasis.from_origin(gram.basis.x_origin, origins[index], gram.basis.resolution)
        y = reader.read_column(block.batch, index)
        own[index] = _summarize_present_rows(row_filter, block, y, basis, counts)
    skipped = frozenset(indices[max_count:])
    return result, TargetStatistics(RowSummary(gram, counts), sums, own, skipped)


def _merge_results(earlier: _BatchResult, later: _BatchResult) -> _BatchResult:
    first, second = earlier[1], later[1]
    return earlier[0].merge(later[0]), first + second if first and second else first or second


def _estimate_origins(head: Batch, reader: TargetReader) -> FloatArray:
    """Return a median of each target among some rows of `head`, or 0 if it has no value there."""
    head = head.take_rows(slice(0, None, len(head) // 32 or 1))
    values = np.column_stack(reader.read_arrays(head)).astype(np.float64)
    is_finite = np.isfinite(values)
    ordered = np.sort(np.vstack([np.where(is_finite, values, np.nan), [np.nan] * len(values.T)]), 0)
    medians = ordered[is_finite.sum(axis=0) // 2, np.arange(len(reader.names))]
    return np.asarray(np.nan_to_num(medians))


def _sum_block(
    reader: TargetReader, origins: FloatArray, block: TableBlock, basis: AffineBasis
) -> tuple[GramStatistics, TargetSums]:
    """Return the statistics of the features, and the sums of the targets, or else unknown sums."""
    is_compressed = block.x.is_sparse or block.design.block_encodings
    if is_compressed and block.x.shape[1] > _MAX_DENSIFIED_TERMS:
        gram, unknown = block.compute_gram(basis), np.full(len(origins), np.nan)
        products = np.zeros((len(origins), len(gram.moments)))
        return gram, TargetSums(origins, products, unknown, unknown)
    arrays = reader.read_arrays(block.batch)
    return compute_gram_and_target_sums(block.x, arrays, block.weights, basis, origins)


def _summarize_present_rows(
    row_filter: RowFilter, block: TableBlock, y: FloatArray, basis: AffineBasis, counts: RowCounts
) -> RowSummary | None:
    """Summarize the rows of `block` in which `y` is finite. `counts` are those of all its rows."""
    row_indices = np.flatnonzero(np.isfinite(y))
    if not len(row_indices):
        return None
    if len(row_indices) < len(y):
        batch, y = block.batch.take_rows(row_indices), y[row_indices]
        counts = RowCounts.from_batch(row_filter, FilteredBatch(batch, {}, batch, 0, 0), batch, ())
        block = row_filter.build_block(batch).to_host()
    return RowSummary(block.x.compute_gram(y, block.weights, basis), counts)


def sum_target_residuals(
    scan: Scan,
    reader: TargetReader,
    indices: IndexArray,
    anchor_values: FloatArray,
    slopes: FloatArray,
) -> TargetSums:
    """Sum the residuals of the targets at `indices`, in one pass over the rows of `scan`."""
    assert isinstance(scan.gram, GramStatistics)
    x_origin = scan.gram.basis.x_origin
    return scan.dataset.reduce(
        partial(_sum_block_residuals, reader, indices, x_origin, anchor_values, slopes)
    )


def _sum_block_residuals(
    reader: TargetReader,
    indices: IndexArray,
    x_origin: FloatArray,
    anchor_values: FloatArray,
    slopes: FloatArray,
    block: TableBlock,
) -> TargetSums:
    arrays, block = reader.read_arrays(block.batch, indices), block.to_host()
    return TargetSums.from_rows(block.x, arrays, block.weights, x_origin, anchor_values, slopes)


def build_target_scan(
    scan: SharedScan, table: Table, reader: TargetReader, index: int
) -> Scan | None:
    """Return the scan of `table` for the target at `index`, derived from the shared `scan`.

    Return None if that target's missing values would change the design, or leave too few rows.
    """
    statistics = scan.statistics
    assert statistics
    if index in statistics.skipped or not (summary := statistics.build_summary(index)):
        return None
    name, row_filter, spec = reader.names[index], scan.dataset.row_filter, scan.design_spec
    design, placeholder, row_counts = row_filter.design, spec.target, scan.row_counts
    y = reader.read_column(scan.sample, index)
    sample = _replace_target(scan.sample, {*reader.names, placeholder}, name, y)
    row_counts = replace(row_counts, missing_counts=_omit_keys(row_counts.missing_counts, reader))
    if missing_count := row_counts.training_count - summary.gram.count:
        level_row_counts = _count_level_rows(design, summary.row_counts)
        depends_on_rows = spec.required_quantiles or design.imputed_values or design.fills_levels
        lacks_level = any(0 in counts for counts in level_row_counts.values())
        if depends_on_rows or lacks_level or summary.gram.count < 2:
            return None
        design = replace(design, level_row_counts=level_row_counts)
        sample = sample.take_rows(np.flatnonzero(np.isfinite(y)))
        missing_counts = row_counts.missing_counts | {name: missing_count}
        row_counts = replace(summary.row_counts, missing_counts=missing_counts)

    def rename_target[V](by_column: Mapping[str, V]) -> dict[str, V]:
        return {name if key == placeholder else key: value for key, value in by_column.items()}

    schema = table.get_schema([*design.inputs, name, *filter(None, [design.weights])])
    row_filter = replace(
        row_filter,
        design=replace(design, target=name, schema=schema),
        column_types=rename_target(row_filter.column_types),
        required_columns=row_filter.required_columns - {placeholder} | {name},
        is_complete=not row_counts.missing_counts,
    )
    column_types = rename_target(spec.column_types)
    spec = spec._replace(
        response=replace(spec.response, target=name),
        column_types={key: column_types[key] for key in table.column_names if key in column_types},
    )
    dataset = StreamingDataset(table, row_filter)
    return Scan(spec, dataset, row_counts, scan.excluded_columns, sample, {0: summary.gram})


def _omit_keys(counts: dict[str, int], reader: TargetReader) -> dict[str, int]:
    return {name: count for name, count in counts.items() if name not in reader.names}


def _count_level_rows(design: Design, row_counts: RowCounts) -> dict[str, tuple[int, ...]]:
    """Return `design.level_row_counts` for the training rows of `row_counts`."""
    counts_by_column = {}
    for name in design.level_row_counts:
        counts, variants = dict.fromkeys(design.levels[name], 0), design.spellings.get(name, {})
        for spelling, count in row_counts.training_levels[name].items():
            counts[variants.get(spelling, spelling)] += count
        counts_by_column[name] = tuple(counts.values())
    return counts_by_column


def _replace_target(batch: Batch, removed: set[str], name: str, values: FloatArray) -> Batch:
    """Return `batch` without the columns `removed`, and with the column `name` of `values`."""
    numbers = batch.numbers
    vectors = numbers.vectors if isinstance(numbers, MatrixColumns) else numbers
    vectors = {key: vectors[key] for key in vectors if key not in removed} | {name: values}
    if isinstance(numbers, MatrixColumns):
        return replace(batch, numbers=replace(numbers, vectors=vectors))
    return replace(batch, numbers=vectors)


def _get_row_indices(batch: Batch) -> Any:
    """Return the indices of the rows of `batch` in its matrix: a slice if they are a range."""
    numbers = batch.row_numbers
    if isinstance(numbers, range):
        return slice(numbers.start - 1, numbers.stop - 1, numbers.step)
    return numbers - 1
