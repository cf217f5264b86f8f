"""The migration of unversioned pickles, which name the internal classes of commit 6f9eae7.

`pickle` imports each class by its old module and name. Here each such name resolves to the current
class if the stored data still fit it, or else to a subclass that converts its state on loading.
Objects are loaded children first, so a converter sees current objects in its fields.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import numpy as np

from slopewise.api.estimator_state import TargetState
from slopewise.fixed_effects.within import LevelIndex
from slopewise.io.labels import compute_level_keys
from slopewise.linalg.arrays import IndexArray
from slopewise.linalg.column_statistics import ColumnStatistics
from slopewise.linalg.gram import DiagonalGram
from slopewise.linalg.storage import wrap_array
from slopewise.model.covariance import NoCovariance
from slopewise.pickling import STATE_KEY
from slopewise.pickling.codec import TreeConverter, set_attributes
from slopewise.pickling.stored_types import (
    STORED_CACHED_PROPERTIES,
    list_field_names,
    resolve_tag,
)

type State = dict[str, Any]

_TAGS_BY_OLD_NAME = {
    "api.teaching": {"HistoryCheck": "HistoryCheck"},
    "assessment": {"Assessment": "Assessment", "Diagnostics": "Diagnostics"},
    "assessment.finding": {"Finding": "Finding"},
    "assessment.gradient_check": {"GradientCheck": "GradientCheck"},
    "checking.history": {"Agreement": "HistoryComparison", "Series": "AlignedHistory"},
    "descent.objective": {"Quadratic": "QuadraticObjective"},
    "descent.rules": {"Tuning": "Hyperparameters"},
    "design.absorbed": {
        "Absorption": "Absorption",
        "LevelIndex": "LevelIndex",
        "Within": "WithinTransform",
    },
    "design.coding": {"Coding": "BlockEncoding"},
    "design.design": {"Design": "Design"},
    "design.request": {"Request": "DesignSpec"},
    "design.response": {"Response": "Response"},
    "design.row_counts": {"RowCounts": "RowCounts", "Values": "ValueStatistics"},
    "design.rows": {"RowFilter": "RowFilter", "Rows": "StreamingDataset"},
    "design.scan": {"Scan": "Scan"},
    "design.split": {"Split": "Split"},
    "design.terms": {"Relation": "LinearRelation"},
    "design.terms.category": {"Category": "CategorySpec", "Level": "LevelIndicator"},
    "design.terms.cut": {"Cut": "CutSpec", "Interval": "IntervalIndicator"},
    "design.terms.match": {"Match": "LevelComparison"},
    "design.terms.power": {"Power": "Power"},
    "design.terms.spline": {"Basis": "SplineBasisFunction", "Spline": "SplineSpec"},
    "detached": {"_Absent": "DetachedTable", "_Measured": "DetachedObjective"},
    "estimator": {"LinearRegression": "LinearRegression"},
    "evaluation.cross_validation": {"CrossValidation": "CrossValidation"},
    "evaluation.folds": {"ByGroup": "GroupFoldAssigner", "ByTime": "TimeSeriesFoldAssigner"},
    "evaluation.new_rows": {"Scored": "ScoringResult"},
    "evaluation.scores": {
        "Errors": "ResidualStatistics",
        "LossScores": "LossScores",
        "Scores": "Scores",
    },
    "inference.diagnostics": {"Row": "InfluentialRow"},
    "losses.huber": {"Huber": "loss:huber"},
    "losses.quantile": {"Quantile": "loss:quantile"},
    "losses.squared": {"Squared": "loss:squared"},
    "model.effects": {"Effects": "FixedEffects"},
    "model.hypotheses": {"WaldTest": "WaldTest"},
    "model.model": {
        "LinearModel": "LinearModel",
        "Quality": "FitStatistics",
        "Uncertainty": "CovarianceEstimate",
    },
    "moments.columns": {"ColumnStats": "ColumnStatistics"},
    "moments.least_squares": {"Dependency": "Dependency"},
    "moments.line": {"Line": "LinearPredictor"},
    "moments.scaling": {"Scaling": "Scaling"},
    "moments.summary": {
        "Axes": "AffineBasis",
        "Standalone": "SeparateBasisGram",
        "Summary": "GramStatistics",
    },
    "options": {"Options": "FitOptions", "Reading": "ReadOptions"},
    "result": {"Result": "AssessedResult"},
    "solvers.operator": {"Curvature": "Curvature"},
    "solvers.refinement": {"ExactLine": "ExactPredictor"},
    "solvers.solution": {"Minimum": "LossMinimum"},
    "tables.batch": {"Batch": "Batch", "Labels": "Labels", "MatrixColumns": "MatrixColumns"},
    "tables.schema": {"Column": "Column", "Schema": "Schema"},
}
"""By old module and class name, the tag of the current class."""

_SURVIVING_MODULES = (
    *("descent.objective", "losses.huber", "losses.quantile", "losses.squared"),
    *("options", "solvers.refinement", "solvers.solution"),
)
"""These still exist, so the import hook is not asked for them."""

_UNTAGGED_CLASSES = {
    "BlockEncoding": "slopewise.formula.categorical_encoding:BlockEncoding",
    "Fit": "slopewise.api.results:Fit",
    "LinearRegression": "slopewise.api.estimator:LinearRegression",
    "Model": "slopewise.api.model:Model",
}

_RENAMED_ATTRIBUTES = {
    "AssessedResult": {
        "line": "predictor",
        "asked_descent": "requested_descent",
        "scored": "test_result",
        "errors": "residual_statistics",
    },
    "Batch": {"places": "row_numbers", "cells": "source_frame", "unread": "unparsed_mask"},
    "Descent": {
        "tuning": "hyperparameters",
        "test": "convergence_test",
        "rate_falls": "has_rate_decay",
        "reduces_variance": "is_variance_reduced",
        "within_epochs": "checkpoints",
    },
    "Design": {
        "level_rows": "level_row_counts",
        "fills": "imputed_values",
        "related": "relation_design",
    },
    "DetachedObjective": {"floor": "min_loss", "intercept": "has_intercept"},
    "DetachedTable": {"typed": "path_arguments", "reading": "read_description"},
    "FixedEffects": {"factor": "level_index"},
    "GramStatistics": {"axes": "basis"},
    "GroupFoldAssigner": {"keys": "group_keys", "folds": "group_folds"},
    "HistoryCheck": {"_found": "_comparison"},
    "LinearModel": {"quality": "statistics", "uncertainty": "covariance_estimate"},
    "SeparateBasisGram": {"axes": "basis"},
    "QuadraticObjective": {
        "floor": "min_loss",
        "intercept": "has_intercept",
        "linear": "linear_term",
    },
    "ResidualStatistics": {
        "target": "target_stats",
        "squares": "squared_error_sum",
        "sizes": "absolute_error_sum",
        "fitted_squares": "fitted_scale_rss",
        "own": "loss_score_sums",
    },
    "RowCounts": {
        "gaps": "missing_counts",
        "first_gaps": "first_missing_rows",
        "read": "read_count",
        "training": "training_count",
        "usable": "usable_counts",
        "dropped": "dropped_rows",
        "unread": "unparsed_count",
        "undefined": "undefined_counts",
        "log_weights": "log_weight_sum",
        "first_negative_weight": "first_negative_weight_row",
        "weightless": "zero_weight_count",
        "watched": "screened_values",
    },
    "RowFilter": {
        "wanted": "column_types",
        "required": "required_columns",
        "weights": "weight_column",
        "beside": "group_columns",
        "starts": "partition_starts",
    },
    "Scan": {
        "request": "design_spec",
        "rows": "dataset",
        "left_out": "excluded_columns",
        "measured": "folds",
    },
    "TableSolution": {
        "rows": "dataset",
        "summary": "gram",
        "whole_summary": "full_gram",
        "root": "inverse_factor",
    },
    "TimeSeriesFoldAssigner": {"starts": "fold_start_times"},
    "WithinTransform": {"factors": "level_indices", "parts": "effects"},
}
"""By tag. Named tuples are stored by position, so their renamed fields need no entry."""


def _convert_history_check(state: State) -> None:
    state["_result"] = state["_fit"]._result
    state["_input_paths"] = state["_fit"]._input_paths


def _rekey_levels(level_index: LevelIndex) -> tuple[LevelIndex, IndexArray]:
    """Sort `level_index` by its current keys. Also return the new order of its effects.

    An integer that was stored as text had another key. The last effect is that of unseen levels.
    """
    labels, _keys, null_vector = level_index
    keys = compute_level_keys(labels)
    order = keys.argsort()
    null_vector = None if null_vector is None else null_vector[order]
    return LevelIndex(labels[order], keys[order], null_vector), np.append(order, len(order))


def _convert_fixed_effects(state: State) -> None:
    state["level_index"], order = _rekey_levels(state["level_index"])
    state["values"] = state["values"][order]


def _convert_within_transform(state: State) -> None:
    rekeyed = {name: _rekey_levels(index) for name, index in state["level_indices"].items()}
    orders = [order for _index, order in rekeyed.values()]
    state["level_indices"] = {name: index for name, (index, _order) in rekeyed.items()}
    state["effects"] = [
        effects[:, order] for effects, order in zip(state["effects"], orders, strict=True)
    ]
    if masks := state["singletons"]:
        state["singletons"] = [
            mask[order[: len(mask)]] for mask, order in zip(masks, orders, strict=True)
        ]


def _convert_linear_model(state: State) -> None:
    if isinstance(reason := state["covariance_estimate"], str):
        state["covariance_estimate"] = NoCovariance(reason)


def _convert_matrix_columns(state: State) -> None:
    state["matrix"] = wrap_array(state["matrix"])


def _convert_scan(state: State) -> None:
    if isinstance(stats := state["folds"], ColumnStatistics):
        state["folds"] = {0: DiagonalGram(stats)}


def _convert_result(state: State) -> None:
    """Convert the solution too. Its class kept its name, so it was loaded with its old fields."""
    scan, state["spanned_formulas"] = state["scan"], ()
    solution = _rename_attributes("TableSolution", vars(state["solution"]))
    design = solution["dataset"].design
    term_indices = {term: index for index, term in enumerate(scan.dataset.design.terms)}
    clusters = scan.design_spec.covariance_columns  # `cluster` was one comma-joined string.
    solution["options"] = replace(solution["options"], cluster=clusters)
    solution["intercept"], solution["is_singular"] = design.intercept, False
    solution["retained"] = np.array([term_indices[term] for term in design.terms], np.intp)
    solution["gram"] = solution["gram"] or DiagonalGram(solution["stats"])
    solution["full_gram"] = solution["full_gram"] or scan.gram
    cls = resolve_tag("TableSolution")
    state["solution"] = cls(**{name: solution[name] for name in list_field_names(cls)})


_CONVERTERS: Mapping[str, Callable[[State], None]] = {
    "AssessedResult": _convert_result,
    "FixedEffects": _convert_fixed_effects,
    "WithinTransform": _convert_within_transform,
    "HistoryCheck": _convert_history_check,
    "LinearModel": _convert_linear_model,
    "MatrixColumns": _convert_matrix_columns,
    "Scan": _convert_scan,
}
"""By tag, the changes beyond renaming. Each edits the renamed state in place."""


class _NamedTupleCompleter(TreeConverter):
    """Adds the defaults of appended fields, since protocols 0 and 1 bypass the constructor."""

    def _convert_object(self, value: Any) -> Any:
        is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
        return type(value)(*map(self.convert, value)) if is_named_tuple else value


def _rename_attributes(tag: str, state: Mapping[str, Any]) -> State:
    renames = _RENAMED_ATTRIBUTES.get(tag, {})
    return {renames.get(name, name): value for name, value in state.items()}


def _migrate_state(tag: str, state: Any) -> State:
    """Return the current attributes for the old `state` of the class `tag`, less stale caches."""
    cls = resolve_tag(tag)
    if isinstance(state, list):  # a frozen dataclass with slots stores its values in order
        defaults = {field.name: field.default for field in fields(cls)}
        state = defaults | dict(zip(defaults, state, strict=False))  # Later fields were appended.
    elif isinstance(state, tuple):  # any other class with slots stores (None, values)
        state = state[1]
    state = _NamedTupleCompleter().convert(_rename_attributes(tag, state))
    if convert := _CONVERTERS.get(tag):
        convert(state)
    if is_dataclass(cls):  # A field that was added later has a default.
        defaults = {field.name: field.default for field in fields(cls)}
        state = {name: value for name, value in defaults.items() if value is not MISSING} | state
    cached_names = (name for name in STORED_CACHED_PROPERTIES.get(tag, ()) if name in state)
    if is_dataclass(cls):  # A field that was added later has a default.
        state = {f.name: f.default for f in fields(cls) if f.default is not MISSING} | state
    return {name: state[name] for name in (*list_field_names(cls), *cached_names)}


def _migrate_model_state(state: State) -> State:
    """Migrate a `Model`, or a `Fit`, which was rebuilt by its constructor and has only `_lang`."""
    return {"_input_paths" if name == "_inputs" else name: value for name, value in state.items()}


def _migrate_estimator_state(state: State) -> State:
    """Migrate the estimator. Its fitted attributes are those of a pickle without models."""
    state = dict(state)
    state["fit_intercept"] = not state.pop("no_intercept")
    if "_summaries" in state:
        state["_is_multi_output"] = state.pop("_is_multiple")
        state["_loss_histories"] = state.pop("_losses")
        state["_states"] = list(map(TargetState, state.pop("_summaries")))
        state.pop("_fits", None)
    return state


_PUBLIC_CLASS_MIGRATIONS: Mapping[str, Callable[[State], State]] = {
    "Descent": partial(_migrate_state, "Descent"),
    "Fit": _migrate_model_state,
    "LinearRegression": _migrate_estimator_state,
    "Model": _migrate_model_state,
}
"""These classes are loaded as themselves, since `pickle` may find them before this module runs."""


def _intercept_old_states(cls: Any, migrate: Callable[[State], State]) -> None:
    """Make `cls.__setstate__` pass each state that has no version through `migrate`."""
    set_current_state = getattr(cls, "__setstate__", set_attributes)

    def set_state(self: object, state: State) -> None:
        if STATE_KEY in state:
            set_current_state(self, state)
        else:
            set_attributes(self, migrate(state))

    cls.__setstate__ = set_state


@cache
def _resolve_old_class(tag: str) -> Any:
    """Return the class to load in place of the old class that corresponds to `tag`."""
    cls = resolve_name(_UNTAGGED_CLASSES[tag]) if tag in _UNTAGGED_CLASSES else resolve_tag(tag)
    if issubclass(cls, tuple):
        return cls
    if tag in _PUBLIC_CLASS_MIGRATIONS:
        _intercept_old_states(cls, _PUBLIC_CLASS_MIGRATIONS[tag])
        return cls

    def set_state(self: object, state: Any) -> None:
        set_attributes(self, {"__class__": cls, **_migrate_state(tag, state)})

    return type(cls)(cls.__name__, (cls,), {"__slots__": (), "__setstate__": set_state})


def _add_old_classes(module: ModuleType) -> None:
    """Define in `module` the classes that unversioned pickles import from it."""
    old_classes = _TAGS_BY_OLD_NAME.get(module.__name__.removeprefix("slopewise."), {})
    for old_name, tag in old_classes.items():
        setattr(module, old_name, _resolve_old_class(tag))


@cache
def _prepare_surviving_names() -> None:
    """Prepare the modules and classes that kept their names. This runs once."""
    for name in _SURVIVING_MODULES:
        _add_old_classes(import_module(f"slopewise.{name}"))
    for tag in "Descent", "Fit", "Model":
        _resolve_old_class(tag)


class _OldModuleLoader:
    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        _prepare_surviving_names()
        if "slopewise.api.estimator" in sys.modules:  # the pickle may hold a user's subclass
            _resolve_old_class("LinearRegression")
        _add_old_classes(module)


def find_module_spec(name: str) -> ModuleSpec | None:
    """Return the spec of a stand-in for the module `name`, if old pickles may import it."""
    prefix = f"{name.removeprefix('slopewise.')}."
    if not any(f"{old_name}.".startswith(prefix) for old_name in _TAGS_BY_OLD_NAME):
        return None
    loader: Any = _OldModuleLoader
    return ModuleSpec(name, loader, is_package=True)
