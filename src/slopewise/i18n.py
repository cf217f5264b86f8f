"""Translation of messages.

The locale is a context variable, so fits in two languages can run at the same time.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Any, Self, cast
lazy import io
lazy import unicodedata
lazy from gettext import GNUTranslations
lazy from string import Formatter

lazy from babel.messages.mofile import write_mo
lazy from babel.messages.pofile import read_po

ENGLISH = "en"
LOCALES = (ENGLISH, "zh")
CATALOG_DIRECTORY = Path(__file__).with_name("locale")
COUNT_CONTEXT = "after a number"
"""The gettext context of a noun that follows a count."""

_current_locale: ContextVar[str | None] = ContextVar("locale", default=None)


class FormattedValue(str):
    """Display text that remembers the `value` from which it was formatted."""

    value: object

    @classmethod
    def from_value(cls, value: object, text: str) -> Self:
        formatted = cls(text)
        formatted.value = value
        return formatted


def unwrap_value(value: object) -> object:
    """Return the raw value behind a `FormattedValue`, or any other value as it is."""
    return value.value if isinstance(value, FormattedValue) else value


class Message(str):
    """Translated text, with facts that do not depend on its wording or language."""

    code: str | None = None
    """A stable identifier. Errors, warnings and notes have one."""
    details: Mapping[str, object] = {}
    """The raw value of each placeholder."""

    @classmethod
    def from_text(cls, text: str, code: str | None, details: Mapping[str, object]) -> Self:
        message = cls(text)
        message.code, message.details = code, details
        return message


def _(template: str, /, *, code: Any = None, **values: object) -> str:
    """Translate `template` into the current locale, and fill its placeholders from `values`.

    With a `code` or `values`, the result is a `Message`. A `Message` passed as the template is
    already formatted: it only receives the code and the further details.
    """
    details = {name: unwrap_value(value) for name, value in values.items()}
    if isinstance(template, Message):
        return Message.from_text(template, code or template.code, {**template.details, **details})
    if (locale := get_locale()) == ENGLISH or not template:
        text = template.format_map(values) if values else template
    else:
        text = load_translations(locale).gettext(template)
        text = format_chinese(text, values) if values else text
    return Message.from_text(text, code, details) if code or values else text


def N_(template: str) -> str:
    """Mark `template` for the catalog without translating it. Pass it to `_` later."""
    return template


def pgettext(context: str, text: str) -> str:
    """Translate `text`, whose translation depends on `context`."""
    locale = get_locale()
    return text if locale == ENGLISH else load_translations(locale).pgettext(context, text)


def get_locale(default: str = ENGLISH) -> str:
    """Return the current locale, or `default` outside any `use_locale` block."""
    return _current_locale.get() or default


@contextmanager
def use_locale(locale: str) -> Iterator[None]:
    """Translate messages into `locale` within the block."""
    with _current_locale.set(locale):
        yield


def localize_method[F: Callable[..., Any]](method: F) -> F:
    """Decorate `method` to run in the locale `self._lang`."""

    @wraps(method)
    def call_in_locale(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _current_locale.set(self._lang):  # `use_locale` costs more than most properties do
            return method(self, *args, **kwargs)

    return cast(F, call_in_locale)


class LocalizedMixin:
    """Applies `localize_method` to every public method and property of a subclass."""

    def __init_subclass__(cls) -> None:
        special_methods = ("__str__", "__repr__", "__reduce__", "__getstate__", "_repr_html_")
        for name, member in list(vars(cls).items()):
            if name.startswith("_") and name not in special_methods:
                continue
            if isinstance(member, property) and member.fget:
                setattr(cls, name, property(localize_method(member.fget), doc=member.__doc__))
            elif callable(member):
                setattr(cls, name, localize_method(member))


@cache
def load_translations(locale: str) -> GNUTranslations:
    """Compile the catalog of `locale` in memory, so that no compiled file can be stale."""
    with (CATALOG_DIRECTORY / f"{locale}.po").open("rb") as source:
        write_mo(compiled := io.BytesIO(), read_po(source))
    return GNUTranslations(io.BytesIO(compiled.getvalue()))


def format_chinese(template: str, values: Mapping[str, object]) -> str:
    """Fill `template`, inserting a space wherever Chinese meets a Latin word or a number.

    A placeholder may hold either script, so translations leave that space out.
    """
    formatter, text = Formatter(), ""
    for literal, name, format_spec, conversion in formatter.parse(template):
        value = ""
        if name:
            value = format(formatter.convert_field(values[name], conversion), format_spec or "")
        for segment in filter(None, (literal, value)):
            boundary = text[-1:] + segment[0]
            needs_space = any(map(_is_chinese, boundary)) and any(map(_is_western, boundary))
            text += " " * needs_space + segment
    return text


def _is_chinese(character: str) -> bool:
    return "\u3400" <= character <= "\u9fff"


def _is_western(character: str) -> bool:
    return unicodedata.east_asian_width(character) not in "WF" and character not in " \n“”…"
