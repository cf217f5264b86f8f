"""The cluster-robust sandwich (Liang and Zeger, 1986), with Stata's correction for few clusters.

The meat is G/(G − 1) · (n − 1)/(n − p) · Σ sᵍsᵍᵀ, where sᵍ = Σ w r x over the rows of cluster g.
Two ways of clustering add their meats, less that of the cells in which they cross (Cameron, Gelbach
and Miller, 2011). That difference may have negative eigenvalues. They are clipped to zero, but kept
in `negative_root`, so that a variance that was negative is never reported as a small one.

With fixed effects, the conventions of R's fixest apply: see `fixed_effects.nesting`.
"""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.row_filter import FilteredBatch, RowFilter, TableBlock
from slopewise.dataset.scan import Scan
from slopewise.errors import DataError, OptionError
from slopewise.inference.covariance.base import CovarianceEstimator, compute_sandwich_root
from slopewise.inference.covariance.classical import ClassicalCovariance
from slopewise.inference.influence import LeastSquaresFit
from slopewise.io.batch import Batch
from slopewise.io.groups import compute_row_keys
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.dataset import merge_elementwise
from slopewise.linalg.group_sums import GroupSums, KeyArray, KeyCounter
from slopewise.linalg.hashing import hash_integers
from slopewise.linalg.products import sum_outer_products
from slopewise.linalg.tiling import iter_row_chunks
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.options import FitOptions
from slopewise.text import quote_text
lazy from slopewise.fixed_effects.nesting import ClusterNesting


class ClusteredCovariance(CovarianceEstimator):
    """The estimator for errors that are correlated within the clusters of one or two columns."""

    kind = "clustered"

    def get_required_columns(self, options: FitOptions) -> tuple[str, ...]:
        return options.cluster

    def estimate_covariance(
        self, scan: Scan, solution: TableSolution, fit: LeastSquaresFit
    ) -> CovarianceEstimate | NoCovariance:
        columns = scan.design_spec.covariance_columns
        statistics, bread = fit.statistics, fit.whitening.root
        if len(columns) > 2:
            raise OptionError(
                "Errors can be clustered in one way or two. Give --cluster fewer columns.",
                code="too_many_cluster_columns",
            )
        # In a panel most intersections hold one row, and only the others need sums of their own.
        intersection_count, repeated_keys = 0, np.zeros(0, np.uint64)
        if len(columns) == 2:
            counter = solution.dataset.reduce_batches(partial(_count_intersections, columns))
            intersection_count, repeated_keys = counter.count_keys()
        sum_scores = partial(_sum_batch_scores, columns, repeated_keys, fit)
        nesting, single_row_meat, *sums = solution.dataset.reduce_batches(
            sum_scores, merge_elementwise
        )
        scores = [group_sums.combine_parts()[1] for group_sums in sums]
        counts = [len(cluster_scores) for cluster_scores in scores[: len(columns)]]
        cluster_counts = dict(zip(columns, counts, strict=True))
        if (min_count := min(counts)) < 2:
            raise DataError(
                "{name} has one value, and clustered errors need 2 or more. Cluster by "
                "another column, or use --errors hc1.",
                code="too_few_clusters",
                name=quote_text(columns[counts.index(min_count)]),
            )

        meats = [_sum_whitened_products(cluster_scores, bread) for cluster_scores in scores]
        if intersection_count:
            meats[2] = -(meats[2] + single_row_meat)
            counts.append(intersection_count)
        correction = (statistics.row_count - 1) / statistics.degrees_of_freedom
        is_nested = False
        if nesting:
            counts = [min_count] * len(counts)
            is_nested = len(nesting.unnested_dof) < len(solution.design.absorbed)
            correction = nesting.compute_correction(
                statistics.row_count - (statistics.singleton_count or 0),
                statistics.unabsorbed_count,
                statistics.degrees_of_freedom,
            )
        meat = np.sum([part * n / (n - 1) for part, n in zip(meats, counts, strict=True)], axis=0)
        if is_nested:  # each cluster's residuals sum to zero, so the intercept has no variance
            meat[0] = meat[:, 0] = 0
        meat *= correction
        negative_root = None
        if intersection_count:
            meat, negative_root = _clip_negative_eigenvalues(meat, bread)
        estimate = CovarianceEstimate(
            self.kind,
            min_count - 1,
            fit.whitening.center,
            compute_sandwich_root(bread, meat),
            is_clipped=negative_root is not None,
            negative_root=negative_root,
            cluster_counts=cluster_counts,
        )

        # Where the terms give a cluster its own mean, its scores cancel whatever the errors are.
        design = solution.design
        classical = ClassicalCovariance().estimate_covariance(scan, solution, fit)
        tolerance = 0.0 if statistics.is_exact else 1e-7
        min_errors = tolerance * classical.compute_standard_errors(design)
        is_inestimable = estimate.compute_standard_errors(design) < min_errors
        is_inestimable &= estimate.negative_part.compute_standard_errors(design) < min_errors
        is_inestimable[0] |= is_nested
        if is_inestimable.sum() == statistics.unabsorbed_count:
            return NoCovariance("few_clusters")
        is_inestimable[estimate.find_negative_variances(design)] = True
        return estimate._replace(inestimable_indices=tuple(np.flatnonzero(is_inestimable).tolist()))


