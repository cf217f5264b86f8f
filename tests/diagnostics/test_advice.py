"""Advice is followed to the end: its finding goes within two steps, and so does the cause."""

import ast
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy.sparse import csr_array
from support import HOUSES_CSV, REPOSITORY_ROOT, assert_message, raises_error, run_cli

import slopewise as sw

RENTS_CSV = REPOSITORY_ROOT / "examples" / "rents.csv"
RNG = np.random.default_rng(0)
A, B, C = RNG.uniform(1, 9, (3, 500))
NOISE = RNG.normal(size=500)
GROUP = RNG.integers(0, 2, 500)


def get_findings(fit):
    return {finding.kind: finding for finding in fit.assessment.findings}


def follow_advice(table, kind, **options):
    """Apply the remedy of `kind` until the finding goes, at most twice, and return the last fit."""
    fit = sw.fit(table, **options)
    assert kind in get_findings(fit)
    for _step in range(2):
        options |= get_findings(fit)[kind].remedy
        if options.get("formula"):
            options.pop("target", None)
        fit = sw.fit(table, **options)
        if kind not in get_findings(fit):
            return fit
    raise AssertionError(get_findings(fit)[kind].text)


SIGNALS = {
    "square": (A - 4) ** 2 / 2 + B,
    "cube": (A - 5) ** 3 / 5 + B,
    "logarithm": 12 * np.log(A) + B,
    "wave": 4 * np.sin(1.5 * A) + B,
    "three curves": ((A - 4) ** 2 + (B - 5) ** 2 - (C - 6) ** 2) / 3,
    "product": A * B / 2 + C,
    "crossing slopes": 3 * (A - 5) * (2 * GROUP - 1) + B,
    "jump in one group": 8 * (A >= 4) * GROUP + B,
    "curve in one group": (A - 4) ** 2 * GROUP + B,
}
MODELS = {
    "columns": {"target": "y"},
    "formula": {"formula": "y ~ a + `b c` + c + kind"},
    "dot": {"formula": "y ~ ."},
    "absorbed": {"formula": "y ~ a + `b c` + c + kind | firm"},
    "huber": {"target": "y", "loss": "huber"},
    "median": {"target": "y", "loss": "quantile"},
    "lasso": {"target": "y", "lasso": 1e-3},
}


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", SIGNALS)
def test_curvature_advice_recovers_true_shape(shape, model):
    signal = SIGNALS[shape]
    columns = {"a": A, "b c": B, "c": C, "kind": np.where(GROUP, "p", "q"), "y": signal + NOISE}
    if model == "absorbed":
        columns["firm"] = np.arange(500) % 10
    fit = follow_advice(pl.DataFrame(columns), "curvature", **MODELS[model])
    assert np.std(fit.fitted - signal) < 0.35


def test_curvature_advice_for_rents_is_logarithm_of_size():
    finding = get_findings(sw.fit(RENTS_CSV, "log(Rent) ~ ."))["curvature"]
    assert finding.remedy["formula"] == "log(Rent) ~ . - Size + log(Size)"
    fit = sw.fit(RENTS_CSV, **finding.remedy)
    assert fit.assessment.level == "good" and "Size" not in fit.coefficients


@pytest.mark.parametrize(
    ("formula", "y", "expected"),
    [
        ("y ~ b + ns(a, df=2) + c", SIGNALS["wave"], "y ~ b + ns(a, df=8) + c"),
        ("y~a+b", SIGNALS["logarithm"], "y ~ log(a) + b"),
        ("y ~ log(a) + b", 9 * (np.log(A) - 1) ** 2 + B, "y ~ log(a) + b + log(a)^2"),
        ("y ~ a * b", SIGNALS["wave"], "y ~ a * b - a + ns(a, df=8)"),
        ("y ~ I(a / b) + c", (A / B) ** 2 / 2, "y ~ I(a / b) + c + I(a / b)^2"),
        ("y ~ 0 + a + b", A + B + 20, "y ~ a + b"),
        ("y ~ a - 1 + I(b - 1)", A + B + 20, "y ~ a + I(b - 1)"),
        ("y ~ a + C(g) + b", SIGNALS["crossing slopes"], "y ~ a + C(g) + b + a:C(g)"),
    ],
)
def test_advised_formula_keeps_other_terms(formula, y, expected):
    table = {"a": A, "b": B, "c": C, "g": GROUP, "y": y + NOISE}
    assert follow_advice(table, "curvature", formula=formula).formula == expected


