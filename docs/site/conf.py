"""Sphinx settings. The source directory is the repository's root, so relative links work unchanged.

Build the site with `sphinx-build -W -c docs/site . out/site`.
"""

import sys
from pathlib import Path

import slopewise

sys.path.insert(0, str(Path(__file__).parent))

project = "slopewise"
release = slopewise.__version__
html_title = f"{project} {release}"

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_copybutton",
    "api_reference",
    "command_lexer",
    "command_reference",
    "gallery",
    "navigation",
]

root_doc = "README"
include_patterns = ["README*.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**", "examples/*.md"]
exclude_patterns = [".*", "out", "src", "tests"]

myst_enable_extensions = ["deflist"]
myst_heading_anchors = 3
smartquotes = False  # It would turn the two hyphens of a flag into a dash.

default_role = "literal"
autodoc_typehints = "none"  # The docstrings give the types.
autodoc_member_order = "groupwise"
autosummary_generate = False
numpydoc_class_members_toctree = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
copybutton_exclude = ".gp, .go"
copybutton_selector = "div:not(.highlight-text) > div.highlight > pre"
