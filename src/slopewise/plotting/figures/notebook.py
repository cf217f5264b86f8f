"""Display of figures in a notebook: exactly once each, even if created inside a loop."""

import sys
from typing import Any


def kernel() -> Any:
    """Return the IPython shell of the running notebook, or None outside a notebook."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return shell if hasattr(shell, "kernel") else None


def show_after_cell(figure: Any) -> None:
    """Display `figure` when the current cell ends, unless it has been displayed by then.

    A cell displays its last expression by itself. Outside a notebook, do nothing.
    """
    if (shell := kernel()) is None:
        return

    def show_once(*_event_args: object) -> None:
        shell.events.unregister("post_run_cell", show_once)
        if not figure.is_shown:
            figure.show()

    shell.events.register("post_run_cell", show_once)
