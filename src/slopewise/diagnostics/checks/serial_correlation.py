"""A check of the correlation between the residuals of neighboring rows, as Durbin and Watson's."""

from typing import NamedTuple

import numpy as np

from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.sample import MAX_SAMPLE_ROWS
from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Outcome, Remedy, Severity, Unchecked, build_finding
from slopewise.diagnostics.residual_patterns import ResidualPattern
from slopewise.diagnostics.sample_regression import (
    SampleRegression,
    build_spline_basis,
    partial_out,
)
from slopewise.i18n import _
from slopewise.io.groups import factorize_column
from slopewise.linalg.arrays import BoolArray, FloatArray, as_dense

_KIND = "serial_correlation"
_MIN_ROWS = 20
_MIN_CORRELATION = 0.3
_MIN_Z_STATISTIC = 2.8
_NONSTATIONARY_CORRELATION = 0.8
_MAX_ADJUSTMENT_TERMS = 200
_MAX_BIAS = 0.25
"""Levels of under four rows show too little of the correlation to correct it in full."""


class SerialCorrelation(NamedTuple):
    """The lag-1 autocorrelation of the residuals."""

    correlation: float
    """It is 0 if it is small, or if the model's own shape or its clusters account for it."""
    is_nonstationary: bool = False
    effective_row_count: float = 0.0
    """The number of independent rows that would hold as much evidence."""


def measure_serial_correlation(
    context: AssessmentContext, curvature: ResidualPattern | None
) -> SerialCorrelation | None:
    """Return the autocorrelation, or None if the rows are too few, or are sorted by the target."""
    block = _read_leading_rows(context)
    if block.row_count < _MIN_ROWS:
        return None
    rows = SampleRegression(context.sample.fit, block)
    # Clustered standard errors allow for any correlation within a cluster.
    pair_mask = np.ones(block.row_count - 1, bool)
    for column in context.cluster_columns:
        pair_mask &= np.diff(factorize_column(block.batch, column)[1]) != 0
    bias = _estimate_within_bias(block, pair_mask)
    noise_level = _MIN_Z_STATISTIC / max(pair_mask.sum(), 1) ** 0.5
    threshold = max(_MIN_CORRELATION * (1 - bias), noise_level) - bias
    # Under a robust loss an outlier would hide the correlation, so its residual is clipped.
    limit = np.inf if rows.fit.solution.loss.is_quadratic else 4 * rows.fit.residual_scale
    residuals = (rows.residuals * rows.root_weights).clip(-limit, limit)
    correlation = _compute_autocorrelation(residuals, pair_mask)
    if correlation < threshold:
        return SerialCorrelation(0.0)
    if _is_sorted_by_target(context, rows):
        return None
    adjusted = _compute_autocorrelation(_remove_shape(rows, residuals, curvature), pair_mask)
    if adjusted < min(threshold, 2 * _MIN_CORRELATION):
        return SerialCorrelation(0.0)
    is_nonstationary = correlation > _NONSTATIONARY_CORRELATION and adjusted > 2 * _MIN_CORRELATION
    row_count = rows.fit.statistics.row_count * (1 - correlation) / (1 + correlation)
    return SerialCorrelation(min((correlation + bias) / (1 - bias), 1), is_nonstationary, row_count)


def _estimate_within_bias(block: TableBlock, pair_mask: BoolArray) -> float:
    """Return b, such that absorbed effects lower a correlation ρ by about b(1 + ρ) (Nickell, 1981).

    The residuals of a level of T rows sum to zero, so any two have a correlation of −1 / (T − 1).
    """
    biases = [0.0]
    for name in block.design.absorbed:
        codes = factorize_column(block.batch, name)[1]
        other_counts = np.bincount(codes)[codes[1:]] - 1
        is_within = (np.diff(codes) == 0) & pair_mask
        biases.append(float((1 / other_counts[is_within]).sum() / max(pair_mask.sum(), 1)))
    return min(max(biases), _MAX_BIAS)


