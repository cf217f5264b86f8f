"""Titles, totals, indices and units: what a row or a column is taken for."""

import io

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from pytest import approx
from support import find_messages, raises_error

import slopewise as sw


def make_stream(text):
    return io.StringIO(text.replace(" / ", "\n") + "\n")


def make_column_stream(cells):
    """Return a table whose column `v` holds `cells`, beside a feature `x` and the target."""
    rows = (f"{cell},{n % 5},{n * n % 17}" for n, cell in enumerate(cells))
    return make_stream("\n".join(["v,x,y", *rows]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "title", ["a | b", "North | South", "Sales, by region", "Sales  report", "Table 1.  Sales"]
)
@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize(("gap", "names"), [("\n", "xy"), ("\n\n", "xy"), ("\n\n", "")])
def test_title_is_not_header(open_saved_table, read_columns, title, separator, gap, names):
    rows = [names, ("1.5", "2"), ("3.5", "4"), ("5.5", "7")]
    text = title + gap + "\n".join(separator.join(row) for row in rows if row)
    expected = dict(zip(names or ["x1", "x2"], [[1.5, 3.5, 5.5], [2, 4, 7]], strict=True))
    assert read_columns(open_saved_table(text)) == expected


@pytest.mark.parametrize("first_row", ["1,2", "NA,NA", "a,"])
def test_padded_header_above_compact_rows_is_header(open_saved_table, first_row):
    table = open_saved_table(f"k, y\n{first_row}\nb,4\nc,6\nd,7\n")
    assert ([column.name for column in table.columns], table.row_count) == (["k", "y"], 4)


@pytest.mark.parametrize(
    ("rows", "rows_used"),
    [
        ("BP,10,100 / Esso,20,210 / Total,30,310 / Shell,25,240 / Aral,12,130 / Jet,7,66", 6),
        ("BP,7,66 / Total,30,310 / Esso,20,210 / Shell,10,100", 4),
        ("BP,10,100 / Esso,20,210 / Total,30,310 / Shell,25,240 / Grand total,85,860", 4),
        ("BP,10,100 / Esso,20,210 / Subtotal,30,310 / Shell,25,240 / Aral,12,130", 4),
        ("Ohio,10,100 / Texas,20,210 / Total,55,550 / Utah,25,240", 3),
        ("a,1,10 / b,2,21 / c,3,29 / d,4,42 / e,5,50 / Total,15,152 / Memo,3,33", 6),
        ("UK,1000,1130 / England,840,950 / Wales,60,70 / Scotland,100,110", 3),
        ("England,840,950 / Wales,60,70 / Scotland,100,110 / UK,1000,1130", 3),
        ("UK,1000,1130 / England,840,950 / Wales,60,70 / Scotland,100,119", 4),
        ("a,512,1024 / b,256,512 / c,128,256 / d,64,128 / e,64,128", 5),
    ],
)
def test_row_is_total_only_if_table_proves_it(rows, rows_used):
    assert sw.fit(make_stream("k,x,y / " + rows), features="x").rows_used == rows_used


def test_lone_total_has_note():
    fit = sw.fit(make_stream("k,x,y / a,10,100 / b,20,210 / Total,30,310 / c,25,240"))
    (note,) = find_messages(fit.notes, "lone_total_kept")
    assert note.details["location"] == "line 4"


@pytest.mark.usefixtures("tiny_blocks")
def test_unlabeled_first_total_of_long_table_may_have_year_and_rate():
    x = np.arange(1, 801)
    rows = "".join(f" / r{n},2020,{n},{n % 7}.5,{3 * n}" for n in x)
    text = f"k,year,x,rate,y / Ruritania,2020,{x.sum()},3.4,{3 * x.sum()}" + rows
    assert sw.fit(make_stream(text), features="x").rows_used == 800
    assert sw.fit(make_stream(text), features="x", keep_totals=True).rows_used == 801


@pytest.mark.parametrize("text_column_count", [4, 41])
def test_totals_are_found_after_many_text_columns(text_column_count):
    rows = [("a", 1, 3), ("b", 2, 4), ("c", 4, 9), ("Total", 7, 16), ("d", 5, 9), ("e", 6, 14)]
    labels = [
        [*["u"] * 3, label, *["u"] * (text_column_count - 4), x, y]
        for label, x, y in [*rows, ("Total", 11, 23)]
    ]
    frame = pd.DataFrame(labels, columns=[*(f"t{n}" for n in range(text_column_count)), "x", "y"])
    assert sw.fit(io.StringIO(frame.to_csv(index=False)), features="x").rows_used == 5


def test_repeated_unnamed_years_are_feature():
    rows = "2001;Jan;10.0 / 2001;Feb;10.4 / 2002;Jan;11.1 / 2002;Feb;11.3 / 2003;Jan;12.2"
    fit = sw.fit(make_stream(f";;price / {rows} / 2003;Feb;12.7"), "price")
    assert fit.coefficients["x1"] == approx(1.125)
    assert fit.r2 == approx(0.9917, abs=5e-5)


@pytest.mark.parametrize(
    ("index", "is_feature"),
    [
        ([10, 20, 30] * 4, True),
        (["north", "south"] * 6, True),
        ([*range(6), *range(6)], False),
        ([3, 40, 17, 17, 80, 5, 62, 40, 99, 21, 55, 8], False),
        (range(2001, 2013), False),
        (list("abcdefghijkl"), False),
    ],
)
def test_unnamed_first_column_is_feature_only_if_it_groups_rows(index, is_feature):
    frame = pd.DataFrame({"a": np.arange(12) % 5, "y": np.arange(12) ** 2}, index)
    assert len(sw.fit(io.StringIO(frame.to_csv())).coefficients) == 1 + is_feature


@pytest.mark.slow
@pytest.mark.parametrize(
    "cells",
    [
        [f"{50 + n} {'kg' if n % 2 else 'lb'}" for n in range(20)],
        [f"{50 + n % 30}{'kg' if n % 7 < 3 else 'lb'}" for n in range(900)],
        [f"{'$€'[n % 2]}{n}" for n in range(20)],
        [f"{n + 2} {'years' if n % 2 else 'months'}" for n in range(20)],
        ["900", "1.2k", "3k", "450", "2.5M", "7k", "1M", "9k"],
    ],
)
@pytest.mark.parametrize("features", [None, "v"])
def test_second_unit_raises_data_error(cells, features):
    with raises_error("unit_mismatch", sw.DataError, name="v") as raised:
        sw.fit(make_column_stream(cells), features=features)
    assert "--flags" not in raised.value.args[0] and "-x" in raised.value.args[0]
    assert sw.fit(make_column_stream(cells), features="x").rows_used == len(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["16GB", "64GB", "1TB", "2TB"] * 5,
        ["3*", "4*", "5*", "4"] * 5,
        [f"{n}{'ABCDEF'[n % 6]}" for n in range(20)],
        [f"{n} {['Main St', 'Oak Ave', 'Elm Rd'][n % 3]}" for n in range(20)],
        [f"{1000 + 37 * n} {'ABCDEFG'[n % 7]}X" for n in range(20)],
    ],
)
def test_codes_with_digits_remain_text(open_saved_table, cells):
    assert open_saved_table(make_column_stream(cells).getvalue()).columns[0].kind == "text"


