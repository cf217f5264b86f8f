"""The readers of SQLite and DuckDB files. A query can only read the file that it is given.

The query runs once, and its rows are streamed into temporary Parquet files. Every pass then sees
the same rows in the same order, which SQL does not promise, and no connection stays open.
"""

import re
import sqlite3
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import polars as pl
lazy import duckdb

from slopewise.errors import DataError, OptionError
from slopewise.io.names import match_name
from slopewise.io.readers.lazy_frame import LazySource, wrap_polars_errors
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import build_named_columns, compute_rows_per_batch
from slopewise.io.readers.temporary_files import create_temporary_file
from slopewise.text import format_list, quote_text

_MAX_LISTED_TABLES = 20
_SQLITE_READ_ACTIONS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_SQLITE_TABLES_QUERY = r"""
    SELECT name FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name"""
_DUCKDB_TABLES_QUERY = """
    SELECT table_schema, table_name FROM information_schema.tables
    WHERE table_catalog = current_database() ORDER BY ALL"""
_DUCKDB_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_DUCKDB_CONVERSIONS = {
    r"u?(tiny|small|big)int|u?integer|float|double|boolean|varchar|enum|date|time(stamp.*)?": "{}",
    r"u?hugeint|bignum|decimal": "{}::DOUBLE",
    r"interval": "epoch({}) / 86400",
    r".*": "{}::VARCHAR",
}
"""The SQL that converts each type id to a type that polars can import. Intervals give days."""
_SIGNAL_CHECK_INSTRUCTIONS = 1_000_000
_SIGNAL_CHECK_SECONDS = 0.1


class DatabaseSource(LazySource):
    """The saved result of a query on `file`. The files at `paths` live as long as this source."""

    def __init__(self, file: InputFile, paths: Sequence[Path]) -> None:
        self._result_paths = paths
        with wrap_polars_errors(file.name):
            scans = [pl.scan_parquet(path, glob=False, hive_partitioning=False) for path in paths]
            # A SQLite column may have another type in each file.
            super().__init__(pl.concat(scans, how="vertical_relaxed"), file)
            self.row_count = self.progress_total = self._query.select(pl.len()).collect().item()


def read_sqlite(file: InputFile) -> DatabaseSource:
    """Return the rows of the `query` option, or of the only table, from the SQLite `file`."""
    tables: dict[str, str] = {}
    try:
        uri = f"{file.path.resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            names = connection.execute(_SQLITE_TABLES_QUERY).fetchall()
            tables = {name: _quote_identifier(name) for [name] in names}
            # SQLite would otherwise read a misspelled "name" as a string.
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_DQS_DML, False)
            # Read-only mode alone would allow ATTACH and VACUUM INTO, which create files.
            connection.set_authorizer(_authorize_sqlite_action)
            # Python handles Ctrl-C only when it regains control.
            connection.set_progress_handler(lambda: 0, _SIGNAL_CHECK_INSTRUCTIONS)
            cursor = connection.execute(_resolve_query(file, tables))
            if cursor.description is None:
                raise _build_not_select_error()
            return DatabaseSource(file, _save_sqlite_rows(cursor, file))
    except (sqlite3.Error, UnicodeError) as error:
        error_name = getattr(error, "sqlite_errorname", "")
        if error_name == "SQLITE_INTERRUPT":
            raise KeyboardInterrupt from None
        if error_name == "SQLITE_AUTH" or isinstance(error, sqlite3.ProgrammingError):
            raise _build_not_select_error() from None
        raise _build_database_error(file, tables, error) from None


def _authorize_sqlite_action(action: int, table_name: str | None, *_details: object) -> int:
    """Allow only reading. SQLite itself reports an update of its schema to open `json_each`."""
    if action == sqlite3.SQLITE_UPDATE and table_name == "sqlite_master":
        return sqlite3.SQLITE_IGNORE
    return sqlite3.SQLITE_OK if action in _SQLITE_READ_ACTIONS else sqlite3.SQLITE_DENY


def _save_sqlite_rows(cursor: sqlite3.Cursor, file: InputFile) -> list[Path]:
    """Write each batch of `cursor` to a file. There is at least one, even if it has no rows."""
    names = _list_unique_names([description[0] for description in cursor.description])
    batches = batched(
        islice(cursor, _get_row_limit(file)), compute_rows_per_batch(len(names)), strict=False
    )
    paths = []
    with wrap_polars_errors(file.name):
        for rows in chain([next(batches, ())], batches):
            columns = zip(*rows, strict=True) if rows else [()] * len(names)
            frame = pl.DataFrame(list(map(_build_series, names, columns, strict=True)))
            paths.append(create_temporary_file())
            frame.write_parquet(paths[-1], compression="lz4", statistics=False)
    return paths


def _build_series(name: str, values: Sequence[Any]) -> pl.Series:
    """Return `values` in the narrowest type that holds them all. SQLite types each value alone."""
    types = set(map(type, values)) - {type(None)}
    if types == {int, float}:
        return pl.Series(name, values, pl.Float64)
    if len(types) > 1 or bytes in types:
        values = [
            value if value is None else value.hex() if isinstance(value, bytes) else str(value)
            for value in values
        ]
    return pl.Series(name, values)


