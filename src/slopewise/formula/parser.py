"""Expansion of a formula, such as `log(price) ~ area * district + age^2`, into its terms."""

import ast
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import chain, combinations, product
from typing import NamedTuple

from slopewise.errors import OptionError
from slopewise.formula import calls
from slopewise.formula.response import Response
from slopewise.formula.syntax import FormulaSyntaxError, FormulaSyntaxTree, translate_syntax_errors
from slopewise.formula.terms import iter_term_columns
from slopewise.formula.terms.category import CategorySpec
from slopewise.formula.terms.expressions import (
    FUNCTIONS,
    INVERSE_TRANSFORMS,
    Expression,
    find_column_names,
    format_expression,
    is_level_test,
)
from slopewise.formula.terms.factor import FactorSpec
from slopewise.formula.terms.match import LevelComparison
from slopewise.formula.terms.power import Power
from slopewise.i18n import N_, _
from slopewise.io.names import match_name
from slopewise.io.table import Table
from slopewise.option_parsers import MAX_DEGREE
from slopewise.text import format_list, quote_text

MAX_FORMULA_TERMS = 5_000
_INVALID_FORMULA = N_(
    'Cannot read the formula {text}. Write it like "log(y) ~ a * b + c^2 + C(d)", '
    "with arithmetic inside I( ) and names with symbols inside `backticks`."
)

FactorSpecs = tuple[FactorSpec, ...]
"""The factors of one term."""
DOT_PLACEHOLDER: FactorSpecs = (CategorySpec("\0"),)
"""The term that represents `.` until the usable columns are known."""


class Formula(NamedTuple):
    """A parsed formula, without its absorbed columns."""

    response: Response
    has_intercept: bool
    term_specs: list[FactorSpecs]
    removed_term_specs: list[FactorSpecs]
    """The terms that are subtracted, as in `. - a`."""
    implicit_columns: frozenset[str]
    """The columns that are included only through `.`."""
    baselines: dict[str, str]
    """The baseline level of each category for which the formula sets one."""
    polynomials: dict[Expression, int]
    """The highest degree of each base expression of `poly`."""


def parse_formula(
    text: str, table: Table, default_target: str, available_columns: Collection[str]
) -> Formula:
    """Parse the formula `text` against the columns of `table`.

    `default_target` is used if there is no left side. In an interaction, `.` expands to
    `available_columns` less the target. Elsewhere it remains as `DOT_PLACEHOLDER`.
    """
    with translate_syntax_errors(text, _INVALID_FORMULA, "invalid_formula"):
        tree = FormulaSyntaxTree(text, table)
        left, right, _fixed_effects = _split_formula(tree)
        return _FormulaParser(tree, left, default_target, available_columns).build_formula(right)


def parse_absorbed_columns(text: str, table: Table) -> list[str]:
    """Return the names of the columns after the `|` in the formula `text`."""
    with translate_syntax_errors(text, _INVALID_FORMULA, "invalid_formula"):
        tree = FormulaSyntaxTree(text, table)
        _left, right, fixed_effects = _split_formula(tree)
        if fixed_effects is None:
            return []
        summands = _list_summands(fixed_effects)
        _reject_instruments(tree, _list_summands(right), summands)
        return [_parse_absorbed_column(tree, summand) for summand in summands]


def _split_formula(tree: FormulaSyntaxTree) -> tuple[ast.expr | None, ast.expr, ast.expr | None]:
    """Return the parts of `left ~ right | fixed_effects`, with None for an absent one."""
    match tree.sides:
        case [left, ast.BoolOp(ast.Or(), [terms, effects], col_offset=0)]:  # not in parentheses
            return left, terms, effects
        case [left, ast.expr() as right]:
            return left, right, None
    raise FormulaSyntaxError


def _list_summands(node: ast.expr) -> list[ast.expr]:
    """Return the operands of the sum `node`, in order."""
    summands, pending = [], [node]
    while pending:
        match pending.pop():
            case ast.BinOp(left, ast.Add(), right):
                pending += right, left
            case summand:
                summands.append(summand)
    return summands


