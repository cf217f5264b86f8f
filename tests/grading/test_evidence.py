"""A grade needs evidence: what the learner's own run shows, and what remains unchecked."""

import importlib.util
import random
import re
from pathlib import Path

import pytest
from support import REPOSITORY_ROOT, assert_message

from slopewise.grading.grader import grade_submission
from slopewise.grading.task import build_template

_specification = importlib.util.spec_from_file_location(
    "grading_corpus", REPOSITORY_ROOT / "benchmarks" / "grading.py"
)
corpus = importlib.util.module_from_spec(_specification)
_specification.loader.exec_module(corpus)

LABELLED_SOURCES = dict(
    re.findall(
        r"(?ms)^=== (\w+)\n(.*?)(?=^===|\Z)",
        Path(__file__).with_name("submissions.txt").read_text("utf-8"),
    )
)
# name: what the reason must mention
UNDECIDED_SUBMISSIONS = {"wrong_bad_adam": "`adam(", "wrong_real_error_hidden": "NameError"}

DATA = """
import numpy as np
x = np.linspace(0.1, 3, 40)
y = 2 * x + 1 + np.sin(9 * x)
X = np.c_[np.ones(40), x]
"""
GRADIENT = "X.T @ (X @ theta - y) / len(y)"
STEP = f"theta = theta - rate * {GRADIENT}"
COST = "def cost(theta, X, y): return ((X @ theta - y) ** 2).mean() / 2\n"


def build_script(body, prefix="", iterations="range(60)"):
    """Return a script whose top-level loop has the statements `body`."""
    return f"{DATA}{prefix}\ntheta, v, rate = np.zeros(2), 0, 0.05\nfor i in {iterations}: {body}\n"


def build_trainer(body=STEP, result="theta", call="train(X, y, np.zeros(2), 0.05, 30)"):
    """Return a script that defines `train`, and ends with `call`."""
    header = "def train(X, y, theta, rate, steps, momentum=0):\n    start, v = theta, 0\n"
    return f"{DATA}{header}    for i in range(steps): {body}\n    return {result}\n{call}\n"


# name: (source, status, the code of the loop's verdict)
OBSERVED_SUBMISSIONS = {
    "absolute error with positive errors": (
        build_script(
            "theta = theta + rate * X.T @ abs(y - X @ theta) / 40", "y = y + 500", "range(9)"
        ),
        "wrong",
        "absolute_error",
    ),
    "sequential update on centered data": (
        DATA + "x = x - x.mean()\nw = b = 0\nfor i in range(50):\n"
        "    w -= 0.1 * ((w * x + b - y) * x).mean()\n    b -= 0.1 * (w * x + b - y).mean()",
        "wrong",
        "sequential_update",
    ),
    "target among the features": (
        build_script(STEP, "X = np.c_[X, y / 3]").replace("zeros(2)", "zeros(3)"),
        "wrong",
        "target_in_features",
    ),
    "target is a power of a feature": (
        build_script(STEP, "y = x ** 2\nX = np.c_[X, y]").replace("zeros(2)", "zeros(3)"),
        "right",
        "correct",
    ),
    "Nesterov": (
        build_script(
            "v = 0.9 * v - rate * X.T @ (X @ (theta + 0.9 * v) - y) / 40; theta = theta + v"
        ),
        "right",
        "correct",
    ),
    "RMSprop": (
        build_script(
            f"g = {GRADIENT}; v = 0.9 * v + 0.1 * g * g; theta -= rate * g / (v ** 0.5 + 1e-8)"
        ),
        "right",
        "correct",
    ),
    "lasso": (build_script(f"{STEP} - rate * np.sign(theta)"), "unchecked", "not_recognized"),
    "infinite loop": (build_script(STEP, iterations="iter(int, 1)"), "right", "correct"),
    "negated gradient that is added": (
        build_script(
            "theta += rate * gradient(theta)", f"{COST}def gradient(theta): return -{GRADIENT}"
        ),
        "right",
        "correct",
    ),
    "step computed before a generic update": (
        DATA + "def minimize(f, v, gamma):\n"
        "    for i in range(30): change = gamma * f(v); v = v + change\n"
        f"    return v\nminimize(lambda theta: {GRADIENT}, np.zeros(2), 0.1)",
        "wrong",
        "sign_flipped",
    ),
    "one batch only": (
        build_script("A, b = X[:8], y[:8]; theta = theta - rate * A.T @ (A @ theta - b) / 8"),
        "partial",
        "rows_unused",
    ),
    "no intercept": (
        DATA + "w = 0\nfor i in range(9): w -= 0.1 * ((w * x - y) * x).mean()",
        "partial",
        "no_intercept",
    ),
    "initial theta returned": (build_trainer(result="start"), "wrong", "initial_theta_returned"),
    "nothing returned": (build_trainer(result="None"), "partial", "result_not_checked"),
    "return inside the loop": (
        build_trainer(f"{STEP}; return theta"),
        "wrong",
        "returns_inside_loop",
    ),
    "column theta and flat target": (
        build_trainer(call="train(X, y, np.zeros((2, 1)), 0.05, 30)"),
        "wrong",
        "theta_shape_changed",
    ),
    "exception in own run": (build_trainer(STEP.replace("X.T", "X")), "wrong", "exception"),
    "exception under guessed calls": (
        build_trainer(f"{STEP}; theta[99]", call=""),
        "unchecked",
        "exception",
    ),
    "mistake in another mode": (
        build_trainer(f"v = {GRADIENT} - momentum * v; theta = theta - rate * v")
        + "train(X, y, np.zeros(2), 0.05, 30, 0.9)",
        "partial",
        "not_recognized",
    ),
}


