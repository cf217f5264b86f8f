"""Translation of the text of a formula or a condition into Python source, for `ast.parse`."""

import ast
import math
import re
from collections.abc import Collection
from typing import NamedTuple

from slopewise.errors import OptionError
from slopewise.formula.terms.expressions import FUNCTIONS, SCALE_FUNCTION
from slopewise.io.names import build_name_pattern, match_name
from slopewise.text import format_list, quote_text

NUMBER_PATTERN = r"(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
FORMULA_FUNCTIONS = {
    *FUNCTIONS,
    SCALE_FUNCTION,
    *("C", "I", "poly", "bs", "ns", "cut", "offset", "relevel"),
}
_HELPER_FUNCTIONS = {"Q", "Treatment"}
_FUNCTION_ALIASES = {"ln": "log", "factor": "C", "as.factor": "C", "c": "C"}
_SYMBOLS = r"-+*/^:(),~`\"'<>=!&|\[\]"
# Both : and ^ become **, which has the highest precedence. & and | become `and` and `or`, which
# have a lower precedence than comparisons.
_PYTHON_OPERATORS = {":": "**", "^": "**", "～": "~", "&": " and ", "|": " or ", "!": " not "}
_PYTHON_OPERATORS |= {"%in%": " in "}


class FormulaSyntaxError(Exception):
    """The text is malformed. The entry point converts this to an `OptionError` that quotes it."""


class Token(NamedTuple):
    """One token of a formula. Its `text` includes any space before it."""

    text: str
    symbol: str | None = None
    function: str | None = None
    """The canonical name of the function that it calls."""
    column: str | None = None
    """The exact name of the column that it stands for."""


def split_tokens(text: str, column_names: Collection[str]) -> list[Token]:
    """Return the tokens of the valid formula `text`, with full-width symbols made ASCII."""
    tokens: list[Token] = []
    for match in _match_tokens(text, column_names):
        word = (match["word"] or "").strip()
        name = match["ticked"] or match["column"] or match["quoted"] or match["target"] or word
        if symbol := match["symbol"]:
            tokens.append(Token(match[0], symbol=symbol.replace("～", "~")))
        elif match["call"] is not None:
            tokens.append(Token(match[0], function=_resolve_function_name(word)))
        else:
            is_name = name not in ("", ".") and not (tokens and tokens[-1].symbol in ("==", "!="))
            tokens.append(
                Token(match[0], column=match_name(name, column_names) if is_name else None)
            )
    return tokens


class TokenizedText:
    """The syntax tree of each side of `text`, where a ~ separates sides. An empty one is None.

    A name or a string becomes an `ast.Name` whose id is a key of `texts`. A number becomes an
    `ast.Constant` whose `kind` is its spelling. The trees are only inspected, never executed.
    """

    def __init__(self, text: str, column_names: Collection[str]) -> None:
        self.texts: dict[str, str] = {}
        self.quoted_placeholders: set[str] = set()
        self._number_texts: list[str] = []
        matches = _match_tokens(text, column_names)
        _validate_interaction_operators(matches)
        source = "".join(map(self._translate_token, matches))
        self.sides = [self._parse_side(side.strip()) for side in source.split("~")]

    def _translate_token(self, match: re.Match[str]) -> str:
        """Return the Python source of one token."""
        if symbol := match["symbol"]:
            return _PYTHON_OPERATORS.get(symbol, symbol)
        if number := match["number"]:
            self._number_texts.append(number)
            return f" {len(self._number_texts) - 1} "
        if keyword := match["keyword"]:
            return f" _{keyword.lower().replace('.', '_')}="
        word = (match["word"] or "").strip()
        if match["call"] is not None:
            return f" {_resolve_function_name(word)}"
        if word == ".":
            return " ... "
        name = match["ticked"] or match["column"] or match["quoted"] or match["target"] or word
        if not name:
            return ""
        placeholder = f"name{len(self.texts)}"
        self.texts[placeholder] = name
        if match["quoted"]:
            self.quoted_placeholders.add(placeholder)
        return f" {placeholder} "

    def _parse_side(self, source: str) -> ast.expr | None:
        """Parse `source`, and replace the index of each number with its value."""
        if not source:
            return None
        tree = ast.parse(source, mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, int):
                node.kind = self._number_texts[node.value]
                node.value = float(node.kind)
                if not math.isfinite(node.value):
                    raise FormulaSyntaxError
        return tree


