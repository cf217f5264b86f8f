"""The exceptions and warnings. Each message gives the cause and the remedy."""

import re
from collections.abc import Mapping
from typing import Any

from slopewise.i18n import _

_KEYWORDS = {"-x": "features", "--feature": "features", "-y": "target"}
_VALUES = (
    r"gd|momentum|quantile|huber|cv|fill|mean|hac|standard|average|blank|[.,](?=[ ，。；）]|$)"
)
_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_QUOTED_LIST = r"(?:(?<=--na )|(?<=--names )|(?<=--flags ))(?:\"[^\"]*\"|'[^']*')"
_FLAG_PATTERN = (
    r"(?<![^\s(（，。、：；？])(?:'(?:[^'\\]|\\.)*'|\"[^\"]*\""
    rf"|(?P<flag>--[a-z]+(?:-[a-z]+)*|-[xy])(?![\w-]|\.\w)"
    rf"(?: (?P<value>{_NUMBER}|{_VALUES}|{_QUOTED_LIST})(?!\w))?)"
)


class SlopewiseError(ValueError):
    """The base class of every error that slopewise raises on purpose. It is a `ValueError`.

    The message gives the cause and a remedy. `str(error)` spells options as Python keywords, and
    `error.args[0]` as command-line flags. Match on `code`, because the wording may change.

    Examples
    --------
    >>> import slopewise as sw
    >>> try:
    ...     sw.fit({"area": [1, 2, 3], "price": [2, 4, 7]}, "prise")
    ... except sw.SlopewiseError as error:
    ...     print(error.code)
    column_not_found
    """

    def __init__(self, template: str, /, *, code: Any = None, **values: object) -> None:
        super().__init__(_(template, code=code, **values))

    @property
    def code(self) -> str | None:
        """An identifier of the cause, which is the same in every language and release."""
        return getattr(self.args[0], "code", None)

    @property
    def details(self) -> Mapping[str, object]:
        """A mapping of the values that the message names, by placeholder."""
        return getattr(self.args[0], "details", {})

    def __str__(self) -> str:
        return respell_flags(super().__str__())


def respell_flags(text: str) -> str:
    """Return `text` with each command-line flag, and its value, as a Python keyword."""
    return re.sub(_FLAG_PATTERN, _format_as_keyword, text)


def _format_as_keyword(match: re.Match[str]) -> str:
    """Rewrite a matched flag and its value as a Python keyword. Quoted text stays as it is."""
    if not (flag := match["flag"]):
        return match[0]
    name, value = _KEYWORDS.get(flag) or flag[2:].replace("-", "_"), match["value"]
    if not value:
        return f"`{name}`"
    return f"`{name}={value}`" if value[0] in "0123456789\"'" else f'`{name}="{value}"`'


class DataError(SlopewiseError):
    """A table, a model file or an output path cannot be used.

    Examples
    --------
    >>> import slopewise as sw
    >>> try:
    ...     sw.fit("absent.csv")
    ... except sw.DataError as error:
    ...     print(error.code)
    file_not_found
    """


def build_detached_fit_error() -> DataError:
    """Return the error for an operation that needs the source rows of a pickled fit."""
    return DataError(
        "A pickled fit has no rows to read again. Ask before pickling, or refit.",
        code="detached_fit",
    )


class OptionError(SlopewiseError):
    """An option is unknown or has an invalid value, or two options conflict.

    Examples
    --------
    >>> import slopewise as sw
    >>> try:
    ...     sw.fit([1, 2, 3], [2, 4, 7], degree=0)
    ... except sw.OptionError as error:
    ...     print(error)
    `degree` must be a whole number from 1 to 30, not 0.
    """


class DivergenceError(SlopewiseError):
    """A requested gradient descent diverged.

    Attributes
    ----------
    stable_rate : float or None
        The learning rate below which this descent is stable, if that is known.
    fit : Fit
        The failed fit. It can still draw its figures and its report, but cannot be saved.

    Examples
    --------
    >>> import slopewise as sw
    >>> try:
    ...     sw.fit([1, 2, 3], [2, 4, 7], learning_rate=5)
    ... except sw.DivergenceError as error:
    ...     print(round(error.stable_rate, 6))
    2.0
    """

    stable_rate: float | None = None
    fit: Any = None


class SlopewiseWarning(UserWarning):
    """The base class of every warning that slopewise emits.

    Examples
    --------
    >>> import slopewise as sw
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=sw.SlopewiseWarning):
    ...     fit = sw.fit([1, 2, 3], [2, 4, 7], learning_rate=0.01, iterations=3)
    """


class ConvergenceWarning(SlopewiseWarning):
    """A solver stopped before it reached the optimum.

    Examples
    --------
    >>> import slopewise as sw
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = sw.fit([1, 2, 3], [2, 4, 7], learning_rate=0.01, iterations=3)
    >>> caught[0].category.__name__
    'ConvergenceWarning'
    """


class ExtrapolationWarning(SlopewiseWarning):
    """A row to predict lies far outside the training range, or has an unseen level.

    Examples
    --------
    >>> import slopewise as sw
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     prediction = sw.fit([1, 2, 3], [2, 4, 7]).predict(x1=100)
    >>> caught[0].category.__name__
    'ExtrapolationWarning'
    """
