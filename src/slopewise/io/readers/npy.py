"""The reader of NumPy .npy files."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slopewise.i18n import N_, _
from slopewise.io.readers.frames import FrameSource
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import (
    Source,
    build_unsupported_format_error,
    validate_column_count,
)


def read_npy(file: InputFile) -> Source:
    """Memory-map `file`, which holds a vector, matrix or structured array. Nothing is unpickled."""
    try:
        array = np.asarray(np.load(file.path, mmap_mode="r", allow_pickle=False))
        _validate_code_points(array)
    except Exception:  # The header is parsed as Python source, which can fail in many ways.
        description = N_("a NumPy file that is damaged or holds Python objects")
        raise build_unsupported_format_error(file.name, description) from None
    field_names = array.dtype.names
    if field_names and array.ndim == 1:
        return FrameSource(field_names, [array[name] for name in field_names], len(array))
    if array.ndim not in (1, 2):
        description = _("an array of {count} dimensions", count=array.ndim)
        remedy = N_("Save a two-dimensional array of rows and columns.")
        raise build_unsupported_format_error(file.name, description, remedy)
    columns = np.atleast_2d(array.T)
    validate_column_count(len(columns), file.name)
    names = [f"x{index + 1}" for index in range(len(columns))]
    source = FrameSource(names, list(columns), len(array))
    source.has_header = False
    return source


def _validate_code_points(array: NDArray[Any]) -> None:
    """Raise `UnicodeDecodeError` for invalid text, from which NumPy would build corrupt strings."""
    for name in array.dtype.names or ():
        _validate_code_points(array[name])
    if array.dtype.kind == "U":
        array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes().decode("utf-32-le")
