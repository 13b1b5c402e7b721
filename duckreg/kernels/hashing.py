"""Hash tables for keys, and the row hashes that deal rows into folds."""

import numpy as np

from duckreg.kernels.block import ROWS, STRIDE, Rows, open_block, pack, slot_values_of, slots_of
from duckreg.kernels.jit import kernel, routine
from duckreg.kernels.simd import at, pointer, typed

_ODD = -0x61C8864680B583EB  # 2^64 / golden ratio
_COPY_BITS = 10  # enough to count to the largest number of folds
_PROBES = 32


@routine
def mix(word: int) -> int:
    word = (word ^ ((word >> 32) & 0xFFFFFFFF)) * _ODD
    return word ^ ((word >> 32) & 0xFFFFFFFF)


@routine
def _place(table: np.ndarray, word: int) -> int:
    """Where `word` is, or would go, in a table of (word, id + 1) rows."""
    entries, mask = pointer(table), len(table) - 1
    place = mix(word) & mask
    while entries[2 * place] != word and entries[2 * place + 1] != 0:
        place = (place + 1) & mask
    return place


@kernel
def look_up(table: np.ndarray, words: np.ndarray, ids: np.ndarray) -> int:
    """Write each word's id, -1 if it has none. Returns how many have none."""
    unknown = 0
    for i in range(len(words)):
        found = pointer(table)[2 * _place(table, words[i]) + 1]
        ids[i] = found - 1
        unknown += found == 0
    return unknown


@kernel
def insert(
    table: np.ndarray, words: np.ndarray, ids: np.ndarray, start: int, size: int, firsts: np.ndarray
) -> tuple[int, int]:
    """Number new words from `size` on, until `firsts` is full. Returns (next row, words added)."""
    added = 0
    for i in range(start, len(words)):
        if ids[i] < 0:
            place = _place(table, words[i])
            if table[place, 1] == 0:
                if added == len(firsts):
                    return i, added
                firsts[added] = i
                added += 1
                table[place, 0], table[place, 1] = words[i], size + added
            ids[i] = table[place, 1] - 1
    return len(words), added


@kernel
def move_entries(old: np.ndarray, table: np.ndarray) -> None:
    for k in range(len(old)):
        if old[k, 1] != 0:
            place = _place(table, old[k, 0])
            table[place, 0], table[place, 1] = old[k, 0], old[k, 1]


@kernel
def count_ids(ids: np.ndarray, counts: np.ndarray) -> None:
    for i in range(len(ids)):
        pointer(counts)[ids[i]] += 1


@kernel
def translate(ids: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(ids)):
        out[i] = pointer(table)[ids[i]]


@kernel
def hash_rows(
    rows: Rows,
    start: int,
    stop: int,
    seed: int,
    divisors: np.ndarray,
    slot_hashes: np.ndarray,
    out: np.ndarray,
) -> None:
    """A non-negative hash of each row's values, or -1 for a row that will be dropped."""
    block = open_block(rows)
    no_shift = np.zeros(block.width)
    for first in range(start, stop, ROWS):
        count, hashes = min(ROWS, stop - first), at(pointer(out), first)
        _, sparse = pack(block, first, count, pointer(no_shift), block.unused_faults)
        for i in range(count):
            hashes[i] = mix(seed + 1)
        for j in range(block.width):
            column = at(block.values, j * STRIDE)
            if divisors[j] != 1:
                for i in range(count):
                    column[i] /= divisors[j]
            for i in range(count):
                bits = typed(column, np.int64)[i]
                hashes[i] = mix(hashes[i] + (0 if bits << 1 == 0 else bits))  # -0.0 is 0.0
        for i in range(count):
            for k in range(block.slot_counts[i] if sparse else 0):
                hashes[i] = mix(hashes[i] + slot_hashes[slots_of(block, i)[k]])
                if block.first_scaled <= k < block.categories:
                    hashes[i] += typed(slot_values_of(block, i), np.int64)[k] << 1
            hashes[i] = mix(hashes[i]) & (2**62 - 1) if block.values[i] > 0 else -1
    no_shift[0] = 0.0  # keeps the array alive until here


@routine
def _copy_place(table: np.ndarray, tag: int) -> int:
    """The entry that counts this row's copies. A full table forgets another row to make room."""
    mask = len(table) - 1
    for probe in range(_PROBES):
        entry = table[(tag + probe) & mask]
        if entry == 0 or entry >> _COPY_BITS == tag:
            return (tag + probe) & mask
    return tag & mask


@kernel
def deal_copies(
    table: np.ndarray, hashes: np.ndarray, groups: np.ndarray, folds: int, out: np.ndarray
) -> int:
    """Send the k-th copy of a row to fold (hash + k) mod folds. Returns the entries added."""
    added = 0
    for i in range(len(hashes)):
        copies = 0
        if hashes[i] >= 0:
            tag = (mix(hashes[i] + groups[i] * _ODD) >> _COPY_BITS) | (1 << 52)
            place = _copy_place(table, tag)
            added += table[place] == 0
            if table[place] >> _COPY_BITS == tag:
                copies = (table[place] + 1) & (2**_COPY_BITS - 1)
                copies = 0 if copies == folds else copies
            table[place] = (tag << _COPY_BITS) | copies
        out[i] = (hashes[i] + copies) % folds
    return added


@kernel
def move_copies(old: np.ndarray, table: np.ndarray) -> None:
    for k in range(len(old)):
        if old[k] != 0:
            table[_copy_place(table, old[k] >> _COPY_BITS)] = old[k]