def build_serial_outcome(
    context: AssessmentContext, serial: SerialCorrelation | None
) -> Outcome | None:
    """Return the outcome for `serial`, or None if the model's standard errors allow for it."""
    if serial is None:
        return Unchecked(_KIND)
    has_hac_errors = context.options.errors == "hac"
    if not serial.correlation or (has_hac_errors and not serial.is_nonstationary):
        return None
    text = _(
        "Neighbouring rows have similar errors (correlation {correlation:.2f}), so they hold less "
        "evidence than their number suggests.",
        code="nonstationary_residuals" if serial.is_nonstationary else "autocorrelated_residuals",
        correlation=serial.correlation,
    )
    if serial.is_nonstationary:
        advice = _(
            "Non-stationary series can look related by chance: fit their changes from row to row. "
            "If the rows come in groups instead, give --cluster.",
            code="fit_differences",
        )
        severity: Severity = "caution" if has_hac_errors or context.cluster_columns else "bad"
        return build_finding(_KIND, severity, text, Remedy(advice))
    if context.cluster_columns:
        advice = _(
            "They are in different clusters: cluster by the column that they share.",
            code="change_clusters",
        )
        return build_finding(_KIND, "caution", text, Remedy(advice))
    hac_advice = _(
        "For a time series give --errors hac; for groups of rows, --cluster.", code="use_hac_errors"
    )
    advice = _(
        "Add a term for what they share, such as a trend or a group.", code="add_shared_term"
    )
    remedy = context.find_compatible_remedy(
        Remedy(
            hac_advice, {"errors": "hac"} | ({"robust": False} if context.options.robust else {})
        ),
        Remedy(advice),
    )
    return build_finding(_KIND, "caution", text, remedy)


def _read_leading_rows(context: AssessmentContext) -> TableBlock:
    """Return consecutive training rows: all of them, or the first of a large table."""
    if context.result.is_sample_complete:
        return context.result.sample
    dataset = context.result.solution.dataset
    row_filter = dataset.row_filter
    head = dataset.table.read_head(row_filter.column_types)
    head = head.take_rows(slice(MAX_SAMPLE_ROWS))
    filtered_head = next(row_filter.filter_batches([head]))
    return row_filter.build_block(row_filter.select_rows(filtered_head)).to_host()


def _compute_autocorrelation(values: FloatArray, pair_mask: BoolArray | bool = True) -> float:
    """Return the correlation of `values` with their successors, over the pairs in `pair_mask`."""
    values = values - values.mean()
    earlier, later = values[:-1] * pair_mask, values[1:] * pair_mask
    variation = (earlier @ earlier + later @ later) / 2
    return float(earlier @ later / variation) if variation else 0.0


def _remove_shape(
    rows: SampleRegression, residuals: FloatArray, curvature: ResidualPattern | None
) -> FloatArray:
    """Return `residuals` without any function of the features that the model is known to miss.

    A curve, or a slope that a penalty has shrunk, correlates the residuals of sorted rows.
    """
    regressors = [np.ones((len(residuals), 1))]
    if any(rows.fit.solution.penalty) and rows.x.shape[1] <= min(
        _MAX_ADJUSTMENT_TERMS, len(residuals) / 4
    ):
        regressors.append(rows.x)
    if curvature:
        regressors.append(rows.compute_omitted_term(curvature)[:, None])
        for term_index in {curvature.term_index, None}:
            regressors.append(_build_smooth_basis(rows.get_candidate(term_index)))
    return partial_out(residuals, np.hstack(regressors) * rows.root_weights[:, None])


def _build_smooth_basis(values: FloatArray) -> FloatArray:
    """Return a basis of smooth functions of `values`, as fine as their count allows."""
    spline = build_spline_basis(values, int(np.clip(len(values) // 30, 3, 12)))
    return np.column_stack([values, values**2, values**3]) if spline is None else spline


def _is_sorted_by_target(context: AssessmentContext, rows: SampleRegression) -> bool:
    """Return whether the rows are a cross-section that is sorted, or nearly, by the target.

    A trending series is in that order too. But in a cross-section, neighbors share only their
    target: given that, their predictions are independent.
    """
    y = as_dense(rows.block.design.compute_response(rows.block.batch))
    steps = np.diff(y)
    rise_count, fall_count = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    is_sorted_in_runs = min(rise_count, fall_count) < 0.1 * (rise_count + fall_count)
    ranks = np.searchsorted(np.sort(y), y)
    if not is_sorted_in_runs and not abs(np.corrcoef(ranks, np.arange(len(y)))[0, 1]) > 0.95:
        return False
    if _is_sorted_by_date(context):
        return False
    regressors = np.column_stack([np.ones(len(y)), _build_smooth_basis((y - y.mean()) / y.std())])
    prediction = rows.prediction - rows.prediction.mean()
    remainder = partial_out(prediction, regressors)
    # A feature that counts the rows, such as the time, leaves no remainder to correlate.
    is_feature_sorted = ((np.diff(rows.x, axis=0) > 0).all(axis=0)).any()
    return not is_feature_sorted and _compute_autocorrelation(remainder) < 0.5


def _is_sorted_by_date(context: AssessmentContext) -> bool:
    """Return whether the first rows of the table are in the order of one of its date columns."""
    table = context.result.table
    names = [column.name for column in table.columns if column.kind == "date"]
    if not names:
        return False
    head = table.read_head(dict.fromkeys(names, "date"))
    steps = (np.diff(as_dense(head.numbers[name])) for name in names)
    return any((step < 0).any() != (step > 0).any() for step in steps)
