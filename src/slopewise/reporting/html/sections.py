"""The sections of the report. They share their tables and sentences with the text summary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from slopewise.descent.run import Descent
from slopewise.diagnostics.result import AssessedResult
from slopewise.formatting.text_layout import Page, TextStyle
from slopewise.formatting.values import (
    describe_objective,
    escape_unprintable,
    format_fit_equation,
    format_number,
)
from slopewise.i18n import _
from slopewise.plotting.charts import catalog, diagnostics
from slopewise.plotting.charts.chart import Panel
from slopewise.plotting.charts.data import build_main_scatter_panel
from slopewise.plotting.charts.fit import (
    build_main_fit_panel,
    build_predicted_vs_actual_chart,
    can_plot_fit_in_one_panel,
)
from slopewise.plotting.charts.plot_data import MAX_EXPANDED_PANELS, PlotData
from slopewise.reporting import summary
from slopewise.reporting.coefficient_table import add_fit_coefficient_table
from slopewise.reporting.effect_table import add_importance_table, add_marginal_effects
from slopewise.reporting.hypotheses import add_hypothesis_tests
from slopewise.reporting.scores import add_scores
from slopewise.text import format_count

_MAX_COMPARED_TERMS = 12
_MAX_COLLAPSED_ROWS = 10_000
_MAX_LISTED_DROPPED_ROWS = 1_000
_EXPANDED_PANEL_COUNT = 6
_FIT_STATISTICS_PATTERN = r"(R²|F) [-–\d]"
"""Matches the start of the paragraph that `summary.add_fit_statistics` adds."""


class Section(Page):
    """A `Page` that records its paragraphs, tables and figures as `blocks` for blocks.html."""

    def __init__(self, title: str = "") -> None:
        super().__init__()
        self.title = title
        self.blocks: list[dict[str, Any]] = []

    def add_paragraph(self, text: str, style: TextStyle = "plain", prefix: str = "") -> None:
        self.blocks.append({"kind": "paragraph", "text": escape_unprintable(text), "style": style})

    def add_table(
        self, header: Sequence[str], rows: Iterable[Sequence[str]], name_width: int = 0
    ) -> None:
        cells = [list(map(escape_unprintable, row)) for row in (header, *rows)]
        self.blocks.append({"kind": "table", "header": cells[0], "rows": cells[1:], "label": ""})

    def add_collapsed_table(
        self, label: str, header: Sequence[str], rows: Iterable[Sequence[str]]
    ) -> None:
        """Add up to `_MAX_COLLAPSED_ROWS` of `rows`, in a table that expands under `label`."""
        rows = iter(rows)
        self.add_table(header, islice(rows, _MAX_COLLAPSED_ROWS))
        self.blocks[-1]["label"] = label
        if next(rows, None):
            text = _(
                "Only {count:,} of them are here; --json lists all.", count=_MAX_COLLAPSED_ROWS
            )
            self.add_paragraph(text, "faint")

    def add_figures(self, plot_data: PlotData, *figure_names: str) -> None:
        """Add the panels of those `figure_names` that apply to the fit, side by side."""
        panels = []
        for name in figure_names:
            if catalog.is_figure_available(plot_data, name):
                panels += catalog.build_figure_spec(plot_data, name).panels
        self.add_panels(panels)

    def add_panels(self, panels: Sequence[Panel], *, share_legend: bool = False) -> None:
        """Add a grid of `panels`. If there are many, all but the first few start collapsed."""
        if not panels:
            return
        is_long = len(panels) > MAX_EXPANDED_PANELS
        expanded_count = _EXPANDED_PANEL_COUNT if is_long else len(panels)
        block = {
            "kind": "figures",
            "expanded_panels": panels[:expanded_count],
            "collapsed_panels": panels[expanded_count:],
            "share_legend": share_legend,
        }
        self.blocks.append(block)

    def iter_metric_labels(self) -> Iterator[str]:
        """Yield the texts that may name a metric. They exclude the user's column names."""
        for block in self.blocks:
            if block["kind"] == "table":
                yield from block["header"]
                if not block["header"][0]:  # The scores table, with row labels like "5-fold CV".
                    yield from (row[0] for row in block["rows"])
            elif block["kind"] == "paragraph" and re.match(_FIT_STATISTICS_PATTERN, block["text"]):
                yield block["text"]