def _clip_negative_eigenvalues(
    meat: FloatArray, bread: FloatArray
) -> tuple[FloatArray, FloatArray | None]:
    """Return the positive part of `meat`, and the sandwich root of its negative part, if any."""
    eigenvalues, eigenvectors = np.linalg.eigh(meat)
    is_negative = eigenvalues < -1e-9 * np.abs(eigenvalues).max()
    negative_root = bread @ eigenvectors[:, is_negative] * np.sqrt(-eigenvalues[is_negative])
    positive_part = eigenvectors * eigenvalues.clip(0) @ eigenvectors.T
    return positive_part, negative_root if is_negative.any() else None


def _compute_intersection_keys(columns: tuple[str, ...], batch: Batch) -> KeyArray:
    """Return a key for each row's pair of clusters."""
    first_keys, second_keys = (compute_row_keys(batch, column) for column in columns)
    return hash_integers(0, hash_integers(0, first_keys) ^ second_keys)


def _count_intersections(
    columns: tuple[str, ...], row_filter: RowFilter, filtered: FilteredBatch
) -> KeyCounter:
    return KeyCounter(_compute_intersection_keys(columns, row_filter.select_rows(filtered)))


def _sum_batch_scores(
    columns: tuple[str, ...],
    repeated_keys: KeyArray,
    fit: LeastSquaresFit,
    row_filter: RowFilter,
    filtered: FilteredBatch,
) -> list[Any] | None:
    """Return a batch's nesting (0 without fixed effects), single-row meat, and `GroupSums`.

    There are sums for each of the `columns` and, with two, for their repeated intersections.
    """
    batch, within = row_filter.select_rows(filtered), row_filter.within
    if within:
        batch = within.drop_singletons(batch)
    if not len(batch):
        return None
    nesting = ClusterNesting.from_batch(within, batch, columns) if within else 0
    block = row_filter.build_block(batch)
    residuals = block.apply_weights(fit.compute_residuals(block))
    if len(columns) == 1:
        keys = compute_row_keys(batch, columns[0])
        return [nesting, 0.0, block.x.sum_scores_by_group(keys, fit.whitening.center, residuals)]
    chunks = _iter_two_way_sums(columns, repeated_keys, fit, block, residuals)
    return [nesting, *reduce(merge_elementwise, chunks)]


def _iter_two_way_sums(
    columns: tuple[str, ...],
    repeated_keys: KeyArray,
    fit: LeastSquaresFit,
    block: TableBlock,
    residuals: FloatArray,
) -> Iterator[list[Any]]:
    """Yield, for each chunk, the meat of its single-row intersections and its three `GroupSums`."""
    cluster_keys = [compute_row_keys(block.batch, column) for column in columns]
    intersection_keys = _compute_intersection_keys(columns, block.batch)
    for rows, scores in block.x.iter_scores(fit.whitening.center, residuals):
        cluster_sums = [GroupSums(keys[rows], scores) for keys in cluster_keys]
        if len(repeated_keys):
            intersection_sums = GroupSums(intersection_keys[rows], scores)
            scores = intersection_sums.pop_other_groups(repeated_keys)
        else:
            intersection_sums = GroupSums(intersection_keys[:0], scores[:0])
        yield [_sum_whitened_products(scores, fit.whitening.root), *cluster_sums, intersection_sums]


def _sum_whitened_products(scores: FloatArray, bread: FloatArray) -> FloatArray:
    """Return Σ ssᵀ over the whitened `scores`."""
    total = np.zeros_like(bread)
    for rows in iter_row_chunks(scores.shape):
        total += sum_outer_products(scores[rows] @ bread)
    return total
