"""The description and Python type of each option. Its default is in `slopewise.options`.

The command's help and `api/signatures/` are both built from this table. After a change, run
`tools/generate_signatures.py`.
"""

from typing import NamedTuple

from slopewise.i18n import N_
from slopewise.options import EPOCH_BATCH_SIZE, SELECTION_FOLDS

DESCRIPTION_VALUES = {"batch_size": EPOCH_BATCH_SIZE, "fold_count": SELECTION_FOLDS}
"""The values of the placeholders in the descriptions."""


class OptionSpec(NamedTuple):
    """How one option is presented."""

    metavar: str | None
    """The command's name for the value, or None if the flag takes none."""
    python_type: str
    """The keyword's annotation. It is empty if `CHOICES` gives it, or if it is not generated."""
    description: str
    """The text for both interfaces. It names other options by their flags."""
    python_note: str = ""
    """Further text for the docstring alone."""


OPTION_GROUPS: dict[str, dict[str, OptionSpec]] = {
    N_("Columns"): {
        "target": OptionSpec(N_("COLUMN"), "", N_(
            "The column to predict, or a formula. By default it is the last column.")),
        "features": OptionSpec(N_("COLUMN"), "str | Sequence[str]", N_(
            "The columns to predict from. By default, every usable column is a feature."),
            "Identifiers, free text, dates and mostly empty columns are used only if they are "
            "named."),
        "formula": OptionSpec(N_("TEXT"), "str", N_(
            'The target and the terms together, as in "log(y) ~ a * b + c^2". It replaces '
            "--feature and --degree.")),
        "degree": OptionSpec("N", "int", N_(
            "Add each numeric feature's powers up to this degree, with no interactions.")),
        "no_intercept": OptionSpec(None, "bool", N_(
            "Fit through the origin.")),
        "categorical": OptionSpec(N_("COLUMN"), "str | Sequence[str]", N_(
            "Read these numeric columns as categories.")),
        "baseline": OptionSpec(N_("A=LEVEL"), "Mapping[str, Any] | str | Sequence[str]", N_(
            'The reference level of a category, as in "city=Oslo". By default it is the first '
            "level, in declared or else sorted order."),
            "A dict maps each column to its level. The other levels are the terms "
            "`column[T.level]`."),
        "absorb": OptionSpec("A,B", "str | Sequence[str]", N_(
            "Absorb these columns as fixed effects, which are not listed among the coefficients.")),
        "by": OptionSpec("A,B", "", N_(
            "Fit a separate model to each group of rows that these columns define.")),
        "weights": OptionSpec(N_("COLUMN"), "ColumnLike", N_(
            "The column that holds each row's weight, which is the inverse of its variance."),
            "It may be an array."),
        "missing": OptionSpec(N_("METHOD"), "", N_(
            'What to do with a missing value. "drop" drops its row, and "error" stops. "mean" '
            'fills a number with the training mean, in prediction too. "fill" also gives a '
            "category a level for its missing values.")),
    },
    N_("Reading (an ordinary file needs none of these)"): {
        "names": OptionSpec("A,B,C", "str | Sequence[str]", N_(
            "The names of the columns, in place of any header.")),
        "separator": OptionSpec(N_("CHAR"), "str", N_(
            'The field separator, such as ";" or `tab`. `space` is any run of spaces and tabs. By '
            "default it is detected.")),
        "decimal": OptionSpec(N_("CHAR"), 'Literal[".", ","]', N_(
            'The decimal mark, which is "." or ",". By default it is detected.')),
        "encoding": OptionSpec(N_("NAME"), "str", N_(
            "The text encoding, such as utf-8, gbk or cp1252. By default it is detected.")),
        "sheet": OptionSpec(N_("NAME"), "str | int", N_(
            "The workbook's sheet, by its name or its number from 1. By default it is the first "
            "visible sheet that holds numbers.")),
        "skip_rows": OptionSpec("N", "int", N_(
            "The number of lines or sheet rows to skip before looking for the table.")),
        "na": OptionSpec("A,B", "str | float | Sequence[str | float]", N_(
            "Further codes for a missing value, such as -999. They apply to every column. Put a "
            "code that has a comma in double quotes.")),
        "keep_totals": OptionSpec(None, "bool", N_(
            "Keep rows that look like totals.")),
        "transpose": OptionSpec(None, "bool", N_(
            "Variables lie in rows, with their names in the first column.")),
        "flags": OptionSpec("A,B", "str | Sequence[str]", N_(
            "The marks after a number that are neither a unit nor part of it, such as b,e,p.")),
        "max_rows": OptionSpec("N", "int", N_(
            "Read at most this many data rows.")),
        "where": OptionSpec(N_("TEXT"), "str | Sequence[str]", N_(
            'Keep the rows where a condition holds, such as "year >= 2010". If there are several, '
            "all must hold.")),
        "query": OptionSpec("SQL", "str", N_(
            "The rows of a SQLite or DuckDB file, as one SELECT statement or a table's name. A "
            "file with one table needs no query.")),
        "scheduler": OptionSpec(N_("ADDRESS"), "str", N_(
            "Read the files on the Dask cluster at this address.")),
    },
    N_("Training (if you configure a descent, its final θ is the result)"): {
        "solver": OptionSpec(N_("NAME"), "", N_(
            'The algorithm. With "auto" the result is the exact optimum, and a descent is run '
            'only to be shown. "exact" runs no descent. The others are update rules, whose final '
            "θ is the result.")),
        "learning_rate": OptionSpec(N_("RATE"), "float", N_(
            "The learning rate. By default it is computed from the curvature of the loss.")),
        "momentum": OptionSpec(N_("FRACTION"), "float", N_(
            "The momentum coefficient, in [0, 1), which is also Adam's β₁. By default it is "
            "computed from the curvature, or is 0.9 with a given learning rate or minibatches. "
            "Given alone, it selects --solver momentum.")),
        "iterations": OptionSpec("N", "int", N_(
            "Take exactly this many steps, each of one batch. By default, descent runs until it "
            "converges.")),
        "batch_size": OptionSpec("N", "int", N_(
            "The number of rows for each step, where 1 is stochastic descent. By default a step "
            "uses all the rows.")),
        "epochs": OptionSpec("N", "int", N_(
            "Make this many passes over the rows, by default in batches of {batch_size}. It "
            "replaces --iterations.")),
        "init": OptionSpec("A,B,C", "ArrayLike", N_(
            "The starting θ in scaled coordinates, with the intercept first. By default it is all "
            "zeros.")),
        "scale": OptionSpec(N_("METHOD"), "", N_(
            "How to scale the features for descent and for a penalty.")),
        "scale_target": OptionSpec(None, "bool", N_(
            "Scale the target in the same way as the features.")),
    },
    N_("Objective"): {
        "ridge": OptionSpec("S", 'float | Literal["cv"]', N_(
            'The strength of the L2 penalty, or "cv" to choose it by cross-validation.')),
        "lasso": OptionSpec("S", 'float | Literal["cv"]', N_(
            'The strength of the L1 penalty, or "cv" to choose it by cross-validation. Together '
            "with --ridge, it gives the elastic net.")),
        "positive": OptionSpec(None, "bool", N_(
            "Keep every coefficient but the intercept non-negative.")),
        "loss": OptionSpec(N_("NAME"), "", N_(
            'The loss function. "huber" resists outliers, and "quantile" fits a quantile of the '
            "target.")),
        "quantile": OptionSpec("Q", "float", N_(
            "The quantile that --loss quantile fits, between 0 and 1.")),
    },
    N_("Evaluation"): {
        "test_size": OptionSpec(N_("FRACTION"), "float", N_(
            "Hold out this fraction of the rows, such as 0.2.")),
        "test": OptionSpec(N_("FILE"), "TableLike", N_(
            "Score the model on these rows, in place of holding some out."),
            "They may be a path, a frame or an `(X, y)` pair."),
        "seed": OptionSpec("N", "int", N_(
            "The random seed for splits, folds and shuffles.")),
        "cv": OptionSpec("K", "int", N_(
            "Cross-validate with this many folds. Where folds are needed and it is not set, there "
            "are {fold_count}.")),
        "cv_groups": OptionSpec(N_("COLUMN"), "ColumnLike", N_(
            "Cross-validate so that each of this column's groups stays in one fold."),
            "It may be an array."),
        "cv_time": OptionSpec(N_("COLUMN"), "ColumnLike", N_(
            "Cross-validate so that each fold is predicted only from rows that are earlier in "
            "this column of numbers or dates."),
            "It may be an array."),
        "errors": OptionSpec(N_("KIND"), "", N_(
            'The kind of standard errors. "hc0" to "hc3" allow for unequal variance. "hac" '
            "(Newey–West) also allows for correlation between rows in time order.")),
        "lags": OptionSpec("L", "int", N_(
            "The maximum lag for --errors hac. By default it is ⌊4(n/100)^(2/9)⌋ for n rows.")),
        "robust": OptionSpec(None, "bool", N_(
            "Use HC3 standard errors, which allow for unequal variance.")),
        "cluster": OptionSpec("A[,B]", "ColumnLike", N_(
            "Cluster the standard errors by one column, or by two."),
            "Each may be an array of labels."),
        "anova": OptionSpec(None, "bool", N_(
            "Add an F test of each term of the formula.")),
        "hypothesis": OptionSpec(N_("TEXT"), "str | Sequence[str]", N_(
            'Test a linear equation, such as "a + b = 2*c", or "city = 0" for all of a term\'s '
            "coefficients. Several equations are tested jointly.")),
        "marginal_effects": OptionSpec(None, "bool", N_(
            "Add a table of each column's average slope, or of its levels' average differences.")),
        "diagnostics": OptionSpec(None, "bool", N_(
            "Check every row's residual, and compute the training MAE, even on a table of over a "
            "million cells.")),
    },
    N_("Prediction"): {
        "output": OptionSpec(N_("FILE"), "", N_(
            "Write the rows and their predictions as .csv, .tsv, .xlsx or .parquet. A row with a "
            "value far outside the training range is flagged.")),
        "interval": OptionSpec(N_("LEVEL"), "", N_(
            "Add the bounds of an interval for a new row, at a level such as 0.95.")),
        "mean": OptionSpec(None, "", N_(
            "Make it the interval for the mean of such rows.")),
        "unseen": OptionSpec(N_("METHOD"), "", N_(
            'What a level that training never saw gets. "blank" gives no prediction, and '
            '"average" gives the mean of the levels\' effects, weighted by their rows. The default '
            'is "error", or "average" after --missing fill.')),
        "retransform": OptionSpec(N_("NAME"), "", N_(
            "What to predict of a transformed target, such as log(y). The default is its median, "
            'and "mean" is Duan\'s smearing estimate.')),
        "keep": OptionSpec("A,B", "", N_(
            "Write only these columns and flags beside the prediction and its interval.")),
        "as": OptionSpec(N_("NAME"), "", N_(
            "The name of the prediction's column.")),
    },
    N_("Export"): {
        "to": OptionSpec(N_("NAME"), "", N_(
            "The language to write.")),
    },
    N_("Output"): {
        "predict": OptionSpec("A=1,B=2", "Mapping[str, Any] | str", N_(
            "Show the prediction for this row in the summary, the JSON and the report."),
            'Give a dict, or text such as "area=1650,bedrooms=3".'),
        "save": OptionSpec(N_("FILE"), "PathLike", N_(
            "Write the model to this file, as JSON.")),
        "report": OptionSpec(N_("FILE"), "PathLike", N_(
            "Write a report to this file, as one offline HTML page.")),
        "figures": OptionSpec(N_("DIR"), "PathLike", N_(
            "Write every figure that applies into this directory.")),
        "figure_format": OptionSpec(N_("NAME"), "", N_(
            "The file format of --figures.")),
        "history": OptionSpec(N_("FILE"), "PathLike", N_(
            "Write the loss and θ at each step to this .csv or .xlsx file.")),
        "animation": OptionSpec(N_("FILE"), "PathLike", N_(
            "Write the descent to this file, as an animated GIF.")),
        "json": OptionSpec(None, "", N_(
            "Print the result as JSON.")),
    },
    N_("Options"): {
        "lang": OptionSpec(N_("NAME"), "", N_(
            "The language is en (default) or zh (中文). SLOPEWISE_LANG also sets it.")),
    },
}  # fmt: skip
