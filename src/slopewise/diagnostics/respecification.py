"""A search, on the sample, for the simplest changes to a model that remove its curvature.

It is a stepwise selection among the trials of `formula_changes`, for the model's target and for
another transform of it. Every trial is a small solve on one shared Gram matrix.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from math import log
from typing import NamedTuple

import numpy as np

from slopewise.diagnostics.formula_changes import Change, Trial, are_compatible, iter_trials
from slopewise.diagnostics.sample_regression import (
    SampleRegression,
    select_by_rank,
    solve_with_ridge,
)
from slopewise.diagnostics.target_transforms import TargetTransform, TargetTransforms
from slopewise.io.groups import factorize_column
from slopewise.linalg.arrays import FloatArray, IndexArray, as_dense

_MAX_ROWS = 1000
_MAX_CHANGES = 6
_MAX_STEPS = 12
_MAX_EVIDENCE_ROWS = 500
"""More rows count as this many, so that a change must explain about 2% of the residuals."""
_PARAMETER_COST = 4.0
_CHANGE_COST = 4.0
"""With `_PARAMETER_COST`, in units of deviance. It allows for the choice among many changes."""
_EXTRA_COSTS = {"jump": 8.0, "category": 8.0}
"""A jump's threshold is the best of many, and a category cannot predict a new value."""
_MIN_TRANSFORM_GAIN = 0.5
"""The deviance per row that another transform of the target must gain, unless it saves terms."""
_ERROR_TOLERANCE = 0.02
"""The fraction by which a step may raise the leave-one-out error, as chance alone does."""
_MIN_FORCED_GAIN = 0.005
_EXTREME_ROW_COUNT = 30
_DEMEANING_SWEEPS = 10
_OWN_RESPONSE, _SCORE_RESPONSE, _TRANSFORMED_RESPONSE = range(3)


class Respecification(NamedTuple):
    """The changes to a model, the most important first."""

    changes: tuple[Change, ...]
    transform: TargetTransform | None = None
    """The new transform of the target, or None if that is unchanged."""
    explained_fraction: float = 0.0
    """The fraction of the squared error that the changes remove."""


class _Selection(NamedTuple):
    changes: tuple[Change, ...]
    indices: list[int]
    cost: float


def find_respecification(
    sample: SampleRegression,
    curvature_fractions: FloatArray,
    interacting_names: Sequence[str],
    excluded_number: int | None,
) -> Respecification | None:
    """Return the changes that best remove the curvature in `sample`, or None if none helps.

    `curvature_fractions` ranks the terms by their curvature, and `interacting_names` are columns
    known to interact. The row `excluded_number` is ignored.
    """
    term_mask = sample.adjustment_mask
    if term_mask is None:
        return None
    design = sample.block.design
    if not design.absorbed:  # fixed effects need several rows of each level
        sample = _select_rows(sample, max(_MAX_ROWS, 4 * int(term_mask.sum())))
    weights = sample.root_weights**2 * sample.build_row_mask(excluded_number)
    if not sample.fit.solution.loss.is_quadratic:
        weights = weights * _compute_robust_weights(sample.residuals)
    transforms = None if interacting_names else TargetTransforms.from_sample(sample, weights)
    responses = [
        as_dense(design.compute_response(sample.block.batch)),
        # This response finds curvature in a quantile that the mean does not share.
        sample.prediction + sample.scores * _estimate_score_scale(sample),
        *([transforms.compute_response()] if transforms else []),
    ]
    trials = list(iter_trials(sample, curvature_fractions, interacting_names))
    search = _StepwiseSearch(sample, responses, trials, weights)
    selection = search.select_changes(_OWN_RESPONSE)
    if transforms and (transformed := _try_transform(search, selection, transforms)):
        return transformed
    if not selection.changes:  # The curvature is significant, so a smaller gain is accepted.
        selection = search.select_changes(_SCORE_RESPONSE, is_forced=True)
    if not selection.changes:
        return None
    losses, initial_losses = (
        search.compute_losses(search.compute_residuals(indices, _OWN_RESPONSE))
        for indices in (selection.indices, search.term_indices)
    )
    return Respecification(selection.changes, None, _compute_gain(losses, initial_losses))


def _select_rows(sample: SampleRegression, row_count: int) -> SampleRegression:
    """Return about `row_count` rows that do not depend on the row order, with the most extreme."""
    if sample.block.row_count <= row_count:
        return sample
    extreme_indices = np.argsort(np.abs(sample.x).max(axis=1, initial=0))[-_EXTREME_ROW_COUNT:]
    ranked_indices = select_by_rank(as_dense(sample.block.y), row_count)
    return sample.take_rows(np.union1d(ranked_indices, extreme_indices))


