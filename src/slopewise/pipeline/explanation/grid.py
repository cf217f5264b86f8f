"""Predictions on the Cartesian product of some columns' values, with the others held fixed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import polars as pl

from slopewise.fixed_effects.within import NULL_VECTOR_TOLERANCE
from slopewise.formula.estimability import compute_estimable_mask
from slopewise.linalg.arrays import FloatArray
from slopewise.model.linear_model import LinearModel
from slopewise.model.predict import format_extrapolation_warning
from slopewise.pipeline.explanation import arguments
from slopewise.pipeline.explanation.explainer import FitExplainer
from slopewise.pipeline.explanation.surface import ColumnValues, build_batch

_RESULT_NAMES = ("prediction", "lower", "upper")
_CHUNK_CELLS = 2**22


def predict_grid(
    explainer: FitExplainer, values: Mapping[str, Any], confidence_level: float = 0.95
) -> tuple[pl.DataFrame, str | None]:
    """Return the frame of `Fit.predict_grid`, and a warning if it extrapolates."""
    surface, model = explainer.surface, explainer.model
    design = surface.design
    parsed = {}
    for text, column_values in values.items():
        name = arguments.resolve_variable(surface, text, design.required_columns)
        if name in design.inputs:
            parsed[name] = arguments.parse_column_values(design, name, column_values)
        else:
            parsed[name] = _parse_absorbed_levels(model, name, column_values)
    grid = arguments.expand_grid(parsed)
    row_count = max(map(len, grid.values()), default=1)
    reference = explainer.compute_reference_values(is_sampled=False)

    chunk_size = max(_CHUNK_CELLS // (len(design.terms) + len(design.inputs) + 1), 1)
    chunks = []
    for start in range(0, row_count, chunk_size):
        chunk = {name: column[start : start + chunk_size] for name, column in grid.items()}
        chunks.append(_predict_rows(explainer, chunk, reference, confidence_level))
    results = np.concatenate(chunks, axis=1)
    if absorbed_names := [name for name in grid if name in model.effects]:
        results[0] += _sum_fixed_effects(explainer, grid, absorbed_names)
    results = design.to_target_units(np.where(np.isfinite(results), results, np.nan))

    columns = {
        name: arguments.build_input_column(design, name, column)
        if name in design.inputs
        else arguments.build_output_column(model.effects[name].levels, "text").gather(column)
        for name, column in grid.items()
    }
    columns = arguments.rename_reserved(columns, _RESULT_NAMES)
    frame = pl.DataFrame(columns | dict(zip(_RESULT_NAMES, results, strict=True)), nan_to_null=True)
    return frame, format_extrapolation_warning(model, _count_extrapolated_rows(model, grid))


def _predict_rows(
    explainer: FitExplainer, values: ColumnValues, reference: ColumnValues, confidence_level: float
) -> FloatArray:
    """Return the fitted values and their confidence bounds at the average fixed effects.

    As in `predict`, a model with such effects has no bounds.
    """
    model, design = explainer.model, explainer.surface.design
    covariance = explainer.surface.covariance
    with np.errstate(all="ignore"):
        x = explainer.build_matrix(values, reference)
        fitted = model.compute_fitted_values(x) + explainer.compute_offset(values, reference)
        half_widths = np.full(len(fitted), np.nan)
        if covariance and not (covariance.inestimable_indices or design.absorbed):
            half_widths = model.compute_interval_half_widths(
                x, confidence_level, is_prediction_interval=False
            )
    if design.relations:
        batch = build_batch(design, {**reference, **values}, len(fitted))
        fitted[~compute_estimable_mask(design, batch)] = np.nan
    return np.array([fitted, fitted - half_widths, fitted + half_widths])


def _parse_absorbed_levels(model: LinearModel, name: str, values: Any) -> list[int]:
    """Return the index of each of `values` among the levels of the absorbed column `name`."""
    codes = {level: code for code, level in enumerate(model.effects[name].levels)}
    items = arguments.to_list(values) or [values]
    return [codes[arguments.match_level(name, item, codes, codes)] for item in items]


def _sum_fixed_effects(explainer: FitExplainer, grid: ColumnValues, names: list[str]) -> FloatArray:
    """Return the total effect of the absorbed columns `names`; NaN where it is not identified."""
    effects, design = explainer.model.effects, explainer.surface.design
    total = np.zeros(len(grid[names[0]]))
    null_components = total.copy()
    for name in names:
        level_index, codes = effects[name].level_index, grid[name]
        if name in design.inputs:
            codes = level_index.encode_rows(build_batch(design, {name: codes}, len(codes)), name)
        total += np.where(codes >= 0, effects[name].values.take(codes), np.nan)
        if len(names) == len(effects) and level_index.null_vector is not None:
            null_components += level_index.null_vector[codes]
    return np.where(np.abs(null_components) < NULL_VECTOR_TOLERANCE, total, np.nan)


def _count_extrapolated_rows(model: LinearModel, grid: ColumnValues) -> dict[str, int]:
    """Return the number of rows of `grid` far outside the training range, for each such input."""
    names = model.design.numeric_inputs
    bounds = zip(names, *model.extrapolation_bounds, strict=True) if names else ()
    counts = {
        name: int(((grid[name] < low) | (grid[name] > high)).sum())
        for name, low, high in bounds
        if name in grid
    }
    return {name: count for name, count in counts.items() if count}
