"""scikit-learn's validation of an estimator's input, with a shortcut for plain numeric tables.

`validate_data` takes longer than a small fit. It is skipped only where it would accept the input
unchanged and without a warning, so every error and warning is still scikit-learn's own.
"""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from slopewise.i18n import _
from slopewise.io.array_table import as_numeric_array

_NUMERIC_KINDS = "biuf"


def validate_features(estimator: Any, X: Any) -> Any:
    """Return `X` as an array or a CSR matrix, after checking it against the fitted columns."""
    array, names = _convert_plain_matrix(X)
    if array is not None and _matches_fitted_columns(estimator, array, names):
        return array
    return validate_data(
        estimator, _fill_masked(X), reset=False, accept_sparse="csr", ensure_all_finite=False
    )


def validate_training_data(
    estimator: Any, X: Any, y: Any, weights: Any, *, reset: bool
) -> tuple[Any, Any, Any]:
    """Return `X`, `y` and `weights` as arrays. If `reset`, record the columns on `estimator`."""
    (array, names), targets = _convert_plain_matrix(X), _convert_plain_array(y)
    is_plain = array is not None and targets is not None
    if is_plain and reset:
        estimator.n_features_in_ = array.shape[1]
        vars(estimator).pop("feature_names_in_", None)
        if names is not None:
            estimator.feature_names_in_ = np.array(names, object)
    elif not (is_plain and _matches_fitted_columns(estimator, array, names)):
        # The fit's own pass finds NaN and infinity, so scikit-learn need not read X for them first.
        checks = (
            {"accept_sparse": False if estimator.positive else "csr", "ensure_all_finite": False},
            {"ensure_2d": False, "ensure_all_finite": False},
        )
        array, targets = validate_data(
            estimator, _fill_masked(X), _fill_masked(y), reset=reset, validate_separately=checks
        )
    if weights is not None:
        weights = np.asarray(_fill_masked(weights), np.float64)
        weights = weights if weights.ndim else np.full(array.shape[0], weights)
    return array, targets, weights


def _matches_fitted_columns(estimator: Any, array: Any, names: list[str] | None) -> bool:
    fitted_names = getattr(estimator, "feature_names_in_", None)
    has_same_names = names == (None if fitted_names is None else list(fitted_names))
    return has_same_names and array.shape[1] == getattr(estimator, "n_features_in_", None)


def _convert_plain_matrix(values: Any) -> tuple[Any, list[str] | None]:
    """Return a plain two-dimensional array, or else None, and any names of its columns."""
    array = _convert_plain_array(values)
    if array is None or array.ndim != 2:
        return None, None
    if type(values) is np.ndarray:
        return array, None
    columns = values.columns
    names = columns if isinstance(columns, list) else columns.tolist()
    are_names_plain = set(map(type, names)) == {str} and len(set(names)) == len(names)
    return (array, names) if are_names_plain else (None, None)


def _convert_plain_array(values: Any) -> Any:
    """Return a non-empty NumPy, pandas or polars vector or matrix of numbers as an array.

    Return None for any other `values`.
    """
    if type(values) is not np.ndarray:
        library = type(values).__module__.partition(".")[0]
        if library not in ("pandas", "polars") or not hasattr(type(values), "to_numpy"):
            return None
        dtypes = values.dtypes if hasattr(type(values), "columns") else [values.dtype]
        if library == "polars":
            is_numeric = all(dtype.is_numeric() for dtype in dtypes)
        else:  # An extension type, such as a sparse one, may need more than a copy.
            is_numeric = all(isinstance(dtype, np.dtype) for dtype in dtypes)
        if not is_numeric:
            return None
        values = values.to_numpy()
    is_plain = values.dtype.kind in _NUMERIC_KINDS and values.ndim in (1, 2) and values.size
    return values if is_plain else None


def _fill_masked(values: Any) -> Any:
    """Replace masked values with NaN, since scikit-learn would drop the mask and use them."""
    return as_numeric_array(values, _("A masked array")) if np.ma.isMaskedArray(values) else values
