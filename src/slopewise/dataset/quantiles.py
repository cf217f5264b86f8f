"""Quantiles, means and deviations that splines, cuts and scaling need before the Gram pass.

Quantiles are exact in bounded memory, by radix selection: each pass counts the next 16 bits of the
values that share a known prefix, until the remaining values are few enough to sort.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from math import ceil, floor, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slopewise.dataset.row_filter import FilteredBatch, RowFilter
from slopewise.dataset.rows import StreamingDataset
from slopewise.dataset.validation import validate_magnitude
from slopewise.formula.terms.expressions import Expression, evaluate_expression, format_expression
from slopewise.formula.terms.factor import DistributionStatistics
from slopewise.io.batch import Batch
from slopewise.linalg.arrays import FloatArray, IndexArray
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.dataset import merge_by_key
from slopewise.thresholds import get_thresholds

_RADIX_BITS = 16
_SIGN_BIT = np.uint64(2**63)

_RadixBucket = tuple[Expression, int, int]
"""An expression, a prefix and its length in bits: the values whose sort keys have that prefix."""


def compute_distribution_statistics(
    dataset: StreamingDataset,
    get_inputs: Callable[[Batch], Any],
    probabilities: Mapping[Expression, Collection[float]],
) -> dict[Expression, DistributionStatistics]:
    """Return each expression's statistics over its finite values in the training rows.

    `get_inputs` returns a batch's numeric columns. The quantiles at `probabilities` are linearly
    interpolated, as in R and NumPy.
    """
    distributions = {}
    order_statistics_by_base = build_order_statistics(dataset, get_inputs, probabilities)
    for base, order_statistics in order_statistics_by_base.items():
        stats = order_statistics.stats
        validate_magnitude(format_expression(base), max(-stats.low[0], stats.high[0]))
        # R counts from 1, which rounds some ranks to an integer, and so a knot to a tied value.
        ranks = {p: (1 + p * (stats.count - 1)) - 1 for p in probabilities[base]}
        values = order_statistics.select_ranks(
            {*map(floor, ranks.values()), *map(ceil, ranks.values())}
        )
        quantiles = {}
        for probability, rank in ranks.items():
            lower, upper = values[floor(rank)], values[ceil(rank)]
            quantiles[probability] = lower + rank % 1 * (upper - lower)
        sd = stats.sd[0] * sqrt(stats.count / max(stats.count - 1, 1))
        mean, low, high = float(stats.mean[0]), float(stats.low[0]), float(stats.high[0])
        distributions[base] = DistributionStatistics(mean, float(sd or 1), low, high, quantiles)
    return distributions


@dataclass(frozen=True, eq=False)
class _RadixHistogram:
    """Mergeable statistics of the values in one `_RadixBucket`."""

    stats: ColumnStatistics
    counts: IndexArray
    """The number of values for each pattern of the `_RADIX_BITS` bits after the prefix."""
    values: tuple[FloatArray, ...]
    """All values in the bucket, or empty if they exceed `max_sorted_values`."""

    def __add__(self, other: _RadixHistogram) -> _RadixHistogram:
        with np.errstate(all="ignore"):  # values too large to square are reported by the fit
            stats = self.stats.merge(other.stats)
        keeps_values = stats.count <= get_thresholds().max_sorted_values
        values = self.values + other.values if keeps_values else ()
        return _RadixHistogram(stats, self.counts + other.counts, values)


@dataclass(frozen=True)
class OrderStatistics:
    """Access by rank to the values of an expression, which are read again when needed."""

    base: Expression
    root_histogram: _RadixHistogram
    compute_histograms: Callable[[Collection[_RadixBucket]], dict[_RadixBucket, _RadixHistogram]]
    """Makes one pass over the dataset."""

    @property
    def stats(self) -> ColumnStatistics:
        return self.root_histogram.stats

    @property
    def value_count(self) -> int:
        return self.stats.count

    def select_ranks(self, ranks: Iterable[int]) -> dict[int, float]:
        """Return the value at each of `ranks`, where rank 0 is the minimum."""
        values = {}
        root_bucket = (self.base, 0, 0)
        histograms = {root_bucket: self.root_histogram}
        # Each unresolved rank has the bucket that contains it, and its rank within that bucket.
        pending = {rank: (root_bucket, rank) for rank in ranks}
        while True:
            for rank in list(pending):
                bucket, local_rank = pending.pop(rank)
                histogram = histograms[bucket]
                if histogram.stats.low[0] == histogram.stats.high[0]:
                    values[rank] = float(histogram.stats.low[0])
                elif histogram.values:
                    partitioned = np.partition(np.concatenate(histogram.values), local_rank)
                    values[rank] = float(partitioned[local_rank])
                else:
                    _, prefix, bit_count = bucket
                    digit = int(np.searchsorted(histogram.counts.cumsum(), local_rank, "right"))
                    child_bucket = self.base, prefix << _RADIX_BITS | digit, bit_count + _RADIX_BITS
                    pending[rank] = child_bucket, local_rank - int(histogram.counts[:digit].sum())
            if not pending:
                return values
            histograms = self.compute_histograms({bucket for bucket, _ in pending.values()})


def build_order_statistics(
    dataset: StreamingDataset, get_inputs: Callable[[Batch], Any], bases: Iterable[Expression]
) -> dict[Expression, OrderStatistics]:
    """Return the order statistics of each of `bases` that has a finite value, in one pass."""

    def compute_histograms(
        buckets: Collection[_RadixBucket],
    ) -> dict[_RadixBucket, _RadixHistogram]:
        visit_batch = partial(_compute_batch_histograms, get_inputs, buckets)
        return dataset.reduce_batches(visit_batch, merge_by_key) or {}

    root_histograms = compute_histograms([(base, 0, 0) for base in bases])
    return {
        base: OrderStatistics(base, histogram, compute_histograms)
        for (base, _, _), histogram in root_histograms.items()
    }


def _compute_batch_histograms(
    get_inputs: Callable[[Batch], Any],
    buckets: Collection[_RadixBucket],
    row_filter: RowFilter,
    filtered: FilteredBatch,
) -> dict[_RadixBucket, _RadixHistogram]:
    """Return the histogram of each of `buckets` that has values in a batch's training rows."""
    inputs = get_inputs(row_filter.select_rows(filtered))
    values_and_keys, histograms = {}, {}
    for base, prefix, bit_count in buckets:
        if base not in values_and_keys:
            with np.errstate(all="ignore"):
                values = evaluate_expression(base, inputs) + 0.0  # converts -0.0 to 0.0
            values = values[np.isfinite(values)]
            values_and_keys[base] = values, _compute_sort_keys(values)
        values, keys = values_and_keys[base]
        if bit_count:
            indices = np.flatnonzero(keys >> (64 - bit_count) == prefix)
            values, keys = values[indices], keys[indices]
        if len(values):
            digits = (keys << bit_count >> (64 - _RADIX_BITS)).view(np.int64)
            counts = np.bincount(digits, minlength=2**_RADIX_BITS)
            stats = ColumnStatistics.from_target(values, None)
            histograms[base, prefix, bit_count] = _RadixHistogram(stats, counts, (values,))
    return histograms


def _compute_sort_keys(values: FloatArray) -> NDArray[np.uint64]:
    """Return unsigned integers that sort in the same order as the finite `values`."""
    bits = values.view(np.uint64)
    # Flip every bit of a negative number, and only the sign bit of any other.
    return np.asarray(bits ^ (-(bits >> 63) | _SIGN_BIT))
