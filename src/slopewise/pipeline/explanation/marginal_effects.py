"""Average slopes, and average differences from a baseline, with their standard errors."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
lazy import polars as pl

from slopewise.errors import OptionError
from slopewise.formula.design import Design
from slopewise.formula.levels import sort_levels
from slopewise.io.table import ColumnTypes
from slopewise.linalg.arrays import FloatArray
from slopewise.pipeline.explanation import arguments
from slopewise.pipeline.explanation.averaging import GroupKey, TrainingRows, compute_term_means
from slopewise.pipeline.explanation.contrasts import ProfileBuilder, TermProfile
from slopewise.pipeline.explanation.explainer import FitExplainer
from slopewise.pipeline.explanation.steps import Step
from slopewise.pipeline.explanation.surface import Estimates
from slopewise.text import quote_text

SLOPE_LABEL = "dY/dX"
_CHUNK_CELLS = 2**20


class _VariableContrasts(NamedTuple):
    """The contrasts of one variable, before the rows are averaged."""

    labels: list[str]
    profile: TermProfile
    has_baseline: bool
    """Whether the profile's first row is a baseline, which is subtracted from the others."""

    def evaluate_matrix(self, means: FloatArray) -> FloatArray:
        matrix = self.profile.evaluate_matrix(means)
        return matrix[1:] - matrix[0] if self.has_baseline else matrix


class MarginalEffects(NamedTuple):
    """A table with a row for each variable, scenario of `at`, group of `by` and contrast."""

    variables: list[str]
    contrasts: list[str]
    conditions: dict[str, tuple[list[Any], str]]
    """The values and the kind of each column of `by`, and of each list in `at`."""
    estimates: Estimates

    def to_records(self) -> list[dict[str, Any]]:
        """Return the rows as plain data, without the `conditions`. A missing value is NaN."""
        names = "variable", "contrast", *Estimates._fields
        columns = self.variables, self.contrasts, *(column.tolist() for column in self.estimates)
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def to_frame(self) -> pl.DataFrame:
        """Return the table as a frame, in which a missing value is null."""
        labels = {"variable": self.variables, "contrast": self.contrasts}
        conditions = {
            name: arguments.build_output_column(*column) for name, column in self.conditions.items()
        }
        conditions = arguments.rename_reserved(conditions, [*labels, *Estimates._fields])
        columns = {name: pl.Series(values, dtype=pl.String) for name, values in labels.items()}
        return pl.DataFrame(columns | conditions | self.estimates._asdict(), nan_to_null=True)


