"""Valid tables that resemble special cases. Detection heuristics must not misread them."""

import datetime
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from pytest import approx
from support import (
    find_messages,
    get_intercept_and_coefficients,
    make_regression_data,
    raises_error,
    run_cli,
    solve_reference_least_squares,
)

import slopewise as sw

X, Y = make_regression_data(40, 2)


def make_stream(*lines):
    return io.StringIO("\n".join(lines) + "\n")


def get_slopes(fit):
    return list(fit.coefficients.values())


def has_note(fit, *values):
    """Return whether one of the notes of `fit` has all of `values` among its details."""
    return any(
        all(value in getattr(note, "details", {}).values() for value in values)
        for note in fit.notes
    )


def test_three_decimals_among_integers_are_not_thousands():
    rows = ["conc signal", "0 1", "3.125 7", "15.625 32", "125 251", "250 499", "500 1003"]
    assert get_slopes(sw.fit(make_stream(*(row.replace(" ", "\t") for row in rows)))) == approx(
        [2], abs=0.01
    )


@pytest.mark.parametrize("separator", ",\t")
def test_currency_may_have_three_decimals(separator):
    rows = ["p,y", "€10.125,1012", "€20.250,2025", "€31.375,3138"]
    fit = sw.fit(make_stream(*(row.replace(",", separator) for row in rows)))
    assert get_slopes(fit) == approx([100], abs=0.1)
    (note,) = find_messages(fit.notes, "decimal_point_assumed")
    assert note.details["names"] == ["p"]


@pytest.mark.slow
@pytest.mark.parametrize("separator", ";\t")
@pytest.mark.parametrize("order", [1, -1])
def test_ambiguous_thousands_point_raises_data_error_in_any_row_order(tmp_path, separator, order):
    values = np.sort(np.arange(100_000) % 2_000 + 1)[::order].tolist()
    rows = (f"{x:,}".replace(",", ".") + f"{separator}{2 * x}\n" for x in values)
    path = tmp_path / "t.csv"
    path.write_text(f"x{separator}y\n" + "".join(rows))
    with raises_error("ambiguous_decimal", sw.DataError) as raised:
        sw.fit(path)
    assert '`decimal=","`' in str(raised.value)
    assert get_slopes(sw.fit(path, decimal=",")) == approx([2])


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_dialect_is_detected_per_file_in_directory(tmp_path, names):
    (tmp_path / f"{names[0]}.csv").write_text("x,y\n1.500,3\n2.500,5\n")
    (tmp_path / f"{names[1]}.csv").write_text("x;y\n3,500;7\n4,500;9\n")
    assert get_slopes(sw.fit(tmp_path)) == approx([2])


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_decimal_separator_is_inferred_from_file_with_same_dialect(tmp_path, names):
    (tmp_path / f"{names[0]}.csv").write_text("x\ty\n1.234,5\t2469\n2,5\t5\n")
    (tmp_path / f"{names[1]}.csv").write_text("x\ty\n1.234\t2468\n2.345\t4690\n")
    assert get_slopes(sw.fit(tmp_path)) == approx([2])


def test_comma_separated_file_defaults_to_decimal_point_unless_columns_disagree():
    fit = sw.fit(make_stream("x,y", "5,10", "1.250,2.5", "2.500,5", "10,20"))
    assert get_slopes(fit) == approx([2])
    lines = "x,y", "850,1700", "1.200,2400", "2.100,4200"
    with raises_error("ambiguous_decimal", sw.DataError, text="1.200"):
        sw.fit(make_stream(*lines))
    assert get_slopes(sw.fit(make_stream(*lines), decimal=",")) == approx([2])
    frame = pd.DataFrame({"x": [1.125, 2.375, 3.625], "y": [2.25, 4.75, 7.25]})
    assert get_slopes(sw.fit(make_stream(frame.to_csv(decimal=",", index=False)))) == approx([2])


