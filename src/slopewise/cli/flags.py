"""The flag and help text of each option, from `api.option_specs` and `slopewise.options`."""

from dataclasses import fields
from keyword import iskeyword
from typing import Any

import click

from slopewise.api.option_specs import DESCRIPTION_VALUES, OPTION_GROUPS
from slopewise.i18n import _
from slopewise.options import CHOICES, DEFAULTS, OutputOptions, ReadOptions, format_flag
from slopewise.text import join_sentences, join_with_commas

_SHORT_FLAGS = {"target": ["-y"], "features": ["-x"], "output": ["-o"]}
_REPEATABLE_OPTION_NAMES = (
    *("features", "categorical", "absorb", "baseline", "cluster", "hypothesis", "keep", "where"),
    *("by", "target"),
)
GROUP_TITLE_BY_OPTION = {name: title for title, group in OPTION_GROUPS.items() for name in group}

READ_OPTION_NAMES = tuple(field.name for field in fields(ReadOptions))
_NON_FIT_GROUP_TITLES = ("Prediction", "Export", "Options")
FIT_COMMAND_OPTION_NAMES = tuple(
    name for name, title in GROUP_TITLE_BY_OPTION.items() if title not in _NON_FIT_GROUP_TITLES
)


def build_click_options(*names: str) -> list[click.Parameter]:
    """Return a Click option for each of `names`, which are keys of `GROUP_TITLE_BY_OPTION`."""
    return [_build_click_option(name) for name in names]


def format_option_help(option: click.Option) -> str:
    """Return the translated help text of `option`, followed by its choices or its default."""
    name = str(option.name)
    default = getattr(DEFAULTS, name, getattr(OutputOptions(), name, option.default))
    choices = join_with_commas(
        _("{choice} (default)", choice=choice) if choice == default else choice
        for choice in CHOICES.get(name, ())
    )
    sentences = [_(option.help or "", default=default, **DESCRIPTION_VALUES)]
    if choices:
        sentences.append(_("The choices are {choices}.", choices=choices))
    elif hasattr(DEFAULTS, name) and type(default) in (int, float):
        sentences.append(_("The default is {default}.", default=f"{default:g}"))
    # Only `fit` takes several targets, as its own help says.
    if option.multiple and name in GROUP_TITLE_BY_OPTION and name != "target":
        sentences.append(_("Repeat it for more."))
    return join_sentences(sentences)


def _build_click_option(name: str) -> click.Option:
    """Return the Click option for `name`. Its value is passed on unparsed."""
    spec = OPTION_GROUPS[GROUP_TITLE_BY_OPTION[name]][name]
    settings: dict[str, Any] = {"metavar": spec.metavar} if spec.metavar else {"is_flag": True}
    if name in _REPEATABLE_OPTION_NAMES:
        settings["multiple"] = True
        settings["callback"] = lambda _context, _parameter, values: values or None
    parameter_name = f"{name}_" if iskeyword(name) else name
    return click.Option(
        [parameter_name, *_SHORT_FLAGS.get(name, []), format_flag(name)],
        help=spec.description,
        expose_value=name != "lang",  # `main` consumes --lang before Click runs
        **settings,
    )
