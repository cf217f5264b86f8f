"""The codes that the user declares for a table's cells: `--na` and `--flags`."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from slopewise.i18n import _
from slopewise.io.cells.flags import FOOTNOTE_SYMBOLS, remove_flags
from slopewise.io.cells.values import is_number_or_date
from slopewise.io.option_advice import quote_list_option
from slopewise.io.schema import Schema
from slopewise.options import ReadOptions
from slopewise.text import format_list, quote_text


class CellCodes(NamedTuple):
    """The missing-value codes and the flags of one table."""

    missing_codes: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    @classmethod
    def from_options(cls, read_options: ReadOptions, known_schema: Schema | None) -> Self:
        """Return the codes of `read_options`, followed by those of a model's `known_schema`."""
        schema = known_schema or Schema()
        codes = cls(read_options.na or (), read_options.flags or ())
        return codes.add_codes(schema.missing, schema.flags)

    def add_codes(self, missing_codes: Sequence[str] = (), flags: Sequence[str] = ()) -> Self:
        """Return these codes, followed by those of `missing_codes` and `flags` that are new."""
        return self._replace(
            missing_codes=tuple(dict.fromkeys((*self.missing_codes, *missing_codes))),
            flags=tuple(dict.fromkeys((*self.flags, *flags))),
        )

    def find_new_footnote_symbols(self, cell: str) -> list[str]:
        """Return the `FOOTNOTE_SYMBOLS` that follow the value in `cell`, and are not yet flags."""
        value_text = self.clean_cell(cell)
        marks = cell.removeprefix(value_text) if is_number_or_date(value_text) else ""
        return [
            symbol for symbol in FOOTNOTE_SYMBOLS if symbol in marks and symbol not in self.flags
        ]

    def clean_cell(self, cell: str) -> str:
        """Return the stripped `cell` without flags, or "" if it is a word for a missing value."""
        if cell in self.missing_codes and not is_number_or_date(cell):
            return ""
        if self.flags or cell.endswith(FOOTNOTE_SYMBOLS):
            return remove_flags(cell, (*self.flags, *FOOTNOTE_SYMBOLS))
        return cell

    def advise_flags(self, new_flags: Sequence[str]) -> str:
        """Return a sentence with the `--flags` that adds `new_flags`; "" if there are none."""
        if not new_flags:
            return ""
        return _(
            "If the numbers keep their value without the marks {marks}, give --flags {flags}.",
            marks=format_list(map(quote_text, new_flags)),
            flags=quote_list_option("flags", self.add_codes(flags=new_flags).flags),
        )

    def advise_missing_codes(self, new_codes: Sequence[str]) -> str:
        """Return a sentence with the `--na` that adds `new_codes`; "" if there are none."""
        if not new_codes:
            return ""
        return _(
            "To read {cells} as missing, give --na {na}.",
            cells=format_list(quote_text(code, 30) for code in new_codes),
            na=quote_list_option("na", self.add_codes(new_codes).missing_codes),
        )
