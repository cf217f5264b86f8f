"""Localized help and usage errors. Click's own are in English, and wrap only at spaces."""

from collections.abc import Sequence
from typing import Any

import click

from slopewise.cli.flags import GROUP_TITLE_BY_OPTION, build_click_options, format_option_help
from slopewise.errors import OptionError
from slopewise.formatting.wrapping import align_left, measure_display_width, wrap_text
from slopewise.i18n import N_, _
from slopewise.options import format_alias_hint, format_flag
from slopewise.text import format_suggestion
lazy from slopewise.cli.imports import defer_unused_imports

type _HelpSection = tuple[str, list[tuple[str, str]]]
"""A title, and its rows of (term, description)."""

_DEFAULT_GROUP_TITLE = GROUP_TITLE_BY_OPTION["lang"]
_HELP_OPTION_TEXT = N_("Show this message and exit.")
_ARGUMENT_METAVARS = {
    "data": N_("DATA"),
    "model": N_("MODEL"),
    "rows": N_("ROWS"),
    "formulas": N_("FORMULAS"),
}
_MIN_DESCRIPTION_WIDTH = 20


class LocalizedCommand(click.Command):
    """A command whose help groups the options, and lists each line of `epilog` as an example."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["add_help_option"] = False
        super().__init__(*args, **kwargs)
        self.params += build_click_options("lang")
        click.help_option("-h", "--help", help=_HELP_OPTION_TEXT)(self)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            raise self._translate_usage_error(error, ctx.command_path) from None

    def invoke(self, ctx: click.Context) -> Any:
        if not isinstance(self, click.Group):  # This imports NumPy, which no help page needs.
            defer_unused_imports()
        return super().invoke(ctx)

    def _translate_usage_error(self, error: click.UsageError, command: str) -> OptionError:
        """Return the localized equivalent of Click's `error`, raised while parsing `command`."""
        if isinstance(error, click.NoSuchOption):
            flag = error.option_name
            hint = format_alias_hint(flag.lstrip("-").replace("-", "_"), format_flag)
            hint = hint or format_suggestion(flag, error.possibilities or ())
            return OptionError(
                "There is no option {flag}.{hint}", code="unknown_flag", flag=flag, hint=hint
            )
        if isinstance(error, click.BadOptionUsage):
            flag = error.option_name
            option = next(parameter for parameter in self.params if flag in parameter.opts)
            if getattr(option, "is_flag", False):
                return OptionError("{flag} takes no value.", code="unexpected_value", flag=flag)
            return OptionError("{flag} needs a value.", code="missing_option_value", flag=flag)
        if not isinstance(error, click.BadParameter) or error.param is None:
            return OptionError(
                "There are too many arguments. See {command} --help.",
                code="too_many_arguments",
                command=command,
            )
        name = _(_ARGUMENT_METAVARS.get(str(error.param.name), error.param.opts[-1]))
        if isinstance(error, click.MissingParameter):
            return OptionError(
                "{name} is missing. See {command} --help.",
                code="missing_argument",
                name=name,
                command=command,
            )
        # Click validates only --time-limit and --memory-limit, which both have a range type.
        range_type: Any = error.param.type
        template = N_("{flag} must be a number above {minimum}, and at most {maximum:,}.")
        if isinstance(range_type, click.IntRange):
            template = N_("{flag} must be an integer from {minimum} to {maximum:,}.")
        return OptionError(
            template,
            code="invalid_option",
            flag=name,
            minimum=range_type.min,
            maximum=range_type.max,
        )

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = formatter.width
        usage = " ".join([ctx.command_path, _("[OPTIONS]"), *self._format_usage_arguments()])
        lines = [_("Usage: {usage}", usage=usage)]
        for paragraph in _(self.help or "").split("\n"):
            lines += ["", *(f"  {line}" for line in wrap_text(paragraph, width - 2))]
        for title, rows in self._build_help_sections():
            lines += ["", _("{title}:", title=title), *_format_definition_list(rows, width)]
        lines += ["", _("{title}:", title=_("Examples"))]
        lines += [f"  slopewise {line}" for line in (self.epilog or "").splitlines()]
        formatter.write("\n".join(lines))

    def _format_usage_arguments(self) -> list[str]:
        """Return the metavar of each required or named positional argument, for the usage line."""
        metavars = []
        for parameter in self.params:
            if isinstance(parameter, click.Argument) and (parameter.required or parameter.metavar):
                metavar = _(_ARGUMENT_METAVARS[str(parameter.name)])
                metavars.append(f"{metavar}..." if parameter.nargs < 0 else metavar)
        return metavars

    def _build_help_sections(self) -> list[_HelpSection]:
        """Return a section for each group of options, in the order of its first option."""
        sections: dict[str, list[tuple[str, str]]] = {}
        for option in self.params:
            if isinstance(option, click.Option):
                rows = sections.setdefault(_(_get_group_title(option)), [])
                rows.append(_format_option_row(option))
        return list(sections.items())


class LocalizedGroup(LocalizedCommand, click.Group):
    """A `LocalizedCommand` with subcommands."""

    command_class = LocalizedCommand

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            raise OptionError(
                "There is no command {name!r}.{hint}",
                code="unknown_command",
                name=args[0],
                hint=format_suggestion(args[0], self.commands),
            )
        return super().resolve_command(ctx, args)

    def _format_usage_arguments(self) -> list[str]:
        return [_("COMMAND [ARGS]...")]

    def _build_help_sections(self) -> list[_HelpSection]:
        rows = [
            (name, _(command.help or "").partition("\n")[0])
            for name, command in self.commands.items()
        ]
        return [*super()._build_help_sections(), (_("Commands"), rows)]


def _get_group_title(option: click.Option) -> str:
    return GROUP_TITLE_BY_OPTION.get(str(option.name).rstrip("_"), _DEFAULT_GROUP_TITLE)


def _format_option_row(option: click.Option) -> tuple[str, str]:
    """Return the flags and metavar of `option`, and its help text."""
    term = f"{', '.join(option.opts)} {_(option.metavar or '')}".rstrip()
    return term, format_option_help(option)


def _format_definition_list(rows: Sequence[tuple[str, str]], width: int) -> list[str]:
    """Return `rows` of (term, description) as lines in two columns, wrapped to `width`."""
    term_width = max(measure_display_width(term) for term, _description in rows) + 2
    description_width = max(width - term_width - 2, _MIN_DESCRIPTION_WIDTH)
    lines = []
    for term, description in rows:
        for index, line in enumerate(wrap_text(description, description_width)):
            lines.append("  " + align_left(term if index == 0 else "", term_width) + line)
    return lines
