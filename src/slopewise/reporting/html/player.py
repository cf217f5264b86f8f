"""The data of the descent player, for player.html and the scripts in `assets/player`.

The page computes every run itself. It receives the problem and the fit's settings, and no iterates.
"""

import json
import zlib
from math import ceil
from typing import Any, NamedTuple, TypedDict

import numpy as np

from slopewise.descent.learning_rates import compute_full_batch_hyperparameters
from slopewise.descent.lessons import DescentExperiments
from slopewise.descent.update_rules import Hyperparameters
from slopewise.diagnostics.result import AssessedResult
from slopewise.formatting.values import escape_unprintable
from slopewise.i18n import _, get_locale, pgettext
from slopewise.plotting.charts.axis import MAGNITUDE_SUFFIXES, Axis
from slopewise.plotting.charts.chart import Chart, Mark
from slopewise.plotting.charts.comparisons import (
    SCALING_LABELS,
    UPDATE_RULE_LABELS,
    build_excess_loss_chart,
)
from slopewise.plotting.charts.palette import INK
from slopewise.plotting.charts.playback import ANIMATION_COLOR, AnimatedFit
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.reporting.html import player_text
from slopewise.reporting.html.player_problem import build_problem_data, encode_floats
from slopewise.text import join_sentences
from slopewise.version import __version__

MAX_PLAYER_TERMS = 300
"""The page holds the terms' covariance matrix, which at this size takes half a megabyte."""


class RadioGroup(NamedTuple):
    """One choice in the player's form."""

    name: str
    """The key of this setting in `PlayerSettings`."""
    title: str
    labels: dict[str, str]
    """By the value of each radio button."""


class PlayerSettings(TypedDict):
    """The `Settings` that descent.js documents."""

    scale: str
    rule: str
    learningRate: float
    momentum: float
    epsilon: float
    batchSize: int | None
    stepCount: int | None
    start: list[float]


class CurveData(TypedDict):
    """The JSON from which fit_chart.js draws the fitted curve for any θ."""

    grid: str
    """The encoded terms and offset at each grid value of the feature."""
    gridColumnCount: int
    xFractions: list[float | None]
    """The position along the x axis of each point of the curve, or None where it breaks."""
    gridIndices: list[int]
    """The row of `grid` for each of `xFractions`."""
    transform: str | None
    targetShift: float
    xLimits: list[float]
    yLimits: list[float]
    isMovable: bool
    """Whether the fit is a straight line in one feature, which the user can move."""
    handleValues: list[float]
    """The feature's value at each handle on a movable line."""


class PlayerData(NamedTuple):
    """Everything that player.html renders."""

    radio_groups: list[RadioGroup]
    lesson_labels: dict[str, str]
    """The button label of each lesson that applies to the fit."""
    surface_chart: Chart
    """Only its text is rendered, as with `loss_chart`. The script draws the axes and marks."""
    fit_chart: Chart
    loss_chart: Chart
    notes: str
    script_data: dict[str, Any]


def build_player_data(plot_data: PlotData) -> PlayerData | None:
    """Return the data of the player, or None if the fit has none."""
    result = plot_data.result
    if len(result.design.terms) > MAX_PLAYER_TERMS or not (experiments := plot_data.experiments):
        return None
    scales = list(SCALING_LABELS) if result.design.terms else [result.options.scale]
    animated_fit = AnimatedFit(plot_data)
    fit_chart = _build_fit_chart(animated_fit)
    needs_rows = experiments.supports_minibatches or animated_fit.is_straight_line
    problem = build_problem_data(plot_data, scales, needs_rows)
    for scaling in problem["scalings"].values():
        scaling["axisLabels"] = list(map(escape_unprintable, scaling["axisLabels"]))
    batch_row_count = problem["sample"]["rowCount"] if experiments.supports_minibatches else 0
    settings = _build_fit_settings(result, experiments, batch_row_count)
    checksum = zlib.crc32(json.dumps([problem, settings]).encode())
    script_data = {
        "problem": problem,
        "fitSettings": settings,
        "curve": _build_curve_data(result, animated_fit, fit_chart),
        "batchSizes": _list_slider_batch_sizes(batch_row_count),
        "messages": player_text.translate_script_messages(),
        "magnitudeSuffixes": MAGNITUDE_SUFFIXES[get_locale()],
        "storageKey": f"slopewise {__version__} {checksum:x}",
    }

    scale_labels = {scale: _(SCALING_LABELS[scale]) for scale in scales}
    rule_labels = {rule: _(UPDATE_RULE_LABELS[rule]) for rule in experiments.rules}
    is_lesson_available = {
        "rate": True,
        "scaling": len(scales) > 1,
        "momentum": "momentum" in experiments.rules,
        # With fewer rows than terms, a stable rate is too low for the noise to be visible.
        "noise": batch_row_count > max(len(result.design.terms), 1),
    }
    return PlayerData(
        radio_groups=[
            RadioGroup("scale", _("Scaling"), scale_labels),
            RadioGroup("rule", _("Rule"), rule_labels),
        ],
        lesson_labels={
            lesson: _(label)
            for lesson, label in player_text.LESSON_LABELS.items()
            if is_lesson_available[lesson]
        },
        surface_chart=_build_surface_chart(len(plot_data.parameter_names)),
        fit_chart=fit_chart,
        loss_chart=build_excess_loss_chart([Mark("line", [0], np.ones(1), INK)]),
        notes=join_sentences(player_text.iter_player_notes(result, problem["sample"])),
        script_data=script_data,
    )