def build_rows_section(plot_data: PlotData) -> Section:
    """Return the section on the rows that were used, dropped and embedded in the page."""
    result = plot_data.result
    section = Section(_("Rows"))
    section.add_paragraph(summary.describe_training_rows(result))
    for note in summary.collect_table_and_fit_notes(result):
        section.add_paragraph(note)
    if dropped_rows := result.scan.row_counts.dropped_rows[:_MAX_LISTED_DROPPED_ROWS]:
        if len(dropped_rows) < result.row_totals.dropped:
            label = _("The first {count:,} dropped rows, and why", count=len(dropped_rows))
        else:
            label = _("Each dropped row, and why")
        rows = (
            [result.table.describe_location(row_number), reason]
            for row_number, reason in dropped_rows
        )
        section.add_collapsed_table(label, [_("row"), _("reason")], rows)
    if result.table.read_description:
        section.add_paragraph(result.table.read_description, "faint")

    sample_size = format_count(len(result.sample.y), "training row")
    if result.is_sample_complete:
        sample_description = _("all {rows}", rows=sample_size)
    else:
        sample_description = _("{rows}, drawn at random", rows=sample_size)
    if result.design.terms and (held_out := plot_data.held_out_block):
        sample_description = _(
            "{training_rows}, and {held_out_rows}",
            training_rows=sample_description,
            held_out_rows=format_count(held_out.row_count, "held-out row"),
        )
    text = _(
        "This page holds rows of the table, as the points of its figures: {sample}. Share it as "
        "you would the table.",
        sample=sample_description,
    )
    section.add_paragraph(text, "faint")
    return section


def build_report_sections(plot_data: PlotData) -> dict[str, Section]:
    """Return the non-empty sections in page order, by HTML id."""
    sections = {
        "prediction": _build_prediction_section(plot_data),
        "fit": _build_fit_section(plot_data),
        "coefficients": _build_coefficients_section(plot_data),
        "training": _build_training_section(plot_data),
        "comparisons": _build_comparisons_section(plot_data),
        "held-out": _build_held_out_section(plot_data),
        "diagnostics": _build_diagnostics_section(plot_data),
    }
    return {section_id: section for section_id, section in sections.items() if section.blocks}


def build_notebook_summary_blocks(result: AssessedResult) -> list[dict[str, Any]]:
    """Return the blocks of a notebook's summary, in no more passes than the text summary takes."""
    section = Section()
    summary.add_findings(section, result, "bad")
    section.add_paragraph(format_fit_equation(result), "strong")
    section.add_paragraph(summary.describe_training_rows(result))
    summary.add_median_note(section, result.model)
    summary.add_prediction(section, result)
    summary.add_findings(section, result, "caution")
    add_fit_coefficient_table(section, result)
    summary.add_fit_statistics(section, result.model)
    add_hypothesis_tests(section, result)
    add_marginal_effects(section, result)
    add_scores(section, result)
    if result.verdict not in result.convergence_warnings:
        section.add_paragraph(result.verdict, "good")
    summary.add_findings(section, result, "good")
    for text in (*describe_objective(result), *summary.collect_table_and_fit_notes(result)):
        section.add_paragraph(text, "faint")
    return section.blocks


def _build_prediction_section(plot_data: PlotData) -> Section:
    section = Section(_("Prediction"))
    summary.add_prediction(section, plot_data.result)
    return section


def _build_fit_section(plot_data: PlotData) -> Section:
    """Return the section with the fit, predicted against actual values, and the partial plots."""
    section = Section(_("The data and the fit"))
    if can_plot_fit_in_one_panel(plot_data) or plot_data.has_within_features:
        panels = [build_main_fit_panel(plot_data)]
    else:
        panels = [build_main_scatter_panel(plot_data)]
    if plot_data.result.design.terms:
        panels.append(build_predicted_vs_actual_chart(plot_data))
    section.add_panels(panels)
    is_shown = plot_data.has_within_features and len(plot_data.design.inputs) == 1
    if catalog.is_figure_available(plot_data, "partial") and not is_shown:
        figure_spec = catalog.build_figure_spec(plot_data, "partial")
        text = _(
            "{heading}. Each row is moved to typical values of those others.",
            heading=figure_spec.heading,
        )
        section.add_paragraph(text)
        legends = {tuple(mark.label for mark in panel.legend) for panel in figure_spec.panels}
        has_groups = any(
            sum(mark.style == "line" for mark in panel.legend) > 1 for panel in figure_spec.panels
        )
        section.add_panels(figure_spec.panels, share_legend=len(legends) == 1 and not has_groups)
    return section


