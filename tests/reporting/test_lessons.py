"""The descent experiments, and the teaching charts that are built from them."""

import re

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from support import (
    HOUSES_CSV,
    add_intercept_column,
    raises_error,
    require_public_dataset,
    solve_reference_least_squares,
)

import slopewise as sw
from slopewise.descent.lessons import (
    EXPERIMENT_ITERATIONS,
    DescentExperiments,
    ExperimentConfig,
)
from slopewise.plotting import svg
from slopewise.plotting.charts import catalog
from slopewise.plotting.charts.labels import shorten_labels_uniquely
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.plotting.charts.progress import subsample_indices

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.errors.ConvergenceWarning")

SCALES = ["standard", "minmax", "none"]


def build_experiments(fit):
    return DescentExperiments(fit._result.solution)


def build_panel(fit, figure_name, panel_index=0):
    return catalog.build_figure_spec(PlotData(fit._result), figure_name).panels[panel_index]


def find_mark(chart, label_prefix):
    return next(mark for mark in chart.marks if mark.label.startswith(label_prefix))


def fit_houses(**options):
    return sw.fit(HOUSES_CSV, "price", features="area", **options)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("rule", ["gd", "momentum", "nesterov"])
def test_experiment_diverges_only_above_stable_rate(fit_of, scale, rule):
    experiments = build_experiments(fit_of("many features"))
    diverged = [
        experiments.get_descent(ExperimentConfig(rate_preset, scale, rule)).has_diverged
        for rate_preset in ("slow", "tuned", "oscillating", "divergent")
    ]
    assert diverged == [False, False, False, True]


def test_oscillating_experiment_matches_reference_and_alternates_around_optimum(fit_of, flats):
    experiments = build_experiments(fit_of("one feature"))
    descent = experiments.get_descent(ExperimentConfig("oscillating", "standard", "gd"))
    area, y = flats["area"].to_numpy(), flats["price"].to_numpy()
    x = add_intercept_column((area - area.mean()) / area.std())
    expected_theta = np.zeros(2)
    for _ in range(EXPERIMENT_ITERATIONS):
        expected_theta -= descent.learning_rate * x.T @ (x @ expected_theta - y) / len(y)
    np.testing.assert_allclose(descent.theta, expected_theta)
    error_signs = np.sign(descent.history.theta[:, 0] - y.mean())
    assert (error_signs[1:] == -error_signs[:-1]).all()


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("penalty", [{"ridge": 0.1}, {"lasso": 2}])
def test_penalized_objective_matches_direct_fit_with_same_scaling(flats, scale, penalty):
    options = {"features": ["area", "age"], **penalty}
    actual = build_experiments(sw.fit(flats, "price", **options)).get_objective(scale)
    expected = sw.fit(flats, "price", scale=scale, **options).descent.objective
    np.testing.assert_allclose(actual.optimum, expected.optimum)
    assert actual.min_loss == pytest.approx(expected.min_loss)


def test_huber_surrogate_has_zero_gradient_at_huber_optimum(flats):
    fit = sw.fit(flats, "price", features=["area", "age"], loss="huber", ridge=0.1)
    surrogate = build_experiments(fit).get_objective("standard")
    gradient = surrogate.compute_gradient(fit.descent.objective.optimum)
    np.testing.assert_allclose(gradient, 0, atol=1e-6)


def test_experiments_do_not_read_input_file(tmp_path):
    input_path = tmp_path / "table.csv"
    input_path.write_text("x,y\n1,2\n2,3\n3,5\n")
    experiments = build_experiments(sw.fit(input_path))
    input_path.unlink()
    assert experiments.get_descent(ExperimentConfig("tuned", "standard", "gd")).converged


@pytest.mark.parametrize("scale", SCALES)
def test_oscillating_experiment_leaves_more_loss_than_tuned_one(fit_of, scale):
    experiments = build_experiments(fit_of("two features"))
    tuned, oscillating = (
        experiments.get_descent(ExperimentConfig(rate_preset, scale, "gd"))
        for rate_preset in ("tuned", "oscillating")
    )
    assert oscillating.loss > tuned.loss


