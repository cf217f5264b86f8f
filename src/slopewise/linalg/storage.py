"""The choice of a `DesignMatrix` class for an array that the caller passed."""

from typing import Any

from slopewise.linalg.arrays import is_on_device, is_sparse
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.design_matrix import ArrayMatrix
lazy from slopewise.linalg.device import DeviceMatrix
lazy from slopewise.linalg.sparse import SparseMatrix


def wrap_array(array: Any) -> ArrayMatrix:
    """Wrap a two-dimensional NumPy, SciPy CSR or device `array`, without copying it."""
    if is_on_device(array):
        return DeviceMatrix(array)
    return SparseMatrix(array) if is_sparse(array) else DenseMatrix(array)
