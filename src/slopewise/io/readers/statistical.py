"""The reader of Stata, SPSS and SAS files."""

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
lazy import pyreadstat

from slopewise.errors import DataError
from slopewise.io.readers.crash_probe import is_fatal_script
from slopewise.io.readers.frames import FrameSource
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import Source
from slopewise.io.readers.value_labels import apply_value_labels, is_labeled_indicator

_EPOCH_1960 = datetime(1960, 1, 1)
_SAS_DATE_FORMAT_PATTERN = (
    r"(MONYY|YYMON|WORDDAT[EX]|JULIAN|NLDATE\w*?|(YYQR?|MMYY|YYMM)[CDNPS]?)\d*\.?$"
)
_DATE_FORMATS = {
    "Stata": [
        (r"%-?t?d", _EPOCH_1960, timedelta(days=1)),
        (r"%-?t[cC]", _EPOCH_1960, timedelta(milliseconds=1)),
    ],
    "SPSS": [(r"(QYR|MOYR|WKYR)", datetime(1582, 10, 14), timedelta(seconds=1))],
    "SAS": [(_SAS_DATE_FORMAT_PATTERN, _EPOCH_1960, timedelta(days=1))],
    "SAS transport": [(_SAS_DATE_FORMAT_PATTERN, _EPOCH_1960, timedelta(days=1))],
}
"""Display formats of dates that pyreadstat may leave as numbers, with their epochs and units.

Its `extra_date_formats` would change how the host process reads every later file.
"""
_UTF8_STATA_PATTERN = rb"<stata_dta><header><release>(?!117)"
_ICONV_NAMES = {"utf-8-sig": "utf-8", "mac-roman": "macintosh"}
"""The codecs whose name in Python, even with hyphens for underscores, is unknown to iconv."""
_SPSS_PROBE = """
import pyreadstat
path, encoding = sys.argv[1:]
pyreadstat.read_sav(path, metadataonly=True, encoding=encoding or None, output_format="dict")
"""
"""Reads only the metadata. pyreadstat dereferences a null pointer on a label it cannot decode."""


class _StatisticalSource(FrameSource):
    """The columns of a file that was decoded as `encoding`, or by default as it declares."""

    def __init__(self, frame: pl.DataFrame, encoding: str | None) -> None:
        super().__init__(frame.columns, frame.get_columns(), frame.height)
        self._encoding = encoding

    def get_encoding(self) -> str | None:
        return self._encoding


class _FileContent(NamedTuple):
    """The rows of a file, and its value labels and display formats by column."""

    frame: pl.DataFrame
    value_labels: Mapping[str, Mapping[Any, str]]
    display_formats: Mapping[str, str | None]
    declared_encoding: str | None


def read_statistical_file(file: InputFile) -> Source:
    """Load `file` into memory. Columns with value labels become declared categorical columns."""
    encoding = _choose_encoding(file)
    frame, value_labels, display_formats, _declared_encoding = _load_file(file, encoding)
    known_columns = file.known_schema.columns if file.known_schema else {}
    columns = []
    indicator_mask = []
    for column in frame:
        labels = value_labels.get(column.name, {})
        known_column = known_columns.get(column.name)
        if labels:
            converted = apply_value_labels(column, labels, file)
        elif known_column and known_column.kind == "number":
            converted = column  # The model was fitted on the stored numbers.
        else:
            converted = _convert_dates(column, display_formats.get(column.name) or "", file.format)
        columns.append(converted)
        indicator_mask.append(is_labeled_indicator(column, converted))
    source = _StatisticalSource(pl.DataFrame(columns), encoding)
    source.columns = tuple(
        column._replace(form="indicator") if is_indicator else column
        for column, is_indicator in zip(source.columns, indicator_mask, strict=True)
    )
    return source


def _choose_encoding(file: InputFile) -> str | None:
    """Return the name of a Python codec for `file`, or None for the encoding that it declares.

    As in a text file, rows to predict are in the training file's encoding unless they are UTF-8.
    """
    if file.read_options.encoding:
        return codecs.lookup(file.read_options.encoding).name
    if not (file.known_schema and file.known_schema.encoding):
        return None
    with suppress(DataError), file.path.open("rb") as stream:
        if re.match(_UTF8_STATA_PATTERN, stream.read(40)):
            return None
        if _load_file(file, None, only_metadata=True).declared_encoding == "UTF-8":
            return None
    return file.known_schema.encoding


def _load_file(file: InputFile, encoding: str | None, only_metadata: bool = False) -> _FileContent:
    """Read `file` with pyreadstat. Raise `DataError` if that is not installed, or fails."""
    try:
        readers: dict[str, Any] = {  # Triggers the lazy import.
            "Stata": pyreadstat.read_dta,
            "SPSS": pyreadstat.read_sav,
            "SAS": pyreadstat.read_sas7bdat,
            "SAS transport": pyreadstat.read_xport,
        }
    except ImportError:
        raise DataError(
            "{name} is a {format} file. To read it: pip install pyreadstat",
            code="missing_dependency",
            name=file.name,
            format=file.format,
        ) from None
    iconv_name = encoding and _ICONV_NAMES.get(encoding, encoding).replace("_", "-").upper()
    if file.format == "SPSS" and is_fatal_script(_SPSS_PROBE, str(file.path), iconv_name or ""):
        raise DataError(
            "{name} is damaged, or its labels are in another encoding. Save it again, or give "
            "--encoding.",
            code="damaged_file",
            name=file.name,
        )
    try:
        frame, metadata = readers[file.format](
            file.path, metadataonly=only_metadata, encoding=iconv_name, output_format="polars"
        )
        value_labels = metadata.variable_value_labels
        if file.format == "SAS" and (catalog_path := _find_sas_catalog(file.path)):
            _rows, catalog = pyreadstat.read_sas7bcat(
                catalog_path, encoding=iconv_name, output_format="dict"
            )
            value_labels = {
                name: catalog.value_labels[label_set]
                for name, label_set in metadata.variable_to_label.items()
                if label_set in catalog.value_labels
            }
    except MemoryError:
        raise
    except Exception as error:  # A damaged file also causes errors in pyreadstat's own code.
        if isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)):
            raise DataError(
                "Cannot decode the text in {name}. Give its encoding with --encoding, such as "
                "cp1252 or gbk.",
                code="undecodable_text",
                name=file.name,
            ) from None
        raise DataError(
            "Cannot read {name} as a {format} file: {error}. Save it again.",
            code="damaged_file",
            name=file.name,
            format=file.format,
            error=str(error).partition("\n")[0],
        ) from None
    return _FileContent(
        frame, value_labels, metadata.original_variable_types, metadata.file_encoding
    )


def _find_sas_catalog(table_path: Path) -> Path | None:
    """Return the catalog file next to `table_path`, in which SAS stores value labels, if any."""
    candidates = [table_path.with_suffix(".sas7bcat"), table_path.with_name("formats.sas7bcat")]
    return next(filter(Path.is_file, candidates), None)


def _convert_dates(column: pl.Series, display_format: str, file_format: str) -> pl.Series:
    """Return the numbers in `column` as dates or timestamps, if `display_format` shows them so."""
    for pattern, epoch, unit in _DATE_FORMATS[file_format]:
        if column.dtype.is_numeric() and re.match(pattern, display_format):
            counts = column.cast(pl.Float64) - (datetime(1970, 1, 1) - epoch) / unit
            if unit.days:
                return counts.floor().cast(pl.Int32, strict=False).cast(pl.Date)
            microseconds = (counts * (unit / timedelta(microseconds=1))).round()
            return microseconds.cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
    return column
