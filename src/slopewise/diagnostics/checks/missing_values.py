"""Checks for missing values: sentinels that were read as numbers, and many dropped rows."""

from collections.abc import Iterator

import numpy as np

from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Finding, Remedy, Severity, build_finding
from slopewise.i18n import FormattedValue, _
from slopewise.linalg.arrays import as_dense
from slopewise.option_parsers import join_list_option
from slopewise.text import format_list

_SENTINEL_VALUES = frozenset(
    sign * float("9" * digit_count + fraction)
    for sign in (-1, 1)
    for digit_count in range(2, 8)
    for fraction in ("", ".9", ".99")
)
_CAUTION_DROPPED_FRACTION = 0.2
_BAD_DROPPED_FRACTION = 0.5


def check_missing_value_codes(context: AssessmentContext) -> Iterator[Finding]:
    """Yield a `missing_code` finding for each column with an isolated extreme such as −999."""
    result, design = context.result, context.design
    for name, (low, high) in context.column_ranges.items():
        if design.inputs.get(name) == "date" or (design.derived and name == design.target):
            continue
        for sentinel in _SENTINEL_VALUES & {round(float(low), 3), round(float(high), 3)}:
            values = as_dense(result.scan.sample.numbers[name])
            others = values[np.isfinite(values) & (np.abs(values - sentinel) > 1e-3)]
            if len(others) > 4 and np.abs(others - sentinel).min() > 2 * np.ptp(others):
                yield _build_missing_code_finding(context, name, sentinel)


def _build_missing_code_finding(context: AssessmentContext, name: str, sentinel: float) -> Finding:
    """Return the finding for `sentinel` in the column `name`, advising --na where it applies."""
    sentinel_text = f"{sentinel:.10g}"
    text = _(
        "{name} holds {value}, far from its other values.",
        code="sentinel_value",
        name=name,
        value=FormattedValue.from_value(sentinel, sentinel_text),
    )
    table = context.result.table
    if table.is_matrix or name in table.vectors:
        remedy = Remedy(
            _("If that stands for a missing value, replace it with NaN.", code="replace_with_nan")
        )
    else:
        markers = (*context.design.schema.missing, sentinel_text)
        advice = _(
            "If that stands for a missing value, give --na={na}.",
            code="declare_missing_marker",
            na=join_list_option("na", markers),
        )
        remedy = Remedy(advice, {"na": markers})
    return build_finding("missing_code", "bad", text, remedy)


def check_dropped_rows(context: AssessmentContext) -> Iterator[Finding]:
    """Yield a `rows_dropped` finding if a large fraction of the rows has missing values."""
    scan = context.result.scan
    row_counts, row_filter = scan.row_counts, scan.dataset.row_filter
    dropped_count = context.result.row_totals.dropped - row_counts.zero_weight_count
    row_count = row_counts.read_count - row_counts.zero_weight_count
    missing_counts = {
        name: count
        for name, count in row_counts.missing_counts.items()
        if name in row_filter.required_columns
    }
    if dropped_count < _CAUTION_DROPPED_FRACTION * row_count or not missing_counts:
        return
    names = sorted(missing_counts, key=missing_counts.__getitem__, reverse=True)
    main_name = names[0]
    is_main_cause = missing_counts[main_name] >= dropped_count / 2
    text = _(
        "{dropped_count:,} of {row_count:,} rows were dropped, most for a missing value in "
        "{names}; the rest may not be like them.",
        code="many_rows_dropped",
        dropped_count=dropped_count,
        row_count=row_count,
        names=format_list([main_name] if is_main_cause else names, 3),
    )

    inputs = row_filter.design.inputs
    remedies = []
    if main_name in inputs:
        strategy = "fill" if any(inputs.get(name) == "text" for name in names) else "mean"
        advice = _(
            "Give --missing {strategy} to keep them.", code="impute_missing", strategy=strategy
        )
        remedies.append(Remedy(advice, {"missing": strategy}))
        if features := tuple(name for name in inputs if name != main_name):
            advice = _(
                "Choose the features with -x, leaving out {name}, to keep them.",
                code="select_features",
                name=main_name,
            )
            remedies.append(Remedy(advice, {"features": features}))
    severity: Severity = "bad" if dropped_count > _BAD_DROPPED_FRACTION * row_count else "caution"
    yield build_finding("rows_dropped", severity, text, context.find_compatible_remedy(*remedies))
