"""The row kernel for many narrow cells: add each row's exact products straight to its cell.

Sorting rows by cell would cost a cache miss for every value. Here a row waits for one cell, which
has been asked for in advance.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from duckreg.kernels.accumulate import KEPT, LOG_WEIGHT, SEEN, Cells
from duckreg.kernels.arrow import INT64, read_column, view_at
from duckreg.kernels.block import (
    ROWS,
    STRIDE,
    Block,
    Rows,
    aligned_zeros,
    open_block,
    read,
    round_up,
)
from duckreg.kernels.double_double import add, add_column, scale
from duckreg.kernels.jit import ONE, ZERO, Pointer, kernel, routine
from duckreg.kernels.simd import (
    LANES,
    PAIRED,
    at,
    fma,
    load,
    load_first,
    negative,
    over_products,
    pointer,
    prefetch,
    splat,
    store,
    within,
)
from duckreg.kernels.transpose import transpose

# Wider rows have too many products for this to pay.
WIDEST = PAIRED - 1  # a row of zeros then pads the last vector of products
_STAGED = (ROWS + 1) * PAIRED + LANES

# A cell is fetched this many rows before its turn.
_AHEAD = 12

# A cell takes a new shift from a value that is this many times smaller than its own.
FAR = 1024.0

_EXACT_SQUARE = 2.0**106


class Targets(NamedTuple):
    """The cells as pointers, which unlike arrays cost nothing to pass on."""

    high: Pointer
    low: Pointer
    shift: Pointer
    counts: Pointer
    stride: int
    movable: bool  # whether a cell may change a shift that it has


class Cell(NamedTuple):
    """One cell's sums, wherever they lie."""

    high: Pointer
    low: Pointer
    shift: Pointer
    width: int


class Staged(NamedTuple):
    """A block row by row, as high + low."""

    high: Pointer
    low: Pointer
    stride: int


def workspace() -> np.ndarray:
    """A shift of zeros, then the staged rows."""
    return aligned_zeros(PAIRED + 2 * _STAGED)


@routine
def open_targets(cells: Cells, movable: bool) -> Targets:
    high, low, shift, counts, _ = cells
    return Targets(
        pointer(high), pointer(low), pointer(shift), pointer(counts), high.shape[1], movable
    )


@routine
def cell_at(cells: Targets, cell: int, width: int) -> Cell:
    first = cell * cells.stride
    return Cell(at(cells.high, first), at(cells.low, first), at(cells.shift, cell * width), width)


@routine
def suits_shift(cell: Cell, row: Pointer) -> bool:
    """Whether the cell has a shift, and no value of the row is far smaller."""
    near = True
    for j in range(0, WIDEST, LANES):
        if j < cell.width:
            near &= within(load_first(cell.shift, j, cell.width - j), load(row, j) * splat(FAR))
    return near


@routine
def renew_shift(cell: Cell, row: Pointer, movable: bool) -> None:
    (high, low, shift, width), constant = cell, ZERO
    shift[0] = 0.0
    for j in range(1, width):
        if math.isnan(shift[j]):
            shift[j] = row[j]
        elif movable and abs(shift[j]) > FAR * abs(row[j]):
            add_column(high, low, width, j, constant, shift[j])
            add_column(high, low, width, j, constant, -row[j])
            shift[j] = row[j]


@routine
def shift_row(cell: Cell, row: Pointer, row_low: Pointer, weighted: bool, root: float) -> None:
    """In place. `root` is that of the row's weight."""
    zero = splat(0.0)
    for j in range(0, WIDEST, LANES):
        if j < cell.width:
            origin = zero - load_first(cell.shift, j, cell.width - j)
            value, rest = add(load(row, j), load(row_low, j), origin, zero)
            if weighted:
                value, rest = scale(value, rest, splat(root))
            store(row, j, value)
            store(row_low, j, rest)


@over_products
def _add_each(k: int, a: Any, b: Any, a_low: Any, b_low: Any, cells: tuple[Cell, Cell]) -> None:
    cell, coming = cells
    prefetch(coming.high, k)
    prefetch(coming.low, k)
    # A double-double product and sum in one, which takes two additions fewer.
    before = load(cell.high, k)
    high = before + a * b
    taken = high - before
    lost = (before - (high - taken)) + fma(a, b, negative(taken))
    low = lost + fma(a, b_low, fma(a_low, b, load(cell.low, k)))
    rounded = high + low
    store(cell.high, k, rounded)
    store(cell.low, k, low - (rounded - high))


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def add_products(cell: Cell, row: Pointer, row_low: Pointer, coming: Cell) -> None:
    """Of a shifted row that ends in zeros. Meanwhile the `coming` cell is fetched."""
    _add_each(row, row_low, cell.width * (cell.width + 1) >> 1, (cell, coming))


