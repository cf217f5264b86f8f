"""Figures of training and held-out loss, by training set size and by polynomial degree."""

from slopewise.i18n import _
from slopewise.model_selection import learning_curves
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import FigureSpec, Mark, build_chart, build_panel_grid
from slopewise.plotting.charts.palette import BLUE, INK, ORANGE
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.plotting.charts.progress import build_curve_marks
from slopewise.text import format_count, join_sentences


def supports_learning_curve(plot_data: PlotData) -> bool:
    """Return whether the fit has a squared loss, few terms, and enough rows to refit on subsets."""
    result = plot_data.result
    if result.design.absorbed:  # A subset of the rows would have different fixed effects.
        return False
    term_count = len(result.design.terms)
    min_row_count = max(8, 1.25 * (term_count + 4))
    return (
        result.solution.loss.is_quadratic
        and 0 < term_count <= learning_curves.MAX_CURVE_TERMS
        and len(result.sample.y) >= min_row_count
    )


def supports_degree_curve(plot_data: PlotData) -> bool:
    """Return whether the fit supports a learning curve, and a polynomial degree above 1."""
    result = plot_data.result
    row_count = len(result.sample.y)
    max_degree = learning_curves.compute_max_degree(result.design, row_count, has_test=False)
    return supports_learning_curve(plot_data) and max_degree > 1


def build_learning_curve_figure(plot_data: PlotData) -> FigureSpec:
    """Build the figure of training and held-out loss by the number of training rows."""
    result = plot_data.result
    curve = learning_curves.compute_learning_curve(
        result.solution, result.sample, plot_data.held_out_block
    )
    marks = _build_loss_curve_marks(plot_data, curve)
    # With barely more rows than terms the held-out loss can be extreme, so cap the y limit.
    max_visible_loss = 4 * max(curve.held_out_loss[-1], curve.training_loss[-1])
    x_axis = Axis(_("training rows"), "whole")
    y_axis = _build_squared_loss_axis(plot_data).with_auto_limits(
        0, curve.training_loss, curve.held_out_loss.clip(max=max_visible_loss)
    )
    caption = _(
        "The optimum on more and more rows. If a gap remains, more rows would help; if the curves "
        "have met, only another model would."
    )
    caption = join_sentences([caption, _describe_sampling(plot_data)])
    return build_panel_grid([build_chart(_("The learning curve"), x_axis, y_axis, marks, caption)])


def build_degree_curve_figure(plot_data: PlotData) -> FigureSpec:
    """Build the figure of training and held-out loss by polynomial degree, marking the best."""
    result = plot_data.result
    curve = learning_curves.compute_degree_curve(
        result.solution, result.sample, plot_data.held_out_block
    )
    held_out_count = len((plot_data.held_out_block or result.sample).y)
    best_index = _select_degree_index(curve, held_out_count)
    degree = curve.x_values[best_index]
    if best_index == curve.held_out_loss.argmin():
        best_label = _("lowest at degree {degree}", degree=degree)
        noise_note = ""
    else:
        best_label = _("no clear gain above degree {degree}", degree=degree)
        noise_note = _(
            "A higher degree gains less than the noise in the loss of {rows}.",
            rows=format_count(held_out_count, "held-out row"),
        )
    marks = [
        *_build_loss_curve_marks(plot_data, curve),
        Mark(
            "ring", curve.x_values[[best_index]], curve.held_out_loss[[best_index]], INK, best_label
        ),
    ]
    needs_log_scale = 0 < 20 * curve.training_loss.min() < curve.held_out_loss.max()
    x_axis = Axis(_("degree"), "whole")
    y_axis = _build_squared_loss_axis(plot_data)
    if needs_log_scale:
        y_axis = y_axis._replace(kind="log")
    caption = _(
        "Least squares on each number's powers, with no penalty. Judge a degree by its held-out "
        "loss: the training loss can only fall."
    )
    caption = join_sentences([caption, noise_note, _describe_sampling(plot_data)])
    return build_panel_grid([build_chart(_("Higher degrees"), x_axis, y_axis, marks, caption)])


def _select_degree_index(curve: learning_curves.ValidationCurve, held_out_count: int) -> int:
    """Return the first index whose held-out loss is within one standard error of the minimum.

    For normal errors, a mean of n squared errors has a relative standard error of √(2 / n).
    """
    min_loss = curve.held_out_loss.min()
    standard_error = abs(min_loss) * (2 / held_out_count) ** 0.5
    return int((curve.held_out_loss <= min_loss + standard_error).argmax())


def _build_loss_curve_marks(
    plot_data: PlotData, curve: learning_curves.ValidationCurve
) -> list[Mark]:
    """Return the marks of the training loss and the held-out loss of `curve`."""
    if plot_data.held_out_block:
        held_out_label = _("held out")
    else:
        fold_count = learning_curves.CURVE_FOLD_COUNT
        held_out_label = _("held out, {fold_count} folds", fold_count=fold_count)
    return [
        *build_curve_marks(curve.x_values, curve.training_loss, BLUE, _("training")),
        *build_curve_marks(curve.x_values, curve.held_out_loss, ORANGE, held_out_label),
    ]


def _build_squared_loss_axis(plot_data: PlotData) -> Axis:
    return Axis(_("loss Σ(ŷ − y)² / 2n of {y}", y=plot_data.result.design.response_name))


def _describe_sampling(plot_data: PlotData) -> str:
    """Return a sentence that gives the sample size, or "" if the sample contains every row."""
    if plot_data.result.is_sample_complete:
        return ""
    return _("It uses the {row_count:,} sampled rows.", row_count=len(plot_data.target_values))
