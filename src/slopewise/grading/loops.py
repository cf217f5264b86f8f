"""Grading of a training loop: its steps on its own data and on ours, its rate and its result."""

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from types import FrameType
from typing import NamedTuple

import numpy as np

from slopewise.grading.bindings import (
    DataBinding,
    get_path_hint,
    iter_data_bindings,
    replace_columns,
)
from slopewise.grading.execution import Submission
from slopewise.grading.known_errors import (
    KnownError,
    find_loss_formulas,
    is_relatively_close,
)
from slopewise.grading.loop_matching import MIN_STEP_COUNT, LoopMatch, LoopMatcher
from slopewise.grading.name_hints import get_variable_hint
from slopewise.grading.results import check_inline_loss, check_result
from slopewise.grading.source import Block
from slopewise.grading.tracing import RECORDED_STEP_COUNT, Interrupted, Recording, Trace, read_frame
from slopewise.grading.update_matching import ADAPTIVE_RULES, UpdateMatch
from slopewise.grading.variables import (
    GLOBALS_KEY,
    replace_value,
    take_snapshot,
)
from slopewise.grading.verdicts import Verdict
from slopewise.i18n import N_, _
from slopewise.linalg.arrays import FloatArray
from slopewise.text import format_count

_RULE_LABELS = {
    "plain": N_("gradient descent"),
    "ridge": N_("gradient descent with a ridge term"),
    "schedule": N_("gradient descent with a changing rate"),
    "momentum": N_("gradient descent with momentum"),
    "nesterov": N_("gradient descent with Nesterov momentum"),
    "adam": N_("Adam"),
    "rmsprop": N_("`RMSprop`"),
    "adagrad": N_("`Adagrad`"),
}


class GradedLoop(NamedTuple):
    """A verdict, with what other components are compared with."""

    verdict: Verdict
    match: LoopMatch
    formulas: list[str]
    """The losses of which the steps are the rate times the gradient. Empty if any could be."""
    factor: float
    """The step, as a multiple of the rate times the gradient of Σ(ŷ − y)² / 2n."""
    loss_formulas: list[str]
    """The losses that the loop itself computes."""
    loss_problem: Verdict | None
    dataset: DataBinding | None


def grade_loop(submission: Submission, match: LoopMatch, is_own_run: bool) -> GradedLoop:
    """Grade the loop of `match`. The first problem decides, and mistakes are sought first."""
    matcher = LoopMatcher(match.recording)
    dataset, is_mismatched = _find_dataset(matcher, match)
    loss_formulas, loss_problem = check_inline_loss(match)
    rates = _list_rates(matcher)
    row_count = len(match.steps.batches[0][1])
    formulas, factor, rate_problem = check_step_size(match.update, rates, row_count)
    problems = [_check_known_error(match.update, rates), rate_problem]
    if is_mismatched:
        cause = _(
            "X and y are shuffled separately, so a row gets another row's target.",
            code="rows_mismatched",
        )
        problems.append(Verdict.from_error("loop", cause))
    if dataset and not match.update.error:
        x, y = dataset.read_data(matcher.entry)
        problems += [_check_target_among_features(x, y), _check_row_coverage(match, y)]
        problems.append(_check_on_other_data(submission, match, dataset, rates))
    problems += [_check_step_count(match), check_result(match), _check_intercept(match)]
    found = sorted(filter(None, problems), key=lambda problem: problem.status != "wrong")
    message = _("The loop takes the right steps.", code="correct")
    if is_own_run and not submission.has_served_table and dataset and _has_diverged(match, dataset):
        message = _(
            "The loop takes the right steps, but they diverge: lower its learning rate.",
            code="correct",
        )
    understood = _(
        "The loop at {location} is {rule}, on {row_count} at each step.",
        location=match.recording.loop.location,
        rule=_(_RULE_LABELS[match.update.rule]),
        row_count=format_count(row_count, "row"),
    )
    verdict = (found or [Verdict("loop", "right", message)])[0]._replace(understood=understood)
    return GradedLoop(verdict, match, formulas, factor, loss_formulas, loss_problem, dataset)


