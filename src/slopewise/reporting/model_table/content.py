"""The cells and notes of a table of models, independent of the output format."""

from collections.abc import Iterator, Sequence
from math import floor, isfinite, log10
from typing import NamedTuple

from slopewise.formatting.coefficient_grid import CoefficientRow, drop_binary_baselines
from slopewise.formatting.term_selection import format_row_name
from slopewise.formatting.values import escape_unprintable
from slopewise.i18n import N_, _
from slopewise.inference.coefficients import CoefficientEstimate
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.model.linear_model import LinearModel
from slopewise.text import format_list, join_clauses, join_with_commas

_DEFAULT_DECIMALS = 3
_MAX_FIXED_DECIMALS = 7
_MAX_FIXED_MAGNITUDE = 1e12
_FIXED_LEVEL_TEXTS = {"baseline": N_("baseline"), "left out": N_("left out")}
_COVARIANCE_TEXTS = {
    "classical": N_("classical"),
    "clustered": N_("clustered"),
    "kernel": N_("kernel"),
}


class NumberCell(NamedTuple):
    """A finite number at full precision, and how to display it."""

    value: float
    decimals: int
    is_scientific: bool = False
    stars: int = 0
    is_standard_error: bool = False
    is_count: bool = False

    def format_digits(self) -> str:
        """Return `value` as text, without stars or parentheses."""
        grouping = "," * self.is_count
        return f"{self.value:z{grouping}.{self.decimals}{'e' if self.is_scientific else 'f'}}"


type Cell = str | NumberCell
type Row = Sequence[Cell]
"""A label, and then a cell for each model."""


class TableContent(NamedTuple):
    """The sections of a table. All text is printable, but is not escaped for any format."""

    header: Sequence[Sequence[str]]
    body: Sequence[Row]
    footer: Sequence[Row]
    notes: Sequence[str]


class TableSpec(NamedTuple):
    """What the user asked to tabulate."""

    models: Sequence[LinearModel]
    model_names: Sequence[str]
    target_names: Sequence[str]
    rows: Sequence[CoefficientRow]
    column_labels: dict[str, str]
    omitted_term_counts: Sequence[int]
    """For each model, the number of its slopes that are not in `rows`."""
    digits: int | None
    star_levels: Sequence[float]


def build_table_content(spec: TableSpec) -> TableContent:
    """Return the table that `spec` describes."""
    header = [["", *spec.model_names], [_("Target"), *spec.target_names]]
    body, footer = list(_iter_body_rows(spec)), list(iter_footer_rows(spec))

    def escape_row(row: Row) -> Row:
        return [escape_unprintable(cell) if isinstance(cell, str) else cell for cell in row]

    return TableContent(
        header=[list(map(escape_unprintable, row)) for row in header],
        body=list(map(escape_row, body)),
        footer=list(map(escape_row, footer)),
        notes=list(map(escape_unprintable, _iter_notes(spec))),
    )


def get_standard_error(model: LinearModel, estimate: CoefficientEstimate) -> float | None:
    """Return the standard error of `estimate`, unless it is unknown or only rounding error."""
    error = estimate.standard_error
    return None if error is None or not isfinite(error) or model.statistics.is_exact else error


def _iter_body_rows(spec: TableSpec) -> Iterator[Row]:
    """Yield each term's row of coefficients and, if it has any, its row of standard errors."""
    required_decimals = [
        _count_required_decimals(spec.models[index], cell)
        for row in spec.rows
        for index, cell in row.cells.items()
        if not isinstance(cell, str)
    ]
    # One more decimal throughout is tidier than a mixture of three and four.
    usual_decimals = _DEFAULT_DECIMALS + (_DEFAULT_DECIMALS + 1 in required_decimals)
    for row in drop_binary_baselines(spec.rows):
        pairs = [
            _build_cells(spec, model, row.cells.get(index), usual_decimals)
            for index, model in enumerate(spec.models)
        ]
        coefficients, errors = zip(*pairs, strict=True)
        yield [format_row_name(row), *coefficients]
        if any(errors):
            yield ["", *errors]


def _count_required_decimals(model: LinearModel, estimate: CoefficientEstimate) -> int:
    """Return the decimals that show two digits of the standard error, or else of the estimate."""
    scale = get_standard_error(model, estimate) or abs(estimate.coefficient)
    return 1 - floor(log10(scale)) if scale and isfinite(scale) else 1


