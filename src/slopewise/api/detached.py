"""A result without its source table, for pickling. Of the rows it keeps only the plotted sample."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from slopewise.dataset.scan import Scan
from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import DataError, build_detached_fit_error
from slopewise.io.batch import Batch
from slopewise.io.table import Table
from slopewise.linalg.arrays import as_dense
from slopewise.option_spelling import use_flag_spelling


class DetachedTable(Table):
    """The metadata of a table, without its rows. Reading it raises `DataError`."""

    stored_attributes = (
        *("columns", "name", "paths", "path_arguments", "read_description"),
        *("has_header", "is_matrix", "vectors"),
    )

    def __init__(self, table: Table, used_columns: Container[str]) -> None:
        for name in self.stored_attributes:
            setattr(self, name, getattr(table, name))
        self.columns = tuple(column for column in table.columns if column.name in used_columns)
        self.vectors = dict.fromkeys(table.vectors)

    def list_partitions(self, *args: object, **kwargs: object) -> NoReturn:
        raise build_detached_fit_error()

    read_head = get_schema = list_partitions


def detach_result(result: AssessedResult) -> AssessedResult:
    """Return a copy of `result` that refers to no source, yet prints and plots the same."""
    cached_values = _compute_summary_values(result)
    scan = _detach_scan(result.scan)
    dataset = replace(result.solution.dataset, table=scan.dataset.table)
    descent = result.requested_descent
    detached = replace(
        result,
        scan=scan,
        solution=replace(result.solution, dataset=dataset),
        requested_descent=descent and descent.detach(),
    )
    vars(detached).update(cached_values)
    return detached


@use_flag_spelling()
def _compute_summary_values(result: AssessedResult) -> dict[str, object]:
    """Return, by name, the cached properties that the summary shows and that need the rows."""
    values = {name: getattr(result, name) for name in ("cv", "table_notes", "assessment")}
    with suppress(DataError):
        values |= {name: getattr(result, name) for name in ("marginal_effects", "smearing")}
    with suppress(DataError):
        for name in ("residual_statistics", "diagnostics"):
            if result.allows_extra_pass or name in vars(result):
                values[name] = getattr(result, name)
    return values


def _detach_scan(scan: Scan) -> Scan:
    """Return `scan` without its table, its sample's unused columns, and its per-level counts."""
    used_columns = scan.dataset.row_filter.column_types
    sample = scan.sample
    if sample.is_matrix_view and len(used_columns) < len(sample.numbers):
        numbers = {name: as_dense(sample.numbers[name]).copy() for name in used_columns}
        sample = Batch(sample.row_numbers, numbers, {})
    row_counts = replace(
        scan.row_counts, levels={}, usable_levels={}, training_levels={}, screened_values={}
    )
    dataset = replace(scan.dataset, table=DetachedTable(scan.dataset.table, used_columns))
    return replace(scan, dataset=dataset, sample=sample, row_counts=row_counts)
