"""The formula that applies a `Respecification` to a fitted model, keeping the user's own text."""

from collections.abc import Collection, Iterator, Sequence

from slopewise.diagnostics.formula_changes import Change
from slopewise.diagnostics.respecification import Respecification
from slopewise.formula.design import Design
from slopewise.formula.terms.expressions import (
    FUNCTIONS,
    SCALE_FUNCTION,
    Expression,
    format_expression,
    is_level_test,
)
from slopewise.formula.terms.power import Power
from slopewise.formula.tokens import Token, split_tokens
from slopewise.options import FitOptions

_MAX_LISTED_CHARACTERS = 70
"""A longer list of all the columns is written as a dot."""
_INTERCEPT_REMOVALS = ("0", "+ 0", "- 1")

type _Tokens = Sequence[Token]


class FormulaEditor:
    """The formula of the model that `options` and `design` describe, split into its summands."""

    def __init__(self, options: FitOptions, design: Design, column_names: Collection[str]) -> None:
        self._design = design
        text = options.formula or f"{quote_name(design.target)} ~ {_list_terms(options, design)}"
        self._tokens = split_tokens(text, dict.fromkeys(column_names))
        left_side, (_tilde, *right_side) = _split_before(self._tokens, "~")
        terms, *absorbed = _split_before(right_side, "|")
        self._left_side, self._absorbed = _join_tokens(left_side), [*map(_join_tokens, absorbed)]
        self._summands = [tokens for tokens in _split_before(terms, "+", "-") if tokens]

    def build_formula(self, respecification: Respecification) -> str:
        """Return the formula after the changes of `respecification`."""
        summands, left_side = self._summands, self._left_side
        # A replacement goes first, since it would remove the terms that other changes add.
        for change in sorted(respecification.changes, key=lambda change: not change.replaces_terms):
            added = [Token("+ " + self.format_added_terms(change))]
            if change.replaces_terms:
                summands = _replace_main_effect(summands, change.columns[0], added)
            else:
                summands = [*summands, added]
        if transform := respecification.transform:
            target = self._design.derived or self._design.target
            left_side = _format_base(target if transform == "identity" else (transform, target))
        return self._join_parts(left_side, [*map(_format_summand, summands)])

    def add_intercept(self) -> str:
        """Return the formula, which removes the intercept, without that removal."""
        texts = [*map(_format_summand, self._summands)]
        kept = [text for text in texts if text not in _INTERCEPT_REMOVALS]
        return self._join_parts(
            self._left_side, kept if 0 < len(kept) < len(texts) else [*kept, "+ 1"]
        )

    def format_added_terms(self, change: Change) -> str:
        """Return the terms that `change` adds."""
        name = quote_name(change.columns[0])
        factors = [
            self._format_factor(column, base, is_spline=column in change.spline_names)
            for column, base in zip(change.columns, change.bases, strict=False)
        ]
        match change.kind:
            case "log":
                return f"log({name})"
            case "spline":
                return f"ns({name}, df={change.sizes[0]})"
            case "category":
                return f"C({name})"
            case "power":
                return " + ".join(f"{factors[0]}^{exponent}" for exponent in change.sizes)
            case "jump":
                threshold = repr(change.threshold).removesuffix(".0")
                return ":".join([f"I({factors[0]} >= {threshold})", *factors[1:]])
            case "group_curve":
                return f"{factors[0]}:{factors[1]} + {factors[0]}^2:{factors[1]}"
            case "interaction":
                return ":".join(
                    factor if degree == 1 else f"poly({factor}, {degree})"
                    for factor, degree in zip(factors, change.sizes, strict=True)
                )
        return factors[0]

    def _format_factor(self, name: str, base: Expression, *, is_spline: bool) -> str:
        """Return `base`, whose first column is `name`, in the form in which the model has it."""
        if is_spline and (call := self._find_call(name, "ns", "bs")):
            return call
        if base == name and name in self._design.categories and self._find_call(name, "C"):
            return f"C({quote_name(name)})"
        return _format_base(base)

    def _find_call(self, name: str, *functions: str) -> str | None:
        """Return the first call of one of `functions` on the column `name`, if there is one."""
        for index, token in enumerate(self._tokens):
            if token.function in functions:
                depths = _iter_depths(self._tokens[index + 1 :])
                length = next(count for count, depth in enumerate(depths, 2) if not depth)
                call = self._tokens[index : index + length]
                if call[2].column == name and call[3].symbol in (",", ")"):
                    return _join_tokens(call)
        return None

    def _join_parts(self, left_side: str, summands: list[str]) -> str:
        terms = " ".join(summands).removeprefix("+ ")
        return " ".join([left_side, "~", terms, *self._absorbed]).strip()


