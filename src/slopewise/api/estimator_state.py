"""What the estimator has learned of each target: in full after `fit`, or without the rows."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from slopewise.api.fitting import fit, report_convergence
from slopewise.api.model import Model
from slopewise.api.results import Fit
from slopewise.diagnostics.result import AssessedResult
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.gram import DiagonalGram, GramStatistics
from slopewise.losses.penalty import Penalty
from slopewise.model.linear_model import LinearModel
from slopewise.solvers.solution import PenaltyPath
lazy from slopewise.api.target_inputs import open_targets
lazy from slopewise.pipeline.targets import TargetFits


class TargetState(NamedTuple):
    """One target's results that survive pickling and `partial_fit`. They hold no rows."""

    gram: GramStatistics | DiagonalGram
    model: LinearModel | None = None
    """None only in the pickle of an earlier release."""
    term_indices: Any = None
    """The column of X for each term of `model`."""
    penalty: Penalty = Penalty()
    selection: PenaltyPath | None = None

    @classmethod
    def from_fit(cls, fitted: Fit) -> Self:
        solution = fitted._result.solution
        model, indices = fitted._model, solution.retained
        return cls(solution.full_gram, model, indices, solution.penalty, solution.selection)

    def build_model(self) -> Model | None:
        """Return the public model, with the attributes of a `Fit` that describe its penalty."""
        if self.model is None:
            return None
        model, penalty = Model(self.model), self.penalty
        vars(model).update(ridge=penalty.ridge, lasso=penalty.lasso, selection=self.selection)
        return model

    def compute_standard_errors(self) -> FloatArray:
        """Return the standard error of the intercept and of each column of X, or NaN for none.

        With dependent columns there are none: those of `model` are not of minimum-norm slopes.
        """
        assert self.model is not None
        errors, intercept = np.full(len(self.gram.low), np.nan), self.model.design.intercept
        is_full_rank = len(self.term_indices) == self.gram.stats.is_varying(intercept).sum()
        if is_full_rank and self.model.standard_errors is not None:
            errors[np.append(0, self.term_indices + 1)] = self.model.standard_errors
        errors[: not intercept] = np.nan
        return errors


def compute_feature_factor(gram: GramStatistics, intercept: bool) -> FloatArray:
    """Return F with FᵀF = XᵀWX, about the means if there is an `intercept`."""
    if intercept:
        return gram.x_factor
    return np.vstack([gram.x_factor, gram.weight**0.5 * gram.stats.features.mean])


class FittedTargets(NamedTuple):
    """The coefficients of every target, and a function from a target's index to its `Fit`."""

    intercepts: FloatArray
    slopes: FloatArray
    get_fit: Callable[[int], Fit]


def fit_arrays(X: Any, y: Any, option_values: dict[str, Any]) -> FittedTargets:
    """Fit `X` to the vector `y`, or to each column of a matrix, with minimum-norm coefficients.

    Raise `DataError` if a value is missing.
    """
    strict_values: dict[str, Any] = option_values | {"missing": "error"}
    if y.ndim == 1:
        # Parsing any option costs a tenth of a small fit, so a default fit is checked afterwards.
        has_options = any(value is not None for value in option_values.values())
        fitted = fit(X, y, **strict_values) if has_options else fit(X, y)
        if fitted.rows_used < len(y) and not has_options:
            fitted = fit(X, y, **strict_values)
        predictor = fitted._result.compute_minimum_norm_predictor()
        intercepts, slopes = np.array([predictor.intercept]), predictor.slopes[None]
        return FittedTargets(intercepts, slopes, [fitted].__getitem__)

    inputs = open_targets(X, y, strict_values, None)
    fits = TargetFits(inputs.table, inputs.names, inputs.options, inputs.matrix)

    @cache  # Building hundreds of `Fit` objects would cost more than solving for them.
    def get_fit(index: int) -> Fit:
        return Fit(AssessedResult.from_result(fits.build_result(index)), inputs.read_options)

    intercepts, slopes = np.zeros(y.shape[1]), np.zeros((y.shape[1], X.shape[1]))
    is_pending = np.ones(y.shape[1], bool)
    if (joint := fits.joint) and not joint.shared.dependencies:
        intercepts[joint.indices] = joint.optima.intercepts
        slopes[joint.indices] = joint.optima.slopes
        is_pending[joint.indices] = False
    for index in np.flatnonzero(is_pending).tolist():
        report_convergence(fitted := get_fit(index))
        predictor = fitted._result.compute_minimum_norm_predictor()
        intercepts[index], slopes[index] = predictor.intercept, predictor.slopes
    return FittedTargets(intercepts, slopes, get_fit)
