"""A check for target leakage: features computed from the target, or the target from them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Outcome, Remedy, Unchecked, build_finding
from slopewise.diagnostics.leak_direction import find_derived_column
from slopewise.diagnostics.sample_regression import select_by_rank
from slopewise.formula.terms import iter_term_columns
from slopewise.i18n import N_, _
from slopewise.linalg.arrays import as_dense
from slopewise.linalg.dataset import Block
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.gram import GramStatistics
from slopewise.linalg.least_squares import solve_least_squares
from slopewise.text import format_list, join_sentences

_TEMPLATE_BY_CODE = {
    "leak_copy": N_("{target} is a copy of {names}, so the target leaks."),
    "leak_exact": N_(
        "R² is 1 only because {target} is computed from {names}, so the target leaks."
    ),
    "leak_sum": N_("{target} is computed from {names}, but for rounding, so the target leaks."),
    "leak_product": N_(
        "{target} is a product or ratio of {names}, but for rounding, so the target leaks."
    ),
    "leak_monotonic": N_(
        "{names} puts the rows in just the order that {target} does, so it may leak it."
    ),
    "leak_single_feature": N_("{names} alone explains over 99.9% of {target}, so it may leak it."),
}
_MAX_ROWS = 400
_MAX_COLUMNS = 200
_MIN_ROWS = 20
_MAX_EXCLUDED_COLUMNS = 10


class _Leak(NamedTuple):
    """A relation between the target and some columns that suggests leakage."""

    code: str
    """A key of `_TEMPLATE_BY_CODE`."""
    column_names: list[str]
    """The columns in the relation, the most significant first."""


def check_target_leakage(context: AssessmentContext) -> Iterator[Outcome]:
    """Yield a `leak` finding for the first leak, with a remedy that also covers further ones."""
    solution = context.result.solution
    if not solution.stats.target.sd:
        return
    leak = _find_leak(context, set())
    if not leak:
        if solution.is_wide or solution.stats.count < len(context.design.terms) + 3:
            yield Unchecked("leak")
        return
    inputs = context.result.scan.dataset.design.inputs
    index_by_name = {name: index for index, name in enumerate(inputs)}
    names = sorted(leak.column_names, key=lambda name: index_by_name.get(name, 0))
    target = context.design.target
    text = _(
        _TEMPLATE_BY_CODE[leak.code], code=leak.code, target=target, names=format_list(names, 8)
    )
    if derived_name := _find_derived_feature(context, leak):
        explanation = _(
            "{derived_name} seems to have been computed from {target}.",
            derived_name=derived_name,
            target=target,
        )
        text = join_sentences([text, explanation])
    yield build_finding("leak", "bad", text, _suggest_exclusion(context, leak))


def _find_derived_feature(context: AssessmentContext, leak: _Leak) -> str | None:
    """Return the one of several columns in `leak` that was computed from the target, if known."""
    numbers, target = context.result.scan.sample.numbers, context.design.target
    names = [*leak.column_names, target]
    if len(names) < 3 or not all(name in numbers for name in names):
        return None
    name = find_derived_column({name: numbers[name] for name in names}, target)
    return None if name == target else name


def _list_leaking_columns(
    context: AssessmentContext, first_leak: _Leak, *, is_thorough: bool
) -> list[str]:
    """Return the columns to exclude for `first_leak`, and for any leaks that it masks.

    Excluding any column of a relation hides it, so where the derived one is unknown, all are
    listed if `is_thorough`, and otherwise the most significant.
    """
    excluded_names: list[str] = []
    leak: _Leak | None = first_leak
    while leak and len(excluded_names) < _MAX_EXCLUDED_COLUMNS:
        main_name, *other_names = leak.column_names
        if derived_name := _find_derived_feature(context, leak):
            excluded_names.append(derived_name)
        else:
            excluded_names.append(main_name)
            excluded_names += [
                name
                for name in other_names
                if is_thorough or _is_collinear_with_target(context, name)
            ]
        leak = _find_leak(context, set(excluded_names))
    return excluded_names


def _suggest_exclusion(context: AssessmentContext, first_leak: _Leak) -> Remedy:
    """Return the advice to exclude the leaking columns, which keeps a feature if it can."""
    inputs = context.result.scan.dataset.design.inputs
    for is_thorough in (True, False):
        excluded_names = _list_leaking_columns(context, first_leak, is_thorough=is_thorough)
        if features := tuple(name for name in inputs if name not in excluded_names):
            break
    if not features:
        return Remedy(_("Fit it on columns that are known beforehand.", code="add_features"))
    listed_names = format_list(excluded_names, _MAX_EXCLUDED_COLUMNS)
    if context.options.formula:
        advice = _(
            "Take {excluded_names} out of the formula.",
            code="remove_from_formula",
            excluded_names=listed_names,
        )
        return Remedy(advice)
    advice = _(
        "Choose the features with -x, leaving out {excluded_names}.",
        code="select_features",
        excluded_names=listed_names,
    )
    return Remedy(advice, {"features": features})


def _find_leak(context: AssessmentContext, excluded_names: set[str]) -> _Leak | None:
    """Return a leak through the columns that are not in `excluded_names`, if there is one."""
    linear_leak = _find_linear_leak(context, excluded_names)
    return linear_leak or _find_nonlinear_leak(context, excluded_names)


def _find_linear_leak(context: AssessmentContext, excluded_names: set[str]) -> _Leak | None:
    """Search the Gram statistics of all rows for terms whose linear combination is the target."""
    reference = context.reference
    if reference is None or (not excluded_names and reference.statistics.r2 < 0.999):
        return None
    gram = reference.solution.full_gram
    assert isinstance(gram, GramStatistics)  # a wide table has no reference fit
    design = context.result.scan.dataset.design
    searched_indices = [
        index
        for index, term in enumerate(design.terms)
        if excluded_names.isdisjoint(iter_term_columns(term))
    ]
    gram = replace(gram, count=gram.count - (reference.statistics.absorbed_count or 0))
    code, indices = _detect_linear_relation(
        gram.select_features(np.array(searched_indices, int)),
        tolerance=1e-4,
        has_other_columns=len(design.inputs) > 1,
    )
    terms = [design.terms[searched_indices[index]] for index in indices]
    names = list(dict.fromkeys(name for term in terms for name in iter_term_columns(term)))
    if code == "leak_copy" and (design.transform or not isinstance(terms[0], str)):
        code = "leak_exact"  # only the transformed values are equal, and not the columns
    return _Leak(code, names) if code and names else None


def _detect_linear_relation(
    gram: GramStatistics, *, tolerance: float, has_other_columns: bool, is_logarithmic: bool = False
) -> tuple[str | None, list[int]]:
    """Return the code of an implausibly exact linear relation in `gram`, and its terms' indices.

    A sum may leave the fraction `tolerance` of the variance unexplained. A single feature that
    explains the target counts only if `has_other_columns`. If `is_logarithmic`, the relation may
    have a factor that is a power of ten. Return `(None, [])` for no relation.
    """
    column_count = len(gram.low)
    if gram.count < column_count + 2 or column_count < 2:
        return None, []
    fit = solve_least_squares(gram, True)
    products = gram.compute_cross_products(True)
    retained = fit.retained
    if fit.inverse_factor is None or not len(retained) or fit.rss > 1e-3 * products.yy:
        return None, []

    unexplained_fraction = max(fit.rss / products.yy, 1e-14)
    residual_sd = (unexplained_fraction * products.yy / (gram.count - len(retained) - 1)) ** 0.5
    slopes = fit.predictor.slopes[retained]
    standard_errors = residual_sd * np.linalg.norm(fit.inverse_factor, axis=1)
    is_significant = np.abs(slopes) > 10 * standard_errors
    by_significance = np.argsort(-np.abs(slopes) / standard_errors)
    term_indices = [int(retained[index]) for index in by_significance if is_significant[index]]

    # A sum, a difference or a mean has no intercept, and slopes of magnitude 1 or 1/k.
    magnitudes = np.abs(slopes[is_significant])
    slope_tolerances = 5 * standard_errors[is_significant] + 1e-4
    has_unit_slopes = any(
        (np.abs(magnitudes - expected) < slope_tolerances).all()
        for expected in (1, 1 / max(len(term_indices), 1))
    )
    absolute_means = np.abs(gram.stats.mean[retained])
    intercept_tolerance = 0.02 * gram.stats.target.sd + 5 * standard_errors @ absolute_means
    intercept = fit.predictor.intercept
    if is_logarithmic:
        intercept = math.remainder(intercept, math.log(10))
    is_plain_sum = has_unit_slopes and abs(intercept) < intercept_tolerance

    if unexplained_fraction <= 1e-13 and (is_plain_sum or len(term_indices) < len(retained)):
        is_copy = is_plain_sum and len(term_indices) == 1 and slopes[is_significant][0] > 0
        return "leak_copy" if is_copy else "leak_exact", term_indices
    if unexplained_fraction < tolerance and is_plain_sum and len(term_indices) > 1:
        return "leak_sum", term_indices

    # One feature explains nearly everything, and the others add little more than chance would.
    single_r2 = products.xy[retained] ** 2 / products.xx.diagonal()[retained] / products.yy
    remainder = 1 - single_r2.max()
    chance_fraction = 2 * len(slopes) / gram.count
    are_others_irrelevant = remainder - unexplained_fraction < remainder * (0.1 + chance_fraction)
    if has_other_columns and remainder < 1e-3 and are_others_irrelevant:
        return "leak_single_feature", [int(retained[single_r2.argmax()])]
    return None, []


def _find_nonlinear_leak(context: AssessmentContext, excluded_names: set[str]) -> _Leak | None:
    """Search the sample for a monotonic function of the target, or for factors of the target."""
    design, sample = context.result.scan.dataset.design, context.result.scan.sample
    names = [name for name in design.numeric_inputs if name not in excluded_names]
    if len(design.inputs) < 2 or not names or len(sample) < _MIN_ROWS:
        return None
    if not context.result.is_sample_complete:
        sample = sample.take_rows(slice(0, None, 1 + len(sample) // _MAX_ROWS))
    # The rows are in the order of their target, so that of the table does not matter.
    batch = sample.take_rows(select_by_rank(as_dense(sample.numbers[design.target]), _MAX_ROWS))
    x = batch.select_matrix(names).to_dense()
    y = as_dense(batch.numbers[design.target])

    differences = np.diff(x, axis=0)[np.diff(y) > 0]
    if len(differences) >= _MIN_ROWS - 1:
        is_monotonic = (differences >= 0).all(axis=0) | (differences <= 0).all(axis=0)
        is_monotonic &= (differences != 0).mean(axis=0) > 0.8
        if is_monotonic.any():
            name = names[int(is_monotonic.argmax())]
            # A feature whose effect dominates the others is monotonic too, but it is also linear.
            if not (context.reference and _is_collinear_with_target(context, name)):
                return _Leak("leak_monotonic", [name])

    # A product or a ratio is a sum or a difference of logarithms.
    positive_indices = np.flatnonzero((x > 0).all(axis=0))[:_MAX_COLUMNS]
    if len(positive_indices) < 2 or not (y > 0).all():
        return None
    log_block = Block(DenseMatrix(np.log(x[:, positive_indices])), np.log(y))
    code, indices = _detect_linear_relation(
        log_block.compute_gram(log_block.estimate_shift()),
        tolerance=1e-3,
        has_other_columns=False,
        is_logarithmic=True,
    )
    if code in ("leak_exact", "leak_sum") and len(indices) > 1:
        return _Leak("leak_product", [names[positive_indices[index]] for index in indices])
    return None


def _is_collinear_with_target(context: AssessmentContext, name: str) -> bool:
    """Return whether `name` is a numeric column that nearly equals the target, up to its units."""
    numbers = context.result.scan.sample.numbers
    if name not in numbers:
        return False
    correlation = np.corrcoef(as_dense(numbers[name]), as_dense(numbers[context.design.target]))
    return bool(correlation[0, 1] ** 2 > 0.998)
