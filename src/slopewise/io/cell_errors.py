"""Errors for cells that cannot be parsed. Each names the option that reads the table."""

from collections.abc import Mapping, Sequence

from slopewise.errors import DataError
from slopewise.i18n import N_, _
from slopewise.io.batch_conversion import CellConversionError
from slopewise.io.cells.codes import CellCodes
from slopewise.io.cells.dates import parse_date
from slopewise.io.cells.flags import split_flag
from slopewise.io.cells.numerals import ParsedNumeral, format_canonical_number, parse_numeral
from slopewise.io.cells.values import is_measured_in_days
from slopewise.io.invalid_cells import find_cell_remedies
from slopewise.io.readers.source import Source
from slopewise.io.schema import AMBIGUOUS_DECIMAL, Column
from slopewise.text import join_sentences, quote_text

_MAX_ADVISED_CODES = 8


def build_invalid_cell_error(
    error: CellConversionError,
    location: str,
    sources: Sequence[Source],
    value_columns: Mapping[str, Column],
    codes: CellCodes,
    is_prediction_input: bool,
) -> DataError:
    """Build the error that explains why the cell of `error`, at `location`, is invalid.

    `sources` are searched for all the invalid cells of `value_columns`, the numbers and dates in
    use, so that one `--flags` or `--na` covers them. `is_prediction_input` says that a fitted
    model has fixed the column's kind and unit.
    """
    text, column = error.text, error.column
    details = {"name": quote_text(column.name), "text": quote_text(text), "location": location}
    numeral, date = parse_numeral(text), parse_date(text)
    if error.kind == "date":
        if date and column.form != "clock" and date.form not in ("clock", "duration"):
            return _build_date_order_error(column, codes.advise_missing_codes([text]), details)
        cause = _describe_invalid_date(column, details)
    elif numeral and numeral.select_value(column.decimal) is None:
        return _build_decimal_error(numeral, column, codes.advise_missing_codes([text]), details)
    else:
        cause = _describe_invalid_number(text, column, is_prediction_input, details)

    code = getattr(cause, "code", None)
    remedies = find_cell_remedies(sources, value_columns, codes.missing_codes)
    marks = {column.unit, (split_flag(text) or ("", ""))[1]}
    has_flag = error.kind == "number" and not marks.isdisjoint(remedies.flags)
    has_other_unit = code in ("unit_mismatch", "model_unit_mismatch")
    missing_codes = remedies.missing_codes
    if len(missing_codes) > _MAX_ADVISED_CODES:
        missing_codes = []
    if not (has_flag or has_other_unit):
        missing_codes = list(dict.fromkeys([text, *missing_codes]))
    sentences = [
        cause,
        codes.advise_flags([] if has_other_unit and not has_flag else remedies.flags),
        codes.advise_missing_codes(missing_codes),
    ]
    if has_other_unit and not (has_flag or is_prediction_input):
        sentences.append(_("To leave the column out, name the others with -x and -y."))
    elif code == "invalid_cell" and not is_prediction_input:
        sentences.append(_("If it is a feature that holds categories, name it in --categorical."))
    return DataError(join_sentences(sentences), code=None)  # The cause has the code.


def _describe_invalid_date(column: Column, details: Mapping[str, str]) -> str:
    """Describe a cell that is not of the kind of its date `column`. `details` identify it."""
    if column.form == "clock":
        return _(
            "Column {name} has {text} on {location}, which is not a time. Write it like 13:30:00, "
            "or leave the cell empty.",
            code="invalid_time",
            **details,
        )
    return _(
        "Column {name} has {text} on {location}, which is not a date. Write it like "
        "2024-01-31, or leave the cell empty.",
        code="invalid_date",
        **details,
    )


def _build_date_order_error(
    column: Column, missing_advice: str, details: Mapping[str, str]
) -> DataError:
    """Build the error for a date that has no value in the order of day and month of `column`.

    `missing_advice` is the sentence with the `--na` for that cell.
    """
    if column.day_first is None:
        return DataError(
            "Column {name} has {text} on {location}, and no date shows whether the day or month "
            "is first. Write them like 2024-01-31, or name other columns with -x.",
            code="ambiguous_date_order",
            **details,
        )
    if column.day_first:
        template = N_(
            "Column {name} has {text} on {location}, but its other dates have the day first. "
            "Write them all like 2024-01-31."
        )
    else:
        template = N_(
            "Column {name} has {text} on {location}, but its other dates have the month first. "
            "Write them all like 2024-01-31."
        )
    cause = _(template, code="date_order_mismatch", **details)
    return DataError(join_sentences([cause, missing_advice]), code=None)


def _build_decimal_error(
    numeral: ParsedNumeral, column: Column, missing_advice: str, details: Mapping[str, str]
) -> DataError:
    """Build the error for a `numeral` that has no value with the decimal separator of `column`.

    `missing_advice` is the sentence with the `--na` for that cell.
    """
    point_value, comma_value = numeral.point_value, numeral.comma_value
    if column.decimal == AMBIGUOUS_DECIMAL and point_value is not None and comma_value is not None:
        return DataError(
            "Column {name} has {text} on {location}, which is {point_value} with a decimal point "
            "and {comma_value} with a decimal comma. Give --decimal . or --decimal , or write no "
            "thousands separators.",
            code="ambiguous_decimal",
            point_value=format_canonical_number(point_value),
            comma_value=format_canonical_number(comma_value),
            **details,
        )
    if column.decimal == ",":
        template = N_(
            "Column {name} has {text} on {location}, but is read with a decimal comma. Correct "
            "it, or give --decimal."
        )
    else:
        template = N_(
            "Column {name} has {text} on {location}, but is read with a decimal point. Correct "
            "it, or give --decimal."
        )
    cause = _(template, code="decimal_mismatch", **details)
    return DataError(join_sentences([cause, missing_advice]), code=None)


def _describe_invalid_number(
    text: str, column: Column, is_prediction_input: bool, details: Mapping[str, str]
) -> str:
    """Describe `text`, which is not a number or is not in the unit of `column`."""
    numeral, date = parse_numeral(text), parse_date(text)
    is_time_span = date and date.form in ("clock", "duration") and not is_measured_in_days(column)
    if is_prediction_input and (numeral or is_time_span):
        if column.unit:
            template = N_(
                "Column {name} has {text} on {location}, but the model was fitted on numbers in "
                "{unit}. Convert it, and give only the number."
            )
        else:
            template = N_(
                "Column {name} has {text} on {location}, but the model was fitted on numbers "
                "without a unit. Convert it, and give only the number."
            )
        unit = quote_text(column.unit)
        return _(template, code="model_unit_mismatch", unit=unit, **details)
    if numeral and column.unit:
        return _(
            "Column {name} has {text} on {location}, but its other numbers are in {unit}. Give "
            "them all in one unit.",
            code="unit_mismatch",
            unit=quote_text(column.unit),
            **details,
        )
    return _(
        "Column {name} has {text} on {location}, which is not a number.",
        code="invalid_cell",
        **details,
    )
