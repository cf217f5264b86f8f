"""Every file under a directory or pattern is read exactly once, or named in a note."""

import gzip
import io
import os
import tempfile
import zipfile
from compression import zstd
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support import find_messages, raises_error, run_cli

import slopewise as sw
from slopewise.io.opening import open_table

ROWS_PER_FILE = 6
SKIP_CODES = ("files_skipped", "other_formats_skipped", "repeated_files_skipped")


def make_rows(index):
    x = np.arange(ROWS_PER_FILE) + 10.0 * index
    return pl.DataFrame({"x": x, "y": 2 * x + np.sin(x) + index**2})


def write_tables(root, *names):
    """Write different rows under each of `names`, in the format of its suffix. Return them all."""
    frames = [make_rows(index) for index in range(len(names))]
    for name, frame in zip(names, frames, strict=True):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = frame.write_csv().encode()
        match path.suffix:
            case ".zip":
                with zipfile.ZipFile(path, "w") as archive:
                    archive.writestr("rows.csv", text)
            case ".xlsx":
                with xlsxwriter.Workbook(path) as workbook:
                    frame.write_excel(workbook)
            case ".parquet":
                frame.write_parquet(path)
            case ".jsonl":
                frame.write_ndjson(path)
            case suffix:
                compress = {".gz": gzip.compress, ".zst": zstd.compress}.get(suffix, bytes)
                path.write_bytes(compress(text))
    return pl.concat(frames)


def list_skipped_names(notes, code):
    return [
        Path(name).name for note in find_messages(notes, code) for name in note.details["names"]
    ]


@pytest.mark.parametrize(
    "names",
    [
        ("2024.csv", "old/2023.csv", "old/2022.csv"),
        ("city=Oslo/p.csv", "sample.csv"),
        ("_year=2023/p.csv", "_year=2024/p.csv"),
        ("licence-fees.csv", "license.csv", "readme_counts.csv", "rents.csv"),
        ("feb.csv.zip", "jan.csv"),
        ("a.csv.zst", "b.CSV", "c.csv.gz", "d.jsonl", "e.parquet", "f.xlsx"),
        ("t.2023.csv", "t.2024.csv"),
        ("feb.zip", "jan.zip"),
    ],
    ids=" ".join,
)
def test_directory_reads_every_table(tmp_path, names):
    rows = write_tables(tmp_path, *names)
    fit = sw.fit(tmp_path, "y", features="x")
    assert fit.rows_used == rows.height
    assert fit.coefficients["x"] == approx(np.polyfit(rows["x"], rows["y"], 1)[0])
    assert not any(find_messages(fit.notes, code) for code in SKIP_CODES)


def test_file_outside_partitions_has_missing_partition_value(tmp_path, read_columns):
    write_tables(tmp_path, "a.csv", "city=Oslo/p.csv")
    assert read_columns(open_table(tmp_path))["city"] == [None] * 6 + ["Oslo"] * 6


def test_skipped_files_are_named_by_every_entry_point(tmp_path):
    data = tmp_path / "data"
    rows = write_tables(data, "a.csv", "b.csv")
    skipped = ["README.txt", "_draft.csv", "meta.json", "~$a.xlsx", ".git", "plot.png"]
    write_tables(data, *(".git/c.csv" if name == ".git" else name for name in skipped))
    fit = sw.fit(data, save=tmp_path / "m.json")
    assert fit.rows_used == rows.height
    assert list_skipped_names(fit.notes, "files_skipped") == skipped
    assert list_skipped_names(sw.fit(rows, test=data).notes, "files_skipped") == skipped
    for method in fit.predict, fit.score:
        with pytest.warns(sw.SlopewiseWarning, match="meta.json"):
            method(data)
    assert "meta.json" in run_cli("fit", data).stdout
    assert "meta.json" in run_cli("compare", data, "y ~ x", "y ~ x^2").stdout
    assert "meta.json" in run_cli("predict", tmp_path / "m.json", data).stderr


def test_note_names_every_skipped_table_however_many(tmp_path):
    hidden_names = [f"_{index}.csv" for index in range(30)]
    write_tables(tmp_path, "a.csv", *hidden_names, *(f".{index}.crc" for index in range(99)))
    (note,) = open_table(tmp_path).file_notes
    assert all(name in note for name in hidden_names)
    assert len(note.details["names"]) == 129


