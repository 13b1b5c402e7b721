"""The plain route for many narrow cells: add each row's products to a draft of its cell.

A draft is a triangle of plain doubles. It joins its cell if that stays well conditioned. If not,
`duckreg.kernels.scatter` adds its rows, and the cell's later ones, exactly.
"""

from typing import Any, NamedTuple

import numpy as np

from duckreg.kernels import gram
from duckreg.kernels.accumulate import KEPT, Cells
from duckreg.kernels.block import ROWS, Block, Rows, aligned_zeros, next_rows, open_block, round_up
from duckreg.kernels.double_double import add_into, packed
from duckreg.kernels.jit import ONE, ZERO, Pointer, kernel, routine
from duckreg.kernels.scatter import (
    FAR,
    WIDEST,
    Cell,
    Staged,
    Targets,
    cell_at,
    count_row,
    open_targets,
    pick_rows,
    renew_shift,
    stage_rows,
)
from duckreg.kernels.simd import (
    LANES,
    PAIRED,
    at,
    fma,
    load,
    load_one,
    on_stack,
    over_products,
    pointer,
    prefetch,
    splat,
    store,
    typed,
    within,
)

# Rounding grows with the length of a sum, so a draft is settled after the block in which it gets
# this many rows.
_MOST_ROWS = 512

# Stricter than for a long run, since exact sums cost less here: twelve digits are left at worst.
_LEAST_EIGENVALUE = 1e-4

# A draft is fetched this many rows before its turn.
_AHEAD = 12

# A draft fails if a new shift leaves its squares this many times smaller, but not their errors.
_MOST_SHRINKING = 16.0

_OWNERS = ROWS + _AHEAD
_ENTRIES = PAIRED * (PAIRED + 1) // 2
_TILES, _CHECK = gram.tile_space(WIDEST), gram.check_space(WIDEST)

# In `since`, for a cell with no rows left to add.
_NEVER = 2**31 - 1


class Drafts(NamedTuple):
    """For a range of cells."""

    sums: np.ndarray  # each one's shift, then its triangle, which starts with NaN if it has failed
    since: np.ndarray  # the first row that each cell has not taken, then one for all other cells


