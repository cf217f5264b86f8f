"""The choice of the comparisons that the report's opening states. The engine estimates them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from math import ceil, floor, isfinite, isnan, log10
from typing import Any, Literal, NamedTuple

import numpy as np

from slopewise.linalg.arrays import FloatArray
from slopewise.pipeline.explanation.explainer import FitExplainer
from slopewise.pipeline.explanation.marginal_effects import list_intervals
from slopewise.pipeline.explanation.turning_points import find_turning_indices

MAX_STATED_VARIABLES = 6
DAYS_PER_YEAR = 365.25
_MAX_STATEMENTS = 8
"""No further variable is added beyond this many statements."""
_MAX_CANDIDATE_VARIABLES = 12
_MAX_LISTED_LEVELS = 4
_MAX_LISTED_GROUPS = 6
_MAX_LISTED_STEPS = 2
_SIGNIFICANCE_LEVEL = 0.05
_MIN_RELATIVE_IMPORTANCE = 0.05
"""Below this fraction of the top importance, a variable must pass Bonferroni's correction."""
_MIN_UNTESTED_F_STATISTIC = 12
"""Without a covariance, it must instead matter this many times as much as a column of noise."""
_LINEARITY_FRACTIONS = np.array([0, 0.07, 0.23, 0.41, 0.67, 0.89, 1])
"""Uneven, so that a periodic term is not sampled at one phase."""

type _Pair = tuple[ChangeKind, int, int]
"""A kind of change, and the indices of the values that it goes from and to."""
type ChangeKind = Literal["step", "ratio", "values", "levels", "extreme_levels", "jump"]


class Condition(NamedTuple):
    """A value of a variable that changes the effect of another: a level's text, or a number."""

    variable: str
    value: Any


class Contrast(NamedTuple):
    """The change in the prediction, on the fitted scale, between two values of a variable."""

    kind: ChangeKind
    from_value: Any
    to_value: Any
    estimate: float
    lower: float
    upper: float
    """The bounds of the 95% interval, or NaN."""

    @property
    def includes_zero(self) -> bool:
        return self.lower <= 0 <= self.upper


class EffectStatement(NamedTuple):
    """What the report says about one variable, overall or under one condition."""

    variable: str
    contrasts: list[Contrast]
    is_averaged: bool
    """Whether the effect also differs between the rows that it is averaged over."""
    condition: Condition | None = None
    reference_condition: Condition | None = None
    """If set, the contrasts are those under `condition` minus those under this."""
    peaks: Sequence[float] = ()
    troughs: Sequence[float] = ()


class EffectSelection(NamedTuple):
    """The statements of a fit, by decreasing importance of their variables."""

    statements: list[EffectStatement]
    inestimable_variables: list[str]
    """The significant variables whose effects cannot be separated from other terms."""


def select_effects(explainer: FitExplainer) -> EffectSelection:
    """Return the statements on the most important variables whose terms differ from zero."""
    surface, drops = explainer.surface, explainer.r2_drops
    selection = EffectSelection([], [])
    stated_terms: list[list[int]] = []
    top_drop = max(drops.values(), default=0.0)
    for variable, drop in islice(drops.items(), _MAX_CANDIDATE_VARIABLES):
        if not drop > 1e-12 * top_drop or not top_drop:
            break
        is_major = drop >= _MIN_RELATIVE_IMPORTANCE * top_drop
        p_value = surface.compute_joint_p_value(variable)
        if p_value is None:
            statistics = explainer.model.statistics
            noise_drop = (1 - statistics.r2) / max(statistics.degrees_of_freedom, 1)
            is_stated = is_major or drop > _MIN_UNTESTED_F_STATISTIC * noise_drop
        else:
            is_stated = p_value * (1 if is_major else len(drops)) < _SIGNIFICANCE_LEVEL
        terms = surface.get_fitted_indices(variable).tolist()
        effects = _VariableEffects(explainer, variable)
        # In a lone product a:b of an indicator b, the statements on a already say everything.
        if not is_stated or (terms in stated_terms and effects.is_indicator):
            continue
        statements = effects.build_statements()
        contrasts = [contrast for statement in statements for contrast in statement.contrasts]
        if not statements:
            if not effects.is_estimable and variable not in surface.design.absorbed:
                selection.inestimable_variables.append(variable)
        elif p_value is not None or not all(contrast.includes_zero for contrast in contrasts):
            selection.statements.extend(statements)
            stated_terms.append(terms)
        if (
            len(stated_terms) == MAX_STATED_VARIABLES
            or len(selection.statements) >= _MAX_STATEMENTS
        ):
            break
    return selection


