"""The levels of a Stata, SPSS or SAS column that stores codes, and labels for them."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from typing import Any

import polars as pl

from slopewise.io.cells.numerals import format_canonical_number
from slopewise.io.readers.paths import InputFile


def apply_value_labels(codes: pl.Series, labels: Mapping[Any, str], file: InputFile) -> pl.Series:
    """Return `codes` as an enum with a level for each, named by `labels` and in the codes' order.

    A partly labeled column, such as a rating scale with labeled ends, is returned unchanged. For
    rows to predict, the model's schema decides instead.
    """
    if not (codes.dtype.is_numeric() or codes.dtype == pl.String):
        return codes
    schema = file.known_schema
    missing_codes = [*(file.read_options.na or ()), *(schema.missing if schema else ())]

    def is_present(code: Any) -> bool:
        return _format_code(code) not in missing_codes

    observed_codes = sorted(filter(is_present, codes.drop_nulls().unique()))
    known_column = schema.columns.get(codes.name) if schema else None
    if known_column:
        is_categorical = known_column.is_declared
    else:
        is_categorical = all(code in labels for code in observed_codes)
    if not is_categorical:
        return codes
    if {*observed_codes} <= {0, 1} <= {*filter(is_present, labels)}:
        observed_codes = [0, 1]  # An indicator has both levels, even in a file that uses only one.
    names = _name_levels(
        [*labels, *observed_codes], labels, known_column.levels if known_column else ()
    )
    levels = dict.fromkeys(names[code] for code in observed_codes)
    names_by_code = {code: names[code] for code in observed_codes}
    return codes.replace_strict(names_by_code, default=None, return_dtype=pl.Enum(list(levels)))


def is_labeled_indicator(codes: pl.Series, levels: pl.Series) -> bool:
    """Return whether `levels`, the result of `apply_value_labels`, stands for the codes 0 and 1."""
    has_two_levels = isinstance(levels.dtype, pl.Enum) and len(levels.dtype.categories) == 2
    return has_two_levels and set(codes.filter(levels.is_not_null()).unique()) <= {0, 1}


def _name_levels(
    codes: Iterable[Any], labels: Mapping[Any, str], known_levels: Container[str]
) -> dict[Any, str]:
    """Return the level of each of `codes`: its label, or the code itself if that is blank.

    Labels need not be unique, so a shared one is followed by the code, as in "other (3)". A
    spelling among `known_levels`, which are a model's, takes precedence.
    """
    plain_names = {
        code: labels[code] if labels.get(code, "").strip() else _format_code(code) for code in codes
    }
    name_counts = Counter(plain_names.values())
    names = {}
    for code, plain_name in plain_names.items():
        qualified_name = f"{plain_name} ({_format_code(code)})"
        is_shared = name_counts[plain_name] > 1 and plain_name not in known_levels
        is_qualified = is_shared or qualified_name in known_levels
        names[code] = qualified_name if is_qualified else plain_name
    return names


def _format_code(code: Any) -> str:
    return code if isinstance(code, str) else format_canonical_number(code)
