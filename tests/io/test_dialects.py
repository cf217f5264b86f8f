"""Tables written in random dialects round-trip, and corrupted ones raise only `DataError`."""

import csv
import gzip
import io
import random
from contextlib import suppress
from datetime import date, timedelta

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from slopewise.errors import DataError
from slopewise.io.csv.dialect import sniff_dialect

pytestmark = pytest.mark.usefixtures("tiny_blocks")

NAMES = ["area", "Price (k$)", "größe", "面积", "rate, net", "x 2", "%"]
WORDS = ["Oslo", "New York", "Rio, RJ", 'the "Big" one', "a;b", "two\nlines", "Zürich", "北京"]
TITLES = ["Quarterly figures", "Sales by region", "Table 1"]
SEEDED_SETTINGS = settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def make_random_column(kind, row_count, decimal, rng):
    """Return `row_count` random values of `kind`, and their cells in one random format."""
    if kind == "text":
        words = rng.choices(WORDS, k=row_count)
        return words, list(words)
    if kind == "date":
        days = [rng.randrange(20_000) for _ in range(row_count)]
        date_format = rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y"])
        return days, [(date(1970, 1, 1) + timedelta(day)).strftime(date_format) for day in days]
    values = [round(rng.uniform(-9000, 9000), 2) for _ in range(row_count)]
    template = rng.choice(["{}", "{:.2f}", "{:,.2f}", "{:.5e}", "{:.2f}%", "{:,.2f} €"])
    translation = str.maketrans(".,", ",." if decimal == "," else ".,")
    return values, [template.format(value).translate(translation) for value in values]


@st.composite
def generate_saved_tables(draw):
    """Draw a table's columns, and its bytes in a random dialect, encoding and compression."""
    rng = random.Random(draw(st.integers(0, 2**32)))
    kind_lists = st.lists(st.sampled_from(["number", "text", "date"]), min_size=1, max_size=5)
    kinds = ["number", *draw(kind_lists)]
    rng.shuffle(kinds)
    row_count = draw(st.sampled_from([1, 3, 20, 250]))
    decimal = draw(st.sampled_from(".,"))
    has_header = draw(st.booleans())
    missing_token = draw(st.sampled_from(["", "NA", "?", "#N/A"]))
    names = rng.sample(NAMES, len(kinds))
    columns, cell_columns = {}, []
    for column_index, kind in enumerate(kinds):
        values, cells = make_random_column(kind, row_count, decimal, rng)
        if column_index > 0:
            for row_index in rng.sample(range(1, row_count), row_count // 10):
                values[row_index] = None
                cells[row_index] = missing_token
        columns[names[column_index] if has_header else f"x{column_index + 1}"] = values
        cell_columns.append(cells)

    newline = draw(st.sampled_from(["\n", "\r\n"]))
    buffer = io.StringIO(newline="")
    buffer.write(draw(st.sampled_from(["", "", rng.choice(TITLES) + newline * 2])))
    writer = csv.writer(
        buffer,
        delimiter=draw(st.sampled_from(",;\t|")),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator=newline,
    )
    if has_header:
        writer.writerow(names)
    writer.writerows(zip(*cell_columns, strict=True))
    buffer.write(draw(st.sampled_from(["", newline, newline + "Source: our own survey"])))
    data = buffer.getvalue().encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    return columns, gzip.compress(data, mtime=0) if draw(st.booleans()) else data


@pytest.mark.slow
@SEEDED_SETTINGS
@given(generate_saved_tables())
@example(({"x1": [-8271.28], "x2": [-253.3]}, b"Quarterly figures\n\n-8271.28%\t-253.30\n"))
def test_random_dialect_round_trips(open_saved_table, read_columns, saved_table):
    expected, data = saved_table
    assert read_columns(open_saved_table(data)) == expected


@pytest.mark.parametrize(
    "title", [*TITLES, "Sales, by region", "Sales; 2024", "North | South", "Sales 2024\n\nIn euros"]
)
@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize("row_count", [1, 3])
def test_title_does_not_change_sniffed_separator(title, separator, row_count):
    data = f"{title}\n\n" + f"1.5{separator}2\n" * row_count
    assert sniff_dialect(data.encode(), 200).separator == separator


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Table 1\n\narea\n1\n2\n", {"area": [1, 2]}),
        ("area price\n1\t2\n3\t4\n", {"area": [1, 3], "price": [2, 4]}),
        ("area price\n\n1 2\n3 4\n", {"area": [1, 3], "price": [2, 4]}),
        ("floor area  price\n\n1  2\n3  4\n", {"floor area": [1, 3], "price": [2, 4]}),
        (
            "city, area\nOslo, 2\nRome, 3\nBern, 4\n\n2016;2017\n",
            {"city": ["Oslo", "Rome", "Bern"], "area": [2, 3, 4]},
        ),
    ],
)
def test_header_and_rows_are_not_mistaken_for_title(open_saved_table, read_columns, text, expected):
    assert read_columns(open_saved_table(text)) == expected


@pytest.mark.slow
@SEEDED_SETTINGS
@given(generate_saved_tables(), st.integers(0, 2**32))
def test_corrupted_file_gives_equal_length_columns_or_data_error(
    open_saved_table, read_columns, saved_table, seed
):
    rng = random.Random(seed)
    data = bytearray(saved_table[1])
    for _ in range(rng.randint(1, 6)):
        start = rng.randrange(min(len(data), rng.choice([40, len(data)])) + 1)
        replacement = bytes(rng.choices(b'",;\t \n\r\0\xff\xe4#-.1e', k=rng.randint(0, 3)))
        data[start : start + rng.choice([0, 1, 30, len(data)])] = replacement
    with suppress(DataError):
        columns = read_columns(open_saved_table(bytes(data)))
        assert len({len(values) for values in columns.values()}) == 1
