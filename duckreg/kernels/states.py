"""The kernels of SQL's aggregates: rows go straight to their group's state, and states merge.

`update` and `combine` return DONE, or a fault whose values they leave in the call's record.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import carray
from numba.extending import register_jitable

from duckreg.kernels import state_layout as layout
from duckreg.kernels.accumulate import KEPT, Cells
from duckreg.kernels.arrow import FLOAT64, INT64, View, read_column
from duckreg.kernels.double_double import packed
from duckreg.kernels.jit import ONE, ZERO, Pointer, kernel, routine
from duckreg.kernels.scatter import (
    AHEAD,
    WIDEST,
    Cell,
    add_products,
    renew_shift,
    shift_row,
    suits_shift,
)
from duckreg.kernels.simd import (
    LANES,
    PAIRED,
    address_of,
    at,
    load,
    on_stack,
    prefetch,
    splat,
    store,
    typed,
    within,
)
from duckreg.kernels.state_layout import CALL, DONE, HEADER, MOST_FEATURES, padded
from duckreg.kernels.transform import merge
from duckreg.kernels.vectors import (
    copy_bytes,
    data_of,
    imported,
    record_at,
    size_of,
    validity_of,
    vector_of,
)

assert MOST_FEATURES + 2 <= WIDEST
register_jitable(padded)

_column_count = imported("data_chunk_get_column_count", 1)
_type_of = imported("vector_get_column_type", 1)
_destroy_type = imported("destroy_logical_type", 1)
_type_number = imported("get_type_id", 1)
_decimal_type_number = imported("decimal_internal_type", 1)
_decimal_scale = imported("decimal_scale", 1)
_array_length = imported("array_type_array_size", 1)
_list_items = imported("list_vector_get_child", 1)
_array_items = imported("array_vector_get_child", 1)

_HEADER_BYTES = HEADER.itemsize

# Rows are staged this many at a time, each as [1, features, target, zeros].
_ROWS = 32
_STAGED = _ROWS * PAIRED

# For `transform.merge`: a row of its workspace, and all three.
_MERGE_ROW = WIDEST * (WIDEST + 1) // 2 + 3 * WIDEST
_MERGE_SPACE = 3 * _MERGE_ROW

_LARGEST, _EXACT = np.finfo(np.float64).max, 2.0**53


class Kind(NamedTuple):
    """A vector's type."""

    storage: int
    scale: int  # of a decimal
    length: int  # of an array


class Lists(NamedTuple):
    """A vector of lists or of arrays."""

    items: View
    entries: Pointer  # each list's start and length
    length: int  # of every array; 0 for lists
    validity: int


@routine
def _kind_of(vector: int, storages: Pointer) -> Kind:
    handle = typed(on_stack(1), np.int64)
    handle[0] = _type_of(vector)
    # These return less than a word, and the rest of it is undefined.
    storage, scale, length = storages[_type_number(handle[0]) & 255], 0, 0
    if storage == layout.DECIMAL:
        storage = storages[_decimal_type_number(handle[0]) & 255]
        scale = _decimal_scale(handle[0]) & 255
    elif storage == layout.ARRAY:
        length = _array_length(handle[0])
    _destroy_type(address_of(handle))
    return Kind(storage, scale, length)


@routine
def _view(vector: int, kind: Kind) -> View:
    return View(kind.storage, data_of(vector), validity_of(vector), 0)


@routine
def _is_valid(validity: int, row: int) -> bool:
    return validity == 0 or bool(typed(validity, np.int64)[row >> 6] >> (row & 63) & 1)


@routine
def _cell_of(state: int, width: int) -> Cell:
    shift = typed(state + _HEADER_BYTES, np.float64)
    high = at(shift, padded(width))
    return Cell(high, at(high, padded(packed(width, ZERO))), shift, width)


@routine
def _used_bytes(width: int) -> int:
    return _HEADER_BYTES + 8 * (padded(width) + 2 * padded(packed(width, ZERO)))


@routine
def _disagreement(call: Any, header: Any, width: int, penalty: float, l1_ratio: float) -> int:
    if header.width != width:
        call.first, call.second = header.width - 2, width - 2
        return layout.LENGTH_VARIES
    if header.penalty != penalty:
        call.first, call.second = header.penalty, penalty
        return layout.PENALTY_VARIES
    call.first, call.second = header.l1_ratio, l1_ratio
    return layout.RATIO_VARIES if header.l1_ratio != l1_ratio else DONE


