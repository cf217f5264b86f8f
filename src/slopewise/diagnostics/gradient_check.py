"""Comparison of a gradient with central differences of its loss, and diagnosis of a mismatch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray
from slopewise.pickling import pickled_as_plain_data
from slopewise.reprs import format_repr
from slopewise.text import format_list, join_sentences, replace_unencodable

GRADIENT_TOLERANCE = 1e-6
_RELATIVE_STEP_SIZES = (1e-1, 1e-3, 1e-5, 1e-7, 1e-9)


@pickled_as_plain_data
@dataclass(frozen=True)
class GradientCheck:
    """The outcome of a gradient check. It is true if the gradient is correct.

    Attributes
    ----------
    ok : bool
        Whether the gradient is correct.
    relative_error : float
        The largest relative error of any component, or infinity if none could be computed.
    message : str
        The outcome, with the likely cause of a mismatch.
    analytic : numpy.ndarray
        The value that the gradient function returned.
    numeric : numpy.ndarray
        The central differences of the loss.

    Examples
    --------
    >>> import slopewise as sw
    >>> check = sw.check_gradient(lambda theta: theta @ theta, lambda theta: theta, [1, 2])
    >>> bool(check), check.analytic, check.numeric.round(6)
    (False, array([1., 2.]), array([2., 4.]))
    """

    ok: bool
    relative_error: float
    message: str
    analytic: FloatArray
    numeric: FloatArray

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return replace_unencodable(self.message)

    def __repr__(self) -> str:
        return format_repr(self, ("ok", "relative_error", "message"))


def compute_parameter_scales(x: FloatArray, y: FloatArray) -> FloatArray:
    """Return the change in each parameter that moves the predictions by about the size of `y`."""
    column_scales = np.where(x.any(axis=0), np.abs(x).mean(axis=0), 1.0)
    return np.asarray((np.abs(y).mean() or 1.0) / column_scales)


def check_gradient_numerically(
    loss: Callable[[FloatArray], Any],
    gradient: Callable[[FloatArray], Any],
    theta: FloatArray,
    *,
    row_count: int = 0,
    retry_if_stationary: bool = True,
) -> GradientCheck:
    """Compare `gradient` with central differences of `loss` at `theta`.

    `row_count`, if not 0, lets a missing 1/n be recognized. With `retry_if_stationary`, a `theta`
    at which the loss is flat is replaced by a nearby point.
    """
    empty = np.zeros(0)
    loss_value = np.asarray(loss(theta.copy()), np.float64)
    if loss_value.size != 1:
        message = _(
            "The loss has shape {shape}, not one number. Sum over the rows.",
            code="loss_not_scalar",
            shape=loss_value.shape,
        )
        return GradientCheck(False, np.inf, message, empty, empty)
    analytic = np.asarray(gradient(theta.copy()), np.float64)
    if analytic.shape != theta.shape and not analytic.size == theta.size == 1:
        message = _(
            "The gradient has shape {shape}, but θ has shape {expected_shape}. Return one number "
            "for each parameter, in θ's own shape.",
            code="wrong_shape",
            shape=analytic.shape,
            expected_shape=theta.shape,
        )
        return GradientCheck(False, np.inf, message, analytic, empty)

    analytic = analytic.ravel()
    numeric, error_bounds = _compute_central_differences(loss, theta, abs(loss_value.item()))
    if not np.isfinite([analytic, numeric]).all():
        message = _(
            "The {function} is NaN or infinite at this θ. Does the function return a value?",
            code="not_finite",
            function=_("gradient") if np.isfinite(numeric).all() else _("loss"),
        )
        return GradientCheck(False, np.inf, message, analytic, numeric)

    if retry_if_stationary and (np.abs(numeric) <= 1e3 * error_bounds).all():
        # At the optimum, a gradient with a wrong factor or sign is zero too.
        nearby_theta = theta + 0.1 * (np.abs(theta) + 1)
        return check_gradient_numerically(
            loss, gradient, nearby_theta, row_count=row_count, retry_if_stationary=False
        )
    if row_count and not (numeric.any() or analytic.any() or loss_value.any()):
        message = _(
            "Both functions return zero, as a template does until it is filled in.",
            code="always_zero",
        )
        return GradientCheck(False, np.inf, message, analytic, numeric)
    max_error = float(_compute_relative_errors(analytic, numeric, error_bounds).max())
    if max_error <= GRADIENT_TOLERANCE:
        message = _(
            "The gradient matches central differences (relative error {error:.0e}).",
            code="correct",
            error=max(max_error, 1e-16),
        )
        return GradientCheck(True, max_error, message, analytic, numeric)
    heading = _("The gradient is wrong (relative error {error:.2g}).", error=max_error)
    cause = _describe_mismatch(analytic, numeric, error_bounds, row_count)
    return GradientCheck(False, max_error, join_sentences([heading, cause]), analytic, numeric)


def _compute_central_differences(
    loss: Callable[[FloatArray], Any], theta: FloatArray, loss_magnitude: float
) -> tuple[FloatArray, FloatArray]:
    """Return each partial derivative of `loss` at `theta`, and an estimated bound on its error.

    Each component uses the step size with the smallest sum of truncation and rounding error.
    """
    derivatives, error_bounds = np.empty(theta.size), np.empty(theta.size)
    for index, component in enumerate(theta.flat):
        step_sizes = max(abs(component), 1.0) * np.array(_RELATIVE_STEP_SIZES)
        estimates, rounding_errors = np.empty(len(step_sizes)), np.empty(len(step_sizes))
        for step_index, step_size in enumerate(step_sizes):
            upper_theta, lower_theta = theta.copy(), theta.copy()
            upper_theta.flat[index] += step_size
            lower_theta.flat[index] -= step_size
            span = upper_theta.flat[index] - lower_theta.flat[index]
            with np.errstate(all="ignore"):
                upper_loss = np.asarray(loss(upper_theta), np.float64).item()
                lower_loss = np.asarray(loss(lower_theta), np.float64).item()
            estimates[step_index] = (upper_loss - lower_loss) / span
            magnitude = max(loss_magnitude, abs(upper_loss), abs(lower_loss))
            rounding_errors[step_index] = 4e-15 * magnitude / span
        errors = np.nan_to_num(np.abs(np.diff(estimates)) + rounding_errors[:-1], nan=np.inf)
        derivatives[index] = estimates[errors.argmin()]
        error_bounds[index] = errors.min()
    return derivatives, error_bounds


def _compute_relative_errors(
    analytic: FloatArray, numeric: FloatArray, error_bounds: FloatArray
) -> FloatArray:
    """Return each component's relative error, so that a large one cannot hide a small one's."""
    magnitudes = np.maximum(np.abs(analytic), np.abs(numeric))
    scales = magnitudes + 3 * error_bounds / GRADIENT_TOLERANCE + 1e-300
    return np.asarray(np.abs(analytic - numeric) / scales)


def _describe_mismatch(
    analytic: FloatArray, numeric: FloatArray, error_bounds: FloatArray, row_count: int
) -> str:
    """Return the constant factor between `analytic` and `numeric`, or the differing components."""
    # Estimate the factor from the component with the highest signal-to-noise ratio.
    best_index = int((np.abs(numeric) / (error_bounds + 1e-300)).argmax())
    factor = analytic[best_index] / numeric[best_index] if numeric[best_index] else 0.0
    if factor:
        rescaled_errors = _compute_relative_errors(analytic / factor, numeric, error_bounds)
        if rescaled_errors.max() <= 100 * GRADIENT_TOLERANCE:
            return explain_constant_factor(float(factor), row_count)
    errors = _compute_relative_errors(analytic, numeric, error_bounds)
    wrong_indices = np.flatnonzero(errors > GRADIENT_TOLERANCE).tolist()
    if len(wrong_indices) == 1:
        index = wrong_indices[0]
        return _(
            "Only one component is wrong, θ[{index}]: it is {actual:.6g} where the loss's partial "
            "derivative is {expected:.6g}.",
            code="one_component_wrong",
            index=index,
            actual=analytic[index],
            expected=numeric[index],
        )
    return _(
        "No single factor explains {components}.",
        code="unexplained_mismatch",
        components=format_list(f"θ[{index}]" for index in wrong_indices),
    )


def explain_constant_factor(factor: float, row_count: int) -> str:
    """Return why a gradient may be `factor` times the correct one. `row_count` is 0 if unknown."""

    def has_magnitude(*magnitudes: float) -> bool:
        return any(math.isclose(abs(factor), magnitude, rel_tol=1e-4) for magnitude in magnitudes)

    sign_cause = ""
    if factor < 0:
        sign_cause = _("The sign is flipped: the error is ŷ − y, not y − ŷ.", code="sign_flipped")
        if has_magnitude(1):
            return sign_cause
    if has_magnitude(0.5, 2):
        cause = _(
            "Differentiating the square gives a factor 2, which cancels only a ½ in the loss.",
            code="factor_of_two",
        )
    elif row_count and has_magnitude(row_count / 2, row_count, 2 * row_count):
        cause = _(
            "The gradient is missing the 1/n of the loss (n = {row_count:,}).",
            code="gradient_not_averaged",
            row_count=row_count,
        )
    elif row_count and has_magnitude(0.5 / row_count, 1 / row_count, 2 / row_count):
        cause = _(
            "The loss is missing the 1/n of the gradient (n = {row_count:,}).",
            code="loss_not_averaged",
            row_count=row_count,
        )
    elif not row_count and abs(factor) > 2.5 and has_magnitude(round(abs(factor))):
        cause = _(
            "If that is the number of rows, the gradient is missing the 1/n of the loss.",
            code="integer_factor",
        )
    else:
        cause = _(
            "A constant factor is in one function and not in the other.", code="constant_factor"
        )
    description = _("Every component is {factor:.6g} times the true one.", factor=factor)
    return join_sentences([description, cause, sign_cause])
