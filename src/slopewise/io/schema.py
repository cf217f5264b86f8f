"""Column types and notations. They are inferred once, checked on every row, and saved in models."""

import unicodedata
from collections.abc import Mapping
from typing import Literal, NamedTuple

ColumnKind = Literal["number", "date", "text"]
ColumnTypes = Mapping[str, ColumnKind]
"""The columns that a pass reads, each with the kind to convert it to."""

ColumnForm = Literal[
    "",
    "empty",
    "duration",
    "clock",
    "compact",
    "short year",
    "numbered",
    "codes",
    "nested",
    "unknown",
    "indicator",
]
AMBIGUOUS_DECIMAL = "?"
"""A `Column.decimal`: no cell determines the separator, and "." and "," give different values."""


class Column(NamedTuple):
    """A column's name, type and notation."""

    name: str
    kind: ColumnKind = "number"
    form: ColumnForm = ""
    """A subtype of `kind`. Numbers may be `empty` so far, or a `duration` in days. Dates may be
    a `clock` time, `compact` as 20240131, or have a `short year`. Text may be `numbered` labels,
    `nested` lists, or an `indicator`, whose two `levels` label the stored codes 0 and 1. The
    labels of `codes` look like numbers, but are compared as text. A model
    file of format 1 leaves it `unknown`."""
    unit: str = ""
    decimal: str | None = None
    """The decimal separator. None until a cell contains a separator."""
    is_grouped: bool = False
    """Whether its numbers have thousands separators."""
    day_first: bool | None = None
    levels: tuple[str, ...] = ()
    """The strings that are levels verbatim, without parsing, in declared order if there is one."""
    is_declared: bool = False
    """Whether the source stores it with a categorical type."""
    is_index: bool = False
    """Whether the source stores it as the row index, or as an unnamed first column."""
    is_quoted: bool = False
    """Whether the source stores it as text although its values are integers."""
    is_unit_optional: bool = False
    """Whether a number without a unit is assumed to be in `unit`."""
    is_index_level: bool = False
    """Whether it is a named level of a pandas index, which is read only if it is named."""


class Schema(NamedTuple):
    """How a model's training table was read. Rows to predict are read in the same way."""

    columns: Mapping[str, Column] = {}
    missing: tuple[str, ...] = ()
    """The user's missing-value codes."""
    separator: str | None = None
    encoding: str | None = None
    has_header: bool = True
    flags: tuple[str, ...] = ()
    """The marks after a number that are not part of it."""


def normalize_name(name: str) -> str:
    """Return `name` in NFKC form, case-folded and without whitespace, for comparison."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def normalize_alphanumeric(name: str) -> str:
    """Return only the letters and digits of `normalize_name(name)`."""
    return "".join(filter(str.isalnum, normalize_name(name)))
