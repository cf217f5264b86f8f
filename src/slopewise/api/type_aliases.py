"""The types of the data that public functions accept."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

type TableLike = Any
"""A path, a frame, a matrix, a dict of columns or a list of dicts. They share no protocol."""

type ColumnLike = str | ArrayLike | Sequence[Any]
"""The name of a column, or a value for each row."""

ProgressCallback = Callable[[int, int], None]
