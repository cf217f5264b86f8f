"""The matplotlib figures and the GIF: their data, layout, fonts, files and notebook display."""

import io
import logging
import os
import subprocess
import sys
from itertools import combinations
from unittest import mock

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.text import Text
from PIL import Image, ImageChops
from support import raises_error, require_public_dataset
lazy from statsmodels.api import OLS, add_constant

import slopewise as sw
from slopewise.errors import DataError, OptionError
from slopewise.plotting.charts import catalog
from slopewise.plotting.charts.chart import Chart
from slopewise.plotting.charts.plot_data import PlotData

pytestmark = pytest.mark.filterwarnings("error")


def get_line_data(axes, label):
    """Return the x and y of the only line in `axes` that has this `label`."""
    (line,) = (line for line in axes.lines if line.get_label() == label)
    return np.asarray(line.get_xdata()), np.asarray(line.get_ydata())


def collect_texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def render_pixels(figure):
    """Return `figure` as a low-resolution array of RGB values."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=50)
    return np.asarray(Image.open(buffer).convert("RGB"))


def has_visible_point(chart):
    """Return whether any point of any mark lies within the limits of `chart`."""
    x = np.hstack([chart.x.normalize_values(mark.x) for mark in chart.marks])
    y = np.hstack([chart.y.normalize_values(mark.y) for mark in chart.marks])
    return ((x >= 0) & (x <= 1) & (y >= 0) & (y <= 1)).any()


@pytest.mark.slow
def test_charts_have_visible_points_and_ticks_for_any_fit(any_fit):
    assert len(np.unique(render_pixels(any_fit.plot()))) > 50
    plot_data = PlotData(any_fit._result)
    for name in any_fit.plots:
        for panel in catalog.build_figure_spec(plot_data, name).panels:
            if isinstance(panel, Chart):
                assert has_visible_point(panel), name
                assert panel.x.compute_ticks(40) and panel.y.compute_ticks(), name


@pytest.mark.parametrize(
    ("kind", "expected_names", "excluded_names"),
    [
        (
            "one feature",
            "fit loss theta contours qq influence rates scalings rules",
            "partial path",
        ),
        ("many features", "partial predicted coefficients", "fit"),
        ("exact", "fit influence", "loss theta contours rates"),
        ("lasso", "path validation contours rates scalings", "rules influence"),
        ("sparse", "partial loss theta", "contours rates"),
        ("perfect", "fit", "qq influence"),
    ],
)
def test_plots_lists_only_applicable_figures(fit_of, kind, expected_names, excluded_names):
    available_names = set(fit_of(kind).plots)
    assert available_names >= set(expected_names.split())
    assert not available_names & set(excluded_names.split())


def test_plot_suggests_closest_name_and_lists_available_figures(fit_of):
    fit = fit_of("one feature")
    assert list(fit.plots[:2]) == ["overview", "scatter"]
    with raises_error("figure_not_found", OptionError, suggestion="loss", names=list(fit.plots)):
        fit.plot("los")
    with raises_error("figure_not_available", OptionError, name="loss"):
        fit_of("exact").plot("loss")


def test_fit_figure_uses_original_units_despite_scaling(flats):
    fit = sw.fit(flats, "price", features="area", scale="minmax", scale_target=True)
    (axes,) = fit.plot("fit").axes
    np.testing.assert_array_equal(get_line_data(axes, "rows"), [flats["area"], flats["price"]])
    x, y = get_line_data(axes, "fit")
    assert (x[0], x[-1]) == (flats["area"].min(), flats["area"].max())
    np.testing.assert_allclose(y, np.polyval(np.polyfit(flats["area"], flats["price"], 1), x))
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("area", "price")


@pytest.mark.parametrize("kind", ["polynomial", "log target", "no intercept", "weighted", "short"])
def test_fit_curve_matches_predictions(fit_of, kind):
    fit = fit_of(kind)
    x, y = get_line_data(fit.plot("fit").axes[0], "fit so far" if kind == "short" else "fit")
    np.testing.assert_allclose(y, fit.predict(pl.DataFrame({"area": x})))


def test_interval_bands_match_statsmodels(fit_of, flats):
    (axes,) = fit_of("one feature").plot("fit").axes
    x, _y = get_line_data(axes, "fit")
    reference_fit = OLS(flats["price"].to_numpy(), add_constant(flats["area"].to_numpy())).fit()
    reference_prediction = reference_fit.get_prediction(add_constant(x))
    for band, is_prediction_interval in zip(axes.collections, (True, False), strict=True):
        lower, upper = reference_prediction.conf_int(obs=is_prediction_interval).T
        band_y = band.get_paths()[0].vertices[: 2 * len(x), 1]
        np.testing.assert_allclose(band_y, [*lower, *upper[::-1]])


def test_fit_surface_matches_predictions_and_is_visible(fit_of):
    fit = fit_of("two features")
    x, y, z = catalog.build_figure_spec(PlotData(fit._result), "fit").panels[0].surface
    np.testing.assert_allclose(z.ravel(), fit.predict({"area": x.ravel(), "age": y.ravel()}))
    red, _green, blue = render_pixels(fit.plot("fit")).astype(int).T
    assert (red - blue > 20).mean() > 0.02  # The surface is vermilion.
    assert (blue - red > 40).mean() > 0.002  # The points above it are blue.


def test_partial_residual_line_and_points_have_coefficient_as_slope(fit_of):
    fit = fit_of("many features")
    all_axes = fit.plot("partial").axes
    assert [axes.get_xlabel() for axes in all_axes] == fit.feature_importance()[
        "variable"
    ].to_list()
    axes = next(axes for axes in all_axes if axes.get_xlabel() == "age")
    for label in ("fit", "rows, adjusted"):
        slope, _intercept = np.polyfit(*get_line_data(axes, label), 1)
        assert slope == pytest.approx(fit.coefficients["age"])


def test_scaling_figure_shows_raw_and_scaled_points(fit_of, flats):
    axes = fit_of("one feature").plot("scaling").axes[0]
    raw_x = get_line_data(axes, "raw")[0]
    scaled_x = get_line_data(axes, "standard scaling")[0]
    np.testing.assert_array_equal(raw_x, flats["area"])
    np.testing.assert_allclose(scaled_x, (raw_x - raw_x.mean()) / raw_x.std())


def test_loss_theta_and_contour_figures_match_history(fit_of):
    fit = fit_of("short")
    losses, excess_losses = (axes.lines[0].get_ydata() for axes in fit.plot("loss").axes)
    np.testing.assert_array_equal(losses, fit.history.loss)
    np.testing.assert_allclose(excess_losses, fit.history.loss - fit.descent.objective.min_loss)
    _steps, area_weights = get_line_data(fit.plot("theta").axes[0], "θ₁ area")
    np.testing.assert_array_equal(area_weights, fit.history.theta[:, 1])
    path = get_line_data(fit.plot("contours").axes[0], "steps")
    np.testing.assert_allclose(path, fit.history.theta.T, atol=1e-9)


@pytest.mark.parametrize(("lasso", "tolerance"), [(0, 1e-9), (20, 0.01)])
def test_contours_have_constant_loss(flats, lasso, tolerance):
    fit = sw.fit(flats, "price", features="area", lasso=lasso)
    thetas = fit.plot("contours").axes[0].lines[0].get_xydata()
    x, y = flats["area"].to_numpy(), flats["price"].to_numpy()
    errors = thetas[:, :1] + thetas[:, 1:] * (x - x.mean()) / x.std() - y
    losses = (errors**2).mean(axis=1) / 2 + lasso * np.abs(thetas[:, 1])
    # Each contour ends with a NaN.
    for contour_losses in np.split(losses, np.flatnonzero(np.isnan(losses)) + 1)[:-1]:
        np.testing.assert_allclose(contour_losses[:-1], contour_losses[0], rtol=tolerance)


def test_loss_figure_subsamples_long_descent_and_keeps_endpoints(fit_of):
    steps = fit_of("million steps").plot("loss").axes[0].lines[0].get_xdata()
    assert len(steps) <= 2000
    assert (steps[0], steps[-1]) == (0, 1_000_000)
    assert (np.diff(steps) > 0).all()


@pytest.mark.slow
def test_diverged_fit_saves_figures_and_labels_line_as_optimum(flats, tmp_path):
    options = {"features": "area", "scale": "none", "learning_rate": 0.01}
    with pytest.raises(sw.DivergenceError) as raised:
        sw.fit(flats, "price", figures=tmp_path, **options)
    assert {"overview", "loss", "contours"} <= {path.stem for path in tmp_path.glob("*.png")}
    assert "optimum (descent diverged)" in collect_texts(raised.value.fit.plot("fit"))


def test_influence_figure_labels_most_influential_row(fit_of):
    fit = fit_of("one feature")
    row = fit.diagnostics.worst[0]
    marker = get_line_data(fit.plot("influence").axes[0], f"{row.place} (D = {row.cook:.2g})")
    np.testing.assert_allclose(marker, [[row.leverage], [row.studentised]])


def test_validation_figure_marks_selected_strength(fit_of):
    fit = fit_of("lasso")
    (axes,) = fit.plot("validation").axes
    strengths, errors = get_line_data(axes, "5-fold error")
    marker_x, _marker_y = get_line_data(axes, f"chosen: {fit.lasso:.3g}")
    assert strengths[errors.argmin()] == marker_x[0] == fit.lasso


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["long", "chinese"])
def test_labels_are_not_clipped_and_do_not_overlap(fit_of, kind):
    for name in ("overview", "partial", "coefficients", "theta", "rates"):
        figure = fit_of(kind).plot(name)
        figure.draw_without_rendering()
        labels = list(figure.texts + figure.legends)
        for axes in figure.axes:
            labels += [axes.xaxis.label, axes.yaxis.label, axes._left_title, axes.get_legend()]
            ticks = axes.get_xticklabels() + axes.get_yticklabels()
            # A staggered tick label starts with a blank line, whose box may overlap.
            labels += [tick for tick in ticks if not tick.get_text().startswith("\n")]
        extents = [label.get_window_extent() for label in labels if label]
        boxes = [box for box in extents if box.width]
        assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners()), name
        overlaps = [(box, other) for box, other in combinations(boxes, 2) if box.overlaps(other)]
        assert not overlaps, name


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
@pytest.mark.parametrize(("kind", "expected_label"), [("chinese", "和平"), ("awkward", "$$")])
def test_savefig_keeps_special_labels_without_warnings(
    fit_of, kind, expected_label, suffix, tmp_path, caplog
):
    figure = fit_of(kind).plot("scatter")
    with caplog.at_level(logging.WARNING):
        figure.savefig(tmp_path / f"scatter.{suffix}")
    assert not caplog.records
    assert expected_label in collect_texts(figure)


def test_chinese_labels_render_as_distinct_glyphs():
    def render_scatter(feature_name):
        return render_pixels(sw.fit({feature_name: [1, 2, 3], "y": [2, 3, 5]}).plot("scatter"))

    assert (render_scatter("面积") != render_scatter("房龄")).any()


def test_missing_glyph_is_shown_as_code_point():
    figure = sw.fit({"\U00013000": [1, 2, 3], "y": [2, 3, 5]}).plot("scatter")
    assert figure.axes[0].get_xlabel() == "<13000>"


def test_plot_does_not_modify_rcparams(fit_of):
    original_params = dict(matplotlib.rcParams)
    assert fit_of("chinese").plot("loss")._repr_png_().startswith(b"\x89PNG")
    assert dict(matplotlib.rcParams) == original_params


@pytest.mark.slow
def test_report_avoids_matplotlib_and_plot_avoids_pyplot(tmp_path):
    script = """if True:
        import sys, slopewise
        fit = slopewise.fit([1, 2, 3], [2, 3, 5], report="report.html")
        assert "matplotlib" not in sys.modules
        fit.plot("fit", "fit.png")
        assert "matplotlib.pyplot" not in sys.modules
    """
    environment = {name: value for name, value in os.environ.items() if name != "DISPLAY"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


def test_plot_infers_format_from_extension(fit_of, tmp_path):
    for filename, signature in (("a.png", b"\x89PNG"), ("a.SVG", b"<?xml"), ("a.pdf", b"%PDF")):
        fit_of("exact").plot("scatter", tmp_path / filename)
        assert (tmp_path / filename).read_bytes().startswith(signature)
    with raises_error("unknown_figure_format", OptionError, extensions=".png, .svg, .pdf"):
        fit_of("exact").plot("scatter", tmp_path / "a.doc")


def test_plot_refuses_to_overwrite_input(tmp_path):
    input_path = tmp_path / "table.svg"
    input_path.write_text("x,y\n1,2\n2,3\n3,5\n")
    with raises_error("output_is_input", DataError):
        sw.fit(input_path).plot("scatter", input_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["one feature", "category", "diverged", "sparse"])
def test_gif_animates_all_panels(fit_of, kind, tmp_path):
    fit_of(kind).animate(tmp_path / "descent.gif")
    with Image.open(tmp_path / "descent.gif") as gif:
        first_frame = gif.convert("RGB")
        gif.seek(1)
        second_frame = gif.convert("RGB")
    changed_mask = np.asarray(ImageChops.difference(first_frame, second_frame)).any(axis=2)
    # Exclude the readout at the bottom, which changes in every frame.
    changed_mask = changed_mask[: int(0.85 * len(changed_mask))]
    panel_count = 2 if kind == "sparse" else 3
    assert all(panel.any() for panel in np.array_split(changed_mask, panel_count, axis=1))


def test_animate_without_descent_raises_and_writes_nothing(fit_of, tmp_path):
    with raises_error("no_descent", OptionError):
        fit_of("exact").animate(tmp_path / "descent.gif")
    assert not list(tmp_path.iterdir())


def test_contours_match_published_course_exercise():
    options = {"scale": "none", "learning_rate": 0.01, "iterations": 1500}
    with pytest.warns(sw.ConvergenceWarning):
        fit = sw.fit(require_public_dataset("lessons/ex1data1.txt"), **options)
    (axes,) = fit.plot("contours").axes
    final_theta = np.array(get_line_data(axes, "steps"))[:, -1]
    optimum = np.ravel(get_line_data(axes, "optimum"))
    np.testing.assert_allclose(final_theta, [-3.630291, 1.166362], rtol=1e-6)
    np.testing.assert_allclose(optimum, [-3.895781, 1.193034], rtol=1e-6)


@pytest.mark.slow
def test_notebook_displays_unsaved_figures_exactly_once(fit_of, monkeypatch, tmp_path):
    displayed_images = []
    callbacks = []
    events = mock.Mock(
        register=lambda _event, callback: callbacks.append(callback),
        unregister=lambda _event, callback: callbacks.remove(callback),
    )
    shell = mock.Mock(events=events)
    display_module = mock.Mock(display=displayed_images.append, Image=bytes)
    monkeypatch.setitem(sys.modules, "IPython.display", display_module)
    monkeypatch.setattr("slopewise.plotting.figures.notebook.kernel", lambda: shell)
    monkeypatch.setattr("slopewise.plotting.figures.style.kernel", lambda: shell)

    fit_of("exact").plot("qq", tmp_path / "saved.png")
    figures = [fit_of("exact").plot(name) for name in ("fit", "residuals")]
    figures[-1]._ipython_display_()  # A cell displays its last expression.
    for callback in list(callbacks):
        callback()
    assert len(displayed_images) == len(set(displayed_images)) == 2
    assert not callbacks


def test_notebook_summary_shows_theta_only_after_descent(fit_of):
    fit = fit_of("short")
    html = fit._repr_html_()
    assert f"θ is {fit.descent.theta[0]:.6g} and" in html
    assert "Each θ by step" in html
    assert "θ" not in fit_of("exact")._repr_html_()
