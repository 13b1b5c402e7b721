"""Products of a block's columns, in 4 x 4 tiles over the lower triangle."""

import math
from typing import Any

from duckreg.kernels.block import ROWS, STRIDE, Block, next_rows, round_up
from duckreg.kernels.double_double import add, add_into, packed
from duckreg.kernels.jit import Pointer, routine
from duckreg.kernels.simd import (
    LANES,
    add_totals,
    at,
    fma,
    load,
    load_one,
    negative,
    prefetch,
    splat,
    store,
)

# Tiles per panel: 192 columns of a block stay in a 512 KB cache while the others stream past.
_PANEL = 48

# Columns per panel of exact products. Their strips load more, so these stay in the nearest cache.
_EXACT_PANEL = 16

# Plain sums are trusted while the scaled Gram matrix has no eigenvalue below this, which leaves
# about ten digits in the worst direction.
LEAST_EIGENVALUE = 1e-6


def tile_space(width: int) -> int:
    tiles = (width + 3) // 4
    return 8 * tiles * (tiles + 1)


@routine
def tiled(i: int, j: int) -> int:
    """Where entry (i, j), j ≤ i, lies in a triangle of tiles."""
    return 16 * packed(i >> 2, j >> 2) + 4 * (i & 3) + (j & 3)


@routine
def tile(a: Pointer, b: Pointer, stride: int, count: int, ahead: Pointer, out: Pointer) -> None:
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = splat(0.0)
    s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = splat(0.0)
    for i in range(0, count, LANES):
        prefetch(ahead, i)
        b0, b1 = load(b, i), load(b, i + stride)
        b2, b3 = load(b, i + 2 * stride), load(b, i + 3 * stride)
        x = load(a, i)
        s00, s01, s02, s03 = fma(x, b0, s00), fma(x, b1, s01), fma(x, b2, s02), fma(x, b3, s03)
        x = load(a, i + stride)
        s10, s11, s12, s13 = fma(x, b0, s10), fma(x, b1, s11), fma(x, b2, s12), fma(x, b3, s13)
        x = load(a, i + 2 * stride)
        s20, s21, s22, s23 = fma(x, b0, s20), fma(x, b1, s21), fma(x, b2, s22), fma(x, b3, s23)
        x = load(a, i + 3 * stride)
        s30, s31, s32, s33 = fma(x, b0, s30), fma(x, b1, s31), fma(x, b2, s32), fma(x, b3, s33)
    add_totals(out, 0, s00, s01, s02, s03)
    add_totals(out, 4, s10, s11, s12, s13)
    add_totals(out, 8, s20, s21, s22, s23)
    add_totals(out, 12, s30, s31, s32, s33)


@routine
def _diagonal_tile(a: Pointer, count: int, ahead: Pointer, out: Pointer) -> None:
    s00 = s10 = s11 = s20 = s21 = s22 = s30 = s31 = s32 = s33 = zero = splat(0.0)
    for i in range(0, count, LANES):
        prefetch(ahead, i)
        x0, x1 = load(a, i), load(a, i + STRIDE)
        x2, x3 = load(a, i + 2 * STRIDE), load(a, i + 3 * STRIDE)
        s00, s10, s11 = fma(x0, x0, s00), fma(x1, x0, s10), fma(x1, x1, s11)
        s20, s21, s22 = fma(x2, x0, s20), fma(x2, x1, s21), fma(x2, x2, s22)
        s30, s31, s32, s33 = fma(x3, x0, s30), fma(x3, x1, s31), fma(x3, x2, s32), fma(x3, x3, s33)
    add_totals(out, 0, s00, zero, zero, zero)
    add_totals(out, 4, s10, s11, zero, zero)
    add_totals(out, 8, s20, s21, s22, zero)
    add_totals(out, 12, s30, s31, s32, s33)


@routine
def add_plain(block: Block, start: int, count: int, tiles: Pointer) -> None:
    across, done = (block.width + 3) >> 2, 0
    for panel in range(0, across, _PANEL):
        for i in range(panel, across):
            for j in range(panel, min(panel + _PANEL, i + 1)):
                done += 1
                a, b = at(block.values, 4 * i * STRIDE), at(block.values, 4 * j * STRIDE)
                ahead, out = next_rows(block, done, start), at(tiles, 16 * packed(i, j))
                if i == j:
                    _diagonal_tile(a, count, ahead, out)
                else:
                    tile(a, b, STRIDE, count, ahead, out)
    for j in range(done + 1, block.width):  # a narrow block has fewer tiles than columns
        ahead = next_rows(block, j, start)
        for i in range(0, ROWS, 8):
            prefetch(ahead, i)


@routine
def _exact_step(x: Any, y: Any, high: Any, low: Any) -> tuple[Any, Any]:
    # `high` starts above any partial sum, so what it takes of x * y is an exact difference.
    grown = fma(x, y, high)
    return grown, low + fma(x, y, negative(grown - high))


