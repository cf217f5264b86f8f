"""Evaluation of a SQL expression over a frame's rows, in DuckDB, SQLite and PostgreSQL."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pytest
lazy import psycopg

DATABASE_ERRORS = (duckdb.Error, sqlite3.Error)

_POSTGRESQL_TYPES_BY_DTYPE_KIND = {
    "b": "boolean",
    "i": "integer",
    "f": "double precision",
    "M": "timestamp",
    "O": "text",
}


def is_close(actual, expected):
    return actual == pytest.approx(expected, rel=1e-10, nan_ok=True)


@cache
def _connect_duckdb():
    return duckdb.connect(config={"threads": 1})


def query_duckdb(sql, frame, time_zone="UTC"):
    """Return the value of `sql` in each row of `frame`, with NaN for NULL."""
    with _connect_duckdb().cursor() as cursor:
        cursor.execute(f"SET TimeZone = '{time_zone}'")
        cursor.register("t", frame)
        return np.array(cursor.sql(f"SELECT {sql} FROM t").fetchall(), float).ravel()


def query_sqlite(sql, frame):
    """Return the value of `sql` in each row of `frame`, with NaN for NULL."""
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("t", database, index=False)
        return np.array(database.execute(f"SELECT {sql} FROM t").fetchall(), float).ravel()


def query_postgresql(connection, sql, frame, column_types=None, time_zone="UTC"):
    """Return the value of `sql` in each row of `frame`. `column_types` overrides types by name."""
    types = {name: _POSTGRESQL_TYPES_BY_DTYPE_KIND[frame[name].dtype.kind] for name in frame}
    definitions = (
        f"{psycopg.sql.Identifier(name).as_string()} {column_type}"
        for name, column_type in (types | (column_types or {})).items()
    )
    with connection.transaction(force_rollback=True), connection.cursor() as cursor:
        cursor.execute(f"SET LOCAL TimeZone = '{time_zone}'")
        cursor.execute(f"CREATE TABLE t ({', '.join(definitions)})")
        with cursor.copy("COPY t FROM STDIN") as copy:
            for row in frame.astype(object).where(frame.notna(), None).itertuples(index=False):
                copy.write_row(row)
        return np.array(cursor.execute(f"SELECT {sql} FROM t").fetchall(), float).ravel()


@contextmanager
def start_postgresql():
    """Yield a connection to a new server on loopback. Without PostgreSQL, skip, or fail in CI."""
    # Debian keeps the server's programs off the PATH.
    debian_directories = map(str, Path("/usr/lib/postgresql").glob("*/bin"))
    pg_ctl = shutil.which(
        "pg_ctl", path=os.pathsep.join([*debian_directories, *os.get_exec_path()])
    )
    if pg_ctl is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    user = "postgres" if os.name == "posix" and os.geteuid() == 0 else None  # It refuses root.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    # Only its owner may enter pytest's temporary directory.
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            command = [pg_ctl, "--silent", "--pgdata", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, timeout=120)

        run_pg_ctl("initdb", "-o", "--username=test --auth=trust -E UTF8 --no-locale --no-sync")
        settings = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off"
        run_pg_ctl("start", "--log", "server.log", "-o", settings)
        try:
            address = {"host": "127.0.0.1", "port": port, "user": "test", "dbname": "postgres"}
            with psycopg.connect(**address, autocommit=True) as connection:
                yield connection
        finally:
            run_pg_ctl("stop", "--mode", "immediate")