def new_drafts(cells: int, width: int) -> Drafts:
    size = sum(count + -count % LANES for count in (width, width * (width + 1) // 2))
    return Drafts(aligned_zeros(cells * size).reshape(cells, size), np.zeros(cells + 1, np.int32))


@routine
def _settle(draft: Pointer, cell: Cell) -> bool:
    """Empty a draft into its cell, or mark it as failed."""
    tiles = on_stack(_TILES)
    for i in range(cell.width):
        for j in range(i + 1):
            tiles[gram.tiled(i, j)] = draft[packed(i, j)]
        diagonal = packed(i, i)
        tiles[gram.tiled(i, i)] -= _LEAST_EIGENVALUE * (draft[diagonal] + cell.high[diagonal])
    accepted = gram.well_conditioned(tiles, cell.high, cell.width, on_stack(_CHECK))
    if accepted:
        for k in range(packed(cell.width, ZERO)):
            add_into(cell.high, cell.low, k, draft[k], 0.0)
    for k in range(0, packed(cell.width, ZERO), LANES):
        store(draft, k, splat(0.0 if accepted else np.nan))
    return accepted


@routine
def _renew_shift(shift: Pointer, draft: Pointer, cell: Cell, row: Pointer, movable: bool) -> None:
    """Of the cell, and alike of its draft, which keeps a copy of the shift."""
    if movable and draft[0] > 0:
        before = on_stack(PAIRED)
        copy = Cell(draft, on_stack(_ENTRIES), on_stack(PAIRED), cell.width)
        for k in range(0, _ENTRIES, LANES):
            store(copy.low, k, splat(0.0))
        for j in range(cell.width):
            before[j], copy.shift[j] = draft[packed(j, j)], cell.shift[j]
        renew_shift(copy, row, movable)
        for j in range(cell.width):
            if before[j] > _MOST_SHRINKING * draft[packed(j, j)]:
                draft[0] = np.nan
    renew_shift(cell, row, movable)
    for j in range(cell.width):
        shift[j] = cell.shift[j]


@over_products
def _add_each(k: int, a: Any, b: Any, a_low: Any, b_low: Any, drafts: tuple[Any, Any]) -> None:
    draft, coming = drafts
    prefetch(coming, k)
    store(draft, k, fma(a, b, load(draft, k)))


@routine
def _count_rows(block: Block, count: int, ids: Pointer, cells: Targets, full: Pointer) -> int:
    """Lists the cells whose drafts these rows fill, and returns their number."""
    filled = 0
    for i in range(count):
        cell, root = ids[block.order[i]], block.values[i]
        counts = at(cells.counts, cell * 4)
        count_row(block, root, counts)
        if np.int64(counts[KEPT]) & (_MOST_ROWS - 1) == 0 and root > 0:
            full[filled] = cell
            filled += 1
    return filled


@routine
def _add_rows(
    block: Block,
    count: int,
    ids: Pointer,
    cells: Targets,
    staged: Staged,
    drafts: Pointer,
    size: int,
) -> None:
    width, shifted, far = block.width, on_stack(PAIRED), splat(FAR)
    first, entries = round_up(width, LANES), packed(width, ZERO)
    owners, source, also = typed(on_stack(_OWNERS), np.int64), block.values, block.values
    for i in range(count):
        owners[i] = ids[load_one(block.order, i)]
    for i in range(_AHEAD):
        owners[count + i] = owners[0]
        for k in range(0, size, 8):
            prefetch(drafts, owners[i] * size + k)
    for i in range(count):
        if i & 31 == 0:  # meanwhile the next block is fetched, two columns in 32 rows
            source = next_rows(block, 1 + (i >> 5), ONE)
            also = next_rows(block, 9 + (i >> 5), ONE)
        prefetch(source, ROWS + 8 * (i & 31))
        prefetch(also, ROWS + 8 * (i & 31))
        prefetch(cells.counts, owners[i] * 4)
        if block.values[i] > 0:
            shift, near = at(drafts, owners[i] * size), True
            coming = at(drafts, owners[i + _AHEAD] * size)
            row, row_low = at(staged.high, i * staged.stride), at(staged.low, i * staged.stride)
            for j in range(0, PAIRED, LANES):
                if j < width:
                    prefetch(coming, j)
                    near &= within(load(shift, j), load(row, j) * far)
            if not near:
                own = cell_at(cells, owners[i], width)
                _renew_shift(shift, at(shift, first), own, row, cells.movable)
            for j in range(0, PAIRED, LANES):
                if j < width:
                    value = load(row, j) - load(shift, j) + load(row_low, j)
                    store(shifted, j, value * splat(block.values[i]))
            _add_each(shifted, shifted, entries, (at(shift, first), at(coming, first)))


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
    block, targets, size = open_block(rows), open_targets(cells, movable), drafts.sums.shape[1]
    shifts = at(pointer(drafts.sums), -wanted[0] * size)
    sums, since = at(shifts, round_up(block.width, LANES)), at(pointer(drafts.since), -wanted[0])
    for cell in range(*wanted):
        for j in range(block.width):
            shifts[cell * size + j] = cells.shift[cell, j]
    row, full, left = span[0], typed(on_stack(ROWS), np.int64), False
    while row < span[1]:
        count, row = pick_rows(block.order, pointer(ids), row, span[1], wanted, drafts.since[:0])
        if count:
            staged = stage_rows(block, count, pointer(faults), pointer(work), False)
            _add_rows(block, count, pointer(ids), targets, staged, shifts, size)
            for k in range(_count_rows(block, count, pointer(ids), targets, full)):
                if _settle(at(sums, full[k] * size), cell_at(targets, full[k], block.width)):
                    since[full[k]] = row
    for cell in range(*wanted):
        draft = at(sums, cell * size)
        if draft[0] == 0 or _settle(draft, cell_at(targets, cell, block.width)):
            since[cell] = _NEVER
        else:
            left = True
    since[wanted[1]] = _NEVER
    return left
