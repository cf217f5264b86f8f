"""Construction of the `LinearModel` from a scan and its solution."""

from fractions import Fraction

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.scan import Scan
from slopewise.formula.design import Design
from slopewise.linalg.blocks import join_blocks
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.model.linear_model import FitStatistics, LinearModel
from slopewise.options import FitOptions
lazy from slopewise.fixed_effects.effects import FixedEffects


def compute_fit_statistics(
    scan: Scan, solution: TableSolution, predictor: LinearPredictor
) -> FitStatistics:
    """Return the sums of squares and the parameter counts of `predictor` on the training rows."""
    stats = solution.stats
    has_intercept = solution.design.intercept
    rss = solution.compute_rss(predictor)
    mean_square = stats.target.sd**2
    if not has_intercept:
        mean_square = mean_square + stats.target.mean**2
    tss = stats.weight * float(mean_square)
    # The lasso's degrees of freedom are its non-zero slopes (Zou, Hastie and Tibshirani, 2007),
    # and so are those of a non-negative fit (Meyer and Woodroofe, 2000).
    slopes = predictor.slopes
    slope_count = len(slopes) if solution.penalty.is_smooth else int(np.count_nonzero(slopes))
    statistics = FitStatistics(
        row_count=stats.count,
        parameter_count=slope_count + has_intercept,
        rss=rss,
        tss=tss,
        has_intercept=has_intercept,
        log_weight_sum=scan.row_counts.log_weight_sum,
    )
    if (absorption := scan.absorption) is None:
        return statistics
    return statistics._replace(
        parameter_count=slope_count + absorption.rank,
        tss=stats.weight * float(absorption.raw_gram.stats.target.sd**2),
        absorbed_count=absorption.rank - 1,
        singleton_count=absorption.singleton_count,
        within_tss=tss,
    )


def build_model(
    scan: Scan,
    solution: TableSolution,
    predictor: LinearPredictor,
    statistics: FitStatistics,
    covariance: CovarianceEstimate | NoCovariance,
) -> LinearModel:
    """Build the model of `predictor`, with all that predicting and saving need."""
    design = solution.design
    if solution.exact and predictor is solution.optimum:
        exact_parameters = solution.exact.compute_coefficients()
        parameters = exact_parameters.astype(np.float64)
        coefficients = design.convert_to_raw_powers(exact_parameters, Fraction).astype(np.float64)
    else:
        parameters = np.append(predictor.intercept, predictor.slopes) + 0.0  # -0.0 becomes 0.0.
        coefficients = design.convert_to_raw_powers(parameters)

    raw_stats = scan.get_raw_gram(solution.full_gram).stats
    if target_values := scan.row_counts.training_values.get(design.target):
        target_span = target_values.high - target_values.low
    else:
        target_span = float(raw_stats.target.high - raw_stats.target.low)
    return LinearModel(
        design=design,
        parameters=parameters,
        coefficients=coefficients,
        ranges=_collect_input_ranges(scan, design, raw_stats),
        layouts=list_column_layouts(scan, design, solution.options),
        statistics=statistics,
        covariance_estimate=covariance,
        loss=solution.loss,
        target_span=target_span,
        effects=_compute_fixed_effects(solution, predictor),
    )


def _collect_input_ranges(
    scan: Scan, design: Design, raw_stats: ColumnStatistics
) -> dict[str, tuple[float, float]]:
    """Return the minimum and maximum in training of each numeric input of `design`."""
    ranges = {
        name: (values.low, values.high) for name, values in scan.row_counts.training_values.items()
    }
    minima, maxima = raw_stats.low.tolist(), raw_stats.high.tolist()
    for name, index in scan.dataset.design.column_term_indices.items():
        ranges[name] = minima[index], maxima[index]
    return {name: ranges.get(name, (0.0, 0.0)) for name in design.numeric_inputs}


def list_column_layouts(
    scan: Scan, design: Design, options: FitOptions
) -> tuple[tuple[str, ...], ...]:
    """Return the column orders that rows without names may have, the preferred one first."""
    request, table = scan.design_spec, scan.dataset.table
    columns = tuple(request.column_types)
    role_columns = {*design.target_columns, request.weight_column, *request.grouping_columns}
    non_features = role_columns - design.required_columns.keys()
    features = tuple(name for name in columns if name not in non_features)
    design_columns = scan.dataset.design.required_columns | dict(design.absorbed)
    inputs = tuple(filter(design_columns.get, columns) if design.absorbed else design_columns)
    layouts = [inputs, features]
    if options.formula and not table.has_header and len(inputs) == len(features):
        layouts.reverse()  # Prefer the order of the training table to that of the formula.
    if not (table.has_header or table.is_matrix):
        layouts.append(columns)
    return tuple(dict.fromkeys(layouts))


def _compute_fixed_effects(
    solution: TableSolution, predictor: LinearPredictor
) -> dict[str, FixedEffects]:
    """Return each absorbed column's effects on the target, minus its effects through the terms."""
    row_filter = solution.dataset.row_filter
    if (within := row_filter.within) is None:
        return {}
    residual_weights = join_blocks(-predictor.slopes, 1)
    columns = zip(within.level_indices.items(), within.effects, strict=True)
    return {
        name: FixedEffects(
            solution.design.absorbed[name],
            level_index,
            residual_weights @ column_effects,
            row_filter.spellings.get(name, {}),
        )
        for (name, level_index), column_effects in columns
    }
