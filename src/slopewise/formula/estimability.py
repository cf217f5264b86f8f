"""Estimability: which combinations of levels the training rows determine.

A prediction is estimable only if its row satisfies every linear relation that all training rows
satisfy. Otherwise it would depend on which term was dropped, or on which level is the baseline.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from slopewise.formula.design import Design
from slopewise.formula.terms import LinearRelation, count_indicator_factors, get_term_factors
from slopewise.formula.terms.category import LevelIndicator
from slopewise.formula.terms.factor import UNSEEN_CODE
from slopewise.io.batch import Batch
from slopewise.linalg.arrays import BoolArray, IndexArray
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.least_squares import Dependency, solve_by_cholesky, solve_by_qr

RELATION_TOLERANCE = 1e-5  # Large enough for a relation among float32 columns.


def compute_estimable_mask(design: Design, batch: Batch) -> BoolArray:
    """Return the mask of the rows of `batch` that have no unseen level and violate no relation."""
    estimable_mask = np.ones(len(batch), bool)
    for column in design.categories:
        estimable_mask &= design.encode_levels(batch, column) != UNSEEN_CODE
    for _relation_design, violation_mask in iter_violated_relations(design, batch):
        estimable_mask &= ~violation_mask
    return estimable_mask


def iter_violated_relations(design: Design, batch: Batch) -> Iterator[tuple[Design, BoolArray]]:
    """Yield the design of each relation that rows of `batch` violate, and those rows' mask."""
    for relation, relation_design in zip(design.relations, design.relation_designs, strict=True):
        if not relation_design.inputs.keys() <= {*batch.numbers, *batch.labels}:
            continue
        weights = dict(relation.weighted_terms) | {relation.term: -1.0}
        residual = np.full(len(batch), relation.constant)
        magnitude = 1.0
        terms = relation_design.terms
        for term, values in zip(terms, relation_design.iter_term_values(batch, terms), strict=True):
            contribution = weights[term] * values
            residual = residual + contribution
            magnitude = magnitude + abs(contribution)
        violation_mask = np.abs(residual) > RELATION_TOLERANCE * magnitude
        for column in relation_design.levels:  # Missing and unseen levels are handled separately.
            violation_mask &= relation_design.encode_levels(batch, column) >= 0
        if violation_mask.any():
            yield relation_design, violation_mask


def build_identified_design(
    full_design: Design,
    retained: IndexArray,
    dependencies: Iterable[Dependency],
    full_gram: GramStatistics,
) -> Design:
    """Return the design of the `retained` terms, with the dependencies that involve a level."""
    design = full_design.select_terms(retained)
    terms = full_design.terms
    if full_design.is_identity or len(retained) == len(terms):
        return design
    level_dependencies = [
        dependency
        for dependency in _add_constant_dependencies(len(terms), retained, dependencies, full_gram)
        if any(count_indicator_factors(terms[index]) for index in _get_term_indices(dependency))
    ]
    return _attach_relations(design, full_design, level_dependencies)


def find_indicator_term_indices(design: Design) -> IndexArray:
    """Return the indices of the terms whose factors are all indicators."""
    if design.is_identity:
        return np.zeros(0, np.intp)
    return np.flatnonzero(
        [count_indicator_factors(term) == len(get_term_factors(term)) for term in design.terms]
    )


def find_baseline_term_indices(design: Design, columns: Iterable[str]) -> tuple[int, ...]:
    """Return the indices of the terms that indicate the baseline level of any of `columns`.

    A baseline has terms only where the formula lacks their margin, as in `C(t):treated`.
    """
    indicators = {
        LevelIndicator(column, level, has_baseline=False)
        for column in columns
        for level in design.levels.get(column, ())[:1]
    }
    terms = design.terms if indicators else ()
    return tuple(
        index for index, term in enumerate(terms) if indicators.intersection(get_term_factors(term))
    )


def build_design_with_empty_cells(
    full_design: Design, retained: IndexArray, full_gram: GramStatistics
) -> Design:
    """Return the design of the `retained` terms, with a relation for each empty interaction cell.

    This is for a fit that keeps dependent terms, and is made unique by a penalty or minimum norm.
    """
    design = full_design.select_terms(retained)
    term_indices = find_indicator_term_indices(full_design).tolist()
    is_interaction = [
        count_indicator_factors(full_design.terms[index]) > 1 for index in term_indices
    ]
    if not any(is_interaction):
        return design
    gram, intercept = full_gram.select_features(np.array(term_indices)), full_design.intercept
    solution = solve_by_cholesky(gram, intercept) or solve_by_qr(gram, intercept)
    dependencies = _add_constant_dependencies(
        len(term_indices), solution.retained, solution.dependencies, gram
    )
    empty_cells = []
    for index, constant, coefficients in dependencies:
        if is_interaction[index]:
            reindexed = {term_indices[other]: value for other, value in coefficients.items()}
            empty_cells.append(Dependency(term_indices[index], constant, reindexed))
    return _attach_relations(design, full_design, empty_cells)


def _add_constant_dependencies(
    term_count: int, retained: IndexArray, dependencies: Iterable[Dependency], gram: GramStatistics
) -> list[Dependency]:
    """Return a dependency for each term not `retained`. One not in `dependencies` is a constant."""
    by_term = {dependency.term: dependency for dependency in dependencies}
    dropped = sorted(set(range(term_count)) - set(retained.tolist()))
    return [
        by_term.get(index) or Dependency(index, float(gram.low[index]), {}) for index in dropped
    ]


def _get_term_indices(dependency: Dependency) -> list[int]:
    return [dependency.term, *dependency.coefficients]


def _attach_relations(
    design: Design, full_design: Design, dependencies: Sequence[Dependency]
) -> Design:
    """Return `design` with the `dependencies` among the terms of `full_design` as its relations."""
    if not dependencies:
        return design
    terms = full_design.terms
    relations = []
    involved_indices = []
    for dependency in dependencies:
        coefficients = dependency.coefficients.items()
        weighted_terms = tuple((terms[index], value) for index, value in coefficients)
        relations.append(
            LinearRelation(terms[dependency.term], dependency.constant, weighted_terms)
        )
        involved_indices += _get_term_indices(dependency)
    relation_design = replace(full_design, offset=None).select_terms(np.unique(involved_indices))
    return replace(design, relations=tuple(relations), relation_design=relation_design)
