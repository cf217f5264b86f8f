"""Preparation of device arrays for computation in float64, on their device or the host."""

from typing import Any

lazy from scipy.sparse import coo_array

from slopewise.errors import DataError
from slopewise.linalg.arrays import get_float_dtypes, get_namespace, to_host


def prepare_device_array(array: Any, name: str) -> Any:
    """Return `array` detached and in a supported dtype. Raise `DataError` if it is complex.

    It is copied to the host if it is sparse, or if its device does not support float64.
    """
    if hasattr(array, "detach"):  # Otherwise PyTorch's autograd records every operation.
        array = array.detach()
    xp = get_namespace(array)
    if xp.isdtype(array.dtype, "complex floating"):
        raise DataError(
            "{name} holds complex numbers. Pass real ones.", code="invalid_dtype", name=name
        )
    float_dtypes = get_float_dtypes(array)
    if xp.isdtype(array.dtype, "real floating") and array.dtype not in float_dtypes.values():
        array = xp.astype(array, xp.float32)  # NumPy has no bfloat16; float32 holds it exactly.
    if hasattr(array, "to_sparse_coo") and "sparse" in str(array.layout):
        return _convert_sparse_tensor(array.to_sparse_coo().coalesce())
    return array if "float64" in float_dtypes else to_host(array)


def _convert_sparse_tensor(tensor: Any) -> Any:
    """Return a PyTorch COO `tensor` as a SciPy matrix, or else as a dense host array."""
    if tensor.ndim != 2 or tensor.dense_dim():
        return to_host(tensor.to_dense())
    coordinates = tuple(to_host(tensor.indices()))
    return coo_array((to_host(tensor.values()), coordinates), shape=tuple(tensor.shape))
