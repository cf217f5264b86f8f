"""The plan of a first pass. It is made from the table's head, and revised if the rest disagrees."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, Self

import numpy as np

from slopewise import compatibility
from slopewise.dataset import validation
from slopewise.dataset.planner import DesignPlanner, compute_polynomial_centers
from slopewise.dataset.request import DesignSpec, build_design_spec
from slopewise.dataset.row_counts import RowCounts
from slopewise.dataset.row_filter import RowFilter
from slopewise.dataset.rows import StreamingDataset
from slopewise.dataset.scan import PassResult, Scan, run_pass
from slopewise.dataset.screening import classify_candidate_features
from slopewise.dataset.split import Split
from slopewise.formula.terms import iter_term_columns
from slopewise.formula.terms.expressions import Expression, find_column_names
from slopewise.io.batch import Batch
from slopewise.io.table import ColumnTypes, Table
from slopewise.linalg.arrays import DOUBLE_ROUNDING, get_rounding_error
from slopewise.linalg.blocks import join_blocks
from slopewise.linalg.gram import AffineBasis
from slopewise.options import FitOptions
from slopewise.thresholds import get_thresholds
lazy from slopewise.dataset.quantiles import compute_distribution_statistics


class FitScope(NamedTuple):
    """How one fit among several differs from what the options alone would give."""

    split: Split
    also_required: ColumnTypes
    """Further columns in which a missing value drops the row."""
    raw_powers: frozenset[Expression] = frozenset()
    """The bases whose powers must not be centered."""
    cluster_columns: tuple[str, ...] = ()
    """The columns that the covariance estimator reads."""


@dataclass(eq=False)
class ScanPlan:
    """The state of planning. `try_scan` either returns a scan, or revises this state."""

    planner: DesignPlanner
    row_filter: RowFilter
    excluded_columns: dict[str, str]
    head: Batch
    """The usable rows among the table's first."""
    pass_count: int = 0
    row_counts: RowCounts | None = None
    """The counts of the last pass that saw every row."""
    distribution_key: tuple[object, ...] | None = None
    """Identifies the rows from which knots and scales were last computed."""

    @classmethod
    def from_head(cls, table: Table, options: FitOptions, scope: FitScope) -> Self:
        """Plan a pass from the first rows of `table` alone."""
        spec = build_design_spec(table, options, scope.cluster_columns)
        if spec.grouping_columns:
            spec = _read_groups_as_labels(spec, options)
        head = table.read_head(_collect_column_types(spec, scope))
        screening = classify_candidate_features(table, spec, head)
        centers = {}
        # Descent, penalties and constraints need raw powers. The plain optimum is the same anyway.
        if not (options.requests_descent or options.is_regularized):
            centers = compute_polynomial_centers(spec, head)
            centers = {base: centers[base] for base in centers.keys() - scope.raw_powers}
        planner = DesignPlanner(
            table, spec, options, scope.split, screening, centers, scope.also_required
        )
        plan = cls(planner, *planner.build_row_filter(RowCounts(), is_complete=False), head)
        row_filter, design = plan.row_filter, plan.row_filter.design
        needs_counts = screening.tracked_columns or row_filter.weight_column or design.derived
        if needs_counts or not design.is_identity or head.find_missing():
            plan._update_filter_from_head()
        elif not (
            plan._must_check_groups()
            or row_filter.split.holds_out
            or design.transform
            or scope.also_required
            or table.paths
            or table.is_distributed
        ):
            # A missing value would show in the Gram matrix, and memory is cheap to read again.
            plan.row_filter = replace(row_filter, is_complete=True)
        return plan

    def try_scan(self) -> Scan | None:
        """Read every row. Return None if they changed the plan, as a late level does."""
        self.pass_count += 1
        if self.planner.design_spec.required_quantiles:
            self._update_distributions()
        row_filter = self.row_filter
        result = self._run_pass(StreamingDataset(self.planner.table, row_filter))
        if row_filter.is_complete:
            if result.is_finite:
                return self._build_scan(row_filter, result)
            self.row_filter = replace(row_filter, is_complete=False)
            return None
        self.row_counts = result.row_counts
        revised, self.excluded_columns = self.planner.build_row_filter(
            result.row_counts, is_complete=True
        )
        if replace(row_filter, column_types=revised.column_types) == revised:
            return self._build_scan(revised, result)
        # Excluded columns must still be read, or the next counts would find no fault with them.
        column_types = {**row_filter.column_types, **revised.column_types}
        self.row_filter = replace(revised, column_types=column_types)
        return None

    def _must_check_groups(self) -> bool:
        """Return whether the grouping columns need the search for missing values and spellings."""
        return bool(self.row_filter.group_columns)

    def _run_pass(self, dataset: StreamingDataset) -> PassResult:
        basis = self._choose_basis()
        validation.validate_group_counts(dataset, self.planner.design_spec.covariance_columns)
        return run_pass(dataset, basis, self.planner.screening.tracked_columns)

    def _update_filter_from_head(self) -> None:
        """Choose the columns from the head's counts, then the levels of the rows they leave."""
        for _ in range(2):
            previous = self.row_filter
            self.row_filter, self.excluded_columns = self.planner.build_row_filter(
                self._count_rows(self.head), is_complete=False
            )
            if _get_selection_key(previous) == _get_selection_key(self.row_filter):
                break
        self.head = next(self.row_filter.filter_batches([self.head])).usable

    def _count_rows(self, batch: Batch) -> RowCounts:
        row_filter, tracked_columns = self.row_filter, self.planner.screening.tracked_columns
        counts = (
            RowCounts.from_batch(row_filter, part, row_filter.select_rows(part), tracked_columns)
            for part in row_filter.filter_batches([batch])
        )
        return reduce(RowCounts.merge, counts)

    def _update_distributions(self) -> None:
        """Compute knots and scales from the selected rows, unless that selection is unchanged."""
        row_filter, table = self.row_filter, self.planner.table
        if self.distribution_key == (key := _get_selection_key(row_filter)):
            return
        self.distribution_key, design = key, row_filter.design
        quantiles = {
            base: levels
            for base, levels in self.planner.design_spec.required_quantiles.items()
            if design.inputs.keys() >= set(find_column_names(base))
        }
        get_inputs = partial(design.get_numeric_inputs, filled=False)
        dataset = StreamingDataset(table, row_filter)
        distributions = compute_distribution_statistics(dataset, get_inputs, quantiles)
        self.planner = replace(self.planner, distributions=distributions)
        row_counts = self.row_counts or self._count_rows(table.read_head(row_filter.column_types))
        revised, _ = self.planner.build_row_filter(row_counts, is_complete=bool(self.row_counts))
        self.row_filter = replace(row_filter, design=revised.design)

    def _choose_basis(self) -> AffineBasis | None:
        """Return the basis of the pass, or None if the table is too wide for a Gram matrix."""
        table, options, head = self.planner.table, self.planner.options, self.head
        design, fold_count = self.row_filter.design, self.row_filter.split.fold_count
        term_count = len(design.terms)
        if term_count > get_thresholds().max_gram_terms:
            compatibility.validate_combination(options, wide=True)
            return None
        exceeds_table = term_count > max(table.row_count or term_count, 200) and not fold_count
        if exceeds_table and not compatibility.find_conflict(options, wide=True):
            return None  # the Gram matrix would be larger than the rows themselves
        validation.validate_fold_count(term_count, fold_count)
        rows = head if design.is_identity else head.take_rows(slice(0, None, len(head) // 64 or 1))
        basis = self.row_filter.build_block(rows).estimate_shift()
        if design.block_encodings:  # also where the head or the within rows are not held as codes
            basis.x_origin[design.encoded_indices] = 0
        if table.is_matrix and design.is_identity:
            return basis
        # The terms are converted to float64, but keep the rounding of their source columns.
        errors = [
            get_rounding_error(head.numbers[term]) if isinstance(term, str) else DOUBLE_ROUNDING
            for term in design.terms
        ]
        return basis._replace(resolution=join_blocks(np.array(errors), DOUBLE_ROUNDING))

    def _build_scan(self, row_filter: RowFilter, result: PassResult) -> Scan:
        """Validate the `result` of the final pass, and absorb any fixed effects."""
        planner, row_counts = self.planner, result.row_counts
        if row_filter.is_complete == bool(row_counts.missing_counts):
            row_filter = replace(row_filter, is_complete=not row_counts.missing_counts)
        dataset = StreamingDataset(planner.table, row_filter)
        validation.validate_rows(dataset, row_counts, planner.options)
        assert result.sample is not None
        sample, excluded = result.sample.to_batch(), self.excluded_columns
        scan = Scan(planner.design_spec, dataset, row_counts, excluded, sample, result.folds)
        validation.validate_magnitudes(scan.gram, dataset.design)
        return scan.absorb_effects(result.level_sums) if result.level_sums else scan


def _get_selection_key(row_filter: RowFilter) -> tuple[object, ...]:
    """Return a value that changes whenever `row_filter` selects other rows or inputs."""
    return (
        row_filter.required_columns,
        row_filter.split,
        row_filter.partition_starts,
        row_filter.design.inputs,
    )


def _read_groups_as_labels(spec: DesignSpec, options: FitOptions) -> DesignSpec:
    """Return `spec` with its numeric grouping columns read as text, unless it needs numbers."""
    value_columns = {
        *(name for term in spec.term_specs for name in iter_term_columns(term)),
        *spec.response.target_columns,
        *find_column_names(spec.response.offset),
        spec.weight_column,
        spec.fold_column if options.cv_time else None,
    }
    column_types = dict(spec.column_types)
    for name in spec.grouping_columns:
        if column_types[name] == "number" and name not in value_columns:
            column_types[name] = "text"
    return spec._replace(column_types=column_types)


def _collect_column_types(spec: DesignSpec, scope: FitScope) -> ColumnTypes:
    """Return every column that the fit may read, with its kind."""
    names: list[str] = []
    for term in spec.term_specs:
        names += (term,) if isinstance(term, str) else iter_term_columns(term)
    names += [*spec.grouping_columns, *find_column_names(spec.response.offset)]
    return {
        **scope.also_required,
        **{name: spec.column_types[name] for name in names},
        **spec.response.target_types,
        **dict.fromkeys(filter(None, [spec.weight_column]), "number"),
    }
