"""Write `api/signatures/`: each function that takes `**options`, with those options declared.

A declaration copies the implementation's parameters and docstring. The keywords take their defaults
from `slopewise.options`, and their types and descriptions from `slopewise.api.option_specs`.
"""

import ast
import re
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

import slopewise
from slopewise import options
from slopewise.api.group_fitting import SINGLE_FIT_OPTIONS
from slopewise.api.option_specs import DESCRIPTION_VALUES, OPTION_GROUPS
from slopewise.errors import respell_flags

API_DIRECTORY = Path(slopewise.__file__).parent / "api"
LINE_LENGTH = 100
DEFAULTS = {
    field.name: field.default
    for option_class in (options.FitOptions, options.ReadOptions, options.OutputOptions)
    for field in fields(option_class)
}
OUTPUT_OPTIONS = tuple(field.name for field in fields(options.OutputOptions))
IMPORT_SECTIONS = (
    {"collections.abc": "Mapping Sequence", "typing": "Any Literal"},
    {"numpy.typing": "ArrayLike"},
    {
        "slopewise.api": "fitting group_fitting targets",
        "slopewise.api.grouped": "GroupedFit",
        "slopewise.api.results": "Comparison Fit",
        "slopewise.api.signatures": "bind_implementation",
        "slopewise.api.type_aliases": "ColumnLike ProgressCallback TableLike",
        "slopewise.options": "Language PathLike",
    },
)
"""The names that a declaration may use, by module."""
DOCSTRING_TYPES = {
    "Mapping[str, Any]": "dict",
    "Sequence[str]": "list of str",
    "Sequence[str | float]": "list",
    'Literal["cv"]': '"cv"',
    "ColumnLike": "str or array-like",
    "ArrayLike": "array-like",
    "TableLike": "path, frame or tuple",
    "PathLike": "path",
    " | ": " or ",
}


class Function(NamedTuple):
    """A function of `slopewise.api` to declare."""

    module: str
    name: str
    excluded_options: Collection[str] = ()
    """The options that it refuses or ignores."""


FUNCTIONS = (
    Function("fitting", "fit"),
    Function(
        "fitting",
        "compare",
        (
            "formula",
            "features",
            "degree",
            "test",
            "solver",
            *options.DESCENT_OPTIONS,
            *OUTPUT_OPTIONS,
        ),
    ),
    Function("group_fitting", "fit_groups", set(SINGLE_FIT_OPTIONS) - {"cv"}),
    Function("targets", "fit_targets", set(SINGLE_FIT_OPTIONS) - {"cv", "cv_groups"}),
)


class Keyword(NamedTuple):
    """One generated parameter. Its `annotation` omits the None that a `default` of None adds."""

    name: str
    annotation: str
    default: object
    description: str

    def format_parameter(self) -> str:
        annotation = self.annotation + " | None" * (self.default is None)
        return f"{self.name}: {annotation} = {format_value(self.default)}"

    def format_docstring_entry(self) -> str:
        type_text = re.sub(r"^Literal\[(.*)\]$", r"{\1}", self.annotation)
        for annotation, words in DOCSTRING_TYPES.items():
            type_text = type_text.replace(annotation, words)
        default = "optional" if self.default is None else f"default {format_value(self.default)}"
        return f"{self.name} : {type_text}, {default}\n{wrap_description(self.description)}"


def format_value(value: object) -> str:
    return repr(value).replace("'", '"')


def wrap_description(text: str) -> str:
    lines = textwrap.wrap(text, LINE_LENGTH - 8, break_on_hyphens=False)
    return textwrap.indent("\n".join(lines), "    ")


def iter_keywords(function: Function) -> Iterator[Keyword]:
    """Yield a keyword for each option that `function` takes through `**options`."""
    for name, spec in (item for group in OPTION_GROUPS.values() for item in group.items()):
        if name not in DEFAULTS or name in ("target", *function.excluded_options):
            continue
        annotation = spec.python_type or f"Literal{format_value(list(options.CHOICES[name]))}"
        description = respell_flags(spec.description.format_map(DESCRIPTION_VALUES))
        default = None if DEFAULTS[name] == () else DEFAULTS[name]
        yield Keyword(name, annotation, default, f"{description} {spec.python_note}")
        if name == "no_intercept":
            yield Keyword("intercept", "bool", None, "The negation of `no_intercept`.")


def format_options_section(keywords: list[Keyword], function: Function) -> str:
    """Return the docstring's entries for the keywords. Only `fit` describes each of them."""
    if function.name == "fit":
        return "\n".join(keyword.format_docstring_entry() for keyword in keywords)
    lines = textwrap.wrap(", ".join(keyword.name for keyword in keywords), LINE_LENGTH - 4)
    return "\n".join(f"{line.rstrip(',')}\n    As for `fit`." for line in lines)


def format_imports(code: str) -> str:
    """Return the imports of the names that `code` uses."""
    used_names = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    sections = (
        "".join(
            f"from {module} import {', '.join(needed)}\n"
            for module, names in section.items()
            if (needed := [name for name in names.split() if name in used_names])
        )
        for section in IMPORT_SECTIONS
    )
    return "\n".join(filter(None, sections))


def generate_module(function: Function) -> str:
    """Return the source of the module that declares `function`."""
    source = (API_DIRECTORY / f"{function.module}.py").read_text("utf-8")
    [node] = (node for node in ast.parse(source).body if getattr(node, "name", "") == function.name)
    keywords = list(iter_keywords(function))

    header = "\n".join(source.splitlines()[node.lineno - 1 : node.body[0].lineno - 1])
    parameters = "".join(f"    {item.format_parameter()},\n" for item in keywords)
    header = header.replace("    **options: Any,\n", parameters)
    docstring, count = re.subn(
        r"^\*\*options(\n    .+)+",
        lambda _match: format_options_section(keywords, function),
        ast.get_docstring(node),
        flags=re.MULTILINE,
    )
    if count != 1 or "**" in header:
        raise ValueError(f"{function.name} needs `**options` on a line of its own, and documented.")
    body = textwrap.indent(f'"""{docstring}\n"""\nraise NotImplementedError', "    ")
    code = f"@bind_implementation({function.module}.{function.name})\n{header}\n{body}\n"
    title = f"Generated from `api/{function.module}.py` by `tools/generate_signatures.py`."
    return f'"""{title} Do not edit."""\n\n{format_imports(code)}\n\n{code}'


def get_module_path(function: Function) -> Path:
    return API_DIRECTORY / "signatures" / f"{function.name}.py"


if __name__ == "__main__":
    for function in FUNCTIONS:
        get_module_path(function).write_text(generate_module(function), "utf-8")
