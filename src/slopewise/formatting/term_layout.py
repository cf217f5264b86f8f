"""The selection of the terms that an equation or a table shows when it cannot show them all."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from slopewise.formula.design import Design
from slopewise.formula.term_groups import group_term_indices
from slopewise.linalg.arrays import FloatArray

_FOLDED_TERM_COUNT = 3
"""The terms that a folded category or spline still shows."""


class TermGroup(NamedTuple):
    """A formula term, with the indices of its design terms that are shown and hidden."""

    name: str
    visible_indices: list[int]
    hidden_indices: list[int]


def select_term_groups(
    design: Design,
    term_indices: Sequence[int],
    compute_importances: Callable[[], FloatArray],
    max_count: int,
) -> dict[str, list[int]]:
    """Group `term_indices` by formula term, and return the `max_count` most important, in order.

    `compute_importances` gives a value for each term, and is called only if there are more groups.
    """
    if design.is_identity and len(term_indices) > max_count:  # There may be millions.
        ranks = np.argsort(-np.abs(compute_importances()[term_indices]), stable=True)
        term_indices = sorted(term_indices[rank] for rank in ranks[:max_count])
    groups = group_term_indices(design, term_indices)
    if len(groups) <= max_count:
        return groups
    sizes = np.abs(compute_importances()).tolist()
    ranked_names = sorted(groups, key=lambda name: -max(map(sizes.__getitem__, groups[name])))
    selected_names = set(ranked_names[:max_count])
    return {name: indices for name, indices in groups.items() if name in selected_names}


def fold_term_groups(
    design: Design, compute_importances: Callable[[], FloatArray], max_rows: int
) -> list[TermGroup]:
    """Lay out the terms of `design` in about `max_rows` rows, in the formula's order.

    The most important formula terms are kept, up to half of `max_rows`. Each is whole if the rows
    that earlier ones leave allow it, and otherwise shows its first terms and a row for the rest.
    """
    term_indices = range(len(design.terms))
    groups = select_term_groups(design, term_indices, compute_importances, max_rows // 2)
    min_sizes = [min(len(indices), _FOLDED_TERM_COUNT + 1) for indices in groups.values()]
    spare_rows = max(max_rows - sum(min_sizes), 0)
    folded_groups = []
    for (name, indices), min_size in zip(groups.items(), min_sizes, strict=True):
        visible_count = _FOLDED_TERM_COUNT
        if len(indices) - min_size <= spare_rows:
            visible_count = len(indices)
            spare_rows -= len(indices) - min_size
        folded_groups.append(TermGroup(name, indices[:visible_count], indices[visible_count:]))
    return folded_groups
