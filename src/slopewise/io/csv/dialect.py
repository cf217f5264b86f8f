"""Detection of a text file's separator, and splitting of its lines into fields."""

import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from slopewise.errors import OptionError
from slopewise.i18n import N_, _
from slopewise.io.cells.values import is_missing_cell, is_number_or_date, strip_cell
from slopewise.io.csv.titles import count_title_lines
from slopewise.thresholds import get_thresholds

WHITESPACE_SEPARATOR = " "
"""Any run of spaces and tabs."""
MULTI_SPACE_SEPARATOR = "  "
"""A tab or at least two spaces, so that a field may hold single spaces."""
NO_SEPARATOR = "\x1f"
"""The separator of a file with one column: a control character that text does not contain."""

_SEPARATOR_NAMES = {
    ",": N_("commas"),
    ";": N_("semicolons"),
    "\t": N_("tabs"),
    "|": N_("bars"),
    WHITESPACE_SEPARATOR: N_("spaces"),
    MULTI_SPACE_SEPARATOR: N_("wide spaces"),
}
_SEPARATOR_ALIASES = {"\\t": "\t", "whitespace": WHITESPACE_SEPARATOR} | {
    alias: separator
    for separator, plural_name in _SEPARATOR_NAMES.items()
    for alias in (plural_name, plural_name.removesuffix("s"))
}
_SEPARATOR_WEIGHTS = {
    ",": 1.0,
    "\t": 1.0,
    ";": 1.0,
    "|": 0.95,
    "，": 0.9,
    WHITESPACE_SEPARATOR: 0.8,
    MULTI_SPACE_SEPARATOR: 0.78,
}
_SINGLE_COLUMN_SCORE = 0.2
_MIN_RESAVED_SCORE = 0.92
_MAX_SCORED_FIELDS = 40
# A quote, or numbers around another separator: the field was split with the wrong dialect.
_UNSPLIT_FIELD_PATTERN = re.compile(r'"|[,;|][-\d]|\d[,;|，]|\d\s+[-.\d]+\s+[-.\d]|^\d+\s+-?\d+$')
_RESAVED_LINE_PATTERN = re.compile(rb'(?m)^(?:"((?:[^"\n]|"")*+)"|([^";\r\n]*+));*\r?$')
_SENTINEL_LINE = "\x1e"
_FIELD_SIZE_LIMIT_LOCK = threading.Lock()


class Record(NamedTuple):
    """The fields of one row, and the number of the line on which it starts."""

    line_number: int
    cells: list[str]


class UnclosedQuoteError(Exception):
    """A quoted field is not closed. The argument is the line number of its record."""


class Dialect(NamedTuple):
    """The rules for splitting a text file's lines into fields."""

    separator: str
    is_resaved: bool = False
    """A spreadsheet read each line as one cell, and saved it in quotes or with trailing ;;."""

    @property
    def delimiter(self) -> str:
        """The single byte that separates fields after `normalize_block`."""
        is_single_byte = len(self.separator.encode()) == 1
        return self.separator if is_single_byte else NO_SEPARATOR

    def __str__(self) -> str:
        if self.separator == NO_SEPARATOR:
            return _("one column")
        separator_name = _SEPARATOR_NAMES.get(self.separator, repr(self.separator))
        return _("separated by {separator_name}", separator_name=_(separator_name))

    def normalize_block(self, data: bytes) -> bytes:
        """Rewrite the lines in `data` so that exactly one `delimiter` separates their fields."""
        if self.is_resaved:
            return _RESAVED_LINE_PATTERN.sub(_unwrap_resaved_line, data)
        if self.separator == WHITESPACE_SEPARATOR:
            return b"\n".join([b" ".join(line.split()) for line in data.split(b"\n")])
        if self.separator == MULTI_SPACE_SEPARATOR:
            stripped = b"\n".join([line.strip() for line in data.split(b"\n")])
            return re.sub(rb"[ \t]{2,}|\t", NO_SEPARATOR.encode(), stripped)
        if self.separator != self.delimiter:
            return data.replace(self.separator.encode(), NO_SEPARATOR.encode())
        return data

    def iter_records(self, data: bytes, first_line_number: int = 1) -> Iterator[Record]:
        """Yield each record of the normalized `data`, including blank ones.

        A final empty record carries the number of the line after `data`. Raise
        `UnclosedQuoteError` if a quoted field is not closed.
        """
        lines = io.StringIO(data.decode(), newline="").readlines()
        # An unclosed quote is detected by its field absorbing the sentinel line.
        reader = csv.reader(
            [*lines, _SENTINEL_LINE], delimiter=self.delimiter, skipinitialspace=True
        )
        start_index = 0
        while (cells := _read_next_record(reader)) is not None:
            line_number = first_line_number + start_index
            if reader.line_num > len(lines):
                if start_index < len(lines):
                    raise UnclosedQuoteError(line_number)
                cells = []
            elif reader.line_num > start_index + 1:
                self._validate_quotes(lines[start_index : reader.line_num], line_number)
            yield Record(line_number, cells)
            start_index = reader.line_num

    def _validate_quotes(self, lines: Sequence[str], line_number: int) -> None:
        """Raise `UnclosedQuoteError` unless `lines` are one strictly quoted record.

        Otherwise an unmatched quote would merge all rows up to the next quote into one field.
        """
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            _read_next_record(reader)
        except csv.Error:
            raise UnclosedQuoteError(line_number) from None

    def sample_records(self, data: bytes, first_line_number: int, max_count: int) -> list[Record]:
        """Return up to `max_count` records with stripped cells, stopping at an unclosed quote."""
        sample: list[Record] = []
        records = self.iter_records(self.normalize_block(data), first_line_number)
        with suppress(UnclosedQuoteError):
            for line_number, cells in islice(records, max_count):
                sample.append(Record(line_number, [strip_cell(cell) for cell in cells]))
        return sample