@pytest.mark.parametrize(
    ("rows", "rows_used"),
    [
        ("Ann,2,50 / Bob,4,61 / Cat,6,70 / Dan,3,58 / Eve,5,61 / Max,4,60", 6),
        ("AL,1,5 / CA,2,7 / NY,3,8 / TX,4,11 / SD,2,8", 5),
        ("a,10,21 / b,15,29 / Subtotal,25,50 / c,0,0 / Subtotal,0,0 / d,12,25 / Total,37,75", 4),
        ("a,1,3 / b,-999,4 / c,3,9 / d,4,9 / Total,8,25", 3),
        ("a,1,3 / b,-999,4 / c,3,9 / d,4,9 / Total,-991,25", 3),
    ],
)
def test_labeled_row_is_dropped_only_if_it_holds_named_statistic(rows, rows_used):
    fit = sw.fit(make_stream("k,x,y", *rows.split(" / ")), features="x", na=-999)
    assert fit.rows_used == rows_used


def test_total_with_weighted_rate_is_dropped():
    rows = "k,n,rate,y / A,10,0.5,13 / B,20,0.7,35 / C,14,0.1,9 / D,17,0.3,16 / Total,61,0.42,73"
    assert sw.fit(make_stream(*rows.split(" / "))).rows_used == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "early_cells", "late_cells"),
    [
        ("g", ["EU", "US", "NA"], ["Other"]),
        ("g", ["0"], ["5 kg", "7 kg"]),
        ("id", range(15_000), range(15_000)),
    ],
)
def test_schema_from_late_rows_applies_to_early_rows(name, early_cells, late_cells):
    x, y = make_regression_data(30_000, 1)
    cells = np.concatenate([np.resize(early_cells, 15_000), np.resize(late_cells, 15_000)])
    frame = pd.DataFrame({name: cells, "x": x[:, 0], "y": y})
    forward = sw.fit(make_stream(frame.to_csv(index=False)))
    backward = sw.fit(make_stream(frame[::-1].to_csv(index=False)))
    assert forward.coefficients == approx(backward.coefficients)


def test_extreme_last_row_is_retained(tmp_path):
    heavy_tailed = np.sort(np.random.default_rng(0).pareto(0.4, 3_000)).round(2)
    mostly_zero = np.append(np.zeros(200), 5_000.0)
    for values in (heavy_tailed, mostly_zero):
        pd.DataFrame({"x": values, "y": 2 * values}).to_csv(tmp_path / "t.csv", index=False)
        assert sw.fit(tmp_path / "t.csv").rows_used == len(values)


def test_total_label_is_data_unless_all_its_rows_are_sums():
    rows = "Crest,1,3 / Sensodyne,2,9 / Colgate Total,3,12 / Colgate Total,1,4 / Colgate Total,2,8"
    rows += " / Crest,4,12 / Sensodyne,1,5"
    assert sw.fit(make_stream("product,qty,amount", *rows.split(" / "))).rows_used == 7


def test_total_is_detected_after_data_row_labeled_total():
    fit = sw.fit(
        make_stream("k,x,y", "BP,1,3", "Total SA,2,4", "Eni,4,9", "Shell,3,8", "Total,10,24")
    )
    assert fit.rows_used == 4


def test_keep_totals_option_retains_total_rows():
    csv_text = "k,x,y\nA,1,3\nB,2,4\nC,4,9\nTotal,7,16\n"
    output = run_cli("fit", "-", "--json", stdin=csv_text).json
    assert output["rows_used"] == 3
    assert any("line 5" in note and "--keep-totals" in note for note in output["notes"])
    assert run_cli("fit", "-", "--keep-totals", "--json", stdin=csv_text).json["rows_used"] == 4


