"""Resolution of the user's target, features and formula against the columns of a table."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from slopewise.errors import DataError, OptionError
from slopewise.formula.response import Response
from slopewise.formula.terms import TermSpec, iter_term_columns
from slopewise.formula.terms.category import CategorySpec
from slopewise.formula.terms.expressions import (
    Expression,
    find_column_names,
    find_level_tests,
    find_numeric_operands,
    format_expression,
)
from slopewise.formula.terms.factor import FactorSpec
from slopewise.formula.terms.match import LevelComparison
from slopewise.formula.terms.power import Power
from slopewise.i18n import N_, _
from slopewise.io.table import ColumnKind, Table
from slopewise.options import FitOptions
from slopewise.pairs import split_pair
from slopewise.text import format_list, join_sentences, quote_text
lazy from slopewise.formula.parser import DOT_PLACEHOLDER, Formula, parse_formula
lazy from slopewise.io.cells.values import is_number_or_date


class DesignSpec(NamedTuple):
    """The requested model in terms of exact column names, before it is fitted to any rows."""

    response: Response
    has_intercept: bool
    term_specs: list[TermSpec]
    column_types: dict[str, ColumnKind]
    """The kind that each column of the table is read as."""
    candidate_features: frozenset[str]
    """The features that were not requested by name, which screening may exclude."""
    weight_column: str | None
    covariance_columns: tuple[str, ...]
    """The columns that the covariance estimator reads, such as clusters."""
    fold_column: str | None
    """The column of groups or times that determines the cross-validation folds."""
    baselines: Mapping[str, str]
    """The baseline level of each category for which the user set one."""
    polynomials: Mapping[str, int]
    """The degree of each `poly`, keyed by the text of its base."""
    required_quantiles: Mapping[Expression, set[float]]
    """The union of `FactorSpec.required_quantiles` over all terms."""
    absorbed: tuple[str, ...]

    @property
    def target(self) -> str:
        return self.response.target

    @property
    def grouping_columns(self) -> tuple[str, ...]:
        """The columns that group the rows: for the covariance, the fixed effects or the folds."""
        names = self.covariance_columns + self.absorbed
        if self.fold_column:
            names += (self.fold_column,)
        return names and tuple(dict.fromkeys(names))


def build_design_spec(
    table: Table, options: FitOptions, covariance_columns: tuple[str, ...] = ()
) -> DesignSpec:
    """Return the model that `options` request of `table`, after `resolve_column_options`.

    Raises `DataError` or `OptionError` if the formula is invalid, or a column does not suit its
    role.
    """
    weight_column, absorbed = options.weights, options.absorb
    fold_column = options.cv_groups or options.cv_time
    time_column = options.cv_time
    categorical_columns = set(options.categorical)
    option_baselines = dict(split_pair(text, table.column_names) for text in options.baseline)
    column_types = {column.name: column.kind for column in table.columns}
    # Integers that the source stores as text are read as numbers where only a number makes sense.
    quoted_integer_columns = {
        column.name for column in table.columns if column.form == "numbered" and column.is_quoted
    }

    reserved_columns = {weight_column, fold_column, *covariance_columns, *absorbed}
    index_levels = {column.name for column in table.columns if column.is_index_level}
    reserved_columns |= index_levels.difference(categorical_columns, option_baselines)
    available_columns = [name for name in column_types if name not in reserved_columns]
    response, formula = _resolve_response(table, options, available_columns)
    target_columns = response.target_columns
    numeric_targets = find_numeric_operands(response.derived or response.target)
    numeric_columns = {*numeric_targets, weight_column, time_column} - categorical_columns
    column_types |= dict.fromkeys(quoted_integer_columns & numeric_columns, "number")
    is_default_target = not (options.target or options.formula)
    for name in numeric_targets:
        _validate_numeric_column(table, name, column_types[name], _("target"), is_default_target)
    tested_targets = {name for name, kind in response.target_types.items() if kind == "text"}
    _reject_categorical_arithmetic(numeric_targets, tested_targets)
    column_types |= dict.fromkeys(tested_targets, "text")
    if weight_column:
        _validate_numeric_column(table, weight_column, column_types[weight_column], _("weights"))
    _validate_target_role(
        response, {*(categorical_columns - tested_targets), *absorbed}, weight_column
    )
    available_columns = [name for name in available_columns if name not in target_columns]

    terms: list[TermSpec]
    dual_use_columns: set[str] = set()  # used both as numbers and as categories
    if formula:
        terms = _expand_formula_terms(formula, available_columns)
        candidates = formula.implicit_columns
        arithmetic_columns = _find_arithmetic_columns(terms, response)
        column_types |= dict.fromkeys(quoted_integer_columns & arithmetic_columns, "number")
        coded_columns = _find_coded_columns(terms) - categorical_columns
        dual_use_columns = {name for name in coded_columns if column_types[name] == "number"}
        categorical_columns |= coded_columns
    elif options.features:
        terms = [*options.features]
        candidates = frozenset()
    else:
        terms = [*available_columns]
        candidates = frozenset(available_columns)

    column_types.update(dict.fromkeys(categorical_columns, "text"))
    if formula or options.degree > 1 or "text" in column_types.values():
        text_columns = {name for name, kind in column_types.items() if kind == "text"}
        text_columns -= dual_use_columns
        _reject_categorical_arithmetic(find_column_names(response.offset), text_columns)
        terms = [
            expanded_term
            for term in terms
            for expanded_term in _expand_term_by_type(
                term, text_columns, dual_use_columns, options.degree
            )
        ]
    terms = [term for term in terms if _get_bare_column(term, CategorySpec) not in absorbed]

    has_intercept = not options.no_intercept and (not formula or formula.has_intercept)
    if formula or options.features:
        _reject_target_as_feature(response, terms, column_types, is_default_target)
    if absorbed and not has_intercept:
        raise OptionError(
            "Absorbed effects hold an intercept already. Leave out the 0 or the -1.",
            code="absorb_without_intercept",
        )
    if not terms and not (absorbed or (formula and has_intercept)):
        raise DataError(
            "{table} has no column to predict {target} from. If its columns have run "
            "together, give --separator.",
            code="no_feature_columns",
            table=table.name,
            target=quote_text(response.target),
        )
    if time_column and column_types[time_column] == "text":
        raise OptionError(
            "{name} is read as categories, which have no order in time. Give --cv-time a "
            "column of numbers or dates.",
            code="categorical_time",
            name=quote_text(time_column),
        )

    _validate_baseline_columns(option_baselines, column_types)
    baselines = (formula.baselines if formula else {}) | option_baselines
    if index_levels:  # One that has no role is not a column of the model's layouts.
        index_levels -= {name for term in terms for name in iter_term_columns(term)}
        index_levels -= {*target_columns, *find_column_names(response.offset), *absorbed}
        for name in index_levels - {weight_column, fold_column, *covariance_columns}:
            del column_types[name]
    if table.is_matrix:
        candidates = frozenset()
    polynomials = formula.polynomials if formula else {}
    return DesignSpec(
        response=response,
        has_intercept=has_intercept,
        term_specs=terms,
        column_types=column_types,
        candidate_features=candidates.difference(categorical_columns, baselines),
        weight_column=weight_column,
        covariance_columns=covariance_columns,
        fold_column=fold_column,
        baselines=baselines,
        polynomials={format_expression(base): degree for base, degree in polynomials.items()},
        required_quantiles=_collect_required_quantiles(terms) if formula else {},
        absorbed=absorbed,
    )


def _resolve_response(
    table: Table, options: FitOptions, available_columns: list[str]
) -> tuple[Response, Formula | None]:
    """Return the response, and the parsed formula if there is one.

    The default target is the last of `available_columns` that is not an index.
    """
    target = options.target
    if target is None:
        index_columns = {
            column.name for column in table.columns if column.is_index or column.is_index_level
        }
        candidates = (name for name in reversed(available_columns) if name not in index_columns)
        target = next(candidates, None)
    if target is None:
        raise DataError(
            "{table} has no column to predict. Check that it is the right table.",
            code="no_target_column",
            table=table.name,
        )
    if not options.formula:
        return Response(target=target), None
    formula = parse_formula(options.formula, table, target, available_columns)
    if options.target not in (None, formula.response.target):
        raise OptionError(
            "The formula's target is not {name}. Leave out -y.",
            code="target_mismatch",
            name=quote_text(target),
        )
    return formula.response, formula


def _expand_formula_terms(formula: Formula, available_columns: list[str]) -> list[TermSpec]:
    """Return the terms of `formula`, with `.` expanded and plain columns given by name.

    `.` is each of `available_columns` that the formula does not add or remove as a separate term.
    """
    explicit_terms = (*formula.term_specs, *formula.removed_term_specs)
    explicit_columns = set(map(_get_bare_column, explicit_terms))
    terms: list[TermSpec] = []
    for term in formula.term_specs:
        if term == DOT_PLACEHOLDER:
            terms += (name for name in available_columns if name not in explicit_columns)
        else:
            terms.append(_get_bare_column(term, Power) or term)
    return terms


def _iter_factor_specs(terms: list[TermSpec]) -> Iterator[FactorSpec]:
    """Iterate over the factors of those `terms` that are not plain column names."""
    return (factor for term in terms if not isinstance(term, str) for factor in term)


def _find_coded_columns(terms: list[TermSpec]) -> set[str]:
    """Return the columns that `terms` use as categories or compare with a level."""
    columns = set()
    for factor in _iter_factor_specs(terms):
        if isinstance(factor, CategorySpec | LevelComparison):
            columns.add(factor.column)
        columns.update(test[1] for test in find_level_tests(getattr(factor, "base", None)))
    return columns


def _find_arithmetic_columns(terms: list[TermSpec], response: Response) -> set[str]:
    """Return the columns that are operands of a function or operator in `terms` or the offset."""
    bases = (
        getattr(factor, "base", None)
        for factor in _iter_factor_specs(terms)
        if not _get_bare_column((factor,))
    )
    return {name for base in (*bases, response.offset) for name in find_numeric_operands(base)}


def _collect_required_quantiles(terms: list[TermSpec]) -> dict[Expression, set[float]]:
    """Return the quantile probabilities that `terms` need of each expression."""
    required_quantiles: dict[Expression, set[float]] = {}
    for factor in _iter_factor_specs(terms):
        for base, probabilities in factor.required_quantiles.items():
            required_quantiles.setdefault(base, set()).update(probabilities)
    return required_quantiles


def _validate_baseline_columns(names: Iterable[str], column_types: dict[str, ColumnKind]) -> None:
    """Raise `OptionError` unless each of `names`, which `--baseline` gave, is a category."""
    for name in names:
        if column_types[name] != "text":
            raise OptionError(
                "{name} is not a category, so it has no baseline. Name it in --categorical.",
                code="baseline_not_categorical",
                name=quote_text(name),
            )


def _get_bare_column(term: TermSpec, factor_type: type | None = None) -> str | None:
    """Return the column name if `term` is a single untransformed column, or else None.

    `factor_type` restricts the match to `Power` or to `CategorySpec`.
    """
    match term:
        case (Power(str(name), 1, _),) if factor_type in (None, Power):
            return name
        case (CategorySpec(name),) if factor_type in (None, CategorySpec):
            return name
    return None


def _expand_term_by_type(
    term: TermSpec, text_columns: set[str], dual_use_columns: set[str], degree: int
) -> list[TermSpec]:
    """Return `term` with `text_columns` as categories, or a plain column's powers to `degree`."""
    if isinstance(term, str):
        if term in text_columns:
            return [(CategorySpec(term),)]
        if term in dual_use_columns:
            return [(Power(term),)]
        return [term, *((Power(term, exponent),) for exponent in range(2, degree + 1))]
    factors: list[FactorSpec] = []
    for factor in term:
        if (name := _get_bare_column((factor,))) in text_columns:
            factor = CategorySpec(str(name))
        base_columns = find_numeric_operands(getattr(factor, "base", None))
        _reject_categorical_arithmetic(base_columns, text_columns)
        factors.append(factor)
    return [tuple(dict.fromkeys(factors))]


