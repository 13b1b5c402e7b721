"""Row kernels for absorbed effects: sum the rows by level, and take the effects out of them.

Here a row is spelt out: a spare 0, then every term, then the target, padded to whole vectors.
"""

import math
from typing import NamedTuple

import numpy as np

from duckreg.kernels.arrow import FLOAT64, view_at
from duckreg.kernels.block import ROWS, STRIDE, Block, Rows, aligned_zeros, open_block, read
from duckreg.kernels.double_double import add
from duckreg.kernels.jit import Pointer, kernel, routine
from duckreg.kernels.simd import (
    LANES,
    at,
    fma,
    load,
    negative,
    pointer,
    prefetch,
    splat,
    store,
    total,
    typed,
)
from duckreg.kernels.transpose import transpose

# A level is fetched this many rows before its turn.
_AHEAD = 32

# What `note_clusters` holds for a level in place of its one cluster.
UNSEEN, SEVERAL = -1, -2


class Spelling(NamedTuple):
    """How to spell out a packed row."""

    shift: np.ndarray  # by block column
    places: np.ndarray  # by slot: its place in the row, or 0 if it is no term
    marks_gap: np.ndarray  # by slot: whether it stands for its term's fill
    fills: np.ndarray  # [groups, padded width]


class Levelled(NamedTuple):
    """Rows with their groups and levels, and the effects found so far."""

    groups: np.ndarray  # empty if there is one
    ids: np.ndarray  # [ways, rows], the factors first
    firsts: np.ndarray  # [factors]: where each one's levels start among all
    effects: np.ndarray  # [rounds, all levels, padded width]; those of all rounds add


def workspace(padded: int) -> np.ndarray:
    """Zeros: a block by row, one vector, the block by column, and the rows' low parts."""
    return aligned_zeros((2 * ROWS + STRIDE) * padded + LANES)


@routine
def _spell(
    block: Block, start: int, count: int, spelling: Spelling, groups: np.ndarray, out: Pointer
) -> None:
    shift, places, marks_gap, fills = spelling
    padded, grouped = fills.shape[1], len(groups) > 0
    columns = at(out, ROWS * padded + LANES)
    read(block, start, count, pointer(shift), block.unused_faults)
    for j in range(1, block.width):
        source, column = at(block.values, j * STRIDE), at(columns, places[j] * STRIDE)
        for i in range(0, count, LANES):
            store(column, i, load(source, i))
        for i in range(0 if block.squares[j] < np.inf else count):
            if math.isnan(column[i]):
                column[i] = fills[groups[start + i] if grouped else 0, places[j]]
    transpose(columns, STRIDE, padded, count, out, padded)
    for k in range(block.categories):
        for i in range(count):
            slot, scaled = block.codes[k * block.code_stride + start + i], k - block.first_scaled
            value = block.scales[scaled * block.code_stride + start + i] if scaled >= 0 else 1.0
            if marks_gap[slot]:
                value = fills[groups[start + i] if grouped else 0, places[slot]]
            out[i * padded + places[slot]] = value if places[slot] else 0.0


@routine
def _fetch_next(block: Block, start: int, i: int) -> None:
    """One line of the block after this one, so that memory works while row i is dealt with."""
    if (i & 7) + 1 < block.width:
        column = view_at(block.columns, (i & 7) + 1)
        if column.storage == FLOAT64:
            prefetch(typed(column.data, np.float64), column.first + start + ROWS + (i & -8))


@routine
def _subtract(
    block: Block, levelled: Levelled, start: int, count: int, stop: int, spelt: Pointer
) -> None:
    """With one rounding, so that effects far larger than what is left take no digits from it."""
    (rounds, levels, padded), zero = levelled.effects.shape, splat(0.0)
    factors, rests = len(levelled.firsts), at(spelt, ROWS * padded + LANES + STRIDE * padded)
    parts = rounds * factors
    for part in range(parts):
        turn, f = divmod(part, factors)
        effects = at(pointer(levelled.effects), (turn * levels + levelled.firsts[f]) * padded)
        ids = at(pointer(levelled.ids), f * levelled.ids.shape[1] + start)
        for j in range(0, padded, LANES):
            for i in range(count):
                if part + j == 0:
                    _fetch_next(block, start, i)
                prefetch(effects, ids[min(i + _AHEAD, stop - start - 1)] * padded + j)
                spot, effect = i * padded + j, negative(load(effects, ids[i] * padded + j))
                if parts == 1:
                    store(spelt, spot, load(spelt, spot) + effect)
                else:
                    rest = load(rests, spot) if part else zero
                    value, rest = add(load(spelt, spot), rest, effect, zero)
                    store(spelt, spot, value)
                    store(rests, spot, rest)


