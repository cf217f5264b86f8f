"""Least squares and ridge for many targets on the same rows, from one factorization.

The factorization comes from the `Solution` for a target of zeros, in which the usual solver has
decided the rank and made any preconditioned pass. Each target then costs two products with it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray
from slopewise.linalg.blocks import TARGET
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.target_sums import TargetSums
from slopewise.losses.penalty import PenaltySpec
from slopewise.solvers.direct import get_amplification_limits
from slopewise.solvers.penalized import NormalEquations
from slopewise.solvers.solution import Solution

_MAX_CORRECTED_AMPLIFICATION = 1e6
"""Corrected slopes keep 10 digits up to this. Beyond it, a target needs iterative refinement."""
_MAX_CORRECTED_CANCELLATION = 1e12
"""Likewise for the RSS, which is summed from residuals that are rounded to float64."""
_ROUNDING_CANCELLATION = 1e28
"""Beyond this the residuals are only the rounding of the values, and have no digits to keep."""
_MAX_CENTERING_AMPLIFICATION = 1e3

type ResidualSummer = Callable[[IndexArray, FloatArray, FloatArray], TargetSums]
"""Makes a pass for the residuals of the targets at some indices, given their anchors and slopes."""


class TargetOptima(NamedTuple):
    """The optimum of each target. Only the entries that `is_accurate` marks may be used."""

    origin: FloatArray
    anchor_values: FloatArray
    slopes: FloatArray
    """A row for each target, with zeros for the terms that were not retained."""
    rss: FloatArray
    tss: FloatArray
    is_accurate: BoolArray

    @property
    def intercepts(self) -> FloatArray:
        return self.anchor_values - self.slopes @ self.origin

    def select_targets(self, rows: IndexArray) -> TargetOptima:
        arrays: list[Any] = [values[rows] for values in self[1:]]
        return TargetOptima(self.origin, *arrays)

    def build_solution[S: Solution](
        self, index: int, shared: S, gram: GramStatistics, spec: PenaltySpec
    ) -> S:
        """Return `shared` for the target at `index`, whose unrotated statistics are `gram`."""
        retained, slopes, rss = shared.retained, self.slopes[index], float(self.rss[index])
        if shared.require_gram().is_rotated:
            assert isinstance(shared.full_gram, GramStatistics)
            gram = _build_factored_gram(shared.full_gram, gram, slopes, rss)
        anchor_value = float(self.anchor_values[index])
        optimum = LinearPredictor(self.origin[retained], anchor_value, slopes[retained])
        retained_gram, optimality = gram.select_features(retained), None
        if spec.is_active:
            equations = NormalEquations.from_gram(retained_gram, spec, shared.intercept)
            optimality = equations.compute_optimality(optimum, shared.penalty)
        return replace(
            shared,
            optimum=optimum,
            rss=rss,
            stats=retained_gram.stats,
            gram=retained_gram,
            full_gram=gram,
            folds={0: retained_gram},
            optimality=optimality,
            exact=None,
        )


def solve_targets(
    shared: Solution,
    features: GramStatistics,
    sums: TargetSums,
    spec: PenaltySpec,
    sum_residuals: ResidualSummer,
) -> TargetOptima | None:
    """Solve for each target of `sums`, or return None if `shared` has no factorization for them.

    `features` is the first pass's statistics. One more pass corrects all targets that need it.
    """
    intercept, retained, gram = shared.intercept, shared.retained, shared.require_gram()
    retained_factor = _compute_inverse_factor(shared, spec)
    if retained_factor is None or (gram.is_rotated and not intercept):
        return None
    factor = np.zeros((features.feature_count, len(retained)))
    factor[retained] = retained_factor
    origin = features.basis.x_origin * intercept
    xx = features.compute_cross_products(intercept).xx
    norms = np.sqrt(np.maximum(xx.diagonal(), 0))
    inflation = float(np.square(factor * norms[:, None]).sum())

    def fit_sums(sums: TargetSums) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the anchor values, the slopes and the RSS for the targets of `sums`."""
        xy, yy = sums.compute_cross_products(features, intercept)
        explained = xy @ factor
        slopes = explained @ factor.T
        anchor_values = (sums.compute_means(features) - slopes @ features.x_offset) * intercept
        rss = yy - np.vecdot(explained, explained)
        if spec.is_active:
            rss = yy + np.vecdot(slopes @ xx - 2 * xy, slopes)
        return anchor_values, slopes, np.maximum(rss, 0)

    anchor_values, slopes, rss = fit_sums(sums)
    yy = sums.compute_cross_products(features, intercept)[1]
    centering = sums.compute_centering_amplification(features)
    slope_squares = np.square(slopes * norms).sum(axis=1)
    canceled_squares = (slope_squares + yy) * centering
    slope_norms = np.sqrt(np.maximum(slope_squares, 1e-6 * yy + 1e-300))
    limits = get_amplification_limits(features)
    is_accurate = canceled_squares <= limits.rss * rss
    is_centered = centering <= _MAX_CENTERING_AMPLIFICATION
    if spec.is_active:  # the ridge has bounded the conditioning
        return TargetOptima(origin, anchor_values, slopes, rss, yy, is_accurate & is_centered)

    is_accurate &= inflation * centering * (1 + np.sqrt(yy) / slope_norms) <= limits.slopes
    is_correctable = inflation <= _MAX_CORRECTED_AMPLIFICATION**1.5
    if is_correctable and len(indices := np.flatnonzero(~is_accurate & is_centered)):
        # The corrected seminormal equations (Björck, 1987), which are as accurate as QR.
        x_origin = features.basis.x_origin
        values = anchor_values[indices] + slopes[indices] @ (x_origin - origin)
        residual_sums = sum_residuals(indices, values, slopes[indices])
        anchor_changes, slope_changes, rss[indices] = fit_sums(
            replace(residual_sums, origins=np.zeros(len(indices)))
        )
        anchor_values[indices] += anchor_changes
        slopes[indices] += slope_changes
        amplification = inflation**0.5 + inflation * np.sqrt(rss) / slope_norms
        is_rounding = (canceled_squares >= _ROUNDING_CANCELLATION * rss) & (not shared.dependencies)
        has_rss_digits = is_rounding | (canceled_squares < _MAX_CORRECTED_CANCELLATION * rss)
        is_accurate[indices] = (has_rss_digits & (amplification <= _MAX_CORRECTED_AMPLIFICATION))[
            indices
        ]
    return TargetOptima(origin, anchor_values, slopes, rss, yy, is_accurate & is_centered)


