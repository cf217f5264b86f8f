"""Parsing of hypotheses such as `a = 2*b` into linear restrictions. The text is never executed."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

import numpy as np

from slopewise.errors import OptionError
from slopewise.formula.design import Design
from slopewise.formula.tokens import NUMBER_PATTERN, FormulaSyntaxError
from slopewise.inference.coefficients import INTERCEPT_NAME
from slopewise.io.names import build_name_pattern, match_name
from slopewise.io.schema import normalize_name
from slopewise.linalg.arrays import FloatArray
from slopewise.text import format_list, format_suggestion, quote_text

_SYMBOLS = r"-+*/(),="


def parse_restrictions(
    hypotheses: Iterable[str], design: Design, term_indices: Mapping[str, list[int]]
) -> Iterator[FloatArray]:
    """Yield a row r for each restriction in `hypotheses`, such that r · [coefficients, 1] = 0.

    `term_indices` maps each formula term to the indices of its coefficients, so that the term's
    name restricts all of them. Raises `OptionError` for an invalid or nonlinear hypothesis.
    """
    indices_by_name = _build_name_mapping(design, term_indices)
    for text in hypotheses:
        try:
            source = _translate_to_python(text, indices_by_name, design)
            with np.errstate(all="ignore"):
                rows = np.vstack(list(_iter_restriction_rows(source, design)))
            if not (np.isfinite(rows).all() and rows[:, :-1].any(axis=1).all()):
                raise FormulaSyntaxError
        except SyntaxError, RecursionError, MemoryError, FormulaSyntaxError:
            raise OptionError(
                "Cannot read the hypothesis {text}. Write an equation that is linear in the "
                'coefficients, such as "a = 0" or "a + b = 2*c".',
                code="invalid_hypothesis",
                text=quote_text(text),
            ) from None
        yield from rows


def _build_name_mapping(
    design: Design, term_indices: Mapping[str, list[int]]
) -> dict[str, list[int]]:
    """Map each name that a hypothesis may use to the indices of its coefficients."""
    aliases = {"intercept": [0], INTERCEPT_NAME: [0]} if design.intercept else {}
    names = {**term_indices, **{name: [index] for index, name in enumerate(design.names, 1)}}
    for name, indices in names.items():  # also accept a formula's I( ) and C( )
        aliases[f"I{name}" if name.startswith("(") else f"I({name})"] = indices
        aliases[re.sub(r"([^:\[]+)(?=\[)", r"C(\1)", name)] = indices
    return aliases | names


def _translate_to_python(
    text: str, indices_by_name: Mapping[str, list[int]], design: Design
) -> str:
    """Return `text` with each name replaced by a set of indices, as in `{1} == 2.0 * {2}`."""
    name_pattern = build_name_pattern(indices_by_name, _SYMBOLS)
    token_end = rf"(?=\s*(?:[{_SYMBOLS}]|$))"
    token_pattern = re.compile(
        rf"\s*(?:`(?P<ticked>[^`]+)`|(?P<number>{NUMBER_PATTERN}){token_end}"
        rf"|(?P<name>{name_pattern}){token_end}"
        rf"|(?P<symbol>==|[{_SYMBOLS}])|(?P<word>[^{_SYMBOLS}]+))",
    )
    tokens = []
    for match in token_pattern.finditer(text.strip()):
        if symbol := match["symbol"]:
            tokens.append("==" if symbol == "=" else symbol)
        elif number := match["number"]:
            tokens.append(repr(float(number)))
        else:
            name = (match["ticked"] or match["name"] or match["word"]).strip()
            tokens.append(str(set(_find_coefficient_indices(name, indices_by_name, design))))
    return " ".join(tokens)


def _find_coefficient_indices(
    text: str, indices_by_name: Mapping[str, list[int]], design: Design
) -> list[int]:
    """Return the indices of the name that `text` matches, exactly or ignoring case and spaces."""
    if name := match_name(text, indices_by_name, normalize_name):  # a^2 must not match a2
        return indices_by_name[name]
    if set(text) & set("<>!^"):  # an unsupported operator rather than an unknown name
        raise FormulaSyntaxError
    raise OptionError(
        "The model has no coefficient {name}.{suggestion} Name one of {names}.",
        code="coefficient_not_found",
        name=quote_text(text),
        suggestion=format_suggestion(text, design.names),
        names=format_list(map(quote_text, design.names or [INTERCEPT_NAME]), 12),
    )


def _iter_restriction_rows(source: str, design: Design) -> Iterator[FloatArray]:
    """Yield the rows of left − right for each equation in `source`. `right` defaults to 0."""
    tree = ast.parse(f"[{source}]", mode="eval").body
    if not isinstance(tree, ast.List) or not tree.elts:
        raise FormulaSyntaxError
    column_count = len(design.names) + 2  # the intercept, the slopes and the constant
    for node in tree.elts:
        sides = [node, ast.Constant(0.0)]
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
        for left, right in pairwise(sides):
            yield _evaluate_linear_form(ast.BinOp(left, ast.Sub(), right), column_count)


def _evaluate_linear_form(node: ast.expr, column_count: int) -> FloatArray:
    """Return the multipliers of the coefficients in `node`, followed by its constant.

    The result has several rows if a name refers to several coefficients. Raises
    `FormulaSyntaxError` if `node` is not linear.
    """
    match node:
        case ast.Set():
            indices = sorted(ast.literal_eval(node))
            return np.asarray(np.equal.outer(indices, range(column_count)), float)
        case ast.Constant(float(number)):
            return number * np.eye(1, column_count, column_count - 1)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as operator, operand):
            sign = -1 if isinstance(operator, ast.USub) else 1
            return _evaluate_linear_form(operand, column_count) * sign
        case ast.BinOp(left_node, binary_operator, right_node):
            left = _evaluate_linear_form(left_node, column_count)
            right = _evaluate_linear_form(right_node, column_count)
            is_left_constant = not left[:, :-1].any()
            is_right_constant = not right[:, :-1].any()
            match binary_operator:
                case ast.Add() | ast.Sub() if min(len(left), len(right)) == 1:
                    return left + right if isinstance(binary_operator, ast.Add) else left - right
                case ast.Mult() if is_left_constant:
                    return np.asarray(left[0, -1] * right)
                case ast.Mult() if is_right_constant:
                    return np.asarray(left * right[0, -1])
                case ast.Div() if is_right_constant:
                    return np.asarray(left / right[0, -1])
    raise FormulaSyntaxError
