"""Parsing of the formula functions that define a factor: categories, splines and cuts."""

import ast
import math

from slopewise.errors import OptionError
from slopewise.formula.syntax import FormulaSyntaxError, FormulaSyntaxTree
from slopewise.formula.terms.category import CategorySpec
from slopewise.formula.terms.cut import MAX_INTERVALS, CutSpec
from slopewise.formula.terms.spline import MAX_KNOTS, MAX_SPLINE_DEGREE, SplineSpec


def validate_integer_argument(value: float, name: str, minimum: int, maximum: int) -> int:
    """Return the argument `name` as an int. Raises `OptionError` if `value` is out of range."""
    if not (value.is_integer() and minimum <= value <= maximum):
        raise OptionError(
            "{argument} must be an integer from {minimum} to {maximum:,}; got {value:g}.",
            code="invalid_formula_argument",
            argument=name,
            minimum=minimum,
            maximum=maximum,
            value=value,
        )
    return int(value)


def parse_category_call(tree: FormulaSyntaxTree, node: ast.expr) -> tuple[CategorySpec, str | None]:
    """Parse `C(…)`, `relevel(…)` or a column name. Return the category and any baseline level."""
    match node:
        case ast.Call(ast.Name("relevel")):
            arguments = tree.bind_arguments(node, "x", "ref")
            if "ref" not in arguments:
                raise FormulaSyntaxError
            return parse_category_call(tree, arguments["x"])[0], tree.parse_level(arguments["ref"])
        case ast.Call(ast.Name("C")):
            arguments = tree.bind_arguments(node, "x", "contrast")
            category, baseline = parse_category_call(tree, arguments["x"])
            match arguments.get("contrast"):
                case ast.Call(ast.Name("Treatment"), args, keywords) as contrast:
                    if args or keywords:
                        baseline = tree.parse_level(tree.get_sole_argument(contrast, "reference"))
                case ast.expr() as contrast:
                    _validate_contrast_name(tree.parse_level(contrast))
            return category, baseline
    column = tree.parse_expression(node)
    if not isinstance(column, str):
        raise OptionError(
            "A formula cannot use arithmetic inside C( ) or factor( ). Use cut( ), or a "
            "comparison such as I(x > 10).",
            code="arithmetic_in_category",
        )
    return CategorySpec(column), None


def _validate_contrast_name(name: str) -> None:
    if name not in ("Treatment", "contr.treatment"):
        raise OptionError(
            "A formula cannot use the contrast {contrast}. Only treatment coding is supported, "
            'as in C(g, Treatment("a")).',
            code="unsupported_contrast",
            contrast=name,
        )


def parse_spline_call(tree: FormulaSyntaxTree, node: ast.expr, is_natural: bool) -> SplineSpec:
    """Parse a call of `ns` if `is_natural`, or else of `bs`. `knots` takes precedence over `df`."""
    parameters = ("x", "df", "knots") if is_natural else ("x", "df", "knots", "degree")
    arguments = tree.bind_arguments(node, *parameters, keyword_only=["boundary_knots"])
    degree = 3
    if "degree" in arguments:
        value = tree.parse_number(arguments["degree"])
        degree = validate_integer_argument(value, "degree", 1, MAX_SPLINE_DEGREE)
    inner_knots = tree.parse_number_list(arguments["knots"]) if "knots" in arguments else ()
    boundary_knots = None
    if "boundary_knots" in arguments:
        boundary_knots = tree.parse_number_list(arguments["boundary_knots"])
    _validate_knots(inner_knots, boundary_knots)

    knots: tuple[float, ...] | int = inner_knots
    if "df" in arguments and not inner_knots:
        min_df = 1 if is_natural else degree
        value = tree.parse_number(arguments["df"])
        knots = validate_integer_argument(value, "df", min_df, min_df + MAX_KNOTS) - min_df
    base = tree.parse_unscaled_expression(arguments["x"])
    return SplineSpec(base, degree, is_natural, knots, boundary_knots)


def _validate_knots(
    inner_knots: tuple[float, ...], boundary_knots: tuple[float, ...] | None
) -> None:
    """Raise `OptionError` if the knots are too many or too large, or the boundary is invalid."""
    if len(inner_knots) > MAX_KNOTS:
        raise OptionError(
            "A spline takes at most {max_count} knots; got {count:,}.",
            code="too_many_knots",
            max_count=MAX_KNOTS,
            count=len(inner_knots),
        )
    for knot in (*inner_knots, *(boundary_knots or ())):
        if not abs(knot) < 1e70:
            raise OptionError(
                "A spline's knots must be between -1e70 and 1e70; got {value:g}.",
                code="knot_out_of_range",
                value=knot,
            )
    if boundary_knots is None:
        return
    if len(boundary_knots) != 2 or boundary_knots[0] >= boundary_knots[1]:
        raise OptionError(
            "Boundary.knots must be two increasing values, such as c(0, 100); got c({values}).",
            code="invalid_boundary_knots",
            values=", ".join(f"{knot:g}" for knot in boundary_knots),
        )


def parse_cut_call(tree: FormulaSyntaxTree, node: ast.expr) -> CutSpec:
    """Parse a call of `cut`, whose `breaks` are the breakpoints or the number of intervals."""
    arguments = tree.bind_arguments(node, "x", "breaks", keyword_only=["right"])
    breaks = tree.parse_number_list(arguments["breaks"]) if "breaks" in arguments else ()
    base = tree.parse_unscaled_expression(arguments["x"])
    is_right_closed = "right" not in arguments or bool(tree.parse_number(arguments["right"]))
    if len(breaks) == 1 and math.isfinite(breaks[0]):
        interval_count = validate_integer_argument(breaks[0], "breaks", 2, MAX_INTERVALS)
        return CutSpec(base, is_right_closed, interval_count)
    interval_count = max(len(set(breaks)) - 1, 0)
    if not 2 <= interval_count <= MAX_INTERVALS:
        raise OptionError(
            "cut( ) needs from 2 to {max_count:,} intervals; got {count:,}. Write cut(x, 4) or "
            "cut(x, c(0, 18, 65, Inf)).",
            code="invalid_cut",
            max_count=MAX_INTERVALS,
            count=interval_count,
        )
    return CutSpec(base, is_right_closed, breaks)