def _build_cells(
    spec: TableSpec, model: LinearModel, cell: CoefficientEstimate | str | None, usual_decimals: int
) -> tuple[Cell, Cell]:
    """Return the cells of one coefficient and of its standard error."""
    if cell is None or isinstance(cell, str):
        return _(_FIXED_LEVEL_TEXTS[cell]) if cell else "", ""
    if not isfinite(cell.coefficient):
        return "–", ""
    required = _count_required_decimals(model, cell)
    decimals = spec.digits
    if decimals is None:
        decimals = max(required, min(usual_decimals, required + 2), 0)
    coefficient = NumberCell(cell.coefficient, decimals)
    if spec.digits is None and (
        decimals > _MAX_FIXED_DECIMALS or abs(cell.coefficient) >= _MAX_FIXED_MAGNITUDE
    ):
        coefficient = NumberCell(cell.coefficient, 3, is_scientific=True)
    if (error := get_standard_error(model, cell)) is None:
        return coefficient, ""
    stars = sum(cell.p is not None and cell.p < level for level in spec.star_levels)
    return coefficient._replace(stars=stars), coefficient._replace(
        value=error, is_standard_error=True
    )


def iter_footer_rows(spec: TableSpec) -> Iterator[Row]:
    """Yield the rows on effects, errors and fit. A row that applies to no model is omitted."""
    models = spec.models

    def get_label(column: str) -> str:
        return spec.column_labels.get(column, column)

    def format_flags(flags: Sequence[object]) -> list[Cell]:
        return [_("Yes") if flag else _("No") for flag in flags]

    if any(spec.omitted_term_counts):
        yield [_("Other terms"), *format_flags(spec.omitted_term_counts)]
    for column in dict.fromkeys(name for model in models for name in model.effects):
        label = _("{name} fixed effects", name=get_label(column))
        yield [label, *format_flags([column in model.effects for model in models])]

    columns: list[dict[str, Cell]] = []
    for model in models:
        statistics, covariance = model.statistics, model.covariance_estimate
        cluster_counts = getattr(covariance, "cluster_counts", {})
        counts = [NumberCell(count, 0, is_count=True) for count in cluster_counts.values()]
        has_r2 = model.loss.estimates_mean
        has_adjusted_r2 = has_r2 and isinstance(covariance, CovarianceEstimate)
        columns.append(
            {
                _("Loss"): "" if model.loss.is_quadratic else model.loss.name,
                _("Weights"): get_label(model.design.weights or ""),
                _("Standard errors"): _describe_covariance(model),
                _("Clustered by"): join_with_commas(map(get_label, cluster_counts)),
                _("Clusters"): counts[0]
                if len(counts) == 1
                else join_with_commas(str(count.value) for count in counts),
                _("Observations"): NumberCell(statistics.row_count, 0, is_count=True),
                "R²": _build_ratio_cell(statistics.r2 if has_r2 else None),
                _("Adjusted R²"): _build_ratio_cell(
                    statistics.adjusted_r2 if has_adjusted_r2 else None
                ),
                _("Within R²"): _build_ratio_cell(statistics.within_r2 if has_r2 else None),
            }
        )
    for label in columns[0]:
        if any(cells := [column[label] for column in columns]):
            yield [label, *cells]


def _build_ratio_cell(value: float | None) -> Cell:
    return "" if value is None or not isfinite(value) else NumberCell(value, _DEFAULT_DECIMALS)


def _describe_covariance(model: LinearModel) -> str:
    covariance = model.covariance_estimate
    if isinstance(covariance, NoCovariance) or model.statistics.is_exact:
        return _("none")
    if covariance.lags is not None:
        return _("{kind} (lag {lags})", kind=covariance.kind, lags=covariance.lags)
    return _(_COVARIANCE_TEXTS.get(covariance.kind, "")) or covariance.kind


def _iter_notes(spec: TableSpec) -> Iterator[str]:
    """Yield the key to the table, and why any model's numbers differ in meaning."""
    names_by_reason: dict[str, list[str]] = {}
    uncentered_names = []
    for name, model in zip(spec.model_names, spec.models, strict=True):
        if isinstance(model.covariance_estimate, NoCovariance):
            names_by_reason.setdefault(model.covariance_estimate.describe_reason(), []).append(name)
        elif model.statistics.is_exact:
            names_by_reason.setdefault(_("the fit is exact"), []).append(name)
        if model.loss.estimates_mean and not model.statistics.has_intercept:
            uncentered_names.append(name)
    if sum(map(len, names_by_reason.values())) < len(spec.models):
        yield _("Standard errors are in parentheses.")
        if spec.star_levels:
            yield join_clauses(
                f"{'*' * count} p < {level:g}" for count, level in enumerate(spec.star_levels, 1)
            )
    for reason, names in names_by_reason.items():
        yield _(
            "No standard errors for {names}: {reason}.", names=format_list(names), reason=reason
        )
    designs = [model.design for model in spec.models if model.loss.estimates_mean]
    if len({design.response_name for design in designs}) > len({item.target for item in designs}):
        yield _("R² cannot be compared between models that fit the target on different scales.")
    if uncentered_names:
        yield _(
            "Without an intercept, R² is measured about zero for {names}.",
            names=format_list(uncentered_names),
        )
