"""Screening of automatically selected features, to exclude identifiers and unusable columns."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from slopewise.dataset.request import DesignSpec
from slopewise.dataset.row_counts import MAX_LEVELS, RowCounts
from slopewise.i18n import N_, _
from slopewise.io.batch import Batch
from slopewise.io.table import Table
lazy from slopewise.io.cells.type_inference import has_categorical_cardinality

_IDENTIFIER_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)\W*$|^id[-_ .]\w|(编号|编码|学号|工号)$)|[a-z]I[dD]$"
)
_ROW_NUMBER_PATTERN = re.compile(
    r"(?i)\W*(#|№|(row|record|obs|observation|serial|line|case|s|sl|sr)?[\W_]*"
    r"(no|nr|nº|num|number|index|idx)|row(s|names?)?|obs|observation|serial|case|level_0"
    r"|序号|序號|行号|番号|번호|номер|(№|n)\s*п/п)\W*"
)
DATE_REASON = N_("dates")
TOO_MANY_LEVELS_REASON = N_("over {max_count:,} different values")


class FeatureScreening(NamedTuple):
    """The classification of the candidate features from the first rows of a table.

    Exclusion reasons are English templates, since callers compare them. `format_excluded_column`
    translates them.
    """

    exclusion_reasons: dict[str, str]
    """The reason for each column that the first rows suffice to exclude."""
    tracked_columns: frozenset[str]
    """The columns for which the decision needs statistics of all rows."""
    row_number_columns: frozenset[str]
    """The columns named like a row number. They are excluded if their values are consecutive."""
    identifier_columns: frozenset[str]
    """The columns named like an identifier that have no duplicates in the first rows."""
    index_columns: Mapping[str, bool] = {}
    """For an unnamed first column of labels or integers, whether the first rows repeat a value."""

    def find_excluded_columns(
        self, design_spec: DesignSpec, row_counts: RowCounts
    ) -> dict[str, str]:
        """Return the reason for each candidate feature to exclude, given `row_counts`."""
        reasons = dict(self.exclusion_reasons)
        for name in design_spec.candidate_features - reasons.keys():
            if name in self.tracked_columns or name in row_counts.missing_counts:
                reason = self._find_exclusion_reason(name, row_counts, design_spec.has_intercept)
                if reason:
                    reasons[name] = reason
        if len(reasons) == len(design_spec.candidate_features) == len(design_spec.term_specs):
            # No feature is left, so the user presumably wants a trend in time or in row order.
            for reason in (DATE_REASON, "row number", "row index"):
                names = [name for name in design_spec.column_types if reasons.get(name) == reason]
                if names:
                    del reasons[names[0]]
                    break
        return reasons

    def _find_exclusion_reason(
        self, name: str, row_counts: RowCounts, has_intercept: bool
    ) -> str | None:
        """Return why the column `name` is excluded, or None if it is a usable feature."""
        unparsed_count = row_counts.unparsed_count
        missing_count = row_counts.missing_counts.get(name, unparsed_count) - unparsed_count
        present_count = row_counts.read_count - unparsed_count - missing_count
        if name in self.index_columns and self._is_row_index(name, row_counts, present_count):
            return N_("row index")
        if missing_count > present_count:
            if not present_count:
                return N_("empty")
            return _(
                "empty in {missing_count:,} of {row_count:,} rows",
                missing_count=missing_count,
                row_count=row_counts.read_count,
            )
        if name in row_counts.levels:
            level_count = len(row_counts.levels[name])
            if level_count > MAX_LEVELS:
                return TOO_MANY_LEVELS_REASON
            if not has_categorical_cardinality(level_count, present_count):
                return N_("identifier or free text")
            return N_("constant") if level_count == 1 else None
        if values := row_counts.screened_values.get(name):
            if name in self.row_number_columns and values.are_consecutive:
                return N_("row number")
            may_be_unique = present_count <= values.high - values.low + 1 or values.high >= 2**53
            if name in self.identifier_columns and may_be_unique:
                return N_("identifier")
            if missing_count and has_intercept and values.low == values.high:
                return N_("constant")  # excluded now, so that its missing values drop no rows
        return None

    def _is_row_index(self, name: str, row_counts: RowCounts, present_count: int) -> bool:
        """Return whether the unnamed column `name` identifies or counts the rows.

        Labels or numbers that recur, such as years, are a variable. A counter recurs too if tables
        were concatenated or resampled, but it starts near zero.
        """
        if name in row_counts.levels:
            return 2 * len(row_counts.levels[name]) > present_count
        if not (values := row_counts.screened_values.get(name)):
            return True
        value_range = values.high - values.low
        has_repeats = self.index_columns[name] or present_count > value_range + 1
        return not has_repeats or values.low <= max(1, value_range / 4) or not value_range


def classify_candidate_features(
    table: Table, design_spec: DesignSpec, head: Batch
) -> FeatureScreening:
    """Classify the candidate features of `design_spec` from `head`, the first rows of `table`."""
    reasons = {}
    tracked_columns: set[str] = set()
    row_number_columns: set[str] = set()
    identifier_columns: set[str] = set()
    index_columns: dict[str, bool] = {}
    for column_index, column in enumerate(table.columns):
        name = column.name
        if name not in design_spec.candidate_features:
            continue
        if column.form == "nested":
            reasons[name] = N_("lists")
        elif column.kind == "date":
            reasons[name] = DATE_REASON
        elif column.is_index and column_index > 0:
            reasons[name] = N_("row index")
        elif column.is_index and column.kind == "text":
            if len(head.labels[name].count_levels(MAX_LEVELS + 1)) > MAX_LEVELS:
                reasons[name] = N_("row index")
            else:
                tracked_columns.add(name)
                index_columns[name] = False
        elif column.is_index and _has_only_integers(values := head.numbers[name]):
            if np.nanmin(values) in (0, 1):  # No later row can show that it is not a counter.
                reasons[name] = N_("row index")
            else:
                tracked_columns.add(name)
                index_columns[name] = not _has_unique_integers(values)
        elif column.kind == "text":
            if len(head.labels[name].count_levels(MAX_LEVELS + 1)) > MAX_LEVELS:
                reasons[name] = TOO_MANY_LEVELS_REASON
            else:
                tracked_columns.add(name)
        elif len(values := head.numbers[name]):
            is_identifier = is_identifier_name(name)
            is_row_number = _ROW_NUMBER_PATTERN.fullmatch(name)
            # The name is not sufficient: the values must also be unique integers.
            is_suspect = is_identifier or is_row_number or column_index == 0
            if is_suspect and _has_unique_integers(values):
                tracked_columns.add(name)
                if is_identifier:
                    identifier_columns.add(name)
                elif is_row_number:
                    row_number_columns.add(name)
            elif is_identifier or not (values[0] < values[-1] or values[0] > values[-1]):
                tracked_columns.add(name)  # equal or NaN end values: it may be constant
    return FeatureScreening(
        exclusion_reasons=reasons,
        tracked_columns=frozenset(tracked_columns),
        row_number_columns=frozenset(row_number_columns),
        identifier_columns=frozenset(identifier_columns),
        index_columns=index_columns,
    )


def format_excluded_column(name: str, reason: str) -> str:
    """Return "name (reason)", translating the exclusion `reason`."""
    return _("{name} ({detail})", name=name, detail=_(reason, max_count=MAX_LEVELS))


def is_identifier_name(name: str) -> bool:
    return _IDENTIFIER_PATTERN.search(name) is not None


def _has_only_integers(values: np.ndarray) -> bool:
    """Return whether `values` has finite values, and all of them are integers."""
    finite_values = values[np.isfinite(values)].astype(np.float64)
    return len(finite_values) > 0 and bool((finite_values == finite_values.round()).all())


def _has_unique_integers(values: np.ndarray) -> bool:
    """Return whether the finite `values` are distinct integers. From 2**53, rounding may tie."""
    if (np.isfinite(values[0]) and values[0] % 1 > 0) or not _has_only_integers(values):
        return False
    ordered = np.sort(values[np.isfinite(values)])
    return bool(((ordered[1:] > ordered[:-1]) | (ordered[1:] >= 2**53)).all())