def _reject_instruments(
    tree: FormulaSyntaxTree, regressors: list[ast.expr], fixed_effects: list[ast.expr]
) -> None:
    """Raise `OptionError` for the syntax of R's `ivreg`, as in `y ~ a + b | z + b`.

    There the exogenous regressors are repeated after the `|`, beside an instrument.
    """

    def format_summand(node: ast.expr) -> str:
        def resolve_placeholder(match: re.Match[str]) -> str:
            text = tree.texts[match[0]]
            return match_name(text, column_names) or text

        return re.sub(r"\bname\d+\b", resolve_placeholder, ast.unparse(node))

    column_names = dict.fromkeys(tree.table.column_names)
    left, right = (list(map(format_summand, nodes)) for nodes in (regressors, fixed_effects))
    repeated = [text for text in dict.fromkeys(right) if text in left]
    if repeated and set(left) - set(right) and set(right) - set(left):
        raise OptionError(
            "The formula has {terms} on both sides of |, which is how ivreg lists instruments. "
            "Here | absorbs fixed effects, and instrumental variables are not supported. To "
            "absorb a column, name it only after |.",
            code="instrumental_variables_syntax",
            terms=format_list(map(quote_text, repeated)),
        )


def _parse_absorbed_column(tree: FormulaSyntaxTree, node: ast.expr) -> str:
    """Return the column of `node`, which is `name` or `C(name)`."""
    match node:
        case (ast.Name() as column_node) | ast.Call(ast.Name("C"), [column_node], []):
            if isinstance(name := tree.parse_expression(column_node), str):
                return name
    raise OptionError(
        "A formula can have only a sum of columns after |. To absorb the interaction of two "
        "columns, first combine them into one column.",
        code="invalid_absorbed_term",
    )


