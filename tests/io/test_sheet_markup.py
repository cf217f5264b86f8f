"""Merged cells and hidden rows in workbooks."""

import zipfile

import numpy as np
import pytest
import xlsxwriter
from pytest import approx
from support import find_messages, raises_error

import slopewise as sw

X = np.arange(24.0)
Y = 2 * X + np.sin(X) + X // 2 % 3
GROUPS = np.repeat(list("abc") * 4, 2)


def format_cell(value, attributes=""):
    if isinstance(value, str):
        content = f'office:value-type="string"><text:p>{value}</text:p>'
    else:
        content = f'office:value-type="float" office:value="{value}">'
    return f"<table:table-cell {attributes} {content}</table:table-cell>"


def write_opendocument(path, hidden_indices=(), padding=0):
    """Write a cover sheet, and a table whose labels each span two rows, as LibreOffice does."""
    rows = [
        '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>',
        f"<table:table-row><table:table-cell/>{''.join(map(format_cell, 'xgy'))}</table:table-row>",
    ]
    for index, group in enumerate(GROUPS):
        label = format_cell(str(group), 'table:number-rows-spanned="2"')
        cells = [
            "<table:covered-table-cell/>" if index % 4 else "<table:table-cell/>",
            format_cell(X[index]),
            "<table:covered-table-cell/>" if index % 2 else label,
            format_cell(Y[index]),
        ]
        visibility = ' table:visibility="filter"' * (index in hidden_indices)
        style = f' table:style-name="{"s" * padding}"'
        rows.append(f"<table:table-row{style}{visibility}>{''.join(cells)}</table:table-row>")
    cover = f'<table:table-row table:visibility="collapse">{format_cell("a")}</table:table-row>' * 9
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml",
            f'<table:table table:name="Cover">{cover}</table:table>'
            f'<table:table table:name="R&amp;D">{"".join(rows)}</table:table>',
        )
    return path


def write_excel(path, hidden_indices=()):
    """Write the same sheets as `write_opendocument`, with the title row hidden too."""
    with xlsxwriter.Workbook(path) as workbook:
        cover = workbook.add_worksheet("Cover")
        cover.write_column(0, 0, ["a"] * 9)
        cover.set_row(5, options={"hidden": True})
        sheet = workbook.add_worksheet("R&D")
        sheet.write_row(2, 1, "xgy")
        for column_index, values in enumerate([X, GROUPS.tolist(), Y], 1):
            sheet.write_column(3, column_index, values)
        for index in -3, *hidden_indices:
            sheet.set_row(index + 3, options={"hidden": True})
    return path


@pytest.mark.parametrize("padding", [0, 200_000], ids=["one chunk", "tags across chunks"])
def test_opendocument_merged_label_fills_its_rows(tmp_path, padding):
    fit = sw.fit(write_opendocument(tmp_path / "t.ods", padding=padding))
    assert fit.rows_used == 24
    assert fit.coefficients == approx(sw.fit({"x": X, "g": GROUPS, "y": Y}).coefficients)
    assert find_messages(fit.notes, "merged_cells_filled")


@pytest.mark.parametrize("write_workbook", [write_opendocument, write_excel])
def test_hidden_data_rows_are_read_and_located(tmp_path, write_workbook):
    fit = sw.fit(write_workbook(tmp_path / "hidden", [0, 7]))
    (note,) = find_messages(fit.notes, "hidden_rows_read")
    assert (fit.rows_used, note.details["locations"]) == (24, ["row 4", "row 11"])
    assert not find_messages(sw.fit(write_workbook(tmp_path / "plain")).notes, "hidden_rows_read")


def test_outlying_cell_is_found_anywhere_in_a_sheet(tmp_path):
    with (
        zipfile.ZipFile(write_excel(tmp_path / "t.xlsx")) as source,
        zipfile.ZipFile(tmp_path / "damaged.xlsx", "w") as archive,
    ):
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(b'r="B5"', b'r="B4000000000"'))
    with raises_error("sheet_too_large"):
        sw.fit(tmp_path / "damaged.xlsx")
