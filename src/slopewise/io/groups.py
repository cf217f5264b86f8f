"""The groups that a column of a batch defines, for fixed effects, clusters and folds.

A column that the fit reads as dates, or also uses as a number, is grouped by its values.
"""

from typing import Any

from numpy.typing import NDArray

from slopewise.io.batch import Batch
from slopewise.io.labels import compute_level_keys
from slopewise.linalg.arrays import IndexArray, to_host
from slopewise.linalg.group_sums import KeyArray, cast_if_integral, factorize_values


def compute_row_keys(batch: Batch, column: str) -> KeyArray:
    """Return a 64-bit key for each row's group in `column`, which is the same in every batch."""
    if column in batch.labels:
        return batch.labels[column].compute_keys()
    return compute_level_keys(cast_if_integral(to_host(batch.numbers[column])))


def factorize_column(batch: Batch, column: str) -> tuple[NDArray[Any], IndexArray]:
    """Return the distinct groups in `column`, as numbers or text, and each row's index in them."""
    if column in batch.labels:
        return batch.labels[column].factorize_levels()
    return factorize_values(cast_if_integral(to_host(batch.numbers[column])))
