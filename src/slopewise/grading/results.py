"""Checks of what a descent produces besides its steps: its result, and the loss that it reports."""

import ast
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from slopewise.descent.textbook import take_step
from slopewise.grading.bindings import get_path_hint, iter_data_bindings
from slopewise.grading.known_errors import (
    LOSS_VARIANTS,
    KnownErrorMatch,
    compute_half_rss,
    compute_half_rss_gradient,
    find_loss_formulas,
    match_known_error,
)
from slopewise.grading.loop_matching import LoopMatch
from slopewise.grading.name_hints import get_function_hints, get_variable_hint
from slopewise.grading.source import Block
from slopewise.grading.tracing import Call, Recording
from slopewise.grading.variables import (
    GLOBALS_KEY,
    extract_flat_arrays,
    get_variable_name,
    take_snapshot,
)
from slopewise.grading.verdicts import Verdict
from slopewise.i18n import _

_SOLVER_NAMES = {"lstsq", "inv", "pinv", "solve", "polyfit", "LinearRegression", "OLS", "I"}


def check_result(match: LoopMatch) -> Verdict | None:
    """Return a verdict unless the loop's function passes its last θ to the caller."""
    root = match.recording.outermost
    function, result = root.call.block, root.return_value
    paths = [path for path in match.layout.paths if path in root.final]
    if function is None or (result is None and not function.parameters):
        return None
    arrays = [*extract_flat_arrays(result), *take_snapshot({"": result}).values()]
    numbers = np.nan_to_num(np.concatenate([[], *(array.ravel() for array in arrays)]))

    def is_returned(values: Any) -> bool:
        return bool(np.isin(np.nan_to_num(values), numbers).all())

    def is_visible(path: Any) -> bool:
        is_shared = path[0] in (GLOBALS_KEY, *root.shared_names)
        return is_shared or is_returned(root.final[path])

    if paths and all(map(is_visible, paths)):
        return _check_unpacking(function)
    if (
        is_returned(match.steps.before[0][not match.steps.has_intercept :])
        and not (is_returned(match.steps.after[0]) or len(numbers) < len(match.steps.after[0]))
        and not any(map(is_visible, paths))
    ):
        cause = _("It returns the initial θ, not the last one.", code="initial_theta_returned")
        return Verdict.from_error("loop", cause)
    message = _(
        "The loop takes the right steps, but {function} does not return its last θ, so the "
        "result was not checked.",
        code="result_not_checked",
        function=function.label,
    )
    return Verdict("loop", "partial", message)


def _check_unpacking(function: Block) -> Verdict | None:
    """Return a verdict if a caller names the intercept at another index than `function` does."""

    def find_bias_indices(node: Any) -> set[int]:
        names = map(ast.unparse, getattr(node, "elts", []))
        return {index for index, name in enumerate(names) if get_variable_hint(name) == "bias"}

    returns = (node.value for node in function.nodes if isinstance(node, ast.Return))
    returned = {index for value in returns for index in find_bias_indices(value)}
    for node in (node for tree in function.program.trees for node in ast.walk(tree)):
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            is_caller = ast.unparse(node.value.func).rpartition(".")[2] == function.name
            unpacked = find_bias_indices(node.targets[0])
            if is_caller and returned and unpacked and returned.isdisjoint(unpacked):
                message = _(
                    "The loop takes the right steps, but its caller seems to unpack the intercept "
                    "and the weights in another order.",
                    code="result_not_checked",
                )
                return Verdict("loop", "partial", message)
    return None


def check_inline_loss(match: LoopMatch) -> tuple[list[str], Verdict | None]:
    """Return the formulas of a loss that the loop computes itself, and any problem with it."""
    recording, steps = match.recording, match.steps
    if any("loss" in block.hints for block in recording.blocks_run):
        return [], None
    row_count, problem = len(steps.batches[0][1]), None
    for name, values in _iter_loss_series(recording, len(steps.before)):
        for thetas in steps.before, steps.after:
            found = _match_loss_values(values, thetas, steps.batches)
            if found and found.cause and row_count > 1:  # one row's "loss" may be its error
                problem = Verdict.from_error("loss", found.cause)
            elif (
                found
                and not found.cause
                and (formulas := find_loss_formulas(found.factor, row_count))
            ):
                return formulas, None
        message = _(
            "`{name}` was not recognised as a squared loss.", code="not_recognized", name=name
        )
        problem = problem or Verdict("loss", "partial", message)
    return [], problem