def test_scalings_figure_starts_every_run_from_same_predictions_in_same_units(flats):
    options = {"scale": "minmax", "scale_target": True, "init": [0.5, 1, 1], "iterations": 5}
    fit = sw.fit(flats, "price", features=["area", "age"], **options)
    unscaled, minmax, standard = (curve.y for curve in build_panel(fit, "scalings", -1).marks)
    expected_loss = fit.history.loss[0] - fit.descent.objective.min_loss
    assert [unscaled[0], minmax[0], standard[0]] == pytest.approx([expected_loss] * 3)
    assert standard[-1] < minmax[-1] < unscaled[-1]


def test_subsample_indices_keeps_first_steps_and_uses_odd_strides():
    indices = subsample_indices(100_001, 61)
    assert list(indices[:10]) == list(range(10))
    assert (np.diff(indices[:-1]) % 2).all()


def test_minibatch_steps_are_plotted_but_not_recorded_in_history():
    options = {"batch_size": 1, "learning_rate": 0.1}
    fit = fit_houses(iterations=50, **options)
    assert list(fit.history.step) == [0, 50]
    path = find_mark(build_panel(fit, "contours"), "steps")
    assert len(path.x) == 51
    assert (np.diff(build_panel(fit, "loss").marks[0].y) > 0).any()
    expected_theta = fit_houses(iterations=17, **options).descent.theta
    np.testing.assert_allclose([path.x[17], path.y[17]], expected_theta)


def test_smaller_batches_leave_higher_excess_loss():
    curves = build_panel(fit_houses(), "batches", -1).marks
    full_batch_loss, minibatch_loss, single_row_loss = (curve.y[-20:].mean() for curve in curves)
    assert full_batch_loss < minibatch_loss < single_row_loss


def test_learning_curve_matches_published_values():
    training_path = require_public_dataset("lessons/dam-train.csv")
    validation_path = require_public_dataset("lessons/dam-validation.csv")
    chart = build_panel(sw.fit(training_path, test=validation_path), "learning_curve")
    training = find_mark(chart, "training")
    held_out = find_mark(chart, "held out")
    indices = np.searchsorted(training.x, [3, 6, 12])
    np.testing.assert_allclose(training.y[indices], [3.286595, 19.443963, 22.373906], rtol=1e-6)
    np.testing.assert_allclose(held_out.y[indices], [45.010231, 33.829962, 29.433818], rtol=1e-6)


def test_degree_curve_matches_direct_polynomial_fits():
    options = {"features": ["area", "age", "district"], "test_size": 0.2}
    chart = build_panel(sw.fit(HOUSES_CSV, "price", **options), "degrees")
    for degree in 1, 2, 5:
        fit = sw.fit(HOUSES_CSV, "price", degree=degree, **options)
        losses = [find_mark(chart, label).y[degree - 1] for label in ("training", "held out")]
        assert losses == pytest.approx([fit.train.rmse**2 / 2, fit.test.rmse**2 / 2])


def test_fit_chart_shows_held_out_rows():
    fit = fit_houses(test_size=0.2)
    held_out = find_mark(build_panel(fit, "fit"), "held out")
    errors = fit.intercept + fit.coefficients["area"] * held_out.x - held_out.y
    assert len(errors) == 40
    assert np.mean(errors**2) ** 0.5 == pytest.approx(fit.test.rmse)


def test_validation_chart_shows_training_rmse():
    fit = sw.fit(HOUSES_CSV, "price", ridge="cv")
    training_rmse = find_mark(build_panel(fit, "validation"), "training").y
    assert training_rmse[fit.selection.chosen] == pytest.approx(fit.train.rmse)


def load_standardized_houses():
    """Return the standardized area as a one-column matrix, and the price."""
    area, price = pl.read_csv(HOUSES_CSV)["area", "price"].to_numpy().T
    return ((area - area.mean()) / area.std())[:, None], price


