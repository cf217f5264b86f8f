"""The fitted function of the explanatory variables, and inference on its linear contrasts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.special import stdtr

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.scan import Scan
from slopewise.formula.design import Design
from slopewise.formula.estimability import RELATION_TOLERANCE
from slopewise.formula.terms import Term, iter_term_columns
from slopewise.formula.terms.expressions import Expression
from slopewise.formula.terms.power import Power
from slopewise.inference.coefficients import convert_wald_to_f_test, whiten_columns
from slopewise.io.batch import Batch
from slopewise.io.labels import Labels
from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.model.linear_model import LinearModel, compute_t_critical_value
from slopewise.pipeline.explanation.derived_columns import find_derived_columns
from slopewise.pipeline.explanation.rewriting import substitute_expression, substitute_term

type ColumnValues = Mapping[str, Any]
"""Values by input column: level codes for a category, days for a date, and otherwise numbers."""


class Estimates(NamedTuple):
    """Vectors with an entry for each contrast. NaN marks what the fit does not determine."""

    estimate: FloatArray
    standard_error: FloatArray
    p_value: FloatArray
    lower: FloatArray
    upper: FloatArray


@dataclass(frozen=True, eq=False)
class ResponseSurface:
    """A model whose derived columns are replaced by their expressions in the other inputs."""

    model: LinearModel
    design: Design
    """The model's design, whose inputs exclude `derived_columns`."""
    derived_columns: Mapping[str, Expression]
    terms: tuple[Term, ...]
    """The design's terms, then those that the fit dropped, then any offset."""
    dependencies: FloatArray
    """For each dropped term, the combination of `terms` that is constant in the training rows."""

    @classmethod
    def from_fit(cls, scan: Scan, solution: TableSolution, model: LinearModel) -> Self:
        """Build the surface of `model`.

        A dropped term is ignored if it reads a column that the model does not, since `predict`
        ignores that column too.
        """
        design, all_terms = model.design, scan.dataset.design.terms
        retained = solution.retained
        dropped = [
            index
            for index in np.delete(np.arange(len(all_terms)), solution.retained).tolist()
            if design.inputs.keys() >= set(iter_term_columns(all_terms[index]))
        ]
        derived = find_derived_columns(design, scan.sample)
        terms = [*design.terms, *(all_terms[index] for index in dropped)]
        if design.offset is not None:
            terms.append((Power(design.offset),))
        if derived:
            terms = [substitute_term(term, derived) for term in terms]
            design = replace(
                design,
                terms=tuple(terms[: len(retained)]),
                inputs={name: kind for name, kind in design.inputs.items() if name not in derived},
                offset=design.offset and substitute_expression(design.offset, derived),
            )

        dependencies = np.eye(len(dropped), len(terms), len(retained))
        rows = dict(zip(dropped, dependencies, strict=True))
        for term_index, _constant, coefficients in solution.dependencies:
            if term_index in rows:
                columns = np.searchsorted(solution.retained, list(coefficients))
                rows[term_index][columns] = np.negative(list(coefficients.values()))
        return cls(model, design, derived, tuple(terms), dependencies)

    @cached_property
    def slopes(self) -> FloatArray:
        """The coefficient of each of `terms`: 0 for a dropped one, and 1 for the offset."""
        offset_slopes = np.ones(int(self.design.offset is not None))
        dropped_slopes = np.zeros(len(self.dependencies))
        return np.concatenate([self.model.parameters[1:], dropped_slopes, offset_slopes])

    @cached_property
    def term_indices(self) -> dict[str, list[int]]:
        """For each input, the indices of the `terms` that read it."""
        indices: dict[str, list[int]] = {name: [] for name in self.design.inputs}
        for index, term in enumerate(self.terms):
            for name in set(iter_term_columns(term)):
                indices[name].append(index)
        return indices

    @cached_property
    def variables(self) -> list[str]:
        """The inputs that a fitted term reads, in the design's order."""
        if self.design.is_identity:
            return list(self.design.names)
        term_count = len(self.design.terms)
        return [
            name
            for name, indices in self.term_indices.items()
            if indices and indices[0] < term_count
        ]

    @property
    def covariance(self) -> CovarianceEstimate | None:
        """The covariance of the parameters, or None if there are no errors to estimate."""
        covariance = self.model.covariance_estimate
        is_undefined = isinstance(covariance, NoCovariance) or self.model.statistics.is_exact
        return None if is_undefined else covariance  # type: ignore[return-value]

    def get_fitted_indices(self, variable: str) -> IndexArray:
        """Return the indices of the design's terms that read `variable`."""
        indices = np.array(self.term_indices[variable], np.intp)
        return indices[indices < len(self.design.terms)]

    def list_moderators(self, variable: str) -> list[str]:
        """Return the other inputs that share a term with `variable`, and so change its effect."""
        terms = (self.terms[index] for index in self.term_indices[variable])
        names = dict.fromkeys(name for term in terms for name in iter_term_columns(term))
        return [name for name in names if name != variable]

    def estimate_contrasts(
        self, variable: str, contrasts: FloatArray, confidence_level: float = 0.95
    ) -> Estimates:
        """Estimate each row of `contrasts`, whose columns are the `term_indices` of `variable`.

        A contrast has no estimate if it depends on which of some dependent terms was dropped, or
        if `variable` also has absorbed effects, which would change with it.
        """
        indices = self.term_indices[variable]
        is_estimable = np.isfinite(contrasts).all(axis=1) & (variable not in self.design.absorbed)
        contrasts = np.where(is_estimable[:, None], contrasts, 0)
        if len(self.dependencies):
            dependencies = self.dependencies[:, indices].T
            tolerances = RELATION_TOLERANCE * np.abs(contrasts) @ np.abs(dependencies)
            is_estimable &= (np.abs(contrasts @ dependencies) <= tolerances).all(axis=1)
        estimates = np.where(is_estimable, contrasts @ self.slopes[indices], np.nan)
        if (covariance := self.covariance) is None:
            return Estimates(estimates, *np.full((4, len(estimates)), np.nan))

        parameter_indices = self.get_fitted_indices(variable) + 1
        contrasts = contrasts[:, : len(parameter_indices)]
        errors, negative_errors = (
            np.linalg.norm(contrasts @ part.root[parameter_indices], axis=1)
            for part in (covariance, covariance.negative_part)
        )
        is_unknown = contrasts[:, np.isin(parameter_indices, covariance.inestimable_indices)]
        errors[~is_estimable | is_unknown.any(axis=1) | (negative_errors > errors)] = np.nan
        dof = covariance.degrees_of_freedom
        margins = compute_t_critical_value(confidence_level, dof) * errors
        with np.errstate(divide="ignore", invalid="ignore"):
            p_values = 2 * stdtr(dof, -np.abs(estimates / errors))
        return Estimates(estimates, errors, p_values, estimates - margins, estimates + margins)

    def compute_joint_p_value(self, variable: str) -> float | None:
        """Test that all terms of `variable` have zero slopes. Return None if that is impossible."""
        indices = self.get_fitted_indices(variable) + 1
        covariance = self.covariance
        if covariance is None or np.isin(indices, covariance.inestimable_indices).any():
            return None
        roots = covariance.root[indices], covariance.negative_part.root[indices]
        if (whitened := whiten_columns(*roots, self.model.parameters[indices, None])) is None:
            return None
        statistic = float(np.vdot(whitened, whitened))
        dof = covariance.degrees_of_freedom
        return convert_wald_to_f_test(statistic, len(indices), dof).p_value


def build_batch(
    design: Design, values: ColumnValues, row_count: int, rows: Batch | None = None
) -> Batch:
    """Return `row_count` rows of the inputs of `design`: from `values`, or else from `rows`."""
    numbers, labels = {}, {}
    for name in design.inputs:
        if name in values and name in design.levels:
            labels[name] = Labels(np.full(row_count, values[name], np.intp), design.levels[name])
        elif name in values:
            numbers[name] = np.full(row_count, values[name], np.float64)
        elif rows is not None and name in design.levels:
            labels[name] = rows.labels[name]
        elif rows is not None:
            numbers[name] = rows.numbers[name]
    return Batch(range(row_count), numbers, labels)
