"""The parsing of the names and values that a user passes to the engine, and their output form."""

from collections.abc import Iterable, Mapping
from math import isfinite, prod
from numbers import Real
from typing import Any
lazy import reprlib

import numpy as np
lazy import polars as pl

from slopewise.errors import OptionError
from slopewise.formula.design import Design
from slopewise.formula.levels import (
    build_unknown_level_error,
    find_matching_level,
    parse_numeric_level,
)
from slopewise.formula.terms.expressions import find_column_names
from slopewise.io.names import match_name
from slopewise.linalg.arrays import FloatArray
from slopewise.pipeline.explanation.surface import ResponseSurface
from slopewise.text import format_list, format_suggestion, quote_text

MAX_RESULT_ROWS = 1_000_000
_MICROSECONDS_PER_DAY = 86_400e6


def to_list(values: Any) -> list[Any]:
    """Return the items of `values`, or a list of itself if it is a scalar. None has no items."""
    if values is None:
        return []
    return [values] if is_scalar(values) else list(values)


def is_scalar(value: Any) -> bool:
    is_iterable = isinstance(value, Iterable) and getattr(value, "shape", None) != ()
    return isinstance(value, str) or not is_iterable


def resolve_variable(surface: ResponseSurface, text: Any, names: Iterable[str]) -> str:
    """Return the one of `names` that `text` matches. Raise `OptionError` if there is none."""
    names = dict.fromkeys(names)
    name = match_name(str(text), names | dict.fromkeys(surface.derived_columns))
    if name is None:
        raise OptionError(
            "The model has no variable {name}.{suggestion} Its variables are {names}.",
            code="unknown_variable",
            name=quote_text(str(text)),
            suggestion=format_suggestion(str(text), names),
            names=format_list(map(quote_text, names), 12),
        )
    if name in surface.derived_columns:
        sources = dict.fromkeys(find_column_names(surface.derived_columns[name]))
        raise OptionError(
            "{name} follows from {sources}, so it cannot vary alone. Name {sources} instead.",
            code="derived_variable",
            name=quote_text(name),
            sources=format_list(map(quote_text, sources)),
        )
    return name


def parse_column_values(design: Design, name: str, values: Any) -> list[Any]:
    """Convert one or more `values` of the input `name` to level codes, days or numbers."""
    if not (items := to_list(values)):
        raise _build_value_error(name, values)
    if levels := design.levels.get(name):
        codes = design.build_code_mapping(name)
        return [codes[match_level(name, item, codes, levels)] for item in items]
    return [_parse_number(name, item, design.inputs[name] == "date") for item in items]


def match_level(name: str, value: Any, spellings: Mapping[str, Any], levels: Iterable[str]) -> str:
    """Return the one of `spellings` that `value` matches. Raise `DataError` if there is none."""
    text = str(value)
    if (spelling := text if text in spellings else find_matching_level(text, spellings)) is None:
        raise build_unknown_level_error(name, text, levels)
    return spelling


def _parse_number(name: str, value: Any, is_date: bool) -> float:
    """Return `value` as a finite number or, if `is_date`, as days since 1970-01-01."""
    try:
        if not is_date:
            number = parse_numeric_level(value) if isinstance(value, str) else float(value)
        elif isinstance(value, Real):
            raise TypeError
        else:
            elapsed = np.datetime64(value, "us") - np.datetime64(0, "D")
            number = float(elapsed / np.timedelta64(1, "D"))
    except TypeError, ValueError, OverflowError:
        raise _build_value_error(name, value) from None
    if not isfinite(number):
        raise _build_value_error(name, value)
    return number


def _build_value_error(name: str, value: Any) -> OptionError:
    return OptionError(
        "{name} cannot take the value {value}. Give one or more finite numbers, ISO dates or "
        "levels, as the column holds.",
        code="invalid_variable_value",
        name=quote_text(name),
        value=reprlib.repr(value),
    )


def expand_grid(values: Mapping[str, list[Any]]) -> dict[str, FloatArray]:
    """Return the Cartesian product of `values` as columns, of which the last varies fastest."""
    validate_result_size(prod(map(len, values.values())))
    grids = np.meshgrid(*values.values(), indexing="ij")
    return {name: grid.ravel() for name, grid in zip(values, grids, strict=True)}


def validate_result_size(row_count: int) -> None:
    if row_count > MAX_RESULT_ROWS:
        raise OptionError(
            "The result would have {row_count:,} rows; the limit is {max_count:,}. Ask for fewer "
            "values or groups.",
            code="too_many_result_rows",
            row_count=row_count,
            max_count=MAX_RESULT_ROWS,
        )


def build_output_column(values: Any, kind: str) -> pl.Series:
    """Return `values`, which are text, days or numbers according to `kind`, as a typed series."""
    if kind == "text":
        return pl.Series(values, dtype=pl.String)
    numbers = pl.Series(values, dtype=pl.Float64, strict=False)
    if kind != "date":
        return numbers
    if (numbers == numbers.round()).all():
        return numbers.cast(pl.Int32).cast(pl.Date)
    return (numbers * _MICROSECONDS_PER_DAY).round().cast(pl.Int64).cast(pl.Datetime("us"))


def build_input_column(design: Design, name: str, values: Any) -> pl.Series:
    """Invert `parse_column_values`, for a column of a result."""
    if levels := design.levels.get(name):
        return build_output_column(levels, "text").gather(values)
    return build_output_column(values, design.inputs[name])


def rename_reserved(columns: Mapping[str, Any], reserved_names: Iterable[str]) -> dict[str, Any]:
    """Return `columns`, with underscores after any name that is one of `reserved_names`."""
    reserved = set(reserved_names)
    renamed = {}
    for name, column in columns.items():
        if name in reserved:
            while name in reserved or name in columns:
                name += "_"
        renamed[name] = column
    return renamed
