"""The peaks and troughs of a fitted curve, without those that are negligible or only noise."""

import numpy as np

from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.pipeline.explanation.surface import ResponseSurface

_MIN_PROMINENCE = 0.02
"""As a fraction of the curve's range."""
_SIGNIFICANCE_LEVEL = 0.05


def find_turning_indices(
    surface: ResponseSurface, variable: str, profile: FloatArray
) -> IndexArray:
    """Return the rows of `profile` between which the curve alternately rises and falls.

    `profile` has the mean terms of `variable` at increasing values. The first and last index are
    ends of the curve, and the others are turning points. A minor rise or fall is merged with its
    neighbors, and so is an insignificant one unless that would remove the only turning point.
    """
    if len(profile) < 3:
        return np.zeros(0, np.intp)
    heights = surface.estimate_contrasts(variable, profile - profile[0]).estimate
    if np.isnan(heights).any():
        return np.zeros(0, np.intp)
    moving_indices = np.flatnonzero(np.diff(heights))
    is_rising = np.diff(heights)[moving_indices] > 0
    turns = moving_indices[1:][is_rising[1:] != is_rising[:-1]]
    indices = np.concatenate([[0], turns, [len(heights) - 1]])
    while len(indices) > 2:
        changes = surface.estimate_contrasts(variable, np.diff(profile[indices], axis=0))
        sizes = np.abs(changes.estimate)
        is_minor = sizes < _MIN_PROMINENCE * np.ptp(heights)
        if len(indices) > 3:
            is_minor |= changes.p_value > _SIGNIFICANCE_LEVEL
        if not is_minor.any():
            break
        index = int(np.where(is_minor, sizes, np.inf).argmin())
        if index == 0:
            indices = indices[1:]
        elif index == len(sizes) - 1:
            indices = indices[:-1]
        else:
            indices = np.delete(indices, [index, index + 1])
    return indices