def _build_coefficients_section(plot_data: PlotData) -> Section:
    """Return the section with the coefficients and tests, and the scores if none is held out."""
    result = plot_data.result
    section = Section(_("Coefficients"))
    add_fit_coefficient_table(section, result)
    summary.add_fit_statistics(section, result.model)
    add_hypothesis_tests(section, result)
    if result.allows_extra_pass and not (result.test or result.cv):
        if not result.design.is_target_untransformed:
            text = _("The scores below are for {y} itself.", y=result.design.target)
            section.add_paragraph(text, "faint")
        add_scores(section, result)
    add_marginal_effects(section, result)
    add_importance_table(section, result)
    if len(result.design.terms) > 1:
        section.add_figures(plot_data, "coefficients")
    return section


def _build_training_section(plot_data: PlotData) -> Section:
    """Return the section on convergence, the descent and the selection of a penalty."""
    result = plot_data.result
    section = Section(_("Training"))
    summary.add_training_summary(section, result)
    section.add_figures(plot_data, "loss", "theta", "contours")
    section.add_figures(plot_data, "bowl", "learning_curve", "degrees")
    if result.descent:
        _add_optimum_comparison_table(section, plot_data, result.descent)
    section.add_figures(plot_data, "path", "validation")
    return section


def _add_optimum_comparison_table(section: Section, plot_data: PlotData, descent: Descent) -> None:
    """Add a table of the most important coefficients, from `descent` and at the optimum."""
    design = plot_data.result.design
    solution = plot_data.result.solution
    with np.errstate(all="ignore"):
        descent_coefficients, optimal_coefficients = (
            design.convert_to_raw_powers(np.append(predictor.intercept, predictor.slopes))
            for predictor in (descent.predictor, solution.optimum)
        )
        differences = descent_coefficients - optimal_coefficients

    names = [_("(intercept)"), *design.names]
    indices = [0] if design.intercept else []
    indices += [index + 1 for index in plot_data.select_strongest_term_indices(_MAX_COMPARED_TERMS)]
    rows = (
        [
            names[index],
            format_number(descent_coefficients[index], 7),
            format_number(optimal_coefficients[index], 7),
            format_number(differences[index], 2),
        ]
        for index in indices
    )
    is_least_squares = not (solution.minimum or any(solution.penalty))
    optimum_heading = _("least squares") if is_least_squares else _("optimum")
    section.add_table([_("term"), _("descent"), optimum_heading, _("difference")], rows)
    omitted_count = len(design.terms) - _MAX_COMPARED_TERMS
    if omitted_count > 0:
        text = _("and {terms}", terms=format_count(omitted_count, "other term"))
        section.add_paragraph(text, "faint")


def _build_comparisons_section(plot_data: PlotData) -> Section:
    """Return the section with the loss curves of descents under other settings."""
    titles = {
        "rates": _("Rates"),
        "scalings": _("Scalings"),
        "rules": _("Rules"),
        "batches": _("Batches"),
    }
    panels = []
    for figure_name, title in titles.items():
        if catalog.is_figure_available(plot_data, figure_name):
            figure_spec = catalog.build_figure_spec(plot_data, figure_name)
            loss_panel = figure_spec.panels[-1]
            caption = _("{clause}.", clause=figure_spec.heading)
            panels.append(loss_panel._replace(title=title, caption=caption))
    section = Section(_("Descent settings compared"))
    section.add_panels(panels)
    return section


def _build_held_out_section(plot_data: PlotData) -> Section:
    """Return the section with the scores, if there are test rows or cross-validation."""
    result = plot_data.result
    section = Section(_("Held-out error"))
    if result.test or result.cv:
        section.add_paragraph(_("In the units of {y}.", y=result.design.target))
        if result.test or not result.convergence_warnings:
            section.add_paragraph(_("Judge the model by the unseen rows."))
        add_scores(section, result)
    return section


def _build_diagnostics_section(plot_data: PlotData) -> Section:
    """Return the section with the residual plots and the most influential rows."""
    section = Section(_("Diagnostics"))
    if diagnostics.has_residuals(plot_data):
        section.add_figures(plot_data, "residuals", "qq", "influence")
    if influential_rows := diagnostics.get_most_influential_rows(plot_data.result):
        header = [
            _("most influential rows"),
            _("leverage"),
            _("studentised residual"),
            _("Cook's distance"),
        ]
        rows = (
            [location, *(format_number(statistic, 3) for statistic in statistics)]
            for location, _row_number, *statistics in influential_rows
        )
        section.add_table(header, rows)
    return section
