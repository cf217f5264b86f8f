"""`build_table` and `plot_coefficients`, which put several models side by side."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from slopewise.api.model import Model
from slopewise.errors import DataError, OptionError
from slopewise.formatting.coefficient_grid import CoefficientRow, align_coefficients
from slopewise.formatting.term_selection import apply_labels, select_rows
from slopewise.formatting.values import format_estimand
from slopewise.i18n import LocalizedMixin, get_locale, use_locale
from slopewise.io.output_files import PathLike, open_atomic_writer
from slopewise.model.linear_model import LinearModel
from slopewise.options import parse_option, resolve_locale
from slopewise.reporting.model_table import markup
from slopewise.reporting.model_table.content import TableSpec, build_table_content
from slopewise.text import format_list, replace_unencodable
lazy from slopewise.plotting.charts.coefficients import build_coefficient_comparison
lazy from slopewise.plotting.figures import draw_figure
lazy from slopewise.reporting.model_table import spreadsheet

type Fits = Model | Sequence[Model] | Mapping[Any, Model]
TextFormat = Literal["text", "markdown", "latex", "html", "csv"]

DEFAULT_STARS = (0.1, 0.05, 0.01)
_FORMATS_BY_SUFFIX: dict[str, TextFormat | Literal["xlsx"]] = {
    ".txt": "text",
    ".md": "markdown",
    ".tex": "latex",
    ".html": "html",
    ".csv": "csv",
    ".xlsx": "xlsx",
}


class ModelTable(LocalizedMixin):
    """Models side by side, as `build_table` returns them. It prints, and shows in a notebook.

    Examples
    --------
    >>> import slopewise as sw
    >>> fit = sw.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 10]}, "y")
    >>> sw.build_table(fit)
    <slopewise.ModelTable: models=1, terms=2>
    """

    __module__ = "slopewise"

    def __init__(self, spec: TableSpec, input_paths: Iterable[Path] = ()) -> None:
        self._spec = spec
        self._input_paths = tuple(input_paths)
        self._lang = get_locale()

    def to_string(self, format: TextFormat = "text") -> str:
        """Return the table as text, to include in a document.

        Parameters
        ----------
        format : {"text", "markdown", "latex", "html", "csv"}, default "text"
            LaTeX is a `tabular` that needs booktabs, and HTML is a `<table>` element.

        Returns
        -------
        str

        Examples
        --------
        >>> import slopewise as sw
        >>> table = sw.build_table(sw.fit({"x": [1, 2, 3, 4], "y": [2, 4, 5, 9]}))
        >>> table.to_string("csv").splitlines()[0]
        'term,statistic,(1)'
        """
        if format == "csv":
            return spreadsheet.format_csv(self._spec)
        formatters = {
            "text": markup.format_text,
            "markdown": markup.format_markdown,
            "latex": markup.format_latex,
            "html": markup.format_html,
        }
        if format not in formatters:
            raise OptionError(
                "{flag} must be one of {choices}, not {value!r}.",
                code="invalid_option",
                flag="--format",
                choices=format_list(get_args(TextFormat)),
                value=format,
            )
        return formatters[format](build_table_content(self._spec))

    def save(self, path: PathLike) -> None:
        """Write the table in the format of the suffix of `path`.

        Parameters
        ----------
        path : str or path
            A `.txt`, `.md`, `.tex`, `.html`, `.csv` or `.xlsx` file.

        Examples
        --------
        >>> import slopewise as sw
        >>> table = sw.build_table(sw.fit({"x": [1, 2, 3, 4], "y": [2, 4, 5, 9]}))
        >>> table.save("table.tex")
        """
        output_format = resolve_table_format(path)
        with open_atomic_writer(path, self._input_paths) as file:
            if output_format == "xlsx":
                spreadsheet.write_workbook(file, build_table_content(self._spec))
            elif output_format == "html":
                file.write(markup.format_html_document(build_table_content(self._spec)).encode())
            else:
                text = self.to_string(output_format).removesuffix("\n") + "\n"
                # Without a byte order mark, Excel assumes the system's legacy encoding.
                needs_mark = output_format == "csv" and not text.isascii()
                file.write(text.encode("utf-8-sig" if needs_mark else "utf-8"))

    def __str__(self) -> str:
        return replace_unencodable(self.to_string())

    def __repr__(self) -> str:
        term_count = sum(row.is_estimated for row in self._spec.rows)
        return f"<slopewise.ModelTable: models={len(self._spec.models)}, terms={term_count}>"

    def _repr_html_(self) -> str:
        return self.to_string("html")

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(str(self))


def resolve_table_format(path: PathLike) -> TextFormat | Literal["xlsx"]:
    """Return the format that the suffix of `path` names. Raise `DataError` if there is none."""
    if output_format := _FORMATS_BY_SUFFIX.get(Path(path).suffix.lower()):
        return output_format
    raise DataError(
        "Cannot infer the table format of {path}. Use one of the extensions {extensions}.",
        code="unsupported_output_format",
        path=path,
        extensions=format_list(_FORMATS_BY_SUFFIX),
    )


def build_table(
    *fits: Fits,
    names: Sequence[str] | None = None,
    terms: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    stars: bool | Sequence[float] = DEFAULT_STARS,
) -> ModelTable:
    """Put models side by side, with standard errors, stars, fixed effects and row counts.

    Parameters
    ----------
    *fits : Fit or Model
        The columns of the table. A list is unpacked, and a mapping also supplies `names`.
    names : sequence of str, optional
        A heading for each model. By default (1), (2) and so on.
    terms : str or sequence of str, optional
        The rows, in order; by default all. Each is a coefficient, a term of the formula, a column,
        or a pattern such as "lead*".
    labels : mapping of str to str, optional
        The text to show for a term, a column or a target.
    digits : int, optional
        The number of decimals. By default 3, or as many as show two digits of a standard error.
    stars : bool or sequence of float, default (0.1, 0.05, 0.01)
        The p-values below which a coefficient gains another star. False gives no stars.

    Returns
    -------
    ModelTable
        In the language of the first model.

    Examples
    --------
    >>> import slopewise as sw
    >>> rows = {"x": [1, 2, 3, 4, 5], "z": [1, 0, 0, 1, 0], "y": [2, 4, 5, 9, 10]}
    >>> sw.build_table(sw.fit(rows, "y ~ x"), sw.fit(rows, "y ~ x + z"), names=["short", "long"])
    <slopewise.ModelTable: models=2, terms=3>
    """
    with use_locale(_resolve_first_locale(fits)):
        selection = _select_coefficients(fits, names, terms, labels or {})
        shown_rows = [row for row in selection.rows if row.factors]
        omitted_term_counts = [
            len(model.design.terms)
            - sum(not isinstance(row.cells.get(index, ""), str) for row in shown_rows)
            for index, model in enumerate(selection.models)
        ]
        spec = TableSpec(
            models=selection.models,
            model_names=selection.model_names,
            target_names=selection.target_names,
            rows=selection.rows,
            column_labels=dict(labels or {}),
            omitted_term_counts=omitted_term_counts,
            digits=None if digits is None else parse_option("digits", digits),
            star_levels=DEFAULT_STARS if stars is True else parse_option("stars", stars),
        )
        return ModelTable(spec, selection.input_paths)


def plot_coefficients(
    *fits: Fits,
    terms: str | Sequence[str] | None = None,
    path: PathLike | None = None,
    ax: Axes | None = None,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    interval: float = 0.95,
) -> Figure:
    """Plot coefficients with their confidence intervals, in the table's units.

    The levels of one category lie along the x axis in their natural order, with the baseline at
    zero, so that an event study can be read from the figure.

    Parameters
    ----------
    *fits : Fit or Model
        Up to 8 models. A list is unpacked, and a mapping also supplies `names`.
    terms : str or sequence of str, optional
        What to draw, as in `build_table`. By default all but the intercept.
    path : str or path, optional
        A PNG, SVG or PDF file to write.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.
    names : sequence of str, optional
        The legend's entry for each model.
    labels : mapping of str to str, optional
        The text to show for a term, a column or a target.
    interval : float, default 0.95
        The confidence level.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import slopewise as sw
    >>> rows = {"t": [-1, -1, 0, 0, 1, 1], "y": [1.0, 1.2, 2.1, 2.4, 3.0, 3.1]}
    >>> sw.plot_coefficients(sw.fit(rows, "y ~ C(t)"), terms="t").axes[0].get_xlabel()
    't'
    """
    with use_locale(_resolve_first_locale(fits)):
        confidence_level = parse_option("interval", interval)
        selection = _select_coefficients(fits, names, terms, labels or {}, confidence_level)
        rows = [row for row in selection.rows if row.factors or terms is not None]
        spec = build_coefficient_comparison(
            rows, selection.model_names, selection.target_names, confidence_level
        )
        return draw_figure(spec, path, ax, selection.input_paths)


class _Selection(NamedTuple):
    """The validated arguments that a table and a figure share."""

    models: list[LinearModel]
    model_names: list[str]
    target_names: list[str]
    rows: list[CoefficientRow]
    input_paths: list[Path]


def unpack_fits(fits: Iterable[Any]) -> list[tuple[str | None, Any]]:
    """Return each model in `fits` and in its lists and mappings, with its key if it has one."""
    named_fits: list[tuple[str | None, Any]] = []
    for item in fits:
        if isinstance(item, Mapping):
            named_fits += [
                (", ".join(map(str, key)) if isinstance(key, tuple) else str(key), fit)
                for key, fit in item.items()
            ]
        else:
            named_fits += [
                (None, fit) for fit in (item if isinstance(item, list | tuple) else [item])
            ]
    return named_fits


def _resolve_first_locale(fits: Iterable[Any]) -> str:
    languages = (getattr(fit, "_lang", None) for _name, fit in unpack_fits(fits))
    return resolve_locale(next(languages, None))


def _select_coefficients(
    fits: Iterable[Any],
    names: Sequence[str] | None,
    terms: str | Sequence[str] | None,
    labels: Mapping[str, str],
    confidence_level: float = 0.95,
) -> _Selection:
    """Align the coefficients of `fits`, and apply `names`, `terms` and `labels`."""
    named_fits = unpack_fits(fits)
    _validate_fits([fit for _name, fit in named_fits])
    models = [fit._model for _name, fit in named_fits]
    model_names = [name or f"({number})" for number, (name, _fit) in enumerate(named_fits, 1)]
    if names is not None:
        model_names = [names] if isinstance(names, str) else list(map(str, names))
    if len(model_names) != len(models):
        raise OptionError(
            "--names must have one name for each model, which is {expected:,}; got {count:,}.",
            code="name_count_mismatch",
            expected=len(models),
            count=len(model_names),
        )

    labels = parse_option("labels", labels)
    target_names = [
        format_estimand(model.loss, labels.get(name := model.design.response_name, name))
        for model in models
    ]
    rows = apply_labels(align_coefficients(models, confidence_level), labels)
    if terms is not None:
        rows = select_rows(rows, parse_option("terms", terms))
    input_paths = [path for _name, fit in named_fits for path in fit._input_paths]
    return _Selection(models, model_names, target_names, rows, input_paths)


def _validate_fits(fits: Sequence[Any]) -> None:
    """Raise unless `fits` has one or more models, none of whose descents diverged."""
    invalid_types = [type(fit).__name__ for fit in fits if not isinstance(fit, Model)]
    if invalid_types or not fits:
        raise OptionError(
            "Give one or more models from `fit` or `load`; got {type_name}.",
            code="invalid_fits",
            type_name=invalid_types[0] if invalid_types else "()",
        )
    for number, fit in enumerate(fits, 1):
        if hasattr(fit, "_result") and fit._result.has_diverged:
            raise DataError(
                "Descent diverged, so model {number} has no coefficients. Lower the rate.",
                code="no_model",
                number=number,
            )
