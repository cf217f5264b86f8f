"""Truncation of labels to a display width, keeping different names distinct."""

from collections import defaultdict
from collections.abc import Sequence

from slopewise.formatting.text_layout import truncate_middle
from slopewise.formatting.values import escape_unprintable

_CONTEXT_LENGTH = 4
"""The number of characters to keep before the first one that differs."""


def shorten_label(name: str, width: int) -> str:
    """Escape `name`, and truncate its middle to fit `width` columns (at least 4)."""
    return truncate_middle(escape_unprintable(name), max(width, 4))


def shorten_labels_uniquely(names: Sequence[str], width: int) -> list[str]:
    """Truncate each of `names` to `width` columns, so that no two labels are equal.

    Names whose labels collide show the substring in which they differ or, if those collide too,
    are prefixed with their 1-based index.
    """
    labels = [shorten_label(name, width) for name in names]
    for indices in _find_duplicate_groups(labels):
        colliding_names = [names[index] for index in indices]
        prefix_length = _measure_common_prefix(colliding_names)
        suffix_length = _measure_common_prefix([name[::-1] for name in colliding_names])
        left_trim = max(prefix_length - min(_CONTEXT_LENGTH, width // 4), 0)
        right_trim = max(suffix_length - width // 4, 0)
        left_ellipsis = "…" if left_trim else ""
        right_ellipsis = "…" if right_trim else ""
        for index, name in zip(indices, colliding_names, strict=True):
            middle = name[left_trim : len(name) - right_trim]
            labels[index] = shorten_label(left_ellipsis + middle + right_ellipsis, width)
    while duplicate_groups := _find_duplicate_groups(labels):
        for index in duplicate_groups[0]:
            prefix = f"{index + 1}:"
            labels[index] = prefix + shorten_label(names[index], width - len(prefix))
    return labels


def _measure_common_prefix(names: Sequence[str]) -> int:
    """Return the length of the longest common prefix of `names`."""
    for index, characters in enumerate(zip(*names, strict=False)):
        if len(set(characters)) > 1:
            return index
    return min(map(len, names))


def _find_duplicate_groups(labels: Sequence[str]) -> list[list[int]]:
    """Return, for each label that occurs more than once, the indices at which it occurs."""
    indices_by_label = defaultdict(list)
    for index, label in enumerate(labels):
        indices_by_label[label].append(index)
    return [indices for indices in indices_by_label.values() if len(indices) > 1]