LEVEL_EFFECTS = np.random.default_rng(4).normal(0, 3, 30)
CODE = np.arange(500) * 7 % 30


@pytest.mark.parametrize(
    ("formula", "signal", "expected_text"),
    [
        ("y ~ a:b", 5 * A + 4 * B + A * B / 2, "y ~ a:b + "),
        ("y ~ code + b", LEVEL_EFFECTS[CODE] + (CODE - 15) ** 2 / 20 + B, "y ~ C(code) + b"),
        ("log(y) ~ a + b", 3 * A + 2 * B, "y ~ a + b"),
        ('y ~ scale(a) + I(kind == "p")', 3 * (A - 5) * GROUP + 20, 'I(kind == "p")'),
        ("y ~ a + b", (A - 4) ** 2 * (B - 4) ** 2 / 10, "poly(a, 2)"),
        ("y ~ a + b", 4 * np.sin(1.5 * A) * B / 5, "ns(a, df=8):b"),
    ],
)
def test_first_advice_removes_curvature_and_recovers_signal(formula, signal, expected_text):
    kind = np.where(GROUP, "p", "q")
    table = {"a": A, "b": B, "code": CODE, "kind": kind, "y": signal + NOISE}
    remedy = get_findings(sw.fit(table, formula))["curvature"].remedy
    fit = sw.fit(table, **remedy)
    assert expected_text in fit.formula and "curvature" not in get_findings(fit)
    assert np.std(fit.fitted - signal) < 0.35


@pytest.mark.parametrize(
    ("names", "formula", "expected"),
    [
        (("Living Area", "b"), "y ~ living_area + b", "y ~ log(`Living Area`) + b"),
        (("area (m2)", "m2"), "y ~ `area (m2)` + m2", "y ~ log(`area (m2)`) + m2"),
        (("price/m2", "price"), "y ~ price + price/m2", "y ~ price + log(`price/m2`)"),
        (("x", "X"), "y ~ X + x", "y ~ X + log(x)"),
        (("a", "b"), "y～a＋b", "y ~ log(a) + b"),
        (("a~b", "b"), "y ~ `a~b` + b", "y ~ log(`a~b`) + b"),
        (("a`b", "b"), "y ~ .", 'y ~ . - "a`b" + log("a`b")'),
    ],
)
def test_advised_formula_replaces_column_however_it_is_spelled(names, formula, expected):
    table = dict(zip(names, (A, B), strict=True)) | {"y": SIGNALS["logarithm"] + NOISE}
    assert follow_advice(table, "curvature", formula=formula).formula == expected


@pytest.mark.parametrize(
    ("formula", "y", "expected"),
    [
        ("log10(y) ~ a", 3 * A + 1 + NOISE / 4, "y ~ a"),
        ("I(y)/b ~ a", B * np.exp(A / 2 + NOISE / 9), "log(y / b) ~ a"),
        ("log(I(y/b)) ~ a", B * (3 * A + 1 + NOISE / 4), "I(y / b) ~ a"),
    ],
)
def test_advised_formula_changes_transform_of_whole_target(formula, y, expected):
    fit = follow_advice({"a": A, "b": B, "y": y}, "curvature", formula=formula)
    assert fit.formula == expected


