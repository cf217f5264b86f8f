"""Consecutive rows of a table, as typed columns of plain arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slopewise.io.labels import Labels, concatenate_labels
from slopewise.linalg.arrays import (
    BoolArray,
    IndexArray,
    concatenate_rows,
    get_namespace,
    is_on_device,
    take_rows,
    to_host,
)
from slopewise.linalg.columnar import ColumnarMatrix
from slopewise.linalg.design_matrix import ArrayMatrix, DesignMatrix


@dataclass(eq=False)
class MatrixColumns(Mapping[str, Any]):
    """A mapping of the columns of `matrix` and further `vectors`, which never copies the matrix."""

    matrix: ArrayMatrix
    index: dict[str, int]
    """The index in `matrix` of each named column, in increasing order."""
    vectors: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        if name in self.vectors:
            return self.vectors[name]
        return self.matrix.get_column(self.index[name])

    def __iter__(self) -> Iterator[str]:
        yield from self.index
        yield from self.vectors

    def __len__(self) -> int:
        return len(self.index) + len(self.vectors)

    def find_nonfinite_candidates(self) -> list[str]:
        """Return the names of the columns that may hold a NaN or an infinity, in order."""
        indices = self.matrix.find_nonfinite_columns()
        names = list(self.index) if len(indices) else []
        return [*(names[index] for index in indices), *self.vectors]

    def select_columns(self, names: Sequence[str]) -> ArrayMatrix | None:
        """Return the named columns of the matrix, or None unless it has them all."""
        if len(names) == self.matrix.shape[1] and list(names) == list(self.index):
            return self.matrix
        if names and all(name in self.index for name in names):
            return self.matrix.take_columns(np.array([self.index[name] for name in names]))
        return None


@dataclass(slots=True, eq=False)
class Batch:
    """The requested columns of some rows. The arrays may be the user's, so never modify them."""

    row_numbers: range | NDArray[np.int64]
    """The 1-based number of each row in its source; see `Table.describe_location`."""
    numbers: Mapping[str, Any] = field(default_factory=dict)
    """Vectors with NaN where missing. Dates are days since 1970-01-01."""
    labels: Mapping[str, Labels] = field(default_factory=dict)
    source_frame: Any = None
    """All columns unconverted, as a polars frame, if the batch was read with `cells=True`."""
    unparsed_mask: BoolArray | None = None
    """The rows whose fields could not be matched to columns, so that all values are missing."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def is_matrix_view(self) -> bool:
        """Whether this views a NumPy matrix. Such a batch may be far larger than a file's."""
        return isinstance(self.numbers, MatrixColumns) and self.numbers.matrix.has_large_batches

    def select_matrix(self, names: Sequence[str]) -> DesignMatrix:
        """Return the named numeric columns as a matrix, which copies them only if it must."""
        numbers = self.numbers
        if isinstance(numbers, MatrixColumns) and (matrix := numbers.select_columns(names)):
            return matrix
        return ColumnarMatrix((to_host(numbers[name]) for name in names), len(self))

    def find_missing(self) -> dict[str, BoolArray]:
        """Return the mask of the missing or infinite values, for each column that has any."""
        numbers = self.numbers
        masks = {name: labels.codes < 0 for name, labels in self.labels.items()}
        candidates = (
            numbers.find_nonfinite_candidates() if isinstance(numbers, MatrixColumns) else numbers
        )
        for name in candidates:
            values = numbers[name]
            if not _is_provably_finite(values):
                masks[name] = ~to_host(get_namespace(values).isfinite(values))
        return {name: mask for name, mask in masks.items() if mask.any()}

    def take_rows(self, rows: IndexArray | slice) -> Batch:
        """Return the selected `rows`: a view for a slice, otherwise a copy."""
        row_numbers: Any = self.row_numbers
        if isinstance(row_numbers, range) and not isinstance(rows, slice):
            row_numbers = row_numbers.start + rows
        else:
            row_numbers = row_numbers[rows]
        labels = {name: column.take_rows(rows) for name, column in self.labels.items()}
        numbers = _map_arrays(
            lambda vector: take_rows(vector, rows), lambda matrix: matrix.take_rows(rows), self
        )
        unparsed_mask = None if self.unparsed_mask is None else self.unparsed_mask[rows]
        return Batch(row_numbers, numbers, labels, unparsed_mask=unparsed_mask)

    def merge_spellings(self, spellings: Mapping[str, Mapping[str, str]]) -> Batch:
        """Return the batch with `Labels.merge_spellings` applied to each column in `spellings`."""
        labels = {
            name: self.labels[name].merge_spellings(column_spellings)
            for name, column_spellings in spellings.items()
        }
        return replace(self, labels={**self.labels, **labels}) if labels else self

    def to_host(self) -> Batch:
        """Return the batch with any device arrays copied to the host."""
        numbers = self.numbers
        if not (isinstance(numbers, MatrixColumns) and is_on_device(numbers.matrix.array)):
            return self
        numbers = _map_arrays(to_host, lambda matrix: matrix.to_host(), self)
        return Batch(self.row_numbers, numbers, self.labels)


def _is_provably_finite(values: Any) -> bool:
    """Return whether a cheap test shows that all `values` are finite. False is inconclusive."""
    if is_on_device(values):
        return bool(values.dtype == get_namespace(values).bool)
    # A NaN or an infinity propagates to the dot product.
    return values.dtype.kind != "f" or isfinite(np.vdot(values, values))


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate `batches`, which all have the same columns."""
    if len(batches) == 1:
        return batches[0]
    row_numbers = np.concatenate([np.asarray(batch.row_numbers, np.int64) for batch in batches])
    numbers = _map_arrays(
        lambda *vectors: concatenate_rows(list(vectors)),
        lambda matrix, *others: matrix.append_rows(others),
        *batches,
    )
    labels = {
        name: concatenate_labels([batch.labels[name] for batch in batches])
        for name in batches[0].labels
    }
    unparsed_mask = None
    if any(batch.unparsed_mask is not None for batch in batches):
        masks = [
            np.zeros(len(batch), bool) if batch.unparsed_mask is None else batch.unparsed_mask
            for batch in batches
        ]
        unparsed_mask = np.concatenate(masks)
    return Batch(row_numbers, numbers, labels, unparsed_mask=unparsed_mask)


def _map_arrays(
    map_vectors: Callable[..., Any], map_matrices: Callable[..., ArrayMatrix], *batches: Batch
) -> Mapping[str, Any]:
    """Combine the corresponding numeric arrays of `batches`, which all have one layout."""
    numbers: list[Any] = [batch.numbers for batch in batches]
    if not isinstance(layout := numbers[0], MatrixColumns):
        return {name: map_vectors(*(columns[name] for columns in numbers)) for name in layout}
    vectors = {
        name: map_vectors(*(columns[name] for columns in numbers)) for name in layout.vectors
    }
    matrix = map_matrices(*(columns.matrix for columns in numbers))
    return MatrixColumns(matrix, layout.index, vectors)
