"""The implementation of `fit_groups`. `api/signatures/` declares its keywords."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from slopewise.api.fitting import is_target_formula, validate_output_paths
from slopewise.api.group_labels import decode_text_labels, encode_text_labels
from slopewise.api.grouped import GroupedFit
from slopewise.api.inputs import (
    ProgressCallback,
    extract_vector_options,
    to_table,
    validate_argument_order,
)
from slopewise.api.type_aliases import ColumnLike, TableLike
from slopewise.compatibility import parse_compatible_options
from slopewise.errors import OptionError
from slopewise.i18n import use_locale
from slopewise.options import (
    DEFAULTS,
    FitOptions,
    Language,
    OutputOptions,
    format_flag,
    parse_option,
    resolve_locale,
)
from slopewise.pipeline.grouped.fitting import fit_table_by_group

SINGLE_FIT_OPTIONS = (
    *("test", "test_size", "cv", "cv_groups", "cv_time", "anova", "hypothesis", "diagnostics"),
    *("predict", "report", "history", "animation", "marginal_effects"),
)
"""The options whose results describe one fit, and which a `GroupedFit` does not hold."""


def fit_groups(
    data: TableLike,
    target: ColumnLike | None = None,
    *,
    by: ColumnLike,
    lang: Language | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> GroupedFit:
    """Fit a separate linear model to each group of rows, in one pass over the table.

    Formulas, `weights`, a numeric `ridge` and HC0 to HC3 errors are solved for all groups together.
    Any other option costs a separate fit for each group. `cv` only sets the folds that choose a
    strength.

    Parameters
    ----------
    data : path, frame, matrix or dict
        The rows, as for `fit`.
    target : str or array-like, optional
        A column's name, a formula, or a value for each row. By default it is the last column that
        is not in `by`.
    by : str, list of str or array-like
        The columns whose values define the groups, or an array with a label for each row.
    lang, progress
        As for `fit`.
    **options
        The options of `fit`, except `SINGLE_FIT_OPTIONS`.

    Returns
    -------
    GroupedFit
        A mapping from each group's value to its `Model`.

    Raises
    ------
    OptionError
        If an option is invalid, or describes a single fit, as `anova` and `report` do.
    DataError
        If `data` cannot be used, has too many groups for memory, or has none that can be fitted.

    Examples
    --------
    >>> import slopewise as sw
    >>> rows = {"store": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3], "y": [2, 4, 6, 3, 6, 9]}
    >>> fits = sw.fit_groups(rows, "y", by="store")
    >>> fits
    <slopewise.GroupedFit: 2 models of y, by store>
    >>> round(fits["b"].coefficients["x"], 6)
    3.0
    """
    with use_locale(resolve_locale(lang)):
        return _run_grouped_fit(data, {"target": target, "by": by, **options}, progress)


def _run_grouped_fit(
    data: Any, option_values: dict[str, Any], progress: ProgressCallback | None
) -> GroupedFit:
    """Validate `option_values`, fit each group of `data` and write the requested outputs."""
    validate_argument_order(data, option_values["target"])
    vectors = extract_vector_options(data, option_values)
    by = parse_option("by", option_values.pop("by") or ())
    if option_values.get("test") is not None:
        raise _build_single_fit_error("test")
    options, read_options, output_options = parse_compatible_options(option_values)
    _validate_options(options, output_options)

    levels_by_column = encode_text_labels(vectors, by)
    table = to_table(data, vectors, read_options, options.scheduler, progress)
    table = decode_text_labels(table, levels_by_column)
    if table.is_sparse:
        raise OptionError(
            "--by needs a dense matrix or a table. Convert the sparse matrix first.",
            code="groups_of_sparse_matrix",
        )
    if is_target_formula(options, table):
        option_values |= {"target": None, "formula": options.target}
    options = parse_compatible_options(option_values, table.column_names)[0]
    validate_output_paths(output_options, table.paths)

    fits = GroupedFit(fit_table_by_group(table, options, by), table.paths)
    if output_options.save is not None:
        fits.save(output_options.save)
    if output_options.figures is not None:
        fits.plot(path=Path(output_options.figures, f"coefficients.{output_options.figure_format}"))
    return fits


def _validate_options(options: FitOptions, output_options: OutputOptions) -> None:
    """Raise `OptionError` for an option whose result a `GroupedFit` could not show."""
    if options.selects_strength:  # The folds then choose each group's strength.
        options = replace(options, cv=None)
    for name in SINGLE_FIT_OPTIONS:
        if getattr(output_options, name, None) or (
            getattr(options, name, None) != getattr(DEFAULTS, name, None)
        ):
            raise _build_single_fit_error(name)


def _build_single_fit_error(name: str) -> OptionError:
    return OptionError(
        "{flag} describes a single fit, so it cannot be combined with --by. Leave it out, or "
        "select one group with --where instead.",
        code="unsupported_with_groups",
        flag=format_flag(name),
    )
