"""Figures that compare descents by learning rate, scaling, update rule or batch size."""

from collections.abc import Mapping
from dataclasses import replace

from slopewise.descent.lessons import ExperimentConfig, RatePreset
from slopewise.descent.run import Descent
from slopewise.diagnostics.verdict import format_stable_rate
from slopewise.formatting.values import SCALING_NAMES, format_number
from slopewise.i18n import N_, _
from slopewise.plotting.charts.chart import Chart, FigureSpec, Mark, build_chart
from slopewise.plotting.charts.loss_surface import LossSurface
from slopewise.plotting.charts.palette import BLUE, GREEN, ORANGE, VERMILION
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.plotting.charts.progress import (
    build_excess_loss_axis,
    build_step_axis,
    compute_excess_losses,
    select_step_indices,
)

RATE_PRESET_LABELS: dict[RatePreset, str] = {
    "slow": N_("Too slow"),
    "tuned": N_("Tuned"),
    "oscillating": N_("Oscillating"),
    "divergent": N_("Divergent"),
}
SCALING_LABELS = {"none": N_("None"), "minmax": N_("Min-max"), "standard": N_("Standard")}
UPDATE_RULE_LABELS = {
    "gd": N_("Plain"),
    "momentum": N_("Momentum"),
    "nesterov": "Nesterov",
    "adam": "Adam",
}
BATCH_LABELS = {
    "fullBatch": N_("Full batch"),
    "minibatch": N_("Minibatch ({count} rows)"),
    "stochastic": N_("Stochastic (1 row)"),
}

_RUN_COLORS = BLUE, GREEN, ORANGE, VERMILION


def build_learning_rates_figure(plot_data: PlotData) -> FigureSpec:
    """Build the comparison of plain gradient descent at each of `RATE_PRESET_LABELS`."""
    scale = plot_data.result.options.scale
    configs = {
        _(label): ExperimentConfig(rate_preset, scale, "gd")
        for rate_preset, label in RATE_PRESET_LABELS.items()
    }
    tuned_descent = _get_experiment_descent(plot_data, ExperimentConfig("tuned", scale, "gd"))
    stable_rate = format_stable_rate(tuned_descent.stable_rate or 1)
    heading = _("Learning rates: the stable limit here is {limit}", limit=stable_rate)
    return _build_comparison_figure(plot_data, configs, heading)


def build_scalings_figure(plot_data: PlotData) -> FigureSpec:
    """Build the comparison of tuned plain gradient descent under each feature scaling."""
    configs = {
        _(label): ExperimentConfig("tuned", scale, "gd") for scale, label in SCALING_LABELS.items()
    }
    return _build_comparison_figure(plot_data, configs, _("Scalings, each at its own tuned rate"))


def build_update_rules_figure(plot_data: PlotData) -> FigureSpec:
    """Build the comparison of the update rules, each at its tuned learning rate."""
    scale = plot_data.result.options.scale
    configs = {
        _(label): ExperimentConfig("tuned", scale, rule)
        for rule, label in UPDATE_RULE_LABELS.items()
    }
    heading = _("Update rules, each tuned, with {scaling}", scaling=_(SCALING_NAMES[scale]))
    return _build_comparison_figure(plot_data, configs, heading)


def build_batch_sizes_figure(plot_data: PlotData) -> FigureSpec:
    """Build the comparison of full-batch and minibatch descent at one learning rate."""
    experiments = plot_data.experiments
    assert experiments is not None
    scale = plot_data.result.options.scale
    configs = {
        _format_batch_label(batch_size): ExperimentConfig("stochastic", scale, "gd", batch_size)
        for batch_size in (0, *experiments.batch_sizes)
    }
    return _build_comparison_figure(plot_data, configs, _("Rows in each step, all at one rate"))


def _format_batch_label(batch_size: int) -> str:
    """Return the name of descent with `batch_size` rows in a step, where 0 means all rows."""
    key = {0: "fullBatch", 1: "stochastic"}.get(batch_size, "minibatch")
    return _(BATCH_LABELS[key], count=batch_size)


def _build_experiment_loss_surface(plot_data: PlotData, scale: str) -> LossSurface:
    """Build the view that all experiments under `scale` share, so that their paths are comparable.

    Its limits cover the path at the oscillating learning rate, the widest that does not diverge.
    """
    assert plot_data.experiments is not None
    descent = _get_experiment_descent(plot_data, ExperimentConfig("oscillating", scale, "gd"))
    return LossSurface(plot_data, plot_data.experiments.get_objective(scale), descent)


def build_excess_loss_chart(marks: list[Mark]) -> Chart:
    """Build a log-scale chart of `marks`, which are curves of excess loss by step.

    The y limits are capped relative to each initial loss, so that a diverging curve does not
    compress the others.
    """
    max_growth = 1e3 if len(marks) > 1 else 1e15
    clipped_losses = [
        mark.y.clip(1e-20 * mark.y[0], max_growth * float(mark.y[0])) for mark in marks
    ]
    y_axis = build_excess_loss_axis().with_auto_limits(*clipped_losses)
    caption = _("The loss above the optimum's, on a log scale: the steeper the fall, the faster.")
    return build_chart(_("The loss"), build_step_axis(), y_axis, marks, caption)


def _get_experiment_descent(plot_data: PlotData, config: ExperimentConfig) -> Descent:
    assert plot_data.experiments is not None
    return plot_data.experiments.get_descent(config)


def _build_comparison_figure(
    plot_data: PlotData, configs: Mapping[str, ExperimentConfig], heading: str
) -> FigureSpec:
    """Build a contour chart for each of `configs`, keyed by label, above one excess loss chart."""
    assert plot_data.experiments is not None
    scales = {config.scale for config in configs.values()}
    surfaces = {scale: _build_experiment_loss_surface(plot_data, scale) for scale in scales}
    last_config = list(configs.values())[-1]
    if last_config.batch_size:
        # The smallest batch size comes last. Its path is the noisiest, so it sets the limits.
        noisiest_descent = _get_experiment_descent(plot_data, last_config)
        surfaces = {
            scale: replace(surface, descent=noisiest_descent) for scale, surface in surfaces.items()
        }

    path_charts = []
    loss_curves = []
    for (label, config), color in zip(configs.items(), _RUN_COLORS, strict=False):
        descent = _get_experiment_descent(plot_data, config)
        title = _("{label}, rate {rate}", label=label, rate=format_number(descent.learning_rate, 3))
        path_chart = surfaces[config.scale].build_path_chart(descent, title, color)
        unlabeled_marks = [mark._replace(label="") for mark in path_chart.marks]
        path_charts.append(path_chart._replace(marks=unlabeled_marks, text_labels=()))
        excess_losses = compute_excess_losses(descent, select_step_indices(descent))
        excess_losses *= plot_data.experiments.get_loss_unit(config.scale)
        loss_curves.append(Mark("line", descent.history.step, excess_losses, color, label))
    if plot_data.result.solution.minimum:
        heading = _("{heading} (on a squared loss with the same optimum)", heading=heading)
    return FigureSpec([path_charts, [build_excess_loss_chart(loss_curves)]], heading)
