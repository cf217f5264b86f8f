"""The means of any terms over the training rows, by group, in one pass of bounded memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.scan import Scan
from slopewise.dataset.validation import validate_unchanged
from slopewise.errors import DataError
from slopewise.formula.design import Design
from slopewise.io.batch import Batch
from slopewise.io.groups import factorize_column
from slopewise.io.table import ColumnKind
from slopewise.linalg.arrays import FloatArray, IndexArray, as_dense
from slopewise.linalg.dataset import Merge, merge_by_key
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.pipeline.explanation.rewriting import Product, build_term_design
from slopewise.pipeline.explanation.surface import ColumnValues, build_batch

MAX_GROUPS = 2_000

type GroupKey = tuple[Any, ...]
"""A value of each grouping column: a level's text, a number, or None if it is missing."""


class TrainingRows(NamedTuple):
    """The rows over which effects are averaged: all of them or, if `is_sampled`, the sample."""

    scan: Scan
    solution: TableSolution
    is_sampled: bool = False

    def reduce_blocks[T](
        self,
        function: Callable[[TableBlock], T],
        merge: Merge,
        extra_columns: Mapping[str, ColumnKind] = {},
    ) -> T:
        """Apply `function` to every block, and `merge` the results.

        Their batches also have the `extra_columns`, which the fit did not read.
        Raise `DataError` if the source has changed since the fit.
        """
        scan, solution = self.scan, self.solution
        if not extra_columns and (self.is_sampled or len(scan.sample) == solution.stats.count):
            return function(solution.dataset.row_filter.build_block(scan.sample))
        row_filter = solution.dataset.row_filter
        row_filter = replace(row_filter, column_types={**row_filter.column_types, **extra_columns})
        residual_scale = (solution.rss / solution.stats.weight) ** 0.5
        result, row_count, rss = replace(solution.dataset, row_filter=row_filter).reduce(
            partial(_visit_block, function, solution.optimum, residual_scale),
            partial(_merge_visits, merge),
        )
        validate_unchanged(solution.stats, solution.optimum, row_count, rss, solution.rss)
        return result


def _visit_block[T](
    function: Callable[[TableBlock], T], optimum: LinearPredictor, scale: float, block: TableBlock
) -> tuple[T, int, float]:
    """Return `function` of `block`, with the row count and RSS that detect a change."""
    residuals = block.compute_residuals(optimum, scale)
    rss = float(residuals @ block.apply_weights(residuals))
    return function(block), len(residuals), rss


def _merge_visits(merge: Merge, earlier: tuple[Any, ...], later: tuple[Any, ...]) -> Any:
    return merge(earlier[0], later[0]), earlier[1] + later[1], earlier[2] + later[2]


def compute_term_means(
    rows: TrainingRows,
    design: Design,
    products: Sequence[Product],
    by: Mapping[str, ColumnKind] = {},
    scenarios: Sequence[ColumnValues] = ({},),
) -> dict[GroupKey, FloatArray]:
    """Return, for each group of `by`, the unweighted means of `products` under each scenario.

    A scenario sets some columns to one value in every row. Each result has a row for each scenario,
    and a column for each product. `products[0]` must be the constant.
    """
    term_design = build_term_design(design, products[1:]) if len(products) > 1 else None
    if term_design is None and not by:
        return {(): np.ones((len(scenarios), 1))}
    read_columns = rows.solution.dataset.row_filter.column_types
    sums = rows.reduce_blocks(
        partial(_sum_terms_by_group, design, term_design, tuple(by), scenarios),
        _merge_group_sums,
        {name: kind for name, kind in by.items() if name not in read_columns},
    )
    return {key: group_sums / group_sums[:, :1] for key, group_sums in sums.items()}


def _sum_terms_by_group(
    design: Design,
    term_design: Design | None,
    by: Sequence[str],
    scenarios: Sequence[ColumnValues],
    block: TableBlock,
) -> dict[GroupKey, FloatArray]:
    """Return each group's row count and sums of the terms of `term_design`, by scenario."""
    batch = block.batch.to_host()
    sums: dict[GroupKey, FloatArray] = {}
    column_count = 1 + len(term_design.terms) if term_design else 1
    for chunk in term_design.split_batch(batch) if term_design else [batch]:
        groups = dict(_iter_groups(design, chunk, by))
        for key, row_indices in groups.items():
            group_sums = sums.setdefault(key, np.zeros((len(scenarios), column_count)))
            group_sums[:, 0] += len(row_indices)
        _validate_group_count(len(sums))
        if term_design is None:
            continue
        for index, values in enumerate(scenarios):
            with np.errstate(all="ignore"):
                x = term_design.build_matrix(build_batch(term_design, values, len(chunk), chunk))
                for key, row_indices in groups.items():
                    group_x = x.take_rows(row_indices) if by else x
                    sums[key][index, 1:] += group_x.rmatvec(np.ones(len(row_indices)))
    return sums


def _iter_groups(
    design: Design, batch: Batch, by: Sequence[str]
) -> Iterator[tuple[GroupKey, IndexArray]]:
    """Yield each combination of values of the columns `by`, with the indices of its rows."""
    if not by:
        yield (), np.arange(len(batch))
        return
    columns = [_factorize_grouping_column(design, batch, name) for name in by]
    group_codes = np.zeros(len(batch), np.intp)
    for values, codes in columns:
        group_codes = np.unique(group_codes * len(values) + codes, return_inverse=True)[1]
    _validate_group_count(int(group_codes.max()) + 1)
    order = np.argsort(group_codes.astype(np.int16), stable=True)  # A radix sort.
    for row_indices in np.split(order, np.cumsum(np.bincount(group_codes))[:-1]):
        yield tuple(values[codes[row_indices[0]]] for values, codes in columns), row_indices


def _factorize_grouping_column(
    design: Design, batch: Batch, name: str
) -> tuple[Sequence[Any], IndexArray]:
    """Return the values of the column `name`, as in a `GroupKey`, and each row's index in them."""
    if name in design.levels:
        return design.levels[name], design.encode_levels(batch, name)
    if name in batch.labels:
        levels, codes = factorize_column(batch, name)
        return [str(level) or None for level in levels.tolist()], codes
    numbers = np.asarray(as_dense(batch.numbers[name]), np.float64)
    numbers = np.where(np.isfinite(numbers), numbers, design.imputed_values.get(name, np.nan))
    values, codes = np.unique(numbers, return_inverse=True)
    return [None if isnan(value) else value for value in values.tolist()], codes


def _merge_group_sums(
    earlier: dict[GroupKey, FloatArray], later: dict[GroupKey, FloatArray]
) -> dict[GroupKey, FloatArray]:
    merged = merge_by_key(earlier, later)
    _validate_group_count(len(merged))
    return merged


def _validate_group_count(group_count: int) -> None:
    if group_count > MAX_GROUPS:
        raise DataError(
            "`by` gives more than {max_count:,} groups. For a numeric column, choose a few values "
            "with `at`.",
            code="too_many_effect_groups",
            max_count=MAX_GROUPS,
        )
