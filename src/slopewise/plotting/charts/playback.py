"""The animation frames of a descent, for the GIF, and the fit chart that the player shares."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from slopewise.descent.run import Descent
from slopewise.formatting.values import format_number
from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import Chart, Mark
from slopewise.plotting.charts.fit import build_feature_effect_chart, compute_curve_coordinates
from slopewise.plotting.charts.palette import INK, VERMILION
from slopewise.plotting.charts.plot_data import PlotData, PlotFeature
from slopewise.plotting.charts.progress import (
    compute_excess_losses,
    format_loss,
    select_step_indices,
)
from slopewise.text import join_clauses

ANIMATION_COLOR = VERMILION
"""The color of every animated mark."""

_MAX_FRAMES = 61
_CURVE_POINT_COUNT = 24
_MAX_READOUT_PARAMETERS = 4


class DescentFrames(NamedTuple):
    """The iterates of a descent that are animated. Each array has one entry per frame."""

    steps: IndexArray
    thetas: FloatArray
    losses: FloatArray
    excess_losses: FloatArray
    min_loss: float

    @classmethod
    def from_descent(cls, descent: Descent) -> DescentFrames:
        """Subsample the trajectory of `descent` to at most `_MAX_FRAMES` iterates."""
        indices = select_step_indices(descent, _MAX_FRAMES)
        trajectory = descent.trajectory
        return cls(
            steps=trajectory.step[indices],
            thetas=trajectory.theta[indices],
            losses=trajectory.loss[indices],
            excess_losses=compute_excess_losses(descent, indices),
            min_loss=descent.objective.min_loss,
        )

    @property
    def loss_curve(self) -> Mark:
        return Mark("line", self.steps, self.excess_losses, ANIMATION_COLOR)

    def format_readouts(self) -> list[str]:
        """Format the step and loss of each frame, and its θ unless that has too many entries."""
        min_loss = format_loss(self.min_loss, self.min_loss)
        readouts = []
        for step, loss, theta in zip(self.steps, self.losses, self.thetas.tolist(), strict=True):
            readout = _(
                "step {step}, loss {loss} (best {min_loss})",
                step=f"{step:,}",
                loss=format_loss(loss, self.min_loss),
                min_loss=min_loss,
            )
            if len(theta) <= _MAX_READOUT_PARAMETERS:
                entries = ", ".join(format_number(parameter, 4) for parameter in theta)
                readout = join_clauses([readout, f"θ = [{entries}]"])
            readouts.append(readout)
        return readouts


class AnimatedFit:
    """The sampled rows along the primary feature, and the fitted curve for any θ."""

    def __init__(self, plot_data: PlotData) -> None:
        feature = _reduce_feature_grid(plot_data, plot_data.primary_feature)
        self._plot_data = plot_data
        self._feature = feature
        self.grid_matrix = plot_data.build_design_matrix({feature.name: feature.grid_values})

    @property
    def background_chart(self) -> Chart:
        """The static part of the chart: the sampled rows and the optimal curve."""
        plot_data = self._plot_data
        effect_chart = build_feature_effect_chart(plot_data, self._feature)
        points = next(mark for mark in effect_chart.marks if mark.style == "dots")
        predictions = plot_data.predict_target(self.grid_matrix, plot_data.result.solution.optimum)
        optimum_x, optimum_y = compute_curve_coordinates(self._feature, predictions)

        # A descent usually starts at zero. Include zero if the rows still span a third of the axis.
        visible_y = [points.y, optimum_y]
        widest_axis = Axis("").with_auto_limits(points.y, margin=2)
        if widest_axis.low < 0 < widest_axis.high:
            visible_y.append(0)
        y_axis = Axis(effect_chart.y.label).with_auto_limits(*visible_y)
        marks = [points, Mark("dashed", optimum_x, optimum_y, INK, _("optimum"))]
        return effect_chart._replace(title=_("The fit"), y=y_axis, marks=marks)

    @property
    def x_coordinates(self) -> FloatArray:
        """The x coordinates of the animated curve, with NaN where it breaks."""
        return compute_curve_coordinates(self._feature, self._feature.grid_coordinates)[0]

    @cached_property
    def is_straight_line(self) -> bool:
        """Whether the fit has one term, and the chart plots the response against that term."""
        result = self._plot_data.result
        design = result.design
        if len(design.terms) != 1 or self._plot_data.has_covariates:
            return False
        if self._feature.is_categorical or not design.is_target_untransformed:
            return False
        return np.array_equal(result.sample.x.to_dense()[:, 0], self._feature.coordinates)

    def compute_curve(self, descent: Descent, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the x and y coordinates of the curve for `theta`, with NaN where it breaks."""
        with np.errstate(all="ignore"):
            predictor = descent.scaling.to_predictor(theta)
        predictions = self._plot_data.predict_target(self.grid_matrix, predictor)
        return compute_curve_coordinates(self._feature, predictions)


def _reduce_feature_grid(plot_data: PlotData, feature: PlotFeature) -> PlotFeature:
    """Return `feature` with a coarser grid for animation: two points if the fit is linear in it."""
    if feature.is_categorical:
        return feature
    x = plot_data.build_design_matrix({feature.name: feature.grid_values}).to_dense()
    second_differences = np.diff(x, 2, axis=0)
    has_linear_terms = (np.abs(second_differences) <= 1e-6 * np.ptp(x, axis=0)).all()
    is_linear = has_linear_terms and not plot_data.result.design.transform
    return feature.with_grid_size(2 if is_linear else _CURVE_POINT_COUNT)