@pytest.mark.parametrize("extra_field", ["kg", "million", "7"])
def test_extra_field_that_may_change_value_is_not_remark(extra_field):
    with raises_error("field_count_mismatch", sw.DataError):
        sw.fit(make_stream(f"x y / 1 2 / 2 5 {extra_field} / 3 6 / 4 9"))


def test_split_label_is_not_remark():
    with raises_error("field_count_mismatch", sw.DataError):
        sw.fit(make_stream("y city / 1 Oslo / 2 New York / 3 Rome / 4 Oslo"), "y")


@pytest.mark.parametrize(("first_year", "is_ambiguous"), [(1925, True), (1950, False)])
def test_two_digit_years_may_not_straddle_pivot(first_year, is_ambiguous):
    years = range(first_year, first_year + 72, 4)
    stream = make_stream("t,y" + "".join(f" / 15/01/{year % 100:02},{year}" for year in years))
    if is_ambiguous:
        with raises_error("ambiguous_century", sw.DataError, name="t"):
            sw.fit(stream)
    else:
        assert sw.fit(stream).coefficients == approx({"t": 1 / 365.25})


@pytest.mark.parametrize("template", ["{month}/1/{year}", "01/{month:02}/{year}"])
@pytest.mark.parametrize(("year_count", "step"), [(2, 1), (2, 3), (80, 1)])
def test_monthly_series_proves_date_order(
    open_saved_table, read_columns, template, year_count, step
):
    months = np.arange(0, 12 * year_count, step)
    cells = [template.format(month=n % 12 + 1, year=1970 + n // 12) for n in months]
    table = open_saved_table("t,y\n" + "".join(f"{cell},1\n" for cell in cells))
    expected = months.astype("datetime64[M]").astype("datetime64[D]").astype(int)
    assert read_columns(table)["t"] == expected.tolist()


def test_one_year_of_months_does_not_prove_date_order():
    with raises_error("ambiguous_date_order", sw.DataError):
        sw.fit(make_stream("t,y" + "".join(f" / {n}/1/2020,{n}" for n in range(1, 13))))


def test_word_before_number_is_not_month():
    cells = ["about 1815", *range(1900, 2100, 5)]
    with raises_error("invalid_cell", sw.DataError, text="about 1815"):
        sw.fit(make_column_stream(cells))


def test_interleaved_periods_do_not_advise_max_rows():
    rows = (f" / {year}{period},1" for year in (2020, 2021) for period in ("", " Q1", " Q2"))
    with raises_error("mixed_periods", sw.DataError, name="t") as raised:
        sw.fit(make_stream("t,y" + "".join(rows)))
    assert "--max-rows" not in raised.value.args[0]


@pytest.mark.slow
@pytest.mark.usefixtures("tiny_blocks")
@pytest.mark.parametrize("order", [1, -1])
def test_thousands_point_between_commas_raises_data_error_in_any_row_order(order):
    rows = (f"{x:,}".replace(",", ".") + f",{2 * x}" for x in range(1, 2_000)[::order])
    with raises_error("ambiguous_decimal", sw.DataError):
        sw.fit(make_stream(" / ".join(["x,y", *rows])))


def test_rows_to_predict_between_commas_may_mix_decimal_counts():
    model = sw.fit({"x": [1.5, 2.5, 4.0], "k": ["a"] * 3, "y": [3, 5, 8]}, features="x")
    assert model.predict(make_stream("k,x / a,3 / a,1.250")) == approx([6, 2.5])


def test_workbook_fractions_are_not_read_as_percentages(tmp_path):
    model = sw.fit(make_stream("rate,y / 10%,1 / 20%,2 / 50%,5"))
    for name, values in ("fractions", [0.1, 0.3]), ("percentages", [10, 30]):
        with xlsxwriter.Workbook(tmp_path / f"{name}.xlsx") as workbook:
            workbook.add_worksheet().write_column(0, 0, ["rate", *values])
    assert model.predict(tmp_path / "percentages.xlsx") == approx([1, 3])
    with raises_error("ambiguous_percentage", sw.DataError, name="rate"):
        model.predict(tmp_path / "fractions.xlsx")
