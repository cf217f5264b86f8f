"""Recording of the calls and loop iterations of instrumented code, and their replay."""

import inspect
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from slopewise.grading.name_hints import get_variable_hint
from slopewise.grading.source import Block, Program
from slopewise.grading.variables import GLOBALS_KEY, Snapshot, copy_variables, take_snapshot

RECORDED_STEP_COUNT = 12
_MAX_RECORDED_CALLS = 4
"""For each function."""
_MIN_INTERRUPTED_ITERATIONS = 3


class Interrupted(BaseException):
    """Ends a learner's code early. It is no `Exception`, so that their handlers let it pass."""


@dataclass(frozen=True)
class Call:
    """All that is needed to run a function, or a top-level statement, again."""

    block: Block | None
    """The function, or None for a statement."""
    code: CodeType
    namespace: dict[str, Any]
    variables: dict[str, Any]
    """The arguments and closure, and under `GLOBALS_KEY` the globals that the code may read."""
    is_guessed: bool = False
    random_states: Any = field(default_factory=lambda: (random.getstate(), np.random.get_state()))

    def invoke(self, variables: dict[str, Any] | None = None) -> Any:
        """Run the code on `variables`, which it may modify, or else on a copy of its own."""
        variables = copy_variables(self.variables) if variables is None else variables
        saved_namespace = dict(self.namespace)
        self.namespace.update(variables[GLOBALS_KEY])
        random.setstate(self.random_states[0])
        np.random.set_state(self.random_states[1])
        try:
            if self.block is None:
                return exec(self.code, self.namespace)
            closure = tuple(CellType(variables.get(name)) for name in self.code.co_freevars)
            function = FunctionType(self.code, self.namespace, closure=closure)
            arguments = inspect.BoundArguments(inspect.signature(function), variables)
            return function(*arguments.args, **arguments.kwargs)
        finally:
            self.namespace.update(saved_namespace)


class Step(NamedTuple):
    """The variables before and after one iteration."""

    before: Snapshot
    after: Snapshot
    """The loop's own targets keep the values that they had during the iteration."""
    iteration_index: int


@dataclass(eq=False)
class Recording:
    """The first iterations of one loop, within one call."""

    loop: Block
    call: Call
    root: Recording | None
    """The recording of the outermost loop in the same frame, if that is another loop."""
    entry: Snapshot
    final: Snapshot = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    blocks_run: set[Block] = field(default_factory=set)
    """The functions and updates that ran during `steps`."""
    return_value: Any = None
    shared_names: set[str] = field(default_factory=set)
    """The parameters that still refer to the caller's objects when the loop ends."""
    iteration_count: int = 0
    """Of the first execution that ended."""

    @property
    def updates(self) -> frozenset[Block]:
        return frozenset(block for block in self.blocks_run if block.is_update)

    @property
    def mode(self) -> frozenset[object]:
        """The call's zero arguments and batch size, any of which can select another algorithm."""
        numbers = {
            name: value
            for name, value in self.call.variables.items()
            if isinstance(value, int | float)
        }
        return frozenset(
            (name, value)
            for name, value in numbers.items()
            if get_variable_hint(name) == "batch_size"
            or not (value or get_variable_hint(name) in ("theta", "bias"))
        )

    @property
    def outermost(self) -> Recording:
        return self.root or self


@dataclass
class _RunningLoop:
    """One execution of a loop statement."""

    block: Block
    frame: FrameType
    recording: Recording | None
    start_time: float = field(default_factory=time.process_time)
    iteration_count: int = 0
    before: Snapshot | None = None


@dataclass
class Trace:
    """What one run recorded, and the settings that control it."""

    max_loop_seconds: float = 1.0
    """The processor time after which a loop that updates θ is ended as if by `break`."""
    max_iterations: int = sys.maxsize
    on_loop_entry: Callable[[Block, FrameType], None] | None = None
    on_iteration: Callable[[Block, FrameType], None] | None = None
    calls: dict[Block, Call] = field(default_factory=dict)
    """The first call of each function."""
    recordings: list[Recording] = field(default_factory=list)
    was_shortened: bool = False