def compute_marginal_effects(
    explainer: FitExplainer,
    variables: Any = None,
    by: Any = None,
    at: Any = None,
    confidence_level: float = 0.95,
) -> MarginalEffects:
    """Average the effects of `variables` over all training rows, in at most one pass.

    The arguments are those of `Fit.marginal_effects`. Raise `OptionError` if one is invalid.
    """
    surface = explainer.surface
    design = surface.design
    names = surface.variables
    if variables is not None:
        texts = arguments.to_list(variables)
        names = [arguments.resolve_variable(surface, text, design.inputs) for text in texts]
    at_values, listed_names = _parse_scenarios(explainer, at)
    group_columns = _resolve_group_columns(explainer, by, at_values)
    grid = arguments.expand_grid(at_values)
    scenarios = [dict(zip(grid, row, strict=True)) for row in zip(*grid.values(), strict=True)]
    scenarios = scenarios or [{}]

    builder = ProfileBuilder(surface)
    contrasts = {name: _build_contrasts(explainer, builder, name) for name in names}
    contrast_count = sum(len(contrast.labels) for contrast in contrasts.values())
    arguments.validate_result_size(contrast_count * len(scenarios))
    rows = TrainingRows(explainer.scan, explainer.solution)
    means = compute_term_means(rows, design, list(builder.products), group_columns, scenarios)
    arguments.validate_result_size(contrast_count * len(scenarios) * len(means))
    cells = list(product(range(len(scenarios)), _sort_groups(design, group_columns, list(means))))

    variable_column, contrast_column, cell_column = [], [], []
    estimates = [np.zeros((len(Estimates._fields), 0))]
    for name, contrast in contrasts.items():
        cells_per_chunk = max(_CHUNK_CELLS // contrast.profile.coefficients.size, 1)
        for start in range(0, len(cells), cells_per_chunk):
            chunk = cells[start : start + cells_per_chunk]
            matrix = np.vstack(
                [contrast.evaluate_matrix(means[key][index]) for index, key in chunk]
            )
            estimates.append(np.array(surface.estimate_contrasts(name, matrix, confidence_level)))
        variable_column += [name] * (len(cells) * len(contrast.labels))
        contrast_column += contrast.labels * len(cells)
        cell_column += [cell for cell in cells for _label in contrast.labels]

    conditions: dict[str, tuple[list[Any], str]] = {}
    for index, (name, kind) in enumerate(group_columns.items()):
        conditions[name] = [key[index] for _scenario_index, key in cell_column], kind
    for name in listed_names:
        values = [scenarios[scenario_index][name] for scenario_index, _key in cell_column]
        if levels := design.levels.get(name):
            values = [levels[code] for code in values]
        conditions[name] = values, design.inputs[name]
    table = Estimates(*np.concatenate(estimates, axis=1))
    return MarginalEffects(variable_column, contrast_column, conditions, table)


def _parse_scenarios(explainer: FitExplainer, at: Any) -> tuple[dict[str, list[Any]], list[str]]:
    """Return the values in `at` by input, and the inputs whose values were given as a list."""
    if not isinstance(at, Mapping | None):
        raise OptionError(
            '`at` must map columns to values, such as {{"age": [30, 60]}}; got {type_name}.',
            code="invalid_option",
            type_name=type(at).__name__,
        )
    surface = explainer.surface
    values, listed_names = {}, []
    for text, value in (at or {}).items():
        name = arguments.resolve_variable(surface, text, surface.design.inputs)
        values[name] = arguments.parse_column_values(surface.design, name, value)
        if not arguments.is_scalar(value):
            listed_names.append(name)
    return values, listed_names


def _resolve_group_columns(
    explainer: FitExplainer, by: Any, at_values: Mapping[str, Any]
) -> ColumnTypes:
    """Return the kind of each column that `by` names, which may be any column of the table."""
    dataset = explainer.solution.dataset
    read_columns = dataset.row_filter.column_types
    columns = {}
    for name in dataset.table.resolve_names(map(str, arguments.to_list(by))):
        if name in at_values:
            raise OptionError(
                "{name} is in both `by` and `at`. Keep it in one of them.",
                code="column_in_by_and_at",
                name=quote_text(name),
            )
        columns[name] = read_columns.get(name) or dataset.table.find_column(name).kind
    return columns


def _sort_groups(design: Design, by: ColumnTypes, keys: list[GroupKey]) -> list[GroupKey]:
    """Sort `keys` by each column's levels or values, with a missing value last."""
    ranks = []
    for index, (name, kind) in enumerate(by.items()):
        values = {key[index] for key in keys} - {None}
        leading_levels = design.levels.get(name, ())
        ordered = sort_levels(values, leading_levels) if kind == "text" else sorted(values)
        ranks.append({value: rank for rank, value in enumerate([*ordered, None])})
    return sorted(keys, key=lambda key: list(map(dict.__getitem__, ranks, key, strict=True)))


def _build_contrasts(
    explainer: FitExplainer, builder: ProfileBuilder, variable: str
) -> _VariableContrasts:
    """Return the slope of `variable` or, if it has none, its differences from a baseline."""
    design = explainer.surface.design
    values: Sequence[Any]
    labels: Sequence[str]
    if variable in design.levels:
        labels = design.levels[variable]
        values = range(len(labels))
    elif explainer.is_binary(variable):
        labels, values = ("0", "1"), (0.0, 1.0)
    elif profile := builder.build_slope_profile(variable):
        return _VariableContrasts([SLOPE_LABEL], profile, has_baseline=False)
    else:
        labels, values = list_intervals(explainer, variable)
    contrast_labels = [f"{label} - {labels[0]}" for label in labels[1:]]
    profile = builder.build_value_profile(variable, values)
    return _VariableContrasts(contrast_labels, profile, has_baseline=True)


def list_intervals(explainer: FitExplainer, variable: str) -> tuple[list[str], list[float]]:
    """Return a label and a value for each interval between the steps of `variable`."""
    low, high = explainer.model.ranges[variable]
    steps = explainer.find_steps(variable)
    is_date = explainer.model.design.inputs[variable] == "date"

    def format_bound(value: float) -> str:
        return str(np.datetime64(round(value), "D")) if is_date else f"{value:.7g}"

    def format_interval(start: Step | None, end: Step | None) -> str:
        left = format_bound(start.threshold if start else low)
        right = format_bound(end.threshold if end else high)
        opening = "(" if start and start.is_right_closed else "["
        closing = ")" if end and not end.is_right_closed else "]"
        return left if left == right else f"{opening}{left}, {right}{closing}"

    labels = list(map(format_interval, [None, *steps], [*steps, None], strict=True))
    return labels, [low, *(step.above for step in steps)]
