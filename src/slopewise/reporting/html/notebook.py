"""The player and the training charts for a notebook.

Each is a whole document in an iframe, which isolates its styles from the notebook's.
"""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import OptionError
from slopewise.formatting.values import format_number
from slopewise.i18n import _
from slopewise.plotting.charts import progress
from slopewise.plotting.charts.chart import Panel
from slopewise.plotting.charts.plot_data import PlotData
from slopewise.reporting.html.player import MAX_PLAYER_TERMS, PlayerData, build_player_data
from slopewise.reporting.html.templates import render_document
from slopewise.text import format_list

_MAX_LISTED_PARAMETERS = 8


class NotebookOutput(NamedTuple):
    """An object that displays as `html` in a notebook, and as `text` elsewhere.

    Attributes
    ----------
    html : str
        The markup that a notebook shows.
    text : str
        A sentence that says where to see it instead.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit([1, 2, 3, 4], [3, 5, 8, 9], learning_rate=0.5, iterations=40)
    >>> fit.player()
    The player shows in a notebook. Elsewhere, open the page that report writes.
    """

    html: str
    text: str

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return self.text


def build_player_output(result: AssessedResult) -> NotebookOutput:
    """Return the descent player for a notebook. Raises `OptionError` if the fit has none."""
    player = build_player_data(PlotData(result))
    if player is None:
        raise _build_no_player_error(result)
    html = _render_iframe(_("The player"), initial_height=820, player=player)
    text = _("The player shows in a notebook. Elsewhere, open the page that report writes.")
    return NotebookOutput(html, text)


def render_training_html(result: AssessedResult) -> str:
    """Return a sentence and charts on the loss and θ by step, or "" if no descent ran."""
    if (descent := result.descent) is None:
        return ""
    min_loss = descent.objective.min_loss
    text = _(
        "The loss went from {initial_loss} to {final_loss}. θ is {theta}.",
        initial_loss=progress.format_loss(descent.initial_loss, min_loss),
        final_loss=progress.format_loss(descent.loss, min_loss),
        theta=format_list(map(format_number, descent.theta.tolist()), _MAX_LISTED_PARAMETERS),
    )
    panels = [
        progress.build_loss_chart(descent),
        *progress.build_theta_figure(PlotData(result)).panels,
    ]
    iframe = _render_iframe(_("The loss and θ"), initial_height=480, panels=panels)
    return f"<p>{escape(text)}</p>{iframe}"


def _build_no_player_error(result: AssessedResult) -> OptionError:
    """Return the error that says why `result` has no descents to play."""
    if result.options.solver == "exact":
        return OptionError(
            "The player shows gradient descent, which solver='exact' skips. Omit that option.",
            code="no_player",
        )
    term_count = len(result.design.terms)
    if result.solution.is_minimum_norm and term_count <= MAX_PLAYER_TERMS:
        return OptionError(
            "The player needs a unique optimum, but this fit has more coefficients than rows. "
            "Use fewer terms, or add --ridge.",
            code="player_optimum_not_unique",
        )
    return OptionError(
        "The player supports at most {max_count:,} terms; this fit has {term_count:,}. Use fewer "
        "terms.",
        code="player_too_many_terms",
        max_count=MAX_PLAYER_TERMS,
        term_count=term_count,
    )


def _render_iframe(
    title: str, initial_height: int, player: PlayerData | None = None, panels: Sequence[Panel] = ()
) -> str:
    """Return an iframe with `player` or `panels`. Its script adjusts `initial_height`, in px."""
    document = render_document("cell.html", player=player, panels=panels)
    style = f"width: 100%; max-width: 68rem; height: {initial_height}px; border: 0"
    return f'<iframe title="{escape(title)}" style="{style}" srcdoc="{escape(document)}"></iframe>'
