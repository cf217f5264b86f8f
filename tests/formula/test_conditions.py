"""Conditions inside `I(...)`: level tests joined by &, | and !, on either side of a formula."""

import json
import pickle
import sqlite3

import numpy as np
import pandas as pd
import pytest
from support import (
    get_intercept_and_coefficients,
    make_mixed_type_frame,
    raises_error,
    solve_reference_least_squares,
)
lazy import duckdb

import slopewise as sw

FRAME = make_mixed_type_frame()
CONDITIONS = {
    'g == "p" & a > 3': (FRAME.g == "p") & (FRAME.a > 3),
    'g == "q" | "R" == g': FRAME.g != "p",
    '!(g == "p")': FRAME.g != "p",
    '!(g != "p" | b < 0)': (FRAME.g == "p") & (FRAME.b >= 0),
    'flag & g != "r"': FRAME.flag & (FRAME.g != "r"),
    "!flag | flag == TRUE & a < 2": ~FRAME.flag | (FRAME.a < 2),
    'year == "2003" | b > 1': (FRAME.year == 2003) | (FRAME.b > 1),
}


def reload_model(fit, directory):
    fit.save(directory / "model.json")
    return sw.load(directory / "model.json")


@pytest.mark.parametrize("condition", CONDITIONS)
def test_condition_term_equals_its_indicator(condition, tmp_path):
    x = np.column_stack([FRAME.a, CONDITIONS[condition], FRAME.b * CONDITIONS[condition]])
    expected = solve_reference_least_squares(x.astype(float), FRAME.y.to_numpy())
    fit = sw.fit(FRAME, f"y ~ a + I({condition}) + I({condition}):b")
    np.testing.assert_allclose(get_intercept_and_coefficients(fit), expected)
    for model in fit, reload_model(fit, tmp_path), pickle.loads(pickle.dumps(fit)):
        np.testing.assert_allclose(model.predict(FRAME), expected[0] + x @ expected[1:])


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["drop", "fill"])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_condition_sql_equals_predict(condition, missing):
    fit = sw.fit(FRAME, f"y ~ a + I({condition})", missing=missing)
    rows = FRAME.head(40).copy()
    rows.loc[:3, "g"], rows.loc[4:6, "g"], rows.loc[7:9, "b"] = None, "unseen", np.nan
    query = f"SELECT {fit.to_sql()} FROM rows"
    sqlite_connection = sqlite3.connect(":memory:")
    rows.to_sql("rows", sqlite_connection)
    duckdb_connection = duckdb.connect()
    duckdb_connection.register("rows", rows.astype({"g": object}))
    for connection in sqlite_connection, duckdb_connection:
        actual = np.array(connection.execute(query).fetchall(), float).ravel()
        connection.close()
        np.testing.assert_allclose(actual, fit.predict(rows))


@pytest.mark.parametrize("condition", CONDITIONS)
def test_condition_target_equals_its_indicator(condition, tmp_path):
    expected = sw.fit(FRAME.assign(z=CONDITIONS[condition] * 1.0), "z ~ y", cv=3)
    fit = sw.fit(FRAME, f"I({condition}) ~ y", cv=3)
    assert fit.coefficients == pytest.approx(expected.coefficients)
    assert fit.cv.rmse == pytest.approx(expected.cv.rmse)
    model = reload_model(fit, tmp_path)
    assert model.score(FRAME).r2 == pytest.approx(expected.r2)
    np.testing.assert_allclose(model.predict(FRAME[["y"]]), expected.fitted)


def test_condition_target_merges_spellings_and_drops_missing_levels(tmp_path, set_thresholds):
    set_thresholds(head_rows=100, block_bytes=512)
    answers = np.where(FRAME.b > 0, "Yes", "No").astype(object)
    expected = (answers == "Yes") * 1.0
    answers[200:], answers[:5] = [answer.upper() for answer in answers[200:]], None
    FRAME[["a"]].assign(answer=answers).to_csv(tmp_path / "table.csv", index=False)
    fit = sw.fit(tmp_path / "table.csv", 'I(answer == "yes") ~ .')
    assert (fit.features, fit.rows_used) == (("a",), 235)
    assert get_intercept_and_coefficients(fit) == pytest.approx(
        np.polyfit(FRAME.a[5:], expected[5:], 1)[::-1]
    )


