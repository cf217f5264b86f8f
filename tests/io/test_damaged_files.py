"""A damaged or unreadable file gives a short error with its cause, and never a crash."""

import errno
import io
import os
import zipfile
from compression import zstd
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import HOUSES_CSV, raises_error, run_cli

import slopewise as sw
from slopewise.io.readers.crash_probe import is_fatal_script

TEXT = HOUSES_CSV.read_bytes()


def write_to_bytes(write):
    write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"}", b" "),
        (b"'shape'", b"'shape "),
        (b"(4,), }" + b" " * 20, b"(" + b"9" * 21 + b",), }"),
        (b"'descr'", b"[1, 2] "),
        (b"a\0\0\0", b"a\0\0\x7f"),
    ],
    ids=["open brace", "open quote", "huge shape", "unhashable key", "invalid code point"],
)
def test_damaged_npy_is_refused(old, new):
    records = np.array([("a", 1.0)] * 4, [("g", "U1"), ("y", float)])
    content = write_to_bytes(lambda file: np.save(file, records))
    assert old in content
    with raises_error("unsupported_format") as raised:
        sw.fit(io.BytesIO(content.replace(old, new)))
    assert "damaged" in str(raised.value)


@pytest.mark.parametrize("method", [zipfile.ZIP_ZSTANDARD, zipfile.ZIP_LZMA, zipfile.ZIP_BZIP2])
def test_damaged_zip_is_refused(tmp_path, method):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w", method) as archive:
        archive.writestr("t.csv", TEXT)
    assert sw.fit(path).rows_used == sw.fit(HOUSES_CSV).rows_used
    content = path.read_bytes()
    path.write_bytes(content[:36] + bytes(40) + content[76:])
    with raises_error("corrupt_archive"):
        sw.fit(path)


def test_truncated_zstandard_file_is_refused():
    with raises_error("corrupt_archive"):
        sw.fit(io.BytesIO(zstd.compress(TEXT)[:-9]))


@pytest.mark.parametrize("method", ["stat", "open"])
def test_inaccessible_file_is_not_reported_as_absent(tmp_path, monkeypatch, method):
    (path := tmp_path / "secret.csv").write_bytes(TEXT)
    call_method = getattr(Path, method)

    def deny_access(self, *args, **kwargs):
        if self == path:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return call_method(self, *args, **kwargs)

    monkeypatch.setattr(Path, method, deny_access)
    for source in path, tmp_path, str(tmp_path / "*.csv"):
        with raises_error("unreadable_file", name=str(path), strerror="Permission denied"):
            sw.fit(source)
    assert run_cli("fit", HOUSES_CSV, path).error.code == "unreadable_file"


def test_pattern_does_not_pass_over_inaccessible_directory(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_bytes(TEXT)
    (directory := tmp_path / "secret").mkdir()
    scan_directory = os.scandir

    def deny_access(path):
        if Path(path) == directory:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", deny_access)
    for source in tmp_path, str(tmp_path / "**" / "*.csv"):
        with raises_error("unreadable_file", name=str(directory)):
            sw.fit(source)


def test_unreadable_workbook_advises_saving_it_again():
    with raises_error("damaged_file") as raised:
        sw.fit(io.BytesIO(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)))
    assert "save it again as .xlsx" in str(raised.value)


def test_undecodable_spss_label_does_not_crash_the_process(tmp_path):
    frame = pd.DataFrame({"g": ["é", "u"] * 4, "y": np.arange(8.0)})
    labels = {"g": {"é": "acute", "u": "plain"}}
    pyreadstat.write_sav(frame, path := tmp_path / "t.sav", variable_value_labels=labels)
    with raises_error("damaged_file"):
        sw.fit(path, encoding="ascii")


def test_crash_probe_tells_a_crash_from_an_exception():
    assert is_fatal_script("import os; os.abort()")
    assert not is_fatal_script("raise ValueError(sys.argv[1])", "text")


def test_damaged_feather_dictionary_is_refused():
    frame = pd.DataFrame({"g": pd.Categorical(["aaaa", "bbbb"] * 4), "y": np.arange(8.0)})
    content = write_to_bytes(lambda file: frame.to_feather(file, compression="uncompressed"))
    with raises_error("unreadable_file"):
        sw.fit(io.BytesIO(content.replace(b"aaaabbbb", b"\x90aaabbbb")))


@pytest.mark.parametrize("names", [("房屋面積", "每月租金價格€"), ("面積", "價格(€)")])
def test_cp950_euro_sign_does_not_garble_the_text(names):
    rows = "".join(f"{['台北市', '高雄市'][n % 2]},{n},{n * n}\n" for n in range(20))
    fit = sw.fit(io.BytesIO(f"g,{','.join(names)}\n{rows}".encode("cp950")))
    assert (list(fit.coefficients), fit.target) == (["g[T.高雄市]", names[0]], names[1])


def test_lone_cp950_euro_sign_asks_for_encoding():
    content = "x,price €\n1,2\n2,5\n3,6\n".encode("cp950")
    with raises_error("ambiguous_encoding"):
        sw.fit(io.BytesIO(content))
    assert sw.fit(io.BytesIO(content), encoding="cp950").target == "price €"