def test_loss_surface_heights_and_contour_labels_match_reference_loss():
    fit = fit_houses()
    x, y = load_standardized_houses()

    def compute_loss(theta):
        return np.mean((add_intercept_column(x) @ np.array(theta) - y) ** 2) / 2

    surface_chart = build_panel(fit, "bowl")
    for *theta, height in [*surface_chart.points.T, *surface_chart.surface[:, 3].T]:
        assert height == pytest.approx(compute_loss(theta))
    contour_labels = build_panel(fit, "contours").text_labels
    assert len(contour_labels) >= 3
    for *theta, text in contour_labels:
        assert float(text) == pytest.approx(compute_loss(theta), rel=0.005)


def test_scaling_figure_shows_scaled_fit_and_resolves_both_point_sets():
    fit = fit_houses()
    expected_theta = solve_reference_least_squares(*load_standardized_houses())
    line = find_mark(build_panel(fit, "scaling", 1), "fit")
    np.testing.assert_allclose(line.y, add_intercept_column(line.x) @ expected_theta)
    combined_chart = build_panel(fit, "scaling")
    for mark in combined_chart.marks:
        assert np.ptp(combined_chart.x.normalize_values(mark.x)) > 0.1


def test_theta_lines_end_at_optimum_lines_of_same_color():
    marks = build_panel(fit_houses(), "theta").marks
    optima = {mark.color: mark.y[0] for mark in marks if mark.style == "dashed" and len(mark.y)}
    final_values = {mark.color: mark.y[-1] for mark in marks if mark.style == "line"}
    assert optima == pytest.approx(final_values, rel=1e-5)


def test_plot_draws_on_user_axes(fit_of):
    fits = [fit_houses(learning_rate=learning_rate, iterations=9) for learning_rate in (0.1, 0.3)]
    figure = Figure()
    descents_axes, loss_axes, coefficients_axes = figure.subplots(1, 3)
    assert sw.plot_descents(*fits, ax=descents_axes) is figure
    assert fits[0].plot("loss", ax=loss_axes) is figure
    assert [line.get_label() for line in descents_axes.lines] == ["rate 0.1", "rate 0.3"]
    for line, fit in zip([*descents_axes.lines, loss_axes.lines[0]], [*fits, fits[0]], strict=True):
        np.testing.assert_array_equal(line.get_ydata(), fit.history.loss)
    fit_of("awkward").plot("coefficients", ax=coefficients_axes)
    fit_of("awkward").plot("predicted", ax=figure.add_subplot())
    figure.draw_without_rendering()  # This raises if a column name is parsed as TeX.
    with raises_error("axes_projection_mismatch", sw.OptionError, projection="3d"):
        fits[0].plot("bowl", ax=descents_axes)


def test_truncated_labels_stay_distinct_and_map_to_full_names():
    names = [
        f"temperature_of_the_sensor_{index}_averaged_over_the_whole_day" for index in range(80)
    ]
    rng = np.random.default_rng(0)
    fit = sw.fit({name: rng.normal(size=200) for name in [*names, "y"]})
    chart = build_panel(fit, "coefficients")
    names_by_label = dict(svg.find_truncated_labels(chart))
    assert len(names_by_label) == 16
    assert set(names_by_label.values()) == set(chart.y.category_labels)
    assert all(re.search(r"_\d+_", name)[0] in label for label, name in names_by_label.items())
    assert len(set(shorten_labels_uniquely(["a" * 30, "a" * 31, "a" * 30], 8))) == 3


def test_scatter_figure_shows_crowded_category_labels_in_full():
    states = ["North Carolina", "South Carolina", "North Dakota", "South Dakota", "New Hampshire"]
    rng = np.random.default_rng(0)
    fit = sw.fit({"state": states * 4, **{name: rng.normal(size=20) for name in "aby"}})
    [axes] = [axes for axes in fit.plot("scatter").axes if axes.get_ylabel() == "state"]
    tick_labels = axes.get_yticklabels()
    assert {label.get_text() for label in tick_labels} == set(states)
