"""Incremental least squares for `partial_fit`, by merging Gram statistics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slopewise.dataset import validation
from slopewise.dataset.problem import TableData
from slopewise.dataset.row_filter import RowFilter
from slopewise.dataset.rows import StreamingDataset
from slopewise.errors import DataError, OptionError
from slopewise.formula.design import Design
from slopewise.inference.covariance.classical import ClassicalCovariance
from slopewise.io.array_table import ArrayTable
from slopewise.linalg.arrays import IndexArray
from slopewise.linalg.fold_grams import merge_folds
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.least_squares import LeastSquaresSolution, solve_least_squares
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.whitening import Whitening
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.model.linear_model import FitStatistics, LinearModel
from slopewise.options import FitOptions
from slopewise.solvers.penalized import NormalEquations
from slopewise.solvers.preconditioning import recompute_preconditioned
from slopewise.solvers.problem import Structure
from slopewise.text import quote_text
from slopewise.thresholds import get_thresholds


def add_rows(previous_gram: GramStatistics | None, x: Any, y: Any, weights: Any) -> GramStatistics:
    """Return the Gram statistics of `x`, `y` and `weights`, merged with any `previous_gram`."""
    vectors = {"y": y} if weights is None else {"y": y, "weights": weights}
    table = ArrayTable(x, vectors)
    names = [column.name for column in table.columns]
    terms = tuple(names[: -len(vectors)])
    max_count = get_thresholds().max_gram_terms
    if len(terms) > max_count:
        raise OptionError(
            "partial_fit takes up to {max_count:,} features. Use fit.",
            code="too_many_terms",
            max_count=max_count,
        )
    _validate_values(table)

    design = Design(target="y", terms=terms, inputs=dict.fromkeys(terms, "number"))
    weight_column = None if weights is None else "weights"
    row_filter = RowFilter(design, dict.fromkeys(names, "number"), frozenset(), weight_column)
    dataset = StreamingDataset(table, row_filter)
    first_block = next(iter(dataset), None)
    if first_block is None:
        if previous_gram is None:
            raise DataError("Every weight is zero, so there are no rows to fit.", code="no_rows")
        return previous_gram
    gram = merge_folds(dataset.compute_fold_grams(first_block.estimate_shift()))
    validation.validate_magnitudes(gram, design)
    # This pass always runs: later rows may make the problem ill-conditioned, when these are gone.
    data = TableData(dataset, first_block.batch, gram.count)
    _folds, gram = recompute_preconditioned(data, Structure(), gram)
    return gram if previous_gram is None else previous_gram.merge_by_qr(gram)


def _validate_values(table: ArrayTable) -> None:
    """Raise `DataError` if `table` has a NaN, an infinity or a negative weight."""
    for batch in table.iter_batches({}):
        for column, missing_mask in batch.find_missing().items():
            raise DataError(
                "partial_fit needs finite values; got NaN or infinity in {column} at index "
                "{index}. Impute or drop those rows first.",
                code="nonfinite_values",
                column=quote_text(column),
                index=int(batch.row_numbers[int(missing_mask.argmax())]) - 1,
            )
    weights = table.vectors.get("weights")
    if weights is not None and (negative_mask := weights < 0).any():
        index = int(negative_mask.argmax())
        raise DataError(
            "`sample_weight` must be non-negative; got {weight} at index {index}.",
            code="negative_weight",
            weight=float(weights[index]),
            index=index,
        )


def add_log_weights(previous: LinearModel | None, weights: Any) -> float | None:
    """Return the sum of the log weights of all rows so far, or None if none had a weight."""
    total = previous.statistics.log_weight_sum if previous and previous.design.weights else None
    return total if weights is None else (total or 0.0) + float(np.log(weights[weights > 0]).sum())


def solve_from_gram(
    gram: GramStatistics, options: FitOptions, names: Sequence[str], log_weight_sum: float | None
) -> tuple[LinearPredictor, LinearModel, IndexArray]:
    """Return the minimum-norm optimum for `gram`, the model, and the indices of the model's terms.

    As in a fit, the model drops dependent terms. `names` are those of the features and then the
    target. `log_weight_sum` is None if the rows have no weights.
    """
    intercept, stats, spec = not options.no_intercept, gram.stats, options.penalty_spec
    covariance: CovarianceEstimate | NoCovariance = NoCovariance("saturated")
    if spec.is_active:
        equations = NormalEquations.from_gram(gram, spec, intercept)
        predictor = equations.solve_penalty(spec.to_penalty())
        fit = LeastSquaresSolution(
            predictor, equations.retained, float(gram.compute_rss(predictor))
        )
        covariance = NoCovariance("penalised" if options.is_penalized else "constrained")
    else:
        fit = solve_least_squares(gram, intercept)
    retained, slopes = fit.retained, fit.predictor.slopes[fit.retained]
    slope_count = len(slopes) if spec.to_penalty().is_smooth else int(np.count_nonzero(slopes))
    statistics = FitStatistics(
        row_count=gram.count,
        parameter_count=slope_count + intercept,
        rss=fit.rss,
        tss=gram.weight * float(stats.target.sd**2 + stats.target.mean**2 * (not intercept)),
        has_intercept=intercept,
        log_weight_sum=log_weight_sum or 0.0,
    )
    if fit.inverse_factor is not None and statistics.degrees_of_freedom:
        retained_stats = stats.select_features(retained)
        whitening = Whitening.from_inverse_factor(fit.inverse_factor, retained_stats, intercept)
        root, dof = whitening.root * statistics.residual_sd, statistics.degrees_of_freedom
        covariance = CovarianceEstimate(ClassicalCovariance.kind, dof, whitening.center, root)

    *feature_names, target = names
    terms = tuple(feature_names[index] for index in retained)
    design = Design(
        target=target,
        terms=terms,
        inputs=dict.fromkeys(terms, "number"),
        intercept=intercept,
        weights=None if log_weight_sum is None else "weights",
    )
    parameters = np.append(fit.predictor.intercept, slopes)
    bounds = zip(gram.low[retained].tolist(), gram.high[retained].tolist(), strict=True)
    model = LinearModel(
        design=design,
        parameters=parameters,
        coefficients=parameters,
        ranges=dict(zip(terms, bounds, strict=True)),
        layouts=(tuple(feature_names),),
        statistics=statistics,
        covariance_estimate=covariance,
        loss=options.build_loss(),
        target_span=float(stats.target.high - stats.target.low),
    )
    return fit.to_minimum_norm(stats, intercept).predictor, model, retained
