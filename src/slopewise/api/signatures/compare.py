"""Generated from `api/fitting.py` by `tools/generate_signatures.py`. Do not edit."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from slopewise.api import fitting
from slopewise.api.results import Comparison
from slopewise.api.signatures import bind_implementation
from slopewise.api.type_aliases import ColumnLike, ProgressCallback, TableLike
from slopewise.options import Language


@bind_implementation(fitting.compare)
def compare(
    data: TableLike,
    *formulas: str | Sequence[str],
    lang: Language | None = None,
    progress: ProgressCallback | None = None,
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
    scale: Literal["standard", "minmax", "none"] = "standard",
    scale_target: bool = False,
    ridge: float | Literal["cv"] = 0.0,
    lasso: float | Literal["cv"] = 0.0,
    positive: bool = False,
    loss: Literal["squared", "huber", "quantile"] = "squared",
    quantile: float = 0.5,
    test_size: float | None = None,
    seed: int = 0,
    cv: int | None = None,
    cv_groups: ColumnLike | None = None,
    cv_time: ColumnLike | None = None,
    errors: Literal["classical", "hc0", "hc1", "hc2", "hc3", "hac"] = "classical",
    lags: int | None = None,
    robust: bool = False,
    cluster: ColumnLike | None = None,
    anova: bool = False,
    hypothesis: str | Sequence[str] | None = None,
    marginal_effects: bool = False,
    diagnostics: bool = False,
    predict: Mapping[str, Any] | str | None = None,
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
    no_intercept, intercept, categorical, baseline, absorb, weights, missing, names, separator
        As for `fit`.
    decimal, encoding, sheet, skip_rows, na, keep_totals, transpose, flags, max_rows, where, query
        As for `fit`.
    scheduler, scale, scale_target, ridge, lasso, positive, loss, quantile, test_size, seed, cv
        As for `fit`.
    cv_groups, cv_time, errors, lags, robust, cluster, anova, hypothesis, marginal_effects
        As for `fit`.
    diagnostics, predict
        As for `fit`.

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
    raise NotImplementedError
