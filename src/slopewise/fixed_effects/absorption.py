"""The computation of the within transformation, and of the Gram statistics of its rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from slopewise.errors import DataError
from slopewise.fixed_effects.connectivity import compute_connectivity, find_singletons
from slopewise.fixed_effects.level_sums import LevelSums
from slopewise.fixed_effects.projection import LevelEquations, LevelProjection
from slopewise.fixed_effects.within import Absorption, LevelIndex, WithinTransform
from slopewise.formula.design import Design
from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.linalg.blocks import CONSTANT, DATA, TARGET
from slopewise.linalg.dataset import Dataset, merge_elementwise
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.solvers.preconditioning import is_small
from slopewise.text import format_list, quote_text

_MAX_RELATIVE_RESIDUAL = 1e-9
_MAX_CANCELLATION = 50
"""Beyond this ratio of a column's raw to its within sum of squares, a second pass is made."""
_REPROJECTION_THRESHOLD = 1e-4
"""A column that keeps less than this fraction of its deviation is projected a second time."""
_PROJECTION_ROUNDING = 1e-13
"""The fraction of its deviation that rounding leaves in a column that the effects explain."""
_RESIDUAL_AMPLIFICATION = 1e4
"""About how much weakly connected levels can amplify a residual into an error."""


def absorb_fixed_effects(
    design: Design,
    raw: GramStatistics,
    level_sums: LevelSums,
    build_dataset: Callable[[WithinTransform], Dataset[Any]],
) -> tuple[WithinTransform, GramStatistics, Absorption]:
    """Project the absorbed levels out of the columns whose statistics are `raw`.

    `build_dataset` gives the rows under a transformation, for when another pass is needed. Return
    the transformation, the Gram statistics of its rows, and the facts about the levels.
    """
    columns, pair_tables = level_sums.combine_parts()
    weights = [column.sums[CONSTANT].copy() for column in columns]
    equations = LevelEquations(weights, {pair: tables[-1] for pair, tables in pair_tables.items()})
    sums = [column.sums[DATA] for column in columns]
    for column_sums, level_weights in zip(sums, weights, strict=True):
        for row, offset in zip(column_sums, raw.offset, strict=True):  # in place, as they are large
            row -= offset * level_weights
    effects, relative_residuals, iterations = _project_columns(
        equations, sums, raw, design.absorbed
    )
    explained = np.sum([a @ b.T for a, b in zip(sums, effects, strict=True)], axis=0)

    pair_counts = {pair: tables[0] for pair, tables in pair_tables.items()}
    connectivity = compute_connectivity([*map(len, weights)], pair_counts, equations)
    singleton_count, singletons = find_singletons([c.counts for c in columns], pair_counts)
    null_vectors: Iterable[FloatArray | None] = connectivity.null_vectors or [None] * len(columns)
    level_indices = {
        name: LevelIndex(column.labels, column.keys, null_vector)
        for name, column, null_vector in zip(design.absorbed, columns, null_vectors, strict=True)
    }

    del columns, sums

    def build_transform(effects: Iterable[FloatArray]) -> WithinTransform:
        centered = [*map(_center_effects, effects, weights, strict=True)]
        return WithinTransform(level_indices, design.terms, centered, {}, singletons, weights)

    def compute_gram(within: WithinTransform) -> GramStatistics:
        basis = AffineBasis(raw.stats.mean)
        gram: GramStatistics = build_dataset(within).reduce(lambda block: block.compute_gram(basis))
        return gram

    within = build_transform(effects)
    gram = _subtract_explained(raw, explained) or compute_gram(within)

    # The errors are small relative to the raw columns, but must be so relative to the within ones.
    within_sd, errors = gram.stats.sd, relative_residuals * raw.stats.sd
    is_nearly_explained = within_sd < _REPROJECTION_THRESHOLD * raw.stats.sd
    if (is_nearly_explained & (within_sd > _compute_noise_floor(raw))).any():
        sum_by_level = partial(_sum_by_level, within, raw.stats.mean)
        sums = build_dataset(within).reduce(sum_by_level, merge_elementwise)
        correction = _project_columns(equations, sums, gram, design.absorbed)
        errors = correction.residuals * within_sd
        within = build_transform(map(add, effects, correction.effects, strict=True))
        gram = compute_gram(within)

    gram, explained_terms = _flatten_absorbed_terms(gram, raw, _RESIDUAL_AMPLIFICATION * errors)
    constants = {design.terms[index]: float(raw.stats.mean[index]) for index in explained_terms}
    absorption = Absorption(
        raw_gram=raw,
        rank=connectivity.rank,
        singleton_count=singleton_count,
        component_count=connectivity.component_count,
        iterations=iterations,
        optimality=float(relative_residuals.max()),
    )
    return replace(within, constants=constants), gram, absorption


