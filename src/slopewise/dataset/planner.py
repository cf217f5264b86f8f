"""Construction of the design and the row filter for the next pass, from the row counts so far.

The first plan is based on the table's head. A pass under that plan counts all rows, and the plan
is rebuilt from those counts. Usually it is unchanged, so the table is read only once.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, product
from math import isfinite, prod
from typing import Any, cast

import numpy as np

from slopewise import compatibility
from slopewise.dataset.request import DesignSpec
from slopewise.dataset.row_counts import MAX_LEVELS, RowCounts
from slopewise.dataset.row_filter import RowFilter
from slopewise.dataset.screening import FeatureScreening, format_excluded_column
from slopewise.dataset.split import Split
from slopewise.errors import DataError
from slopewise.formula.design import Design
from slopewise.formula.levels import (
    build_unknown_level_error,
    find_matching_level,
    parse_numeric_level,
    sort_levels,
)
from slopewise.formula.spellings import find_spelling_variants
from slopewise.formula.terms import Term, TermSpec, iter_term_columns
from slopewise.formula.terms.category import CategorySpec
from slopewise.formula.terms.expressions import (
    Expression,
    evaluate_expression,
    find_column_names,
    resolve_level_tests,
)
from slopewise.formula.terms.factor import DistributionStatistics, FactorSpec, TrainingStatistics
from slopewise.formula.terms.power import Power
from slopewise.i18n import _
from slopewise.io.batch import Batch
from slopewise.io.table import ColumnTypes, Table
from slopewise.options import FitOptions
from slopewise.text import format_list, join_sentences, quote_text
from slopewise.thresholds import get_thresholds

MAX_EXPANDED_TERMS = 50_000


@dataclass(frozen=True)
class DesignPlanner:
    """The inputs from which, together with `RowCounts`, a `RowFilter` is built."""

    table: Table
    design_spec: DesignSpec
    options: FitOptions
    split: Split
    screening: FeatureScreening
    centers: Mapping[Expression, float] = field(default_factory=dict)
    """The center of each base whose powers are centered."""
    extra_required_columns: ColumnTypes = field(default_factory=dict)
    """The columns of other models that must be scored on the same rows."""
    distributions: Mapping[Expression, DistributionStatistics] = field(default_factory=dict)

    def build_row_filter(
        self, row_counts: RowCounts, *, is_complete: bool
    ) -> tuple[RowFilter, dict[str, str]]:
        """Return the row filter, and the reason for each column that screening excludes.

        `is_complete` is whether `row_counts` covers every row of the table.
        """
        spec = self.design_spec
        excluded_columns = {}
        if spec.candidate_features:
            excluded_columns = self.screening.find_excluded_columns(spec, row_counts)
        term_specs = self._select_term_specs(excluded_columns, is_complete)
        design = self._build_design(term_specs, row_counts, is_complete)

        numeric_columns = design.target_types
        if spec.weight_column:
            numeric_columns[spec.weight_column] = "number"
        column_types = {**self.extra_required_columns, **design.required_columns, **numeric_columns}
        for name in spec.grouping_columns:
            column_types[name] = numeric_columns.get(name) or spec.column_types[name]
        imputed_columns = {*design.imputed_values, *(design.levels if design.fills_levels else ())}
        imputed_columns -= {*numeric_columns, *spec.grouping_columns, *self.extra_required_columns}
        required_columns = frozenset(column_types.keys() - imputed_columns)
        if not is_complete:
            # Later rows may reverse these exclusions, so the columns must still be read.
            undecided_columns = excluded_columns.keys() - self.screening.exclusion_reasons.keys()
            column_types.update({name: spec.column_types[name] for name in undecided_columns})

        split = self._build_split(row_counts, is_complete)
        partition_starts: tuple[int, ...] = ()
        if self.table.is_distributed and is_complete and (split.holds_out or split.fold_count):
            partitions = range(len(self.table.list_partitions(column_types)))
            usable_counts = (row_counts.usable_counts.get(partition, 0) for partition in partitions)
            partition_starts = (0, *accumulate(usable_counts))
        row_filter = RowFilter(
            design=design,
            column_types=column_types,
            required_columns=required_columns,
            weight_column=spec.weight_column,
            group_columns=spec.grouping_columns,
            split=split,
            partition_starts=partition_starts,
            spellings=self._find_group_spellings(row_counts),
        )
        return row_filter, excluded_columns

    def _select_term_specs(
        self, excluded_columns: dict[str, str], is_complete: bool
    ) -> list[TermSpec]:
        """Return the terms that use none of `excluded_columns`.

        Raises `DataError` if `is_complete`, and neither a term nor a fixed effect remains.
        """
        spec = self.design_spec
        if not excluded_columns:
            return spec.term_specs
        term_specs = [
            term_spec
            for term_spec in spec.term_specs
            if excluded_columns.keys().isdisjoint(iter_term_columns(term_spec))
        ]
        if is_complete and not (term_specs or spec.absorbed):
            reasons = format_list(
                format_excluded_column(quote_text(name), reason)
                for name, reason in excluded_columns.items()
            )
            raise DataError(
                "No column is usable as a feature: {reasons}. Name one with -x.",
                code="no_usable_features",
                reasons=reasons,
            )
        return term_specs

    def _build_split(self, row_counts: RowCounts, is_complete: bool) -> Split:
        """Return `split`, with the usable row count if there are few enough rows to shuffle."""
        if self.split.test_size is None:
            return self.split
        usable_count = (
            sum(row_counts.usable_counts.values()) if is_complete else self.table.row_count
        )
        can_shuffle = (usable_count or 0) <= get_thresholds().max_shuffled_rows
        return self.split._replace(row_count=usable_count if can_shuffle else None)

    def _find_group_spellings(self, row_counts: RowCounts) -> dict[str, dict[str, str]]:
        """Return the spelling variants of each grouping column with at most `MAX_LEVELS` levels."""
        spellings = {}
        for name in self.design_spec.grouping_columns:
            counts = row_counts.levels.get(name, Counter())
            if len(counts) > MAX_LEVELS:
                continue
            if variants := self._find_spelling_variants(name, counts):
                spellings[name] = variants
        return spellings

    def _find_spelling_variants(self, name: str, counts: Counter[str]) -> dict[str, str]:
        """Map each spelling variant in `counts` to its level. Declared levels are never merged."""
        if not counts or self.table.find_column(name).is_declared:
            return {}
        return find_spelling_variants(counts)

    def _build_design(
        self, term_specs: list[TermSpec], row_counts: RowCounts, is_complete: bool
    ) -> Design:
        """Return the design of `term_specs`, with levels and imputed values from `row_counts`."""
        spec, options = self.design_spec, self.options
        # If every term is a column name, as in a wide matrix, no term needs to be expanded.
        has_only_names = set(map(type, term_specs)) <= {str}
        if has_only_names:
            term_columns = cast(list[str], term_specs)
        else:
            term_columns = [name for term in term_specs for name in iter_term_columns(term)]
        inputs = {
            name: spec.column_types[name]
            for name in (*term_columns, *find_column_names(spec.response.offset))
        }
        absorbed = {name: spec.column_types[name] for name in spec.absorbed}
        numeric_columns = [*spec.response.target_columns, *filter(None, [spec.weight_column])]
        common_fields: dict[str, Any] = vars(spec.response) | {
            "inputs": inputs,
            "absorbed": absorbed,
            "intercept": spec.has_intercept,
            "weights": spec.weight_column,
            "schema": self.table.get_schema([*inputs, *absorbed, *numeric_columns]),
        }
        if spec.response.derived:
            list_spellings = partial(self._list_level_spellings, row_counts, is_complete)
            common_fields["derived"] = resolve_level_tests(spec.response.derived, list_spellings)
        if has_only_names and not (
            options.imputes_missing or spec.response.offset or spec.polynomials
        ):
            return Design(terms=tuple(term_columns), **common_fields)

        resolve_level = partial(self._resolve_level, row_counts, is_complete)
        text_columns = [name for name, kind in inputs.items() if kind == "text"]
        level_fields = self._build_level_fields(text_columns, row_counts, resolve_level)
        statistics = TrainingStatistics(
            level_fields["levels"], self.centers, self.distributions, resolve_level
        )
        terms = term_columns if has_only_names else self._build_terms(term_specs, statistics)
        design = Design(
            **common_fields,
            **level_fields,
            fills_levels=options.missing == "fill",
            terms=tuple(terms),
            polynomials=spec.polynomials,
        )
        if options.imputes_missing:
            return replace(design, imputed_values=_compute_imputation_means(design, row_counts))
        return design

    def _build_level_fields(
        self, names: list[str], row_counts: RowCounts, resolve_level: Callable[[str, str], str]
    ) -> dict[str, Any]:
        """Return the fields of `CategoryLevels` for the text columns `names`.

        Raises `DataError` if a column has more than `MAX_LEVELS` levels.
        """
        levels, spellings, level_row_counts, dropped_levels = {}, {}, {}, {}
        for name in names:
            raw_counts = row_counts.levels.get(name, Counter())
            if len(raw_counts) > MAX_LEVELS:
                raise self._build_too_many_levels_error(name)
            # Use the variants of all rows, so that held-out and training rows are read alike.
            variants = self._find_spelling_variants(name, raw_counts)
            training_counts: Counter[str] = Counter()
            for spelling, count in row_counts.training_levels.get(name, {}).items():
                training_counts[variants.get(spelling, spelling)] += count

            leading_levels = []
            if (baseline := self.design_spec.baselines.get(name)) is not None:
                leading_levels.append(resolve_level(name, baseline))
            if (column := self.table.find_column(name)).is_declared:
                leading_levels += column.levels
            levels[name] = sort_levels(training_counts, tuple(leading_levels))
            level_row_counts[name] = tuple(training_counts[level] for level in levels[name])

            usable_levels = _collect_usable_levels(row_counts, name, variants)
            dropped_spellings = [
                spelling
                for spelling in raw_counts
                if variants.get(spelling, spelling) not in usable_levels
            ]
            if dropped_spellings:
                dropped_levels[name] = sort_levels(dropped_spellings, ())
            training_variants = {
                variant: level for variant, level in variants.items() if level in training_counts
            }
            if training_variants:
                spellings[name] = training_variants
        return {
            "levels": levels,
            "spellings": spellings,
            "level_row_counts": level_row_counts,
            "dropped_levels": dropped_levels,
        }

    def _build_too_many_levels_error(self, name: str) -> DataError:
        """Return the error for column `name`. It suggests --absorb only if that would succeed."""
        spec = self.design_spec
        cause = _(
            "{name} has over {max_count:,} different values, too many for a category.",
            name=quote_text(name),
            max_count=MAX_LEVELS,
        )
        column_terms = [term for term in spec.term_specs if name in iter_term_columns(term)]
        has_conflict = compatibility.find_conflict(replace(self.options, absorb=(name,)))
        if spec.has_intercept and column_terms == [(CategorySpec(name),)] and not has_conflict:
            remedy = _("If they name groups of rows, give it to --absorb.")
        else:
            remedy = _("Leave it out, or group its values.")
        return DataError(join_sentences([cause, remedy]), code="too_many_levels")

    def _resolve_level(self, row_counts: RowCounts, is_complete: bool, name: str, text: str) -> str:
        """Return the level of column `name` that matches the user's `text`.

        Without a match, raise if `is_complete`. Otherwise return `text`: a later row may have it.
        """
        variants = self._find_spelling_variants(name, row_counts.levels.get(name, Counter()))
        usable_levels = _collect_usable_levels(row_counts, name, variants)
        level = find_matching_level(variants.get(text, text), usable_levels)
        if level is not None:
            return level
        if is_complete and usable_levels:
            raise build_unknown_level_error(name, text, usable_levels)
        return text

    def _list_level_spellings(
        self, row_counts: RowCounts, is_complete: bool, name: str, text: str
    ) -> list[str]:
        """Return the level of column `name` that matches `text`, then its spelling variants."""
        counts = row_counts.levels.get(name, Counter())
        if len(counts) > MAX_LEVELS:
            raise self._build_too_many_levels_error(name)
        level = self._resolve_level(row_counts, is_complete, name, text)
        variants = self._find_spelling_variants(name, counts)
        return [level, *(variant for variant in variants if variants[variant] == level)]

    def _build_terms(
        self, term_specs: list[TermSpec], statistics: TrainingStatistics
    ) -> list[Term]:
        """Expand `term_specs` into one term for each column of the design matrix.

        Raises `DataError` if there would be more than `MAX_EXPANDED_TERMS`.
        """
        spanned_products = {frozenset(_get_factor_specs(term_spec)) for term_spec in term_specs}
        if self.design_spec.has_intercept:
            spanned_products.add(frozenset())
        terms: list[Term] = []
        for term_spec in term_specs:
            factor_specs = _get_factor_specs(term_spec)
            expansions = []
            for factor_spec in factor_specs:
                # A baseline needs no term if the product without this factor already spans it.
                other_factors = frozenset(factor_specs) - {factor_spec}
                has_baseline = other_factors in spanned_products
                is_alone = not other_factors
                expansions.append(factor_spec.build_factors(statistics, is_alone, has_baseline))
                if factor_spec.spans_constant:
                    spanned_products.add(other_factors)
            if len(terms) + prod(map(len, expansions)) > MAX_EXPANDED_TERMS:
                raise DataError(
                    "The categories and powers expand to more than {max_count:,} terms. "
                    "Use fewer interactions, or group some levels.",
                    code="too_many_terms",
                    max_count=MAX_EXPANDED_TERMS,
                )
            if isinstance(term_spec, str) and term_spec not in self.centers:
                terms.append(term_spec)
            else:
                terms += product(*expansions)
        return list(dict.fromkeys(terms))  # g and C(g), or two spellings of a level, coincide


def _collect_usable_levels(row_counts: RowCounts, name: str, variants: dict[str, str]) -> set[str]:
    """Return the levels of column `name` in the usable rows, with spelling `variants` merged."""
    return {variants.get(spelling, spelling) for spelling in row_counts.usable_levels.get(name, ())}


def _compute_imputation_means(design: Design, row_counts: RowCounts) -> dict[str, float]:
    """Return the training mean of each input that is used as a number, or 0 if it has no values."""
    means = {}
    for name in design.numeric_inputs:
        statistics = row_counts.training_values.get(name)
        means[name] = statistics.total / statistics.present_count if statistics else 0.0
    for name in sorted(design.numeric_levels):
        numbers = map(parse_numeric_level, design.levels[name])
        pairs = zip(numbers, design.level_row_counts[name], strict=True)
        finite_pairs = [(number, count) for number, count in pairs if isfinite(number)]
        # The leading pair keeps the array two-dimensional if no level is a number.
        values, counts = np.array([(0.0, 0), *finite_pairs]).T
        means[name] = float(values @ counts / max(counts.sum(), 1))
    return means


def compute_polynomial_centers(design_spec: DesignSpec, head: Batch) -> dict[Expression, float]:
    """Return the nonzero median in `head` of each base whose powers 1 to k are all terms, k > 1.

    With an intercept, centering such a polynomial does not change the fitted values.
    """
    exponents_by_base: dict[Expression, set[int]] = {}
    if design_spec.has_intercept and set(map(type, design_spec.term_specs)) != {str}:
        for term_spec in design_spec.term_specs:
            match _get_factor_specs(term_spec):
                case (Power() as power,):
                    exponents_by_base.setdefault(power.base, set()).add(power.exponent)
    centers = {}
    for base, exponents in exponents_by_base.items():
        is_full_polynomial = 1 < len(exponents) == max(exponents)
        uses_labels = not head.labels.keys().isdisjoint(find_column_names(base))
        if not is_full_polynomial or uses_labels or Power(base).required_quantiles:
            continue
        with np.errstate(all="ignore"):
            values = evaluate_expression(base, head.to_host().numbers)
        values = np.sort(values[np.isfinite(values)])
        if len(values) and (median := float(values[len(values) // 2])):
            centers[base] = median
    return centers


def _get_factor_specs(term_spec: TermSpec) -> tuple[FactorSpec, ...]:
    """Return the factors of `term_spec`, with a plain column name as its first power."""
    return (Power(term_spec),) if isinstance(term_spec, str) else term_spec
