"""The lab report of one submission: its marks, its run beside the reference, and its code."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from slopewise.formatting.values import escape_unprintable, format_number
from slopewise.grading.source import read_sources
from slopewise.grading.students import find_imported_paths
from slopewise.grading.verdicts import COMPONENT_LABELS, DescentRun, Grade
from slopewise.i18n import _
from slopewise.plotting.charts.axis import Axis
from slopewise.plotting.charts.chart import Chart, Mark, build_chart
from slopewise.plotting.charts.palette import BLUE, INK, MUTED, VERMILION
from slopewise.plotting.charts.progress import build_loss_axis, build_step_axis
from slopewise.reporting.grades import STATUS_LABELS, build_gradient_table
from slopewise.reporting.html.templates import render_document
from slopewise.version import __version__

_MAX_PLOTTED_VALUE = 1e150


def render_lab_report(path: Path, grade: Grade) -> str:
    """Return the report on the submission at `path`, as one HTML document."""
    sources: dict[str, str] = {}
    for source_path in path, *sorted(find_imported_paths(path) - {path}):
        with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            sources |= read_sources(source_path)
    run = grade.run
    return render_document(
        "lab_report.html",
        version=__version__,
        file_name=path.name,
        grade=grade,
        status_label=_(STATUS_LABELS[grade.status]),
        parts={
            _(COMPONENT_LABELS[component]): (status, _(STATUS_LABELS[status]))
            for component, status in grade.parts.items()
        },
        charts=[_build_loss_chart(run), _build_line_chart(run)] if run else [],
        theta_table=run and _build_theta_table(run),
        gradient_table=build_gradient_table(grade),
        sources={
            origin: [escape_unprintable(line.expandtabs(4)) for line in source.split("\n")]
            for origin, source in ((origin, text.rstrip()) for origin, text in sources.items())
        },
    )


def _build_loss_chart(run: DescentRun) -> Chart:
    """Build the chart of both losses by step. A diverging curve leaves it at the top."""
    losses, reference = np.minimum([run.losses, run.reference_losses], _MAX_PLOTTED_VALUE)
    cap = 3 * losses[0]
    y_axis = build_loss_axis().with_auto_limits(losses.clip(max=cap), [run.min_loss])
    marks = [
        Mark("line", run.steps, reference, BLUE, _("reference")),
        Mark("dashed", run.steps, losses, VERMILION, _("yours")),
        Mark("thin", [0, run.steps[-1]], [run.min_loss] * 2, MUTED, _("minimum")),
    ]
    caption = _("Σ(ŷ − y)² / 2n on all rows, at each pass of the outermost loop.")
    return build_chart(_("The loss"), build_step_axis(), y_axis, marks, caption)


def _build_line_chart(run: DescentRun) -> Chart:
    """Build the chart of both fits, against the one feature or else the best prediction."""
    features, y = np.array(run.features), np.array(run.target)
    with np.errstate(all="ignore"):
        fitted, best = (theta[0] + features @ theta[1:] for theta in (run.theta, run.optimum))
    has_one_feature = features.shape[1] == 1
    x = features[:, 0] if has_one_feature else best
    ends = [x.argmin(), x.argmax()]
    fitted = fitted.clip(-_MAX_PLOTTED_VALUE, _MAX_PLOTTED_VALUE)
    marks = [
        Mark("dots", x, y, INK if has_one_feature else MUTED, _("data")),
        Mark("line", x[ends], best[ends], BLUE, _("least squares")),
        Mark("dashed", x[ends], fitted[ends], VERMILION, _("yours"))
        if has_one_feature
        else Mark("beads", x, fitted, VERMILION, _("yours")),
    ]
    limits = Axis("").with_auto_limits(y, margin=1)
    y_axis = Axis("y").with_auto_limits(y, fitted.clip(limits.low, limits.high))
    x_axis = Axis("x" if has_one_feature else _("least-squares prediction"))
    caption = _("The predictions of your last θ, beside those of least squares.")
    return build_chart(_("The fit"), x_axis, y_axis, marks, caption)


def _build_theta_table(run: DescentRun) -> tuple[list[str], list[list[str]]]:
    rows = [
        [f"θ[{index}]", *map(format_number, pair)]
        for index, pair in enumerate(zip(run.theta, run.optimum, strict=True))
    ]
    rows.append([_("loss"), format_number(run.losses[-1]), format_number(run.min_loss)])
    return ["", _("yours"), _("least squares")], rows
