"""Refusal of reading options, such as `--transpose`, for data that they cannot apply to."""

from collections.abc import Iterable

from slopewise.errors import OptionError
from slopewise.i18n import N_, _
from slopewise.options import ReadOptions, format_flag

_REMEDIES = {
    "transpose": N_("Transpose the data first."),
    "max_rows": N_("Select the first rows beforehand."),
    "flags": N_("It holds only numbers, so leave the option out."),
    "query": N_("It needs a SQLite or DuckDB file. Select rows with --where."),
}


def reject_table_options(
    read_options: ReadOptions, description: str, names: Iterable[str] = tuple(_REMEDIES)
) -> None:
    """Raise `OptionError` if any of the options `names` is set, for the data of `description`."""
    for name in names:
        if getattr(read_options, name):
            raise OptionError(
                "{flag} does not apply to {description}. {remedy}",
                code="unsupported_read_option",
                flag=format_flag(name),
                description=description,
                remedy=_(_REMEDIES[name]),
            )
