"""A fit with the evaluation that its options request, and the comparison of several formulas."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import compress

from slopewise.dataset.column_options import resolve_column_options
from slopewise.dataset.scan_plan import FitScope
from slopewise.dataset.split import Split
from slopewise.errors import DataError, OptionError
from slopewise.inference.covariance import get_covariance_estimator
from slopewise.io.table import ColumnTypes, Table
from slopewise.options import DEFAULTS, DESCENT_OPTIONS, SELECTION_FOLDS, FitOptions
from slopewise.pipeline.result import FitResult
from slopewise.pipeline.training import fit_table, scan_until_stable
from slopewise.text import format_list, quote_text
lazy from slopewise.io.batch_cache import retain_batches
lazy from slopewise.model_selection import cross_validation
lazy from slopewise.model_selection.cross_validation import CrossValidation
lazy from slopewise.model_selection.fold_assigners import GroupFoldAssigner, TimeSeriesFoldAssigner
lazy from slopewise.model_selection.metrics import ResidualStatistics
lazy from slopewise.model_selection.model_comparison import needs_span_check
lazy from slopewise.model_selection.nesting import SpanProbe, find_spanned_probes
lazy from slopewise.model_selection.scoring import score_table

_FOLD_OVERRIDES = {
    name: getattr(DEFAULTS, name)
    for name in (*DESCENT_OPTIONS, "solver", "cv", "robust", "errors", "lags", "diagnostics")
}
"""The options that are reset when a fold is refitted, since only its optimum is needed."""


def fit_and_evaluate(
    table: Table,
    options: FitOptions,
    also_required: ColumnTypes | None = None,
    test_table: Table | None = None,
) -> FitResult:
    """Fit `table`, then cross-validate and test the model as `options` and `test_table` request.

    A row is also dropped if it has a missing value in one of the `also_required` columns.
    """
    options = resolve_column_options(table, options)
    has_fold_column = bool(options.cv_groups or options.cv_time)
    if has_fold_column and not options.cv:
        options = replace(options, cv=SELECTION_FOLDS)
    estimator = get_covariance_estimator(options)
    cluster_columns = estimator.get_required_columns(options) if estimator else ()
    can_use_grams = options.cv and cross_validation.can_cross_validate_from_grams(options)
    fold_count = options.cv if can_use_grams else None
    if options.selects_strength:
        fold_count = options.cv or SELECTION_FOLDS
    split = Split(options.seed, options.test_size, fold_count=fold_count)
    scope = FitScope(split, also_required or {}, cluster_columns=cluster_columns)
    if options.cv and has_fold_column:
        # The usable rows must be known before their groups or times are assigned to folds.
        unsplit_scope = scope._replace(split=Split())
        scan = scan_until_stable(table, options, unsplit_scope, lambda scan, _scope: scan)
        table = scan.dataset.table
        assigner_type = TimeSeriesFoldAssigner if options.cv_time else GroupFoldAssigner
        fold_assigner = assigner_type.from_dataset(
            scan.dataset, str(scan.design_spec.fold_column), options.cv, options.seed
        )
        scope = scope._replace(split=split._replace(fold_assigner=fold_assigner))

    # The scores of a robust covariance take a second pass over the rows.
    with retain_batches() if options.requested_covariance and table.paths else nullcontext():
        result = fit_table(table, options, scope)
    if options.cv:
        # Knots at quantiles depend on the training rows, so they differ between folds.
        if (
            not can_use_grams
            or result.scan.design_spec.required_quantiles
            or not result.solution.folds
        ):
            result = replace(result, refitted_cv=_refit_folds(result, options.cv, scope, {}))
        elif deficient_folds := cross_validation.find_rank_deficient_folds(result.solution):
            known_residuals = cross_validation.compute_fold_residual_statistics(
                result.solution, deficient_folds
            )
            refitted_cv = _refit_folds(result, options.cv, scope, known_residuals)
            result = replace(result, refitted_cv=refitted_cv)
    if test_table is not None:
        result = replace(result, test_result=score_table(result.model, test_table))
    _evaluate_requested_properties(result, options)
    return result


def compare_formulas(table: Table, formulas: Sequence[str], options: FitOptions) -> list[FitResult]:
    """Fit each of `formulas` on the same rows and folds, and sort them by cross-validated error."""
    fold_count = options.cv or SELECTION_FOLDS
    options_by_formula = [replace(options, formula=formula, cv=fold_count) for formula in formulas]
    results = []
    for formula_options in options_by_formula:
        results.append(fit_and_evaluate(table, formula_options))
        table = results[-1].table  # It keeps what each fit has learned of the schema.
    targets = dict.fromkeys(result.design.target for result in results)
    if len(targets) > 1:
        raise OptionError(
            "The formulas predict different columns, {names}, so their errors cannot be "
            "ranked. Give them one target.",
            code="different_targets",
            names=format_list(map(quote_text, targets)),
        )

    # A formula is refitted if it kept rows that another formula dropped for a missing value.
    required_columns = {
        name: kind for result in results for name, kind in _get_required_columns(result).items()
    }
    incomplete_columns = {
        name: required_columns[name]
        for result in results
        for name in result.scan.row_counts.missing_counts
        if name in required_columns
    }
    for index, result in enumerate(results):
        if incomplete_columns.keys() - _get_required_columns(result).keys():
            results[index] = fit_and_evaluate(table, options_by_formula[index], incomplete_columns)
    results = [_record_spanned_formulas(table, result, results) for result in results]
    return sorted(results, key=lambda result: result.cv.criterion[0] if result.cv else 0)


def _record_spanned_formulas(table: Table, result: FitResult, others: list[FitResult]) -> FitResult:
    """Return `result` with its `spanned_formulas` among `others`, which were fitted to `table`."""
    candidates = [other for other in others if needs_span_check(result.model, other.model)]
    if not candidates:
        return result
    probes = [SpanProbe.from_fit(other.model, other.scan, other.solution) for other in candidates]
    is_spanned = find_spanned_probes(table, result.scan, result.solution, probes)
    formulas = tuple(str(other.options.formula) for other in compress(candidates, is_spanned))
    updated = replace(result, spanned_formulas=formulas)
    vars(updated).update(vars(result) | vars(updated))  # Keep the cached properties.
    return updated


def _evaluate_requested_properties(result: FitResult, options: FitOptions) -> None:
    """Compute and cache the lazy properties of `result` that must not be deferred."""
    if options.hypothesis:  # An invalid hypothesis must raise before any file is written.
        _ = result.hypothesis
    # These read the rows again, and the source may change after the fit returns.
    if options.test_size is not None:
        _ = result.residual_statistics
    if options.cv and not result.design.is_target_untransformed:
        _ = result.cv
    if options.marginal_effects:
        _ = result.marginal_effects
    if options.diagnostics:
        _ = result.residual_statistics


def _refit_folds(
    result: FitResult,
    fold_count: int,
    scope: FitScope,
    known_residuals: dict[int, ResidualStatistics],
) -> CrossValidation:
    """Cross-validate `result` by refitting without each fold that is not in `known_residuals`."""
    if fold_count > result.row_totals.used:
        raise DataError(
            "There are only {rows:,} training rows. Give a smaller --cv.",
            code="too_few_rows_for_folds",
            rows=result.row_totals.used,
        )
    split = result.scan.dataset.row_filter.split
    options = replace(result.options, **_FOLD_OVERRIDES)
    scope = scope._replace(also_required=_get_required_columns(result))
    residuals_by_fold = dict(known_residuals)
    for fold in range(fold_count):
        if fold in known_residuals:
            continue
        fold_scope = scope._replace(split=split._replace(fold_count=fold_count, held_out_fold=fold))
        fold_result = fit_table(result.table, options, fold_scope)
        if test_residuals := fold_result.residual_statistics.get("test"):
            residuals_by_fold[fold] = test_residuals
    return cross_validation.aggregate_fold_scores(residuals_by_fold)


def _get_required_columns(result: FitResult) -> ColumnTypes:
    """Return the columns in which a missing value drops the row."""
    row_filter = result.scan.dataset.row_filter
    return {
        name: kind
        for name, kind in row_filter.column_types.items()
        if name in row_filter.required_columns
    }
