"""Value labels, dates and encodings in Stata, SPSS and SAS files."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pytest import approx
from support import raises_error

import slopewise as sw
from slopewise.io.opening import open_table

CODES = np.arange(24) % 4 + 1
FRAME = pd.DataFrame({"g": CODES, "y": CODES**2 + np.arange(24) // 4 % 2 / 5})
GROUP_MEANS = FRAME.groupby("g").y.transform("mean").to_numpy()


@pytest.fixture(params=["dta", "sav"])
def write_labeled(request, tmp_path):
    """Return a function that saves a frame, with value labels by column, and returns the path."""

    def write_file(frame, name="table", **labels):
        path = tmp_path / f"{name}.{request.param}"
        getattr(pyreadstat, f"write_{request.param}")(frame, path, variable_value_labels=labels)
        return path

    return write_file


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "expected_levels"),
    [
        (["a", "other", "other", "d"], ["other (2)", "other (3)", "d"]),
        (["a", "", " ", "d"], ["2", "3", "d"]),
        (["a", "3", "", "N/A"], ["3 (2)", "3 (3)", "N/A"]),
    ],
)
def test_distinct_codes_are_distinct_levels(write_labeled, tmp_path, labels, expected_levels):
    labels = dict(enumerate(labels, 1))
    fit = sw.fit(write_labeled(FRAME, g=labels), save=tmp_path / "m.json")
    assert list(fit.coefficients) == [f"g[T.{level}]" for level in expected_levels]
    assert fit.fitted == approx(GROUP_MEANS)
    model = sw.load(tmp_path / "m.json")
    for new_labels in labels, {3: labels[3]}:
        path = write_labeled(FRAME[FRAME.g == 3], "new", g=new_labels)
        assert model.predict(path) == approx([9.1] * 6)


@pytest.mark.slow
def test_shared_label_separates_absorbed_effects(write_labeled):
    frame = FRAME.assign(x=np.cos(np.arange(24)))
    path = write_labeled(frame, g={1: "a", 2: "other", 3: "other", 4: ""})
    fit, expected = (sw.fit(source, "y ~ x | g") for source in (path, frame))
    assert fit.predict(path) == approx(expected.predict(frame))


def test_model_that_merged_a_shared_label_predicts_as_before(write_labeled):
    labels = {1: "a", 2: "other", 3: "other", 4: "d"}
    merged = FRAME.assign(g=pd.Categorical(FRAME.g.map(labels)))
    fit = sw.fit(merged)
    assert fit.predict(write_labeled(FRAME, g=labels)) == approx(fit.fitted)


@pytest.mark.slow
def test_labeled_indicator_is_a_number_as_target_and_a_category_as_feature(write_labeled, tmp_path):
    frame = pd.DataFrame({"x": np.cos(np.arange(24)), "voted": (CODES > 1).astype(int)})
    labels = {0: "no", 1: "yes", 9: "refused"}
    path = write_labeled(frame, voted=labels)
    slope, intercept = np.polyfit(frame.x, frame.voted, 1)
    fit = sw.fit(path, save=tmp_path / "m.json")
    assert (fit.intercept, fit.coefficients["x"]) == approx((intercept, slope))
    voters = frame[frame.voted == 1]
    expected_rmse = np.sqrt(np.mean((1 - intercept - slope * voters.x) ** 2))
    for rows in voters, write_labeled(voters, "voters", voted=labels):
        assert sw.load(tmp_path / "m.json").score(rows).rmse == approx(expected_rmse)
    assert list(sw.fit(path, "x").coefficients) == ["voted[T.yes]"]


def test_labeled_target_with_other_codes_is_refused(write_labeled):
    with raises_error("column_not_numeric"):
        sw.fit(write_labeled(FRAME, g=dict(enumerate("abcd", 1))), "g")


@pytest.mark.parametrize(
    ("suffix", "display_format", "epoch", "unit"),
    [
        ("dta", "%tdDD/NN/CCYY", datetime(1960, 1, 1), timedelta(1)),
        ("dta", "%-tdMon_dd,_CCYY", datetime(1960, 1, 1), timedelta(1)),
        ("dta", "%dN/D/Y", datetime(1960, 1, 1), timedelta(1)),
        ("dta", "%tcDDmonCCYY_HH:MM", datetime(1960, 1, 1), timedelta(milliseconds=1)),
        ("sav", "MOYR8", datetime(1582, 10, 14), timedelta(seconds=1)),
        ("xport", "MONYY7.", datetime(1960, 1, 1), timedelta(1)),
    ],
)
def test_display_format_marks_dates(tmp_path, read_columns, suffix, display_format, epoch, unit):
    times = [datetime(2024, month, 1) for month in range(1, 7)]
    counts = [(time - epoch) / unit for time in times]
    frame = pd.DataFrame({"t": counts, "y": [1.0, 3, 2, 5, 4, 7]})
    path = tmp_path / "table"
    getattr(pyreadstat, f"write_{suffix}")(frame, path, variable_format={"t": display_format})
    table = open_table(path)
    assert table.columns[0].kind == "date"
    assert read_columns(table)["t"] == [(time.date() - date(1970, 1, 1)).days for time in times]
    # An earlier model, which took them for numbers, still gets numbers.
    numeric_fit = sw.fit(frame)
    assert numeric_fit.predict(path) == approx(numeric_fit.fitted)


def write_legacy_stata(path, names, encoding):
    """Write `FRAME` in a format that records no encoding, with `names` as the labels of g."""
    labels = [name.encode(encoding).decode("latin-1") for name in names]
    frame = FRAME.assign(g=pd.Categorical.from_codes(CODES - 1, labels))
    frame.to_stata(path, write_index=False, version=114)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        *((name, "aéñü") for name in ("latin-1", "latin_1", "L1", "cp1252", "mac_roman")),
        *((name, "北东南西") for name in ("gbk", "cp936", "utf_8", "utf-8-sig")),
        *((name, "北東南西") for name in ("shift_jis", "euc_kr", "cp950")),
    ],
)
def test_encoding_is_applied_and_saved_in_the_model(write_labeled, tmp_path, encoding, names):
    path = write_legacy_stata(tmp_path / "old.dta", names, encoding.removesuffix("-sig"))
    fit = sw.fit(path, encoding=encoding, save=tmp_path / "m.json")
    assert list(fit.coefficients) == [f"g[T.{name}]" for name in names[1:]]
    utf8_path = write_labeled(FRAME, g=dict(enumerate(names, 1)))
    assert sw.load(tmp_path / "m.json").predict(utf8_path) == approx(GROUP_MEANS)
    if not encoding.startswith("utf"):
        assert sw.load(tmp_path / "m.json").predict(path) == approx(GROUP_MEANS)


def test_undecodable_label_asks_for_encoding(tmp_path):
    path = write_legacy_stata(tmp_path / "old.dta", ["a", "b", "c", "丂"], "gbk")
    with raises_error("undecodable_text"):
        sw.fit(path)
    assert "g[T.丂]" in sw.fit(path, encoding="gbk").coefficients
