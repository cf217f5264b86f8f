"""Static checks that messages are translatable, and that numerical code contains none."""

import ast
from pathlib import Path
from string import Formatter

import pytest

import slopewise

PACKAGE_DIRECTORY = Path(slopewise.__file__).parent
TEMPLATE_CALLABLES = ("_", "DataError", "OptionError")
"""The callables whose first argument is a template that their keyword arguments fill."""
LOCALE_DEPENDENT_FUNCTIONS = (
    "_",
    "pgettext",
    "format_count",
    "format_list",
    "join_with_commas",
    "join_clauses",
    "format_alternatives",
)


def parse_module(path):
    return ast.parse(path.read_text("utf-8"))


def is_call_to(node, names):
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") in names


def iter_package_calls(names):
    """Yield `(location, node)` for each call in the package to one of `names`."""
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        for node in ast.walk(parse_module(path)):
            if is_call_to(node, names):
                yield f"{path.name}:{node.lineno}", node


def iter_import_time_nodes(node):
    """Yield `node` and its descendants, except the bodies of functions."""
    yield node
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        children = [node.args, *getattr(node, "decorator_list", [])]
    else:
        children = ast.iter_child_nodes(node)
    for child in children:
        yield from iter_import_time_nodes(child)


@pytest.mark.slow
def test_template_keywords_match_placeholders():
    calls = list(iter_package_calls(TEMPLATE_CALLABLES))
    assert len(calls) > 50
    for location, call in calls:
        template = call.args[0]
        assert not isinstance(template, ast.JoinedStr), location
        if not isinstance(template, ast.Constant):
            continue
        fields = Formatter().parse(template.value)
        placeholders = {name for _literal, name, _spec, _conversion in fields if name is not None}
        keywords = {keyword.arg for keyword in call.keywords} - {"code"}
        assert all(map(str.isidentifier, placeholders)), location
        has_unpacked_mapping = None in keywords
        assert not keywords or has_unpacked_mapping or keywords == placeholders, location


@pytest.mark.slow
def test_messages_are_not_translated_at_import_time():
    locations = [
        (path.name, node.lineno)
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        for node in iter_import_time_nodes(parse_module(path))
        if is_call_to(node, LOCALE_DEPENDENT_FUNCTIONS)
    ]
    assert locations == []


@pytest.mark.slow
def test_errors_are_constructed_with_code():
    locations = [
        location
        for location, call in iter_package_calls(("DataError", "OptionError", "DivergenceError"))
        if "code" not in {keyword.arg for keyword in call.keywords}
    ]
    assert locations == []


@pytest.mark.parametrize(
    "package",
    ["linalg", "solvers", "descent", "inference/covariance", "model_selection"],
)
def test_numerical_code_has_messages_only_in_errors(package):
    for path in (PACKAGE_DIRECTORY / package).rglob("*.py"):
        nodes = set(ast.walk(parse_module(path)))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        error_nodes = {
            child for node in nodes if isinstance(node, ast.Raise) for child in ast.walk(node)
        }
        messages = [
            node.value
            for node in nodes - docstrings - error_nodes
            if isinstance(node, ast.Constant) and str(node.value).count(" ") > 2
        ]
        assert messages == [], path