def _reject_categorical_arithmetic(operand_columns: Iterable[str], text_columns: set[str]) -> None:
    """Raise `OptionError` if any of `operand_columns` is among `text_columns`."""
    for name in operand_columns:
        if name in text_columns:
            raise OptionError(
                "{name} is a category, so the formula cannot do arithmetic on it.",
                code="categorical_arithmetic",
                name=quote_text(name),
            )


def _validate_target_role(
    response: Response, categorical_columns: set[str], weight_column: str | None
) -> None:
    """Raise `OptionError` if a target column is categorical, or the target is the weight too."""
    for name in response.target_columns:
        if name in categorical_columns or name == weight_column == response.target:
            raise OptionError(
                "{name} is the target, so it cannot have another role too.",
                code="target_has_other_role",
                name=quote_text(name),
            )


def _reject_target_as_feature(
    response: Response,
    terms: list[TermSpec],
    column_types: dict[str, ColumnKind],
    is_default_target: bool,
) -> None:
    """Raise `OptionError` if `terms` or the offset use a target column.

    A numeric column is allowed if it is one of several that define the target, as in `a / b ~ b`.
    """
    target_columns = set(response.target_columns)
    feature_columns = set(find_column_names(response.offset))
    feature_columns.update(name for term in terms for name in iter_term_columns(term))
    for name in target_columns & feature_columns:
        if len(target_columns) > 1 and column_types[name] != "text":
            continue
        if is_default_target:
            template = N_("{name} is the target, so it cannot be a feature too. Name one with -y.")
        else:
            template = N_(
                "{name} is the target, so it cannot be a feature too. Remove it from the features."
            )
        raise OptionError(template, code="target_is_feature", name=quote_text(name))


def _validate_numeric_column(
    table: Table, name: str, kind: ColumnKind, role: str, is_default_target: bool = False
) -> None:
    """Raise `DataError` unless the column `name` is numeric or boolean, as its `role` requires."""
    if kind == "number" or table.find_column(name).form == "indicator":
        return
    content = _("dates")
    if kind == "text":
        levels = table.read_head({name: "text"}).labels[name].count_levels()
        if set(levels) <= {"False", "True"}:
            return
        example = min(levels, key=is_number_or_date)
        content = _("text such as {example}", example=quote_text(example, 30))
    if is_default_target:
        template = N_(
            "The target is the last column unless -y names one, but {name} holds {content}, "
            "not numbers."
        )
    else:
        template = N_("The {role} {name} holds {content}, not numbers.")
    cause = _(template, role=role, name=quote_text(name), content=content)
    numeric_names = [quote_text(column.name) for column in table.columns if column.kind == "number"]
    if numeric_names:
        remedy = _("Numeric columns: {names}.", names=format_list(numeric_names, 10))
    else:
        remedy = _("No column is numeric.")
    raise DataError(join_sentences([cause, remedy]), code="column_not_numeric")
