"""Build the sidebar from the README's list of pages, and make the README the home page."""

import re
import shutil

from sphinx.application import Sphinx

_SECTION_ROW_PATTERN = re.compile(r"^\| \*\*(.+?)\*\* \|(.+)", re.MULTILINE)
_PAGE_LINK_PATTERN = re.compile(r"\[([^]]+)\]\(([^)#]+)\.md\)")


def append_toctrees(app: Sphinx, docname: str, source: list[str]) -> None:
    """Append a hidden toctree to the README for each table row that starts with a bold caption."""
    if docname != app.config.root_doc:
        return
    for caption, cells in _SECTION_ROW_PATTERN.findall(source[0]):
        entries = [f"{title} <{page}>" for title, page in _PAGE_LINK_PATTERN.findall(cells)]
        lines = ["```{toctree}", ":hidden:", f":caption: {caption}", "", *entries, "```"]
        source[0] += "\n" + "\n".join(lines) + "\n"


def copy_home_page(app: Sphinx, error: Exception | None) -> None:
    """Copy the README's page to `index.html`, which a web server opens by default."""
    if error is None and app.builder.name == "html":
        shutil.copy(app.outdir / f"{app.config.root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_toctrees)
    app.connect("build-finished", copy_home_page)
