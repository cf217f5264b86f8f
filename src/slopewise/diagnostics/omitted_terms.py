"""A search for omitted terms that squares do not show: cubes, products of two terms, and waves.

A cheap screen of the sample proposes one term, which is then tested exactly in a pass of its own.
"""

from collections.abc import Iterator
from functools import partial
from math import log

import numpy as np

from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.rows import TableDataset
from slopewise.diagnostics.assessed_fit import AssessedFit
from slopewise.diagnostics.residual_patterns import (
    ResidualPattern,
    compute_test_dof,
    rescale_projections,
)
from slopewise.diagnostics.sample_regression import SampleRegression, compute_wave
from slopewise.diagnostics.significance import (
    FALSE_POSITIVE_RATE,
    MIN_VARIANCE_FRACTION,
    is_notable_fraction,
)
from slopewise.formula.terms import get_term_factors
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.dataset import merge_elementwise

_MAX_TERMS = 12
_SCREENING_ROWS = 1_000
_SCREENING_MARGIN = 5
"""A term is tested exactly if its squared t statistic exceeds the largest by chance by this."""
_FREQUENCIES = range(4, 11)
_MIN_WAVE_FRACTION = 0.1
"""Serially correlated errors also look like waves, so a wave must explain more than a product."""


def iter_omitted_terms(
    sample: SampleRegression, dataset: TableDataset, *, is_sample_complete: bool
) -> Iterator[ResidualPattern]:
    """Yield the best cube, product and wave in `sample`, each if it is notable in `dataset`."""
    fit, terms = sample.fit, sample.block.design.terms
    effect_sizes = np.abs(fit.solution.optimum.slopes) * fit.solution.stats.features.sd
    column_by_index = {}
    for index in np.argsort(-effect_sizes)[:_MAX_TERMS].tolist():
        factor, *other_factors = get_term_factors(terms[index])
        if not other_factors and len(factor.columns) == 1:
            column_by_index[index] = factor.columns[0]
    if not column_by_index:
        return
    if not is_sample_complete:
        sample = sample.take_rows(slice(None, None, 1 + sample.block.row_count // _SCREENING_ROWS))

    for (pattern, test_count), min_fraction in (
        (_screen_cubes(sample, list(column_by_index)), MIN_VARIANCE_FRACTION),
        (_screen_products(sample, column_by_index), MIN_VARIANCE_FRACTION),
        (_screen_waves(sample, list(column_by_index)), _MIN_WAVE_FRACTION),
    ):
        min_statistic = 2 * log(max(test_count, 1)) + _SCREENING_MARGIN
        fraction = min(pattern.variance_fraction, 0.999)
        if (
            fraction < min_fraction / 3
            or sample.block.row_count * fraction / (1 - fraction) < min_statistic
        ):
            continue
        fraction, dof = _test_term(fit, dataset, pattern)
        level = FALSE_POSITIVE_RATE / test_count
        if fraction > min_fraction and is_notable_fraction(fraction, dof, level):
            yield pattern._replace(variance_fraction=fraction)


def _screen_cubes(sample: SampleRegression, indices: list[int]) -> tuple[ResidualPattern, int]:
    """Return the best cube of the terms `indices` or of the prediction, and the number of cubes."""
    weights, scores = _get_weights_and_scores(sample)
    values = np.column_stack([sample.x[:, indices], sample.get_candidate(None)])

    def remove_projection(columns: FloatArray, basis: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the residuals and slopes of each of `columns` on that column of `basis`."""
        slopes = weights @ (columns * basis) / np.maximum(weights @ (basis * basis), 1e-9)
        return columns - slopes * basis, slopes

    squares = values * values
    linear, squares, cubes = (
        power - weights @ power for power in (values, squares, squares * values)
    )
    squares, cubes = (remove_projection(power, linear)[0] for power in (squares, cubes))
    cubes, square_coefficients = remove_projection(cubes, squares)
    fractions = ((weights * scores) @ cubes) ** 2 / np.maximum(weights @ (cubes * cubes), 1e-9)
    # Prefer a term to the prediction if both explain about as much.
    best = int(np.append(fractions[:-1], 0.9 * fractions[-1]).argmax())
    pattern = ResidualPattern(
        [*indices, None][best],
        float(fractions[best]),
        exponent=3,
        square_coefficient=float(square_coefficients[best]),
    )
    return pattern, len(fractions)


def _screen_products(
    sample: SampleRegression, column_by_index: dict[int, str]
) -> tuple[ResidualPattern, int]:
    """Return the best product of terms of different columns, and the number of such products."""
    indices, columns = list(column_by_index), np.array(list(column_by_index.values()))
    is_pair = np.triu(columns[:, None] != columns)
    x = (sample.x if sample.raw_x is None else sample.raw_x)[:, indices]
    weights, scores = _get_weights_and_scores(sample)
    squares = x * x
    variations = (squares.T * weights) @ squares - ((x.T * weights) @ x) ** 2
    fractions = ((x.T * (weights * scores)) @ x) ** 2 / np.maximum(variations, 1e-9) * is_pair
    best = np.unravel_index(fractions.argmax(), fractions.shape)
    first, second = sorted(indices[index] for index in best)
    return ResidualPattern(first, float(fractions[best]), partner_index=second), int(is_pair.sum())


def _screen_waves(sample: SampleRegression, indices: list[int]) -> tuple[ResidualPattern, int]:
    """Return the best wave in one of the terms `indices`, and the number of such waves."""
    weights, scores = _get_weights_and_scores(sample)
    base_wave = compute_wave(sample.x[:, indices], 1)
    previous_wave, wave, fractions = np.ones_like(base_wave), base_wave, []
    for frequency in range(2, _FREQUENCIES.stop):  # Chebyshev's recurrence is faster than cosines
        previous_wave, wave = wave, 2 * base_wave * wave - previous_wave
        if frequency in _FREQUENCIES:
            variations = weights @ (wave * wave) - (weights @ wave) ** 2
            fractions.append(((weights * scores) @ wave) ** 2 / np.maximum(variations, 1e-9))
    row, column = np.unravel_index(np.argmax(fractions), np.shape(fractions))
    fraction = float(fractions[row][column])
    pattern = ResidualPattern(indices[column], fraction, frequency=_FREQUENCIES[row])
    return pattern, int(np.size(fractions))


def _get_weights_and_scores(sample: SampleRegression) -> tuple[FloatArray, FloatArray]:
    """Return weights that sum to 1, and the scores, standardized under them."""
    weights = sample.root_weights**2
    weights /= weights.sum()
    scores = sample.scores - weights @ sample.scores
    return weights, scores / (np.sqrt(weights @ scores**2) or 1.0)


def _test_term(
    fit: AssessedFit, dataset: TableDataset, pattern: ResidualPattern
) -> tuple[float, float]:
    """Return the fraction of the scores' variance that a term explains, and the test's dof."""
    sum_block = partial(_sum_term, fit, pattern)
    row_count, products, projections = dataset.reduce(sum_block, merge_elementwise)
    projections = rescale_projections(fit, row_count, projections)
    adjusted, dof = products - projections.T @ projections, compute_test_dof(fit, row_count)
    if not (adjusted.diagonal() > 1e-6 * products.diagonal()).all():
        return 0.0, dof
    return float(adjusted[0, 1] ** 2 / adjusted[0, 0] / adjusted[1, 1]), dof


def _sum_term(
    fit: AssessedFit, pattern: ResidualPattern, block: TableBlock
) -> tuple[int, FloatArray, FloatArray]:
    """Return the row count, and the products of the term and the scores: mutual, and with Q."""
    rows = SampleRegression(fit, block)
    columns = np.column_stack([rows.compute_omitted_term(pattern), rows.scores])
    columns *= rows.root_weights[:, None]
    chunks = block.x.iter_whitened(fit.whitening, block.compute_root_weights())
    projections = np.sum([chunk.project_columns(columns[chunk.rows]) for chunk in chunks], axis=0)
    return block.row_count, columns.T @ columns, projections
