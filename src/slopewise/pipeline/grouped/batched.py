"""The groups that can be solved together: their solutions, further passes and `ModelStack`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from slopewise.concurrency.threads import map_in_order
from slopewise.dataset.row_filter import FilteredBatch, RowFilter
from slopewise.dataset.validation import MAX_MAGNITUDE, build_data_changed_error
from slopewise.formula.design import Design
from slopewise.formula.terms import count_indicator_factors
from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray
from slopewise.linalg.blocks import CONSTANT, DATA, FEATURES, TARGET
from slopewise.linalg.dataset import Block
from slopewise.linalg.group_moments import GroupMoments, WeightedColumns, multiply_by_group
from slopewise.linalg.row_groups import RowGroups
from slopewise.linalg.tiling import iter_row_chunks
from slopewise.model.covariance import NoCovariance
from slopewise.model.grouped.keys import BatchGroups, GroupKeys
from slopewise.model.grouped.stack import CovarianceStack, ModelStack, find_defined_terms
from slopewise.options import FitOptions
from slopewise.pipeline.grouped.scan import (
    GroupScan,
    list_block_arrays,
    list_bounded_columns,
)
from slopewise.pipeline.grouped.totals import (
    GroupedRows,
    PartialTotals,
    merge_totals,
    reduce_rows,
    to_totals,
)
from slopewise.solvers.batched import (
    BatchedProblem,
    GroupSolutions,
    compute_sandwich_roots,
    refine_groups,
    solve_groups,
)

_CHUNK_CELLS = 2**17
_PART_CELLS = 2**22
_MAX_ERROR = 3e-10
"""The estimated relative error above which a group is solved more carefully."""
_MAX_SMALL_TABLE_ERROR = 1e-11
_MAX_SMALL_TABLE_CELLS = 2**20
"""Up to this size passes are cheap, so more digits are kept."""
_MAX_OPTIONAL_REFITS = 200
"""The separate fits that those further digits may cost."""
_LEVERAGE_EXPONENTS = {"hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}
"""The power of 1 − leverage by which each sandwich divides a squared residual."""


class BatchedFit(NamedTuple):
    """The outcome of solving the groups together. Groups in neither field need a separate fit."""

    stack: ModelStack
    parameter_counts: dict[int, int]
    """The number of coefficients of each group that has too few rows for them, by index."""


class _RowTransform(NamedTuple):
    """What a further pass needs to transform the rows of some groups. It is sent to workers."""

    keys: GroupKeys
    origin: FloatArray
    offset: FloatArray
    transform: FloatArray
    intercept_leverage: FloatArray
    leverage_exponent: int | None
    """If None, the transformed rows are accumulated, and otherwise a sandwich's meat."""


def fit_groups_together(
    scan: GroupScan, keys: GroupKeys, order: IndexArray, options: FitOptions
) -> BatchedFit:
    """Solve the groups `keys`, which are at the indices `order` of the scan's totals."""
    design, totals = scan.dataset.design, scan.totals
    problem = _build_problem(scan, options)
    level_counts = _split_level_counts(design, totals.level_counts[order])
    is_defined = find_defined_terms(design, level_counts, len(order))
    row_counts = totals.row_counts[order]

    def solve_chunk(groups: slice) -> GroupSolutions:
        moments = totals.moments[0].take_groups(order[groups])
        return solve_groups(problem, moments, row_counts[groups], is_defined[groups])

    solutions = _map_chunks(solve_chunk, len(order), design)
    parameter_counts = solutions.count_parameters(design.intercept)
    is_too_small = (row_counts < 2) | (row_counts < parameter_counts * (not options.is_penalized))
    is_ordinary = ~is_too_small & _find_ordinary_groups(scan, order, solutions, level_counts)
    is_ordinary &= _has_ordinary_terms(design, solutions.retained, is_defined)

    is_small = row_counts.sum() * (len(design.terms) + 1) <= _MAX_SMALL_TABLE_CELLS
    max_error = _MAX_SMALL_TABLE_ERROR if is_small else _MAX_ERROR
    is_refinable = is_ordinary & (solutions.fixed_error <= _MAX_ERROR)
    if len(indices := np.flatnonzero(is_refinable & ~(solutions.error <= max_error))):
        inexact = solutions.take_groups(indices)
        moments = _accumulate_transformed_rows(scan, keys.take_groups(indices), inexact, None)
        refined = _map_chunks(
            lambda part: refine_groups(
                problem, inexact.take_groups(part), moments.take_groups(part)
            ),
            len(indices),
            design,
        )
        for field, refined_field in zip(solutions, refined, strict=True):
            field[indices] = refined_field

    if (is_ordinary & (solutions.error > max_error)).sum() > _MAX_OPTIONAL_REFITS:
        max_error = _MAX_ERROR
    indices = np.flatnonzero(is_ordinary & (solutions.error <= max_error))
    solutions = solutions.take_groups(indices)
    covariance: CovarianceStack | NoCovariance = NoCovariance("penalised")
    if not options.is_penalized:
        kind = options.requested_covariance
        roots, is_accurate = _estimate_roots(scan, keys.take_groups(indices), solutions, kind)
        if not is_accurate.all():
            solutions = solutions.take_groups(np.flatnonzero(is_accurate))
            indices, roots = indices[is_accurate], roots[is_accurate]
        name = kind.upper() if kind else "classical"
        center = solutions.center * solutions.retained
        covariance = CovarianceStack(kind=name, center=center, root=roots)
    level_counts = {name: counts[indices] for name, counts in level_counts.items()}
    small_indices = np.flatnonzero(is_too_small)
    return BatchedFit(
        _build_stack(scan, indices, order[indices], solutions, covariance, level_counts),
        dict(zip(small_indices.tolist(), parameter_counts[small_indices].tolist(), strict=True)),
    )


