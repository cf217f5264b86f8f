"""The readers of JSON documents and JSON Lines."""

import json
from typing import Any

import polars as pl

from slopewise.errors import DataError
from slopewise.i18n import N_
from slopewise.io.readers.frames import build_frame_source
from slopewise.io.readers.lazy_frame import LazySource, wrap_polars_errors
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import Source, build_unsupported_format_error


def read_json_lines(file: InputFile) -> Source:
    """Return a source that scans `file`, which has one record on each line."""
    # Types are inferred from all lines, or a late float in an integer column would be lost.
    with wrap_polars_errors(file.name):
        schema = pl.scan_ndjson(file.path, infer_schema_length=None).collect_schema()
    return LazySource(pl.scan_ndjson(file.path, schema=schema), file)


def read_json(file: InputFile) -> Source:
    """Load `file`, a JSON document of records, rows or columns, into memory."""
    try:
        document = json.loads(file.path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(
            "Cannot read {name} as JSON: {error}. Correct it.",
            code="invalid_json",
            name=file.name,
            error=error,
        ) from None
    table = _extract_table(document)
    if table is None:
        raise build_unsupported_format_error(
            file.name, N_("JSON with an unsupported layout"), N_("Save it as a list of records.")
        )
    source = build_frame_source(table)
    source.has_header = not (type(document) is list and type(document[0]) is list)
    return source


def _extract_table(document: Any) -> Any:
    """Return `document` as a list of records or a dict of columns, or None if it is no table.

    Recognizes the layouts that pandas, polars, R and web services write.
    """
    if isinstance(document, list):
        if all(isinstance(row, list) for row in document):
            return [{f"x{number}": cell for number, cell in enumerate(row, 1)} for row in document]
        return document if all(isinstance(row, dict) for row in document) else None
    if document.get("format") == "slopewise model":
        return None
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        rows = (row if isinstance(row, list) else () for row in document["data"])
        return [dict(zip(map(str, document["columns"]), row, strict=False)) for row in rows]
    values = list(document.values())
    if record_lists := list(filter(_is_record_list, values)):
        return record_lists[0] if len(record_lists) == 1 else None
    if not all(isinstance(value, dict) for value in values):
        return document
    if all(map(str.isdecimal, document)) and not all(map(str.isdecimal, values[0])):
        return values  # Records keyed by row number.
    row_labels = dict.fromkeys(label for column in values for label in column)
    if not all(map(str.isdecimal, row_labels)):
        return None  # The outer keys could be either rows or columns.
    return {name: [column.get(label) for label in row_labels] for name, column in document.items()}


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(row) is dict for row in value)
