"""Read Arrow columns in place, as doubles less a shift. NULL becomes NaN."""

from typing import NamedTuple

import numpy as np

from duckreg.kernels.jit import Pointer, kernel, routine
from duckreg.kernels.simd import (
    LANES,
    at,
    gather_as_doubles,
    if_set,
    load,
    load_as_doubles,
    load_one,
    pointer,
    prefetch,
    splat,
    store,
    typed,
)

(ABSENT, NULL, BIT, FLOAT64, FLOAT32, INT8, UINT8, INT16, UINT16, INT32, UINT32) = range(11)
(DAYS, INT64, UINT64, TICKS, INT128, UINT128) = range(11, 17)

_BITS = np.array([0, 0, 1, 64, 32, 8, 8, 16, 16, 32, 32, 32, 64, 64, 64, 128, 128])

# Words of an ArrowArray.
_NULL_COUNT, _OFFSET, _BUFFERS, _CHILDREN = 1, 2, 5, 6

_LOW_BITS = 0xFFFFFFFF
_WORD = 2.0**32

# Values are asked for this many rows ahead of those being read, and their validity twice as far.
_AHEAD = 512


class View(NamedTuple):
    """Where a column lies. A table of views is an array with one row of these words for each."""

    storage: int
    data: int
    validity: int  # 0 if no value is NULL
    first: int


_WORDS = len(View._fields)


def new_views(count: int) -> np.ndarray:
    """All absent."""
    return np.zeros((count, _WORDS), np.int64)


@routine
def view_at(views: Pointer, j: int) -> View:
    words = at(views, j * _WORDS)
    return View(words[0], words[1], words[2], words[3])


@routine
def set_view(views: Pointer, j: int, view: View) -> None:
    words = at(views, j * _WORDS)
    words[0], words[1], words[2], words[3] = view


@routine
def view_of(array: Pointer, storage: int, first: int) -> View:
    """Of an ArrowArray, from its row `first`."""
    if storage <= NULL:
        return View(storage, 0, 0, 0)
    buffers = typed(array[_BUFFERS], np.int64)
    validity = buffers[0] if array[_NULL_COUNT] != 0 else 0
    return View(storage, buffers[1], validity, array[_OFFSET] + first)


@kernel
def describe(address: int, positions: np.ndarray, storage: np.ndarray, out: np.ndarray) -> None:
    """Find the buffers of some children of a struct in the Arrow C data interface."""
    parent = typed(address, np.int64)
    children = typed(parent[_CHILDREN], np.int64)
    for j in range(len(positions)):
        child = typed(children[positions[j]] if storage[j] > NULL else 0, np.int64)
        set_view(pointer(out), j, view_of(child, storage[j], parent[_OFFSET]))


@routine
def prefetch_rows(column: View, rows: Pointer, count: int) -> None:
    data, first, bits = typed(column.data, np.uint8), column.first, _BITS[column.storage]
    for i in range(count if bits else 0):
        prefetch(data, (first + rows[i]) * bits >> 3)


@routine
def _wide_integer(words: Pointer, signed: bool, shift: float) -> float:
    low, high, sign = words[0], words[1], 1.0
    if signed and high < 0:
        low, high, sign = -low, ~high + (low == 0), -1.0
    value = ((high >> 32) & _LOW_BITS) * _WORD**3 - sign * shift
    value = value + (high & _LOW_BITS) * _WORD**2 + ((low >> 32) & _LOW_BITS) * _WORD
    return sign * (value + (low & _LOW_BITS))


@routine
def _copy(
    data: Pointer, rows: Pointer, gather: bool, count: int, shift: float, out: Pointer
) -> None:
    whole = count & -LANES
    if gather:
        for i in range(0, whole, LANES):
            store(out, i, gather_as_doubles(data, at(rows, i)) - splat(shift))
    else:
        for i in range(0, whole, LANES):
            prefetch(data, i + _AHEAD)
            store(out, i, load_as_doubles(data, i) - splat(shift))
    for i in range(whole, count):
        out[i] = np.float64(load_one(data, rows[i] if gather else i)) - shift