def _match_tokens(text: str, column_names: Collection[str]) -> list[re.Match[str]]:
    text = text.strip()
    if not text.isascii():
        text = _normalize_fullwidth_symbols(text, "".join(column_names))
    return list(_compile_token_pattern(column_names).finditer(text))


def _validate_interaction_operators(matches: list[re.Match[str]]) -> None:
    """Raise `FormulaSyntaxError` for a `:` in arithmetic, where it would be taken for a power."""
    is_arithmetic = [True]  # For the text outside all parentheses, and then for each open one.
    follows_function = False
    for match in matches:
        symbol = match["symbol"]
        if symbol in ("~", "～"):
            is_arithmetic = [False]
        elif symbol == "(":
            is_arithmetic.append(follows_function or is_arithmetic[-1])
        elif symbol == ")" and len(is_arithmetic) > 1:
            is_arithmetic.pop()
        elif symbol == ":" and is_arithmetic[-1]:
            raise FormulaSyntaxError
        follows_function = match["call"] is not None


def _normalize_fullwidth_symbols(text: str, name_characters: str) -> str:
    """Replace the full-width symbols of Chinese input methods in `text` by their ASCII forms.

    A symbol is kept if it is quoted, or if either form is among the column `name_characters`.
    """
    replacements = {
        fullwidth: ascii_symbol
        for fullwidth, ascii_symbol in zip(
            "（），：＋－＊｜＆＜＞＝！", "(),:+-*|&<>=!", strict=True
        )
        if fullwidth not in name_characters and ascii_symbol not in name_characters
    }
    return re.sub(r"([`\"']).*?\1|.", lambda match: replacements.get(match[0], match[0]), text)


def _compile_token_pattern(column_names: Collection[str]) -> re.Pattern[str]:
    """Return the pattern of one token. A column name that contains symbols is a single token."""
    name_pattern = build_name_pattern(column_names, _SYMBOLS, FORMULA_FUNCTIONS)
    token_end = rf"(?=\s*+(?:[{_SYMBOLS}～]|%in%|$))"
    alternatives = (
        r"`(?P<ticked>[^`]+)`",
        rf"(?P<column>{name_pattern}){token_end}",
        r"(?P<quote>[\"'])(?P<quoted>.+?)(?P=quote)",
        rf"(?P<target>^{NUMBER_PATTERN})(?=\s*[~～])",  # a column named like a number
        rf"(?P<number>{NUMBER_PATTERN}){token_end}",
        r"(?P<keyword>[A-Za-z][\w.]*+)\s*+=(?!=)",
        r"(?:splines|stats|base)::",  # R namespaces are ignored
        rf"(?P<symbol>%in%|[<>=!]=|[{_SYMBOLS}～])",
        rf"(?P<word>(?:(?!%in%)[^{_SYMBOLS}～])+)(?P<call>(?=\())?",
    )
    return re.compile(rf"\s*+(?:{'|'.join(alternatives)})")


def _resolve_function_name(word: str) -> str:
    """Return the canonical name of the function `word`. Raises `OptionError` if it is unknown."""
    name = word.removeprefix("np.").removeprefix("numpy.")
    name = _FUNCTION_ALIASES.get(name.lower(), name)
    if name in FORMULA_FUNCTIONS or name in _HELPER_FUNCTIONS:
        return name
    if name.lower() in FORMULA_FUNCTIONS:
        return name.lower()
    raise OptionError(
        "A formula cannot use the function {function}. The supported functions are {functions}.",
        code="unknown_formula_function",
        function=quote_text(word),
        functions=format_list(sorted({*FORMULA_FUNCTIONS, "factor"}, key=str.lower), 99),
    )
