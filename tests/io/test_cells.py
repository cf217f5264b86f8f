"""Parsing of numbers, dates, levels and missing values, in tables of one text column."""

import math

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import raises_error

from slopewise.errors import DataError
from slopewise.io.cells.levels import has_only_canonical_levels, parse_cell_level
from slopewise.io.opening import open_table
from slopewise.io.schema import Column
from slopewise.options import ReadOptions


@pytest.fixture(params=[dict, pl.DataFrame])
def read_column(request, read_columns):
    """Return a function that reads a list of cells. Only polars input takes the fast path."""

    def read_cells(cells, kind=None, **options):
        table = open_table(request.param({"a": cells}), ReadOptions(**options))
        return read_columns(table, **({"a": kind} if kind else {}))["a"]

    return read_cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " 2.5 ", "-.5", "3.", "+1E3", "inf"], [1, 2.5, -0.5, 3, 1000, math.inf]),
        (["1,650", "980"], [1650, 980]),
        (["1,234.5", "12,345,678", "12,34,567"], [1234.5, 12345678, 1234567]),
        (["1.234,5", "1.650", "0,25", "1,5e3"], [1234.5, 1650, 0.25, 1500]),
        (["1 234,5", "1\u00a0000", "2\u202f000"], [1234.5, 1000, 2000]),
        (["1'234.5", "2’000"], [1234.5, 2000]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["(3.5)", "2-", "−1", "１２．５"], [-3.5, -2, -1, 12.5]),
        (["$1,200", "-$5", "$-6", "($7)", "8"], [1200, -5, -6, -7, 8]),
        (["12,50 €", "3 €"], [12.5, 3]),
        (["R$ 1.200,50", "R$ 3"], [1200.5, 3]),
        (["12%", "7.5 %", "0"], [12, 7.5, 0]),
        (["85 m²", "90m²"], [85, 90]),
        (["1 year", "2 years"], [1, 2]),
        (["1200元/月", "900元/月"], [1200, 900]),
    ],
)
def test_formatted_numbers_are_parsed(read_column, cells, expected):
    assert read_column(cells) == expected


@pytest.mark.parametrize(
    "token", ["", " ", "NA", "n/a", "NaN", "?", "-", "—", "..", "***", "null", "None", "#DIV/0!"]
)
def test_missing_value_tokens_are_recognized(read_column, token):
    assert read_column(["1", token, "2"]) == [1, None, 2]


@pytest.mark.parametrize(
    ("cells", "row_number", "code", "details"),
    [
        (["1", "2", "3O", "4"], 3, "invalid_cell", {}),
        (["1", "2", "1_0", "4"], 3, "invalid_cell", {}),
        (["5 kg", "6 kg", "300 g", "7 kg"], 3, "unit_mismatch", {"unit": "kg"}),
        (["1.2万", "3万", "9500", "4万"], 3, "unit_mismatch", {"unit": "万"}),
        (["$1", "$2", "€3", "$4"], 3, "unit_mismatch", {"unit": "$"}),
        (["1.5", "2.5", "3,5"], 3, "decimal_mismatch", {}),
        ([*(f"{n}.125" for n in range(1, 9)), "1,5"], 9, "decimal_mismatch", {}),
    ],
)
def test_invalid_cell_in_numeric_column_raises_data_error(
    read_column, cells, row_number, code, details
):
    with raises_error(code, DataError, name="a", text=cells[row_number - 1], **details) as raised:
        read_column(cells)
    assert raised.value.details["location"].startswith(f"row {row_number} ")
    if code == "decimal_mismatch":
        assert "`decimal`" in str(raised.value)


@pytest.mark.parametrize(
    "cells",
    [
        ["A1", "A2", "A3"],
        ["1st", "2nd", "3rd", "4th"],
        ["0", "1", "2", "3+", "3+", "3+"],
        ["10:30", "11:45"],
        ["None", "Brick", "-"],
        ["EU", "NA", "AS"],
    ],
)
def test_codes_and_levels_remain_text(read_column, cells):
    assert read_column(cells) == cells


def test_levels_are_normalized(read_column):
    cells = [" Zu\u0308rich ", "Zürich", "NA", "?", "TRUE", "false"]
    assert read_column(cells) == ["Zürich", "Zürich", None, None, "True", "False"]


def test_numbers_read_as_text_are_canonical(read_column):
    assert read_column(["3", "4.0", "2.50", "007", "-"], "text") == ["3", "4", "2.5", "007", None]


def test_two_spellings_of_a_number_keep_labels_verbatim(read_column):
    assert read_column(["3", "3.0", "2.50", "007"], "text") == ["3", "3.0", "2.50", "007"]


def test_booleans_read_as_numbers_are_one_and_zero(read_column):
    assert read_column(["true", "FALSE", ""], "number") == [1, 0, None]


def test_decimal_option_resolves_ambiguous_numbers(read_column):
    assert read_column(["1,250", "1.250"], decimal=",") == [1.25, 1250]


