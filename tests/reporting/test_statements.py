"""The statements of the report and the summary, on tables whose truth is known."""

import re

import numpy as np
import polars as pl
import pytest
from support import HOUSES_CSV, REPOSITORY_ROOT, require_public_dataset

import slopewise as sw
from slopewise.i18n import use_locale
from slopewise.plotting.charts import catalog
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.plotting.svg import find_truncated_labels
from slopewise.reporting.html.overview import build_report_header
from slopewise.reporting.html.sections import build_rows_section

ROW_COUNT = 600


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def build_header(fit):
    with use_locale(fit._lang):
        return build_report_header(fit._result)


def build_panels(fit, name):
    return catalog.build_figure_spec(PlotData(fit._result), name).panels


def parse_numbers(text):
    return [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", text)]


def make_panel(rng):
    """Return a panel in which `x` and `y` differ alike between firms, but are unrelated within."""
    firm, year = np.repeat(np.arange(60), 8), np.tile(np.arange(8), 60)
    size = rng.uniform(20, 60, 60)[firm]
    columns = {"x": size + rng.normal(size=480), "y": 2 * size + 3 * rng.normal(size=480)}
    return pl.DataFrame({"firm": firm, "year": year} | columns)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"lasso": "cv"}])
def test_category_with_many_levels_is_named_and_noise_is_not(rng, options):
    codes, level_means = rng.integers(0, 10, ROW_COUNT), 15.0 * np.arange(10)
    columns = {f"m{index}": rng.normal(size=ROW_COUNT) for index in range(12)}
    columns["store"] = np.array(list("ABCDEFGHIJ"))[codes]
    sales = level_means[codes] + 20 * rng.normal(size=ROW_COUNT)
    fit = sw.fit(columns | {"sales": sales}, "sales", **options)
    [effect] = build_header(fit).effects
    assert effect.startswith("With store J rather than A, sales is 1")
    assert "the terms of store" in fit.summary()
    assert build_panels(fit, "partial")[0].x.label == "store"


def test_interaction_gives_the_slope_in_each_group(rng):
    x, g = rng.normal(size=ROW_COUNT), rng.choice(["a", "b"], ROW_COUNT)
    y = np.where(g == "a", 3, -3) * x + rng.normal(size=ROW_COUNT)
    text = " ".join(build_header(sw.fit({"x": x, "g": g, "y": y}, "y ~ x * g")).effects)
    for level, direction in ("a", "higher"), ("b", "lower"):
        size = abs(np.polyfit(x[g == level], y[g == level], 1)[0])
        assert f"With x higher by 1, y is {size:.3g} {direction} where g is {level} (95%" in text


def test_partial_figure_has_a_line_for_each_group_of_an_interaction(rng):
    x, z, g = rng.normal(size=ROW_COUNT), rng.normal(size=ROW_COUNT), rng.integers(0, 2, ROW_COUNT)
    y = (3 - 6 * g) * x + z + 0.1 * rng.normal(size=ROW_COUNT)
    panels = build_panels(sw.fit({"x": x, "z": z, "g": g, "y": y}, "y ~ x * g + z"), "partial")
    [lines] = [panel.legend for panel in panels if panel.x.label == "x"]
    slopes = {line.label: np.polyfit(line.x, line.y, 1)[0] for line in lines}
    assert slopes == pytest.approx({"g = 0": 3, "g = 1": -3}, abs=0.05)


def test_spline_gives_its_peaks(rng):
    hour = rng.uniform(0, 24, ROW_COUNT)
    load = 80 * np.exp(-((hour - 7) ** 2) / 4) + 100 * np.exp(-((hour - 17) ** 2) / 4)
    table = {"hour": hour, "load": load + 10 * rng.normal(size=ROW_COUNT)}
    [effect] = build_header(sw.fit(table, "load ~ ns(hour, df=16)")).effects
    peaks = re.match("The fitted curve peaks at hour (.*), and dips", effect)[1]
    assert parse_numbers(peaks) == pytest.approx([7, 17], abs=0.4)


def test_stored_square_gives_one_effect_with_its_vertex(rng):
    exper, educ = rng.integers(1, 50, ROW_COUNT), rng.integers(8, 18, ROW_COUNT)
    lwage = 0.09 * educ + 0.04 * exper - 0.0007 * exper**2 + 0.3 * rng.normal(size=ROW_COUNT)
    fit = sw.fit({"educ": educ, "exper": exper, "expersq": exper**2, "lwage": lwage}, "lwage")
    header = build_header(fit)
    [effect] = [text for text in header.effects if "exper" in text]
    vertex = -fit.coefficients["exper"] / (2 * fit.coefficients["expersq"])
    assert f"peaks at exper {vertex:.3g}." in effect and "expersq" not in effect
    assert "expersq follows from exper" in header.effect_caveats
    curve = build_panels(fit, "partial")[1].marks[-1]
    assert curve.x[curve.y.argmax()] == pytest.approx(vertex, abs=0.5)


def test_discontinuity_gives_its_jump(rng):
    x = rng.uniform(-1, 1, ROW_COUNT)
    fit = sw.fit({"x": x, "y": x + 5 * (x > 0) + rng.normal(size=ROW_COUNT)}, "y ~ x * I(x > 0)")
    jump = fit.coefficients["(x > 0)"]
    assert build_header(fit).effects[0].startswith(f"Once x rises past 0, y is {jump:.3g} higher")


def test_indicator_of_one_value_is_compared_with_its_neighbors(rng):
    k = rng.integers(0, 3, ROW_COUNT)
    fit = sw.fit({"k": k, "y": 5 * (k == 1) + rng.normal(size=ROW_COUNT)}, "y ~ k + I(k == 1)")
    [effect] = build_header(fit).effects
    assert re.match(
        r"With k 1 rather than 0, y is \S+ higher.* 2 rather than 1, y is \S+ lo", effect
    )