class _Comparisons(NamedTuple):
    """Values of a variable, and the kind of change with which pairs of them are described."""

    shape: Literal["pairs", "levels", "curve"]
    values: Sequence[Any]
    pairs: Sequence[_Pair] = ()
    """Indices into `values`. For a curve, they apply if it has no turning point."""
    labels: Sequence[Any] = ()
    """What a sentence calls each of `values`, if not the value itself."""


@dataclass
class _VariableEffects:
    """Builds the statements on `variable`."""

    explainer: FitExplainer
    variable: str

    def build_statements(self) -> list[EffectStatement]:
        """Return a statement for each condition of the strongest moderator, or else one overall."""
        moderators = self.explainer.surface.list_moderators(self.variable)
        overall = self._build_statement(self._overall_profile, is_averaged=bool(moderators))
        has_many_levels = self._comparisons.shape == "levels"
        if not moderators or (has_many_levels and overall.contrasts):
            return [overall] if overall.contrasts else []

        moderator = max(moderators, key=lambda name: self.explainer.r2_drops.get(name, 0.0))
        profiles = self._compute_conditional_profiles(moderator)
        is_averaged = len(moderators) > 1
        statements = [
            self._build_statement(matrix, is_averaged)._replace(condition=condition)
            for condition, matrix in profiles.items()
        ]
        if not any(statement.contrasts for statement in statements):
            # Fixed effects may absorb the effect in each group, but not its differences.
            (reference, reference_matrix), *others = profiles.items()
            statements = [
                self._build_statement(matrix - reference_matrix, is_averaged)._replace(
                    condition=condition, reference_condition=reference, peaks=(), troughs=()
                )
                for condition, matrix in others
            ]
        statements = [statement for statement in statements if statement.contrasts]
        if len(statements) > _MAX_LISTED_GROUPS:
            statements.sort(key=lambda statement: statement.contrasts[0].estimate)
            statements = [overall, statements[0], statements[-1]]
        return [statement for statement in statements or [overall] if statement.contrasts]

    @property
    def is_indicator(self) -> bool:
        levels = self.explainer.surface.design.levels.get(self.variable)
        return len(levels) == 2 if levels else self.explainer.is_binary(self.variable)

    @property
    def is_estimable(self) -> bool:
        """Whether the fit determines every average difference between the compared values."""
        contrasts = self._overall_profile - self._overall_profile[0]
        estimates = self.explainer.surface.estimate_contrasts(self.variable, contrasts)
        return not np.isnan(estimates.estimate).any()

    @cached_property
    def _overall_profile(self) -> FloatArray:
        return self.explainer.compute_sample_profiles(self.variable, self._comparisons.values)[()]

    def _compute_conditional_profiles(self, moderator: str) -> dict[Condition, FloatArray]:
        """Return the profile in each group of a category, or at a number's low and high values."""
        explainer, values = self.explainer, self._comparisons.values
        levels = explainer.surface.design.levels.get(moderator)
        if levels:
            groups = explainer.compute_sample_profiles(self.variable, values, {moderator: "text"})
            sampled_levels = (level for level in levels if (level,) in groups)
            return {Condition(moderator, level): groups[level,] for level in sampled_levels}
        low, *_median, high = _select_typical_values(explainer.get_sample_values(moderator))
        return {
            Condition(moderator, value): explainer.compute_sample_profiles(
                self.variable, values, at={moderator: value}
            )[()]
            for value in (low, high)
        }

    @cached_property
    def _comparisons(self) -> _Comparisons:
        """The values to compare, which depend on how the variable enters its terms."""
        explainer, variable = self.explainer, self.variable
        if levels := explainer.surface.design.levels.get(variable):
            return _compare_levels(range(len(levels)), levels)
        values = explainer.get_sample_values(variable)
        low, high = explainer.model.ranges[variable]
        if np.isin(values, (low, high)).all():
            return _Comparisons("pairs", [low, high], [("values", 0, 1)])
        if not explainer.has_slope(variable):
            labels, interval_values = list_intervals(explainer, variable)
            return _compare_levels(interval_values, labels)
        if explainer.find_steps(variable):
            return self._compare_segments(values)

        median = float(np.quantile(values, 0.5, method="nearest"))
        is_date = explainer.model.design.inputs[variable] == "date"
        points = low + (high - low) * _LINEARITY_FRACTIONS
        profile = explainer.compute_sample_profiles(variable, points.tolist())[()]
        if _is_affine(profile, points):
            step = _select_round_step(values, is_date)
            return _Comparisons("pairs", [median, median + step], [("step", 0, 1)])
        if low > 0 and not is_date and _is_affine(profile, np.log(points)):
            return _Comparisons("pairs", [median, 1.1 * median], [("ratio", 0, 1)])
        typical_values = _select_typical_values(values)
        pairs: list[_Pair] = [("values", *pair) for pair in pairwise(range(len(typical_values)))]
        return _Comparisons("curve", [*typical_values, *_build_round_grid(values, is_date)], pairs)

    def _compare_segments(self, sample_values: FloatArray) -> _Comparisons:
        """Compare the two sides of each step, and then the ends of each segment between steps.

        Two steps at one threshold, as in I(x == 3), are described by their neighboring value.
        """
        steps = self.explainer.find_steps(self.variable)
        thresholds = [step.threshold for step in steps]
        values: list[float] = []
        labels: list[float] = []
        pairs: list[_Pair] = []

        def add_pair(
            kind: ChangeKind, start: float, end: float, label: float | None = None
        ) -> None:
            pairs.append((kind, len(values), len(values) + 1))
            values.extend([start, end])
            labels.extend([start, end] if label is None else [label, label])

        for step in steps[:_MAX_LISTED_STEPS]:
            if thresholds.count(step.threshold) == 1:
                add_pair("jump", step.below, step.above, step.threshold)
            else:
                side_mask = (sample_values > step.threshold) == step.is_right_closed
                others = sample_values[side_mask & (sample_values != step.threshold)]
                if len(others):
                    neighbor = float(others[np.abs(others - step.threshold).argmin()])
                    add_pair("values", min(neighbor, step.threshold), max(neighbor, step.threshold))
        segment_indices = np.searchsorted([step.below for step in steps], sample_values)
        for index in np.unique(segment_indices)[: _MAX_LISTED_STEPS + 1]:
            low, *_median, high = _select_typical_values(sample_values[segment_indices == index])
            add_pair("values", low, high)
        return _Comparisons("pairs", values, pairs, labels)

    def _build_statement(self, profile: FloatArray, is_averaged: bool) -> EffectStatement:
        """Select and estimate the contrasts between the rows of `profile`."""
        shape, values, pairs, _labels = self._comparisons
        surface = self.explainer.surface
        statement = EffectStatement(self.variable, [], is_averaged)
        if shape == "levels":
            heights = surface.estimate_contrasts(self.variable, profile - profile[0]).estimate
            if len(values) <= _MAX_LISTED_LEVELS:
                contrasts = self._estimate_pairs(profile, pairs)
                if contrasts := [item for item in contrasts if not item.includes_zero]:
                    return statement._replace(contrasts=contrasts)
            if not np.isnan(heights).all():
                kind: ChangeKind = "levels" if np.isnan(heights).any() else "extreme_levels"
                pairs = [(kind, int(np.nanargmin(heights)), int(np.nanargmax(heights)))]
        elif shape == "curve":
            start = len(pairs) + 1
            indices = np.add(find_turning_indices(surface, self.variable, profile[start:]), start)
            if len(indices) > 2:
                heights = profile[indices] @ surface.slopes[surface.term_indices[self.variable]]
                turns = list(zip(indices[1:-1], np.diff(heights)[:-1] > 0, strict=True))
                statement = statement._replace(
                    peaks=[values[index] for index, is_peak in turns if is_peak],
                    troughs=[values[index] for index, is_peak in turns if not is_peak],
                )
                pairs = [("values", indices[heights.argmin()], indices[heights.argmax()])]
        return statement._replace(contrasts=self._estimate_pairs(profile, pairs))

    def _estimate_pairs(self, profile: FloatArray, pairs: Sequence[_Pair]) -> list[Contrast]:
        """Return the contrast of each of `pairs`, unless it is inestimable or identically zero."""
        names = self._comparisons.labels or self._comparisons.values
        negligible_size = 1e-9 * self.explainer.solution.stats.target.sd
        contrasts = []
        for kind, start, end in pairs:
            weights = profile[[end]] - profile[start]
            estimates = self.explainer.surface.estimate_contrasts(self.variable, weights)
            estimate, error, _p_value, lower, upper = (float(column[0]) for column in estimates)
            if (
                isfinite(estimate)
                and abs(estimate) + (0 if isnan(error) else error) > negligible_size
            ):
                contrasts.append(Contrast(kind, names[start], names[end], estimate, lower, upper))
        return contrasts


