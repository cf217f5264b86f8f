"""Rendering of the Jinja templates in `assets`."""

import re
from functools import cache

lazy from jinja2 import Environment, PackageLoader, StrictUndefined
lazy from markupsafe import Markup

from slopewise.formatting.values import escape_unprintable
from slopewise.i18n import _, get_locale
from slopewise.plotting import svg
from slopewise.plotting.charts import palette
from slopewise.reporting.html.font import render_embedded_font_style

_FLAG_PATTERN = r"(?<![!-~])(--[a-z][a-z-]*|-[xy]\b)"
"""A command-line flag that does not follow a visible ASCII character."""


def render_template(template_name: str, **context: object) -> str:
    """Render the template `template_name` with the variables in `context`."""
    return _get_environment().get_template(template_name).render(context)


def render_document(template_name: str, **context: object) -> str:
    """Render a template that is a whole HTML document, and embed the glyphs that it needs."""
    html = render_template(template_name, **context)
    return html.replace("</head>", f"{render_embedded_font_style(html)}</head>", 1)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("slopewise.reporting.html", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"palette": palette, "svg": svg, "_": _, "get_locale": get_locale}
    environment.filters["printable"] = escape_unprintable
    environment.filters["flags_as_kbd"] = _render_flags_as_kbd
    environment.policies["json.dumps_kwargs"] = {
        "separators": (",", ":"),
        "allow_nan": False,
        "ensure_ascii": False,  # `render_embedded_font_style` would miss escaped characters.
    }
    return environment


def _render_flags_as_kbd(text: str) -> str:
    """Escape `text`, and wrap each flag in `<kbd>` so that no line breaks inside it."""
    segments = re.split(_FLAG_PATTERN, text)  # The captured flags have the odd indices.
    return Markup().join(
        Markup("<kbd>%s</kbd>") % segment if index % 2 else segment
        for index, segment in enumerate(segments)
    )