def check_step_size(
    update: UpdateMatch, rates: list[float], row_count: int
) -> tuple[list[str], float, Verdict | None]:
    """Return the `formulas` and `factor` of a `GradedLoop`, and any problem with them."""
    sizes = [update.step_size, update.step_size / (1 - update.momentum)]
    factors = [size / rate for size in sizes for rate in rates]
    factor = factors[0] * row_count if factors else np.nan
    if update.step_size < 0:
        cause = _("The sign is flipped: it steps uphill, not downhill.", code="sign_flipped")
        return [], factor, Verdict.from_error("loop", cause)
    if update.rule in ADAPTIVE_RULES:
        if any(is_relatively_close(value, 1, 1e-3) for value in factors):
            return [], factor, None
    elif formulas := [item for value in factors for item in find_loss_formulas(value, row_count)]:
        return formulas, factor, None
    for value, mistake in (
        (value * row_count, item) for value in factors for item in (0.5, 1 / row_count)
    ):
        if row_count > 1 and is_relatively_close(value, mistake, 1e-3):
            cause = _(
                "Each step is {factor:.4g} times the learning rate times the gradient of "
                "Σ(ŷ − y)² / 2n.",
                code="step_factor",
                factor=mistake,
            )
            return [], value, Verdict.from_error("loop", cause)
    message = _(
        "The loop steps in the right direction, but its step size could not be derived from a "
        "learning rate.",
        code="rate_not_identified",
    )
    return [], factor, Verdict("loop", "partial", message)


def replay_loop(
    submission: Submission,
    recording: Recording,
    on_iteration: Callable[[Block, FrameType], None],
    trace: Trace,
) -> None:
    """Run the call of `recording` again into `trace`, until it ends, fails or is interrupted."""
    trace.on_iteration = on_iteration
    with (
        suppress(Exception, SystemExit, Interrupted),
        submission.tracer.start_trace(trace),
        submission.limit_time(),
    ):
        recording.call.invoke()


def _list_rates(matcher: LoopMatcher) -> list[float]:
    """Return the variables named like a rate or, if there are none, every number that could be."""
    named = [value for path, value in matcher.scalars.items() if get_path_hint(path) == "rate"]
    numbers = [*matcher.scalars.values(), *matcher.recording.loop.reachable_constants]
    rates = named or [value for value in numbers if value < 1]
    return [rate for rate in dict.fromkeys(rates) if rate > 0]


def _check_known_error(update: UpdateMatch, rates: list[float]) -> Verdict | None:
    """Return the verdict for `update.error`, unless one of `rates` is twice another."""
    has_two_rates = any(is_relatively_close(2 * one, other) for one in rates for other in rates)
    if update.error is KnownError.INTERCEPT_FACTOR and has_two_rates:
        message = _("The intercept may have its own learning rate.", code="rate_not_identified")
        return Verdict("loop", "partial", message)
    return update.error and Verdict.from_error("loop", update.error.message)


def _find_dataset(matcher: LoopMatcher, match: LoopMatch) -> tuple[DataBinding | None, bool]:
    """Return the data from before the loop that holds its rows, and whether it mispairs them."""
    rows = np.vstack([np.column_stack(batch) for batch in match.steps.batches])[:200]
    own = [match.data] if match.data.paths <= matcher.entry.keys() else []
    is_mismatched = False
    for data in chain(own, iter_data_bindings([matcher.entry], matcher.entry)):
        if data.feature_count == match.data.feature_count:
            x, y = data.read_data(matcher.entry)
            if np.isin(rows[:, -1], y).all() and _contains_rows(x, rows[:, :-1]):
                if _contains_rows(np.column_stack([x, y]), rows):
                    return data, False
                is_mismatched = True
    return None, is_mismatched


def _contains_rows(table: FloatArray, rows: FloatArray) -> bool:
    return {*map(tuple, rows.tolist())} <= {*map(tuple, table.tolist())}


def _check_target_among_features(x: FloatArray, y: FloatArray) -> Verdict | None:
    """Return a verdict if one feature is the target, in data that no formula generated."""

    def is_polynomial(of: FloatArray, values: FloatArray, degree: int) -> bool:
        basis = np.vander((of - of.mean()) / (of.std() or 1), degree + 1)
        residuals = values - basis @ np.linalg.lstsq(basis, values)[0]
        return bool(abs(residuals).max() < 1e-5 * values.std())

    if len(y) < 8 or not np.isfinite(x).all():
        return None
    others = [column for column in x.T[1:] if not is_polynomial(column, y, 1)]
    if len(others) in (0, x.shape[1] - 1) or any(
        is_polynomial(column, y, 4) or is_polynomial(y, column, 4) for column in others
    ):
        return None
    cause = _(
        "The target is among the features, so the model predicts y from y. Remove that column "
        "from X.",
        code="target_in_features",
    )
    return Verdict.from_error("loop", cause)


