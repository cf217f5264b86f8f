"""Tests and confidence intervals for a model's coefficients."""

from collections.abc import Iterable
from math import inf, nan
from typing import NamedTuple

import numpy as np
lazy from scipy.special import fdtrc, stdtr

from slopewise.formula.design import Design
from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray
from slopewise.model.covariance import NoCovariance
from slopewise.model.linear_model import LinearModel, compute_t_critical_value
from slopewise.text import format_list

INTERCEPT_NAME = "(intercept)"
RANK_TOLERANCE = 1e-7


class CoefficientEstimate(NamedTuple):
    """One row of the coefficient table. The last five fields are None without a covariance."""

    term: str
    coefficient: float
    standardised: float | None = None
    """The change in the target per standard deviation of the term, in standard deviations."""
    standard_error: float | None = None
    t: float | None = None
    p: float | None = None
    lower: float | None = None
    upper: float | None = None


class FTest(NamedTuple):
    """An F statistic and its upper-tail probability."""

    statistic: float
    p_value: float


def compute_coefficient_estimates(
    model: LinearModel, confidence_level: float, standardized_slopes: FloatArray | None
) -> list[CoefficientEstimate]:
    """Return the rows of the coefficient table, with intervals at `confidence_level`."""
    coefficients = model.coefficients
    standardized: list[float | None] = [None] * len(coefficients)
    if standardized_slopes is not None:
        standardized[1:] = standardized_slopes.tolist()
    columns = [[INTERCEPT_NAME, *model.design.names], coefficients.tolist(), standardized]
    standard_errors = model.standard_errors
    if standard_errors is not None and not isinstance(model.covariance_estimate, NoCovariance):
        dof = model.covariance_estimate.degrees_of_freedom
        with np.errstate(divide="ignore", invalid="ignore"):
            t_values = coefficients / standard_errors
        margins = compute_t_critical_value(confidence_level, dof) * standard_errors
        p_values = 2 * stdtr(dof, -np.abs(t_values))
        lower, upper = coefficients - margins, coefficients + margins
        columns += [
            column.tolist() for column in (standard_errors, t_values, p_values, lower, upper)
        ]
    estimates = [CoefficientEstimate(*row) for row in zip(*columns, strict=True)]
    return estimates if model.design.intercept else estimates[1:]


def format_coefficient_names(design: Design, indices: Iterable[int]) -> str:
    """List the coefficients at `indices`, of which 0 is the intercept, for use in a sentence."""
    names = _("(intercept)"), *design.names
    return format_list(names[index] for index in indices)


def describe_negative_variances(design: Design, indices: Iterable[int]) -> str:
    """Return the sentence that says why the coefficients at `indices` have no standard error."""
    return _(
        "There is no standard error for {names}: the two-way clustered variance is negative.",
        code="negative_variance",
        names=format_coefficient_names(design, indices),
    )


def compute_overall_f_test(model: LinearModel) -> FTest | None:
    """Return the Wald test that every slope is zero, or None if `model` cannot test that."""
    slopes = model.parameters[1:]
    covariance, statistics = model.covariance_estimate, model.statistics
    if isinstance(covariance, NoCovariance) or not len(slopes) or not statistics.tss:
        return None
    if not statistics.rss:
        return FTest(inf, 0.0)
    if covariance.kind == "classical":
        wald_statistic = statistics.explained_sum_of_squares / statistics.residual_sd**2
    else:
        negative_root = covariance.negative_part.root
        whitened = whiten_columns(covariance.root[1:], negative_root[1:], slopes[:, None])
        if whitened is None:  # there are too few clusters to test all slopes jointly
            return None
        wald_statistic = float(np.vdot(whitened, whitened))
    return convert_wald_to_f_test(wald_statistic, len(slopes), covariance.degrees_of_freedom)


def whiten_columns(
    root: FloatArray, negative_root: FloatArray, columns: FloatArray
) -> FloatArray | None:
    """Return `columns` whitened by the covariance `root @ root.T`.

    Return None if that is singular or, less `negative_root @ negative_root.T`, is not positive
    definite. A Wald statistic would then divide by a variance that clipping made up.
    """
    if not len(root):
        return columns
    standard_errors = np.linalg.norm(root, axis=1, keepdims=True) + 1e-300
    svd = np.linalg.svd(root / standard_errors, full_matrices=False)
    if not svd.S[-1] > RANK_TOLERANCE * svd.S[0]:
        return None
    whitening = (svd.U / standard_errors / svd.S).T
    if negative_root.size and np.linalg.norm(whitening @ negative_root, 2) >= 1:
        return None
    return np.asarray(whitening @ columns)


def convert_wald_to_f_test(
    wald_statistic: float, restriction_count: int, residual_dof: int
) -> FTest:
    """Return the F test for `wald_statistic`. It is NaN if `restriction_count` is 0."""
    statistic = max(wald_statistic, 0.0) / restriction_count if restriction_count else nan
    return FTest(statistic, float(fdtrc(restriction_count, residual_dof, statistic)))