@pytest.mark.parametrize("formula", ["y ~ 0 - b + .", "y ~ (a - 1)", "y ~ a－1", "y ~ 0＋a"])
def test_intercept_is_restored_however_the_formula_removes_it(formula):
    table = {"a": A, "b": B, "y": 2 * A + 50 + NOISE}
    fit = follow_advice(table, "no_better_than_mean", formula=formula)
    assert fit.intercept == approx(50, abs=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"cv_groups": "code"},
        {"cv_time": "code"},
        {"hypothesis": "a = 0"},
        {"init": [0, 0, 0]},
        {"missing": "mean"},
    ],
    ids=str,
)
def test_curvature_advice_works_beside_other_options(options):
    table = {"a": A, "code": CODE, "y": 4 * np.sin(1.5 * A) + NOISE}
    if "missing" in options:
        table["a"] = np.where(np.arange(500) % 9, A, np.nan)
    fit = follow_advice(table, "curvature", target="y", **options)
    assert fit.formula.startswith("y ~ ns(a, df=") and ">=" not in fit.formula


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_sample_of_large_table_shows_no_curvature_that_all_rows_lack(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(1, 10, (2, 150_000))
    table = {"a": a, "b": b, "y": 5 * np.sin(a) + b + 0.4 * rng.normal(size=len(a))}
    for diagnostics in True, False:
        fit = sw.fit(table, "y ~ ns(a, df=8) + b", diagnostics=diagnostics)
        assert "curvature" not in get_findings(fit)


def test_counts_with_zeros_are_advised_a_square_root():
    y = np.maximum(A + B + C - 4 + NOISE / 2, 0) ** 2 * (np.arange(500) != np.argmin(A + B + C))
    fit = follow_advice({"a": A, "b": B, "c": C, "y": y}, "curvature", target="y")
    assert fit.formula == "sqrt(y) ~ a + b + c"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column_count", "code"), [(14, "partial_formula"), (60, "no_formula_found")]
)
def test_curvature_that_no_formula_removes_has_no_remedy(column_count, code):
    x = np.random.default_rng(5).normal(size=(1500, column_count))
    y = x.sum(axis=1) + np.abs(x.sum(axis=1)) / 5
    fit = sw.fit(x, y, cv=5)
    finding = get_findings(fit)["curvature"]
    assert (finding.remedy, finding.text.details["remedy_code"]) == (None, code)
    if code == "partial_formula":
        formula = re.search("formula='(.*?)'", finding.text)[1]
        assert sw.fit(x, y, formula=formula, cv=5).cv.rmse < fit.cv.rmse


@pytest.mark.parametrize("seed", range(6))
def test_advised_formula_predicts_new_rows_better_despite_extreme_features(seed):
    rng = np.random.default_rng(seed)
    table = {name: rng.lognormal(0, 1.5, 300) for name in "abc"}
    table["y"] = 3 * np.log1p(table["a"]) + np.sqrt(table["b"] * table["c"]) + NOISE[:300] - 9
    fit = sw.fit(table, "y", cv=10)
    finding = get_findings(fit)["curvature"]
    formula = re.search("formula='(.*?)'", finding.text)[1]
    assert sw.fit(table, formula, cv=10).cv.rmse < fit.cv.rmse


