"""Splines at the edges of R's conventions. The expected values are from `lm` in R 4.5.3."""

import numpy as np
import pytest
from pytest import approx
from support import find_messages, get_intercept_and_coefficients

import slopewise as sw
from slopewise.formula.terms.factor import FactorInputs
from slopewise.formula.terms.spline import SplineBasisFunction

EVEN_ROWS = {"x": np.arange(1.0, 13), "y": [3.0, 5, 6, 8, 7, 5, 4, 4, 6, 9, 11, 10]}
TIED_ROWS = {
    "x": np.r_[np.zeros(8), 1:9],
    "y": [2.0, 3.1, 2.4, 2.9, 2.2, 3.3, 2.6, 2.8, 5, 6.9, 7.4, 6.1, 4.4, 3.9, 5.2, 8],
}
MIRRORED_ROWS = TIED_ROWS | {"x": -TIED_ROWS["x"]}


def make_rows(x):
    return {"x": np.asarray(x, float), "y": np.sin(x) + np.arange(len(x)) % 3}


@pytest.mark.parametrize(
    ("rows", "term", "r2", "coefficients"),
    [
        (
            EVEN_ROWS,
            "ns(x, df=3, Boundary.knots=c(3,10))",
            0.83526885,
            [5.767868, -3.810532, 2.200885, 0.4492318],
        ),
        (
            EVEN_ROWS,
            "bs(x, df=5, Boundary.knots=c(3,10))",
            0.98463928,
            [6.502771, 0.94979, 1.48207, -5.712627, 0.4380647, 2.547935],
        ),
        (TIED_ROWS, "ns(x, df=3)", 0.79904326, [2.614817, -0.7146254, 7.571254, 1.15198]),
        (
            TIED_ROWS,
            "bs(x, df=5)",
            0.96967643,
            [2.6625, -1.8698, 4.217132, 6.434258, -2.528545, 5.475089],
        ),
        (
            TIED_ROWS,
            "ns(x, df=5)",
            0.96945115,
            [2.6625, -1.690673, 9.673114, -5.58808, 13.57349, -2.115993],
        ),
        (MIRRORED_ROWS, "ns(x, df=3)", 0.79904326, [6.608162, 2.027634, -5.631529, -1.967527]),
        (
            MIRRORED_ROWS,
            "bs(x, df=3, degree=1)",
            0.71544757,
            [5.717241, 0.4103448, -0.3681034, -3.054741],
        ),
        (
            TIED_ROWS,
            "ns(x, df=3, Boundary.knots=c(0,6))",
            0.71854280,
            [2.654851, 1.740729, 6.099895, 1.477733],
        ),
        (
            TIED_ROWS,
            "ns(x, df=3, Boundary.knots=c(-1,9))",
            0.80634446,
            [-5.123773, 3.516571, 22.78825, 5.576138],
        ),
        (
            make_rows(np.arange(33) ** 2 / 10),
            "ns(x, df=3)",
            0.10004462,
            [1.1121, -0.8994804, 0.4541578, 1.09557],
        ),
        (
            make_rows(np.maximum(np.arange(26) - 15, 0)),
            "ns(x, df=5)",
            0.09583052,
            [0.9375, 2.093201, -0.5576648, 0.1485658, 0.2381559],
        ),
    ],
)
def test_spline_matches_r(rows, term, r2, coefficients):
    fit = sw.fit(rows, f"y ~ {term}")
    assert fit.r2 == approx(r2, abs=1e-8)
    assert get_intercept_and_coefficients(fit) == approx(coefficients, rel=1e-6)


def test_streamed_knots_come_from_rows_within_boundary(tmp_path, set_thresholds):
    set_thresholds(max_sorted_values=2)
    path = tmp_path / "rows.csv"
    path.write_text(
        "x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(*EVEN_ROWS.values(), strict=True))
    )
    assert sw.fit(path, "y ~ ns(x, df=3, Boundary.knots=c(3,10))").r2 == approx(0.83526885)


@pytest.mark.parametrize("term", ["ns(x, df=3)", "ns(x, df=3, Boundary.knots=c(20, 30))"])
def test_natural_spline_without_inner_knot_is_line_with_note(term):
    rows = make_rows(np.r_[np.zeros(20), 1:9])
    fit = sw.fit(rows, f"y ~ {term}")
    assert fit.r2 == approx(np.corrcoef(rows["x"], rows["y"])[0, 1] ** 2)
    assert len(fit.coefficients) == 1 and find_messages(fit.notes, "spline_knots")


def test_stored_knots_keep_their_basis():
    """Rounding rotates the basis of these knots, and saved coefficients refer to that rotation."""
    knots = (0.0, 0.3083333333333331, 2.466666666666665, 9.6)
    inputs = FactorInputs({"x": np.array([5.0])}, {}, {}, {}, {})
    basis = [SplineBasisFunction("x", 3, True, knots, number) for number in (1, 2, 3)]
    values = np.concatenate([function.compute_values(inputs) for function in basis])
    assert values == approx([0.5362327578, 0.1417629479, 0.169030823])
