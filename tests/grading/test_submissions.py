"""Grading of correct, incorrect and unrunnable submissions, in the styles that courses use."""

import csv
import json
import textwrap
from pathlib import Path

import pytest
from support import HOUSES_CSV, assert_message, run_cli

import slopewise as sw
from slopewise.cli.submissions import build_grading_table
from slopewise.grading.grader import grade_submission
from slopewise.grading.isolation import grade_in_subprocess
from slopewise.grading.known_errors import KnownError
from slopewise.grading.task import GradingTask

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


def build_source(
    residuals="X @ theta - y",
    loss="np.sum(e ** 2) / (2 * m)",
    gradient="X.T @ e / m",
    parameters="theta, X, y",
):
    """Return a submission that defines `loss` and `gradient` from these expressions."""
    body = f"({parameters}):\n    m = len(y)\n    e = {residuals}\n    return"
    return f"import numpy as np\ndef loss{body} {loss}\ndef gradient{body} {gradient}\n"


def build_loop_source(update, base=None, steps="range(iters)"):
    """Return the submission `base`, followed by a training loop whose body is `update`."""
    header = "def gradient_descent(X, y, theta, alpha, iters):\n    costs = []\n"
    body = f"    for _ in {steps}:\n        {update}\n        costs.append(loss(theta, X, y))\n"
    return (base or build_source()) + header + body + "    return theta, costs\n"


