"""Move double-double sums to another origin: to merge them, to centre them, to fill gaps."""

import math

import numpy as np

from duckreg.kernels.accumulate import KEPT, LOG_WEIGHT, ROUTE, SEEN, SPARSE, Cells
from duckreg.kernels.double_double import (
    Pair,
    add,
    add_column,
    add_into,
    add_scaled,
    divide,
    multiply,
    packed,
    scale,
)
from duckreg.kernels.jit import Pointer, kernel, routine
from duckreg.kernels.simd import at, pointer, prefetch

# Shifts are values from the data, so a column that varies at all keeps 1 / rows of its sum of
# squares after centring. Anything under this share is the rounding of double-double arithmetic.
_CONSTANT = 1e-28

# A cell is asked for this many cells before its turn; of a large one, only so many entries.
_AHEAD, _FETCHED = 4, 128


def workspace(slots: int) -> np.ndarray:
    return np.zeros((3, slots * (slots + 1) // 2 + 3 * slots))


@routine
def _entry(high: Pointer, low: Pointer, i: int, j: int) -> Pair:
    return high[packed(i, j)], low[packed(i, j)]


@routine
def _fetch(cells: Cells, chosen: np.ndarray, b: int) -> None:
    """Groups are taken in the order of their keys, so their cells lie all over memory."""
    size = cells.high.shape[1]
    first = chosen[min(b + _AHEAD, len(chosen) - 1)] * size
    for k in range(first, first + min(size, _FETCHED), 8):
        prefetch(pointer(cells.high), k)
        prefetch(pointer(cells.low), k)


@routine
def _moved(
    cells: Cells, cell: int, slots: int, imputed: int, moves: Pointer, work: np.ndarray
) -> tuple[Pointer, Pointer]:
    """A copy of a cell in which column j gains moves[j], and its gaps moves[slots + j] more.

    The low parts of the first moves follow, at moves[2 * slots + j].
    """
    width, size = cells.shift.shape[1], slots * (slots + 1) // 2
    high, low, moves_low = pointer(work), at(pointer(work), work.shape[1]), at(moves, 2 * slots)
    for k in range(size):
        high[k], low[k] = cells.high[cell, k], cells.low[cell, k]
    for j in range(1, imputed + 1):
        if high[packed(width + j - 1, width + j - 1)] > 0:
            add_column(high, low, slots, j, width + j - 1, moves[slots + j])
            add_column(high, low, slots, j, width + j - 1, -moves_low[j])
    sums, sums_low, first = at(high, size), at(low, size), 0
    for i in range(1, slots):
        first += i
        sums[i], sums_low[i] = high[first], low[first]
        part, part_low = multiply(high[0], low[0], moves[i], moves_low[i])
        after, after_low = add(sums[i], sums_low[i], part, part_low)
        high[first], low[first] = after, after_low
        for j in range(1, i + 1):
            a, a_low = multiply(sums[j], sums_low[j], moves[i], moves_low[i])
            b, b_low = multiply(after, after_low, moves[j], moves_low[j])
            a, a_low = add(a, a_low, b, b_low)
            add_into(high, low, first + j, a, a_low)
    return high, low


@routine
def _centred(square: Pair, a: Pair, b: Pair, weight: Pair) -> float:
    mean, mean_low = divide(b[0], b[1], weight[0], weight[1])
    part, part_low = multiply(a[0], a[1], mean, mean_low)
    return add(square[0], square[1], -part, -part_low)[0]


@routine
def _spread(square: Pair, total: Pair, weight: Pair, magnitude: float) -> float:
    spread = _centred(square, total, total, weight)
    return spread if spread > _CONSTANT * magnitude else 0.0


@routine
def _less(a: Pair, b: Pair) -> Pair:
    return add(a[0], a[1], -b[0], -b[1])


@kernel
def locate(
    cells: Cells, chosen: np.ndarray, pick: np.ndarray, imputed: int, out: np.ndarray
) -> None:
    """For each picked slot, out[0…2] get its mean and its squares about the mean and the shift."""
    width = cells.shift.shape[1]
    for b in range(len(chosen)):
        _fetch(cells, chosen, b)
        high = at(pointer(cells.high), chosen[b] * cells.high.shape[1])
        low = at(pointer(cells.low), chosen[b] * cells.high.shape[1])
        for k in range(len(pick)):
            j, first = pick[k], packed(pick[k], pick[k]) - pick[k]
            weight, total, square = (
                (high[0], low[0]),
                (high[first], low[first]),
                _entry(high, low, j, j),
            )
            if 0 < j <= imputed:
                weight = _less(weight, _entry(high, low, width + j - 1, width + j - 1))
            if weight[0] > 0 and (square[0] != 0 or total[0] != 0):
                out[0, b, k] = total[0] / weight[0]
                out[1, b, k] = _spread(square, total, weight, square[0])
                out[2, b, k] = square[0]


@kernel
def project(
    cells: Cells,
    chosen: np.ndarray,
    start: int,
    stop: int,
    pick: np.ndarray,
    slots: int,
    imputed: int,
    moves: np.ndarray,
    fills: np.ndarray,
    units: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """Square Gram matrices of the picked slots as (value, or fill in a gap, + move) * unit.

    out[0] gets them rounded; out[1], if there is one, what the rounding left.
    """
    by_slot = at(pointer(work), 2 * work.shape[1])
    for b in range(start, stop):
        _fetch(cells, chosen, b)
        for k in range(len(pick)):
            by_slot[pick[k]], by_slot[slots + pick[k]] = moves[b, k], fills[b, k]
        high, low = _moved(cells, chosen[b], slots, imputed, by_slot, work)
        for i in range(len(pick)):
            for j in range(i + 1):
                value, rest = _entry(high, low, pick[i], pick[j])
                if len(out) == 1:
                    value *= units[b, i] * units[b, j]
                else:
                    value, rest = scale(value, rest, units[b, i])
                    value, rest = scale(value, rest, units[b, j])
                    out[1, b, i, j] = out[1, b, j, i] = rest
                out[0, b, i, j] = out[0, b, j, i] = value


@kernel
def fill_slots(cells: Cells, slots: int, pairs: np.ndarray, fills: np.ndarray) -> None:
    """In each cell b, slot pairs[0, k] gains fills[b, k] times slot pairs[1, k]."""
    for b in range(len(fills)):
        high = at(pointer(cells.high), b * cells.high.shape[1])
        low = at(pointer(cells.low), b * cells.high.shape[1])
        for k in range(pairs.shape[1]):
            add_column(high, low, slots, pairs[0, k], pairs[1, k], fills[b, k])


@routine
def _merge_gaps(source: Cells, cell: int, moves: Pointer, into: Pointer) -> None:
    width = source.shift.shape[1]
    size, gaps = width - 1, at(pointer(source.gaps), cell * source.gaps.shape[1])
    high = at(pointer(source.high), cell * source.high.shape[1])
    low = at(pointer(source.low), cell * source.high.shape[1])
    for lacking in range(size):
        slot = width + lacking
        for j in range(size):
            k, move = lacking * size + j, moves[j + 1]
            weight = _less(_entry(high, low, slot, slot), _entry(high, low, slot, width + j))
            total = _entry(high, low, slot, j + 1)
            part = add_scaled(2 * total[0], 2 * total[1], weight[0], weight[1], move)
            square = add_scaled(gaps[k], gaps[size * size + k], part[0], part[1], move)
            add_into(into, at(into, size * size), k, square[0], square[1])
            into[2 * size * size + k] += gaps[2 * size * size + k]


@kernel
def merge(
    source: Cells,
    chosen: np.ndarray,
    target: Cells,
    places: np.ndarray,
    slot_map: np.ndarray,
    imputed: int,
    work: np.ndarray,
) -> None:
    """Add source cell chosen[k] to target cell places[k], in order; slot s goes to slot_map[s]."""
    slots, width = len(slot_map), source.shift.shape[1]
    moves = at(pointer(work), 2 * work.shape[1])
    for k in range(len(chosen)):
        cell, place = chosen[k], places[k]
        target.counts[place, SEEN] += source.counts[cell, SEEN]
        if source.counts[cell, KEPT] == 0:
            continue
        target.counts[place, KEPT] += source.counts[cell, KEPT]
        target.counts[place, LOG_WEIGHT] += source.counts[cell, LOG_WEIGHT]
        target.counts[place, ROUTE] = SPARSE
        for j in range(1, width):
            if math.isnan(target.shift[place, j]):
                target.shift[place, j] = source.shift[cell, j]
            move = add(source.shift[cell, j], 0.0, -target.shift[place, j], 0.0)
            moves[j], moves[2 * slots + j] = (0.0, 0.0) if math.isnan(move[0]) else move
            moves[slots + j] = -moves[j]
        high, low = _moved(source, cell, slots, imputed, moves, work)
        into = at(pointer(target.high), place * target.high.shape[1])
        into_low = at(pointer(target.low), place * target.high.shape[1])
        for i in range(slots):
            for j in range(i + 1):
                value, rest = _entry(high, low, i, j)
                add_into(into, into_low, packed(slot_map[i], slot_map[j]), value, rest)
        if source.gaps.shape[1] > 0:
            _merge_gaps(source, cell, moves, at(pointer(target.gaps), place * target.gaps.shape[1]))


@kernel
def pairwise(cells: Cells, chosen: np.ndarray, out: np.ndarray) -> None:
    """Over the rows that have both i and j: out[0…3] = rows, weight, squares of i, products."""
    width = cells.shift.shape[1]
    size = width - 1
    for b in range(len(chosen)):
        high = at(pointer(cells.high), chosen[b] * cells.high.shape[1])
        low = at(pointer(cells.low), chosen[b] * cells.high.shape[1])
        gaps = at(pointer(cells.gaps), chosen[b] * cells.gaps.shape[1])
        rows = at(gaps, 2 * size * size)
        for i in range(size):
            for j in range(size):
                no_i, no_j, k = width + i, width + j, j * size + i
                lacking = rows[i * size + i] + rows[j * size + j] - rows[k]
                out[0, b, i, j] = cells.counts[chosen[b], KEPT] - lacking
                if out[0, b, i, j] == 0:
                    continue
                only_j = _less(_entry(high, low, no_j, no_j), _entry(high, low, no_i, no_j))
                weight = _less(_less((high[0], low[0]), _entry(high, low, no_i, no_i)), only_j)
                first_i, first_j = packed(i + 1, i + 1) - i - 1, packed(j + 1, j + 1) - j - 1
                sum_i = _less((high[first_i], low[first_i]), _entry(high, low, i + 1, no_j))
                sum_j = _less((high[first_j], low[first_j]), _entry(high, low, j + 1, no_i))
                whole = _entry(high, low, i + 1, i + 1)
                square = _less(whole, (gaps[k], gaps[size * size + k]))
                out[1, b, i, j] = weight[0]
                out[2, b, i, j] = _spread(square, sum_i, weight, whole[0])
                out[3, b, i, j] = _centred(_entry(high, low, i + 1, j + 1), sum_i, sum_j, weight)
