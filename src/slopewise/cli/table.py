"""The `table` command, which puts saved models side by side in a table and a figure."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import slopewise
from slopewise.cli import terminal
from slopewise.cli.usage import LocalizedCommand
from slopewise.errors import OptionError
from slopewise.i18n import N_, _
from slopewise.text import join_with_commas
lazy from slopewise.api import model_table
lazy from slopewise.formatting.coefficient_grid import align_coefficients
lazy from slopewise.io.names import split_name_list
lazy from slopewise.io.output_files import expand_user, validate_output_path
lazy from slopewise.options import parse_option


@click.command(
    "table",
    cls=LocalizedCommand,
    help=N_(
        "Put saved models side by side, in a table or a figure.\n"
        "Each MODEL is a file that fit --save wrote."
    ),
    params=[
        click.Option(
            ["model_names", "--names"],
            metavar="A,B,C",
            help=N_("A heading for each model. By default it is the name of its file."),
        ),
        click.Option(
            ["--terms"],
            metavar="A,B",
            multiple=True,
            help=N_('The terms or columns to show, in order. A * matches any text: "lead*".'),
        ),
        click.Option(
            ["labels", "--label"],
            metavar=N_("NAME TEXT"),
            nargs=2,
            multiple=True,
            help=N_("Show a term, a column or a target as this text; repeat for more."),
        ),
        click.Option(["--digits"], metavar="N", help=N_("The number of decimals.")),
        click.Option(
            ["--stars"],
            metavar="A,B,C",
            help=N_("The p-value for each star, or none. The default is 0.1,0.05,0.01."),
        ),
        click.Option(
            ["--format"],
            metavar=N_("NAME"),
            help=N_("Print it as text (default), markdown, latex, html or csv."),
        ),
        click.Option(
            ["table_output", "-o", "--output"],
            metavar=N_("FILE"),
            multiple=True,
            help=N_("Write it as .txt, .md, .tex, .html, .csv or .xlsx; repeat for more."),
        ),
        click.Option(
            ["--plot"], metavar=N_("FILE"), help=N_("Draw the coefficients, as PNG, SVG or PDF.")
        ),
        click.Option(
            ["plot_interval", "--interval"],
            metavar=N_("LEVEL"),
            help=N_("The confidence level of the figure. The default is 0.95."),
        ),
    ],
    epilog="table short.json long.json --names Short,Long -o table.tex\n"
    'table event.json --terms event_time --label event_time "Years since the law" --plot event.pdf',
)
@click.argument("model", nargs=-1, required=True)
def run_table_command(
    model: Sequence[str],
    model_names: str | None,
    terms: Sequence[str],
    labels: Sequence[tuple[str, str]],
    digits: Any,
    stars: Any,
    format: Any,
    table_output: Sequence[str],
    plot: str | None,
    plot_interval: Any,
) -> None:
    """Print the table of the files in `model`, or write it to each of `table_output`."""
    input_paths = list(map(expand_user, model))
    output_paths = [*table_output, *filter(None, [plot])]
    for path in output_paths:
        validate_output_path(path, input_paths)
    for path in table_output:
        model_table.resolve_table_format(path)
    if format and table_output:
        raise OptionError(
            "--format is for a printed table. With -o, the extension gives the format.",
            code="format_with_output",
        )

    fits = _load_models(model)
    names = list(fits) if model_names is None else parse_option("names", model_names)
    arguments: dict[str, Any] = {
        "names": names,
        "terms": _split_terms(terms, fits),
        "labels": dict(labels),
    }
    table = model_table.build_table(
        *fits.values(), digits=digits, stars=True if stars is None else stars, **arguments
    )
    text = None if table_output else table.to_string(format or "text")
    if plot:
        interval = plot_interval or 0.95
        model_table.plot_coefficients(*fits.values(), path=plot, interval=interval, **arguments)
    for path in table_output:
        table.save(path)
    if text is not None:
        terminal.print_text(text.removesuffix("\n"))
    if output_paths:
        terminal.print_to_stderr(_("Wrote {path}", path=join_with_commas(output_paths)))


def _load_models(paths: Sequence[str]) -> dict[str, Any]:
    """Return the models in `paths`, by the stems of their files and the keys of their groups."""
    stems = [Path(path).stem for path in paths]
    if len(set(stems)) < len(stems):
        stems = [f"({number})" for number in range(1, len(paths) + 1)]
    models = {}
    for stem, path in zip(stems, paths, strict=True):
        for key, model in model_table.unpack_fits([slopewise.load(path)]):
            models[stem if key is None else key if len(paths) == 1 else f"{stem}: {key}"] = model
    return models


def _split_terms(texts: Sequence[str], fits: Mapping[str, Any]) -> list[str] | None:
    """Return the items of the comma-separated `texts`, keeping whole a name that has a comma."""
    rows = align_coefficients([fit._model for fit in fits.values()]) if texts else []
    names = {name for row in rows for name in (row.name, *(item.spec_name for item in row.factors))}
    return [term for text in texts for term in split_name_list(text, names)] or None