def _project_columns(
    equations: LevelEquations, sums: list[FloatArray], gram: GramStatistics, names: Iterable[str]
) -> LevelProjection:
    """Solve for the effects, with residuals relative to the column norms. Raise if unconverged.

    The `sums` of a constant column, which are only rounding, are set to zero in place.
    """
    norms = gram.stats.sd * gram.weight**0.5
    for level_sums in sums:
        level_sums[norms == 0] = 0
    projection = equations.solve_effects(sums, norms)
    relative_residuals = projection.residuals / np.where(norms > 0, norms, 1)
    if not relative_residuals.max() <= _MAX_RELATIVE_RESIDUAL:
        raise DataError(
            "The effects of {names} did not converge in {count:,} iterations, so there is no "
            "answer to trust. Absorb fewer columns.",
            code="fixed_effects_not_converged",
            names=format_list(map(quote_text, names)),
            count=projection.iterations,
        )
    return projection._replace(residuals=relative_residuals)


def _sum_by_level(within: WithinTransform, means: FloatArray, block: Any) -> list[FloatArray]:
    """Return, for each absorbed column, the weighted sums of the centered columns by level."""
    columns = (np.column_stack([block.x.to_dense(), block.y]) - means).T * block.get_weights()
    encodings = zip(within.encode_rows(block.batch), within.level_indices.values(), strict=True)
    return [
        np.array([np.bincount(codes, column, len(index.keys)) for column in columns])
        for codes, index in encodings
    ]


def _compute_noise_floor(raw: GramStatistics) -> FloatArray:
    """Return the deviation that rounding leaves in each column if the effects explain it."""
    stats = raw.stats
    value_rounding = np.hypot(stats.mean, stats.sd) * 2 * raw.basis.resolution
    return np.asarray(value_rounding + _PROJECTION_ROUNDING * stats.sd)


def _flatten_absorbed_terms(
    gram: GramStatistics, raw: GramStatistics, errors: FloatArray
) -> tuple[GramStatistics, IndexArray]:
    """Mark as constant the terms that the effects explain. Return the statistics and those terms.

    The statistics get the raw rows' ranges and rounding error, by which solvers judge rank.
    """
    noise, means, within_sd = _compute_noise_floor(raw), raw.stats.mean, gram.stats.sd
    is_explained = within_sd <= noise
    is_explained[TARGET] = False
    resolution = (noise + errors) / np.maximum(np.hypot(means, within_sd), 1e-300)
    low, high = (np.where(is_explained, means, bound) for bound in (raw.low, raw.high))
    gram = replace(gram, basis=gram.basis._replace(resolution=resolution), low=low, high=high)
    return gram, np.flatnonzero(is_explained)


def _center_effects(effects: FloatArray, weights: FloatArray) -> FloatArray:
    """Give each row of `effects` a weighted mean of zero, and a final zero for an unseen level."""
    centered = np.zeros((len(effects), len(weights) + 1))
    np.subtract(effects, (effects @ weights / weights.sum())[:, None], out=centered[:, :-1])
    return centered


def _subtract_explained(raw: GramStatistics, explained: FloatArray) -> GramStatistics | None:
    """Return the within statistics without another pass, or None if too many digits cancel."""
    cross = raw.cross - (explained + explained.T) / 2
    raw_squares = raw.centering_amplification * raw.cross.diagonal()
    cancels = (raw_squares > _MAX_CANCELLATION * cross.diagonal()) & (raw.low < raw.high)
    if is_small(raw) or cancels.any():
        return None
    moments = np.zeros_like(raw.moments)
    moments[DATA, DATA], moments[CONSTANT, CONSTANT] = cross, raw.weight
    return replace(raw, basis=AffineBasis(raw.stats.mean), moments=moments)
