"""Formula syntax: the terms that a formula expands to, and the errors for invalid ones."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import raises_error

import slopewise as sw

NAMES = ["a", "b.c", "floor area", "面积", "Age (day)", "x-1", "2015", "log", "y"]
TABLE = dict(zip(NAMES, np.random.default_rng(0).uniform(1, 2, (len(NAMES), 30)), strict=True))
TABLE["g"] = ["p", "q", "r"] * 10


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ b.c + floor area + 面积", ["b.c", "floor area", "面积"]),
        (
            "y ~ log(Floor  Area):g + a",
            ["log(floor area):g[p]", "log(floor area):g[q]", "log(floor area):g[r]", "a"],
        ),
        ("y ~ Age (day) + x-1 + `2015`", ["Age (day)", "x-1", "2015"]),
        ("y ~ Q('floor area') + np.log(log)", ["floor area", "log(log)"]),
        ("2015 ~ a ** 2 + I(a^3) + a^-1", ["a^2", "a^3", "(a ^ -1)"]),
        ("y ～ 面积 * g", ["面积", "g[T.q]", "g[T.r]", "面积:g[T.q]", "面积:g[T.r]"]),
        ("~ a + a + a:a", ["a"]),
        ("y ~ g / a", ["g[T.q]", "g[T.r]", "g[p]:a", "g[q]:a", "g[r]:a"]),
        ("y ~ C(g, Treatment(reference='Q'))", ["g[T.p]", "g[T.r]"]),
        ("y ~ I(a > 1.5) + I('p' != g)", ["(a > 1.5)", '(g != "p")']),
        ("y ~ scale(a) + cos(np.pi * a)", ["scale(a)", "cos(pi * a)"]),
        (
            "y ~ cut(a, [0, 1.5, Inf]) + ns(log, 2)",
            ["cut(a)[T.(1.5, inf]]", "ns(log)[1]", "ns(log)[2]"],
        ),
    ],
)
def test_formula_expands_to_terms(formula, terms):
    target = "y" if formula.startswith("~") else None
    assert list(sw.fit(TABLE, target, formula=formula).coefficients) == terms


@pytest.mark.parametrize(
    ("formula", "code", "details"),
    [
        ("y ~ aa", "column_not_found", {"suggestion": "a"}),
        ("y ~ open('x')", "unknown_formula_function", {"function": "open"}),
        ("y ~ s(a)", "unknown_formula_function", {"function": "s"}),
        ("y ~ a +* b.c", "invalid_formula", {"text": "y ~ a +* b.c"}),
        pytest.param("y ~ " + "(" * 5_000, "invalid_formula", {}, id="deeply nested"),
        pytest.param("y ~ a" + "+a" * 10_000, "formula_too_long", {"length": 20_005}, id="long"),
        ("y ~ a %in% g", "unsupported_formula_syntax", {"syntax": "%in%"}),
        ("y ~ d$a", "unsupported_formula_syntax", {"syntax": "$"}),
        ("y ~ a + (1 | g)", "boolean_operator_between_terms", {}),
        ("y ~ a | g:log", "invalid_absorbed_term", {}),
        ("y ~ a[1]", "formula_subscript", {}),
        ("y ~ C(g, Sum)", "unsupported_contrast", {"contrast": "Sum"}),
        ("y ~ C(a + 1)", "arithmetic_in_category", {}),
        (
            "y ~ cut(a, 3, labels=FALSE)",
            "unknown_formula_argument",
            {"argument": "labels", "function": "cut"},
        ),
        ("y ~ poly(a, 2, raw=FALSE)", "orthogonal_polynomial", {}),
        ("y ~ poly(a, log, degree=2)", "too_many_formula_arguments", {"function": "poly"}),
        ("y ~ scale(exp(100 * a))", "value_out_of_range", {}),
        ("y ~ log(bs(a))", "nested_formula_function", {"function": "bs"}),
        ("y ~ bs(scale(a))", "misplaced_scale", {}),
        ("y ~ I((g == 'p') * a)", "level_comparison_in_arithmetic", {}),
        ("y ~ bs(a, df=2)", "invalid_formula_argument", {"argument": "df", "minimum": 3}),
        ("y ~ bs(a, knots=Inf)", "knot_out_of_range", {"value": np.inf}),
        ("y ~ ns(a, Boundary.knots=c(2, 1))", "invalid_boundary_knots", {"values": "2, 1"}),
        ("y ~ cut(a, c(1, 2))", "invalid_cut", {"count": 1}),
        ("y ~ cut(a, c(1.2, 1.5, 3))", "value_outside_breaks", {"name": "cut(a)"}),
        ("y ~ log(a - 1.5)", "undefined_expression", {"name": "log(a - 1.5)"}),
        (
            "y ~ relevel(g, ref='z')",
            "level_not_found",
            {"level": "z", "column": "g", "levels": ["p", "q", "r"]},
        ),
        ("y ~ I(g == 'z')", "level_not_found", {"level": "z"}),
        ("y ~ a + offset(y)", "target_is_feature", {"name": "y"}),
        ("y ~ a + log(y)", "target_is_feature", {"name": "y"}),
        ("y ~ log(g)", "categorical_arithmetic", {"name": "g"}),
        ("exp(y) ~ a", "invalid_formula_target", {}),
    ],
)
def test_invalid_formula_raises_error(formula, code, details):
    with raises_error(code, **details):
        sw.fit(TABLE, formula=formula)


TOKENS = [*NAMES, *"g+-*:^/().,`'~01", "**", "2", "1e999", "log(", "C(", "I(", "poly(", "exp(", " "]
TOKENS += [*"<=|&![])))", "==", "bs(", "ns(", "cut(", "scale(", "offset(", "df=", "c(", "pi", ",3)"]


@pytest.mark.slow
@settings(max_examples=400)
@given(st.lists(st.sampled_from(TOKENS), max_size=8))
def test_arbitrary_formula_gives_finite_fit_or_slopewise_error(tokens):
    with contextlib.suppress(sw.SlopewiseError):
        fit = sw.fit(TABLE, formula="y ~ " + "".join(tokens))
        assert np.isfinite([fit.intercept, *fit.coefficients.values()]).all()
