"""The one type of a column of labels: a category, an absorbed column, clusters or fold groups.

A label's identity is its level, which is text. `io.cells.label_vectors` derives the level from the
stored value and the schema. Everything else compares levels, or their keys.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from slopewise.linalg.arrays import BoolArray, IndexArray
from slopewise.linalg.group_sums import KeyArray, factorize_values
from slopewise.linalg.hashing import hash_integers, hash_strings

type IntegerArray = NDArray[np.integer[Any]]

_INTEGER_INITIALS = frozenset("-0123456789")
_MAX_INTEGER_LENGTH = 20


@dataclass(frozen=True, eq=False)
class IntegerLevels:
    """Levels that are integers, which become text only on demand: there may be millions."""

    values: IntegerArray | None = None
    """The integer of each code. If None, each code is its own integer."""

    __iter__ = None  # Otherwise Python would iterate without end through `__getitem__`.

    def __getitem__(self, code: int) -> str:
        return str(code if self.values is None else self.values[code])

    def take_values(self, codes: IntegerArray) -> IntegerArray:
        """Return the integer of each of `codes`. That of a missing label is arbitrary."""
        return codes if self.values is None else self.values.take(codes)


class Labels(NamedTuple):
    """Dictionary-encoded labels: row i holds `levels[codes[i]]`, or is missing if that code is −1.

    Some levels may be unused.
    """

    codes: IntegerArray
    levels: tuple[str, ...] | IntegerLevels

    @classmethod
    def from_cells(cls, cells: Iterable[str | None]) -> Self:
        """Encode `cells` in order of first appearance. None is missing."""
        code_by_level: dict[str, int] = {}
        codes = [
            -1 if cell is None else code_by_level.setdefault(cell, len(code_by_level))
            for cell in cells
        ]
        return cls(np.array(codes, dtype=np.int32), tuple(code_by_level))

    @classmethod
    def from_integers(cls, values: IntegerArray, missing_mask: BoolArray | None = None) -> Self:
        """Encode `values`, without a copy if they are non-negative int64 and none is missing."""
        is_unsigned = values.dtype.kind == "u"
        if values.max(initial=0) < 2**63 if is_unsigned else values.min(initial=0) >= 0:
            codes, levels = values.astype(np.int64, copy=False), IntegerLevels()
        else:
            distinct_values, codes = factorize_values(values)
            levels = IntegerLevels(distinct_values)
        return cls(codes if missing_mask is None else np.where(missing_mask, -1, codes), levels)

    @property
    def has_integer_levels(self) -> bool:
        return isinstance(self.levels, IntegerLevels)

    def to_text(self) -> tuple[IntegerArray, tuple[str, ...]]:
        """Return the codes and a tuple of levels. Of integer levels, only the used are listed."""
        if not isinstance(self.levels, IntegerLevels):
            return self.codes, self.levels
        used_codes, codes = factorize_values(self.codes)
        if -1 in used_codes[:1]:
            used_codes, codes = used_codes[1:], codes - 1
        return codes, tuple(map(str, self.levels.take_values(used_codes).tolist()))

    def take_rows(self, rows: IndexArray | slice) -> Labels:
        return Labels(self.codes[rows], self.levels)

    def map_codes(self, codes_by_level: Mapping[str, int], unknown_code: int = -1) -> IndexArray:
        """Return each row's code in `codes_by_level`, or else `unknown_code`. −1 stays −1."""
        codes, levels = self.to_text()
        new_codes = (codes_by_level.get(level, unknown_code) for level in levels)
        return np.array([*new_codes, -1], np.intp).take(codes)

    def merge_spellings(self, spellings: Mapping[str, str]) -> Labels:
        """Return the labels with each level that is a key of `spellings` replaced by its value."""
        codes, levels = self.to_text()
        merged = Labels.from_cells([*(spellings.get(level, level) for level in levels), None])
        return Labels(merged.codes.take(codes), merged.levels)

    def count_levels(self, max_count: int | None = None) -> dict[str, int]:
        """Return the row count of each level that occurs, for at most `max_count` levels."""
        codes, levels = self.to_text()
        counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
        return {levels[code]: int(counts[code]) for code in counts.nonzero()[0][:max_count]}

    def factorize_levels(self) -> tuple[NDArray[Any], IndexArray]:
        """Return the used levels, as integers or as strings, and each row's index among them.

        A missing label has the level "".
        """
        used_codes, indices = factorize_values(self.codes)
        if not isinstance(self.levels, IntegerLevels):
            return np.array([*self.levels, ""], object).take(used_codes), indices
        if -1 in used_codes[:1]:
            return Labels(*self.to_text()).factorize_levels()
        return self.levels.take_values(used_codes), indices

    def compute_keys(self) -> KeyArray:
        """Return `compute_level_keys` of each row's level."""
        if isinstance(self.levels, IntegerLevels) and self.codes.min(initial=0) >= 0:
            return compute_level_keys(self.levels.take_values(self.codes))
        codes, levels = self.to_text()
        return compute_level_keys(np.array([*levels, ""], object)).take(codes)


