"""The commands, run in this process."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx
from support import (
    HOUSES_CSV,
    REPOSITORY_ROOT,
    assert_message,
    get_intercept_and_coefficients,
    run_cli,
)

import slopewise as sw


@pytest.fixture
def model_path(tmp_path):
    """Return the path of a saved model of house prices."""
    sw.fit(HOUSES_CSV, "price", save=tmp_path / "model.json")
    return tmp_path / "model.json"


def test_fit_summary_has_all_sections():
    summary = run_cli("fit", HOUSES_CSV, "--test-size", 0.2, "--cv", 4).stdout
    for fragment in "price = ", "160 of the 200", "std. error", "R²", "test", "4-fold", "Converged":
        assert fragment in summary
    details = "largest stable rate", "matches central differences", "range accuracy"
    assert not any(fragment in summary for fragment in details)
    descent_summary = run_cli("fit", HOUSES_CSV, "--solver", "gd").stdout
    assert all(fragment in descent_summary for fragment in details)


def test_fit_json_has_documented_keys():
    record = run_cli("fit", HOUSES_CSV, "--test-size", 0.2, "--cv", 4, "--json").json
    keys = "target rows_read rows_used intercept coefficients r2 residual_sd notes"
    assert {*keys.split(), "intercept_standard_error", "standard_errors"} <= record.keys()
    descent_keys = "iterations learning_rate initial_loss loss theta converged"
    assert set(descent_keys.split()) <= record["descent"].keys()
    assert {"rows", "r2", "rmse", "mae"} <= record["test"].keys()
    assert {"folds", "r2", "rmse"} <= record["cv"].keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "nesterov", "scale": "minmax"},
        {"batch_size": 8, "epochs": 30, "seed": 3},
        {"lasso": "cv"},
        {"ridge": 0.1, "lasso": 500},
        {"loss": "huber"},
        {"no_intercept": True},
    ],
)
def test_command_function_and_estimator_agree(options):
    features = ["area", "bedrooms", "age"]
    rows = np.loadtxt(HOUSES_CSV, delimiter=",", skiprows=1, usecols=(0, 1, 2, 4))
    flags = [f"--feature={name}" for name in features]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        flags.append(flag if value is True else f"{flag}={value}")
    record = run_cli("fit", HOUSES_CSV, *flags, "--json").json
    expected = get_intercept_and_coefficients(sw.fit(HOUSES_CSV, features=features, **options))
    parameters = dict(options)
    parameters["fit_intercept"] = not parameters.pop("no_intercept", False)
    estimator = sw.LinearRegression(**parameters).fit(rows[:, :3], rows[:, 3])
    assert [record["intercept"], *record["coefficients"].values()] == expected.tolist()
    assert [estimator.intercept_, *estimator.coef_] == approx(expected, rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "exit_code", "code", "details", "printed_value"),
    [
        (["-y", "prise"], 1, "column_not_found", {"suggestion": "price"}, "'prise'"),
        (["-y", "district"], 1, "column_not_numeric", {"name": "district"}, "'hills'"),
        (["-y", "price", "-x", "price"], 2, "target_is_feature", {}, "'price'"),
        (["price"], 1, "stray_argument", {"path": "price"}, "-y"),
        (["--lr", "0.1"], 2, "unknown_flag", {"flag": "--lr"}, "--learning-rate"),
        (["-x", "area,aeg"], 1, "column_not_found", {"suggestion": "age"}, "'aeg'"),
        (["--baseline", "district=Olso"], 1, "level_not_found", {"level": "Olso"}, "'district'"),
        (["--baseline", "age=3"], 2, "baseline_not_categorical", {}, "--categorical"),
        (["--baseline", "district"], 2, "invalid_option", {"flag": "--baseline"}, "column=level"),
        (
            ["--hypothesis", "aera = 0"],
            2,
            "coefficient_not_found",
            {"suggestion": "area"},
            "'aera'",
        ),
        (["--hypothesis", "area * age = 0"], 2, "invalid_hypothesis", {}, "area * age = 0"),
        (["--cv-groups", "district"], 1, "too_few_groups", {"fold_count": 5}, "'district'"),
        (["--cv-time", "district"], 2, "categorical_time", {}, "--cv-time"),
        (["--errors", "hac", "--lags", "200"], 1, "too_many_lags", {}, "--lags"),
        (["--cluster", "age,area,district"], 2, "too_many_cluster_columns", {}, "--cluster"),
        (["--init", "1,2"], 2, "init_length_mismatch", {"size": 6}, "--init"),
        (["--init", "1,two"], 2, "invalid_option", {"flag": "--init"}, "'1,two'"),
        (["--learning-rate", "-1"], 2, "invalid_option", {"flag": "--learning-rate"}, "above 0"),
        (["--learning-rate", "nan"], 2, "invalid_option", {"flag": "--learning-rate"}, "above 0"),
        (["--iterations", "many"], 2, "invalid_option", {"flag": "--iterations"}, "'many'"),
        (["--solver", "newton"], 2, "invalid_option", {"flag": "--solver"}, "nesterov"),
        (["--test-size", "20"], 2, "invalid_option", {"flag": "--test-size"}, "between 0 and 1"),
        (["--test-size", "0.999"], 1, "too_few_training_rows", {}, "--test-size"),
        (["--cv", "500"], 1, "too_few_rows_for_folds", {}, "--cv"),
        (["--learning-rate", "5"], 1, "descent_diverged", {}, "1.104"),  # the largest stable rate
        (["--formula", "price ~ area +"], 2, "invalid_formula", {}, "price ~ area +"),
        (["--formula", "price ~ log(age)"], 1, "undefined_expression", {}, "log(age)"),
        (["--save", HOUSES_CSV], 1, "output_is_input", {}, "houses.csv"),
    ],
)
def test_fit_reports_invalid_arguments(arguments, exit_code, code, details, printed_value):
    result = run_cli("fit", HOUSES_CSV, *arguments)
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert_message(result.error, code, **details)
    assert printed_value in result.stderr


@pytest.mark.parametrize(
    ("command", "code", "details"),
    [
        ("fti", "unknown_command", {"name": "fti", "hint": "fit"}),
        ("fit", "missing_argument", {"name": "DATA"}),
        ("fit a.csv --cv", "missing_option_value", {"flag": "--cv"}),
        ("fit a.csv --json=1", "unexpected_value", {"flag": "--json"}),
        ("export a.json b.json", "too_many_arguments", {}),
        ("check-gradient a.csv --code a.py --time-limit 0", "invalid_option", {"minimum": 0}),
        ("check-gradient a.csv --code a.py --memory-limit 1", "invalid_option", {"minimum": 128}),
        ("predict a.json area=1 rows.csv", "invalid_pair", {"argument": "rows.csv"}),
        ("predict a.json area=1 area=2", "duplicate_pair", {"name": "area"}),
    ],
)
def test_usage_errors_have_distinct_codes(command, code, details):
    result = run_cli(*command.split())
    assert result.exit_code == 2
    assert_message(result.error, code, **details)


@pytest.mark.parametrize(
    ("table", "code"),
    [
        ("", "empty_table"),
        ("a,b\n", "no_rows"),
        ("a,b\n1,2\n", "too_few_rows"),
        ("a\n1\n2\n", "no_feature_columns"),
    ],
)
def test_fit_rejects_table_with_too_few_rows_or_columns(table, code):
    result = run_cli("fit", "-", stdin=table)
    assert result.exit_code == 1
    assert_message(result.error, code)


@pytest.mark.parametrize(
    "flags",
    [
        "--solver exact --iterations 5",
        "--solver adam --lasso 0.1",
        "--batch-size 4 --lasso 0.1",
        "--iterations 5 --epochs 5",
        "--robust --ridge 1",
        "--robust --cluster a",
        "--loss huber --ridge cv",
        "--ridge cv --cv 2",
        "--solver gd --momentum 0.5",
        "--formula y~a --degree 2",
        "--scheduler tcp://127.0.0.1:1 --batch-size 4",
        "--solver exact --history h.csv",
    ],
)
def test_fit_rejects_conflicting_options_before_opening_file(flags):
    result = run_cli("fit", "absent.csv", *flags.split())
    assert result.exit_code == 2
    assert "absent.csv" not in result.stderr


def test_fit_requires_decimal_option_for_ambiguous_separator():
    table = "area;price\n850;170.000\n1.200;240.000\n2.100;420.000\n"
    assert "--decimal" in run_cli("fit", "-", stdin=table).stderr
    record = run_cli("fit", "-", "--decimal", ",", "--json", stdin=table).json
    assert record["coefficients"] == approx({"area": 200})


@pytest.mark.slow
def test_diverged_fit_writes_history_and_figures_but_no_model(tmp_path):
    outputs = ["--save", tmp_path / "m.json", "--history", tmp_path / "h.csv"]
    result = run_cli(
        "fit", HOUSES_CSV, "-x", "area", "--learning-rate", 2.5, *outputs, "--figures", tmp_path
    )
    assert result.exit_code == 1
    assert_message(result.error, "descent_diverged")
    assert result.error.stable_rate == approx(2, abs=1e-3)
    assert "is 2." in result.stderr or "is 1.999" in result.stderr
    assert not (tmp_path / "m.json").exists()
    assert (tmp_path / "h.csv").exists() and (tmp_path / "loss.png").exists()


def test_predict_keeps_all_rows_and_columns(model_path, tmp_path):
    input_path, output_path = tmp_path / "new.csv", tmp_path / "out.csv"
    input_path.write_text(
        "note,District,age,area,bedrooms\n"
        "=1+1,hills,3,1500,3\n"
        "incomplete,hills,,1500,3\n"
        "extreme,hills,3,99999,3\n"
    )
    result = run_cli("predict", model_path, input_path, "-o", output_path, "--interval", 0.9)
    typical, incomplete, extreme = csv.DictReader(io.StringIO(output_path.read_text("utf-8-sig")))
    (expected,) = sw.load(model_path).predict(area=1500, bedrooms=3, age=3, district="hills")
    assert float(typical["prediction"]) == expected
    assert float(typical["lower"]) < expected < float(typical["upper"])
    assert typical["note"] == "'=1+1"
    assert incomplete["prediction"] == ""
    assert (typical["extrapolated"], extreme["extrapolated"]) == ("false", "true")
    assert "Extrapolation: 'area'" in result.stderr and "1 incomplete row" in result.stderr
    assert run_cli("predict", model_path, input_path, "--json").json[1]["prediction"] is None


def test_predict_preserves_existing_output_on_error(model_path, tmp_path):
    (tmp_path / "new.csv").write_text("area,bedrooms,age,district\n1,1,1,hills\n1,1,1,Hils\n")
    (tmp_path / "out.csv").write_text("old")
    result = run_cli("predict", model_path, tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    assert result.exit_code == 1
    assert_message(result.error, "unseen_level")
    assert "line 3" in result.stderr and "Did you mean 'hills'" in result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"model.json", "new.csv", "out.csv"}
    assert (tmp_path / "out.csv").read_text() == "old"


def test_predict_refuses_to_overwrite_model(model_path):
    original_content = model_path.read_bytes()
    assert run_cli("predict", model_path, HOUSES_CSV, "--json", "-o", model_path).exit_code == 1
    assert model_path.read_bytes() == original_content


def test_compare_ranks_formulas():
    formulas = "price ~ age", "price ~ area + age + district"
    ranking = run_cli("compare", HOUSES_CSV, *formulas, "--json").json
    assert [record["formula"] for record in ranking] == [formulas[1], formulas[0]]
    result = run_cli("compare", HOUSES_CSV, "price ~ age", "price ~ area")
    assert result.stdout.startswith("Best: price ~ area")


@pytest.mark.slow
def test_check_gradient_reports_wrong_correct_and_failing_code(tmp_path):
    example_path = REPOSITORY_ROOT / "examples" / "my_lab.py"
    result = run_cli("check-gradient", HOUSES_CSV, "--code", example_path)
    assert result.exit_code == 1
    assert "0.5 times" in result.stdout

    edited_path = tmp_path / "lab.py"
    source = example_path.read_text()
    edited_path.write_text(source.replace("X.T @ errors / (2 * len(y))", "X.T @ errors / len(y)"))
    assert run_cli("check-gradient", HOUSES_CSV, "--code", edited_path).exit_code == 0

    edited_path.write_text("def loss(theta, X, y):\n    return 1 / 0\ngradient = loss\n")
    result = run_cli("check-gradient", HOUSES_CSV, "--code", edited_path)
    assert_message(result.error, "submission_unchecked")
    assert "line 2 failed with ZeroDivisionError" in result.stderr


def test_fit_escapes_control_characters_and_formulas_in_names(tmp_path):
    table = "\x1b[2Jarea [m],=cmd(),y\n" + "".join(f"{i},{i * i % 7},{i % 3}\n" for i in range(9))
    result = run_cli("fit", "-", "--history", tmp_path / "h.csv", stdin=table)
    assert "\x1b" not in result.stdout and "area [m]" in result.stdout
    assert ",=" not in (tmp_path / "h.csv").read_text()


@pytest.mark.slow
def test_fit_defers_development_tools_of_numpy_until_they_are_used(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n2,3\n3,5\n4,6\n")
    code = """if True:
        import contextlib, sys
        from slopewise.cli import main
        with contextlib.suppress(SystemExit):
            main()
        assert "scipy.special" in sys.modules and "unittest" not in sys.modules
        from numpy.testing import assert_equal
        assert_equal(1, 1)
    """
    subprocess.run([sys.executable, "-c", code, "fit", tmp_path / "a.csv", "-y", "y"], check=True)


@pytest.mark.parametrize("code", ["import slopewise", "from slopewise.cli import main; main()"])
def test_import_and_help_do_not_load_large_libraries(code):
    exit_hook = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [sys.executable, "-c", f"{exit_hook}; {code}", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert not {"numpy", "polars", "scipy", "matplotlib", "rich"} & set(result.stderr.split())
    assert "main" not in code or "Examples" in result.stdout
