"""Sets of ids, as ascending arrays of their 64-bit hashes."""

from collections.abc import Iterable

import numpy as np


def select_distinct(hashes: np.ndarray) -> np.ndarray:
    """Return the distinct `hashes` in ascending order."""
    sorted_hashes = np.sort(hashes)
    is_first = np.ones(len(hashes), bool)
    is_first[1:] = sorted_hashes[1:] != sorted_hashes[:-1]
    return sorted_hashes[is_first]


def is_in_sorted(hashes: np.ndarray, sorted_hashes: np.ndarray) -> np.ndarray:
    """Return whether each of `hashes` occurs in `sorted_hashes`, which must be ascending."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    return sorted_hashes.take(np.searchsorted(sorted_hashes, hashes), mode="clip") == hashes


def find_overlapping(sorted_hashes: np.ndarray, other_hash_arrays: Iterable[np.ndarray]) -> list[int]:
    """Return the indices of those `other_hash_arrays` that share a 64-bit hash with `sorted_hashes`."""
    # A lookup table of the leading bits, at most a sixteenth full, avoids most of the binary searches.
    shift = 60 - len(sorted_hashes).bit_length()
    has_prefix = np.zeros(1 << (64 - shift), bool)
    has_prefix[(sorted_hashes >> shift).view(np.int64)] = True
    indices = []
    for index, hashes in enumerate(other_hash_arrays):
        candidates = hashes[has_prefix[(hashes >> shift).view(np.int64)]]
        if is_in_sorted(candidates, sorted_hashes).any():
            indices.append(index)
    return indices
