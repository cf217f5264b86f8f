"""Reading workbooks, Parquet, standard input and multiple files."""

import io
import pickle
import zipfile
from datetime import date

import polars as pl
import pytest
import xlsxwriter
from support import raises_error

from slopewise.errors import DataError
from slopewise.io.opening import open_table
from slopewise.options import ReadOptions


@pytest.fixture
def write_workbook(tmp_path):
    """Return a function that saves sheets, each a dict of rows by start cell, as an xlsx file."""

    def write_sheets(**sheets):
        path = tmp_path / "book.xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as workbook:
            for title, rows in sheets.items():
                sheet = workbook.add_worksheet(title)
                for start_cell, cells in rows.items():
                    sheet.write_row(start_cell, cells)
        return path

    return write_sheets


def test_workbook_reader_skips_title_blank_and_total_rows(write_workbook, read_columns):
    sheet = {
        "A2": ["Measurements"],
        "B4": ["day", "size", "sold", "note", "price"],
        "B5": [date(1970, 1, 2), 1.23456789012345e-12, True, "007", "1,5"],
        "B6": [date(1970, 1, 3), 1.234, False, "x", "2,5"],
        "B8": [date(1970, 1, 4), "n/a", True, "y", 3],
        "B9": ["Total", 1.234, None, None, 7],
    }
    table = open_table(write_workbook(About={"A1": ["Read me"]}, Data=sheet))
    assert read_columns(table) == {
        "day": [1, 2, 3],
        "size": [1.23456789012345e-12, 1.234, None],
        "sold": ["True", "False", "True"],
        "note": ["007", "x", "y"],
        "price": [1.5, 2.5, 3],
    }
    locations = [table.describe_location(number) for number in table.read_head({}).row_numbers]
    assert locations == ["row 5", "row 6", "row 8"]
    assert table.read_description.startswith("sheet 'Data' of 2, header on row 4")


def test_workbook_reader_infers_notation_of_text_cells(write_workbook, read_columns):
    path = write_workbook(Data={"A1": ["a", "b"], "A2": ["1.234", "1,5"], "A3": ["1.650", 2]})
    assert read_columns(open_table(path)) == {"a": [1234, 1650], "b": [1.5, 2]}


def test_sheet_option_selects_by_name_or_number(write_workbook, read_columns):
    path = write_workbook(One={"A1": ["a"], "A2": [1]}, Two={"A1": ["a"], "A2": [2]}, Bare={})
    for sheet in ("two", "2", 2):
        assert read_columns(open_table(path, ReadOptions(sheet=sheet))) == {"a": [2]}
    with raises_error("sheet_not_found", DataError, sheet="Twoo", suggestion="Two"):
        open_table(path, ReadOptions(sheet="Twoo"))
    with raises_error("empty_table", DataError):
        open_table(path, ReadOptions(sheet="Bare"))


def write_opendocument(path, repeats):
    """Write a sheet whose row, and that row's second cell, are each repeated `repeats` times."""
    cell = '<table:table-cell office:value-type="float" office:value="{}" {}/>'
    cells = cell.format(1, "") + cell.format(0.125, f'table:number-columns-repeated="{repeats}"')
    row = f'<table:table-row table:number-rows-repeated="{repeats}">{cells}</table:table-row>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{row}</table:table>')
    return path


def test_opendocument_reader_expands_and_limits_repeated_cells(tmp_path, read_columns):
    table = open_table(write_opendocument(tmp_path / "book.ods", 2))
    assert read_columns(table) == {"x1": [1, 1], "x2": [0.125] * 2, "x3": [0.125] * 2}
    with raises_error("sheet_too_large", DataError):
        open_table(write_opendocument(tmp_path / "book.ods", 9000))


@pytest.mark.slow
def test_workbook_reader_rejects_oversized_files(write_workbook, set_thresholds):
    path = write_workbook(Data={"A1": ["a"], "A2": [1], "XFD1048576": [1]})
    with raises_error("sheet_too_large", DataError):
        open_table(path)
    set_thresholds(max_unpacked_bytes=1000)
    with raises_error("workbook_too_large", DataError):
        open_table(path)


@pytest.mark.parametrize(
    ("signature", "code"),
    [
        (b"PK\x03\x04", "damaged_file"),
        (b"\xd0\xcf\x11\xe0", "damaged_file"),
        (b"PAR1", "unreadable_file"),
    ],
)
def test_open_table_rejects_corrupt_files(open_saved_table, signature, code):
    with raises_error(code, DataError):
        open_saved_table(signature + bytes(600))


def test_parquet_partitions_are_picklable_and_complete(tmp_path, set_thresholds):
    set_thresholds(batch_cells=1)
    pl.DataFrame({"n": range(1, 50_001), "k": "x"}).write_parquet(path := tmp_path / "[1].parquet")
    table = open_table(path)
    partitions = pickle.loads(pickle.dumps(table.list_partitions({"n": "number"})))
    batches = [batch for read_partition in partitions for batch in read_partition()]
    assert len(partitions) > 1
    assert sum(map(len, batches)) == table.row_count == 50_000
    assert all(list(batch.row_numbers) == batch.numbers["n"].tolist() for batch in batches)


