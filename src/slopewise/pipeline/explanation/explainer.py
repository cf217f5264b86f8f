"""`FitExplainer`, through which the API, the summary, the report and the figures read a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.scan import Scan
from slopewise.formula.terms import iter_term_columns
from slopewise.formula.terms.power import Power
from slopewise.io.table import ColumnKind
from slopewise.linalg.arrays import FloatArray, as_dense
from slopewise.linalg.dataset import Block
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.design_matrix import DesignMatrix
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.model.linear_model import LinearModel, SmearingMoments
from slopewise.model.retransformation import sum_smearing_moments
from slopewise.pipeline.explanation.importance import compute_r2_drops
from slopewise.pipeline.explanation.surface import ColumnValues, ResponseSurface, build_batch
lazy from slopewise.pipeline.explanation.averaging import GroupKey, TrainingRows, compute_term_means
lazy from slopewise.pipeline.explanation.contrasts import ProfileBuilder
lazy from slopewise.pipeline.explanation.steps import Step, find_steps


@dataclass(frozen=True, eq=False)
class FitExplainer:
    """What a fitted model says about its variables. Results are computed on first use."""

    scan: Scan
    solution: TableSolution
    model: LinearModel

    @cached_property
    def surface(self) -> ResponseSurface:
        return ResponseSurface.from_fit(self.scan, self.solution, self.model)

    @cached_property
    def r2_drops(self) -> dict[str, float]:
        """The decrease in R² without each variable, the largest first."""
        variables, drops = self.surface.variables, self._unsorted_r2_drops
        return {variables[index]: float(drops[index]) for index in np.argsort(-drops, stable=True)}

    @cached_property
    def _unsorted_r2_drops(self) -> FloatArray:
        return compute_r2_drops(self.surface, self.solution)

    @property
    def has_refits(self) -> bool:
        """Whether `r2_drops` lets the other terms adjust, which needs a unique optimum's Gram."""
        return not (self.solution.is_wide or self.solution.is_minimum_norm)

    @cached_property
    def term_importances(self) -> FloatArray:
        """For each term of the model, the least `r2_drops` among the variables that it reads."""
        if self.surface.design.is_identity:
            return np.maximum(self._unsorted_r2_drops, 0.0)
        drops, terms = self.r2_drops, self.surface.design.terms
        importances = [min(map(drops.__getitem__, iter_term_columns(term))) for term in terms]
        return np.maximum(importances, 0.0)

    @cached_property
    def reference_values(self) -> dict[str, Any]:
        """`compute_reference_values` without another pass over the rows."""
        return self.compute_reference_values(is_sampled=True)

    def compute_reference_values(self, *, is_sampled: bool) -> dict[str, Any]:
        """Return each numeric input's unweighted mean, and each category's commonest level code.

        The Gram statistics of a weighted fit lack those means. They are then computed from all
        rows or, if `is_sampled`, from the sample.
        """
        scan, design = self.scan, self.surface.design
        values: dict[str, Any] = {
            name: statistics.total / statistics.present_count
            for name, statistics in scan.row_counts.training_values.items()
        }
        column_indices = scan.dataset.design.column_term_indices
        if scan.design_spec.weight_column is None:
            means = scan.get_raw_gram(self.solution.full_gram).stats.features.mean.tolist()
            values |= {name: means[index] for name, index in column_indices.items()}
        if names := [name for name in design.numeric_inputs if name not in values]:
            rows = TrainingRows(scan, self.solution, is_sampled)
            products = [(), *((Power(name),) for name in names)]
            row_means = compute_term_means(rows, design, products)[()][0, 1:]
            values |= zip(names, row_means.tolist(), strict=True)
        for name in design.levels:
            values[name] = int(np.argmax(design.level_row_counts[name]))
        return {name: values[name] for name in design.inputs}

    def build_matrix(self, values: ColumnValues, reference: ColumnValues) -> DesignMatrix:
        """Return the model's terms for the vectors in `values`, and other inputs at `reference`."""
        design = self.surface.design
        row_count = max(map(np.size, values.values()), default=1)
        if not design.is_identity:
            return design.build_matrix(build_batch(design, {**reference, **values}, row_count))
        x = np.tile([reference[name] for name in design.names], (row_count, 1))
        for name in values.keys() & design.inputs.keys():
            x[:, design.names.index(name)] = values[name]
        return DenseMatrix(x)

    def compute_offset(self, values: ColumnValues, reference: ColumnValues) -> Any:
        """Return the formula's offset in the rows of `build_matrix`, or 0.0 if it has none."""
        design = self.surface.design
        if design.offset is None:
            return 0.0
        row_count = max(map(np.size, values.values()), default=1)
        return design.compute_offset(build_batch(design, {**reference, **values}, row_count))

    def compute_smearing_moments(self, predictor: LinearPredictor) -> SmearingMoments | None:
        """Average the training residuals of `predictor`. Return None if that overflows."""
        scale = (self.model.statistics.rss / self.solution.stats.weight) ** 0.5
        sum_block = partial(_sum_block_moments, str(self.model.design.transform), predictor, scale)
        count, *sums = TrainingRows(self.scan, self.solution).reduce_blocks(sum_block, add).tolist()
        return (sums[0] / count, sums[1] / count) if np.isfinite(sums).all() else None

    def get_sample_values(self, variable: str) -> FloatArray:
        """Return the numeric `variable` in the sampled rows, with missing values imputed."""
        values = np.asarray(as_dense(self.scan.sample.numbers[variable]), np.float64)
        imputed_value = self.model.design.imputed_values.get(variable, np.nan)
        return np.where(np.isfinite(values), values, imputed_value)

    def is_binary(self, variable: str) -> bool:
        """Return whether the numeric `variable` takes only the values 0 and 1."""
        if tuple(self.model.ranges[variable]) != (0, 1):
            return False
        return bool(np.isin(self.get_sample_values(variable), (0, 1)).all())

    def has_slope(self, variable: str) -> bool:
        """Return whether the numeric `variable` has a term that is not a step function of it."""
        return ProfileBuilder(self.surface).build_slope_profile(variable) is not None

    def find_steps(self, variable: str) -> list[Step]:
        """Return the points at which the terms of the numeric `variable` jump."""
        sample_values = self.get_sample_values(variable)
        return find_steps(self.surface, variable, sample_values, self.reference_values)

    def compute_sample_profiles(
        self,
        variable: str,
        values: Sequence[Any],
        by: Mapping[str, ColumnKind] = {},
        at: Mapping[str, Any] = {},
    ) -> dict[GroupKey, FloatArray]:
        """Return each group's mean terms of `variable` if all its sampled rows had each value.

        A difference of two rows of a result is a contrast for `ResponseSurface.estimate_contrasts`.
        """
        builder = ProfileBuilder(self.surface)
        profile = builder.build_value_profile(variable, values)
        rows = TrainingRows(self.scan, self.solution, is_sampled=True)
        means = compute_term_means(rows, self.surface.design, list(builder.products), by, [at])
        return {key: profile.evaluate_matrix(group_means[0]) for key, group_means in means.items()}


def _sum_block_moments(
    transform: str, predictor: LinearPredictor, scale: float, block: Block
) -> FloatArray:
    return sum_smearing_moments(transform, block.compute_residuals(predictor, scale))
