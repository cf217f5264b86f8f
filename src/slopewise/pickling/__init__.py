"""Pickles that hold versioned plain data, so that they do not depend on the package's layout.

Pickles name `restore_value` and the public classes, so those names can never change.
"""

from typing import Any

lazy from slopewise.pickling.codec import dump_state, load_state

STATE_KEY = "slopewise_state"
"""The key of the versioned data in the state of a public class."""


def build_state(instance: object, private_values: dict[str, Any]) -> dict[str, Any]:
    """Return the `__getstate__` of `instance`: its public attributes and `private_values`."""
    attributes = {name: value for name, value in vars(instance).items() if name[0] != "_"}
    return attributes | {STATE_KEY: dump_state(private_values)}


def apply_state(instance: object, state: dict[str, Any]) -> dict[str, Any]:
    """Set the public attributes of `state` on `instance`, and return its private values."""
    private_values: dict[str, Any] = load_state(state[STATE_KEY])
    vars(instance).update({name: value for name, value in state.items() if name != STATE_KEY})
    return private_values


def restore_value(state: dict[str, Any]) -> Any:
    """Rebuild the value that `reduce_value` stored."""
    return load_state(state)


def reduce_value(value: object) -> tuple[Any, ...]:
    """Implement `__reduce__` for a `value` whose class is listed in `stored_types`."""
    return restore_value, (dump_state(value),)


def pickled_as_plain_data[T: type](cls: T) -> T:
    """Decorate a class whose instances users receive, and so may pickle on their own."""
    cls.__reduce__ = reduce_value  # type: ignore[assignment]
    return cls
