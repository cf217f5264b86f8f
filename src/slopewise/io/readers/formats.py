"""Format detection by file signature. A reader is imported only when its format is detected."""

import os
import re
from collections.abc import Callable

from slopewise.io.option_support import reject_table_options
from slopewise.io.output_files import expand_user
from slopewise.io.readers.frames import FrameSource
from slopewise.io.readers.paths import InputFile, wrap_os_errors
from slopewise.io.readers.source import Source, build_named_columns, validate_name_count
from slopewise.io.readers.unsupported_formats import OPTIONAL_BOM_PATTERN, reject_unsupported_format
from slopewise.io.table import Table
lazy from slopewise.io.readers.arff import read_arff
lazy from slopewise.io.readers.databases import read_duckdb, read_sqlite
lazy from slopewise.io.readers.delimited import TextSource
lazy from slopewise.io.readers.feather import read_feather
lazy from slopewise.io.readers.json_records import read_json, read_json_lines
lazy from slopewise.io.readers.libsvm import read_libsvm
lazy from slopewise.io.readers.npy import read_npy
lazy from slopewise.io.readers.parquet import ParquetSource
lazy from slopewise.io.readers.statistical import read_statistical_file
lazy from slopewise.io.readers.transposed import TransposedTextSource
lazy from slopewise.io.readers.workbook import SheetSource

_PREFIX_BYTES = 1 << 16
_DATABASE_FORMATS = ("SQLite", "DuckDB")
_FLOAT_PATTERN = rb"[-+.\deE]+"

_FORMATS_BY_SIGNATURE = {
    rb"PAR1": "Parquet",
    rb"SQLite format 3\0": "SQLite",
    rb"(?s:.{8}DUCK..)\0\0": "DuckDB",
    rb"ARROW1": "Feather",
    rb"\x93NUMPY": "NumPy",
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0": "Stata",
    rb"\$FL[23]@": "SPSS",
    rb"\0{12}\xc2\xea\x81\x60": "SAS",
    rb"HEADER RECORD\*{7}LIB": "SAS transport",
    rb"\s*\{[^\n]*\}\s*\n\s*\{": "JSON Lines",
    OPTIONAL_BOM_PATTERN + rb'\s*((\[\s*)?\{\s*"|\[\s*\[)': "JSON",
    OPTIONAL_BOM_PATTERN + rb"(?:\s*%[^\n]*)*+\s*(?i:@relation)\s": "ARFF",
    rb"(?:#[^\n]*\n)*+(?:%b[ \t\r]*\n)*+%b(?: qid:\d+)?(?:[ \t]+\d+:%b)++[ \t\r]*(?:#|\n|$)"
    % (_FLOAT_PATTERN, _FLOAT_PATTERN, _FLOAT_PATTERN): "LIBSVM",
}


def open_file(file: InputFile, previous_source: Source | None = None) -> Source | Table:
    """Open `file` with the reader of its format. Only LIBSVM, which is sparse, gives a `Table`.

    `previous_source` is that of the table's previous file, whose layout a text file may share.
    """
    with wrap_os_errors(file.name), file.path.open("rb") as stream:
        prefix = stream.read(_PREFIX_BYTES)
    file = file._replace(format=_detect_format(prefix, file.path.suffix))
    if file.format not in _DATABASE_FORMATS:
        reject_unsupported_format(prefix, file.name)
        reject_table_options(file.read_options, file.name, ["query"])
    if file.format == "text" and file.read_options.transpose:
        return TransposedTextSource(file)
    if file.format == "text" and isinstance(previous_source, TextSource):
        return previous_source.open_with_same_layout(file) or TextSource(file)
    if file.format == "LIBSVM":
        reject_table_options(file.read_options, file.name)
    source = _get_reader(file.format)(file)
    return _attach_file_metadata(source, file) if isinstance(source, FrameSource) else source


def is_database_path(source: object) -> bool:
    """Return whether `source` is the path of a regular file to which `--query` applies."""
    if not isinstance(source, str | os.PathLike) or not (path := expand_user(source)).is_file():
        return False
    with wrap_os_errors(str(path)), path.open("rb") as stream:
        return _detect_format(stream.read(_PREFIX_BYTES), path.suffix) in _DATABASE_FORMATS


def _detect_format(prefix: bytes, suffix: str) -> str:
    """Return the format of a file that starts with `prefix` and whose name ends in `suffix`."""
    for signature, format_name in _FORMATS_BY_SIGNATURE.items():
        if re.match(signature, prefix):
            return format_name
    is_ole_document = prefix.startswith(b"\xd0\xcf\x11\xe0")
    is_zip_document = prefix.startswith(b"PK\x03\x04") and suffix.lower() != ".zip"
    return "workbook" if is_ole_document or is_zip_document else "text"


def _get_reader(format_name: str) -> Callable[[InputFile], Source | Table]:
    """Return the reader of `format_name`. A dict of readers would trigger every lazy import."""
    match format_name:
        case "Parquet":
            return ParquetSource
        case "Feather":
            return read_feather
        case "SQLite":
            return read_sqlite
        case "DuckDB":
            return read_duckdb
        case "NumPy":
            return read_npy
        case "Stata" | "SPSS" | "SAS" | "SAS transport":
            return read_statistical_file
        case "JSON Lines":
            return read_json_lines
        case "JSON":
            return read_json
        case "ARFF":
            return read_arff
        case "LIBSVM":
            return read_libsvm
        case "workbook":
            return SheetSource
        case _:
            return TextSource


def _attach_file_metadata(source: FrameSource, file: InputFile) -> FrameSource:
    """Return the in-memory `source` with the path, name, format and `--names` of `file`."""
    names = file.read_options.names
    validate_name_count(names, len(source.columns), file.name)
    if names:
        names = tuple(column.name for column in build_named_columns(names))
        pairs = zip(source.columns, names, strict=True)
        source.columns = tuple(column._replace(name=name) for column, name in pairs)
        source.arrays = dict(zip(names, source.arrays.values(), strict=True))
    source.path = file.path
    source.name = file.name
    source.read_description = file.format
    return source
