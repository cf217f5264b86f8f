"""The numbers from which the player's script builds the objective under each scaling."""

import base64
from typing import Any, NamedTuple, TypedDict

import numpy as np

from slopewise.dataset.row_filter import TableBlock
from slopewise.descent.convergence import ConvergenceTest
from slopewise.descent.objective import QuadraticObjective
from slopewise.descent.run import TARGET_EXCESS_LOSS
from slopewise.i18n import _
from slopewise.linalg.arrays import FloatArray, as_dense
from slopewise.linalg.scaling import Scaling
from slopewise.plotting.charts.loss_surface import format_direction_label
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.plotting.charts.progress import build_loss_axis, format_theta_labels

_VALUE_BUDGET = 20_000
"""The rows get what the covariance leaves of this many values, each of which takes 11 bytes."""
_MIN_SAMPLE_VALUES = 5_000
_FLAT_EIGENVECTOR_COUNT = 8
"""The flattest directions converge last, so they suffice to estimate the length of a long run."""


class SampleData(TypedDict):
    """The rows for minibatches and residuals: a subset of those that the figures show."""

    rowCount: int
    isComplete: bool
    """Whether these are all the training rows."""
    rows: str
    """The encoded matrix of the unscaled terms and response."""
    weights: str | None
    """The encoded weights, whose mean is 1."""


class ScalingData(TypedDict):
    """The problem under one scaling. Losses are in the units of the fit's own scaling."""

    shift: list[float]
    """For each term and the response, as are `divisor` and `mean`."""
    divisor: list[float]
    mean: list[float]
    """The mean after scaling."""
    optimum: list[float]
    minLoss: float
    lossUnit: float
    """The factor from this scaling's losses to the fit's. It is 1 unless the target is scaled."""
    excessLossTolerance: float
    slopeErrorWeights: list[float]
    interceptErrorWeights: list[float]
    sampleCurvatureRatio: float
    """The largest factor by which the sample's curvature exceeds the table's in any direction."""
    initialDistance: float
    eigenvalues: list[float]
    """The Hessian's smallest eigenvalues and its largest, in ascending order."""
    eigenvectors: str
    """An encoded row for each of `eigenvalues`."""
    viewBasis: list[list[float]]
    """The directions in parameter space of the contour chart's x and y axes."""
    axisLabels: list[str]


class ProblemData(TypedDict):
    """The JSON from which `ScaledProblem` in problem.js is constructed."""

    rowCount: int
    hasIntercept: bool
    ridge: float
    lasso: float
    isPositive: bool
    isSmooth: bool
    covariance: str
    """The encoded lower triangle of the covariance of the terms and the response. It determines H
    and b under every scaling."""
    scalings: dict[str, ScalingData]
    sample: SampleData


class _Rows(NamedTuple):
    x: FloatArray
    y: FloatArray
    weights: FloatArray


def encode_floats(values: Any) -> str:
    """Encode `values` as base64 of float64, which is exact and half the length of JSON."""
    return base64.b64encode(np.asarray(values, "<f8").tobytes()).decode()


def build_problem_data(plot_data: PlotData, scales: list[str], needs_rows: bool) -> ProblemData:
    """Return the problem under each of `scales`. Its sample is empty unless `needs_rows`."""
    result = plot_data.result
    assert plot_data.experiments is not None
    solution = plot_data.experiments.get_solution(result.options.scale)
    gram = solution.require_gram()
    covariance = (gram.cross / gram.weight)[np.tri(len(gram.cross), dtype=bool)]
    max_values = max(_VALUE_BUDGET - len(covariance), _MIN_SAMPLE_VALUES) if needs_rows else 0
    rows = _select_rows(result.sample, max_values)
    is_weighted = result.sample.weights is not None
    return {
        "rowCount": int(result.row_totals.used),
        "hasIntercept": bool(result.design.intercept),
        "ridge": float(solution.penalty.ridge),
        "lasso": float(solution.penalty.lasso),
        "isPositive": solution.penalty.positive,
        "isSmooth": solution.penalty.is_smooth,
        "covariance": encode_floats(covariance),
        "scalings": {scale: _build_scaling_data(plot_data, scale, rows) for scale in scales},
        "sample": {
            "rowCount": len(rows.y),
            "isComplete": len(rows.y) == result.row_totals.used,
            "rows": encode_floats(np.column_stack([rows.x, rows.y])),
            "weights": encode_floats(rows.weights) if is_weighted else None,
        },
    }


