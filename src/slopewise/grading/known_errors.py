"""Common mistakes in a loss or gradient, each with an implementation that reproduces it.

A mistake is reported only if its implementation reproduces the learner's values.
"""

import math
from collections.abc import Callable, Sequence
from enum import Enum
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from slopewise.i18n import N_, _
from slopewise.linalg.arrays import FloatArray
from slopewise.text import join_sentences

type SumFunction = Callable[[FloatArray, FloatArray, FloatArray], Any]
"""A loss or gradient of (θ, X, y), summed over the rows, before any constant factor."""

MATCH_TOLERANCE = 1e-5
"""The relative tolerance of a match. It allows for code that computes in single precision."""
LOSS_FORMULAS = "Σ(ŷ − y)² / 2n", "Σ(ŷ − y)² / n", "Σ(ŷ − y)² / 2", "Σ(ŷ − y)²"


class KnownError(Enum):
    """A recognized mistake: its stable `code`, and the `template` of the message for it."""

    TARGET_ADDED = "target_added", N_("The error is ŷ + y, where it should be ŷ − y.")
    FIRST_ROW_SKIPPED = "first_row_skipped", N_("The first row is skipped, as by range(1, m).")
    LAST_ROW_SKIPPED = "last_row_skipped", N_("The last row is skipped, as by range(m - 1).")
    LAST_ROW_ONLY = "last_row_only", N_("Only the last row counts, as when = stands for +=.")
    INTERCEPT_MISSING = "intercept_missing", N_("The predictions omit the intercept.")
    BROADCAST_RESIDUALS = (
        "broadcast_residuals",
        N_(
            "The error broadcasts: (n, 1) − (n,) pairs every prediction with every y. "
            "Give both the same shape."
        ),
    )
    BROADCAST_PRODUCT = (
        "broadcast_product",
        N_("Every error is multiplied by every x, as when (n, 1) * (n,) broadcasts."),
    )
    SUM_SQUARED = "sum_squared", N_("The sum is squared. Square each error, and then sum.")
    SQUARE_MISSING = "square_missing", N_("The errors are not squared.")
    FEATURE_FACTOR_MISSING = (
        "feature_factor_missing",
        N_("The errors are not multiplied by x: each component is just their sum."),
    )
    INTERCEPT_GRADIENT_ZERO = (
        "intercept_gradient_zero",
        N_("The intercept is omitted: its component is always zero."),
    )
    INTERCEPT_SIGN_FLIPPED = (
        "intercept_sign_flipped",
        N_("The intercept's component has the opposite sign to the others."),
    )
    INTERCEPT_FACTOR = (
        "intercept_factor",
        N_("The intercept's component differs from the others by a factor of 2 or n."),
    )
    ABSOLUTE_ERROR = "absolute_error", N_("The errors lose their signs, as by abs().")
    GRADIENT_ACCUMULATED = (
        "gradient_accumulated",
        N_("The gradient is never reset to zero, so each step also adds all the earlier ones."),
    )
    COMPONENTS_SWAPPED = (
        "components_swapped",
        N_("The components are swapped: the intercept's is at a weight's index."),
    )
    INTERCEPT_PENALIZED = (
        "intercept_penalized",
        N_("The intercept is penalised. Leave θ[0] out of the ridge term."),
    )
    RIDGE_MISSING = "ridge_missing", N_("The ridge term of the loss is left out.")
    SEQUENTIAL_UPDATE = (
        "sequential_update",
        N_(
            "The updates are not simultaneous: part of θ is changed before the rest of the "
            "gradient is computed. Compute the whole gradient first."
        ),
    )

    def __init__(self, code: str, template: str) -> None:
        self.code = code
        self.template = template

    @property
    def depends_on_shapes(self) -> bool:
        """Whether correct code shows this error when it is given arrays of other shapes."""
        return self in (KnownError.BROADCAST_RESIDUALS, KnownError.BROADCAST_PRODUCT)

    @property
    def message(self) -> str:
        """The description in the current locale."""
        return _(self.template, code=self.code)


def compute_half_rss(theta: FloatArray, x: FloatArray, y: FloatArray) -> Any:
    """Return Σ(ŷ − y)² / 2."""
    return np.square(x @ theta - y).sum() / 2


