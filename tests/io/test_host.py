"""Reading a file neither changes process-wide state nor deadlocks the host process."""

import csv
import io
import os
import subprocess
import sys

import pytest
from support import HOUSES_CSV

import slopewise as sw


def test_csv_reader_restores_csv_field_size_limit():
    limit = csv.field_size_limit()
    content = "note,x,y\n" + "a" * (2 * limit) + ",1,2\nb,2,4\nc,3,7\n"
    assert sw.fit(io.StringIO(content)).rows_used == 3
    assert csv.field_size_limit() == limit


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_file_reading_fails_after_fork_and_works_after_spawn(tmp_path):
    (script := tmp_path / "pool.py").write_text(f"""
import multiprocessing, slopewise as sw
def compute_r2():
    try:
        return sw.fit({str(HOUSES_CSV)!r}).r2
    except sw.DataError as error:
        return f"{{error.code}} {{error}}"
if __name__ == "__main__":
    print(compute_r2())
    for method in "spawn", "fork":
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply_async(compute_r2).get(60))
""")
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    parent, spawned, forked = process.stdout.splitlines()
    assert float(parent) == float(spawned)
    assert forked.startswith("forked_process ") and "spawn" in forked


def test_arff_reader_restores_csv_field_size_limit():
    limit = csv.field_size_limit()
    content = "@relation t\n@attribute x real\n@attribute y real\n@data\n1,2\n2,4\n3,7\n"
    assert sw.fit(io.StringIO(content)).rows_used == 3
    assert csv.field_size_limit() == limit
