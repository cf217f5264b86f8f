"""The document of a `GroupedModel`, and the conversion in both directions.

The template and each separately fitted model are ordinary model documents. The stack's arrays are
flat lists, in row-major order. See docs/model-file.md.
"""

from math import prod
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from slopewise.formula.design import Design
from slopewise.i18n import _
from slopewise.io.schema import ColumnKind
from slopewise.model import deserialization as checks
from slopewise.model.covariance import NoCovariance
from slopewise.model.document import (
    FORMAT_VERSION,
    GROUPED_FORMAT_NAME,
    DocumentHeader,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
)
from slopewise.model.document_errors import InvalidFieldError, convert_entry
from slopewise.model.grouped.grouped_model import GroupedModel
from slopewise.model.grouped.keys import GroupColumn, GroupKeys, ValueType
from slopewise.model.grouped.stack import CovarianceStack, ModelStack, find_defined_terms
from slopewise.model.linear_model import LinearModel
from slopewise.model.serialization import build_document

_MAX_DAYS = 2_932_896  # date.max, in days since 1970
_MIN_DAYS = -719_162

_build_error = InvalidFieldError.from_requirement


class GroupColumnEntry(Struct):
    """A saved `GroupColumn`."""

    name: str
    kind: ColumnKind
    value_type: ValueType
    levels: Annotated[list[str | int | FiniteFloat], Meta(min_length=1)]
    spellings: dict[str, str]


class CovarianceStackEntry(Struct):
    """A saved `CovarianceStack`. `root` has only the upper triangles."""

    kind: str
    center: list[FiniteFloat]
    root: list[FiniteFloat]


class StackEntry(Struct):
    """A saved `ModelStack`."""

    key_indices: list[NonNegativeInt]
    parameters: list[FiniteFloat]
    retained: list[bool]
    low: list[FiniteFloat]
    high: list[FiniteFloat]
    row_counts: list[PositiveInt]
    parameter_counts: list[NonNegativeInt]
    rss: list[NonNegativeFloat]
    tss: list[NonNegativeFloat]
    log_weight_sums: list[FiniteFloat]
    target_spans: list[FiniteFloat]
    covariance: CovarianceStackEntry | str
    level_counts: dict[str, list[NonNegativeInt]]


class GroupedDocument(DocumentHeader, kw_only=True):
    """A saved `GroupedModel`."""

    is_by_target: bool
    keys: Annotated[list[GroupColumnEntry], Meta(min_length=1)]
    row_counts: list[NonNegativeInt]
    layouts: list[list[str]]
    notes: list[str]
    errors: list[tuple[NonNegativeInt, str]]
    template: Any
    stack: StackEntry | None
    models: list[tuple[NonNegativeInt, Any]]


_ARRAY_FIELDS = StackEntry.__struct_fields__[:-2]


def build_grouped_document(model: GroupedModel) -> dict[str, Any]:
    """Return the document of `model`, made of built-in JSON types only."""
    key_columns = model.keys.values if model.is_by_target else model.keys.names
    document = GroupedDocument(
        format=GROUPED_FORMAT_NAME,
        version=FORMAT_VERSION,
        is_by_target=model.is_by_target,
        keys=[
            GroupColumnEntry(
                column.name,
                column.kind,
                column.value_type,
                column.levels.tolist(),
                dict(column.spellings),
            )
            for column in model.keys.columns
        ],
        row_counts=model.row_counts.tolist(),
        layouts=[list(layout) for layout in model.layouts],
        notes=list(map(str, model.notes)),
        errors=[(index, str(error)) for index, error in model.errors.items()],
        template=build_document(model.template, key_columns),
        stack=None if model.stack is None else _serialize_stack(model.stack),
        models=[(index, build_document(separate)) for index, separate in model.models.items()],
    )
    builtin_document: dict[str, Any] = msgspec.to_builtins(document)
    return builtin_document


def _serialize_stack(stack: ModelStack) -> StackEntry:
    covariance: CovarianceStackEntry | str
    if isinstance(stack.covariance, NoCovariance):
        covariance = stack.covariance.reason
    else:
        root = stack.covariance.root
        triangles = root[:, *np.triu_indices(root.shape[1])]
        center = stack.covariance.center
        covariance = CovarianceStackEntry(
            stack.covariance.kind, center.ravel().tolist(), triangles.ravel().tolist()
        )
    return StackEntry(
        **{name: getattr(stack, name).ravel().tolist() for name in _ARRAY_FIELDS},
        covariance=covariance,
        level_counts={name: counts.ravel().tolist() for name, counts in stack.level_counts.items()},
    )


