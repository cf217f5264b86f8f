"""The figure of how coefficients vary over the groups or targets of a `GroupedModel`."""

import numpy as np
import polars as pl

from slopewise.errors import OptionError
from slopewise.i18n import _
from slopewise.inference.coefficients import INTERCEPT_NAME
from slopewise.inference.grouped import (
    compute_estimate_frame,
    list_terms,
    select_comparable_estimates,
)
from slopewise.io.names import match_name
from slopewise.model.grouped.grouped_model import GroupedModel
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import (
    Chart,
    FigureSpec,
    Mark,
    build_chart,
    build_panel_grid,
    join_segments,
)
from slopewise.plotting.charts.palette import BLUE, INK, MUTED, SKY
from slopewise.text import format_list, format_suggestion, quote_text

_MAX_PANELS = 12
_MAX_NAMED_MODELS = 20
_MAX_DRAWN_MODELS = 300
"""Of more models, this many are drawn, at evenly spaced ranks that include the first and last."""


def build_group_coefficients_figure(model: GroupedModel, term: str | None) -> FigureSpec:
    """Build a caterpillar plot of `term`, or of each of the first slopes if that is None.

    A model whose coefficient has another baseline is left out.
    Raises `OptionError` if no model has `term`.
    """
    estimates = select_comparable_estimates(model, compute_estimate_frame(model, 0.95))
    names = list_terms(model, estimates)
    if term is None:
        terms = [name for name in names if name != INTERCEPT_NAME][:_MAX_PANELS] or names
    elif matched_name := match_name(str(term), names):
        terms = [matched_name]
    else:
        raise OptionError(
            "No model has a coefficient {name}.{suggestion} They have {names}.",
            code="term_not_found",
            name=quote_text(str(term)),
            suggestion=format_suggestion(str(term), names),
            names=format_list(map(quote_text, names), 12),
        )
    return build_panel_grid(
        [_build_caterpillar_chart(model, name, estimates.filter(term=name)) for name in terms]
    )


def _build_caterpillar_chart(model: GroupedModel, term: str, estimates: pl.DataFrame) -> Chart:
    """Build the chart of the `estimates` of one `term`, in ascending order from the bottom."""
    estimates = estimates.sort("coefficient")
    model_count = len(estimates)
    median = float(np.median(estimates["coefficient"].to_numpy()))
    ranks = np.linspace(0, model_count - 1, min(model_count, _MAX_DRAWN_MODELS)).round().astype(int)
    values, lower, upper = estimates[ranks]["coefficient", "lower", "upper"].to_numpy().T
    by = _("target") if model.is_by_target else format_list(model.keys.names)
    is_named = model_count <= _MAX_NAMED_MODELS
    if is_named:
        y_axis = Axis(by, "names", tuple(map(model.keys.format_label, estimates["index"])))
    else:
        y_axis, ranks = Axis(_("rank of {by}", by=by), "whole"), ranks + 1
    y_axis = y_axis.with_auto_limits(ranks)

    marks = []
    has_interval = np.isfinite(lower)
    if has_interval.any():
        x = join_segments(lower[has_interval], upper[has_interval])
        y = join_segments(ranks[has_interval], ranks[has_interval])
        marks.append(Mark("line" if is_named else "thin", x, y, SKY, _("95% interval")))
    marks.append(Mark("dashed", [median, median], [y_axis.low, y_axis.high], MUTED, _("median")))
    marks.append(Mark("marker" if is_named else "beads", values, ranks, BLUE))
    # The intervals of a few small groups may be so wide that they would hide all variation.
    bounds = [lower[has_interval], upper[has_interval]]
    if has_interval.any():
        limit = max(np.ptp(values), 3 * np.median(bounds[1] - bounds[0]))
        bounds = [bound.clip(values[0] - limit, values[-1] + limit) for bound in bounds]
    x_axis = Axis(_("coefficient")).with_auto_limits(values, *bounds)
    if x_axis.low < 0 < x_axis.high:
        marks.insert(0, Mark("thin", [0, 0], [y_axis.low, y_axis.high], INK))
    title = _("{term}, by {by}", term=_("(intercept)") if term == INTERCEPT_NAME else term, by=by)
    caption = _("The coefficient of each model, in ascending order from the bottom.")
    return build_chart(title, x_axis, y_axis, marks, caption)