@kernel
def weigh_rows(rows: Rows, start: int, shift: np.ndarray, out: np.ndarray) -> None:
    """The weights of the rows from `start` on; 0 for one that is dropped."""
    block = open_block(rows)
    for first in range(0, len(out), ROWS):
        count = min(ROWS, len(out) - first)
        read(block, start + first, count, pointer(shift), block.unused_faults)
        for i in range(count):
            out[first + i] = block.values[i] ** 2


@kernel
def sum_levels(
    rows: Rows,
    span: tuple[int, int],
    spelling: Spelling,
    levelled: Levelled,
    ways: np.ndarray,
    residual: np.ndarray,
    sums: np.ndarray,
    work: np.ndarray,
) -> None:
    """Add each weighted row, less its effects, to sums[first + id], for each (way, first).

    Unless `residual` [groups, padded width] is empty, the row is first multiplied by its product
    with that, and the spare place counts the rows.
    """
    block, spelt, (start, stop), padded = open_block(rows), pointer(work), span, sums.shape[1]
    weights, grouped = at(block.values, block.width * STRIDE), len(levelled.groups) > 0
    spelt[ROWS * padded] = 1.0 if len(residual) else 0.0
    one_row = load(spelt, ROWS * padded)
    for first in range(start, stop, ROWS):
        count = min(ROWS, stop - first)
        _spell(block, first, count, spelling, levelled.groups, spelt)
        _subtract(block, levelled, first, count, stop, spelt)
        for i in range(count):
            weights[i] = block.values[i] ** 2
        for i in range(count if len(residual) else 0):
            factors = at(pointer(residual), levelled.groups[first + i] * padded if grouped else 0)
            error = splat(0.0)
            for j in range(0, padded, LANES):
                error = fma(load(spelt, i * padded + j), load(factors, j), error)
            weights[i] *= total(error)
        for k in range(len(ways)):
            ids = at(pointer(levelled.ids), ways[k, 0] * levelled.ids.shape[1] + first)
            for j in range(0, padded, LANES):
                own = at(pointer(sums), ways[k, 1] * padded + j)
                more = splat(0.0) if j else one_row
                for i in range(count):
                    if k + j + len(levelled.effects) == 0:
                        _fetch_next(block, first, i)
                    prefetch(own, ids[min(i + _AHEAD, stop - first - 1)] * padded)
                    if block.values[i] > 0:
                        row = fma(splat(weights[i]), load(spelt, i * padded + j), more)
                        store(own, ids[i] * padded, load(own, ids[i] * padded) + row)


@kernel
def take_out_effects(
    rows: Rows,
    span: tuple[int, int],
    spelling: Spelling,
    levelled: Levelled,
    out: np.ndarray,
    picked: np.ndarray,
    work: np.ndarray,
) -> int:
    """Write the rows that are kept, less their effects, to out[place], the weights first.

    `picked` gets their row numbers. Both need a vector's room to spare. Returns their count.
    """
    block, spelt, (start, stop) = open_block(rows), pointer(work), span
    padded, done = len(out), 0
    for first in range(start, stop, ROWS):
        count = min(ROWS, stop - first)
        _spell(block, first, count, spelling, levelled.groups, spelt)
        _subtract(block, levelled, first, count, stop, spelt)
        kept, own, into = 0, at(pointer(picked), done), at(pointer(out), done)
        for i in range(count):
            own[i] = first + i
            kept += block.values[i] > 0
        if kept < count:
            kept = 0
            for i in range(count):
                for j in range(0, padded, LANES):
                    store(spelt, kept * padded + j, load(spelt, i * padded + j))
                own[kept], block.values[kept] = first + i, block.values[i]
                kept += block.values[i] > 0
        transpose(spelt, padded, kept, padded, into, out.shape[1])
        for i in range(kept):
            into[i] = block.values[i] ** 2
        done += kept
    return done


@kernel
def mark_rows(ids: np.ndarray, marked: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(ids)):
        out[i] |= marked[np.uint32(ids[i])]


@kernel
def note_clusters(ids: np.ndarray, clusters: np.ndarray, found: np.ndarray) -> None:
    """Keep found[level] as the one cluster that the level's rows are in."""
    for i in range(len(ids)):
        known = pointer(found)[ids[i]]
        agrees = (known == UNSEEN) | (known == clusters[i])
        pointer(found)[ids[i]] = clusters[i] if agrees else SEVERAL
