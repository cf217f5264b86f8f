"""The conversion and validation of each option's value."""

import math
import numbers
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, cast

from slopewise.i18n import N_
from slopewise.pairs import parse_pairs

MAX_DEGREE = 30
MAX_FOLDS = 10_000
MAX_OPTION_COUNT = 10**9
MIN_QUANTILE = 1e-9
"""Nearer to 0 or 1, the slopes of the pinball loss approach the simplex method's tolerance."""


def _parse_number(value: Any) -> float:
    """Return `value` as a float. Raise `ValueError` if it is a bool or is not finite."""
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError
    return number


def _parse_integer(value: Any) -> int:
    """Return `value`, which may be written like "1e3", as an int. Raise `ValueError` if not one."""
    if not _parse_number(value).is_integer():
        raise ValueError
    return int(value if isinstance(value, numbers.Integral) else float(value))


def _parse_strength(value: Any) -> float | str:
    return "cv" if str(value).casefold() == "cv" else _parse_number(value)


def _parse_names(value: Any) -> tuple[str, ...]:
    """Return one name, or an iterable of names, as a tuple of strings."""
    is_scalar = isinstance(value, str) or not isinstance(value, Iterable)
    return (str(value),) if is_scalar else tuple(map(str, value))


def _parse_strings(value: Any) -> tuple[str, ...]:
    """Like `_parse_names`, but raise `TypeError` for an array or a name that is not a string."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError
    return tuple(names)


def _split_commas(value: Any) -> Iterable[Any]:
    """Split a string at its ASCII commas, or else its Chinese ones. Return any other `value`."""
    if not isinstance(value, str):
        return cast(Iterable[Any], value)
    return [item.strip() for item in value.split("," if "," in value else "，")]


def _parse_comma_separated(value: Any) -> tuple[str, ...]:
    """Return `value` as a tuple. In a string, an item in double quotes may contain commas."""
    if isinstance(value, str) and re.search(r'(^|,) *"', value):
        items = re.findall(r'(?:^|,) *(?:"((?:[^"]|"")*)" *(?=,|$)|([^,]*))', value)
        return tuple(quoted.replace('""', '"') or bare.strip() for quoted, bare in items)
    return _parse_names(_split_commas(value))


def _parse_missing_codes(value: Any) -> tuple[str, ...]:
    """Like `_parse_comma_separated`, but keep 250,000 and 1,500+ whole: neither can be a list."""
    if isinstance(value, str) and '"' not in value and "," in value:
        pattern = r"(?!(?<=\d),(?:0\d\d(?!\d)|\d{3}(?:,\d{3})*\+)),"
        return tuple(item.strip() for item in re.split(pattern, value))
    return _parse_comma_separated(value)


def join_list_option(name: str, items: Iterable[str]) -> str:
    """Return the comma-separated value that gives `items` to the option `name`, such as "na"."""
    values = tuple(items)
    if tuple(map(str, PARSERS[name].convert(text := ",".join(values)))) == values:
        return text
    return ",".join('"' + value.replace('"', '""') + '"' for value in values)


def _parse_name(value: Any) -> str:
    """Return a name, alone or in a list, as a string. Raise `ValueError` if there are several."""
    [name] = _parse_names(value)
    return name


def _parse_baselines(value: Any, column_names: Collection[str]) -> tuple[str, ...]:
    """Return a mapping, or one or more strings of pairs, as "column=level" strings."""
    arguments = [value] if isinstance(value, Mapping) else _parse_names(value)
    pairs = (pair for argument in arguments for pair in parse_pairs(argument, column_names))
    return tuple(f"{column}={level}" for column, level in pairs)


def _parse_conditions(value: Any) -> str:
    """Return one condition, or the conjunction of a list of them. Raise `TypeError` for a mask."""
    conditions = [condition.strip() for condition in _parse_strings(value)]
    return conditions[0] if len(conditions) == 1 else " & ".join(map("({})".format, conditions))


def _parse_star_levels(value: Any) -> tuple[float, ...]:
    """Return distinct p-values in decreasing order. False, None and "none" give none."""
    if value is False or str(value).casefold() == "none":
        return ()
    return tuple(sorted(set(map(float, _parse_comma_separated(value))), reverse=True))


def _is_fraction(value: float) -> bool:
    return 0 < value < 1


class Parser(NamedTuple):
    """How to convert and validate the value of one option."""

    convert: Callable[..., Any]
    is_valid: Callable[[Any], bool]
    expected: str | range
    """A description of the valid values for the error message, or their range."""


def _make_integer_parser(minimum: int, maximum: int) -> Parser:
    valid_range = range(minimum, maximum + 1)
    return Parser(_parse_integer, valid_range.__contains__, valid_range)


_BOOLEAN = Parser(
    {False: False, True: True}.get, lambda value: value is not None, N_("True or False")
)
_STRENGTH = Parser(
    _parse_strength, lambda value: value == "cv" or value >= 0, N_("0 or more, or cv")
)
_NAME = Parser(_parse_name, bool, N_("a name"))
PARSERS = {
    "target": _NAME,
    "features": Parser(_parse_names, bool, N_("one or more column names")),
    "formula": Parser(
        str, lambda text: "~" in text or "～" in text, N_('a formula like "y ~ a + b"')
    ),
    "degree": _make_integer_parser(1, MAX_DEGREE),
    "no_intercept": _BOOLEAN,
    "categorical": Parser(_parse_names, lambda _names: True, N_("column names")),
    "absorb": Parser(_parse_strings, all, N_("column names")),
    "weights": _NAME,
    "by": Parser(_parse_names, lambda names: bool(names) and all(names), N_("column names")),
    "learning_rate": Parser(_parse_number, lambda value: value > 0, N_("a number above 0")),
    "momentum": Parser(_parse_number, lambda value: 0 <= value < 1, N_("at least 0 and below 1")),
    "iterations": _make_integer_parser(0, MAX_OPTION_COUNT),
    "batch_size": _make_integer_parser(1, MAX_OPTION_COUNT),
    "epochs": _make_integer_parser(1, MAX_OPTION_COUNT),
    "init": Parser(
        lambda value: tuple(map(_parse_number, _split_commas(value))),
        bool,
        N_("numbers, such as 0.5,1,1"),
    ),
    "scale_target": _BOOLEAN,
    "ridge": _STRENGTH,
    "lasso": _STRENGTH,
    "positive": _BOOLEAN,
    "quantile": Parser(
        _parse_number,
        lambda value: MIN_QUANTILE <= value <= 1 - MIN_QUANTILE,
        N_("a level between 0 and 1, at least 1e-9 from both, such as 0.9"),
    ),
    "test_size": Parser(_parse_number, _is_fraction, N_("a fraction between 0 and 1, such as 0.2")),
    "seed": _make_integer_parser(0, 2**32 - 1),
    "cv": _make_integer_parser(2, MAX_FOLDS),
    "robust": _BOOLEAN,
    "cluster": Parser(_parse_names, any, N_("one or two column names")),
    "baseline": Parser(
        _parse_baselines, lambda _pairs: True, N_("column=level, or in Python a dict")
    ),
    "test": Parser(os.fspath, bool, N_("a file")),
    "cv_groups": _NAME,
    "cv_time": _NAME,
    "lags": _make_integer_parser(0, MAX_OPTION_COUNT),
    "anova": _BOOLEAN,
    "marginal_effects": _BOOLEAN,
    "hypothesis": Parser(_parse_names, all, N_('an equation, such as "a = b"')),
    "diagnostics": _BOOLEAN,
    "interval": Parser(_parse_number, _is_fraction, N_("a level between 0 and 1, such as 0.95")),
    "names": Parser(_parse_comma_separated, all, N_("comma-separated names")),
    "na": Parser(_parse_missing_codes, bool, N_("comma-separated missing-value codes")),
    "terms": Parser(_parse_names, bool, N_("one or more terms")),
    "labels": Parser(
        lambda value: {str(name): str(text) for name, text in dict(value).items()},
        lambda _labels: True,
        N_("a dict from names to text"),
    ),
    "digits": _make_integer_parser(0, 15),
    "stars": Parser(
        _parse_star_levels,
        lambda levels: all(map(_is_fraction, levels)),
        N_("p-values such as 0.05,0.01, or none"),
    ),
    "predict": Parser(parse_pairs, bool, N_("comma-separated name=value pairs")),
    "keep_totals": _BOOLEAN,
    "transpose": _BOOLEAN,
    "flags": Parser(
        _parse_comma_separated,
        lambda flags: all(re.match("[^0-9.]", flag) for flag in flags),  # Or 101 could become 10.
        N_("comma-separated flags, such as b,e,p"),
    ),
    "max_rows": _make_integer_parser(1, 10**15),
    "where": Parser(_parse_conditions, bool, N_('a condition, such as "year >= 2010"')),
    "query": Parser(str.strip, bool, N_("a SELECT statement, or the name of a table")),
    "skip_rows": _make_integer_parser(0, MAX_OPTION_COUNT),
}
