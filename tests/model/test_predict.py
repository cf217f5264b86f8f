"""The input forms that `predict` accepts, and its checks on new_rows rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from support import assert_message, make_regression_data, raises_error

import slopewise as sw
from slopewise.text import format_suggestion

TABLE = {"rooms": [1, 2, 3, 4, 2], "area": [50, 60, 95, 120, 80], "y": [60, 80, 125, 160, 100]}
FIT = sw.fit(TABLE)
ROW = {"area": [80], "rooms": [3], "other": ["x"]}


@pytest.mark.parametrize(
    "rows",
    [
        ROW,
        pd.DataFrame(ROW),
        pl.DataFrame(ROW),
        pa.table(ROW),
        pd.DataFrame(ROW).iloc[0],
        pd.DataFrame([[3, 80]]),
        {"Area": 80, "ROOMS": 3},
        [{"area": 80, "rooms": 3}],
        [3, 80],
        np.array([[3.0, 80]]),
    ],
)
def test_predict_accepts_single_row_in_any_container(rows):
    assert FIT.predict(rows) == approx(np.array([110]))


@pytest.mark.parametrize("text", ["area,rooms\n80,3\n", "3,80\n"])
def test_predict_accepts_single_row_in_file(tmp_path, text):
    (tmp_path / "new_rows.csv").write_text(text)
    assert FIT.predict(tmp_path / "new_rows.csv") == approx([110])


def test_predict_reads_flat_sequence_as_rows_of_single_feature():
    fit = sw.fit(pd.Series([1, 2, 3], name="x"), [2, 4, 6])
    for rows in [1, 2], np.array([1, 2]), pd.Series([1, 2]), pl.Series([1, 2]):
        assert fit.predict(rows) == approx([2, 4])
    assert fit.predict(2) == approx([4])
    assert fit.predict(np.zeros((0, 1))).shape == (0,)


def test_predict_returns_nan_for_incomplete_row():
    rows = pd.DataFrame({"rooms": [1, 2, None, 4, np.inf], "area": TABLE["area"]})
    assert FIT.predict(rows) == approx([60, 80, np.nan, 160, np.nan], nan_ok=True)


def test_predict_accepts_training_layout_with_excluded_column():
    x = np.column_stack([np.ones(5), TABLE["rooms"], TABLE["area"]])
    assert sw.fit(x, TABLE["y"]).predict(x) == approx(TABLE["y"])


@pytest.mark.parametrize(
    ("rows", "code", "details", "value_text"),
    [
        ({"area": 1}, "missing_model_columns", {"names": ["rooms", "area"]}, "no column 'rooms'"),
        ([[1, 3, 80]], "column_count_mismatch", {"columns": 3, "count": 2}, "'rooms'"),
        ({"area": "big", "rooms": 1}, "invalid_cell", {}, "'big'"),
    ],
)
def test_predict_rejects_mismatched_rows(rows, code, details, value_text):
    with raises_error(code, sw.DataError, **details) as raised:
        FIT.predict(rows)
    assert value_text in str(raised.value)


def test_unseen_level_error_suggests_closest_level():
    fit = sw.fit({"city": ["Oslo", "Rome"] * 3, "y": [1, 5, 2, 6, 3, 7]})
    assert fit.predict({"city": ["Rome", None]}) == approx([6, np.nan], nan_ok=True)
    with raises_error("unseen_level", sw.DataError, level="oslo", suggestion="Oslo") as raised:
        fit.predict(city="oslo")
    assert format_suggestion("oslo", ["Oslo"]) in str(raised.value)


def assert_extrapolation(caught, **details):
    """Assert that `caught` is one extrapolation warning, about one column with these `details`."""
    [message] = [warning.message.args[0] for warning in caught]
    assert_message(message, "extrapolation")
    [finding] = message.details["findings"]
    assert_message(finding, None, **details)


def test_predict_warns_on_extrapolation():
    years = np.linspace(1872, 2010, 30)
    fit = sw.fit({"year": years, "price": np.sqrt(years)})
    fit.predict(year=2020)
    with pytest.warns(sw.ExtrapolationWarning) as caught:
        fit.predict({"year": [98, 1998, None]})
    assert_extrapolation(caught, name="year", range="1872 to 2010", rows=1)


@pytest.mark.slow
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, np.float32, np.int16])
@pytest.mark.parametrize("shape", [(300_001, 2), (30_011, 23)])
def test_predict_computes_and_checks_all_rows_of_large_matrix(layout, shape):
    x, y = make_regression_data(*shape)
    x = (10 * x).round()
    fit = sw.fit(x, y)
    new_rows = layout(x)
    new_rows[[0, 13_107, -1], 1] = 30_000, -30_000, 30_000
    if new_rows.dtype.kind == "f":
        new_rows[[5, -2], [1, 0]] = np.nan, np.inf
    with pytest.warns(sw.ExtrapolationWarning) as caught:
        actual = fit.predict(new_rows)
    assert_extrapolation(caught, name="x2", rows=3)
    expected = fit.intercept + (new_rows * np.array([*fit.coefficients.values()])).sum(axis=1)
    expected[np.isinf(expected)] = np.nan
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.longdouble])
@pytest.mark.parametrize("row_count", [3, 600])
def test_matrix_predictions_are_float64_and_equal_those_of_named_columns(dtype, row_count):
    x, y = make_regression_data(600, 2)
    fit = sw.fit(x, y)
    rows = x[:row_count].astype(dtype)
    actual = fit.predict(rows)
    assert actual.dtype == np.float64
    assert actual == approx(fit.predict(dict(zip(fit.features, rows.T.astype(float), strict=True))))
