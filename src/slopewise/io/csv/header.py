"""Detection of the titles, header and first data row among the first records of a file or sheet.

`body_sample` defines the terms "value", "value column" and "word".
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slopewise.errors import DataError
from slopewise.i18n import _
from slopewise.io.cells.codes import CellCodes
from slopewise.io.cells.flags import is_number_like
from slopewise.io.cells.values import is_horizontal_rule, is_missing_cell, is_number_or_date
from slopewise.io.csv.body_sample import BodySample
from slopewise.io.csv.dialect import (
    MULTI_SPACE_SEPARATOR,
    WHITESPACE_SEPARATOR,
    Record,
)
from slopewise.io.csv.extra_fields import infer_table_field_count
from slopewise.io.csv.subheaders import (
    is_subheader,
    is_units_or_numbering_row,
    merge_header_rows,
    skip_metadata_rows,
)
from slopewise.io.option_advice import quote_list_option
from slopewise.io.readers.source import Source, validate_column_count
from slopewise.io.schema import Schema, normalize_alphanumeric
from slopewise.options import ReadOptions
from slopewise.text import format_count

SAMPLE_RECORDS = 200
"""The number of records from which a dialect and a layout are detected."""


class TableLayout(NamedTuple):
    """The header of a table, and where its data rows start."""

    body: BodySample
    header_names: list[str] | None
    """One name per field, possibly empty or repeated; None if there is no header."""
    first_data_line: int
    description: str
    """A clause for the user, such as "header on line 2"."""
    skipped_records: Sequence[Record] = ()
    """The titles, subheaders or units that were skipped although they could be data rows."""

    @property
    def field_count(self) -> int:
        return self.body.field_count


def detect_layout(
    records: Sequence[Record],
    source: Source,
    read_options: ReadOptions,
    known_schema: Schema | None,
    has_r_row_names: bool = False,
) -> TableLayout:
    """Locate the header and the first data row in `records`, the first records of `source`.

    `known_schema` is that of a fitted model. `has_r_row_names` says that each row's first field is
    quoted as R quotes row names. Raise `DataError` if the table is empty or too wide, or its header
    is ambiguous or has the wrong number of fields.
    """
    rows = [[] if is_horizontal_rule(record.cells) else record.cells for record in records]
    field_count = infer_table_field_count(rows, source.separator)
    if not field_count:
        raise DataError(
            "There is no table in {name}: it is empty.", code="empty_table", name=source.name
        )
    validate_column_count(field_count, source.name)
    is_known_headerless = bool(
        known_schema and known_schema.separator and not known_schema.has_header
    )
    codes = CellCodes.from_options(read_options, known_schema)
    body = BodySample(rows, field_count, has_r_row_names, not is_known_headerless, codes)
    candidates = _find_header_candidates(rows, body)
    given_names = read_options.names

    header_index = _find_known_header_row(known_schema, rows, field_count) if known_schema else None
    if header_index is None and read_options.transpose and not given_names:
        header_index = next(index for index, row in enumerate(rows) if any(row))
    if header_index is not None:
        # Below known column names, only a row without any number can be a subheader.
        candidates = {
            index: names
            for index, names in candidates.items()
            if not any(map(is_number_like, names))
        }
        candidates[header_index] = rows[header_index]
    elif candidates:
        header_index = _choose_header(candidates, body)
    elif body.value_column_units:
        return _build_headerless_layout(records, rows, body, source, bool(given_names))
    else:
        # Every column is text, so the header can only be identified as the first full row.
        full_indices = [
            index for index, row in enumerate(rows) if any(row) and len(row) == field_count
        ]
        header_index = next(
            (index for index in full_indices if body.has_enough_names(rows[index])), full_indices[0]
        )
        given_text = "".join(given_names or ()).casefold()
        differs_from_given_names = given_text not in ("", "".join(rows[header_index]).casefold())
        if is_known_headerless or differs_from_given_names:
            return TableLayout(body, None, records[header_index].line_number, _("no header"))
        candidates = {header_index: rows[header_index]}
    return _build_header_layout(records, candidates, header_index, body, source)


def _find_known_header_row(
    known_schema: Schema, rows: Sequence[list[str]], field_count: int
) -> int | None:
    """Return the index of the first row with all of `known_schema`'s names, unless data precede."""
    names = set(map(normalize_alphanumeric, known_schema.columns))
    if not names:
        return None
    for index, row in enumerate(rows):
        if len(row) != field_count:
            continue
        if names <= set(map(normalize_alphanumeric, row)):
            return index
        if row[0] and all(is_missing_cell(cell) or is_number_or_date(cell) for cell in row):
            break
    return None


