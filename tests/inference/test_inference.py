"""Standard errors, tests, intervals and influence, compared with statsmodels and mpmath."""

import re

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from statsmodels.stats.outliers_influence import variance_inflation_factor
from support import HOUSES_CSV, add_intercept_column, make_regression_data, raises_error

import slopewise as sw

X, Y = make_regression_data(60, 3, noise=2)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 5, 60)
GROUPS = np.arange(60) % 11


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("no_intercept", [False, True])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3", "cluster"])
def test_fit_statistics_match_statsmodels(weights, no_intercept, cov_type):
    options = {"HC3": {"robust": True}, "cluster": {"cluster": GROUPS}}.get(cov_type, {})
    fit = sw.fit(X, Y, weights=weights, no_intercept=no_intercept, **options)
    design = X if no_intercept else add_intercept_column(X)
    reference_model = sm.WLS(Y, design, weights=1.0 if weights is None else weights)
    cov_kwds = {"groups": GROUPS} if cov_type == "cluster" else None
    expected = reference_model.fit(cov_type=cov_type, use_t=True, cov_kwds=cov_kwds)
    table = fit.table(0.9).select("coefficient", "standard_error", "t", "p", "lower", "upper")
    intervals = expected.conf_int(0.1)
    columns = expected.params, expected.bse, expected.tvalues, expected.pvalues, intervals
    assert table.to_numpy() == approx(np.column_stack(columns), rel=1e-8, abs=0)
    assert (fit.r2, fit.adjusted_r2, fit.aic, fit.bic, fit.f_statistic, fit.f_p_value) == approx(
        (
            expected.rsquared,
            expected.rsquared_adj,
            expected.aic,
            expected.bic,
            expected.fvalue,
            expected.f_pvalue,
        ),
        rel=1e-8,
        abs=0,
    )


@pytest.mark.parametrize("robust", [False, True])
def test_saved_model_intervals_match_statsmodels(tmp_path, robust):
    sw.fit(X, Y, robust=robust, save=tmp_path / "m.json")
    model = sw.load(tmp_path / "m.json")
    expected = sm.OLS(Y, add_intercept_column(X)).fit(
        cov_type="HC3" if robust else "nonrobust", use_t=True
    )
    frame = expected.get_prediction(add_intercept_column(X[:5])).summary_frame(alpha=0.2)
    for mean, kind in (True, "mean"), (False, "obs"):
        actual = np.column_stack(model.predict(X[:5], interval=0.8, mean=mean))
        assert actual == approx(frame[["mean", f"{kind}_ci_lower", f"{kind}_ci_upper"]].to_numpy())


def test_polynomial_statistics_refer_to_raw_powers():
    fit = sw.fit(X[:, :2], Y, degree=2)
    raw = np.column_stack([X[:, 0], X[:, 0] ** 2, X[:, 1], X[:, 1] ** 2])
    design = add_intercept_column(raw)
    expected, table = sm.OLS(Y, design).fit(), fit.table()
    assert table["standard_error"].to_numpy() == approx(expected.bse)
    standardized_slopes = expected.params[1:] * raw.std(0) / Y.std()
    assert table["standardised"][1:].to_numpy() == approx(standardized_slopes)
    expected_vifs = [variance_inflation_factor(design, index) for index in range(1, 5)]
    assert list(fit.variance_inflation.values()) == approx(expected_vifs)


def test_fit_drops_zero_weights_and_rejects_negative_weights():
    weights = (np.arange(60) % 10 == 0) * 1.0
    fit, subset_fit = sw.fit(X[:, 0], Y, weights=weights), sw.fit(X[::10, 0], Y[::10])
    assert fit.rows_used == 6
    assert fit.table()["p"].to_list() == approx(subset_fit.table()["p"].to_list())
    with raises_error("negative_weight", sw.DataError, location="row 2"):
        sw.fit(X, Y, weights=weights - (np.arange(60) == 1))


def test_clustered_errors_ignore_label_of_dropped_row():
    frame = pd.DataFrame({"x": X[:, 0], "y": Y, "firm": [f"f{code}" for code in GROUPS]})
    frame.loc[7, "x"] = np.nan
    complete_rows = frame.dropna()
    groups = {"groups": complete_rows["firm"].factorize()[0]}
    expected = smf.ols("y ~ x", complete_rows).fit(cov_type="cluster", cov_kwds=groups)
    assert sw.fit(frame, "y", cluster="firm").standard_errors == approx({"x": expected.bse["x"]})


@pytest.mark.filterwarnings("ignore::slopewise.ConvergenceWarning")
@pytest.mark.parametrize("options", [{"ridge": 0.1}, {"iterations": 3}, {"loss": "huber"}])
def test_penalized_unconverged_and_huber_fits_have_no_inference(options):
    fit = sw.fit(X, Y, **options)
    assert fit.standard_errors is None and fit.table()["p"].is_null().all()
    assert "No standard errors or p-values" in str(fit)
    with raises_error("no_intervals", sw.DataError):
        fit.predict(X, interval=0.95)


def test_hc3_uses_pooled_variance_for_term_determined_by_one_row():
    x = np.column_stack([X, np.arange(60) == 0])
    classical = sw.fit(x, Y, robust=False).standard_errors["x4"]
    robust = sw.fit(x, Y, robust=True).standard_errors["x4"]
    assert robust == approx(classical, rel=0.1)


