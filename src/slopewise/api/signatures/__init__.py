"""The declarations of the functions that take the options of a fit, with every keyword.

`tools/generate_signatures.py` writes the other modules of this package.
"""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, cast


def bind_implementation[F: Callable[..., Any]](
    implementation: Callable[..., Any],
) -> Callable[[F], F]:
    """Return a decorator that gives `implementation` a declaration's signature and docstring.

    Editors, type checkers and `inspect` then see the declared keywords. A call goes straight to
    `implementation`, whose `**options` can answer an unknown name with a suggestion.
    """

    def decorate(declaration: F) -> F:
        return cast(F, update_wrapper(implementation, declaration))

    return decorate