@pytest.mark.parametrize("levels", [["AABB", "AaBb", "aabb"], ["AABB", "aabb"], ["MBps", "Mbps"]])
@pytest.mark.parametrize("column_type", [list, pd.Categorical])
def test_codes_differing_in_case_are_distinct_levels(levels, column_type):
    frame = pd.DataFrame({"g": column_type(np.resize(levels, 40)), "x": X[:, 0], "y": Y})
    assert len(sw.fit(frame).coefficients) == len(levels)
    integer_coded = frame.assign(g=np.arange(40) % len(levels))
    expected = sw.fit(integer_coded, cluster="g").standard_errors
    assert sw.fit(frame, cluster="g").standard_errors == approx(expected)


def test_words_differing_in_case_are_merged_unless_declared_categorical():
    frame = pd.DataFrame(
        {"g": np.resize(["Oslo", "Rome", "Oslo", "oslo", "Bern"], 40), "x": X[:, 0], "y": Y}
    )
    normalized = frame.assign(g=frame.g.str.title())
    for options in {}, {"cluster": "g"}:
        fit = sw.fit(frame, **options)
        assert fit.standard_errors == approx(sw.fit(normalized, **options).standard_errors)
        assert has_note(fit, "g", ["'oslo' as 'Oslo'"])
    assert "g[T.oslo]" in sw.fit(frame.astype({"g": "category"})).coefficients


def test_units_differing_in_case_raise_data_error():
    with raises_error("unit_mismatch", sw.DataError) as raised:
        sw.fit(make_stream("speed,y", "80 Mbps,1", "20 MBps,2"))
    details = raised.value.details
    assert (details["text"], details["unit"]) in [("20 MBps", "Mbps"), ("80 Mbps", "MBps")]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rows", [10, 100, 500, 1000, 5000]),
        ("NO", [31, 7, 112, 58, 20, 93, 4, 66, 41, 15, 77, 250]),
        ("ID (mm)", [10, 12, 10, 16, 12, 20, 16]),
        ("Index", [100, 103, 104, 109, 111, 112]),
    ],
)
def test_column_is_not_excluded_by_name_alone(name, values):
    row_count = len(values)
    frame = pd.DataFrame({name: values, "x": X[:row_count, 0], "y": Y[:row_count]})
    assert list(sw.fit(make_stream(frame.to_csv(index=False))).coefficients) == [name, "x"]