def _compute_inverse_factor(shared: Solution, spec: PenaltySpec) -> FloatArray | None:
    """Return U with UUᵀ = the inverse of the retained terms' cross-products, with any ridge."""
    if not spec.is_active:
        return shared.inverse_factor
    gram = shared.require_gram()
    if gram.is_rotated or not shared.penalty.is_smooth:
        return None
    equations = NormalEquations.from_gram(gram, spec, shared.intercept)
    hessian = equations.hessian + shared.penalty.ridge * np.eye(len(equations.rhs))
    scaled_factor = np.linalg.inv(np.linalg.cholesky(hessian, upper=True))
    return np.asarray(scaled_factor / (equations.scaling.x_divisor[:, None] * gram.weight**0.5))


def _build_factored_gram(
    preconditioned: GramStatistics, gram: GramStatistics, slopes: FloatArray, rss: float
) -> GramStatistics:
    """Return `gram` with the digits of the `preconditioned` features, given its own optimum.

    Centered, the target is X · `slopes` plus a residual that is orthogonal to X.
    """
    x_factor = preconditioned.x_factor
    factor = np.zeros((len(x_factor) + 1, len(gram.low)))
    factor[:-1] = np.column_stack([x_factor, x_factor @ slopes])
    factor[-1, TARGET] = rss**0.5
    # As in `merge_by_qr`, the basis is the factor's rows and the offset.
    moments = np.eye(len(factor) + 2)
    moments[len(factor) :, len(factor) :] = gram.weight
    basis = gram.basis._replace(inverse_rotation=np.vstack([factor, gram.offset]))
    return replace(gram, basis=basis, moments=moments)
