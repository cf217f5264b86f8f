"""The identity of groups: the levels that define them, and the values by which users name them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from slopewise.formula.levels import get_boolean_spellings, parse_numeric_level, sort_levels
from slopewise.i18n import _
from slopewise.io.batch import Batch
from slopewise.io.cells.numerals import format_canonical_number
from slopewise.io.groups import factorize_column
from slopewise.io.labels import compute_level_keys
from slopewise.io.schema import Column, ColumnKind
from slopewise.linalg.arrays import IndexArray
from slopewise.linalg.group_sums import KeyArray
from slopewise.linalg.hashing import hash_integers
from slopewise.linalg.row_groups import RowGroups
from slopewise.text import join_clauses, quote_text

type ValueType = Literal["text", "number", "boolean", "date"]

_MILLISECONDS_PER_DAY = 86_400_000


class BatchGroups(NamedTuple):
    """The distinct groups among some rows."""

    levels: list[NDArray[Any]]
    """For each grouping column, the level of each group."""
    rows: RowGroups

    @classmethod
    def from_batch(cls, batch: Batch, columns: Sequence[str]) -> Self:
        """Group the rows of `batch` by the combination of their levels in `columns`."""
        rows, *others = (RowGroups.from_values(_get_codes(batch, name)) for name in columns)
        for other in others:
            rows = RowGroups.from_values(rows.codes * len(other.counts) + other.codes)
        samples = select_columns(batch, columns).take_rows(rows.sample_rows)
        factorized = (factorize_column(samples, name) for name in columns)
        return cls([levels[codes] for levels, codes in factorized], rows)


def select_columns(batch: Batch, names: Sequence[str]) -> Batch:
    """Return a view of the grouping columns `names` of `batch`."""
    labels = {name: batch.labels[name] for name in names if name in batch.labels}
    numbers = {name: batch.numbers[name] for name in names if name not in labels}
    return Batch(batch.row_numbers, numbers, labels)


def _get_codes(batch: Batch, name: str) -> NDArray[Any]:
    """Return integers that are equal where the rows of `batch` have one level in column `name`."""
    return batch.labels[name].codes if name in batch.labels else factorize_column(batch, name)[1]


def compute_group_keys(levels: Iterable[NDArray[Any]]) -> KeyArray:
    """Return a 64-bit key for each group, from its `levels` in each grouping column."""
    keys = map(compute_level_keys, levels)
    return reduce(lambda earlier, later: hash_integers(0, earlier) ^ later, keys)


class KeyIndex(NamedTuple):
    """A mapping from 64-bit keys to indices, by binary search."""

    sorted_keys: KeyArray
    indices: IndexArray

    @classmethod
    def from_keys(cls, keys: KeyArray) -> Self:
        """Map each of the distinct `keys` to its index."""
        order = keys.argsort()
        return cls(keys[order], order)

    def find_indices(self, keys: KeyArray) -> IndexArray:
        """Return the index of each of `keys`, or −1 if it is absent."""
        if not len(self.indices):
            return np.full(len(keys), -1)
        positions = np.searchsorted(self.sorted_keys, keys).clip(max=len(self.indices) - 1)
        return np.where(self.sorted_keys[positions] == keys, self.indices[positions], -1)

    def append_keys(self, keys: KeyArray) -> KeyIndex:
        """Return the mapping with the new, distinct `keys`, which get the next indices."""
        order = keys.argsort()
        positions = np.searchsorted(self.sorted_keys, keys[order])
        return KeyIndex(
            np.insert(self.sorted_keys, positions, keys[order]),
            np.insert(self.indices, positions, order + len(self.indices)),
        )


@dataclass(frozen=True, eq=False)
class GroupColumn:
    """One of the columns that define the groups."""

    name: str
    kind: ColumnKind
    """The kind that the column is read as."""
    value_type: ValueType
    """The type in which users see its levels."""
    levels: NDArray[Any]
    """The level of each group, as `factorize_column` gives it."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """The level of each spelling variant in the training rows."""

    @classmethod
    def from_levels(
        cls, source: Column, kind: ColumnKind, levels: NDArray[Any], spellings: Mapping[str, str]
    ) -> Self:
        """Build the column whose values have the type that the `source` stores, if they can."""
        value_type: ValueType = "text" if source.is_quoted else source.kind
        if levels.dtype.kind == "O":
            distinct_levels = set(levels.tolist())
            if distinct_levels <= {"False", "True"}:
                value_type = "boolean"
            elif value_type != "number" or not all(map(_is_canonical_number, distinct_levels)):
                value_type = "text"
        return cls(source.name, kind, value_type, levels, spellings)

    def to_series(self) -> pl.Series:
        """Return each group's value."""
        values: Any = self.levels
        match self.value_type:
            case "text":
                return pl.Series(self.name, list(map(_format_level, values.tolist())), pl.String)
            case "boolean":
                values = values == "True"
            case "date" if values.dtype.kind == "f":
                values = (values * _MILLISECONDS_PER_DAY).round().astype("datetime64[ms]")
                values = values.astype("datetime64[us]")  # The unit that polars and pandas read.
            case "date":
                values = values.astype("datetime64[D]")
            case "number" if values.dtype.kind == "O":
                is_integer = all(level.lstrip("-").isdecimal() for level in values.tolist())
                values = list(map(int if is_integer else float, values.tolist()))
        return pl.Series(self.name, values)


