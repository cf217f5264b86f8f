"""Vectorized hashes of integers and strings."""

import numpy as np
from numpy.typing import NDArray


def hash_integers(seed: int, indices: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return the elements at `indices` of the SplitMix64 sequence for `seed`."""
    mixed: NDArray[np.uint64] = indices * np.uint64(0x9E3779B97F4A7C15)
    mixed += np.uint64((seed + 1) * 0xD1B54A32D192ED03 % 2**64)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def hash_strings(strings: list[str]) -> NDArray[np.uint64]:
    """Hash each of `strings` by tabulation: sum a hash of each character and its index."""
    lengths = np.fromiter(map(len, strings), np.intp, len(strings)) + 1
    starts = lengths.cumsum() - lengths
    null_terminated = "\0".join([*strings, ""]).encode("utf-32-le", "surrogatepass")
    character_indices = np.arange(lengths.sum()) - starts.repeat(lengths)
    packed = (character_indices << 32 | np.frombuffer(null_terminated, "<u4")).view(np.uint64)
    return np.add.reduceat(hash_integers(0, packed), starts)