def compute_half_rss_gradient(theta: FloatArray, x: FloatArray, y: FloatArray) -> Any:
    """Return the gradient of `compute_half_rss` with respect to `theta`."""
    return x.T @ (x @ theta - y)


def mask_intercept(theta: FloatArray) -> FloatArray:
    """Return a copy of `theta` with its first component set to zero."""
    return np.append(0.0, theta[1:])


def _scale_intercept_gradient(constant: float, row_count_power: int = 0) -> SumFunction:
    """Return a gradient whose first component has the factor `constant` × n^`row_count_power`."""

    def compute_gradient(theta: FloatArray, x: FloatArray, y: FloatArray) -> Any:
        gradient = compute_half_rss_gradient(theta, x, y)
        gradient[0] *= constant * float(len(y)) ** row_count_power
        return gradient

    return compute_gradient


def _build_common_variants(correct: SumFunction) -> list[tuple[KnownError, SumFunction]]:
    """Return the variants of `correct` for the mistakes that a loss and a gradient can share."""
    return [
        (KnownError.TARGET_ADDED, lambda theta, x, y: correct(theta, x, -y)),
        (KnownError.FIRST_ROW_SKIPPED, lambda theta, x, y: correct(theta, x[1:], y[1:])),
        (KnownError.LAST_ROW_SKIPPED, lambda theta, x, y: correct(theta, x[:-1], y[:-1])),
        (KnownError.LAST_ROW_ONLY, lambda theta, x, y: correct(theta, x[-1:], y[-1:])),
        (KnownError.INTERCEPT_MISSING, lambda theta, x, y: correct(mask_intercept(theta), x, y)),
    ]


LOSS_VARIANTS: list[tuple[KnownError, SumFunction]] = [
    *_build_common_variants(compute_half_rss),
    (
        KnownError.BROADCAST_RESIDUALS,
        lambda theta, x, y: (
            compute_half_rss(theta, x, np.full(len(y), y.mean())) + len(y) * y.var() / 2
        ),
    ),
    (KnownError.SUM_SQUARED, lambda theta, x, y: (x @ theta - y).sum() ** 2),
    (KnownError.SQUARE_MISSING, lambda theta, x, y: (x @ theta - y).sum()),
]
GRADIENT_VARIANTS: list[tuple[KnownError, SumFunction]] = [
    *_build_common_variants(compute_half_rss_gradient),
    (KnownError.BROADCAST_RESIDUALS, lambda theta, x, y: x.T @ (x @ theta - y.mean())),
    (KnownError.BROADCAST_RESIDUALS, lambda theta, x, y: x.T @ ((x @ theta).mean() - y)),
    (KnownError.BROADCAST_PRODUCT, lambda theta, x, y: x.sum(axis=0) * (x @ theta - y).mean()),
    (
        KnownError.FEATURE_FACTOR_MISSING,
        lambda theta, x, y: np.full(len(theta), (x @ theta - y).sum()),
    ),
    (KnownError.ABSOLUTE_ERROR, lambda theta, x, y: x.T @ abs(x @ theta - y)),
    (KnownError.INTERCEPT_GRADIENT_ZERO, _scale_intercept_gradient(0)),
    (KnownError.INTERCEPT_SIGN_FLIPPED, _scale_intercept_gradient(-1)),
    *(
        (KnownError.INTERCEPT_FACTOR, _scale_intercept_gradient(*factor))
        for factor in ((2, 0), (0.5, 0), (1, 1), (1, -1))
    ),
    (
        KnownError.COMPONENTS_SWAPPED,
        lambda theta, x, y: np.roll(compute_half_rss_gradient(theta, x, y), -1),
    ),
]
UNSUMMED_GRADIENT_VARIANTS: list[tuple[KnownError, SumFunction]] = [
    (KnownError.BROADCAST_RESIDUALS, lambda theta, x, y: x.T @ np.subtract.outer(x @ theta, y)),
    (KnownError.BROADCAST_RESIDUALS, lambda theta, x, y: x.T @ np.subtract.outer(x @ theta, y).T),
]
"""Gradients that return a matrix, with a column for each data row."""


