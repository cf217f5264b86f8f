"""`check_gradient`: verification of a user's gradient against their loss."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from slopewise.diagnostics.gradient_check import (
    GradientCheck,
    check_gradient_numerically,
    compute_parameter_scales,
)
from slopewise.errors import DataError
from slopewise.grading.known_errors import match_known_error
from slopewise.i18n import _, use_locale
from slopewise.linalg.arrays import FloatArray
from slopewise.options import Language, resolve_locale
from slopewise.text import join_sentences

type Function = Callable[..., Any]

_NEARBY_POINT_COUNT = 2
_MATCH_POINT_COUNT = 6
_RANDOM_ROW_COUNT = 37


def check_gradient(
    loss: Function,
    gradient: Function,
    theta: ArrayLike,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    lang: Language | None = None,
) -> GradientCheck:
    """Compare `gradient` with central differences of `loss`, at `theta` and at nearby points.

    Parameters
    ----------
    loss : callable
        `loss(theta)` or `loss(theta, X, y)`, which returns one number.
    gradient : callable
        Takes the same arguments as `loss`, and returns an array of the shape of `theta`.
    theta : array-like
        The parameters at which to check.
    X, y : array-like, optional
        The data for both functions. If they take data and none is given, they receive a small
        random `y` and `X`, whose first column is all ones.
    lang : {"en", "zh"}, optional
        The language of the message. The default is `SLOPEWISE_LANG`, or else "en".

    Returns
    -------
    GradientCheck
        Truthy if the gradient is correct. Its `message` names the likely mistake.

    Raises
    ------
    DataError
        If `theta` is empty or not finite, or if only one of `X` and `y` is given.

    Examples
    --------
    >>> import slopewise as sw
    >>> sw.check_gradient(lambda theta: theta @ theta, lambda theta: 2 * theta, [1, 2]).ok
    True
    """
    with use_locale(resolve_locale(lang)):
        return _run_gradient_check(loss, gradient, np.array(theta, np.float64, ndmin=1), X, y)


def _run_gradient_check(
    loss: Function, gradient: Function, theta: FloatArray, x: Any, y: Any
) -> GradientCheck:
    """Validate the arguments of `check_gradient`, bind the data to both functions, and check."""
    if not theta.size or not np.isfinite(theta).all():
        raise DataError("theta must be one or more finite numbers.", code="invalid_theta")
    if (x is None) != (y is None):
        raise DataError("Give both X and y, or neither.", code="incomplete_data_arguments")
    if x is None:
        if _accepts_one_argument(loss):
            return _check_gradient_near_point(loss, gradient, theta)
        random_data = np.random.default_rng(0).normal(1, 1, (_RANDOM_ROW_COUNT, theta.size + 1))
        random_data[:, 0] = 1
        x, y = random_data[:, :-1], random_data[:, -1]
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)

    def bind_data(function: Function) -> Function:
        # Pass copies, since the function may scale the data in place.
        return lambda point: function(point, np.copy(x), np.copy(y))

    bound_loss, bound_gradient = bind_data(loss), bind_data(gradient)
    check = _check_gradient_near_point(bound_loss, bound_gradient, theta, len(x))
    if message := _describe_known_error(bound_loss, bound_gradient, theta, x, y):
        return replace(check, ok=False, message=message)
    return check


def _accepts_one_argument(function: Function) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True


def _check_gradient_near_point(
    loss: Function, gradient: Function, theta: FloatArray, row_count: int = 0
) -> GradientCheck:
    """Return the first failed check at `theta` or a nearby point, or else the check at `theta`.

    One point is not enough: at θ = 0, for example, a missing ridge term has no effect.
    """
    check = check_gradient_numerically(loss, gradient, theta, row_count=row_count)
    if not check:
        return check
    for shift in np.random.default_rng(0).uniform(0.1, 0.5, (_NEARBY_POINT_COUNT, *theta.shape)):
        with np.errstate(all="ignore"):
            point = theta + shift * np.where(theta == 0, 1, -theta)
            nearby_check = check_gradient_numerically(loss, gradient, point, row_count=row_count)
        # An infinite error means that the point is outside the loss's domain.
        if not nearby_check and np.isfinite(nearby_check.relative_error):
            return nearby_check
    return check


def _describe_known_error(
    loss: Function, gradient: Function, theta: FloatArray, x: FloatArray, y: FloatArray
) -> str:
    """Return the message for a known error of linear regression in either function, or "".

    Unlike central differences, this detects an error that both functions share.
    """
    if x.shape != (y.size, theta.size) or (x[:, 0] != 1).any():
        return ""
    y = y.ravel()
    scales = compute_parameter_scales(x, y)
    points = list(np.random.default_rng(0).normal(size=(_MATCH_POINT_COUNT, theta.size)) * scales)
    for function in loss, gradient:
        is_loss = function is loss
        with np.errstate(all="ignore"):
            values = [
                np.asarray(function(point.reshape(theta.shape).copy()), float) for point in points
            ]
            match = match_known_error(values, points, x, y, is_loss)
        if match and match.cause:
            heading = _("The loss is wrong.") if is_loss else _("The gradient is wrong.")
            return join_sentences([heading, match.cause])
    return ""