def _compare_levels(values: Sequence[Any], labels: Sequence[str]) -> _Comparisons:
    """Compare each of `values` with the first."""
    pairs: list[_Pair] = [("levels", 0, i) for i in range(1, len(values))]
    return _Comparisons("levels" if len(values) > 2 else "pairs", values, pairs, labels)


def _is_affine(profile: FloatArray, points: FloatArray) -> bool:
    """Return whether each column of `profile` is an affine function of `points`."""
    fractions = (points - points[0]) / (points[-1] - points[0])
    residuals = profile - profile[0] - np.outer(fractions, profile[-1] - profile[0])
    tolerances = 1e-7 * np.ptp(profile, axis=0) + 1e-14 * np.abs(profile).max(axis=0)
    return bool((np.abs(residuals) <= tolerances).all())


def _select_typical_values(values: FloatArray) -> list[float]:
    """Return the 10th, 50th and 90th percentiles or, if two are equal, the extremes."""
    low, median, high = np.quantile(values, [0.1, 0.5, 0.9], method="nearest").tolist()
    if not low < median < high:
        return [float(values.min()), float(values.max())]
    # Rounding inward keeps the values within the domain of the terms.
    decimals = 1 - floor(log10(min(median - low, high - median)))
    unit = 10.0**-decimals
    rounded = ceil(low / unit - 1e-9) * unit, median, floor(high / unit + 1e-9) * unit
    if (values == values.round()).all():
        return [low, median, high]
    return [round(value, decimals) for value in rounded]


def _build_round_grid(values: FloatArray, is_date: bool) -> list[float]:
    """Return up to 1,000 multiples of a power of ten, from the 1st to the 99th percentile."""
    low, high = np.quantile(values, [0.01, 0.99], method="nearest").tolist()
    if not low < high:
        low, high = float(values.min()), float(values.max())
    decimals = 2 - floor(log10(high - low))
    decimals = min(decimals, 0) if is_date else decimals
    unit = 10.0**-decimals
    multiples = np.arange(ceil(low / unit - 1e-9), floor(high / unit + 1e-9) + 1)
    return [round(value, decimals) for value in (multiples * unit).tolist()]


def _select_round_step(values: FloatArray, is_date: bool) -> float:
    """Return a power of ten near the standard deviation of `values`; for a date, a day or year."""
    step = 10.0 ** floor(log10(np.std(values) or 1.0) + 0.3)
    if is_date:
        return DAYS_PER_YEAR if step > 10 else 1.0
    return max(step, 1.0) if (values == values.round()).all() else step
