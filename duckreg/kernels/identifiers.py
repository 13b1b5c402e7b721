"""Number the values of a column that has very many: close integers by place, bytes by hash."""

from typing import NamedTuple

import numpy as np

from duckreg.kernels.jit import kernel
from duckreg.kernels.simd import pointer, prefetch

_ODD = 0x2545F4914F6CDD1D
_AHEAD, _WORDS_AHEAD = 16, 256
_GREATEST = 2**63 - 1


class Bytes(NamedTuple):
    """Value k is data[starts[k] : starts[k + 1]]."""

    starts: np.ndarray
    data: np.ndarray


@kernel
def look_up(table: np.ndarray, least: int, words: np.ndarray, ids: np.ndarray) -> tuple[int, int]:
    """Write the ids that `number` has given. Returns the least and greatest word without one."""
    places, size = pointer(table), np.uint64(len(table))
    low, high = _GREATEST, -_GREATEST - 1
    for i in range(len(words)):
        prefetch(pointer(words), i + _WORDS_AHEAD)
        place = np.uint64(words[i] - least)
        ids[i] = places[place] - 1 if place < size else -1
        if ids[i] < 0:
            low, high = min(low, words[i]), max(high, words[i])
    return low, high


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


@kernel
def hash_bytes(values: Bytes, rows: np.ndarray, salt: int, out: np.ndarray) -> None:
    starts, data = values.starts, pointer(values.data)
    for i, row in enumerate(rows):
        word = np.int64(salt)
        for k in range(starts[row], starts[row + 1]):
            word = (word ^ (word >> 29) ^ (np.int64(data[k]) + 1)) * _ODD
        out[i] = word


@kernel
def compare_bytes(
    values: Bytes, rows: np.ndarray, known: Bytes, ids: np.ndarray, differs: np.ndarray
) -> None:
    ours, theirs, last = pointer(values.data), pointer(known.data), len(rows) - 1
    for i, row in enumerate(rows):
        prefetch(pointer(known.starts), ids[min(i + 2 * _AHEAD, last)])
        prefetch(theirs, known.starts[ids[min(i + _AHEAD, last)]])
        start, other = values.starts[row], known.starts[ids[i]]
        size = values.starts[row + 1] - start
        unlike = size != known.starts[ids[i] + 1] - other
        for k in range(0 if unlike else size):
            unlike |= ours[start + k] != theirs[other + k]
        differs[i] = unlike
