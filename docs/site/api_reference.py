"""Generate a page for each public name, and link the manual's mentions of those names to it."""

import inspect
import re
import shutil
from collections.abc import Iterator
from itertools import takewhile

from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

import slopewise

_INDEX_DOCNAME = "docs/api"
_ESTIMATOR_NAME = "LinearRegression"
_PUBLIC_OBJECTS = {
    name: getattr(slopewise, name) for name in sorted([*slopewise.__all__, _ESTIMATOR_NAME])
}
_MENTION_PATTERN = re.compile(r"(sw|fit|fits|model)\.(\w+)(\(.*\))?")
_OWNERS_BY_VARIABLE = {"fit": ["Model", "Fit"], "fits": ["GroupedFit"], "model": ["Model"]}
"""The classes to search for an attribute of each variable that the manual uses."""


def get_section_title(name: str) -> str:
    """Return the section of the index that lists the public `name`."""
    value = _PUBLIC_OBJECTS[name]
    if not inspect.isclass(value):
        return "Functions"
    if issubclass(value, BaseException):
        return "Exceptions and warnings"
    return "Classes"


def get_page_name(name: str) -> str:
    """Return the page of `name`. Its prefix separates `fit` from `Fit` on any file system."""
    return f"{'class' if inspect.isclass(_PUBLIC_OBJECTS[name]) else 'function'}-{name}"


def format_object_page(name: str) -> str:
    """Return the reStructuredText page that documents the public `name`."""
    value = _PUBLIC_OBJECTS[name]
    lines = [name, "=" * len(name), "", ".. currentmodule:: slopewise", ""]
    if not inspect.isclass(value):
        return "\n".join([*lines, f".. autofunction:: {name}", ""])
    # Users construct only the estimator, so the signatures of other classes are internal.
    lines += [f".. autoclass:: {name}{'' if name == _ESTIMATOR_NAME else '()'}"]
    if members := list(iterate_member_names(value)):
        lines += [f"   :members: {', '.join(members)}", "   :undoc-members:"]
    if any(map(is_public_class, value.__bases__)):
        lines += ["   :show-inheritance:"]
    return "\n".join([*lines, ""])


def is_public_class(cls: type) -> bool:
    return _PUBLIC_OBJECTS.get(cls.__name__) is cls


def iterate_member_names(cls: type) -> Iterator[str]:
    """Yield the public methods and properties of `cls`, except those of a public base class.

    A plain record has none, because its docstring lists its public attributes.
    """
    if "\nAttributes\n" in cls.__doc__ and cls.__name__ != _ESTIMATOR_NAME:
        return
    for base in [cls, *takewhile(lambda base: not is_public_class(base), cls.__mro__[1:])]:
        for name in vars(base):
            member = getattr(base, name, None)
            function = member.fget if isinstance(member, property) else member
            is_own = inspect.isfunction(function) and function.__module__.startswith("slopewise")
            if is_own and not name.startswith("_"):
                yield name


def remove_private_bases(app: Sphinx, name: str, cls: type, options: object, bases: list) -> None:
    bases[:] = filter(is_public_class, bases)


def write_object_pages(app: Sphinx) -> None:
    """Replace the pages in `docs/api/`."""
    directory = app.srcdir / _INDEX_DOCNAME
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for name in _PUBLIC_OBJECTS:
        (directory / f"{get_page_name(name)}.rst").write_text(format_object_page(name), "utf-8")


def insert_index(app: Sphinx, docname: str, source: list[str]) -> None:
    """Replace the index's marker with a table of names and summaries for each section."""
    if docname != _INDEX_DOCNAME:
        return
    lines = []
    for title in "Functions", "Classes", "Exceptions and warnings":
        names = [name for name in _PUBLIC_OBJECTS if get_section_title(name) == title]
        lines += [f"## {title}", "```{eval-rst}", ".. autosummary::", "   :nosignatures:", ""]
        lines += [f"   ~slopewise.{name}" for name in names]
        lines += ["```", "```{toctree}", ":hidden:"]
        lines += [*(f"api/{get_page_name(name)}" for name in names), "```"]
    source[0] = source[0].replace("<!-- generated: index -->", "\n".join(lines))


def find_target(mention: str) -> str | None:
    """Return the qualified name that `mention`, such as `fit.table()`, refers to, or None."""
    if inspect.isclass(_PUBLIC_OBJECTS.get(mention)):
        return f"slopewise.{mention}"
    if not (match := _MENTION_PATTERN.fullmatch(mention)):
        return None
    variable, name = match.group(1, 2)
    if variable == "sw":
        return f"slopewise.{name}"
    for owner in _OWNERS_BY_VARIABLE[variable]:
        if name in iterate_member_names(_PUBLIC_OBJECTS[owner]):
            return f"slopewise.{owner}.{name}"
    return None


def link_mentions(app: Sphinx, doctree: nodes.document) -> None:
    """Link each code span or type that names a public object. An unknown `sw.name` is a warning."""
    spans = [node for node in doctree.findall(nodes.literal) if node.parent.tagname == "paragraph"]
    types = [
        node
        for node in doctree.findall(nodes.Text)
        if node.parent.tagname in ("term", "classifier")
    ]
    for node in [*spans, *types]:
        if target := find_target(node.astext()):
            reference = pending_xref(refdomain="py", reftype="obj", reftarget=target, refwarn=True)
            node.parent.replace(node, reference)
            reference += node if isinstance(node, nodes.literal) else nodes.literal("", node)


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_object_pages)
    app.connect("source-read", insert_index)
    app.connect("autodoc-process-bases", remove_private_bases)
    app.connect("doctree-read", link_mentions)