def _build_header_layout(
    records: Sequence[Record],
    candidates: Mapping[int, list[str]],
    header_index: int,
    body: BodySample,
    source: Source,
) -> TableLayout:
    """Build the layout for `candidates[header_index]`, with any subheaders and units below it."""
    stop = header_index + 1  # The index of the first record after the header.
    while stop in candidates and is_subheader(candidates[stop], body):
        stop += 1
    subheaders = [candidates[index] for index in range(header_index + 1, stop)]
    names = merge_header_rows(candidates[header_index], subheaders)
    group_names = candidates.get(header_index - 1, [])
    if sum(map(bool, group_names)) > 1:
        names = [name or group_name for name, group_name in zip(names, group_names, strict=True)]
    location = _describe_line_range(
        source, records[header_index].line_number, records[stop - 1].line_number
    )

    is_space_aligned = source.separator in (WHITESPACE_SEPARATOR, MULTI_SPACE_SEPARATOR)
    if stop + 1 < len(records) and is_units_or_numbering_row(
        records[stop].cells, body, is_space_aligned
    ):
        stop += 1
    stop = max(stop, skip_metadata_rows(records, header_index + 1, body))
    skipped_records = records[header_index + 1 : stop]
    if stop < len(records) and is_horizontal_rule(records[stop].cells):
        stop += 1
    if stop < len(records):
        first_data_line = records[stop].line_number
    else:
        first_data_line = records[-1].line_number + 1
    description = _("header on {location}", location=location)
    return TableLayout(body, names, first_data_line, description, skipped_records)


def _describe_line_range(source: Source, first: int, last: int) -> str:
    """Describe lines or rows `first` to `last` of `source`, as "line 1" or "rows 1 to 2"."""
    if first == last:
        return source.describe_location(first)
    if source.is_transposed:
        return _("columns {first:,} to {last:,}", first=first, last=last)
    if source.has_line_numbers:
        return _("lines {first:,} to {last:,}", first=first, last=last)
    return _("rows {first:,} to {last:,}", first=first, last=last)


def _build_headerless_layout(
    records: Sequence[Record],
    rows: Sequence[list[str]],
    body: BodySample,
    source: Source,
    has_given_names: bool,
) -> TableLayout:
    """Build the layout of a table with value columns, in which no row can be the header.

    Raise `DataError` if the row above the data is a header with the wrong number of fields, or if
    the first row may be a header of numbers and the user has not said so by `--names`.
    """
    start = _find_first_data_row(rows, body)
    first_data_line = records[start].line_number
    default_names = quote_list_option(
        "names", [f"x{index + 1}" for index in range(body.field_count)]
    )
    # With a whitespace separator a title also splits into fields, so it is not such a header.
    previous_row = rows[start - 1] if start and source.separator != WHITESPACE_SEPARATOR else []
    if len(previous_row) > 1 and all(previous_row) and not previous_row[0].startswith("#"):
        raise DataError(
            "The header on {location} of {name} has {names}, but the rows have {fields}. Correct "
            "it or the separator, or give --skip-rows {skip_rows} --names {default_names}.",
            code="header_width_mismatch",
            location=source.describe_location(records[start - 1].line_number),
            name=source.name,
            names=format_count(len(previous_row), "name"),
            fields=format_count(body.field_count, "field"),
            skip_rows=first_data_line - 1,
            default_names=default_names,
        )
    if not has_given_names and body.may_be_numeric_header(rows[start]):
        raise DataError(
            "The numbers on {location} of {name} are far from all the others, so they may be a "
            "header. If so, give --skip-rows {skip_rows}. If they are data, give --names "
            "{default_names}.",
            code="ambiguous_header",
            location=source.describe_location(first_data_line),
            name=source.name,
            skip_rows=first_data_line,
            default_names=default_names,
        )
    preamble_indices = [index for index in range(start) if any(rows[index])]
    if preamble_indices:
        location = source.describe_location(first_data_line)
        description = _("no header, rows from {location}", location=location)
    else:
        description = _("no header")
    titles = [records[index] for index in preamble_indices if not rows[index][0].startswith("#")]
    return TableLayout(body, None, first_data_line, description, titles)