def read_duckdb(file: InputFile) -> DatabaseSource:
    """Return the rows of the `query` option, or of the only table, from the DuckDB `file`."""
    try:
        error_type = duckdb.Error
    except ImportError:
        raise DataError(
            "{name} is a DuckDB file. To read it: pip install duckdb",
            code="missing_dependency",
            name=file.name,
        ) from None
    tables: dict[str, str] = {}
    try:
        with (
            tempfile.TemporaryDirectory(prefix="slopewise-") as spill_directory,
            duckdb.connect(
                config=_DUCKDB_CONFIG | {"temp_directory": spill_directory}
            ) as connection,
        ):
            result_path = create_temporary_file()
            connection.execute(
                f"ATTACH {_quote_path(file.path)} AS source (TYPE duckdb, READ_ONLY); USE source; "
                f"SET allowed_paths = [{_quote_path(result_path)}]; "
                "SET enable_progress_bar = false; SET enable_external_access = false; "
                "SET lock_configuration = true"
            )
            for schema, name in connection.execute(_DUCKDB_TABLES_QUERY).fetchall():
                identifier = f"source.{_quote_identifier(schema)}.{_quote_identifier(name)}"
                tables[name if schema == "main" else f"{schema}.{name}"] = identifier
            query = _resolve_query(file, tables)
            statements = connection.extract_statements(query)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise _build_not_select_error()
            relation = _convert_duckdb_columns(connection.sql(query))
            if row_limit := _get_row_limit(file):
                relation = relation.limit(row_limit)
            _save_duckdb_rows(connection, relation, result_path)
            return DatabaseSource(file, [result_path])
    except error_type as error:
        raise _build_database_error(file, tables, error) from None


def _save_duckdb_rows(connection: Any, relation: Any, path: Path) -> None:
    """Write `relation` as Parquet, in a thread, since Python handles no signal during the call."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(relation.write_parquet, str(path.resolve()), use_tmp_file=False)
        try:
            while not future.done():  # A signal may not interrupt a wait without a timeout.
                wait([future], _SIGNAL_CHECK_SECONDS)
        finally:
            while not future.done():
                connection.interrupt()
                wait([future], _SIGNAL_CHECK_SECONDS)
        future.result()


def _convert_duckdb_columns(relation: Any) -> Any:
    """Return `relation` with unique column names, and with types that polars can read."""
    names = _list_unique_names(relation.columns)
    expressions = []
    for number, (name, column_type) in enumerate(zip(names, relation.types, strict=True), 1):
        pattern = next(key for key in _DUCKDB_CONVERSIONS if re.fullmatch(key, column_type.id))
        expression = _DUCKDB_CONVERSIONS[pattern].format(f"#{number}")
        expressions.append(f"{expression} AS {_quote_identifier(name)}")
    return relation.project(", ".join(expressions))


def _list_unique_names(names: Sequence[str]) -> list[str]:
    return [column.name for column in build_named_columns(names)]


def _get_row_limit(file: InputFile) -> int | None:
    """Return the number of rows to fetch. With `transpose`, `max_rows` counts columns."""
    return None if file.read_options.transpose else file.read_options.max_rows


def _quote_path(path: Path) -> str:
    return "'{}'".format(str(path.resolve()).replace("'", "''"))


def _quote_identifier(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _resolve_query(file: InputFile, tables: dict[str, str]) -> str:
    """Return the SQL for the `query` option, which may be absent or name one of `tables`.

    `tables` maps each name to its quoted identifier.
    """
    query = file.read_options.query
    if query is None:
        if len(tables) == 1:
            return f"SELECT * FROM {next(iter(tables.values()))}"
        if not tables:
            raise DataError("{name} has no tables.", code="empty_database", name=file.name)
        raise OptionError(
            "{name} has the tables {tables}. Give --query one of these names, or a SELECT "
            "statement.",
            code="query_required",
            name=file.name,
            tables=_format_table_names(tables),
        )
    if name := match_name(query, tables, str.casefold):
        return f"SELECT * FROM {tables[name]}"
    return f"SELECT * FROM {query}" if query.isidentifier() else query


def _format_table_names(names: Iterable[str]) -> str:
    return format_list(map(quote_text, names), _MAX_LISTED_TABLES)


def _build_not_select_error() -> OptionError:
    return OptionError(
        "--query must be one SELECT statement, or the name of a table. It can only read.",
        code="query_not_select",
    )


def _build_database_error(file: InputFile, tables: dict[str, str], error: Exception) -> DataError:
    """Return the error for a failure of the database. It lists `tables`, if they were read."""
    reason = str(error).partition("\n")[0].rstrip(".!?")
    if getattr(error, "sqlite_errorname", None) in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
        return DataError(
            "{name} is a damaged or encrypted SQLite file. Save it again.",
            code="unreadable_file",
            name=file.name,
        )
    if not tables:
        return DataError(
            "Cannot read {name}: {reason}. If it is open elsewhere, close it. Otherwise save it "
            "again.",
            code="unreadable_file",
            name=file.name,
            reason=reason,
        )
    return DataError(
        "The query of {name} failed: {reason}. Correct --query. The tables are {tables}.",
        code="query_failed",
        name=file.name,
        reason=reason,
        tables=_format_table_names(tables),
    )
