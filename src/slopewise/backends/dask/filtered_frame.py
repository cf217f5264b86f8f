"""The rows of a Dask frame that `--where` keeps."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slopewise.backends.dask.cluster import broadcast_function, delayed
from slopewise.backends.dask.collections import DaskFrame
from slopewise.io.filtered_matrix import RowCondition
from slopewise.io.schema import ColumnTypes
from slopewise.io.table import Table


class FilteredDaskFrame(DaskFrame):
    """The rows of `table` for which `condition` holds, with its kinds inferred anew.

    Each pass evaluates the condition again, since a shuffle need not repeat its order of rows. A
    partition's `arrays` end with the numbers that its rows had in `table`.
    """

    def __init__(self, table: DaskFrame, condition: RowCondition, notes: Sequence[str]) -> None:
        vars(self).update(vars(table))
        self._condition = condition
        self._build_unfiltered_table = table._build_table
        self._notes = notes
        self._infer_schema()

    def build_notes(self, column_types: ColumnTypes) -> list[str]:
        return [*self._notes, *super().build_notes(column_types)]

    def _list_delayed_partitions(self, column_types: ColumnTypes) -> Sequence[Sequence[Any]]:
        if column_types:  # An empty mapping selects every column.
            column_types = {**self._condition.column_types, **column_types}
        build_table = broadcast_function(self._build_unfiltered_table)
        condition = delayed(self._condition, traverse=False)
        return [
            list(delayed(_select_rows, nout=len(arrays) + 1)(build_table, condition, *arrays))
            for arrays in super()._list_delayed_partitions(column_types)
        ]


def _select_rows(
    build_table: Callable[..., Table], condition: RowCondition, *arrays: Any
) -> tuple[Any, ...]:
    """Return the rows of one partition's `arrays` that `condition` keeps, then their numbers."""
    indices = np.zeros(0, np.intp)
    if len(arrays[0]):
        batches = build_table(*arrays).iter_batches(condition.column_types)
        indices = np.flatnonzero(np.concatenate(list(map(condition.compute_mask, batches))))
    return *(getattr(array, "iloc", array)[indices] for array in arrays), indices + 1
