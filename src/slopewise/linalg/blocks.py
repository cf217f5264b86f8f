"""The named column blocks of a Gram matrix. No other module knows their order.

A data row is z = (features, target). An augmented row is (features, target, 1), whose products
with the constant give the column sums and the total weight.
"""

from typing import Any, Final, NamedTuple, Self

import numpy as np

from slopewise.linalg.arrays import FloatArray, IndexArray

# The blocks of a data row.
FEATURES: Final = slice(None, -1)
TARGET: Final = -1

# The blocks of an augmented row.
AUGMENTED_FEATURES: Final = slice(None, -2)
AUGMENTED_TARGET: Final = -2
TARGET_AND_CONSTANT: Final = slice(-2, None)
DATA: Final = slice(None, -1)
CONSTANT: Final = -1


def join_blocks(features: Any, target: Any) -> FloatArray:
    """Return the data row with these values for the `features` and the `target`."""
    return np.append(features, target)


def append_target_index(feature_indices: IndexArray) -> IndexArray:
    """Return the indices, in a data row, of some features and the target."""
    return np.append(feature_indices, TARGET)


class CrossProducts(NamedTuple):
    """The blocks of a matrix of products of data rows, or of a stack of such matrices."""

    xx: FloatArray
    xy: FloatArray
    yy: Any

    @classmethod
    def from_matrix(cls, matrix: FloatArray) -> Self:
        return cls(
            matrix[..., FEATURES, FEATURES],
            matrix[..., FEATURES, TARGET],
            matrix[..., TARGET, TARGET],
        )
