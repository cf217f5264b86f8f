"""The shell command and the Python call that reproduce a fit."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from slopewise.diagnostics.result import AssessedResult
from slopewise.i18n import ENGLISH, _, get_locale
from slopewise.option_parsers import join_list_option
from slopewise.options import DEFAULTS, ReadOptions, format_flag
from slopewise.shell import Shell, format_for_shells, quote_argument
from slopewise.text import format_list

_MAX_LINE_LENGTH = 80
_COMMA_SEPARATED_OPTIONS = ("init", "names", "na", "flags")
_COLUMN_OR_ARRAY_OPTIONS = ("target", "weights", "cv_groups", "cv_time")


def format_cli_commands(result: AssessedResult, read_options: ReadOptions) -> dict[str, str]:
    """Return the `slopewise fit` command for `result`, by shell; none if no command gives it."""
    paths = result.table.path_arguments
    if not paths or _find_array_valued_options(result) or _find_comparison_only_columns(result):
        return {}
    options = _collect_non_default_options(result, read_options)
    return format_for_shells(lambda shell: _format_cli_command(paths, options, shell))


def _format_cli_command(paths: Iterable[str], options: dict[str, Any], shell: Shell) -> str:
    """Return the command that fits `paths` with `options` in `shell`."""
    # A path that starts with a hyphen would be parsed as a flag.
    paths = (f"./{path}" if path.startswith("-") else path for path in paths)
    arguments = [quote_argument(path, shell) for path in paths]
    for name, value in options.items():
        arguments += _format_cli_arguments(name, value, shell)
    if shell != "sh":  # The Windows shells have no continuation character in common.
        return " ".join(["slopewise fit", *arguments])
    lines = [f"slopewise fit {arguments[0]}"]
    for argument in arguments[1:]:
        if len(lines[-1]) + len(argument) < _MAX_LINE_LENGTH:
            lines[-1] += f" {argument}"
        else:
            lines.append(f"    {argument}")
    return " \\\n".join(lines)


def format_python_call(result: AssessedResult, read_options: ReadOptions) -> str:
    """Return Python source that assigns the same fit to `fit`, with variables for any arrays."""
    options = _collect_non_default_options(result, read_options)
    if paths := result.table.path_arguments:
        arguments = [_format_python_literal(paths if len(paths) > 1 else paths[0])]
    else:
        arguments = [_get_data_placeholder(result)]

    call_prefix = "fit = sw.fit"
    call_suffix = ""
    if extra_columns := _find_comparison_only_columns(result):
        # Only a comparison with a formula that uses these columns drops the same rows.
        formula_literal = _format_python_literal(options.pop("formula"))
        extra_terms = " + ".join(f"`{name}`" for name in extra_columns)
        extra_formula = f"`{result.design.target}` ~ {extra_terms}"
        arguments += [formula_literal, _format_python_literal(extra_formula)]
        call_prefix = "fits = sw.compare"
        call_suffix = f"\n[fit] = (fit for fit in fits if fit.formula == {formula_literal})"

    array_options = _find_array_valued_options(result)
    for name, value in options.items():
        if name in array_options:
            arguments.append("y" if name == "target" else f"{name}={name}")
        else:
            literal = _format_python_literal(dict(value) if name == "predict" else value)
            arguments.append(f"{name}={literal}")
    argument_list = ", ".join(arguments)
    if len(f"{call_prefix}({argument_list})") > _MAX_LINE_LENGTH:
        argument_list = "".join(f"\n    {argument}," for argument in arguments) + "\n"
    return f"import slopewise as sw\n\n{call_prefix}({argument_list}){call_suffix}"


def iter_reproduction_caveats(result: AssessedResult) -> Iterator[str]:
    """Yield each reason why no command reproduces `result`."""
    if not result.table.path_arguments:
        yield _(
            "The rows did not come from named files, so no command gives this model. In the call, "
            "{name} stands for those same rows.",
            name=_get_data_placeholder(result),
        )
    elif _find_array_valued_options(result):
        yield _("Some columns were given as arrays, so no command gives this model.")
    if extra_columns := _find_comparison_only_columns(result):
        yield _(
            "This fit was compared with others, so rows with a missing value in {names} were "
            "dropped too. No fit command does that; the call's second formula does.",
            names=format_list(extra_columns, 10),
        )


def _get_data_placeholder(result: AssessedResult) -> str:
    """Return the variable name that stands for in-memory data in the Python call."""
    return "X" if result.table.is_matrix else "data"


def _find_comparison_only_columns(result: AssessedResult) -> list[str]:
    """Return the columns whose missing values drop rows only because another formula uses them."""
    row_filter = result.scan.dataset.row_filter
    design = row_filter.design
    used_columns = {
        *design.inputs,
        *design.target_columns,
        design.weights,
        *row_filter.group_columns,
    }
    return sorted(row_filter.required_columns - used_columns)


def _collect_non_default_options(
    result: AssessedResult, read_options: ReadOptions
) -> dict[str, Any]:
    """Return the options that differ from their defaults, by name."""
    options = asdict(result.options) | asdict(read_options)
    options["scheduler"] = None  # A Dask cluster's address does not affect the result.
    options["lang"] = get_locale()
    defaults = asdict(DEFAULTS) | asdict(ReadOptions()) | {"lang": ENGLISH}
    return {name: value for name, value in options.items() if value != defaults[name]}


def _find_array_valued_options(result: AssessedResult) -> set[str]:
    """Return the names of the options that were passed as arrays instead of column names."""
    options, vectors = result.options, result.table.vectors
    names = {name for name in _COLUMN_OR_ARRAY_OPTIONS if getattr(options, name) in vectors}
    return names | {"cluster" for column in options.cluster if column in vectors}


def _format_cli_arguments(name: str, value: Any, shell: Shell) -> list[str]:
    """Return the shell-quoted flag for the option `name`, repeated if `value` has several items."""
    flag = format_flag(name)
    if value is True:
        return [flag]
    if name == "predict":
        value = ",".join(f"{column}={column_value}" for column, column_value in value)
    elif name in _COMMA_SEPARATED_OPTIONS:
        value = join_list_option(name, map(str, value))
    arguments = []
    for text in value if isinstance(value, tuple) else [str(value)]:
        separator = "=" if text.startswith("-") else " "  # Or the value would look like a flag.
        arguments.append(f"{flag}{separator}{quote_argument(text, shell)}")
    return arguments


def _format_python_literal(value: Any) -> str:
    """Format `value` as Python source, with tuples as lists and strings in double quotes."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(_format_python_literal, value))}]"
    is_plain_text = isinstance(value, str) and value.isprintable()
    return json.dumps(value, ensure_ascii=False) if is_plain_text else repr(value)
