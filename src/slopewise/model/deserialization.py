"""Conversion of a model file's document to a `LinearModel`, with the checks across fields.

msgspec checks each field's type and bounds against the structs in `document`. Every function here
raises `InvalidFieldError`, and a `field` parameter is the path in the document that it reports.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from slopewise import losses
from slopewise.fixed_effects.effects import FixedEffects
from slopewise.fixed_effects.within import LevelIndex
from slopewise.formula.design import Design
from slopewise.formula.terms import LinearRelation, Term
from slopewise.formula.terms.category import LevelIndicator
from slopewise.formula.terms.cut import IntervalIndicator
from slopewise.formula.terms.expressions import (
    ARITHMETIC_OPERATORS,
    BOOLEAN_OPERATORS,
    FUNCTIONS,
    INVERSE_TRANSFORMS,
    LEVEL_OPERATORS,
    MAX_EXPRESSION_DEPTH,
    SCALE_FUNCTION,
    Expression,
    find_column_names,
    find_level_tests,
    find_numeric_operands,
)
from slopewise.formula.terms.factor import Factor
from slopewise.formula.terms.match import LevelComparison
from slopewise.formula.terms.power import Power
from slopewise.formula.terms.spline import SplineBasisFunction, count_basis_functions
from slopewise.i18n import _
from slopewise.io.labels import build_level_array, compute_level_keys
from slopewise.io.schema import Column, Schema
from slopewise.linalg.arrays import FloatArray
from slopewise.losses.base import Loss
from slopewise.model.covariance import NO_COVARIANCE_REASONS, CovarianceEstimate, NoCovariance
from slopewise.model.document import (
    FACTOR_ENTRY_TYPES,
    ComparisonEntry,
    CovarianceEntry,
    EffectsEntry,
    ExpressionEntry,
    FiniteFloat,
    InputEntry,
    IntervalEntry,
    LevelEntry,
    LossEntry,
    ModelDocument,
    PowerEntry,
    RuleEntry,
    SchemaEntry,
    SplineEntry,
    StatisticsEntry,
    TermEntry,
)
from slopewise.model.document_errors import InvalidFieldError, convert_entry, format_value
from slopewise.model.linear_model import FitStatistics, LinearModel
from slopewise.model.migrations import migrate_document
from slopewise.text import format_list, quote_text

_OPERATIONS_BY_ARITY: dict[int, Collection[str]] = {
    1: FUNCTIONS,
    2: (*ARITHMETIC_OPERATORS, *BOOLEAN_OPERATORS, *LEVEL_OPERATORS),
    3: (SCALE_FUNCTION,),
}
_build_error = InvalidFieldError.from_requirement


def restore_model(raw_document: dict[str, Any]) -> LinearModel:
    """Return the model that `raw_document`, of any supported format version, describes."""
    document = convert_entry(migrate_document(raw_document), ModelDocument)
    design = _restore_design(document)
    parameter_count = len(design.terms) + 1
    parameters = _to_float_array(document.parameters, parameter_count, "parameters")
    coefficients = _to_float_array(document.coefficients, parameter_count, "coefficients")
    _validate_centered_powers(design)
    if not design.centered_powers and document.coefficients != document.parameters:
        raise _build_error("coefficients", _("equal to `parameters`"), document.coefficients)
    return LinearModel(
        design=design,
        parameters=parameters,
        coefficients=coefficients,
        ranges=_restore_ranges(document.inputs),
        layouts=restore_layouts(document.layouts, design),
        statistics=_restore_statistics(document.statistics, has_effects=bool(document.absorbed)),
        covariance_estimate=_restore_covariance(document.covariance, parameter_count),
        loss=_restore_loss(document.loss or LossEntry("squared", 0.0)),
        target_span=document.target_span or 0.0,
        smearing=(document.smearing[0], document.smearing[1]) if document.smearing else None,
        effects={
            name: _restore_effects(entry, f"absorbed[{name!r}]")
            for name, entry in document.absorbed.items()
        },
    )


def _restore_design(document: ModelDocument) -> Design:
    """Return the complete design of the model, with its response, schema and relations."""
    if document.transform is not None:
        validate_choice(document.transform, INVERSE_TRANSFORMS, "transform")
    design = _restore_partial_design(document, document.inputs, document.terms, prefix="")

    derived = offset = None
    if document.derived is not None:
        derived = _restore_expression(document.derived, "derived")
        if not find_column_names(derived):
            raise _build_error("derived", _("an expression that uses a column"), document.derived)
        tested_columns = set(find_column_names(derived)) - set(find_numeric_operands(derived))
        _validate_level_tests(derived, sorted(tested_columns), "derived")
    if document.offset is not None:
        offset = _restore_expression(document.offset, "offset")
        _validate_input_names(find_column_names(offset), design.inputs, "offset")
        _validate_level_tests(offset, (), "offset")

    absorbed = {name: entry.kind for name, entry in document.absorbed.items()}
    for name in absorbed.keys() & design.inputs.keys():
        validate_choice(absorbed[name], [design.inputs[name]], f"absorbed[{name!r}].kind")

    relation_design = None
    relations: tuple[LinearRelation, ...] = ()
    if (entry := document.relations) is not None:
        relation_design = _restore_partial_design(document, entry.inputs, entry.terms, "relations.")
        relations = tuple(
            _restore_relation(rule, relation_design.terms, f"relations.rules[{index}]")
            for index, rule in enumerate(entry.rules)
        )
    return replace(
        design,
        derived=derived,
        shift=document.shift or 0.0,
        offset=offset,
        polynomials=document.polynomials,
        weights=document.weights,
        schema=_restore_schema(document.schema, document.inputs),
        absorbed=absorbed,
        relations=relations,
        relation_design=relation_design,
    )


def _restore_partial_design(
    document: ModelDocument, inputs: list[InputEntry], term_entries: list[TermEntry], prefix: str
) -> Design:
    """Return the design of `inputs` and `term_entries`, whose paths start with `prefix`."""
    validate_unique([entry.name for entry in inputs], f"{prefix}inputs")
    levels, spellings, level_row_counts, dropped_levels = {}, {}, {}, {}
    for index, entry in enumerate(inputs):
        if entry.kind != "text":
            continue
        field = f"{prefix}inputs[{index}]"
        if entry.levels is None:
            raise InvalidFieldError.from_missing_field(f"{field}.levels")
        validate_unique(entry.levels, f"{field}.levels")
        levels[entry.name] = tuple(entry.levels)
        if entry.spellings is not None:
            for spelling, level in entry.spellings.items():
                validate_choice(level, entry.levels, f"{field}.spellings[{spelling!r}]")
            spellings[entry.name] = entry.spellings
        if entry.row_counts is not None:
            validate_length(entry.row_counts, len(entry.levels), f"{field}.rows")
            level_row_counts[entry.name] = tuple(entry.row_counts)
        if entry.dropped_levels is not None:
            validate_unique(entry.dropped_levels, f"{field}.dropped")
            dropped_levels[entry.name] = tuple(entry.dropped_levels)

    input_kinds = {entry.name: entry.kind for entry in inputs}
    terms = tuple(
        _restore_term(term_entry, input_kinds, levels, f"{prefix}terms[{index}]")
        for index, term_entry in enumerate(term_entries)
    )
    validate_unique(terms, f"{prefix}terms")
    return Design(
        target=document.target,
        transform=document.transform,
        intercept=document.intercept,
        fills_levels=document.fills_levels,
        terms=terms,
        inputs=input_kinds,
        imputed_values={
            entry.name: entry.imputed_value for entry in inputs if entry.imputed_value is not None
        },
        levels=levels,
        spellings=spellings,
        level_row_counts=level_row_counts,
        dropped_levels=dropped_levels,
    )


def _restore_term(
    entry: TermEntry, input_names: Collection[str], levels: Mapping[str, Sequence[str]], field: str
) -> Term:
    """Return the term of `entry`. `levels` has the levels of each categorical input."""
    if isinstance(entry, str):
        if entry not in input_names or entry in levels:
            raise _build_error(field, _("the name of a numeric input"), entry)
        return entry
    factors = []
    for index, raw_factor in enumerate(entry):
        factor_field = f"{field}[{index}]"
        factor = _restore_factor(raw_factor, levels, factor_field)
        _validate_input_names(factor.columns, input_names, factor_field)
        factors.append(factor)
    return tuple(factors)


def _restore_factor(raw_factor: Any, levels: Mapping[str, Sequence[str]], field: str) -> Factor:
    """Return the factor of the JSON object `raw_factor`, whose keys determine its type."""
    entry = None
    for key, entry_type in FACTOR_ENTRY_TYPES.items():
        if isinstance(raw_factor, dict) and key in raw_factor:
            entry = convert_entry(raw_factor, entry_type, field)
            break
    match entry:
        case PowerEntry(base, exponent, center):
            return Power(_restore_base(base, field, levels), exponent, center)
        case ComparisonEntry(column, operator, level):
            validate_choice(column, levels, f"{field}.column")
            return LevelComparison(column, operator, level)
        case LevelEntry(column, level, has_baseline):
            validate_choice(column, levels, f"{field}.column")
            validate_choice(level, levels[column], f"{field}.level")
            return LevelIndicator(column, level, has_baseline)
        case SplineEntry(base, degree, is_natural, knots, number):
            _validate_spline(entry, field)
            base = _restore_base(base, field)
            return SplineBasisFunction(base, degree, is_natural, tuple(knots), number)
        case IntervalEntry(base, breaks, is_right_closed, number, has_baseline):
            _validate_sorted(breaks, f"{field}.breaks")
            _validate_maximum(number, len(breaks) - 1, f"{field}.number")
            base = _restore_base(base, field)
            return IntervalIndicator(base, tuple(breaks), is_right_closed, number, has_baseline)
    requirement = _("an object with one of the keys {keys}", keys=format_list(FACTOR_ENTRY_TYPES))
    raise _build_error(field, requirement, raw_factor)


def _validate_spline(entry: SplineEntry, field: str) -> None:
    """Check that the degree and knots of `entry` define a basis that includes its `number`."""
    if entry.is_natural and entry.degree != 3:
        raise _build_error(f"{field}.degree", _("3 for a natural spline"), entry.degree)
    _validate_sorted(entry.knots, f"{field}.knots")
    if not 0 < entry.knots[-1] - entry.knots[0] < 1e100:
        requirement = _("an array whose range is positive and below 1e100")
        raise _build_error(f"{field}.knots", requirement, entry.knots)
    function_count = count_basis_functions(len(entry.knots), entry.degree, entry.is_natural)
    _validate_maximum(entry.number, function_count, f"{field}.number")


def _restore_base(
    entry: ExpressionEntry, factor_field: str, categories: Collection[str] = ()
) -> Expression:
    """Return the base expression of a factor, which must not be constant."""
    field = f"{factor_field}.base"
    base = _restore_expression(entry, field)
    if not find_column_names(base):
        raise _build_error(field, _("an expression that uses a column"), entry)
    _validate_level_tests(base, categories, field)
    return base


def _validate_level_tests(expression: Expression, categories: Collection[str], field: str) -> None:
    for _operator, column, _level in find_level_tests(expression):
        validate_choice(column, categories, field)


def _restore_expression(entry: ExpressionEntry, field: str, depth: int = 0) -> Expression:
    """Return the expression of `entry`, which may use only known functions and operators."""
    if isinstance(entry, str):
        return entry
    if not isinstance(entry, list):
        return convert_entry(entry, FiniteFloat, field)
    if len(entry) - 1 not in _OPERATIONS_BY_ARITY:
        raise _build_error(field, _("a function or operator followed by its operands"), entry)
    if depth >= MAX_EXPRESSION_DEPTH:
        requirement = _("nested at most {limit} levels deep", limit=MAX_EXPRESSION_DEPTH)
        raise _build_error(field, requirement, entry)
    operation, *operand_entries = entry
    validate_choice(operation, _OPERATIONS_BY_ARITY[len(operand_entries)], f"{field}[0]")
    if operation in LEVEL_OPERATORS:
        return operation, *convert_entry(entry, list[str], field)[1:]
    operands = [
        _restore_expression(operand_entry, f"{field}[{index}]", depth + 1)
        for index, operand_entry in enumerate(operand_entries, 1)
    ]
    return operation, *operands


def _validate_centered_powers(design: Design) -> None:
    """Check that the centered powers of `design` can be converted to raw powers."""
    for base, term_indices in design.centered_powers.items():
        degree = max(term_indices)
        if len(term_indices) != degree:
            requirement = _("accompanied by every lower power of its centred base")
            raise _build_error(f"terms[{term_indices[degree]}]", requirement, base)
    try:
        design.convert_to_raw_powers(np.zeros(len(design.terms) + 1))
    except OverflowError:
        centers = [factor.center for factor in design.factors if isinstance(factor, Power)]
        requirement = _("centred on values whose powers are finite")
        raise _build_error("terms", requirement, max(centers, key=abs)) from None


def _restore_relation(rule: RuleEntry, terms: Sequence[Term], field: str) -> LinearRelation:
    """Return the relation of `rule`, whose indices refer to `terms`."""
    _validate_maximum(rule.term_index, len(terms) - 1, f"{field}[0]")
    weighted_terms = []
    for index, summand in enumerate(rule.weighted_terms):
        _validate_maximum(summand.term_index, len(terms) - 1, f"{field}[2][{index}][0]")
        weighted_terms.append((terms[summand.term_index], summand.coefficient))
    return LinearRelation(terms[rule.term_index], rule.constant, tuple(weighted_terms))


def _restore_schema(entry: SchemaEntry, inputs: list[InputEntry]) -> Schema:
    """Return the schema of `entry`, with the declared order of each of `inputs` that has one."""
    try:
        "".encode(entry.encoding or "utf-8")
    except LookupError, ValueError:
        raise _build_error("schema.encoding", _("a known text encoding"), entry.encoding) from None
    orders = {item.name: tuple(item.declared_order or ()) for item in inputs}
    columns = {
        name: Column(name, levels=orders.get(name, ()), **asdict(column))
        for name, column in entry.columns.items()
    }
    return Schema(
        columns,
        tuple(entry.missing),
        entry.separator,
        entry.encoding,
        entry.has_header,
        tuple(entry.flags),
    )


def _restore_ranges(inputs: list[InputEntry]) -> dict[str, tuple[float, float]]:
    """Return the training range of each numeric or date input."""
    ranges = {}
    for index, entry in enumerate(inputs):
        if entry.kind != "text":
            if entry.range is None:
                raise InvalidFieldError.from_missing_field(f"inputs[{index}].range")
            ranges[entry.name] = entry.range[0], entry.range[1]
    return ranges


def restore_layouts(layouts: list[list[str]], design: Design) -> tuple[tuple[str, ...], ...]:
    """Return `layouts` as tuples. Each must have every column that `design` requires."""
    for index, layout in enumerate(layouts):
        validate_unique(layout, f"layouts[{index}]")
        if missing_names := design.required_columns.keys() - layout:
            requirement = _("an array that includes {name}", name=quote_text(min(missing_names)))
            raise _build_error(f"layouts[{index}]", requirement, layout)
    return tuple(map(tuple, layouts))


def _restore_statistics(entry: StatisticsEntry, has_effects: bool) -> FitStatistics:
    """Return the statistics of `entry`. Those of absorbed effects apply only if `has_effects`."""
    statistics = FitStatistics(**asdict(entry))
    if not has_effects:
        return statistics._replace(absorbed_count=None, singleton_count=None, within_tss=None)
    for key, value in (
        ("absorbed", entry.absorbed_count),
        ("singletons", entry.singleton_count),
        ("within_tss", entry.within_tss),
    ):
        if value is None:
            raise InvalidFieldError.from_missing_field(f"quality.{key}")
    return statistics


def _restore_covariance(
    entry: CovarianceEntry | str, parameter_count: int
) -> CovarianceEstimate | NoCovariance:
    """Return the covariance of `parameter_count` parameters, or the reason why there is none."""
    if isinstance(entry, str):
        return restore_reason(entry, "uncertainty")
    # Check the lengths first, so that a small file cannot cause a large allocation.
    validate_length(entry.root, parameter_count, "uncertainty.root")
    for index, row in enumerate(entry.root):
        validate_length(row, parameter_count - index, f"uncertainty.root[{index}]")
    root = np.zeros((parameter_count, parameter_count))
    for index, row in enumerate(entry.root):
        root[index, index:] = row
    for index, parameter_index in enumerate(entry.inestimable_indices):
        _validate_maximum(parameter_index, parameter_count - 1, f"uncertainty.unknown[{index}]")
    negative_columns = [
        _to_float_array(column, parameter_count, f"uncertainty.negative_root[{index}]")
        for index, column in enumerate(entry.negative_root or ())
    ]
    return CovarianceEstimate(
        kind=entry.kind,
        degrees_of_freedom=entry.degrees_of_freedom,
        center=_to_float_array(entry.center, parameter_count - 1, "uncertainty.centre"),
        root=root,
        inestimable_indices=tuple(entry.inestimable_indices),
        lags=entry.lags,
        is_clipped=entry.is_clipped,
        negative_root=np.transpose(negative_columns) if negative_columns else None,
        cluster_counts=entry.cluster_counts or {},
    )


def restore_reason(reason: str, field: str) -> NoCovariance:
    """Return the `reason` for having no covariance, which must be a known one."""
    validate_choice(reason, NO_COVARIANCE_REASONS | losses.LOSSES, field)
    return NoCovariance(reason)


def _restore_loss(entry: LossEntry) -> Loss:
    validate_choice(entry.name, losses.LOSSES, "loss.name")
    return losses.LOSSES[entry.name](entry.parameter)


def _restore_effects(entry: EffectsEntry, field: str) -> FixedEffects:
    """Return the effects of `entry`, with its levels sorted by key for binary search."""
    labels = _restore_labels(entry, f"{field}.levels")
    keys = compute_level_keys(labels)
    order = keys.argsort()
    labels, keys = labels[order], keys[order]
    if (is_duplicate := keys[1:] == keys[:-1]).any():
        duplicate = labels.item(is_duplicate.argmax())
        raise _build_error(f"{field}.levels", _("free of duplicates"), [duplicate, duplicate])
    values = _to_float_array(entry.effects, len(labels), f"{field}.effects")[order]
    null_vector = None
    if entry.null_vector is not None:
        null_vector = _to_float_array(entry.null_vector, len(labels), f"{field}.marks")[order]
    level_index = LevelIndex(labels, keys, null_vector)
    return FixedEffects(entry.kind, level_index, np.append(values, 0), entry.spellings)


def _restore_labels(entry: EffectsEntry, field: str) -> NDArray[Any]:
    """Return the levels of `entry` as an array."""
    if entry.kind == "text":
        return build_level_array(convert_entry(entry.levels, list[str], field))
    return restore_numeric_levels(entry.levels, field)


def restore_numeric_levels(levels: list[Any], field: str) -> NDArray[Any]:
    """Return the numbers `levels` as an array. Integers stay exact, even beyond 2**53."""
    numbers = convert_entry(levels, list[int | float], field)
    try:
        if float in set(map(type, numbers)):
            return np.array(numbers, np.float64)
        return np.array(numbers, np.uint64 if min(numbers) >= 0 else np.int64)
    except OverflowError:
        raise _build_error(field, _("representable in 64 bits"), max(numbers, key=abs)) from None


def _to_float_array(values: list[float], length: int, field: str) -> FloatArray:
    validate_length(values, length, field)
    return np.array(values, np.float64)


def validate_length(values: Sized, length: int, field: str) -> None:
    if len(values) != length:
        raise _build_error(field, _("of length {length}", length=length), len(values))


def _validate_maximum(value: int, maximum: int, field: str) -> None:
    if value > maximum:
        raise _build_error(field, _("at most {limit}", limit=maximum), value)


def _validate_sorted(values: list[float], field: str) -> None:
    if values != sorted(values):
        raise _build_error(field, _("in ascending order"), values)


def validate_unique(values: Sequence[object], field: str) -> None:
    if len(set(values)) < len(values):
        duplicate, count = Counter(values).most_common(1)[0]
        raise _build_error(field, _("free of duplicates"), [duplicate] * count)


def validate_choice(value: object, choices: Collection[str], field: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise _build_error(field, _("one of {choices}", choices=format_value([*choices])), value)


def _validate_input_names(names: Iterable[str], input_names: Collection[str], field: str) -> None:
    for name in names:
        if name not in input_names:
            raise _build_error(field, _("based only on columns in `inputs`"), name)
