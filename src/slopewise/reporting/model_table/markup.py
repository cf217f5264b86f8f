"""A table of models as plain text, Markdown, LaTeX and HTML. Each escapes the user's names."""

import html
import re
from collections.abc import Callable, Sequence

from slopewise.formatting.wrapping import align_left, align_right, measure_display_width, wrap_text
from slopewise.i18n import get_locale
from slopewise.reporting.model_table.content import Cell, NumberCell, Row, TableContent

_MIN_NOTE_WIDTH = 60
_MARKDOWN_SYNTAX_PATTERN = re.compile(
    r"[\\`*\[\]<>|&~$^@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.|^[-+#]"
)
"""An underscore within a word is no emphasis. A colon or a dot may make a link or an emoji."""
_GREEK_NAMES = {
    "αβγδεζηθικλμνξπρστυφχψω": "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda "
    "mu nu xi pi rho sigma tau upsilon varphi chi psi omega",
    "ΓΔΘΛΞΠΣΦΨΩ": "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega",
}
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After \\, a bracket or a star would be read as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        letter: f"$\\{name}$"
        for letters, names in _GREEK_NAMES.items()
        for letter, name in zip(letters, names.split(), strict=True)
    }
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {
        "<": "$<$",
        ">": "$>$",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
    }
    | {"×": r"$\times$", "−": "$-$", "²": "$^2$", "′": "$'$", "≤": r"$\leq$", "≥": r"$\geq$"}
)
_HTML_RULE = "1px solid currentColor"
_HTML_STARS = '<sup style="display:inline-block;width:0;line-height:0">{}</sup>'
"""Stars take no width, so that a number stays centered over its standard error."""


def _format_cell(
    cell: Cell,
    escape: Callable[[str], str] = str,
    format_digits: Callable[[str], str] = str,
    format_stars: Callable[[str], str] = str,
) -> str:
    """Return `cell` in a format that the three functions define."""
    if isinstance(cell, str):
        return escape(cell)
    digits = format_digits(cell.format_digits())
    if cell.is_standard_error:
        return f"({digits})"
    return digits + format_stars("*" * cell.stars) if cell.stars else digits


def format_text(table: TableContent) -> str:
    """Return `table` for a terminal, with each column's estimates aligned at the decimal point."""
    sections = [table.header, table.body, table.footer]
    rows = [row for section in sections for row in section]
    labels, *model_columns = zip(*rows, strict=True)
    label_width = max(measure_display_width(_format_cell(label)) for label in labels)
    columns = [[align_left(_format_cell(label), label_width) for label in labels]]
    columns += map(_align_text_column, model_columns)
    lines = ["   ".join(cells) for cells in zip(*columns, strict=True)]
    width = measure_display_width(lines[0])
    for index in len(rows), len(table.header) + len(table.body), len(table.header):
        lines.insert(index, "-" * width)
    for note in table.notes:
        lines += wrap_text(note, max(width, _MIN_NOTE_WIDTH))
    return "\n".join(line.rstrip() for line in lines)


