"""Resolution of decimal separators and date orders, once for each source of a table.

The order of precedence is: the source's own cells, the cells of sources with the same separator,
the column's known schema or other sources, and convention. No cell is parsed before its notation
is resolved, so the result does not depend on the order of the rows.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from slopewise.io.cells.locale_detection import (
    NotationEvidence,
    apply_notation,
    choose_fallback_notation,
    collect_notation_evidence,
    infer_source_notations,
)
from slopewise.io.cells.numerals import is_currency, parse_numeral
from slopewise.io.readers.source import Source
from slopewise.io.schema import AMBIGUOUS_DECIMAL, Column, Schema

_MAX_ALWAYS_SCANNED_BYTES = 1 << 20

CellSamples = Mapping[str, Iterable[str]]
"""A sample of cells for each column, by name."""


class NotationResolver:
    """Resolves the notation of numeric and date columns lazily, scanning sources only as needed.

    `decimal_override` is the user's `--decimal`, and `known_schema` is that of a fitted model.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        columns: Iterable[Column],
        decimal_override: str | None,
        known_schema: Schema,
    ) -> None:
        self._sources = sources
        self._decimal_override = decimal_override
        self._known_schema = known_schema
        self._unresolved_columns = {
            column.name: column._replace(
                decimal=None, day_first=True if column.form == "compact" else None
            )
            for column in columns
            if column.kind != "text"
        }
        self._columns_by_source: dict[int, dict[str, Column]] = {}
        self._evidence_by_source: dict[int, dict[str, NotationEvidence]] = {}
        self.evidence: dict[str, NotationEvidence] = defaultdict(Counter)
        """For each column, the evidence seen when it was first sampled or resolved."""

    def get_source_columns(
        self, source_index: int, cell_samples: CellSamples | None = None
    ) -> dict[str, Column]:
        """Return one source's numeric and date columns, in a dict that later resolutions update.

        The first call infers what it can from `cell_samples`, which defaults to the source's own.
        """
        if source_index not in self._columns_by_source:
            self._columns_by_source[source_index] = dict(self._unresolved_columns)
            if cell_samples is None:
                cell_samples = self._sources[source_index].cell_samples
            evidence = self._collect_evidence(cell_samples)
            notations = self._infer_notations(source_index, evidence)
            self._apply_notations(source_index, notations, evidence)
        return self._columns_by_source[source_index]

    def get_resolved_column(self, name: str) -> Column:
        """Return column `name` as the first source that resolved it has it, or else unresolved."""
        for _, columns in sorted(self._columns_by_source.items()):
            if _is_notation_resolved(columns[name]):
                return columns[name]
        return self._unresolved_columns[name]

    def resolve_column(self, source_index: int, name: str, cell: str = ",") -> None:
        """Resolve the notation of column `name` in one source, scanning as many rows as needed.

        `cell` is the text that could not be parsed without it. The default disables the fast path
        for cells without a comma. A date order stays unresolved if nothing determines it.
        """
        column = self.get_source_columns(source_index)[name]
        if _is_notation_resolved(column):
            return
        separator = self._sources[source_index].separator
        known_column = self._known_schema.columns.get(name)
        is_plain_number = column.kind == "number" and not (known_column or is_currency(column.unit))
        is_plain_number &= separator == "," and "," not in cell
        if is_plain_number and not self._may_have_thousands_points(source_index, name, cell):
            # No scan is needed: only the column's own cells could override the point, later.
            self._apply_notations(source_index, {name: "."}, self.evidence)
            return

        same_separator_indices = [
            index for index, source in enumerate(self._sources) if source.separator == separator
        ]
        evidence: dict[str, NotationEvidence] = defaultdict(Counter)
        for index in dict.fromkeys([source_index, *same_separator_indices]):
            _merge_evidence(evidence, self._scan_source_evidence(index, name))
            notations = self._infer_notations(source_index, evidence)
            if name in notations:
                if index != source_index:
                    notations = {name: notations[name]}
                self._apply_notations(source_index, notations, evidence)
                return

        has_same_separator = known_column is not None and self._known_schema.separator == separator
        known_column = known_column or self._infer_from_other_dialects(name, same_separator_indices)
        notation = choose_fallback_notation(
            evidence[name], column, separator, known_column, has_same_separator
        )
        if notation:
            # All of these sources were inconclusive, so none needs another scan.
            for index in same_separator_indices:
                self._apply_notations(index, {name: notation}, evidence)

    def _may_have_thousands_points(self, source_index: int, name: str, cell: str) -> bool:
        """Return whether column `name` must be scanned for cells such as 999 beside 1.000.

        A large source is spared that scan if its sample has no integer, unless it seems sorted.
        """
        evidence = self.evidence[name] + collect_notation_evidence([cell], "number")
        if evidence["integer"] or not evidence["trailing zero"]:
            return bool(evidence["integer"])
        source = self._sources[source_index]
        numerals = filter(None, map(parse_numeral, source.cell_samples.get(name, ())))
        values = [numeral.point_value or 0 for numeral in numerals]
        is_sorted = values in (sorted(values), sorted(values, reverse=True))
        return is_sorted or source.progress_total <= _MAX_ALWAYS_SCANNED_BYTES

    def override_from_own_cells(self, source_index: int, name: str) -> bool:
        """Resolve column `name` again from all its cells in one source, ignoring other columns.

        Return whether its notation changed.
        """
        columns = self.get_source_columns(source_index)
        previous = columns[name]
        evidence: dict[str, NotationEvidence] = defaultdict(Counter)
        for cell_samples in self._sources[source_index].iter_evidence_cells([name]):
            _merge_evidence(evidence, self._collect_evidence(cell_samples))
        notations = self._infer_notations(source_index, evidence)
        if name in notations:
            columns[name] = apply_notation(previous, notations[name], evidence[name])
        current = columns[name]
        return (previous.decimal, previous.day_first) != (current.decimal, current.day_first)

    def _infer_from_other_dialects(
        self, name: str, excluded_indices: Sequence[int]
    ) -> Column | None:
        """Return column `name` as resolved by the first conclusive source not excluded, if any."""
        column = self._unresolved_columns[name]
        for index, source in enumerate(self._sources):
            if index in excluded_indices:
                continue
            evidence = self._scan_source_evidence(index, name)
            notation = self._infer_notations(index, evidence).get(name)
            if not notation and evidence[name].keys() & {"ambiguous .", "ambiguous ,"}:
                notation = choose_fallback_notation(
                    evidence[name],
                    column,
                    source.separator,
                    known_column=None,
                    has_same_separator=False,
                )
            if notation and notation != AMBIGUOUS_DECIMAL:
                return apply_notation(column, notation, evidence[name])
        return None

    def _scan_source_evidence(self, source_index: int, name: str) -> dict[str, NotationEvidence]:
        """Collect evidence for all columns of one source, until it resolves column `name`.

        The result of a complete scan is cached.
        """
        if source_index in self._evidence_by_source:
            return self._evidence_by_source[source_index]
        evidence: dict[str, NotationEvidence] = defaultdict(Counter)
        source = self._sources[source_index]
        for cell_samples in source.iter_evidence_cells(list(self._unresolved_columns)):
            _merge_evidence(evidence, self._collect_evidence(cell_samples))
            if name in self._infer_notations(source_index, evidence):
                return evidence
        return self._evidence_by_source.setdefault(source_index, evidence)

    def _collect_evidence(self, cell_samples: CellSamples) -> dict[str, NotationEvidence]:
        """Count the evidence for each numeric or date column in `cell_samples`."""
        return {
            name: collect_notation_evidence(cell_samples[name], column.kind)
            for name, column in self._unresolved_columns.items()
            if name in cell_samples
        }

    def _infer_notations(
        self, source_index: int, evidence: Mapping[str, NotationEvidence]
    ) -> dict[str, str]:
        """Return the notations that `evidence` determines for one source, by column name."""
        separator = self._sources[source_index].separator
        has_same_separator = self._known_schema.separator == separator
        known_columns = self._known_schema.columns if has_same_separator else {}
        return infer_source_notations(
            self._unresolved_columns, evidence, separator, self._decimal_override, known_columns
        )

    def _apply_notations(
        self,
        source_index: int,
        notations: Mapping[str, str],
        evidence: Mapping[str, NotationEvidence],
    ) -> None:
        """Set `notations` on one source's unresolved columns, and record `evidence` for notes."""
        columns = self.get_source_columns(source_index)
        for name, notation in notations.items():
            column = columns[name]
            if not _is_notation_resolved(column):
                columns[name] = apply_notation(column, notation, evidence.get(name, Counter()))
        for name, column_evidence in list(evidence.items()):
            self.evidence[name] |= column_evidence


def _merge_evidence(
    total: dict[str, NotationEvidence], addition: Mapping[str, NotationEvidence]
) -> None:
    """Add the counts in `addition` to the defaultdict `total`, in place."""
    for name, column_evidence in addition.items():
        total[name].update(column_evidence)


def _is_notation_resolved(column: Column) -> bool:
    return (column.day_first if column.kind == "date" else column.decimal) is not None