@dataclass(frozen=True, eq=False)
class GroupKeys:
    """The groups in a fixed order. Everything else refers to a group by its index here."""

    columns: tuple[GroupColumn, ...]

    @classmethod
    def from_targets(cls, names: Sequence[str]) -> Self:
        """Return the keys of a model for each of the targets `names`, in that order."""
        return cls((GroupColumn("target", "text", "text", np.array(names, object)),))

    def __len__(self) -> int:
        return len(self.columns[0].levels)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The values of the groups, with a row for each."""
        return pl.DataFrame([column.to_series() for column in self.columns])

    @cached_property
    def values(self) -> list[Any]:
        """The value of each group, which is a tuple if there are several columns."""
        return self.frame.rows() if len(self.columns) > 1 else self.frame.to_series().to_list()

    @cached_property
    def key_index(self) -> KeyIndex:
        return KeyIndex.from_keys(compute_group_keys(column.levels for column in self.columns))

    def compute_order(self) -> IndexArray:
        """Return the indices that sort the groups by value. Text is sorted as levels are."""
        ranks = []
        for column in self.columns:
            levels = column.levels
            if levels.dtype.kind == "O":
                rank_by_level = {level: i for i, level in enumerate(sort_levels(levels, ()))}
                levels = np.array([rank_by_level[level] for level in levels])
            ranks.append(levels)
        return np.lexsort(ranks[::-1])

    def take_groups(self, indices: IndexArray) -> GroupKeys:
        """Return the groups at `indices`, in that order."""
        return GroupKeys(
            tuple(replace(column, levels=column.levels[indices]) for column in self.columns)
        )

    def find_value(self, value: Any) -> int | None:
        """Return the index of the group whose `value` this is, in its own type or as text."""
        parts = value if isinstance(value, tuple) else (value,)
        return self._indices_by_text.get(tuple(map(_format_level, parts)))

    def encode_rows(self, batch: Batch) -> IndexArray:
        """Return the index of each row's group, or −1 if that is missing or not among these."""
        levels, rows = BatchGroups.from_batch(batch.merge_spellings(self._spellings), self.names)
        return self.key_index.find_indices(compute_group_keys(levels)).take(rows.codes)

    def format_group(self, index: int) -> str:
        """Format the group at `index` as clauses, such as "'store' is 'a', 'year' is 2020"."""
        return join_clauses(
            _(
                "{name} is {value}",
                name=quote_text(name),
                value=quote_text(value) if isinstance(value, str) else _format_level(value),
            )
            for name, value in self.frame.row(index, named=True).items()
        )

    def format_label(self, index: int) -> str:
        """Format the values of the group at `index`, such as "a, 2020"."""
        return ", ".join(map(_format_level, self.frame.row(index)))

    @cached_property
    def _indices_by_text(self) -> dict[tuple[str, ...], int]:
        return {tuple(map(_format_level, row)): i for i, row in enumerate(self.frame.iter_rows())}

    @cached_property
    def _spellings(self) -> dict[str, Mapping[str, str]]:
        """For each column that has any, the level of each other spelling that a row may use."""
        spellings = {
            column.name: get_boolean_spellings(("False", "True"))
            if column.value_type == "boolean"
            else column.spellings
            for column in self.columns
        }
        return {name: variants for name, variants in spellings.items() if variants}


def _format_level(value: Any) -> str:
    """Return the canonical text of a group's `value` in one column."""
    match value:
        case np.datetime64():
            return _format_level(value.astype("datetime64[ms]").item())
        case float() | np.floating():
            return format_canonical_number(float(value))
        case datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value)


def _is_canonical_number(level: str) -> bool:
    """Return whether `level` can be recovered from its value as a finite number."""
    number = parse_numeric_level(level)
    return abs(number) < 2**53 and format_canonical_number(number) == level
