"""The classes that a pickle may hold. A record identifies its class by a tag: the class's name.

Moving a class only changes this table. Renaming a class or changing its fields changes the pickle
format: see "Stored objects" in docs/architecture.md.
"""

from dataclasses import fields, is_dataclass
from pkgutil import resolve_name
from typing import Any

_TAGS_BY_MODULE = {
    "api.history_check": ["HistoryCheck"],
    "api.model": ["EffectsByLevel"],
    "api.prediction": ["IntervalPrediction"],
    "api.detached": ["DetachedTable"],
    "dataset.problem": ["TableSolution"],
    "dataset.request": ["DesignSpec"],
    "dataset.row_counts": ["RowCounts", "ValueStatistics"],
    "dataset.row_filter": ["RowFilter"],
    "dataset.rows": ["StreamingDataset"],
    "dataset.scan": ["Scan"],
    "dataset.split": ["Split"],
    "descent.convergence": ["ConvergenceTest"],
    "descent.detached_objective": ["DetachedObjective"],
    "descent.loop": ["History"],
    "descent.objective": ["QuadraticObjective"],
    "descent.run": ["Descent"],
    "descent.update_rules": ["Hyperparameters"],
    "diagnostics": ["Assessment", "Diagnostics"],
    "diagnostics.finding": ["Finding"],
    "diagnostics.gradient_check": ["GradientCheck"],
    "diagnostics.residual_patterns": ["InfluentialRow"],
    "diagnostics.result": ["AssessedResult"],
    "fixed_effects.effects": ["FixedEffects"],
    "fixed_effects.within": ["Absorption", "LevelIndex", "WithinTransform"],
    "formula.design": ["Design"],
    "formula.response": ["Response"],
    "formula.terms": ["LinearRelation"],
    "formula.terms.category": ["CategorySpec", "LevelIndicator"],
    "formula.terms.cut": ["CutSpec", "IntervalIndicator"],
    "formula.terms.match": ["LevelComparison"],
    "formula.terms.power": ["Power"],
    "formula.terms.spline": ["SplineBasisFunction", "SplineSpec"],
    "grading.history": ["AlignedHistory", "HistoryComparison"],
    "inference.hypotheses": ["WaldTest"],
    "io.batch": ["Batch", "MatrixColumns"],
    "io.labels": ["IntegerLevels", "Labels"],
    "io.schema": ["Column", "Schema"],
    "linalg.column_statistics": ["ColumnStatistics"],
    "linalg.dense": ["DenseMatrix"],
    "linalg.gram": ["AffineBasis", "DiagonalGram", "GramStatistics", "SeparateBasisGram"],
    "linalg.least_squares": ["Dependency"],
    "linalg.linear_predictor": ["LinearPredictor"],
    "linalg.scaling": ["Scaling"],
    "linalg.sparse": ["SparseMatrix"],
    "losses.penalty": ["Penalty"],
    "model.covariance": ["CovarianceEstimate", "NoCovariance"],
    "model.grouped.grouped_model": ["GroupedModel"],
    "model.grouped.keys": ["GroupColumn", "GroupKeys"],
    "model.grouped.stack": ["CovarianceStack", "ModelStack"],
    "model.linear_model": ["FitStatistics", "LinearModel"],
    "model_selection.cross_validation": ["CrossValidation"],
    "model_selection.fold_assigners": ["GroupFoldAssigner", "TimeSeriesFoldAssigner"],
    "model_selection.metrics": ["LossScores", "ResidualStatistics", "Scores"],
    "model_selection.scoring": ["ScoringResult"],
    "options": ["FitOptions", "ReadOptions"],
    "solvers.linear_operator": ["Curvature"],
    "solvers.refinement": ["ExactPredictor"],
    "solvers.solution": ["LossMinimum", "PenaltyPath"],
}
MODULES_BY_TAG = {
    tag: f"slopewise.{module}" for module, tags in _TAGS_BY_MODULE.items() for tag in tags
}
_LOSS_PREFIX = "loss:"
"""A loss's tag is this prefix and its registered name, so a new loss needs no entry here."""

STORED_CACHED_PROPERTIES = {
    "AssessedResult": (
        *("cv", "table_notes", "assessment", "residual_statistics", "diagnostics"),
        *("marginal_effects", "smearing"),
    ),
    "Descent": ("excess", "steps_left", "suggested_rate"),
}
"""The cached properties that need the source rows. All others are recomputed after loading."""


def get_tag(cls: type[Any]) -> str | None:
    """Return the tag of `cls`, or None if it is not a stored type."""
    if MODULES_BY_TAG.get(cls.__name__) == cls.__module__:
        return cls.__name__
    if issubclass(cls, resolve_name("slopewise.losses.base:Loss")):
        return f"{_LOSS_PREFIX}{cls.name}"
    return None


def resolve_tag(tag: str) -> Any:
    """Import and return the class that `tag` identifies."""
    if tag.startswith(_LOSS_PREFIX):
        return resolve_name("slopewise.losses:LOSSES")[tag.removeprefix(_LOSS_PREFIX)]
    return resolve_name(f"{MODULES_BY_TAG[tag]}:{tag}")


def list_field_names(cls: type[Any]) -> list[str]:
    """Return the fields of a dataclass or named tuple, or else `stored_attributes`."""
    if is_dataclass(cls):
        return [field.name for field in fields(cls)]
    return list(getattr(cls, "_fields", None) or cls.stored_attributes)