def restore_grouped_model(raw_document: dict[str, Any]) -> GroupedModel:
    """Return the model that `raw_document` describes, or raise `InvalidFieldError`."""
    document = convert_entry(raw_document, GroupedDocument)
    template = _restore_nested_model(document.template, "template")
    key_count = len(document.row_counts)
    keys = _restore_keys(document, template.design)
    stack = None if document.stack is None else _restore_stack(document.stack, template.design)
    model = GroupedModel(
        keys=keys,
        template=template,
        row_counts=np.array(document.row_counts, np.intp),
        stack=stack,
        models={
            index: _restore_nested_model(entry, f"models[{position}][1]")
            for position, (index, entry) in enumerate(document.models)
        },
        errors=dict(document.errors),
        is_by_target=document.is_by_target,
        layouts=tuple(map(tuple, document.layouts)),
        notes=tuple(document.notes),
    )
    indices = [*(document.stack.key_indices if document.stack else ()), *model.models]
    if not indices or sorted([*indices, *model.errors]) != list(range(key_count)):
        requirement = _("indexed exactly once by `stack`, `models` and `errors`")
        raise _build_error("keys", requirement, indices)
    input_design = model.input_model.design
    checks.restore_layouts([list(layout) for layout in model.input_model.layouts], input_design)
    for position, separate in enumerate(model.models.values()):
        if not separate.design.required_columns.items() <= input_design.required_columns.items():
            requirement = _("based only on columns in `inputs`")
            raise _build_error(f"models[{position}][1]", requirement, [*separate.design.inputs])
    return model


def _restore_nested_model(entry: Any, field: str) -> LinearModel:
    """Return the model whose document is `entry`. An error names the `field` that holds it."""
    document = convert_entry(entry, dict[str, Any], field)
    try:
        return checks.restore_model(document)
    except InvalidFieldError as error:
        problem = error.args[0]
        raise InvalidFieldError(
            _("In `{field}`: {problem}", field=field, problem=problem)
        ) from None


def _restore_keys(document: GroupedDocument, design: Design) -> GroupKeys:
    """Return the keys of `document`, whose template has `design`."""
    columns = []
    for index, entry in enumerate(document.keys):
        field = f"keys[{index}]"
        checks.validate_length(entry.levels, len(document.row_counts), f"{field}.levels")
        is_text = isinstance(entry.levels[0], str) or document.is_by_target
        if is_text:
            levels = np.array(convert_entry(entry.levels, list[str], f"{field}.levels"), object)
        else:
            levels = checks.restore_numeric_levels(entry.levels, f"{field}.levels")
        column = GroupColumn(entry.name, entry.kind, entry.value_type, levels, entry.spellings)
        is_valid = design.inputs.get(entry.name, entry.kind) == entry.kind or document.is_by_target
        if not (is_valid and _has_valid_values(column)):
            raise _build_error(field, _("a value that the format defines"), entry.levels)
        columns.append(column)
    keys = GroupKeys(tuple(columns))
    checks.validate_unique(keys.names, "keys")
    checks.validate_unique(keys.values, "keys")
    return keys


def _has_valid_values(column: GroupColumn) -> bool:
    """Return whether the levels of `column` suit its kind, and convert to its value type."""
    levels, is_text = column.levels, column.levels.dtype.kind == "O"
    if column.kind != "text" and (is_text or column.spellings or column.value_type == "boolean"):
        return False
    if column.value_type == "date":
        return not is_text and bool(_MIN_DAYS <= levels.min() <= levels.max() <= _MAX_DAYS)
    try:
        column.to_series()
    except ValueError, TypeError, OverflowError:
        return False
    return True


def _restore_stack(entry: StackEntry, design: Design) -> ModelStack:
    """Return the stack of `entry`, whose arrays must have the shapes that `design` implies."""
    entry_count, term_count = len(entry.key_indices), len(design.terms)

    def restore_array(values: list[Any], field: str, dtype: type, *shape: int) -> NDArray[Any]:
        checks.validate_length(values, entry_count * prod(shape), f"stack.{field}")
        return np.array(values, dtype).reshape(entry_count, *shape)

    covariance: CovarianceStack | NoCovariance
    if isinstance(entry.covariance, str):
        covariance = checks.restore_reason(entry.covariance, "stack.covariance")
    else:
        size = term_count + 1
        center = restore_array(entry.covariance.center, "covariance.center", float, term_count)
        triangle_size = size * (size + 1) // 2
        triangles = restore_array(entry.covariance.root, "covariance.root", float, triangle_size)
        root = np.zeros((entry_count, size, size))
        if entry_count:
            root[:, *np.triu_indices(size)] = triangles
        covariance = CovarianceStack(kind=entry.covariance.kind, center=center, root=root)
    level_counts = {}
    for name, counts in entry.level_counts.items():
        checks.validate_choice(name, design.levels, "stack.level_counts")
        field = f"level_counts[{name!r}]"
        level_counts[name] = restore_array(counts, field, np.intp, len(design.levels[name]))

    input_count = len(design.numeric_inputs)
    dtypes_and_shapes: dict[str, tuple[Any, ...]] = {
        **dict.fromkeys(("key_indices", "row_counts", "parameter_counts"), (np.intp,)),
        **dict.fromkeys(("low", "high"), (float, input_count)),
        "parameters": (float, term_count + 1),
        "retained": (bool, term_count),
    }
    arrays = {
        name: restore_array(getattr(entry, name), name, *dtypes_and_shapes.get(name, (float,)))
        for name in _ARRAY_FIELDS
    }
    retained = arrays["retained"]
    power_indices = [i for indices in design.centered_powers.values() for i in indices.values()]
    has_undefined_terms = (retained > find_defined_terms(design, level_counts, entry_count)).any()
    if has_undefined_terms or not retained[:, power_indices].all():
        raise _build_error("stack.retained", _("a value that the format defines"), entry.retained)
    return ModelStack(**arrays, covariance=covariance, level_counts=level_counts)
