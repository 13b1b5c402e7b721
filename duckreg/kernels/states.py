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
from duckreg.kernels.arrow import FLOAT64, INT64, NULL, View, read_column
from duckreg.kernels.double_double import packed
from duckreg.kernels.jit import ONE, ZERO, Pointer, kernel, routine
from duckreg.kernels.scatter import (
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
    load_between,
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

# Rows are staged this many at a time, while the states of as many more are fetched.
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


class Setting(NamedTuple):
    """A row's value is at its number & mask. One that the aggregate lacks is a single 0."""

    values: Pointer
    mask: int
    has_nulls: bool


class Given(NamedTuple):
    """What `update` has been given."""

    x: Lists
    y: View
    x_kind: Kind
    y_kind: Kind
    penalty: Setting
    l1_ratio: Setting
    states: Pointer


class Stage(NamedTuple):
    """Room for some rows as high + low, each [1, features, target, zeros], and for their states."""

    rows: Pointer
    lows: Pointer
    states: Pointer


class Staged(NamedTuple):
    fault: int
    stop: int  # the first row that has not been looked at
    rows: int
    width: int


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
def _read(column: View, start: int, count: int, out: Pointer, low: Pointer) -> None:
    """Integers past 2^53 get a low part: the digits that a double has no room for."""
    in_order, gather = typed(out, np.int32), start < 0
    read_column(column, start, in_order, gather, count, 0.0, out)
    for j in range(count if column.storage >= INT64 else 0):
        if abs(out[j]) >= _EXACT:
            read_column(column, start + j, in_order, gather, ONE, out[j], at(low, j))


@routine
def _setting(chunk: int, place: int, zero: Pointer) -> Setting:
    if place >= _column_count(chunk):
        return Setting(zero, 0, False)
    vector, gaps = vector_of(chunk, place), False
    validity = validity_of(vector)
    for i in range(size_of(chunk) if validity else 0):
        gaps |= not _is_valid(validity, i)
    return Setting(typed(data_of(vector), np.float64), -1, gaps)


@routine
def _admit(call: Any, state: int, width: int, penalty: float, ratio: float, given: Given) -> int:
    """For a row that is its state's first, or disagrees with it."""
    header = record_at(state, HEADER)
    if not (0 <= penalty < np.inf and 0 <= ratio <= 1):
        call.first, call.second = penalty, ratio
        return layout.BAD_SETTING
    if header.width:
        return _disagreement(call, header, width, penalty, ratio)
    _start(state, width, penalty, ratio, given.x_kind, given.y_kind)
    return DONE


@routine
def _infinite_place(row: Pointer, width: int) -> int:
    for j in range(width):
        if math.isinf(row[j]):
            return j
    return 0


@routine
def _stage(call: Any, given: Given, start: int, stop: int, stage: Stage) -> Staged:
    """Check rows and copy the complete ones, until `stop` or a list of another length."""
    x, y, zero, largest = given.x, given.y, splat(0.0), splat(_LARGEST)
    plain_x = x.items.storage == FLOAT64 and x.items.validity == 0
    targets, target_lows, count, width = on_stack(_ROWS), on_stack(_ROWS), 0, 0
    for i in range(0, _ROWS, LANES):
        store(target_lows, i, zero)
    _read(y, start, stop - start, targets, target_lows)
    for i in range(start, stop):
        if x.validity and not _is_valid(x.validity, i):
            continue
        first, length = i * x.length, x.length
        if length == 0:
            first, length = x.entries[2 * i], x.entries[2 * i + 1]
        if length + 2 != width:
            if width:
                return Staged(DONE, i, count, width)
            if not 0 < length <= MOST_FEATURES:
                call.first = length
                return Staged(layout.BAD_LENGTH, i, 0, 0)
            width = length + 2
        state, row, low = (
            given.states[i],
            at(stage.rows, count * PAIRED),
            at(stage.lows, count * PAIRED),
        )
        header = record_at(state, HEADER)
        penalty = given.penalty.values[i & given.penalty.mask]
        ratio = given.l1_ratio.values[i & given.l1_ratio.mask]
        if (header.width != width) | (header.penalty != penalty) | (header.l1_ratio != ratio):
            fault = _admit(call, state, width, penalty, ratio, given)
            if fault != DONE:
                return Staged(fault, i, 0, 0)
        finite = abs(targets[i - start]) <= _LARGEST
        for j in range(0, PAIRED, LANES):
            if j <= width:
                items, end = typed(x.items.data, np.float64), width - 1 if plain_x else 0
                values = load_between(items, first + j - 1, 1 - j, end - j)
                finite &= within(values, largest)
                store(row, j, values)
                store(low, j, zero)
        if not plain_x:
            _read(x.items, first, length, at(row, 1), at(low, 1))
            for j in range(1, width - 1):
                finite &= abs(row[j]) <= _LARGEST
        row[0], row[width - 1], low[width - 1] = 1.0, targets[i - start], target_lows[i - start]
        if finite:
            stage.states[count] = state
            count += 1
        elif _infinite_place(row, width):
            call.first, call.second = _infinite_place(row, width), length
            return Staged(layout.INFINITE, i, 0, 0)
    return Staged(DONE, stop, count, width)


@routine
def _shift_staged(stage: Stage, start: int, count: int, width: int) -> int:
    """Shift rows from `start`. Returns the first later one that needs a new shift."""
    for i in range(start, count):
        cell, row = _cell_of(stage.states[i], width), at(stage.rows, i * PAIRED)
        if not suits_shift(cell, row):
            if i > start and not math.isnan(cell.shift[1]):
                return i
            renew_shift(cell, row, True)
        record_at(stage.states[i], HEADER).kept += 1
        shift_row(cell, row, at(stage.lows, i * PAIRED), False, 1.0)
    return count


@routine
def _add_staged(stage: Stage, count: int, width: int, later: Pointer, last: int) -> None:
    """later[…last] are the states of the rows that follow."""
    start, end = ZERO, _used_bytes(width) // 8 - 1
    while start < count:
        stop = _shift_staged(stage, start, count, width)
        for i in range(start, stop):
            coming = later[min(i, last)]
            for word in (ZERO, 8 * ONE, end):  # `add_products` fetches what lies between
                prefetch(typed(coming, np.int64), word)
            row, low = at(stage.rows, i * PAIRED), at(stage.lows, i * PAIRED)
            add_products(_cell_of(stage.states[i], width), row, low, _cell_of(coming, width))
        start = stop


def update(address: int, chunk: int, state_list: int) -> int:
    """The chunk has the target, the features, and any penalty and l1_ratio."""
    call, states, size = record_at(address, CALL), typed(state_list, np.int64), size_of(chunk)
    storages = typed(call.types, np.int64)
    target, features = vector_of(chunk, 0), vector_of(chunk, 1)
    y_kind, outer = _kind_of(target, storages), _kind_of(features, storages)
    if y_kind.storage <= layout.NOT_A_NUMBER:
        return layout.BAD_TARGET
    if outer.storage == NULL:
        return DONE
    if outer.storage == layout.LIST:
        items, entries = _list_items(features), data_of(features)
    elif outer.storage == layout.ARRAY:
        items, entries = _array_items(features), 0
    else:
        return layout.BAD_FEATURES
    x_kind = _kind_of(items, storages)
    if x_kind.storage <= layout.NOT_A_NUMBER:
        return layout.BAD_FEATURES
    zero = on_stack(1)
    zero[0] = 0.0
    penalty, ratio = _setting(chunk, 2 * ONE, zero), _setting(chunk, 3 * ONE, zero)
    if penalty.has_nulls or ratio.has_nulls:
        call.first, call.second = np.nan if penalty.has_nulls else 0.0, np.nan
        return layout.BAD_SETTING
    x = Lists(_view(items, x_kind), typed(entries, np.int64), outer.length, validity_of(features))
    given = Given(x, _view(target, y_kind), x_kind, y_kind, penalty, ratio, states)
    stage = Stage(on_stack(_STAGED), on_stack(_STAGED), typed(on_stack(_ROWS), np.int64))
    start = ZERO
    while start < size:
        fault, start, count, width = _stage(call, given, start, min(start + _ROWS, size), stage)
        if fault != DONE:
            return fault
        following = min(start, size - 1)
        _add_staged(stage, count, width, at(states, following), size - 1 - following)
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
