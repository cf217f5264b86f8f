"""Tests for curvature and heteroscedasticity, from the sums of one pass over the residuals."""

from typing import NamedTuple

import numpy as np

from slopewise.dataset import validation
from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.rows import TableDataset
from slopewise.diagnostics.assessed_fit import AssessedFit
from slopewise.diagnostics.residual_sums import (
    Moments,
    Totals,
    compute_residual_sums,
    find_extreme_rows,
)
from slopewise.diagnostics.significance import FALSE_POSITIVE_RATE, is_notable_fraction
from slopewise.linalg.arrays import FloatArray
from slopewise.pickling import pickled_as_plain_data
from slopewise.reprs import format_repr

_MIN_ROWS_PER_TERM = 10


@pickled_as_plain_data
class InfluentialRow(NamedTuple):
    """The influence measures of one row. The field names are the JSON keys of `worst_rows`.

    Attributes
    ----------
    place : str
        The row's location as text, such as "line 12".
    number : int
        The line number in a single file, or the row number from 1 in a frame or matrix. For any
        other source, it is only a sort key.
    leverage : float
        The row's entry on the diagonal of the hat matrix.
    studentised : float
        Its residual, divided by the standard deviation that the other rows estimate.
    cook : float
        Its Cook's distance.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit(range(8), [1, 2, 4, 4, 6, 6, 7, 30])
    >>> row = fit.diagnostics.worst[0]
    >>> row.number, round(row.leverage, 3)
    (8, 0.417)
    """

    place: str
    number: int
    leverage: float
    studentised: float
    cook: float

    def __repr__(self) -> str:
        return format_repr(self, self._fields)


class ResidualPattern(NamedTuple):
    """A large and significant relation of the residuals to a term or to the prediction."""

    term_index: int | None
    """The index of the term that shows the pattern, or None for the prediction."""
    variance_fraction: float
    """The fraction that it explains of the variance of the scores, or of the squared residuals."""
    exponent: int = 1
    """The power of the term or prediction that shows the pattern."""
    partner_index: int | None = None
    """The index of a second term, if the pattern is in the product of the two."""
    frequency: int = 0
    """The frequency of a `compute_wave` of the term, if the pattern is in that."""
    square_coefficient: float = 0.0
    """For a cube, the multiple of the square that is subtracted to make the two uncorrelated."""


class ResidualPatterns(NamedTuple):
    """All that one pass finds. The tests assume independent errors of equal variance."""

    extreme_rows: list[InfluentialRow]
    """The rows with the largest Cook's distances or studentized residual, by Cook's distance."""
    high_leverage_rows: list[tuple[InfluentialRow, TableBlock]]
    """Each with a block of that one row."""
    curvature: ResidualPattern | None
    variance: ResidualPattern | None
    curvature_fractions: FloatArray
    """For each term, the fraction of the scores' variance that its square explains."""


def find_residual_patterns(
    fit: AssessedFit, dataset: TableDataset, *, is_sample: bool = False
) -> ResidualPatterns:
    """Return the extreme rows and the patterns in the residuals of `fit` on `dataset`.

    A sample gives no rows, since it would hold them only by chance. Unless `is_sample`, raise
    `DataError` if `dataset` no longer has the rows that were fitted.
    """
    solution, statistics = fit.solution, fit.statistics
    sums = compute_residual_sums(fit, dataset, with_rows=not is_sample)
    totals, moments = Totals(*sums.totals.tolist()), Moments(*sums.moments)
    if not is_sample:
        validation.validate_unchanged(
            solution.stats, solution.optimum, int(totals.row_count), totals.rss, statistics.rss
        )

    def build_row(values: FloatArray) -> InfluentialRow:
        row_number, *measures = values.tolist()
        location = solution.dataset.table.describe_location(int(row_number))
        return InfluentialRow(location, int(row_number), *measures)

    extremes = np.array(sums.extreme_rows)
    if not is_sample:
        extremes = extremes[find_extreme_rows(extremes[:, 2], extremes[:, 3])]
    dof = compute_test_dof(fit, totals.row_count)
    projections = rescale_projections(fit, totals.row_count, sums.projections)
    fractions = _test_squares(totals, moments, projections)
    return ResidualPatterns(
        extreme_rows=sorted(map(build_row, extremes), key=lambda row: -row.cook),
        high_leverage_rows=[(build_row(values), row) for values, row in sums.high_leverage_rows],
        curvature=_find_curvature(fractions, dof),
        variance=_find_heteroscedasticity(totals, moments, dof),
        curvature_fractions=fractions[:-1],
    )


