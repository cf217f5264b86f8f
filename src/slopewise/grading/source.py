"""Parsing of a script or notebook, and the insertion of calls to the tracer."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from types import CodeType
from typing import Any

from slopewise.grading.name_hints import get_function_hints, get_variable_hint
from slopewise.grading.task import DECLARED_SIGNATURES
from slopewise.i18n import _

TRACER_NAME = "__tracer__"
"""The builtin through which instrumented code calls the `Tracer`."""
_FUNCTION_NODES = ast.FunctionDef | ast.Lambda
_LOOP_NODES = ast.For | ast.While
_IMPLICITLY_CALLED = {"forward", "__call__"}


@dataclass(eq=False)
class Block:
    """A function, a loop, or a statement that looks like an update of θ."""

    node: Any
    origin: str
    """The name of the file, or "cell 3" in a notebook."""
    name: str
    """The name of a function, or ""."""
    program: Program

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, _FUNCTION_NODES)

    @property
    def is_loop(self) -> bool:
        return isinstance(self.node, _LOOP_NODES)

    @property
    def is_update(self) -> bool:
        return not (self.is_function or self.is_loop)

    @property
    def location(self) -> str:
        return _("{file}, line {line}", file=self.origin, line=self.node.lineno)

    @property
    def label(self) -> str:
        """The signature of a function, or the location of any other block."""
        if not self.is_function:
            return self.location
        return f"`{self.name}({', '.join(name for name in self.parameters if name != 'self')})`"

    @property
    def has_declared_signature(self) -> bool:
        return self.label.strip("`") in DECLARED_SIGNATURES.values()

    @cached_property
    def parameters(self) -> list[str]:
        return [node.arg for node in ast.walk(self.node.args) if isinstance(node, ast.arg)]

    @cached_property
    def hints(self) -> frozenset[str]:
        return get_function_hints(self.name)

    @cached_property
    def has_result(self) -> bool:
        """Whether the function can return a value."""
        returns = (node for node in self.nodes if isinstance(node, ast.Return) and node.value)
        return isinstance(self.node, ast.Lambda) or any(returns)

    @cached_property
    def nodes(self) -> set[Any]:
        return set(ast.walk(self.node))

    @cached_property
    def names(self) -> set[str]:
        """The variables and attributes that the block mentions."""
        return _find_names(self.node)

    @cached_property
    def reachable_blocks(self) -> list[Block]:
        """This block, and the functions that it may call, directly or not."""
        blocks, names = [self], self.names | _IMPLICITLY_CALLED
        while callees := [
            block for block in self.program.functions if block.name in names and block not in blocks
        ]:
            blocks += callees
            names = names.union(*(block.names for block in callees))
        return blocks

    @cached_property
    def target_names(self) -> set[str]:
        """The variables that a `for` statement assigns."""
        return _find_names(self.node.target) if isinstance(self.node, ast.For) else set()

    @cached_property
    def callee_global_names(self) -> set[str]:
        """The global names of the functions that the block may call."""
        callees = self.reachable_blocks[1:]
        return {name for block in callees for name in block.names - block._find_local_names()}

    @cached_property
    def reachable_constants(self) -> list[float]:
        nodes = (node for block in self.reachable_blocks for node in block.nodes)
        values = (node.value for node in nodes if isinstance(node, ast.Constant))
        return sorted({value for value in values if isinstance(value, int | float)})

    @cached_property
    def reachable_updates(self) -> set[Block]:
        return set(filter(self.can_reach, self.program.updates))

    @property
    def takes_rate(self) -> bool:
        return "rate" in map(get_variable_hint, self.parameters)

    @property
    def is_named_as_descent(self) -> bool:
        """Whether the function's name or its parameters suggest a descent."""
        takes_steps = "steps" in map(get_variable_hint, self.parameters)
        is_named = "descent" in self.hints or (self.takes_rate and takes_steps)
        return is_named and self.name != "__init__"

    @property
    def component(self) -> str | None:
        """The component that the block appears to be, if any."""
        if self.is_loop and self.reachable_updates:
            return "loop"
        return next((name for name in ("loss", "gradient") if name in self.hints), None)

    def clear_cache(self) -> None:
        """Discard the cached properties, some of which depend on the other blocks."""
        for name in vars(self).keys() - {field.name for field in fields(self)}:
            delattr(self, name)

    def contains_line(self, origin: str, line_number: int) -> bool:
        """Return whether the block, or a decorator of it, is on `line_number` of `origin`."""
        first_node = (getattr(self.node, "decorator_list", None) or [self.node])[0]
        return origin == self.origin and first_node.lineno <= line_number <= self.node.end_lineno

    def can_reach(self, other: Block) -> bool:
        """Return whether `other` lies within one of `reachable_blocks`."""
        return any(other.node in block.nodes for block in self.reachable_blocks)

    def _find_local_names(self) -> set[str]:
        stored = {
            node.id
            for node in self.nodes
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        declared = (node.names for node in self.nodes if isinstance(node, ast.Global))
        return stored.union(self.parameters).difference(*declared)


class Program:
    """The blocks of a submission and of the helper modules that it imports."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.sources: dict[str, str] = {}
        """The text of each origin."""
        self.trees: list[ast.Module] = []

    @property
    def functions(self) -> list[Block]:
        return [block for block in self.blocks if block.is_function]

    @property
    def updates(self) -> list[Block]:
        return [block for block in self.blocks if block.is_update]

    def find_code(self, code: CodeType) -> Block | None:
        """Return the function that was compiled to `code`."""
        location = code.co_filename, code.co_firstlineno
        matches = [block for block in self.functions if block.contains_line(*location)]
        return max(matches, key=lambda block: block.node.lineno, default=None)

    def instrument_source(self, origin: str, source: str) -> list[ast.stmt]:
        """Register the blocks of `source`, and return its statements with calls to the tracer."""
        self.sources[origin] = source
        # IPython's % and ! lines become `pass`, which preserves the line numbers.
        source = re.sub(r"(?m)^([ \t]*)(%%?[a-z]+(?: |$)|![a-z]).*$", r"\1pass", source)
        tree, copy = ast.parse(source, origin), ast.parse(source, origin)
        self.trees.append(tree)
        for block in self.blocks:  # earlier blocks may call the new functions
            block.clear_cache()
        lambda_names: dict[ast.AST, str] = {
            node.value: ast.unparse(node.targets[0])
            for node in ast.walk(tree)
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda)
        }
        definitions = {
            ast.unparse(node.targets[0]): node.value
            for node in ast.walk(tree)
            if isinstance(node, ast.Assign)
        }
        indices = {}
        for node, copied_node in zip(ast.walk(tree), ast.walk(copy), strict=True):
            if _is_update(node, definitions) or _is_traceable(node):
                indices[copied_node] = len(self.blocks)
                name = (
                    node.name if isinstance(node, ast.FunctionDef) else lambda_names.get(node, "")
                )
                self.blocks.append(Block(node, origin, name, self))
        instrumented = _Instrumenter(indices).visit(copy)
        return list(_flatten_main_guard(ast.fix_missing_locations(instrumented).body))


def read_sources(path: Path) -> dict[str, str]:
    """Return the text of the script at `path`, or of each code cell of the notebook, by origin."""
    content = path.read_bytes()
    if path.suffix.lower() == ".ipynb":
        cells = [cell for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"]
        return {
            _("cell {number}", number=number): "".join(cell["source"])
            for number, cell in enumerate(cells, 1)
        }
    try:
        return {path.name: decode_source(content)}
    except SyntaxError, UnicodeError:  # a wrong encoding affects only comments and strings
        return {path.name: content.decode(errors="replace")}


class _Instrumenter(ast.NodeTransformer):
    """Inserts calls to the tracer at the nodes in `indices`, which gives each one's block."""

    def __init__(self, indices: dict[ast.AST, int]) -> None:
        self._indices = indices

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if isinstance(node, ast.Return) and node.value:
            node.value = _build_tracer_call("record_return", node.value)
        if node not in self._indices:
            return node
        index = ast.Constant(self._indices[node])
        if isinstance(node, ast.Lambda):
            node.body = ast.BoolOp(ast.Or(), [_build_tracer_call("record_call", index), node.body])
        elif isinstance(node, ast.FunctionDef):
            node.body.insert(0, ast.Expr(_build_tracer_call("record_call", index)))
            # A compiler such as numba's could not call the tracer.
            node.decorator_list = [
                decorator for decorator in node.decorator_list if "jit" not in ast.dump(decorator)
            ]
        elif isinstance(node, _LOOP_NODES):
            node.body.insert(0, ast.If(_build_tracer_call("start_iteration"), [ast.Break()]))
            context = ast.withitem(_build_tracer_call("trace_loop", index))
            return ast.copy_location(ast.With([context], [node]), node)
        else:
            return [ast.copy_location(ast.Expr(_build_tracer_call("mark_run", index)), node), node]
        return node


def _build_tracer_call(method_name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name(TRACER_NAME), method_name), list(arguments))


