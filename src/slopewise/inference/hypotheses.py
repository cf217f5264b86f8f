"""Wald tests and type II ANOVA, computed from a model's covariance without its training rows."""

from collections.abc import Iterable, Sequence
from math import nan
from typing import NamedTuple

import numpy as np

from slopewise.errors import DataError, OptionError
from slopewise.formula.term_groups import format_factor_spec_names
from slopewise.formula.terms import Term
from slopewise.formula.terms.expressions import format_expression
from slopewise.inference.coefficients import RANK_TOLERANCE, convert_wald_to_f_test, whiten_columns
from slopewise.inference.restrictions import parse_restrictions
from slopewise.linalg.arrays import FloatArray
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.model.linear_model import LinearModel
from slopewise.pickling import pickled_as_plain_data
from slopewise.reprs import format_repr


@pickled_as_plain_data
class WaldTest(NamedTuple):
    """The result of `Model.wald`: an F test of linear restrictions.

    Attributes
    ----------
    hypothesis : str
        The equations that were tested.
    f_statistic, p_value : float
        The F statistic and its p-value.
    df : int
        The number of independent restrictions.
    residual_df : int
        The degrees of freedom of the denominator.
    estimate, standard_error : float or None
        For a single restriction, its left side minus its right side, and the standard error of
        that.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
    >>> test = fit.wald("x = 2")
    >>> round(test.estimate, 6), test.df, test.residual_df
    (0.1, 1, 3)
    """

    hypothesis: str
    f_statistic: float
    p_value: float
    df: int
    residual_df: int
    estimate: float | None = None
    standard_error: float | None = None

    def __repr__(self) -> str:
        return format_repr(self, self._fields)


class TermTest(NamedTuple):
    """One row of an ANOVA table. F and p are NaN if the covariance cannot test the term."""

    term: str
    df: int
    f_statistic: float
    p_value: float


def compute_wald_test(model: LinearModel, hypotheses: Sequence[str]) -> WaldTest:
    """Test the linear `hypotheses` jointly.

    Raises `OptionError` if they are invalid, and `DataError` if the covariance cannot test them.
    """
    covariance = _require_covariance_estimate(model)
    design = model.design
    term_indices: dict[str, list[int]] = {}
    for index, term in enumerate(design.terms, 1):
        term_name = ":".join(format_factor_spec_names(design, term))
        term_indices.setdefault(term_name, []).append(index)
    rows = _drop_redundant_restrictions(parse_restrictions(hypotheses, design, term_indices))
    contrasts, constants = rows[:, :-1], rows[:, -1]
    estimates = contrasts @ model.coefficients + constants
    root, negative_root = (
        contrasts @ design.convert_to_raw_powers(part.uncentered_root)
        for part in (covariance, covariance.negative_part)
    )
    whitened = whiten_columns(root, negative_root, estimates[:, None])
    if whitened is None or contrasts[:, covariance.inestimable_indices].any():
        raise DataError(
            "The covariance of the coefficients in that hypothesis is singular, negative or "
            "unknown, as with too few clusters. Test fewer coefficients, or use another type of "
            "standard error.",
            code="hypothesis_not_estimable",
        )
    restriction_count = len(estimates)
    wald_statistic = float(np.vdot(whitened, whitened))
    residual_dof = covariance.degrees_of_freedom
    f_statistic, p_value = convert_wald_to_f_test(wald_statistic, restriction_count, residual_dof)
    test = WaldTest(", ".join(hypotheses), f_statistic, p_value, restriction_count, residual_dof)
    if restriction_count > 1:
        return test
    return test._replace(estimate=float(estimates[0]), standard_error=float(np.linalg.norm(root)))