@pytest.mark.parametrize("name", ["case", "周序号", "No", "t"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_row_number_column_has_note(name, shuffle):
    frame = pd.DataFrame({name: np.arange(1, 41), "x": X[:, 0], "y": Y})
    fit = sw.fit(frame.sample(frac=1, random_state=0) if shuffle else frame)
    if name in fit.coefficients:
        assert has_note(fit, name, 1, 40)  # The note gives the first and last row number.
    else:
        assert has_note(fit, [f"{name} (row number)"])


@pytest.mark.parametrize("names", [["Y", "X1", "X2"], ["y", "x1", "x2"]])
def test_unnamed_index_column_does_not_shadow_named_column(names):
    frame = pd.DataFrame(np.column_stack([Y, X]), columns=names)
    csv_text = frame.sample(frac=1, random_state=0).to_csv()
    expected = approx(solve_reference_least_squares(X, Y))
    formula_fit = sw.fit(make_stream(csv_text), formula="y ~ x1 + x2")
    assert get_intercept_and_coefficients(formula_fit) == expected
    assert get_intercept_and_coefficients(sw.fit(make_stream(csv_text), "y")) == expected


def test_misaligned_short_rows_are_dropped_with_notes():
    rows = ["t,y,sky,wind", "3,7,sun,north", "5,11,no data", "8,17,rain,east", "9", "4,sun,west"]
    fit = sw.fit(make_stream(*rows), "y", features="t")
    assert (get_slopes(fit), fit.rows_used, fit.rows_read) == (approx([2]), 3, 5)
    assert fit.dropped.rows() == [(5, "too few fields"), (6, "too few fields")]
    assert has_note(fit, 2, ["too few fields in 2"])
    assert has_note(fit, ["line 5", "line 6"])
    imputing_fit = sw.fit(make_stream(*rows), "y", features="t", missing="mean")
    predictions = imputing_fit.predict(make_stream(*rows))
    assert predictions == approx([7, 11, 17, np.nan, np.nan], nan_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [40, 30_000])
def test_dropped_rows_have_row_numbers_and_reasons(row_count):
    x, y = make_regression_data(row_count, 2)
    x[::4, 0] = np.nan
    y[2] = np.inf
    weights = np.where(np.arange(row_count) == 5, 0.0, 1.0)
    fit = sw.fit(x, y, weights=weights)
    assert fit.dropped.rows()[:4] == [
        (1, "no value for x1"),
        (3, "no value for y"),
        (5, "no value for x1"),
        (6, "a weight of zero"),
    ]
    assert sorted([*fit.dropped["row"], *fit.influence()["row"]]) == list(range(1, row_count + 1))


@pytest.mark.parametrize(
    ("encoding", "header", "levels"),
    [
        ("gbk", "sex,x,y", ["女", "男"]),
        ("gbk", "sold,x,y", ["否", "是"]),
        ("cp1252", "temp °C,x,price €", ["a", "b"]),
        ("cp1252", "shop,x,y", ["bar", "café"]),
    ],
)
def test_encoding_is_detected_from_few_non_ascii_characters(encoding, header, levels):
    rows = "".join(f"{levels[n % 2]},{n},{n * n}\n" for n in range(40))
    fit = sw.fit(io.BytesIO(f"{header}\n{rows}".encode(encoding)))
    assert next(iter(fit.coefficients)) == f"{header.split(',')[0]}[T.{levels[1]}]"


def test_ambiguous_encoding_raises_data_error():
    data = ("k,y\n" + "м,1\nж,2\n" * 9).encode("cp1251")
    with raises_error("ambiguous_encoding", sw.DataError) as raised:
        sw.fit(io.BytesIO(data))
    assert "`encoding`" in str(raised.value)
    assert list(sw.fit(io.BytesIO(data), encoding="cp1251").coefficients) == ["k[T.м]"]


def test_vertically_merged_label_fills_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["g", "x", "y"])
        sheet.write_column(1, 1, X[:, 0])
        sheet.write_column(1, 2, Y)
        for group, label in enumerate("abcd"):
            sheet.merge_range(1 + 10 * group, 0, 10 + 10 * group, 0, label)
    fit = sw.fit(tmp_path / "t.xlsx")
    expected = sw.fit({"g": np.repeat(list("abcd"), 10), "x": X[:, 0], "y": Y})
    assert fit.coefficients == approx(expected.coefficients)
    assert any("merged" in note for note in fit.notes)


@pytest.mark.parametrize("missing_cell", [None, "n/a"])
def test_workbook_long_durations_and_spill_errors_are_parsed(tmp_path, missing_cell):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        duration_format = workbook.add_format({"num_format": "[h]:mm"})
        sheet.write_row(0, 0, ["t", "y"])
        for row_index, days in enumerate(np.arange(0.5, 79, 2), 1):
            sheet.write(row_index, 0, days, duration_format)
            sheet.write(row_index, 1, days)
        sheet.write_row(41, 0, [missing_cell, 7])
        sheet.write(5, 1, True)
    # xlsxwriter cannot write an error cell, so the boolean cell is replaced in the XML.
    with (
        zipfile.ZipFile(tmp_path / "t.xlsx") as original,
        zipfile.ZipFile(tmp_path / "e.xlsx", "w") as edited,
    ):
        for name in original.namelist():
            content = original.read(name)
            edited.writestr(name, content.replace(b't="b"><v>1', b't="e"><v>#SPILL!'))
    fit = sw.fit(tmp_path / "e.xlsx")
    assert get_intercept_and_coefficients(fit) == approx([0, 1], abs=1e-9)
    assert fit.dropped["row"].to_list() == [6, 42]
    assert fit.predict(t=datetime.timedelta(hours=36)) == approx([1.5])
