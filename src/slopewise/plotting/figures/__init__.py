"""Static figures, as matplotlib objects that need neither a display nor pyplot."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import OptionError
from slopewise.io.output_files import PathLike, open_atomic_writer
from slopewise.options import CHOICES
from slopewise.plotting.charts import catalog
from slopewise.plotting.charts.chart import FigureSpec
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.plotting.figures.notebook import show_after_cell
from slopewise.text import format_list, format_suggestion, join_with_commas, quote_text
lazy from slopewise.plotting.figures.layout import create_figure, draw_on_axes


def list_available_figures(result: AssessedResult) -> list[str]:
    """Return the names of the figures that apply to `result`."""
    plot_data = PlotData(result)
    return [name for name in catalog.FIGURE_NAMES if catalog.is_figure_available(plot_data, name)]


def resolve_figure_spec(result: AssessedResult, name: str) -> FigureSpec:
    """Build the figure `name` for `result`. Raise `OptionError` if it is not available."""
    plot_data = PlotData(result)
    name = str(name)
    if catalog.is_figure_available(plot_data, name):
        return catalog.build_figure_spec(plot_data, name)
    available_names = list_available_figures(result)
    available = format_list(available_names, len(available_names))
    if name in catalog.FIGURE_NAMES:
        raise OptionError(
            "The figure {name} does not apply to this fit. This fit has {names}.",
            code="figure_not_available",
            name=quote_text(name),
            names=available,
        )
    raise OptionError(
        "There is no figure {name}.{suggestion} This fit has {names}.",
        code="figure_not_found",
        name=quote_text(name),
        suggestion=format_suggestion(name, available_names),
        names=available,
    )


def draw_figure(
    spec: FigureSpec, path: PathLike | None = None, ax: Any = None, inputs: Iterable[Path] = ()
) -> Figure:
    """Draw `spec` on `ax` or on a new figure, and return the figure.

    If `path` is given, also save it there as PNG, SVG or PDF, according to the extension. `inputs`
    are the files that `path` must not overwrite.
    """
    figure = create_figure(spec) if ax is None else draw_on_axes(spec, ax)
    if path is None:
        if ax is None:
            show_after_cell(figure)
        return figure
    file_format = Path(path).suffix[1:].lower()
    if file_format not in CHOICES["figure_format"]:
        raise OptionError(
            "Cannot infer the figure format of {path}. Use one of the extensions {extensions}.",
            code="unknown_figure_format",
            path=path,
            extensions=join_with_commas(f".{choice}" for choice in CHOICES["figure_format"]),
        )
    with open_atomic_writer(path, inputs) as file:
        figure.savefig(file, format=file_format)
    return figure
