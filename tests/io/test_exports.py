"""One table in the export formats of spreadsheets, databases and statistics offices."""

import datetime

import numpy as np
import pytest
import xlsxwriter
from pytest import approx
from support import assert_message, find_messages, get_intercept_and_coefficients, raises_error

import slopewise as sw

RNG = np.random.default_rng(1)
X, Z = RNG.uniform(1, 50, (2, 30)).round(2)
Y = (30 + 2 * X - 0.3 * Z + RNG.normal(0, 2, 30)).round(2)
TABLE = np.column_stack([X, Z, Y])


def format_rows(template="{x},{z},{y}", decimal="."):
    """Format each row of `TABLE` with `template`, in which `n` is the row index."""
    text = "".join(
        template.format(n=index, x=x, z=z, y=y) + "\n"
        for index, (x, z, y) in enumerate(TABLE.tolist())
    )
    return text.replace(".", decimal)


def format_footer(**statistics):
    """Format one row for each of `statistics`, which maps a label to a NumPy reduction."""
    rows = ([label, *reduce(TABLE, axis=0).round(2)] for label, reduce in statistics.items())
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


LABELED_CSV = "name,x,z,y\n" + format_rows("S{n},{x},{z},{y}")
EXPORTS = {
    "statistics": LABELED_CSV + format_footer(Mean=np.mean, SD=np.std, Range=np.ptp),
    "extremes first": LABELED_CSV + format_footer(Min=np.min, Max=np.max, Average=np.mean),
    "extremes alone": LABELED_CSV + format_footer(Min=np.min, Max=np.max),
    "unlabeled statistics": LABELED_CSV + "\n" + format_footer(**{"": np.mean, " ": np.std}),
    "sum with unknown label": LABELED_CSV + format_footer(Yhteensä=np.sum),
    "unlabeled sum": "x,z,y\n" + format_rows() + format_footer(**{"": np.sum})[1:],
    "numbered columns": LABELED_CSV.replace("\n", "\n(1),(2),(3),(4)\n", 1),
    "numbered columns without parentheses": LABELED_CSV.replace("\n", "\n1,2,3,4\n", 1),
    "grouped header": "name,Inputs,,y\n,x,z,\n" + format_rows("S{n},{x},{z},{y}"),
    "concatenated files": "x,z,y\n" + format_rows().replace("\n", "\nx,z,y\n", 2),
    "comments": "x,z,y\n#first run\n" + format_rows(),
    "resaved in quotes": '"x,z,y"\n' + format_rows('"{x},{z},""{y}"""'),
    "resaved with semicolons": "x,z,y;;\r\n" + format_rows("{x},{z},{y};;\r"),
    "spaces and decimal commas": "x z y\n" + format_rows("{x} {z} {y}", decimal=","),
    "names with spaces": "Row no   x   z   y\n" + format_rows("{n}   {x}   {z}   {y}"),
    "units for some columns": "n x z y\n kg m\n" + format_rows("{n} {x} {z} {y}"),
    "sqlcmd": "x z y\n-- -- ---\n"
    + format_rows("{x} {z} {y}")
    + "\n(30 rows affected)\n\nTime: 1 s\n",
    "sqlplus": "x z y\n" + format_rows("{x} {z} {y}") + "\n30 rows selected.\n",
    "footnotes": LABELED_CSV + '\nFootnotes:\n1,"Revised, twice."\n2,Estimated.\n',
}


def assert_reference_fit(path, **options):
    """Assert that the file at `path` gives the least-squares fit of exactly the rows of `TABLE`."""
    fit = sw.fit(path, "y", features=["x", "z"], **options)
    expected = np.linalg.lstsq(np.column_stack([np.ones(30), X, Z]), Y)[0]
    assert get_intercept_and_coefficients(fit) == approx(expected)
    assert fit.rows_used == 30


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTS)
def test_export_format_gives_reference_fit(path, name):
    path.write_bytes(EXPORTS[name].encode())
    assert_reference_fit(path)


def test_unlabeled_sum_after_long_table_is_dropped(path):
    total = ",".join(map(str, 200 * TABLE.sum(axis=0)))
    path.write_text("x,z,y\n" + format_rows() * 200 + total)
    assert sw.fit(path).rows_used == 6_000


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n" + "".join(f"{2**n},{2 ** (n + 1)}\n" for n in range(14)),
        "k,x,y\n" + "".join(f"{k},{n + 20},{n * n + 90}\n" for n, k in enumerate("ABCDEFGHIJKL"))
        + "SD,60,500\nSE,70,900\n",
        "x,z,y\n1,2,3\n" + "".join(f"{n},{n * n % 7},{n % 5}\n" for n in range(13)),
    ],
    ids=["doubling", "countries", "one two three"],
)  # fmt: skip
def test_rows_resembling_statistics_or_column_numbers_are_retained(path, content):
    path.write_text(content)
    assert sw.fit(path, features="x").rows_used == 14


