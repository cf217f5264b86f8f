"""Calls of a function that the learner's own run never called.

A guess only has to give each argument a shape with which the function runs. Which argument is
which is then established from the numbers, as it is for an observed call.
"""

import ast
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from slopewise.grading.execution import Submission
from slopewise.grading.name_hints import get_function_hints, get_variable_hint
from slopewise.grading.source import Block
from slopewise.grading.task import GRADING_ROW_COUNT, GradingTable
from slopewise.grading.tracing import Call, select_globals
from slopewise.grading.variables import GLOBALS_KEY, copy_variables, take_snapshot
from slopewise.linalg.arrays import FloatArray

_SETTINGS = {
    "rate": 0.013,
    "steps": 7,
    "batch_size": 8,
    "ridge": 0.7,
    "tolerance": 1e-9,
    "number": 0.83,
}
_UNHINTED_ROLES = "theta", "x", "y", "table", "rate", "bias", "predicted", "number", "row_count"
_MAX_FEATURES = 8
_MAX_ASSIGNMENTS = 30
_MAX_UNHINTED_PARAMETERS = 5


class _Shapes(NamedTuple):
    """The shapes and types in which θ, X and y are passed."""

    x: str
    """One of "ones" (a leading column of them), "bare" and "vector" (one feature, 1-D)."""
    theta: tuple[int, ...] = (-1,)
    y: tuple[int, ...] = (-1,)
    container: str = "array"
    """One of "array", "matrix", "frame" and "transposed"."""


_COLUMN, _ROW = (-1, 1), (1, -1)
_VECTOR_SHAPES = (
    [(-1,), (-1,)],
    [_COLUMN, _COLUMN],
    [(-1,), _COLUMN],
    [_COLUMN, (-1,)],
    [_ROW, _COLUMN],
)
_SHAPES = [
    *(_Shapes(x, *pair) for pair in _VECTOR_SHAPES for x in ("ones", "bare")),
    *(_Shapes("ones", theta, _COLUMN, "matrix") for theta in (_ROW, _COLUMN)),
    *(_Shapes(x, theta, _ROW, "transposed") for theta in (_COLUMN, _ROW) for x in ("ones", "bare")),
    *(_Shapes(x, container="frame") for x in ("ones", "bare")),
    _Shapes("vector"),
]


def iter_call_groups(
    submission: Submission,
    block: Block,
    table: GradingTable,
    observed: Iterable[Call] = (),
    instance: Any = None,
) -> Iterator[Iterator[Call]]:
    """Yield the guessed calls of `block` with several features, and then those with only one.

    The arguments of an `observed` call with the same parameters come first. A method is called on
    a copy of `instance`, or else on a new object.
    """
    function, owner = _find_function(submission, block)
    if function is None:
        return
    features, y = table.build_test_data(_find_row_count(block, function, instance))
    features = features[:, :_MAX_FEATURES]
    if submission.declares_convention and block.has_declared_signature:
        yield islice(_iter_calls(submission, block, function, owner, instance, features, y), 1)
        return
    code, namespace = function.__code__, function.__globals__
    yield (
        Call(
            block,
            code,
            namespace,
            {name: call.variables[name] for name in block.parameters}
            | {GLOBALS_KEY: select_globals(block, namespace, code)},
            is_guessed=True,
        )
        for call in observed
        if block.parameters
        and not (owner or code.co_freevars)
        and call.variables.keys() >= {*block.parameters}
    )
    for feature_count in dict.fromkeys([features.shape[1], 1]):
        yield _iter_calls(
            submission, block, function, owner, instance, features[:, :feature_count], y
        )


def _iter_calls(
    submission: Submission,
    block: Block,
    function: Any,
    owner: type | None,
    instance: Any,
    features: FloatArray,
    y: FloatArray,
) -> Iterator[Call]:
    """Yield a call for each assignment of roles to the parameters, and each of `_SHAPES`."""
    parameters = _get_parameters(function)
    needs_constructor = owner is not None and instance is None and block.name != "__init__"
    constructor_parameters = _get_parameters(owner) if needs_constructor else {}
    uses_pandas = bool({"values", "iloc", "to_numpy"} & block.names)
    mentions_bias = "bias" in map(get_variable_hint, block.names - {"fit_intercept"})
    assignments = list(_iter_assignments(block, constructor_parameters | parameters))
    for shapes, roles in product(_SHAPES if assignments != [{}] else _SHAPES[1:2], assignments):
        has_bias = "bias" in roles.values()
        # A column of ones would hide a mistake in an intercept that the function creates.
        has_own_bias = has_bias or ("theta" not in roles.values() and mentions_bias)
        if (shapes.container == "frame" and not uses_pandas) or (
            has_own_bias and shapes.x == "ones"
        ):
            continue
        if shapes.x == "vector" and features.shape[1] > 1:
            continue
        values = _build_values(shapes, has_bias, features, y)
        arguments = {
            name: _find_helper(submission, name) if role == "function" else values[role]
            for name, role in roles.items()
        }
        variables = {name: arguments.get(name, item.default) for name, item in parameters.items()}
        with suppress(Exception):
            if owner is not None and needs_constructor:
                options = {
                    name: arguments[name] for name in constructor_parameters if name in roles
                }
                variables["self"] = owner(**copy_variables(options))
            elif owner is not None:
                variables["self"] = object.__new__(owner) if instance is None else instance
            variables |= inspect.getclosurevars(function).nonlocals
            code, namespace = function.__code__, function.__globals__
            variables[GLOBALS_KEY] = select_globals(block, namespace, code)
            yield Call(block, code, namespace, variables, is_guessed=True)


