"""Habits from statsmodels, scikit-learn and pandas either work, or name the call to use."""

import io
import re
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from support import raises_error

import slopewise as sw
from slopewise.api.foreign_attributes import EQUIVALENTS, FIT_ONLY_MEMBERS


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 3)), rng.permutation(60) + 100, ["x", "z", "y"])
    frame["g"] = list("abc") * 20
    frame.iloc[[0, 7, 30], 0] = np.nan
    frame.iloc[12] = np.nan
    return frame


@pytest.mark.parametrize("name", EQUIVALENTS)
def test_foreign_attribute_names_working_equivalent(frame, name):
    fit = sw.fit(frame, "y ~ x")
    with pytest.raises(AttributeError) as caught:
        getattr(fit, name)
    expressions = re.findall(r"`(\..+?)`", str(caught.value))
    assert expressions
    for expression in expressions:
        expression = "fit" + expression.replace("wald()", "wald('x = 0')")
        assert eval(expression, {"fit": fit, "rows": {"x": [0]}}) is not None


def test_loaded_model_refers_to_fit_for_residuals(frame, tmp_path):
    sw.fit(frame, "y ~ x", save=tmp_path / "model.json")
    model = sw.load(tmp_path / "model.json")
    with pytest.raises(AttributeError, match=r"`Fit\.residuals`"):
        _ = model.resid
    with pytest.raises(AttributeError, match="'Model' object has no attribute 'other'"):
        _ = model.other


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | g"])
@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pl.from_pandas], ids=["pandas", "polars"])
def test_row_indices_align_residuals_as_statsmodels_does(frame, formula, convert):
    fit = sw.fit(convert(frame), formula, where="z > -1")
    expected = smf.ols("y ~ x + g", frame[frame["z"] > -1]).fit().resid
    pd.testing.assert_series_equal(pd.Series(fit.residuals, frame.index[fit.row_indices]), expected)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"test_size": 0.3}, {"loss": "huber"}])
def test_row_indices_of_large_matrix_skip_dropped_and_held_out_rows(options):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(150_000, 2)), rng.normal(size=150_000)
    x[::17, 0] = np.nan
    fit = sw.fit(x, y, **options)
    assert len(fit.row_indices) == fit.rows_used
    np.testing.assert_allclose(fit.fitted + fit.residuals, y[fit.row_indices], atol=1e-12)


def test_residual_table_numbers_rows_by_line_of_file(frame, tmp_path):
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    fit = sw.fit(path, "y ~ x")
    table = fit.residual_table()
    expected = smf.ols("y ~ x", frame.reset_index()).fit().resid
    assert table["row"].to_list() == list(expected.index + 2) == fit.influence()["row"].to_list()
    np.testing.assert_allclose(table["residual"], expected)
    for source in path, io.StringIO(path.read_text("utf-8")):
        with raises_error("row_indices_undefined", sw.DataError):
            _ = sw.fit(source, "y ~ x").row_indices


@pytest.mark.parametrize(
    "name", ["mean", "Mean", "interval", "unseen", "retransform", "weights", "where", "query"]
)
def test_predict_takes_feature_named_like_option(frame, name):
    fit = sw.fit(frame.rename(columns={"z": name}), "y", features=["x", name])
    expected = fit.predict({"x": [1], name: [0.3]})
    assert fit.predict(x=1, **{name.lower(): 0.3}) == expected


def test_predict_keeps_option_if_feature_has_own_keyword(frame):
    fit = sw.fit(frame.rename(columns={"z": "Mean"}), "y ~ Mean")
    expected = fit.predict({"Mean": [0.3]}, interval=0.9, mean=True)
    assert fit.predict(Mean=0.3, interval=0.9, mean=True) == expected
    assert fit.predict(mean=0.3, interval=0.9) == fit.predict({"Mean": [0.3]}, interval=0.9)
    with raises_error("shadowed_column", sw.OptionError, name="mean"):
        fit.predict(mean=False)


@pytest.mark.parametrize("name", ["intervl", "alpha"])
def test_predict_suggests_option_for_unknown_keyword(frame, name):
    with raises_error("unknown_option", sw.OptionError, name=name, hint="interval"):
        sw.fit(frame, "y ~ x").predict(frame, **{name: 0.9})


def test_grouped_frame_names_fit_groups(frame):
    for grouped in frame.groupby("g"), pl.from_pandas(frame).group_by("g"):
        for call in sw.fit, sw.compare, sw.fit_targets, partial(sw.fit_groups, by="g"):
            with raises_error("grouped_data", sw.DataError):
                call(grouped, "y ~ x")


def test_fits_given_to_compare_name_build_table(frame):
    fits = [sw.fit(frame, "y ~ x"), sw.fit(frame, "y ~ x + z")]
    for arguments in fits, [fits], [frame, *fits], [frame, fits], [{"short": fits[0]}]:
        with raises_error("fits_in_compare", sw.OptionError):
            sw.compare(*arguments)


def test_fit_only_member_error_names_cause_and_remedy(frame, tmp_path):
    members = set(dir(sw.Fit)) - set(dir(sw.Model))
    assert {name for name in members if not name.startswith("_")} == FIT_ONLY_MEMBERS
    sw.fit(frame, "y ~ x", save=tmp_path / "model.json")
    fits = sw.fit_groups(frame, "y ~ x", by="g")
    for owner in sw.load(tmp_path / "model.json"), fits["a"], fits:
        for name in FIT_ONLY_MEMBERS - set(dir(owner)):
            with pytest.raises(AttributeError, match=f"'{name}'.*training rows.*`where=`"):
                getattr(owner, name)
    assert len(sw.fit(frame, "y ~ x", where="g == 'a'").marginal_effects()) == 1


@pytest.mark.parametrize("name", ["score", "predict_terms", "to_sql", "params"])
def test_grouped_fit_error_names_member_of_one_model(frame, name):
    fits = sw.fit_groups(frame, "y ~ x", by="g")
    with pytest.raises(AttributeError) as caught:
        getattr(fits, name)
    member = getattr(fits["a"], re.findall(r"`fits\[key\]\.(\w+)`", str(caught.value))[0])
    if callable(member):
        assert member(*[frame.dropna()] * (name != "to_sql")) is not None
    with pytest.raises(AttributeError, match="'GroupedFit' object has no attribute 'other'"):
        _ = fits.other
