"""Files under one header share a detected layout, and each is still read as it is alone."""

import pytest
from support import find_messages, raises_error

import slopewise as sw
from slopewise.io.opening import open_table
from slopewise.io.readers import grid

HEADER = "k;x;y\n"
ROWS = "a;1,5;10\nb;2,5;21\nc;4,5;39\nd;3,5;33\ne;7,5;70\n"
LATER_FILES = {
    "plain": HEADER + ROWS,
    "decimal points": HEADER + ROWS.replace(",", "."),
    "no final line feed": HEADER + ROWS.rstrip(),
    "padded": HEADER + ROWS.replace(";", "; "),
    "missing value": HEADER + ROWS + "f;;5\ng;NA;6\n",
    "quoted line feed": HEADER + ROWS + '"f;1;2\ng";1;2\n',
    "units": HEADER + "name;m;kg\n" + ROWS,
    "title": "Sales\n\n" + HEADER + ROWS,
    "total": HEADER + ROWS + "Total;19,5;173\n",
    "padded footnote": HEADER + ROWS + "Source: a survey;;\n",
    "late footnote": HEADER + ROWS * 60 + "\nSource: a survey\n",
    "repeated header": (HEADER + ROWS) * 2,
    "no rows": HEADER,
}


@pytest.fixture
def write_files(tmp_path):
    """Return a function that writes each of its arguments to a file, and returns their paths."""

    def write(*contents, encoding="utf-8"):
        paths = [tmp_path / f"{index}.csv" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode(encoding))
        return paths

    return write


@pytest.mark.slow
@pytest.mark.parametrize("content", LATER_FILES.values(), ids=LATER_FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_later_file_is_read_as_it_is_alone(write_files, read_columns, content, encoding):
    paths = write_files(HEADER + ROWS, content, HEADER + ROWS, encoding=encoding)
    tables = [read_columns(open_table(path)) for path in paths if path.stat().st_size > 20]
    expected = {name: [value for table in tables for value in table[name]] for name in "kxy"}
    assert repr(read_columns(open_table(paths))) == repr(expected)


def test_layout_of_plain_files_is_detected_once(write_files, monkeypatch):
    calls = []
    detect_layout = grid.detect_layout
    monkeypatch.setattr(
        grid, "detect_layout", lambda *arguments: calls.append(1) or detect_layout(*arguments)
    )
    assert sw.fit(write_files(*[HEADER + ROWS] * 5), features="x").rows_used == 25
    assert len(calls) == 1


def test_notes_name_only_their_own_file(write_files):
    paths = write_files(LATER_FILES["padded footnote"], HEADER + ROWS, LATER_FILES["total"])
    notes = sw.fit(paths, features="x").notes
    for code, path in ("footer_dropped", paths[0]), ("total_rows_dropped", paths[2]):
        assert [note.details["name"] for note in find_messages(notes, code)] == [str(path)]


def test_second_table_in_later_file_raises_data_error(write_files):
    paths = write_files(HEADER + ROWS, HEADER + ROWS + "Yearly figures;;\n" + HEADER + ROWS)
    with raises_error("second_table", sw.DataError, name=str(paths[1])):
        sw.fit(paths, features="x")
