"""Pack a few hundred rows into cache, where every row kernel works on them.

Column 0 of a block is the square root of the row's weight, 0 for a dropped row. The numbers
follow, shifted. Levels and gaps are not columns: each row lists the *slots* in which it has a 1
or, where a level interacts with a number, that number.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from duckreg.kernels.arrow import ABSENT, FLOAT64, read_column, view_at
from duckreg.kernels.jit import Pointer, inlined, kernel, routine
from duckreg.kernels.simd import (
    LANES,
    at,
    fma,
    if_above,
    if_nan,
    lane,
    load,
    magnitude,
    pointer,
    prefetch,
    splat,
    store,
    total,
    typed,
)

ROWS = 256
STRIDE = ROWS + 8  # a power of two would put every column in the same cache sets
_PADDING = 8  # columns of zeros, which fill the last tile or vector of a row

# Rows of the fault tally, which has one entry per column. WEIGHTLESS counts weights of 0 in column
# 0, and in another the rows that lack both it and their weight.
FAULTS = 4
MISSING, INFINITE, NEGATIVE, WEIGHTLESS = range(FAULTS)


class Rows(NamedTuple):
    """The rows that a kernel reads, and one thread's space to pack them in."""

    columns: np.ndarray  # a table of views: the weights, then the numbers
    codes: np.ndarray  # [categories, rows]: each row's slot
    scales: np.ndarray  # for the last of the categories, what the row has there in place of 1
    skip: np.ndarray  # rows to drop; empty if there are none
    order: np.ndarray  # empty to take the rows as they lie
    imputed: int
    space: np.ndarray


class Block(NamedTuple):
    columns: Pointer
    weighted: bool
    width: int
    imputed: int
    codes: Pointer
    categories: int
    code_stride: int
    scales: Pointer
    first_scaled: int
    skip: Pointer
    skips: bool
    order: Pointer
    gather: bool
    values: Pointer
    squares: Pointer
    unused_faults: Pointer
    slot_counts: Pointer
    slots: Pointer
    slot_values: Pointer  # weighted, as the numbers are


def aligned_zeros(count: int) -> np.ndarray:
    """They start on a cache line, and a whole vector can be read at their end."""
    space = np.zeros(count + 16)
    start = -space.__array_interface__["data"][0] % 64 // 8
    return space[start : start + count]


def scratch(width: int, slots_per_row: int) -> np.ndarray:
    """Space for one block."""
    columns = (width + _PADDING) * (STRIDE + 1 + FAULTS)
    return aligned_zeros(columns + ROWS * (2 * slots_per_row + 1))


@routine
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@routine
def open_block(rows: Rows) -> Block:
    columns, codes, scales, skip, order, imputed, space = rows
    width, weighted = len(columns), view_at(pointer(columns), 0).storage != ABSENT
    squares = at(pointer(space), (width + _PADDING) * STRIDE)
    unused_faults = typed(at(squares, width + _PADDING), np.int64)
    slot_counts = at(unused_faults, FAULTS * width)
    slot_values = typed(at(slot_counts, ROWS * (1 + len(codes) + imputed)), np.float64)
    return Block(
        pointer(columns), weighted, width, imputed, pointer(codes), codes.shape[0], codes.shape[1],
        pointer(scales), len(codes) - len(scales),
        typed(pointer(skip), np.uint8), len(skip) > 0, pointer(order), len(order) > 0,
        pointer(space), squares, unused_faults, slot_counts, at(slot_counts, ROWS), slot_values,
    )  # fmt: skip


@routine
def source_row(block: Block, position: int) -> int:
    return np.int64(block.order[position]) if block.gather else position  # type: ignore[return-value]


@routine
def next_rows(block: Block, j: int, start: int) -> Pointer:
    """Where column j's next block will come from, so that memory works while we multiply."""
    row = source_row(block, start)
    in_line = start == 0 or row == source_row(block, start - 1) + 1
    if j < block.width and in_line:
        column = view_at(block.columns, j)
        if column.storage == FLOAT64:
            return at(typed(column.data, np.float64), column.first + row + ROWS)
    return block.values


@routine
def _lie_in_line(order: Pointer, count: int) -> bool:
    """Whether these rows follow one another, as those of a sorted group do."""
    strays = order[count - 1] - order[0] - (count - 1)
    for i in range(0 if strays else count):
        strays |= order[i] - order[0] - i
    return strays == 0


@routine
def slots_of(block: Block, i: int) -> Pointer:
    return at(block.slots, i * (block.categories + block.imputed))