@pytest.fixture
def grade_source(tmp_path, monkeypatch):
    """Return a function that grades source code in this process."""
    monkeypatch.chdir(tmp_path)

    def grade_source(source, feature_count=1, **settings):
        (tmp_path / "lab.py").write_text(source, "utf-8")
        task = corpus.build_task(feature_count)._replace(**settings)
        return grade_submission(tmp_path / "lab.py", task)

    return grade_source


@pytest.mark.slow
@pytest.mark.parametrize("feature_count", [1, 2])
@pytest.mark.parametrize("name", LABELLED_SOURCES)
def test_labelled_submission_gets_its_label(grade_source, name, feature_count):
    grade = grade_source(LABELLED_SOURCES[name], feature_count)
    if name in UNDECIDED_SUBMISSIONS:
        assert grade.status == "partial" and UNDECIDED_SUBMISSIONS[name] in grade.message
    else:
        assert grade.status == name.partition("_")[0], grade.message


@pytest.mark.slow
@pytest.mark.parametrize("name", OBSERVED_SUBMISSIONS)
def test_observed_run_gets_grade_that_evidence_supports(grade_source, name):
    source, status, code = OBSERVED_SUBMISSIONS[name]
    grade = grade_source(source)
    assert (grade.status, grade.codes["loop"]) == (status, code), grade.message


@pytest.mark.slow
def test_corpus_sample_has_no_false_grade():
    programs = corpus.build_programs()
    sample = [program for program in programs if not program.mistake]
    sample += random.Random(0).sample([program for program in programs if program.mistake], 25)
    outcomes = {
        program[:2]: corpus.classify_grade(program, corpus.grade_program(program, 1))
        for program in sample
    }
    assert [name for name, outcome in outcomes.items() if outcome == "false"] == []
    assert list(outcomes.values()).count("true") >= 0.8 * len(outcomes)


def test_other_loss_is_not_wrong_unless_declared(grade_source):
    source = (
        DATA + "def cost(theta, X, y): return np.abs(X @ theta - y).mean()\ncost(np.ones(2), X, y)"
    )
    assert grade_source(source).parts == {"loss": "unchecked"}
    assert grade_source(source.replace("cost", "loss")).parts == {"loss": "wrong"}


def test_closed_form_is_not_a_loop(grade_source):
    source = DATA + "def fit(X, y): return np.linalg.lstsq(X, y)[0]\nfit(X, y)"
    assert grade_source(source).status == "unchecked"
    grade = grade_source(source, required_components=("loop",))
    assert grade.parts == {"loop": "wrong"}
    assert_message(grade.message, "component_missing")


def test_required_component_may_be_the_only_one(grade_source):
    assert grade_source(COST, required_components=("loss",)).status == "right"


def test_divergence_is_reported_beside_right_steps(grade_source):
    grade = grade_source(build_script(STEP).replace("0.05", "0.9"))
    assert grade.status == "right" and "diverge" in grade.message


@pytest.mark.slow
def test_script_for_one_feature_is_graded_with_wider_table(grade_source):
    source = build_script(STEP, "x, y = np.loadtxt('absent.txt').T\nX = np.c_[x * 0 + 1, x]")
    assert grade_source(source.replace(DATA, "import numpy as np\n"), 2).status == "right"


@pytest.mark.parametrize(("columns", "status"), [("data", "wrong"), ("data[:, :2]", "right")])
def test_target_among_features_is_not_caused_by_served_table(grade_source, columns, status):
    data = (
        f"data = np.loadtxt('absent.txt')\nX, y = np.c_[data[:, 0] * 0 + 1, {columns}], data[:, -1]"
    )
    source = (
        build_script(STEP, data).replace("zeros(2)", "zeros(X.shape[1])").replace("0.05", "0.01")
    )
    assert grade_source(source).status == status


def test_template_is_wrong_until_filled_in_and_declares_shapes(grade_source):
    template = build_template(())
    assert grade_source(template).codes == dict.fromkeys(
        ["loss", "gradient", "loop"], "no_return_value"
    )

    def fill_template(residuals="X @ theta - y", step="learning_rate"):
        bodies = iter(
            [
                f"return (({residuals}) ** 2).mean() / 2",
                f"return {GRADIENT}",
                f"for _ in range(step_count): theta = theta - {step} * gradient(theta, X, y)\n"
                "    return theta",
            ]
        )
        return re.sub(r'(?m)^    """.*', lambda _match: f"    {next(bodies)}", template)

    assert grade_source(fill_template()).status == "right"
    assert (
        grade_source(fill_template("(X @ theta)[:, None] - y")).codes["loss"]
        == "broadcast_residuals"
    )
    assert grade_source(fill_template(step="theta * learning_rate")).parts["loop"] == "wrong"


def test_divergence_advice_is_omitted_for_wrong_gradient(grade_source):
    functions = COST + "def gradient(theta, X, y): return X.T @ (X @ theta - y)\n"
    grade = grade_source(build_script("theta = theta - rate * gradient(theta, X, y)", functions))
    assert grade.parts["gradient"] == "wrong" and grade.parts["loop"] == "right"
    assert "learning rate" not in grade.message
