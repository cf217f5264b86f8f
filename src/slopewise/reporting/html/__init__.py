"""A fit as HTML: a self-contained report, or a summary for a notebook."""

from slopewise.diagnostics.result import AssessedResult
from slopewise.options import ReadOptions
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.reporting.html.glossary import select_glossary_entries
from slopewise.reporting.html.overview import build_report_header
from slopewise.reporting.html.player import build_player_data
from slopewise.reporting.html.reproduce import (
    format_cli_commands,
    format_python_call,
    iter_reproduction_caveats,
)
from slopewise.reporting.html.sections import (
    build_notebook_summary_blocks,
    build_report_sections,
    build_rows_section,
)
from slopewise.reporting.html.templates import render_document, render_template
from slopewise.version import __version__


def render_report(result: AssessedResult, read_options: ReadOptions) -> str:
    """Return the report as one HTML document that makes no network request.

    This enables the exhaustive assessment of `result`, which may read the rows again.
    `read_options` appear in the command and the call that reproduce the fit.
    """
    result.enable_exhaustive_assessment()
    plot_data = PlotData(result)
    header = build_report_header(result)
    sections = build_report_sections(plot_data)
    metric_labels = [metric.label for metric in header.metrics]
    for section in sections.values():
        metric_labels += section.iter_metric_labels()
    return render_document(
        "report.html",
        version=__version__,
        result=result,
        header=header,
        rows_section=build_rows_section(plot_data),
        sections=sections,
        glossary=select_glossary_entries(metric_labels),
        player=build_player_data(plot_data),
        cli_commands=format_cli_commands(result, read_options),
        python_call=format_python_call(result, read_options),
        caveats=list(iter_reproduction_caveats(result)),
    )


def render_notebook_summary(result: AssessedResult) -> str:
    """Return the summary as an HTML fragment without scripts or figures."""
    return render_template("notebook.html", blocks=build_notebook_summary_blocks(result))
