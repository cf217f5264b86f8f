"""Comparison of models fitted to the same rows, by AIC and by nested F tests."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from slopewise.formula.design import Design
from slopewise.formula.terms import get_term_factors
from slopewise.formula.terms.power import Power
from slopewise.inference.coefficients import convert_wald_to_f_test
from slopewise.model.linear_model import LinearModel


class NestedTest(NamedTuple):
    """The F test of a model against a smaller model that is nested in it."""

    against: int
    """The index of the smaller model."""
    df: int
    f_statistic: float
    p_value: float


def get_comparable_aics(models: Sequence[LinearModel]) -> list[float | None]:
    """Return each model's AIC, or None if it has no likelihood or the target scales differ."""
    has_common_scale = len({(model.design.transform, model.design.shift) for model in models}) == 1
    return [
        model.statistics.aic if has_common_scale and model.has_likelihood else None
        for model in models
    ]


def needs_span_check(model: LinearModel, other: LinearModel) -> bool:
    """Return whether only the rows can show if `other` is a restriction of `model` to test."""
    return _can_test_against(model, other) and not _has_all_terms(model.design, other.design)


def compute_nested_f_test(
    model: LinearModel, candidates: Sequence[LinearModel], spanned_indices: Collection[int]
) -> NestedTest | None:
    """Test `model` against the largest of `candidates` that is nested in it, if there is one.

    `spanned_indices` are the candidates that `needs_span_check` selected, and that passed it.
    """
    statistics = model.statistics
    nested_models = [
        (statistics.parameter_count - other.statistics.parameter_count, other.statistics.rss, index)
        for index, other in enumerate(candidates)
        if _can_test_against(model, other)
        and (index in spanned_indices or _has_all_terms(model.design, other.design))
    ]
    if not nested_models:
        return None
    restriction_count, nested_rss, nested_index = min(nested_models)
    wald_statistic = (nested_rss - statistics.rss) / statistics.residual_sd**2
    test = convert_wald_to_f_test(wald_statistic, restriction_count, statistics.degrees_of_freedom)
    return NestedTest(nested_index, restriction_count, *test)


def _can_test_against(model: LinearModel, other: LinearModel) -> bool:
    """Return whether an F test is valid, provided that `model` spans the columns of `other`."""
    statistics, other_statistics = model.statistics, other.statistics
    return (
        getattr(model.covariance_estimate, "kind", None) == "classical"
        and not statistics.is_exact
        and other.design.response_name == model.design.response_name
        and other_statistics.row_count == statistics.row_count
        and other_statistics.parameter_count < statistics.parameter_count
        and other_statistics.rss >= (1 - 1e-7) * statistics.rss
    )


def _has_all_terms(design: Design, other: Design) -> bool:
    """Return whether each column of `other` is one of `design`, which proves nesting at no cost."""
    return _build_canonical_term_set(other) <= _build_canonical_term_set(design)


def _build_canonical_term_set(design: Design) -> set[frozenset[object]]:
    """Return each term as a set of factors, ignoring their order and the centers of powers.

    The intercept is the empty set, and an absorbed column is the set of its name.
    """
    terms: set[frozenset[object]] = {frozenset([name]) for name in design.absorbed}
    if design.intercept:
        terms.add(frozenset())
    for term in design.terms:
        uncentered_factors = (
            factor._replace(center=0.0) if isinstance(factor, Power) else factor
            for factor in get_term_factors(term)
        )
        terms.add(frozenset(uncentered_factors))
    return terms
