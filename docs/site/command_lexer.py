"""Highlight a command's flags, so that the style sheet can keep each flag on one line."""

from typing import ClassVar

from pygments.lexer import RegexLexer
from pygments.token import Comment, Name, Number, String, Text
from sphinx.application import Sphinx


class CommandLexer(RegexLexer):
    """Split a shell command into flags, quoted strings, comments and other words."""

    tokens: ClassVar = {
        "root": [
            (r"\s+", Text),
            (r"#.*", Comment),
            (r"-[\w-]+", Name.Attribute),
            (r""""[^"]*"|'[^']*'""", String),
            (r"[\d.]+e-\d+", Number),
            (r"\S+", Text),
        ]
    }


def setup(app: Sphinx) -> None:
    app.add_lexer("bash", CommandLexer)
    app.add_lexer("sh", CommandLexer)
