"""The coefficients of several models, aligned by term, for a table or a figure."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from slopewise.formula.design import Design
from slopewise.formula.level_order import sort_levels_naturally
from slopewise.formula.terms import get_term_factors
from slopewise.formula.terms.category import LevelIndicator
from slopewise.formula.terms.factor import Factor
from slopewise.inference.coefficients import (
    INTERCEPT_NAME,
    CoefficientEstimate,
    compute_coefficient_estimates,
)
from slopewise.model.linear_model import LinearModel

type FixedLevel = Literal["baseline", "left out"]
"""Why a level has no coefficient, so that the others are measured from it."""


class Family(NamedTuple):
    """Identifies the terms that differ only in their level of `column`."""

    column: str
    other_factor_names: frozenset[str]


@dataclass
class CoefficientRow:
    """One term, with its estimate in each model that has it."""

    name: str
    factors: tuple[Factor, ...]
    """Empty for the intercept."""
    family: Family | None
    cells: dict[int, CoefficientEstimate | FixedLevel]
    """By model index."""
    label: str = ""
    """The user's replacement for `name`."""
    factor_labels: Mapping[str, str] = field(default_factory=dict)
    """The user's replacement for each `Factor.spec_name`."""

    @property
    def level(self) -> str:
        """Its level of the family's column."""
        assert self.family is not None
        indicators = (factor for factor in self.factors if isinstance(factor, LevelIndicator))
        return next(factor.level for factor in indicators if factor.column == self.family.column)

    @property
    def is_estimated(self) -> bool:
        return not all(isinstance(cell, str) for cell in self.cells.values())


def align_coefficients(
    models: Sequence[LinearModel], confidence_level: float = 0.95
) -> list[CoefficientRow]:
    """Return a row for each distinct term of `models`, in order of appearance.

    The levels of a category are adjacent and in their natural order, with any that is fixed at
    zero. The intercept of a model with absorbed effects is omitted: it is only their average.
    """
    ranks = {
        name: {level: rank for rank, level in enumerate(levels)}
        for name, levels in _collect_levels(models).items()
    }
    level_counts = {name: len(level_ranks) for name, level_ranks in ranks.items()}
    groups: dict[Hashable, dict[Hashable, CoefficientRow]] = {(): {}}  # the intercept comes first
    for model_index, model in enumerate(models):
        for key, row in _iter_model_rows(model, model_index, confidence_level, level_counts):
            group = groups.setdefault(row.family or key, {})
            shared_row = group.setdefault(key, row)
            # g[T.a] is a contrast, so the row is g[a] if any model estimates the level itself.
            if row.is_estimated and (
                not shared_row.is_estimated or len(row.name) < len(shared_row.name)
            ):
                shared_row.name = row.name
            shared_row.cells |= row.cells

    rows = []
    for group in groups.values():
        rows += sorted(
            group.values(), key=lambda row: ranks[row.family.column][row.level] if row.family else 0
        )
    return rows


def drop_binary_baselines(rows: Sequence[CoefficientRow]) -> list[CoefficientRow]:
    """Return `rows` without the baselines of binary categories, which the other level implies."""
    family_sizes = Counter(row.family for row in rows)
    return [
        row
        for row in rows
        if family_sizes[row.family] != 2 or set(row.cells.values()) != {"baseline"}
    ]


def _collect_levels(models: Sequence[LinearModel]) -> dict[str, list[str]]:
    """Return the levels that each category has in any of `models`, in their natural order."""
    levels: dict[str, set[str]] = defaultdict(set)
    declared: dict[str, dict[str, None]] = defaultdict(dict)
    for design in (model.design for model in models):
        for name in design.categories:
            levels[name].update(design.levels[name])
            if (column := design.schema.columns.get(name)) and column.is_declared:
                declared[name] |= dict.fromkeys(column.levels)
    return {name: sort_levels_naturally(levels[name], list(declared[name])) for name in levels}


def _iter_model_rows(
    model: LinearModel, model_index: int, confidence_level: float, level_counts: Mapping[str, int]
) -> Iterator[tuple[Hashable, CoefficientRow]]:
    """Yield the rows of `model` alone, each with a key that is the same in every model."""
    design = model.design
    estimates = compute_coefficient_estimates(model, confidence_level, None)
    if design.intercept:
        intercept, *estimates = estimates
        if not design.absorbed:
            yield (), CoefficientRow(INTERCEPT_NAME, (), None, {model_index: intercept})

    rows_by_family = defaultdict(list)
    keys: set[Hashable] = set()
    for term, estimate in zip(design.terms, estimates, strict=True):
        factors = get_term_factors(term)
        family = _find_family(factors, level_counts)
        row = CoefficientRow(estimate.term, factors, family, {model_index: estimate})
        key: Hashable = (family, row.level) if family else frozenset(map(_identify_factor, factors))
        if key in keys:  # Two splines of one column have names that differ only by a prime.
            key = estimate.term
        keys.add(key)
        if family:
            rows_by_family[family].append(row)
        yield key, row
    for family, rows in rows_by_family.items():
        if row_at_zero := _build_fixed_row(design, family, rows, model_index):
            yield (family, row_at_zero.level), row_at_zero


def _identify_factor(factor: Factor) -> str:
    """Return the name of `factor`, without the mark that says whether it has a baseline."""
    if isinstance(factor, LevelIndicator):
        return factor._replace(has_baseline=False).name
    return factor.name


def _find_family(factors: Sequence[Factor], level_counts: Mapping[str, int]) -> Family | None:
    """Return the family along the category with the most levels, or None without a category."""
    indicators = [factor for factor in factors if isinstance(factor, LevelIndicator)]
    if not indicators:
        return None
    varying = max(indicators, key=lambda factor: (level_counts[factor.column], factor.column))
    other_factors = (factor for factor in factors if factor is not varying)
    return Family(varying.column, frozenset(map(_identify_factor, other_factors)))


def _build_fixed_row(
    design: Design, family: Family, rows: Sequence[CoefficientRow], model_index: int
) -> CoefficientRow | None:
    """Return the row of the level from which `rows` are measured, or None if there is none.

    That is the baseline of treatment coding. Where every level has a term, as in `C(t):treated`,
    it is the one level that the fit left out.
    """
    factors = rows[0].factors
    indicator = next(
        factor
        for factor in factors
        if isinstance(factor, LevelIndicator) and factor.column == family.column
    )
    levels = design.levels[family.column]
    absent_levels = set(levels).difference(row.level for row in rows)
    if indicator.has_baseline:
        absent_levels &= {levels[0]}
    if len(absent_levels) != 1:
        return None
    [level] = absent_levels
    fixed_indicator = LevelIndicator(family.column, level, has_baseline=False)
    factors = tuple(fixed_indicator if factor is indicator else factor for factor in factors)
    reason: FixedLevel = "baseline" if level == levels[0] else "left out"
    name = ":".join(factor.name for factor in factors)
    return CoefficientRow(name, factors, family, {model_index: reason})
