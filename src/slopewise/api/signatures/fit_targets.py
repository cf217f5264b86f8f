"""Generated from `api/targets.py` by `tools/generate_signatures.py`. Do not edit."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from slopewise.api import targets
from slopewise.api.grouped import GroupedFit
from slopewise.api.signatures import bind_implementation
from slopewise.api.type_aliases import ColumnLike, ProgressCallback, TableLike
from slopewise.options import Language, PathLike


@bind_implementation(targets.fit_targets)
def fit_targets(
    data: TableLike,
    targets: Sequence[str] | TableLike,
    *,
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
    cv_groups: ColumnLike | None = None,
    errors: Literal["classical", "hc0", "hc1", "hc2", "hc3", "hac"] = "classical",
    lags: int | None = None,
    robust: bool = False,
    cluster: ColumnLike | None = None,
    save: PathLike | None = None,
    figures: PathLike | None = None,
    figure_format: Literal["png", "svg", "pdf"] = "png",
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
    features, formula, degree, no_intercept, intercept, categorical, baseline, absorb, weights
        As for `fit`.
    missing, names, separator, decimal, encoding, sheet, skip_rows, na, keep_totals, transpose
        As for `fit`.
    flags, max_rows, where, query, scheduler, solver, learning_rate, momentum, iterations
        As for `fit`.
    batch_size, epochs, init, scale, scale_target, ridge, lasso, positive, loss, quantile, seed, cv
        As for `fit`.
    cv_groups, errors, lags, robust, cluster, save, figures, figure_format
        As for `fit`.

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
    raise NotImplementedError
