"""The ways in which recorded variables could hold θ, the features and the target."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice, permutations
from typing import Any, NamedTuple

import numpy as np

from slopewise.grading.name_hints import get_variable_hint
from slopewise.grading.variables import Snapshot, VariablePath, get_variable_name
from slopewise.linalg.arrays import FloatArray

_MAX_SEPARATE_FEATURES = 3
_MAX_COMBINED_COLUMNS = 8
_MAX_BINDINGS = 100
"""For each row count."""
_MAX_LAYOUTS = 120


class ThetaLayout(NamedTuple):
    """The variables whose concatenation is θ."""

    paths: tuple[VariablePath, ...]
    intercept_index: int | None
    """The index of the intercept in the concatenation, or None if the model has none."""

    def read_theta(self, snapshot: Snapshot) -> FloatArray:
        """Return θ with the intercept first, which is 0 if the model has none."""
        return self.reorder(np.concatenate([snapshot[path].ravel() for path in self.paths]))

    def reorder(self, vector: Any) -> FloatArray:
        """Return `vector`, which is in the learner's order, with the intercept first."""
        if (index := self.intercept_index) is None:
            return np.append(0.0, vector)
        return np.concatenate(
            [vector[index : index + 1], vector[:index], vector[index + 1 :]], dtype=float
        )

    def split_theta(self, theta: FloatArray, snapshot: Snapshot) -> Snapshot:
        """Return the value of each variable for `theta`. This inverts `read_theta`."""
        index = self.intercept_index
        vector = theta[1:] if index is None else np.insert(theta[1:], index, theta[0])
        ends = np.cumsum([snapshot[path].size for path in self.paths])
        return dict(zip(self.paths, np.split(vector, ends[:-1]), strict=True))


class Columns(NamedTuple):
    """Some columns of a variable, or rows if it `is_transposed`."""

    path: VariablePath
    is_transposed: bool
    indices: tuple[int, ...] = ()

    def read_table(self, snapshot: Snapshot) -> Any:
        """Return the whole variable as a matrix, with a row for each observation."""
        array = snapshot[self.path]
        table = array if array.ndim == 2 else array.reshape(-1, 1)
        return table.T if self.is_transposed else table

    def read_columns(self, snapshot: Snapshot) -> Any:
        return self.read_table(snapshot)[:, self.indices]


class DataBinding(NamedTuple):
    """The variables that hold the features, without any column of ones, and the target."""

    features: tuple[Columns, ...]
    target: Columns
    ones_index: int | None = None
    """The index of the column of ones in the learner's matrix."""

    @property
    def feature_count(self) -> int:
        return sum(len(columns.indices) for columns in self.features)

    def uses_whole_variables(self, snapshot: Snapshot) -> bool:
        """Return whether each column of each of its variables has a role."""
        views = {columns.path: columns for columns in (*self.features, self.target)}
        width = sum(view.read_table(snapshot).shape[1] for view in views.values())
        return bool(width == self.feature_count + 1 + (self.ones_index is not None))

    @property
    def paths(self) -> set[VariablePath]:
        return {columns.path for columns in (*self.features, self.target)}

    def read_data(self, snapshot: Snapshot) -> tuple[FloatArray, FloatArray]:
        """Return X, with a leading column of ones, and y."""
        y = self.target.read_columns(snapshot)[:, 0].astype(float)
        features = (columns.read_columns(snapshot) for columns in self.features)
        return np.column_stack([np.ones(len(y)), *features]), y


def get_path_hint(path: VariablePath) -> str | None:
    return get_variable_hint(get_variable_name(path))


