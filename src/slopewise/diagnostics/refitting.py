"""A trial of a remedy: the same model, with changed options, fitted to the sampled rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from slopewise.diagnostics.context import AssessmentContext
from slopewise.errors import SlopewiseError
from slopewise.io.batch_table import BatchTable
from slopewise.options import DEFAULTS, DESCENT_OPTIONS
from slopewise.pipeline.evaluation import fit_and_evaluate

_MIN_ROWS_PER_LEVEL = 5
"""A sample with fewer rows for each absorbed level has too little variation within them."""
_RESET_OPTIONS = {
    name: getattr(DEFAULTS, name)
    for name in (
        *DESCENT_OPTIONS,
        *("solver", "scheduler", "test_size", "test"),
        *("anova", "hypothesis", "marginal_effects", "diagnostics", "predict"),
    )
}
"""The options that do not change the optimum or its covariance, given the training rows."""


def can_refit_sample(context: AssessmentContext) -> bool:
    """Return whether the sample has enough rows for the model's absorbed levels."""
    result = context.result
    min_row_count = _MIN_ROWS_PER_LEVEL * (result.model.statistics.absorbed_count or 0)
    return result.is_sample_complete or len(result.scan.sample) >= min_row_count


def refit_sample(
    context: AssessmentContext, changes: Mapping[str, Any]
) -> AssessmentContext | None:
    """Return the context of a fit to the sample with the option `changes`; None if that fails."""
    if not can_refit_sample(context):
        return None
    result, scan = context.result, context.result.scan
    overrides = dict(_RESET_OPTIONS)
    if not scan.design_spec.fold_column:  # Without its role, that column would become a feature.
        overrides["cv"] = None
    overrides |= {name: value for name, value in changes.items() if name not in _RESET_OPTIONS}
    options = replace(result.options, **overrides)
    if options.formula:
        options = replace(options, target=None)
    names = {*scan.sample.numbers, *scan.sample.labels} - scan.excluded_columns.keys()
    try:
        table = BatchTable(result.table, scan.sample, names)
        return AssessmentContext(fit_and_evaluate(table, options))
    except SlopewiseError:
        return None
