"""Short `repr`s for results that hold arrays or long sequences."""

from collections.abc import Iterable

import numpy as np

from slopewise.text import replace_unencodable

_MAX_ITEM_COUNT = 6
_MAX_TEXT_LENGTH = 160


def format_repr(instance: object, names: Iterable[str]) -> str:
    """Return the class of `instance` with its attributes `names`, abbreviated."""
    items = ", ".join(f"{name}={_abbreviate_value(getattr(instance, name))}" for name in names)
    return replace_unencodable(f"{type(instance).__name__}({items})")


def _abbreviate_value(value: object) -> str:
    """Return a number to 6 digits, a short vector in full, and a larger collection by its size."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str):
        return repr(value if len(value) <= _MAX_TEXT_LENGTH else value[:_MAX_TEXT_LENGTH] + "...")
    if isinstance(value, np.ndarray) and value.ndim == 1 and len(value) <= _MAX_ITEM_COUNT:
        value = value.tolist()
    if isinstance(value, list | tuple):
        is_numeric = all(isinstance(item, int | float) for item in value)
        if is_numeric and len(value) <= _MAX_ITEM_COUNT:
            return f"[{', '.join(map(_abbreviate_value, value))}]"
        return f"<{type(value).__name__} of {len(value)}>"
    if hasattr(value, "shape") and value.shape:
        return f"<array of shape {tuple(value.shape)}>"
    return repr(value)