def _try_transform(
    search: _StepwiseSearch, selection: _Selection, transforms: TargetTransforms
) -> Respecification | None:
    """Return the best model of the other transform of the target, if it beats `selection`."""
    other = search.select_changes(_TRANSFORMED_RESPONSE)
    has_fewer_terms = len(other.indices) < len(selection.indices)
    # A transform changes what the coefficients mean, so equal variance is too little reason.
    min_gain = _CHANGE_COST
    if selection.changes and not has_fewer_terms:
        min_gain += _MIN_TRANSFORM_GAIN * search.evidence_row_count
    if other.cost + min_gain >= selection.cost:
        return None

    def estimate_target_losses(indices: list[int], response_index: int) -> FloatArray:
        residuals = search.compute_residuals(indices, response_index)
        errors = transforms.convert_residuals(residuals, response_index == _TRANSFORMED_RESPONSE)
        return search.compute_losses(errors)

    other_losses = estimate_target_losses(other.indices, _TRANSFORMED_RESPONSE)
    losses = estimate_target_losses(selection.indices, _OWN_RESPONSE)
    gain = _compute_gain(other_losses, estimate_target_losses(search.term_indices, _OWN_RESPONSE))
    # With fewer terms, it may predict worse by as much as chance explains.
    tolerance = 2 * np.std(other_losses - losses) / len(losses) ** 0.5 * has_fewer_terms
    if gain > 0 and other_losses.mean() < losses.mean() + tolerance:
        return Respecification(other.changes, transforms.other, gain)
    return None


def _compute_gain(losses: FloatArray, initial_losses: FloatArray) -> float:
    """Return the fraction by which the sum of `losses` is below that of `initial_losses`."""
    total = initial_losses.sum()
    return float(1 - losses.sum() / total) if total else 0.0


def _estimate_score_scale(sample: SampleRegression) -> float:
    """Return the factor that gives the scores the size of the residuals."""
    return float(np.abs(sample.residuals).mean() / (np.abs(sample.scores).mean() or 1.0))


def _compute_robust_weights(residuals: FloatArray) -> FloatArray:
    """Return weights that limit the squared error of an outlier among `residuals`."""
    deviations = np.abs(residuals - np.median(residuals))
    threshold = 6 * np.median(deviations) or np.inf
    return np.asarray(1 / np.maximum(deviations / threshold, 1) ** 2)


