"""The candidate changes to a formula, each with the columns that it adds on the sample."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations, islice
from typing import Literal, NamedTuple

import numpy as np

from slopewise.diagnostics.jumps import find_jump_threshold
from slopewise.diagnostics.sample_regression import (
    SampleRegression,
    build_spline_basis,
    solve_with_ridge,
)
from slopewise.formula.terms import format_term_name, get_term_factors, iter_term_columns
from slopewise.formula.terms.expressions import Expression
from slopewise.formula.terms.match import LevelComparison
from slopewise.formula.terms.power import Power
from slopewise.io.groups import factorize_column
from slopewise.linalg.arrays import FloatArray, IndexArray, as_dense

_MAX_CURVED_COLUMNS = 4
_MIN_CURVATURE_RATIO = 0.02
"""Powers and splines are tried for a column with this fraction of the largest curvature."""
_MAX_STRONGEST_COLUMNS = 5
_MAX_SCREENED_COLUMNS = 12
_MAX_SCREENED_PAIRS = 6
"""Besides all pairs of the strongest columns, the pairs that explain most of the residuals."""
_MAX_INTERACTION_TERMS = 64
_MAX_DEGREE = 4
"""Beyond it a spline does better, and does not oscillate at the ends of the range."""
_MAX_GROUPS = 4
_MIN_ROWS_PER_GROUP = 20
_SPLINE_SIZES = (4, 8, 16, 32, 64)
_MAX_SPLINE_TRIALS = 3
_MIN_ROWS_PER_TERM = 5
_MAX_CATEGORY_SPAN = 200

type ChangeKind = Literal[
    "intercept",
    "linear",
    "log",
    "power",
    "spline",
    "category",
    "interaction",
    "group_curve",
    "jump",
]


class Change(NamedTuple):
    """One change to the right side of a formula."""

    kind: ChangeKind
    columns: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    """The exponents to add, a spline's degrees of freedom, or the degrees of a product's sides."""
    bases: tuple[Expression, ...] = ()
    """For a change that only adds terms, the expression of each column that the model has."""
    threshold: float = 0.0
    """The value of the first column at which a jump occurs. A second column holds its groups."""
    is_by_group: bool = False
    """Whether an interaction has a category, whose terms depend on the other's linear term."""
    spline_names: tuple[str, ...] = ()
    """The columns of an interaction that enter through the model's splines of them."""

    @property
    def replaces_terms(self) -> bool:
        """Whether the terms that have only its column are removed."""
        return self.kind in ("log", "spline", "category")

    @property
    def has_curve(self) -> bool:
        """Whether it is an interaction with a spline or a polynomial."""
        return self.kind == "interaction" and (bool(self.spline_names) or max(self.sizes) > 1)


class Trial(NamedTuple):
    change: Change
    values: FloatArray
    """The columns that the change adds."""
    removed_indices: Sequence[int] = ()
    """The indices of the terms that it removes."""


class _ColumnTerms(NamedTuple):
    """The indices of the model's terms that read the column `name`."""

    name: str
    indices: list[int]
    own_indices: list[int]
    """Those that read no other column: its main effect."""

    @property
    def is_additive(self) -> bool:
        return self.indices == self.own_indices


class _Operand(NamedTuple):
    """One side of a product."""

    name: str
    base: Expression
    values: FloatArray
    degree: int = 1
    is_spline: bool = False


def are_compatible(first: Change, second: Change) -> bool:
    """Return whether two changes can be made together: a column takes only one new shape."""
    kinds = {first.kind, second.kind}
    if set(first.columns).isdisjoint(second.columns):
        return True
    if "jump" in kinds and "category" not in kinds:
        return len(kinds) == 2 or first.columns[0] != second.columns[0]
    if kinds == {"spline", "interaction"}:
        return not any(change.is_by_group or change.has_curve for change in (first, second))
    is_replaced = first.replaces_terms or second.replaces_terms
    return not is_replaced and set(first.columns) != set(second.columns)


