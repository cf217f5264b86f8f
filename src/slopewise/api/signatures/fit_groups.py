"""Generated from `api/group_fitting.py` by `tools/generate_signatures.py`. Do not edit."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from slopewise.api import group_fitting
from slopewise.api.grouped import GroupedFit
from slopewise.api.signatures import bind_implementation
from slopewise.api.type_aliases import ColumnLike, ProgressCallback, TableLike
from slopewise.options import Language, PathLike


@bind_implementation(group_fitting.fit_groups)
def fit_groups(
    data: TableLike,
    target: ColumnLike | None = None,
    *,
    by: ColumnLike,
    lang: Language | None = None,
    progress: ProgressCallback | None = None,
    features: str | Sequence[str] | None = None,
    formula: str | None = None,
    degree: int = 1,
    no_intercept: bool = False,
    intercept: bool | None = None,
    categorical: str | Sequence[str] | None = None,
    baseline: Mapping[str, Any] | str | Sequence[str] | None = None,
    absorb: str | Sequence[str] | None = None,
    weights: ColumnLike | None = None,
    missing: Literal["drop", "error", "mean", "fill"] = "drop",
    names: str | Sequence[str] | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    skip_rows: int | None = None,
    na: str | float | Sequence[str | float] | None = None,
    keep_totals: bool = False,
    transpose: bool = False,
    flags: str | Sequence[str] | None = None,
    max_rows: int | None = None,
    where: str | Sequence[str] | None = None,
    query: str | None = None,
    scheduler: str | None = None,
    solver: Literal["auto", "exact", "gd", "momentum", "nesterov", "adam"] = "auto",
    learning_rate: float | None = None,
    momentum: float | None = None,
    iterations: int | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    init: ArrayLike | None = None,
    scale: Literal["standard", "minmax", "none"] = "standard",
    scale_target: bool = False,
    ridge: float | Literal["cv"] = 0.0,
    lasso: float | Literal["cv"] = 0.0,
    positive: bool = False,
    loss: Literal["squared", "huber", "quantile"] = "squared",
    quantile: float = 0.5,
    seed: int = 0,
    cv: int | None = None,
    errors: Literal["classical", "hc0", "hc1", "hc2", "hc3", "hac"] = "classical",
    lags: int | None = None,
    robust: bool = False,
    cluster: ColumnLike | None = None,
    save: PathLike | None = None,
    figures: PathLike | None = None,
    figure_format: Literal["png", "svg", "pdf"] = "png",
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
    features, formula, degree, no_intercept, intercept, categorical, baseline, absorb, weights
        As for `fit`.
    missing, names, separator, decimal, encoding, sheet, skip_rows, na, keep_totals, transpose
        As for `fit`.
    flags, max_rows, where, query, scheduler, solver, learning_rate, momentum, iterations
        As for `fit`.
    batch_size, epochs, init, scale, scale_target, ridge, lasso, positive, loss, quantile, seed, cv
        As for `fit`.
    errors, lags, robust, cluster, save, figures, figure_format
        As for `fit`.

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
    raise NotImplementedError
