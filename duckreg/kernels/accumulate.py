"""The CPU row kernel: add runs of rows to their cells' sums.

A long run is first summed in plain doubles. If the result is well conditioned it is kept;
otherwise the run, still at hand, is summed again exactly.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from duckreg.kernels import gram
from duckreg.kernels.arrow import prefetch_rows, view_at
from duckreg.kernels.block import (
    ROWS,
    STRIDE,
    Block,
    Rows,
    anchor,
    log_weight,
    open_block,
    pack,
    slot_values_of,
    slots_of,
)
from duckreg.kernels.double_double import add, add_into, packed, product
from duckreg.kernels.jit import ZERO, Pointer, inlined, kernel, routine
from duckreg.kernels.simd import LANES, at, load, pointer, splat, store

# Columns of a cell's counts. The weights' logarithms are part of the likelihood.
KEPT, SEEN, LOG_WEIGHT, ROUTE = range(4)

# Routes. The conditioning check sees numbers only, so a cell with slots stays exact for good.
PLAIN, EXACT, SPARSE = range(3)

# Runs this short are scattered over memory, so the next one is fetched during this one.
_SHORT_RUN = 128


class Cells(NamedTuple):
    """The arrays of a `duckreg.scans.sums.Sums`, each with one row per cell."""

    high: np.ndarray  # a packed triangle of sums of products
    low: np.ndarray  # what rounding took from them
    shift: np.ndarray  # subtracted from each number; NaN until it has had a value
    counts: np.ndarray  # by KEPT, SEEN, LOG_WEIGHT and ROUTE
    gaps: np.ndarray  # for pairwise correlation only


class Workspace(NamedTuple):
    tiles: np.ndarray
    check: np.ndarray


def workspace(width: int) -> Workspace:
    return Workspace(np.empty(gram.tile_space(width)), np.empty(gram.check_space(width)))


@register_jitable
def shortest_plain_run(width: int) -> int:
    """A check costs as much as width / 3 rows, and must fail on fewer rows than columns."""
    return max(2 * ROWS, width + width // 8)


@routine
def _add_slots(block: Block, count: int, row: Pointer, high: Pointer, low: Pointer) -> None:
    """Scatter each row into the triangle's rows for its slots. No dummy column is built."""
    store(row, block.width, splat(0.0))
    for i in range(count):
        if block.slot_counts[i] == 0:
            continue
        for j in range(block.width):
            row[j] = block.values[j * STRIDE + i]
        slots, values = slots_of(block, i), slot_values_of(block, i)
        for k in range(block.slot_counts[i]):
            first = packed(slots[k], ZERO)
            for j in range(0, block.width, LANES):
                part, part_low = product(load(row, j), splat(values[k]))
                part, part_low = add(load(high, first + j), load(low, first + j), part, part_low)
                store(high, first + j, part)
                store(low, first + j, part_low)
        for k in range(block.slot_counts[i]):
            for other in range(k + 1):
                both, both_low = product(values[k], values[other])
                add_into(high, low, packed(slots[k], slots[other]), both, both_low)


@routine
def _add_gaps(block: Block, count: int, gaps: Pointer) -> None:
    """What pairwise correlation needs of the rows that lack column j: squares, and row counts."""
    size = block.imputed
    low, rows = at(gaps, size * size), at(gaps, 2 * size * size)
    for i in range(count):
        slots = slots_of(block, i)
        for k in range(block.slot_counts[i]):
            first = (slots[k] - block.width) * size
            for j in range(size):
                value = block.values[(j + 1) * STRIDE + i]
                square, square_low = product(value, value)
                add_into(gaps, low, first + j, square, square_low)
            for other in range(block.slot_counts[i]):
                rows[first + slots[other] - block.width] += 1


@inlined
def _try_plain(
    block: Block, start: int, stop: int, shift: Pointer, faults: Pointer, tiles: Pointer
) -> tuple[int, float, int]:
    """Sum a run into `tiles`: the rows kept (-1 on meeting a slot), their log weight, its end."""
    kept, logs = 0, 0.0
    for first in range(start, stop, ROWS):
        count = min(ROWS, stop - first)
        anchor(block, first, count, shift)
        more, sparse = pack(block, first, count, shift, faults)
        if sparse:
            return -1, 0.0, first + count
        kept, logs = kept + more, logs + log_weight(block, count)
        gram.add_plain(block, first, count, tiles)
    return kept, logs, stop