@routine
def slot_values_of(block: Block, i: int) -> Pointer:
    return at(block.slot_values, i * (block.categories + block.imputed))


@routine
def _sum_squares(column: Pointer, count: int) -> Any:
    a = b = c = d = splat(0.0)  # four chains, so that no addition waits for the last
    whole = count & -(4 * LANES)
    for i in range(0, whole, 4 * LANES):
        w, x = load(column, i), load(column, i + LANES)
        y, z = load(column, i + 2 * LANES), load(column, i + 3 * LANES)
        a, b, c, d = fma(w, w, a), fma(x, x, b), fma(y, y, c), fma(z, z, d)
    for i in range(whole, count, LANES):
        a = fma(load(column, i), load(column, i), a)
    return total((a + b) + (c + d))


@inlined
def _read_weights(block: Block, start: int, gather: bool, count: int, faults: Pointer) -> None:
    roots = block.values
    if not block.weighted:
        for i in range(0, count, LANES):
            store(roots, i, splat(1.0))
    else:
        read_column(view_at(block.columns, 0), start, block.order, gather, count, 0.0, roots)
        for i in range(count):
            weight = roots[i]
            roots[i] = math.sqrt(weight) if 0 < weight < np.inf else 0.0
            if math.isnan(weight):
                roots[i] = -0.0
                faults[MISSING * block.width] += 1
            elif not 0 < weight < np.inf:
                fault = NEGATIVE if weight < 0 else INFINITE if weight > 0 else WEIGHTLESS
                faults[fault * block.width] += 1
    store(roots, count, splat(0.0))


@routine
def _drop_unweighted_gaps(block: Block, j: int, count: int, faults: Pointer) -> bool:
    """The common case of `_drop_gaps`, in fewer operations. False if that must do it after all."""
    roots, column = block.values, at(block.values, j * STRIDE)
    gaps = largest = splat(0.0)
    mark = splat(-1.0)
    for i in range(0, count, LANES):
        x = load(column, i)
        gaps = if_nan(x, gaps - mark, gaps)
        largest = if_above(magnitude(x), largest, magnitude(x), largest)
        if j > block.imputed:
            store(roots, i, if_nan(x, mark, load(roots, i)))
    if not total(largest) < np.inf:
        return False
    faults[MISSING * block.width + j] += np.int64(total(gaps))
    return True


@routine
def _drop_gaps(block: Block, j: int, count: int, faults: Pointer) -> None:
    # A row of weight zero is absent and raises nothing. For now a sign marks the rows that a gap
    # has dropped, and -0 those whose weight is the gap.
    roots, column = block.values, at(block.values, j * STRIDE)
    missing, infinite, weightless, required = 0, 0, 0, j > block.imputed
    for i in range(count):
        gap = math.isnan(column[i])
        missing += gap & (roots[i] != 0)
        infinite += (abs(column[i]) == np.inf) & (roots[i] != 0)
        weightless += gap & (roots[i] == 0) & (math.copysign(1.0, roots[i]) < 0)
        roots[i] = -roots[i] if gap & required & (roots[i] > 0) else roots[i]
    faults[WEIGHTLESS * block.width + j] += weightless
    faults[MISSING * block.width + j] += missing
    faults[INFINITE * block.width + j] += infinite


@routine
def read(block: Block, start: int, count: int, shift: Pointer, faults: Pointer) -> bool:
    """Fill the block, gaps as NaN. True if its numbers need no weighting or cleaning."""
    gather, first = block.gather, start
    if gather and _lie_in_line(at(block.order, start), count):
        gather, first = False, source_row(block, start)
    _read_weights(block, first, gather, count, faults)
    plain = not block.weighted and not block.skips
    for j in range(1, block.width):
        column, origin = at(block.values, j * STRIDE), 0.0 if math.isnan(shift[j]) else shift[j]
        source = view_at(block.columns, j)
        read_column(source, first, block.order, gather, count, origin, column)
        store(column, count, splat(0.0))
    for j in range(1, block.width):
        block.squares[j] = _sum_squares(at(block.values, j * STRIDE), count)
        if not block.squares[j] < np.inf:
            plain = False
            if block.weighted or not _drop_unweighted_gaps(block, j, count, faults):
                _drop_gaps(block, j, count, faults)
    block.squares[0] = count
    if not plain:
        for i in range(0, count, LANES):
            root, zero = load(block.values, i), splat(0.0)
            store(block.values, i, if_above(root, zero, root, zero))
        for i in range(count if block.skips else 0):
            if block.skip[source_row(block, start + i)]:
                block.values[i] = 0.0
    return plain