def _select_rows(sample: TableBlock, max_values: int) -> _Rows:
    """Return as many random rows of `sample` as have at most `max_values` values in all."""
    row_count = max_values // (sample.x.shape[1] + 1)
    indices = np.sort(np.random.default_rng(0).permutation(len(sample.y))[:row_count])
    weights = as_dense(sample.get_weights())[indices]
    if weights.any():
        weights = weights / weights.mean()
    return _Rows(sample.x.to_dense()[indices], as_dense(sample.y)[indices], weights)


def _compute_curvature_ratio(objective: QuadraticObjective, scaling: Scaling, rows: _Rows) -> float:
    """Return the largest eigenvalue of H⁻¹ times the Hessian of `rows`, or 1 if that is larger."""
    if not len(rows.y):
        return 1.0
    eigenvalues, eigenvectors = objective.eigendecomposition
    x, _y = scaling.transform_rows(rows.x, rows.y)
    whitened = np.sqrt(rows.weights)[:, None] * x @ (eigenvectors / np.sqrt(eigenvalues))
    return max(float(np.linalg.norm(whitened, 2)) ** 2 / len(x), 1.0)


def _build_scaling_data(plot_data: PlotData, scale: str, rows: _Rows) -> ScalingData:
    experiments = plot_data.experiments
    assert experiments is not None
    solution = experiments.get_solution(scale)
    objective = experiments.get_objective(scale)
    initial_theta = experiments.get_initial_theta(scale)
    loss_unit = experiments.get_loss_unit(scale)
    gram, scaling = solution.require_gram(), solution.scaling
    convergence_test = ConvergenceTest.from_solution(solution, objective)
    slope_weights, intercept_weights = convergence_test.compute_error_weights()
    excess_loss_tolerance = TARGET_EXCESS_LOSS / convergence_test.compute_relative_excess(1.0)
    eigenvalues, eigenvectors = objective.eigendecomposition
    indices = [*range(len(eigenvalues) - 1)[:_FLAT_EIGENVECTOR_COUNT], -1]
    view_basis = _select_view_basis(objective, initial_theta)
    return {
        "shift": scaling.shift.tolist(),
        "divisor": scaling.divisor.tolist(),
        "mean": ((gram.basis.origin - scaling.shift + gram.offset) / scaling.divisor).tolist(),
        "optimum": objective.optimum.tolist(),
        "minLoss": loss_unit * objective.min_loss,
        "lossUnit": loss_unit,
        "excessLossTolerance": float(loss_unit * excess_loss_tolerance),
        "slopeErrorWeights": slope_weights.tolist(),
        "interceptErrorWeights": intercept_weights.tolist(),
        "sampleCurvatureRatio": _compute_curvature_ratio(objective, scaling, rows),
        "initialDistance": objective.estimate_distance_to_optimum(initial_theta),
        "eigenvalues": eigenvalues[indices].tolist(),
        "eigenvectors": encode_floats(eigenvectors.T[indices]),
        "viewBasis": view_basis.tolist(),
        "axisLabels": _format_axis_labels(plot_data, view_basis),
    }


def _select_view_basis(objective: QuadraticObjective, initial_theta: FloatArray) -> FloatArray:
    """Return a row for each axis of the contour chart: its direction in parameter space.

    With over two parameters, y is the steepest eigenvector, and x is the flattest along which
    `initial_theta` has an error. Plain descent is slowest along one of them at every learning
    rate, so a path that reaches the optimum in this view has reached it in all directions.
    """
    if len(initial_theta) <= 2:
        return np.eye(len(initial_theta))
    eigenvalues, eigenvectors = objective.eigendecomposition
    errors = (initial_theta - objective.optimum) @ eigenvectors
    excess_losses = eigenvalues * errors**2
    has_error = excess_losses[:-1] > 1e-18 * excess_losses.sum()
    indices = [int(has_error.argmax()), -1]
    # These signs put `initial_theta` at the lower left.
    return np.asarray((eigenvectors[:, indices] * np.where(errors[indices] > 0, -1, 1)).T)


def _format_axis_labels(plot_data: PlotData, view_basis: FloatArray) -> list[str]:
    if view_basis.shape[1] <= 2:
        return [*format_theta_labels(plot_data), build_loss_axis().label][:2]
    return [
        format_direction_label(plot_data, direction, kind)
        for direction, kind in zip(view_basis, [_("slow"), _("steepest")], strict=True)
    ]
