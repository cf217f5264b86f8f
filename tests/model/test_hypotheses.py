"""Wald tests, type II ANOVA and model comparison, compared with statsmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from statsmodels.stats.anova import anova_lm
from support import HOUSES_CSV, make_mixed_type_frame, raises_error, run_cli

import slopewise as sw


@pytest.mark.parametrize(
    "hypotheses",
    [
        ["a = 0"],
        ["a = 0", "b = 2*g[T.q]"],
        ["(a + b) / 2 = 1"],
        ["a = b = a:b"],
        ["Intercept = 12"],
    ],
)
def test_wald_matches_statsmodels(hypotheses):
    frame = make_mixed_type_frame()
    expected = smf.ols("y ~ a * b + g", frame).fit(cov_type="HC3").f_test(", ".join(hypotheses))
    test = sw.fit(frame, "y ~ a * b + g", robust=True).wald(*hypotheses)
    assert test[1:4] == approx((expected.fvalue, expected.pvalue, expected.df_num), rel=1e-9)
    assert (test.estimate is None) == (test.df > 1)


def test_wald_drops_redundant_restriction_and_reports_estimate():
    expected = smf.ols("y ~ a + I(a**2) + b", make_mixed_type_frame()).fit().t_test("a + 2*b = 0")
    test = sw.fit(make_mixed_type_frame(), "y ~ a + a^2 + b").wald("a + 2*b = 1", "2*A = 2 - 4*b")
    assert (test.df, test.estimate) == approx((1, expected.effect[0] - 1))
    assert test.standard_error == approx(expected.sd.item())


def test_wald_term_name_restricts_all_its_coefficients():
    fit = sw.fit(make_mixed_type_frame(), "y ~ a + g")
    assert fit.wald("g = 0")[1:] == fit.wald("g[T.q], C(g)[T.r]")[1:]


@pytest.mark.parametrize(
    ("hypotheses", "code", "details"),
    [
        (["c = 0"], "coefficient_not_found", {"name": "c"}),
        (["a > 0"], "invalid_hypothesis", {"text": "a > 0"}),
        (["a / b = 1"], "invalid_hypothesis", {}),
        (["a = a"], "invalid_hypothesis", {}),
        (["a / 0 = 1"], "invalid_hypothesis", {}),
        (["a ="], "invalid_hypothesis", {}),
        (["open('x')"], "coefficient_not_found", {"name": "open"}),
        (["a = 0", "a = 1"], "contradictory_hypotheses", {}),
        ([], "no_hypothesis", {}),
    ],
)
def test_wald_rejects_invalid_hypothesis(hypotheses, code, details):
    with raises_error(code, sw.OptionError, **details):
        sw.fit(make_mixed_type_frame(), "y ~ a + b").wald(*hypotheses)


def test_wald_and_anova_report_unusable_covariance():
    with raises_error("no_standard_errors", sw.DataError) as raised:
        sw.fit(make_mixed_type_frame(), "y ~ a", ridge=1).anova()
    assert raised.value.details["reason"].code == "penalised"
    fit = sw.fit(make_mixed_type_frame(), "y ~ C(year) + a", cluster="g")
    with raises_error("hypothesis_not_estimable", sw.DataError):
        fit.wald("year = 0")
    assert fit.anova()["f_statistic"].is_nan().to_list() == [True, False]


@pytest.mark.parametrize("robust", [None, "hc3"])
@pytest.mark.parametrize("formula", ["y ~ g * flag * a + b", "y ~ bs(a, df=5) + C(year) + g / b"])
def test_anova_matches_statsmodels(formula, robust):
    frame = make_mixed_type_frame()
    expected = anova_lm(smf.ols(formula, frame).fit(), typ=2, robust=robust)[:-1].sort_values("F")
    actual = sw.fit(frame, formula, errors=robust).anova().sort("f_statistic")
    assert actual[:, 1:].to_numpy() == approx(expected[["df", "F", "PR(>F)"]].to_numpy(), rel=1e-8)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")  # era is nested in year
def test_anova_with_nested_levels_and_empty_cells_matches_refitting():
    frame = (
        make_mixed_type_frame()
        .query("g != 'r' or not flag")
        .assign(era=lambda rows: rows.year > 2003)
    )
    terms = ["era", "C(year)", "g", "flag", "g:flag"]

    def fit_without(*removed_terms):
        remaining_terms = [term for term in terms if term not in removed_terms]
        return smf.ols("y ~ " + " + ".join(remaining_terms), frame).fit()

    actual = sw.fit(frame, "y ~ " + " + ".join(terms)).anova()
    for term, (_, df, statistic, _) in zip(terms, actual.rows(), strict=True):
        higher_terms = ["g:flag"] if term in ("g", "flag") else []
        small, large = fit_without(term, *higher_terms), fit_without(*higher_terms)
        assert df == small.df_resid - large.df_resid
        expected = (small.ssr - large.ssr) / df / fit_without().scale if df else np.nan
        assert statistic == approx(expected, nan_ok=True)


def test_anova_treats_polynomial_far_from_zero_as_single_term():
    frame = make_mixed_type_frame()
    powers = " + ".join(f"I((year - 2004)**{exponent})" for exponent in range(1, 6))
    full_fit = smf.ols(f"y ~ b + {powers}", frame).fit()
    expected = full_fit.compare_f_test(smf.ols("y ~ b", frame).fit())
    actual = sw.fit(frame, "y ~ b + poly(year, 5)").anova().row(1)
    assert actual[:2] == ("poly(year, 5)", 5) and actual[2:] == approx(expected[:2], rel=1e-8)


def test_compare_reports_f_and_aic_only_where_valid():
    formulas = ["y ~ a", "y ~ poly(a, 3) + g", "y ~ b"]
    small = smf.ols("y ~ a", make_mixed_type_frame()).fit()
    large = smf.ols("y ~ a + I(a**2) + I(a**3) + g", make_mixed_type_frame()).fit()
    ranked = sw.compare(make_mixed_type_frame(), formulas)
    actual = {row["formula"]: row for row in ranked.to_dicts()}
    test = [actual[formulas[1]][key] for key in ("f_statistic", "p_value", "df", "aic", "against")]
    assert test == approx([*large.compare_f_test(small), large.aic, "y ~ a"])
    assert actual["y ~ b"]["f_statistic"] is None and f"{large.aic:.1f}" in str(ranked)
    for formula, options in ("log(y) ~ a + b", {}), ("y ~ a + b", {"ridge": 1}):
        for row in sw.compare(make_mixed_type_frame(), "y ~ a", formula, **options).to_dicts():
            assert row["aic"] is row["f_statistic"] is None


@pytest.mark.slow
def test_fit_command_reports_anova_and_wald_test(tmp_path):
    report_path = tmp_path / "r.html"
    arguments = "fit", HOUSES_CSV, "--anova", "--hypothesis", "area = 100", "--report", report_path
    fit, record = sw.fit(HOUSES_CSV), run_cli(*arguments, "--json").json
    assert record["anova"] == fit.anova().to_dicts()
    assert record["hypothesis"] == fit.wald("area = 100")._asdict()
    for text in run_cli(*arguments).stdout, report_path.read_text("utf-8"):
        assert f"= {fit.wald('area = 100').f_statistic:.4g}, p" in text and "type II" in text


def test_python_error_respells_options_but_not_quoted_text():
    with pytest.raises(sw.OptionError, match=r'^`lags` belongs .* Give `errors="hac"`.$'):
        sw.fit(make_mixed_type_frame(), lags=3)
    with raises_error("column_not_found", sw.DataError) as raised:
        sw.fit(make_mixed_type_frame(), "a --cv 3")
    assert "'a --cv 3'" in str(raised.value)
    assert "--errors hac" in run_cli("fit", HOUSES_CSV, "--lags", 3).stderr
