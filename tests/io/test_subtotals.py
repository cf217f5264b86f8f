"""Detection of total and subtotal rows anywhere in a table."""

import numpy as np
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from support import assert_message, find_messages, get_intercept_and_coefficients

import slopewise as sw
from slopewise.io.opening import open_table

HEADER = ["name", "a", "b", "c"]


def make_report(
    group_sizes, label="{} Total", *, is_total_above=False, has_grand_total=True, seed=0
):
    """Return all rows of a report with one subtotal per group, and its data rows alone."""
    rng = np.random.default_rng(seed)
    rows, data_rows = [], []
    for group, group_size in enumerate(group_sizes):
        values = rng.uniform(20, 90, (group_size, 3)).round(1)
        group_rows = [[f"shop {group}-{index}", *row] for index, row in enumerate(values.tolist())]
        totals = values.sum(axis=0) / [1, group_size, 1]  # Column b is a rate, so it has the mean.
        subtotal_row = [label.format(f"Area {group}"), *totals.round(1).tolist()]
        rows += [subtotal_row, *group_rows] if is_total_above else [*group_rows, subtotal_row]
        data_rows += group_rows
    if has_grand_total:
        rows.append(["Grand Total", *sum_columns(data_rows)])
    return rows, data_rows


def sum_columns(rows):
    return np.sum([row[1:] for row in rows], axis=0).round(1).tolist()


def format_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *rows])


def get_column(rows, name):
    index = HEADER.index(name)
    return [row[index] for row in rows]


@pytest.mark.parametrize("label", ["{} Total", "Subtotal", "Total", "Summe {}", "小计"])
@pytest.mark.parametrize("is_total_above", [False, True])
@pytest.mark.parametrize("has_grand_total", [False, True])
def test_subtotals_are_dropped_with_note(
    open_saved_table, read_columns, label, is_total_above, has_grand_total
):
    rows, data_rows = make_report(
        [4, 2, 1, 5], label, is_total_above=is_total_above, has_grand_total=has_grand_total
    )
    table = open_saved_table(format_csv(rows))
    assert read_columns(table)["a"] == get_column(data_rows, "a")
    notes = table.build_notes({})
    assert_message(notes[0], "total_rows_dropped", name=table.name)
    locations = notes[0].details["locations"]
    assert locations[0] == ("line 2" if is_total_above else "line 6")
    assert len(locations) == len(rows) - len(data_rows)
    assert not find_messages(notes, "total_label_unverified")


@pytest.mark.slow
@pytest.mark.parametrize("label", ["Total", "World", "All ages", "全国"])
@pytest.mark.parametrize("row_count", [5, 1_000, 30_000])
def test_total_in_first_row_is_dropped(open_saved_table, read_columns, label, row_count):
    rows, data_rows = make_report([row_count], label, is_total_above=True, has_grand_total=False)
    assert read_columns(open_saved_table(format_csv(rows)))["c"] == get_column(data_rows, "c")


@pytest.mark.slow
@pytest.mark.parametrize("group_sizes", [[7] * 3_000, [15_000, 15_000]])
@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_subtotals_are_dropped_when_label_column_is_not_read(
    open_saved_table, read_all_batches, group_sizes, encoding
):
    rows, data_rows = make_report(group_sizes, "{} 小计")
    table = open_saved_table(format_csv(rows).encode(encoding), encoding=encoding)
    _, batches = read_all_batches(table, {"a": "number"})
    values = np.concatenate([batch.numbers["a"] for batch in batches])
    assert values.tolist() == get_column(data_rows, "a")


def test_subtotal_with_decimal_commas_and_label_in_numeric_column(open_saved_table, read_columns):
    text = "year;a;b\n2020;1.000,5;2\n2021;2.000,5;3\nSubtotal;3.001,0;5\n2022;4,5;1\n2023;1,5;2\n"
    assert read_columns(open_saved_table(text))["year"] == [2020, 2021, 2022, 2023]


def test_workbook_fit_excludes_subtotals(tmp_path):
    rows, data_rows = make_report([6, 9, 4])
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate([HEADER, *rows]):
            sheet.write_row(row_index, 0, row)
    fit = sw.fit(tmp_path / "t.xlsx")
    design_matrix = np.array([[1, *row[1:3]] for row in data_rows])
    expected = np.linalg.lstsq(design_matrix, get_column(data_rows, "c"))[0]
    assert get_intercept_and_coefficients(fit) == pytest.approx(expected)


@pytest.mark.slow
@given(st.integers(0, 10**6), st.integers(0, 18), st.sampled_from(["Total", "Total Recall"]))
def test_data_row_with_total_label_is_retained(tmp_path_factory, seed, row_index, label):
    _, data_rows = make_report([20], seed=seed)
    data_rows[row_index][0] = label
    path = tmp_path_factory.getbasetemp() / "named.csv"
    path.write_text(format_csv(data_rows))
    assert open_table(path).row_count == 20


def test_last_row_of_long_table_is_dropped_only_if_it_holds_sums(open_saved_table):
    _, data_rows = make_report([3_000])

    def count_rows(total_values):
        return open_saved_table(format_csv([*data_rows, ["Total", *total_values]])).row_count

    assert count_rows([21.5, 88.0, 25.5]) == 3_001
    assert count_rows([-900.5, 700.0, 25.5]) == 3_001
    assert count_rows(sum_columns(data_rows)) == 3_000