@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_serial_correlation_in_a_short_panel_allows_for_the_absorbed_effects(correlation):
    rng = np.random.default_rng(7)
    innovations, x = rng.normal(size=(2, 3000))
    errors = np.convolve(innovations, correlation ** np.arange(40))[:3000]
    table = {"x": x, "firm": np.arange(3000) // 5, "y": x + errors}
    finding = get_findings(sw.fit(table, "y ~ x | firm")).get("serial_correlation")
    assert (finding.text.details["correlation"] if finding else 0) == approx(correlation, abs=0.2)


@pytest.mark.parametrize("factor", [10, 100, 1000])
@pytest.mark.parametrize("absorbed", [["firm"], ["firm", "year"]])
def test_mistyped_row_under_absorbed_effects_is_an_outlier_as_with_indicators(factor, absorbed):
    firm, year = np.divmod(np.arange(200), 10)
    table = {"a": np.append(factor * A[0], A[1:200]), "b": B[:200], "firm": firm, "year": year}
    table["y"] = (A + B + NOISE)[:200]
    fit = sw.fit(table, "y ~ a + b", absorb=absorbed)
    assert get_findings(fit)["outlier"].text.details["row_number"] == 1
    assert "curvature" not in get_findings(fit)

    formula = " + ".join(["y ~ a + b", *absorbed])
    frame = pd.DataFrame(table).astype(dict.fromkeys(absorbed, "category"))
    expected = smf.ols(formula, frame).fit().get_influence()
    for row in fit._result.context.patterns.extreme_rows:
        assert row.studentised == approx(expected.resid_studentized_external[row.number - 1], 1e-5)


def test_sparse_matrix_is_not_advised_a_formula():
    finding = get_findings(sw.fit(csr_array(np.c_[A, B]), SIGNALS["square"] + NOISE))["curvature"]
    assert (finding.remedy, finding.text.details["remedy_code"]) == (None, "add_columns")


def test_influential_row_of_skewed_columns_is_advised_logarithms():
    size = np.exp(3 * NOISE[:60])
    size[0] = 20 * size.max()
    table = {"size": size, "y": size**0.7 * np.exp(NOISE[60:120] / 2)}
    fit = follow_advice(table, "outlier", target="y")
    assert fit.formula == "log(y) ~ log(size)"
    assert fit.coefficients["log(size)"] == approx(0.7, abs=0.05)


@pytest.mark.parametrize(("slope", "is_advised"), [(1.0, True), (0.0, False)])
def test_intercept_is_advised_only_if_the_features_then_explain_something(slope, is_advised):
    table = {"b": B, "y": 100 - slope * B + NOISE}
    finding = get_findings(sw.fit(table, "y", intercept=False))["no_better_than_mean"]
    assert bool(finding.remedy) == is_advised
    with_intercept = get_findings(sw.fit(table, "y"))
    assert ("no_better_than_mean" not in with_intercept) == is_advised


@pytest.mark.parametrize("formula", ["y ~ a + b + g", "y ~ a*g + b"])
def test_skewed_errors_get_no_logarithm_that_predicts_worse(formula):
    rng = np.random.default_rng(2)
    is_member = rng.random(500) < 0.2
    y = B + is_member * (13 + 20 * (A >= 5)) + rng.lognormal(0, 1, 500)
    table = {"a": A, "b": B, "g": np.where(is_member, "p", "q"), "y": y}
    fit = follow_advice(table, "curvature", formula=formula, cv=5)
    true_fit = sw.fit(table, "y ~ b + g + I(a >= 5):g", cv=5)
    assert fit.formula.startswith("y ~") and fit.cv.rmse < 1.05 * true_fit.cv.rmse


@pytest.mark.parametrize(("fraction", "is_reported"), [(0.03, False), (0.1, True)])
def test_curvature_is_reported_only_if_its_removal_lowers_error(fraction, is_reported):
    rng = np.random.default_rng(3)
    x = rng.uniform(-1, 1, 4000)
    curve = x**2 / np.std(x**2) * (fraction / (1 - fraction)) ** 0.5
    fit = sw.fit(x, x + curve + rng.normal(size=4000))
    assert ("curvature" in get_findings(fit)) == is_reported


def test_conflicting_remedy_is_marked_as_alternative():
    findings = get_findings(sw.fit(RENTS_CSV, "Rent"))
    outlier, variance = findings["outlier"], findings["unequal_variance"]
    with raises_error("conflicting_options"):
        sw.fit(RENTS_CSV, "Rent", **outlier.remedy, **variance.remedy)
    assert [kind for kind in findings if "alternative" in findings[kind].text] == [variance.kind]
    assert variance.text.details["remedy_code"] == "use_robust_errors"


def test_column_of_squares_gets_no_advice_to_drop_it():
    years = RNG.integers(1, 50, 500)
    table = {"a": A, "years": years, "squared": years**2 / 100}
    table["y"] = A + years / 2 - years**2 / 100 + NOISE
    fit = sw.fit(table, "y")
    assert fit.variance_inflation["squared"] > 10 and fit.assessment.level == "good"
    finding = get_findings(sw.fit(table | {"near_a": A + C / 100}, "y"))["collinearity"]
    assert finding.text.details["terms"].keys() == {"a", "near_a"}


AREA = (300 * A).round()
PRICE = (150 * AREA + 20_000 * B + 30_000 * NOISE + 200_000).round(-2)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("ratio", (PRICE / AREA).round(2)),
        ("ratio", (PRICE / AREA).round()),
        ("ratio", PRICE / AREA),
        ("ratio", (1000 * AREA / PRICE).round(3)),
        ("price_less_area", PRICE - AREA),
    ],
)
def test_leak_advice_excludes_derived_column(name, values):
    table = pl.DataFrame({"area": AREA, "b": B, name: values, "price": PRICE})
    assert list(follow_advice(table, "leak", target="price").coefficients) == ["area", "b"]