SEPARATE_BIAS_SOURCE = """
import numpy as np, copy
def compute_cost(X, y, w, b):
    return sum((np.dot(X[i], w) + b - y[i]) ** 2 for i in range(len(y))) / (2 * len(y))
def compute_gradient(X, y, w, b):
    dj_dw, dj_db = np.zeros(X.shape[1]), 0.0
    for i in range(len(y)):
        err = np.dot(X[i], w) + b - y[i]
        dj_dw += err * X[i]
        dj_db += err
    return dj_db / len(y), dj_dw / len(y)
def gradient_descent(X, y, w_in, b_in, cost_function, gradient_function, alpha, num_iters):
    w, b, history = copy.deepcopy(w_in), b_in, []
    for i in range(num_iters):
        db, dw = gradient_function(X, y, w, b)
        w = w - alpha * dw
        b = b - alpha * db
        history.append(cost_function(X, y, w, b))
    return w, b, history
"""
SCALAR_SOURCE = """
def mse(m, b, x, y):
    return sum((y[i] - (m * x[i] + b)) ** 2 for i in range(len(x))) / len(x)
def step_gradient(m, b, x, y, learning_rate):
    dm = sum(-2 * x[i] * (y[i] - (m * x[i] + b)) for i in range(len(x))) / len(x)
    db = sum(-2 * (y[i] - (m * x[i] + b)) for i in range(len(x))) / len(x)
    return m - learning_rate * dm, b - learning_rate * db
"""
MATRIX_SOURCE = """
import numpy as np
import pandas as pd
import matplotlib.pyplot as plt
data = pd.read_csv("absent.txt", header=None)
data.plot(kind="scatter", x=0, y=1)
plt.show()
def computeCost(X, y, theta):
    return np.sum(np.power(X * theta.T - y, 2)) / (2 * len(X))
def gradientDescent(X, y, theta, alpha, iters):
    temp, cost = np.matrix(np.zeros(theta.shape)), np.zeros(iters)
    for i in range(iters):
        error = X * theta.T - y
        for j in range(theta.shape[1]):
            temp[0, j] = theta[0, j] - alpha / len(X) * np.sum(np.multiply(error, X[:, j]))
        theta = temp
        cost[i] = computeCost(X, y, theta)
    return theta, cost
X, y = np.matrix(data.iloc[:, :-1].values), np.matrix(data.iloc[:, -1:].values)
g, cost = gradientDescent(X, y, np.matrix([0, 0]), 0.01, 10**9)
"""
CLASS_SOURCE = """
import numpy as np
class Model:
    def __init__(self, lr=0.01, n_iters=1000):
        self.lr, self.n_iters, self.weights, self.bias = lr, n_iters, None, None
    def predict(self, X):
        return X @ self.weights + self.bias
    def loss(self, X, y):
        return np.mean((self.predict(X) - y) ** 2)
    def _gradients(self, X, y):
        e = self.predict(X) - y
        return 2 * X.T @ e / len(y), 2 * e.mean()
    def fit(self, X, y):
        self.weights, self.bias = np.random.randn(X.shape[1]), 0
        for _ in range(self.n_iters):
            dw, db = self._gradients(X, y)
            self.weights -= self.lr * dw
            self.bias -= self.lr * db
        return self
"""
COMBINED_SOURCE = """
import numpy as np
def costFunction(theta, X, y, lambda_=0):
    e, w = X @ theta - y, np.r_[0, theta[1:]]
    return (e @ e + lambda_ * w @ w) / (2 * len(y)), (X.T @ e + lambda_ * w) / len(y)
"""
GLOBALS_SOURCE = """
import numpy as np
data = np.loadtxt("absent.txt")
X, y = np.c_[np.ones(len(data)), data[:, :-1]], data[:, -1]
m = len(data)
def J(theta): return ((X @ theta - y) ** 2).sum() / (2 * m)
def dJ(theta): return X.T @ (X @ theta - y) / m
J = J(np.zeros(2))
while True: input()
"""
OWN_DATA = "X, y = np.c_[np.ones(9), np.arange(9) / 4], np.sqrt(np.arange(9))\n"
OWN_CALLS = OWN_DATA + "loss(np.zeros(2), X, y), gradient(np.zeros(2), X, y)\n"
RIDGE_LOSS = "(e @ e + 0.5 * theta[1:] @ theta[1:]) / (2 * m)"
SIMULTANEOUS_UPDATE = "theta = theta - alpha * gradient(theta, X, y)"
SEQUENTIAL_UPDATE = "for j in range(len(theta)): theta[j] -= alpha * gradient(theta, X, y)[j]"
TOP_LEVEL_LOOP_TEMPLATE = """
data = np.loadtxt("absent.txt")
X, y = np.c_[np.ones(len(data)), data[:, :-1] / 1000], data[:, -1]
theta, alpha, history = np.zeros(2), 0.01, []
if __name__ == "__main__":
    for iters in range(10 ** 9):
        {}
        history.append(loss(theta, X, y))
"""
CORRECT_SUBMISSIONS = {
    "top-level loop": build_source() + TOP_LEVEL_LOOP_TEMPLATE.format(SIMULTANEOUS_UPDATE),
    "unrelated loop": build_source() + "w = 0\nfor k in range(9):\n    w = np.cos(k + w)\n",
    "plain": build_source(),
    "reordered parameters": build_source(parameters="X, y, theta"),
    "mean": build_source(loss="np.mean(e ** 2)", gradient="2 * X.T @ e / m"),
    "sum": build_source(loss="e @ e / 2", gradient="X.T @ e"),
    "ridge": build_source(loss=RIDGE_LOSS, gradient="(X.T @ e + 0.5 * np.r_[0, theta[1:]]) / m"),
    "column vectors": build_source(loss="(e.T @ e)[0, 0] / (2 * m)"),
    "column vector at top level": build_source("X @ theta.reshape(-1, 1) - y")
    + "y = load()[:, 1:2]\n",
    "flat theta and column target": build_source("(X @ theta).reshape(-1, 1) - y"),
    "column by column": build_source(
        gradient="[np.mean(e * X[:, [j]]) for j in range(len(theta))]"
    ),
    "adds ones column": build_source("(X := np.c_[np.ones(m), X]) @ theta - y"),
    "scales features": build_source(
        "(X := np.c_[np.ones(m), (X - X.mean(0)) / X.std(0)]) @ theta - y"
    ),
    "pandas": build_source("X.values @ theta - y.values", gradient="X.values.T @ e / m"),
    "data and labels": build_source()
    .replace("X", "data")
    .replace("y)", "labels)")
    .replace("- y", "- labels"),
    "hard-coded learning rate": build_source()
    + "def train(X, y):\n    w = np.zeros(X.shape[1])\n"
    + "    for iters in range(300): w -= 0.01 * gradient(w, X, y)\n    return w\n",
    "single precision": build_source("np.float32(X @ theta - y)"),
    "uninformative names": build_source()
    .replace("loss", "f")
    .replace("gradient", "g")
    .replace("theta", "v"),
    "loop": build_loop_source(SIMULTANEOUS_UPDATE),
    "loop in place": build_loop_source("theta -= alpha / len(y) * X.T @ (X @ theta - y)"),
    "separate bias": SEPARATE_BIAS_SOURCE,
    "scalar": SCALAR_SOURCE,
    "matrix": MATRIX_SOURCE,
    "class": CLASS_SOURCE,
    "combined loss and gradient": COMBINED_SOURCE,
    "globals": GLOBALS_SOURCE,
}
LOOP_SOURCE = build_loop_source(SIMULTANEOUS_UPDATE) + OWN_DATA + "start = np.zeros(len(X.T))\n"
TRAINING_CALL = "gradient_descent(X, y, start, 0.01, STEPS)"
# Correct submissions whose top level has a long computation, of STEPS iterations.
LONG_RUNNING_SUBMISSIONS = {
    "result named like a function": MATRIX_SOURCE.replace("10**9", "STEPS"),
    "result shadows a function": LOOP_SOURCE + f"w, loss = {TRAINING_CALL}",
    "result used by another result": LOOP_SOURCE
    + f"w, h = {TRAINING_CALL}\nfinal_cost = np.mean((X @ w - y) ** 2)",
    "result used by a function": LOOP_SOURCE
    + f"w, h = {TRAINING_CALL}\ndef predict(row): return row @ w",
    "result named like a lambda's parameter": LOOP_SOURCE
    + f"w, h = {TRAINING_CALL}\nnorm = lambda w: w @ w",
    "wrapper": LOOP_SOURCE
    + f"def run(): return {TRAINING_CALL}\nw, h = run()\ndef predict(row): return row @ w",
    "functions as arguments": SEPARATE_BIAS_SOURCE
    + "w, b, J_history = gradient_descent(X, y, 0, 0, compute_cost, compute_gradient, 0.1, STEPS)",
    "method": CLASS_SOURCE + "trained = Model(0.01, STEPS).fit(X, y)",
    "constructor": CLASS_SOURCE
    + "class Run:\n    def __init__(self, n): Model(0.01, n).fit(X, y)\ntrained = Run(STEPS)",
    "imported loop": build_source() + "from absent import train\ncosts = [STEPS, train(X, y)]",
    "uninformative names": build_source() + "def f(n): return [0] * n\ncosts = f(STEPS)",
    "grid of losses": LOOP_SOURCE
    + "costs = np.array([loss(start + k, X, y) for k in range(STEPS)])",
    "call in a block": LOOP_SOURCE
    + f"try:\n    w, costs = {TRAINING_CALL}\nexcept KeyboardInterrupt:\n    pass",
    "grid in a block": LOOP_SOURCE
    + "if True:\n    costs = [loss(start + k, X, y) for k in range(STEPS)]",
    "loop in a block": LOOP_SOURCE
    + "try:\n    for k in range(STEPS): cost = k\nexcept KeyboardInterrupt:\n    pass",
}
UNNAMED_SOURCE = (
    build_source(parameters="theta, X, y, unused")
    .replace("def loss", "def f")
    .replace("def gradient", "def g")
)
# Correct submissions whose functions need a top-level statement that contains a call.
CALL_DEPENDENT_SUBMISSIONS = {
    "partial": UNNAMED_SOURCE
    + "from functools import partial\n"
    + "loss, gradient = partial(f, unused=0), partial(g, unused=0)",
    "closure": UNNAMED_SOURCE
    + "def bind(function): return lambda theta, X, y: function(theta, X, y, 0)\n"
    + "loss, gradient = bind(f), bind(g)",
    "factory": "def make_functions():\n"
    + textwrap.indent(build_source(), "    ")
    + "    return loss, gradient\nloss, gradient = make_functions()",
    "definitions in a block": "if True:\n"
    + textwrap.indent(LOOP_SOURCE + "w, costs = gradient_descent(X, y, start, 0.01, 3)", "    "),
    "constant": build_source(gradient="X.T @ e / m * one")
    + "def count_rows():\n    for k in range(2): pass\n    return k\none = count_rows()",
    "initial loss": LOOP_SOURCE.replace("costs = []", "costs = list(initial_costs)")
    + "initial_costs = [loss(start, X, y)]",
    "scaler": CLASS_SOURCE.replace("** 2)", "** 2) * one")
    + OWN_DATA
    + "class Scaler:\n    def fit(self, X): return 1\none = Scaler().fit(X)",
}
# name: (source, the code of each verdict that is not "correct")
WRONG_SUBMISSIONS = {
    "sequential top-level loop": (
        build_source() + TOP_LEVEL_LOOP_TEMPLATE.format(SEQUENTIAL_UPDATE),
        {"loop": "sequential_update"},
    ),
    "template": (
        build_source(loss="0", gradient="np.zeros(len(theta))"),
        {"loss": "always_zero", "gradient": "always_zero"},
    ),
    "half gradient": (build_source(gradient="X.T @ e / (2 * m)"), {"gradient": "factor_of_two"}),
    "negated gradient": (build_source(gradient="-X.T @ e / m"), {"gradient": "sign_flipped"}),
    "missing parentheses": (build_source(loss="1 / 2 * m * e @ e"), {"loss": "constant_factor"}),
    "broadcast": (
        build_source("(X @ theta).reshape(-1, 1) - y") + OWN_CALLS,
        {"loss": "broadcast_residuals", "gradient": "broadcast_residuals"},
    ),
    "broadcast summed": (
        build_source("X @ theta - y[:, None]", "np.mean(e ** 2) / 2", "X.T @ e.mean(axis=0) / m")
        + OWN_CALLS,
        {"loss": "broadcast_residuals", "gradient": "broadcast_residuals"},
    ),
    "target added": (
        build_source("X @ theta + y"),
        {"loss": "target_added", "gradient": "target_added"},
    ),
    "penalized intercept": (
        build_source(loss="(e @ e + theta @ theta) / (2 * m)", gradient="(X.T @ e + theta) / m"),
        {"loss": "intercept_penalized", "gradient": "intercept_penalized"},
    ),
    "missing ridge": (build_source(loss=RIDGE_LOSS), {"gradient": "ridge_missing"}),
    "missing x": (
        build_source(gradient="np.ones(len(theta)) * e.mean()"),
        {"gradient": "feature_factor_missing"},
    ),
    "skipped row": (
        SEPARATE_BIAS_SOURCE.replace("in range(len(y)):", "in range(1, len(y)):"),
        {"gradient": "first_row_skipped", "loop": "follows_wrong_gradient"},
    ),
    "squared sum": (build_source(loss="e.sum() ** 2 / (2 * m)"), {"loss": "sum_squared"}),
    "swapped components": (
        build_source(gradient="np.r_[X[:, 1:].T @ e, e.sum()] / m"),
        {"gradient": "components_swapped"},
    ),
    "missing intercept": (
        SEPARATE_BIAS_SOURCE.replace(" + b - ", " - "),
        {
            "loss": "intercept_missing",
            "gradient": "intercept_missing",
            "loop": "follows_wrong_gradient",
        },
    ),
    "unknown error": (
        build_source(gradient="X.T @ e ** 3 / m"),
        {"gradient": "unexplained_mismatch"},
    ),
    "sequential update": (build_loop_source(SEQUENTIAL_UPDATE), {"loop": "sequential_update"}),
    "sequential bias update": (
        SEPARATE_BIAS_SOURCE.replace(
            "b - alpha * db", "b - alpha * gradient_function(X, y, w, b)[0]"
        ),
        {"loop": "sequential_update"},
    ),
    "gradient ascent": (
        build_loop_source(SIMULTANEOUS_UPDATE.replace("- alpha", "+ alpha")),
        {"loop": "sign_flipped"},
    ),
    "off by one": (
        build_loop_source(SIMULTANEOUS_UPDATE, steps="range(1, iters)"),
        {"loop": "one_step_too_few"},
    ),
    "no update": (build_loop_source("pass"), {"loop": "theta_unchanged"}),
    "loop on wrong gradient": (
        build_loop_source(SIMULTANEOUS_UPDATE, build_source(gradient="X.T @ e ** 3 / m")),
        {"gradient": "unexplained_mismatch", "loop": "not_recognized"},
    ),
}
# name: (source, the code of the message, some of its details)
UNCHECKED_SUBMISSIONS = {
    "syntax error": (
        "def loss(theta, X, y:\n",
        "exception",
        {"exception_type": "SyntaxError", "line_number": 1},
    ),
    "import error": (
        "import absent\n" + build_source("absent.error()"),
        "exception",
        {"exception_type": "ModuleNotFoundError", "line_number": 1},
    ),
    "runtime error": (
        build_source("1 / 0"),
        "exception",
        {"exception_type": "ZeroDivisionError", "line_number": 4},
    ),
    "exit": (build_source("exit()"), "exception", {"exception_type": "SystemExit"}),
    "no functions": ("print('hello')", "loss_not_found", {}),
    "loss only": (build_source().partition("def gradient")[0], "gradient_not_found", {}),
}


