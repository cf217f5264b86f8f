"""Grouping of the indicator terms of a category or an interaction, to store one code per row."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from slopewise.formula.terms import Term
from slopewise.formula.terms.category import LevelIndicator
from slopewise.formula.terms.factor import Factor, FactorInputs
from slopewise.linalg.arrays import IndexArray
from slopewise.linalg.one_hot import OneHotBlock
from slopewise.thresholds import get_thresholds

_MAX_LOOKUP_CELLS = 2**22


class BlockEncoding(NamedTuple):
    """The encoding as one `OneHotBlock` of terms that differ only in their levels."""

    term_indices: IndexArray
    categories: tuple[str, ...]
    shared_factors: tuple[Factor, ...]
    """The factors, other than level indicators, that all the terms have."""
    lookup: IndexArray
    """The block's code for each combination of level codes, with one axis per category.

    The last two entries of each axis serve the negative codes of unseen and missing levels.
    """

    def build_block(self, inputs: FactorInputs) -> OneHotBlock:
        """Encode the rows of `inputs`."""
        level_codes = tuple(inputs.codes[name] for name in self.categories)
        codes = (
            self.lookup.take(level_codes[0]) if len(level_codes) == 1 else self.lookup[level_codes]
        )
        if not self.shared_factors:
            return OneHotBlock(self.term_indices, codes)
        with np.errstate(all="ignore"):
            values = reduce(mul, [factor.compute_values(inputs) for factor in self.shared_factors])
        return OneHotBlock(self.term_indices, codes, values)


def find_block_encodings(
    terms: Sequence[Term], level_indices: Mapping[str, Mapping[str, int]]
) -> list[BlockEncoding]:
    """Return an encoding for each large enough group of `terms` that differ only in their levels.

    `level_indices` holds the code of each level, by column.
    """
    groups = defaultdict(list)
    for index, term in enumerate(terms):
        if isinstance(term, str):
            continue
        indicators = [factor for factor in term if isinstance(factor, LevelIndicator)]
        if not indicators:
            continue
        categories = tuple(indicator.column for indicator in indicators)
        shared_factors = tuple(factor for factor in term if not isinstance(factor, LevelIndicator))
        codes = [level_indices[indicator.column][indicator.level] for indicator in indicators]
        groups[categories, shared_factors].append((index, *codes))

    encodings = []
    for (categories, shared_factors), members in groups.items():
        term_count = len(members)
        shape = [len(level_indices[name]) + 2 for name in categories]
        if term_count < get_thresholds().min_one_hot_terms or prod(shape) > _MAX_LOOKUP_CELLS:
            continue
        term_indices, *level_codes = np.array(members).T
        lookup = np.full(shape, term_count)
        lookup[tuple(level_codes)] = np.arange(term_count)
        if (lookup < term_count).sum() == term_count:  # Otherwise the formula repeats a term.
            encodings.append(BlockEncoding(term_indices.copy(), categories, shared_factors, lookup))
    return encodings