@routine
def _exact_strip(block: Block, i: int, j: int, count: int, ahead: Pointer, out: Pointer) -> None:
    """Columns i and i + 1 against j…j + 3: added to two lines of high parts, then two of low."""
    a, b, norms = at(block.values, i * STRIDE), at(block.values, j * STRIDE), block.squares
    n0, n1, n2, n3 = splat(norms[j]), splat(norms[j + 1]), splat(norms[j + 2]), splat(norms[j + 3])
    p, q = splat(4 * norms[i]), splat(4 * norms[i + 1])
    h0, h1, h2, h3, h4, h5, h6, h7 = p * n0, p * n1, p * n2, p * n3, q * n0, q * n1, q * n2, q * n3
    l0 = l1 = l2 = l3 = l4 = l5 = l6 = l7 = splat(0.0)
    for row in range(0, count, LANES):
        prefetch(ahead, row)
        x, w, y = load(a, row), load(a, row + STRIDE), load(b, row)
        h0, l0 = _exact_step(x, y, h0, l0)
        h4, l4 = _exact_step(w, y, h4, l4)
        y = load(b, row + STRIDE)
        h1, l1 = _exact_step(x, y, h1, l1)
        h5, l5 = _exact_step(w, y, h5, l5)
        y = load(b, row + 2 * STRIDE)
        h2, l2 = _exact_step(x, y, h2, l2)
        h6, l6 = _exact_step(w, y, h6, l6)
        y = load(b, row + 3 * STRIDE)
        h3, l3 = _exact_step(x, y, h3, l3)
        h7, l7 = _exact_step(w, y, h7, l7)
    add_totals(out, 0, h0 - p * n0, h1 - p * n1, h2 - p * n2, h3 - p * n3)
    add_totals(out, _EXACT_PANEL, h4 - q * n0, h5 - q * n1, h6 - q * n2, h7 - q * n3)
    add_totals(out, 2 * _EXACT_PANEL, l0, l1, l2, l3)
    add_totals(out, 3 * _EXACT_PANEL, l4, l5, l6, l7)


@routine
def _add_line(part: Pointer, part_low: Pointer, count: int, high: Pointer, low: Pointer) -> None:
    whole = count & -LANES
    for k in range(0, whole, LANES):
        value, rest = add(load(high, k), load(low, k), load(part, k), load(part_low, k))
        store(high, k, value)
        store(low, k, rest)
    for k in range(whole, count):
        add_into(high, low, k, load_one(part, k), part_low[k])


@routine
def add_exact(
    block: Block, start: int, count: int, lines: Pointer, high: Pointer, low: Pointer
) -> None:
    """Add the block's products to a double-double triangle, with four operations for one."""
    width, done = block.width, 0
    for j in range(width):
        block.squares[j] = math.sqrt(block.squares[j])
    for panel in range(0, width, _EXACT_PANEL):
        for i in range(panel, width, 2):
            for k in range(0, 4 * _EXACT_PANEL, LANES):
                store(lines, k, splat(0.0))
            for j in range(panel, min(panel + _EXACT_PANEL, i + 1), 4):
                done += 1
                for row in range(i, i + 2):
                    prefetch(high, packed(row, j))
                    prefetch(low, packed(row, j))
                ahead = next_rows(block, done, start)
                _exact_strip(block, i, j, count, ahead, at(lines, j - panel))
            for row in range(i, min(i + 2, width)):
                place, part = packed(row, panel), at(lines, _EXACT_PANEL * (row - i))
                size = min(_EXACT_PANEL, row + 1 - panel)
                _add_line(part, at(part, 2 * _EXACT_PANEL), size, at(high, place), at(low, place))


@routine
def well_conditioned(tiles: Pointer, high: Pointer, width: int, work: Pointer) -> bool:
    """Whether tiles + high, with its diagonal lowered by a hair, has a Cholesky factor."""
    stride = round_up(width, 8) + 8
    dots, factor = work, at(work, 16)
    for k in range(round_up(width, 4) * stride):
        factor[k] = 0.0
    for top in range(0, width, 4):
        for left in range(0, top + 1, 4):
            for k in range(16):
                dots[k] = 0.0
            tile(at(factor, top * stride), at(factor, left * stride), stride, left, dots, dots)
            for i in range(top, min(top + 4, width)):
                for j in range(left, min(left + 4, i + 1)):
                    entry = tiles[tiled(i, j)] + high[packed(i, j)]
                    rest = entry - dots[4 * (i - top) + j - left]
                    for k in range(left, j):
                        rest -= factor[i * stride + k] * factor[j * stride + k]
                    if i > j:
                        factor[i * stride + j] = rest / factor[j * stride + j]
                    elif entry == 0:  # a constant column is summed without error
                        factor[i * stride + i] = 1.0
                    elif rest > LEAST_EIGENVALUE * entry:
                        factor[i * stride + i] = math.sqrt(rest - LEAST_EIGENVALUE * entry)
                    else:
                        return False
    return True


def check_space(width: int) -> int:
    return 16 + (width + 4) * (width + 16)