@routine
def read_column(
    column: View,
    start: int,
    order: Pointer,
    gather: bool,
    count: int,
    shift: float,
    out: Pointer,
) -> None:
    """Rows start… of a column, or with `gather` the rows order[start…]."""
    storage, data = column.storage, column.data
    first, rows = column.first + (0 if gather else start), at(order, start)
    if storage == FLOAT64:
        _copy(at(typed(data, np.float64), first), rows, gather, count, shift, out)
    elif storage == FLOAT32:
        _copy(at(typed(data, np.float32), first), rows, gather, count, shift, out)
    elif storage in (INT32, DAYS):
        _copy(at(typed(data, np.int32), first), rows, gather, count, shift, out)
    elif storage in (INT64, TICKS):
        # Both halves convert exactly, so the shift comes off before any digit is lost.
        for i in range(count):
            value = typed(data, np.int64)[first + (rows[i] if gather else i)]
            out[i] = ((value >> 32) * _WORD - shift) + (value & _LOW_BITS)
    elif storage == INT8:
        _copy(at(typed(data, np.int8), first), rows, gather, count, shift, out)
    elif storage == UINT8:
        _copy(at(typed(data, np.uint8), first), rows, gather, count, shift, out)
    elif storage == INT16:
        _copy(at(typed(data, np.int16), first), rows, gather, count, shift, out)
    else:
        _read_rare(storage, data, first, rows, gather, count, shift, out)
    if storage in (DAYS, TICKS):
        _mark_infinite(storage, data, first, rows, gather, count, out)
    if column.validity != 0:
        _mark_nulls(column.validity, first, rows, gather, count, out)


@routine
def _read_rare(
    storage: int,
    data: int,
    first: int,
    rows: Pointer,
    gather: bool,
    count: int,
    shift: float,
    out: Pointer,
) -> None:
    for i in range(count):
        row = first + (rows[i] if gather else i)
        if storage == BIT:
            out[i] = ((np.int64(typed(data, np.uint8)[row >> 3]) >> (row & 7)) & 1) - shift
        elif storage == UINT16:
            out[i] = typed(data, np.uint16)[row] - shift
        elif storage == UINT32:
            out[i] = typed(data, np.uint32)[row] - shift
        elif storage == UINT64:
            value = typed(data, np.int64)[row]
            out[i] = (((value >> 32) & _LOW_BITS) * _WORD - shift) + (value & _LOW_BITS)
        elif storage == NULL:
            out[i] = np.nan
        else:
            out[i] = _wide_integer(at(typed(data, np.int64), 2 * row), storage == INT128, shift)


@routine
def _mark_infinite(
    storage: int, data: int, first: int, rows: Pointer, gather: bool, count: int, out: Pointer
) -> None:
    """DuckDB stores an infinite date or timestamp as the largest integer."""
    largest = 2**31 - 1 if storage == DAYS else 2**63 - 1
    for i in range(count):
        row = first + (load_one(rows, i) if gather else i)
        value = typed(data, np.int32)[row] if storage == DAYS else typed(data, np.int64)[row]
        if abs(value) == largest:
            out[i] = np.inf


@routine
def _mark_nulls(
    validity: int, first: int, rows: Pointer, gather: bool, count: int, out: Pointer
) -> None:
    bits, whole = typed(validity, np.uint8), 0 if gather else count & -32
    prefetch(bits, (first + 2 * _AHEAD) >> 3)
    for i in range(0, whole, 32):
        row = first + i
        word = np.int64(bits[(row + 31) >> 3]) << 32
        for k in range(4):
            word |= np.int64(bits[(row >> 3) + k]) << 8 * k
        for k in range(0, 32, LANES):
            store(out, i + k, if_set(word >> (row & 7) >> k, load(out, i + k), splat(np.nan)))
    for i in range(whole, count):
        row = first + (rows[i] if gather else i)
        valid = np.int64(load_one(bits, row >> 3)) >> (row & 7) & 1
        typed(out, np.int64)[i] |= valid - 1  # all ones is a NaN, and takes no branch