def test_absorbed_main_effects_leave_the_difference_in_differences(rng):
    panel = make_panel(rng).with_columns(treated=(pl.col.firm < 30) * 1, post=(pl.col.year > 3) * 1)
    panel = panel.with_columns(y=pl.col.y + 4 * pl.col.treated * pl.col.post)
    fit = sw.fit(panel, "y ~ treated * post | firm + year")
    [effect] = build_header(fit).effects
    assert effect.startswith(
        "Where post is 1 rather than 0, the effect on y of treated going from 0 to 1 is "
        f"{fit.coefficients['treated:post']:.3g} higher"
    )


@pytest.mark.filterwarnings("ignore::slopewise.ConvergenceWarning")
def test_zero_slopes_of_untrained_model_are_not_called_inestimable():
    header = build_header(sw.fit(HOUSES_CSV, "price", iterations=0))
    assert not header.effects and "cannot separate" not in header.effect_caveats


def test_absorbed_fit_shows_within_variation_and_states_share_of_effects(rng):
    panel = make_panel(rng)
    fit = sw.fit(panel, "y ~ x | firm + year")
    points = next(mark for mark in build_panels(fit, "partial")[0].marks if mark.style == "dots")
    for name, values in ("x", points.x), ("y", points.y):
        column = pl.col(name)
        within = (
            column - column.mean().over("firm") - column.mean().over("year") + 2 * column.mean()
        )
        np.testing.assert_allclose(values, panel.select(within).to_series())
    predicted = build_panels(fit, "predicted")[0].marks[0]
    assert np.corrcoef(predicted.x, predicted.y)[0, 1] ** 2 == pytest.approx(fit.within_r2)
    share = sw.fit(panel, "y ~ C(firm) + C(year)").r2
    for text in build_header(fit).accuracy_description, " ".join(fit.summary().split()):
        assert f"The effects of firm and year alone explain {share:.1%}" in text


def test_chart_in_target_units_has_r2_in_target_units():
    fit = sw.fit(REPOSITORY_ROOT / "examples" / "rents.csv", "log(Rent) ~ .")
    points = build_panels(fit, "predicted")[0].marks[0]
    r2 = 1 - np.mean((points.x - points.y) ** 2) / points.x.var()
    assert points.label == f"fit, R² {r2:.4g}" and abs(r2 - fit.r2) > 0.01


def test_predictions_of_transformed_target_are_called_medians():
    fit = sw.fit(HOUSES_CSV, "log(price) ~ area", predict={"area": 1500})
    assert "Predictions of price are medians" in fit.summary()
    assert "predicts median of price = " in fit.summary()
    assert "95% for the median" in [mark.label for mark in build_panels(fit, "fit")[0].marks]
    assert "median" not in sw.fit(HOUSES_CSV, "price ~ area").summary()


def test_long_table_keeps_formula_order_and_folds_categories(rng):
    level_counts = {"event_time": 11, "state": 50, "year": 45}
    table = {name: rng.integers(0, count, ROW_COUNT) for name, count in level_counts.items()}
    table["y"] = table["state"] + rng.normal(size=ROW_COUNT)
    summary = sw.fit(table, "y ~ C(event_time) + C(state) + C(year)").summary()
    names = re.findall(r"^  (\w+)\[", summary, re.MULTILINE)
    assert names == ["event_time"] * 10 + ["state"] * 3 + ["year"] * 3
    assert "… 46 more of state" in summary and "… 41 more of year" in summary


@pytest.mark.parametrize("options", [{}, {"robust": True}])
def test_close_enough_descent_has_standard_errors_of_optimum(options):
    options = {"features": "area", **options}
    fit = sw.fit(HOUSES_CSV, "price", learning_rate=0.01, iterations=1_000, **options)
    assert fit.verdict.code == "descent_within_tolerance"
    assert fit.standard_errors == sw.fit(HOUSES_CSV, "price", **options).standard_errors
    assert "The standard errors are those of the optimum." in fit.summary()


def test_happiness_lab_has_standard_errors():
    path = require_public_dataset("lessons/world-happiness-report-2017.csv")
    name = "Economy..GDP.per.Capita."
    fit = sw.fit(path, "Happiness.Score", features=name, learning_rate=0.01, iterations=1_000)
    assert fit.standard_errors[name] == pytest.approx(0.1267, abs=5e-5)


def test_chinese_report_has_whole_levels_and_quoted_names(rng):
    districts = [
        city + name for city in ("北京市", "上海市") for name in ("朝阳区", "徐汇区", "天河区")
    ]
    table = {"所在地区": rng.choice(districts, 200), "是否有电梯": rng.choice(["无", "有"], 200)}
    table["租金"] = 500 * (table["是否有电梯"] == "有") + rng.normal(size=200)
    fit = sw.fit(table, "租金", lang="zh")
    assert build_header(fit).effects[0].startswith("“是否有电梯”为“有”时，与“无”相比，“租金”高 500")
    panels = [*build_panels(fit, "partial"), *build_panels(fit, "scatter")]
    assert not any(map(find_truncated_labels, panels))
    assert panels[1].y.category_labels == tuple(sorted(districts, reverse=True))


def test_privacy_notice_counts_held_out_rows():
    fit = sw.fit(HOUSES_CSV, "price", test_size=0.2)
    notice = build_rows_section(PlotData(fit._result)).blocks[-1]["text"]
    assert "all 160 training rows, and 40 held-out rows" in notice