def quote_name(name: str) -> str:
    """Return `name` as a formula spells it: in backticks, unless it is an identifier."""
    if name.isidentifier():
        return name
    return f'"{name}"' if "`" in name else f"`{name}`"


def _format_base(base: Expression) -> str:
    """Return `base` as a factor of a term, or as the left side."""
    text = format_expression(_quote_columns(base), omit_parentheses=True)
    is_arithmetic = isinstance(base, tuple) and base[0] not in (*FUNCTIONS, SCALE_FUNCTION)
    return f"I({text})" if is_arithmetic else text


def _quote_columns(expression: Expression) -> Expression:
    """Return `expression` with `quote_name` applied to each column."""
    if isinstance(expression, str):
        return quote_name(expression)
    if is_level_test(expression):
        return expression[0], quote_name(expression[1]), expression[2]
    if isinstance(expression, tuple):
        return expression[0], *map(_quote_columns, expression[1:])
    return expression


def _list_terms(options: FitOptions, design: Design) -> str:
    """Return the right side of a fit that was specified without a formula."""
    is_long = len(" + ".join(design.inputs)) > _MAX_LISTED_CHARACTERS
    if is_long and not options.features and options.degree == 1:
        return "."

    def format_term(name: str) -> str:
        if name in options.categorical:
            return f"C({quote_name(name)})"
        factors = (factor for factor in design.factors if isinstance(factor, Power))
        degree = max((factor.exponent for factor in factors if factor.base == name), default=1)
        return quote_name(name) if degree == 1 else f"poly({quote_name(name)}, {degree})"

    return " + ".join(map(format_term, design.inputs))


def _replace_main_effect(summands: list[_Tokens], name: str, added: _Tokens) -> list[_Tokens]:
    """Return `summands` with `added` in place of those that have only the column `name`."""
    own_indices, is_implied = [], False
    for index, tokens in enumerate(summands):
        columns = {token.column for token in tokens} - {None}
        if tokens[0].symbol == "-" or any(token.function == "offset" for token in tokens):
            is_implied &= not (columns == {name} and len(tokens) == 2)
        elif columns == {name}:
            own_indices.append(index)
        elif name in columns or any(token.text.strip() == "." for token in tokens):
            is_implied |= _expands_to_several_terms(tokens)
    revised = [tokens for index, tokens in enumerate(summands) if index not in own_indices]
    if is_implied:
        return [*revised, [Token(f"- {quote_name(name)}")], added]
    revised.insert(own_indices[0] if own_indices else len(revised), added)
    return revised


def _expands_to_several_terms(summand: _Tokens) -> bool:
    """Return whether `summand` is a dot, a group in parentheses, or a product such as a * b."""
    first = summand[summand[0].symbol == "+"]
    is_product = len(_split_before(summand, "*", "/")) > 1
    return is_product or first.symbol == "(" or first.text.strip() == "."


def _iter_depths(tokens: _Tokens) -> Iterator[int]:
    """Yield the number of parentheses that are open after each of `tokens`."""
    depth = 0
    for token in tokens:
        yield (depth := depth + (token.symbol == "(") - (token.symbol == ")"))


def _split_before(tokens: _Tokens, *symbols: str) -> list[_Tokens]:
    """Split `tokens` before each of the `symbols` that is not in parentheses."""
    parts: list[list[Token]] = [[]]
    for token, depth in zip(tokens, _iter_depths(tokens), strict=True):
        if not depth and token.symbol in symbols:
            parts.append([])
        parts[-1].append(token)
    return [*parts]


def _join_tokens(tokens: _Tokens) -> str:
    return "".join(token.text for token in tokens).strip()


def _format_summand(tokens: _Tokens) -> str:
    """Return the text of a summand, with one space after any sign."""
    if tokens[0].symbol in ("+", "-"):
        return f"{tokens[0].symbol} {_join_tokens(tokens[1:])}"
    return _join_tokens(tokens)
