"""Grading of a class: helper modules, directories, zip files, the starter file and the report."""

import csv
import re
import zipfile

import numpy as np
import pytest
from support import HOUSES_CSV, assert_message, raises_error, run_cli

from slopewise.cli.submissions import find_submissions
from slopewise.grading import students
from slopewise.grading.grader import grade_submission
from slopewise.grading.isolation import grade_in_subprocess
from slopewise.grading.task import GradingTable, GradingTask

TASK = GradingTask(GradingTable(["x", "y"], [[1.0, 2.0], [2.0, 5.0], [3.0, 6.0]], []))
MODEL = """
def descend(x, y, rate, steps):
    w = b = 0
    for _ in range(steps):
        errors = w * x + b - y
        w, b = w - rate * (errors * x).mean(), b - rate * errors.mean()
    return w, b
"""
MAIN = """
import numpy as np
from model import descend
x, y = np.loadtxt("data/points.txt").T
open("output.txt", "w").write(str(descend(x, y, 0.05, 40)))  # </pre><script>alert(1)</script>
"""
POINTS = "1 2\n2 5\n3 6\n4 9\n"
FILES = {"main.py": MAIN, "model.py": MODEL, "data/points.txt": POINTS}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, "utf-8")


def write_archive(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def test_helper_module_is_not_a_submission(tmp_path):
    write_files(tmp_path, FILES | {"a.py": "import b", "b.py": "import a"})
    assert [path.name for path in find_submissions([str(tmp_path)])] == ["a.py", "b.py", "main.py"]
    assert find_submissions([str(tmp_path / "model.py")]) == [tmp_path / "model.py"]


@pytest.mark.parametrize(
    "name", ["../lab.py", "a/../../lab.py", "/lab.py", "..\\lab.py", "C:/lab.py"]
)
def test_archive_path_outside_directory_is_refused(tmp_path, name):
    path = write_archive(tmp_path / "a.zip", {"first.py": "", name: ""})
    with raises_error("archive_path_outside"):
        students.extract_archive(path, tmp_path / "deep" / "output")
    assert list(tmp_path.rglob("*")) == [path]


@pytest.mark.parametrize("limit", ["max_archive_bytes", "max_archive_members"])
def test_archive_beyond_limit_is_unchecked(tmp_path, set_thresholds, limit):
    set_thresholds(**{limit: 2})
    grade = students.grade_student(write_archive(tmp_path / "a.zip", FILES), TASK)
    assert (grade.status, grade.codes) == ("unchecked", {"submission": "archive_too_large"})


def test_archive_names_in_gbk_are_decoded(tmp_path):
    path = write_archive(tmp_path / "a.zip", {"NAME.py": ""})
    path.write_bytes(path.read_bytes().replace(b"NAME", "作业".encode("gbk")))
    students.extract_archive(path, tmp_path)
    assert (tmp_path / "作业.py").is_file()


@pytest.mark.slow
def test_per_student_gives_one_row_for_each_directory_or_archive(tmp_path):
    root = tmp_path / "class"
    write_files(root / "ann", FILES | {"notes.py": "print(1)"})
    write_archive(root / "bob.zip", FILES | {"model.py": MODEL.replace("b - rate", "b + rate")})
    write_files(root / "cai", {"lab.py": "print(1)"})
    (root / "dan.zip").write_text("not an archive")
    paths = set(root.rglob("*"))
    options = "--per-student", "--require", "loop", "-o", tmp_path / "marks.csv"
    result = run_cli("check-gradient", HOUSES_CSV, "--code", root, *options)
    rows = list(csv.DictReader((tmp_path / "marks.csv").read_text("utf-8").splitlines()))
    assert [row["status"] for row in rows] == ["right", "wrong", "wrong", "unchecked"]
    assert "model.py, line 4" in rows[0]["understood"] and "on 4 rows" in rows[0]["understood"]
    assert result.exit_code == 1 and set(root.rglob("*")) == paths


@pytest.mark.slow
def test_timeout_claims_no_infinite_loop(tmp_path):
    write_files(tmp_path, {"lab.py": "sum(range(10 ** 11))"})
    grade = grade_in_subprocess(tmp_path / "lab.py", TASK._replace(timeout_seconds=1))
    assert grade.codes == {"submission": "timeout"} and "loop" not in grade.message


def test_template_needs_no_data_and_replaces_no_file(tmp_path):
    command = "check-gradient", "--template", tmp_path / "lab.py", "--require", "loss,gradient"
    assert run_cli(*command).exit_code == 0
    assert re.findall(r"def (\w+)", (tmp_path / "lab.py").read_text("utf-8")) == [
        "loss",
        "gradient",
    ]
    assert_message(run_cli(*command).error, "file_exists")


def test_command_refuses_invalid_combinations(tmp_path):
    write_files(tmp_path, {"a.py": "", "b.py": ""})
    command = "check-gradient", HOUSES_CSV, "--code", tmp_path
    assert_message(run_cli(*command[:2]).error, "missing_argument", name="--code")
    assert_message(run_cli(*command, "--require", "cost").error, "invalid_option", value="cost")
    assert_message(
        run_cli(*command, "--report", tmp_path / "a.html").error, "report_needs_one_file"
    )


def test_recorded_run_is_the_learners_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, FILES)
    run = grade_submission(tmp_path / "main.py", TASK._replace(needs_run=True)).run
    namespace = {}
    exec(MODEL, namespace)
    x, y = np.loadtxt("data/points.txt").T
    assert run.theta[::-1] == pytest.approx(namespace["descend"](x, y, 0.05, 40))
    assert run.optimum[::-1] == pytest.approx(np.polyfit(x, y, 1))
    assert run.steps == list(range(41)) and run.losses == pytest.approx(run.reference_losses)


@pytest.mark.slow
@pytest.mark.parametrize(("lang", "heading"), [("en", "Your run"), ("zh", "你的运行过程")])
def test_report_shows_code_as_text_and_both_charts(tmp_path, lang, heading):
    write_files(tmp_path, FILES)
    options = "--report", tmp_path / "lab.html", "--lang", lang
    assert (
        run_cli("check-gradient", HOUSES_CSV, "--code", tmp_path / "main.py", *options).exit_code
        == 0
    )
    html = (tmp_path / "lab.html").read_text("utf-8")
    assert heading in html and html.count("<figure") == 2 and "def descend(" in html
    assert "<script" not in html and "&lt;script&gt;" in html
