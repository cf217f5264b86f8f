"""`predict_grid`, `predict_terms` and `retransform`."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from support import MIXED_TYPE_FORMULAS, make_mixed_type_frame, raises_error, run_cli
lazy import statsmodels.formula.api as smf

import slopewise as sw

FRAME = make_mixed_type_frame().assign(w=lambda frame: 1 / frame.a)


@pytest.mark.parametrize("row_count", [240, 5_200])
@pytest.mark.parametrize("weights", [None, "w"])
def test_grid_matches_statsmodels_at_mean_and_mode(row_count, weights):
    frame = make_mixed_type_frame(row_count).assign(w=lambda frame: 1 / frame.a)
    fit = sw.fit(frame, "log(y) ~ a * flag + b + log(w) + g", weights=weights)
    grid = fit.predict_grid(a=[2, 3, 5], flag=[True, False])
    assert grid.columns == ["a", "flag", "prediction", "lower", "upper"]
    rows = pd.DataFrame({"a": np.repeat([2, 3, 5], 2), "flag": [True, False] * 3, "g": "p"})
    reference = smf.wls(
        "np.log(y) ~ a * flag + b + np.log(w) + g", frame, weights=frame.w if weights else 1
    ).fit()
    expected = reference.get_prediction(rows.assign(b=frame.b.mean(), w=frame.w.mean()))
    expected = expected.summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
    np.testing.assert_allclose(grid[:, 2:].to_numpy(), np.exp(expected), 1e-9)


def test_grid_moves_stored_square_with_its_source():
    grid = sw.fit(FRAME.assign(square=FRAME.a**2), "y ~ a + square").predict_grid(a=[1, 5])
    expected = sw.fit(FRAME, "y ~ a + a^2").predict_grid(a=[1, 5])
    np.testing.assert_allclose(grid.to_numpy(), expected.to_numpy())


def test_grid_adds_given_fixed_effects_or_else_their_average():
    fit = sw.fit(FRAME, "y ~ a | g + year")
    assert fit.predict_grid()["prediction"][0] == pytest.approx(FRAME.y.mean())
    grid = fit.predict_grid(a=2, g=["q", "r"], year=2003)
    expected = fit.predict({"a": [2, 2], "g": ["q", "r"], "year": [2003, 2003]})
    np.testing.assert_allclose(grid["prediction"], expected)
    assert grid["lower"].null_count() == 2


def test_grid_without_covariance_has_null_bounds_and_warns_on_extrapolation():
    fit = sw.fit(FRAME.rename(columns={"b": "lower"}), "y ~ a + lower + offset(a)", ridge=1)
    with pytest.warns(sw.ExtrapolationWarning):
        grid = fit.predict_grid(a=3, lower=100)
        expected = fit.predict(a=3, lower=100)[0]
    assert grid.columns[1] == "lower_"
    assert grid.row(0) == (3, 100, pytest.approx(expected), None, None)


def test_grid_is_null_in_an_empty_cell():
    fit = sw.fit(FRAME.query("not (g == 'r' and flag)"), "y ~ g * flag")
    assert fit.predict_grid(g="r", flag=[False, True])["prediction"].is_null().to_list() == [0, 1]


def test_terms_match_statsmodels_design_blocks():
    reference = smf.ols("y ~ g * b + a + I(a**2)", FRAME).fit()
    contributions = pd.DataFrame(reference.model.exog, columns=reference.params.index)
    contributions *= reference.params
    terms = sw.fit(FRAME, "y ~ g * b + a + a^2").predict_terms(FRAME)
    assert terms.columns == ["intercept", "g", "b", "g:b", "a", "a^2"]
    for name, pattern in {"intercept": "^Int", "g": "^g.*]$", "g:b": ":b", "a^2": "^I.a"}.items():
        expected = contributions.filter(regex=pattern).sum(axis=1)
        np.testing.assert_allclose(terms[name], expected, 1e-9, 1e-12)


@pytest.mark.parametrize("formula", [*MIXED_TYPE_FORMULAS, "y ~ a * g | year + flag"])
def test_terms_of_loaded_model_sum_to_fitted_values(formula, tmp_path):
    fit = sw.fit(FRAME, formula, save=tmp_path / "model.json")
    terms = sw.load(tmp_path / "model.json").predict_terms(FRAME)
    np.testing.assert_allclose(terms.sum_horizontal(), fit.fitted, 1e-9)


def test_terms_of_incomplete_row_are_null():
    terms = sw.fit(FRAME, "y ~ a + g").predict_terms({"a": [2, None, 3], "g": ["p", "q", None]})
    assert terms.null_count().row(0) == (2, 2, 2)


@pytest.mark.parametrize(
    ("response", "inverse"),
    [
        ("log(y)", np.exp),
        ("log10(y + 2)", lambda values: 10**values - 2),
        ("log1p(y)", np.expm1),
        ("sqrt(y)", np.square),
    ],
)
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"absorb": "year"}])
def test_retransformed_mean_is_average_over_residuals(response, inverse, options):
    fit = sw.fit(FRAME, f"{response} ~ a + g", **options)
    expected = inverse(fit.fitted[:, None] + fit.residuals).mean(axis=1)
    np.testing.assert_allclose(fit.predict(FRAME, retransform="mean"), expected, 1e-12)
    np.testing.assert_allclose(fit.predict(FRAME), inverse(fit.fitted), 1e-12)


def test_retransform_scales_interval_of_mean_but_not_of_new_row():
    fit = sw.fit(FRAME, "log(y) ~ a")
    factor = np.exp(fit.residuals).mean()
    for mean, bound_factor in (True, factor), (False, 1):
        medians = fit.predict(a=3, interval=0.9, mean=mean)
        means = fit.predict(a=3, interval=0.9, mean=mean, retransform="mean")
        ratios = np.divide(means, medians).ravel()
        np.testing.assert_allclose(ratios, [factor, bound_factor, bound_factor])


def test_saved_and_pickled_models_of_streamed_rows_predict_the_mean(tmp_path):
    path = tmp_path / "model.json"
    fit = sw.fit(make_mixed_type_frame(5_200), "log(y) ~ a", save=path)
    expected = fit.predict(a=3)[0] * np.exp(fit.residuals).mean()
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.predict(a=3, retransform="mean")[0] == pytest.approx(expected, rel=1e-12)
    output = run_cli("predict", path, "a=3", "--retransform", "mean").stdout
    assert output == f"mean of y = {expected:.8g}\n"
    assert run_cli("predict", path, "a=3").stdout.startswith("median of y = ")

    document = json.loads(path.read_text())
    del document["smearing"]
    path.write_text(json.dumps(document))
    with raises_error("no_smearing_moments"):
        sw.load(path).predict(a=3, retransform="mean")


def test_retransform_ignores_plain_target_and_refuses_quantile():
    fit = sw.fit(FRAME, "y ~ a")
    assert fit.predict(a=3, retransform="mean") == fit.predict(a=3)
    with raises_error("invalid_option"):
        fit.predict(np.ones((1, 1)), retransform="mode")
    with raises_error("retransform_of_quantile"):
        sw.fit(FRAME, "log(y) ~ a", loss="quantile").predict(a=3, retransform="mean")