def _unwrap_resaved_line(match: re.Match[bytes]) -> bytes:
    """Return the original line from a `match` of `_RESAVED_LINE_PATTERN`."""
    quoted, unquoted = match.groups(b"")
    return unquoted or quoted.replace(b'""', b'"')


def _read_next_record(reader: Iterator[list[str]]) -> list[str] | None:
    """Return the next record of `reader`, allowing long fields; None at the end."""
    # `csv.field_size_limit` is global to the process, so it is raised only during the read.
    with _FIELD_SIZE_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(4 * get_thresholds().max_line_bytes)
        try:
            return next(reader, None)
        finally:
            csv.field_size_limit(previous_limit)


def parse_separator_option(separator: str) -> Dialect:
    """Return the dialect for `--separator`, which is literal text or a name such as "tab".

    Raise `OptionError` if `separator` is empty, or contains a quote or a line break.
    """
    if not separator or set(separator) & set('"\r\n'):
        raise OptionError(
            "--separator cannot be {separator!r}. Give one such as ; or tab.",
            code="invalid_separator",
            separator=separator,
        )
    return Dialect(_SEPARATOR_ALIASES.get(separator.lower(), separator))


def infer_field_count(rows: Sequence[Sequence[str]]) -> int:
    """Return the field count that covers the most cells of `rows`; 0 if all are blank or comments.

    A field count that only one row has is discounted.
    """
    row_counts = Counter(len(cells) for cells in rows if any(cells) and cells[0] != "#")

    def score_field_count(field_count: int) -> float:
        return (row_counts[field_count] - 0.9) * min(field_count, 3)

    return max(row_counts, key=score_field_count, default=0)


