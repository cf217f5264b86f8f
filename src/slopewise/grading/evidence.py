"""The collection of evidence: what the learner's own run shows, and then guessed calls."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from slopewise.grading.execution import Submission
from slopewise.grading.functions import Evaluation, FunctionGrader
from slopewise.grading.guessed_calls import iter_call_groups
from slopewise.grading.loop_matching import MIN_STEP_COUNT, iter_loop_matches
from slopewise.grading.loops import GradedLoop, grade_loop
from slopewise.grading.results import diagnose_recording, diagnose_result
from slopewise.grading.source import Block
from slopewise.grading.task import GradingTable
from slopewise.grading.tracing import Call, Interrupted, Trace
from slopewise.grading.variables import copy_variables
from slopewise.grading.verdicts import STATUSES_WORST_FIRST, Verdict

_MAX_GUESSED_RUNS = 8
_MAX_GUESSED_ITERATIONS = 250
_MAX_GUESSED_LOOP_SECONDS = 0.2


class _GuessedRun(NamedTuple):
    call: Call
    trace: Trace
    result: object
    instance: object
    """The method's `self` after the call."""


class Evidence:
    """What is known of `submission`, whose top level has run."""

    def __init__(self, submission: Submission, table: GradingTable) -> None:
        self.submission = submission
        self._program = submission.program
        self._table = table
        self.loops: list[GradedLoop] = []
        self.functions: dict[Block, FunctionGrader] = {}
        self.verdicts: list[Verdict] = []
        """The verdicts that have neither a matched loop nor an evaluation."""
        self.checked_blocks: set[Block] = set()
        self.observed_blocks: set[Block] = set()
        """The blocks that ran in several steps of the own run, so that no call is guessed."""
        self.errors: dict[Block, list[BaseException]] = {}
        """The exceptions of each function that ran under no guessed call."""
        self._calls = dict(submission.trace.calls)
        """A call of each function by the learner's code, in their own run or in a matched loop."""
        self._instances: list[Any] = []

    def collect(self) -> None:
        """Grade the loops, and then the functions, whose calls the loops have revealed."""
        self._grade_own_run()
        functions = self._program.functions
        for block in sorted(functions, key=lambda block: len(block.reachable_blocks)):
            if self._needs_guessed_run(block):
                self._grade_trainer(block)
        for block in sorted(functions, key=lambda block: not block.hints):
            if components := self._list_possible_components(block):
                self._grade_function(block, components)

    def list_evaluations(self, component: str) -> list[tuple[Block, Evaluation]]:
        """Return each function that was recognized as `component`, with its evaluation."""
        return [
            (block, grader.evaluations[component])
            for block, grader in self.functions.items()
            if component in grader.evaluations
        ]

    def _grade_own_run(self) -> None:
        """Grade the loops that the file ran itself, and any exception in its training code."""
        submission = self.submission
        for match in iter_loop_matches(submission.trace.recordings, set()):
            self._add_loop(grade_loop(submission, match, is_own_run=True))
        matched_modes = {loop.match.recording.mode for loop in self.loops}
        for recording in submission.trace.recordings:
            if len(recording.steps) >= MIN_STEP_COUNT:
                self.observed_blocks |= recording.blocks_run
                is_descent = any(recording.loop is loop.match.recording.loop for loop in self.loops)
                if is_descent and recording.mode not in matched_modes:
                    self.checked_blocks -= recording.updates
            is_unchecked = recording.steps and recording.updates - self.checked_blocks
            if is_unchecked and (cause := diagnose_recording(recording)):
                self.verdicts.append(Verdict.from_error("loop", cause))
                self.checked_blocks |= recording.blocks_run
        for error in () if submission.has_served_table else submission.failures[:1]:
            blocks = (
                block
                for origin, line_number in reversed(submission.find_frames(error))
                for block in self._program.blocks
                if block.component and block.contains_line(origin, line_number)
            )
            if (block := next(blocks, None)) and block.component:
                message = submission.describe_error(error)
                verdict = Verdict(block.component, "unchecked", message)
                if error is submission.proven_failure:
                    verdict = Verdict.from_error(block.component, message)
                    self.checked_blocks |= {block, *block.reachable_updates}
                self.verdicts.append(verdict)

    def _add_loop(self, loop: GradedLoop) -> None:
        recording = loop.match.recording
        callers = (block for block in self._program.functions if block.can_reach(recording.loop))
        self.loops.append(loop)
        self.checked_blocks |= {recording.loop, *recording.blocks_run, *callers}

    def _needs_guessed_run(self, block: Block) -> bool:
        """Return whether `block` is a whole descent that the learner's own run did not show."""
        if not block.reachable_updates:
            return block.is_named_as_descent and block not in self.checked_blocks
        has_loop = any(
            item.component == "loop" and block.can_reach(item) for item in self._program.blocks
        )
        return has_loop and bool(
            block.reachable_updates - self.checked_blocks - self.observed_blocks
        )

    def _grade_trainer(self, block: Block) -> None:
        """Call `block` until its loop is right, and keep the best explanation of it."""
        cause, errors = "", self.errors.setdefault(block, [])
        for calls in iter_call_groups(self.submission, block, self._table):
            outcomes = []
            for run in islice(self._iter_runs(calls, errors), _MAX_GUESSED_RUNS):
                self.errors.pop(block, None)
                loops = [
                    grade_loop(self.submission, match, is_own_run=False)
                    for match in iter_loop_matches(run.trace.recordings, self.checked_blocks)
                    if not (match.update.error and match.update.error.depends_on_shapes)
                ]
                if not loops:
                    cause = cause or diagnose_result(run.call, run.result, run.trace.recordings)
                    continue
                rank = min(STATUSES_WORST_FIRST.index(loop.verdict.status) for loop in loops)
                outcomes.append((loops[0].match.steps.has_intercept, rank, loops, run))
                if STATUSES_WORST_FIRST[rank] == "right":
                    break
            if outcomes:
                _has_intercept, _rank, loops, run = max(outcomes, key=lambda outcome: outcome[:2])
                for loop in loops:
                    self._add_loop(loop)
                self._calls = run.trace.calls | self._calls
                self._instances.append(run.instance)
                return
        if cause:
            self.verdicts.append(Verdict.from_error("loop", cause))
            self.checked_blocks |= {block, *block.reachable_updates}

    def _iter_runs(
        self, calls: Iterable[Call], errors: list[BaseException]
    ) -> Iterator[_GuessedRun]:
        """Yield each of `calls` that runs, and append the exceptions of the others to `errors`."""
        for call in calls:
            trace = Trace(_MAX_GUESSED_LOOP_SECONDS, _MAX_GUESSED_ITERATIONS)
            variables = copy_variables(call.variables)
            try:
                with self.submission.tracer.start_trace(trace), self.submission.limit_time():
                    result = call.invoke(variables)
            except (Exception, SystemExit) as error:
                errors.append(error)
            except Interrupted as error:
                errors.append(error)
                return
            else:
                yield _GuessedRun(call, trace, result, variables.get("self"))

    def _list_possible_components(self, block: Block) -> list[str]:
        """Return the components as which to evaluate `block`. A single step is a "loop"."""
        both = ["loss", "gradient"]
        if block.reachable_updates and (block.takes_rate or not block.component):
            is_unseen = block.reachable_updates - self.checked_blocks - self.observed_blocks
            return ["loop"] if is_unseen and block not in self.errors else []
        if block.is_named_as_descent or any(
            block.can_reach(item.match.recording.loop) for item in self.loops
        ):
            return []
        is_any_missing = not all(map(self.list_evaluations, both))
        return both if block.component or (block.has_result and is_any_missing) else []

    def _grade_function(self, block: Block, components: list[str]) -> None:
        """Grade `block` under its observed call or, if that has no binding, under guessed ones."""
        grader = self.functions[block] = FunctionGrader(block, components, self._table)
        call = self._calls.get(block)
        instances = (item for item in self._instances if hasattr(item, block.name))
        instance = call.variables.get("self") if call else next(instances, None)
        try:
            with self.submission.limit_time():
                grader.try_calls([call] if call else [])
                if not call or (block.component and not grader.has_binding):
                    for calls in iter_call_groups(
                        self.submission, block, self._table, self._calls.values(), instance
                    ):
                        grader.try_calls(calls)
                        if grader.is_decided:
                            break
        except Interrupted as error:
            grader.errors.insert(0, error)
        if grader.evaluations:
            self.checked_blocks |= {*block.reachable_blocks, *block.reachable_updates}
        elif not grader.output_sizes:
            self.errors.setdefault(block, grader.errors)