def compute_test_dof(fit: AssessedFit, row_count: float) -> float:
    """Return the degrees of freedom of a test of one added term, on `row_count` of the rows."""
    return fit.statistics.degrees_of_freedom * row_count / fit.statistics.row_count - 1


def rescale_projections(fit: AssessedFit, row_count: float, projections: FloatArray) -> FloatArray:
    """Return `projections` on Q, summed over `row_count` rows, as if Q were orthonormal in those.

    The last column is that of the scores. In a sample it is mostly noise, and is set to zero. So
    are the others if the sample has few rows for each term, which makes the tests conservative.
    """
    sampled_fraction = row_count / fit.statistics.row_count
    if sampled_fraction == 1:
        return projections
    projections = projections * (row_count > _MIN_ROWS_PER_TERM * len(projections))
    projections[:, -1] = 0
    return np.asarray(projections / sampled_fraction**0.5)


def _test_squares(totals: Totals, moments: Moments, projections: FloatArray) -> FloatArray:
    """Return the fraction of the scores' variance that each candidate's square explains.

    It is an added-variable score test, given all terms. For the prediction it is Ramsey's RESET.
    """
    square_projections, score_projection = projections[:, :-1], projections[:, -1]
    products = moments.square_product - score_projection @ square_projections
    unexplained = moments.square_norm - np.square(square_projections).sum(axis=0)
    unexplained = np.where(unexplained > 1e-6 * moments.square_norm, unexplained, np.inf)
    score_variation = max(totals.squared_score - float(score_projection @ score_projection), 0.0)
    return np.asarray(products**2 / unexplained / (score_variation or np.inf))


def _find_curvature(fractions: FloatArray, dof: float) -> ResidualPattern | None:
    """Return the pattern of the largest of the squares' `fractions`, if it is notable."""
    # Prefer a term to the prediction if both explain about as much.
    index = int(np.append(fractions[:-1], 0.9 * fractions[-1]).argmax())
    fraction = float(fractions[index])
    level = FALSE_POSITIVE_RATE / max(int(np.count_nonzero(fractions)), 1)
    if not is_notable_fraction(fraction, dof, level):
        return None
    return ResidualPattern(index if index < len(fractions) - 1 else None, fraction, exponent=2)


def _find_heteroscedasticity(
    totals: Totals, moments: Moments, dof: float
) -> ResidualPattern | None:
    """Run Koenker's test (1981) of whether the squared residuals correlate with any candidate."""
    mean_square = totals.squared_residual / totals.row_count
    candidate_variation = moments.square_sum - moments.total**2 / totals.row_count
    denominators = candidate_variation * (
        totals.fourth_power - mean_square * totals.squared_residual
    )
    is_defined = denominators > 1e-9 * moments.square_sum * totals.row_count
    covariations = moments.variance_product - mean_square * moments.total
    fractions = covariations**2 / np.where(is_defined, denominators, np.inf)

    term_fractions, prediction_fraction = fractions[:-1], fractions[-1]
    term_index = None
    if term_fractions.max(initial=-1) >= 0.99 * prediction_fraction:
        term_index = int(term_fractions.argmax())
    fraction = float(prediction_fraction if term_index is None else term_fractions[term_index])
    # Squared residuals are skewed, so chance correlations are likelier than the t distribution
    # implies. A lower level compensates.
    if not is_notable_fraction(fraction, dof, FALSE_POSITIVE_RATE / 2 / len(fractions)):
        return None
    return ResidualPattern(term_index, fraction)
