"""Conversion of results to strict JSON, which has no NaN or infinity."""

import math
from typing import Any

import numpy as np


def to_json_compatible(value: Any) -> Any:
    """Convert `value` recursively to exact built-in types, with None for each non-finite float.

    Named tuples become dicts, and arrays and other tuples become lists.
    """
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str):  # Serializers such as `yaml.safe_dump` refuse a subclass.
        return str(value)
    if isinstance(value, dict):
        return {to_json_compatible(key): to_json_compatible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_compatible(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
