"""The thresholds at which a pattern in the residuals is reported."""

lazy from statistics import NormalDist

import numpy as np

FALSE_POSITIVE_RATE = 1e-3
"""The probability that one check, over all its columns or rows, flags a well-specified fit."""
MIN_VARIANCE_FRACTION = 0.02
"""The fraction of variance that a pattern must explain: on many rows, any effect is significant."""


def is_significant(t: float, dof: float, level: float) -> bool:
    """Return whether the two-sided p-value of `t` is below `level`.

    Wallace's normal approximation of the t distribution (1959) avoids importing SciPy.
    """
    if dof < 2:
        return False
    z = (8 * dof + 1) / (8 * dof + 3) * (dof * np.log1p(t * t / dof)) ** 0.5
    return bool(z > -NormalDist().inv_cdf(level / 2))


def is_notable_fraction(fraction: float, dof: float, level: float) -> bool:
    """Return whether an explained `fraction` of the variance is large and significant."""
    t = (max(dof, 0) * fraction / max(1 - fraction, 1e-12)) ** 0.5
    return fraction > MIN_VARIANCE_FRACTION and is_significant(t, dof, level)