@routine
def _start(state: int, width: int, penalty: float, l1_ratio: float, x: Kind, y: Kind) -> None:
    header, cell = record_at(state, HEADER), _cell_of(state, width)
    header.width, header.penalty, header.l1_ratio = width, penalty, l1_ratio
    header.x_storage, header.x_scale = x.storage, x.scale
    header.y_storage, header.y_scale = y.storage, y.scale
    for j in range(0, padded(width), LANES):
        store(cell.shift, j, splat(np.nan))
    for k in range(0, 2 * padded(packed(width, ZERO)), LANES):
        store(cell.high, k, splat(0.0))


@routine
def _read(column: View, start: int, count: int, out: Pointer) -> None:
    read_column(column, start, typed(out, np.int32), start < 0, count, 0.0, out)


@routine
def _read_low_parts(column: View, start: int, count: int, values: Pointer, out: Pointer) -> None:
    """Integers past 2^53 have digits that a double has no room for."""
    for j in range(count):
        if abs(values[j]) >= _EXACT:
            read_column(column, start + j, typed(out, np.int32), j < 0, ONE, values[j], at(out, j))


@routine
def _read_setting(chunk: int, place: int, start: int, count: int, out: Pointer) -> None:
    """0 if this aggregate takes no such argument."""
    if place < _column_count(chunk):
        vector = vector_of(chunk, place)
        _read(View(FLOAT64, data_of(vector), validity_of(vector), 0), start, count, out)
    else:
        for i in range(count):
            out[i] = 0.0


@routine
def _stage(
    x: Lists, y: View, start: int, count: int, lengths: Pointer, rows: Pointer, lows: Pointer
) -> None:
    """A NULL list has the length -1. One that is too long is not read."""
    targets = on_stack(_ROWS)
    _read(y, start, count, targets)
    for k in range(0, count * PAIRED, LANES):
        store(rows, k, splat(0.0))
        store(lows, k, splat(0.0))
    plain = x.items.storage == FLOAT64 and x.items.validity == 0
    for i in range(count):
        source, row, low = start + i, at(rows, i * PAIRED), at(lows, i * PAIRED)
        first, length = source * x.length, x.length
        if not _is_valid(x.validity, source):
            length = -1
        elif x.length == 0:
            first, length = x.entries[2 * source], x.entries[2 * source + 1]
        lengths[i], length = length, length if 0 <= length <= MOST_FEATURES else 0
        row[0], row[length + 1] = 1.0, targets[i]
        if plain:
            for j in range(MOST_FEATURES):  # a constant bound has LLVM unroll it
                if j == length:
                    break
                row[j + 1] = typed(x.items.data, np.float64)[first + j]
        else:
            _read(x.items, first, length, at(row, 1))
            if x.items.storage >= INT64:
                _read_low_parts(x.items, first, length, at(row, 1), at(low, 1))
        if y.storage >= INT64:
            _read_low_parts(y, source, ONE, at(targets, i), at(low, length + 1))


@routine
def _is_finite(row: Pointer) -> bool:
    finite = True
    for j in range(0, PAIRED, LANES):
        finite &= within(load(row, j), splat(_LARGEST))
    return finite


@routine
def _infinite_place(row: Pointer) -> int:
    for j in range(PAIRED):
        if math.isinf(row[j]):
            return j
    return 0


