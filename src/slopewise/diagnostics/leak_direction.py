"""The direction of a leak: which column of a sum or a product was computed from the others."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from slopewise.diagnostics.sample_regression import select_by_rank
from slopewise.linalg.arrays import FloatArray, as_dense

_MAX_ROWS = 400
_MIN_ROWS = 8


def find_derived_column(columns: Mapping[str, Any], target: str) -> str | None:
    """Return which of `columns`, related by a sum or a product, was computed from the others.

    The relation's errors come from rounding that column, so they just fill its rounding interval.
    Failing that, it is the only one that is not rounded, or whose name contains that of `target`.
    """
    names, values = list(columns), _stack_complete_rows(columns)
    if len(values) < _MIN_ROWS:
        return None
    units = np.array([_find_rounding_unit(column) for column in values.T])
    max_errors = _compute_max_errors(values)
    is_within = max_errors < 0.5001 * units
    fill_masks = [is_within & (max_errors > fraction * units / 2) for fraction in (0.95, 0.7)]
    has_target_name = [name != target and target.casefold() in name.casefold() for name in names]
    for mask in *fill_masks, units == 0, np.array(has_target_name) & (len(target) > 1):
        if mask.sum() == 1:
            return names[int(mask.argmax())]
    return None


def _stack_complete_rows(columns: Mapping[str, Any]) -> FloatArray:
    """Return at most `_MAX_ROWS` rows without missing values, whatever the order of the rows."""
    values = np.column_stack([as_dense(column) for column in columns.values()])
    values = values[np.isfinite(values).all(axis=1)]
    return values[select_by_rank(values[:, -1], _MAX_ROWS)]


def _find_rounding_unit(values: FloatArray) -> float:
    """Return the largest power of ten of which all `values` are multiples, or else 0."""
    magnitude = int(np.log10(np.abs(values).max() or 1.0))
    for unit in 10.0 ** np.arange(magnitude, magnitude - 11, -1):
        if np.abs(values / unit - np.round(values / unit)).max() < 1e-4:
            return float(unit)
    return 0.0


def _compute_max_errors(values: FloatArray) -> FloatArray:
    """Return each column's largest distance from the value that the others imply.

    The relation is a sum or mean, or else a product or ratio times a power of ten.
    """
    errors = np.abs(_compute_relation_errors(values, constant_step=np.inf)).max(axis=0)
    if (values > 0).all():
        log_errors = _compute_relation_errors(np.log(values), constant_step=np.log(10))
        product_errors = np.abs(values * np.expm1(-log_errors.clip(-50, 50))).max(axis=0)
        if product_errors[-1] < errors[-1]:
            return np.asarray(product_errors)
    return np.asarray(errors)


def _compute_relation_errors(values: FloatArray, constant_step: float) -> FloatArray:
    """Return each value minus the one that the other columns imply in a sum or a mean.

    The constant of the relation is rounded to a multiple of `constant_step`.
    """
    centered = values - values.mean(axis=0)
    slopes = np.linalg.lstsq(centered[:, :-1], centered[:, -1])[0]
    magnitude = 1.0 if np.abs(slopes).mean() > 0.75 else 1 / len(slopes)
    coefficients = np.append(np.copysign(magnitude, slopes), -1)
    errors = values @ coefficients
    if np.isfinite(constant_step):
        errors -= constant_step * np.round(errors.mean() / constant_step)
    return np.asarray(errors[:, None] / coefficients)
