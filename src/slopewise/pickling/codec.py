"""Conversion between the package's objects and plain data: built-in containers and arrays.

An object becomes a record, which is a dict of its fields with its tag under the key `None`.
"""

import dataclasses
from dataclasses import MISSING
from pathlib import Path, PurePath
from typing import Any

from slopewise.errors import DataError
from slopewise.i18n import FormattedValue, Message
from slopewise.pickling.stored_types import (
    STORED_CACHED_PROPERTIES,
    get_tag,
    list_field_names,
    resolve_tag,
)

PICKLE_VERSION = 1
_TAG_KEY = None
_SCALAR_TYPES = frozenset([str, int, float, bool, type(None)])


def dump_state(value: object) -> dict[str, Any]:
    """Return `value` as plain data, with the format version."""
    return {"version": PICKLE_VERSION, "value": _Encoder().convert(value)}


def load_state(state: dict[str, Any]) -> Any:
    """Invert `dump_state`. Raise `DataError` if a later release wrote `state`."""
    if state["version"] > PICKLE_VERSION:
        raise DataError(
            "This pickle has format version {version}, and this slopewise reads up to "
            "{max_version}. Upgrade slopewise to open it.",
            code="unsupported_pickle_version",
            version=state["version"],
            max_version=PICKLE_VERSION,
        )
    return _Decoder().convert(state["value"])


def set_attributes(instance: object, attributes: dict[str, Any]) -> None:
    """Set `attributes` on `instance`, even if it is frozen or has slots."""
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)


class TreeConverter:
    """Copies nested containers, converting each object once so that shared ones stay shared."""

    def __init__(self) -> None:
        # Each source is kept alive beside its result, so that its id cannot be reused.
        self._results_by_id: dict[int, tuple[object, object]] = {}

    def convert(self, value: Any) -> Any:
        if type(value) in _SCALAR_TYPES:
            return value
        if id(value) not in self._results_by_id:
            self._results_by_id[id(value)] = value, self._convert_new(value)
        return self._results_by_id[id(value)][1]

    def _convert_new(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.convert, value))
        if type(value) is dict and _TAG_KEY not in value:
            return self._convert_values(value)
        return self._convert_object(value)

    def _convert_values(self, mapping: dict[Any, Any]) -> dict[Any, Any]:
        return {key: self.convert(value) for key, value in mapping.items()}

    def _convert_object(self, value: Any) -> Any:
        raise NotImplementedError


class _Encoder(TreeConverter):
    def _convert_object(self, value: Any) -> Any:
        """Return the record of `value`. Values of other libraries are left to `pickle`."""
        fields: dict[str, Any]
        match value:
            case FormattedValue():
                return str(value)
            case Message():
                tag = "Message"
                fields = {"text": str(value), "code": value.code, "details": dict(value.details)}
            case PurePath():
                tag, fields = "Path", {"text": str(value)}
            case _ if stored_tag := get_tag(type(value)):
                tag, fields = stored_tag, _get_stored_attributes(stored_tag, value)
            case _:
                return value
        return {_TAG_KEY: tag, **self._convert_values(fields)}


def _get_stored_attributes(tag: str, value: object) -> dict[str, Any]:
    """Return the fields of `value`, and those stored cached properties that it has computed."""
    cached_names = (name for name in STORED_CACHED_PROPERTIES.get(tag, ()) if name in vars(value))
    attributes = {name: getattr(value, name) for name in list_field_names(type(value))}
    return attributes | {name: vars(value)[name] for name in cached_names}


class _Decoder(TreeConverter):
    def _convert_object(self, value: Any) -> Any:
        """Return the object that the record `value` describes, or any other value as it is."""
        if type(value) is not dict:
            return value
        fields = self._convert_values(value)
        match tag := fields.pop(_TAG_KEY):
            case "Message":
                return Message.from_text(**fields)
            case "Path":
                return Path(fields["text"])
        cls = resolve_tag(tag)
        if issubclass(cls, tuple):
            return cls(**fields)
        instance = cls.__new__(cls)
        # A class with slots keeps no default for a field that is newer than the record.
        declared = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        defaults = {item.name: item.default for item in declared if item.default is not MISSING}
        set_attributes(instance, defaults | fields)
        return instance
