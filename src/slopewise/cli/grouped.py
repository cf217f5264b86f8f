"""The output of the `fit` command when it fits a model for each group, or for each target."""

from slopewise.api.grouped import GroupedFit
from slopewise.cli import terminal
from slopewise.reporting.grouped import build_grouped_summary


def print_grouped_fit(fits: GroupedFit, *, as_json: bool) -> None:
    """Print the JSON record of `fits`, or its summary."""
    if as_json:
        terminal.print_json(fits.to_dict())
    else:
        width = terminal.get_page_width()
        terminal.print_page(build_grouped_summary(fits._model, width, is_cli=True))