def _flatten_main_guard(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield `statements`, with the body of `if __name__ == "__main__"` as one `if` for each."""
    for statement in statements:
        if isinstance(statement, ast.If) and "__name__" in _find_names(statement.test):
            for child in statement.body:
                yield ast.copy_location(ast.If(statement.test, [child]), child)
        else:
            yield statement


def _find_names(node: ast.AST) -> set[str]:
    children = list(ast.walk(node))
    names = {child.id for child in children if isinstance(child, ast.Name)}
    return names | {child.attr for child in children if isinstance(child, ast.Attribute)}


def _is_traceable(node: ast.AST) -> bool:
    """Return whether `node` is a function, or a loop that cannot be suspended."""
    if isinstance(node, _LOOP_NODES):
        suspensions = ast.Yield | ast.YieldFrom | ast.Await
        return not any(isinstance(child, suspensions) for child in ast.walk(node))
    return isinstance(node, _FUNCTION_NODES)


def _is_update(node: ast.AST, definitions: dict[str, ast.expr]) -> bool:
    """Return whether `node` is like `w -= a * g`, `new = w + rate * g` or `optimizer.step()`.

    So is `w -= step`, if `definitions` gives `step` as a product.
    """
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        is_step = getattr(node.value.func, "attr", "") in ("step", "sub_", "apply_gradients")
        return is_step and not node.value.args[1:]
    if not (isinstance(node, ast.Assign | ast.AugAssign | ast.Return) and node.value):
        return False
    sums = [
        (child.left, child.op, child.right)
        for child in ast.walk(node.value)
        if isinstance(child, ast.BinOp)
    ]
    targets = [*getattr(node, "targets", [])]
    if isinstance(node, ast.AugAssign):
        sums.append((node.target, node.op, node.value))
        targets.append(node.target)
    assigned = {
        ast.unparse(item) for target in targets for item in getattr(target, "elts", [target])
    }
    for left, operator, right in sums:
        if is_in_place := ast.unparse(left) in assigned:
            right = definitions.get(ast.unparse(right), right)
        has_product = any(isinstance(child, ast.Mult) for child in ast.walk(right))
        if not (has_product and isinstance(operator, ast.Add | ast.Sub)):
            continue
        rate_names = [name for name in _find_names(right) if get_variable_hint(name) == "rate"]
        is_subtraction = isinstance(operator, ast.Sub)
        # `loss + alpha * penalty` has the form of an update, so `alpha` alone is not enough.
        if (is_in_place + is_subtraction + bool(rate_names)) >= 2 or set(rate_names) - {"alpha"}:
            return True
    return False
