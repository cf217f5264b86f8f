"""The import graph has no cycles, even through lazy imports."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import slopewise

PACKAGE_DIRECTORY = Path(slopewise.__file__).parent


def get_module_name(path):
    parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def iter_imported_modules(path, module_names):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in module_names else node.module


@pytest.mark.slow
def test_import_graph_is_acyclic():
    paths = {get_module_name(path): path for path in PACKAGE_DIRECTORY.rglob("*.py")}
    graph = {name: {*iter_imported_modules(path, paths)} & {*paths} for name, path in paths.items()}
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError
    assert order.index("slopewise.linalg.gram") < order.index("slopewise.api.fitting")
