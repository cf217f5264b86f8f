"""Removal of the user's `--flags` from the cells of batches and sources."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
lazy import polars as pl

from slopewise.i18n import _
from slopewise.io.cells.flags import build_flag_pattern, remove_flags
from slopewise.io.cells.vectors import Vector, factorize_text
from slopewise.io.readers.source import Projection, RawBatch, Source
from slopewise.io.schema import Column, ColumnTypes
from slopewise.text import format_list, quote_text


class FlagRemover:
    """Wraps batches and sources so that their vectors lack `flags`. Their raw cells keep them."""

    def __init__(self, flags: Sequence[str]) -> None:
        self.flags = tuple(flags)
        self.flagged_names: set[str] = set()
        """The columns from which a flag has been removed so far."""

    def wrap_source(self, source: Source) -> Source:
        return _UnflaggedSource(source, self) if self.flags else source

    def wrap_batch(self, batch: RawBatch, columns: Mapping[str, Column] = {}) -> RawBatch:
        """Return `batch` without flags, except in text `columns`, where 12b and 12 are labels."""
        if not self.flags:
            return batch
        text_names = {
            name for name, column in columns.items() if column.kind == "text" and not column.form
        }
        return batch._replace(get_vector=partial(self._read_vector, batch, text_names))

    def build_notes(self, column_types: ColumnTypes) -> list[str]:
        """Return a note on the numbers and dates in `column_types` that had flags, if any did."""
        flagged_names = [
            quote_text(name)
            for name, kind in column_types.items()
            if kind != "text" and name in self.flagged_names
        ]
        if not flagged_names:
            return []
        return [
            _(
                "In {names}, numbers were read without the flags after them: {flags}.",
                code="flags_removed",
                names=format_list(flagged_names),
                flags=format_list(map(quote_text, self.flags)),
            )
        ]

    def _read_vector(self, batch: RawBatch, text_names: Container[str], name: str) -> Vector:
        """Return column `name` of `batch` without flags."""
        vector = batch.get_vector(name)
        if isinstance(vector, np.ndarray) or name in text_names:
            return vector
        if isinstance(vector, pl.Series):
            cells = vector
        else:
            codes, levels = factorize_text(vector)
            cells = pl.Series("cells", [*levels, None], pl.String).gather(codes)
        # Few cells have flags, and this search is many times faster than the replacement.
        indices = cells.str.contains_any(list(self.flags)).arg_true()
        candidates = cells.gather(indices)
        values = candidates.str.replace(build_flag_pattern(self.flags), "${1}${2}")
        if values.equals(candidates):
            return vector
        self.flagged_names.add(name)
        return cells.clone().scatter(indices, values)


class _UnflaggedSource(Source):
    """A view of `source` without flags, from which kinds and notations are inferred."""

    def __init__(self, source: Source, remover: FlagRemover) -> None:
        self._inner_source = source
        self._remover = remover
        self.columns = source.columns
        self.separator = source.separator
        self.name = source.name
        self.is_grid = source.is_grid
        self.is_filtered = source.is_filtered
        self.progress_total = source.progress_total
        self.has_line_numbers = source.has_line_numbers
        self.cell_samples = {
            name: [remove_flags(cell, remover.flags) for cell in cells]
            for name, cells in source.cell_samples.items()
        }

    def iter_raw_batches(self, projection: Projection) -> Iterator[RawBatch]:
        return map(self._remover.wrap_batch, self._inner_source.iter_raw_batches(projection))

    def iter_evidence_cells(self, names: Sequence[str]) -> Iterator[dict[str, dict[str, int]]]:
        """Delegate to the inner source, since that of a Dask frame scans all its partitions."""
        for samples in self._inner_source.iter_evidence_cells(names):
            yield {name: self._merge_flagged_cells(counts) for name, counts in samples.items()}

    def is_declared_text(self, name: str) -> bool:
        """Return False for a column with flags, which explain why it has no numeric type."""
        return name not in self._remover.flagged_names and self._inner_source.is_declared_text(name)

    def _merge_flagged_cells(self, cell_counts: dict[str, int]) -> dict[str, int]:
        merged_counts: Counter[str] = Counter()
        for cell, count in cell_counts.items():
            merged_counts[remove_flags(cell, self._remover.flags)] += count
        return merged_counts
