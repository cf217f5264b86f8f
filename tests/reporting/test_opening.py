"""The statements in the report's overview, and its glossary and reproduction code."""

import re

import numpy as np
import polars as pl
import pytest
from support import HOUSES_CSV, REPOSITORY_ROOT, make_regression_data, require_public_dataset
lazy import statsmodels.formula.api as smf

import slopewise as sw
from slopewise.reporting.effect_selection import select_effects
from tests.reporting.test_report import (
    parse_report,
    run_reproduction_call,
    run_reproduction_command,
)

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.ConvergenceWarning")


def render_overview_text(*arguments, **options):
    """Fit a model, and return the text of its report's overview with normalized whitespace."""
    return " ".join(parse_report(sw.fit(*arguments, **options)).text["overview"].split())


def list_compared_values(contrast, column):
    """Return the changed and the baseline values of `column` that `contrast` compares."""
    if contrast.kind == "step":
        return column + (contrast.to_value - contrast.from_value), column
    if contrast.kind == "ratio":
        return column * 1.1, column
    return contrast.to_value, contrast.from_value


@pytest.mark.slow
def test_overview_of_log_model_gives_percent_effects_and_errors_in_target_units():
    formula = "log(Rent) ~ log(Size) + City + Balcony"
    path = REPOSITORY_ROOT / "examples" / "rents.csv"
    overview = render_overview_text(path, formula=formula, cv=5)
    expected_phrases = [
        "found nothing wrong",
        "With Size 10% higher, the median of Rent is 8.9% higher",
        "With City München rather than Köln, the median of Rent is 53% higher",
        " (95% interval: 48% to 58%)",
        "With Balcony yes rather than no, the median of Rent is 8.2% higher",
        "do not show a cause",
        f"misses Rent by {sw.fit(path, formula).train.mae:.3g} on average",
        "is 115 on its training rows and 119 on unseen rows",
    ]
    indices = [overview.index(phrase) for phrase in expected_phrases]
    assert indices == sorted(indices)
    assert "0.108" not in overview


@pytest.mark.slow
@pytest.mark.parametrize(
    "formula",
    [
        "price ~ area + age + district",
        "price ~ area * district + age",
        "price ~ area + district - 1",
        "log(price) ~ log(area) + age * district",
        "price ~ area + age + age^2",
    ],
)
def test_effect_interval_matches_statsmodels_average_contrast(formula):
    frame = pl.read_csv(HOUSES_CSV).to_pandas()
    reference_formula = formula.replace("log", "np.log").replace("age^2", "I(age**2)")
    reference_fit = smf.ols(reference_formula, frame).fit()
    statements = select_effects(sw.fit(HOUSES_CSV, formula=formula)._result.explainer).statements
    assert len(statements) >= 2

    def build_design_matrix(rows, column, values):
        matrix, _index = reference_fit._transform_predict_exog(rows.assign(**{column: values}))
        return np.asarray(matrix)

    for statement in statements:
        rows, column = frame, statement.variable
        if condition := statement.condition:
            rows = frame.assign(**{condition.variable: condition.value})
        for contrast in statement.contrasts:
            changed, baseline = (
                build_design_matrix(rows, column, values)
                for values in list_compared_values(contrast, rows[column])
            )
            expected = reference_fit.t_test((changed - baseline).mean(axis=0)).conf_int()[0]
            assert (contrast.lower, contrast.upper) == pytest.approx(tuple(expected))


def test_overview_omits_insignificant_effects():
    noise = np.random.default_rng(3).normal(size=(200, 4))
    overview = render_overview_text(noise[:, 1:], noise[:, 0])
    assert "With " not in overview
    assert "stands out from zero" in overview


def test_date_effect_is_per_year():
    days = np.arange(1000)
    y = days / 365.25 * 40 + np.random.default_rng(0).normal(size=1000)
    frame = pl.DataFrame({"day": np.datetime64("2020-01-01") + days, "y": y})
    overview = render_overview_text(frame, "y", features=["day"])
    assert "With day a year later, y is 39.9 higher" in overview


def test_explained_variation_is_centered_without_intercept():
    path = require_public_dataset("lessons/world-happiness-report-2017.csv")
    overview = render_overview_text(path, "Happiness.Score", features=["Family"], no_intercept=True)
    assert "explains 42.2% of the variation" in overview


def test_explained_variation_includes_offset():
    fit = sw.fit(HOUSES_CSV, "price ~ age + offset(100 * area)")
    r2 = 1 - fit.residuals.var() / pl.read_csv(HOUSES_CSV)["price"].var(ddof=0)
    assert f"explains {r2:.1%} of the variation in price" in parse_report(fit).text["overview"]


