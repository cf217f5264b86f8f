"""`plot_descents`, which compares the loss curves of several fits."""

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from slopewise.api.results import Fit
from slopewise.errors import OptionError
from slopewise.i18n import use_locale
from slopewise.io.output_files import PathLike
from slopewise.options import resolve_locale
from slopewise.plotting.charts import runs
from slopewise.plotting.figures import draw_figure


def plot_descents(*fits: Fit, path: PathLike | None = None, ax: Axes | None = None) -> Figure:
    """Plot each fit's loss by step on shared axes, in the language of the first fit.

    Parameters
    ----------
    *fits : Fit
        The fits, each of which ran a descent.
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
    >>> fits = [sw.fit([1, 2, 3], [3, 5, 8], learning_rate=rate) for rate in (0.1, 0.5)]
    >>> figure = sw.plot_descents(*fits, path="rates.png")
    """
    with use_locale(resolve_locale(getattr(fits[0], "_lang", None) if fits else None)):
        if not all(isinstance(fit, Fit) for fit in fits):
            raise OptionError(
                "Give each fit as its own argument: plot_descents(*fits).", code="invalid_fits"
            )
        input_paths = [input_path for fit in fits for input_path in fit._input_paths]
        spec = runs.build_descents_figure([fit._result for fit in fits])
        return draw_figure(spec, path, ax, input_paths)