def _build_problem(scan: GroupScan, options: FitOptions) -> BatchedProblem:
    design = scan.dataset.design
    assert scan.basis is not None
    # A product of an indicator and a column is exact, but counting it as rounded costs little.
    is_computed = [not isinstance(term, str) for term in design.terms]
    return BatchedProblem(
        intercept=design.intercept,
        penalty=options.penalty_spec,
        raw_conversion=design.convert_to_raw_powers(np.eye(len(design.terms) + 1)),
        is_computed=np.array([*is_computed, False]),
        resolution=scan.basis.resolution,
    )


def _split_level_counts(design: Design, counts: IndexArray) -> dict[str, IndexArray]:
    """Return the columns of `counts` that belong to each category."""
    stops = np.cumsum([len(levels) for levels in design.levels.values()], dtype=int)
    return dict(zip(design.levels, np.split(counts, stops, axis=1), strict=False))


def _map_chunks(
    solve: Callable[[slice], GroupSolutions], group_count: int, design: Design
) -> GroupSolutions:
    """Apply `solve` to slices of the groups that fit the cache, and concatenate the results."""

    def solve_quietly(groups: slice) -> GroupSolutions:
        with np.errstate(all="ignore"):  # A degenerate group gets an error estimate of NaN.
            return solve(groups)

    chunks = iter_row_chunks((group_count, (len(design.terms) + 2) ** 2), _CHUNK_CELLS)
    parts: Iterable[GroupSolutions] = map_in_order(solve_quietly, chunks)
    return GroupSolutions(*map(np.concatenate, zip(*parts, strict=True)))


def _find_ordinary_groups(
    scan: GroupScan, order: IndexArray, solutions: GroupSolutions, counts: dict[str, IndexArray]
) -> BoolArray:
    """Mask the groups that a separate fit would not refuse. `counts` are those of the levels."""
    moments = scan.totals.moments[0]
    magnitudes = np.maximum(-moments.low[order], moments.high[order])
    magnitudes = np.column_stack([magnitudes, solutions.weight])
    is_in_range = (magnitudes >= 1 / MAX_MAGNITUDE) & (magnitudes <= MAX_MAGNITUDE)
    is_ordinary: BoolArray = (is_in_range | (magnitudes == 0)).all(axis=1)
    for name in counts.keys() & scan.design_spec.baselines.keys():
        is_ordinary &= counts[name][:, 0] > 0
    return is_ordinary


def _has_ordinary_terms(design: Design, retained: BoolArray, is_defined: BoolArray) -> BoolArray:
    """Mask the groups whose constant terms can simply be left out, and which have a coefficient.

    A constant indicator restricts the rows that can be predicted, and a centered power needs all
    lower powers.
    """
    is_needed = np.array([count_indicator_factors(term) > 0 for term in design.terms], bool)
    for term_indices in design.centered_powers.values():
        is_needed[list(term_indices.values())] = True
    lacks_needed_term = (is_defined & ~retained)[:, is_needed].any(axis=1)
    return np.asarray(~lacks_needed_term & (retained.any(axis=1) | design.intercept))


def _estimate_roots(
    scan: GroupScan, keys: GroupKeys, solutions: GroupSolutions, kind: str | None
) -> tuple[FloatArray, BoolArray]:
    """Return each group's covariance root of this `kind`, and whether it is accurate."""
    intercept = scan.dataset.design.intercept
    roots = solutions.compute_unit_roots(intercept)
    dof = solutions.row_counts - solutions.count_parameters(intercept)
    if kind is None or not len(keys):
        roots *= np.sqrt(solutions.rss / np.maximum(dof, 1))[:, None, None]
        return roots, np.ones(len(keys), bool)
    exponent = _LEVERAGE_EXPONENTS[kind]
    moments = _accumulate_transformed_rows(scan, keys, solutions, exponent)
    # The columns are the whitened terms, the leverage and the constant, which must come first.
    columns = np.arange(-1, moments.column_count - 1)
    meats = moments.compute_moments()[:, columns[:, None], columns]
    meats[:, 0] *= roots[:, :1, 0]
    meats[:, :, 0] *= roots[:, :1, 0]
    with np.errstate(all="ignore"):
        if kind == "hc1":
            meats *= (solutions.row_counts / dof)[:, None, None]
        roots, errors = compute_sandwich_roots(roots, meats)
        if exponent:
            errors += (solutions.error + 1e-14) / np.maximum(1 - moments.high[:, -1], 0) / 2
    roots[dof == 0] = 0
    return roots, (errors <= _MAX_ERROR) | (dof == 0)


