"""The claims of headlines, captions and notes, against independent computations."""

import numpy as np
import pytest

import slopewise as sw
from slopewise.plotting.charts import catalog
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.reporting.html import render_report
from slopewise.reporting.html.overview import build_report_header


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_figure_spec(fit, name):
    return catalog.build_figure_spec(PlotData(fit._result), name)


def test_headline_error_is_mean_absolute_error(rng):
    x = rng.normal(size=200)
    y = x + rng.lognormal(sigma=1.5, size=200)
    fit = sw.fit(x[:150], y[:150], test=(x[150:], y[150:]))
    errors = np.abs(y - np.polyval(np.polyfit(x[:150], y[:150], 1), x))
    header = build_report_header(fit._result)
    metrics = {label: value for value, label in header.metrics}
    for label, rows in [
        ("average error", slice(150)),
        ("average error on unseen rows", slice(150, None)),
    ]:
        assert metrics[label] == f"{errors[rows].mean():.3g}"
        assert f"by {metrics[label]} on average" in header.accuracy_description


def test_report_of_all_rows_does_not_call_them_a_sample(rng):
    fit = sw.fit(rng.normal(size=37), rng.normal(size=37), solver="exact")
    html = render_report(fit._result, fit._read_options)
    assert "holds rows of the table, as the points of its figures: all 37 training rows" in html


def test_averaged_effect_on_log_target_is_geometric_mean_ratio_of_medians(rng):
    a, b, g = rng.normal(size=200), rng.normal(size=200), rng.integers(0, 2, 200)
    y = np.exp(g * (2 + 0.3 * a + 0.5 * b) + 0.1 * rng.normal(size=200))
    fit = sw.fit({"a": a, "b": b, "g": g, "y": y}, "log(y) ~ g * a + g * b")
    header = build_report_header(fit._result)
    assert all("the median of y is" in effect for effect in header.effects)
    assert "on average" not in " ".join(header.effects)
    assert "geometric mean" in header.effect_caveats


def test_lasso_figures_do_not_call_zeroed_features_strongest(rng):
    x = rng.normal(size=(200, 30))
    fit = sw.fit(x, x[:, :3].sum(axis=1) + 0.1 * rng.normal(size=200), lasso=0.2)
    expected_names = {name for name, value in fit.coefficients.items() if value}
    partial = build_figure_spec(fit, "partial")
    assert {panel.x.label for panel in partial.panels} == expected_names
    assert "the 3 strongest of 30 features" in partial.heading
    assert build_figure_spec(fit, "scatter").heading.endswith("against 12 of 30 features")


def test_only_feature_is_named_if_its_effect_is_unclear():
    fit = sw.fit({"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 2, 3, 1.2]}, "y")
    caveats = build_report_header(fit._result).effect_caveats
    assert caveats == "The effect of x does not stand out from zero."


def test_chinese_baselines_are_delimited(rng):
    columns = {"区域": ["徐汇区", "浦东"] * 20, "电梯": ["无", "无", "有", "有"] * 10}
    fit = sw.fit(columns | {"y": rng.normal(size=40)}, "y", lang="zh")
    assert "基准类别：“区域 = 徐汇区”和“电梯 = 无”。" in fit.notes


def test_model_table_notes_r2_on_different_scales(rng):
    columns = {"x": rng.normal(size=40), "y": rng.lognormal(size=40)}
    plain, logged = sw.fit(columns, "y ~ x"), sw.fit(columns, "log(y) ~ x")
    assert "R² cannot be compared" in str(sw.build_table(plain, logged))
    assert "R² cannot be compared" not in str(sw.build_table(logged, logged))


@pytest.mark.parametrize(
    ("curvature", "expected_degree"), [(0, 1), (5, 2)], ids=["line", "parabola"]
)
def test_degree_figure_marks_higher_degree_only_beyond_noise(curvature, expected_degree):
    rng = np.random.default_rng(2)
    x = rng.uniform(-2, 2, 50)
    fit = sw.fit(x, x + curvature * x**2 + rng.normal(size=50), test_size=0.2)
    [chart] = build_figure_spec(fit, "degrees").panels
    marks = {mark.label: mark for mark in chart.legend}
    assert marks["held out"].y.argmin() + 1 > expected_degree
    assert marks[f"no clear gain above degree {expected_degree}"].x == [expected_degree]
    assert "less than the noise in the loss of 10 held-out rows" in chart.caption