def _check_on_other_data(
    submission: Submission, match: LoopMatch, dataset: DataBinding, rates: list[float]
) -> Verdict | None:
    """Replay the loop on features that are not centered, with errors of both signs.

    The learner's own data can hide a mistake, as positive errors hide `abs`.
    """
    recording = match.recording
    root_loop = recording.outermost.loop

    def replace_data(block: Block, frame: FrameType) -> None:
        if block is not root_loop or any(item.loop is block for item in trace.recordings):
            return
        variables = read_frame(block, frame)
        snapshot = take_snapshot(variables)
        x, y = dataset.read_data(snapshot)
        old = np.column_stack([x[:, 1:], y])
        noise = np.random.default_rng(0).normal(size=old.size).reshape(old.shape)
        scales = np.asarray(np.sqrt(np.square(old).mean(axis=0)))
        x[:, 1:] = scales[:-1] * (0.6 + 0.6 * noise[:, :-1])
        errors = scales[-1] * (np.resize([1.0, -0.6], len(y)) + 0.2 * noise[:, -1])
        new = np.column_stack([x[:, 1:], x @ match.steps.before[0] + errors])
        for path, array in replace_columns(snapshot, old, new).items():
            replace_value(variables, path, array)
        frame.f_globals.update(variables.pop(GLOBALS_KEY))
        frame.f_locals.update(variables)

    def find_replay() -> Recording | None:
        return next((item for item in trace.recordings if item.loop is recording.loop), None)

    def stop_when_recorded(_block: Block, _frame: FrameType) -> None:
        if (replay := find_replay()) and len(replay.steps) == RECORDED_STEP_COUNT:
            raise Interrupted

    trace = Trace(on_loop_entry=replace_data)
    replay_loop(submission, recording, stop_when_recorded, trace)
    if (replay := find_replay()) and len(replay.steps) >= MIN_STEP_COUNT:
        matcher = LoopMatcher(replay)
        if (
            other := matcher.find_correct_match(match.steps.has_intercept)
            or matcher.find_error_match()
        ):
            return _check_known_error(other.update, rates)
    message = _(
        "The loop takes the right steps on its data, but that could not be confirmed on other "
        "data.",
        code="not_confirmed",
    )
    return Verdict("loop", "partial", message)


def _check_step_count(match: LoopMatch) -> Verdict | None:
    """Return a verdict if the loop runs over `range(1, n)`, where n is named as a step count."""
    root = match.recording.outermost
    found = re.fullmatch(
        r"range\(1, (\w+\.)?(\w+)\)", ast.unparse(getattr(root.loop.node, "iter", ast.Pass()))
    )
    if not (found and get_variable_hint(found[2]) == "steps"):
        return None
    cause = _(
        "It takes one step fewer than it is asked to, as by range(1, n).", code="one_step_too_few"
    )
    if found[1] or (root.call.block and found[2] in root.call.block.parameters):
        return Verdict.from_error("loop", cause)
    message = _(
        "The loop takes the right steps, but one fewer than `{name}`, which may not be meant.",
        code="one_step_too_few",
        name=found[2],
    )
    return Verdict("loop", "partial", message)


def _check_row_coverage(match: LoopMatch, y: FloatArray) -> Verdict | None:
    """Return a verdict if the steps repeat one batch, or skip the first or last row of `y`."""
    first_y = match.steps.batches[0][1]
    is_repeated = all(np.array_equal(first_y, batch_y) for _x, batch_y in match.steps.batches)
    if is_repeated and len(first_y) < len(y):
        message = _(
            "The loop takes the right steps, but each recorded step uses the same {count} of "
            "{row_count} rows.",
            code="rows_unused",
            count=len(first_y),
            row_count=len(y),
        )
        return Verdict("loop", "partial", message)
    count = match.recording.iteration_count
    targets = np.concatenate([batch_y for _x, batch_y in match.steps.batches[:count]])
    if count == len(y) - 1 and len(first_y) == 1:
        for start, error in (1, KnownError.FIRST_ROW_SKIPPED), (0, KnownError.LAST_ROW_SKIPPED):
            if np.array_equal(targets, y[start : start + len(targets)]):
                return Verdict.from_error("loop", error.message)
    return None


def _check_intercept(match: LoopMatch) -> Verdict | None:
    if match.steps.has_intercept:
        return None
    message = _(
        "The loop takes the right steps for the weights, but no intercept was found to check.",
        code="no_intercept",
    )
    return Verdict("loop", "partial", message)


def _has_diverged(match: LoopMatch, dataset: DataBinding) -> bool:
    """Return whether the loop ends with over twice the loss that it began with."""
    root = match.recording.outermost
    if not set(match.layout.paths) <= set(root.final):
        return False
    x, y = dataset.read_data(root.entry)
    thetas = match.steps.before[0], match.layout.read_theta(root.final)
    initial, final = (np.square(x @ theta - y).sum() for theta in thetas)
    return not final <= 2 * initial
