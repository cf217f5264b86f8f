"""The implementations of `fit` and `compare`. `api/signatures/` declares their keywords."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from slopewise.api.inputs import (
    ProgressCallback,
    extract_vector_options,
    to_table,
    validate_argument_order,
)
from slopewise.api.model import Model
from slopewise.api.results import Comparison, Fit
from slopewise.api.type_aliases import ColumnLike, TableLike
from slopewise.compatibility import parse_compatible_options, validate_combination
from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import ConvergenceWarning, DataError, DivergenceError, OptionError
from slopewise.i18n import use_locale
from slopewise.io.schema import normalize_name
from slopewise.io.table import Table
from slopewise.options import (
    NO_OUTPUTS,
    FitOptions,
    Language,
    OutputOptions,
    ReadOptions,
    format_flag,
    resolve_locale,
)
from slopewise.pipeline.evaluation import compare_formulas, fit_and_evaluate
lazy from slopewise.io.output_files import OutputFormat, PathLike, validate_output_path
lazy from slopewise.io.readers.formats import is_database_path


def fit(
    data: TableLike,
    target: ColumnLike | None = None,
    *,
    lang: Language | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Fit:
    """Fit a linear model. By default the result is the least-squares optimum, with no tuning.

    Each option means the same as the flag of `slopewise fit`, and None selects its default.

    Parameters
    ----------
    data : path, frame, matrix or dict
        The rows. A path is a file, a directory or a pattern. A frame is pandas, polars, Arrow or
        Dask. A matrix is NumPy, SciPy sparse, Dask, CuPy or PyTorch.
    target : str or array-like, optional
        A column's name, a formula such as "y ~ a + b", or a value for each row, matched by
        position. By default it is the last column.
    lang : {"en", "zh"}, optional
        The language of the fit's messages, summary and figures. The default is `SLOPEWISE_LANG`, or
        else "en".
    progress : callable, optional
        It is called as `progress(done, total)` while a large file is read.
    **options
        The fields of `FitOptions`, `ReadOptions` and `OutputOptions`.

    Returns
    -------
    Fit
        The fitted model, with its statistics and diagnostics.

    Raises
    ------
    OptionError
        If an option is unknown or invalid, or two options conflict. Also if the target comes first
        and the features second, as in statsmodels.
    DataError
        If `data` or an output path cannot be used.
    DivergenceError
        If a requested descent diverges. No model is saved, but the figures, the report and the
        history are still written.

    Warns
    -----
    ConvergenceWarning
        If the solver stops short of the optimum.

    Notes
    -----
    Naming a descent `solver`, or setting `learning_rate`, `momentum`, `iterations`, `batch_size`,
    `epochs` or `init`, makes that descent's final θ the result.

    Column names are matched by one rule. An exact name wins. Otherwise case, spacing and
    punctuation are ignored, and two candidates are an error. A list of columns may also be one
    string with commas.

    Examples
    --------
    >>> import slopewise as sw
    >>> sw.fit([1, 2, 3, 4], [3, 5, 7, 9])
    <slopewise.Fit: y = 1 + 2·x1>
    >>> rows = {"area": [50, 60, 80, 90, 120], "price": [160, 185, 250, 270, 365]}
    >>> fit = sw.fit(rows, "log(price) ~ log(area)", errors="hc3")
    >>> round(fit.coefficients["log(area)"], 2)
    0.95
    """
    with use_locale(resolve_locale(lang)):
        return _run_fit(data, {"target": target, **options}, progress)


def _run_fit(data: Any, option_values: dict[str, Any], progress: ProgressCallback | None) -> Fit:
    """Validate `option_values`, fit `data` and write the requested outputs."""
    validate_argument_order(data, option_values["target"])
    vectors = extract_vector_options(data, option_values)
    test_data = option_values.get("test")
    if test_data is not None and not isinstance(test_data, str | os.PathLike):
        option_values["test"] = None  # `FitOptions` must not keep a reference to the rows.
    options, read_options, output_options = parse_compatible_options(option_values)
    has_outputs = output_options != NO_OUTPUTS
    if has_outputs:
        _validate_output_options(output_options, options)

    table = to_table(data, vectors, read_options, options.scheduler, progress)
    # The column names tell a formula from a name, and where a name=value pair ends.
    if is_formula := is_target_formula(options, table):
        option_values |= {"target": None, "formula": options.target}
    if is_formula or options.predict or options.baseline:
        options = parse_compatible_options(option_values, table.column_names)[0]
    input_paths = table.paths
    test_table = None
    if test_data is not None:
        validate_combination(options, test=True)
        test_table = _open_test_table(test_data, options, read_options, progress)
        input_paths += test_table.paths
        table.file_notes += test_table.file_notes
    if has_outputs:
        validate_output_paths(output_options, input_paths)

    result = AssessedResult.from_result(fit_and_evaluate(table, options, test_table=test_table))
    fitted = Fit(result, read_options)
    fitted._input_paths = input_paths
    if has_outputs:
        _write_outputs(fitted, output_options, can_save_model=not result.has_diverged)
    report_convergence(fitted)
    return fitted


def report_convergence(fitted: Fit) -> None:
    """Raise `DivergenceError` if a requested descent diverged, and warn of other shortfalls."""
    result = fitted._result
    if result.requested_descent and result.has_diverged:
        error = DivergenceError(result.context.verdict, code="descent_diverged")
        error.stable_rate = result.requested_descent.stable_rate
        error.fit = fitted
        raise error
    for message in result.convergence_warnings:
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


def compare(
    data: TableLike,
    *formulas: str | Sequence[str],
    lang: Language | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Comparison:
    """Rank formulas by cross-validated error, on the rows that all of them can use.

    Every formula is scored on the same folds, in the target's original units. To put models that
    are already fitted side by side, use `build_table`.

    Parameters
    ----------
    data : path, frame, matrix or dict
        The rows, as for `fit`.
    *formulas : str or list of str
        The formulas, which must all predict the same target.
    lang, progress
        As for `fit`.
    **options
        The options of `fit`, except `test` and those of gradient descent and of output files.

    Returns
    -------
    Comparison
        A `Fit` for each formula, the best first.

    Examples
    --------
    >>> import slopewise as sw
    >>> rows = {"x": range(10), "y": [0, 1, 5, 9, 15, 26, 36, 48, 65, 81]}
    >>> sw.compare(rows, "y ~ x", "y ~ x + x^2")[0].formula
    'y ~ x + x^2'
    """
    with use_locale(resolve_locale(lang)):
        return _run_comparison(data, _list_formulas(data, formulas), options, progress)


def _list_formulas(data: Any, arguments: Sequence[Any]) -> list[str]:
    """Flatten `arguments`. Raise `OptionError` if they or `data` are fitted models."""
    formulas: list[Any] = []
    for argument in arguments:
        formulas += [argument] if isinstance(argument, str | Model) else argument
    items = data.values() if isinstance(data, Mapping) else data
    first_item = next(iter(items), None) if isinstance(data, list | tuple | Mapping) else data
    if any(isinstance(item, Model) for item in (first_item, *formulas)):
        raise OptionError(
            'compare takes a table and formulas, as in compare(data, "y ~ a", "y ~ a + b"). To put '
            "fits side by side, call build_table(*fits).",
            code="fits_in_compare",
        )
    return formulas


def _run_comparison(
    data: Any, formulas: list[str], option_values: dict[str, Any], progress: ProgressCallback | None
) -> Comparison:
    """Validate `option_values` with each of `formulas`, then fit and rank them on `data`."""
    if not formulas:
        raise OptionError(
            'Give the formulas to compare, such as "y ~ a" and "y ~ a + b".', code="no_formulas"
        )
    vectors = extract_vector_options(data, option_values)
    for formula in formulas:
        values = {**option_values, "formula": formula}
        options, read_options, output_options = parse_compatible_options(values)
    if options.test:
        raise OptionError(
            "compare ranks by cross-validation, so --test does not apply. To score one fit on "
            "other rows, call its score method.",
            code="unsupported_in_compare",
        )
    if output_options != NO_OUTPUTS:
        raise OptionError(
            "compare writes no files. Remove the output options, or use fit.",
            code="output_in_compare",
        )
    if options.requests_descent:
        raise OptionError(
            "compare ranks each formula's optimum, so gradient descent options do not apply. "
            "Remove them, or use fit.",
            code="descent_in_compare",
        )
    table = to_table(data, vectors, read_options, options.scheduler, progress)
    options = parse_compatible_options(values, table.column_names)[0]
    results = compare_formulas(table, formulas, options)
    return Comparison([Fit(AssessedResult.from_result(result), read_options) for result in results])


def _open_test_table(
    test_data: Any,
    options: FitOptions,
    read_options: ReadOptions,
    progress: ProgressCallback | None,
) -> Table:
    """Return `test_data`, which is a path, a frame, a matrix or an `(X, y)` pair, as a table."""
    vectors = {}
    if isinstance(test_data, tuple) and len(test_data) == 2 and hasattr(test_data[0], "shape"):
        test_data, target = test_data
        vectors = {str(options.target): target}
    if not is_database_path(test_data):
        read_options = replace(read_options, query=None)
    return to_table(test_data, vectors, read_options, None, progress)


def is_target_formula(options: FitOptions, table: Table) -> bool:
    """Return whether `options.target` is a formula: it has a tilde, and names no column."""
    target = options.target or ""
    if options.formula or not ("~" in target or "～" in target):
        return False
    return all(normalize_name(column.name) != normalize_name(target) for column in table.columns)


def _list_output_files(output_options: OutputOptions) -> list[tuple[PathLike, OutputFormat]]:
    """Return each requested output's path and format, except for the directory of figures."""
    outputs: list[tuple[PathLike | None, OutputFormat]] = [
        (output_options.save, "JSON"),
        (output_options.report, "HTML"),
        (output_options.history, "CSV/XLSX"),
        (output_options.animation, "GIF"),
    ]
    return [(path, output_format) for path, output_format in outputs if path is not None]


