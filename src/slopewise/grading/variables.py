"""Reading and replacing the numbers in a learner's variables, whatever their containers."""

import copy
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

import numpy as np

from slopewise.linalg.arrays import FloatArray

type VariablePath = tuple[Any, ...]
"""A variable's name, and then the attribute names, keys or indices that lead to a value."""
type Snapshot = dict[VariablePath, Any]
"""A copy of each numeric value, as an array."""

GLOBALS_KEY = "<globals>"
"""The key of the global variables, in a dict of local variables."""
_MAX_DEPTH = 7
_MAX_CHILD_COUNT = 60
_MAX_ARRAY_SIZE = 1_000_000


def take_snapshot(variables: Mapping[str, Any], previous: Snapshot | None = None) -> Snapshot:
    """Return the numeric values within `variables`. Those equal to `previous` share its arrays."""
    snapshot: Snapshot = {}
    visited_ids = set()

    def visit(path: VariablePath, value: Any) -> None:
        array = _to_numeric_array(value)
        if array is None or hasattr(value, "detach"):  # a tensor is also in its optimizer
            if id(value) in visited_ids:
                return
            visited_ids.add(id(value))
        if array is not None:
            old = previous.get(path) if previous else None
            is_same = old is not None and np.array_equal(old, array, equal_nan=True)
            snapshot[path] = old if is_same else array.copy()
            if isinstance(value, list) and array.ndim > 1:  # it may be a history of θ
                snapshot[*path, -1] = array[-1].copy()
        elif len(path) < _MAX_DEPTH:
            for key, child in _get_children(value).items():
                visit((*path, key), child)

    for name, value in variables.items():
        visit((name,), value)
    return snapshot


def replace_value(container: Any, path: VariablePath, array: FloatArray) -> Any:
    """Store `array` at `path`, in the type and shape of the value there. Return `container`.

    A tuple or a numeric value is rebuilt; any other container is modified.
    """
    if not path:
        return _convert_like(container, array)
    key = path[0]
    if isinstance(container, FunctionType):
        cell = _get_cells(container)[key]
        cell.cell_contents = replace_value(cell.cell_contents, path[1:], array)
        return container
    items = container if isinstance(container, Mapping | list | tuple) else vars(container)
    value = replace_value(items[key], path[1:], array)
    if isinstance(items, tuple):
        return _build_tuple(items, [*items[:key], value, *items[key + 1 :]])
    items[key] = value  # type: ignore[index]
    return container


def copy_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deep copy of `variables`, sharing any value that is not data or cannot be copied."""
    memo: dict[int, Any] = {}

    def copy_value(value: Any) -> Any:
        if type(value) is dict:
            return {key: copy_value(item) for key, item in value.items()}
        with suppress(Exception):
            if isinstance(value, FunctionType) and (children := _get_children(value)):
                # Another function in a closure is shared, since it may refer back to this one.
                cells = tuple(
                    CellType(item if callable(item) else copy_value(item))
                    for item in children.values()
                )
                return FunctionType(
                    value.__code__,
                    value.__globals__,
                    None,
                    value.__defaults__,
                    cells,
                    value.__kwdefaults__,
                )
            if isinstance(value, list) or hasattr(value, "shape") or _get_children(value):
                return copy.deepcopy(value, memo)
        return value

    return {name: copy_value(value) for name, value in variables.items()}


def get_variable_name(path: VariablePath) -> str:
    """Return the last name in `path`: "bias" for `self.bias` and for `bias.data`."""
    names = [key for key in path if isinstance(key, str) and key != GLOBALS_KEY]
    return names[-2] if names[1:] and names[-1] == "data" else names[-1]


def extract_flat_arrays(value: Any) -> list[FloatArray]:
    """Return a 1-D array for each numeric leaf of `value`, descending into containers."""
    if value is None:
        return []
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple | list):
        return [array for item in value for array in extract_flat_arrays(item)]
    try:
        return [to_float64_array(value).ravel()]
    except TypeError, ValueError:
        return []


def to_float64_array(values: Any) -> FloatArray:
    """Convert an array-like, a PyTorch tensor on any device, or a list of tensors, to an array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    elif isinstance(values, list | tuple):
        values = [to_float64_array(item) for item in values]
    return np.array(values, np.float64)


def _to_numeric_array(value: Any) -> Any:
    """Return `value` as an array of at most two dimensions, or None if it is not numeric."""
    with suppress(Exception):
        if hasattr(type(value), "detach"):
            value = value.detach().cpu().numpy()
        elif hasattr(type(value), "select_dtypes"):
            value = value.select_dtypes("number").to_numpy()
        elif isinstance(value, list | tuple):
            if hasattr(type(value[0]), "detach"):
                return None
        elif not (isinstance(value, int | float) or hasattr(type(value), "__array__")):
            return None
        array = np.asarray(value)
        if array.dtype == object and not isinstance(value, list | tuple):
            array = array.astype(float)
        if array.dtype.kind in "iuf" and array.ndim <= 2 and 0 < array.size <= _MAX_ARRAY_SIZE:
            return array
    return None


def _get_children(value: Any) -> dict[Any, Any]:
    """Return the items of a small container or closure, or a learner's or PyTorch attributes."""
    children: dict[Any, Any] = {}
    module_name = str(type(value).__module__)
    if isinstance(value, dict):
        children = {key: item for key, item in value.items() if isinstance(key, str | int)}
    elif isinstance(value, list | tuple):
        children = dict(enumerate(value))
    elif isinstance(value, FunctionType) and "__is_submission__" in value.__globals__:
        with suppress(ValueError):  # a cell is still empty
            children = {name: cell.cell_contents for name, cell in _get_cells(value).items()}
    elif module_name.startswith(("torch.", "argparse")) or getattr(
        sys.modules.get(module_name), "__is_submission__", False
    ):
        children = getattr(value, "__dict__", {})
    return children if len(children) <= _MAX_CHILD_COUNT else {}


def _get_cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _convert_like(template: Any, array: FloatArray) -> Any:
    """Return the values of `array` in the type and shape of `template`."""
    array = np.array(array, float).reshape(_to_numeric_array(template).shape)
    if hasattr(template, "detach"):
        tensor = template.detach().new_tensor(array)
        if not (template.requires_grad and template.is_leaf):
            return tensor
        template.data = tensor  # an optimizer holds a reference to a parameter
        return template
    if hasattr(template, "select_dtypes"):
        frame = template.copy()
        frame[template.select_dtypes("number").columns] = array
        return frame
    if hasattr(template, "iloc"):
        return type(template)(array, template.index, name=template.name)
    if isinstance(template, list | tuple):
        items = [_convert_like(*pair) for pair in zip(template, array, strict=True)]
        return items if isinstance(template, list) else _build_tuple(template, items)
    return array.view(type(template)) if isinstance(template, np.ndarray) else array[()]


def _build_tuple(template: tuple[Any, ...], items: list[Any]) -> Any:
    return getattr(template, "_make", tuple)(items)
