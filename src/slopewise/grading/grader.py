"""Grading of one submission: the verdicts on what was checked, and the naming of what was not."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from slopewise.diagnostics.gradient_check import check_gradient_numerically
from slopewise.grading.consistency import iter_consistent_verdicts, select_evaluations
from slopewise.grading.evidence import Evidence
from slopewise.grading.execution import Submission
from slopewise.grading.runs import record_gradient_run, record_loop_run
from slopewise.grading.source import Block
from slopewise.grading.task import GradingTask
from slopewise.grading.tracing import Interrupted
from slopewise.grading.verdicts import COMPONENT_LABELS, Grade, Verdict, build_missing_verdict
from slopewise.i18n import N_, _
from slopewise.text import format_list, join_sentences


def grade_submission(path: Path, task: GradingTask) -> Grade:
    """Grade the file at `path`, running it in this process and the working directory.

    A table that stands in for the learner's file may have another width. If that could explain the
    grade, the file is graded again.
    """
    grade, has_served_table = _grade_once(path, task)
    if has_served_table and grade.codes.get("loop") == "target_in_features":
        retry, _has_served = _grade_once(path, task._replace(table=task.table.add_features()))
        return retry if retry.parts.get("loop") in ("right", "partial") else grade
    if has_served_table and grade.status in ("partial", "unchecked") and task.table.names[2:]:
        retry, _has_served = _grade_once(
            path, task._replace(table=task.table.select_first_feature())
        )
        return retry if retry.status in ("right", "wrong") else grade
    return grade


def _grade_once(path: Path, task: GradingTask) -> tuple[Grade, bool]:
    """Return the grade of the file at `path`, and whether the table stood in for a data file."""
    try:
        submission = Submission(path, task)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        message = _(
            "It is not a Python file or notebook that can be read: {error}.",
            code="unreadable_submission",
            error=error,
        )
        return Grade.from_failure(message), False
    with submission.prepare_environment(), warnings.catch_warnings(action="ignore"):
        submission.run_top_level()
        evidence = Evidence(submission, task.table)
        evidence.collect()
        verdicts = [*iter_consistent_verdicts(evidence), *evidence.verdicts]
        verdicts += _iter_unchecked_verdicts(evidence)
        verdicts += _list_missing_verdicts(submission, verdicts, task.required_components)
        grade = _add_central_differences(Grade.from_verdicts(verdicts), evidence)
        grade = _add_run(grade, evidence) if task.needs_run else grade
    return grade, submission.has_served_table


def _iter_unchecked_verdicts(evidence: Evidence) -> Iterator[Verdict]:
    """Yield verdicts that name all training code that was not checked, and say why."""
    submission = evidence.submission
    groups: dict[tuple[str, str], list[str]] = {}
    for block, component in _find_unchecked_blocks(evidence).items():
        groups.setdefault((component, _explain_unchecked(evidence, block)), []).append(block.label)
    for (component, reason), labels in groups.items():
        heading = _("Not checked: {names}.", names=format_list(labels))
        yield Verdict(component, "unchecked", join_sentences([heading, reason]))
    for error in submission.failures:
        source = submission.program.sources.get(getattr(error, "filename", ""), "")
        if isinstance(error, SyntaxError) and re.search(r"\b(def|for|while) ", source):
            yield Verdict("submission", "unchecked", submission.describe_error(error))


def _find_unchecked_blocks(evidence: Evidence) -> dict[Block, str]:
    """Return each loss, gradient or descent that has no verdict, with its component."""
    program, checked = evidence.submission.program, evidence.checked_blocks
    evaluated = [
        block for name in COMPONENT_LABELS for block, _item in select_evaluations(evidence, name)
    ]
    helpers = {helper for block in evaluated for helper in block.reachable_blocks}
    failed = {verdict.component for verdict in evidence.verdicts}
    unchecked = {}
    for block in program.functions:
        if block.reachable_updates or block in helpers:
            continue
        if block.is_named_as_descent and block not in checked:
            unchecked[block] = "loop"
        elif block.component and block.has_result and block.component not in failed:
            # A loop's steps test each function that it calls, except a loss that it only reports.
            sizes = evidence.functions[block].output_sizes if block in evidence.functions else {1}
            is_reported = block.component == "loss" and sizes <= {0, 1}
            if block not in checked or is_reported:
                unchecked[block] = block.component
    for update in program.updates:
        if update not in checked:
            # Name the innermost function or, at the top level, the loop that holds it.
            holders = [
                block
                for block in program.blocks
                if update.node in block.nodes and block not in checked
            ]
            functions = [block for block in holders if block.is_function]
            unchecked[functions[-1] if functions else holders[0]] = "loop"
    return unchecked


def _explain_unchecked(evidence: Evidence, block: Block) -> str:
    """Return why `block` has no verdict."""
    submission = evidence.submission
    errors, failures = evidence.errors.get(block, []), submission.failures
    is_observed = not evidence.observed_blocks.isdisjoint({block, *block.reachable_updates})
    if not is_observed:
        # A failed import or statement is a likelier cause than the guess.
        is_undefined = any(isinstance(error, NameError) for error in errors)
        if errors and not (failures and (is_undefined or isinstance(failures[0], ImportError))):
            # The call that got furthest is the likeliest to have had the intended shapes.
            error = max(errors, key=lambda error: submission.find_frames(error)[:1])
            reason = _("It failed under every call that the checker guessed.")
            return join_sentences([reason, submission.describe_error(error)])
        if failures:
            return submission.describe_error(failures[0])
    template = N_(
        "It did not run, or neither correct code nor a known mistake reproduces its numbers."
    )
    if is_observed:
        template = N_("Neither correct code nor a known mistake reproduces its numbers.")
    return _(template, code="not_recognized")


def _list_missing_verdicts(
    submission: Submission, verdicts: list[Verdict], required_components: tuple[str, ...]
) -> list[Verdict]:
    """Return a verdict for each absent required component, or one if too little was found."""
    found = {verdict.component for verdict in verdicts}
    if "submission" in found:  # the code that could not be parsed may have any component
        return []
    if required_components:
        return [build_missing_verdict(name) for name in required_components if name not in found]
    if "loop" in found or found >= {"loss", "gradient"}:
        return []
    component = "gradient" if "loss" in found else "loss"
    message = _(
        "No {component} and no descent loop was found. Define loss(theta, X, y) and "
        "gradient(theta, X, y).",
        code="gradient_not_found" if component == "gradient" else "loss_not_found",
        component=_(COMPONENT_LABELS[component]),
    )
    reasons = map(submission.describe_error, submission.failures[:1])
    return [Verdict("submission", "unchecked", join_sentences([*reasons, message]))]


def _add_central_differences(grade: Grade, evidence: Evidence) -> Grade:
    """Return `grade` with the comparison of its first gradient and loss, if they share data."""
    pairs = zip(
        *(select_evaluations(evidence, name) for name in ("loss", "gradient")), strict=False
    )
    for (_loss_block, loss), (_gradient_block, gradient) in pairs:
        with suppress(Exception, SystemExit, Interrupted), evidence.submission.limit_time():
            if (loss.probe.x == gradient.probe.x).all():
                theta = gradient.probe.points[0]
                check = check_gradient_numerically(
                    loss.compute_output, gradient.compute_output, theta
                )
                return replace(
                    grade,
                    relative_error=check.relative_error,
                    analytic=check.analytic.ravel().tolist(),
                    numeric=check.numeric.tolist(),
                )
    return grade


def _add_run(grade: Grade, evidence: Evidence) -> Grade:
    """Return `grade` with the run of its first loop or, failing that, of its first gradient."""
    with suppress(Exception, SystemExit):
        if evidence.loops:
            return replace(grade, run=record_loop_run(evidence.submission, evidence.loops[0]))
        for _block, gradient in select_evaluations(evidence, "gradient"):
            return replace(grade, run=record_gradient_run(gradient))
    return grade
