"""Grading of a function as a loss, a gradient or a single step."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from slopewise.diagnostics.gradient_check import explain_constant_factor
from slopewise.grading.bindings import get_path_hint
from slopewise.grading.function_matching import Probe, iter_probes, iter_readings
from slopewise.grading.known_errors import (
    KnownError,
    KnownErrorMatch,
    build_rescaled_matrices,
    compute_half_rss,
    compute_half_rss_gradient,
    find_loss_formulas,
    is_relatively_close,
    match_known_error,
)
from slopewise.grading.loops import check_step_size
from slopewise.grading.source import Block
from slopewise.grading.task import GradingTable
from slopewise.grading.tracing import Call
from slopewise.grading.update_matching import RecordedSteps
from slopewise.grading.variables import extract_flat_arrays
from slopewise.grading.verdicts import COMPONENT_LABELS, Verdict, get_message_code
from slopewise.i18n import N_, _
from slopewise.linalg.arrays import FloatArray
from slopewise.text import format_list

type _OutputReader = Callable[[list[FloatArray]], FloatArray]

_MAX_EVALUATED_CALLS = 16
_CORRECT, _KNOWN_ERROR, _NO_INTERCEPT, _UNEXPLAINED = range(4)
"""The ranks of an evaluation, best first."""
_NONLINEAR_PATTERN = re.compile(
    r"f?abs(olute)?|sign|exp|log\d*p?|sin|cos|tanh|sqrt|norm|std|max|where"
)
"""A function that uses one of these may correctly compute another loss, or transform its data."""


class Evaluation(NamedTuple):
    """The verdict on a function under one binding."""

    verdict: Verdict
    rank: int
    probe: Probe
    read_output: _OutputReader
    match: KnownErrorMatch | None = None

    @property
    def formulas(self) -> list[str]:
        """The losses that the function is, or is the gradient of, apart from any ridge term."""
        return find_loss_formulas(self.match.factor, len(self.probe.y)) if self.match else []

    def compute_output(self, theta: FloatArray) -> FloatArray:
        return self.read_output(self.probe.evaluate(theta))


class FunctionGrader:
    """Finds the best evaluation of `block` as each of `components`, over the calls it is given."""

    def __init__(self, block: Block, components: Iterable[str], table: GradingTable) -> None:
        self._block = block
        self._components = list(components)
        self._table = table
        self.evaluations: dict[str, Evaluation] = {}
        self.errors: list[BaseException] = []
        """The exceptions that the calls raised."""
        self.output_sizes: set[int] = set()
        """The count of numbers that each call returned."""
        self.has_binding = False

    def has_rank(self, rank: int) -> bool:
        return any(evaluation.rank <= rank for evaluation in self.evaluations.values())

    @property
    def is_decided(self) -> bool:
        return self.has_rank(_KNOWN_ERROR)

    def try_calls(self, calls: Iterable[Call]) -> None:
        """Evaluate each binding of each of `calls`, until one is correct."""
        run_count = 0
        for call in calls:
            if run_count == _MAX_EVALUATED_CALLS:
                return
            try:
                outputs = extract_flat_arrays(call.invoke())
            except (Exception, SystemExit) as error:
                self.errors.append(error)
                continue
            self.output_sizes.add(sum(map(len, outputs)))
            run_count += 1
            for has_intercept in True, False:
                for probe in iter_probes(call, self._table, has_intercept):
                    self.has_binding = True
                    self._try_probe(probe)
                    if self.has_rank(_CORRECT):
                        return

    def _try_probe(self, probe: Probe) -> None:
        """Keep each evaluation under `probe` that is better than the earlier ones."""
        evaluators = {
            "loss": _evaluate_loss,
            "gradient": _evaluate_gradient,
            "loop": _evaluate_step,
        }
        try:
            evaluations = [item for name in self._components for item in evaluators[name](probe)]
        except (Exception, SystemExit) as error:
            self.errors.append(error)
            return
        for evaluation in evaluations:
            component = evaluation.verdict.component
            if evaluation.rank == _CORRECT and not probe.has_intercept:
                message = _(
                    "{function} is right for the weights, but no intercept was found to check.",
                    code="no_intercept",
                    function=self._block.label,
                )
                verdict = Verdict(component, "partial", message)
                evaluation = evaluation._replace(verdict=verdict, rank=_NO_INTERCEPT)
            elif evaluation.rank != _CORRECT and not self._is_proof(evaluation):
                continue
            best = self.evaluations.get(component)
            if best is None or evaluation.rank < best.rank:
                understood = _describe_probe(self._block, component, probe)
                verdict = evaluation.verdict._replace(understood=understood)
                self.evaluations[component] = evaluation._replace(verdict=verdict)

    def _is_proof(self, evaluation: Evaluation) -> bool:
        """Return whether a mismatch shows a mistake, and not a wrong guess or an unrelated role."""
        component, probe = evaluation.verdict.component, evaluation.probe
        code = get_message_code(evaluation.verdict.message)
        if not probe.has_intercept or component not in (*self._block.hints, "loop"):
            return False
        if code == KnownError.INTERCEPT_MISSING.code and probe.layout:
            paths = probe.layout.paths  # an unused number need not be an intercept
            return len(paths) == 1 or get_path_hint(paths[0]) == "bias"
        is_convention_known = not probe.call.is_guessed or self._block.has_declared_signature
        if evaluation.rank == _UNEXPLAINED:
            is_template = code in ("no_return_value", "always_zero")
            names = (name for block in self._block.reachable_blocks for name in block.names)
            is_linear = not any(map(_NONLINEAR_PATTERN.fullmatch, names))
            is_comparable = self._block.has_declared_signature or (
                is_convention_known and is_linear
            )
            return (is_comparable or is_template) and not probe.spare_paths
        depends_on_shapes = str(code).startswith("broadcast")
        if code == "constant_factor" and evaluation.match:
            # It may divide by its own data's row count, but cannot rightly multiply by ours.
            multiple = abs(evaluation.match.factor) / len(probe.y)
            depends_on_shapes = not any(is_relatively_close(multiple, value) for value in (1, 2, 4))
        return is_convention_known or not depends_on_shapes


def _describe_probe(block: Block, component: str, probe: Probe) -> str:
    """Return the sentence that says how `block` was called."""
    template = N_("The {component} is {function}, given {shapes} by the checker.")
    if not probe.call.is_guessed:
        template = N_("The {component} is {function}, given {shapes} as its caller does.")
    shapes = [
        f"`{name} {np.shape(value)}`" if np.ndim(value) else f"`{name}`"
        for name in block.parameters
        if (value := probe.snapshot.get((name,))) is not None
    ]
    return _(
        template,
        component=_(COMPONENT_LABELS[component]),
        function=block.label,
        shapes=format_list(shapes) if shapes else _("no arrays"),
    )


def _match_outputs(probe: Probe, values: list[FloatArray], is_loss: bool) -> KnownErrorMatch | None:
    """Identify the function that gave `values`. One that scales X counts only if it is correct."""
    if not probe.has_intercept:
        points = [theta[1:] for theta in probe.points]
        values = values if is_loss else [value[1:] for value in values]
        return match_known_error(values, points, probe.x[:, 1:], probe.y, is_loss)
    if match := match_known_error(values, probe.points, probe.x, probe.y, is_loss):
        return match
    blocks = probe.call.block.reachable_blocks if probe.call.block else []
    if any({"std", "max", "ptp"} & block.names for block in blocks):
        for scaled_x in build_rescaled_matrices(probe.x):
            match = match_known_error(values, probe.points, scaled_x, probe.y, is_loss)
            if match and not match.cause:
                return match
    return None


def _evaluate_loss(probe: Probe) -> Iterator[Evaluation]:
    """Yield an evaluation for the first and the last output, and for a loss given by row."""
    sizes, row_count = [len(output) for output in probe.outputs[0]], len(probe.y)
    readers: list[_OutputReader] = [
        lambda outputs, index=index: outputs[index]  # type: ignore[misc]
        for index in dict.fromkeys([0, len(sizes) - 1])
        if sizes and sizes[index] == 1
    ]
    is_by_row = sum(sizes) == row_count and all(
        np.concatenate(item).min() >= 0 for item in probe.outputs
    )
    if is_by_row:
        readers = [lambda outputs: np.concatenate(outputs).sum(keepdims=True)]
    if not sizes:
        yield _build_unexplained("loss", probe, [], np.zeros(1))
    for read_output in readers:
        values = [read_output(outputs) for outputs in probe.outputs]
        if match := _match_outputs(probe, values, is_loss=True):
            verdict = _build_loss_verdict(match, row_count)
            rank = _CORRECT if verdict.status == "right" else _KNOWN_ERROR
            # The caller of a loss by row may sum it or average it.
            yield Evaluation(verdict, rank, probe, read_output, None if is_by_row else match)
        elif (
            match := _match_outputs(probe, [value**2 for value in values], True)
        ) and not match.cause:
            message = _("The loss is right: the root of a squared error.", code="correct")
            yield Evaluation(Verdict("loss", "right", message), _CORRECT, probe, read_output)
        elif sum(sizes) == 1:
            expected = compute_half_rss(probe.points[0], probe.x, probe.y) / row_count
            yield _build_unexplained("loss", probe, values, np.array([expected]))


def _build_loss_verdict(match: KnownErrorMatch, row_count: int) -> Verdict:
    formulas = find_loss_formulas(match.factor, row_count)
    if match.cause:
        cause = match.cause
    elif not formulas:
        cause = _(
            "It is {factor:.6g} times Σ(ŷ − y)² / 2n, with n = {row_count:,}. Check the "
            "constant in front, and its brackets.",
            code="constant_factor",
            factor=match.factor * row_count,
            row_count=row_count,
        )
    elif match.ridge < 0:
        cause = _(
            "Its ridge term is subtracted, where it should be added.", code="ridge_subtracted"
        )
    else:
        template = N_("The loss is right: {formula}.")
        if match.ridge:
            template = N_("The loss is right: {formula}, with a ridge term.")
        return Verdict("loss", "right", _(template, code="correct", formula=formulas[0]))
    return Verdict.from_error("loss", cause)


def _evaluate_gradient(probe: Probe) -> Iterator[Evaluation]:
    """Yield an evaluation for each reading of the outputs as a gradient."""
    row_count = len(probe.y)
    expected = compute_half_rss_gradient(probe.points[0], probe.x, probe.y) / row_count
    size = sum(map(len, probe.outputs[0]))
    readers: list[_OutputReader] = [reading.read_vector for reading in iter_readings(probe)]
    if size == len(expected) * row_count:  # broadcasting leaves a column for each row
        readers = [np.concatenate]
    if not size:
        yield _build_unexplained("gradient", probe, [], expected)
    for read_output in readers:
        values = [read_output(outputs) for outputs in probe.outputs]
        if match := _match_outputs(probe, values, is_loss=False):
            cause = match.cause
            if not (cause or find_loss_formulas(match.factor, row_count)):
                cause = explain_constant_factor(match.factor * row_count, row_count)
            message = _(
                "The gradient is right at {count} points.", code="correct", count=len(values)
            )
            verdict = (
                Verdict.from_error("gradient", cause)
                if cause
                else Verdict("gradient", "right", message)
            )
            yield Evaluation(
                verdict, _KNOWN_ERROR if cause else _CORRECT, probe, read_output, match
            )
        elif size == len(expected):
            yield _build_unexplained("gradient", probe, values, expected)._replace(
                read_output=read_output
            )


def _evaluate_step(probe: Probe) -> Iterator[Evaluation]:
    """Yield an evaluation for each reading of the outputs as θ after one step."""
    rates = [
        value.item() for path, value in probe.snapshot.items() if get_path_hint(path) == "rate"
    ]
    constants = probe.call.block.reachable_constants if probe.call.block else []
    rates = [rate for rate in rates or constants if 0 < rate < 1]
    for reading in iter_readings(probe) if probe.layout else ():
        after = np.array([reading.read_vector(outputs) for outputs in probe.outputs])
        batches = [(probe.x, probe.y)] * len(after)
        steps = RecordedSteps(np.array(probe.points), after, batches, probe.has_intercept)
        if (after != steps.before).any() and (update := steps.match_any_rule()):
            message = _("The step is right at {count} points.", code="correct", count=len(after))
            _formulas, factor, problem = check_step_size(update, rates, len(probe.y))
            match = KnownErrorMatch("", factor / len(probe.y), 0.0)
            if update.error:
                problem = Verdict.from_error("loop", update.error.message)
            verdict = problem or Verdict("loop", "right", message)
            yield Evaluation(
                verdict, _KNOWN_ERROR if problem else _CORRECT, probe, reading.read_vector, match
            )


def _build_unexplained(
    component: str, probe: Probe, values: list[FloatArray], expected: FloatArray
) -> Evaluation:
    """Return the evaluation of `values` that nothing reproduces. `expected` is for the first."""
    if not values:
        cause = _(
            "It returns no number, as a template does until it is filled in.",
            code="no_return_value",
        )
    elif not np.any(values):
        cause = _(
            "It returns zero for every θ, as a template does until it is filled in.",
            code="always_zero",
        )
    elif not np.isfinite(values).all():
        cause = _("It returns NaN or infinity.", code="not_finite")
    elif component == "loss":
        cause = _(
            "It is not a multiple of the squared error: at one θ it gives {actual:.6g}, where "
            "Σ(ŷ − y)² / 2n is {expected:.6g}.",
            code="unexplained_mismatch",
            actual=values[0][0],
            expected=expected[0],
        )
    else:
        cause = _(
            "It is not a multiple of the squared error's gradient: at one θ it gives "
            "[{actual}], where that of Σ(ŷ − y)² / 2n is [{expected}].",
            code="unexplained_mismatch",
            actual=_format_components(values[0]),
            expected=_format_components(expected),
        )
    return Evaluation(Verdict.from_error(component, cause), _UNEXPLAINED, probe, np.concatenate)


def _format_components(vector: FloatArray) -> str:
    return ", ".join([f"{value:.4g}" for value in vector[:4]] + ["…"] * (len(vector) > 4))
