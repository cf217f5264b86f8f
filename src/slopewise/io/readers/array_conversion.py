"""Conversion of the arrays of NumPy, polars and pandas, and of lists, to `Vector`s."""

import math
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import cache
from typing import Any
lazy from decimal import Decimal

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import polars as pl

from slopewise.io.cells.dates import format_canonical_date, to_epoch_days
from slopewise.io.cells.numerals import format_canonical_number, pad_ambiguous_decimal
from slopewise.io.cells.vectors import Vector
from slopewise.io.labels import Labels
from slopewise.io.readers.source import (
    RawBatch,
    RowNumbers,
)
from slopewise.linalg.group_sums import factorize_values

_MAX_EXACT_FLOAT = np.float64(2**53)
_MISSING_TYPE_NAMES = ("NoneType", "NAType", "NaTType")
_DTYPES_BY_TEMPORAL_TYPE = {timedelta | np.timedelta64: "m8[us]", date | np.datetime64: "M8[us]"}


def detect_library(value: object) -> str:
    """Return the top-level package of the type of `value`, without importing any library.

    A subclass of a polars or pandas type belongs to that library.
    """
    value_type: Any = type(value)
    return _detect_type_library(value_type)


@cache
def _detect_type_library(value_type: type) -> str:
    packages = [base.__module__.partition(".")[0] for base in value_type.__mro__]
    return next((package for package in packages if package in ("polars", "pandas")), packages[0])


