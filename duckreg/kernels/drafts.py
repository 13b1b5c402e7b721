"""The plain route for many narrow cells: add each row's products to a draft of its cell.

A draft is a triangle of plain doubles. It joins its cell if it passes the check that a run must
pass. If not, `duckreg.kernels.scatter` adds its rows, and the cell's later ones, exactly.
"""

from typing import Any, NamedTuple

import numpy as np

from duckreg.kernels import gram
from duckreg.kernels.accumulate import KEPT, Cells, accept_plain
from duckreg.kernels.block import Block, Rows, aligned_zeros, open_block
from duckreg.kernels.double_double import packed
from duckreg.kernels.jit import ZERO, Pointer, inlined, kernel, routine
from duckreg.kernels.scatter import (
    AHEAD,
    WIDEST,
    Cell,
    Staged,
    Targets,
    cell_at,
    count_row,
    fetch_shift,
    open_targets,
    pick_rows,
    renew_shift,
    stage_rows,
    suits_shift,
)
from duckreg.kernels.simd import (
    LANES,
    PAIRED,
    at,
    fma,
    load,
    load_first,
    on_stack,
    over_products,
    pointer,
    prefetch,
    splat,
    store,
)

# Rounding grows with the length of a sum, so a draft holds no more rows than this.
_MOST_ROWS = 512

# A draft fails if a new shift leaves its squares this many times smaller, but not their errors.
_MOST_SHRINKING = 16.0

_ENTRIES = PAIRED * (PAIRED + 1) // 2
_TILES, _CHECK = gram.tile_space(WIDEST), gram.check_space(WIDEST)

# In `since`, for a cell with no rows left to add.
_NEVER = 2**31 - 1


class Drafts(NamedTuple):
    """For a range of cells."""

    sums: np.ndarray  # a packed triangle for each; NaN first if it has failed
    since: np.ndarray  # the first row that each cell has not taken, then one for all other cells


def new_drafts(cells: int, width: int) -> Drafts:
    entries = width * (width + 1) // 2
    sums = aligned_zeros(cells * (entries + -entries % LANES)).reshape(cells, -1)
    return Drafts(sums, np.zeros(cells + 1, np.int32))


@routine
def _settle(draft: Pointer, cell: Cell) -> bool:
    """Empty a draft into its cell, or mark it as failed."""
    tiles = on_stack(_TILES)
    for i in range(cell.width):
        for j in range(i + 1):
            tiles[gram.tiled(i, j)] = draft[packed(i, j)]
    accepted = accept_plain(tiles, cell.width, on_stack(_CHECK), cell.high, cell.low)
    for k in range(0, packed(cell.width, ZERO), LANES):
        store(draft, k, splat(0.0 if accepted else np.nan))
    return accepted


@routine
def _renew_shift(draft: Pointer, cell: Cell, row: Pointer, movable: bool) -> None:
    if movable and draft[0] > 0:
        before, copy = (
            on_stack(PAIRED),
            Cell(draft, on_stack(_ENTRIES), on_stack(PAIRED), cell.width),
        )
        for k in range(0, _ENTRIES, LANES):
            store(copy.low, k, splat(0.0))
        for j in range(cell.width):
            before[j], copy.shift[j] = draft[packed(j, j)], cell.shift[j]
        renew_shift(copy, row, movable)
        for j in range(cell.width):
            if before[j] > _MOST_SHRINKING * draft[packed(j, j)]:
                draft[0] = np.nan
    renew_shift(cell, row, movable)


@over_products
def _add_each(k: int, a: Any, b: Any, a_low: Any, b_low: Any, drafts: tuple[Any, Any]) -> None:
    draft, coming = drafts
    prefetch(coming, k)
    store(draft, k, fma(a, b, load(draft, k)))


@inlined
def _add_rows(
    block: Block,
    count: int,
    ids: Pointer,
    cells: Targets,
    staged: Staged,
    drafts: Pointer,
    stride: int,
    since: Pointer,
) -> None:
    width, shifted = block.width, on_stack(PAIRED)
    for i in range(count):
        cell, root = ids[block.order[i]], block.values[i]
        coming = ids[block.order[min(i + 2 * AHEAD, count - 1)]]
        fetch_shift(cells, coming, width)
        counts = at(cells.counts, cell * 4)
        count_row(block, root, counts)
        if root > 0:
            own, draft = cell_at(cells, cell, width), at(drafts, cell * stride)
            row, row_low = at(staged.high, i * staged.stride), at(staged.low, i * staged.stride)
            if not suits_shift(own, row):
                _renew_shift(draft, own, row, cells.movable)
            for j in range(0, WIDEST, LANES):
                if j < width:
                    value = load(row, j) - load_first(own.shift, j, width - j) + load(row_low, j)
                    store(shifted, j, value * splat(root))
            _add_each(shifted, shifted, packed(width, ZERO), (draft, at(drafts, coming * stride)))
            if np.int64(counts[KEPT]) & (_MOST_ROWS - 1) == 0 and _settle(draft, own):
                since[cell] = block.order[i] + 1


@kernel
def scatter_plainly(
    rows: Rows,
    ids: np.ndarray,
    span: tuple[int, int],
    wanted: tuple[int, int],
    drafts: Drafts,
    cells: Cells,
    movable: bool,
    faults: np.ndarray,
    work: np.ndarray,
) -> bool:
    """As `scatter`. Returns whether that has rows left to add."""
    block, targets, stride = open_block(rows), open_targets(cells, movable), drafts.sums.shape[1]
    by_cell, since = (
        at(pointer(drafts.sums), -wanted[0] * stride),
        at(pointer(drafts.since), -wanted[0]),
    )
    row, left = span[0], False
    while row < span[1]:
        count, row = pick_rows(block.order, pointer(ids), row, span[1], wanted, drafts.since[:0])
        if count:
            staged = stage_rows(block, count, pointer(faults), pointer(work))
            _add_rows(block, count, pointer(ids), targets, staged, by_cell, stride, since)
    for cell in range(*wanted):
        draft = at(by_cell, cell * stride)
        if draft[0] == 0 or _settle(draft, cell_at(targets, cell, block.width)):
            since[cell] = _NEVER
        else:
            left = True
    since[wanted[1]] = _NEVER
    return left
