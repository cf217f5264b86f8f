"""Generated from `api/fitting.py` by `tools/generate_signatures.py`. Do not edit."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from slopewise.api import fitting
from slopewise.api.results import Fit
from slopewise.api.signatures import bind_implementation
from slopewise.api.type_aliases import ColumnLike, ProgressCallback, TableLike
from slopewise.options import Language, PathLike


@bind_implementation(fitting.fit)
def fit(
    data: TableLike,
    target: ColumnLike | None = None,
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
    test_size: float | None = None,
    test: TableLike | None = None,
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
    save: PathLike | None = None,
    report: PathLike | None = None,
    figures: PathLike | None = None,
    figure_format: Literal["png", "svg", "pdf"] = "png",
    history: PathLike | None = None,
    animation: PathLike | None = None,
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
    features : str or list of str, optional
        The columns to predict from. By default, every usable column is a feature. Identifiers, free
        text, dates and mostly empty columns are used only if they are named.
    formula : str, optional
        The target and the terms together, as in "log(y) ~ a * b + c^2". It replaces `features` and
        `degree`.
    degree : int, default 1
        Add each numeric feature's powers up to this degree, with no interactions.
    no_intercept : bool, default False
        Fit through the origin.
    intercept : bool, optional
        The negation of `no_intercept`.
    categorical : str or list of str, optional
        Read these numeric columns as categories.
    baseline : dict or str or list of str, optional
        The reference level of a category, as in "city=Oslo". By default it is the first level, in
        declared or else sorted order. A dict maps each column to its level. The other levels are
        the terms `column[T.level]`.
    absorb : str or list of str, optional
        Absorb these columns as fixed effects, which are not listed among the coefficients.
    weights : str or array-like, optional
        The column that holds each row's weight, which is the inverse of its variance. It may be an
        array.
    missing : {"drop", "error", "mean", "fill"}, default "drop"
        What to do with a missing value. "drop" drops its row, and "error" stops. "mean" fills a
        number with the training mean, in prediction too. "fill" also gives a category a level for
        its missing values.
    names : str or list of str, optional
        The names of the columns, in place of any header.
    separator : str, optional
        The field separator, such as ";" or `tab`. `space` is any run of spaces and tabs. By default
        it is detected.
    decimal : {".", ","}, optional
        The decimal mark, which is "." or ",". By default it is detected.
    encoding : str, optional
        The text encoding, such as utf-8, gbk or cp1252. By default it is detected.
    sheet : str or int, optional
        The workbook's sheet, by its name or its number from 1. By default it is the first visible
        sheet that holds numbers.
    skip_rows : int, optional
        The number of lines or sheet rows to skip before looking for the table.
    na : str or float or list, optional
        Further codes for a missing value, such as -999. They apply to every column. Put a code that
        has a comma in double quotes.
    keep_totals : bool, default False
        Keep rows that look like totals.
    transpose : bool, default False
        Variables lie in rows, with their names in the first column.
    flags : str or list of str, optional
        The marks after a number that are neither a unit nor part of it, such as b,e,p.
    max_rows : int, optional
        Read at most this many data rows.
    where : str or list of str, optional
        Keep the rows where a condition holds, such as "year >= 2010". If there are several, all
        must hold.
    query : str, optional
        The rows of a SQLite or DuckDB file, as one SELECT statement or a table's name. A file with
        one table needs no query.
    scheduler : str, optional
        Read the files on the Dask cluster at this address.
    solver : {"auto", "exact", "gd", "momentum", "nesterov", "adam"}, default "auto"
        The algorithm. With "auto" the result is the exact optimum, and a descent is run only to be
        shown. "exact" runs no descent. The others are update rules, whose final θ is the result.
    learning_rate : float, optional
        The learning rate. By default it is computed from the curvature of the loss.
    momentum : float, optional
        The momentum coefficient, in [0, 1), which is also Adam's β₁. By default it is computed from
        the curvature, or is 0.9 with a given learning rate or minibatches. Given alone, it selects
        `solver="momentum"`.
    iterations : int, optional
        Take exactly this many steps, each of one batch. By default, descent runs until it
        converges.
    batch_size : int, optional
        The number of rows for each step, where 1 is stochastic descent. By default a step uses all
        the rows.
    epochs : int, optional
        Make this many passes over the rows, by default in batches of 32. It replaces `iterations`.
    init : array-like, optional
        The starting θ in scaled coordinates, with the intercept first. By default it is all zeros.
    scale : {"standard", "minmax", "none"}, default "standard"
        How to scale the features for descent and for a penalty.
    scale_target : bool, default False
        Scale the target in the same way as the features.
    ridge : float or "cv", default 0.0
        The strength of the L2 penalty, or "cv" to choose it by cross-validation.
    lasso : float or "cv", default 0.0
        The strength of the L1 penalty, or "cv" to choose it by cross-validation. Together with
        `ridge`, it gives the elastic net.
    positive : bool, default False
        Keep every coefficient but the intercept non-negative.
    loss : {"squared", "huber", "quantile"}, default "squared"
        The loss function. "huber" resists outliers, and "quantile" fits a quantile of the target.
    quantile : float, default 0.5
        The quantile that `loss="quantile"` fits, between 0 and 1.
    test_size : float, optional
        Hold out this fraction of the rows, such as 0.2.
    test : path, frame or tuple, optional
        Score the model on these rows, in place of holding some out. They may be a path, a frame or
        an `(X, y)` pair.
    seed : int, default 0
        The random seed for splits, folds and shuffles.
    cv : int, optional
        Cross-validate with this many folds. Where folds are needed and it is not set, there are 5.
    cv_groups : str or array-like, optional
        Cross-validate so that each of this column's groups stays in one fold. It may be an array.
    cv_time : str or array-like, optional
        Cross-validate so that each fold is predicted only from rows that are earlier in this column
        of numbers or dates. It may be an array.
    errors : {"classical", "hc0", "hc1", "hc2", "hc3", "hac"}, default "classical"
        The kind of standard errors. "hc0" to "hc3" allow for unequal variance. "hac" (Newey–West)
        also allows for correlation between rows in time order.
    lags : int, optional
        The maximum lag for `errors="hac"`. By default it is ⌊4(n/100)^(2/9)⌋ for n rows.
    robust : bool, default False
        Use HC3 standard errors, which allow for unequal variance.
    cluster : str or array-like, optional
        Cluster the standard errors by one column, or by two. Each may be an array of labels.
    anova : bool, default False
        Add an F test of each term of the formula.
    hypothesis : str or list of str, optional
        Test a linear equation, such as "a + b = 2*c", or "city = 0" for all of a term's
        coefficients. Several equations are tested jointly.
    marginal_effects : bool, default False
        Add a table of each column's average slope, or of its levels' average differences.
    diagnostics : bool, default False
        Check every row's residual, and compute the training MAE, even on a table of over a million
        cells.
    predict : dict or str, optional
        Show the prediction for this row in the summary, the JSON and the report. Give a dict, or
        text such as "area=1650,bedrooms=3".
    save : path, optional
        Write the model to this file, as JSON.
    report : path, optional
        Write a report to this file, as one offline HTML page.
    figures : path, optional
        Write every figure that applies into this directory.
    figure_format : {"png", "svg", "pdf"}, default "png"
        The file format of `figures`.
    history : path, optional
        Write the loss and θ at each step to this .csv or .xlsx file.
    animation : path, optional
        Write the descent to this file, as an animated GIF.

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
    raise NotImplementedError