@routine
def _clear(values: Pointer, count: int) -> None:
    for k in range(count):
        values[k] = 0.0


@routine
def accept_plain(tiles: Pointer, width: int, check: Pointer, high: Pointer, low: Pointer) -> bool:
    if not gram.well_conditioned(tiles, high, width, check):
        return False
    for i in range(width):
        for j in range(i + 1):
            add_into(high, low, packed(i, j), tiles[gram.tiled(i, j)], 0.0)
    return True


@kernel
def accumulate(
    rows: Rows,
    starts: np.ndarray,
    first_cell: int,
    cells: Cells,
    faults: np.ndarray,
    work: Workspace,
) -> None:
    """Add rows starts[k]…starts[k + 1] to cell first_cell + k, for every k."""
    block, tally = open_block(rows), pointer(faults)
    highs, lows, shifts, all_counts, gaps = cells
    tiles, check, width = pointer(work.tiles), pointer(work.check), block.width
    shortest, span = shortest_plain_run(width), ROWS * max(64, width // 8)
    for run in range(len(starts) - 1):
        cell, start = first_cell + run, starts[run]
        high = at(pointer(highs), cell * highs.shape[1])
        low = at(pointer(lows), cell * highs.shape[1])
        shift, counts = at(pointer(shifts), cell * width), at(pointer(all_counts), cell * 4)
        counts[SEEN] += starts[run + 1] - start
        if block.gather and starts[run + 1] - start <= _SHORT_RUN and run + 2 < len(starts):
            coming = min(starts[run + 2] - starts[run + 1], _SHORT_RUN)
            for j in range(width):
                prefetch_rows(view_at(block.columns, j), at(block.order, starts[run + 1]), coming)
        while start < starts[run + 1]:
            stop = start + span if start + 2 * span < starts[run + 1] else starts[run + 1]
            long, tallied = stop - start >= shortest, start
            if long and counts[ROUTE] == PLAIN:
                _clear(tiles, len(work.tiles))
                kept, logs, tallied = _try_plain(block, start, stop, shift, tally, tiles)
                if kept >= 0 and accept_plain(tiles, width, check, high, low):
                    counts[KEPT] += kept
                    counts[LOG_WEIGHT] += logs
                    start = stop
                    continue
            for first in range(start, stop, ROWS):
                count = min(ROWS, stop - first)
                anchor(block, first, count, shift)
                own_tally = tally if first >= tallied else block.unused_faults
                kept, sparse = pack(block, first, count, shift, own_tally)
                counts[KEPT] += kept
                counts[LOG_WEIGHT] += log_weight(block, count)
                gram.add_exact(block, first, count, check, high, low)
                if sparse:
                    counts[ROUTE] = SPARSE
                    _add_slots(block, count, check, high, low)
                    if gaps.shape[1] > 0:
                        _add_gaps(block, count, at(pointer(gaps), cell * gaps.shape[1]))
            if long and counts[ROUTE] != SPARSE:
                _clear(tiles, len(work.tiles))
                counts[ROUTE] = PLAIN if gram.well_conditioned(tiles, high, width, check) else EXACT
            start = stop


@kernel
def accept_product(matrix: np.ndarray, high: np.ndarray, low: np.ndarray, work: Workspace) -> bool:
    """Add a Gram matrix from another kernel to a cell, if it passes the same check."""
    tiles = pointer(work.tiles)
    for i in range(len(matrix)):
        for j in range(i + 1):
            tiles[gram.tiled(i, j)] = matrix[i, j]
    return accept_plain(tiles, len(matrix), pointer(work.check), pointer(high), pointer(low))


@kernel
def sort_by_cell(
    cells: np.ndarray, start: int, stop: int, first_cell: int, starts: np.ndarray, order: np.ndarray
) -> None:
    """Counting sort of the rows that belong to the len(starts) - 2 cells from `first_cell`.

    Other rows go, without a branch to mispredict, to one spare place after them.
    """
    spare = np.uint64(len(starts) - 2)
    ends, ids = at(pointer(starts), 1), pointer(cells)
    for row in range(start, stop):
        ends[min(np.uint64(ids[row] - first_cell), spare)] += 1
    placed = 0
    for k in range(len(starts) - 1):
        placed, ends[k] = placed + ends[k], placed
    for row in range(start, stop):
        bucket = min(np.uint64(ids[row] - first_cell), spare)
        pointer(order)[ends[bucket]] = row
        ends[bucket] += bucket < spare
