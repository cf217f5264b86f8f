"""The methods of a `Fit` that draw it."""

from pathlib import Path

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from slopewise.diagnostics.result import AssessedResult
from slopewise.i18n import LocalizedMixin
from slopewise.options import FigureFormat, OutputOptions, ReadOptions, parse_option
lazy from slopewise.io.output_files import PathLike, open_atomic_writer
lazy from slopewise.plotting.animation import write_animation
lazy from slopewise.plotting.figures import draw_figure, list_available_figures, resolve_figure_spec
lazy from slopewise.reporting.html import render_report
lazy from slopewise.reporting.html.notebook import (
    NotebookOutput,
    build_player_output,
)

_DEFAULT_FIGURE_FORMAT = OutputOptions().figure_format


class FiguresMixin(LocalizedMixin):
    """The public front of `plotting` and `reporting.html`."""

    _result: AssessedResult
    _read_options: ReadOptions
    _input_paths: tuple[Path, ...]

    @property
    def plots(self) -> list[str]:
        """The names of the figures that apply to this fit."""
        return list_available_figures(self._result)

    def plot(
        self, name: str = "overview", path: PathLike | None = None, *, ax: Axes | None = None
    ) -> Figure:
        """Draw one figure.

        Parameters
        ----------
        name : str, default "overview"
            One of `plots`.
        path : path, optional
            A PNG, SVG or PDF file to write.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default they are those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> fit.plot("fit", "line.png").axes[0].get_xlabel()
        'x'
        """
        return draw_figure(resolve_figure_spec(self._result, name), path, ax, self._input_paths)

    def player(self) -> NotebookOutput:
        """Return the report's interactive descent player, for a notebook.

        Returns
        -------
        NotebookOutput
            An object that shows the player when it is the last value of a cell.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit([1, 2, 3, 4], [3, 5, 8, 9], learning_rate=0.5, iterations=40)
        >>> player = fit.player()
        """
        return build_player_output(self._result)

    def save_figures(
        self, folder: PathLike, figure_format: FigureFormat = _DEFAULT_FIGURE_FORMAT
    ) -> list[Path]:
        """Write every one of `plots` into a directory.

        Parameters
        ----------
        folder : path
            The directory, which is created if necessary.
        figure_format : {"png", "svg", "pdf"}, default "png"
            The file format.

        Returns
        -------
        list of pathlib.Path
            The files that were written.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit([1, 2, 3, 4], [3, 5, 8, 9], solver="exact")
        >>> fit.save_figures("figures", "svg")[0].name
        'overview.svg'
        """
        suffix = parse_option("figure_format", figure_format)
        paths = [Path(folder, f"{name}.{suffix}") for name in self.plots]
        for path in paths:
            self.plot(path.stem, path)
        return paths

    def animate(self, path: PathLike) -> None:
        """Write the descent as an animated GIF.

        Parameters
        ----------
        path : path
            The file to write.

        Examples
        --------
        >>> import slopewise as sw
        >>> sw.fit([1, 2, 3], [3, 5, 8], learning_rate=1, iterations=2).animate("descent.gif")
        """
        with open_atomic_writer(path, self._input_paths, "GIF") as file:
            write_animation(file, self._result)

    def report(self, path: PathLike) -> None:
        """Write the report, as one HTML page that works offline.

        The page holds a sample of the rows, so share it only where you could share those.

        Parameters
        ----------
        path : path
            The file to write.

        Examples
        --------
        >>> import slopewise as sw
        >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
        >>> fit.report("report.html")
        """
        with open_atomic_writer(path, self._input_paths, "HTML") as file:
            file.write(render_report(self._result, self._read_options).encode(errors="replace"))