class KnownErrorMatch(NamedTuple):
    """A function identified as `factor` × a `SumFunction` + `ridge` × the penalty.

    The penalty is ½‖w‖² in a loss, and w in a gradient.
    """

    cause: str
    """The message for the known error. It is empty if the correct `SumFunction` matched."""
    factor: float
    ridge: float


def match_known_error(
    values: Sequence[FloatArray],
    points: Sequence[FloatArray],
    x: FloatArray,
    y: FloatArray,
    is_loss: bool,
) -> KnownErrorMatch | None:
    """Identify the loss or gradient that returned `values` for the θ in `points`.

    The correct implementation is tried first, then each known error. Return None if none matches.
    """
    observed = np.concatenate([np.ravel(value) for value in values])
    if not (np.isfinite(observed).all() and observed.any()):
        return None
    candidates: list[tuple[KnownError | None, SumFunction]]
    if is_loss:
        candidates = [(None, compute_half_rss), *LOSS_VARIANTS]
    else:
        candidates = [(None, compute_half_rss_gradient), *GRADIENT_VARIANTS]
        if np.size(values[0]) > len(points[0]):
            candidates += UNSUMMED_GRADIENT_VARIANTS
    # Unpenalized candidates come first: with one feature, a free ridge term can mimic a mistake.
    penalty_selectors = None, mask_intercept, np.copy
    for select_penalized, (known_error, sum_function) in product(penalty_selectors, candidates):
        columns = [np.concatenate([np.ravel(sum_function(theta, x, y)) for theta in points])]
        if select_penalized:
            weights = np.array([select_penalized(theta) for theta in points])
            columns.append(np.square(weights).sum(axis=1) / 2 if is_loss else weights.ravel())
        if (constants := _fit_constants(columns, observed)) is None:
            continue
        causes = [known_error.message] if known_error else []
        if select_penalized is np.copy:
            causes.append(KnownError.INTERCEPT_PENALIZED.message)
        ridge = constants[1] if select_penalized else 0.0
        return KnownErrorMatch(join_sentences(causes), constants[0], ridge)
    return None


def _fit_constants(columns: list[FloatArray], observed: FloatArray) -> FloatArray | None:
    """Return the least-squares coefficients with which `columns` sum to `observed`.

    Return None if the fit is inexact, or if the first column's contribution is negligible.
    """
    if any(len(column) != len(observed) or not column.any() for column in columns):
        return None
    basis = np.column_stack(columns)
    column_scales = abs(basis).max(axis=0)
    constants: FloatArray = np.linalg.lstsq(basis / column_scales, observed)[0] / column_scales
    magnitude = abs(observed).max()
    is_exact = abs(basis @ constants - observed).max() <= MATCH_TOLERANCE / 10 * magnitude
    uses_first_column = abs(constants[0]) * column_scales[0] > MATCH_TOLERANCE * magnitude
    return constants if is_exact and uses_first_column else None


def build_rescaled_matrices(x: FloatArray) -> list[FloatArray]:
    """Return `x` under each feature scaling that a learner's function may apply internally."""
    features = x[:, 1:]
    mean, span = features.mean(axis=0), np.ptp(features, axis=0)
    if not span.all():
        return []
    scalings = [
        (mean, features.std(axis=0)),
        (mean, features.std(axis=0, ddof=1)),
        (features.min(axis=0), span),
        (mean, span),
    ]
    return [np.column_stack([x[:, 0], (features - shift) / scale]) for shift, scale in scalings]


def build_loss_conventions(row_count: int) -> dict[float, str]:
    """Return the formula of each accepted loss, keyed by its multiple of `compute_half_rss`."""
    return dict(zip((1 / row_count, 2 / row_count, 1, 2), LOSS_FORMULAS, strict=True))


def find_loss_formulas(factor: float, row_count: int) -> list[str]:
    """Return the accepted losses that are `factor` times `compute_half_rss`.

    There are several if `row_count` is 1 or 2.
    """
    pairs = zip((1 / row_count, 2 / row_count, 1, 2), LOSS_FORMULAS, strict=True)
    return [formula for multiple, formula in pairs if is_relatively_close(factor, multiple, 1e-3)]


def is_relatively_close(
    actual: float, expected: float, tolerance: float = 10 * MATCH_TOLERANCE
) -> bool:
    return math.isclose(actual, expected, rel_tol=tolerance)
