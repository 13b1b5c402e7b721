"""Find the distinct values among Arrow's views of text, as Polars holds it."""

import numpy as np

from duckreg.kernels.jit import Pointer, kernel, routine
from duckreg.kernels.simd import at, load_word, pointer, prefetch, typed

_ODD = 0x2545F4914F6CDD1D
_LOW_BITS = 0xFFFFFFFF

# A view is two words. The first has the length and four bytes; the second has eight more or, for
# text longer than this, its buffer and its place there.
_INLINE = 12

# Shorter text takes as many steps as this, so that no branch depends on its length.
_USUAL = 36

# Words of an entry. The tail of long text is its hash.
_WORDS = 4
_HEAD, _TAIL, _ADDRESS, _ROW = range(_WORDS)

# Views, and long text, are asked for this many bytes ahead.
_AHEAD = 2048

# The table stays sparse: a collision costs a mispredicted branch on every row.
_PLACES_PER_ENTRY = 8


@routine
def _mix(word: int, more: int) -> int:
    return (word ^ (word >> 29) ^ more) * _ODD


@routine
def hash_long(address: int, size: int) -> int:
    """Of all but the first four bytes, which a view holds itself."""
    word = load_word(address + size - 8) * _ODD
    for k in range(4, max(size, _USUAL) - 8, 8):
        word = _mix(word, load_word(address + min(k, size - 8)))
    return word


@routine
def same_long(address: int, other: int, size: int) -> bool:
    unlike = load_word(address + size - 8) ^ load_word(other + size - 8)
    for k in range(4, max(size, _USUAL) - 8, 8):
        unlike |= load_word(address + min(k, size - 8)) ^ load_word(other + min(k, size - 8))
    return unlike == 0


@routine
def _place(places: Pointer, mask: int, entries: Pointer, head: int, tail: int, address: int) -> int:
    """Where a value's id is, or would go."""
    place = _mix(_mix(head * _ODD, tail), head) >> 32 & mask
    while places[place] != 0:
        entry = at(entries, _WORDS * places[place])
        alike = (entry[_HEAD] == head) & (entry[_TAIL] == tail)
        if alike and (address == 0 or same_long(address, entry[_ADDRESS], head & _LOW_BITS)):
            break
        place = (place + 1) & mask
    return place


@kernel
def number_views(
    views: np.ndarray,
    buffers: np.ndarray,
    validity: int,
    first: int,
    ids: np.ndarray,
    table: np.ndarray,
    known: np.ndarray,
    size: int,
) -> tuple[int, int]:
    """Number the rows from `first` on, NULL as 0, until `known` is full; it has `size` entries.

    `table` starts empty. `buffers` and `validity` are addresses; the latter is 0 if no value is
    NULL. Returns how many rows have their ids, and the new size.
    """
    places, mask, entries = pointer(table), len(table) - 1, pointer(known)
    for k in range(1, size):
        entry = at(entries, _WORDS * k)
        places[_place(places, mask, entries, entry[_HEAD], entry[_TAIL], entry[_ADDRESS])] = k
    for i in range(len(ids)):
        row = first + i
        prefetch(pointer(views), 2 * row + _AHEAD // 8)
        if validity and not typed(validity, np.uint8)[row >> 3] >> (row & 7) & 1:
            ids[i] = 0
            continue
        head, tail, address = pointer(views)[2 * row], pointer(views)[2 * row + 1], 0
        if head & _LOW_BITS > _INLINE:
            address = pointer(buffers)[tail & _LOW_BITS] + (tail >> 32)
            prefetch(typed(address, np.uint8), _AHEAD)
            tail = hash_long(address, head & _LOW_BITS)
        place = _place(places, mask, entries, head, tail, address)
        if places[place] == 0:
            if size == len(known):
                return i, size
            entry = at(entries, _WORDS * size)
            entry[_HEAD], entry[_TAIL], entry[_ADDRESS], entry[_ROW] = head, tail, address, row
            places[place], size = size, size + 1
        ids[i] = places[place]
    return len(ids), size


def first_rows(
    views: np.ndarray, buffers: np.ndarray, validity: int, first: int, ids: np.ndarray
) -> np.ndarray:
    """Number all these rows as `number_views` does. Returns those where ids 1… first appear."""
    known, size, done = np.empty((256, _WORDS), np.int64), 1, 0
    while done < len(ids):
        known, old = np.empty((4 * len(known), _WORDS), np.int64), known
        known[:size] = old[:size]
        table = np.zeros(_PLACES_PER_ENTRY * len(known), np.int32)
        more, size = number_views(
            views, buffers, validity, first + done, ids[done:], table, known, size
        )
        done += more
    return known[1:size, _ROW]
