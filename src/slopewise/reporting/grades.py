"""Output of grades: for the terminal, as JSON and as CSV."""

import csv
import io
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, BinaryIO

from slopewise.formatting.text_layout import DEFAULT_PAGE_WIDTH, Page, TextStyle
from slopewise.formatting.values import escape_unprintable, format_number
from slopewise.formatting.wrapping import align_left
from slopewise.grading.verdicts import COMPONENT_LABELS, Grade
from slopewise.i18n import ENGLISH, N_, _, get_locale
from slopewise.io.workbook_writer import write_sheet
from slopewise.reporting.strict_json import to_json_compatible

STATUS_LABELS = {
    "right": N_("right"),
    "partial": N_("partial"),
    "wrong": N_("wrong"),
    "unchecked": N_("unchecked"),
}
_STATUS_STYLES: dict[str, TextStyle] = {
    "right": "good",
    "partial": "caution",
    "wrong": "alarm",
    "unchecked": "plain",
}
_STATUS_COLUMN_WIDTH = 11


def build_grade_summary(grade: Grade, width: int = DEFAULT_PAGE_WIDTH) -> Page:
    """Return a page with one submission's verdicts, and its analytic and numeric gradients."""
    page = Page(width)
    page.add_paragraph(grade.message, _STATUS_STYLES[grade.status])
    page.add_paragraph(grade.understood, "faint")
    if grade.numeric:
        page.add_blank_line()
        page.add_table(*build_gradient_table(grade))
    return page


def build_gradient_table(grade: Grade) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows that compare a gradient with central differences of its loss."""
    components = zip(grade.analytic, grade.numeric, strict=False)
    rows = [
        [f"θ[{index}]", format_number(analytic, 9), format_number(numeric, 9)]
        for index, (analytic, numeric) in enumerate(components)
    ]
    return ["", _("your gradient"), _("central difference")], rows


def build_gradebook_summary(grades: Mapping[str, Grade], width: int = DEFAULT_PAGE_WIDTH) -> Page:
    """Return a page with a paragraph for each file in `grades`, and the count of each status."""
    page = Page(width)
    for file_name, grade in grades.items():
        prefix = align_left(_(STATUS_LABELS[grade.status]), _STATUS_COLUMN_WIDTH)
        text = _("{name}: {text}", name=file_name, text=grade.message)
        page.add_paragraph(text, _STATUS_STYLES[grade.status], prefix)
    counts = Counter(grade.status for grade in grades.values())
    totals = _(
        "{right} right, {partial} partial, {wrong} wrong and {unchecked} unchecked.",
        right=counts["right"],
        partial=counts["partial"],
        wrong=counts["wrong"],
        unchecked=counts["unchecked"],
    )
    page.add_blank_line()
    page.add_paragraph(totals, "strong")
    return page


def build_grade_record(file_name: str, grade: Grade) -> Any:
    """Return the JSON object for one submission, with the keys that the manual documents."""
    record = {"file": _escape_surrogates(file_name), "ok": grade.status == "right", **asdict(grade)}
    del record["codes"], record["run"]
    return to_json_compatible(record)


def write_gradebook(file: BinaryIO, grades: Mapping[str, Grade], is_workbook: bool) -> None:
    """Write a row for each file in `grades`, as CSV or as a workbook."""
    header = ["file", "status", *COMPONENT_LABELS, "message", "understood"]
    rows = []
    for file_name, grade in grades.items():
        statuses = (grade.parts.get(component, "") for component in COMPONENT_LABELS)
        rows.append([file_name, grade.status, *statuses, grade.message, grade.understood])
    if is_workbook:
        write_sheet(file, header, (list(map(escape_unprintable, row)) for row in rows))
        return
    buffer = io.StringIO()
    csv.writer(buffer).writerows([header, *(map(_escape_csv_cell, row) for row in rows)])
    # Without a byte order mark, Excel assumes the system's legacy encoding.
    file.write(buffer.getvalue().encode("utf-8" if get_locale() == ENGLISH else "utf-8-sig"))


def _escape_csv_cell(text: str) -> str:
    """Escape control characters, and prefix text that a spreadsheet would run as a formula."""
    text = escape_unprintable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _escape_surrogates(file_name: str) -> str:
    """Escape the lone surrogates that stand for undecodable bytes in `file_name`."""
    return file_name.encode(errors="backslashreplace").decode()