@routine
def _transpose(block: Block, count: int, staged: Staged, used: bool) -> None:
    """Integers past 2^53 get a low part: the digits that a double has no room for."""
    rows, rows_low, stride = staged
    transpose(block.values, STRIDE, stride, count, rows, stride)
    for j in range(1, block.width):
        used |= view_at(block.columns, j).storage >= INT64
    for k in range(0, count * stride if used else 0, LANES):
        store(rows_low, k, splat(0.0))
    for i in range(count if block.weighted else 0):
        rows[i * stride] = 1.0
    for j in range(1, block.width):
        column, source = at(block.values, j * STRIDE), view_at(block.columns, j)
        long_integers = source.storage >= INT64 and not block.squares[j] < _EXACT_SQUARE
        for i in range(count if long_integers else 0):
            rest = at(rows_low, i * stride + j)
            read_column(source, i, block.order, block.gather, ONE, column[i], rest)


@routine
def stage_rows(block: Block, count: int, faults: Pointer, work: Pointer, used: bool) -> Staged:
    """Read the rows block.order[…count]. `used` if the caller writes to their low parts."""
    rows = at(work, PAIRED)
    staged = Staged(rows, at(rows, _STAGED), round_up(block.width + 1, LANES))
    read(block, ZERO, count, work, faults)
    _transpose(block, count, staged, used)
    return staged


@routine
def count_row(block: Block, root: float, counts: Pointer) -> None:
    counts[SEEN] += 1
    counts[KEPT] += root > 0
    if block.weighted and root > 0:
        counts[LOG_WEIGHT] += 2 * math.log(root)


@routine
def _fetch_shift(cells: Targets, cell: int, width: int) -> None:
    prefetch(cells.shift, cell * width)
    prefetch(cells.shift, (cell + 1) * width - 1)
    prefetch(cells.counts, cell * 4)


@routine
def _fetch_first(block: Block, count: int, ids: Pointer, cells: Targets) -> None:
    """Later rows have their cells fetched by earlier ones."""
    for i in range(min(2 * _AHEAD, count)):
        _fetch_shift(cells, ids[block.order[i]], block.width)
    for i in range(min(_AHEAD, count)):
        own = cell_at(cells, ids[block.order[i]], block.width)
        for k in range(0, cells.stride, 8):
            prefetch(own.high, k)
            prefetch(own.low, k)


@routine
def _shift_rows(
    block: Block,
    start: int,
    count: int,
    ids: Pointer,
    cells: Targets,
    staged: Staged,
    counted: bool,
) -> int:
    """Shift and weigh rows from `start`. Returns the first later one that needs a new shift."""
    width = block.width
    for i in range(start, count):
        cell, root = ids[block.order[i]], block.values[i]
        _fetch_shift(cells, ids[block.order[min(i + 2 * _AHEAD, count - 1)]], width)
        own = cell_at(cells, cell, width)
        row, row_low = at(staged.high, i * staged.stride), at(staged.low, i * staged.stride)
        if root > 0 and not suits_shift(own, row):
            if i > start and not math.isnan(own.shift[width - 1]):
                return i
            renew_shift(own, row, cells.movable)
        if not counted:
            count_row(block, root, at(cells.counts, cell * 4))
        shift_row(own, row, row_low, block.weighted, root)
    return count


@routine
def _add_products(
    block: Block, span: tuple[int, int], count: int, ids: Pointer, cells: Targets, staged: Staged
) -> None:
    for i in range(*span):
        own = cell_at(cells, ids[block.order[i]], block.width)
        coming = cell_at(cells, ids[block.order[min(i + _AHEAD, count - 1)]], block.width)
        row, row_low = at(staged.high, i * staged.stride), at(staged.low, i * staged.stride)
        if block.values[i] > 0:
            add_products(own, row, row_low, coming)


@routine
def pick_rows(
    order: Pointer, ids: Pointer, row: int, stop: int, wanted: tuple[int, int], since: np.ndarray
) -> tuple[int, int]:
    """List a block of the rows from `row` on that are wanted. Returns their count, and the next."""
    count, cells = 0, np.uint64(wanted[1] - wanted[0])
    while count < ROWS and row < stop:
        order[count], cell = row, np.uint64(ids[row] - wanted[0])
        if len(since):
            count += row >= pointer(since)[min(cell, cells)]
        else:
            count += bool(cell < cells)
        row += 1
    return count, row


@kernel
def scatter(
    rows: Rows,
    ids: np.ndarray,
    span: tuple[int, int],
    wanted: tuple[int, int],
    since: np.ndarray,
    cells: Cells,
    movable: bool,
    faults: np.ndarray,
    work: np.ndarray,
) -> None:
    """Add those of the rows in `span` whose cells are `wanted`. `rows.order` is scratch space.

    `since` is empty, or is that of the `Drafts` which have counted these rows and added most.
    """
    block, targets, counted = open_block(rows), open_targets(cells, movable), len(since) > 0
    row, tally = span[0], block.unused_faults if counted else pointer(faults)
    while row < span[1]:
        count, row = pick_rows(block.order, pointer(ids), row, span[1], wanted, since)
        if count:
            _fetch_first(block, count, pointer(ids), targets)
            start, staged = ZERO, stage_rows(block, count, tally, pointer(work), True)
            while start < count:
                stop = _shift_rows(block, start, count, pointer(ids), targets, staged, counted)
                _add_products(block, (start, stop), count, pointer(ids), targets, staged)
                start = stop
