"""A fit for each group: scan once, solve the groups together, and fit the others separately."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from slopewise.dataset.column_options import resolve_column_options
from slopewise.dataset.notes import iter_column_notes, iter_row_notes
from slopewise.dataset.scan_plan import FitScope
from slopewise.dataset.screening import format_excluded_column
from slopewise.dataset.split import Split
from slopewise.errors import DataError, OptionError, SlopewiseError
from slopewise.i18n import _
from slopewise.inference.covariance import get_covariance_estimator
from slopewise.io.table import Table
from slopewise.linalg.arrays import IndexArray
from slopewise.model.grouped.grouped_model import GroupedModel, build_template
from slopewise.model.grouped.keys import GroupColumn, GroupKeys
from slopewise.model.linear_model import LinearModel
from slopewise.options import FitOptions
from slopewise.pipeline.evaluation import fit_and_evaluate
from slopewise.pipeline.grouped.batched import fit_groups_together
from slopewise.pipeline.grouped.scan import GroupScan, GroupScanPlan
from slopewise.pipeline.model_builder import list_column_layouts
from slopewise.pipeline.training import scan_until_stable
from slopewise.text import format_count, format_list, quote_text
lazy from slopewise.pipeline.grouped.separate import iter_group_tables


def fit_table_by_group(table: Table, options: FitOptions, by: tuple[str, ...]) -> GroupedModel:
    """Fit each group of the rows of `table` that have the same values in the columns `by`.

    Raises `DataError` if no group can be fitted.
    """
    options, by = resolve_column_options(table, options), table.resolve_names(by)
    scan = _scan_groups(table, options, by)
    keys, order = _build_sorted_keys(scan, by)
    row_counts = scan.totals.row_counts[order]

    stack, is_pending = None, np.ones(len(keys), bool)
    parameter_counts = dict.fromkeys(np.flatnonzero(row_counts < 2).tolist(), 0)
    if scan.basis is not None:
        stack, parameter_counts = fit_groups_together(scan, keys, order, options)
        is_pending[stack.key_indices] = False
    is_pending[list(parameter_counts)] = False
    errors = _describe_small_groups(row_counts, parameter_counts)
    models: dict[int, LinearModel] = {}
    for index, outcome in _fit_separately(
        scan, options, keys, np.flatnonzero(is_pending), row_counts
    ):
        if isinstance(outcome, LinearModel):
            models[index] = outcome
        else:
            errors[index] = outcome
    if len(errors) == len(keys):
        largest_index = int(row_counts.argmax())
        raise DataError(
            "None of the {count:,} groups can be fitted. In the largest, {group}. {reason}",
            code="no_group_fitted",
            count=len(keys),
            group=keys.format_group(largest_index),
            reason=errors[largest_index],
        )

    design, table = scan.dataset.design, scan.dataset.table
    columns = {**table.get_schema(by).columns, **design.schema.columns}
    design = replace(design, schema=design.schema._replace(columns=columns))
    input_design = replace(design, absorbed=dict.fromkeys((*design.absorbed, *by), "text"))
    layouts = list_column_layouts(scan, design, options)
    return GroupedModel(
        keys=keys,
        template=build_template(design, options.build_loss(), layouts, int(row_counts.sum())),
        row_counts=row_counts,
        stack=stack,
        models=models,
        errors=dict(sorted(errors.items())),
        layouts=list_column_layouts(scan, input_design, options),
        notes=tuple(_iter_notes(scan)),
    )


def _scan_groups(table: Table, options: FitOptions, by: tuple[str, ...]) -> GroupScan:
    """Scan `table`. The columns `by` are read as clusters are: as labels, and not as features."""
    estimator = get_covariance_estimator(options)
    cluster_columns = estimator.get_required_columns(options) if estimator else ()
    scope = FitScope(Split(), {}, cluster_columns=(*by, *cluster_columns))

    def build_plan(table: Table, options: FitOptions, scope: FitScope) -> GroupScanPlan:
        plan = GroupScanPlan.from_head(table, options, scope)
        design = plan.row_filter.design
        for name in {*design.target_columns, *cluster_columns}.intersection(by):
            raise OptionError(
                "{name} is constant within each group, so it cannot be the target or the clusters "
                "too. Give --by another column.",
                code="group_column_has_role",
                name=quote_text(name),
            )
        return replace(plan, by=by)

    scan = scan_until_stable(table, options, scope, lambda scan, _scope: scan, build_plan)
    assert isinstance(scan, GroupScan)
    return scan


def _build_sorted_keys(scan: GroupScan, by: tuple[str, ...]) -> tuple[GroupKeys, IndexArray]:
    """Return the groups in ascending order of value, and the index of each in the scan's totals."""
    table, row_filter = scan.dataset.table, scan.dataset.row_filter
    columns = (
        GroupColumn.from_levels(
            table.find_column(name),
            row_filter.column_types[name],
            levels,
            row_filter.spellings.get(name, {}),
        )
        for name, levels in zip(by, scan.totals.levels, strict=True)
    )
    keys = GroupKeys(tuple(columns))
    order = keys.compute_order()
    return keys.take_groups(order), order


