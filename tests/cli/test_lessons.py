"""The classic teaching tables and their published answers."""

import pytest
from pytest import approx
from support import require_public_dataset, run_cli

HAPPINESS_FILE_NAME = "world-happiness-report-2017.csv"


def fit_lesson(file_name, flags=""):
    """Return the JSON record of `slopewise fit` on a public teaching table."""
    path = require_public_dataset(f"lessons/{file_name}")
    return run_cli("fit", path, *flags.split(), "--json").json


def test_fit_reproduces_course_answer_and_reports_nonconvergence():
    record = fit_lesson("ex1data1.txt", "--scale none --learning-rate 0.01 --iterations 1500")
    assert record["descent"]["initial_loss"] == approx(32.072734, abs=1e-6)
    assert record["descent"]["theta"] == approx([-3.630291, 1.166362], abs=1e-6)
    assert record["descent"]["converged"] is False
    assert record["optimum"]["intercept"] == approx(-3.895781, abs=1e-6)
    assert record["optimum"]["coefficients"]["x1"] == approx(1.193034, abs=1e-6)


def test_predict_reproduces_portland_prediction_interval(tmp_path):
    record = fit_lesson("data2.txt", f"--save {tmp_path}/model.json")
    assert record["intercept"] == approx(89597.909543, abs=1e-6)
    assert record["coefficients"] == approx({"x1": 139.210674, "x2": -8738.019112}, abs=1e-6)
    result = run_cli(
        "predict", tmp_path / "model.json", "x1=1650", "x2=3", "--interval", 0.95, "--json"
    )
    (row,) = result.json
    assert row["prediction"] == approx(293081.464335, abs=1e-6)
    assert (row["lower"], row["upper"]) == approx((158238.17, 427924.76), abs=0.01)


def test_fit_reports_wrong_sign_after_early_stop():
    record = fit_lesson(
        "data2.txt",
        "--test-size 0.2 --seed 0 --scale minmax --scale-target --init 0.5,1,1 "
        "--learning-rate 0.15 --iterations 300",
    )
    descent = record["descent"]
    assert (descent["initial_loss"], descent["loss"]) == approx((0.450901, 0.007438), abs=1e-6)
    assert record["intercept"] == approx(36887.304, abs=1e-3)
    assert record["coefficients"] == approx({"x1": 106.835854, "x2": 26681.964}, rel=2e-8)
    assert record["train"]["range_accuracy"] == approx(90.23, abs=0.005)
    assert record["test"]["r2"] == approx(0.591103, abs=1e-6)
    assert not descent["converged"]
    assert "x2 has the wrong sign" in record["verdict"]
    assert record["optimum"]["coefficients"]["x2"] == approx(-1596.93, abs=0.005)


def test_fit_reproduces_advertising_lab(tmp_path):
    descent = fit_lesson(
        "advertising.csv",
        "--test-size 0.2 --seed 0 --scale minmax --scale-target --init 0.5,1,1,1 "
        f"--learning-rate 0.25 --iterations 300 --save {tmp_path}/model.json",
    )["descent"]
    assert (descent["initial_loss"], descent["loss"]) == approx((0.80391837, 0.00205349), abs=1e-8)
    assert descent["theta"] == approx([0.05592132, 0.64217276, 0.22460039, 0.08890830], abs=1e-8)
    result = run_cli(
        "predict", tmp_path / "model.json", "others=50", "wechat=250", "weibo=50", "--json"
    )
    assert result.json[0]["prediction"] == approx(7.944992, abs=1e-6)


def test_fit_reproduces_happiness_against_gdp(tmp_path):
    columns = "-y Happiness.Score -x Economy..GDP.per.Capita."
    training = f"--learning-rate 0.01 --iterations 1000 --history {tmp_path}/history.csv"
    descent = fit_lesson(HAPPINESS_FILE_NAME, f"{columns} {training}")["descent"]
    assert descent["theta"] == approx([5.353788, 0.916080], abs=1e-6)
    step, loss, *_ = (tmp_path / "history.csv").read_text().splitlines()[1 + 999].split(",")
    assert (int(step), float(loss)) == (999, approx(0.2160753117, abs=1e-10))
    optimum = fit_lesson(HAPPINESS_FILE_NAME, columns)
    actual = optimum["intercept"], *optimum["coefficients"].values(), optimum["r2"]
    assert actual == approx((3.203213, 2.184185, 0.660105), abs=1e-6)


@pytest.mark.parametrize("fragment", ["Whisker.high", "Whisker.low", "-x"])
def test_fit_summary_reports_target_leakage_first(fragment):
    path = require_public_dataset(f"lessons/{HAPPINESS_FILE_NAME}")
    result = run_cli("fit", path, "-y", "Happiness.Score")
    assert result.exit_code == 0
    first_line = result.stdout.splitlines()[0]
    assert fragment in first_line
    assert "Family" not in first_line
