"""Chinese messages use the terms of Chinese textbooks."""

import numpy as np
import pytest

import slopewise as sw
from slopewise.i18n import _, use_locale
from slopewise.plotting.charts.fit import build_main_fit_panel
from slopewise.plotting.charts.plot_data import PlotData


@pytest.mark.parametrize(
    ("template", "expected_term"),
    [
        ("Full batch", "批量梯度下降"),
        ("Minibatch ({count} rows)", "小批量"),
        ("Stochastic (1 row)", "随机梯度下降"),
        ("excess loss", "与最小损失之差"),
        ("range accuracy", "准确率（1 − MAE/极差）"),
        (
            "Plain descent steps along the negative gradient, and ignores earlier steps.",
            "负梯度方向",
        ),
        ("{wrong_sign_terms} has the wrong sign.", "符号与最优解相反"),
    ],
)
def test_translation_uses_textbook_term(template, expected_term):
    with use_locale("zh"):
        assert expected_term in _(template)


@pytest.mark.parametrize(
    ("formula", "expected_label"), [("y ~ a + b", "在平面上方"), ("y ~ a * b", "在曲面上方")]
)
def test_3d_legend_distinguishes_plane_from_curved_surface(formula, expected_label):
    a, b, y = np.random.default_rng(0).normal(size=(3, 30))
    fit = sw.fit({"a": a, "b": b, "y": y}, formula=formula)
    with use_locale("zh"):
        assert build_main_fit_panel(PlotData(fit._result)).legend[0].label == expected_label
