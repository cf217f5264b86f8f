"""Propagation of the caller's locale and thresholds to other threads and processes."""

from collections.abc import Callable
from typing import Any

from slopewise.i18n import get_locale, use_locale
from slopewise.thresholds import get_thresholds, use_thresholds


class ContextBoundFunction[T]:
    """A picklable function that runs with the locale and thresholds current at its creation."""

    def __init__(self, function: Callable[..., T]) -> None:
        self._function = function
        self._locale = get_locale()
        self._thresholds = get_thresholds()

    def __call__(self, *args: Any) -> T:
        with use_locale(self._locale), use_thresholds(**self._thresholds._asdict()):
            return self._function(*args)
