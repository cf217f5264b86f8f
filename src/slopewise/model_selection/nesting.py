"""Nesting: whether the columns of one fit lie in the span of another fit's columns.

A random combination of the smaller fit's columns, a probe, lies in the larger span only if they all
do. The probes become further terms of the larger design, whose rank then shows which are dependent.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from slopewise.dataset.problem import TableSolution, solve_scan
from slopewise.dataset.row_filter import FilteredBatch, RowFilter
from slopewise.dataset.rows import StreamingDataset
from slopewise.dataset.scan import Scan, run_pass
from slopewise.io.batch import Batch
from slopewise.io.cells.values import parse_cell_value
from slopewise.io.labels import Labels
from slopewise.io.schema import Column, ColumnKind
from slopewise.io.table import ColumnTypes, Table
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.blocks import FEATURES, TARGET
from slopewise.linalg.gram import AffineBasis, GramStatistics
from slopewise.linalg.least_squares import solve_by_qr
from slopewise.model.linear_model import LinearModel

_SPAN_TOLERANCE = 1e-10
"""A probe lies in a span if its relative distance from it is below this, beyond rounding."""


class SpanProbe(NamedTuple):
    """A model whose parameters are random, so that it predicts a generic vector of its span."""

    model: LinearModel
    resolution: float
    """The relative error of those predictions."""

    @classmethod
    def from_fit(cls, model: LinearModel, scan: Scan, solution: TableSolution) -> Self:
        """Give each term, each absorbed level and any intercept an effect of about 1."""
        rng = np.random.default_rng(0)
        features = scan.get_raw_gram(scan.gram).stats.select_features(solution.retained).features
        center = features.mean * solution.intercept
        slopes = rng.uniform(1, 2, len(center)) / np.hypot(features.sd, features.mean - center)
        effects = {
            name: replace(column, values=rng.standard_normal(len(column.values)))
            for name, column in model.effects.items()
        }
        parameters = np.append(solution.intercept - center @ slopes, slopes)
        resolution = _SPAN_TOLERANCE + 1e-15 * float(np.abs(center) @ slopes)
        return cls(replace(model, parameters=parameters, effects=effects), resolution)

    def compute_values(self, batch: Batch) -> FloatArray:
        """Return the probe's value in each row of `batch`; NaN for a level that it lacks."""
        model = self.model
        batch = _convert_to_kinds(batch, model.design.required_columns)
        chunks = map(model.design.build_matrix, model.design.split_batch(batch))
        values = np.concatenate([*map(model.compute_fitted_values, chunks)])
        if not model.effects:
            return values
        effects, _codes, identified_mask = model.compute_fixed_effects(batch)
        return np.where(identified_mask, values + effects, np.nan)


@dataclass(frozen=True, kw_only=True)
class _ProbingRowFilter(RowFilter):
    """Adds to the usable rows a numeric column for each of the named `probes`."""

    probes: Mapping[str, SpanProbe]

    def filter_batches(
        self, batches: Iterable[Batch], partition: int = 0
    ) -> Iterator[FilteredBatch]:
        for filtered in super().filter_batches(batches, partition):
            if len(batch := filtered.usable.to_host()):
                columns = {name: probe.compute_values(batch) for name, probe in self.probes.items()}
                columns |= _convert_to_kinds(batch, self.design.inputs).numbers
                yield filtered._replace(usable=replace(batch, numbers=columns))


def find_spanned_probes(
    table: Table, scan: Scan, solution: TableSolution, probes: list[SpanProbe]
) -> list[bool]:
    """Return whether the terms and the absorbed effects of `solution` span each of `probes`.

    This reads `table`, whose schema must be final for all their columns, once or a few times.
    """
    row_filter = _build_probing_filter(scan.dataset.row_filter, probes)
    dataset = StreamingDataset(table, row_filter)
    result = run_pass(dataset, _extend_basis(scan, probes), ())
    if not (result.sample and result.is_finite):
        return [False] * len(probes)
    term_count = len(scan.dataset.design.terms)
    scan = replace(
        scan, dataset=dataset, sample=result.sample.to_batch(), folds=result.folds, absorption=None
    )
    if result.level_sums:
        scan = scan.absorb_effects(result.level_sums)
    joint = solve_scan(scan, solution.options)
    if len(joint.retained) == len(solution.retained) + len(probes) and not joint.is_minimum_norm:
        return [False] * len(probes)
    gram = joint.full_gram
    assert isinstance(gram, GramStatistics)

    def is_spanned(index: int) -> bool:
        """Decide for one probe alone, since the joint fit may drop it for another probe."""
        terms_and_probe = gram.select_features(np.append(solution.retained, index))
        return len(solution.retained) not in solve_by_qr(terms_and_probe, joint.intercept).retained

    return [is_spanned(term_count + offset) for offset in range(len(probes))]


def _build_probing_filter(row_filter: RowFilter, probes: list[SpanProbe]) -> RowFilter:
    """Return a filter of the same rows, without folds, whose design also has a term per probe."""
    named_probes = {f"\0probe {index}": probe for index, probe in enumerate(probes)}
    column_types = dict(row_filter.column_types)
    for probe in probes:
        for name, kind in probe.model.design.required_columns.items():
            if kind == "text" or name not in column_types:  # Numbers can be parsed from levels.
                column_types[name] = kind
    design = row_filter.design
    inputs: dict[str, ColumnKind] = {**design.inputs, **dict.fromkeys(named_probes, "number")}
    changes: dict[str, Any] = {
        "design": replace(design, terms=(*design.terms, *named_probes), inputs=inputs),
        "column_types": column_types,
        "split": row_filter.split._replace(fold_count=None, fold_assigner=None),
        "within": None,
    }
    return _ProbingRowFilter(**vars(row_filter) | changes, probes=named_probes)


def _extend_basis(scan: Scan, probes: list[SpanProbe]) -> AffineBasis:
    """Return the basis in which `scan` accumulated the rows, with a column for each probe."""
    gram = scan.get_raw_gram(scan.gram)
    assert isinstance(gram, GramStatistics)
    origin = gram.basis.origin
    resolution = np.broadcast_to(gram.basis.resolution, origin.shape)
    probe_resolutions = [probe.resolution for probe in probes]
    return AffineBasis.from_origin(
        np.append(origin[FEATURES], np.zeros(len(probes))),
        origin[TARGET],
        np.concatenate([resolution[FEATURES], probe_resolutions, [resolution[TARGET]]]),
    )


def _convert_to_kinds(batch: Batch, kinds: ColumnTypes) -> Batch:
    """Return `batch` with each column of levels parsed, if `kinds` has it as a number or a date."""
    numbers = {
        name: _parse_levels(labels, kind)
        for name, labels in batch.labels.items()
        if (kind := kinds.get(name, "text")) != "text"
    }
    labels = {name: labels for name, labels in batch.labels.items() if name not in numbers}
    return replace(batch, numbers={**batch.numbers, **numbers}, labels=labels) if numbers else batch


def _parse_levels(labels: Labels, kind: ColumnKind) -> FloatArray:
    """Return each row's canonical level as a value of `kind`, or NaN if it is none."""
    column = Column("", kind, decimal=".")
    codes_by_level = {level: code for code, level in enumerate(labels.count_levels())}
    values = [parse_cell_value(level, column, kind) for level in codes_by_level]
    return np.array([*values, None], np.float64).take(labels.map_codes(codes_by_level))
