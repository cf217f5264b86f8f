"""The implementation of `fit_targets`. `api/signatures/` declares its keywords."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from slopewise.api.fitting import report_convergence, validate_output_paths
from slopewise.api.group_fitting import SINGLE_FIT_OPTIONS
from slopewise.api.grouped import GroupedFit
from slopewise.api.inputs import ProgressCallback
from slopewise.api.results import Fit
from slopewise.api.target_inputs import TargetInputs, open_targets
from slopewise.api.type_aliases import TableLike
from slopewise.diagnostics.notes import iter_table_notes
from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import DataError, OptionError
from slopewise.i18n import _, use_locale
from slopewise.options import Language, format_flag, resolve_locale
from slopewise.pipeline.target_models import build_grouped_model, iter_separate_results
from slopewise.pipeline.targets import TargetFits
from slopewise.text import format_list


def fit_targets(
    data: TableLike,
    targets: Sequence[str] | TableLike,
    *,
    lang: Language | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> GroupedFit:
    """Fit a model for each of several targets, on the same features.

    Each model equals a separate `fit` of `data` without the other targets, so a target's missing
    values drop rows from its own model alone. The features are read once, and factorised once.

    A `formula` has no left side, as in "~ a + log(b)". `cv` and `cv_groups` only set the folds that
    choose a strength.

    Parameters
    ----------
    data : path, frame, matrix or dict
        The rows, as for `fit`.
    targets : list of str, frame or matrix
        The names of columns of `data`, or values with a column for each target. The columns of a
        matrix are named y1, y2 and so on.
    lang, progress
        As for `fit`.
    **options
        The options of `fit`, except `SINGLE_FIT_OPTIONS`.

    Returns
    -------
    GroupedFit
        A mapping from each target's name to its `Model`.

    Examples
    --------
    >>> import slopewise as sw
    >>> rows = {"x": [1, 2, 3, 4], "a": [3, 5, 7, 9], "b": [4, 3, None, 1]}
    >>> fits = sw.fit_targets(rows, ["a", "b"])
    >>> {name: round(model.coefficients["x"], 6) for name, model in fits.items()}
    {'a': 2.0, 'b': -1.0}
    """
    with use_locale(resolve_locale(lang)):
        _validate_options(options)
        options.pop("by", None)
        inputs = open_targets(data, targets, options, progress)
        outputs = inputs.output_options
        validate_output_paths(outputs, inputs.table.paths)
        grouped_fit = _fit_inputs(inputs)
        if outputs.save is not None:
            grouped_fit.save(outputs.save)
        if outputs.figures is not None:
            grouped_fit.plot(path=Path(outputs.figures, f"coefficients.{outputs.figure_format}"))
        return grouped_fit


def _validate_options(option_values: dict[str, Any]) -> None:
    """Raise `OptionError` for an option, or a formula, that needs a single target."""
    strengths = (str(option_values.get(name)).casefold() for name in ("ridge", "lasso"))
    fold_options = ("cv", "cv_groups") if "cv" in strengths else ()
    for name in ("target", "by", *SINGLE_FIT_OPTIONS):
        value = option_values.get(name)
        if value is not None and value is not False and name not in fold_options:
            raise OptionError(
                "{flag} does not apply to several targets. Leave it out, or fit one target.",
                code="unsupported_with_targets",
                flag=format_flag(name),
            )
    formula = str(option_values.get("formula") or "").replace("～", "~")
    if "~" in formula and formula.partition("~")[0].strip():
        raise OptionError(
            'With several targets, a formula has no left side. Write it like "~ a + b".',
            code="formula_has_target",
        )


def _fit_inputs(inputs: TargetInputs) -> GroupedFit:
    """Fit every target. Raise the first target's error if none has enough rows."""
    fits = TargetFits(inputs.table, inputs.names, inputs.options, inputs.matrix)
    models, errors, widest = {}, {}, None
    notes: dict[str, None] = {}
    warning_notes: list[str] = []
    for index, result in iter_separate_results(fits):
        if isinstance(result, DataError):
            errors[index] = result
            continue
        assessed = AssessedResult.from_result(result)
        report_convergence(Fit(assessed, inputs.read_options))
        models[index] = result.model
        warning_notes += [
            _("The model for {key}: {message}", key=fits.names[index], message=warning)
            for warning in assessed.convergence_warnings
        ]
        if not fits.scan:
            notes |= dict.fromkeys(assessed.table_notes)
        if not widest or len(result.scan.gram.low) > len(widest.scan.gram.low):
            widest = result
    if widest is None:
        raise errors[0]
    reasons = {index: error.args[0] for index, error in errors.items()}
    model = build_grouped_model(fits, models, reasons, widest)
    if fits.scan:
        notes = dict.fromkeys(_iter_shared_notes(fits, model.row_counts.tolist()))
    return GroupedFit(replace(model, notes=(*warning_notes, *notes)), inputs.table.paths)


def _iter_shared_notes(fits: TargetFits, row_counts: list[int]) -> Iterator[str]:
    """Yield the notes on the shared pass, then one on the rows that only some targets lack."""
    assert fits.scan
    yield from iter_table_notes(fits.scan, fits.solve_placeholder())
    shared_count = fits.scan.row_counts.training_count
    counts = [
        _("{name} in {count:,}", name=name, count=shared_count - row_count)
        for name, row_count in zip(fits.names, row_counts, strict=True)
        if 0 < row_count < shared_count
    ]
    if counts:
        yield _(
            "A row where a target is missing is dropped from that target's model alone: {counts}.",
            code="target_rows_dropped",
            counts=format_list(counts, 10),
        )
