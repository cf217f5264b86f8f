"""The subcommands. Their dependencies are lazy imports, so that --help starts quickly."""

import sys
import warnings
from typing import Any

import click

import slopewise
from slopewise.cli import terminal
from slopewise.cli.flags import FIT_COMMAND_OPTION_NAMES, READ_OPTION_NAMES, build_click_options
from slopewise.cli.grading import run_check_gradient_command
from slopewise.cli.table import run_table_command
from slopewise.cli.usage import LocalizedGroup
from slopewise.errors import ConvergenceWarning, DataError
from slopewise.i18n import N_, _
from slopewise.text import join_with_commas, replace_unencodable
lazy from slopewise.api.loading import load_single_model
lazy from slopewise.cli.grouped import print_grouped_fit
lazy from slopewise.cli.prediction import PredictionJob
lazy from slopewise.io.output_files import expand_user, open_atomic_writer
lazy from slopewise.io.readers.paths import expand_pattern, wrap_os_errors
lazy from slopewise.options import parse_option
lazy from slopewise.reporting.scores import build_comparison_summary
lazy from slopewise.reporting.summary import build_fit_summary

_OUTPUT_PATH_OPTION_NAMES = ("save", "report", "figures", "history", "animation")


@click.group(
    cls=LocalizedGroup,
    help=N_("Linear regression by gradient descent that shows its work and proves its answer."),
    context_settings={"max_content_width": 100},
    epilog="fit houses.csv -y price --report report.html --save model.json\n"
    "predict model.json area=1650 bedrooms=3\n"
    "fit --help",
)
@click.version_option(
    slopewise.__version__, message="%(prog)s %(version)s", help=N_("Show the version and exit.")
)
def app() -> None:
    """Group the subcommands."""


@app.command(
    "fit",
    help=N_(
        "Fit a model to a table, and say how far to trust it.\n"
        "DATA is a CSV, text, Excel or Parquet file, several, a directory, or - for standard "
        "input. Repeat -y to fit a model for each of several targets."
    ),
    params=build_click_options(*FIT_COMMAND_OPTION_NAMES),
    epilog="fit houses.csv -y price --report report.html --save model.json\n"
    "fit houses.csv -y price -x area --learning-rate 0.1 --iterations 200 --figures figures\n"
    'fit houses.csv --formula "log(price) ~ log(area) + district" --cv 5',
)
@click.argument("data", nargs=-1, required=True)
def run_fit_command(data: tuple[str, ...], json: bool, **options: Any) -> None:
    """Fit a model to the files in `data`, and print its summary or JSON record."""
    _validate_extra_paths(data[1:])
    targets = options.pop("target") or (None,)
    if len(targets) > 1:
        _fit_several_targets(data, targets, json, options)
        return
    [options["target"]] = targets
    if by := options.pop("by"):
        with terminal.show_progress_bar() as progress:
            fits = slopewise.fit_groups(data, by=by, progress=progress, **options)
        print_grouped_fit(fits, as_json=json)
        _print_output_paths(options)
        return
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        terminal.show_progress_bar() as progress,
    ):
        fit = slopewise.fit(data, progress=progress, **options)
        # Both outputs may read the data again, so they are built while the bar is available.
        if json:
            record = fit.to_dict()
        else:
            summary = build_fit_summary(fit._result, terminal.get_page_width())
    if json:
        terminal.print_json(record)
    else:
        terminal.print_page(summary)
    if json or not sys.stdout.isatty():  # on a terminal, the summary already shows them
        for warning in fit._result.convergence_warnings:
            terminal.print_to_stderr(_("Warning: {warning}", warning=warning))
    _print_output_paths(options)


def _fit_several_targets(
    data: tuple[str, ...], targets: tuple[Any, ...], as_json: bool, options: dict[str, Any]
) -> None:
    """Fit each of `targets`, and print the result, whose notes repeat any convergence warning."""
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        terminal.show_progress_bar() as progress,
    ):
        fits = slopewise.fit_targets(data, targets, progress=progress, **options)
    print_grouped_fit(fits, as_json=as_json)
    _print_output_paths(options)


def _print_output_paths(options: dict[str, Any]) -> None:
    if output_paths := [options[name] for name in _OUTPUT_PATH_OPTION_NAMES if options[name]]:
        terminal.print_to_stderr(_("Wrote {path}", path=join_with_commas(output_paths)))