@pytest.fixture(params=[["area"], ["area", "age", "bedrooms"]], ids=len)
def grade_source(request, tmp_path, monkeypatch):
    """Return a function that grades source code in this process, on one or on three features."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    table = build_grading_table(sw.fit(HOUSES_CSV, "price", features=request.param)._result)

    def grade_source(source, file_name="lab.py", **settings):
        (tmp_path / file_name).write_text(source, "utf-8")
        return grade_submission(tmp_path / file_name, GradingTask(table, **settings))

    return grade_source


@pytest.mark.slow
@pytest.mark.parametrize("name", CORRECT_SUBMISSIONS)
def test_grader_accepts_correct_code_in_any_style(grade_source, name):
    source = CORRECT_SUBMISSIONS[name]
    grade = grade_source(source)
    assert grade.status == "right", grade.message
    assert set(grade.codes.values()) == {"correct"}
    assert ("loop" in grade.parts) == ("iters" in source or "_rate" in source)


@pytest.mark.slow
@pytest.mark.parametrize("name", WRONG_SUBMISSIONS)
def test_grader_reports_only_the_actual_mistake(grade_source, name):
    source, expected_codes = WRONG_SUBMISSIONS[name]
    grade = grade_source(source)
    codes = {component: code for component, code in grade.codes.items() if code != "correct"}
    assert (grade.status, codes) == ("wrong", expected_codes), grade.message


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG_RUNNING_SUBMISSIONS)
def test_grader_grades_despite_long_top_level_computation(grade_source, name):
    grade = grade_source(LONG_RUNNING_SUBMISSIONS[name].replace("STEPS", "3000"))
    assert grade.status == "right", grade.message


@pytest.mark.slow
@pytest.mark.parametrize("name", CALL_DEPENDENT_SUBMISSIONS)
def test_grader_runs_top_level_calls_that_functions_need(grade_source, name):
    grade = grade_source(CALL_DEPENDENT_SUBMISSIONS[name])
    assert grade.status == "right", grade.message


def test_grader_reports_gradient_factor(grade_source):
    grade = grade_source(WRONG_SUBMISSIONS["half gradient"][0])
    assert_message(grade.message, "factor_of_two", factor=pytest.approx(0.5))


@pytest.mark.slow
@pytest.mark.parametrize("name", UNCHECKED_SUBMISSIONS)
def test_grader_leaves_unrunnable_code_unchecked(grade_source, name):
    source, code, details = UNCHECKED_SUBMISSIONS[name]
    grade = grade_source(source)
    assert grade.status == "unchecked", grade.message
    assert_message(grade.message, code, **details)


def test_grader_reads_notebook_with_magics_and_invalid_cell(grade_source):
    sources = ["%matplotlib inline\n!pip install numpy", "this is not Python", SEPARATE_BIAS_SOURCE]
    cells = [{"cell_type": "code", "source": source.splitlines(True)} for source in sources]
    grade = grade_source(json.dumps({"cells": cells}), "lab.ipynb")
    assert grade.status == "right"
    assert (
        "`compute_cost(X, y, w, b)`" in grade.understood and "cell 3, line 14" in grade.understood
    )
    grade = grade_source("{", "lab.ipynb")
    assert (grade.status, grade.codes) == ("unchecked", {"submission": "unreadable_submission"})


def test_known_error_codes_are_unique():
    assert len({known_error.code for known_error in KnownError}) == len(KnownError.__members__)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "expected_codes"),
    [
        (build_source(gradient="-X.T @ e / m"), {"loss": "correct", "gradient": "sign_flipped"}),
        (build_source("__import__('os')._exit(3)"), {"submission": "process_exited"}),
    ],
    ids=["graded", "crashed"],
)
def test_subprocess_returns_codes(tmp_path, source, expected_codes):
    (tmp_path / "lab.py").write_text(source)
    task = GradingTask(build_grading_table(sw.fit(HOUSES_CSV, "price")._result))
    assert grade_in_subprocess(tmp_path / "lab.py", task).codes == expected_codes


@pytest.mark.slow
def test_command_isolates_each_file_and_writes_one_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    submissions = {
        "=1+1.py": (
            build_source("open('stray_file', 'w').write('.') * 0 + X @ theta - y"),
            "right",
        ),
        "crash.py": (build_source("__import__('os')._exit(3)"), "unchecked"),
        "infinite_loop.py": (build_source("sum(iter(int, 1))"), "unchecked"),
        "out_of_memory.py": (build_source("np.ones(10 ** 8)"), "unchecked"),
        "wrong_factor.py": (WRONG_SUBMISSIONS["half gradient"][0], "wrong"),
    }
    for file_name, (source, _) in submissions.items():
        (tmp_path / file_name).write_text(source)
    limits = "--time-limit", 5, "--memory-limit", 500
    result = run_cli("check-gradient", HOUSES_CSV, "--code", ".", "-o", "grades.csv", *limits)
    assert result.exit_code == 1 and "1 right, 0 partial, 1 wrong and 3 unchecked." in result.stdout
    rows = list(csv.DictReader((tmp_path / "grades.csv").read_text("utf-8").splitlines()))
    assert [row["status"] for row in rows] == [status for _, status in submissions.values()]
    assert rows[0]["file"] == "'=1+1.py"
    assert "--time-limit" in rows[2]["message"] and "MemoryError" in rows[3]["message"]
    assert {path.name for path in tmp_path.iterdir()} == {*submissions, "grades.csv"}


@pytest.mark.slow
def test_command_prints_json_object_for_one_file_and_list_for_several(tmp_path):
    paths = [str(tmp_path / "a.py"), str(tmp_path / "b.py")]
    for path in paths:
        Path(path).write_text(build_source())
    command = "check-gradient", HOUSES_CSV, "-x", "area", "--json", "--code", paths[0]
    record = run_cli(*command).json
    documented_keys = "file status message parts understood ok relative_error analytic numeric"
    assert record.keys() == set(documented_keys.split())
    assert (record["ok"], record["status"], record["file"]) == (True, "right", paths[0])
    assert record["analytic"] == pytest.approx(record["numeric"])
    assert record["relative_error"] < 1e-6
    for extra_arguments in ("--code", paths[1]), (paths[1],):
        assert [record["file"] for record in run_cli(*command, *extra_arguments).json] == paths
    assert_message(run_cli(*command, "-o", paths[0]).error, "output_is_input")
    assert_message(run_cli(*command, "absent.py").error, "file_not_found", path="absent.py")