def _accumulate_transformed_rows(
    scan: GroupScan, keys: GroupKeys, solutions: GroupSolutions, leverage_exponent: int | None
) -> GroupMoments:
    """Read the rows again, and return moments for each of `keys`, as `_RowTransform` describes."""
    row_transform = _RowTransform(
        keys,
        solutions.origin,
        solutions.offset,
        solutions.transform,
        scan.dataset.design.intercept / solutions.weight,
        leverage_exponent,
    )
    result = scan.dataset.reduce_batches(partial(_transform_batch, row_transform), merge_totals)
    totals = None if result is None else to_totals(result)
    if totals is None or totals.row_counts.sum() != solutions.row_counts.sum():
        raise build_data_changed_error()
    return totals.moments[0].take_groups(totals.levels[0].argsort())


def _transform_batch(
    row_transform: _RowTransform, row_filter: RowFilter, filtered: FilteredBatch
) -> PartialTotals | None:
    """Accumulate the rows of a batch that belong to the groups of `row_transform`."""
    batch = filtered.usable
    indices = row_transform.keys.encode_rows(batch)
    if not (is_selected := indices >= 0).all():
        batch, indices = batch.take_rows(np.flatnonzero(is_selected)), indices[is_selected]
    totals = None
    for part in iter_row_chunks((len(batch), row_transform.origin.shape[1]), _PART_CELLS):
        block = row_filter.build_block(batch.take_rows(part)).to_host()
        row_groups = RowGroups.from_values(indices[part])
        groups = BatchGroups([indices[part][row_groups.sample_rows]], row_groups)
        columns = _transform_block(row_transform, block, indices[part])
        rows = GroupedRows(groups, [columns])
        totals = merge_totals(totals, reduce_rows(rows))
    return totals


def _transform_block(
    row_transform: _RowTransform, block: Block, indices: IndexArray
) -> WeightedColumns:
    """Return the rows of `block`, each transformed for the group at its element of `indices`.

    For a sandwich, the leverage replaces the residual, which goes into the weight instead.
    """
    arrays = list_block_arrays(block)
    rows = np.empty((len(indices), row_transform.origin.shape[1]))
    for chunk in iter_row_chunks(rows.shape, max(_CHUNK_CELLS, 4096 * rows.shape[1])):
        centered = np.column_stack([array[chunk] for array in arrays]).astype(float, copy=False)
        centered -= row_transform.origin.take(indices[chunk], axis=0)
        centered -= row_transform.offset.take(indices[chunk], axis=0)
        rows[chunk] = multiply_by_group(centered, row_transform.transform, indices[chunk])
    if (exponent := row_transform.leverage_exponent) is None:
        return WeightedColumns([rows], block.weights, is_centered=True)
    weights, terms = block.get_weights(), rows[:, FEATURES]
    leverage = np.einsum("ij,ij->i", terms, terms) + row_transform.intercept_leverage[indices]
    leverage *= weights
    with np.errstate(all="ignore"):
        weights = (weights * rows[:, TARGET]) ** 2 / (1 - leverage) ** exponent
    rows[:, TARGET] = leverage
    return WeightedColumns([rows], weights, is_centered=True)


def _build_stack(
    scan: GroupScan,
    key_indices: IndexArray,
    total_indices: IndexArray,
    solutions: GroupSolutions,
    covariance: CovarianceStack | NoCovariance,
    level_counts: dict[str, IndexArray],
) -> ModelStack:
    """Return the stack of `solutions`, whose groups are at `total_indices` of the scan's totals."""
    design, moments = scan.dataset.design, scan.totals.moments
    low = np.hstack([part.low[total_indices] for part in moments])
    high = np.hstack([part.high[total_indices] for part in moments])
    columns = {design.target: len(design.terms), **design.column_term_indices}
    for index, name in enumerate(list_bounded_columns(design), len(design.terms) + 1):
        columns[name] = index
    input_columns = [columns[name] for name in design.numeric_inputs]
    log_weight_sums = np.zeros(len(key_indices))
    if design.weights:
        others = moments[1].take_groups(total_indices)
        log_weight_sums = others.compute_moments()[:, CONSTANT, DATA][:, -1]
        log_weight_sums += solutions.row_counts * others.origin[:, -1]
    return ModelStack(
        key_indices=key_indices,
        parameters=solutions.compute_parameters(design.intercept),
        retained=solutions.retained,
        low=low[:, input_columns],
        high=high[:, input_columns],
        row_counts=solutions.row_counts,
        parameter_counts=solutions.count_parameters(design.intercept),
        rss=solutions.rss,
        tss=solutions.tss,
        log_weight_sums=log_weight_sums,
        target_spans=high[:, columns[design.target]] - low[:, columns[design.target]],
        covariance=covariance,
        level_counts=level_counts,
    )