def update(address: int, chunk: int, state_list: int) -> int:
    """The chunk has the target, the features, and any penalty and l1_ratio."""
    call, states, size = record_at(address, CALL), typed(state_list, np.int64), size_of(chunk)
    storages = typed(call.types, np.int64)
    target, features = vector_of(chunk, 0), vector_of(chunk, 1)
    y_kind, outer = _kind_of(target, storages), _kind_of(features, storages)
    if y_kind.storage <= layout.NOT_A_NUMBER:
        return layout.BAD_TARGET
    if outer.storage == layout.LIST:
        items, entries = _list_items(features), data_of(features)
    elif outer.storage == layout.ARRAY:
        items, entries = _array_items(features), 0
    else:
        return layout.BAD_FEATURES
    x_kind = _kind_of(items, storages)
    if x_kind.storage <= layout.NOT_A_NUMBER:
        return layout.BAD_FEATURES
    x = Lists(_view(items, x_kind), typed(entries, np.int64), outer.length, validity_of(features))
    y, rows, lows = _view(target, y_kind), on_stack(_STAGED), on_stack(_STAGED)
    lengths = typed(on_stack(_ROWS), np.int64)
    penalties, ratios = on_stack(_ROWS), on_stack(_ROWS)
    for start in range(0, size, _ROWS):
        count = min(_ROWS, size - start)
        _stage(x, y, start, count, lengths, rows, lows)
        _read_setting(chunk, 2 * ONE, start, count, penalties)
        _read_setting(chunk, 3 * ONE, start, count, ratios)
        for i in range(count):
            state, width, penalty, ratio = (
                states[start + i],
                lengths[i] + 2,
                penalties[i],
                ratios[i],
            )
            header, row, low = record_at(state, HEADER), at(rows, i * PAIRED), at(lows, i * PAIRED)
            if not (0 <= penalty < np.inf and 0 <= ratio <= 1):
                call.first, call.second = penalty, ratio
                return layout.BAD_SETTING
            if lengths[i] < 0:
                continue
            if not 0 < lengths[i] <= MOST_FEATURES:
                call.first = lengths[i]
                return layout.BAD_LENGTH
            if header.width == 0:
                _start(state, width, penalty, ratio, x_kind, y_kind)
            elif header.width != width or header.penalty != penalty or header.l1_ratio != ratio:
                return _disagreement(call, header, width, penalty, ratio)
            if not _is_finite(row):
                if _infinite_place(row):
                    call.first, call.second = _infinite_place(row), lengths[i]
                    return layout.INFINITE
                continue
            cell, coming = _cell_of(state, width), states[min(start + i + AHEAD, size - 1)]
            for word in range(0, _HEADER_BYTES // 8 + padded(width), 8):
                prefetch(typed(coming, np.int64), word)
            if not suits_shift(cell, row):
                renew_shift(cell, row, True)
            header.kept += 1
            shift_row(cell, row, low, False, 1.0)
            add_products(cell, row, low, _cell_of(coming, width))
    return DONE


@routine
def _as_cells(cell: Cell, counts: Pointer) -> Cells:
    size = (1, packed(cell.width, ZERO))
    high, low = carray(cell.high, size), carray(cell.low, size)
    shift = carray(cell.shift, (1, cell.width))
    return Cells(high, low, shift, carray(counts, (1, 4)), carray(counts, (1, 0)))


def combine(address: int, source_list: int, target_list: int) -> int:
    """The sources stay as they are: a window's tree uses each many times."""
    call = record_at(address, CALL)
    sources, targets = typed(source_list, np.int64), typed(target_list, np.int64)
    work, counts = carray(on_stack(_MERGE_SPACE), (3, _MERGE_ROW)), on_stack(4)
    slots = typed(on_stack(PAIRED), np.int64)
    work[:] = 0.0
    for j in range(PAIRED):
        slots[j] = j
    for j in range(4):
        counts[j] = 0.0
    counts[KEPT] = 1.0  # `merge` asks only whether there are rows
    for i in range(call.count):
        theirs, ours = record_at(sources[i], HEADER), record_at(targets[i], HEADER)
        width = theirs.width
        if width and ours.width:
            fault = _disagreement(call, ours, width, theirs.penalty, theirs.l1_ratio)
            if fault != DONE:
                return fault
        if width and ours.kept == 0:
            copy_bytes(targets[i], sources[i], _used_bytes(width))
        elif theirs.kept:
            source, target = _cell_of(sources[i], width), _cell_of(targets[i], width)
            renew_shift(target, source.shift, True)
            ours.kept += theirs.kept
            only, same, counts[KEPT] = carray(slots, (1,)), carray(slots, (width,)), 1.0
            merge(
                _as_cells(source, counts), only, _as_cells(target, counts), only, same, ZERO, work
            )
    return DONE


@kernel
def read_headers(states: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(states)):
        copy_bytes(out.ctypes.data + i * _HEADER_BYTES, states[i], _HEADER_BYTES)


@kernel
def read_sums(states: np.ndarray, cells: Cells) -> None:
    """Copy states of the cells' width, one to each."""
    width = cells.shift.shape[1]
    for i in range(len(states)):
        cell = _cell_of(states[i], width)
        cells.counts[i, KEPT] = record_at(states[i], HEADER).kept
        for j in range(width):
            cells.shift[i, j] = cell.shift[j]
        for k in range(packed(width, ZERO)):
            cells.high[i, k], cells.low[i, k] = cell.high[k], cell.low[k]
