"""The assessment of a fit holds for every solver, loss and penalty, and its remedies work."""

import json
import re
import shlex

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from support import (
    HOUSES_CSV,
    REPOSITORY_ROOT,
    assert_message,
    find_messages,
    make_regression_data,
    raises_error,
    require_public_dataset,
    run_cli,
)

import slopewise as sw
from slopewise.option_spelling import use_flag_spelling

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.ConvergenceWarning")

RENTS_CSV = REPOSITORY_ROOT / "examples" / "rents.csv"
HAPPINESS_DATASET = "lessons/world-happiness-report-2017.csv"
FIT_OPTIONS = {
    "plain": {},
    "exact": {"solver": "exact"},
    "ridge": {"ridge": 1e-3},
    "cross-validated ridge": {"ridge": "cv"},
    "cross-validated lasso": {"lasso": "cv"},
    "huber": {"loss": "huber"},
    "median": {"loss": "quantile"},
    "short descent": {"iterations": 3},
    "minibatches": {"batch_size": 16, "epochs": 5},
}
parametrize_fit_options = pytest.mark.parametrize("options", FIT_OPTIONS.values(), ids=FIT_OPTIONS)
FINDING_KIND_BY_DEFECT = {
    "copy": "leak",
    "rounded sum": "leak",
    "log": "leak",
    "ratio": "leak",
    "noise": "no_better_than_mean",
    "missing": "rows_dropped",
    "sentinel": "missing_code",
    "quadratic": "curvature",
    "exponential": "curvature",
    "heteroscedastic": "unequal_variance",
    "outlier": "outlier",
    "collinear": "collinearity",
    "autocorrelated": "serial_correlation",
}


def list_finding_kinds(fit):
    return [finding.kind for finding in fit.assessment.findings]


def get_finding(fit, kind):
    return next(finding for finding in fit.assessment.findings if finding.kind == kind)


def normalize_whitespace(value):
    return " ".join(str(value).split())


