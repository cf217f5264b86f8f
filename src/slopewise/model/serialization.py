"""Conversion of a `LinearModel` to the document of a model file."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from slopewise.fixed_effects.effects import FixedEffects
from slopewise.formula.design import Design
from slopewise.formula.terms import Term
from slopewise.io.schema import Column
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.model.document import (
    FACTOR_ENTRY_TYPES,
    FORMAT_NAME,
    FORMAT_VERSION,
    ColumnEntry,
    CovarianceEntry,
    EffectsEntry,
    InputEntry,
    LossEntry,
    ModelDocument,
    RelationsEntry,
    RuleEntry,
    SchemaEntry,
    StatisticsEntry,
    TermEntry,
    WeightedTermEntry,
)
from slopewise.model.linear_model import LinearModel

_ENTRY_TYPES_BY_FACTOR_TYPE = {
    entry_type.factor_type: entry_type for entry_type in FACTOR_ENTRY_TYPES.values()
}


def build_document(model: LinearModel, extra_columns: Iterable[str] = ()) -> dict[str, Any]:
    """Return the document of `model`, made of built-in JSON types only.

    Its schema also covers the `extra_columns`, which the model itself does not read.
    """
    design = model.design
    document = ModelDocument(
        format=FORMAT_NAME,
        version=FORMAT_VERSION,
        target=design.target,
        transform=design.transform,
        derived=_convert_tuples_to_lists(design.derived),
        shift=design.shift or None,
        offset=_convert_tuples_to_lists(design.offset),
        fills_levels=design.fills_levels,
        polynomials=dict(design.polynomials),
        target_span=model.target_span,
        smearing=list(model.smearing) if model.smearing else None,
        intercept=design.intercept,
        inputs=_serialize_inputs(design, model.ranges),
        weights=design.weights,
        schema=_serialize_schema(design, extra_columns),
        layouts=[list(layout) for layout in model.layouts],
        terms=[_serialize_term(term) for term in design.terms],
        relations=_serialize_relations(design),
        parameters=model.parameters.tolist(),
        coefficients=model.coefficients.tolist(),
        loss=LossEntry(model.loss.name, model.loss.parameter),
        statistics=StatisticsEntry(**model.statistics._asdict()),
        covariance=_serialize_covariance(model.covariance_estimate),
        absorbed={name: _serialize_effects(effects) for name, effects in model.effects.items()},
    )
    builtin_document: dict[str, Any] = msgspec.to_builtins(document, enc_hook=_to_builtin_scalar)
    return builtin_document


def _to_builtin_scalar(value: object) -> float | str:
    """Convert a subclass of `float` or `str`, such as `np.float64`, which msgspec rejects."""
    if isinstance(value, float):
        return float(value)
    if isinstance(value, str):
        return str(value)
    raise NotImplementedError(f"Cannot serialize a value of type {type(value).__name__}.")


def _convert_tuples_to_lists(value: Any) -> Any:
    """Return `value` with tuples, at any depth, replaced by lists."""
    return list(map(_convert_tuples_to_lists, value)) if isinstance(value, tuple) else value


def _to_optional_list[T](values: Iterable[T] | None) -> list[T] | None:
    return None if values is None else list(values)


def _list_declared_levels(design: Design, name: str) -> list[str]:
    """Return the levels of the input `name` in the order that its source declared, if it did."""
    column = design.schema.columns.get(name)
    declared_levels = column.levels if column and column.is_declared else ()
    return [level for level in declared_levels if level in design.level_indices.get(name, ())]


def _serialize_inputs(
    design: Design, ranges: Mapping[str, tuple[float, float]]
) -> list[InputEntry]:
    """Return an entry for each input of `design`, with its range if `ranges` has one."""
    return [
        InputEntry(
            name=name,
            kind=kind,
            range=_to_optional_list(ranges.get(name)),
            imputed_value=design.imputed_values.get(name),
            levels=_to_optional_list(design.levels.get(name)),
            spellings=dict(design.spellings[name]) if name in design.spellings else None,
            row_counts=_to_optional_list(design.level_row_counts.get(name)),
            dropped_levels=_to_optional_list(design.dropped_levels.get(name)),
            declared_order=_list_declared_levels(design, name) or None,
        )
        for name, kind in design.inputs.items()
    ]


def _serialize_term(term: Term) -> TermEntry:
    if isinstance(term, str):
        return term
    return [
        _ENTRY_TYPES_BY_FACTOR_TYPE[type(factor)](*_convert_tuples_to_lists(factor))
        for factor in term
    ]


def _serialize_schema(design: Design, extra_columns: Iterable[str]) -> SchemaEntry:
    """Return the schema of the columns that the model reads, omitting plain numeric ones."""
    schema = design.schema
    columns = {}
    model_columns = *design.required_columns, *design.optional_inputs, *design.target_columns
    for name in (*model_columns, *extra_columns):
        if column := schema.columns.get(name):
            non_defaults = {
                key: getattr(column, key)
                for key in ColumnEntry.__struct_fields__
                if getattr(column, key) != Column._field_defaults[key]
            }
            if non_defaults:
                columns[name] = ColumnEntry(**non_defaults)
    return SchemaEntry(
        columns,
        list(schema.missing),
        schema.separator,
        schema.encoding,
        schema.has_header,
        list(schema.flags),
    )


def _serialize_relations(design: Design) -> RelationsEntry | None:
    """Return the linear relations of `design`, which refer to terms by index."""
    relation_design = design.relation_design
    if relation_design is None:
        return None
    term_indices = {term: index for index, term in enumerate(relation_design.terms)}
    rules = []
    for relation in design.relations:
        weighted_terms = [
            WeightedTermEntry(term_indices[term], coefficient)
            for term, coefficient in relation.weighted_terms
        ]
        rules.append(RuleEntry(term_indices[relation.term], relation.constant, weighted_terms))
    return RelationsEntry(
        inputs=_serialize_inputs(relation_design, ranges={}),
        terms=[_serialize_term(term) for term in relation_design.terms],
        rules=rules,
    )


def _serialize_covariance(covariance: CovarianceEstimate | NoCovariance) -> CovarianceEntry | str:
    if isinstance(covariance, NoCovariance):
        return covariance.reason
    return CovarianceEntry(
        kind=covariance.kind,
        degrees_of_freedom=covariance.degrees_of_freedom,
        center=covariance.center.tolist(),
        root=[row[index:].tolist() for index, row in enumerate(covariance.root)],
        inestimable_indices=list(covariance.inestimable_indices),
        lags=covariance.lags,
        is_clipped=covariance.is_clipped,
        negative_root=covariance.negative_part.root.T.tolist() or msgspec.UNSET,
        cluster_counts=dict(covariance.cluster_counts) or msgspec.UNSET,
    )


def _serialize_effects(effects: FixedEffects) -> EffectsEntry:
    null_vector = effects.level_index.null_vector
    levels: Any = effects.levels if effects.kind == "text" else effects.level_index.labels.tolist()
    return EffectsEntry(
        kind=effects.kind,
        levels=levels,
        effects=effects.values[:-1].tolist(),  # the last value is the zero for unseen levels
        null_vector=None if null_vector is None else null_vector.tolist(),
        spellings=dict(effects.spellings),
    )
