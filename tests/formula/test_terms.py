"""Each kind of term and response, compared with statsmodels' results for the same formula."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy.interpolate import BSpline, CubicSpline
from support import MIXED_TYPE_FORMULAS, get_intercept_and_coefficients, make_mixed_type_frame

import slopewise as sw
from slopewise.dataset.split import Split


@pytest.mark.parametrize(
    ("formula", "patsy_formula"),
    [
        ("y ~ bs(a, df=6) + b", None),
        ("y ~ bs(a, knots=(2.5, 4), degree=2):C(g)", None),
        ("y ~ C(g, Treatment('q')) * a", None),
        ("y ~ g / a", None),
        ("y ~ I(a > 3) + I(g == 'p'):b", "y ~ I(1 * (a > 3)) + I((g == 'p') * b)"),
        ("y ~ scale(a) + I(scale(b)^2)", "y ~ scale(a, ddof=1) + I(scale(b, ddof=1)**2)"),
        ("y ~ cut(a, 4) + sin(pi * b)", "y ~ pd.cut(a, 4) + np.sin(np.pi * b)"),
        ("y ~ (. - g - flag - year)^2", "y ~ a * b"),
        ("log(y + 2) ~ factor(year)", "np.log(y + 2) ~ C(year)"),
        ("I(y / a) ~ a + b", None),
    ],
)
def test_coefficients_and_standard_errors_match_statsmodels(formula, patsy_formula):
    frame = make_mixed_type_frame()
    fit, expected = sw.fit(frame, formula), smf.ols(patsy_formula or formula, frame).fit()
    assert fit.fitted == approx(expected.fittedvalues.to_numpy(), rel=1e-9)
    assert fit.residuals == approx(expected.resid.to_numpy(), abs=1e-9)
    if "):C(g)" not in formula:  # patsy codes this interaction differently
        assert sorted(get_intercept_and_coefficients(fit)) == approx(
            sorted(expected.params), rel=1e-8
        )
        assert sorted(fit.table()["standard_error"]) == approx(sorted(expected.bse), rel=1e-8)


def test_column_can_be_both_numeric_and_categorical():
    frame = make_mixed_type_frame()
    expected = smf.ols("y ~ C(year) + I((g == 'q') * year) + I((g == 'r') * year)", frame).fit()
    fit = sw.fit(frame, "y ~ C(year) + g:year")
    assert fit.predict(frame) == approx(expected.fittedvalues.to_numpy(), rel=1e-9)
    assert fit.anova()["term"].to_list() == ["C(year)", "g:year"]


def test_offset_and_shift_predictions_are_in_target_units():
    frame = make_mixed_type_frame()
    fit = sw.fit(frame, "log(y + 2) ~ b + offset(log(a))", cv=4)
    expected = smf.ols("I(np.log(y + 2) - np.log(a)) ~ b", frame).fit()
    predictions = (np.exp(expected.fittedvalues) * frame.a - 2).to_numpy()
    assert fit.predict(frame) == approx(predictions)
    assert fit.fitted == approx(np.log(predictions + 2))
    assert fit.train.mae == approx(np.abs(frame.y - predictions).mean())
    assert fit.score(frame) == approx(fit.train)
    assert fit.train.rmse < fit.cv.rmse < 1.1 * fit.train.rmse


def test_spline_extrapolates_from_training_knots():
    frame = make_mixed_type_frame()
    new_values = np.linspace(-2, 9, 23)
    knots = np.quantile(frame.a, [0, 0.25, 0.5, 0.75, 1])
    cubic = BSpline(np.r_[[knots[0]] * 3, knots, [knots[-1]] * 3], np.eye(7), 3)
    curve = CubicSpline(knots, np.eye(5), bc_type="natural")

    def evaluate_natural_basis(x):
        clipped = np.clip(x, knots[0], knots[-1])
        return curve(clipped) + curve(clipped, 1) * (x - clipped)[:, None]

    for formula, basis in ("y ~ bs(a, df=6)", cubic), ("y ~ ns(a, df=4)", evaluate_natural_basis):
        coefficients = np.linalg.lstsq(basis(frame.a.to_numpy()), frame.y)[0]
        with pytest.warns(sw.ExtrapolationWarning):
            assert sw.fit(frame, formula).predict({"a": new_values}) == approx(
                basis(new_values) @ coefficients
            )


@pytest.mark.slow
@pytest.mark.parametrize("digits", [0, 12])
def test_streamed_spline_knots_are_exact_training_quantiles(tmp_path, set_thresholds, digits):
    set_thresholds(max_sorted_values=8)
    frame = make_mixed_type_frame(30_000).assign(a=lambda rows: (7 * (rows.a - 3)).round(digits))
    frame.loc[frame.index[-9_000::3], "b"] = np.nan
    frame.to_csv(tmp_path / "rows.csv", index=False)
    fit = sw.fit(tmp_path / "rows.csv", "y ~ bs(a, df=7) + b", test_size=0.3)
    usable = frame.dropna()
    training = usable[Split(0, 0.3, len(usable)).compute_masks(0, len(usable))[0]]
    assert get_intercept_and_coefficients(fit) == approx(
        smf.ols("y ~ bs(a, df=7) + b", training).fit().params.to_numpy()
    )


def test_cross_validation_computes_knots_per_fold():
    frame = make_mixed_type_frame()
    folds = Split(fold_count=3).assign_folds(0, 240)
    residuals = []
    for fold in range(3):
        fold_fit = sw.fit(frame[folds != fold], "y ~ ns(a, 5)")
        held_out = frame[folds == fold]
        residuals.append(held_out.y - fold_fit.predict(held_out))
    assert sw.fit(frame, "y ~ ns(a, 5)", cv=3).cv.rmse ** 2 == approx(
        (pd.concat(residuals) ** 2).mean()
    )


@pytest.mark.parametrize("baseline", [{"G": "r", "year": 2003.0}, "g=r,year=2003"])
def test_baseline_option_sets_reference_level(baseline):
    fit = sw.fit(make_mixed_type_frame(), "y ~ g + C(year)", baseline=baseline)
    patsy_formula = "y ~ C(g, Treatment('r')) + C(year, Treatment(2003))"
    assert get_intercept_and_coefficients(fit) == approx(
        smf.ols(patsy_formula, make_mixed_type_frame()).fit().params.to_numpy()
    )


def test_target_matches_column_named_like_formula():
    frame = make_mixed_type_frame().rename(columns={"y": "a ~ b"})
    assert sw.fit(frame, "a ~ b", features="a").target == "a ~ b"


@pytest.mark.slow
@pytest.mark.parametrize("formula", MIXED_TYPE_FORMULAS)
def test_formula_model_round_trips_and_renders_report(tmp_path, formula):
    frame = make_mixed_type_frame()
    fit = sw.fit(frame, formula, test_size=0.2, save=tmp_path / "m", report=tmp_path / "r.html")
    model = sw.load(tmp_path / "m")
    assert np.array_equal(model.predict(frame, interval=0.9), fit.predict(frame, interval=0.9))
    assert model.anova().equals(fit.anova()) and model.score(frame) == fit.score(frame)
    assert "<svg" in (tmp_path / "r.html").read_text("utf-8") and fit.plot().axes


def test_fit_plot_includes_offset():
    frame = make_mixed_type_frame()
    fit = sw.fit(frame, "y ~ a + offset(a^2)")
    curves = [line.get_xydata() for line in fit.plot("fit").axes[0].lines]
    assert any(len(xy) > 20 and xy[:, 1] == approx(fit.predict({"a": xy[:, 0]})) for xy in curves)


def test_matrix_prediction_uses_training_column_order():
    frame = make_mixed_type_frame()
    x, y = frame[["a", "b"]].to_numpy(), frame.y.to_numpy()
    fit = sw.fit(x, y, formula="y ~ x2 + ns(x1, 3)", test=(x, y))
    assert fit.predict(x) == approx(fit.fitted) and fit.test == approx(fit.train)


def test_date_column_compares_with_quoted_date():
    frame = make_mixed_type_frame().assign(day=pd.date_range("2020-01-01", periods=240))
    fit = sw.fit(frame, "y ~ I(day >= '2020-02-01')")
    assert get_intercept_and_coefficients(fit).cumsum() == approx(
        [frame.y[:31].mean(), frame.y[31:].mean()]
    )


def test_factors_of_different_types_are_not_deduplicated():
    fit = sw.fit(make_mixed_type_frame(), "y ~ a^3 + cut(a, 3, right=FALSE)")
    assert len(fit.coefficients) == 3
