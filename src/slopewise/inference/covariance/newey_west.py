"""Newey and West's sandwich (1987), for errors that are correlated with those of nearby rows.

The meat is Σ (1 − |i − j| / (L + 1)) sᵢsⱼᵀ over the scores s = w r x at most L rows apart. That is
Σ mmᵀ / (L + 1), where m is the moving sum of L + 1 scores, so its cost grows only as log L.
"""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.scan import Scan
from slopewise.errors import DataError
from slopewise.inference.covariance.base import CovarianceEstimator, compute_sandwich_root
from slopewise.inference.influence import LeastSquaresFit
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.whitening import WhitenedRows, sum_window_products
from slopewise.model.covariance import CovarianceEstimate

_PRODUCTS_PER_SUM_BY_CODE = 100
"""BLAS does about this many multiplications in the time of one addition by code."""


class NeweyWestCovariance(CovarianceEstimator):
    """The heteroskedasticity- and autocorrelation-consistent estimator, with Bartlett weights."""

    kind = "HAC"

    def estimate_covariance(
        self, scan: Scan, solution: TableSolution, fit: LeastSquaresFit
    ) -> CovarianceEstimate:
        row_count, dof = fit.statistics.row_count, fit.statistics.degrees_of_freedom
        lags = solution.options.lags
        if lags is None:
            lags = int(4 * (row_count / 100) ** (2 / 9))  # the rule of Newey and West (1994)
        if lags >= row_count:
            raise DataError(
                "--lags must be less than the number of training rows, {row_count:,}; "
                "got {lags:,}.",
                code="too_many_lags",
                row_count=row_count,
                lags=lags,
            )
        segment = solution.dataset.reduce(partial(_compute_score_segment, fit, lags))
        # Zero padding adds the windows that extend beyond the first and the last row.
        padding = _ScoreSegment.from_scores(np.zeros((lags, len(segment.window_gram))), lags)
        meat = (padding + segment + padding).window_gram * (row_count / dof / (lags + 1))
        root = compute_sandwich_root(fit.whitening.root, meat)
        return CovarianceEstimate(self.kind, dof, fit.whitening.center, root, lags=lags)


@dataclass(frozen=True, eq=False)
class _ScoreSegment:
    """Mergeable statistics of the scores of consecutive rows. Addition is not commutative."""

    lags: int
    window_gram: FloatArray
    """Σ mmᵀ over the windows of `lags` + 1 scores that lie entirely within the segment."""
    head_scores: FloatArray
    """The first `lags` scores, or all of them in a shorter segment."""
    tail_scores: FloatArray
    """The last `lags` scores, or all of them in a shorter segment."""

    @classmethod
    def from_scores(cls, scores: FloatArray, lags: int) -> _ScoreSegment:
        """Build the segment of `scores`, which has one row for each observation."""
        window_count = max(len(scores) - lags, 0)
        window_gram = sum_window_products(scores, lags)
        return cls(lags, window_gram, scores[:lags].copy(), scores[window_count:].copy())

    @classmethod
    def from_rows(cls, chunk: WhitenedRows, residuals: FloatArray, lags: int) -> _ScoreSegment:
        """Build the segment of the rows of `chunk`, each multiplied by its weighted residual."""
        head_scores, tail_scores = (
            chunk.build_rows(rows) * residuals[rows, None]
            for rows in (slice(lags), slice(max(len(residuals) - lags, 0), None))
        )
        return cls(lags, chunk.sum_window_products(residuals, lags), head_scores, tail_scores)

    def __add__(self, later: _ScoreSegment) -> _ScoreSegment:
        """Append the `later` segment, adding the windows that span the boundary."""
        lags = self.lags
        boundary = _ScoreSegment.from_scores(np.vstack([self.tail_scores, later.head_scores]), lags)
        head_scores = self.head_scores if len(self.head_scores) == lags else boundary.head_scores
        tail_scores = later.tail_scores if len(later.tail_scores) == lags else boundary.tail_scores
        window_gram = self.window_gram + boundary.window_gram + later.window_gram
        return _ScoreSegment(lags, window_gram, head_scores, tail_scores)


def _compute_score_segment(fit: LeastSquaresFit, lags: int, block: TableBlock) -> _ScoreSegment:
    """Return the segment of the whitened scores of `block`."""
    residuals = fit.compute_weighted_residuals(block)
    # Sums by code take a pass for each lag, and explicit rows a product for each pair of terms.
    prefers_codes = lags * _PRODUCTS_PER_SUM_BY_CODE < block.x.shape[1] ** 2
    iter_chunks = block.x.iter_whitened if prefers_codes else block.x.iter_dense_whitened
    chunks = iter_chunks(fit.whitening, block.compute_root_weights())
    segments = (_ScoreSegment.from_rows(chunk, residuals[chunk.rows], lags) for chunk in chunks)
    return reduce(add, segments)