@pytest.mark.parametrize(
    "cell",
    [
        *["2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "2024年1月31日"],
        *["31 Jan 2024", "31-JAN-24", "January 31, 2024", "2024-01-31T02:00:00+02:00"],
        "1/31/2024 12:00 AM",
    ],
)
def test_date_formats_are_parsed(read_column, cell):
    assert read_column([cell, "NA"]) == [19753, None]
    assert read_column([cell], "text") == ["2024-01-31"]


def test_unambiguous_date_resolves_column_date_order(read_column):
    assert read_column(["02/01/1970 12:00", "13/01/1970"]) == [1.5, 12]


def test_ambiguous_date_order_raises_data_error(read_column):
    with raises_error("ambiguous_date_order", DataError, text="01/02/2024"):
        read_column(["01/02/2024", "01/03/2024"])


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        (["2024-01-30", "2024-01-31", "2024-02-01", "2024-02-30"], "invalid_date"),
        (["06:00:00", "07:00:00", "08:00:00", "noon"], "invalid_time"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "date_order_mismatch"),
        (["01/13/2024", "01/14/2024", "15/01/2024"], "date_order_mismatch"),
    ],
)
def test_invalid_cell_in_date_column_raises_data_error(read_column, cells, code):
    with raises_error(code, DataError, name="a", text=cells[-1]):
        read_column(cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([" $(1,026.08)", " $47.50 ", " $-   "], [-1026.08, 47.5, 0]),
        (["(3,50) €", "- €", "7,25 €"], [-3.5, 0, 7.25]),
        (["SEK 12,50", "SEK 3"], [12.5, 3]),
        (["R 73,56", "R 8,00"], [73.56, 8]),
        (["€10.125", "€20.250", "€31.375"], [10.125, 20.25, 31.375]),
        (["1.459 €", "1.529 €"], [1.459, 1.529]),
        (["$12.345", "$13.125"], [12.345, 13.125]),
        (["999", "1.234", "2.345", "3"], [999, 1.234, 2.345, 3]),
    ],
)
def test_currency_and_three_decimal_numbers_are_parsed(read_column, cells, expected):
    assert read_column(cells) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["620", "950", "1.050", "1.290"], [620, 950, 1050, 1290]),
        (["120.000 €", "165.500 €"], [120_000, 165_500]),
    ],
)
def test_ambiguous_decimal_separator_raises_data_error(read_column, cells, expected):
    with raises_error("ambiguous_decimal", DataError) as raised:
        read_column(cells)
    details = raised.value.details
    assert float(details["point_value"]) == float(details["text"].removesuffix(" €"))
    assert int(details["comma_value"]) == expected[cells.index(details["text"])]
    assert '`decimal=","`' in str(raised.value)
    assert read_column(cells, decimal=",") == expected


@pytest.mark.parametrize("error", ["#WERT!", "#¡DIV/0!", "#ДЕЛ/0!", "#N/D", "#NOM?", "Err:502"])
def test_localized_spreadsheet_errors_are_missing(read_column, error):
    assert read_column(["1", error, "2"]) == [1, None, 2]
    assert read_column(["a", error, "#1", "#b"]) == ["a", None, "#1", "#b"]


@pytest.mark.parametrize(
    "cell", ["Apr-71", "04/1971", "1971M04", "1971 Apr", "1971Q2", "Q2 1971", "1971. 04. 01."]
)
def test_months_and_quarters_are_parsed_as_first_day(read_column, cell):
    assert read_column([cell, cell]) == [365 + 90] * 2


def test_clock_times_compact_dates_and_two_digit_years_are_parsed(read_column):
    assert read_column(["06:00:00", "6:00 PM", "36:00:00"]) == [0.25, 0.75, 1.5]
    assert read_column([f"1970010{day}" for day in range(1, 7)]) == [0, 1, 2, 3, 4, 5]
    assert read_column([19700102, 19700201], kind="date") == [1, 31]
    assert (
        read_column(["19700101", "19700199", *map(str, range(19700102, 19700109))])[0] == 19700101
    )
    assert read_column(["12/31/69", "01/13/55"]) == [-1, -5467]


@pytest.mark.parametrize(
    "cells", [["1.5", "-999", " ND", "-999.0"], [1.5, -999, None, -999.0]], ids=["text", "numbers"]
)
def test_na_option_masks_missing_codes(read_column, cells):
    assert read_column(cells, na=("-999", "ND")) == [1.5, None, None, None]


@pytest.mark.parametrize(
    "cells",
    [["Dec-28", "Dec-29", "Dec-30", "Jan-01"], ["R1.1", "R 4.10", "RM 1.01"], ["#wow!", "#a/b"]],
)
def test_text_resembling_dates_currency_or_errors_remains_text(read_column, cells):
    assert read_column(cells) == cells


def test_units_are_not_month_suffixes_and_may_follow_missing_codes(read_column):
    assert read_column(["1200 m2", "1950m2", "2010 m2"]) == [1200, 1950, 2010]
    assert read_column(["5,25 kg", "-999,000 kg"], na=("-999",)) == [5.25, None]


@pytest.mark.slow
@given(
    st.lists(
        st.sampled_from(["a1", "TRUE", "false", "NA", "", "#N/A", "Err:502", "Ａ", "x y"])
        | st.text("aN# \t\n\x1aA1", max_size=3),
        max_size=3,
    )
)
@settings(max_examples=500)
def test_canonical_levels_fast_path_agrees_with_parse_cell_level(cells):
    column = Column("id", "text")
    if has_only_canonical_levels(cells, column):
        assert [parse_cell_level(cell, column) for cell in cells] == cells
    assert has_only_canonical_levels(["p1", "Acme Ltd", "00123"], column)