def make_table(defect=None, row_count=300, seed=1):
    """Return a table of a, b, c and y with one `defect`, a key of `FINDING_KIND_BY_DEFECT`."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.uniform(1, 5, (3, row_count))
    noise = rng.normal(size=row_count)
    y = 10 + 2 * a - b + c + noise
    extra_columns = {}
    match defect:
        case "copy":
            extra_columns["y_copy"] = y
        case "rounded sum":
            extra_columns["remainder"] = np.round(y - a - b, 2)
        case "log":
            extra_columns["log_y"] = np.log(y).round(4)
        case "ratio":
            extra_columns["y_per_a"] = (y / a).round(3)
        case "noise":
            y = noise
        case "missing":
            c = np.where(np.arange(row_count) % 3 == 0, np.nan, c)
        case "sentinel":
            c[::30] = -999
        case "quadratic":
            y += 2 * (a - 3) ** 2
        case "exponential":
            y = np.exp(0.4 * (a + b + c) + 0.05 * noise)
        case "heteroscedastic":
            y += noise * a**2
        case "outlier":
            y[7] += 40
        case "collinear":
            extra_columns["near_a"] = a + 0.02 * rng.normal(size=row_count)
        case "autocorrelated":
            y += 2 * np.convolve(rng.normal(size=row_count + 2), [0.6] * 3, "valid")
        case _:
            assert defect is None
    return pl.DataFrame({"a": a, "b": b, "c": c, **extra_columns, "y": y})


@pytest.mark.slow
@parametrize_fit_options
@pytest.mark.parametrize("defect", FINDING_KIND_BY_DEFECT)
def test_data_finding_is_independent_of_fit_options(defect, options):
    fit = sw.fit(make_table(defect), "y", **options)
    assert FINDING_KIND_BY_DEFECT[defect] in list_finding_kinds(fit)
    assert all(note.code for note in fit.notes)


@pytest.mark.slow
@parametrize_fit_options
@pytest.mark.parametrize("defect", FINDING_KIND_BY_DEFECT)
def test_remedy_removes_its_finding(defect, options):
    table = make_table(defect)
    for finding in sw.fit(table, "y", **options).assessment.findings:
        if finding.remedy is None:
            continue
        remedied_options = options | finding.remedy
        target = None if "formula" in remedied_options else "y"
        for remaining in sw.fit(table, target, **remedied_options).assessment.findings:
            if remaining.kind == finding.kind:
                assert remaining.level == "good" or remaining.text != finding.text, finding


@pytest.mark.slow
@pytest.mark.parametrize(
    "defect",
    [
        "sentinel",
        "quadratic",
        "exponential",
        "heteroscedastic",
        "outlier",
        "collinear",
        "missing",
        "autocorrelated",
    ],
)
def test_advised_flag_works_verbatim_on_command_line(defect, tmp_path):
    path, kind = tmp_path / "table.csv", FINDING_KIND_BY_DEFECT[defect]
    make_table(defect).fill_nan(None).write_csv(path)
    findings = run_cli("fit", path, "--json").json["assessment"]["findings"]
    text = next(finding["text"] for finding in findings if finding["kind"] == kind)
    flag = re.search(r"--[a-z]+(?:[= ](?:'.*'|-?\d+|cv|huber|mean|hac))?", text)[0]
    findings = run_cli("fit", path, *shlex.split(flag), "--json").json["assessment"]["findings"]
    assert all(finding["kind"] != kind or finding["level"] == "good" for finding in findings)


def test_advised_interaction_removes_curvature():
    table = make_table().with_columns(y=pl.col("y") - 20 + 2 * pl.col("a") * pl.col("c"))
    finding = get_finding(sw.fit(table, "y"), "curvature")
    assert_message(finding.text, "curvature_in_prediction", remedy_code="add_interaction")
    assert sw.fit(table, "y ~ a * c + b").assessment.level == "good"


def test_advised_clustering_removes_serial_correlation():
    school = np.arange(1200) // 30
    effects = np.random.default_rng(0).normal(size=40)[school]
    table = make_table(row_count=1200).with_columns(y=pl.col("y") + 4 * effects, school=school)
    assert "`cluster`" in get_finding(sw.fit(table, "y ~ a + b + c"), "serial_correlation").text
    clustered_fit = sw.fit(table, "y ~ a + b + c", cluster="school")
    assert "serial_correlation" not in list_finding_kinds(clustered_fit)


def test_dropping_listed_term_removes_collinearity():
    table = make_table("collinear")
    text = get_finding(sw.fit(table, "y"), "collinearity").text
    assert_message(text, "high_variance_inflation", remedy_code="drop_features_or_use_ridge")
    assert text.details["terms"].keys() == {"a", "near_a"}
    assert sw.fit(table.drop("near_a"), "y").assessment.level == "good"


@pytest.mark.slow
def test_well_specified_fits_are_assessed_as_good():
    rng = np.random.default_rng(0)
    severities = []
    for seed in range(100):
        row_count = int(10 ** rng.uniform(1.6, 3.8))
        column_count = int(rng.integers(1, 8))
        noise = 10 ** rng.uniform(-1, 0.4)
        x, y = make_regression_data(row_count, column_count, noise=noise, seed=seed)
        severities.append(sw.fit(x, y).assessment.level)
    assert severities.count("good") >= 95 and "bad" not in severities


@pytest.mark.parametrize("noise", [0, 1e-6, 1e-2])
def test_leak_check_ignores_precise_linear_relation(noise):
    x, y = make_regression_data(100, 3, noise=noise)
    assert "leak" not in list_finding_kinds(sw.fit(x, y))
    assert "leak" not in list_finding_kinds(sw.fit(x[:, :1], 3 * x[:, 0] + noise * y))


@pytest.mark.slow
@parametrize_fit_options
def test_leak_is_first_finding_on_happiness_dataset(options):
    path = require_public_dataset(HAPPINESS_DATASET)
    fit = sw.fit(path, "Happiness.Score", **options)
    finding = fit.assessment.findings[0]
    assert fit.assessment.level == "bad" and finding.kind == "leak"
    assert finding.text.details["names"] == ["Whisker.high", "Whisker.low"]
    assert "Whisker.high and Whisker.low" in normalize_whitespace(fit)[:120]
    remedied_fit = sw.fit(path, "Happiness.Score", **finding.remedy)
    assert "leak" not in list_finding_kinds(remedied_fit) and remedied_fit.r2 < 0.9


def test_leak_check_detects_sum_of_seven_rounded_columns():
    table = pl.read_csv(require_public_dataset(HAPPINESS_DATASET))
    table = table.drop("Whisker.high", "Whisker.low", "Happiness.Rank")
    text = get_finding(sw.fit(table, "Happiness.Score"), "leak").text
    assert_message(text, "leak_sum", target="Happiness.Score")
    assert len(text.details["names"]) == 7


def test_leak_check_detects_target_among_features_after_short_descent():
    values = np.loadtxt(require_public_dataset("lessons/data2.txt"), delimiter=",")
    assert list_finding_kinds(sw.fit(values, values[:, -1], iterations=300))[0] == "leak"


def test_pure_noise_is_no_better_than_mean():
    values = np.random.default_rng(0).normal(size=(60, 31))
    assessment = sw.fit(values[:, 1:], values[:, 0], cv=5).assessment
    assert assessment.level == "bad" and assessment.findings[0].kind == "no_better_than_mean"
    assert_message(assessment.findings[0].text, "held_out_r2_not_positive")


def test_excessive_penalty_is_no_better_than_mean():
    assessment = sw.fit(HOUSES_CSV, "price", lasso=1e9).assessment
    finding = assessment.findings[0]
    assert assessment.level == "bad" and finding.kind == "no_better_than_mean"
    assert_message(finding.text, "penalty_too_strong", penalty="lasso")
    assert sw.fit(HOUSES_CSV, "price", **finding.remedy).assessment.level == "good"


def test_dropping_most_rows_is_bad_and_remedy_keeps_them():
    table = make_table(row_count=400).with_columns(c=pl.when(pl.int_range(400) < 40).then("c"))
    features = ["a", "b", "c"]
    finding = get_finding(sw.fit(table, "y", features=features), "rows_dropped")
    assert finding.level == "bad"
    assert_message(finding.text, "many_rows_dropped", dropped_count=360, row_count=400)
    assert sw.fit(table, "y", features=features, **finding.remedy).to_dict()["rows_used"] == 400


def test_remedy_for_missing_categories_is_fill():
    table = make_table().with_columns(kind=pl.Series(["old", "new", None] * 100))
    finding = get_finding(sw.fit(table, "y"), "rows_dropped")
    assert finding.remedy == {"missing": "fill"}
    assert sw.fit(table, "y", **finding.remedy).rows_used == 300


def test_overfitting_is_detected_with_or_without_held_out_rows():
    x, y = make_regression_data(40, 28, noise=25)
    assert_message(get_finding(sw.fit(x, y), "overfit").text, "few_rows_per_coefficient")
    fit = sw.fit(x, y, cv=5)
    finding = get_finding(fit, "overfit")
    assert_message(finding.text, "held_out_r2_drop", held_out_r2=fit.cv.r2)
    assert sw.fit(x, y, cv=5, **finding.remedy).cv.rmse < fit.cv.rmse


def test_weak_ridge_has_same_findings_as_unpenalized_fit():
    expected_kinds = list_finding_kinds(sw.fit(RENTS_CSV, "rent"))
    assert len(expected_kinds) == 3
    assert list_finding_kinds(sw.fit(RENTS_CSV, "rent", ridge=0.001)) == expected_kinds


def test_table_notes_do_not_affect_assessment():
    fit = sw.fit(RENTS_CSV, formula="log(Rent) ~ log(Size) + City + Balcony", cv=5)
    assert fit.notes and fit.assessment == ("good", [], [])


@pytest.mark.parametrize("seed", range(10))
def test_random_walks_have_serial_correlation_but_no_curvature(seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 1000)).cumsum(axis=1)
    days = np.datetime64("2020-01-01") + np.arange(1000)
    fit = sw.fit(pl.DataFrame({"day": days, "a": a, "b": b}), "b")
    assert fit.assessment.level == "bad" and "serial_correlation" in list_finding_kinds(fit)
    assert "curvature" not in list_finding_kinds(fit)
    assert "serial_correlation" not in list_finding_kinds(sw.fit(np.diff(a), np.diff(b)))


def test_serial_correlation_check_ignores_rows_sorted_by_target():
    assert sw.fit(make_table().sort("y"), "y").assessment.level == "good"


@pytest.mark.parametrize(
    ("cluster_count", "severity", "expected_kinds"),
    [(3, "bad", ["few_clusters"]), (10, "caution", ["few_clusters"]), (60, "good", [])],
)
def test_cluster_count_determines_severity(cluster_count, severity, expected_kinds):
    table = make_table().with_columns(school=np.arange(300) % cluster_count)
    fit = sw.fit(table, "y", cluster="school")
    assert fit.assessment.level == severity
    assert list_finding_kinds(fit) == expected_kinds


def test_wide_table_reports_skipped_checks():
    x = sparse.random(300, 6000, density=0.01, random_state=0, format="csr")
    assessment = sw.fit(x, x @ np.ones(6000), ridge=0.1).assessment
    assert assessment.level != "good" and "leak" in assessment.unchecked


def test_large_table_leaves_outliers_unchecked_without_diagnostics():
    x, y = make_regression_data(300_000, 4)
    y[123_456] += 500
    fit = sw.fit(x, y)
    assert fit.assessment.unchecked == ["outlier"] and "`diagnostics=True`" in str(fit)
    assert "outlier" in list_finding_kinds(sw.fit(x, y, diagnostics=True))


def test_descent_within_standard_error_tolerance_emits_no_warning(recwarn):
    options = {"features": ["Economy..GDP.per.Capita."], "learning_rate": 0.01, "iterations": 1000}
    fit = sw.fit(require_public_dataset(HAPPINESS_DATASET), "Happiness.Score", **options)
    assert not fit.descent.converged and fit.assessment.level == "good" and not recwarn.list
    assert_message(fit.verdict, "descent_within_tolerance", iterations=1000)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "adam", "learning_rate": 0.01, "iterations": 500},
        {"batch_size": 1, "learning_rate": 0.001, "epochs": 2},
        {"learning_rate": 0.001, "iterations": 50},
    ],
)
def test_remedy_raises_low_learning_rate(options):
    fit = sw.fit(HOUSES_CSV, "price", features=["area"], **options)
    finding = get_finding(fit, "not_converged")
    assert_message(finding.text, "descent_not_converged", remedy_code="raise_learning_rate")
    assert finding.text.count("`learning_rate`") == 1
    remedied_fit = sw.fit(HOUSES_CSV, "price", features=["area"], **options | finding.remedy)
    assert remedied_fit.descent.distance < fit.descent.distance / 2


def test_divergence_error_gives_stable_and_suggested_rates():
    details = {"stable_rate": pytest.approx(2), "suggested_rate": 0.5}
    with raises_error("descent_diverged", sw.DivergenceError, **details) as raised:
        sw.fit(HOUSES_CSV, "price", features=["area"], learning_rate=2.05)
    assert " 2. " in str(raised.value) and "`learning_rate=0.5`" in str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["gd", "momentum", "nesterov", "adam"])
@pytest.mark.parametrize("batch_size", [None, 16])
@pytest.mark.parametrize("learning_rate", [1e-6, 1e9])
def test_suggested_learning_rate_converges(solver, batch_size, learning_rate):
    options = {"solver": solver, "batch_size": batch_size}
    step_limit = {"epochs": 2} if batch_size else {"iterations": 20}
    try:
        fit = sw.fit(HOUSES_CSV, "price", learning_rate=learning_rate, **options, **step_limit)
        suggested_rate = fit.descent.suggested_rate
    except sw.DivergenceError as error:
        suggested_rate = error.details["suggested_rate"]
        assert f"`learning_rate={suggested_rate:g}`" in str(error)
    fit = sw.fit(HOUSES_CSV, "price", learning_rate=suggested_rate, **options)
    assert fit.assessment.level == "good"


def test_summary_names_svrg_only_if_it_ran():
    assert "SVRG" in str(sw.fit(HOUSES_CSV, "price", batch_size=16, epochs=30))
    plain_fit = sw.fit(HOUSES_CSV, "price", batch_size=16, epochs=3, learning_rate=0.01)
    assert "SVRG" not in str(plain_fit)


def test_default_fit_of_collinear_columns_reports_exact_optimum():
    x, y = make_regression_data(200, 3)
    fit = sw.fit(np.column_stack([x, x[:, 0] + 1e-3 * np.sin(np.arange(200))]), y)
    assert_message(fit.verdict, "optimum_with_partial_descent")
    assert not re.search("more steps|Not converged", normalize_whitespace(fit))


def test_curvature_remedy_extends_formula():
    finding = get_finding(sw.fit(make_table("quadratic"), formula="y ~ a + b + c"), "curvature")
    assert_message(finding.text, "curvature_in_term", remedy_code="add_to_formula", term="a^2")


def test_high_cardinality_note_advises_only_compatible_options():
    shop = "shop " + pl.Series(np.arange(6000) % 1500).cast(str)
    table = make_table(row_count=6000).with_columns(shop=shop)
    fit = sw.fit(table, "y")
    (note,) = find_messages(fit.notes, "columns_excluded")
    assert_message(note, "columns_excluded", names=["shop"], remedy_codes=["absorb_column"])
    assert "`absorb`" in str(fit) and "`features`" not in str(fit)
    assert len(sw.fit(table, "y", absorb="shop").effects["shop"]) == 1500
    (note,) = find_messages(sw.fit(table, "y", loss="huber").notes, "columns_excluded")
    assert_message(note, "columns_excluded", names=["shop"], remedy_codes=["merge_levels"])


@pytest.mark.slow
def test_assessment_is_identical_in_all_outputs(tmp_path):
    report_path = tmp_path / "r.html"
    fit = sw.fit(RENTS_CSV, "rent", report=report_path)
    record = run_cli("fit", RENTS_CSV, "-y", "rent", "--json").json["assessment"]
    assert record == json.loads(json.dumps(fit.to_dict()["assessment"]))
    assert record["level"] == fit.assessment.level == "caution"
    outputs = normalize_whitespace(fit), fit._repr_html_(), report_path.read_text("utf-8")
    with use_flag_spelling():
        flag_findings = fit.assessment.findings
    for finding, flag_finding, entry in zip(
        fit.assessment.findings, flag_findings, record["findings"], strict=True
    ):
        assert (entry["kind"], entry["text"]) == (finding.kind, flag_finding.text)
        first_sentence = finding.text.partition(". ")[0].replace("'", "&#39;")
        for output in outputs:
            assert first_sentence in output


def test_fit_command_predicts_requested_row():
    command = "fit", require_public_dataset("lessons/data2.txt"), "--predict", "x1=1650,x2=3"
    output = normalize_whitespace(run_cli(*command).stdout)
    assert "x3 = 293081.46 (95% interval for a new row: 158238.17 to 427924.76)" in output
    record = run_cli(*command, "--json").json["prediction"]
    assert record["prediction"] == pytest.approx(293081.464335)
