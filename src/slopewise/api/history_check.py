"""The comparison of a learner's training history with a fit's descent."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from slopewise.api.detached import detach_result
from slopewise.diagnostics.result import AssessedResult
from slopewise.grading.history import compare_history
from slopewise.i18n import LocalizedMixin, get_locale
from slopewise.io.output_files import PathLike
from slopewise.pickling import reduce_value
from slopewise.plotting.charts import runs
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.plotting.figures import draw_figure
from slopewise.text import replace_unencodable


class HistoryCheck(LocalizedMixin):
    """The result of `Fit.check`. It is true if your history agrees with the fit's.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit([1, 2, 3, 4], [3, 5, 8, 9], learning_rate=0.5, iterations=40)
    >>> check = fit.check(loss=2 * fit.history.loss[:3] + 1)
    >>> bool(check), check.first_step
    (False, 0)
    """

    stored_attributes = ("_result", "_comparison", "_input_paths", "_lang")

    def __init__(
        self, result: AssessedResult, theta: Any, loss: Any, input_paths: Iterable[Path]
    ) -> None:
        self._result = result
        self._input_paths = input_paths
        self._lang = get_locale()
        self._comparison = compare_history(result, theta, loss)

    @property
    def first_step(self) -> int | None:
        """The first step at which the runs differ, or None if they agree."""
        return self._comparison.first_step

    @property
    def message(self) -> str:
        """The outcome in sentences, with the likely cause of a difference."""
        return self._comparison.message

    def plot(self, path: PathLike | None = None, *, ax: Axes | None = None) -> Figure:
        """Draw both histories.

        Parameters
        ----------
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
        >>> fit = sw.fit([1, 2, 3, 4], [3, 5, 8, 9], learning_rate=0.5, iterations=40)
        >>> figure = fit.check(loss=fit.history.loss).plot("check.png")
        """
        spec = runs.build_history_comparison_figure(PlotData(self._result), self._comparison)
        return draw_figure(spec, path, ax, self._input_paths)

    def __reduce__(self) -> tuple[Any, ...]:
        detached = HistoryCheck.__new__(HistoryCheck)
        vars(detached).update(vars(self), _result=detach_result(self._result))
        return reduce_value(detached)

    def __bool__(self) -> bool:
        return self.first_step is None

    def __repr__(self) -> str:
        return replace_unencodable(self.message)
