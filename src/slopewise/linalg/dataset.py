"""Training rows as numbers: blocks of (X, y, weights) that can be visited repeatedly."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Protocol, Self

import numpy as np

from slopewise.concurrency.threads import map_in_order
from slopewise.linalg.arrays import FloatArray, RowSelection, Vector, as_dense, take_rows, to_host
from slopewise.linalg.design_matrix import DesignMatrix
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.linalg.linear_predictor import LinearPredictor

type Merge = Callable[[Any, Any], Any]
"""Combines the results of two consecutive ranges of rows."""


@dataclass(slots=True, eq=False)
class Block:
    """Consecutive training rows. `y` and `weights` are on the device of `x`."""

    x: DesignMatrix
    y: Vector
    weights: Vector | None = None

    @property
    def row_count(self) -> int:
        return self.x.shape[0]

    def to_host(self) -> Self:
        return replace(self, x=self.x.to_host(), y=to_host(self.y), weights=to_host(self.weights))

    def take_rows(self, rows: RowSelection) -> Block:
        weights = None if self.weights is None else take_rows(self.weights, rows)
        return Block(self.x.take_rows(rows), take_rows(self.y, rows), weights)

    def get_weights(self) -> FloatArray:
        """Return the weights on the host, which are ones if the rows have none."""
        return np.ones(self.row_count) if self.weights is None else as_dense(self.weights)

    def compute_root_weights(self) -> FloatArray | None:
        """Return the square roots of the weights on the host, or None if the rows have none."""
        return None if self.weights is None else np.sqrt(as_dense(self.weights))

    def apply_weights(self, values: FloatArray) -> FloatArray:
        """Multiply one value for each row by its weight. Without weights, this makes no copy."""
        return values if self.weights is None else values * as_dense(self.weights)

    def estimate_shift(self) -> AffineBasis:
        return self.x.estimate_shift(self.y)

    def compute_gram(self, basis: AffineBasis) -> GramStatistics:
        return self.x.compute_gram(self.y, self.weights, basis)

    def compute_residuals(self, predictor: LinearPredictor, scale: float) -> FloatArray:
        """Return y − ŷ on the host, with rounding errors that are negligible beside `scale`.

        A `scale` of zero always takes the accurate path, and one of infinity the fast path.
        """
        residuals: FloatArray = as_dense(self.y) - predictor.anchor_value
        residuals -= self.compute_variation(predictor, scale)
        return residuals

    def compute_variation(self, predictor: LinearPredictor, scale: float) -> FloatArray:
        """Return ŷ less the predictor's anchor value, as accurately as `compute_residuals`."""
        origin, slopes = predictor.origin, predictor.slopes
        if np.abs(origin) @ np.abs(slopes) > 1e4 * scale:
            return self.x.matvec_shifted(origin, slopes)
        variation = self.x.matvec(slopes)
        variation -= origin @ slopes
        return variation

    def compute_predictions(self, predictor: LinearPredictor, scale: float) -> FloatArray:
        """Return ŷ on the host, as accurately as `compute_residuals`."""
        return self.compute_variation(predictor, scale) + predictor.anchor_value

    def compute_rounding_errors(self, rows: slice, x: FloatArray) -> FloatArray | float:
        """Return the exact values of these `rows` of X less their float64 values `x`."""
        return 0.0


class Dataset[B: Block = Block](Protocol):
    """Training rows that can be visited any number of times, always in the same order."""

    def __iter__(self) -> Iterator[B]: ...

    def reduce[T](self, function: Callable[[B], T], merge: Merge = add) -> T:
        """Apply `function` to every block in parallel, and `merge` the results in row order."""


@dataclass(frozen=True, eq=False)
class InMemoryDataset[B: Block = Block]:
    blocks: Sequence[B]

    def __iter__(self) -> Iterator[B]:
        return iter(self.blocks)

    def reduce[T](self, function: Callable[[B], T], merge: Merge = add) -> T:
        return reduce(merge, map_in_order(function, self.blocks))


def merge_elementwise(earlier: Sequence[Any], later: Sequence[Any]) -> list[Any]:
    """Add two sequences of results, element by element."""
    return list(map(add, earlier, later, strict=True))


def merge_by_key[K, V](earlier: dict[K, V], later: dict[K, V]) -> dict[K, V]:
    """Return the union of two dicts of results, adding the values of common keys."""
    common_keys = earlier.keys() & later.keys()
    return earlier | later | {key: add(earlier[key], later[key]) for key in common_keys}
