"""Embedding of the Chinese glyphs that a page uses, for machines without a Chinese font."""

import base64
import io
import re

lazy import pylopdf_fonts_zh_cn
lazy from fontTools import subset

_CJK_PATTERN = re.compile("[\u2e80-\u9fff\uf900-\ufaff\ufe30-\uffef]")
_FONT_FAMILY = "EmbeddedCJK"
"""The name that page.css lists first in its font stacks."""


def render_embedded_font_style(html: str) -> str:
    """Return a `<style>` with a font subset for the CJK characters in `html`, or "" if none."""
    code_points = sorted(map(ord, set(_CJK_PATTERN.findall(html))))
    if not code_points:
        return ""
    # These name records are the copyright, family, subfamily, license and license URL.
    options = subset.Options(flavor="woff", layout_features=[], name_IDs=[0, 1, 2, 13, 14])
    options.drop_tables += ["BASE", "GDEF", "GPOS", "GSUB", "VORG", "vhea", "vmtx"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(unicodes=code_points)
    buffer = io.BytesIO()
    with subset.load_font(pylopdf_fonts_zh_cn.sans_path(), options) as font:
        subsetter.subset(font)
        subset.save_font(font, buffer, options)
    data_url = f"data:font/woff;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    unicode_range = ",".join(f"U+{code_point:X}" for code_point in code_points)
    rule = f"font-family: {_FONT_FAMILY}; src: url({data_url}); unicode-range: {unicode_range}"
    return f"<style>@font-face {{ {rule} }}</style>\n"