def select_frame_columns(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Return the columns `names`. `DataFrame.select` would treat a name such as * as a pattern."""
    if frame.columns == names:
        return frame
    return type(frame)([frame.get_column(name) for name in names])


def wrap_polars_frame(frame: pl.DataFrame, row_numbers: RowNumbers, progress: int = 0) -> RawBatch:
    """Return `frame` as a `RawBatch`."""
    return RawBatch(
        row_numbers,
        lambda name: _convert_polars_series(frame.get_column(name)),
        lambda: frame,
        progress,
    )


def to_vector(array: Any) -> Vector:
    """Convert a NumPy array, list, polars series or pandas array to a `Vector`."""
    if isinstance(array, np.ndarray):
        return array if array.dtype.kind in "fiubmM" else _convert_objects(array.tolist())
    if isinstance(array, list):
        return _convert_objects(array)
    if detect_library(array) == "polars":
        return _convert_polars_series(array)
    return _convert_pandas_array(array)


def _convert_polars_series(series: pl.Series) -> Vector:
    """Convert `series` to a `Vector`. Integers with nulls become a masked array, to stay exact."""
    dtype = series.dtype
    if type(dtype) is pl.Float64:
        return series.to_numpy()
    series = series.alias("cells")  # Some polars methods treat a name such as ^a$ as a regex.
    if dtype.is_decimal() or dtype in (pl.Int128, pl.UInt128):
        return _convert_wide_numbers(series)
    if dtype.is_integer() and series.has_nulls():
        return np.ma.array(series.fill_null(0).to_numpy(), mask=series.is_null().to_numpy())
    if dtype.is_numeric() or dtype in (pl.Date, pl.Datetime, pl.Duration):
        return series.to_numpy()
    if dtype in (pl.Categorical, pl.Enum):
        levels = series.unique().drop_nulls()
        level_ids = levels.to_physical().to_numpy()
        codes_by_id = np.full(int(level_ids.max(initial=0)) + 2, -1)  # The last entry is for null.
        codes_by_id[level_ids] = np.arange(len(levels))
        row_ids = series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return Labels(codes_by_id.take(row_ids), tuple(levels.to_list()))
    if dtype in (pl.String, pl.Boolean, pl.Null):
        return series.cast(pl.String)
    return _convert_objects(series.to_list())


def _convert_wide_numbers(series: pl.Series) -> Vector:
    """Convert decimals or 128-bit integers to floats, unless that could round a whole number."""
    floats = series.cast(pl.Float64).to_numpy()
    if not (np.abs(floats) >= _MAX_EXACT_FLOAT).any():
        return floats
    integers = series.cast(pl.Int64, strict=False)
    if integers.cast(series.dtype).equals(series):
        return _convert_polars_series(integers)
    return _convert_objects(series.to_list())


def _convert_pandas_array(array: Any) -> Vector:
    """Convert a pandas extension array to a `Vector`. Timestamps are converted to UTC."""
    kind = array.dtype.kind
    if kind in "iu":
        missing_mask = np.asarray(array.isna())
        if missing_mask.any():
            return np.ma.array(array.to_numpy(f"{kind}8", na_value=0), mask=missing_mask)
        return np.asarray(array)
    if kind == "f":
        return np.asarray(array.to_numpy(float, na_value=np.nan))
    if kind == "M":
        return np.asarray(pd.to_datetime(array, utc=True).tz_localize(None))
    if kind == "m":
        return np.asarray(pd.to_timedelta(array))
    if array.dtype.name == "object" or array.dtype.type in (list, dict, Decimal):
        return _convert_objects(list(array))
    if array.dtype.name != "category":
        codes, values = array.factorize()
        return Labels(codes, tuple(_format_cell(value) or "" for value in values.tolist()))
    observed_codes, codes = factorize_values(array.codes)
    if -1 in observed_codes[:1]:
        codes = codes - 1  # The missing value sorted first, and must get the code −1 again.
    categories = array.categories.take(observed_codes[observed_codes >= 0]).tolist()
    return Labels(codes, tuple(format_level(category) or "" for category in categories))


def _convert_objects(values: Sequence[Any]) -> Vector:
    """Return `values` as a typed array if they are all numbers, dates or durations, else as text.

    Missing values count as any type.
    """
    types = {cls for cls in set(map(type, values)) if cls.__name__ not in _MISSING_TYPE_NAMES}
    for temporal_type, dtype in _DTYPES_BY_TEMPORAL_TYPE.items():
        is_temporal = types and all(issubclass(cls, temporal_type) for cls in types)
        if is_temporal and not any(getattr(value, "tzinfo", None) for value in values):
            times = [None if _is_missing_object(value) else value for value in values]
            return np.array(times, dtype)
    if all(issubclass(cls, int | float | np.number | Decimal) and cls is not bool for cls in types):
        missing_mask = list(map(_is_missing_object, values))
        pairs = zip(missing_mask, values, strict=True)
        numbers = _build_number_array([0 if is_missing else value for is_missing, value in pairs])
        if numbers.dtype.kind in "fiuO":
            return np.ma.array(numbers, mask=missing_mask) if any(missing_mask) else numbers
    return Labels.from_cells(map(_format_cell, values))


def _build_number_array(values: list[Any]) -> NDArray[Any]:
    """Return `values` as an array in which whole numbers are exact, with objects if need be."""
    numbers = np.array(values)
    if numbers.dtype.kind not in "fO":
        return numbers
    floats = numbers.astype(np.float64) if numbers.dtype.kind == "O" else numbers
    large_indices = np.flatnonzero(np.isfinite(floats) & (np.abs(floats) >= _MAX_EXACT_FLOAT))
    if all(isinstance(values[index], float | np.floating) for index in large_indices):
        return floats
    exact_numbers = floats.astype(object)
    exact_numbers[large_indices] = [int(values[index]) for index in large_indices]
    return exact_numbers


def _is_missing_object(value: Any) -> bool:
    return type(value).__name__ in _MISSING_TYPE_NAMES or value != value


def is_number_object(value: Any) -> bool:
    return isinstance(value, int | float | np.number | Decimal) and not isinstance(value, bool)


def format_level(category: Any) -> str | None:
    """Return the canonical text of a declared `category`, or None if it is missing."""
    if type(category) is str:
        return category
    if isinstance(category, datetime):
        return format_canonical_date(to_epoch_days(category))
    if not is_number_object(category):
        return _format_cell(category)
    return format_canonical_number(_build_number_array([category]).item())


def _format_cell(value: Any) -> str | None:
    """Return `value` as text that parses back to the same value, or None if it is missing."""
    if value is None:
        return None
    if isinstance(value, str):
        return str.__str__(value)  # A plain str, even for a subclass that overrides `__str__`.
    if isinstance(value, float | np.floating):
        return None if math.isnan(value) else pad_ambiguous_decimal(str(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return pad_ambiguous_decimal(str(value)) if isinstance(value, Decimal) else str(value)


def to_series(array: Any) -> pl.Series:
    """Convert any array that `FrameSource` holds to a polars series, with nulls where missing."""
    if isinstance(array, pl.Series):
        return array
    vector = to_vector(array)
    if isinstance(vector, Labels):
        return pl.Series([*vector.to_text()[1], None], dtype=pl.String).gather(vector.codes)
    if isinstance(vector, pl.Series):
        return vector
    kind = vector.dtype.kind
    if kind == "O":
        return pl.Series([None if value is None else str(value) for value in vector.tolist()])
    dtype = f"{kind}8[us]" if kind in "mM" else vector.dtype.newbyteorder("=")
    series = pl.Series(np.ma.getdata(vector).astype(dtype), nan_to_null=True)
    return series.scatter(np.flatnonzero(np.ma.getmask(vector)), None)