def test_influence_matches_statsmodels():
    expected = sm.OLS(Y, add_intercept_column(X)).fit().get_influence()
    fit = sw.fit(X, Y)
    cooks_distance = expected.cooks_distance[0]
    columns = expected.hat_matrix_diag, expected.resid_studentized_external, cooks_distance
    assert fit.influence().drop("row").to_numpy() == approx(np.column_stack(columns))
    influential_indices = [row.number - 1 for row in fit.diagnostics.worst]
    assert influential_indices == np.argsort(-cooks_distance)[:5].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "patsy_formula"),
    [
        ("price ~ area * district + age", None),
        (
            "log(price) ~ log(area) + sqrt(age) + C(bedrooms)",
            "np.log(price) ~ np.log(area) + np.sqrt(age) + C(bedrooms)",
        ),
        ("price ~ area + area^2 + age:area", "price ~ area + I(area**2) + age:area"),
        ("price ~ 0 + district + I(area / bedrooms)", None),
        (
            "price ~ (area + age + bedrooms)^2 - age:area",
            "price ~ (area + age + bedrooms)**2 - age:area",
        ),
        ("price ~ area:district", None),
        ("price ~ area*age:bedrooms", None),
        (
            "PRICE ~ . - age + exp(-age / 20)",
            "price ~ area + bedrooms + district + np.exp(-age / 20)",
        ),
        ("price ~ poly(age, 3) - 1", "price ~ age + I(age**2) + I(age**3) - 1"),
        ("price ~ 1", None),
    ],
)
def test_formula_fit_matches_statsmodels(formula, patsy_formula):
    houses = pd.read_csv(HOUSES_CSV)
    fit = sw.fit(HOUSES_CSV, formula=formula)
    expected = smf.ols(patsy_formula or formula, houses).fit()
    table = fit.table().sort("coefficient")
    order = np.argsort(expected.params.to_numpy())
    assert table["coefficient"].to_numpy() == approx(expected.params.to_numpy()[order], rel=1e-7)
    assert table["standard_error"].to_numpy() == approx(expected.bse.to_numpy()[order], rel=1e-7)
    fitted = expected.fittedvalues.to_numpy()
    assert fit.predict(houses) == approx(np.exp(fitted) if "log(price" in formula else fitted)
    assert formula.split("~")[0].lower().strip() in str(fit)


def compute_reference_hc3_errors(x, y, weights):
    """Return the HC3 standard errors of the intercept and slopes, in 60-digit arithmetic."""
    with mpmath.workdps(60):
        root_weights = mpmath.diag([mpmath.sqrt(weight) for weight in weights.tolist()])
        x = root_weights * mpmath.matrix(add_intercept_column(x).tolist())
        y = root_weights * mpmath.matrix(y.tolist())
        pseudoinverse = mpmath.inverse(x.T * x) * x.T
        hat_matrix = x * pseudoinverse
        residuals = y - x * (pseudoinverse * y)
        leave_one_out_residuals = [residuals[i] / (1 - hat_matrix[i, i]) for i in range(x.rows)]
        changes = pseudoinverse * mpmath.diag(leave_one_out_residuals)
        return [float(mpmath.norm(changes[j, :])) for j in range(x.cols)]


@pytest.mark.parametrize("factor", [1e2, 1e3, 1e5, 1e7])
@pytest.mark.parametrize("kind", ["x", "x and y", "two rows", "weighted"])
def test_hc3_is_accurate_with_leverage_near_one(factor, kind):
    rng = np.random.default_rng(0)
    x = rng.normal(5, 1, (30, 3))
    y = x.sum(axis=1) + rng.normal(size=30)
    weights = WEIGHTS[:30] if kind == "weighted" else np.ones(30)
    x[0] *= factor
    y[0] *= factor if kind == "x and y" else 1
    x[9, 1] *= factor if kind == "two rows" else 1
    errors = sw.fit(x, y, robust=True, weights=weights).table()["standard_error"].to_list()
    assert errors == approx(compute_reference_hc3_errors(x, y, weights), rel=1e-7, abs=0)


def test_clustered_errors_are_absent_when_terms_saturate_clusters():
    frame = {"site": list("AABB"), "treated": [0, 0, 1, 1], "y": [3, 9, 4, 9]}
    fit = sw.fit(frame, formula="y ~ treated", cluster="site")
    assert fit.standard_errors is None and fit.table()["p"].is_null().all()
    assert "no variation between clusters" in " ".join(str(fit).split())


def test_clustered_errors_are_nan_only_for_inestimable_terms(tmp_path):
    frame = pd.DataFrame({"firm": np.arange(60) // 6, "late": np.arange(60) % 2 - 0.5, "y": Y})
    formula = "y ~ late + C(firm)"
    fit = sw.fit(frame, formula=formula, cluster="firm", save=tmp_path / "m.json")
    expected = smf.ols(formula, frame).fit(cov_type="cluster", cov_kwds={"groups": frame.firm})
    for model in fit, sw.load(tmp_path / "m.json"):
        late_error, *firm_errors = model.standard_errors.values()
        assert late_error == approx(expected.bse["late"]) and np.isnan(firm_errors).all()
        assert "Some terms have no standard error" in str(model) and "1e-300" not in str(model)
    assert fit.to_dict()["table"][0]["p"] is None
    fit.report(tmp_path / "report.html")
    assert "nan" not in (tmp_path / "report.html").read_text("utf-8").split()


def test_summary_prints_distinct_bounds_for_narrow_interval():
    x = np.arange(400.0)
    fit = sw.fit(x, x + np.sin(x) / 100)
    low, high = re.search(r"x1 .* (\S+) to (\S+)", str(fit)).groups()
    row = fit.table().row(1, named=True)
    width = row["upper"] - row["lower"]
    assert (float(low), float(high)) == approx((row["lower"], row["upper"]), abs=width / 4)