def _find_function(submission: Submission, block: Block) -> tuple[Any, type | None]:
    """Return the function that `block` defines and, if it takes `self`, its class."""
    for module in submission.modules.values():
        for value in list(vars(module).values()):
            is_class = inspect.isclass(value) and value.__module__ == module.__name__
            for member in vars(value).values() if is_class else [value]:
                if not callable(member) or inspect.isclass(member) or hasattr(member, "mock_calls"):
                    continue
                function = inspect.unwrap(getattr(member, "func", member))
                if (
                    inspect.isfunction(function)
                    and submission.program.find_code(function.__code__) is block
                ):
                    return function, value if "self" in block.parameters[:1] else None
    return None, None


def _find_row_count(block: Block, function: Any, instance: Any) -> int:
    """Return a row count that the function takes from a global or an attribute, if there is one."""
    visible = select_globals(block, function.__globals__, function.__code__)
    numbers = take_snapshot(visible | {"self": instance}).values()
    arrays = take_snapshot({"": instance} | function.__globals__).values()
    lengths = {len(array) for array in arrays if array.ndim}
    counts = [int(number) for number in numbers if not number.ndim and number.item() in lengths]
    return max((count for count in counts if count > 3), default=GRADING_ROW_COUNT)


def _get_parameters(function: Any) -> dict[str, inspect.Parameter]:
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def _iter_assignments(
    block: Block, parameters: dict[str, inspect.Parameter]
) -> Iterator[dict[str, str]]:
    """Yield a role for each parameter that needs an argument, from its name or else its use."""
    calls = [node for node in block.nodes if isinstance(node, ast.Call)]
    called_names = {ast.unparse(call.func) for call in calls}
    range_stops = {
        ast.unparse(call.args[-1]) for call in calls if ast.unparse(call.func) == "range"
    }
    known: dict[str, str] = {}
    choices: dict[str, Any] = {}
    for name, parameter in parameters.items():
        hint = get_variable_hint(name)
        if parameter.default is not parameter.empty and hint != "steps":
            continue
        if name in called_names:
            known[name] = "function"
        elif hint == "bias" and "0" in name:  # an intercept, or the initial θ
            choices[name] = "theta", "bias"
        elif hint:
            known[name] = hint
        else:
            choices[name] = ("steps", "row_count") if name in range_stops else _UNHINTED_ROLES
    if len(choices) > _MAX_UNHINTED_PARAMETERS:
        return
    guesses = (
        known | dict(zip(choices, roles, strict=True)) for roles in product(*choices.values())
    )

    def is_plausible(roles: dict[str, str]) -> bool:
        guessed = [roles[name] for name in choices if roles[name] != "number"]
        is_distinct = len({*guessed} - {*known.values()}) == len(guessed)
        return is_distinct and not ("table" in guessed and {"x", "y"} & {*roles.values()})

    def count_missing_roles(roles: dict[str, str]) -> int:
        present = {*roles.values(), *(("x", "y") if "table" in roles.values() else ())}
        return len({"x", "y"} - present) + len({"theta", "x", "y"} - present)

    yield from islice(
        sorted(filter(is_plausible, guesses), key=count_missing_roles), _MAX_ASSIGNMENTS
    )


def _find_helper(submission: Submission, name: str) -> Any:
    """Return the submission's function for the parameter `name`, such as `cost_function`."""
    hints = get_function_hints(name)
    blocks = [block for block in submission.program.functions if hints and block.hints == hints]
    namespace = vars(submission.modules["__main__"])
    return namespace.get(name) or (blocks and _find_function(submission, blocks[0])[0])


def _build_values(
    shapes: _Shapes, has_bias: bool, features: FloatArray, y: FloatArray
) -> dict[str, Any]:
    """Return the argument for each role."""
    x = np.column_stack([np.ones(len(y)), features]) if shapes.x == "ones" else features
    theta = np.random.default_rng(1).normal(size=features.shape[1] + (not has_bias))
    values: dict[str, Any] = {
        "x": x[:, 0] if shapes.x == "vector" else x,
        "y": y.reshape(shapes.y),
        "theta": theta[0] if shapes.x == "vector" and has_bias else theta.reshape(shapes.theta),
        "bias": 0.3,
        "predicted": features.sum(axis=1).reshape(shapes.y),
        "table": np.column_stack([features, y]),
        "row_count": len(y),
    }
    if shapes.container == "matrix":
        values |= {role: values[role].view(np.matrix) for role in ("x", "y", "theta")}
    elif shapes.container == "frame":
        values |= {"x": pd.DataFrame(x), "y": pd.Series(y)}
    elif shapes.container == "transposed":
        values["x"] = x.T
    return values | _SETTINGS