@pytest.mark.slow
@pytest.mark.parametrize("row_group_size", [700, 2_048, 5_000])
def test_wide_parquet_reads_all_rows_for_any_row_group_size(
    tmp_path, set_thresholds, row_group_size
):
    set_thresholds(batch_cells=1)
    frame = pl.DataFrame({"k": "x"} | {f"n{index}": range(1, 40_001) for index in range(14)})
    frame.write_parquet(path := tmp_path / "t.parquet", row_group_size=row_group_size)
    batches = list(open_table(path).iter_batches(dict.fromkeys(frame.columns[1:], "number")))
    assert [n for batch in batches for n in batch.numbers["n3"]] == list(range(1, 40_001))
    assert all(list(batch.row_numbers) == batch.numbers["n0"].tolist() for batch in batches)


def test_declared_levels_survive_parquet_and_arrow(tmp_path):
    pandas = pytest.importorskip("pandas")
    arrow = pytest.importorskip("pyarrow")
    levels = ("low", "mid", "high")
    cells = ["mid", "high", "low"]
    frame = pandas.DataFrame({"n": [1, 2, 3], "k": pandas.Categorical(cells, levels, True)})
    frame.to_parquet(path := tmp_path / "pandas.parquet")
    for source in (path, arrow.table(frame).replace_schema_metadata()):
        assert open_table(source).find_column("k").levels == levels
    pl.DataFrame({"k": pl.Series(cells, dtype=pl.Categorical)}).write_parquet(path)
    assert not open_table(path).find_column("k").levels


def test_parquet_reader_reports_corrupt_pages(open_saved_table, read_columns):
    frame = pl.DataFrame({"x": [n / 7 for n in range(2000)], "y": 0.5})
    frame.write_parquet(file := io.BytesIO(), compression="uncompressed")
    data = file.getvalue()
    with raises_error("damaged_file", DataError) as error:
        read_columns(open_saved_table(data[:30] + bytes(9000) + data[9030:]))
    assert "Panic" not in str(error.value)


@pytest.mark.parametrize("rows_per_city", [2, 12_000])
def test_hive_directories_become_columns(tmp_path, read_columns, rows_per_city):
    cities = ["New York"] * rows_per_city + [None] * rows_per_city + ["Oslo"] * rows_per_city
    frame = pl.DataFrame({"n": range(3 * rows_per_city), "city": cities})
    root = tmp_path / "run=7"
    for (city,), city_rows in frame.group_by("city"):
        name = {"New York": "New%20York", None: "__HIVE_DEFAULT_PARTITION__"}.get(city, city)
        directory = root / f"year={2000 + len(name)}" / f"city={name}"
        directory.mkdir(parents=True)
        city_rows.select("n").write_parquet(directory / "part.parquet")
    for source in (root, str(root / "*" / "*" / "*.parquet")):
        table = open_table(source)
        actual = pl.DataFrame(read_columns(table)).sort("n")
        assert actual["city"].to_list() == cities
        assert actual["year"].unique(maintain_order=True).to_list() == [2010, 2026, 2004]
    first_row = next(table.iter_batches({}, cells=True)).source_frame.row(0)
    assert first_row == ("2004", "Oslo", 2 * rows_per_city)
    assert sum(map(len, table.iter_batches({"year": "number"}))) == 3 * rows_per_city


def test_open_table_reads_zipped_csv(tmp_path, read_columns):
    with zipfile.ZipFile(path := tmp_path / "table.zip", "w") as archive:
        archive.writestr("table.csv", "a,b\n1,2")
    assert read_columns(open_table(path)) == {"a": [1], "b": [2]}


def test_standard_input_can_be_replayed(monkeypatch, read_columns):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a,b\n1,2\n")))
    table = open_table("-")
    assert table.name == "standard input"
    unpickled = pickle.loads(pickle.dumps(table))
    assert read_columns(table) == read_columns(unpickled) == {"a": [1], "b": [2]}


def test_open_table_concatenates_files_in_natural_order(tmp_path, read_columns):
    (tmp_path / "part2.csv").write_text("a,b\n1,x\n")
    (tmp_path / "part10.csv").write_text("b;a\n\ny;2\n")
    pl.DataFrame({"a": [3.0], "b": ["z"]}).write_parquet(tmp_path / "part11.parquet")
    (tmp_path / "README.txt").write_text("Three parts.")
    for source in (tmp_path, str(tmp_path / "part*")):
        table = open_table(source)
        assert read_columns(table) == {"a": [1, 2, 3], "b": ["x", "y", "z"]}
    location = table.describe_location(table.read_head({}).row_numbers[1])
    assert location == f"line 3 of {tmp_path / 'part10.csv'}"
    (batch,) = table.iter_batches({}, cells=True)
    assert batch.source_frame.rows() == [("1", "x"), ("2", "y"), ("3.0", "z")]


def test_open_table_rejects_files_with_different_columns(tmp_path):
    (tmp_path / "one.csv").write_text("a,b\n1,2\n")
    (tmp_path / "two.csv").write_text("a,c\n1,2\n")
    with raises_error("column_mismatch", DataError, names=["b", "c"]):
        open_table([tmp_path / "one.csv", tmp_path / "two.csv"])


def test_find_files_prefers_literal_path_and_suggests_similar_name(tmp_path, read_columns):
    (tmp_path / "a[1].csv").write_text("a\n1\n")
    (tmp_path / "a1.csv").write_text("a\n2\n")
    assert read_columns(open_table(tmp_path / "a[1].csv")) == {"a": [1]}
    with raises_error("file_not_found", DataError, suggestion="a1.csv"):
        open_table(tmp_path / "a2.csv")
