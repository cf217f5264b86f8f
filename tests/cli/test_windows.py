"""Arguments and printed commands on Windows, whose shells neither expand nor quote as sh does."""

import html
import re
import shutil
from unittest import mock

import click
import numpy as np
import pytest
from support import HOUSES_CSV, run_cli

import slopewise as sw
from slopewise.shell import format_argument, quote_argument


@pytest.fixture
def windows_shells(monkeypatch):
    monkeypatch.setattr("slopewise.shell._is_windows", lambda: True)


@pytest.mark.parametrize(
    ("text", "powershell", "cmd"),
    [
        (r"C:\data\a.csv", r"C:\data\a.csv", None),
        ("log(y) ~ a^2 + b | firm", '"log(y) ~ a^2 + b | firm"', None),
        ("a,b", '"a,b"', None),
        ("it's 5%", '"it\'s 5%"', None),
        ("", '""', None),
        ("y ~ `floor area`", "'y ~ `floor area`'", '"y ~ `floor area`"'),
        ("it's $5", "'it''s $5'", '"it\'s $5"'),
        ('g != "a" & x > 1', "'g != \"a\" & x > 1'", '"g != ""a"" & x > 1"'),
        ("my data\\", "'my data\\'", '"my data\\\\"'),
        ("%path%", '"%path%"', '^%"path"^%'),
    ],
)
def test_quote_argument_follows_each_shell(text, powershell, cmd):
    assert quote_argument(text, "PowerShell") == powershell
    assert quote_argument(text, "cmd") == (cmd or powershell)


def test_argument_names_the_shells_only_where_they_differ(windows_shells):
    assert format_argument("y ~ x") == '"y ~ x"'
    assert format_argument("y ~ `x`") == "'y ~ `x`' (PowerShell) or \"y ~ `x`\" (cmd)"


def test_advice_is_quoted_for_windows(windows_shells):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 300))
    fit = sw.fit({"a": a, "b": b, "y": np.exp((a + b) / 2 + noise / 10)})
    assert any('Try --formula "log(y) ~ a + b".' in note for note in fit.to_dict()["notes"])


@pytest.mark.parametrize(
    ("formula", "expected_arguments"),
    [
        ("price ~ area", ['"price ~ area"']),
        ("price ~ `area`", ["'price ~ `area`'", '"price ~ `area`"']),
    ],
)
def test_report_has_one_line_for_each_spelling(
    windows_shells, tmp_path, monkeypatch, formula, expected_arguments
):
    monkeypatch.chdir(tmp_path)
    name = shutil.copy(HOUSES_CSV, "a table with a long name, " + "x" * 50 + ".csv")
    sw.fit(name, formula=formula, solver="exact", report="r.html")
    commands = re.findall(r'(?s)id="command[^>]*>(.*?)<', (tmp_path / "r.html").read_text("utf-8"))
    assert [html.unescape(command) for command in commands] == [
        f'slopewise fit "{name}" --formula {argument} --solver exact'
        for argument in expected_arguments
    ]


def test_click_does_not_expand_a_formula(monkeypatch):
    monkeypatch.setattr(click.core, "os", mock.Mock(wraps=click.core.os))
    click.core.os.name = "nt"
    click.core.os.environ = {}
    monkeypatch.setattr(click.core, "_expand_args", lambda arguments: pytest.fail("expanded"))
    assert run_cli("fit", HOUSES_CSV, "-y", "price", "--formula", "~ area").exit_code == 0


@pytest.mark.slow
def test_commands_expand_patterns_and_home_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "city=Oslo").mkdir()
    for name in "ab":
        (tmp_path / "city=Oslo" / f"{name}.csv").write_text("x,y\n1,2\n2,4\n3,7\n")
        (tmp_path / f"{name}.py").touch()
    result = run_cli("fit", "city=Oslo/a*", "~/city=Oslo/b.csv", "--save", "~/m.json")
    assert "all 6 rows" in result.stdout
    assert len(run_cli("predict", "~/m.json", "city=Oslo/*.csv", "--json").json) == 6
    assert (
        run_cli("predict", "~/m.json", "x=1", "--json", "-o", "m.json").error.code
        == "output_is_input"
    )
    grades = run_cli("check-gradient", "city=Oslo/*.csv", "--code", "*.py").stdout
    assert "a.py" in grades and "b.py" in grades
