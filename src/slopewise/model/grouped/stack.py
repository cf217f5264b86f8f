"""Models of one design as stacked arrays, so that thousands cost no Python object each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from slopewise.formula.design import Design
from slopewise.formula.terms import get_term_factors
from slopewise.formula.terms.category import LevelIndicator
from slopewise.linalg.arrays import BoolArray, FloatArray, IndexArray
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.model.linear_model import FitStatistics, LinearModel


@dataclass(frozen=True, eq=False, kw_only=True)
class CovarianceStack:
    """The fields of each entry's `CovarianceEstimate`, with zeros for terms that it lacks."""

    kind: str
    center: FloatArray
    root: FloatArray


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelStack:
    """Every array has an entry for each model along axis 0. The design is that of a template."""

    key_indices: IndexArray
    """The index of each entry's group or target."""
    parameters: FloatArray
    """The intercept and the slopes, with zeros for the terms that are not `retained`."""
    retained: BoolArray
    """Whether the entry has each term."""
    low: FloatArray
    """The minimum of each of the design's `numeric_inputs`."""
    high: FloatArray
    row_counts: IndexArray
    parameter_counts: IndexArray
    rss: FloatArray
    tss: FloatArray
    log_weight_sums: FloatArray
    target_spans: FloatArray
    covariance: CovarianceStack | NoCovariance
    """An entry without degrees of freedom has no covariance, whatever this holds."""
    level_counts: Mapping[str, IndexArray] = field(default_factory=dict)
    """The row count of each level, for the categories whose counts are not the template's."""

    def __len__(self) -> int:
        return len(self.key_indices)

    @property
    def degrees_of_freedom(self) -> IndexArray:
        return (self.row_counts - self.parameter_counts).clip(0)

    @property
    def lacks_levels(self) -> BoolArray:
        """Whether each entry has no rows of some level."""
        masks = [(counts == 0).any(axis=1) for counts in self.level_counts.values()]
        return np.asarray(np.any([np.zeros(len(self), bool), *masks], axis=0))

    def build_model(self, entry: int, template: LinearModel) -> LinearModel:
        """Return the model at the index `entry`, as a separate fit would give it."""
        term_indices = np.flatnonzero(self.retained[entry])
        design = self.restrict_levels(entry, template.design).select_terms(term_indices)
        parameter_indices = np.append(0, term_indices + 1)
        parameters = self.parameters[entry, parameter_indices]
        bounds = zip(self.low[entry].tolist(), self.high[entry].tolist(), strict=True)
        ranges = dict(zip(template.design.numeric_inputs, bounds, strict=True))
        statistics = FitStatistics(
            row_count=int(self.row_counts[entry]),
            parameter_count=int(self.parameter_counts[entry]),
            rss=float(self.rss[entry]),
            tss=float(self.tss[entry]),
            has_intercept=design.intercept,
            log_weight_sum=float(self.log_weight_sums[entry]),
        )
        covariance: CovarianceEstimate | NoCovariance
        if isinstance(self.covariance, NoCovariance):
            covariance = self.covariance
        elif not statistics.degrees_of_freedom:
            covariance = NoCovariance("saturated")
        else:
            covariance = CovarianceEstimate(
                self.covariance.kind,
                statistics.degrees_of_freedom,
                self.covariance.center[entry, term_indices],
                self.covariance.root[entry][np.ix_(parameter_indices, parameter_indices)],
            )
        return replace(
            template,
            design=design,
            parameters=parameters,
            coefficients=design.convert_to_raw_powers(parameters),
            ranges={name: ranges[name] for name in design.numeric_inputs},
            statistics=statistics,
            covariance_estimate=covariance,
            target_span=float(self.target_spans[entry]),
        )

    def restrict_levels(self, entry: int, design: Design) -> Design:
        """Return `design` with only the levels that the rows of `entry` have."""
        if not self.level_counts:
            return design
        levels, row_counts = dict(design.levels), dict(design.level_row_counts)
        for name, counts in self.level_counts.items():
            is_present = counts[entry] > 0
            levels[name] = tuple(np.array(levels[name], object)[is_present])
            row_counts[name] = tuple(counts[entry, is_present].tolist())
        spellings = {
            name: {variant: level for variant, level in variants.items() if level in levels[name]}
            for name, variants in design.spellings.items()
        }
        return replace(design, levels=levels, level_row_counts=row_counts, spellings=spellings)


def find_defined_terms(
    design: Design, level_counts: Mapping[str, IndexArray], entry_count: int
) -> BoolArray:
    """Return, for each entry and term, whether a design of that entry's levels has the term.

    An absent level has no indicator. The first level that is present becomes the baseline.
    """
    is_defined = np.ones((entry_count, len(design.terms)), bool)
    baselines = {name: (counts > 0).argmax(axis=1) for name, counts in level_counts.items()}
    for index, term in enumerate(design.terms if level_counts else ()):
        for factor in get_term_factors(term):
            if isinstance(factor, LevelIndicator) and factor.column in level_counts:
                level_index = design.level_indices[factor.column][factor.level]
                is_defined[:, index] &= level_counts[factor.column][:, level_index] > 0
                if factor.has_baseline:
                    is_defined[:, index] &= baselines[factor.column] != level_index
    return is_defined
