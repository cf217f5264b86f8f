"""Missing values and unseen levels in the rows to predict or score."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from support import (
    REPOSITORY_ROOT,
    assert_message,
    find_messages,
    get_intercept_and_coefficients,
    make_mixed_type_frame,
    raises_error,
    run_cli,
)

import slopewise as sw

NEW_ROWS = pd.DataFrame({"id": [7, 8, 9], "a": [2.0, np.nan, 3.0], "g": ["z", "q", None]})


def make_frame_with_missing_values():
    frame = make_mixed_type_frame()
    frame.loc[::7, "a"], frame.loc[::5, "g"] = np.nan, None
    return frame


def test_fill_imputes_missing_values_and_averages_unseen_levels():
    frame = make_frame_with_missing_values()
    fill_values = {"a": frame.a.mean(), "g": "~"}
    expected = smf.ols("y ~ g * a", frame.fillna(fill_values)).fit()
    fit = sw.fit(frame, "y ~ g * a", missing="fill")
    assert get_intercept_and_coefficients(fit) == approx(expected.params.to_numpy())
    assert fit.rows_used == 240
    [note] = find_messages(fit.notes, "missing_level_added")
    assert_message(note, "missing_level_added", level="(missing)", columns=["g in 48"])
    average = expected.predict(frame.fillna(fill_values).assign(a=2.0)).mean()
    with pytest.warns(sw.ExtrapolationWarning) as caught:
        assert fit.predict(NEW_ROWS) == approx(
            [average, *expected.predict(NEW_ROWS.fillna(fill_values)[1:])]
        )
    message = caught[0].message.args[0]
    assert_message(message, "unseen_rows_averaged", rows=1)
    assert_message(
        message.details["example"], "unseen_level", column="g", level="z", location="row 1"
    )
    with pytest.warns(sw.ExtrapolationWarning) as caught:
        assert np.isnan(fit.predict(NEW_ROWS, unseen="blank")).tolist() == [True, False, False]
    assert_message(caught[0].message.args[0], "unseen_rows_blank", rows=1)
    with raises_error("unseen_level", sw.DataError, column="g", level="z") as raised:
        fit.predict(NEW_ROWS, unseen="error")
    assert '`unseen="average"`' in str(raised.value)


def test_dropped_level_is_reported_differently_from_unseen_level(tmp_path):
    frame = make_mixed_type_frame()
    frame.loc[frame.g == "r", "a"] = np.nan
    fit = sw.fit(frame, "y ~ a + g", save=tmp_path / "m")
    [note] = find_messages(fit.notes, "levels_dropped")
    assert note.details["levels"] == ["g = r"]
    result = run_cli("predict", tmp_path / "m", "a=2", "g=r")
    assert_message(result.error, "dropped_level", column="g", level="r")
    assert "--missing fill" in result.stderr
    result = run_cli("predict", tmp_path / "m", "a=2", "g=z")
    assert_message(result.error, "unseen_level", column="g", level="z")


def test_fit_and_predict_commands_write_submission_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_frame_with_missing_values().to_csv("train.csv", index=False)
    NEW_ROWS.to_csv("test.csv", index=False)
    run_cli("fit", "train.csv", "-y", "log(y) ~ a + g", "--missing", "fill", "--save", "m")
    result = run_cli("predict", "m", "test.csv", "--keep", "ID", "--as", "y", "-o", "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(
        b"id,y\n7,"
    ) and "Flagged 1" in result.stderr
    rows = run_cli("predict", "m", "test.csv", "--json").json
    assert pd.read_csv("out.csv").y.tolist() == approx([row["prediction"] for row in rows])
    assert [row["unseen"] for row in rows] == [True, False, False]
    records = run_cli("predict", "m", "test.csv", "--keep", "g,unseen", "--json").json
    assert list(records[0]) == ["g", "prediction", "unseen"]
    result = run_cli("predict", "m", "test.csv", "--as", "a")
    assert_message(result.error, "duplicate_output_column")
    assert "'a'" in result.stderr
    result = run_cli("predict", "m", "test.csv", "--keep", "x")
    assert_message(result.error, "column_not_found")
    assert "'x'" in result.stderr


def test_version_1_model_cannot_average_unseen_levels():
    with raises_error("no_level_counts", sw.DataError):
        sw.load(REPOSITORY_ROOT / "tests" / "model" / "version-1.json").to_sql("average")


def test_score_on_test_file_matches_reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    training, test = make_mixed_type_frame()[:150], make_frame_with_missing_values()[150:]
    training.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    complete_rows = test.dropna()
    residuals = complete_rows.y - np.exp(
        smf.ols("np.log(y) ~ a + g", training).fit().predict(complete_rows)
    )
    mse = (residuals**2).mean()
    mae = residuals.abs().mean()
    r2 = 1 - mse / complete_rows.y.var(ddof=0)
    expected = len(complete_rows), r2, mse**0.5, mae, 100 - 100 * mae / np.ptp(training.y)
    arguments = "fit", "train.csv", "-y", "log(y) ~ a + g", "--test", "test.csv", "--save"
    assert tuple(run_cli(*arguments, "m", "--json").json["test"].values()) == approx(expected)
    assert f"Scored {len(complete_rows)} of the 90 rows" in run_cli(*arguments, "m").stdout
    with pytest.warns(sw.SlopewiseWarning, match="Scored"):
        assert sw.load("m").score(test) == approx(expected)
    assert run_cli(*arguments, "test.csv").exit_code == 1 and len(pd.read_csv("test.csv")) == 90
    with raises_error("missing_model_columns", sw.DataError, names=["a", "g", "y"]) as raised:
        sw.load("m").score(NEW_ROWS)
    assert "'y'" in raised.value.details["cause"]


def test_score_accepts_matrix_with_separate_target():
    x, y = make_mixed_type_frame()[["a", "b"]].to_numpy(), make_mixed_type_frame().y.to_numpy()
    fit = sw.fit(x, y, loss="quantile", quantile=0.8)
    assert fit.score(x, y) == approx(fit.train)
    assert fit.fitted + fit.residuals == approx(y) and fit.fitted == approx(fit.predict(x))


def iter_corrupted_copies(entry):
    """Yield copies of the JSON value `entry`, each with one nested value replaced."""
    if isinstance(entry, dict):
        for key in entry:
            for corrupted in iter_corrupted_copies(entry[key]):
                yield {**entry, key: corrupted}
    elif isinstance(entry, list) and entry:
        for index in {0, len(entry) - 1}:
            for corrupted in iter_corrupted_copies(entry[index]):
                yield [*entry[:index], corrupted, *entry[index + 1 :]]
    yield from (None, "g", -1, 1e300, [])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::slopewise.SlopewiseWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "formula", ["y / a ~ ns(b, 2) + offset(b) + I(g == 'q')", "y ~ cut(b, 2) + g + scale(a)"]
)
def test_corrupt_model_file_is_rejected_or_usable(tmp_path, formula):
    path = tmp_path / "m"
    sw.fit(make_frame_with_missing_values(), formula, missing="fill", errors="hac", save=path)
    rows = make_mixed_type_frame(3).assign(g=["p", "z", None])
    rejected_count = 0
    for document in iter_corrupted_copies(json.loads(path.read_text("utf-8"))):
        path.write_text(json.dumps(document))
        try:
            model = sw.load(path)
            assert len(model.predict(rows)) == 3 and model.to_sql()
        except sw.SlopewiseError:
            rejected_count += 1
    assert rejected_count > 200