class Tracer:
    """The object that instrumented code calls. It records only within `start_trace`."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._trace: Trace | None = None
        self._loops: list[_RunningLoop] = []
        self._call_counts: Counter[Block] = Counter()
        self._calls_by_frame: dict[FrameType, tuple[Call, dict[str, Any]]] = {}
        self._recordings: dict[FrameType, dict[Block, Recording]] = {}
        self.statement: tuple[CodeType, dict[str, Any]] | None = None
        """The code and namespace of the top-level statement that is running."""

    @contextmanager
    def start_trace(self, trace: Trace) -> Iterator[Trace]:
        """Record into `trace` within the block."""
        self._trace = trace
        try:
            yield trace
        finally:
            self._trace = None
            for state in self._call_counts, self._calls_by_frame, self._recordings:
                state.clear()

    def record_call(self, index: int) -> None:
        """Record the arguments of the calling function, which is block `index`."""
        if self._trace is None:
            return
        block = self._program.blocks[index]
        self.mark_run(index)
        self._call_counts[block] += 1
        if self._call_counts[block] <= _MAX_RECORDED_CALLS:
            frame = sys._getframe(1)
            arguments = dict(frame.f_locals)
            variables = arguments | {
                GLOBALS_KEY: select_globals(block, frame.f_globals, frame.f_code)
            }
            call = Call(block, frame.f_code, frame.f_globals, copy_variables(variables))
            self._calls_by_frame[frame] = call, arguments
            self._trace.calls.setdefault(block, call)

    def record_return(self, value: Any) -> Any:
        """Record `value` as the result of the calling function, and return it."""
        for recording in self._recordings.get(sys._getframe(1), {}).values():
            recording.return_value = copy_variables({"": value})[""]
        return value

    def mark_run(self, index: int) -> None:
        """Add block `index` to each recording that is within a step."""
        for loop in self._loops:
            if loop.recording and loop.before is not None:
                loop.recording.blocks_run.add(self._program.blocks[index])

    def trace_loop(self, index: int) -> Any:
        """Return the context manager that surrounds the loop that is block `index`."""
        return self._run_loop(self._program.blocks[index], sys._getframe(1))

    def start_iteration(self) -> bool:
        """Record the start of an iteration of the innermost loop. Return whether to end it."""
        loop, trace = self._loops[-1], self._trace
        if trace is None:
            return False
        if trace.on_iteration:
            trace.on_iteration(loop.block, loop.frame)
        loop.iteration_count += 1
        if (recording := loop.recording) is None:
            return False
        if len(recording.steps) < RECORDED_STEP_COUNT:
            snapshot = self._finish_step(loop, recording, loop.iteration_count - 2)
            loop.before = snapshot if len(recording.steps) < RECORDED_STEP_COUNT else None
        is_slow = time.process_time() - loop.start_time > trace.max_loop_seconds
        is_long = loop.iteration_count > trace.max_iterations or (
            is_slow and loop.iteration_count > _MIN_INTERRUPTED_ITERATIONS
        )
        if is_long and loop.block.reachable_updates:
            trace.was_shortened = True
            return True
        return False

    @contextmanager
    def _run_loop(self, block: Block, frame: FrameType) -> Iterator[None]:
        loop = _RunningLoop(block, frame, self._find_recording(block, frame))
        self._loops.append(loop)
        try:
            yield
            if recording := loop.recording:
                recording.iteration_count = recording.iteration_count or loop.iteration_count
            if recording and (loop.before is not None or not recording.root):
                recording.final = self._finish_step(loop, recording, loop.iteration_count - 1)
                _call, arguments = self._calls_by_frame[frame]
                recording.shared_names = {
                    name for name, value in arguments.items() if frame.f_locals.get(name) is value
                }
        finally:
            self._loops.pop()

    def _find_recording(self, block: Block, frame: FrameType) -> Recording | None:
        """Return the recording of `block` in `frame`, starting one if the frame can be replayed."""
        if self._trace is None:
            return None
        if recording := self._recordings.get(frame, {}).get(block):
            return recording
        root = next((loop.recording for loop in self._loops if loop.frame is frame), None)
        if self._trace.on_loop_entry:
            self._trace.on_loop_entry(block, frame)
        if frame.f_locals is frame.f_globals and self.statement and not root:
            variables = {GLOBALS_KEY: select_globals(block, frame.f_globals)}
            call = Call(None, *self.statement, copy_variables(variables))
            self._calls_by_frame[frame] = call, {}
        if frame not in self._calls_by_frame:
            return None
        entry = take_snapshot(read_frame(block, frame))
        recording = Recording(block, self._calls_by_frame[frame][0], root, entry)
        self._recordings.setdefault(frame, {})[block] = recording
        self._trace.recordings.append(recording)
        return recording

    def _finish_step(self, loop: _RunningLoop, recording: Recording, index: int) -> Snapshot:
        """Take a snapshot, and record it as the end of iteration `index` if that has begun."""
        previous = recording.steps[-1].after if recording.steps else recording.entry
        snapshot = take_snapshot(read_frame(loop.block, loop.frame), loop.before or previous)
        if loop.before is not None:
            target_names = loop.block.target_names
            targets = {
                path: value
                for path, value in loop.before.items()
                if path[path[0] == GLOBALS_KEY] in target_names
            }
            recording.steps.append(Step(loop.before, snapshot | targets, index))
        return snapshot


def read_frame(block: Block, frame: FrameType) -> dict[str, Any]:
    """Return the variables of `frame` that `block` may use, with globals under `GLOBALS_KEY`."""
    if frame.f_locals is frame.f_globals:
        return {GLOBALS_KEY: select_globals(block, frame.f_globals)}
    variables = {
        name: value
        for name, value in frame.f_locals.items()
        if name in block.names or get_variable_hint(name) == "rate"  # it may be scaled beforehand
    }
    global_variables = select_globals(block, frame.f_globals, frame.f_code)
    for value in variables.values():
        if isinstance(value, FunctionType) and (callee := block.program.find_code(value.__code__)):
            global_variables |= select_globals(callee, frame.f_globals, value.__code__)
    return variables | {GLOBALS_KEY: global_variables}


def select_globals(
    block: Block, namespace: dict[str, Any], code: CodeType | None = None
) -> dict[str, Any]:
    """Return the items of `namespace` that `block` may use, unless a local of `code` hides one."""
    hidden_names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars} if code else set()
    names = (block.names - hidden_names) | block.callee_global_names
    return {name: value for name, value in namespace.items() if name in names}
