"""Localized errors that name the invalid field of a model document, and its value."""

import re
import reprlib
from typing import Any, Self

import msgspec

from slopewise.i18n import N_, FormattedValue, _
from slopewise.model.document import MAPPING_VALUE_TYPES

# A pattern for each msgspec message, and the requirement that it states. The first match applies.
_REQUIREMENT_TEMPLATES = {
    r"Expected `int` >= 1": N_("positive"),
    r"Expected `\w+` >= 0(\.0)?": N_("non-negative"),
    r"Expected `float` [<>]= -?1\.797.*|Number out of range": N_("finite"),
    r"Expected `\w+` >= (?P<limit>.+)": N_("at least {limit}"),
    r"Expected `\w+` <= (?P<limit>.+)": N_("at most {limit}"),
    r"Expected `array` of (length >=|at least length) (?P<limit>\d+).*": N_(
        "an array of length at least {limit}"
    ),
    r"Expected `array` of (length <=|at most length) (?P<limit>\d+).*": N_(
        "an array of length at most {limit}"
    ),
    r"Object contains unknown field (?P<key>.+)": N_("an object without the key {key}"),
    r"Expected `(?P<type>[^`]+)`, got .+": N_("of type {type}"),
}
_VALUE_REPR = reprlib.Repr(maxlevel=3, maxlist=12, maxstring=60)


class InvalidFieldError(Exception):
    """A field of a model document is invalid. `args[0]` is a `Message` that names the field."""

    @classmethod
    def from_requirement(cls, field: str, requirement: str, value: object) -> Self:
        """Return the error for a `field` whose `value` violates the translated `requirement`."""
        return cls(
            _(
                "`{field}` must be {requirement}; got {value}.",
                field=field,
                requirement=requirement,
                value=format_value(value),
            )
        )

    @classmethod
    def from_missing_field(cls, field: str) -> Self:
        """Return the error for a required `field` that is absent."""
        return cls(_("`{field}` is missing.", field=field))


def format_value(value: object) -> str:
    """Return the `repr` of `value`, truncated if it is long or deeply nested."""
    return FormattedValue.from_value(value, _VALUE_REPR.repr(value))


def convert_entry[T](entry: Any, entry_type: type[T], field: str = "") -> T:
    """Convert the JSON value `entry` to `entry_type`, or raise `InvalidFieldError`.

    `field` is the path of `entry` in the document, such as "terms[2][0]", or "" for the root.
    """
    try:
        return msgspec.convert(entry, entry_type)
    except msgspec.ValidationError as error:
        raise _translate_validation_error(str(error), entry, field) from None
    except UnicodeEncodeError as error:  # msgspec cannot match a lone surrogate against a type
        raise InvalidFieldError.from_requirement(
            field or "$", _("valid Unicode"), error.object
        ) from None


def _translate_validation_error(message: str, entry: Any, field: str) -> InvalidFieldError:
    """Return the error for msgspec's `message` about `entry`, whose path is `field`.

    A message reads "Expected `int` >= 1 - at `$.quality.rows`". It is English only, and it omits
    the value, which is looked up here by its path.
    """
    problem, path = message, ""
    if match := re.fullmatch(r"(.*) - at `\$([\w.\[\]]*)`", message, re.DOTALL):
        problem, path = match.groups()
    path, mapping_key, _rest = path.partition("[...]")
    field = (field + path).removeprefix(".")
    value = entry
    for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        value = value[name or int(index)]

    if mapping_key:  # msgspec omits the key, so convert each item until one raises
        value_type = MAPPING_VALUE_TYPES[field.rpartition(".")[2]]
        for key, item in value.items():
            convert_entry(item, value_type, f"{field}[{key!r}]")
    if match := re.fullmatch(r"Object missing required field `(\w+)`", problem):
        return InvalidFieldError.from_missing_field(f"{field}.{match[1]}".removeprefix("."))
    return InvalidFieldError.from_requirement(field or "$", _describe_requirement(problem), value)


def _describe_requirement(problem: str) -> str:
    """Return the translated requirement that msgspec's `problem` text states."""
    for pattern, template in _REQUIREMENT_TEMPLATES.items():
        if match := re.fullmatch(pattern, problem):
            return _(template, **match.groupdict())
    return _("a value that the format defines")
