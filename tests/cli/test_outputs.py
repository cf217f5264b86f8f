"""Written files match their suffix and their input, and printed text cannot drive a terminal."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import HOUSES_CSV, raises_error, run_cli

import slopewise as sw

CONTROL_TEXT = "\x1b]0;title\x1b[31m\x9b2J"
CONTROL_PATTERN = r"[\0-\x08\x0b-\x1f\x7f-\x9f]"


@pytest.fixture(scope="module")
def houses_fit():
    return sw.fit(HOUSES_CSV, "price", features="area")


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("report", "r.pdf"),
        ("report", "r.DOCX"),
        ("save", "m.pkl"),
        ("save_history", "h.xls"),
        ("save_history", "h.csv.gz"),
        ("animate", "a.mp4"),
    ],
)
def test_writer_refuses_suffix_of_another_format(houses_fit, tmp_path, method, name):
    with raises_error("unsupported_output_format"):
        getattr(houses_fit, method)(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model", "model.v2", "model.JSON", "model.txt"])
def test_writer_accepts_suffix_of_no_other_format(houses_fit, tmp_path, name):
    houses_fit.save(tmp_path / name)
    assert sw.load(tmp_path / name).coefficients == houses_fit.coefficients


def test_commands_refuse_suffix_before_writing_anything(houses_fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    houses_fit.save("m.json")
    (tmp_path / "lab.py").touch()
    for *arguments, name in [
        ("fit", HOUSES_CSV, "--save", "other.json", "--report", "r.pdf"),
        ("predict", "m.json", HOUSES_CSV, "--json", "-o", "p.csv"),
        ("export", "m.json", "-o", "m.py"),
        ("check-gradient", HOUSES_CSV, "--code", "lab.py", "-o", "marks.xls"),
    ]:
        assert run_cli(*arguments, name).error.code == "unsupported_output_format"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["lab.py", "m.json"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("zone", "year", "first_cell"),
    [
        ("Asia/Shanghai", 2024, "2024-03-30 08:00:00+08:00"),
        ("Europe/Oslo", 2024, "2024-03-30 01:00:00+01:00"),
        ("UTC", 2024, "2024-03-30 00:00:00+00:00"),
        ("Africa/Monrovia", 1970, "1970-03-29 23:15:30-00:44:30"),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_written_zoned_times_predict_the_same(tmp_path, zone, year, first_cell, suffix):
    start = datetime(year, 3, 30, tzinfo=UTC)
    times = pl.Series([start + n * timedelta(hours=7, milliseconds=100) for n in range(12)])
    frame = pl.DataFrame({"t": times.dt.convert_time_zone(zone), "y": np.arange(12.0)})
    frame.write_parquet(tmp_path / "in.parquet")
    fit = sw.fit(frame, features="t", save=tmp_path / "m.json")
    output = tmp_path / f"out.{suffix}"
    run_cli("predict", tmp_path / "m.json", tmp_path / "in.parquet", "-o", output)
    assert fit.predict(output) == approx(np.arange(12), abs=1e-8)
    if suffix == "csv":
        assert first_cell + "," in output.read_text("utf-8")


@pytest.fixture
def control_files(tmp_path):
    """Return a table with control characters in its path, names and levels, and its model."""
    x = np.arange(30.0)
    levels = ["a", "b" + CONTROL_TEXT, "c\rd"] * 10
    columns = {"g": levels, "x" + CONTROL_TEXT: x, "y" + CONTROL_TEXT: x + np.sin(x)}
    path = tmp_path / ("t.csv" if sys.platform == "win32" else f"t{CONTROL_TEXT}.csv")
    pl.DataFrame(columns).write_csv(path)
    sw.fit(path, save=tmp_path / "m.json")
    return path, tmp_path / "m.json"


def test_commands_print_no_control_characters(control_files):
    table, model = control_files
    x, y = (f"`{name}{CONTROL_TEXT}`" for name in "xy")
    for arguments in [
        ("fit", table, "--anova", "--cv", 3),
        ("fit", table, "--json"),
        ("fit", table, "-y", "g"),
        ("fit", table, "--absorb", "g"),
        ("compare", table, f"{y} ~ {x}", f"{y} ~ {x} + g"),
        ("predict", model, table),
        ("predict", model, table, "--json", "--keep", "g"),
        ("predict", model, "g=a", f"x{CONTROL_TEXT}=999"),
    ]:
        result = run_cli(*arguments)
        assert result.stdout or arguments[-1] == "g", result.stderr
        assert not re.search(CONTROL_PATTERN, result.stdout + result.stderr), arguments


def test_export_refuses_a_name_with_control_characters_without_printing_them(control_files):
    result = run_cli("export", control_files[1])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "x\\x1b" in result.stderr
    assert not re.search(CONTROL_PATTERN, result.stderr)


def test_escaped_json_has_the_same_values(control_files):
    table, model = control_files
    rows = json.loads(run_cli("predict", model, table, "--json", "--keep", "g").stdout)
    assert rows[1]["g"] == "b" + CONTROL_TEXT


@pytest.mark.slow
def test_rows_redirected_to_a_file_are_unchanged(control_files, tmp_path):
    table, model = control_files
    with (tmp_path / "out.csv").open("wb") as file:
        command = [sys.executable, "-m", "slopewise", "predict", model, table]
        subprocess.run(command, stdout=file, check=True)
    assert pl.read_csv(tmp_path / "out.csv")["g"].equals(pl.read_csv(table, glob=False)["g"])
