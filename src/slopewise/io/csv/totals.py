"""Detection of total rows. Labels select the candidates, and their values must confirm them."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import polars as pl

from slopewise.io.cells.values import is_missing_cell, is_number_or_date, strip_cell
from slopewise.io.csv.aggregates import (
    LabeledStatistic,
    is_statistic_row,
    is_subtotal_row,
    stack_sums_and_counts,
)
from slopewise.io.csv.polars_parser import list_undecoded_variants
from slopewise.io.readers.source import RawBatch
from slopewise.io.schema import Column
from slopewise.linalg.arrays import FloatArray

_CJK_TOTAL_WORDS = (
    *("小计", "合计", "总计", "汇总"),
    *("小計", "合計", "總計", "総計"),
    *("소계", "합계", "총계"),
)
_CJK_TOTAL_VARIANTS = [
    variant for word in _CJK_TOTAL_WORDS for variant in list_undecoded_variants(word)
]
_TOTAL_STEMS = ["tota", "sum", "gesamt", "того", "ТОГО", "сего", "СЕГО", *_CJK_TOTAL_VARIANTS]
_TOTAL_WORDS_PATTERN = (
    r"(sub|zwischen|gesamt)?(totals?|totale|totaal|summe)|(ins)?gesamt|итого|всего"
)
_CJK_TOTAL_PATTERN = "|".join(map(re.escape, _CJK_TOTAL_VARIANTS))
_TOTAL_LABEL_PATTERN = rf"(?i:\b({_TOTAL_WORDS_PATTERN})\b|^\s*sum\b)|{_CJK_TOTAL_PATTERN}"
_NATIONWIDE_PATTERN = "|".join(
    re.escape(variant)
    for word in ("全国", "全國", "전국")
    for variant in list_undecoded_variants(word)
)
_OVERALL_LABEL_PATTERN = re.compile(rf"(?i)\s*((all|overall)\b.*|world|{_NATIONWIDE_PATTERN})\s*")
_LABEL_SUFFIX_PATTERN = r"\.?( ?\(.*\))? ?[:：]?$"
_STATISTIC_LABEL_PATTERNS: dict[LabeledStatistic, str] = {
    "sum": _TOTAL_LABEL_PATTERN,
    "mean": r"(?i)^(((class|grand|overall) )?(average|avg|mean)|mittelwert|durchschnitt|moyenne"
    r"|promedio|média|среднее|平均值?|평균)" + _LABEL_SUFFIX_PATTERN,
    "other": r"(?i)^(s\.?(d|em?)|(std?\.?|standard) ?(dev(iation)?|err(or)?)?|var(iance)?|median"
    r"|(min|max)(imum)?|range|cv|count|n)" + _LABEL_SUFFIX_PATTERN,
}
_SUBTOTAL_LABEL_PATTERN = re.compile(rf"(?i)sub-?total|zwischen|{_CJK_TOTAL_PATTERN}")
"""The labels that cannot be the name of a firm or a product."""
_MIN_LABEL_COLUMNS = 3
_MIN_LONE_TOTAL_ROWS = 5
"""A sum of this many rows is no coincidence, even if the table has no other total."""
_MAX_FOOTER_ROWS = 12
_MAX_BUFFERED_ROWS = 20_000
_MAX_SPANNED_TOTALS = 16
"""The number of other totals that the rows of one total may span."""
_MAX_FALSE_CANDIDATES = 1_000
"""At this many candidates, collection stops unless more than 1% of them are totals."""


class _CandidateRow(NamedTuple):
    """A row that may be a total, because of its label or because it is one of the last."""

    line_number: int
    label: str
    values: FloatArray
    preceding_sums_and_counts: FloatArray
    """The sums and counts of all the rows above it."""
    is_separated: bool = False
    """It follows a blank line, or has no label although the previous row has one."""
    has_label_in_value_column: bool = False
    """Its label is in a column of numbers or dates."""


class TotalRowDetector:
    """Finds the total rows of one file. Call `add_batch` in order, then `find_total_lines`."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._label_columns = [
            *columns[:_MIN_LABEL_COLUMNS],
            *takewhile(lambda column: column.kind == "text", columns[_MIN_LABEL_COLUMNS:]),
        ]
        self._first_line = 0
        self._sums_and_counts = np.zeros((2, 1))
        self._row_count = 0
        self._candidates: list[_CandidateRow] = []
        self._is_collecting_candidates = True
        self._buffered_values: list[FloatArray] = []
        self._last_batches: list[tuple[RawBatch, pl.DataFrame]] = []
        self.unverified_total_line: int | None = None
        """The line number of the last or first row, if it is labeled as a total but is not one."""
        self.lone_total_line: int | None = None
        """The line number of a row that was kept because it sums only some of the others."""

    def add_batch(self, batch: RawBatch, numbers: pl.DataFrame) -> None:
        """Accumulate the next `batch`. `numbers` holds its numeric columns as floats."""
        row_count = len(batch.row_numbers)
        previous_candidate_count = len(self._candidates)
        if row_count and not self._row_count:
            self._first_line = int(batch.row_numbers[0])
        if row_count and self._is_collecting_candidates:
            self._collect_candidates(batch, numbers)

        sums_and_counts = np.array([(column.sum(), column.count()) for column in numbers]).T
        if not np.isfinite(sums_and_counts).all():
            sums_and_counts = stack_sums_and_counts(numbers.to_numpy()).sum(axis=0)
        self._sums_and_counts = self._sums_and_counts + sums_and_counts

        # A column of free text can match the labels on very many rows.
        if previous_candidate_count <= _MAX_FALSE_CANDIDATES < len(self._candidates):
            subtotal_count = len(self._find_subtotals(self._candidates))
            if subtotal_count <= _MAX_FALSE_CANDIDATES / 100:
                self._is_collecting_candidates = False
                self._candidates = []

        if self._row_count < _MAX_BUFFERED_ROWS:
            capacity = _MAX_BUFFERED_ROWS - self._row_count
            self._buffered_values.append(numbers.head(capacity).to_numpy())
        self._row_count += row_count
        # After a short batch, the footer may start in the previous one.
        previous_batches = self._last_batches[-1:] if row_count < _MAX_FOOTER_ROWS else []
        self._last_batches = [*previous_batches, (batch, numbers)]

    def find_total_lines(self) -> dict[int, bool]:
        """Map the line number of each total row to whether it is in the footer.

        Rows with a label are totals only if every row with that label is a sum of other rows.
        """
        data_labels: set[str] = set()
        while True:
            candidates = [row for row in self._candidates if row.label not in data_labels]
            subtotals = self._find_subtotals(candidates)
            rejected_labels = {row.label for row in candidates if row.line_number not in subtotals}
            inconsistent_labels = rejected_labels & {row.label for row in subtotals.values()}
            if not inconsistent_labels:
                footer_lines = self._find_footer_totals(subtotals, data_labels)
                lone_row = self._find_lone_total(subtotals, footer_lines)
                if not lone_row:
                    break
                self.lone_total_line = lone_row.line_number
                inconsistent_labels = {lone_row.label}
            data_labels |= inconsistent_labels
        total_lines = dict.fromkeys(subtotals, False) | dict.fromkeys(footer_lines, True)
        if not subtotals and self._is_first_row_total(len(footer_lines)):
            total_lines[self._first_line] = False
        return total_lines

    def _find_lone_total(
        self, subtotals: dict[int, _CandidateRow], footer_lines: Sequence[int]
    ) -> _CandidateRow | None:
        """Return the only one of `subtotals`, if rows on both sides show that its label is a name.

        A table with a total for the rows on one side would have one for the others too.
        """
        if len(subtotals) != 1:
            return None
        (row,) = subtotals.values()
        if row.line_number in footer_lines or row.has_label_in_value_column:
            return None
        preceding = row.preceding_sums_and_counts
        others = self._sums_and_counts - stack_sums_and_counts(row.values)
        sides = [preceding, others - preceding]
        if _SUBTOTAL_LABEL_PATTERN.search(row.label) or not all(side[1].any() for side in sides):
            return None
        spans = [others, *(side for side in sides if side[1].max() >= _MIN_LONE_TOTAL_ROWS)]
        return None if footer_lines or is_subtotal_row(row.values, np.array(spans), False) else row

    def _is_first_row_total(self, footer_row_count: int) -> bool:
        """Return whether the first row, whatever its label, has the sums of the rows under it.

        If it has not, but is labeled as a total, set `unverified_total_line`.
        """
        if not self._row_count:
            return False
        rows = np.concatenate(self._buffered_values)
        last_values = np.concatenate([numbers.to_numpy() for _, numbers in self._last_batches])
        other_values = np.concatenate(
            [rows[:1], last_values[len(last_values) - footer_row_count :]]
        )
        sums_and_counts = self._sums_and_counts - stack_sums_and_counts(other_values).sum(axis=0)
        data_rows = rows[1 : self._row_count - footer_row_count]
        if is_statistic_row(rows[0], sums_and_counts, data_rows, None, False, False):
            return True
        labels = [row.label for row in self._candidates]
        is_labeled = labels and self._candidates[0].line_number == self._first_line
        if is_labeled and labels.count(labels[0]) == 1 and " " not in labels[0]:
            self.unverified_total_line = self.unverified_total_line or self._first_line
        return False

    def _collect_candidates(self, batch: RawBatch, numbers: pl.DataFrame) -> None:
        """Add the rows of `batch` that are labeled as totals to the candidates."""
        labels = self._find_total_labels(batch.get_cells())
        if not labels:
            return
        values = numbers.to_numpy()
        increments = stack_sums_and_counts(values)
        preceding = self._sums_and_counts + increments.cumsum(axis=0) - increments
        row_indices = list(labels)
        line_numbers = np.asarray(batch.row_numbers)[row_indices].tolist()
        fields = (line_numbers, labels.values(), values[row_indices], preceding[row_indices])
        self._candidates.extend(
            _CandidateRow(line, label, row, sums, has_label_in_value_column=column.kind != "text")
            for line, (label, column), row, sums in zip(*fields, strict=True)
        )

    def _find_total_labels(self, frame: pl.DataFrame) -> dict[int, tuple[str, Column]]:
        """Map the index of each row of `frame` that is labeled as a total to its label and column.

        In a file's first row, labels such as "All" and "World" also count.
        """
        labels = {}
        for column in self._label_columns:
            cells = frame.get_column(column.name).alias("cells")
            if cells.dtype != pl.String:
                continue
            if not self._row_count and _OVERALL_LABEL_PATTERN.fullmatch(cells[0] or ""):
                labels[0] = cells[0], column
            # A substring search is many times faster than the regular expression, so it runs first.
            indices = cells.str.contains_any(_TOTAL_STEMS, ascii_case_insensitive=True).arg_true()
            if len(indices):
                indices = indices.filter(cells.gather(indices).str.contains(_TOTAL_LABEL_PATTERN))
            for index, label in zip(indices, cells.gather(indices), strict=True):
                labels[index] = label, column
        return dict(sorted(labels.items()))

    def _find_subtotals(self, candidates: Sequence[_CandidateRow]) -> dict[int, _CandidateRow]:
        """Return, by line number, the `candidates` that are the sum of a span of rows.

        A span reaches back to an earlier total or the first row, or forward to a later candidate
        or the last row, or it covers all other rows.
        """
        # Prefix sums at each candidate and at the end of the file, excluding all candidates.
        prefix_sums = np.array(
            [*(row.preceding_sums_and_counts for row in candidates), self._sums_and_counts]
        )
        column_count = prefix_sums.shape[2]
        candidate_values = np.reshape([row.values for row in candidates], (-1, column_count))
        prefix_sums[1:] -= stack_sums_and_counts(candidate_values).cumsum(axis=0)

        subtotals = {}
        subtotal_sums = 0 * self._sums_and_counts
        # Prefix sums at the start of the file and at each subtotal, excluding all subtotals.
        span_starts = [subtotal_sums]
        rejected_labels = set()
        for index, row in enumerate(candidates):
            if row.label in rejected_labels:
                continue
            increment = stack_sums_and_counts(row.values)
            preceding = row.preceding_sums_and_counts - subtotal_sums
            following = self._sums_and_counts - row.preceding_sums_and_counts - increment
            starts = np.array([span_starts[0], *span_starts[-_MAX_SPANNED_TOTALS:]])
            ends = np.array(
                [*prefix_sums[index + 1 : index + _MAX_SPANNED_TOTALS], prefix_sums[-1]]
            )
            whole_spans = [following, preceding + following]  # A sort may move a total anywhere.
            spans = np.concatenate([preceding - starts, ends - prefix_sums[index], whole_spans])
            if is_subtotal_row(row.values, spans, has_other_total_rows=len(candidates) > 1):
                subtotals[row.line_number] = row
                subtotal_sums = subtotal_sums + increment
                span_starts.append(preceding)
            else:
                rejected_labels.add(row.label)
        return subtotals

    def _find_footer_totals(
        self, subtotals: dict[int, _CandidateRow], data_labels: set[str]
    ) -> list[int]:
        """Return the line numbers of the trailing rows that are statistics of all rows above.

        If there are none, but the last row is labeled as one, set `unverified_total_line`.
        """
        rows = self._collect_trailing_rows(data_labels)
        statistics = [_parse_statistic_label(row.label) for row in rows]
        buffered_values = np.concatenate(self._buffered_values)
        for start, row in enumerate(rows):
            may_start_footer = (
                any(statistics[start : start + 2]) or row.is_separated or row is rows[-1]
            )
            if may_start_footer and self._is_statistics_footer(
                rows[start:], statistics[start:], subtotals, buffered_values
            ):
                return [footer_row.line_number for footer_row in rows[start:]]
        if rows and statistics[-1] in ("sum", "mean") and " " not in rows[-1].label:
            self.unverified_total_line = rows[-1].line_number
        return []

    def _is_statistics_footer(
        self,
        rows: Sequence[_CandidateRow],
        statistics: Sequence[LabeledStatistic | None],
        subtotals: dict[int, _CandidateRow],
        buffered_values: FloatArray,
    ) -> bool:
        """Return whether `rows`, the last of the file, are all statistics of the rows above them.

        `statistics` has what each row's label names. The first row must be confirmed; each later
        one must be confirmed, labeled as a statistic, or without values.
        """
        first_row = rows[0]
        earlier_subtotals = [
            stack_sums_and_counts(row.values)
            for row in subtotals.values()
            if row.line_number < first_row.line_number
        ]
        sums_and_counts = first_row.preceding_sums_and_counts - sum(earlier_subtotals)
        data_rows = buffered_values[: self._row_count - len(rows)]
        is_fully_buffered = len(buffered_values) == self._row_count
        has_all_rows = is_fully_buffered and not earlier_subtotals and len(rows) > 1
        has_separator_or_label = first_row.is_separated or bool(
            _OVERALL_LABEL_PATTERN.fullmatch(first_row.label)
        )
        verified_mask = [
            row.line_number in subtotals
            or is_statistic_row(
                row.values,
                sums_and_counts,
                data_rows,
                statistic,
                has_separator_or_label,
                has_all_rows,
            )
            for row, statistic in zip(rows, statistics, strict=True)
        ]
        # A median, or an extreme of a long table, is not computed: another verified row suffices.
        is_unverifiable = not is_fully_buffered or first_row.label.casefold() == "median"
        is_label_credible = statistics[0] and (
            first_row.has_label_in_value_column or (is_unverifiable and any(verified_mask))
        )
        if not (verified_mask[0] or is_label_credible):
            return False
        return all(
            is_verified or statistic or np.isnan(row.values).all()
            for row, statistic, is_verified in zip(rows, statistics, verified_mask, strict=True)
        )

    def _collect_trailing_rows(self, data_labels: set[str]) -> list[_CandidateRow]:
        """Return the last rows, back to one whose label is repeated or in `data_labels`."""
        batches = [batch for batch, _ in self._last_batches]
        frames = [
            pl.DataFrame([batch.get_cells().get_column(column.name) for column in self._columns])
            for batch in batches
        ]
        frame = pl.concat(frames, how="vertical_relaxed")
        line_numbers = np.concatenate([np.asarray(batch.row_numbers, int) for batch in batches])
        line_steps = np.diff(line_numbers)
        values = np.concatenate([numbers.to_numpy() for _, numbers in self._last_batches])
        preceding = self._sums_and_counts
        rows = []
        first_index = max(len(line_numbers) - _MAX_FOOTER_ROWS, 1)
        cells_by_index = dict(enumerate(frame.slice(first_index - 1).rows(), first_index - 1))
        increments = stack_sums_and_counts(values[first_index:])
        for index in reversed(range(first_index, len(line_numbers))):
            cells, previous_cells = cells_by_index[index], cells_by_index[index - 1]
            column, label = self._find_row_label(cells)
            is_repeated = column and (frame.get_column(column.name) == label).sum() > 1
            if is_repeated or label in data_labels:
                break
            follows_blank_line = line_steps[index - 1] > 1 and line_steps.min() == 1
            has_more_blanks = _count_blank_cells(cells) > _count_blank_cells(previous_cells)
            preceding = preceding - increments[index - first_index]
            rows.append(
                _CandidateRow(
                    line_number=int(line_numbers[index]),
                    label=strip_cell(label),
                    values=values[index],
                    preceding_sums_and_counts=preceding,
                    is_separated=follows_blank_line or (not label and has_more_blanks),
                    has_label_in_value_column=column is not None and column.kind != "text",
                )
            )
        return rows[::-1]

    def _find_row_label(self, cells: Sequence[object]) -> tuple[Column | None, str]:
        """Return the first of a row's `cells` that is text, with its column; else (None, "")."""
        for column, cell in zip(self._columns, cells, strict=True):
            if isinstance(cell, str):
                text = strip_cell(cell)
                if not (is_missing_cell(text) or is_number_or_date(text)):
                    return column, cell
        return None, ""


def _parse_statistic_label(label: str) -> LabeledStatistic | None:
    """Return the statistic that `label` names, if any."""
    for statistic, pattern in _STATISTIC_LABEL_PATTERNS.items():
        if re.search(pattern, label):
            return statistic
    return None


def _count_blank_cells(cells: Sequence[object]) -> int:
    return cells.count(None) + cells.count("")