def _build_fit_settings(
    result: AssessedResult, experiments: DescentExperiments, batch_row_count: int
) -> PlayerSettings:
    """Return the settings of the fit's descent or, if its loss is not squared, tuned ones."""
    options, descent = result.options, result.descent
    initial_theta = experiments.get_initial_theta(options.scale)
    batch_size = step_count = None
    if descent and not result.solution.minimum:
        rule, hyperparameters = descent.rule, descent.hyperparameters
        step_count = options.iterations
        if descent.batch_size and descent.batch_size < batch_row_count:
            batch_size = descent.batch_size
        if descent.batch_size and options.epochs is not None:
            step_count = options.epochs * ceil(result.row_totals.used / descent.batch_size)
    else:
        rule = options.update_rule if options.update_rule in experiments.rules else "gd"
        objective = experiments.get_objective(options.scale)
        distance = objective.estimate_distance_to_optimum(initial_theta)
        hyperparameters = compute_full_batch_hyperparameters(
            rule, objective.curvature, distance, options.momentum
        )
    if rule == "gd":  # Its momentum is unused, so offer the default to the other rules.
        hyperparameters = Hyperparameters(hyperparameters.learning_rate)
    return {
        "scale": options.scale,
        "rule": rule,
        "learningRate": float(hyperparameters.learning_rate),
        "momentum": float(hyperparameters.momentum),
        "epsilon": float(hyperparameters.epsilon),
        "batchSize": batch_size,
        "stepCount": step_count,
        "start": initial_theta.tolist(),
    }


def _list_slider_batch_sizes(row_count: int) -> list[int | None]:
    """Return the powers of two below `row_count`, and then None for the full batch."""
    return [*(2**power for power in range(max(row_count - 1, 0).bit_length())), None]


def _build_surface_chart(parameter_count: int) -> Chart:
    """Return the title, legend and caption of the loss surface."""
    if parameter_count == 1:
        title, caption = pgettext("one parameter", "The loss surface"), _("The loss at each θ.")
    elif parameter_count == 2:
        title, caption = _("The loss surface"), _("Each contour joins the θ of equal loss.")
    else:
        title = _("The loss surface (a 2-D view)")
        caption = _(
            "A cut through the optimum of {parameter_count:,} parameters, with each step projected "
            "onto it.",
            parameter_count=parameter_count,
        )
    return Chart(title, Axis(""), Axis(""), [Mark("ring", [], [], INK, _("optimum"))], caption)


def _build_fit_chart(animated_fit: AnimatedFit) -> Chart:
    """Return the chart of the rows. The script draws the optimum, which depends on the scaling."""
    chart = animated_fit.background_chart
    points, optimum = chart.marks
    marks = [points, optimum._replace(x=[], y=[])]
    if animated_fit.is_straight_line:
        marks.append(Mark("thin", [], [], ANIMATION_COLOR, _("residuals")))
    return chart._replace(marks=marks)


def _build_curve_data(result: AssessedResult, animated_fit: AnimatedFit, chart: Chart) -> CurveData:
    design = result.design
    grid = animated_fit.grid_matrix.to_dense()
    if design.offset is None:
        grid = np.column_stack([grid, np.zeros(len(grid))])
    x_fractions = chart.x.normalize_values(animated_fit.x_coordinates)
    points_per_grid_value = ceil(len(x_fractions) / len(grid))  # A level is a segment and a break.
    handle_values: list[float] = []
    if animated_fit.is_straight_line:
        # A line through the origin has one parameter, and so one handle: at its far end.
        ends = grid[:, 0].tolist()
        handle_values = ends if design.intercept else [max(ends, key=abs)]
    return {
        "grid": encode_floats(grid),
        "gridColumnCount": grid.shape[1],
        "xFractions": [None if np.isnan(x) else x for x in x_fractions.round(5).tolist()],
        "gridIndices": [index // points_per_grid_value for index in range(len(x_fractions))],
        "transform": design.transform,
        "targetShift": float(design.shift),
        "xLimits": [chart.x.low, chart.x.high],
        "yLimits": [chart.y.low, chart.y.high],
        "isMovable": animated_fit.is_straight_line,
        "handleValues": handle_values,
    }