def test_column_is_a_level_and_a_number_in_one_condition():
    fit = sw.fit(FRAME, 'y ~ I(year == "2001" | year > 2005)')
    expected = np.polyfit(FRAME.year.isin([2001, 2006, 2007]) * 1.0, FRAME.y, 1)[::-1]
    assert get_intercept_and_coefficients(fit) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "literal"),
    [(["3.1", "3.10", "3.9"], "3.10"), ([10**17, 10**17 + 1, 10**17 + 2], "100000000000000001")],
)
def test_numeric_literal_names_the_level_as_it_is_spelled(labels, literal):
    frame = pd.DataFrame({"code": labels * 4, "y": [1.0, 5.0, 1.0] * 4})
    fit = sw.fit(frame, f'y ~ I(code == {literal} & code != "{labels[2]}")')
    assert get_intercept_and_coefficients(fit) == pytest.approx([1, 4])


@pytest.mark.parametrize(
    ("formula", "code"),
    [
        ('y ~ I(g == "s" | a > 3)', "level_not_found"),
        ('I(g == "s" | a > 3) ~ b', "level_not_found"),
        ('I(g == "p") ~ g', "target_is_feature"),
        ('I(g == "p" & a > 3) ~ b | g', "target_has_other_role"),
        ('I(year == "2001" | year > 2005) ~ b', "categorical_arithmetic"),
        ('y ~ log(g == "p" | a > 3)', "level_comparison_in_arithmetic"),
        ('y ~ ns(I(g == "p" | a > 3), 2)', "level_comparison_in_arithmetic"),
        ("y ~ I(g == p)", "column_not_found"),
        ("y ~ I(a:b)", "invalid_formula"),
        ("I(a * 1e308) ~ offset(y * 1e308)", "undefined_expression"),
        ("y ~ a + offset(b / Inf)", "invalid_formula"),
        ("y ~ I(a / scale(2))", "invalid_formula"),
        ("y ~ I(day >= 2024-03-01)", "invalid_date_comparison"),
        ("y ~ I(2024 < day)", "invalid_date_comparison"),
        ('y ~ I(day > "01/02/2024")', "invalid_date_comparison"),
        ('y ~ I(year > "2003-01-01")', "invalid_number_comparison"),
        (f"y ~ I({' + '.join('a' * 202)})", "expression_too_deep"),
    ],
    ids=lambda value: value[:40],
)
def test_invalid_condition_is_rejected(formula, code):
    with raises_error(code):
        sw.fit(FRAME.assign(day=pd.date_range("2024-01-01", periods=len(FRAME))), formula)


@pytest.mark.parametrize("formula", ["y ~ g + C(g)", 'y ~ I(g == "p") + I(g == "P")'])
@pytest.mark.parametrize("ridge", [0, 1])
def test_term_that_is_written_twice_is_fitted_once(formula, ridge, tmp_path):
    model = reload_model(sw.fit(FRAME, formula, ridge=ridge), tmp_path)
    assert model.coefficients == sw.fit(FRAME, formula.split("+")[0], ridge=ridge).coefficients


def test_deepest_expression_can_be_saved_and_loaded(tmp_path):
    fit = sw.fit(FRAME, f"y ~ I({' + '.join('a' * 201)})")
    np.testing.assert_array_equal(reload_model(fit, tmp_path).predict(FRAME), fit.predict(FRAME))


@pytest.mark.parametrize("test", [["is", "a", "p"], ["is", "g", 1.0], ["is", "g", ["log", "a"]]])
def test_model_file_with_invalid_level_test_is_rejected(test, tmp_path):
    path = tmp_path / "model.json"
    sw.fit(FRAME, 'y ~ I(g == "p" & a > 3)', save=path)
    document = json.loads(path.read_text())
    assert document["terms"][0][0]["base"] == ["&", ["is", "g", "p"], [">", "a", 3]]
    document["terms"][0][0]["base"][1] = test
    path.write_text(json.dumps(document))
    with pytest.raises(sw.DataError, match=r"terms\[0\]\[0\]\.base"):
        sw.load(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "formula", ['y ~ a + I(g == "p" & b > 0)', 'I(g == "p" & b > 0) ~ a + flag']
)
def test_fit_with_condition_writes_every_output(formula, tmp_path):
    fit = sw.fit(FRAME, formula, test=FRAME, anova=True, report=tmp_path / "report.html")
    assert fit.test.r2 == pytest.approx(fit.r2)
    assert fit.save_figures(tmp_path)
    assert '(g == "p") & (b > 0)' in str(fit)