def _match_loss_values(
    values: list[Any], thetas: Any, batches: Sequence[tuple[Any, Any]]
) -> KnownErrorMatch | None:
    """Identify a loss on all rows, or on each batch, whether or not it is added to a total."""
    x, y = batches[0]
    if all(np.array_equal(y, batch_y) for _x, batch_y in batches):
        return match_known_error(
            [after for _before, after in values], list(thetas), x, y, is_loss=True
        )
    count = next((index for index, batch in enumerate(batches) if len(batch[1]) != len(y)), None)
    before, after = np.array(values)[:count].T
    for (error, function), observed in product(
        [(None, compute_half_rss), *LOSS_VARIANTS], [after, after - before]
    ):
        expected = np.array(
            [function(theta, *batch) for theta, batch in zip(thetas[:count], batches, strict=False)]
        )
        factor = observed[0] / expected[0]
        if (
            factor
            and len(observed) > 1
            and np.allclose(observed, factor * expected, rtol=1e-3, atol=0)
        ):
            return KnownErrorMatch(error.message if error else "", factor, 0.0)
    return None


def _iter_loss_series(recording: Recording, step_count: int) -> Iterator[tuple[str, list[Any]]]:
    """Yield each variable named like a loss, with the one number of it that each step changes.

    Each number is given before and after its step. One that is new or appended was 0.
    """
    for path in recording.steps[0].after:
        if "loss" not in get_function_hints(name := get_variable_name(path)):
            continue
        values: list[Any] = []
        for step in recording.steps[:step_count]:
            after = step.after.get(path, np.zeros(0)).ravel()
            before = np.append(step.before.get(path, []), np.zeros(len(after)))[: len(after)]
            values += zip(before[after != before], after[after != before], strict=True)
        if len(values) == step_count:
            yield name, values


def diagnose_result(call: Call, result: object, recordings: list[Recording]) -> str:
    """Return the mistake that `result` of `call` shows, or "". No loop's steps were matched."""
    function = call.block
    assert function
    snapshot = take_snapshot(call.variables)
    outputs = extract_flat_arrays(result)
    if any(_returns_in_first_iteration(recording) for recording in recordings):
        return _(
            "It returns during its first iteration. Check the indentation of `return`.",
            code="returns_inside_loop",
        )
    if "descent" not in function.hints:
        return ""
    has_update = bool(function.reachable_updates)
    numbers = np.concatenate([[], *outputs])
    if any(_SOLVER_NAMES & block.names for block in function.reachable_blocks) and not has_update:
        for data in iter_data_bindings([snapshot], snapshot):
            weights = np.linalg.lstsq(*data.read_data(snapshot))[0][1:]
            if np.isclose(weights[:, None], numbers).any(axis=1).all():
                return _(
                    "It returns the least-squares solution without a descent, from a closed form "
                    "or a library.",
                    code="no_descent",
                )
    initial = [
        value.ravel()
        for path, value in snapshot.items()
        if len(path) == 1 and get_path_hint(path) == "theta"
    ]
    has_steps = "steps" in map(get_variable_hint, function.parameters)
    if (
        has_steps
        and not has_update
        and initial
        and outputs
        and np.array_equal(initial[0], outputs[0])
    ):
        return _("The θ that it returns never changes.", code="theta_unchanged")
    return (
        _compare_declared_result(call.variables, outputs) if function.has_declared_signature else ""
    )


def _compare_declared_result(arguments: dict[str, Any], outputs: list[Any]) -> str:
    """Return how the `outputs` of the starter file's loop differ from batch descent, or ""."""
    if not outputs:
        return _(
            "It returns no number, as a template does until it is filled in.",
            code="no_return_value",
        )
    theta, x, y = arguments["theta"], arguments["X"], arguments["y"]
    for _step in range(arguments["step_count"]):
        theta = take_step(
            theta, compute_half_rss_gradient(theta, x, y) / len(y), arguments["learning_rate"]
        )
    if np.isclose(theta[:, None], np.concatenate(outputs)).any(axis=1).all():
        return ""
    return _(
        "After {count} steps it does not return the θ of batch gradient descent on Σ(ŷ − y)² / 2n.",
        code="unexplained_mismatch",
        count=arguments["step_count"],
    )


def diagnose_recording(recording: Recording) -> str:
    """Return a mistake in the shapes of an observed loop whose steps were not matched, or ""."""
    first, last = recording.steps[0].before, recording.steps[-1].after
    row_counts = {value.size for path, value in first.items() if get_path_hint(path) == "y"}
    for path, value in first.items():
        sizes = {step.after[path].size for step in recording.steps if path in step.after}
        if get_path_hint(path) in ("theta", "bias") and len(sizes) == 1 and path in last:
            size = sizes.pop()
            if value.size < size and any(
                count > 4 and size == value.size * count for count in row_counts
            ):
                return _(
                    "θ grows from shape {before} to {after}, because arrays of different shapes "
                    "broadcast or a sum over the rows is missing.",
                    code="theta_shape_changed",
                    before=value.shape,
                    after=last[path].shape,
                )
    return ""


def _returns_in_first_iteration(recording: Recording) -> bool:
    """Return whether the loop updated θ and then reached an unconditional `return`."""
    has_return = any(isinstance(statement, ast.Return) for statement in recording.loop.node.body)
    return has_return and len(recording.steps) == 1 and bool(recording.updates)