def iter_theta_layouts(
    sizes: dict[VariablePath, int], data: DataBinding, has_intercept: bool = True
) -> Iterator[ThetaLayout]:
    """Yield each way in which variables of these `sizes` could be the θ for `data`."""
    feature_count = data.feature_count
    sizes = {path: size for path, size in sizes.items() if path not in data.paths}
    weight_paths = [path for path, size in sizes.items() if size == feature_count]
    if not has_intercept:
        yield from (ThetaLayout((path,), None) for path in weight_paths)
        return
    indices = (0, feature_count) if data.ones_index is None else (data.ones_index,)
    for path, size in sizes.items():
        if size == feature_count + 1:
            yield from (ThetaLayout((path,), index) for index in indices)
    scalars = [path for path, size in sizes.items() if size == 1]
    scalars.sort(key=lambda path: get_path_hint(path) != "bias")
    groups: list[Any] = [(bias, path) for bias in scalars for path in weight_paths if path != bias]
    if 1 < feature_count <= _MAX_SEPARATE_FEATURES:
        groups += islice(permutations(scalars, feature_count + 1), _MAX_LAYOUTS)
    yield from (ThetaLayout(paths, 0) for paths in groups)


def iter_data_bindings(
    snapshots: Sequence[Snapshot], paths: Iterable[VariablePath], min_row_count: int = 2
) -> Iterator[DataBinding]:
    """Yield each choice of features and target among `paths` that fits all of `snapshots`."""
    groups: dict[tuple[int, ...], list[tuple[Columns, int | None]]] = {}
    for path in paths:
        for is_transposed in (False, True)[: 1 + (snapshots[0][path].size > 1)]:
            view = Columns(path, is_transposed)
            tables = [view.read_table(snapshot) for snapshot in snapshots]
            row_count, width = tables[0].shape
            has_one_width = all(table.shape[1] == width for table in tables)
            if (
                row_count < min_row_count
                or width > max(row_count, _MAX_COMBINED_COLUMNS)
                or not has_one_width
            ):
                continue
            is_ones = np.all([(table == 1).all(axis=0) for table in tables], axis=0)
            ones_index = int(is_ones.argmax()) if is_ones.any() and width > 1 else None
            indices = tuple(index for index in range(width) if index != ones_index)
            group = groups.setdefault(tuple(map(len, tables)), [])
            group.append((view._replace(indices=indices), ones_index))
    for _row_counts, group in sorted(groups.items(), reverse=True):
        yield from islice(_iter_group_bindings(group), _MAX_BINDINGS)


def _iter_group_bindings(group: list[tuple[Columns, int | None]]) -> Iterator[DataBinding]:
    """Yield the bindings among variables with equal row counts, whole variables first."""
    ones_indices = {view.path: ones_index for view, ones_index in group}
    views = [view for view, _ones_index in group]
    singles = [view._replace(indices=(index,)) for view in views for index in view.indices[::-1]]
    singles.sort(key=lambda single: (single not in views, get_path_hint(single.path) != "y"))
    targets = [
        single
        for single in singles
        if get_path_hint(single.path) not in ("x", "predicted") or single not in views  # a table
    ]

    def can_be_features(columns: Columns) -> bool:
        return bool(columns.indices) and get_path_hint(columns.path) not in ("y", "predicted")

    for target in targets:
        for view in views:
            others = tuple(index for index in view.indices if index not in target.indices)
            choices = [view._replace(indices=others), view] if view.path == target.path else [view]
            for features in choices:
                if can_be_features(features) and features != target:
                    yield DataBinding((features,), target, ones_indices[view.path])
    for count in range(1, _MAX_SEPARATE_FEATURES + 1):
        for target in targets:
            columns = [single for single in singles if single != target and can_be_features(single)]
            for chosen in combinations(
                columns[: None if count == 1 else _MAX_COMBINED_COLUMNS], count
            ):
                if chosen[0] not in views or count > 1:
                    yield DataBinding(chosen, target)


def replace_columns(snapshot: Snapshot, old: FloatArray, new: FloatArray) -> Snapshot:
    """Return each variable that has a column of `old`, with that column of `new` in its place.

    Matching by value also finds a transposed copy, or the table from which a column was taken.
    """
    replacements = {old[:, index].tobytes(): new[:, index] for index in range(old.shape[1])}
    changed = {}
    for path, array in snapshot.items():
        if len(old) not in array.shape or path[-1] == -1:
            continue
        copy = array.astype(float)
        table = copy.reshape(len(old), -1).T if array.shape[0] == len(old) else copy
        for column in table:
            if (replacement := replacements.get(column.tobytes())) is not None:
                column[:] = replacement
                changed[path] = copy
    return changed