class _FormulaParser:
    """Expands the syntax tree of one formula, accumulating the fields of its `Formula`."""

    def __init__(
        self,
        tree: FormulaSyntaxTree,
        left: ast.expr | None,
        default_target: str,
        available_columns: Collection[str],
    ) -> None:
        self.tree = tree
        self.has_intercept = True
        if left is None:
            self.response = Response(target=default_target)
        else:
            self.response = self._parse_response(left)
        target_columns = self.response.target_columns
        self.dot_columns = [name for name in available_columns if name not in target_columns]
        self.removed_term_specs: list[FactorSpecs] = []
        self.baselines: dict[str, str] = {}
        self.polynomials: dict[Expression, int] = {}

    def build_formula(self, right: ast.expr) -> Formula:
        """Parse the right side, and return the complete formula."""
        terms = self._parse_sum(right)
        if not all(factor.columns for factor in chain(*terms)):
            raise FormulaSyntaxError
        included_columns = set(self.dot_columns)
        if DOT_PLACEHOLDER not in terms:
            included_columns &= {name for term in terms for name in iter_term_columns(term)}
        return Formula(
            response=self.response,
            has_intercept=self.has_intercept,
            term_specs=terms,
            removed_term_specs=self.removed_term_specs,
            implicit_columns=frozenset(included_columns - self.tree.referenced_columns),
            baselines=self.baselines,
            polynomials=self.polynomials,
        )

    def _parse_response(self, node: ast.expr) -> Response:
        """Parse the left side, `target` or `transform(target ± shift)`."""
        target = self.tree.parse_unscaled_expression(node, allows_level_tests=True)
        transform = None
        shift = 0.0
        if isinstance(target, tuple) and target[0] in INVERSE_TRANSFORMS:
            transform, target = target
            match target:
                case ("+", str(column), float(number)) | ("+", float(number), str(column)):
                    target, shift = column, number
                case ("-", str(column), float(number)):
                    target, shift = column, -number
        elif not find_column_names(target) or _get_function_name(node) in FUNCTIONS:
            raise OptionError(
                "Left of ~ there must be a column or I( ), alone or inside one of {functions}.",
                code="invalid_formula_target",
                functions=format_list(INVERSE_TRANSFORMS),
            )
        if not find_column_names(target):
            raise FormulaSyntaxError
        return Response(
            target=format_expression(target, omit_parentheses=True),
            derived=None if isinstance(target, str) else target,
            transform=transform,
            shift=shift,
        )

    def _parse_sum(self, node: ast.expr) -> list[FactorSpecs]:
        """Return the terms of a sum in order, recording any intercept, offset or removed term."""
        signed_summands: list[tuple[bool, ast.expr]] = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            signed_summands.append((isinstance(node.op, ast.Add), node.right))
            node = node.left
        signed_summands.append((True, node))
        terms: list[FactorSpecs] = []
        for is_added, summand in reversed(signed_summands):
            if isinstance(summand, ast.UnaryOp) and isinstance(summand.op, ast.USub):
                is_added = not is_added
                summand = summand.operand
            if isinstance(summand, ast.Constant) and summand.value in (0, 1):
                self.has_intercept = is_added == bool(summand.value)
            elif is_added and _get_function_name(summand) == "offset":
                self._add_offset(summand)
            elif is_added:
                terms += self._parse_summand(summand)
            else:
                removed_terms = self._parse_summand(summand)
                self.removed_term_specs += removed_terms
                terms = [term for term in terms if set(term) not in map(set, removed_terms)]
        return _deduplicate_terms(terms)

    def _add_offset(self, call: ast.expr) -> None:
        """Add the argument of the `offset` function `call` to the response's offset."""
        offset = self.tree.parse_unscaled_expression(self.tree.get_sole_argument(call))
        if not find_column_names(offset):
            raise FormulaSyntaxError
        if self.response.offset is not None:
            offset = ("+", self.response.offset, offset)
        self.response = replace(self.response, offset=offset)

    def _parse_summand(self, node: ast.expr) -> list[FactorSpecs]:
        """Return the terms that `node` expands to, such as a, b and a:b for `a * b`."""
        match node:
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self._parse_sum(node)
            case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
                left_terms = self._expand_dot(self._parse_summand(left))
                right_terms = self._expand_dot(self._parse_summand(right))
                if isinstance(operator, ast.Div):  # `right` is nested within `left`
                    nested_terms = _build_interactions([tuple(chain(*left_terms))], right_terms)
                    return _deduplicate_terms([*left_terms, *nested_terms])
                interactions = _build_interactions(left_terms, right_terms)
                return _deduplicate_terms([*left_terms, *right_terms, *interactions])
            case ast.BinOp(op=ast.Pow()):
                return self._parse_interaction_chain(node)
            case ast.Constant(value) if value is ...:
                return [DOT_PLACEHOLDER]
            case ast.Call(ast.Name("poly")):
                return self._parse_polynomial(node)
            case ast.Name() | ast.Call() | ast.Compare() | ast.Subscript():
                return [(self._parse_factor(node),)]
            case ast.BoolOp():
                raise OptionError(
                    "A formula cannot use | or & between terms. For an effect of each group, "
                    "add C(group). Put a condition inside I( ).",
                    code="boolean_operator_between_terms",
                )
        raise FormulaSyntaxError

    def _parse_factor(self, node: ast.expr) -> FactorSpec:
        """Parse a category, spline, cut, level comparison or numeric expression."""
        match node:
            case ast.Call(ast.Name("C" | "relevel")):
                category, baseline = calls.parse_category_call(self.tree, node)
                if baseline is not None:
                    self.baselines[category.column] = baseline
                return category
            case ast.Call(ast.Name("bs" | "ns" as name)):
                return calls.parse_spline_call(self.tree, node, is_natural=name == "ns")
            case ast.Call(ast.Name("cut")):
                return calls.parse_cut_call(self.tree, node)
        match self.tree.parse_condition(node):
            case test if is_level_test(test):
                return LevelComparison.from_test(test)
            case ("^", base, float(exponent)):
                return _build_power(base, exponent)
            case expression:
                return _build_power(expression, 1)

    def _parse_polynomial(self, node: ast.expr) -> list[FactorSpecs]:
        """Return one term for each power in a call of `poly`."""
        arguments = self.tree.bind_arguments(node, "x", "degree", keyword_only=["raw"])
        if "raw" in arguments and not self.tree.parse_number(arguments["raw"]):
            raise OptionError(
                "A formula cannot use orthogonal polynomials. Raw powers give the same fit: "
                "write raw=TRUE.",
                code="orthogonal_polynomial",
            )
        base = self.tree.parse_expression(arguments["x"])
        degree = 1
        if "degree" in arguments:
            degree = _validate_degree(self.tree.parse_number(arguments["degree"]))
        self.polynomials[base] = max(degree, self.polynomials.get(base, 1))
        return [(_build_power(base, exponent),) for exponent in range(1, degree + 1)]

    def _expand_dot(self, terms: list[FactorSpecs]) -> list[FactorSpecs]:
        """Return `terms` with `.` replaced by one term per column, for use in interactions."""
        if DOT_PLACEHOLDER not in terms:
            return terms
        column_terms: list[FactorSpecs] = [(Power(name),) for name in self.dot_columns]
        column_terms = [term for term in column_terms if term not in self.removed_term_specs]
        expanded_terms = []
        for term in terms:
            expanded_terms += column_terms if term == DOT_PLACEHOLDER else [term]
        return _deduplicate_terms(expanded_terms)

    def _parse_interaction_chain(self, node: ast.expr) -> list[FactorSpecs]:
        """Return the terms of a chain such as `a : b ^ 2 : c`.

        Both operators are parsed as `**`. A number is therefore taken as the exponent of the
        previous operand, and any other operand as part of the interaction.
        """
        operands = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            operands.append(node.left)
            node = node.right
        operands.append(node)
        term_groups: list[list[FactorSpecs]] = []
        follows_dot = False
        for operand in operands:
            is_number = isinstance(getattr(operand, "value", None), float)
            if term_groups and (is_number or isinstance(operand, ast.UnaryOp)):
                # `.^2` means interactions, never a square, even if `.` is a single column.
                if len(term_groups[-1]) > 1 or not follows_dot:
                    exponent = self.tree.parse_number(operand)
                    term_groups[-1] = _expand_power(term_groups[-1], exponent)
            else:
                terms = self._parse_summand(operand)
                follows_dot = DOT_PLACEHOLDER in terms
                term_groups.append(self._expand_dot(terms))
        interactions = term_groups[0]
        for terms in term_groups[1:]:
            interactions = _build_interactions(interactions, terms)
        return interactions


