"""Contour and 3D plots of the loss as a function of θ, with the path of a descent."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from slopewise.descent.lessons import EXPERIMENT_ITERATIONS
from slopewise.descent.objective import Objective, QuadraticObjective, RowwiseObjective
from slopewise.descent.run import Descent
from slopewise.i18n import _, pgettext
from slopewise.linalg.arrays import FloatArray
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import (
    PANEL_ASPECT_RATIO,
    Chart,
    Chart3D,
    FigureSpec,
    Mark,
    build_panel_grid,
)
from slopewise.plotting.charts.labels import shorten_label
from slopewise.plotting.charts.palette import FAINT, INK, VERMILION
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.plotting.charts.progress import (
    build_loss_axis,
    format_descent_heading,
    format_theta_labels,
    select_step_indices,
)
from slopewise.text import join_sentences

_MAX_PLOTTED_STEPS = 501
"""The maximum number of iterates in a path on a contour chart."""

_MAX_3D_PLOTTED_STEPS = 200
_MESH_SIZE = 21
_RAY_COUNT = 120
_CONTOUR_RADII = np.array([0.08, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 1.8, 2.2, 2.7, 3.3])
"""The radius of each contour, relative to the contour through the initial θ."""
_CLIP_DISTANCE = 4
"""The distance from the center, in half-spans of the view, beyond which a path is truncated."""
_MAX_AXIS_SPAN_RATIO = 12
"""The two axes share one scale unless that would stretch either span by more than this factor."""


@dataclass(frozen=True, eq=False)
class LossSurface:
    """A view of the loss surface, centered on the optimum, whose limits cover `descent`.

    One parameter is plotted against the loss, and two against each other. More are projected onto
    two eigenvectors of the Hessian, along each of which plain gradient descent is independent of
    all other directions.
    """

    plot_data: PlotData
    quadratic: QuadraticObjective
    """The squared-loss objective that defines the optimum and the Hessian of the view."""
    descent: Descent

    def project_thetas(self, thetas: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the chart's x and y coordinates for each row of `thetas`.

        If the last row is beyond `_CLIP_DISTANCE`, the rows after the first such row become NaN.
        """
        with np.errstate(all="ignore"):
            if thetas.shape[1] == 1:
                return thetas[:, 0], self._compute_losses(thetas)
            offsets = (thetas - self.quadratic.optimum) @ self._projection_basis
            distances = np.abs(offsets / self._half_spans).max(axis=1, keepdims=True)
            clip_ratios = distances / _CLIP_DISTANCE
            # Shrink extreme offsets along their direction, so that the renderers can draw them.
            offsets /= np.maximum(clip_ratios / _CLIP_DISTANCE, 1)
        is_clipped = clip_ratios > 1
        if is_clipped[-1]:
            offsets[np.cumsum(is_clipped) > 1] = np.nan
        x, y = (offsets + self._center).T
        return x, y

    def build_path_chart(self, descent: Descent, title: str, color: str = VERMILION) -> Chart:
        """Return `contour_chart` with the path of `descent` added."""
        step_indices = select_step_indices(descent, _MAX_PLOTTED_STEPS)
        x, y = self.project_thetas(descent.trajectory.theta[step_indices])
        *contour_marks, optimum_mark = self.contour_chart.marks
        marks = [
            *contour_marks,
            Mark("thin", x, y, color),
            Mark("beads", x, y, color, _("steps")),
            Mark("marker", x[:1], y[:1], INK, _("start")),
            optimum_mark,
        ]
        return self.contour_chart._replace(title=title, marks=marks)

    @cached_property
    def contour_chart(self) -> Chart:
        """The contours, or the loss curve of a single parameter. The last mark is the optimum."""
        optimum = self.quadratic.optimum
        optimum_mark = Mark("ring", *self.project_thetas(optimum[None]), INK, _("optimum"))
        if len(optimum) == 1:
            return self._build_single_parameter_chart(optimum_mark)

        if len(optimum) == 2:
            title = _("The loss surface")
            axis_labels = format_theta_labels(self.plot_data)
            caption = _("Each contour joins the θ of equal loss, and some show that loss.")
        else:
            title = _("The loss surface (a 2-D view)")
            axis_labels = [
                format_direction_label(self.plot_data, self._projection_basis[:, 0], _("slow")),
                format_direction_label(self.plot_data, self._projection_basis[:, 1], _("steepest")),
            ]
            caption = _(
                "A 2-D view of {parameter_count:,} parameters, through the optimum. Each axis has "
                "its own scale, and the contours join the θ of equal loss.",
                parameter_count=len(optimum),
            )
        if self.plot_data.result.solution.minimum and self._plotted_objective is self.quadratic:
            note = _("They are of a squared loss with the same optimum as this fit's loss.")
            caption = join_sentences([caption, note])

        x_axis, y_axis = (
            Axis(label).with_auto_limits(center - half_span, center + half_span, margin=0)
            for label, center, half_span in zip(
                axis_labels, self._center, self._half_spans, strict=True
            )
        )
        contours = self._compute_contours()
        # Append a NaN point to each contour, so that one line draws them all.
        separated_contours = np.pad(contours, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
        x, y = separated_contours.reshape(-1, 2).T
        return Chart(
            title,
            x_axis,
            y_axis,
            [Mark("thin", x, y, FAINT), optimum_mark],
            caption,
            has_fixed_aspect=True,
            text_labels=self._build_contour_labels(contours),
        )

    def build_3d_chart(self) -> Chart3D:
        """Build the view of `contour_chart` with the loss as z, and the path of `descent`."""
        x_axis = self.contour_chart.x
        y_axis = self.contour_chart.y
        x, y = np.meshgrid(
            np.linspace(x_axis.low, x_axis.high, _MESH_SIZE),
            np.linspace(y_axis.low, y_axis.high, _MESH_SIZE),
        )
        z = self._compute_view_losses(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)

        step_indices = select_step_indices(self.descent, _MAX_3D_PLOTTED_STEPS)
        path = np.column_stack(self.project_thetas(self.descent.trajectory.theta[step_indices]))
        is_in_view = (abs(path - self._center) <= self._half_spans).all(axis=1)
        path = path[np.logical_and.accumulate(is_in_view)]  # Stop where it first leaves the view.

        if len(self.quadratic.optimum) > 2:
            caption = _("A cut through the optimum, with each step moved onto the cut.")
        else:
            caption = _("The loss above each θ, and the steps of descent across it.")
        return Chart3D(
            title=_("The bowl"),
            axes=(x_axis, y_axis, build_loss_axis().with_auto_limits(z)),
            points=np.vstack([path.T, self._compute_view_losses(path)]),
            surface=np.array([x, y, z]),
            caption=caption,
            is_descent_path=True,
        )

    def _build_single_parameter_chart(self, optimum_mark: Mark) -> Chart:
        """Build the curve of the loss against the only parameter."""
        optimum = self.quadratic.optimum
        x_axis = Axis(format_theta_labels(self.plot_data)[0]).with_auto_limits(
            optimum - self._half_spans, optimum + self._half_spans, margin=0
        )
        thetas = np.linspace([x_axis.low], [x_axis.high], _RAY_COUNT)
        curve = Mark("line", *self.project_thetas(thetas), FAINT)
        y_axis = build_loss_axis().with_auto_limits(curve.y)
        title = pgettext("one parameter", "The loss surface")
        return Chart(title, x_axis, y_axis, [curve, optimum_mark], _("The loss at each θ."))

    def _compute_losses(self, thetas: FloatArray) -> FloatArray:
        """Return the plotted loss at each row of `thetas`."""
        objective = self._plotted_objective
        return objective.compute_excess_loss(thetas) + objective.min_loss

    def _compute_view_losses(self, points: FloatArray) -> FloatArray:
        """Return the plotted loss at each `(x, y)` row of `points`, in the view's coordinates."""
        thetas = self.quadratic.optimum + (points - self._center) @ self._projection_basis.T
        return self._compute_losses(thetas)

    def _build_contour_labels(self, contours: FloatArray) -> list[tuple[float, float, str]]:
        """Return `(x, y, loss)` labels for every second one of `contours`.

        A contour is skipped if its label would be out of view, or overlap another or the optimum.
        The losses have the fewest digits, from 3 to 9, that distinguish them.
        """
        half_spans = self._half_spans
        start = np.ravel(self.project_thetas(self.descent.history.theta[:1])) - self._center
        # The path runs from the start to the center. Labels go as far as possible to one side.
        path_normal = [-start[1] / half_spans[1], start[0] / half_spans[0]]
        occupied_points = [np.zeros(2)]
        label_points = []
        for contour in contours[1::2]:
            normalized = (contour - self._center) / half_spans
            is_available = (abs(normalized) < [0.75, 0.9]).all(axis=1)
            for occupied_point in occupied_points:
                is_available &= (abs(normalized - occupied_point) > [0.55, 0.2]).any(axis=1)
            if is_available.any():
                index = np.where(is_available, normalized @ path_normal, -np.inf).argmax()
                occupied_points.append(normalized[index])
                label_points.append(contour[index])

        losses = [float(self._compute_view_losses(point[None])[0]) for point in label_points]
        for digits in range(3, 10):
            texts = [f"{loss:.{digits}g}" for loss in losses]
            if len(set(texts)) == len(texts):
                break
        return [(x, y, text) for (x, y), text in zip(label_points, texts, strict=True)]

    @property
    def _plotted_objective(self) -> Objective:
        """The descent's row-wise objective if every row is in the sample, or else `quadratic`.

        Evaluating a row-wise objective on a larger table would read too many rows.
        """
        objective = self.descent.objective
        if isinstance(objective, RowwiseObjective) and self.plot_data.result.is_sample_complete:
            return objective
        return self.quadratic

    @cached_property
    def _projection_basis(self) -> FloatArray:
        """The directions of the view's axes in parameter space, one per column.

        With over two parameters, y is the Hessian's eigenvector with the largest eigenvalue, and x
        is the other eigenvector with the largest remaining error.
        """
        optimum = self.quadratic.optimum
        initial_error = self.descent.history.theta[0] - optimum
        if len(optimum) <= 2:
            return np.eye(len(optimum))
        eigenvalues, eigenvectors = self.quadratic.eigendecomposition
        # If the descent converged or diverged, its final errors are uninformative. Rank by the log
        # of the error that an experiment at the tuned learning rate would leave.
        remaining_errors = (
            np.log(np.abs(initial_error @ eigenvectors) + 1e-300)
            - EXPERIMENT_ITERATIONS * eigenvalues / eigenvalues[-1]
        )
        if not self.descent.has_diverged:
            final_errors = np.abs((self.descent.theta - optimum) @ eigenvectors)
            if final_errors[:-1].max() > 1e-4 * np.abs(initial_error).max():
                remaining_errors = final_errors
        slowest_index = int(remaining_errors[:-1].argmax())
        basis = eigenvectors[:, [slowest_index, -1]]
        # Choose the signs that put the initial θ at the lower left.
        return np.asarray(basis * np.where(initial_error @ basis > 0, -1, 1))

    @property
    def _center(self) -> FloatArray:
        """The optimum in the view's coordinates. A projection has it at the origin."""
        optimum = self.quadratic.optimum
        return optimum if len(optimum) <= 2 else np.zeros(2)

    @cached_property
    def _half_spans(self) -> FloatArray:
        """The distance from `_center` to the limits of each axis."""
        thetas = self.descent.trajectory.theta[select_step_indices(self.descent)]
        with np.errstate(all="ignore"):
            offsets = np.abs((thetas - self.quadratic.optimum) @ self._projection_basis)
        max_offsets = np.nanmax(offsets, axis=0)
        if self.descent.has_diverged:
            max_offsets = np.minimum(max_offsets, 3 * offsets[0] + 0.1 * offsets[0].max())
        if max_offsets.any():
            half_spans = 1.3 * np.maximum(max_offsets, 1e-9 * max_offsets.max())
        else:
            half_spans = np.ones_like(max_offsets)
        if len(self.quadratic.optimum) != 2:  # The axes of a projection have independent scales.
            return np.asarray(half_spans)

        equal_scale_height = max(half_spans[0] / PANEL_ASPECT_RATIO, half_spans[1])
        equal_scale_spans = equal_scale_height * np.array([PANEL_ASPECT_RATIO, 1])
        is_stretch_small = (equal_scale_spans <= _MAX_AXIS_SPAN_RATIO * half_spans).all()
        if is_stretch_small or self._is_well_conditioned:
            return np.asarray(equal_scale_spans)
        # With unequal scales, the contours must still be narrower along the higher curvature.
        sqrt_curvatures = np.sqrt(self._projected_hessian.diagonal())
        flat_axis, steep_axis = np.argsort(sqrt_curvatures)
        preferred_span = (
            2 * half_spans[flat_axis] * sqrt_curvatures[flat_axis] / sqrt_curvatures[steep_axis]
        )
        half_spans[steep_axis] = np.clip(
            preferred_span, half_spans[steep_axis], equal_scale_spans[steep_axis]
        )
        return np.asarray(half_spans)

    @cached_property
    def _projected_hessian(self) -> Any:
        return self._projection_basis.T @ self.quadratic.hessian @ self._projection_basis

    @property
    def _is_well_conditioned(self) -> bool:
        min_eigenvalue, max_eigenvalue = np.linalg.eigvalsh(self._projected_hessian)
        return bool(max_eigenvalue < _MAX_AXIS_SPAN_RATIO * min_eigenvalue)

    def _compute_contours(self) -> FloatArray:
        """Return the contours in view coordinates, with shape `(contour_count, point_count, 2)`."""
        objective = self._plotted_objective
        half_spans = self._half_spans
        contour_count = len(_CONTOUR_RADII)
        # Rays from the optimum, evenly spaced around an elliptical contour of `quadratic`.
        normalized_hessian = self._projected_hessian * np.outer(half_spans, half_spans)
        eigenvalues, eigenvectors = np.linalg.eigh(normalized_hessian)
        semi_axes = (eigenvalues[1] / np.maximum(eigenvalues, 1e-6 * eigenvalues[1])) ** 0.5
        angles = np.linspace(0, 2 * np.pi, _RAY_COUNT + 1)
        unit_circle = np.column_stack([np.cos(angles), np.sin(angles)])
        rays = (unit_circle * semi_axes) @ eigenvectors.T * half_spans
        offsets = (0.77 * _CONTOUR_RADII[:, None, None] * rays).reshape(-1, 2)

        def compute_excess_losses(offsets: FloatArray) -> FloatArray:
            thetas = objective.optimum + offsets @ self._projection_basis.T
            excess_losses = np.maximum(objective.compute_excess_loss(thetas), 1e-300)
            return excess_losses.reshape(contour_count, -1)

        if not objective.penalty.is_smooth or objective is not self.quadratic:
            # The contours are not ellipses, so move each point along its ray to the median loss.
            # Growth along a ray is between linear and quadratic, so this converges quickly.
            contour_losses = np.median(compute_excess_losses(offsets), axis=1, keepdims=True)
            for _iteration in range(5):
                ratios = contour_losses / compute_excess_losses(offsets)
                offsets *= (ratios ** (2 / 3)).clip(0.1, 10).reshape(-1, 1)
        points = np.asarray(offsets + self._center).reshape(contour_count, -1, 2)
        if objective.penalty.positive and len(objective.optimum) == 2:  # close them at the bounds
            points[..., objective.has_intercept :] = points[..., objective.has_intercept :].clip(0)
        return points


def format_direction_label(plot_data: PlotData, direction: FloatArray, kind: str) -> str:
    """Return the label of the unit vector `direction`, naming any parameter that dominates it."""
    squared_loadings = direction**2
    dominant_index = int(squared_loadings.argmax())
    if squared_loadings[dominant_index] <= 0.6:
        return _("{kind} direction", kind=kind)
    name = shorten_label(plot_data.parameter_names[dominant_index], 18)
    return _("{kind} direction (mostly {name})", kind=kind, name=name)


def build_fit_loss_surface(plot_data: PlotData) -> LossSurface:
    """Build the view that covers the descent that the fit ran."""
    result = plot_data.result
    assert result.descent is not None and plot_data.experiments is not None
    quadratic = plot_data.experiments.get_objective(result.options.scale)
    return LossSurface(plot_data, quadratic, result.descent)


def build_3d_loss_surface_figure(plot_data: PlotData) -> FigureSpec:
    """Build the 3D plot of the loss surface, with the path of the fit's descent."""
    chart = build_fit_loss_surface(plot_data).build_3d_chart()
    return build_panel_grid([chart], format_descent_heading(plot_data))


def build_contours_figure(plot_data: PlotData) -> FigureSpec:
    """Build the contour plot of the loss surface, with the path of the fit's descent."""
    surface = build_fit_loss_surface(plot_data)
    chart = surface.build_path_chart(surface.descent, surface.contour_chart.title)
    return build_panel_grid([chart], format_descent_heading(plot_data))