class _StepwiseSearch:
    """The Gram matrix of the terms, a constant, the `responses` and the columns of the `trials`."""

    def __init__(
        self,
        sample: SampleRegression,
        responses: list[FloatArray],
        trials: list[Trial],
        weights: FloatArray,
    ) -> None:
        design, row_count = sample.block.design, sample.block.row_count
        assert sample.adjustment_mask is not None
        x = sample.x if sample.raw_x is None else sample.raw_x
        blocks = [x, np.column_stack(responses), *(trial.values for trial in trials)]
        edges = np.cumsum([block.shape[1] for block in blocks])
        columns = np.hstack(blocks)
        level_count = 0
        if design.intercept:
            codes = [factorize_column(sample.block.batch, name)[1] for name in design.absorbed]
            level_count = _subtract_means(columns, codes, weights)
        # The terms that no trial removes are in every model, so they are partialled out once.
        removable = {index for trial in trials for index in trial.removed_indices}
        term_indices = np.flatnonzero(sample.adjustment_mask).tolist()
        fixed_indices = [index for index in term_indices if index not in removable]
        self._weights = weights = weights / weights.mean()
        self._norms = np.sqrt(weights @ np.square(columns)) + 1e-300
        columns /= self._norms
        fixed = columns[:, fixed_indices]
        projections = fixed @ solve_with_ridge((fixed.T * weights) @ fixed, np.eye(fixed.shape[1]))
        columns -= projections @ ((fixed.T * weights) @ columns)
        # The leverage of the constant and of the absorbed levels is spread evenly over the rows.
        self._fixed_leverage = weights * (projections * fixed).sum(axis=1) + level_count / row_count
        self._columns, weighted = columns, columns * np.sqrt(weights)[:, None]
        self._gram = weighted.T @ weighted
        self.term_indices = [index for index in term_indices if index in removable]
        self._first_response_index = int(edges[0])
        self._trials = trials
        self._added_indices = list(map(range, edges[1:-1], edges[2:], strict=True))
        self._row_count = row_count - level_count
        self._fixed_count = len(fixed_indices)
        self.evidence_row_count = min(self._row_count - len(term_indices), _MAX_EVIDENCE_ROWS)

    def select_changes(self, response_index: int, *, is_forced: bool = False) -> _Selection:
        """Return the changes that stepwise selection makes for one of the responses.

        If `is_forced`, the first change must add terms, and need only reduce the error on new rows.
        """
        compute_cost = cache(partial(self._compute_cost, response_index))
        estimate_error = cache(partial(self._estimate_error, response_index))
        selected: tuple[int, ...] = ()
        for _step in range(_MAX_STEPS):
            moves = list(self._iter_moves(selected))
            # The cost overlooks a term that fits a few extreme rows, and would miss new ones badly.
            max_cost = compute_cost(selected)
            max_error = estimate_error(selected) * (1 + _ERROR_TOLERANCE)
            if is_forced:
                moves = [move for move in moves if self._adds_terms(move)]
                if not selected:
                    max_cost, max_error = np.inf, estimate_error(selected) * (1 - _MIN_FORCED_GAIN)
            candidates = sorted(
                (move for move in moves if compute_cost(move) < max_cost), key=compute_cost
            )
            best = next((move for move in candidates if estimate_error(move) <= max_error), None)
            if best is None:
                break
            selected = best
        changes = tuple(self._trials[index].change for index in selected)
        return _Selection(changes, self._list_indices(selected), compute_cost(selected))

    def _iter_moves(self, selected: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        """Yield `selected` without one trial, or with one more in place of any that conflict."""
        for index, trial in enumerate(self._trials):
            kept = tuple(
                other
                for other in selected
                if other != index and are_compatible(trial.change, self._trials[other].change)
            )
            if index in selected:
                yield kept
            elif len(kept) < _MAX_CHANGES:
                yield (*kept, index)

    def _adds_terms(self, selected: tuple[int, ...]) -> bool:
        return len(self._list_indices(selected)) > len(self.term_indices)

    def _list_indices(self, selected: tuple[int, ...]) -> list[int]:
        """Return the columns of the model with the `selected` trials, without the fixed terms."""
        removed = {index for trial in selected for index in self._trials[trial].removed_indices}
        added = (index for trial in selected for index in self._added_indices[trial])
        return [*(index for index in self.term_indices if index not in removed), *added]

    def compute_residuals(self, indices: list[int], response_index: int) -> FloatArray:
        """Return the leave-one-out residuals of a response's regression on the columns `indices`.

        They are unweighted. A row that only its own term predicts, such as a level of one row,
        gets its residual under the fixed terms.
        """
        response_index += self._first_response_index
        columns, response = self._columns[:, indices], self._columns[:, response_index]
        projections = columns @ solve_with_ridge(
            self._gram[indices][:, indices], np.eye(len(indices))
        )
        residuals = response - projections @ self._gram[indices, response_index]
        leverage = self._fixed_leverage + self._weights * (projections * columns).sum(axis=1)
        is_predictable = leverage < 1 - 1e-6
        residuals = np.where(is_predictable, residuals / np.maximum(1 - leverage, 1e-6), response)
        return np.asarray(residuals * self._norms[response_index])

    def compute_losses(self, residuals: FloatArray) -> FloatArray:
        return np.asarray(self._weights * residuals**2)

    def _estimate_error(self, response_index: int, selected: tuple[int, ...]) -> float:
        """Return the sum of the leave-one-out losses of the model with the `selected` trials."""
        residuals = self.compute_residuals(self._list_indices(selected), response_index)
        return float(self.compute_losses(residuals).sum())

    def _count_dof(self, indices: list[int]) -> int:
        return self._row_count - self._fixed_count - len(indices)

    def _compute_cost(self, response_index: int, selected: tuple[int, ...]) -> float:
        """Return the penalized deviance of a response's regression with the `selected` trials."""
        indices = self._list_indices(selected)
        response_index += self._first_response_index
        if (dof := self._count_dof(indices)) < 3:
            return np.inf
        rows = self._gram[indices]
        products = rows[:, response_index]
        explained = products @ solve_with_ridge(rows[:, indices], products)
        unexplained = max(self._gram[response_index, response_index] - explained, 1e-9)
        log_variance = log(unexplained / dof) + 2 * log(self._norms[response_index])
        kinds = (self._trials[index].change.kind for index in selected)
        change_cost = sum(_CHANGE_COST + _EXTRA_COSTS.get(kind, 0.0) for kind in kinds)
        return self.evidence_row_count * log_variance + _PARAMETER_COST * len(indices) + change_cost


def _subtract_means(columns: FloatArray, codes: list[IndexArray], weights: FloatArray) -> int:
    """Remove from `columns`, in place, the mean and the effects of each of `codes`.

    Return the number of means. Alternating projections are accurate enough to rank changes.
    """
    columns -= weights @ columns / weights.sum()
    level_weights = [np.bincount(level_codes, weights) for level_codes in codes]
    for column in columns.T:
        for _sweep in range(_DEMEANING_SWEEPS if len(codes) > 1 else 1):
            for level_codes, totals in zip(codes, level_weights, strict=True):
                sums = np.bincount(level_codes, weights * column)
                column -= (sums / np.maximum(totals, 1e-300))[level_codes]
    return 1 + sum(int(np.count_nonzero(totals)) - 1 for totals in level_weights)