def test_leak_advice_excludes_every_column_if_derived_one_is_unknown():
    table = pl.DataFrame({"a": A, "b": B, "c": C, "ratio": (B + NOISE + 9) / A, "y": B + NOISE + 9})
    assert list(follow_advice(table, "leak", target="y").coefficients) == ["b", "c"]


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"loss": "quantile"}])
def test_bad_leverage_row_is_not_hidden_by_robust_loss(options):
    table = pl.DataFrame({"a": np.append(A[:99], 400), "y": 2 * A[:100] + NOISE[:100]})
    fit = sw.fit(table, "y", **options)
    finding = get_findings(fit)["outlier"]
    assert fit.coefficients["a"] < 1 and finding.level == "caution"
    assert (finding.text.details["row_number"], finding.remedy) == (100, None)
    corrected = sw.fit(table.head(99), "y", **options)
    assert corrected.assessment.level == "good"
    assert corrected.coefficients["a"] == approx(2, abs=0.15)


def test_bad_leverage_row_is_found_after_lasso_removes_its_term():
    table = pl.DataFrame({"a": np.append(A[:99], 400), "y": 2 * A[:100] + NOISE[:100]})
    text = get_findings(sw.fit(table, "y", lasso="cv"))["outlier"].text
    assert text.details["row_number"] == 100


@pytest.mark.slow
def test_overfitting_advice_improves_held_out_score():
    x = np.random.default_rng(1).normal(size=(60, 40))
    y = 2 * x[:, 0] + 2 * NOISE[:60]
    for options in {}, {"ridge": 1e-4}, {"lasso": 1e-4}:
        fit = sw.fit(x, y, cv=5, **options)
        remedied = sw.fit(x, y, cv=5, **options | get_findings(fit)["overfit"].remedy)
        assert "overfit" not in get_findings(remedied) and remedied.cv.r2 > fit.cv.r2 + 0.2


def test_quantile_overfitting_is_judged_by_pinball_loss():
    x = np.random.default_rng(1).normal(size=(60, 35))
    fit = sw.fit(x, NOISE[:60], loss="quantile", cv=5)
    text = get_findings(fit)["overfit"].text
    assert_message(
        text, "held_out_loss_rise", held_out_loss=fit.cv.loss, train_loss=approx(fit.train.loss)
    )


@pytest.mark.filterwarnings("ignore::slopewise.ConvergenceWarning")
@pytest.mark.parametrize(("rate", "kind"), [(0.01, "diverged"), (1e-8, "not_converged")])
def test_unscaled_descent_is_advised_to_scale(rate, kind):
    options = {"features": "area", "scale": "none", "learning_rate": rate, "iterations": 1000}
    try:
        fit = sw.fit(HOUSES_CSV, "price", **options)
    except sw.DivergenceError as error:
        assert "--scale standard" in error.args[0] and '`scale="standard"`' in str(error)
        fit = error.fit
    finding = get_findings(fit)[kind]
    assert finding.text.details["remedy_code"] == "scale_features"
    assert finding.text.count("scale=") == 1 and "Try" not in finding.text
    assert sw.fit(HOUSES_CSV, "price", **options | finding.remedy).descent.converged


def test_unscaled_descent_of_small_features_is_advised_a_rate():
    with raises_error("descent_diverged", remedy_code="lower_learning_rate") as raised:
        sw.fit(A, A + NOISE, scale="none", learning_rate=1)
    rate = raised.value.details["suggested_rate"]
    assert sw.fit(A, A + NOISE, scale="none", learning_rate=rate).descent.converged


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_python_advice_names_keywords(lang):
    fit = sw.fit(RENTS_CSV, "rent", lang=lang)
    for restored in fit, pickle.loads(pickle.dumps(fit)):
        texts = [str(restored), *restored.notes, *restored.diagnostics.findings]
        assert not re.search(r"--[a-z]|\s-x\b", " ".join(texts))
    for finding in fit.assessment.findings:
        name, value = re.search(r"(\w+)=(True|\".*?\"|'.*?')", finding.text).groups()
        assert finding.remedy[name] == ast.literal_eval(value)


def test_command_and_its_record_name_flags():
    assert "--loss huber" in run_cli("fit", RENTS_CSV, "-y", "rent").stdout
    assert "--loss huber" in sw.fit(RENTS_CSV, "rent").to_dict()["notes"][0]


def test_column_named_like_flag_is_not_respelled():
    fit = sw.fit({"size --robust": A, "y": A + A * NOISE}, "y")
    text = get_findings(fit)["unequal_variance"].text
    assert "size --robust," in text and "`robust=True`" in text
