"""Notes on the columns that were read by a convention."""

from collections.abc import Iterator, Mapping, Sequence

from slopewise.i18n import N_, _
from slopewise.io.cells.dates import TWO_DIGIT_YEAR_PIVOT
from slopewise.io.cells.locale_detection import NotationEvidence, infer_column_notation
from slopewise.io.cells.numerals import is_currency
from slopewise.io.schema import Column, ColumnForm, ColumnKind
from slopewise.text import format_list, quote_text

# Notes are listed in this order.
_NOTE_TEMPLATES_BY_CODE = {
    "decimal_point_assumed": N_(
        "In {names}, a point as in 1.234 was read as a decimal point. If it is a thousands "
        "separator, give --decimal ,"
    ),
    "thousands_point_assumed": N_(
        "In {names}, a point as in 1.234 was read as a thousands separator. If it is a decimal "
        "point, give --decimal ."
    ),
    "digits_read_as_numbers": N_(
        "In {names}, whole numbers that are stored as text or padded with zeros were read as "
        "numbers."
    ),
    "digits_read_as_categories": N_(
        "In {names}, whole numbers that are stored as text or padded with zeros were read as "
        "categories."
    ),
    "clock_times_read": N_(
        "In {names}, times were read as fractions of a day, so that 12:00:00 is 0.5."
    ),
    "durations_read": N_("In {names}, durations were read in days."),
    "compact_dates_read": N_("In {names}, numbers such as 20240131 were read as dates."),
}
_NOTE_CODES_BY_FORM: dict[ColumnForm, str] = {
    "clock": "clock_times_read",
    "duration": "durations_read",
    "compact": "compact_dates_read",
}


def build_column_notes(
    columns: Sequence[tuple[Column, ColumnKind]],
    evidence_by_column: Mapping[str, NotationEvidence],
    has_decimal_commas: bool,
) -> list[str]:
    """Return notes on the units and conventions with which `columns` were read.

    `columns` pairs each column with the kind that it was read as. `has_decimal_commas` says that
    some column of the table has decimal commas.
    """
    value_columns = [column for column, kind in columns if kind != "text"]
    notes = []
    units = [
        _("{unit} in {name}", unit=quote_text(column.unit), name=quote_text(column.name))
        for column in value_columns
        if column.unit and not column.form
    ]
    if units:
        notes.append(
            _(
                "Numbers were read as written, without their units: {units}.",
                code="units_removed",
                units=format_list(units),
            )
        )

    columns_by_code: dict[str, list[Column]] = {code: [] for code in _NOTE_TEMPLATES_BY_CODE}
    for column, kind in columns:
        evidence = evidence_by_column.get(column.name)
        for code in _iter_note_codes(column, kind, evidence, has_decimal_commas):
            columns_by_code[code].append(column)
    for code, template in _NOTE_TEMPLATES_BY_CODE.items():
        if columns_by_code[code]:
            notes.append(_(template, code=code, names=_format_names(columns_by_code[code])))

    if short_year_columns := [column for column in value_columns if column.form == "short year"]:
        notes.append(
            _(
                "In {names}, two-digit years were read as {first_year} to {last_year}.",
                code="two_digit_years_read",
                names=_format_names(short_year_columns),
                first_year=TWO_DIGIT_YEAR_PIVOT,
                last_year=TWO_DIGIT_YEAR_PIVOT + 99,
            )
        )
    return notes


def _iter_note_codes(
    column: Column, kind: ColumnKind, evidence: NotationEvidence | None, has_decimal_commas: bool
) -> Iterator[str]:
    """Yield the keys of `_NOTE_TEMPLATES_BY_CODE` that apply to `column`, read as `kind`."""
    if kind == "text":
        if column.is_quoted and column.kind == "text":
            yield "digits_read_as_categories"
        return
    if column.is_quoted:
        yield "digits_read_as_numbers"
    if column.form in _NOTE_CODES_BY_FORM:
        yield _NOTE_CODES_BY_FORM[column.form]
    if evidence and evidence["ambiguous ."] and not infer_column_notation(evidence):
        may_be_thousands = has_decimal_commas or is_currency(column.unit)
        if column.decimal == ",":
            yield "thousands_point_assumed"
        elif column.decimal == "." and may_be_thousands:
            yield "decimal_point_assumed"


def _format_names(columns: Sequence[Column]) -> str:
    return format_list(quote_text(column.name) for column in columns)
