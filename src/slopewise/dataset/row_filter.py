"""The selection of the usable rows of each batch, and their conversion to a numerical block."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from slopewise.dataset.split import Split
from slopewise.fixed_effects.within import WithinTransform, find_identified_rows
from slopewise.formula.design import Design
from slopewise.formula.estimability import compute_estimable_mask
from slopewise.i18n import _
from slopewise.io.batch import Batch
from slopewise.io.table import ColumnTypes
from slopewise.linalg.arrays import BoolArray, FloatArray, to_host
from slopewise.linalg.dataset import Block
from slopewise.text import format_list


@dataclass(slots=True, kw_only=True)
class TableBlock(Block):
    """A block, with the batch and the design from which it was built."""

    batch: Batch
    design: Design

    def compute_rounding_errors(self, rows: slice, x: FloatArray) -> FloatArray | float:
        if self.design.is_identity:
            return 0.0
        return self.design.compute_rounding_errors(self.batch.take_rows(rows), x)


class FilteredBatch(NamedTuple):
    """A batch as it was read, and its usable rows."""

    raw: Batch
    missing_masks: dict[str, BoolArray]
    """For each column of `raw` that has missing values, a mask of those rows."""
    usable: Batch
    start: int
    """The index of the first usable row among all usable rows of the table."""
    partition: int


@dataclass(frozen=True)
class RowFilter:
    """The rules that select and encode rows. It holds no rows, so it can be sent to workers."""

    design: Design
    column_types: ColumnTypes
    required_columns: frozenset[str]
    """The columns in which a missing value drops the row."""
    weight_column: str | None = None
    """The name of the weight column."""
    group_columns: tuple[str, ...] = ()
    """The columns that group the rows, such as clusters."""
    split: Split = Split()
    is_complete: bool = False
    """Whether to assume that no value is missing, and skip the search for missing values."""
    partition_starts: tuple[int, ...] = ()
    """For a distributed table, the index of each partition's first usable row."""
    spellings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each of `group_columns`, the level of each spelling variant."""
    within: WithinTransform | None = None
    """The transformation that projects out the fixed effects."""

    def filter_batches(
        self, batches: Iterable[Batch], partition: int = 0
    ) -> Iterator[FilteredBatch]:
        """Yield the `batches` of `partition` with their usable rows, splitting large batches."""
        start = self.partition_starts[partition] if self.partition_starts else 0
        will_copy = bool(
            self.split.holds_out or not self.is_complete or self.weight_column or self.within
        )
        for batch in batches:
            for raw in self.design.split_batch(batch, will_copy=will_copy):
                missing_masks = {} if self.is_complete else raw.find_missing()
                drop_masks = [
                    mask for name, mask in missing_masks.items() if name in self.required_columns
                ]
                if self.weight_column:
                    is_nonpositive = to_host(raw.numbers[self.weight_column]) <= 0
                    if is_nonpositive.any():
                        drop_masks.append(is_nonpositive)
                usable = raw
                if drop_masks:
                    usable = raw.take_rows(np.flatnonzero(~np.any(drop_masks, axis=0)))
                usable = self.design.add_derived_target(usable.merge_spellings(self.spellings))
                yield FilteredBatch(raw, missing_masks, usable, start, partition)
                start += len(usable)

    def list_dropped_rows(
        self, filtered: FilteredBatch, max_count: int | None = None
    ) -> list[tuple[int, str]]:
        """Return the row number and the reason of the first `max_count` dropped rows, or of all."""
        raw = filtered.raw
        if len(filtered.usable) == len(raw):
            return []
        missing_masks = {
            name: filtered.missing_masks[name]
            for name in self.column_types
            if name in filtered.missing_masks and name in self.required_columns
        }
        dropped_indices = np.flatnonzero(~np.isin(raw.row_numbers, filtered.usable.row_numbers))
        dropped_rows = []
        for index in dropped_indices[:max_count].tolist():
            if raw.unparsed_mask is not None and raw.unparsed_mask[index]:
                reason = _("too few fields")
            elif names := [name for name, mask in missing_masks.items() if mask[index]]:
                reason = _("no value for {names}", names=format_list(names))
            else:
                reason = _("a weight of zero")
            dropped_rows.append((int(raw.row_numbers[index]), reason))
        return dropped_rows

    def select_rows(self, filtered: FilteredBatch, held_out: bool = False) -> Batch:
        """Return the training rows of `filtered` or, if `held_out`, its held-out rows."""
        split, usable = self.split, filtered.usable
        if not split.holds_out:
            return usable
        if split.fold_assigner and split.held_out_fold is not None:
            folds = split.fold_assigner(usable)
            if held_out:
                mask = folds == split.held_out_fold
            elif split.fold_assigner.trains_on_past:
                mask = folds < split.held_out_fold
            else:
                mask = folds != split.held_out_fold
        else:
            training_mask, held_out_mask = split.compute_masks(filtered.start, len(usable))
            mask = held_out_mask if held_out else training_mask
        return usable.take_rows(np.flatnonzero(mask))

    def assign_folds(self, filtered: FilteredBatch) -> Any:
        """Return the fold of each training row of `filtered`."""
        split, usable_count = self.split, len(filtered.usable)
        if split.fold_assigner:
            return split.fold_assigner(self.select_rows(filtered)).clip(0)
        if not split.holds_out:
            return split.assign_folds(filtered.start, usable_count)
        test_split = split._replace(held_out_fold=None)
        is_training, _is_test = test_split.compute_masks(filtered.start, usable_count)
        folds = split.assign_training_folds(filtered.start, is_training)
        return folds[folds != split.held_out_fold]

    def select_predictable_rows(self, batch: Batch) -> Batch:
        """Return the rows whose levels occurred in training, in an identified combination."""
        mask = compute_estimable_mask(self.design, batch)
        if self.within:
            mask &= find_identified_rows(self.within.level_indices, batch)[1]
        return batch if mask.all() else batch.take_rows(np.flatnonzero(mask))

    def build_block(self, batch: Batch) -> TableBlock:
        """Encode usable rows as X, y and weights, with any fixed effects projected out."""
        design = self.design
        weights = batch.numbers[self.weight_column] if self.weight_column else None
        if self.within:
            within = self.within.transform_rows(batch, design.iter_terms_and_response(batch))
            return TableBlock(*within, to_host(weights), batch=batch, design=design)
        x, y = design.build_matrix(batch), design.compute_response(batch)
        block = TableBlock(x, y, weights, batch=batch, design=design)
        # Terms and transformed targets are computed on the host.
        return block if design.is_identity and not design.transform else block.to_host()