def test_overview_attributes_cv_score_to_optimum_when_unconverged():
    overview = render_overview_text(HOUSES_CSV, "price", learning_rate=0.001, iterations=50, cv=5)
    assert "The optimum, which training did not reach, misses unseen rows" in overview
    assert "On unseen rows" not in overview


@pytest.mark.slow
def test_truncated_equation_keeps_strongest_terms():
    path = require_public_dataset("wild/winequality-red.csv")
    assert "·alcohol" in render_overview_text(path)
    assert "·alcohol" in str(sw.fit(path))[:400]


@pytest.mark.slow
def test_coefficient_table_shows_numeric_term_and_collapses_many_levels():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(545), 8)
    union = rng.integers(0, 2, 4360)
    y = 0.1 * union + rng.normal(size=545)[person] + 0.3 * rng.normal(size=4360)
    frame = pl.DataFrame({"person": person, "union": union, "y": y})
    fit = sw.fit(frame, formula="y ~ union + C(person)")
    assert re.search(r"\n  union ", str(fit))
    page = parse_report(fit)
    visible_text, _label, collapsed_text = page.text["coefficients"].partition("other terms")
    assert "union" in visible_text
    assert all(name in visible_text + collapsed_text for name in fit.coefficients)
    assert "With union 1 rather than 0" in page.text["overview"]


def test_rows_section_gives_line_number_of_dropped_rows(tmp_path):
    path = tmp_path / "missing.csv"
    age_with_nulls = pl.when(pl.int_range(pl.len()) % 20 > 0).then("age")
    pl.read_csv(HOUSES_CSV).with_columns(age_with_nulls).write_csv(path)
    rows_text = parse_report(sw.fit(path, "price")).text["rows"]
    for line_number in range(2, 200, 20):
        assert f"line {line_number}no value for age" in rows_text


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"cv": 5}, {"robust": True}, {"loss": "quantile"}, {"ridge": 1}]
)
def test_glossary_defines_metrics_in_table_headings(options):
    page = parse_report(sw.fit(HOUSES_CSV, "price", **options))
    headings = set(re.findall(r'<th scope="col">([^<]+)', page.html))
    non_metrics = {
        "term",
        "variable",
        "rows",
        "descent",
        "least squares",
        "difference",
        "most influential rows",
    }
    assert headings - non_metrics <= set(re.findall(r"<dt>([^<]+)", page.html))
    assert ("range accuracy" in page.text["glossary"]) == ("range accuracy" in headings)


@pytest.mark.slow
@pytest.mark.parametrize("paths", [["parts/a.csv", "parts/b c.csv"], ["parts"], ["parts/*.csv"]])
def test_reproduction_supports_file_lists_directories_and_globs(paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "parts").mkdir()
    pl.read_csv(HOUSES_CSV)[:90].write_csv("parts/a.csv")
    pl.read_csv(HOUSES_CSV)[90:].write_csv("parts/b c.csv")
    row = {"area": 1500, "bedrooms": 3, "age": 5, "district": "hills"}
    fit = sw.fit(paths, "price", predict=row)
    page = parse_report(fit)
    expected = fit.to_dict()["coefficients"]
    assert run_reproduction_command(page)["coefficients"] == expected
    assert run_reproduction_call(page).to_dict()["coefficients"] == expected
    assert str(tmp_path) not in page.html
    assert "the model predicts price" in page.text["prediction"]


@pytest.mark.slow
def test_reproduction_of_compared_fit_uses_shared_rows(tmp_path):
    path = tmp_path / "table.csv"
    x, y = make_regression_data(60, 2)
    x[::4, 1] = np.nan
    pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).fill_nan(None).write_csv(path)
    for fit in sw.compare(path, "y ~ a", "y ~ a + b"):
        page = parse_report(fit)
        assert run_reproduction_call(page).coefficients == fit.coefficients
        assert ("command" in page.text) == ("b" in fit.coefficients)
        assert ("No fit command does that" in page.html) == ("b" not in fit.coefficients)


def test_reproduction_of_data_frame_explains_missing_command():
    page = parse_report(sw.fit(pl.read_csv(HOUSES_CSV), "price"))
    assert "no command gives this model" in page.html


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "is_probability"),
    [("price > 300000", True), ("(price > 300000) & (age < 60)", True), ("price / 1000", False)],
)
def test_effects_on_condition_are_stated_as_probabilities(target, is_probability):
    overview = render_overview_text(HOUSES_CSV, f"I({target}) ~ area")
    assert "With area higher by" in overview
    assert ("the probability of" in overview) == is_probability


def test_note_on_transformed_target_distinguishes_both_r2_values():
    fit = sw.fit(HOUSES_CSV, "log(price) ~ area")
    summary = " ".join(fit.summary().split())
    assert f"R² {fit.r2:.6g} (adjusted" in summary
    assert fit.train.r2 != pytest.approx(fit.r2)
    assert "the R² beside it are for log(price); predictions and their scores are for" in summary
