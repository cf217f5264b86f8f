"""Run the gallery's examples, and show the files that they write.

A comment such as `<!-- gallery: loss.png | The loss by step -->` on any page is invisible in the
repository. On the site it becomes that image, or a link if the file is a page.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from sphinx.application import Sphinx

_GALLERY_PAGE = "docs/gallery.md"
_OUTPUT_DIRECTORY = "docs/gallery"
_PYTHON_BLOCK_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
_MARKER_PATTERN = re.compile(r"<!-- gallery: (\S+) \| (.+?) -->")


def run_examples(app: Sphinx) -> None:
    """Run the gallery's code in an empty output directory that has a copy of `examples/`."""
    directory = app.srcdir / _OUTPUT_DIRECTORY
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(
        app.srcdir / "examples", directory / "examples", ignore=shutil.ignore_patterns("*.md")
    )
    code = "".join(_PYTHON_BLOCK_PATTERN.findall((app.srcdir / _GALLERY_PAGE).read_text("utf-8")))
    subprocess.run([sys.executable, "-c", code], cwd=directory, check=True)


def replace_markers(app: Sphinx, docname: str, source: list[str]) -> None:
    """Replace each marker in `source` with its image or link."""

    def format_marker(match: re.Match[str]) -> str:
        file_name, text = match.groups()
        if not file_name.endswith(".html"):
            return f"![{text}](/{_OUTPUT_DIRECTORY}/{file_name})"
        page_directory = app.outdir / Path(docname).parent
        page_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(app.srcdir / _OUTPUT_DIRECTORY / file_name, page_directory / file_name)
        return f'<p><a href="{file_name}">{text}</a></p>'

    source[0] = _MARKER_PATTERN.sub(format_marker, source[0])


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", run_examples)
    app.connect("source-read", replace_markers)
