"""Row kernels for absorbed effects: sum the rows by level, and take the effects out of them.

Here a row is spelt out, as a 1, then every term, then the target, padded to whole vectors.
"""

import math
from typing import NamedTuple

import numpy as np

from duckreg.kernels.block import ROWS, STRIDE, Block, Rows, aligned_zeros, open_block, read
from duckreg.kernels.double_double import add
from duckreg.kernels.jit import Pointer, kernel, routine
from duckreg.kernels.simd import LANES, at, fma, load, negative, pointer, prefetch, splat, store

# A level is fetched this many rows before its turn.
_AHEAD = 24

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
    ids: np.ndarray  # [factors, rows]
    firsts: np.ndarray  # [factors]: where each one's levels start among all
    effects: np.ndarray  # [rounds, all levels, padded width]; those of all rounds add


def workspace(padded: int) -> np.ndarray:
    return aligned_zeros((ROWS + 1) * padded)


@routine
def _spell(
    block: Block, start: int, count: int, spelling: Spelling, groups: np.ndarray, out: Pointer
) -> None:
    shift, places, marks_gap, fills = spelling
    padded, grouped = fills.shape[1], len(groups) > 0
    read(block, start, count, pointer(shift), block.unused_faults)
    for k in range(0, count * padded, LANES):
        store(out, k, splat(0.0))
    for j in range(1, block.width):
        column, place = at(block.values, j * STRIDE), at(out, places[j])
        for i in range(0, count, 2):  # in this form LLVM makes no slow scattering store of it
            place[i * padded], place[(i + 1) * padded] = column[i], column[i + 1]
        for i in range(0 if block.squares[j] < np.inf else count):
            if math.isnan(column[i]):
                place[i * padded] = fills[groups[start + i] if grouped else 0, places[j]]
    for k in range(block.categories):
        for i in range(count):
            slot, scaled = block.codes[k * block.code_stride + start + i], k - block.first_scaled
            value = block.scales[scaled * block.code_stride + start + i] if scaled >= 0 else 1.0
            if marks_gap[slot]:
                value = fills[groups[start + i] if grouped else 0, places[slot]]
            out[i * padded + places[slot]] = value
    for i in range(count):
        out[i * padded] = 1.0


@routine
def _subtract(levelled: Levelled, start: int, count: int, stop: int, spelt: Pointer) -> None:
    """With one rounding, so that effects far larger than what is left take no digits from it."""
    (rounds, levels, padded), zero = levelled.effects.shape, splat(0.0)
    effects, ids, stride = pointer(levelled.effects), pointer(levelled.ids), levelled.ids.shape[1]
    firsts, factors = pointer(levelled.firsts), len(levelled.firsts)
    for i in range(count if rounds else 0):
        row, coming = start + i, min(start + i + _AHEAD, stop - 1)
        for j in range(0, padded, LANES):
            value, rest = load(spelt, i * padded + j), zero
            for turn in range(rounds):
                for f in range(factors):
                    own = at(effects, (turn * levels + firsts[f]) * padded + j)
                    prefetch(own, ids[f * stride + coming] * padded)
                    effect = load(own, ids[f * stride + row] * padded)
                    value, rest = add(value, rest, negative(effect), zero)
            store(spelt, i * padded + j, value)


@kernel
def weigh_rows(rows: Rows, shift: np.ndarray, out: np.ndarray) -> None:
    """Each row's weight, 0 if it is dropped."""
    block = open_block(rows)
    for first in range(0, len(out), ROWS):
        count = min(ROWS, len(out) - first)
        read(block, first, count, pointer(shift), block.unused_faults)
        for i in range(count):
            out[first + i] = block.values[i] ** 2


@kernel
def sum_levels(
    rows: Rows,
    span: tuple[int, int],
    spelling: Spelling,
    levelled: Levelled,
    sums: np.ndarray,
    work: np.ndarray,
) -> None:
    """Add each weighted row, less its effects, to sums[level] for each of its levels."""
    block, spelt, (start, stop), padded = open_block(rows), pointer(work), span, sums.shape[1]
    for first in range(start, stop, ROWS):
        count = min(ROWS, stop - first)
        _spell(block, first, count, spelling, levelled.groups, spelt)
        _subtract(levelled, first, count, stop, spelt)
        for f in range(len(levelled.firsts)):
            own = at(pointer(sums), levelled.firsts[f] * padded)
            ids = at(pointer(levelled.ids), f * levelled.ids.shape[1])
            for i in range(count):
                prefetch(own, ids[min(first + i + _AHEAD, stop - 1)] * padded)
                if block.values[i] > 0:
                    level, weight = at(own, ids[first + i] * padded), splat(block.values[i] ** 2)
                    for j in range(0, padded, LANES):
                        store(level, j, fma(weight, load(spelt, i * padded + j), load(level, j)))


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
    """Write the rows that are kept, less their effects, to out[column], the weights first.

    `picked` gets their row numbers. Returns their count.
    """
    block, spelt, (start, stop) = open_block(rows), pointer(work), span
    padded, done = levelled.effects.shape[2], 0
    for first in range(start, stop, ROWS):
        count = min(ROWS, stop - first)
        _spell(block, first, count, spelling, levelled.groups, spelt)
        _subtract(levelled, first, count, stop, spelt)
        kept, own, weights = 0, at(pointer(picked), done), at(pointer(out), done)
        for i in range(count):
            own[kept], weights[kept] = first + i, block.values[i] ** 2
            kept += block.values[i] > 0
        for j in range(1, len(out)):
            column, source = (
                at(pointer(out), j * out.shape[1] + done),
                at(spelt, j - first * padded),
            )
            for i in range(0, kept, 2):  # as in `_spell`; `out` has room for one row too many
                column[i] = source[own[i] * padded]
                column[i + 1] = source[own[min(i + 1, kept - 1)] * padded]
        done += kept
    return done


@kernel
def note_clusters(ids: np.ndarray, clusters: np.ndarray, found: np.ndarray) -> None:
    """Keep found[level] as the one cluster that the level's rows are in."""
    for i in range(len(ids)):
        known = pointer(found)[ids[i]]
        agrees = (known == UNSEEN) | (known == clusters[i])
        pointer(found)[ids[i]] = clusters[i] if agrees else SEVERAL