def compute_anova(model: LinearModel) -> list[TermTest]:
    """Return type II tests: each formula term is tested given all that do not contain it."""
    covariance = _require_covariance_estimate(model)
    design = model.design
    all_terms = (*design.terms, *(relation.term for relation in design.relations))
    spec_names = {term: format_factor_spec_names(design, term) for term in all_terms}
    # A complete polynomial is tested in centered powers, which are better conditioned than raw.
    transform = design.convert_to_raw_powers(np.eye(len(design.terms) + 1))
    for base, power_indices in design.centered_powers.items():
        if design.polynomials.get(format_expression(base)) == len(power_indices):
            parameter_indices = np.add(list(power_indices.values()), 1)
            transform[parameter_indices] = np.eye(len(transform))[parameter_indices]
    root = transform @ covariance.uncentered_root
    negative_root = transform @ covariance.negative_part.uncentered_root
    coefficients = transform @ model.parameters

    def compute_removal_statistic(terms: set[Term]) -> tuple[float, int]:
        """Return the Wald statistic for removing `terms`, and the resulting decrease in rank."""
        indices = [index for index, term in enumerate(design.terms, 1) if term in terms]
        # A linearly dependent term that is not removed still spans part of the removed space.
        relation_weights = [
            dict(relation.weighted_terms)
            for relation in design.relations
            if relation.term not in terms
        ]
        weight_rows = [
            [weights.get(design.terms[index - 1], 0.0) for index in indices]
            for weights in relation_weights
        ]
        retained_span = np.reshape(weight_rows, (len(relation_weights), len(indices))).T
        retained_rank = 0
        if retained_span.any():
            retained_rank = int(np.linalg.matrix_rank(retained_span, rtol=RANK_TOLERANCE))
        removed_rank = len(indices) - retained_rank
        columns = np.column_stack([retained_span, coefficients[indices]])
        whitened = whiten_columns(root[indices], negative_root[indices], columns)
        if whitened is None or set(indices) & set(covariance.inestimable_indices):
            return nan, removed_rank
        basis = np.linalg.svd(whitened[:, :-1], full_matrices=False).U[:, :retained_rank]
        residual = whitened[:, -1] - basis @ (whitened[:, -1] @ basis)
        return float(residual @ residual), removed_rank

    tests = []
    for names in dict.fromkeys(spec_names.values()):
        containing_terms = {term for term in all_terms if set(spec_names[term]) >= set(names)}
        higher_terms = {term for term in containing_terms if set(spec_names[term]) != set(names)}
        containing_statistic, containing_rank = compute_removal_statistic(containing_terms)
        higher_statistic, higher_rank = compute_removal_statistic(higher_terms)
        dof = containing_rank - higher_rank
        f_statistic, p_value = convert_wald_to_f_test(
            containing_statistic - higher_statistic, dof, covariance.degrees_of_freedom
        )
        tests.append(TermTest(":".join(names), dof, f_statistic, p_value))
    return tests


def _require_covariance_estimate(model: LinearModel) -> CovarianceEstimate:
    """Return the covariance of `model`. Raises `DataError` if it has none, or the fit is exact."""
    if isinstance(model.covariance_estimate, NoCovariance):
        raise DataError(
            "This model has no standard errors to test with: {reason}. Fit one that has.",
            code="no_standard_errors",
            reason=model.covariance_estimate.describe_reason(),
        )
    if model.statistics.is_exact:
        raise DataError("The fit is exact, so there are no errors to test.", code="exact_fit")
    return model.covariance_estimate


def _drop_redundant_restrictions(rows: Iterable[FloatArray]) -> FloatArray:
    """Return the `rows` that earlier ones do not imply. Raises `OptionError` on a contradiction."""
    independent_rows: list[FloatArray] = []
    for row in rows:
        matrix = np.array([*independent_rows, row])
        matrix /= np.abs(matrix).max(axis=0) + 1e-300
        if np.linalg.matrix_rank(matrix[:, :-1]) > len(independent_rows):
            independent_rows.append(row)
        elif np.linalg.matrix_rank(matrix) > len(independent_rows):
            raise OptionError(
                "The hypotheses contradict each other. Leave one of them out.",
                code="contradictory_hypotheses",
            )
    return np.array(independent_rows)