def _align_text_column(cells: Sequence[Cell]) -> list[str]:
    """Return `cells` at one width: fractions aligned at the decimal point, and all centered."""
    texts = list(map(_format_cell, cells))
    splits = {
        index: re.split(r"(?<=\d)(?!\d)", texts[index], maxsplit=1)
        for index, cell in enumerate(cells)
        if isinstance(cell, NumberCell) and not cell.is_count
    }
    left_width = max((len(left) for left, _right in splits.values()), default=0)
    right_width = max((len(right) for _left, right in splits.values()), default=0)
    for index, (left, right) in splits.items():
        texts[index] = left.rjust(left_width) + right.ljust(right_width)
    width = max(map(measure_display_width, texts))
    return [
        align_left(align_right(text, (width + measure_display_width(text)) // 2), width)
        for text in texts
    ]


def format_markdown(table: TableContent) -> str:
    """Return `table` as a pipe table, followed by its notes."""

    def escape(text: str) -> str:
        return _MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", text)

    rows = [
        [_format_cell(cell, escape, format_stars=escape) for cell in row]
        for row in (*table.header, *table.body, *table.footer)
    ]
    widths = [max(3, *map(measure_display_width, column)) for column in zip(*rows, strict=True)]
    alignments = [":".ljust(widths[0], "-"), *(f":{'-' * (width - 2)}:" for width in widths[1:])]
    rows.insert(1, alignments)
    lines = [f"| {' | '.join(map(align_left, row, widths, strict=True))} |" for row in rows]
    return "\n".join([*lines, "", *map(escape, table.notes)]).rstrip() + "\n"


def format_latex(table: TableContent) -> str:
    """Return `table` as a `tabular` for `\\input`, which needs the booktabs package."""

    def escape(text: str) -> str:
        # Empty groups break the ligatures that turn -- into a dash and '' into a quotation mark.
        return re.sub(r"([-',])(?=\1)", r"\1{}", text.translate(_LATEX_ESCAPES))

    def format_digits(digits: str) -> str:
        digits = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", digits)
        return f"${digits.replace(',', '{,}')}$"

    def format_stars(stars: str) -> str:
        """Return `stars` with no width, so that the number stays centered over its error."""
        return rf"\rlap{{$^{{{stars}}}$}}"

    def format_row(row: Row) -> str:
        cells = (_format_cell(cell, escape, format_digits, format_stars) for cell in row)
        # After a rule, booktabs would read a parenthesis as its argument.
        return re.sub(r"^\(", "{}(", " & ".join(cells)) + r" \\"

    column_count = len(table.header[0])
    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{l*{{{column_count - 1}}}{{c@{{\hspace{{1.8em}}}}}}}}",
        r"\toprule",
        *map(format_row, table.header),
        r"\midrule",
        *map(format_row, table.body),
        r"\midrule",
        *map(format_row, table.footer),
        r"\bottomrule",
        # A long note would widen the last column.
        *(
            rf"\multicolumn{{{column_count}}}{{l}}{{\footnotesize {escape(line)}}} \\"
            for note in table.notes
            for line in wrap_text(note, _MIN_NOTE_WIDTH)
        ),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def format_html(table: TableContent) -> str:
    """Return `table` as a `<table>` with inline styles, which survive pasting into a document."""

    def format_row(row: Row, is_header: bool, has_rule: bool) -> str:
        cells = []
        for index, cell in enumerate(row):
            text = _format_cell(
                cell, html.escape, lambda digits: digits.replace("-", "−"), _HTML_STARS.format
            )
            scope = "row" if index == 0 else "col" if is_header else None
            style = (
                f"padding:.1em 1.3em;font-weight:normal;text-align:{'center' if index else 'left'}"
            )
            style += f";border-top:{_HTML_RULE}" * has_rule
            tag, attribute = ("th", f' scope="{scope}"') if scope and text else ("td", "")
            cells.append(f'<{tag}{attribute} style="{style}">{text}</{tag}>')
        return f'<tr style="background:none">{"".join(cells)}</tr>'

    def format_section(tag: str, rows: Sequence[Row]) -> str:
        lines = (format_row(row, tag == "thead", index == 0) for index, row in enumerate(rows))
        return "\n".join([f"<{tag}>", *lines, f"</{tag}>"])

    notes = "<br>".join(map(html.escape, table.notes))
    note_style = f"border-top:{_HTML_RULE};padding:.3em 1.5em;text-align:left;font-size:.85em"
    return "\n".join(
        [
            # The classes stop Jupyter from reading the text between two dollar signs as TeX.
            '<table class="tex2jax_ignore mathjax_ignore" style="border-collapse:collapse">',
            format_section("thead", table.header),
            format_section("tbody", table.body),
            format_section("tbody", table.footer),
            f'<tfoot><tr><td colspan="{len(table.header[0])}" style="{note_style}">{notes}</td>',
            "</tr></tfoot></table>",
        ]
    )


def format_html_document(table: TableContent) -> str:
    """Return `table` as a complete page."""
    title = html.escape(" | ".join(dict.fromkeys(table.header[1][1:])))
    return (
        f'<!doctype html>\n<html lang="{get_locale()}">\n<head><meta charset="utf-8">'
        f"<title>{title}</title></head>\n<body>\n{format_html(table)}\n</body>\n</html>\n"
    )