def _validate_output_options(output_options: OutputOptions, options: FitOptions) -> None:
    """Raise `OptionError` if an output needs a descent that will not run, or two share a path."""
    for name in ("history", "animation"):
        if getattr(output_options, name) and options.solver == "exact":
            raise OptionError(
                "{flag} needs gradient descent, which the exact solver does not run. "
                "Use --solver gd.",
                code="no_descent",
                flag=format_flag(name),
            )
    paths = [Path(path).resolve() for path, _format in _list_output_files(output_options) if path]
    if len(set(paths)) < len(paths):
        raise OptionError(
            "Two outputs have the same path, {path}. Give each its own file.",
            code="duplicate_output",
            path=max(paths, key=paths.count),
        )


def validate_output_paths(output_options: OutputOptions, input_paths: Sequence[Path]) -> None:
    """Raise `DataError` for an unusable output path, so that a typo does not waste a long fit."""
    for path, output_format in _list_output_files(output_options):
        validate_output_path(path, input_paths, output_format)
    if output_options.figures is not None and Path(output_options.figures).is_file():
        raise DataError(
            "--figures must be a directory, but {path} is a file.",
            code="output_is_file",
            path=output_options.figures,
        )


def _write_outputs(fitted: Fit, output_options: OutputOptions, can_save_model: bool) -> None:
    """Write each file that `output_options` requests."""
    if output_options.save is not None and can_save_model:
        fitted.save(output_options.save)
    if output_options.history is not None:
        fitted.save_history(output_options.history)
    if output_options.figures is not None:
        fitted.save_figures(output_options.figures, output_options.figure_format)
    if output_options.report is not None:
        fitted.report(output_options.report)
    if output_options.animation is not None:
        fitted.animate(output_options.animation)
