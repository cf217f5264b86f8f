"""Array type aliases, and transfers between the host and array-API devices."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import array_api_compat

from slopewise.errors import DataError

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.intp]
BoolArray = NDArray[np.bool_]
type Vector = Any
"""A one-dimensional array of real numbers, on the host or on a device."""
type RowSelection = IndexArray | slice

DOUBLE_ROUNDING = 2.0**-51
"""The relative error of a float64 value, allowing for a few operations having produced it."""
SINGLE_ROUNDING = 2.0**-24


def is_sparse(array: Any) -> bool:
    """Return whether `array` is a SciPy sparse array, without importing SciPy."""
    return hasattr(type(array), "tocsr")


def is_on_device(array: Any) -> bool:
    """Return whether `array` is a CuPy, PyTorch or other array-API array, and not NumPy's."""
    array_type: Any = type(array)
    return _is_device_array_type(array_type)


@cache
def _is_device_array_type(array_type: type) -> bool:
    # Arrow's arrays support DLPack too, but have no `device`.
    supports_dlpack = hasattr(array_type, "__dlpack_device__") and hasattr(array_type, "device")
    return supports_dlpack and not issubclass(array_type, np.ndarray)


def get_namespace(array: Any) -> Any:
    """Return the array-API module that operates on `array`."""
    if not is_on_device(array):
        return np
    try:
        return array_api_compat.array_namespace(array)
    except ImportError:
        raise DataError(
            "Device arrays need one more package: pip install array-api-compat",
            code="missing_dependency",
        ) from None


def to_host(array: Any) -> Any:
    """Copy a device array to NumPy. Return anything else, including None, as it is."""
    if not is_on_device(array):
        return array
    if type(array).__module__.startswith(("torch", "cupy")):  # their DLPack may not cross devices
        return np.asarray(array_api_compat.to_device(array, "cpu"))
    # JAX exports read-only memory, but callers update the result in place.
    return np.require(np.from_dlpack(array, device="cpu"), requirements="W")


def get_float_dtypes(array: Any) -> dict[str, Any]:
    """Return by name the floating types of the device of `array`.

    Apple's MPS has no float64, and nor has JAX by default.
    """
    info = get_namespace(array).__array_namespace_info__()
    return dict(info.dtypes(device=array.device, kind="real floating"))


def move_to_device(values: Any, reference: Any) -> Any:
    """Copy host `values` to the device of `reference`, unless that device has no float64."""
    if not is_on_device(reference) or "float64" not in get_float_dtypes(reference):
        return values
    xp = get_namespace(reference)
    return xp.asarray(np.ascontiguousarray(values), device=reference.device, copy=True)


def as_float64(array: Any) -> Any:
    """Convert `array` to float64 on its own device, copying only if necessary."""
    if not is_on_device(array):
        return array.astype(np.float64, copy=False)
    xp = get_namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def as_dense(array: Any) -> FloatArray:
    """Convert a host or device array to a float64 NumPy array, copying only if necessary."""
    return np.asarray(to_host(array), np.float64)


def take_rows(array: Any, rows: RowSelection) -> Any:
    """Index a host or device array along its first axis. A slice gives a view."""
    if isinstance(rows, slice):
        if not is_on_device(array):
            return array[rows]
        return array[slice(*rows.indices(array.shape[0])), ...]  # The bounds must be in range.
    if is_on_device(array):
        return get_namespace(array).take(array, move_to_device(rows, array), axis=0)
    # `take` is faster than indexing, but first copies an array that is not row-major.
    return array.take(rows, axis=0) if array.flags.c_contiguous else array[rows]


def concatenate_rows(arrays: list[Any]) -> Any:
    """Concatenate host or device `arrays` along their first axis."""
    return get_namespace(arrays[0]).concat(arrays)


def get_rounding_error(array: Any) -> float:
    """Return the relative rounding error of the values in `array`, judged by its dtype."""
    return SINGLE_ROUNDING if array.dtype == get_namespace(array).float32 else DOUBLE_ROUNDING
