"""One pass over the XML of a zipped workbook, for what python-calamine does not report.

That is each sheet's size, which is checked first because a sheet is loaded as one dense rectangle;
its hidden rows; and the merged cells of OpenDocument.
"""

import html
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from slopewise.errors import DataError
from slopewise.i18n import N_, _
from slopewise.thresholds import get_thresholds

MAX_SHEET_CELLS = 50_000_000
_SIZE_LIMIT_HINT = N_("Save the table as CSV or Parquet, which can be of any size.")
_OPENDOCUMENT_TAG_PATTERN = rb"<table:(table|table-row|table-cell|covered-table-cell)(\s[^>]*|/?)>"

type CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The (row, column) indices of the first and the last cell."""


@dataclass
class SheetMarkup:
    """What the scan found in one sheet."""

    hidden_rows: list[range] = field(default_factory=list)
    """The 1-based numbers of the rows that were hidden, by hand or by a filter."""
    merged_ranges: list[CellRange] = field(default_factory=list)
    """The ranges that span several rows. Only those of OpenDocument are listed."""


def scan_workbook(path: Path, name: str) -> dict[str, SheetMarkup]:
    """Return the markup of each sheet by title, for an .xlsx or .ods file.

    Raises `DataError` if the workbook, or any of its sheets, is too large to load.
    """
    if not zipfile.is_zipfile(path):
        return {}
    max_unpacked_bytes = get_thresholds().max_unpacked_bytes
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > max_unpacked_bytes:
            raise DataError(
                "{name} unpacks to more than the limit of {max_gigabytes} GB for a "
                "workbook. {remedy}",
                code="workbook_too_large",
                name=name,
                max_gigabytes=max_unpacked_bytes >> 30,
                remedy=_(_SIZE_LIMIT_HINT),
            )
        if "content.xml" in archive.namelist():
            with archive.open("content.xml") as xml:
                return _scan_opendocument(_iter_tag_chunks(xml), name)
        titles = {member_name: title for title, member_name in _iter_excel_sheets(archive)}
        sheets = {}
        for member_name in archive.namelist():
            if member_name in titles or re.fullmatch(r"xl/worksheets/\w+\.xml", member_name):
                with archive.open(member_name) as xml:
                    sheet = _scan_excel_sheet(_iter_tag_chunks(xml), name)
                sheets[titles.get(member_name, "")] = sheet
        return sheets


def _validate_cell_count(cell_count: int, name: str) -> None:
    """Raise `DataError` if `cell_count`, the area of a sheet of file `name`, is over the limit."""
    if cell_count > MAX_SHEET_CELLS:
        raise DataError(
            "A sheet of {name} spans more than the limit of {max_sheet_cells:,} "
            "cells. Delete any stray cell far from the table. {remedy}",
            code="sheet_too_large",
            name=name,
            max_sheet_cells=MAX_SHEET_CELLS,
            remedy=_(_SIZE_LIMIT_HINT),
        )


def _iter_tag_chunks(xml: IO[bytes]) -> Iterator[bytes]:
    """Yield the content of `xml` in chunks that split no tag."""
    pending = b""
    while data := xml.read(1 << 20):
        end = data.rfind(b">") + 1
        yield pending + data[:end]
        pending = data[end:]


def _find_attribute(tag: bytes, name: bytes) -> str:
    """Return the value of the attribute `name` in `tag`, whatever its prefix; "" if absent."""
    match = re.search(rb"""[\s:]%b=(["'])(.*?)\1""" % name, tag)
    return html.unescape(match[2].decode(errors="replace")) if match else ""


def _find_count(tag: bytes, name: bytes) -> int:
    """Return the integer attribute `name` of `tag`, which is 1 by default."""
    return int(_find_attribute(tag, name) or 1) if name in tag else 1


def _iter_excel_sheets(archive: zipfile.ZipFile) -> Iterator[tuple[str, str]]:
    """Yield the title and the member name of each sheet that `archive` stores as XML."""
    member_names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}

    def find_tags(member_name: str, tag_name: bytes) -> list[bytes]:
        xml = archive.read(member_names[member_name]) if member_name in member_names else b""
        return re.findall(rb"""<(?:\w+:)?%b\s(?:[^>"']|"[^"]*"|'[^']*')*+>""" % tag_name, xml)

    targets = {
        _find_attribute(tag, b"Id"): _find_attribute(tag, b"Target")
        for tag in find_tags("xl/_rels/workbook.xml.rels", b"Relationship")
    }
    for tag in find_tags("xl/workbook.xml", b"sheet"):
        target = targets.get(_find_attribute(tag, b"id"), "").lower().removeprefix("xl/")
        if member_name := member_names.get(posixpath.join("/xl", target)[1:]):
            yield _find_attribute(tag, b"name"), member_name


