"""The coefficients and fit statistics of every model of a `GroupedModel`, as frames.

A frame refers to a model by the column `index`, which is that of its key.
"""

from collections import defaultdict

import numpy as np
import polars as pl
from scipy.special import stdtr

from slopewise.formula.design import Design
from slopewise.formula.terms import get_term_factors
from slopewise.formula.terms.category import LevelIndicator
from slopewise.inference.coefficients import (
    INTERCEPT_NAME,
    CoefficientEstimate,
    compute_coefficient_estimates,
)
from slopewise.linalg.arrays import FloatArray
from slopewise.model.grouped.grouped_model import GroupedModel
from slopewise.model.grouped.stack import CovarianceStack, ModelStack
from slopewise.model.linear_model import compute_t_critical_value

_ESTIMATE_SCHEMA = {"index": pl.Int64, "term": pl.String} | dict.fromkeys(
    CoefficientEstimate._fields[1:], pl.Float64
)


def compute_estimate_frame(model: GroupedModel, confidence_level: float) -> pl.DataFrame:
    """Return the coefficient tables of all models, one below another in the order of the keys."""
    rows = [
        (index, *estimate)
        for index, separate_model in model.models.items()
        for estimate in compute_coefficient_estimates(separate_model, confidence_level, None)
    ]
    frame = pl.DataFrame(rows, _ESTIMATE_SCHEMA, orient="row")
    if model.stack is not None:
        stacked = _compute_stack_estimates(model.stack, model.template.design, confidence_level)
        frame = pl.concat([frame, stacked], how="diagonal")
    return frame if frame["index"].is_sorted() else frame.sort("index", maintain_order=True)


def list_terms(model: GroupedModel, estimates: pl.DataFrame) -> list[str]:
    """Return the distinct terms of `estimates`, in the template's order and then any others."""
    terms = estimates["term"].unique(maintain_order=True).to_list()
    ranks = {name: rank for rank, name in enumerate((INTERCEPT_NAME, *model.template.design.names))}
    return sorted(terms, key=lambda name: ranks.get(name, len(ranks)))


def select_comparable_estimates(model: GroupedModel, estimates: pl.DataFrame) -> pl.DataFrame:
    """Return `estimates` without those that mean something else, because a baseline differs.

    The baseline of a category defines its indicators, and the terms that they modify.
    """
    design = model.template.design
    names_by_factors: dict[frozenset[object], str] = {
        frozenset(get_term_factors(term)): name
        for term, name in zip(design.terms, design.names, strict=True)
    }
    names_by_factors[frozenset()] = INTERCEPT_NAME
    names_by_column: dict[str, set[str]] = defaultdict(set)
    for factors, name in names_by_factors.items():
        for factor in factors:
            if isinstance(factor, LevelIndicator) and factor.has_baseline:
                names_by_column[factor.column] |= {
                    name,
                    names_by_factors.get(factors - {factor}, name),
                }
    for column, names in names_by_column.items():
        if indices := model.find_other_baselines(column):
            is_affected = pl.col("index").is_in(indices) & pl.col("term").is_in(list(names))
            estimates = estimates.remove(is_affected)
    return estimates


def compute_statistics_frame(model: GroupedModel) -> pl.DataFrame:
    """Return a row for each key, with its fit statistics, its error and its note."""
    key_count = len(model.keys)
    r2, residual_sd = np.full((2, key_count), np.nan)
    for index, separate_model in model.models.items():
        statistics = separate_model.statistics
        r2[index], residual_sd[index] = statistics.r2, statistics.residual_sd
    if (stack := model.stack) is not None:
        r2[stack.key_indices] = 1 - _divide_or_nan(stack.rss, stack.tss)
        variances = _divide_or_nan(stack.rss, stack.degrees_of_freedom.astype(float))
        residual_sd[stack.key_indices] = np.sqrt(variances)
    texts = {"error": model.errors, "note": model.describe_differences()}
    return pl.DataFrame(
        {
            "rows_used": model.row_counts,
            "r2": pl.Series(r2, nan_to_null=True),
            "residual_sd": pl.Series(residual_sd, nan_to_null=True),
        }
        | {
            name: pl.Series(
                [str(by_index.get(i, "")) or None for i in range(key_count)], dtype=pl.String
            )
            for name, by_index in texts.items()
        }
    )


def attach_keys(model: GroupedModel, frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with the columns of the keys first, in place of any column `index`.

    A grouping column that has the name of a column of `frame` gets a prime.
    """
    keys = model.keys.frame
    if "index" in frame.columns:
        keys, frame = keys[frame["index"]], frame.drop("index")
    for name in model.keys.names:
        unique_name = name
        while unique_name in frame.columns or (unique_name != name and unique_name in keys.columns):
            unique_name += "′"
        keys = keys.rename({name: unique_name})
    return keys.hstack(frame)


def _compute_stack_estimates(
    stack: ModelStack, design: Design, confidence_level: float
) -> pl.DataFrame:
    """Return the coefficient tables of `stack`, without the columns that would be all null."""
    has_intercept = np.full((len(stack), 1), design.intercept)
    entries, parameter_indices = np.nonzero(np.hstack([has_intercept, stack.retained]))
    coefficients = design.convert_to_raw_powers(stack.parameters.T)[parameter_indices, entries]
    frame = pl.DataFrame(
        {
            "index": stack.key_indices[entries],
            "term": pl.Series([INTERCEPT_NAME, *design.names]).gather(parameter_indices),
            "coefficient": coefficients,
        }
    )
    if not isinstance(covariance := stack.covariance, CovarianceStack):
        return frame
    errors = np.linalg.norm(_compute_raw_roots(covariance, design), axis=2)
    errors = errors[parameter_indices, entries]
    distinct_dofs, dof_codes = np.unique(stack.degrees_of_freedom, return_inverse=True)
    critical_values = [compute_t_critical_value(confidence_level, dof) for dof in distinct_dofs]
    margins = np.take(critical_values, dof_codes[entries]) * errors
    dofs = stack.degrees_of_freedom[entries]
    with np.errstate(divide="ignore", invalid="ignore"):
        t_values = coefficients / errors
    columns = {
        "standard_error": errors,
        "t": t_values,
        "p": 2 * stdtr(dofs, -np.abs(t_values)),
        "lower": coefficients - margins,
        "upper": coefficients + margins,
    }
    saturated_rows = np.flatnonzero(dofs == 0)
    return frame.with_columns(
        pl.Series(name, values).scatter(saturated_rows, None) for name, values in columns.items()
    )


def _compute_raw_roots(covariance: CovarianceStack, design: Design) -> FloatArray:
    """Return the roots for the displayed coefficients, indexed by coefficient and then by entry."""
    roots = covariance.root.transpose(1, 0, 2).copy()
    roots[0] -= np.einsum("gi,igj->gj", covariance.center, roots[1:])
    return np.asarray(design.convert_to_raw_powers(roots))


def _divide_or_nan(numerators: FloatArray, denominators: FloatArray) -> FloatArray:
    return numerators / np.where(denominators == 0, np.nan, denominators)
