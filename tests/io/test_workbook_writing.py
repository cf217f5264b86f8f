"""Predictions, histories and grades as Excel workbooks."""

import zipfile
from datetime import UTC, date, datetime

import polars as pl
import pytest
from python_calamine import CalamineWorkbook
from support import HOUSES_CSV, assert_message, run_cli

import slopewise as sw


def read_sheet(path):
    return (
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )


@pytest.fixture
def run_prediction(tmp_path):
    """Return a function that predicts y = 2x for a file into a workbook."""
    sw.fit({"x": [1, 2, 3], "y": [2, 4, 6]}).save(tmp_path / "model.json")
    output_path = tmp_path / "out.xlsx"
    return lambda path: (
        run_cli("predict", tmp_path / "model.json", path, "-o", output_path),
        output_path,
    )


def test_text_file_gives_typed_cells(run_prediction, tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "x;zip;id;day;size;note\n"
        "1,5;02139;12345678901234567;2024-03-01;51,5 m²;=1+1\n"
        "n/a;10001;12345678901234568;2024-03-02;60 m²;<r>&</r>\n"
        "2;02139;12345678901234569;2024-03-03;70 m²;{=A1}\n",
        "utf-8",
    )
    _result, output_path = run_prediction(path)
    header, first, second, third = read_sheet(output_path)
    assert header == ["x", "zip", "id", "day", "size", "note", "prediction", "extrapolated"]
    assert first[:6] == [1.5, "02139", "12345678901234567", date(2024, 3, 1), "51,5 m²", "=1+1"]
    assert (first[6], second[6]) == (pytest.approx(3), "")
    assert (second[5], third[5], first[7]) == ("<r>&</r>", "{=A1}", False)
    with zipfile.ZipFile(output_path) as archive:
        assert b"<f" not in archive.read("xl/worksheets/sheet1.xml")


def test_values_that_excel_would_alter_are_text(run_prediction, tmp_path):
    columns = {
        "x": pl.Series([0.1], dtype=pl.Float32),
        "id": [2**60],
        "old": [date(1850, 1, 1)],
        "zoned": [datetime(2024, 1, 1, tzinfo=UTC)],
        "naive": [datetime(2024, 1, 1, 12, 30)],
        "limit": [float("inf")],
        "items": [[1, 2]],
    }
    pl.DataFrame(columns).write_parquet(path := tmp_path / "rows.parquet")
    assert read_sheet(run_prediction(path)[1])[1][:7] == [
        *(0.1, str(2**60), "1850-01-01", "2024-01-01 00:00:00+00:00"),
        *(datetime(2024, 1, 1, 12, 30), "inf", "[1, 2]"),
    ]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("row_count", [9, 10])
def test_row_limit_counts_the_header(run_prediction, tmp_path, set_thresholds, suffix, row_count):
    set_thresholds(max_sheet_rows=10)
    path = tmp_path / f"rows.{suffix}"
    getattr(pl.DataFrame({"x": [1.5] * row_count}), f"write_{suffix}")(path)
    result, output_path = run_prediction(path)
    assert output_path.exists() == (row_count == 9)
    if row_count == 10:
        assert_message(result.error, "too_large_for_workbook")


def test_overlong_text_is_refused(run_prediction, tmp_path):
    pl.DataFrame({"x": [1], "note": ["a" * 40_000]}).write_parquet(path := tmp_path / "a.parquet")
    result, output_path = run_prediction(path)
    assert_message(result.error, "text_too_long_for_workbook", length=40_000)
    assert not output_path.exists()


def test_history_workbook_has_each_step(tmp_path):
    path = tmp_path / "history.xlsx"
    fit = sw.fit(HOUSES_CSV, "price ~ area", iterations=200, history=path)
    header, *rows = read_sheet(path)
    assert header == ["step", "loss", "theta_intercept", "theta_area"]
    assert [row[1] for row in rows] == pytest.approx(fit.history.loss.tolist(), rel=1e-15)


@pytest.mark.slow
def test_gradebook_workbook_has_each_submission(tmp_path):
    code_path, path = HOUSES_CSV.with_name("my_lab.py"), tmp_path / "marks.xlsx"
    run_cli("check-gradient", HOUSES_CSV, "--code", code_path, "-o", path)
    assert [row[:2] for row in read_sheet(path)] == [["file", "status"], [str(code_path), "wrong"]]
