"""Synchronize each gettext catalog with the source: add new messages, and remove unused ones."""

import ast
from collections.abc import Iterator
from pathlib import Path

from babel.messages import Catalog
from babel.messages.pofile import read_po, write_po
from jinja2 import Environment
from jinja2.ext import extract_from_ast

from slopewise.i18n import CATALOG_DIRECTORY, COUNT_CONTEXT

PACKAGE_DIRECTORY = CATALOG_DIRECTORY.parent
MESSAGE_ARGUMENT_INDICES = {
    "_": 0,
    "N_": 0,
    "DataError": 0,
    "OptionError": 0,
    "pgettext": 1,
    "format_count": 1,
}
"""For each callable that takes a translatable message, the index of that argument."""

type MessageKey = tuple[str | None, str]
"""A message's gettext context and its text."""


def iter_python_messages(source: str) -> Iterator[MessageKey]:
    """Yield the literal messages in the Python `source`, in source order.

    This walks the AST, because Babel's own extractor misses a call in a list or an f-string.
    """
    calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    for call in sorted(calls, key=lambda node: (node.lineno, node.col_offset)):
        function_name = getattr(call.func, "id", "")
        if function_name not in MESSAGE_ARGUMENT_INDICES:
            continue
        argument = call.args[MESSAGE_ARGUMENT_INDICES[function_name]]
        if not isinstance(argument, ast.Constant):
            continue
        if function_name == "pgettext":
            yield call.args[0].value, argument.value
        elif function_name == "format_count":
            yield COUNT_CONTEXT, argument.value
        else:
            yield None, argument.value


def iter_template_messages(source: str) -> Iterator[MessageKey]:
    """Yield the messages that the Jinja template `source` passes to `_`."""
    calls = extract_from_ast(Environment().parse(source), ["_"], babel_style=False)
    for _line_number, _function_name, arguments in calls:
        yield None, arguments[0]


def extract_messages() -> Catalog:
    """Return a catalog of every message in the package's modules and templates."""
    catalog = Catalog()
    extractors = {"*.py": iter_python_messages, "*.html": iter_template_messages}
    for pattern, iter_messages in extractors.items():
        for path in sorted(PACKAGE_DIRECTORY.rglob(pattern)):
            # Without line numbers, the catalog does not change whenever code moves.
            location = path.relative_to(PACKAGE_DIRECTORY).as_posix(), None
            for context, text in iter_messages(path.read_text("utf-8")):
                catalog.add(text, locations=[location], context=context)
    return catalog


def update_catalog(path: Path) -> None:
    """Rewrite the PO file at `path`, and print how many messages need translating.

    A reworded message keeps its old translation, flagged as fuzzy until it is reviewed.
    """
    with path.open("rb") as file:
        catalog = read_po(file)
    catalog.update(extract_messages(), update_creation_date=False)
    for message in catalog:
        message.flags &= {"fuzzy"}  # Babel mistakes text such as "95% interval" for a %-format.
    with path.open("wb") as file:
        write_po(file, catalog, width=0, ignore_obsolete=True)
    pending = [
        message for message in catalog if message.id and (message.fuzzy or not message.string)
    ]
    print(f"{path.name}: {len(pending)} of {len(catalog)} messages are empty or fuzzy.")


if __name__ == "__main__":
    for catalog_path in CATALOG_DIRECTORY.glob("*.po"):
        update_catalog(catalog_path)
