"""Duan's (1983) smearing estimate: the mean of a target whose transform was fitted.

The inverse transform of a fitted value is a median. The mean is the average, over the training
residuals e, of the inverse transform of ŷ + e. Two moments of the residuals determine it.
"""

import numpy as np

from slopewise.errors import DataError
from slopewise.formula.response import Response
from slopewise.formula.terms.expressions import FUNCTIONS, INVERSE_TRANSFORMS
from slopewise.linalg.arrays import FloatArray, to_host
from slopewise.model.linear_model import LinearModel, SmearingMoments


def sum_smearing_moments(transform: str, residuals: FloatArray) -> FloatArray:
    """Return the count of `residuals`, and the two sums whose means are the `SmearingMoments`."""
    with np.errstate(over="ignore"):
        inverses = residuals**2 if transform == "sqrt" else INVERSE_TRANSFORMS[transform](residuals)
    return np.array([len(residuals), residuals.sum(), inverses.sum()])


def compute_target_mean(
    response: Response, moments: SmearingMoments, fitted: FloatArray
) -> FloatArray:
    """Return the smearing estimate, in the target's units, for each of the `fitted` values."""
    assert response.transform is not None
    residual_mean, inverse_mean = moments
    if response.transform == "sqrt":
        roots = np.maximum(to_host(fitted), 0)
        return np.asarray(roots * (roots + 2 * residual_mean) + inverse_mean - response.shift)
    # For a logarithm, multiplying by the mean factor is a shift on the fitted scale.
    shifted = to_host(fitted) + FUNCTIONS[response.transform](inverse_mean)
    return np.asarray(response.to_target_units(shifted))


def require_smearing_moments(model: LinearModel) -> SmearingMoments:
    """Return the moments of `model`. Raise `DataError` if it cannot predict a mean."""
    if not model.loss.estimates_mean:
        raise DataError(
            "This model predicts a quantile, which has no mean to restore. Leave out "
            "--retransform.",
            code="retransform_of_quantile",
        )
    if model.smearing is None:
        raise DataError(
            "This model does not record the residuals that --retransform mean needs. Fit it again "
            "as a single model, and save it while its table is unchanged.",
            code="no_smearing_moments",
        )
    return model.smearing