def test_overlapping_arguments_read_each_file_once(tmp_path):
    rows = write_tables(tmp_path, "a.csv", "b.csv")
    fit = sw.fit([tmp_path, str(tmp_path / "*.csv"), tmp_path / ".." / tmp_path.name / "a.csv"])
    assert fit.rows_used == rows.height
    assert {*list_skipped_names(fit.notes, "repeated_files_skipped")} == {"a.csv", "b.csv"}


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_links_are_followed_once(tmp_path):
    rows = write_tables(tmp_path, "data/a.csv", "elsewhere/b.csv")
    (tmp_path / "data" / "latest.csv").symlink_to("a.csv")
    (tmp_path / "data" / "loop").symlink_to(".")
    (tmp_path / "data" / "more").symlink_to("../elsewhere")
    fit = sw.fit(tmp_path / "data")
    assert fit.rows_used == rows.height
    assert list_skipped_names(fit.notes, "repeated_files_skipped") == ["latest.csv", "loop"]
    (tmp_path / "data" / "broken.csv").symlink_to("absent.csv")
    with raises_error("unreadable_file", name=str(tmp_path / "data" / "broken.csv")):
        sw.fit(tmp_path / "data")


def test_lock_file_is_skipped_whoever_expands_the_pattern(tmp_path):
    rows = write_tables(tmp_path, "a.xlsx", "b.xlsx")
    (tmp_path / "~$a.xlsx").write_bytes(b"\x05owner" + bytes(159))
    for source in tmp_path, str(tmp_path / "*.xlsx"), sorted(tmp_path.iterdir()):
        fit = sw.fit(source)
        assert fit.rows_used == rows.height
        assert list_skipped_names(fit.notes, "files_skipped") == ["~$a.xlsx"]
    with raises_error("no_files"):
        sw.fit(tmp_path / "~$a.xlsx")


def test_second_format_of_a_file_is_read_only_if_named(tmp_path):
    write_tables(tmp_path, "a.csv", "a.csv.zip", "a.xlsx")
    fit = sw.fit(tmp_path)
    assert fit.rows_used == ROWS_PER_FILE
    assert list_skipped_names(fit.notes, "other_formats_skipped") == ["a.csv.zip", "a.xlsx"]
    fit = sw.fit([tmp_path, tmp_path / "a.xlsx"])
    assert fit.rows_used == 2 * ROWS_PER_FILE
    assert list_skipped_names(fit.notes, "other_formats_skipped") == ["a.csv.zip"]


@pytest.mark.parametrize("pattern", ["*", "**", "**/*"])
def test_pattern_reads_matched_directories_and_any_suffix(tmp_path, pattern):
    rows = write_tables(tmp_path, "part-0", "old/a.csv", "old/older/b.csv")
    table = open_table(str(tmp_path / pattern))
    assert (table.row_count, table.file_notes) == (rows.height, ())


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.sets(
        st.tuples(
            st.sampled_from(["", "old/", "old/older/", "k=1/", "_tmp/", ".cache/"]),
            st.sampled_from(["a", "b", "_c", ".d", "~$a", "README", "licence-fees"]),
            st.sampled_from([".csv", ".txt", ".csv.gz", ".csv.zst", ".zip", ".parquet", ".log"]),
        ).map("".join)
    )
)
def test_each_file_is_read_once_or_named(names):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        write_tables(root, "first.csv", *sorted(names))
        table = open_table(root)
        named = {Path(name) for note in table.file_notes for name in note.details["names"]}
        for path in (root / name for name in names):
            assert table.paths.count(path) + bool(named & {path, *path.parents}) == 1
        assert table.row_count == ROWS_PER_FILE * len(table.paths)


@pytest.mark.parametrize("prefix", [b"", b"\x50\x2a\x4d\x18\x04\0\0\0size"], ids=["zstd", "pzstd"])
def test_zstandard_frames_are_concatenated(tiny_blocks, prefix):
    text = pl.concat(map(make_rows, range(99))).write_csv().encode()
    content = prefix + zstd.compress(text[:999]) + prefix + zstd.compress(text[999:])
    expected = sw.fit(io.BytesIO(text))
    fit = sw.fit(io.BytesIO(content))
    assert (fit.rows_used, fit.coefficients) == (594, approx(expected.coefficients))