def _find_first_data_row(rows: Sequence[list[str]], body: BodySample) -> int:
    """Return the index at which a table without a header starts. An invalid first row counts."""
    start = next(
        index
        for index, row in enumerate(rows)
        if body.has_values(row) and (len(row) == body.field_count or is_number_or_date(row[0]))
    )
    # Skip a block of metadata rows, if a blank line ends it.
    metadata_end = next(
        (index for index in range(start, len(rows)) if not body.is_metadata_row(rows[index])), start
    )
    if not any(rows[metadata_end]):
        return next((index for index in range(metadata_end, len(rows)) if any(rows[index])), start)
    while start and len(rows[start - 1]) == body.field_count:
        previous_row = rows[start - 1]
        if sum(map(bool, previous_row)) < 2 and not body.has_repeated_level(previous_row):
            break
        start -= 1
    return start


def _find_header_candidates(rows: Sequence[list[str]], body: BodySample) -> dict[int, list[str]]:
    """Map the index of each row just above the data that could be the header to its names."""
    candidates: dict[int, list[str]] = {}
    if not body.value_column_units:
        return candidates
    nonblank_indices = [index for index, row in enumerate(rows) if any(row)]
    for rank, index in enumerate(nonblank_indices):
        row = rows[index]
        if names := body.parse_header_row(row, is_first=not candidates):
            has_values = body.has_values(names)
            follows_candidate = index - 1 in candidates
            has_header = any(map(body.is_mostly_filled, candidates.values()))
            if has_header and has_values and follows_candidate:
                break  # This is the first data row, with an invalid cell.
            previous_row = rows[index - 1] if index else []
            # A header under keys and values replaces them, but keys under a header do not.
            starts_new_block = not any(previous_row) or (
                not follows_candidate
                and body.is_metadata_row(previous_row)
                and not any(map(is_number_or_date, names))
                and all(
                    sum(map(bool, names)) >= sum(map(bool, other)) for other in candidates.values()
                )
            )
            if starts_new_block and not has_values and body.is_mostly_filled(names):
                candidates = {}
            candidates[index] = names
        elif body.is_data_row(row):
            # A line such as "Exported,2024" is not data if a blank line and a header follow it.
            next_indices = nonblank_indices[rank + 1 : rank + 4]
            if is_number_or_date(row[0]) or not any(
                _is_table_start(rows, next_index, body) for next_index in next_indices
            ):
                break
    return candidates


def _is_table_start(rows: Sequence[list[str]], index: int, body: BodySample) -> bool:
    """Return whether `rows[index]` is a complete header after a blank line and before data."""
    if any(rows[index - 1]):
        return False
    names = body.parse_header_row(rows[index])
    if not names or not all(names) or body.has_values(names):
        return False
    return any(map(body.is_data_row, rows[index + 1 : index + 4]))


def _choose_header(candidates: Mapping[int, list[str]], body: BodySample) -> int:
    """Return the index of the candidate with the most distinct names, and the first among equals.

    Short names that are followed by phrases, as a survey's codes by its questions, always win.
    """
    first_full_index = next((index for index, row in candidates.items() if all(row)), None)

    def score_header(index: int) -> tuple[int, ...]:
        row, next_row = candidates[index], candidates.get(index + 1, [])
        names = [cell for cell in row if cell]
        has_descriptions = (
            index == first_full_index
            and len(names) < 2 * len(set(names))
            and _count_phrases(next_row) > len(row) / 2 > _count_phrases(row)
        )
        is_key_value_pair = names[0].endswith(":")
        is_full = body.is_mostly_filled(row)
        return is_full, not is_key_value_pair, has_descriptions, len(set(names)), len(names)

    return max(candidates, key=score_header)


def _count_phrases(row: Sequence[str]) -> int:
    return sum(" " in cell for cell in row)
