"""Grade correct programs in many styles, and each known mistake injected into each.

Usage: python benchmarks/grading.py [STYLE_OR_MISTAKE_PATTERN ...]

`grading_styles.txt` holds the programs. Calls in capitals, such as `ERROR(prediction, y)`, mark
where a mistake can be made, and `MISTAKE("name")` is true only in the version with that mistake.
A program that has no such site for a mistake has no version with it.
"""

import ast
import contextlib
import io
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from slopewise.grading.grader import grade_submission
from slopewise.grading.task import GradingTable, GradingTask

CORRECT_MARKERS = {"ERROR": "({0}) - ({1})", "ROW_ERROR": "({0}) - ({1})", "SQUARE": "({0}) ** 2"}
"""The correct text of each marker. Any other is its first argument."""


def _format_mask(first, others, of="{0}"):
    """Return the text of an array shaped like `of`, whose first element differs from the rest."""
    return f"np.where(np.arange(np.size({of})) == 0, {first}, {others}).reshape(np.shape({of}))"


def _build_error_mistake(text):
    return {"ERROR": text, "ROW_ERROR": text}


def _build_gradient_mistake(text):
    return dict.fromkeys(["GRADIENT", "WEIGHT_GRADIENT", "BIAS_GRADIENT"], text)


def _build_intercept_mistake(factor):
    vector = f"np.multiply({{0}}, {_format_mask(factor, 1)})"
    return {"GRADIENT": vector, "BIAS_GRADIENT": f"{factor} * ({{0}})"}


def _build_row_mistake(comparison, row_slice):
    error = "({0}) - ({1})"
    mask = f"(np.arange(np.size({error})) {comparison}).reshape(np.shape({error}))"
    return {"ERROR": f"np.multiply({error}, {mask})", "ROWS": f"({{0}})[{row_slice}]"}


MISTAKES = {
    "target_added": _build_error_mistake("({0}) + ({1})"),
    "error_reversed": _build_error_mistake("({1}) - ({0})"),
    "absolute_error": _build_error_mistake("abs(({0}) - ({1}))"),
    "broadcast": {
        "ERROR": "np.subtract.outer(np.ravel({0}), np.ravel({1})).mean(1).reshape(np.shape({0}))"
    },
    "first_row_skipped": _build_row_mistake("> 0", "1:"),
    "last_row_skipped": _build_row_mistake("< np.size({1}) - 1", ":-1"),
    "last_row_only": _build_row_mistake("== np.size({1}) - 1", "-1:"),
    "intercept_missing": {"BIAS": "0", "THETA": f"np.multiply({{0}}, {_format_mask(0, 1)})"},
    "feature_missing": {"FEATURE": "({0}) * 0 + 1"},
    "half_gradient": _build_gradient_mistake("({0}) / 2"),
    "intercept_frozen": _build_intercept_mistake(0),
    "intercept_sign": _build_intercept_mistake(-1),
    "intercept_factor": _build_intercept_mistake(0.5),
    "uphill": {"STEP": "-({0})"},
    "square_missing": {"SQUARE": "{0}"},
    "one_step_too_few": {"STEPS": "range(1, {0})"},
    "initial_theta_returned": {"RESULT": "{1}"},
    "target_in_features": {"FEATURES": "np.column_stack([{0}, {1}])"},
    **{name: {} for name in ("sequential", "accumulated", "swapped", "ridge", "shuffle")},
}
CORRECT_MARKERS["STEPS"] = "range({0})"


class Program(NamedTuple):
    style: str
    mistake: str
    """A key of `MISTAKES`, or "" for the correct program."""
    source: str


class _MarkerExpander(ast.NodeTransformer):
    """Replaces each marker with its correct text, or with that of `mistake`."""

    def __init__(self, mistake):
        self.mistake = mistake

    def visit_Call(self, node):
        self.generic_visit(node)
        name = getattr(node.func, "id", "")
        if not (name.isupper() and len(name) > 2 and node.args):
            return node
        if name == "MISTAKE":
            return ast.Constant(node.args[0].value == self.mistake)
        text = MISTAKES.get(self.mistake, {}).get(name) or CORRECT_MARKERS.get(name, "{0}")
        return ast.parse(text.format(*map(ast.unparse, node.args)), mode="eval").body

    def visit_If(self, node):
        self.generic_visit(node)
        if isinstance(node.test, ast.Constant):
            return node.body if node.test.value else node.orelse
        return node

    visit_IfExp = visit_If


def build_programs():
    """Return each style's correct program, followed by its versions with one mistake."""
    text = Path(__file__).with_name("grading_styles.txt").read_text("utf-8")
    programs = []
    for heading, template in re.findall(r"(?ms)^=== ([^\n]+)\n(.*?)(?=^===|\Z)", text):
        # A mistake that leaves the descent unchanged, such as a factor under Adam, is none.
        style, _, harmless = heading.partition(" | harmless: ")
        sources = {
            mistake: ast.unparse(_MarkerExpander(mistake).visit(ast.parse(template)))
            for mistake in ["", *MISTAKES]
            if mistake not in harmless.split()
        }
        for mistake, source in sources.items():
            if not mistake or source != sources[""]:
                programs.append(Program(style, mistake, source))
    return programs


def build_task(feature_count):
    """Return a task on a synthetic table with `feature_count` features."""
    rng = np.random.default_rng(feature_count)
    x = rng.uniform(0, 5, (90, feature_count))
    rows = np.column_stack([x, 3 + x.sum(axis=1) + rng.normal(size=90)])
    return GradingTask(GradingTable([*"abcdef"[:feature_count], "y"], rows.tolist(), []))


def grade_program(program, feature_count):
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        path = Path(directory, "lab.py")
        path.write_text(program.source, "utf-8")
        return grade_submission(path, build_task(feature_count))


def classify_grade(program, grade):
    """Return "true", "false" or "undecided"."""
    if grade.status in ("partial", "unchecked"):
        return "undecided"
    return "true" if (grade.status == "wrong") == bool(program.mistake) else "false"


def main(patterns):
    os.environ["MPLBACKEND"] = "Agg"
    counts = {"correct": Counter(), "with a mistake": Counter()}
    for index, program in enumerate(build_programs()):
        name = f"{program.style}/{program.mistake}"
        if not all(re.search(pattern, name) for pattern in patterns):
            continue
        # A correct program is graded with both tables, and the others with each in turn.
        for feature_count in [1 + index % 2] if program.mistake else [1, 2]:
            grade = grade_program(program, feature_count)
            outcome = classify_grade(program, grade)
            counts["with a mistake" if program.mistake else "correct"][outcome] += 1
            if outcome != "true":
                print(f"{outcome}: {name}, {feature_count}: {grade.message}", file=sys.stderr)
    print("| Programs | True | Undecided | False |\n|---|---|---|---|")
    for kind, count in counts.items():
        print(f"| {kind} | {count['true']} | {count['undecided']} | {count['false']} |")


if __name__ == "__main__":
    main(sys.argv[1:])