def sniff_dialect(data: bytes, max_records: int, known_separator: str | None = None) -> Dialect:
    """Return the dialect that splits the first `max_records` of `data` most consistently.

    `known_separator`, that of a model's training file, is tried before the usual ones.
    """
    if directive := re.match(rb'"?sep=([^"\r\n])"?\s', data):  # Excel's "sep=;" line
        return Dialect(directive[1].decode())
    data = re.sub(rb"(?m)^# .*\n", b"", data) or data
    header, *lines = [line.strip() for line in data.decode().splitlines()[:max_records]] or [""]
    if _is_single_numeric_column(header, lines):
        return Dialect(NO_SEPARATOR)
    # The spaces and punctuation of a title say nothing about the separator of the table below it.
    if title_line_count := count_title_lines([header, *lines]):
        body = "".join(data.decode().splitlines(keepends=True)[title_line_count:]).encode()
        dialect = sniff_dialect(body, max_records - title_line_count, known_separator)
        body_header, *body_lines = lines[title_line_count - 1 :]
        last_title = next(filter(None, reversed([header, *lines][:title_line_count])), "")
        table_lines = filter(None, [last_title, body_header, *body_lines])
        gap_counts = {len(re.findall(" {2,}", line)) for line in table_lines}
        if dialect.separator == WHITESPACE_SEPARATOR and len(gap_counts) == 1 and any(gap_counts):
            return Dialect(MULTI_SPACE_SEPARATOR)  # The title is aligned, so it is a header.
        if dialect.separator != NO_SEPARATOR or _is_single_numeric_column(body_header, body_lines):
            return dialect
    if _has_resaved_lines(header, lines):
        dialect = Dialect(",", is_resaved=True)
        if _score_dialect(dialect, data, max_records) > _MIN_RESAVED_SCORE:
            return dialect
    scores = {NO_SEPARATOR: _SINGLE_COLUMN_SCORE}
    weights = {known_separator or NO_SEPARATOR: 1.0} | _SEPARATOR_WEIGHTS
    for separator, weight in weights.items():
        is_present = separator.encode() in data or (
            separator == WHITESPACE_SEPARATOR and b"\t" in data
        )
        if is_present and weight > max(scores.values()):  # The weight bounds the score.
            scores[separator] = weight * _score_dialect(Dialect(separator), data, max_records)
    return Dialect(max(scores, key=scores.__getitem__))


def _is_single_numeric_column(header: str, lines: Sequence[str]) -> bool:
    """Return whether each of `lines` is one value, such as 1,5, under a `header` of one name."""
    if re.search(r"[,，;|\t]|^[-+.\d]", header):
        return False
    cells = [line for line in lines if not is_missing_cell(line.strip('"'))]
    if " " in header and all(" " in cell for cell in cells):
        return False
    return bool(cells) and all(
        is_number_or_date(cell) and not re.search(r"\d \d{3} \d", cell) for cell in cells
    )


def _has_resaved_lines(header: str, lines: Sequence[str]) -> bool:
    """Return whether `header` and `lines` look like those of a `Dialect` that `is_resaved`."""
    if "," not in header:
        return False
    are_wrapped = all(
        _RESAVED_LINE_PATTERN.fullmatch(line.encode()) and line[-1] in '";'
        for line in (header, *lines[:-1])
        if line
    )
    return are_wrapped and not all(is_number_or_date(line.strip('";')) for line in lines)


def _score_dialect(dialect: Dialect, data: bytes, max_records: int) -> float:
    """Score in [0, 1] how well `dialect` splits `data` into equally many well-formed fields."""
    records = dialect.sample_records(data, 1, max_records)
    rows = [record.cells for record in records if any(record.cells)]
    field_count = infer_field_count([row for row in rows if len(row) > 1])
    regular_rows = [row for row in rows if len(row) == field_count]
    scored_rows = regular_rows[:2] + regular_rows[2:][-6:]
    cells = [cell for row in scored_rows for cell in row[:_MAX_SCORED_FIELDS]]
    value_mask = [is_number_or_date(cell) for cell in cells]
    is_space_separated = dialect.separator.isspace() and dialect.separator != "\t"
    if not cells or (is_space_separated and not any(value_mask)):
        return 0
    field_score = sum(
        1 if is_value else _score_text_field(cell)
        for cell, is_value in zip(cells, value_mask, strict=True)
    )
    first_row = regular_rows[0]
    if first_row != rows[0] and any(map(is_number_or_date, first_row[:_MAX_SCORED_FIELDS])):
        field_score *= 0.8  # The line above may be a header that this dialect cannot split.
    # An unsplit line may be a title or a note, so it costs less than a row that splits unevenly.
    penalty = sum(1 if len(row) > 1 else 0.3 for row in rows if len(row) != field_count)
    consistency = len(regular_rows) / (len(regular_rows) + penalty)
    return float(field_score / len(cells) * consistency**0.5)


def _score_text_field(text: str) -> float:
    """Score in [0, 1] how likely `text` is one field, and not several with another separator."""
    if "\t" in text:
        return 0
    if _UNSPLIT_FIELD_PATTERN.search(text):
        return 0.2
    return 0.6 if re.search(r"[,;|]\S", text) else 0.9