def _describe_small_groups(
    row_counts: IndexArray, parameter_counts: dict[int, int]
) -> dict[int, str]:
    """Return the error of each group that has too few rows for its `parameter_counts`."""
    sizes = {index: (int(row_counts[index]), count) for index, count in parameter_counts.items()}
    messages = {size: _describe_small_group(*size) for size in set(sizes.values())}
    return {index: messages[size] for index, size in sizes.items()}


def _describe_small_group(row_count: int, parameter_count: int) -> str:
    rows = format_count(row_count, "usable row")
    if row_count < 2:
        return _("It has {rows}, and a fit needs at least 2.", code="too_few_rows", rows=rows)
    return _(
        "It has {rows}, too few for {count:,} coefficients.",
        code="too_few_rows",
        rows=rows,
        count=parameter_count,
    )


def _fit_separately(
    scan: GroupScan,
    options: FitOptions,
    keys: GroupKeys,
    indices: IndexArray,
    row_counts: IndexArray,
) -> Iterator[tuple[int, LinearModel | str]]:
    """Yield each of the `indices` of `keys` with the model of its rows, or why there is none."""
    if not len(indices):
        return
    design = scan.dataset.design
    # The features were chosen from all rows, so every group has the same ones.
    role_columns = {*design.required_columns, *design.target_columns, *options.cluster}
    names = frozenset(role_columns | ({options.weights} if options.weights else set()))
    if not options.formula:
        options = replace(options, target=design.target, features=tuple(design.inputs) or None)
    options = replace(
        options,
        categorical=tuple(name for name in options.categorical if name in names),
        scheduler=None,
    )
    layouts = list_column_layouts(scan, design, options)
    tables = iter_group_tables(scan.dataset, keys.take_groups(indices), row_counts[indices], names)
    for position, table in tables:
        outcome = _fit_group(table, options)
        if isinstance(outcome, LinearModel):
            outcome = replace(outcome, layouts=layouts)
        yield int(indices[position]), outcome


def _fit_group(table: Table, options: FitOptions) -> LinearModel | str:
    """Return the model of one group's `table`, or why there is none."""
    try:
        result = fit_and_evaluate(table, options)
    except SlopewiseError as error:
        return str(error.args[0])
    statistics = result.model.statistics
    if statistics.row_count < statistics.parameter_count and not options.is_penalized:
        return _describe_small_group(statistics.row_count, statistics.parameter_count)
    if result.has_diverged:
        return _("Descent diverged. Lower the learning rate.", code="descent_diverged")
    return result.model


def _iter_notes(scan: GroupScan) -> Iterator[str]:
    """Yield the notes that hold for every group."""
    dataset, design = scan.dataset, scan.dataset.design
    yield from iter_row_notes(dataset, scan.row_counts)
    names = [name for name in scan.design_spec.column_types if name in scan.excluded_columns]
    if columns := [format_excluded_column(name, scan.excluded_columns[name]) for name in names]:
        yield _("Left out {columns}.", code="columns_excluded", columns=format_list(columns, 12))
    if scan.design_spec.required_quantiles:  # Each group has its own knots.
        design = design.select_terms(np.zeros(0, np.intp))
    yield from iter_column_notes(dataset, scan.row_counts, scan.design_spec, design)