def _validate_extra_paths(paths: tuple[str, ...]) -> None:
    """Raise `DataError` for a path that is neither a file nor a glob: it may be a column name."""
    for path in paths:
        with wrap_os_errors(path):
            is_valid = any(wildcard in path for wildcard in "*?[") or expand_pattern(path)
        if not is_valid:
            raise DataError(
                "There is no file {path!r}. If it is a column, put -y before the target, and -x "
                "before each feature.",
                code="stray_argument",
                path=path,
            )


@app.command(
    "predict",
    help=N_(
        "Predict from a saved model.\n"
        "MODEL is a file that fit --save wrote. ROWS is name=value pairs, or files; each of their "
        "rows gives one row of output."
    ),
    params=build_click_options(
        *("output", "interval", "mean", "retransform", "unseen", "keep", "as", "json"),
        *READ_OPTION_NAMES,
    ),
    epilog="predict model.json area=1650 bedrooms=3\n"
    "predict model.json new.csv -o predictions.csv --interval 0.95\n"
    "predict model.json test.csv --keep id --as price -o submission.csv",
)
@click.argument("model")
@click.argument("rows", nargs=-1, required=True)
def run_predict_command(model: str, rows: tuple[str, ...], **options: Any) -> None:
    """Predict `rows` with the saved `model`."""
    read_options = {name: options.pop(name) for name in READ_OPTION_NAMES}
    PredictionJob(model, rows, read_options, **options).run()


@app.command(
    "export",
    help=N_(
        "Write a saved model as one SQL expression.\n"
        "By default it checks each input, and either equals the model's prediction or fails with "
        "the cause. That form runs in DuckDB and SQLite."
    ),
    params=[
        *build_click_options("to", "unseen"),
        click.Option(
            ["--no-strict"],
            is_flag=True,
            help=N_("Omit the checks on the input. This form also runs in PostgreSQL."),
        ),
        click.Option(
            ["-o", "--output"],
            metavar=N_("FILE"),
            help=N_("Write it here, and do not print it."),
        ),
    ],
    epilog="export model.json --to sql -o price.sql",
)
@click.argument("model")
def run_export_command(
    model: str, to: str | None, unseen: Any, no_strict: bool, output: str | None
) -> None:
    """Print the saved `model` as SQL, or write it to `output`."""
    parse_option("to", to or "sql")
    sql = load_single_model(model).to_sql(unseen=unseen, strict=not no_strict)
    if output is None:
        if replace_unencodable(sql) != sql:  # A substituted character would change a level.
            raise DataError(
                "This terminal cannot show every character of the SQL. Write it to a file with -o.",
                code="unencodable_sql",
            )
        terminal.print_text(sql)
        return
    with open_atomic_writer(output, [expand_user(model)], "SQL") as file:
        file.write(f"{sql}\n".encode())
    terminal.print_to_stderr(_("Wrote {path}", path=output))


app.add_command(run_table_command)
app.add_command(run_check_gradient_command)


@app.command(
    "compare",
    help=N_(
        "Rank formulas by cross-validated error.\n"
        "All are scored on the same rows and folds, in the target's original units. "
        "Formulas that share a left side also get an AIC, and each gets an F test against the "
        "largest formula that is nested in it."
    ),
    params=build_click_options(
        *("categorical", "absorb", "weights", "missing", *READ_OPTION_NAMES, "scheduler"),
        *("ridge", "lasso", "positive", "loss", "quantile", "seed", "cv", "cv_groups", "cv_time"),
        "json",
    ),
    epilog='compare houses.csv "price ~ area" "log(price) ~ log(area) + district"',
)
@click.argument("data")
@click.argument("formulas", nargs=-1, required=True)
def run_compare_command(data: str, formulas: tuple[str, ...], json: bool, **options: Any) -> None:
    """Cross-validate each of `formulas` on `data`, and print the ranking."""
    with terminal.show_progress_bar() as progress:
        ranking = slopewise.compare(data, formulas, progress=progress, **options)
    if json:
        terminal.print_json(ranking.to_dicts())
    else:
        results = [fit._result for fit in ranking]
        terminal.print_page(build_comparison_summary(results, terminal.get_page_width()))
