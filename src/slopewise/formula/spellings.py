"""Detection of levels in a text column that are spelling variants of one word."""

import re
from collections import Counter, defaultdict

lazy from slopewise.io.cells.numerals import has_regular_case

_GENOTYPE_PATTERN = re.compile(r"((\w)\2)+")
_ALPHANUMERIC_CODE_PATTERN = re.compile(r"\d[a-z]+\d|[a-z]\d+[a-z]")
"""Letters and digits that alternate, as in 1e3 or a7f, but not in 2nd or week1."""


def normalize_spelling(level: str) -> str:
    """Return what the spelling variants of `level` have in common."""
    return " ".join(level.casefold().rstrip(".,;").split())


def find_spelling_variants(level_counts: Counter[str]) -> dict[str, str]:
    """Map each spelling variant in `level_counts` to its most frequent spelling.

    Variants differ only in case, whitespace or trailing punctuation.
    """
    spellings_by_key: dict[str, list[str]] = defaultdict(list)
    for level in sorted(level_counts, key=lambda level: (-level_counts[level], level)):
        spellings_by_key[normalize_spelling(level)].append(level)
    return {
        variant: canonical
        for key, (canonical, *variants) in spellings_by_key.items()
        if variants and _is_case_insensitive_word(key, [canonical, *variants])
        for variant in variants
    }


def _is_case_insensitive_word(normalized: str, spellings: list[str]) -> bool:
    """Return whether `spellings` are one word, not case-sensitive codes such as Aa or MBps."""
    if (len(normalized) <= 2 and normalized != "no") or _GENOTYPE_PATTERN.fullmatch(normalized):
        return False
    if _ALPHANUMERIC_CODE_PATTERN.search(normalized):
        return False
    # One mixed-case spelling may be the correct one, as McDonald is for MCDONALD and mcdonald.
    mixed_case_count = sum(not all(map(has_regular_case, text.split())) for text in spellings)
    return mixed_case_count == 0 or (mixed_case_count == 1 and len(normalized) > 5)