@routine
def _least(column: Pointer, roots: Pointer, count: int) -> float:
    """The value of least magnitude in the rows that are kept, or NaN."""
    none = sizes = values = splat(np.inf)
    for i in range(0, count, LANES):
        x = if_above(load(roots, i), splat(0.0), load(column, i), none)
        values = if_above(sizes, magnitude(x), x, values)
        sizes = if_above(sizes, magnitude(x), magnitude(x), sizes)
    least = np.inf
    for k in range(LANES):
        least = lane(values, k) if lane(sizes, k) < abs(least) else least
    return least if least < np.inf else np.nan


@inlined
def anchor(block: Block, start: int, count: int, shift: Pointer) -> None:
    """Give each column that has no shift yet (NaN) its value of least magnitude in these rows.

    Subtracting that costs no more than the values' own rounding, whatever the outliers.
    """
    unset = False
    for j in range(1, block.width):
        unset |= math.isnan(shift[j])
    if not unset:
        return
    read(block, start, count, shift, block.unused_faults)
    for j in range(1, block.width):
        if math.isnan(shift[j]):
            shift[j] = _least(at(block.values, j * STRIDE), block.values, count)


@routine
def _list_slots(block: Block, start: int, count: int) -> int:
    listed = 0
    for i in range(count):
        row, used = source_row(block, start + i), block.categories if block.values[i] > 0 else 0
        for k in range(used):
            slots_of(block, i)[k] = block.codes[k * block.code_stride + row]
            scaled = k - block.first_scaled
            scale = block.scales[scaled * block.code_stride + row] if scaled >= 0 else 1.0
            slot_values_of(block, i)[k] = scale * block.values[i]
        block.slot_counts[i] = used
        listed += used
    for j in range(1, block.imputed + 1):
        if not block.squares[j] < np.inf:
            for i in range(count):
                if math.isnan(block.values[j * STRIDE + i]) and block.values[i] > 0:
                    slots_of(block, i)[block.slot_counts[i]] = block.width + j - 1
                    slot_values_of(block, i)[block.slot_counts[i]] = block.values[i]
                    block.slot_counts[i] += 1
                    listed += 1
    return listed


@routine
def pack(block: Block, start: int, count: int, shift: Pointer, faults: Pointer) -> tuple[int, bool]:
    """Fill the block with weighted numbers, gaps as 0. Returns rows kept, and if any has slots."""
    plain = read(block, start, count, shift, faults)
    sparse = block.categories > 0 or (block.imputed > 0 and not plain)
    sparse = sparse and _list_slots(block, start, count) > 0
    if plain:
        return count, sparse
    roots, kept = block.values, 0
    for i in range(count):
        kept += roots[i] > 0
    block.squares[0] = _sum_squares(roots, count)
    for j in range(1, block.width):
        column, ahead = at(block.values, j * STRIDE), next_rows(block, j, start)
        for i in range(0, count, LANES):
            prefetch(ahead, i)
            value = load(column, i) * load(roots, i)
            store(column, i, if_nan(value, splat(0.0), value))
        block.squares[j] = _sum_squares(column, count)
    return kept, sparse


@routine
def log_weight(block: Block, count: int) -> float:
    if not block.weighted:
        return 0.0
    logs, product = 0.0, 1.0
    for i in range(count):
        product *= block.values[i] if block.values[i] > 0 else 1.0
        if not 1e-100 < product < 1e100:
            logs, product = logs + math.log(product), 1.0
    return 2 * (logs + math.log(product))


@kernel
def choose_shift(rows: Rows, start: int, stop: int, shift: np.ndarray) -> None:
    block = open_block(rows)
    for first in range(start, stop, ROWS):
        anchor(block, first, min(ROWS, stop - first), pointer(shift))


@kernel
def copy_rows(
    rows: Rows,
    start: int,
    stop: int,
    shift: np.ndarray,
    weigh: bool,
    faults: np.ndarray,
    out: np.ndarray,
    offset: int,
) -> tuple[int, bool]:
    """Copy blocks to out[column, offset…], as `pack` leaves them or else as `read` does."""
    block = open_block(rows)
    kept, sparse = 0, False
    for first in range(start, stop, ROWS):
        count = min(ROWS, stop - first)
        if weigh:
            more, slots = pack(block, first, count, pointer(shift), pointer(faults))
            kept, sparse = kept + more, sparse or slots
        else:
            read(block, first, count, pointer(shift), pointer(faults))
        for j in range(block.width):
            target = at(pointer(out), j * out.shape[1] + offset + first - start)
            for i in range(count):
                target[i] = block.values[j * STRIDE + i]
    return kept, sparse
