"""A finding about the model uses its own residuals, loss, covariance and held-out score."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from support import assert_message

import slopewise as sw

RESIDUAL_KINDS = ["serial_correlation", "outlier", "curvature", "unequal_variance"]


def get_findings(fit):
    return {finding.kind: finding for finding in fit.assessment.findings}


def make_panel(seed, treated_count, effect):
    """Return 30 states by 6 quarters, with errors that are serially correlated within a state."""
    rng = np.random.default_rng(seed)
    state, quarter = np.divmod(np.arange(180), 6)
    treated = ((state < treated_count) & (quarter >= 3)).astype(float)
    noise = rng.normal(size=(30, 6)).cumsum(axis=1).ravel()
    y = rng.normal(size=30)[state] + effect * treated + noise
    return pl.DataFrame({"state": state, "quarter": quarter, "treated": treated, "y": y})


def test_within_finding_quotes_printed_clustered_test():
    disagreement_count = 0
    for seed in range(12):
        table = make_panel(seed, treated_count=15, effect=0.8)
        classical, clustered = (
            sw.fit(table, "y ~ treated | state + quarter", cluster=cluster)
            for cluster in (None, "state")
        )
        for fit in classical, clustered:
            p_value = fit.wald("treated = 0").p_value
            finding = get_findings(fit).get("no_better_than_mean")
            assert (finding is not None) == (p_value >= 0.05)
            assert finding is None or finding.text.details["p_value"] == approx(p_value)
        disagreement_count += ("no_better_than_mean" in get_findings(clustered)) != (
            "no_better_than_mean" in get_findings(classical)
        )
    assert disagreement_count


@pytest.mark.parametrize(("treated_count", "is_expected"), [(1, True), (10, False)])
def test_single_treated_cluster_gets_caution(treated_count, is_expected):
    table = make_panel(0, treated_count, effect=5)
    findings = get_findings(sw.fit(table, "y ~ treated | state + quarter", cluster="state"))
    assert "no_better_than_mean" not in findings
    assert ("few_clusters" in findings) == is_expected
    if is_expected:
        assert_message(findings["few_clusters"].text, "dominant_cluster", names=["treated"])


@pytest.mark.slow
@pytest.mark.parametrize("column_count", [90, 150])
@pytest.mark.parametrize("options", [{"lasso": "cv", "cv": 5}, {"lasso": "cv"}, {"lasso": 0.3}])
def test_lasso_on_sparse_signal_is_good(options, column_count):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(100, column_count)), rng.normal(size=100)
    assert sw.fit(x, x[:, :3].sum(axis=1) + 1.2 * noise, **options).assessment.level == "good"
    assert "no_better_than_mean" in get_findings(sw.fit(x, noise, **options))


def test_quantile_fit_has_curvature_that_mean_lacks():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 2000)
    table = pl.DataFrame({"x": x, "y": 10 + x + (0.3 + x**2) * rng.normal(size=2000)})
    assert "curvature" not in get_findings(sw.fit(table, "y", robust=True))
    fit = sw.fit(table, "y", loss="quantile", quantile=0.9)
    finding = get_findings(fit)["curvature"]
    is_below = (fit.residuals <= 1e-9)[np.argsort(x)]
    coverage = is_below.reshape(10, -1).mean(axis=1)
    assert_message(
        finding.text,
        "curvature_in_term",
        name="x",
        low=approx(coverage.min(), abs=0.01),
        high=approx(coverage.max(), abs=0.01),
    )
    remedied = sw.fit(table, loss="quantile", quantile=0.9, **finding.remedy)
    is_below = (remedied.residuals <= 1e-9)[np.argsort(x)]
    assert remedied.assessment.level == "good"
    assert is_below.reshape(10, -1).mean(axis=1) == approx(np.full(10, 0.9), abs=0.06)


def test_huber_fit_is_not_judged_by_r2_of_outliers():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    y = x[:, 0] + rng.normal(size=200) / 2 + 1000 * (np.arange(200) % 20 == 0)
    fit = sw.fit(x, y, loss="huber", cv=5)
    assert fit.cv.r2 <= 0 and fit.assessment.level == "good"


def test_cluster_level_curvature_is_tested_with_clustered_covariance():
    counts = {None: 0, "group": 0}
    for seed in range(15):
        rng = np.random.default_rng(seed)
        group = rng.permutation(1000) % 25
        x, effect = rng.normal(size=(2, 25))[:, group]
        table = {"x": x, "group": group, "y": 2 * x + effect + rng.normal(size=1000) / 2}
        for cluster in counts:
            counts[cluster] += "curvature" in get_findings(sw.fit(table, "y ~ x", cluster=cluster))
    assert counts[None] >= 5 and counts["group"] <= 1


def test_clusters_allow_only_for_correlation_within_them():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(1200), 30)
    x = rng.normal(size=1200)
    table = {"x": x, "firm": firm, "year": year}
    table["y"] = x + rng.normal(size=40)[firm] + rng.normal(size=1200)
    assert sw.fit(table, "y ~ x", cluster="firm").assessment.level == "good"
    finding = get_findings(sw.fit(table, "y ~ x", cluster="year"))["serial_correlation"]
    assert_message(finding.text, "autocorrelated_residuals", remedy_code="change_clusters")


def test_ridge_outlier_uses_ridge_residual_and_leverage():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 20))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = x[:, 0] + rng.normal(size=60) + 15 * (np.arange(60) == 4)
    fit = sw.fit(x, y, ridge=1.0)
    hat = x @ np.linalg.solve(x.T @ x + 60 * np.eye(20), x.T) + 1 / 60
    residuals, dof = y - hat @ y, 60 - round(np.trace(hat))
    internal = residuals[4] ** 2 / (1 - hat[4, 4]) / (residuals @ residuals / dof)
    expected = np.sqrt(internal * (dof - 1) / (dof - internal))
    text = get_findings(fit)["outlier"].text
    assert_message(text, "outlying_row", row_number=5, studentized_residual=approx(expected))


@pytest.mark.parametrize("weights", [None, "w"])
def test_curvature_fraction_equals_partial_r2(weights):
    rng = np.random.default_rng(0)
    x, w = rng.gamma(3, size=200), rng.uniform(1, 3, 200)
    y = x + (x - 4) ** 2 / 5 + rng.normal(size=200)
    context = sw.fit({"x": x, "w": w, "y": y}, "y ~ x", weights=weights)._result.context
    rss = [sm.WLS(y, np.vander(x, count), w if weights else 1.0).fit().ssr for count in (2, 3)]
    assert context.patterns.curvature_fractions == approx([1 - rss[1] / rss[0]])


def test_curvature_is_found_where_levels_differ_more_than_rows():
    rng = np.random.default_rng(0)
    firm = np.arange(600) // 6
    x = rng.uniform(0, 20, 100)[firm] + rng.normal(size=600) / 2
    table = {
        "x": x,
        "firm": firm,
        "y": x**2 / 5 + rng.normal(size=100)[firm] + rng.normal(size=600),
    }
    finding = get_findings(sw.fit(table, "y ~ x | firm"))["curvature"]
    assert finding.remedy == {"formula": "y ~ x + x^2 | firm"}


def make_cross_section(row_count=400):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    return pl.DataFrame({"x": x, "y": 0.3 * x + rng.normal(size=row_count)})


def test_nearly_sorted_cross_section_leaves_serial_correlation_unchecked():
    jitter = np.random.default_rng(1).normal(size=400) / 10
    fit = sw.fit(make_cross_section().sort(pl.col("y") + jitter), "y")
    assert fit.assessment == ("good", [], ["serial_correlation"])
    assert "Not checked: serial correlation." in str(fit)


def test_trending_series_is_not_taken_for_sorted_cross_section():
    a, b = (np.random.default_rng(0).normal(size=(2, 300)) + 1).cumsum(axis=1)
    assert "serial_correlation" in get_findings(sw.fit(a, b))


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [400, 12_000])
@pytest.mark.parametrize("options", [{}, {"ridge": 0.1}, {"loss": "huber"}, {"loss": "quantile"}])
def test_only_serial_correlation_depends_on_row_order(options, row_count):
    rng = np.random.default_rng(0)
    x, year = rng.uniform(1, 5, row_count), np.arange(row_count) * 13 // row_count
    y = (x - 4) ** 2 / 1.5 + (year % 2) * 3 + rng.normal(size=row_count) * x / 3
    table = pl.DataFrame({"x": x, "y": y})
    orders = table, table.sample(fraction=1, shuffle=True, seed=0), table.sort("x"), table.sort("y")
    results = [get_findings(sw.fit(rows, "y", **options)) for rows in orders]
    assert ["serial_correlation" in findings for findings in results] == [True, False, False, False]
    del results[0]["serial_correlation"]
    assert all(findings.keys() == results[0].keys() for findings in results)
    assert all(findings["curvature"].remedy == {"degree": 2} for findings in results)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"loss": "quantile"}, {"robust": True}])
def test_row_of_leverage_one_decides_slope(options):
    x = np.where(np.arange(11) == 7, 19.0, 8.0)
    y = 3 + x / 2 + np.random.default_rng(0).normal(size=11)
    finding = get_findings(sw.fit({"x": x, "y": y}, "y", **options))["outlier"]
    assert finding.level == "caution"
    assert_message(finding.text, "decisive_row", row_number=8, name="x", leverage=approx(1))


def test_indicator_of_one_row_is_no_outlier():
    is_first = np.arange(400) == 0
    table = make_cross_section().with_columns(
        event=is_first * 1.0, kind=pl.Series(np.where(np.roll(is_first, 1), "rare", "common"))
    )
    assert sw.fit(table, "y ~ x + event + kind").assessment.level == "good"


def test_one_data_error_gives_one_finding():
    table = make_cross_section(300).with_columns(y=pl.col("y") + 5 * pl.col("x"))
    table[3, "x"] = 25.0
    assert get_findings(sw.fit(table, "y")).keys() == {"outlier"}


@pytest.mark.parametrize(
    ("table", "options", "expected"),
    [
        (make_cross_section(19), {}, ["serial_correlation"]),
        (make_cross_section().with_columns(y=2 * pl.col("x") + 1), {}, RESIDUAL_KINDS),
        (make_cross_section().with_columns(copy="y"), {}, [*RESIDUAL_KINDS, "collinearity"]),
        (
            make_cross_section().with_columns(z=pl.col("x").sin()),
            {"no_intercept": True},
            ["collinearity"],
        ),
    ],
)
def test_skipped_checks_are_listed(table, options, expected):
    assert sw.fit(table, "y", **options).assessment.unchecked == expected


def test_nonstationary_errors_list_suppressed_curvature():
    suppressed_count = 0
    for seed in range(8):
        table = pl.DataFrame(np.random.default_rng(seed).normal(size=(500, 2)).cumsum(axis=0))
        fit, shuffled = sw.fit(table), sw.fit(table.sample(fraction=1, shuffle=True, seed=0))
        assert get_findings(shuffled).keys() <= {*get_findings(fit), *fit.assessment.unchecked}
        suppressed_count += "curvature" in fit.assessment.unchecked
    assert suppressed_count


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ x | group"},
        {"formula": "y ~ poly(x, 2)"},
        {"formula": "y ~ x:C(group)"},
        {"formula": "y ~ x", "missing": "mean"},
    ],
)
def test_missing_value_code_is_found_under_every_design(options):
    index = pl.int_range(400)
    x = pl.when(index % 50 == 0).then(-999).when(index != 7).then("x")
    table = make_cross_section().with_columns(x=x, group=index % 4)
    assert "missing_code" in get_findings(sw.fit(table, **options))


@pytest.mark.slow
def test_sample_with_few_rows_per_term_shows_only_real_curvature():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 400))
    y = x @ rng.normal(size=400) + rng.normal(size=4000)
    assert sw.fit(x, y).assessment == ("good", [], ["outlier"])
    finding = get_findings(sw.fit(x, y + x[:, 7] ** 2))["curvature"]
    assert finding.text.details["name"] == "x8" and finding.remedy
