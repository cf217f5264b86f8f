"""Recognition of the titles above a text table, by their spacing and punctuation."""

import re
from collections.abc import Sequence

from slopewise.io.cells.values import is_missing_cell, is_number_or_date

_LETTER_PATTERN = re.compile(r"(?<![\d.])[^\W\d_]")  # Not the e of 1e3.
# Unlike punctuation in a title, a separator is not followed by a space.
_FIELD_BOUNDARY_PATTERN = re.compile(r"\t|[,;|]\S")
_CAPTION_PATTERN = re.compile(r"(?i:table|tabelle|tableau|tabla|figure|表) ?[\w.-]*\d[.:：]\s")


def count_title_lines(lines: Sequence[str]) -> int:
    """Return how many leading `lines` are prose that a blank line separates from a table."""
    title_line_count = 0
    for index, line in enumerate(lines):
        if not line:
            title_line_count = index + 1
        elif not _is_prose(line):
            break
    else:
        return 0
    # Rows such as "Oslo, 2" resemble prose too, and what follows them may be only a footnote.
    digit_mask = [re.search(r"\d", line) is not None for line in lines]
    is_table_below = sum(digit_mask[title_line_count:]) >= sum(digit_mask[:title_line_count])
    return title_line_count if is_table_below else 0


def is_title_line(lines: Sequence[str], separator: str, next_cells: Sequence[str]) -> bool:
    """Return whether the first of the stripped `lines` is a title, though `separator` splits it.

    It is if it has spacing that the table lacks, as "Sales, by region" has above 1,2, and no data
    follow at once. `next_cells` are the fields of the second line.
    """
    line, table_lines = lines[0], [other for other in lines[1:] if other]
    if not _is_prose(line) or line.startswith("#"):
        return False
    if _CAPTION_PATTERN.match(line):
        return True
    has_data_next = any(is_number_or_date(cell) or is_missing_cell(cell) for cell in next_cells)
    if (has_data_next and any(next_cells)) or not re.search(r"\d", "".join(table_lines)):
        return False
    spacings = [", ", "; ", "| ", "  "] if separator.isspace() else [separator + " "]
    return any(
        spacing in line and 2 * sum(spacing in other for other in table_lines) < len(table_lines)
        for spacing in spacings
    )


def _is_prose(line: str) -> bool:
    return bool(_LETTER_PATTERN.search(line)) and not _FIELD_BOUNDARY_PATTERN.search(line)
