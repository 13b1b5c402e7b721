"""Number integers that lie close together through a table with a place for each."""

import numpy as np

from duckreg.kernels.jit import kernel
from duckreg.kernels.simd import pointer


@kernel
def number(
    table: np.ndarray, least: int, words: np.ndarray, ids: np.ndarray, size: int, firsts: np.ndarray
) -> int:
    """table[word - least] is a word's id + 1. New ones follow `size`; returns their count."""
    places, added = pointer(table), 0
    for i in range(len(words)):
        place = words[i] - least
        if places[place] == 0:
            firsts[added] = i
            added += 1
            places[place] = size + added
        ids[i] = places[place] - 1
    return added