def iter_trials(
    sample: SampleRegression, curvature_fractions: FloatArray, interacting_names: Sequence[str]
) -> Iterator[Trial]:
    """Yield the changes to `interacting_names`, and to the most curved and strongest columns."""
    design, solution = sample.block.design, sample.fit.solution
    if not design.intercept:
        yield Trial(Change("intercept"), np.ones((sample.block.row_count, 1)))
    columns: dict[str, _ColumnTerms] = {}
    for index, term in enumerate(design.terms):
        names = dict.fromkeys(iter_term_columns(term))
        for name in names:
            column = columns.setdefault(name, _ColumnTerms(name, [], []))
            column.indices.append(index)
            if len(names) == 1:
                column.own_indices.append(index)

    def rank_columns(term_values: FloatArray) -> list[str]:
        return sorted(columns, key=lambda name: -term_values[columns[name].indices].max())

    ranked_names = rank_columns(np.abs(solution.optimum.slopes) * solution.stats.features.sd)
    strongest_names = [*dict.fromkeys([*ranked_names[:_MAX_STRONGEST_COLUMNS], *interacting_names])]
    group_names = [
        name for name in strongest_names if name in design.categories and columns[name].own_indices
    ]
    curved_names = [
        name
        for name in rank_columns(curvature_fractions)[:_MAX_CURVED_COLUMNS]
        if curvature_fractions[columns[name].indices].max()
        >= _MIN_CURVATURE_RATIO * curvature_fractions.max()
    ]
    numbers = design.get_numeric_inputs(sample.block.batch)
    for name in dict.fromkeys(curved_names + strongest_names):
        column, kind = columns[name], design.inputs.get(name, "text")
        if not column.own_indices and (kind != "text" or name in design.categories):
            yield from _iter_main_effect_trials(sample, name)
        if name in curved_names and kind != "text":
            yield from _iter_power_trials(sample, column)
            yield from _iter_spline_trials(sample, column, as_dense(numbers[name]))
        if kind == "number":
            values = as_dense(numbers[name])
            yield from _iter_recoding_trials(sample, column, values, name in curved_names)
        # Jumps would only isolate the rows that share an imputed value.
        if kind == "number" and name not in design.imputed_values:
            is_linear = name in design.terms
            yield from _iter_group_trials(sample, name, values, group_names, is_linear=is_linear)
    screened_names = dict.fromkeys(strongest_names + ranked_names[:_MAX_SCREENED_COLUMNS])
    yield from _iter_interaction_trials(
        sample, map(columns.__getitem__, screened_names), strongest_names
    )


def _iter_main_effect_trials(sample: SampleRegression, name: str) -> Iterator[Trial]:
    """Yield the column `name` itself, which the model has only together with other columns."""
    design, batch = sample.block.design, sample.block.batch
    if name in design.categories:
        values = _build_indicators(factorize_column(batch, name)[1])[:, 1:]
    else:
        values = as_dense(design.get_numeric_inputs(batch)[name])[:, None]
    if values.shape[1] <= _MAX_INTERACTION_TERMS:
        yield Trial(Change("linear", (name,), bases=(name,)), values)


def _iter_power_trials(sample: SampleRegression, column: _ColumnTerms) -> Iterator[Trial]:
    """Yield the next one and two powers of `column`, or of an expression that starts with it."""
    design = sample.block.design
    factors = (get_term_factors(design.terms[index]) for index in column.indices)
    powers = [
        factor
        for factor, *other_factors in factors
        if isinstance(factor, Power) and factor.columns[:1] == (column.name,) and not other_factors
    ]
    if not powers:
        return
    base = powers[0].base
    degree = max(power.exponent for power in powers if power.base == base)
    values = next(design.iter_term_values(sample.block.batch, [(Power(base),)]))
    values = as_dense(values) - as_dense(values).mean()
    values /= np.abs(values).max() or 1.0
    exponents = tuple(range(degree + 1, min(degree + 2, _MAX_DEGREE) + 1))
    for count in range(1, len(exponents) + 1):
        added = np.column_stack([values**exponent for exponent in exponents[:count]])
        yield Trial(Change("power", (column.name,), exponents[:count], (base,)), added)


def _iter_spline_trials(
    sample: SampleRegression, column: _ColumnTerms, values: FloatArray
) -> Iterator[Trial]:
    """Yield splines of `column` in place of its main effect, with more terms than that has."""
    max_df = len(values) / _MIN_ROWS_PER_TERM
    sizes = [df for df in _SPLINE_SIZES if len(column.own_indices) < df <= max_df]
    for df in sizes[:_MAX_SPLINE_TRIALS]:
        if (basis := build_spline_basis(values, df)) is not None:
            yield Trial(Change("spline", (column.name,), (df,)), basis, column.own_indices)


def _iter_recoding_trials(
    sample: SampleRegression, column: _ColumnTerms, values: FloatArray, is_curved: bool
) -> Iterator[Trial]:
    """Yield the logarithm of an additive `column` and, if it `is_curved`, its levels."""
    name, terms = column.name, sample.block.design.terms
    if not column.is_additive:
        return
    low, high = sample.ranges[name]
    names = (format_term_name(terms[index]) for index in column.indices if terms[index] != name)
    if low > 0 and not any(term_name.startswith("log") for term_name in names):
        yield Trial(Change("log", (name,)), np.log(values)[:, None], column.indices)
    has_integer_levels = high - low <= _MAX_CATEGORY_SPAN and (values == values.round()).all()
    if is_curved and has_integer_levels and name not in sample.block.design.imputed_values:
        indicators = _build_indicators(values)[:, 1:]
        if len(column.indices) < indicators.shape[1] < len(values) / _MIN_ROWS_PER_TERM:
            yield Trial(Change("category", (name,)), indicators, column.indices)


def _build_indicators(values: FloatArray | IndexArray) -> FloatArray:
    """Return a column for each distinct one of `values`, which is 1 in its rows."""
    return np.asarray(values[:, None] == np.unique(values), np.float64)