def _get_function_name(node: ast.expr) -> str | None:
    """Return the name of the function that `node` calls, or None if it is not such a call."""
    match node:
        case ast.Call(ast.Name(name)):
            return name
    return None


def _validate_degree(value: float) -> int:
    return calls.validate_integer_argument(value, _("A degree"), 1, MAX_DEGREE)


def _build_power(base: Expression, exponent: float) -> Power:
    """Return `base ^ exponent`. An exponent that `Power` cannot hold moves into the base."""
    if float(exponent).is_integer() and 1 <= exponent <= MAX_DEGREE:
        return Power(base, int(exponent))
    return Power(("^", base, exponent))


def _expand_power(terms: list[FactorSpecs], exponent: float) -> list[FactorSpecs]:
    """Raise one numeric term to `exponent` or, as in R, cross several up to that order."""
    match terms:
        case [(Power(base, inner_exponent, _),)]:
            return [(_build_power(base, inner_exponent * exponent),)]
        case [_]:
            raise FormulaSyntaxError
    expanded_terms = list(terms)
    for order in range(2, _validate_degree(exponent) + 1):
        for combination in combinations(terms, order):
            expanded_terms.append(tuple(dict.fromkeys(chain(*combination))))
            _validate_term_count(len(expanded_terms))
    return _deduplicate_terms(expanded_terms)


def _build_interactions(
    left_terms: list[FactorSpecs], right_terms: list[FactorSpecs]
) -> list[FactorSpecs]:
    """Return the distinct pairwise interactions. A factor on both sides occurs once in each."""
    _validate_term_count(len(left_terms) * len(right_terms))
    pairs = product(left_terms, right_terms)
    return _deduplicate_terms([tuple(dict.fromkeys((*left, *right))) for left, right in pairs])


def _deduplicate_terms(terms: list[FactorSpecs]) -> list[FactorSpecs]:
    """Keep the first occurrence of each term, ignoring the order of its factors."""
    unique_terms: dict[frozenset[FactorSpec], FactorSpecs] = {}
    for term in terms:
        unique_terms.setdefault(frozenset(term), term)
    _validate_term_count(len(unique_terms))
    return list(unique_terms.values())


def _validate_term_count(term_count: int) -> None:
    if term_count > MAX_FORMULA_TERMS:
        raise OptionError(
            "The formula has over {max_count:,} terms. Use fewer interactions.",
            code="too_many_terms",
            max_count=MAX_FORMULA_TERMS,
        )
