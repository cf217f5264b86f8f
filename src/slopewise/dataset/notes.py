"""Notes on how the rows and columns of a table were processed into the design matrix."""

from collections.abc import Iterable, Iterator
from itertools import starmap

from slopewise.dataset.request import DesignSpec
from slopewise.dataset.row_counts import RowCounts
from slopewise.dataset.rows import StreamingDataset
from slopewise.dataset.screening import is_identifier_name
from slopewise.formula.design import Design
from slopewise.formula.levels import MISSING_LEVEL
from slopewise.formula.terms.category import LevelIndicator
from slopewise.i18n import N_, FormattedValue, _
from slopewise.io.table import Table
from slopewise.text import format_count, format_list, quote_text
lazy from slopewise.formula.terms.spline import SplineBasisFunction

_MAX_LISTED_LOCATIONS = 5


def iter_row_notes(dataset: StreamingDataset, row_counts: RowCounts) -> Iterator[str]:
    """Yield notes on how the table was read, on dropped rows and on imputed values."""
    row_filter = dataset.row_filter
    design = row_filter.design
    yield from dataset.table.file_notes
    yield from dataset.table.build_notes(row_filter.column_types)

    # A missing value drops its row in a required column, and is imputed in any other.
    dropped_counts: dict[str, int] = {}
    imputed_counts: dict[str, int] = {}
    for name in row_filter.column_types:
        missing_count = row_counts.missing_counts.get(name, 0) - row_counts.unparsed_count
        if missing_count > 0:
            counts = dropped_counts if name in row_filter.required_columns else imputed_counts
            counts[name] = missing_count

    if dropped_row_count := row_counts.read_count - sum(row_counts.usable_counts.values()):
        yield _describe_dropped_rows(dropped_row_count, dropped_counts, row_counts)
        yield _describe_dropped_locations(dropped_row_count, dataset.table, row_counts)
    dropped_levels = [
        f"{name} = {level}" for name, levels in design.dropped_levels.items() for level in levels
    ]
    if dropped_levels:
        yield _(
            "Only dropped rows have {levels}, so training saw no such row.",
            code="levels_dropped",
            levels=format_list(dropped_levels),
        )

    def format_imputed_counts(names: Iterable[str]) -> str:
        counts = ((name, imputed_counts[name]) for name in names if name in imputed_counts)
        return format_list(starmap(_format_cause_count, counts), 10)

    if columns := format_imputed_counts(design.imputed_values):
        yield _(
            "Filled missing values with the training mean: {columns}.",
            code="mean_imputed",
            columns=columns,
        )
    if columns := format_imputed_counts(design.levels):
        yield _(
            "Treated missing values as the level {level}: {columns}.",
            code="missing_level_added",
            level=MISSING_LEVEL,
            columns=columns,
        )


def _describe_dropped_rows(
    dropped_row_count: int, missing_counts: dict[str, int], row_counts: RowCounts
) -> str:
    """Return the note on why rows were dropped. `missing_counts` covers the required columns."""
    rows = format_count(dropped_row_count, "row")
    if not missing_counts and not row_counts.unparsed_count:
        return _("{rows} of weight zero count as absent.", code="zero_weight_rows", rows=rows)
    cause_counts = [
        *missing_counts.items(),
        (_("too few fields"), row_counts.unparsed_count),
        (_("a weight of zero"), row_counts.zero_weight_count),
    ]
    causes = [_format_cause_count(cause, count) for cause, count in cause_counts if count]
    if missing_counts:
        template = N_("Dropped {rows} for a missing or infinite value: {causes}.")
    else:
        template = N_("Dropped {rows} that cannot be read: {causes}.")
    return _(template, code="rows_dropped", rows=rows, causes=format_list(causes, 10))


def _describe_dropped_locations(dropped_row_count: int, table: Table, row_counts: RowCounts) -> str:
    """Return the note that locates the first few dropped rows in `table`."""
    locations = [
        table.describe_location(row_number)
        for row_number, _reason in row_counts.dropped_rows[:_MAX_LISTED_LOCATIONS]
    ]
    if dropped_row_count > len(locations):
        locations.append(_("{count:,} more", count=dropped_row_count - len(locations)))
    if dropped_row_count > 1:
        template = N_("The dropped rows are {locations}.")
    else:
        template = N_("The dropped row is {locations}.")
    return _(template, code="dropped_row_locations", locations=format_list(locations, 99))


def _format_cause_count(cause: str, row_count: int) -> str:
    return _("{name} in {count:,}", name=cause, count=row_count)


def iter_column_notes(
    dataset: StreamingDataset, row_counts: RowCounts, design_spec: DesignSpec, design: Design
) -> Iterator[str]:
    """Yield notes on how columns were encoded. `design` has only the terms that were retained."""
    spellings_by_column = {**dataset.row_filter.design.spellings, **dataset.row_filter.spellings}
    for name, spellings in spellings_by_column.items():
        pairs = (
            _("{variant} as {level}", variant=quote_text(variant), level=quote_text(level))
            for variant, level in spellings.items()
        )
        yield _(
            "In {name}, read {pairs}.",
            code="spellings_merged",
            name=name,
            pairs=format_list(pairs, 4),
        )
    if len(design.inputs) > 1:
        yield from _iter_identifier_notes(row_counts, design_spec, design)

    baselines = {
        factor.column: design.levels[factor.column][0]
        for factor in design.factors
        if isinstance(factor, LevelIndicator) and factor.has_baseline
    }
    if baselines:
        labels = [f"{name} = {level}" for name, level in baselines.items()]
        # Chinese puts each pair in quotation marks, as no space separates it from the next.
        levels = format_list(
            (FormattedValue.from_value(pair, _("{level}", level=pair)) for pair in labels), 10
        )
        yield _("Baselines: {levels}.", code="baselines", levels=levels)
    knots_by_spline = {
        factor.spec_name: factor.knots
        for factor in design.factors
        if isinstance(factor, SplineBasisFunction)
    }
    for name, knots in knots_by_spline.items():
        yield _(
            "The knots of {name}, including the boundary knots, are {knots}.",
            code="spline_knots",
            name=name,
            knots=format_list((f"{knot:.6g}" for knot in knots), 12),
        )
    if date_columns := [name for name, kind in design.inputs.items() if kind == "date"]:
        yield _(
            "Time in {names} is counted in days since 1970-01-01.",
            code="date_origin",
            names=format_list(date_columns),
        )


def _iter_identifier_notes(
    row_counts: RowCounts, design_spec: DesignSpec, design: Design
) -> Iterator[str]:
    """Yield a note for each automatically selected feature that may be an identifier."""
    for name in design.numeric_inputs:
        values = row_counts.screened_values.get(name)
        if name not in design_spec.candidate_features or not values:
            continue
        if values.are_consecutive and values.low in (0, 1):
            yield _(
                "{name} counts the rows, from {low:,.0f} to {high:,.0f}, and is used as a "
                "feature. If it is only an identifier, choose the features with -x.",
                code="row_number_as_feature",
                name=name,
                low=values.low,
                high=values.high,
            )
        elif values.are_integers and is_identifier_name(name):
            yield _(
                "{name} is named like an identifier, but its values repeat, so it is used as a "
                "number. If they are categories, give --categorical, or choose the features "
                "with -x.",
                code="identifier_as_feature",
                name=name,
            )
