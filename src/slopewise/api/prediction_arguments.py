"""The keywords of `predict`, which are either its options or the values of one row."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from slopewise.errors import OptionError
from slopewise.io.schema import normalize_name
from slopewise.options import ReadOptions, parse_option
from slopewise.text import format_suggestion

_TABLE_OPTIONS = ("weights", "where", "query")
"""The options that apply only to `rows`."""


class PredictOptions(NamedTuple):
    """The unparsed options of `predict`."""

    interval: Any = None
    mean: Any = False
    unseen: Any = None
    retransform: Any = "median"
    weights: Any = None
    where: Any = None
    query: Any = None

    def build_read_options(self) -> ReadOptions:
        return ReadOptions(
            where=None if self.where is None else parse_option("where", self.where),
            query=None if self.query is None else parse_option("query", self.query),
        )


def extract_row(
    options: PredictOptions, values: Mapping[str, Any], features: Collection[str]
) -> tuple[dict[str, Any], PredictOptions]:
    """Return the row that a call without `rows` gives by keywords, and the remaining options.

    An option is a value of the row if it names one of `features` that `values` lacks.
    """
    row = dict(values)
    absent_names = set(map(normalize_name, features)) - set(map(normalize_name, values))
    for name, default in options._field_defaults.items():
        value = getattr(options, name)
        is_default = type(value) is type(default) and value == default
        if is_default and name in absent_names:  # Or `mean=False` would seem to be missing.
            raise OptionError(
                "{name!r} is both a column of the model and a parameter of predict. Give the row "
                "as a dict, with a value for that column.",
                code="shadowed_column",
                name=name,
            )
        if not is_default and (name in absent_names or name in _TABLE_OPTIONS):
            row[name] = value
            options = options._replace(**{name: default})
    return row, options


def reject_unknown_options(names: Collection[str], features: Collection[str]) -> None:
    """Raise `OptionError` if one of `names` is not in `features`, but resembles an option."""
    feature_names = set(map(normalize_name, features))
    for name in names:
        hint = format_suggestion("interval" if name == "alpha" else name, PredictOptions._fields)
        if hint and normalize_name(name) not in feature_names:
            raise OptionError(
                "There is no option {name!r}.{hint}", code="unknown_option", name=name, hint=hint
            )
