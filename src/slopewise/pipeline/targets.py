"""The fits of several targets on the same features, sharing as much work as their options allow.

A target is solved in the first of three ways that applies: with the others, from one factorization;
by its own solver, from the shared pass; or by a separate fit.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slopewise.concurrency.threads import use_single_threaded_blas
from slopewise.dataset import validation
from slopewise.dataset.column_options import resolve_column_options
from slopewise.dataset.problem import TableSolution, solve_scan
from slopewise.dataset.scan_plan import FitScope
from slopewise.dataset.split import Split
from slopewise.dataset.target_scan import (
    SharedScan,
    SharedScanPlan,
    TargetReader,
    build_target_scan,
    sum_target_residuals,
)
from slopewise.errors import DataError
from slopewise.inference.covariance import get_covariance_estimator
from slopewise.io.table import Table
from slopewise.io.target_view import TargetColumns, TargetView
from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.target_sums import TargetSums
from slopewise.options import FitOptions
from slopewise.pipeline.evaluation import fit_and_evaluate
from slopewise.pipeline.result import FitResult
from slopewise.pipeline.training import build_result, scan_until_stable, solve_or_revise
from slopewise.solvers.many_targets import TargetOptima, solve_targets

_PLACEHOLDER = "(target)"


class JointSolution(NamedTuple):
    """The targets that were solved from one factorization."""

    shared: TableSolution
    """The solution for the placeholder, which has that factorization."""
    indices: list[int]
    """The index of the target of each entry of `optima` and `sums`."""
    optima: TargetOptima
    sums: TargetSums


class TargetFits:
    """Scans and solves on construction. `build_result` then completes one target's fit.

    `matrix` is the targets' values, if they are a NumPy matrix and `table` is a matrix too.
    """

    def __init__(
        self, table: Table, names: Sequence[str], options: FitOptions, matrix: Any = None
    ) -> None:
        self.names = tuple(names)
        self.table, self._options = table, options
        self._reader = TargetReader(self.names, matrix)
        self._scope = FitScope(Split(options.seed), {})
        self.joint: JointSolution | None = None
        self.scan = self._scan_all_targets() if len(names) > 1 else None
        if self.scan:
            with use_single_threaded_blas():
                self.joint = self._solve_jointly(self.scan)

    def build_result(self, index: int) -> FitResult:
        """Return the fit of the target at `index`, as if the table had no other target."""
        name = self.names[index]
        table = TargetView(self.table, TargetColumns(frozenset(self.names) - {name}))
        options = replace(self._options, target=name)
        scan = self.scan and build_target_scan(self.scan, table, self._reader, index)
        if scan is None or (options.missing == "error" and scan.row_counts.missing_counts):
            return fit_and_evaluate(table, options)
        assert isinstance(scan.gram, GramStatistics)
        if self.joint and index in self.joint.indices:
            shared, indices, optima, _sums = self.joint
            spec = options.penalty_spec
            solution = optima.build_solution(indices.index(index), shared, scan.gram, spec)
            design = scan.dataset.design
            if len(shared.retained) < len(design.terms) or shared.design.relations:
                design = replace(shared.design, target=name, schema=design.schema)
            dataset = scan.dataset.with_design(design)
            return build_result(scan, replace(solution, options=options, dataset=dataset))
        validation.validate_magnitudes(scan.gram, scan.dataset.design)
        solved = solve_or_revise(options, scan, self._scope)
        if isinstance(solved, FitScope):
            return fit_and_evaluate(table, options)
        return build_result(*solved)

    def solve_placeholder(self) -> TableSolution:
        """Return the squared-loss solution of the shared scan, which decides the terms' rank."""
        assert self.scan
        if self.joint:
            return self.joint.shared
        return solve_scan(self.scan, replace(self._options, loss="squared"))

    def _scan_all_targets(self) -> SharedScan | None:
        """Make the shared pass. Return None if the targets cannot share one."""
        table, reader, placeholder = self.table, self._reader, _PLACEHOLDER
        while placeholder in table.column_names:
            placeholder += "′"
        carried = self.names if reader.matrix is None else ()
        view = TargetView(table, TargetColumns(frozenset(self.names), carried, placeholder))
        options = resolve_column_options(view, replace(self._options, target=placeholder))
        has_folds = options.cv or options.cv_groups or options.cv_time or options.selects_strength
        if has_folds or options.test_size or options.absorb or not self._are_numeric(table):
            return None
        estimator = get_covariance_estimator(options)
        cluster_columns = estimator.get_required_columns(options) if estimator else ()
        scope = self._scope._replace(cluster_columns=cluster_columns)
        build_plan = partial(SharedScanPlan.from_reader, reader)
        try:
            scan = scan_until_stable(view, options, scope, lambda scan, _scope: scan, build_plan)
        except DataError:
            # The cause may lie in rows that every target lacks. If not, a separate fit reports it.
            return None
        assert isinstance(scan, SharedScan) and isinstance(scan.dataset.table, TargetView)
        self.table, self._options = scan.dataset.table.inner, options
        is_usable = scan.statistics and scan.dataset.design.is_target_untransformed
        return scan if is_usable and self._are_numeric(self.table) else None

    def _are_numeric(self, table: Table) -> bool:
        numeric_names = {column.name for column in table.columns if column.kind == "number"}
        return numeric_names.issuperset(self.names)

    def _solve_jointly(self, scan: SharedScan) -> JointSolution | None:
        """Solve the targets without missing values together, if the options have a closed form."""
        options, design = self._options, scan.dataset.design
        statistics = scan.statistics
        assert statistics
        indices = np.flatnonzero(statistics.find_shared_targets())
        has_closed_form = options.loss_type.is_quadratic and not (options.lasso or options.positive)
        # Converting centered powers to raw ones needs each target's refined solution.
        if (
            not (len(indices) and has_closed_form)
            or options.requests_descent
            or design.centered_powers
        ):
            return None
        shared = self.solve_placeholder()

        def sum_residuals(rows: IndexArray, values: FloatArray, slopes: FloatArray) -> TargetSums:
            return sum_target_residuals(scan, self._reader, indices[rows], values, slopes)

        sums, features = statistics.sums.select_targets(indices), statistics.shared.gram
        if not len(shared.retained) or not (
            optima := solve_targets(shared, features, sums, options.penalty_spec, sum_residuals)
        ):
            return None
        rows = np.flatnonzero(optima.is_accurate)
        optima, sums = optima.select_targets(rows), sums.select_targets(rows)
        return JointSolution(shared, indices[rows].tolist(), optima, sums) if len(rows) else None
