"""The data that charts derive from a fit: its sampled rows, and predictions along each feature."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from slopewise.dataset.row_filter import TableBlock
from slopewise.descent.lessons import DescentExperiments
from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import DataError
from slopewise.formatting.values import format_fit_equation
from slopewise.formula.design import Design
from slopewise.formula.terms import get_term_factors
from slopewise.formula.terms.expressions import INVERSE_TRANSFORMS
from slopewise.formula.terms.power import Power
from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray, as_dense
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.design_matrix import DesignMatrix
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.model_selection.held_out_sample import sample_held_out_rows
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import generate_jitter
from slopewise.text import format_list

MAX_EXPANDED_PANELS = 9
"""Up to this many panels are all expanded in the report."""
LEVEL_JITTER_WIDTH = 0.5
"""The width over which the points of one level are spread on a categorical axis."""

_CURVE_POINT_COUNT = 80
_MAX_PLOTTED_LEVELS = 12

# These are keyed by result, so that the figures, the report and the GIF of one fit share them.
_EXPERIMENTS_CACHE: WeakKeyDictionary[AssessedResult, DescentExperiments] = WeakKeyDictionary()
_HELD_OUT_CACHE: WeakKeyDictionary[AssessedResult, TableBlock | None] = WeakKeyDictionary()


class PlotFeature(NamedTuple):
    """An input column mapped to an axis. The values of a categorical one are its level codes."""

    name: str
    axis: Axis
    values: Any
    """The value in each sampled row."""
    coordinates: FloatArray
    """The axis coordinate of each sampled row, or NaN if its level is too rare to be plotted."""
    grid_values: Any
    """The values at which the fitted curve is evaluated."""
    grid_coordinates: FloatArray
    """The axis coordinate of each of `grid_values`."""
    is_within: bool = False
    """Whether the fixed effects were removed from `values`, which keep their overall mean."""

    @property
    def is_categorical(self) -> bool:
        return self.axis.kind == "names"

    def with_grid_size(self, point_count: int) -> PlotFeature:
        """Return a copy of this numeric feature with `point_count` evenly spaced grid values."""
        grid = np.linspace(self.grid_values[0], self.grid_values[-1], point_count)
        return self._replace(grid_values=grid, grid_coordinates=grid)


@dataclass(frozen=True, eq=False)
class PlotData:
    """The lazily computed values that the charts of one `result` share."""

    result: AssessedResult

    @property
    def design(self) -> Design:
        """The design whose inputs are the features: no column that is computed from others."""
        return self.result.explainer.surface.design

    @cached_property
    def experiments(self) -> DescentExperiments | None:
        """The descents at other settings, or None for the exact solver or an unsupported fit."""
        solution = self.result.solution
        if solution.options.solver == "exact" or not DescentExperiments.supports_solution(solution):
            return None
        experiments = DescentExperiments(solution, self.result.sample)
        return _EXPERIMENTS_CACHE.setdefault(self.result, experiments)

    @property
    def held_out_block(self) -> TableBlock | None:
        """A sample of the test rows, or None if there are none or they can no longer be read."""
        result = self.result
        dataset = result.solution.dataset
        if result.test_result:
            batch = result.test_result.sample
            return dataset.row_filter.build_block(batch) if batch else None
        if result not in _HELD_OUT_CACHE:
            try:
                _HELD_OUT_CACHE[result] = sample_held_out_rows(dataset, result.row_totals.held_out)
            except DataError:
                _HELD_OUT_CACHE[result] = None
        return _HELD_OUT_CACHE[result]

    def get_held_out_column(self, name: str) -> FloatArray:
        """Return the column `name` of `held_out_block`: the target or a numeric feature."""
        assert self.held_out_block is not None
        batch = self.held_out_block.batch
        return as_dense(self.result.design.get_numeric_inputs(batch).get(name, batch.numbers[name]))

    @cached_property
    def target_values(self) -> FloatArray:
        """The target of each sampled row, in the units of the input table."""
        return as_dense(self.result.sample.batch.numbers[self.result.design.target])

    @cached_property
    def fitted_values(self) -> FloatArray:
        """The prediction for each sampled row, on the scale of the (transformed) response."""
        sample = self.result.sample
        fitted_values = self.result.model.compute_fitted_values(sample.x)
        return as_dense(fitted_values + self.compute_fixed_effect_offsets(sample))

    @cached_property
    def residuals(self) -> FloatArray:
        """The response minus `fitted_values`, for each sampled row."""
        response = self.result.design.compute_response(self.result.sample.batch)
        return as_dense(response) - self.fitted_values

    def compute_fixed_effect_offsets(self, block: TableBlock) -> Any:
        """Return what absorbing fixed effects subtracted from each response in `block`, or 0.0."""
        design = self.result.design
        if not design.absorbed:
            return 0.0
        return as_dense(design.compute_response(block.batch)) - block.y

    @property
    def has_covariates(self) -> bool:
        """Whether the fit has several features, or any fixed effects."""
        return len(self.design.inputs) > 1 or bool(self.design.absorbed)

    @property
    def fit_label(self) -> str:
        """The legend label of the fit, which says if the descent diverged or stopped early."""
        if self.result.has_diverged:
            return _("optimum (descent diverged)")
        return _("fit so far") if self.has_stopped_early else _("fit")

    @property
    def equation_heading(self) -> str:
        """The abbreviated equation of the fit, or of the optimum if the descent diverged."""
        equation = format_fit_equation(self.result, max_terms=4, digits=4)
        if self.result.has_diverged:
            return _("The optimum that descent missed: {equation}", equation=equation)
        return equation

    @property
    def has_stopped_early(self) -> bool:
        """Whether a requested descent ended without converging or diverging."""
        descent = self.result.requested_descent
        return descent is not None and not (descent.converged or descent.has_diverged)

    @property
    def parameter_names(self) -> list[str]:
        """The display name of each entry of θ."""
        design = self.result.design
        centered_indices = {
            index for powers in design.centered_powers.values() for index in powers.values()
        }
        term_names = [
            _("{name} (centred)", name=name) if index in centered_indices else name
            for index, name in enumerate(design.names)
        ]
        return [_("intercept"), *term_names] if design.intercept else term_names

    def select_strongest_term_indices(self, max_count: int) -> list[int]:
        """Return the sorted indices of the `max_count` largest absolute standardized slopes."""
        ranked_indices = np.argsort(-np.abs(self.result.standardized_coefficients), kind="stable")
        return sorted(ranked_indices[:max_count].tolist())

    def select_features(self, max_count: int) -> list[PlotFeature]:
        """Return up to `max_count` features: in input order if they are two, else by importance."""
        names = list(self.design.inputs)
        if len(names) > min(max_count, 2):
            names = self.ranked_feature_names[:max_count]
        return [self.build_feature(name) for name in names]

    @cached_property
    def ranked_feature_names(self) -> list[str]:
        """The feature names by decreasing importance. Those only in the offset are last."""
        return list({**self.result.explainer.r2_drops, **self.design.inputs})

    @cached_property
    def zeroed_feature_names(self) -> set[str]:
        """The features whose coefficients the penalty has all set to zero."""
        if not self.result.options.is_penalized:
            return set()
        surface = self.result.explainer.surface
        return {
            name
            for name, indices in surface.term_indices.items()
            if indices and not surface.slopes[indices].any()
        }

    def exclude_zeroed_features(self, names: list[str]) -> list[str]:
        """Return `names` without `zeroed_feature_names`, or all of them if none would remain."""
        return [name for name in names if name not in self.zeroed_feature_names] or names

    @property
    def has_within_features(self) -> bool:
        """Whether the fit has fixed effects, and a feature whose effect they do not absorb."""
        return bool(self.design.absorbed and self.design.inputs.keys() - self.result.tied_columns)

    @cached_property
    def primary_feature(self) -> PlotFeature:
        """The most important numeric feature, else categorical feature, else the row number."""
        column_types = self.design.inputs
        if column_types:
            name = min(self.ranked_feature_names, key=lambda name: column_types[name] == "text")
            return self.remove_fixed_effects(self.build_feature(name))
        row_numbers = np.arange(1.0, len(self.target_values) + 1)
        grid = row_numbers[[0, -1]]
        return PlotFeature("", Axis(_("row"), "whole"), row_numbers, row_numbers, grid, grid)

    def build_design_matrix(self, varied_columns: Mapping[str, Any]) -> DesignMatrix:
        """Return the design matrix for `varied_columns`, with other inputs at their mean or mode.

        The formula's offset, if it has one, is appended as the last column.
        """
        explainer = self.result.explainer
        matrix = explainer.build_matrix(varied_columns, explainer.reference_values)
        if self.design.offset is None:
            return matrix
        offset = explainer.compute_offset(varied_columns, explainer.reference_values)
        offsets = np.broadcast_to(offset, matrix.shape[0])
        return DenseMatrix(np.column_stack([matrix.to_dense(), offsets]))

    def predict_target(
        self, matrix: DesignMatrix, predictor: LinearPredictor | None = None, offset: Any = 0.0
    ) -> FloatArray:
        """Return the predictions for `matrix`, in the units of the input table.

        `predictor` defaults to the fit's. `offset` is added on the scale of the response, before
        any transform is inverted.
        """
        predictor = predictor or self.result.predictor
        with np.errstate(all="ignore"):
            # The offset column that `build_design_matrix` may append has a slope of 1.
            slopes = np.append(predictor.slopes, 1.0)[: matrix.shape[1]]
            fitted_values = matrix.matvec(slopes) + predictor.intercept + offset
            return np.asarray(self.result.design.to_target_units(fitted_values))

    def remove_fixed_effects(self, feature: PlotFeature) -> PlotFeature:
        """Return `feature` with only its within variation, from which its slope was estimated.

        That is known if the feature or its logarithm is a term. Otherwise `feature` is returned.
        """
        if not self.design.absorbed or feature.is_categorical:
            return feature
        powers = {
            factors[0].base: (index, factors[0].center)
            for index, factors in enumerate(map(get_term_factors, self.design.terms))
            if len(factors) == 1 and isinstance(factors[0], Power) and factors[0].exponent == 1
        }
        for transform in (*INVERSE_TRANSFORMS, None):
            if term := powers.get((transform, feature.name) if transform else feature.name):
                index, center = term
                column = self.result.sample.x.take_columns(np.array([index])).to_dense()[:, 0]
                values = INVERSE_TRANSFORMS.get(str(transform), np.asarray)(column + center)
                grid = np.linspace(values.min(), values.max(), _CURVE_POINT_COUNT)
                kind: Any = "date" if feature.axis.kind == "date" else "number"
                axis = Axis(self.format_within_label(feature.name), kind)
                return PlotFeature(feature.name, axis, values, values, grid, grid, is_within=True)
        return feature

    def format_within_label(self, name: str) -> str:
        """Return the axis label of `name`, which says that any fixed effects were removed."""
        if not self.design.absorbed:
            return name
        names = format_list(self.design.absorbed)
        return _("{name}, less the effects of {names}", name=name, names=names)

    def build_feature(self, name: str) -> PlotFeature:
        """Map the input `name`, with its values in the table, to an axis."""
        if name in self.result.design.levels:
            return self._build_categorical_feature(name)
        return self._build_numeric_feature(name)

    def _build_categorical_feature(self, name: str) -> PlotFeature:
        """Map the most frequent levels of the column `name` to the coordinates 0, 1, 2, …"""
        design = self.result.design
        levels = design.levels[name]
        codes = design.encode_levels(self.result.sample.batch, name)
        frequencies = np.bincount(codes, minlength=len(levels))
        plotted_codes = np.sort(np.argsort(-frequencies, kind="stable")[:_MAX_PLOTTED_LEVELS])
        coordinates_by_code = np.full(len(levels), np.nan)
        coordinates_by_code[plotted_codes] = np.arange(len(plotted_codes))
        jitter = generate_jitter(len(codes), LEVEL_JITTER_WIDTH)

        label = name
        if len(plotted_codes) < len(levels):
            label = _(
                "{name} (the {plotted_count} commonest of {level_count:,})",
                name=name,
                plotted_count=len(plotted_codes),
                level_count=len(levels),
            )
        return PlotFeature(
            name=name,
            axis=Axis(label, "names", tuple(levels[code] for code in plotted_codes)),
            values=codes,
            coordinates=coordinates_by_code[codes] + jitter,
            grid_values=plotted_codes,
            grid_coordinates=coordinates_by_code[plotted_codes],
        )

    def _build_numeric_feature(self, name: str) -> PlotFeature:
        """Map the numeric or date column `name` to an axis, imputing missing values as fitted."""
        design = self.result.design
        values = self.result.explainer.get_sample_values(name)
        grid = np.linspace(*self.result.model.ranges[name], _CURVE_POINT_COUNT)
        if design.inputs[name] == "date":
            axis = Axis(name, "date")
        elif (values == values.round()).all():
            axis = Axis(name, "whole")
        else:
            axis = Axis(name, "number")
        return PlotFeature(name, axis, values, values, grid, grid)
