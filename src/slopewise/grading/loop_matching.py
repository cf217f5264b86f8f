"""The search of a loop's recording for the θ, data and batches that explain its steps."""

import ast
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from slopewise.grading.bindings import (
    DataBinding,
    ThetaLayout,
    get_path_hint,
    iter_data_bindings,
    iter_theta_layouts,
)
from slopewise.grading.source import Block
from slopewise.grading.tracing import Recording, Step
from slopewise.grading.update_matching import RecordedSteps, UpdateMatch
from slopewise.grading.variables import VariablePath

type _RowSelector = Callable[[Step, int], Any]
"""Returns the index of the rows that a step uses, given the row count."""

MIN_STEP_COUNT = 3
"""Fewer steps can be reproduced by coincidence."""
_MAX_CANDIDATES = 2000
_MAX_ERROR_CANDIDATES = 300
_MAX_MAGNITUDE = 1e100
_MAX_BATCH_SIZE = 100_000


class LoopMatch(NamedTuple):
    """An explanation of a recorded loop."""

    recording: Recording
    layout: ThetaLayout
    data: DataBinding
    steps: RecordedSteps
    update: UpdateMatch


def iter_loop_matches(
    recordings: list[Recording], checked_blocks: set[Block]
) -> Iterator[LoopMatch]:
    """Yield matches that together cover the unchecked updates of each mode in `recordings`.

    If no recorded statement looks like an update, every loop is tried until one matches.
    """
    has_updates = any(recording.updates for recording in recordings)
    matchers: dict[tuple[Any, ...], LoopMatcher] = {}
    for recording in sorted(recordings, key=lambda recording: -len(recording.steps)):
        key = recording.loop, recording.updates, recording.mode
        if len(recording.steps) >= MIN_STEP_COUNT and key not in matchers:
            matchers[key] = LoopMatcher(recording)
    covered = {recording.mode: set(checked_blocks) for recording in recordings}
    searches: list[Callable[[LoopMatcher], LoopMatch | None]] = [
        LoopMatcher.find_correct_match,
        LoopMatcher.find_error_match,
        partial(LoopMatcher.find_correct_match, has_intercept=False),
    ]
    for search, ((_loop, updates, mode), matcher) in product(searches, matchers.items()):
        if (updates - covered[mode] or not has_updates) and (match := search(matcher)):
            covered[mode] |= updates
            yield match
            if not has_updates:
                return