def concatenate_labels(parts: Sequence[Labels]) -> Labels:
    """Concatenate `parts`, with one code for each level."""
    if all(isinstance(part.levels, IntegerLevels) and part.levels.values is None for part in parts):
        return Labels(np.concatenate([part.codes for part in parts]), IntegerLevels())
    levels = tuple(dict.fromkeys(level for part in parts for level in part.count_levels()))
    codes_by_level = {level: code for code, level in enumerate(levels)}
    return Labels(np.concatenate([part.map_codes(codes_by_level) for part in parts]), levels)


def concatenate_levels(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate arrays of levels. If some are strings, or no dtype holds all, return strings."""
    if len({array.dtype.kind for array in arrays}) > 1 and not any(
        array.dtype.kind == "f" for array in arrays
    ):
        return np.array([str(level) for array in arrays for level in array.tolist()], object)
    return np.concatenate(arrays)


def build_level_array(levels: list[str]) -> NDArray[Any]:
    """Return `levels` as an array of int64 if all are canonical integers, or else of strings."""
    with suppress(ValueError, OverflowError):
        integers = list(map(int, levels))
        if list(map(str, integers)) == levels:
            return np.array(integers, np.int64)
    return np.array(levels, object)


def compute_level_keys(levels: NDArray[Any]) -> KeyArray:
    """Return a 64-bit key for each of `levels`, which are strings or numbers.

    An integer has one key, whether it is stored as text or in any numeric dtype. In the range of
    int64 that key is its value, so that consecutive identifiers need no sorting. Other keys are
    hashes, or a fraction's bits.
    """
    match levels.dtype.kind:
        case "O":
            return _compute_string_keys(levels.tolist())
        case "f":
            is_integer = (levels == levels.round()) & (abs(levels) < 2**63)
            integers = np.where(is_integer, levels, 0).astype(np.int64)
            bits = levels.astype(np.float64).view(np.int64)
            return np.where(is_integer, integers, bits).view(np.uint64)
        case "u" if levels.max(initial=0) >= 2**63:
            return np.where(levels < 2**63, levels, hash_integers(0, levels))
    return levels.astype(np.int64, copy=False).view(np.uint64)


def _compute_string_keys(levels: list[str]) -> KeyArray:
    """Hash `levels`, except that the canonical text of an integer gets that integer's key."""
    keys = hash_strings(levels)
    integers = {
        index: value
        for index, level in enumerate(levels)
        if level[:1] in _INTEGER_INITIALS and (value := _parse_canonical_integer(level)) is not None
    }
    for dtype, low, high in (np.int64, -(2**63), 2**63), (np.uint64, 2**63, 2**64):
        if in_range := {index: value for index, value in integers.items() if low <= value < high}:
            keys[list(in_range)] = compute_level_keys(np.array(list(in_range.values()), dtype))
    return keys


def _parse_canonical_integer(text: str) -> int | None:
    """Return the integer that `str` would format as `text`, or None if there is none."""
    if len(text) > _MAX_INTEGER_LENGTH or not text.removeprefix("-").isdecimal():
        return None
    return value if str(value := int(text)) == text else None
