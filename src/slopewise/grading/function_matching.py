"""Evaluation of a learner's function at random θ, under each binding of its variables."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice, permutations
from typing import Any, NamedTuple

import numpy as np

from slopewise.grading.bindings import (
    ThetaLayout,
    get_path_hint,
    iter_data_bindings,
    iter_theta_layouts,
    replace_columns,
)
from slopewise.grading.task import GradingTable
from slopewise.grading.tracing import Call
from slopewise.grading.variables import (
    Snapshot,
    VariablePath,
    copy_variables,
    extract_flat_arrays,
    replace_value,
    take_snapshot,
)
from slopewise.linalg.arrays import FloatArray

TEST_POINT_COUNT = 6
_MAX_PROBES = 40
_SETTING_HINTS = "rate", "steps", "batch_size", "ridge", "tolerance", "x", "y", "predicted"


class Probe:
    """A call as a function of θ, on fixed data."""

    def __init__(
        self,
        call: Call,
        snapshot: Snapshot,
        data: tuple[FloatArray, FloatArray],
        overrides: Snapshot,
        layout: ThetaLayout | None,
        predicted_path: VariablePath | None = None,
    ) -> None:
        self.call = call
        self.snapshot = snapshot
        self.x, self.y = data
        """`x` has a leading column of ones."""
        self.layout = layout
        """None if the function takes the predictions, at `predicted_path`."""
        self._overrides = overrides
        self._predicted_path = predicted_path

    @property
    def has_intercept(self) -> bool:
        return self.layout is None or self.layout.intercept_index is not None

    @property
    def spare_paths(self) -> list[VariablePath]:
        """The variables, other than counts, whose role is unknown."""
        used = {*self._overrides, self._predicted_path, *(self.layout.paths if self.layout else ())}
        counts = *self.x.shape, self.x.shape[1] - 1
        return [
            path
            for path, value in self.snapshot.items()
            if path not in used
            and path[-1] != -1
            and (value.size > 1 or value.item() not in counts)
        ]

    @cached_property
    def points(self) -> list[FloatArray]:
        """Several random θ: at zero or at the optimum, a wrong function can be right."""
        points = np.random.default_rng(0).normal(0, 2, (TEST_POINT_COUNT, self.x.shape[1]))
        points[:, 0] *= self.has_intercept
        return list(points)

    @cached_property
    def outputs(self) -> list[list[FloatArray]]:
        """The arrays that the function gives at each of `points`."""
        return [self.evaluate(theta) for theta in self.points]

    def evaluate(self, theta: FloatArray) -> list[FloatArray]:
        """Return the arrays that the function returns at `theta` or, if none, that it stores."""
        values = self.layout.split_theta(theta, self.snapshot) if self.layout else {}
        if self._predicted_path:
            values[self._predicted_path] = self.x @ theta
        variables = copy_variables(self.call.variables)
        for path, array in (self._overrides | values).items():
            replace_value(variables, path, array)
        before = (
            take_snapshot(variables)
            if not self.call.block or not self.call.block.has_result
            else {}
        )
        result = self.call.invoke(variables)
        if not before:
            return extract_flat_arrays(result)
        after = take_snapshot(variables, before)
        return [value.ravel() for path, value in after.items() if value is not before.get(path)]


class Reading(NamedTuple):
    """Which consecutive outputs of a function are a vector like θ, and in what order."""

    start: int
    stop: int
    layout: ThetaLayout

    def read_vector(self, outputs: list[FloatArray]) -> FloatArray:
        return self.layout.reorder(np.concatenate(outputs[self.start : self.stop]))


def iter_readings(probe: Probe) -> Iterator[Reading]:
    """Yield each reading of the outputs of `probe` as a vector like θ."""
    size = probe.x.shape[1] - (not probe.has_intercept)
    ends = np.cumsum([0, *map(len, probe.outputs[0])]).tolist()
    layouts = [ThetaLayout((), index) for index in (0, size - 1)]
    if probe.layout and len(probe.layout.paths) == 1:
        layouts = [probe.layout]
    for start, offset in enumerate(ends):
        if offset + size in ends:
            yield from (Reading(start, ends.index(offset + size), layout) for layout in layouts)


def iter_probes(call: Call, table: GradingTable, has_intercept: bool) -> Iterator[Probe]:
    """Yield a probe for each binding of the variables of `call`, with our data in their shapes."""
    snapshot = take_snapshot(call.variables)
    probes = _iter_theta_probes(call, snapshot, table, has_intercept)
    if has_intercept:
        probes = chain(probes, _iter_prediction_probes(call, snapshot, table))
    return islice(probes, _MAX_PROBES)


def _iter_theta_probes(
    call: Call, snapshot: Snapshot, table: GradingTable, has_intercept: bool
) -> Iterator[Probe]:
    """Yield the probes of a function of X, y and either θ or the predictions."""
    sizes = {
        path: value.size
        for path, value in snapshot.items()
        if get_path_hint(path) not in _SETTING_HINTS and path[-1] != -1
    }
    for data in iter_data_bindings([snapshot], snapshot):
        if call.is_guessed and not data.uses_whole_variables(snapshot):
            continue
        old_x, old_y = data.read_data(snapshot)
        x, y = _build_data(table, *old_x.shape)
        old, new = np.column_stack([old_x[:, 1:], old_y]), np.column_stack([x[:, 1:], y])
        if np.unique(old, axis=1).shape != old.shape:  # equal columns cannot be told apart
            x, y, new = old_x, old_y, old
        overrides = replace_columns(snapshot, old, new)
        for layout in iter_theta_layouts(sizes, data, has_intercept):
            yield Probe(call, snapshot, (x, y), overrides, layout)
        for path, value in snapshot.items():
            if has_intercept and get_path_hint(path) == "predicted" and value.size == len(y):
                yield Probe(call, snapshot, (x, y), overrides, None, path)


def _iter_prediction_probes(call: Call, snapshot: Snapshot, table: GradingTable) -> Iterator[Probe]:
    """Yield the probes of a function whose only arrays are the predictions and the target."""
    paths = [path for path, value in snapshot.items() if value.size > 1 and path[-1] != -1]
    if len(paths) != 2 or snapshot[paths[0]].size != snapshot[paths[1]].size:
        return
    x, y = _build_data(table, snapshot[paths[0]].size, len(table.names))
    for predicted_path, target_path in permutations(paths):
        if get_path_hint(predicted_path) != "x" and get_path_hint(target_path) in ("y", None):
            yield Probe(call, snapshot, (x, y), {target_path: y}, None, predicted_path)


def _build_data(table: GradingTable, row_count: int, parameter_count: int) -> tuple[Any, Any]:
    """Return X, with a column of ones, and y. Random features make up any that `table` lacks."""
    features, y = table.build_test_data(row_count)
    extra = np.random.default_rng(2).normal(1, 1, (row_count, parameter_count))
    return np.column_stack([np.ones(row_count), features, extra])[:, :parameter_count], y