class LoopMatcher:
    """Classifies the variables of `recording` by how they change, and tries each binding."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.entry = recording.outermost.entry
        """The variables before the outermost loop."""
        self._steps = recording.steps
        self._snapshots = [step.after for step in recording.steps]
        paths = [
            path for path in self._snapshots[0] if all(path in item for item in self._snapshots)
        ]
        self._varying_paths = [path for path in paths if self._is_varying(path)]
        self._fixed_paths = [path for path in paths if path not in self._varying_paths]

    def find_correct_match(self, has_intercept: bool = True) -> LoopMatch | None:
        """Return the best match for the first binding under which a correct rule fits."""
        for layout, data, steps in islice(self._iter_candidates(has_intercept), _MAX_CANDIDATES):
            if steps.match_correct_rule() and (update := steps.match_any_rule()):
                return LoopMatch(self.recording, layout, data, steps, update)
        return None

    def find_error_match(self) -> LoopMatch | None:
        """Return the first binding under which a known error reproduces the steps."""
        for layout, data, steps in islice(self._iter_candidates(True), _MAX_ERROR_CANDIDATES):
            if update := steps.match_any_rule():
                return LoopMatch(self.recording, layout, data, steps, update)
        return None

    @cached_property
    def scalars(self) -> dict[VariablePath, float]:
        """The value of each variable that is one number, and not part of θ, at the first step."""
        first = self._snapshots[0] | self._steps[0].before
        paths = self._fixed_paths + list(self._schedules)
        return {path: float(first[path].item()) for path in paths if first[path].size == 1}

    @cached_property
    def _schedules(self) -> dict[VariablePath, Any]:
        """The values after each step, of each changing variable that is named like a rate."""
        return {
            path: np.array([snapshot[path].item() for snapshot in self._snapshots], float)
            for path in self._varying_paths
            if get_path_hint(path) == "rate" and self._has_size(path, 1)
        }

    def _is_varying(self, path: VariablePath) -> bool:
        values = [snapshot[path] for snapshot in self._snapshots]
        first = self._steps[0].before.get(path, values[0])
        return any(value is not first and not np.array_equal(value, first) for value in values)

    def _has_size(self, path: VariablePath, size: int) -> bool:
        return all(snapshot[path].size == size for snapshot in self._snapshots)

    @cached_property
    def _theta_sizes(self) -> dict[VariablePath, int]:
        """The size of each variable that the first step changes, and of any unchanged intercept."""
        first = self._steps[0].before
        paths = [
            path
            for path in self._varying_paths
            if self._snapshots[-1][path].dtype.kind == "f" or get_path_hint(path) == "theta"
        ]
        paths += [path for path in self._fixed_paths if get_path_hint(path) == "bias"]
        return {
            path: first[path].size
            for path in paths
            if all(path in step.before for step in self._steps)
            and self._has_size(path, first[path].size)
        }

    @cached_property
    def _data_bindings(self) -> list[DataBinding]:
        """The bindings among fixed arrays, and among batches drawn from the entry's arrays."""
        pool = np.concatenate(
            [[1], *(value.ravel() for value in self.entry.values() if value.size > 1)]
        )
        batch_paths = [
            path
            for path in self._varying_paths
            if np.isin(np.concatenate([item[path].ravel() for item in self._snapshots]), pool).all()
        ]
        arrays = [path for path in self._fixed_paths if self._snapshots[0][path].size > 1]
        bindings = [
            *iter_data_bindings(self._snapshots, batch_paths, min_row_count=1),
            *iter_data_bindings(self._snapshots, arrays),
            *iter_data_bindings(self._snapshots, arrays + batch_paths),
        ]
        return list(dict.fromkeys(bindings))

    def _iter_row_selectors(self) -> Iterator[_RowSelector]:
        """Yield all rows, the rows of each index variable, and consecutive batches."""
        yield lambda _step, _row_count: slice(None)
        first = self._snapshots[0]
        integer_paths = [path for path in self._varying_paths if first[path].dtype.kind in "iu"]
        for path in integer_paths:
            yield lambda step, row_count, path=path: step.after[path].ravel() % row_count  # type: ignore[misc]
        loop = self.recording.loop
        if not any(isinstance(node, ast.Slice) for node in loop.nodes):
            return
        named = [size for path, size in self.scalars.items() if get_path_hint(path) == "batch_size"]
        numbers = named or [*self.scalars.values(), *loop.reachable_constants]
        sizes = {int(size) for size in numbers if 2 <= size < _MAX_BATCH_SIZE}
        orders = [
            path
            for path in self._fixed_paths + self._varying_paths
            if first[path].ndim == 1 and (np.sort(first[path]) == np.arange(len(first[path]))).all()
        ]
        for size, order in product(sorted(sizes), [None, *orders]):

            def select_batch(
                step: Step, row_count: int, size: int = size, order: Any = order
            ) -> Any:
                start = step.iteration_index % -(-row_count // size) * size
                return (step.after[order] if order else np.arange(row_count))[start : start + size]

            yield select_batch

    def _iter_candidates(
        self, has_intercept: bool
    ) -> Iterator[tuple[ThetaLayout, DataBinding, RecordedSteps]]:
        """Yield the recorded steps under each layout, binding and choice of rows."""
        constants = [*self.scalars.values(), *self.recording.loop.reachable_constants]
        for path in self._fixed_paths:  # a pair of decay rates
            if self._snapshots[0][path].shape == (2,):
                constants += self._snapshots[0][path].tolist()
        schedules = [
            rates
            for path, values in self._schedules.items()
            for rates in (values, np.append(self.scalars[path], values[:-1]))
        ]
        selectors = list(self._iter_row_selectors())
        for group, data in product([selectors[:1], selectors[1:]], self._data_bindings):
            if not group or (
                group[0] is not selectors[0]
                and len(data.target.read_table(self._snapshots[0])) == 1
            ):
                continue
            layouts = iter_theta_layouts(self._theta_sizes, data, has_intercept)
            thetas = [(layout, *pair) for layout in layouts if (pair := self._read_thetas(layout))]
            tables = [data.read_data(snapshot) for snapshot in self._snapshots] if thetas else []
            for select_rows in group if thetas else ():
                try:
                    rows = [
                        select_rows(step, len(y))
                        for step, (_x, y) in zip(self._steps, tables, strict=False)
                    ]
                    batches = [
                        (x[index], y[index]) for index, (x, y) in zip(rows, tables, strict=True)
                    ]
                except IndexError, ValueError:
                    continue
                for layout, before, after in thetas:
                    count = len(before)
                    rates = [schedule[:count] for schedule in schedules]
                    steps = RecordedSteps(
                        before, after, batches[:count], has_intercept, constants, rates
                    )
                    yield layout, data, steps

    def _read_thetas(self, layout: ThetaLayout) -> tuple[Any, Any] | None:
        """Return θ before and after each step, until it stops, restarts or overflows."""
        before: list[Any] = []
        after: list[Any] = []
        for step in self._steps:
            start, end = layout.read_theta(step.before), layout.read_theta(step.after)
            if (after and (start != after[-1]).any()) or not (abs(end) < _MAX_MAGNITUDE).all():
                break
            before.append(start)
            after.append(end)
        while after and (after[-1] == before[-1]).all():
            del before[-1], after[-1]
        return (np.array(before), np.array(after)) if len(after) >= MIN_STEP_COUNT else None
