"""Prediction from a NumPy matrix whose columns are the model's terms, without building a table.

This is only a shortcut. It declines any input that needs a warning, an error or a missing
prediction, and `TablePredictor` then handles that input.
"""

from math import isfinite
from typing import Any

import numpy as np

from slopewise import kernel
from slopewise.concurrency.threads import map_in_order
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.tiling import iter_row_chunks
from slopewise.model.linear_model import LinearModel

_CHUNK_CELLS = 2**21
_MAX_COMPARED_CELLS = 2**10
"""Up to this size, comparing every value with its bounds is faster than finding the ranges."""


def predict_plain_matrix(model: LinearModel, rows: Any) -> FloatArray | None:
    """Return the predictions, or None unless `rows` is a matrix of finite terms within bounds."""
    if type(rows) is not np.ndarray or rows.ndim != 2 or rows.dtype.kind != "f" or not rows.size:
        return None
    if not model.has_plain_terms or rows.shape[1] != len(model.parameters) - 1:
        return None
    intercept, slopes = float(model.parameters[0]), model.parameters[1:]
    low, high = model.extrapolation_bounds
    if rows.size <= _MAX_COMPARED_CELLS:
        is_within_bounds = ((rows >= low) & (rows <= high)).all()  # False for NaN
        return np.asarray(rows, np.float64).dot(slopes) + intercept if is_within_bounds else None

    predictions = np.empty(len(rows))

    def predict_chunk(chunk_rows: slice) -> bool:
        """Store the chunk's predictions, and return whether they need no warning."""
        x = DenseMatrix(rows[chunk_rows])
        with np.errstate(all="ignore"):
            product, ranges = x.matvec_with_ranges(slopes)
            np.add(product, intercept, out=predictions[chunk_rows])
            minima, maxima = ranges or x.compute_ranges()
            return isfinite(product.sum()) and bool(((minima >= low) & (maxima <= high)).all())

    kernel.start_call(rows.size)
    chunks = iter_row_chunks((len(rows), rows.shape[1] + 8), _CHUNK_CELLS)
    return predictions if all(map_in_order(predict_chunk, chunks)) else None