def _iter_group_trials(
    sample: SampleRegression,
    name: str,
    values: FloatArray,
    group_names: list[str],
    *,
    is_linear: bool,
) -> Iterator[Trial]:
    """Yield a jump in `name`, overall and by each of `group_names`, and a parabola by group.

    The parabola requires that `name` `is_linear`: that the column itself is a term.
    """
    groupings: dict[tuple[str, ...], IndexArray] = {(name,): np.zeros(len(values), np.intp)}
    for group_name in group_names:
        groupings[name, group_name] = factorize_column(sample.block.batch, group_name)[1]
    scaled = (values - values.mean())[:, None] / (values.std() or 1.0)
    for columns, codes in groupings.items():
        levels, row_counts = np.unique(codes, return_counts=True)
        if len(levels) > _MAX_GROUPS or row_counts.min() < _MIN_ROWS_PER_GROUP:
            continue
        indicators = _build_indicators(codes)
        threshold = find_jump_threshold(values, sample.scores, codes)
        if threshold is None:
            continue
        jumps = indicators * (values >= threshold)[:, None]
        if np.all((jumps.sum(axis=0) > 0) & (jumps.sum(axis=0) < row_counts)):
            yield Trial(Change("jump", columns, bases=columns, threshold=threshold), jumps)
        if is_linear and len(columns) == 2:
            curves = np.hstack([indicators[:, 1:] * scaled, indicators * scaled**2])
            yield Trial(Change("group_curve", columns, bases=columns), curves)


def _iter_interaction_trials(
    sample: SampleRegression, columns: Iterable[_ColumnTerms], strongest_names: Collection[str]
) -> Iterator[Trial]:
    """Yield the products of pairs of `columns`: of `strongest_names`, and the best of the rest."""
    categories = sample.block.design.categories
    operands = [operand for column in columns for operand in _iter_operands(sample, column)]
    screened_trials = []
    for pair in combinations(operands, 2):
        left, right = pair
        names = left.name, right.name
        term_count = left.values.shape[1] * right.values.shape[1]
        if left.name == right.name or term_count > _MAX_INTERACTION_TERMS:
            continue
        is_by_group = any(name in categories for name in names)
        change = Change(
            "interaction",
            names,
            sizes=(left.degree, right.degree),
            bases=(left.base, right.base),
            is_by_group=is_by_group,
            spline_names=tuple(operand.name for operand in pair if operand.is_spline),
        )
        products = left.values[:, :, None] * right.values[:, None, :]
        trial = Trial(change, products.reshape(len(products), -1))
        if not change.has_curve and all(name in strongest_names for name in names):
            yield trial
        else:
            screened_trials.append(trial)
    if screened_trials:
        yield from _select_best_trials(sample, screened_trials)


def _iter_operands(sample: SampleRegression, column: _ColumnTerms) -> Iterator[_Operand]:
    """Yield the forms in which `column` may enter a product, given its main effect."""
    design, name = sample.block.design, column.name
    x = sample.x if sample.raw_x is None else sample.raw_x
    power_indices: dict[Expression, dict[int, int]] = defaultdict(dict)
    level_indices, spline_indices = [], []
    for index in column.own_indices:
        factor, *other_factors = get_term_factors(design.terms[index])
        if other_factors:
            continue
        if factor.spec_name in design.categories:
            level_indices.append(index)
        elif isinstance(factor, Power):
            power_indices[factor.base][factor.exponent] = index
        elif isinstance(factor, LevelComparison):
            operator = "is" if factor.operator == "==" else "is not"
            power_indices[operator, name, factor.level][1] = index
        elif factor.spec_name in (f"ns({name})", f"bs({name})"):
            spline_indices.append(index)
    if spline_indices:
        values = as_dense(design.get_numeric_inputs(sample.block.batch)[name])
        yield _Operand(name, name, (values - values.mean())[:, None])
        yield _Operand(name, name, x[:, spline_indices], is_spline=True)
    elif level_indices:
        yield _Operand(name, name, x[:, level_indices])
    else:
        for base, index_by_exponent in islice(power_indices.items(), 1):
            indices: list[int] = []
            while (index := index_by_exponent.get(len(indices) + 1, -1)) >= 0:
                indices.append(index)
                yield _Operand(name, base, x[:, indices], degree=len(indices))


def _select_best_trials(sample: SampleRegression, trials: list[Trial]) -> list[Trial]:
    """Return the `trials` that explain most of the scores beyond chance, given the terms."""
    columns = np.column_stack([sample.scores, *(trial.values for trial in trials)])
    residuals = sample.partial_out_terms(columns, sample.build_row_mask(None))
    residuals /= np.linalg.norm(columns * sample.root_weights[:, None], axis=0) + 1e-300
    scores, stop, gains = residuals[:, 0], 1, []
    chance_gain = 2 * float(scores @ scores) / len(scores)
    for trial in trials:
        block = residuals[:, stop : (stop := stop + trial.values.shape[1])]
        products = scores @ block
        explained = products @ solve_with_ridge(block.T @ block, products)
        gains.append(explained - chance_gain * len(products))
    order = np.argsort(np.negative(gains), stable=True)
    return [trials[index] for index in order[:_MAX_SCREENED_PAIRS]]