def _scan_excel_sheet(chunks: Iterable[bytes], name: str) -> SheetMarkup:
    """Scan a sheet of the file `name`. Its declared range is no guide, as it counts blanks."""
    sheet = SheetMarkup()
    row_count, column_count = 1, 26
    for chunk in chunks:
        start = chunk.rfind(b"<c ", 0, chunk.rfind(b"</c>") + 1)
        last_cell = re.match(rb'<c r="[A-Z]+(\d+)', chunk[start : start + 30])
        row_count = max(row_count, int(last_cell[1]) if last_cell else 1)
        # Only the cells beyond the area so far are listed. In a damaged sheet they may be anywhere.
        outlying_cell = rb'<c r="(?=[A-Z]{2}|.\d{%d})([A-Z]+)(\d+)"[^>/]*>'
        if cells := re.findall(outlying_cell % (len(str(row_count)) + 1), chunk):
            letters, digits = map(set, zip(*cells, strict=True))
            column_count = max([column_count, *map(_parse_column_letters, letters)])
            row_count = max([row_count, *map(int, digits)])
        _validate_cell_count(column_count * row_count, name)
        if b"hidden=" in chunk:
            for tag in re.findall(rb"""<(?:\w+:)?row\s[^>]*?hidden=["'][1t][^>]*>""", chunk):
                if row_number := int(_find_attribute(tag, b"r") or 0):
                    sheet.hidden_rows.append(range(row_number, row_number + 1))
    return sheet


def _parse_column_letters(letters: bytes) -> int:
    """Return the 1-based number of an Excel column: 1 for A, and 27 for AA."""
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _scan_opendocument(chunks: Iterable[bytes], name: str) -> dict[str, SheetMarkup]:
    """Scan the sheets of the file `name`. One repeated element may stand for millions."""
    sheets = {}
    sheet = SheetMarkup()
    row_number = column_number = column_count = 0
    for chunk in chunks:
        for tag, attributes in re.findall(_OPENDOCUMENT_TAG_PATTERN, chunk):
            if tag == b"table":
                sheet = sheets[_find_attribute(attributes, b"name")] = SheetMarkup()
                row_number = column_count = 0
            elif tag == b"table-row":
                first_number = row_number + 1
                row_number += _find_count(attributes, b"number-rows-repeated")
                column_number = 0
                if re.search(rb"""visibility=["'](collapse|filter)""", attributes):
                    sheet.hidden_rows.append(range(first_number, row_number + 1))
            else:
                first_index = column_number
                column_number += _find_count(attributes, b"number-columns-repeated")
                if b"value-type" not in attributes:
                    continue
                column_count = max(column_count, column_number)
                _validate_cell_count(column_count * row_number, name)
                if (row_span := _find_count(attributes, b"number-rows-spanned")) > 1:
                    sheet.merged_ranges += [
                        ((row_number - 1, index), (row_number + row_span - 2, index))
                        for index in range(first_index, column_number)
                    ]
    return sheets
