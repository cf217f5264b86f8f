"""The registry of figures: each name, its builder, and the fits to which it applies."""

from collections.abc import Callable
from typing import NamedTuple

from slopewise.plotting.charts import (
    comparisons,
    curves,
    data,
    diagnostics,
    fit,
    loss_surface,
    penalty,
    progress,
)
from slopewise.plotting.charts.chart import FigureSpec, build_panel_grid
from slopewise.plotting.charts.plot_data import PlotData


class _FigureEntry(NamedTuple):
    """A figure's builder, and the predicate that must hold before it is called."""

    build_spec: Callable[[PlotData], FigureSpec]
    is_available: Callable[[PlotData], bool]


def build_overview_figure(plot_data: PlotData) -> FigureSpec:
    """Build the scatter, scaling, loss and fit panels, with residuals if no descent ran."""
    result = plot_data.result
    panels = [data.build_main_scatter_panel(plot_data)]
    if result.design.terms:
        panels.append(data.build_feature_scaling_figure(plot_data).panels[0])
    if result.descent:
        panels.append(progress.build_loss_chart(result.descent))
    panels.append(fit.build_main_fit_panel(plot_data))
    if not result.descent:
        panels += diagnostics.build_residuals_figure(plot_data).panels
    return build_panel_grid(panels, plot_data.equation_heading)


def _is_always_available(plot_data: PlotData) -> bool:
    return True


def _has_terms(plot_data: PlotData) -> bool:
    return bool(plot_data.result.design.terms)


def _has_partial_residuals(plot_data: PlotData) -> bool:
    return bool(fit.select_partial_residual_features(plot_data))


def _has_least_squares_fit(plot_data: PlotData) -> bool:
    return plot_data.result.least_squares_fit is not None


def _has_penalty_selection(plot_data: PlotData) -> bool:
    return plot_data.result.solution.selection is not None and _has_terms(plot_data)


def _has_descent(plot_data: PlotData) -> bool:
    return plot_data.result.descent is not None


def _has_experiments(plot_data: PlotData) -> bool:
    return plot_data.experiments is not None


def _has_loss_surface(plot_data: PlotData) -> bool:
    return _has_descent(plot_data) and _has_experiments(plot_data)


def _has_3d_loss_surface(plot_data: PlotData) -> bool:
    return _has_loss_surface(plot_data) and len(plot_data.parameter_names) > 1


def _can_compare_scalings(plot_data: PlotData) -> bool:
    return _has_experiments(plot_data) and _has_terms(plot_data)


def _can_compare_update_rules(plot_data: PlotData) -> bool:
    return plot_data.experiments is not None and len(plot_data.experiments.rules) > 1


def _can_compare_batch_sizes(plot_data: PlotData) -> bool:
    return plot_data.experiments is not None and bool(plot_data.experiments.batch_sizes)


_FIGURE_REGISTRY = {
    "overview": _FigureEntry(build_overview_figure, _is_always_available),
    "scatter": _FigureEntry(data.build_scatter_figure, _is_always_available),
    "scaling": _FigureEntry(data.build_feature_scaling_figure, _has_terms),
    "fit": _FigureEntry(fit.build_fit_figure, fit.can_plot_fit_in_one_panel),
    "partial": _FigureEntry(fit.build_partial_residuals_figure, _has_partial_residuals),
    "predicted": _FigureEntry(fit.build_predicted_vs_actual_figure, _has_terms),
    "coefficients": _FigureEntry(diagnostics.build_coefficients_figure, _has_terms),
    "loss": _FigureEntry(progress.build_loss_figure, _has_descent),
    "theta": _FigureEntry(progress.build_theta_figure, _has_descent),
    "contours": _FigureEntry(loss_surface.build_contours_figure, _has_loss_surface),
    "bowl": _FigureEntry(loss_surface.build_3d_loss_surface_figure, _has_3d_loss_surface),
    "residuals": _FigureEntry(diagnostics.build_residuals_figure, _is_always_available),
    "qq": _FigureEntry(diagnostics.build_qq_figure, diagnostics.supports_qq_plot),
    "influence": _FigureEntry(diagnostics.build_influence_figure, _has_least_squares_fit),
    "path": _FigureEntry(penalty.build_regularization_path_figure, _has_penalty_selection),
    "validation": _FigureEntry(penalty.build_validation_curve_figure, _has_penalty_selection),
    "learning_curve": _FigureEntry(
        curves.build_learning_curve_figure, curves.supports_learning_curve
    ),
    "degrees": _FigureEntry(curves.build_degree_curve_figure, curves.supports_degree_curve),
    "rates": _FigureEntry(comparisons.build_learning_rates_figure, _has_experiments),
    "scalings": _FigureEntry(comparisons.build_scalings_figure, _can_compare_scalings),
    "rules": _FigureEntry(comparisons.build_update_rules_figure, _can_compare_update_rules),
    "batches": _FigureEntry(comparisons.build_batch_sizes_figure, _can_compare_batch_sizes),
}
FIGURE_NAMES = tuple(_FIGURE_REGISTRY)


def is_figure_available(plot_data: PlotData, name: str) -> bool:
    """Return whether `name` is a registered figure that applies to the fit."""
    return name in _FIGURE_REGISTRY and _FIGURE_REGISTRY[name].is_available(plot_data)


def build_figure_spec(plot_data: PlotData, name: str) -> FigureSpec:
    """Build the figure `name`, for which `is_figure_available` must be true."""
    return _FIGURE_REGISTRY[name].build_spec(plot_data)