@pytest.mark.parametrize("header", ["k,2019,2020", "k,1,2,Total"])
def test_numeric_column_names_are_detected(open_saved_table, header):
    rows = [[1380, 1735, 7], [1460, 2145, 8], [860, 1410, 9], [1750, 2090, 3]]
    value_count = header.count(",")
    fraction = ".5" if "Total" in header else ""
    lines = [
        ",".join([f"C{index}", *(f"{value}{fraction}" for value in row[:value_count])])
        for index, row in enumerate(rows)
    ]
    table = open_saved_table("\n".join([header, *lines]))
    assert [column.name for column in table.columns] == header.split(",")


def test_missing_code_is_reported_and_masked_by_na_option(path):
    path.write_text("x,z,y\n" + format_rows() + "-999,3,4\n5,6,-999.0\n")
    findings = sw.fit(path).assessment.findings
    for finding, name in zip(findings[:2], "xy", strict=True):
        assert finding.kind == "missing_code"
        assert (finding.text.details["name"], finding.text.details["value"]) == (name, -999)
    assert_reference_fit(path, na=-999)

    # Arrays have no `na` option, so the remedy is NaN.
    finding = sw.fit(np.append(X, -999), np.append(Y, 0)).assessment.findings[0]
    assert finding.kind == "missing_code"
    assert "NaN" in finding.text and "na=" not in finding.text

    path.write_text("x,y\n" + "".join(f"{n},{n % 7}\n" for n in range(100)))
    assert not any("na=" in note for note in sw.fit(path).notes)


def test_assumed_thousands_point_has_note_and_can_be_overridden(path):
    path.write_text("lat;area;y\n48.137;50,5;3\n48.201;61,2;5\n48.355;72,8;4\n48.412;70,1;9\n")
    fit = sw.fit(path)
    (note,) = find_messages(fit.notes, "thousands_point_assumed")
    assert note.details["names"] == ["lat"]
    expected = fit.coefficients | {"lat": 1e3 * fit.coefficients["lat"]}
    assert sw.fit(path, decimal=".").coefficients == approx(expected)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"Trial,Alice,Lab B\nx,z,y\n1,2,3\n4,5,7\n", "`skip_rows=1`"),
        ("Powierzchnia mieszkań;Cena złotych\n1;2\n3;5\n".encode("cp1250"), "`encoding`"),
    ],
)
def test_column_not_found_error_suggests_read_option(open_saved_table, content, advice):
    with raises_error("column_not_found", sw.DataError) as raised:
        open_saved_table(content).find_column("y")
    assert advice in str(raised.value)


def test_workbook_durations_are_read_in_days(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        duration_format = workbook.add_format({"num_format": "[h]:mm:ss"})
        sheet.write_row(0, 0, ["t", "y"])
        for index in range(12):
            sheet.write_datetime(
                index + 1, 0, datetime.timedelta(seconds=20_005.5 * index), duration_format
            )
            sheet.write(index + 1, 1, 20_005.5 * index)
    fit = sw.fit(tmp_path / "t.xlsx")
    assert fit.coefficients == approx({"t": 86_400})
    assert fit.predict(t="12:00:00") == approx([43_200])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("0,1\n3.5,4.5\n0,1\n5.5,6.5\n0,1\n", [3.5, 0, 5.5, 0]),
        (",0,1\n0,0,1\n1,3,4\n2,0,1\n", [0, 1, 2]),
        ("dose,y\n3.125,1\n1.563,2\n100,3\n200,4\n", [3.125, 1.563, 100, 200]),
        ('"1,5"\n"2,5"\n"3,5"\n', [1.5, 2.5, 3.5]),
        ("1950,2000\n1200,2900\n1700,1100\n2400,1000\n", [1950, 1200, 1700, 2400]),
        ("x,y,k\n1,1,Poor\n9,9,Good\n5,5,Average\n2,1,Poor\n8,9,Good\n", [1, 9, 5, 2, 8]),
        ("x,k,y\n9,World War Z,3\n4,Up,2\n5,Jaws,7\n", [9, 4, 5]),
    ],
)
def test_data_rows_resembling_headers_or_totals_are_retained(
    open_saved_table, read_columns, content, expected
):
    first_column, *_ = read_columns(open_saved_table(content)).values()
    assert first_column[-len(expected) :] == expected


def test_compact_dates_with_late_invalid_date_are_numbers(path):
    days = [20190101 + n % 28 for n in range(30_000)]
    path.write_text("x,y\n" + "".join(f"{x},{2 * x}\n" for x in [*days, 20190145]))
    assert sw.fit(path).coefficients == approx({"x": 2})


@pytest.mark.slow
@pytest.mark.parametrize("column_types", [{"面积": "number"}, {"地区": "text"}, {"2020": "number"}])
def test_dropped_rows_do_not_depend_on_projection(open_saved_table, read_all_batches, column_types):
    header = "地区,面积,2020\n"
    body = "".join(f"区{n},{n + 1},{n}.5\n" for n in range(30_000))
    text = header + "全国,900030000,900000000\n" + body + header + body
    table = open_saved_table(text.encode("gbk"), encoding="gbk")
    table, batches = read_all_batches(table, column_types)
    assert sum(map(len, batches)) == 60_000
    repeated_header_note, total_note = table.build_notes({})
    assert "line 30,003." in repeated_header_note
    assert_message(total_note, "total_rows_dropped", locations=["line 2"])
